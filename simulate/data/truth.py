"""The true value of each estimand: as stated, or computed from its definition."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from calibrant.models.block import Block
from calibrant.models.engine import Seeds
from calibrant.simulate.data.population import Population, population
from calibrant.simulate.plan import Plan
from calibrant.study.distributions import DISTRIBUTIONS, RANDOM
from calibrant.study.errors import mistake
from calibrant.study.evaluate import evaluate
from calibrant.study.expression import Call, Name, Node, calls, names, text, upstream
from calibrant.study.functions import Array
from calibrant.study.mistakes import placed

RANDOMISATIONS = 16
POINTS = 8192
# Where the truth depends on drawn parameters, each replicate has its own smaller integration, whose
# independent error is part of the spread across replicates and so of every Monte Carlo error.
POINTS_PER_REPLICATE = 2048
REPLICATES_AT_ONCE = 64


@dataclass(frozen=True)
class Integral:
    """A definition's value and the standard error of the integration, each of shape `(vector,)`."""

    value: Array
    error: Array
    exact: bool


def truths(plan: Plan, block: Block, estimands: Iterable[str]) -> dict[str, Array]:
    """Each estimand's truth in each replicate, with shape `(replicate, vector)`."""
    found = {}
    for name in estimands:
        estimand = plan.study.estimands[name]
        with placed("estimands", name):
            if name in plan.truths:
                value = plan.truths[name]
            elif estimand.truth is not None:
                value = block.per_replicate(estimand.truth)
            else:
                assert estimand.definition
                starts = range(0, len(block), REPLICATES_AT_ONCE)
                parts = [block.take(slice(start, start + REPLICATES_AT_ONCE)) for start in starts]
                value = np.concatenate([_per_replicate(plan, estimand.definition, part) for part in parts])
            if not np.isfinite(value).all():
                raise mistake("the truth is not a finite number", "check it in every scenario")
        found[name] = np.broadcast_to(value, (len(block), value.shape[-1]))
    return found


def integrate(plan: Plan, definition: Node, parameters: Mapping[str, Array]) -> Integral:
    """A definition's value, given one trial's parameters."""
    values, exact = _definition(plan, definition, parameters, randomisations(plan), POINTS)
    error = (
        np.zeros(values.shape[1]) if exact or len(values) == 1 else values.std(0, ddof=1) / len(values) ** 0.5
    )
    return Integral(values.mean(0), error, exact)


def randomisations(plan: Plan) -> list[np.random.Generator]:
    """The same in every scenario, so that scenarios with one population have one truth."""
    return [Seeds((plan.study.seed or 0, "population")).generator(each) for each in range(RANDOMISATIONS)]


def varies(plan: Plan, definition: Node) -> bool:
    """Whether a definition depends on a parameter that is drawn anew in each trial."""
    means = calls(definition, "E")
    outside = names(*(part for part in _outside_means(definition)))
    read = outside.union(*(ancestors(plan, names(call)) - _averaged(call) for call in means))
    return any(
        name not in plan.trial.scope.constants and (name in outside or calls(line, *RANDOM))
        for name, line in plan.study.parameters.items()
        if name in read
    ) or bool(outside & set(plan.trial.columns))


def _outside_means(node: Node) -> list[Node]:
    if not isinstance(node, Call):
        return [node]
    return [] if node.function == "E" else [leaf for child in node.children for leaf in _outside_means(child)]


def ancestors(plan: Plan, read: set[str]) -> set[str]:
    return upstream(plan.study.parameters | plan.study.lines, read)


def _averaged(call: Call) -> frozenset[str]:
    return frozenset(names(call.keyword("over")))


def _per_replicate(plan: Plan, definition: Node, block: Block) -> Array:
    generators = [plan.data_seeds.generator("truth", replicate) for replicate in block.replicates]
    values, _ = _definition(plan, definition, block.values, generators, POINTS_PER_REPLICATE)
    return np.broadcast_to(values, (len(block), values.shape[-1]))


def _definition(
    plan: Plan,
    definition: Node,
    values: Mapping[str, Array],
    generators: Sequence[np.random.Generator],
    points: int,
) -> tuple[Array, bool]:
    """The definition's value per randomisation, and whether it is exact. Its means share their points."""
    means = list(dict.fromkeys(calls(definition, "E")))
    parameters = {name: x for name, x in values.items() if not plan.trial.scope.names[name].rows}
    found: dict[Call, Array] = {}
    exact = True
    for over in dict.fromkeys(map(_averaged, means)):
        group = [call for call in means if _averaged(call) == over]
        settings = [{k: v for k, v in call.keywords if k not in ("given", "over")} for call in group]
        targets = [_target(plan, call, set_to) for call, set_to in zip(group, settings, strict=True)]
        needed = [names(*(call.keyword("given") for call in group)), *map(names, targets)]
        people = population(plan, parameters, needed, generators, settings, over, points)
        exact &= people.exact
        for world, (call, target) in enumerate(zip(group, targets, strict=True), start=1):
            found[call] = _mean(people, people.worlds[world], target, call)
    return evaluate(definition, values, special=found.get)[:, 0], exact


def _target(plan: Plan, call: Call, set_to: Mapping[str, Node]) -> Node:
    """What to average: the argument or, for a column that is drawn, its distribution, whose mean is known."""
    argument = call.args[0]
    from_file = plan.supplied.cohort.keys() - plan.study.lines.keys()
    if set_to.keys() & from_file and names(argument) & from_file - set_to.keys():
        raise mistake(f"`{text(call)}` is not known for a column of the cohort", "generate the outcome")
    if not isinstance(argument, Name) or argument.id in {
        *set_to,
        *ancestors(plan, names(call.keyword("given"))),
    }:
        return argument
    line = plan.study.lines.get(argument.id)
    if isinstance(line, Call) and calls(line, *RANDOM) == [line] and not line.keywords:
        row = DISTRIBUTIONS.get(line.function)
        return line if row and (row.mean or row.scipy) else argument
    return argument


def _mean(people: Population, world: Mapping[str, Array], target: Node, call: Call) -> Array:
    def conditional_mean(part: Call) -> Array | None:
        if (row := DISTRIBUTIONS.get(part.function)) is None:
            return None
        row.check(part.function, *(parameters := [evaluate(arg, world) for arg in part.args]))
        return row.mean(*parameters) if row.mean else np.asarray(row.frozen(*parameters).mean())

    weights = people.weights
    if given := call.keyword("given"):
        weights = weights * evaluate(given, people.worlds[0])
        if not ((weights >= 0).all() and (weights.sum(1) > 0).all()):
            raise mistake(f"`given=` in `{text(call)}` selects nobody, or is negative", "check the condition")
    values = np.where(weights > 0, evaluate(target, world, special=conditional_mean), 0.0)
    return np.asarray((weights * values).sum(1, keepdims=True) / weights.sum(1, keepdims=True))
