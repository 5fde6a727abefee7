"""Inverse-probability weights and their diagnostics. docs/propensity.md gives the formulas.

Arrays have shape `(replicate, row)`. A row's count is how often it occurs in a sample, or its share in a
population.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from ..study.language.functions import Array

EXTREME = 0.05  # a score is extreme if it is nearer than this to 0 or 1
FIT_RESIDUE = 1e-10  # differences this small are what a fit that balances exactly leaves


def weights_for(logit: Array, treated: Array, target: str) -> Array:
    """Each row's weight, from the logit so that an extreme score loses no precision.

    With o the odds against the arm that was taken, it is 1 + o for the ATE and o / (1 + o) for the overlap
    population. For the ATT and the ATC it is 1 in the target's arm and o in the other.
    """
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
    if target == "ate":
        return -residual
    return 1 - treated if target == "att" else -treated


def quantiles(values: Array, counts: Array, levels: list[float]) -> Array:
    """A sample's quantiles, interpolated as R's default, as `(level, replicate)`.

    The quantile at level q lies at position (n - 1) q among the ordered values, counting from 0.
    """
    position = np.maximum(counts.sum(1, keepdims=True) - 1, 0) * np.array([levels])
    ends = [np.floor(position).astype(int), np.ceil(position).astype(int)]
    if counts.max() > 1:
        order = values.argsort(1)
        passed = np.take_along_axis(counts, order, 1).cumsum(1)[:, None, :-1]
        ordered, ends = (
            np.take_along_axis(values, order, 1),
            [(passed <= end[..., None]).sum(2) for end in ends],
        )
    else:
        ordered = np.sort(values if counts.all() else np.where(counts > 0, values, np.inf), axis=1)
    low, high = (np.take_along_axis(ordered, end, 1) for end in ends)
    return np.where(low == high, low, low + position % 1 * (high - low)).T


def weight_summaries(weights: Array, counts: Array) -> dict[str, Array]:
    """The largest weight, the mean and two upper quantiles, of both arms together."""
    q95, q99, most = quantiles(weights, counts, [0.95, 0.99, 1.0])
    mean = np.vecdot(weights, counts) / counts.sum(1)
    return {"max_weight": most, "mean_weight": mean, "weight_q95": q95, "weight_q99": q99}


class Balance:
    """Two arms and the terms to balance between them, with all that does not depend on the weights."""

    def __init__(
        self, terms: Mapping[str, Array], treated: Array, counts: Array, rule: str, sample: bool
    ) -> None:
        self.terms, self.counts, self.rule, self.sample = terms, counts, rule, sample
        self.arms = np.stack([counts * treated, counts * (1 - treated)], axis=1)
        self.sizes = self.arms.sum(2)
        self.binary = np.empty((len(counts), len(terms)), bool)
        self.centre = np.empty((len(counts), len(terms), 1))
        for at, term in enumerate(terms.values()):
            self.binary[:, at] = ((term == 0) | (term == 1)).all(1)
            self.centre[:, at, 0] = np.vecdot(term, counts) / self.sizes.sum(1)
        self.denominator = np.sqrt(self._unweighted_variance())

    def unweighted(self) -> dict[str, Array]:
        """Each term's standardised mean difference before weighting."""
        means, _ = self._moments(self.arms, self.sizes)
        return self._by_term("smd_unweighted", self._standardised(means[..., 0] - means[..., 1]))

    def baseline(self) -> dict[str, Array]:
        """Each term's mean and SD in each arm before weighting, as a table of baseline data shows them."""
        means, variances = self._moments(self.arms, self.sizes)
        figures: dict[str, Array] = {}
        for position, arm in enumerate(("treated", "control")):
            figures |= self._by_term(f"mean_{arm}_unweighted", means[..., position])
            figures |= self._by_term(f"sd_{arm}_unweighted", np.sqrt(variances[..., position]))
        return figures

    def weighted(self, weights: Array) -> dict[str, Array]:
        """Every balance diagnostic. `max_smd` passes over a term that is constant, and so has no SMD.

        The SMD is the difference in weighted means over the unweighted SD. An arm's effective size is Kish's,
        (sum w)^2 / sum w^2.
        """
        arms = self.arms * weights[:, None]
        effective = arms.sum(2) ** 2 / np.vecdot(arms, weights[:, None])
        means, variances = self._moments(arms, effective)
        difference = means[..., 0] - means[..., 1]
        smd = self._standardised(difference)
        figures = self._by_term("smd", smd)
        figures |= self._by_term("mean_treated", means[..., 0]) | self._by_term("mean_control", means[..., 1])
        if not self.sample:
            return figures
        ratio = variances[..., 0] / variances[..., 1]
        figures |= self._by_term(f"sd_{self.rule}", self.denominator)
        figures |= self._by_term("ks", self._distances(arms, difference))
        figures |= self._by_term("variance_ratio", np.where(np.abs(ratio - 1) < FIT_RESIDUE, 1.0, ratio))
        return figures | {
            "max_smd": np.fmax.reduce(np.abs(smd), axis=1),
            "n_treated": self.sizes[:, 0],
            "n_control": self.sizes[:, 1],
            "ess_treated": effective[:, 0],
            "ess_control": effective[:, 1],
        }

    def overlap(self, score: Array) -> dict[str, Array]:
        """How near the scores come to 0 and 1, and how many rows lie beyond the scores of the other arm."""
        by_arm = score[:, None] * self._members
        low, high = np.fmin.reduce(by_arm, 2), np.fmax.reduce(by_arm, 2)
        outside = (score < low.max(1)[:, None] - FIT_RESIDUE) | (score > high.min(1)[:, None] + FIT_RESIDUE)
        extreme = (score < EXTREME - FIT_RESIDUE) | (score > 1 - EXTREME + FIT_RESIDUE)
        return {
            "min_score": low.min(1),
            "max_score": high.max(1),
            "extreme_scores": np.vecdot(extreme, self.counts),
            "outside_support": np.vecdot(outside, self.counts),
        }

    @cached_property
    def _members(self) -> Array:
        """1 for the rows of each arm, and NaN for the others."""
        return np.where(self.arms > 0, 1.0, np.nan)

    def _unweighted_variance(self) -> Array:
        """The square of the SMD's denominator: a group's variance, or if pooled the mean of both arms'."""
        if self.rule == "none":
            return np.ones(self.binary.shape)
        groups = {"marginal": self.counts[:, None], "treated": self.arms[:, :1], "control": self.arms[:, 1:]}
        chosen = groups.get(self.rule, self.arms)
        return np.asarray(self._moments(chosen, chosen.sum(2))[1].mean(2))

    def _moments(self, groups: Array, sizes: Array) -> tuple[Array, Array]:
        """Means and variances as `(replicate, term, group)`, from each group's weights and effective size.

        The variance is sum w (x - mean)^2 / sum w, times ESS / (ESS - 1) in a sample. That of a term of 0 and
        1 is p (1 - p). Sums are taken about the overall mean, so that a large mean costs no precision.
        """
        sums = np.empty((2, *self.binary.shape, groups.shape[1]))
        for at, term in enumerate(self.terms.values()):
            deviations = (term - self.centre[:, at])[:, None]
            sums[0, :, at] = np.vecdot(deviations, groups)
            sums[1, :, at] = np.vecdot(np.square(deviations, out=deviations), groups)
        shift, around_centre = sums / groups.sum(2)[:, None]
        means, binary = self.centre + shift, self.binary[..., None]
        means = np.where(binary & (np.abs(means - means.round()) < 1e-13), np.abs(means.round()), means)
        spread = around_centre - shift**2
        spread[spread <= 1e-13 * around_centre + (1e-13 * self.centre) ** 2] = 0
        spread *= (sizes / (sizes - 1))[:, None] if self.sample else 1
        return means, np.where(binary, means * (1 - means), spread)

    def _standardised(self, difference: Array) -> Array:
        """Each difference over its SD; 0 if it is rounding error beside that SD or the term's own size."""
        scale = np.abs(self.centre[..., 0]) * 1e-3 + (self.denominator if self.rule != "none" else 1e-3)
        return np.asarray(
            np.where(np.abs(difference) <= FIT_RESIDUE * scale, 0.0, difference) / self.denominator
        )

    def _distances(self, arms: Array, difference: Array) -> Array:
        """The Kolmogorov-Smirnov distances: max |F1(x) - F0(x)| of the weighted distribution functions.

        That of a binary term is its difference in means.
        """
        distances = np.abs(difference)
        shares = arms / arms.sum(2, keepdims=True)
        signed = shares[:, 0] - shares[:, 1]
        for at, (order, last_of_tie) in self._orders.items():
            gaps = signed.take(order).cumsum(1)
            if last_of_tie is not None:
                gaps *= last_of_tie
            distances[:, at] = np.maximum(gaps.max(1), -gaps.min(1))
        return np.where(distances < FIT_RESIDUE, 0.0, distances)

    @cached_property
    def _orders(self) -> dict[int, tuple[Array, Array | None]]:
        """For each term that is not binary, the flat order of its rows, and where ties end if it has any."""
        orders = {}
        starts = self.counts.shape[1] * np.arange(len(self.counts))[:, None]
        for at, term in enumerate(self.terms.values()):
            if not self.binary[:, at].all():
                order = term.argsort(1) + starts
                ordered = term.take(order[: len(term)])
                rises = ordered[:, 1:] > ordered[:, :-1]
                orders[at] = order, None if rises.all() else np.pad(rises, ((0, 0), (0, 1)))
        return orders

    def _by_term(self, name: str, values: Array) -> dict[str, Array]:
        return {f"{name}[{label}]": column for label, column in zip(self.terms, values.T, strict=True)}
