"""Inverse-probability weights and their diagnostics. docs/propensity.md gives the formulas.

Arrays have shape `(replicate, row)`. A row's `count` is 1 or 0 in a sample, and its share in a population.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from calibrant.study.functions import Array

EXTREME = 0.05  # a score is extreme if it is nearer than this to 0 or 1
ROUNDING = 1e-10  # differences this small are what a fit that balances exactly leaves


def weights_for(logit: Array, treated: Array, target: str) -> Array:
    """Each row's weight, from the logit so that an extreme score loses no precision."""
    against = np.exp(logit * (1 - 2 * treated))  # the odds against the arm that was taken
    if target == "ate":
        return np.asarray(1 + against)
    if target == "overlap":
        return np.asarray(1 / (1 + 1 / against))
    return np.where(treated == (target == "att"), 1.0, against)


def weight_slope(residual: Array, treated: Array, target: str) -> Array:
    """The derivative of each log weight in its logit. `residual` is treatment minus score."""
    if target == "overlap":
        return np.asarray(residual + 1 - 2 * treated)
    return -residual if target == "ate" else 1 - treated if target == "att" else -treated


def quantiles(values: Array, present: Array, levels: list[float]) -> Array:
    """Quantiles of the rows that are `present`, interpolated as R's default, as `(level, replicate)`."""
    ordered = np.sort(values if present.all() else np.where(present, values, np.inf), axis=1)
    position = np.maximum(present.sum(1, keepdims=True) - 1, 0) * np.array([levels])
    low, high = (np.take_along_axis(ordered, cut(position).astype(int), 1) for cut in (np.floor, np.ceil))
    return np.where(low == high, low, low + position % 1 * (high - low)).T


def weight_summaries(weights: Array, present: Array) -> dict[str, Array]:
    q95, q99, most = quantiles(weights, present, [0.95, 0.99, 1.0])
    mean = weights.sum(1) / present.sum(1)
    return {"max_weight": most, "mean_weight": mean, "weight_q95": q95, "weight_q99": q99}


def score_summaries(score: Array, treated: Array, present: Array) -> dict[str, Array]:
    """How near the scores come to 0 and 1, and how many rows lie beyond the scores of the other arm."""
    arms = [np.where(present & (treated == arm), score, np.nan) for arm in (0, 1)]
    low, high = (np.array([end.reduce(arm, 1) for arm in arms]) for end in (np.fmin, np.fmax))
    outside = (score < low.max(0)[:, None] - ROUNDING) | (score > high.min(0)[:, None] + ROUNDING)
    extreme = (score < EXTREME - ROUNDING) | (score > 1 - EXTREME + ROUNDING)
    return {
        "min_score": low.min(0),
        "max_score": high.max(0),
        "extreme_scores": np.count_nonzero(extreme & present, axis=1).astype(float),
        "outside_support": np.count_nonzero(outside & present, axis=1).astype(float),
    }


class Balance:
    """The terms to balance between two arms, with all that does not depend on the weights."""

    def __init__(
        self, terms: Mapping[str, Array], treated: Array, counts: Array, rule: str, sample: bool
    ) -> None:
        self.labels, self.rule, self.sample = list(terms), rule, sample
        self.values = np.stack([np.broadcast_to(term, counts.shape) for term in terms.values()], axis=1)
        self.binary = ((self.values == 0) | (self.values == 1)).all(2)
        self.arms = np.stack([counts * treated, counts * (1 - treated)], axis=1)
        self.centre = self.values @ counts[..., None] / counts.sum(1)[:, None, None]
        self.centred = self.values - self.centre
        self.squares = None if self.binary.all() else self.centred**2
        means, variances, _ = self._moments(self.arms)
        self.difference = means[..., 0] - means[..., 1]
        by_rule = {"pooled": variances.mean(2), "treated": variances[..., 0], "control": variances[..., 1]}
        by_rule |= {"marginal": self._moments(counts[:, None])[1][..., 0], "none": np.ones(self.binary.shape)}
        self.denominator = np.sqrt(by_rule[rule])

    def unweighted(self) -> dict[str, Array]:
        return self._by_term("smd_unweighted", self._standardised(self.difference))

    def weighted(self, weights: Array) -> dict[str, Array]:
        """Every balance diagnostic. `max_smd` passes over a term that is constant, and so has no SMD."""
        arms = self.arms * weights[:, None]
        means, variances, effective = self._moments(arms)
        difference = means[..., 0] - means[..., 1]
        smd = self._standardised(difference)
        found = self._by_term("smd", smd)
        found |= self._by_term("mean_treated", means[..., 0]) | self._by_term("mean_control", means[..., 1])
        if not self.sample:
            return found
        ratio = variances[..., 0] / variances[..., 1]
        found |= self._by_term(f"sd_{self.rule}", self.denominator)
        found |= self._by_term("ks", self._distances(arms, difference))
        found |= self._by_term("variance_ratio", np.where(np.abs(ratio - 1) < ROUNDING, 1.0, ratio))
        sizes = self.arms.sum(2)
        return found | {
            "max_smd": np.fmax.reduce(np.abs(smd), axis=1),
            "n_treated": sizes[:, 0],
            "n_control": sizes[:, 1],
            "ess_treated": effective[:, 0],
            "ess_control": effective[:, 1],
        }

    def _moments(self, weights: Array) -> tuple[Array, Array, Array]:
        """Means and variances as `(replicate, term, group)`, and each group's effective size."""
        totals = weights.sum(2)
        effective = totals**2 / np.vecdot(weights, weights)
        shift = self.centred @ weights.swapaxes(1, 2) / totals[:, None]
        means = self.centre + shift
        means = np.where(
            self.binary[..., None] & (np.abs(means - means.round()) < 1e-13), means.round(), means
        )
        variances = means * (1 - means)
        if self.squares is not None:
            around_centre = self.squares @ weights.swapaxes(1, 2) / totals[:, None]
            spread = around_centre - shift**2
            spread[spread <= 1e-13 * around_centre + (1e-13 * self.centre) ** 2] = 0
            spread *= (effective / (effective - 1))[:, None] if self.sample else 1
            variances = np.where(self.binary[..., None], variances, spread)
        return means, variances, effective

    def _standardised(self, difference: Array) -> Array:
        scale = np.abs(self.centre[..., 0]) * 1e-3 + (self.denominator if self.rule != "none" else 1e-3)
        return np.asarray(
            np.where(np.abs(difference) <= ROUNDING * scale, 0.0, difference) / self.denominator
        )

    def _distances(self, arms: Array, difference: Array) -> Array:
        """The Kolmogorov-Smirnov distances. That of a binary term is its difference in means."""
        distances = np.abs(difference)
        if self._orders:
            shares = arms / arms.sum(2, keepdims=True)
            signed = (shares[:, 0] - shares[:, 1]).ravel()
            for at, (order, last_of_tie) in self._orders.items():
                gaps = signed.take(order).cumsum(1)
                gaps *= last_of_tie
                distances[:, at] = np.maximum(gaps.max(1), -gaps.min(1))
        return np.where(distances < ROUNDING, 0.0, distances)

    @cached_property
    def _orders(self) -> dict[int, tuple[Array, Array]]:
        found = {}
        for at in np.flatnonzero(~self.binary.all(0)).tolist():
            values = np.ascontiguousarray(self.values[:, at])
            order = values.argsort(1) + values.shape[1] * np.arange(len(values))[:, None]
            found[at] = order, np.diff(values.take(order), append=np.inf) > 0
        return found

    def _by_term(self, name: str, values: Array) -> dict[str, Array]:
        return {f"{name}[{label}]": column for label, column in zip(self.labels, values.T, strict=True)}
