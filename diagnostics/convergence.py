"""ArviZ's convergence checks of a set of chains, and the limits that they are held to."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import ndtri

from ..study.language.functions import Array
from ..study.schema import Convergence

TAILS = (0.05, 0.95)


def check_chains(
    draws: Mapping[str, Array], statistics: Mapping[str, Array], limits: Convergence
) -> tuple[dict[str, float], str]:
    """The worst of each diagnostic, and why the fit did not converge; empty if it did.

    Each of `draws` and `statistics` has shape `(chain, draw)`. NaN fails, and constants are exempt.
    """
    varying = {name: values for name, values in draws.items() if values.min() != values.max()}
    found = {
        "divergences": float(statistics["diverging"].sum()),
        "tree_depth_hits": float(statistics["maxdepth_reached"].sum()),
    }
    with np.errstate(all="ignore"):
        found["bfmi"] = float(array_stats.bfmi(statistics["energy"]).min())
        by_variable = rank_diagnostics(np.stack([*(varying or draws).values()]))
    worst = {}
    for name, values in by_variable.items():
        position = int(values.argmax() if name == "rhat" else values.argmin())
        found[name], worst[name] = float(values[position]), list(varying or draws)[position]

    breaches = [
        (not varying, "stuck chains", "no chain moved"),
        (found["divergences"] > limits.divergences, "divergences", f"{found['divergences']:.0f} divergent"),
        (not found["rhat"] <= limits.rhat, "R-hat", f"R-hat {found['rhat']:.3f} for {worst['rhat']}"),
        *(
            (
                not found[key] >= getattr(limits, key),
                "low ESS",
                f"{key[4:]} ESS {found[key]:.0f} for {worst[key]}",
            )
            for key in ("ess_bulk", "ess_tail")
        ),
        (
            found["tree_depth_hits"] > limits.tree_depth_hits,
            "tree depth",
            f"{found['tree_depth_hits']:.0f} at the maximum depth",
        ),
        (not found["bfmi"] >= limits.bfmi, "low E-BFMI", f"E-BFMI {found['bfmi']:.2f}"),
    ]
    causes = [(cause, detail) for breached, cause, detail in breaches if breached]
    return found, f"{causes[0][0]}: {'; '.join(detail for _, detail in causes)}" if causes else ""


def rank_diagnostics(draws: Array) -> dict[str, Array]:
    """R-hat, bulk ESS and tail ESS of `(variable, chain, draw)`.

    These equal ArviZ's defaults, with tails at 5% and 95%. The ranking, which is most of their cost and
    which ArviZ repeats for each, is done once here.
    """
    half = draws.shape[-1] // 2
    split = np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)
    scores = _normal_scores(split)
    folded = _normal_scores(np.abs(split - np.median(split, axis=(1, 2), keepdims=True)))
    below = split <= np.quantile(draws, TAILS, axis=(1, 2), keepdims=True)
    found = {
        "rhat": np.fmax(*array_stats.rhat(np.stack([scores, folded]), method="identity")),
        "ess_bulk": array_stats.ess(scores, method="identity"),
        "ess_tail": array_stats.ess(below.astype(float), method="identity").min(axis=0),
    }
    return {name: np.where(np.isnan(draws).any(axis=(1, 2)), np.nan, value) for name, value in found.items()}


def mean_error(draws: Array) -> Array:
    """ArviZ's Monte Carlo error of the mean, for `(..., chain, draw)`."""
    with np.errstate(all="ignore"):
        return np.asarray(array_stats.mcse(draws, method="mean"))


def _normal_scores(draws: Array) -> Array:
    """Each variable's ranks as normal quantiles, with ties at their average rank."""
    flat = draws.reshape(len(draws), -1)
    scores, table = np.empty(flat.shape), _score_table(flat.shape[1])
    for values, out in zip(flat, scores, strict=True):
        order = values.argsort()
        ordered = values[order]
        edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
        out[order] = table[edges[:-1] + edges[1:] + 1].repeat(np.diff(edges))
    return scores.reshape(draws.shape)


@lru_cache(maxsize=4)
def _score_table(count: int) -> Array:
    """By twice the rank."""
    return np.asarray(ndtri((np.arange(2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4)))
