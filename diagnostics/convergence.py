"""ArviZ's convergence checks of a set of chains, and the limits that they are held to."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import ndtri

from ..study.language.functions import Array
from ..study.schema import Convergence

TAILS = (0.05, 0.95)


@dataclass(frozen=True)
class Breach:
    """A limit that the chains do not meet: the name of the `check`, and what was observed."""

    check: str
    detail: str


def check_chains(
    draws: Mapping[str, Array], statistics: Mapping[str, Array], limits: Convergence
) -> tuple[dict[str, float], list[Breach]]:
    """The worst value of each diagnostic, and the limits that are breached, of which there may be none.

    Each of `draws` and `statistics` has shape `(chain, draw)`. Constants are exempt. A diagnostic that is NaN
    breaches its limit, which is why the comparisons are written as "not within the limit".
    The checks of Hamiltonian Monte Carlo are made only where `statistics` holds what they need.
    """
    varying = {name: values for name, values in draws.items() if values.min() != values.max()}
    checked = varying or draws
    worst = {
        diagnostic: float(statistics[statistic].sum())
        for diagnostic, statistic in (("divergences", "diverging"), ("tree_depth_hits", "maxdepth_reached"))
        if statistic in statistics
    }
    with np.errstate(all="ignore"):
        if "energy" in statistics:
            worst["bfmi"] = float(array_stats.bfmi(statistics["energy"]).min())
        by_variable = rank_diagnostics(np.stack(list(checked.values())))
    worst_variable = {}
    for diagnostic, values in by_variable.items():
        position = int(values.argmax() if diagnostic == "rhat" else values.argmin())  # a NaN is picked first
        worst[diagnostic] = float(values[position])
        worst_variable[diagnostic] = list(checked)[position]

    breaches = []
    if not varying:
        breaches.append(Breach("stuck chains", "no chain moved"))
    if worst.get("divergences", 0) > limits.divergences:
        breaches.append(Breach("divergences", f"{worst['divergences']:.0f} divergent"))
    if not worst["rhat"] <= limits.rhat:
        breaches.append(Breach("R-hat", f"R-hat {worst['rhat']:.3f} for {worst_variable['rhat']}"))
    if not worst["ess_bulk"] >= limits.ess_bulk:
        breaches.append(
            Breach("low ESS", f"bulk ESS {worst['ess_bulk']:.0f} for {worst_variable['ess_bulk']}")
        )
    if not worst["ess_tail"] >= limits.ess_tail:
        breaches.append(
            Breach("low ESS", f"tail ESS {worst['ess_tail']:.0f} for {worst_variable['ess_tail']}")
        )
    if worst.get("tree_depth_hits", 0) > limits.tree_depth_hits:
        breaches.append(Breach("tree depth", f"{worst['tree_depth_hits']:.0f} at the maximum depth"))
    if "bfmi" in worst and not worst["bfmi"] >= limits.bfmi:
        breaches.append(Breach("low E-BFMI", f"E-BFMI {worst['bfmi']:.2f}"))
    return worst, breaches


def rank_diagnostics(draws: Array) -> dict[str, Array]:
    """The rank-normalised split R-hat, bulk ESS and tail ESS of `(variable, chain, draw)`.

    Each chain is split in two. R-hat is the larger of two classical R-hats: of the draws' normal scores, and
    of the normal scores of their distances from the median. The bulk ESS is the ESS of the former. The tail
    ESS is the smaller ESS of the indicators of being at or below the 5% and the 95% quantile.

    These are ArviZ's own definitions, and ArviZ computes each R-hat and ESS. Only the normal scores are made
    here, because ArviZ's way to them adds up to 30% to the whole NUTS fit of a small model.
    """
    half = draws.shape[-1] // 2
    split = np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)
    scores = _normal_scores(split)
    folded_scores = _normal_scores(np.abs(split - np.median(split, axis=(1, 2), keepdims=True)))
    is_below = split <= np.quantile(draws, TAILS, axis=(1, 2), keepdims=True)
    diagnostics = {
        "rhat": np.fmax(*array_stats.rhat(np.stack([scores, folded_scores]), method="identity")),
        "ess_bulk": array_stats.ess(scores, method="identity"),
        "ess_tail": array_stats.ess(is_below.astype(float), method="identity").min(axis=0),
    }
    has_nan = np.isnan(draws).any(axis=(1, 2))
    return {name: np.where(has_nan, np.nan, values) for name, values in diagnostics.items()}


def mean_error(draws: Array) -> Array:
    """ArviZ's Monte Carlo error of the mean, for `(..., chain, draw)`."""
    with np.errstate(all="ignore"):
        return np.asarray(array_stats.mcse(draws, method="mean"))


def _normal_scores(draws: Array) -> Array:
    """Each variable's draws as the normal scores of their ranks, with ties at their average rank."""
    pooled = draws.reshape(len(draws), -1)
    scores, score_by_twice_rank = np.empty(pooled.shape), _blom_scores(pooled.shape[1])
    for variable, values in enumerate(pooled):
        order = values.argsort()
        ordered = values[order]
        # Equal values run from one edge to the next, so their ranks run from `first` to `last`.
        edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
        first, last = edges[:-1] + 1, edges[1:]
        scores[variable, order] = score_by_twice_rank[first + last].repeat(np.diff(edges))
    return scores.reshape(draws.shape)


@lru_cache(maxsize=4)
def _blom_scores(count: int) -> Array:
    """Blom's score of rank r among n values, the normal quantile of (r - 3/8) / (n + 1/4), at position 2r.

    An average rank is a multiple of 1/2, so twice the rank is a whole number.
    """
    ranks = np.arange(2 * count + 1) / 2
    return np.asarray(ndtri((ranks - 3 / 8) / (count + 1 / 4)))
