"""The weighted estimate of a definition, with its sandwich standard error."""

from collections.abc import Mapping

import numpy as np

from calibrant.diagnostics.balance import weight_slope
from calibrant.simulate.propensity.weights import People, Weighted
from calibrant.study.evaluate import evaluate
from calibrant.study.expression import Call, Node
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
    for call, mean in means.items():
        values[call], influences[call] = _mean(people, weighted, mean)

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
        total = sum(parts.values(), np.zeros((1, 1)))
        of_weights = [part for call, part in parts.items() if means[call].arms]
        for each in weighted.scored:
            if each.fit and of_weights and not fixed:
                residual = (each.treated - each.score) * people.counts
                moved = sum(of_weights[1:], of_weights[0]) * weight_slope(residual, each.treated, target)
                total += residual * each.fit.project(moved if weighted.cut is None else moved * ~weighted.cut)
        errors[:, element] = np.sqrt(np.vecdot(total, total))
    return found, errors


def _mean(people: People, weighted: Weighted, mean: Mean) -> tuple[Array, Array]:
    """A normalised weighted mean, and each row's influence on it when the weights are known."""

    def chosen() -> Array:
        shares = people.counts
        for each, arm in zip(weighted.scored, mean.arms, strict=False):
            shares = shares * (each.treated == arm)
        for node in mean.among:
            shares = shares * np.where(people.column(node) < 0, np.nan, people.column(node))
        return shares

    shares = people.kept((mean.arms, mean.among), chosen)
    shares = shares * weighted.unstabilised if mean.arms else shares
    total, outcome = shares.sum(1), people.column(mean.outcome)
    value = np.vecdot(shares, outcome) / total
    influence = outcome - value[:, None]
    influence *= shares
    influence /= total[:, None]
    return value, influence
