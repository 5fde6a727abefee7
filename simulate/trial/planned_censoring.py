"""Limits on follow-up that only `generate` states, as in `minimum(death, 12)`, and that futures would miss.

Futures are censored as those so far were, of whom nobody may have reached the limit.
"""

from collections.abc import Set

import numpy as np

from ...study.counting import Counted
from ...study.errors import mistake
from ...study.language.distributions import RANDOM
from ...study.language.evaluate import evaluate
from ...study.language.expression import COMPARISONS, Name, Node, calls, is_call, names, substitute, text
from ...study.language.functions import OVER_PARTICIPANTS
from ...study.stages import Stage
from ...study.timing import Clock
from ..plan import ScenarioPlan


def check_planned_censoring(plan: ScenarioPlan, clock: Clock, times: Set[str], final: Stage) -> None:
    """Refuse a limit on one of these times that is settled at entry, unless `timing` or `end` states it."""
    lines = {name: line for name, line in plan.study.lines.items() if name != clock.entry}
    earliest: dict[str, Node] = {}  # written out down to the columns that are drawn
    for name, line in lines.items():
        if is_call(line, "minimum") or not calls(line, *RANDOM, *OVER_PARTICIPANTS):
            earliest[name] = substitute(line, earliest)
    ends_on_a_date = any(end.counting.kind is Counted.CLOCK for end in final.ends)
    for time in sorted(times & lines.keys()):
        indicator = lines.get(clock.events[time], Name(clock.events[time]))
        for limit in _censoring_times(substitute(lines[time], earliest), substitute(indicator, earliest)):
            sources = names(limit) - plan.constants.keys()
            if calls(limit, *RANDOM, *OVER_PARTICIPANTS) or not sources <= clock.known_at_entry:
                continue
            if not sources:
                is_stated = (clock.at_most or np.inf) <= evaluate(limit, plan.constants).min()
                hint = "state it as `at_most` under `timing`"
            elif sources <= {"row", clock.entry}:
                is_stated, hint = ends_on_a_date, "state it as `end: {at: ..., counting: clock}`"
            else:
                is_stated, hint = False, "give everyone the same limit, as `at_most` under `timing`"
            if not is_stated:
                cause = (
                    f"`predictive` would not apply the limit `{text(limit)}` that `generate` sets on `{time}`"
                )
                raise mistake(cause, hint)


def _censoring_times(time: Node, indicator: Node) -> list[Node]:
    """Return the times at which follow-up may end.

    They are those of which `time` is the earliest, and those that it chooses between in some other way and
    that the indicator compares, as in `where(died, death, 12)` beside `died: death < 12`.
    """
    choices = [x for call in calls(time, "minimum", "where") for x in call.args]
    compared = [x for call in calls(indicator, *COMPARISONS) for x in call.args]
    return [x for node in (time, *(x for x in choices if x in compared)) for x in _competing_times(node)]


def _competing_times(time: Node) -> list[Node]:
    """Return the times of which this one is the earliest."""
    if is_call(time, "minimum"):
        return [x for argument in time.args for x in _competing_times(argument)]
    return [time]
