"""The weighted estimate of a definition, with its sandwich standard error and its interval."""

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from ....diagnostics.balance import weight_slope
from ....study.language.evaluate import evaluate
from ....study.language.expression import Call, Name, Node
from ....study.language.functions import Array
from ....study.weighted_estimands import Mean
from ....study.weighting import CandidateSpec
from .intervals import Means, interval
from .weights import Weighted, WeightedRows

STEP = 1e-4  # of a mean's own standard error, for the derivative of the definition


class Effect(NamedTuple):
    """An estimand's stored columns, each `(replicate, vector)`. They are NaN where a mean has no rows."""

    estimate: Array
    se: Array
    low: Array
    high: Array


def estimate(
    people: WeightedRows,
    weighted: Weighted,
    scheme: CandidateSpec,
    estimand: str,
    definition: Node,
    level: float,
) -> Effect:
    """The definition f at the weighted means, with the delta method's standard error.

    Participant i has the influence phi_i = sum over means m of (df/dm) u_mi, where u_mi is their influence on
    m when the weights are known. Unless the weights are taken as fixed, phi_i also includes what they do
    through the fitted scores. The variance is the sum of phi_i^2: the sandwich of the stacked equations.
    """
    from scipy.special import ndtri

    means = scheme.means[estimand]
    treatments = [step.treatment for step in scheme.steps]
    weights = weighted.people.spread(weighted.unstabilised)
    values, influences = {}, {}
    for call, mean in means.items():
        values[call], influences[call] = _weighted_mean(people, weights, treatments, mean)

    def value_at(node: Node, changed: Mapping[Call, Array]) -> Array:
        shaped = {call: value[:, None, None] for call, value in {**values, **changed}.items()}
        return evaluate(node, people.values, people.present[..., None], shaped.get)[:, 0]

    slopes = {}  # df/dm, by central differences
    for call, value in values.items():
        step = STEP * np.sqrt(np.vecdot(influences[call], influences[call])) + 1e-8 * np.abs(value)
        up, down = value + step, value - step
        rise = value_at(definition, {call: up}) - value_at(definition, {call: down})
        slopes[call] = np.where(step[:, None] > 0, rise / (up - down)[:, None], 0.0)

    estimates = value_at(definition, {})
    errors = np.empty(estimates.shape)
    for element in range(estimates.shape[1]):
        through_mean = {call: slopes[call][:, element, None] * influences[call] for call in means}
        influence = sum(through_mean.values(), np.zeros(people.counts.shape))
        through_weighted_means = [part for call, part in through_mean.items() if means[call].arms]
        if through_weighted_means and not scheme.fixed_se:
            influence += _through_scores(
                weighted, reduce(np.add, through_weighted_means), scheme.settings.target
            )
        errors[:, element] = np.sqrt(np.vecdot(influence, influence))

    at_means = Means(lambda call: _outcome_range(people, means[call].outcome), value_at)
    low, high = interval(definition, estimates, ndtri(0.5 + level / 2) * errors, at_means)
    return Effect(estimates, np.where(np.isnan(low), np.nan, errors), low, high)


def _through_scores(weighted: Weighted, influence: Array, target: str) -> Array:
    """What each participant adds to their influence by moving the fitted scores, and so all the weights.

    For each treatment's regression, with information I, that is
    (A_i - q_i) x_i' I^-1 sum_j u_j x_j dlog(w_j)/dlogit(q_j), where u is `influence`. A truncated weight does
    not move.
    """
    rows, added = weighted.people, np.zeros((1, 1))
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
    people: WeightedRows, weights: Array, treatments: list[str], mean: Mean
) -> tuple[Array, Array]:
    """The Hajek mean m = sum(s y) / sum(s), and each row's influence s (y - m) / sum(s) at known weights.

    A row's share s is its weight times its `given=`, and 0 unless it took the treatments that the mean sets.
    """

    def unweighted_shares() -> Array:
        shares = people.counts
        for name, arm in zip(treatments, mean.arms, strict=False):
            shares = shares * (people.column(Name(name)) == arm)
        for node in mean.among:
            shares = shares * np.where(people.column(node) < 0, np.nan, people.column(node))
        return shares

    shares = people.kept((mean.arms, mean.among), unweighted_shares)
    if mean.arms:
        shares = shares * weights
    total, outcome = shares.sum(1), people.column(mean.outcome)
    value = np.vecdot(shares, outcome) / total
    influence = outcome - value[:, None]
    influence *= shares
    influence /= total[:, None]
    # The influences sum to the mean's rounding error. Without it a risk of 1 is exactly 1, and has no odds.
    return value + influence.sum(1), influence


def _outcome_range(people: WeightedRows, outcome: Node) -> tuple[Array, Array]:
    """Each replicate's lowest and highest outcome among the rows that are analysed."""

    def extremes() -> tuple[Array, Array]:
        analysed = np.where(people.present, people.column(outcome), np.nan)
        return np.fmin.reduce(analysed, axis=1), np.fmax.reduce(analysed, axis=1)

    return people.kept(("range", outcome), extremes)
