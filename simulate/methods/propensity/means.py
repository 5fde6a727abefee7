"""The estimate of one `E(...)` by weighting, with each participant's influence on it."""

from typing import NamedTuple

import numpy as np

from ....study.language.expression import Name
from ....study.language.functions import Array
from ....study.weighted_estimands import Mean
from .rows import WeightedRows
from .weights import Weighted


class EstimatedMean(NamedTuple):
    """A mean's `value`, each participant's `influence` at known weights, and the part `of_weights`."""

    value: Array
    influence: Array
    of_weights: Array


def weighted_mean(rows: WeightedRows, weighted: Weighted, mean: Mean) -> EstimatedMean:
    """The Hajek mean of the outcome. `rows` are the participants, whom `weighted` may have grouped."""
    value, influence = hajek(
        shares_in(rows, weighted, mean), with_outcome(rows, weighted).column(mean.outcome)
    )
    return EstimatedMean(value, influence, influence)


def hajek(shares: Array, values: Array) -> tuple[Array, Array]:
    """The mean m = sum(s y) / sum(s), and each row's influence s (y - m) / sum(s)."""
    total = shares.sum(1)
    mean = np.vecdot(shares, values) / total
    influence = values - mean[:, None]
    influence *= shares
    influence /= total[:, None]
    # The influences sum to the mean's rounding error. Without it a risk of 1 is exactly 1, and has no odds.
    return mean + influence.sum(1), influence


def shares_in(rows: WeightedRows, weighted: Weighted, mean: Mean) -> Array:
    """Each row's weight times its `given=`, and 0 unless it took the treatments that the mean sets.

    A mean that sets none is the plain one of those whom the estimate is about, weighted only for censoring.
    """

    def unweighted_shares() -> Array:
        shares = subgroup(rows, mean)
        for step, arm in zip(weighted.candidate.steps, mean.arms, strict=False):
            shares = shares * (rows.column(Name(step.treatment)) == arm)
        return shares

    shares = rows.kept((mean.arms, mean.among), unweighted_shares)
    if mean.arms:
        return np.asarray(shares * weighted.rows.spread(weighted.unstabilised))
    shares = shares * weighted.rows.spread(weighted.represented)
    return np.asarray(shares * weighted.censoring.weights if weighted.censoring else shares)


def subgroup(rows: WeightedRows, mean: Mean) -> Array:
    """Each row's count times the factors of `given=` that select a subgroup; NaN if one is negative."""
    shares = rows.counts
    for node in mean.among:
        shares = shares * np.where(rows.column(node) < 0, np.nan, rows.column(node))
    return shares


def with_outcome(rows: WeightedRows, weighted: Weighted) -> WeightedRows:
    """The participants who must have an outcome: under censoring those who do, and otherwise all."""
    return weighted.censoring.with_outcome if weighted.censoring else rows
