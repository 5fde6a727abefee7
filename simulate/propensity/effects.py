"""The weighted estimate of a definition, with its sandwich standard error."""

from collections.abc import Mapping
from functools import reduce

import numpy as np

from calibrant.diagnostics.balance import weight_slope
from calibrant.simulate.propensity.weights import People, Weighted
from calibrant.study.evaluate import evaluate
from calibrant.study.expression import Call, Name, Node
from calibrant.study.functions import Array
from calibrant.study.targets import Mean

STEP = 1e-4  # of a mean's own standard error, for the derivative of the definition


def estimate(
    people: People, weighted: Weighted, definition: Node, means: Mapping[Call, Mean], target: str, fixed: bool
) -> tuple[Array, Array]:
    """The estimate and its standard error, each `(replicate, vector)`. NaN where a mean has no rows.

    Unless the weights are `fixed`, each row's influence includes what it does through the fitted scores.
    """
    values, influences = {}, {}
    weights = weighted.people.spread(weighted.unstabilised)
    for call, mean in means.items():
        values[call], influences[call] = _mean(
            people, weights, [x.step.treatment for x in weighted.scored], mean
        )

    def value_at(changed: Mapping[Call, Array]) -> Array:
        shaped = {call: x[:, None, None] for call, x in {**values, **changed}.items()}
        return evaluate(definition, people.values, people.present[..., None], shaped.get)[:, 0]

    slopes = {}
    for call, value in values.items():
        step = STEP * np.sqrt(np.vecdot(influences[call], influences[call])) + 1e-8 * np.abs(value)
        up, down = value + step, value - step
        slope = (value_at({call: up}) - value_at({call: down})) / (up - down)[:, None]
        slopes[call] = np.where(step[:, None] > 0, slope, 0.0)

    found = value_at({})
    errors = np.empty(found.shape)
    for element in range(found.shape[1]):
        parts = {call: slopes[call][:, element, None] * influences[call] for call in means}
        total = sum(parts.values(), np.zeros(people.counts.shape))
        if not fixed and (of_weights := [part for call, part in parts.items() if means[call].arms]):
            total += _through_scores(weighted, reduce(np.add, of_weights), target)
        errors[:, element] = np.sqrt(np.vecdot(total, total))
    return found, errors


def _through_scores(weighted: Weighted, influence: Array, target: str) -> Array:
    """What each participant adds to their `influence` by moving the fitted scores, and so all the weights."""
    rows, found = weighted.people, np.zeros((1, 1))
    if not any(each.fit for each in weighted.scored):
        return found
    influence = rows.totals(influence) if weighted.cut is None else rows.totals(influence) * ~weighted.cut
    for each in weighted.scored:
        if each.fit:
            residual = (each.treated - each.score) * rows.present
            found = found + residual * each.fit.project(
                influence * weight_slope(residual, each.treated, target)
            )
    return rows.spread(found)


def _mean(people: People, weights: Array, treatments: list[str], mean: Mean) -> tuple[Array, Array]:
    """A normalised weighted mean, and each row's influence on it when the weights are known."""

    def chosen() -> Array:
        shares = people.counts
        for name, arm in zip(treatments, mean.arms, strict=False):
            shares = shares * (people.column(Name(name)) == arm)
        for node in mean.among:
            shares = shares * np.where(people.column(node) < 0, np.nan, people.column(node))
        return shares

    shares = people.kept((mean.arms, mean.among), chosen)
    shares = shares * weights if mean.arms else shares
    total, outcome = shares.sum(1), people.column(mean.outcome)
    value = np.vecdot(shares, outcome) / total
    influence = outcome - value[:, None]
    influence *= shares
    influence /= total[:, None]
    return value, influence
