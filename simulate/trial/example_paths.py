"""The statistics that stopping rules compare with thresholds, and their paths in a few trials."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...results.records import ExamplePath, PathLimit
from ...study.language.evaluate import evaluate
from ...study.language.expression import Call, Node, is_call, names, substitute, text
from ...study.language.functions import Array
from ...study.looks import ORDERINGS
from ...study.rules import Rule
from ...study.stages import Stage
from ..judging import term_values
from ..plan import ScenarioPlan
from .loop import Step

EXAMPLES = 6  # the trials whose paths can be told apart in one panel
MOST_STATISTICS = 3  # the panels that fit across a page


class Threshold(NamedTuple):
    """A comparison in a `rule` between a statistic of the trial and a fixed `value`.

    `logic` computes the statistic from the rule's terms, and `statistic` spells it as the study does.
    """

    rule: Rule
    statistic: str
    logic: Node
    holds_above: bool
    value: float


class PathRecorder:
    """Keeps the statistics of the first replicates as they pass through their stages.

    It also keeps the single numbers of the state that steer the trial, such as the current dose.
    """

    def __init__(self, plan: ScenarioPlan, stages: Sequence[Stage]) -> None:
        self.constants = constants = plan.constants
        steering = names(*plan.study.lines.values(), *(end.at for end in stages[-1].ends))
        single = (update.name for stage in stages for update in stage.updates if update.axes.size is None)
        self.state = [name for name in dict.fromkeys(single) if name in steering][:MOST_STATISTICS]
        by_stage = [
            [
                threshold
                for rule in (stage.decisions if stage.is_final else stage.stops)
                for threshold in _thresholds(rule, rule.logic, constants)
            ]
            for stage in stages
        ]
        at_looks = dict.fromkeys(threshold.statistic for look in by_stage[:-1] for threshold in look)
        self.statistics = list(at_looks)[:MOST_STATISTICS]
        self.thresholds = [
            [threshold for threshold in thresholds if threshold.statistic in self.statistics]
            for thresholds in by_stage
        ]
        self.values: dict[tuple[str, int], dict[int, float]] = defaultdict(dict)
        self.stops: dict[int, str] = {}

    def note(self, position: int, step: Step) -> None:
        """Keep what the stage at this position saw of the example trials, and which of them it stopped."""
        replicates = step.view.seen.replicates
        examples = [(row, int(replicates[row])) for row in np.flatnonzero(replicates < EXAMPLES)]
        if not examples:
            return
        statistics = {
            threshold.statistic: evaluate(
                threshold.logic, {**self.constants, **term_values(threshold.rule, step.fits)}
            )
            for threshold in self.thresholds[position]
        }
        if not step.stage.is_final:
            statistics |= {name: step.view.seen.values[name] for name in self.state}
        for statistic, values in statistics.items():
            values = np.broadcast_to(values[:, 0, 0], len(replicates))
            for row, replicate in examples:
                if np.isfinite(values[row]):
                    self.values[statistic, replicate][position] = float(values[row])
        for number, stop in enumerate(step.stage.stops, step.stage.first_stop):
            self.stops |= {replicate: stop.name for row, replicate in examples if step.endings[row] == number}

    def paths(self) -> list[ExamplePath]:
        """Return each statistic's path in each example trial."""
        return [
            ExamplePath(
                statistic=statistic,
                replicate=replicate,
                stages=tuple(by_stage),
                values=tuple(by_stage.values()),
                stop=self.stops.get(replicate),
            )
            for (statistic, replicate), by_stage in sorted(self.values.items())
        ]

    def limits(self) -> list[PathLimit]:
        """Return each rule's thresholds. Of two on one side of a statistic at one stage, the first stands."""
        limits: dict[tuple[str, str, bool], dict[int, float]] = defaultdict(dict)
        for position, thresholds in enumerate(self.thresholds):
            for threshold in thresholds:
                side = (threshold.statistic, threshold.rule.name, threshold.holds_above)
                limits[side].setdefault(position, threshold.value)
        return [
            PathLimit(
                statistic=statistic,
                rule=rule,
                holds_above=holds_above,
                stages=tuple(by_stage),
                values=tuple(by_stage.values()),
            )
            for (statistic, rule, holds_above), by_stage in limits.items()
        ]


def _thresholds(rule: Rule, logic: Node, constants: Mapping[str, Array]) -> Iterator[Threshold]:
    """Yield the comparisons that are joined by `and` and `or` in a part of a rule.

    `any(v > c)` compares the largest element of v with c, and `all(v > c)` the smallest.
    """
    if is_call(logic, "and", "or"):
        for part in logic.args:
            yield from _thresholds(rule, part, constants)
        return
    comparison, quantifier = logic, None
    if is_call(logic, "any", "all") and len(logic.args) == 1 and not logic.keywords:
        comparison, quantifier = logic.args[0], logic.function
    if not is_call(comparison, *ORDERINGS):
        return
    left, right = comparison.args
    for statistic, limit in ((left, right), (right, left)):
        read = names(statistic) - constants.keys()
        if not read or not read <= rule.terms.keys() or not names(limit) <= constants.keys():
            continue
        holds_above = comparison.function.startswith(">") == (statistic is left)
        if quantifier:
            statistic = Call("largest" if holds_above == (quantifier == "any") else "smallest", (statistic,))
        value = evaluate(limit, constants)
        if value.size == 1 and np.isfinite(value).all() and rule.axes.size is None:
            written = substitute(statistic, {key: term.node for key, term in rule.terms.items()})
            yield Threshold(rule, text(written), statistic, holds_above, float(value.item()))
