"""Which of the two arms that a log-rank statistic compares truly has the later events.

The statistic names no estimand, so its null hypothesis is read from the mechanism. The same participants are
generated under each arm, from the same random numbers. An event is *sooner* under one arm if it is seen there
before the time to which that participant is followed under the other. Censoring alone never makes one so.

If no event is sooner under either arm, the survival curves are equal. If some are under one arm only, its
curve lies below the other's. If some are under each, the curves may cross, and nothing is claimed.

Nor is anything claimed if it would turn on a tie: an event under one arm at the very time at which follow-up
ends under the other. That may be censoring, or a treatment that changes the indicator and not the time.
"""

from collections.abc import Collection, Iterator

import numpy as np

from ...results.records import LogRankTruth
from ...study.language.evaluate import evaluate
from ...study.language.expression import Call, Name, Node, Number, calls, is_call, names, text, upstream
from ...study.language.functions import OVER_PARTICIPANTS, Array
from ...study.language.rounding import TOLERANCE
from ..plan import ScenarioPlan
from .population import population
from .truth import POINTS, randomisations

RANDOMISING = ("allocate", "bernoulli", "categorical")
# With fewer events among the points nothing is claimed. With these, a subgroup that has a seventh of all
# events shows with a chance of 95%.
FEWEST_EVENTS = 20


def log_rank_truths(plan: ScenarioPlan) -> Iterator[LogRankTruth]:
    """Yield the true sign of each log-rank statistic in the study's rules, wherever that is certain."""
    sections = plan.study.rule_sections(*plan.study.analyses.values())
    rules = [rule for section in sections for rule in section.values()]
    for statistic in dict.fromkeys(call for rule in rules for call in calls(rule, "logrank")):
        sign = _true_sign(plan, statistic)
        if sign is not None:
            yield LogRankTruth(statistic=text(statistic), sign=sign)


def _true_sign(plan: ScenarioPlan, statistic: Call) -> int | None:
    """Return -1 if group 1 has the later events, 1 if it has the sooner, and 0 if there is no difference."""
    time, event, _ = statistic.args
    arms = _compared_arms(plan, statistic)
    read = names(time, event)
    if not (arms and isinstance(time, Name) and isinstance(event, Name)):
        return None
    if not _has_fixed_distribution(plan, read, arms[0].keys()):
        return None
    people = population(plan, plan.constants, [(), read, read], randomisations(plan)[:1], arms, points=POINTS)
    clock = plan.resolved.clock
    at_most = clock.at_most if clock and clock.at_most and time.id in clock.events else np.inf
    control, treated = (
        (np.minimum(world[time.id], at_most), world[event.id] * (world[time.id] <= at_most))
        for world in people.worlds[1:]
    )
    if np.count_nonzero((control[1] == 1) | (treated[1] == 1)) < FEWEST_EVENTS:
        return None
    harms, helps = _has_sooner_event(*treated, *control), _has_sooner_event(*control, *treated)
    return None if harms is None or helps is None or (harms and helps) else harms - helps


def _has_sooner_event(time: Array, event: Array, other_time: Array, other_event: Array) -> bool | None:
    """Whether any event is sooner than under the other arm, or None if that turns on a tie."""
    if np.any((event == 1) & (time < other_time * (1 - TOLERANCE))):
        return True
    is_tied = (event == 1) & (other_event == 0) & (time <= other_time * (1 + TOLERANCE))
    return None if is_tied.any() else False


def _compared_arms(plan: ScenarioPlan, statistic: Call) -> list[dict[str, Node]]:
    """Return the settings that make groups 0 and 1, or none unless each is one arm of a randomised column."""
    group, among = statistic.args[2], statistic.keyword("among") or Number(1)
    read = names(group, among) - _fixed(plan)
    if len(read) != 1 or any(calls(x, "missing", "pending", *OVER_PARTICIPANTS) for x in (group, among)):
        return []
    (column,) = read
    line = plan.study.lines.get(column)
    if not is_call(line, *RANDOMISING) or not names(*line.args) <= {*plan.constants, *plan.study.state}:
        return []
    if line.function == "categorical":
        count = plan.resolved.scope.axes(line.args[0]).size or 1
    else:
        count = max(len(line.args), 2)
    codes = np.arange(float(count))
    values = {**plan.constants, column: codes.reshape(1, -1, 1)}
    groups, included = np.broadcast_arrays(evaluate(group, values), evaluate(among, values))
    if groups.size != codes.size:
        return []
    arms = [codes[((groups == level) & (included == 1)).ravel()] for level in (0, 1)]
    return [{column: Number(arm.item())} for arm in arms] if all(arm.size == 1 for arm in arms) else []


def _has_fixed_distribution(plan: ScenarioPlan, read: set[str], set_columns: Collection[str]) -> bool:
    """Whether these columns come from constants and participants' own draws alone, once the arm is set."""
    lines = {name: line for name, line in plan.study.lines.items() if name not in set_columns}
    sources = upstream(lines, read) - {*set_columns, "row"}
    generated = [lines[name] for name in sources & lines.keys()]
    is_known = sources <= lines.keys() | _fixed(plan)
    return is_known and not any(calls(line, "accrue", *OVER_PARTICIPANTS) for line in generated)


def _fixed(plan: ScenarioPlan) -> set[str]:
    """Return the names whose values are the same in every trial and at every look."""
    return plan.constants.keys() - plan.study.state.keys()
