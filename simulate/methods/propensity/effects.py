"""The weighted estimate of a definition, with its sandwich standard error and its interval."""

from collections.abc import Mapping
from functools import reduce
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ....diagnostics.balance import weight_slope
from ....results.fits import Estimates
from ....study.language.evaluate import evaluate
from ....study.language.expression import Call, Name, Node
from ....study.language.functions import Array
from ....study.weighted_estimands import Mean
from ....study.weighting import CandidateSpec
from .intervals import Means, interval
from .weights import Weighted, WeightedRows

STEP = 1e-4  # of a mean's own standard error, for the derivative of the definition


LEAST_STEP = 1e-8  # of the mean itself: the square root of the precision of a float
# A standard error below this share of its mean is the rounding error of a sum, whose terms are all alike.
NO_SPREAD = 1e-13


class Effect(NamedTuple):
    """An estimand's estimates, and the `(replicate, vector)` marks of those that have no interval.

    Either a ratio is estimated as 0, which has no logarithm, or the estimated standard error is 0.
    """

    estimates: Estimates
    zero_ratio: Array
    zero_se: Array


def estimate(
    rows: WeightedRows,
    weighted: Weighted,
    candidate: CandidateSpec,
    estimand: str,
    definition: Node,
    level: float,
) -> Effect:
    """The definition f at the weighted means, with the delta method's standard error.

    Participant i has the influence phi_i = sum over means m of (df/dm) u_mi, where u_mi is their influence on
    m when the weights are known. Unless the weights are taken as fixed, phi_i also includes what they do
    through the fitted scores. The variance is the sum of phi_i^2: the sandwich of the stacked equations.

    A variance of 0, as when nobody has an event, only shows that the sample is too small to estimate it. An
    interval of no width would claim certainty, so such an estimate has neither a standard error nor an
    interval.
    """
    means = candidate.means[estimand]
    treatments = [step.treatment for step in candidate.steps]
    weights = weighted.rows.spread(weighted.unstabilised)
    values, influences = {}, {}
    for call, mean in means.items():
        values[call], influences[call] = _weighted_mean(rows, weights, treatments, mean)

    def value_at(node: Node, changed: Mapping[Call, Array]) -> Array:
        shaped = {call: value[:, None, None] for call, value in {**values, **changed}.items()}
        return evaluate(node, rows.values, rows.present[..., None], shaped.get)[:, 0]

    slopes = {}  # df/dm, by central differences
    for call, value in values.items():
        error_of_mean = np.sqrt(np.vecdot(influences[call], influences[call]))
        influences[call][error_of_mean <= NO_SPREAD * np.abs(value)] = 0.0
        step = STEP * error_of_mean + LEAST_STEP * np.abs(value)
        up, down = value + step, value - step
        rise = value_at(definition, {call: up}) - value_at(definition, {call: down})
        slopes[call] = np.where(step[:, None] > 0, rise / (up - down)[:, None], 0.0)

    estimates = value_at(definition, {})
    errors = np.empty(estimates.shape)
    for element in range(estimates.shape[1]):
        through_mean = {call: slopes[call][:, element, None] * influences[call] for call in means}
        influence = sum(through_mean.values(), np.zeros(rows.counts.shape))
        through_weighted_means = [part for call, part in through_mean.items() if means[call].arms]
        if through_weighted_means and not candidate.fixed_se:
            influence += _through_scores(
                weighted, reduce(np.add, through_weighted_means), candidate.settings.target
            )
        errors[:, element] = np.sqrt(np.vecdot(influence, influence))

    at_means = Means(lambda call: _outcome_range(rows, means[call].outcome), value_at)
    z = NormalDist().inv_cdf(0.5 + level / 2)
    low, high = interval(definition, estimates, z * errors, at_means)
    zero_ratio, zero_se = np.isnan(low), errors == 0
    if zero_se.any():  # an element that reads no mean, as in [0, E(y)], is indeed certain
        zero_se &= np.isnan(value_at(definition, {call: np.full(len(errors), np.nan) for call in means}))
    is_known = np.isfinite(estimates)
    has_interval = is_known & ~zero_ratio & ~zero_se
    errors, low, high = (np.where(has_interval, summary, np.nan) for summary in (errors, low, high))
    return Effect(Estimates(np.where(is_known, estimates, np.nan), errors, low, high), zero_ratio, zero_se)


def _through_scores(weighted: Weighted, influence: Array, target: str) -> Array:
    """What each participant adds to their influence by moving the fitted scores, and so all the weights.

    For each treatment's regression, with information I, that is
    (A_i - q_i) x_i' I^-1 sum_j u_j x_j dlog(w_j)/dlogit(q_j), where u is `influence`. A truncated weight does
    not move.
    """
    rows, added = weighted.rows, np.zeros((1, 1))
    if not any(scores.fit for scores in weighted.scored):
        return added
    influence = rows.totals(influence)
    if weighted.cut is not None:
        influence = np.where(weighted.cut, 0.0, influence)
    for scores in weighted.scored:
        if scores.fit:
            residual = np.where(rows.present, scores.treated - scores.score, 0.0)
            slope = weight_slope(residual, scores.treated, target)
            added = added + residual * scores.fit.project(influence * slope)
    return rows.spread(added)


def _weighted_mean(
    rows: WeightedRows, weights: Array, treatments: list[str], mean: Mean
) -> tuple[Array, Array]:
    """The Hajek mean m = sum(s y) / sum(s), and each row's influence s (y - m) / sum(s) at known weights.

    A row's share s is its weight times its `given=`, and 0 unless it took the treatments that the mean sets.
    """

    def unweighted_shares() -> Array:
        shares = rows.counts
        for name, arm in zip(treatments, mean.arms, strict=False):
            shares = shares * (rows.column(Name(name)) == arm)
        for node in mean.among:
            shares = shares * np.where(rows.column(node) < 0, np.nan, rows.column(node))
        return shares

    shares = rows.kept((mean.arms, mean.among), unweighted_shares)
    if mean.arms:
        shares = shares * weights
    total, outcome = shares.sum(1), rows.column(mean.outcome)
    value = np.vecdot(shares, outcome) / total
    influence = outcome - value[:, None]
    influence *= shares
    influence /= total[:, None]
    # The influences sum to the mean's rounding error. Without it a risk of 1 is exactly 1, and has no odds.
    return value + influence.sum(1), influence


def _outcome_range(rows: WeightedRows, outcome: Node) -> tuple[Array, Array]:
    """Each replicate's lowest and highest outcome among the rows that are analysed."""

    def extremes() -> tuple[Array, Array]:
        analysed = np.where(rows.present, rows.column(outcome), np.nan)
        return np.fmin.reduce(analysed, axis=1), np.fmax.reduce(analysed, axis=1)

    return rows.kept(("range", outcome), extremes)
