"""The population means `E(...)` of an estimand's definition, by enumeration or on Sobol points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...study.errors import mistake
from ...study.language.distributions import DISTRIBUTIONS, RANDOM
from ...study.language.evaluate import evaluate
from ...study.language.expression import Call, Name, Node, calls, names, text, upstream
from ...study.language.functions import Array
from ..plan import ScenarioPlan
from .population import MOST_BRANCHES, Population, dimensions, population

# What is held in memory at once, over all the randomisations of a batch.
POINTS_AT_ONCE = 2**17
VALUES_AT_ONCE = 2**24


@dataclass(frozen=True)
class Means:
    """A value for each `E(...)`, with shape `(randomisation, 1, vector)`. Exact ones need only one."""

    values: dict[Call, Array]
    exact: bool


def population_means(
    plan: ScenarioPlan,
    definition: Node,
    values: Mapping[str, Array],
    generators: Sequence[np.random.Generator],
    points: int,
    variances: bool = False,
) -> Means:
    """Integrate each `E(...)` of a definition on the same `points` points, once for each generator.

    `values` are those of one trial, or of one trial for each generator. With `variances`, each result is
    instead n times the variance of the corresponding mean in a sample of n.
    """
    shapes = plan.resolved.scope.names
    parameters = {name: x for name, x in values.items() if name in shapes and not shapes[name].rows}
    is_one_trial = all(len(x) == 1 for x in parameters.values())
    most_values = MOST_BRANCHES * values_per_point(plan, definition)  # enumeration splits each point
    step = max(min(POINTS_AT_ONCE, VALUES_AT_ONCE // most_values) // points, 1)
    batches = []
    for start in range(0, len(generators), step):
        batch = slice(start, start + step)
        batch_parameters = {name: x if len(x) == 1 else x[batch] for name, x in parameters.items()}
        means = _in_one_batch(plan, definition, batch_parameters, generators[batch], points, variances)
        if means.exact and is_one_trial:
            return means
        count = len(generators[batch])
        batches.append({call: np.broadcast_to(x, (count, *x.shape[1:])) for call, x in means.values.items()})
    return Means(
        {call: np.concatenate([part[call] for part in batches]) for call in means.values}, means.exact
    )


def values_per_point(plan: ScenarioPlan, definition: Node) -> int:
    """Return about how many values the definition needs at each point."""
    read = upstream(plan.study.parameters | plan.study.lines, names(definition))
    averaged = names(*(call.keyword("over") for call in calls(definition, "E")))
    lines = [line for name, line in plan.study.lines.items() if name in read]
    lines += [plan.study.parameters[name] for name in averaged]
    columns = sum(
        axes.size or 1 for name, axes in plan.resolved.scope.names.items() if axes.rows and name in read
    )
    return max(columns, dimensions(plan, lines), 1)


def _in_one_batch(
    plan: ScenarioPlan,
    definition: Node,
    parameters: Mapping[str, Array],
    generators: Sequence[np.random.Generator],
    points: int,
    variances: bool,
) -> Means:
    """Integrate for one batch of generators. Means `over` the same parameters share one population."""
    groups: dict[frozenset[str], list[Call]] = {}
    for call in dict.fromkeys(calls(definition, "E")):
        groups.setdefault(frozenset(names(call.keyword("over"))), []).append(call)
    means: dict[Call, Array] = {}
    exact = True
    for over, group in groups.items():
        settings = [dict(call.without("given", "over").keywords) for call in group]
        targets = [
            call.args[0] if variances else _target(plan, call, set_to)
            for call, set_to in zip(group, settings, strict=True)
        ]
        needed = [names(*(call.keyword("given") for call in group)), *map(names, targets)]
        people = population(plan, parameters, needed, generators, settings, over, points)
        exact &= people.exact
        for call, target, world in zip(group, targets, people.worlds[1:], strict=True):
            means[call] = _moment(people, world, target, call, variances)
    return Means(means, exact)


def _target(plan: ScenarioPlan, call: Call, set_to: Mapping[str, Node]) -> Node:
    """Return what to average: the argument of `E(...)` or, for a drawn column, its distribution.

    The second is Rao-Blackwellisation, E(Y) = E(E(Y | X)): the distribution's known mean replaces its draw,
    which removes that draw's noise. It does not apply where `given=` depends on the draw.
    """
    argument = call.args[0]
    from_file = plan.supplied.cohort.keys() - plan.study.lines.keys()
    if set_to.keys() & from_file and names(argument) & from_file - set_to.keys():
        raise mistake(f"`{text(call)}` is not known for a column of the cohort", "generate the outcome")
    conditioned_on = upstream(plan.study.lines, names(call.keyword("given")))
    if not isinstance(argument, Name) or argument.id in set_to or argument.id in conditioned_on:
        return argument
    line = plan.study.lines.get(argument.id)
    if isinstance(line, Call) and calls(line, *RANDOM) == [line] and not line.keywords:
        distribution = DISTRIBUTIONS.get(line.function)
        return line if distribution and (distribution.mean or distribution.scipy) else argument
    return argument


def _moment(
    people: Population, world: Mapping[str, Array], target: Node, call: Call, variance: bool
) -> Array:
    """Return the mean m = E(g y) / E(g), where g is `given=` in the unaltered world.

    With `variance`, return E(g^2 (y - m)^2) / E(g)^2, which by the delta method is n times the variance of
    that ratio in a sample of n.
    """

    def conditional_mean(part: Call) -> Array | None:
        if part.function not in DISTRIBUTIONS:
            return None
        distribution = DISTRIBUTIONS[part.function]
        parameters = [evaluate(arg, world) for arg in part.args]
        distribution.check(part.function, *parameters)
        return (
            distribution.mean(*parameters)
            if distribution.mean
            else np.asarray(distribution.frozen(*parameters).mean())
        )

    weights, selection = people.weights, np.ones(1)
    given = call.keyword("given")
    if given:
        selection = evaluate(given, people.worlds[0])
        weights = weights * selection
        if not ((weights >= 0).all() and (weights.sum(1) > 0).all()):
            raise mistake(f"`given=` in `{text(call)}` selects nobody, or is negative", "check the condition")
    values = np.where(weights > 0, evaluate(target, world, special=conditional_mean), 0.0)
    total_weight = weights.sum(1, keepdims=True)
    mean = (weights * values).sum(1, keepdims=True) / total_weight
    if not variance:
        return np.asarray(mean)
    return np.asarray((weights * selection * (values - mean) ** 2).sum(1, keepdims=True) / total_weight**2)
