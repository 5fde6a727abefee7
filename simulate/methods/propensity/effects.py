"""The weighted estimate of a definition, with its sandwich standard error and its interval."""

from collections.abc import Callable, Mapping
from functools import reduce
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ....results.fits import Estimates
from ....study.language.evaluate import evaluate
from ....study.language.expression import Call, Node
from ....study.language.functions import Array
from ....study.weighted_estimands import Mean
from .intervals import Means, interval
from .means import EstimatedMean, with_outcome
from .rows import WeightedRows
from .weights import Weighted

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
    estimate_mean: Callable[[Mean], EstimatedMean],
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
    means = weighted.candidate.means[estimand]
    values, influences, of_weights = {}, {}, {}
    for call, mean in means.items():
        values[call], influences[call], of_weights[call] = estimate_mean(mean)

    def value_at(node: Node, changed: Mapping[Call, Array]) -> Array:
        shaped = {call: value[:, None, None] for call, value in {**values, **changed}.items()}
        return evaluate(node, rows.values, rows.present[..., None], shaped.get)[:, 0]

    slopes = {}  # df/dm, by central differences
    for call, value in values.items():
        error_of_mean = np.sqrt(np.vecdot(influences[call], influences[call]))
        has_no_spread = error_of_mean <= NO_SPREAD * np.abs(value)
        influences[call][has_no_spread] = of_weights[call][has_no_spread] = 0.0
        step = STEP * error_of_mean + LEAST_STEP * np.abs(value)
        up, down = value + step, value - step
        rise = value_at(definition, {call: up}) - value_at(definition, {call: down})
        slopes[call] = np.where(step[:, None] > 0, rise / (up - down)[:, None], 0.0)

    estimates = value_at(definition, {})
    errors = np.empty(estimates.shape)
    for element in range(estimates.shape[1]):
        through_mean = {call: slopes[call][:, element, None] * influences[call] for call in means}
        weighted_parts: list[Array] = []
        plain_parts: list[Array] = []
        for call, mean in means.items():
            is_whole = of_weights[call] is influences[call]
            part = through_mean[call] if is_whole else slopes[call][:, element, None] * of_weights[call]
            (weighted_parts if mean.arms else plain_parts).append(part)
        errors[:, element] = weighted.standard_error(
            reduce(np.add, through_mean.values()), _total(weighted_parts), _total(plain_parts)
        )

    at_means = Means(lambda call: _outcome_range(with_outcome(rows, weighted), means[call].outcome), value_at)
    z = NormalDist().inv_cdf(0.5 + level / 2)
    low, high = interval(definition, estimates, z * errors, at_means)
    zero_ratio, zero_se = np.isnan(low), errors == 0
    if zero_se.any():  # an element that reads no mean, as in [0, E(y)], is indeed certain
        zero_se &= np.isnan(value_at(definition, {call: np.full(len(errors), np.nan) for call in means}))
    is_known = np.isfinite(estimates)
    has_interval = is_known & ~zero_ratio & ~zero_se
    errors, low, high = (np.where(has_interval, summary, np.nan) for summary in (errors, low, high))
    return Effect(Estimates(np.where(is_known, estimates, np.nan), errors, low, high), zero_ratio, zero_se)


def _total(parts: list[Array]) -> Array | None:
    return reduce(np.add, parts) if parts else None


def _outcome_range(rows: WeightedRows, outcome: Node) -> tuple[Array, Array]:
    """Each replicate's lowest and highest outcome among the rows that are analysed."""

    def extremes() -> tuple[Array, Array]:
        analysed = np.where(rows.present, rows.column(outcome), np.nan)
        return np.fmin.reduce(analysed, axis=1), np.fmax.reduce(analysed, axis=1)

    return rows.kept(("range", outcome), extremes)
