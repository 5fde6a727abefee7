"""Limits on follow-up that only `generate` states, as in `minimum(death, 12)`, and that futures would miss.

Futures are censored as those so far were, of whom nobody may have reached the limit. This reads the lines,
and so finds a limit that is rare or that varies. unstated_plans.py finds a common one however it is written.
"""

from collections.abc import Set

import numpy as np

from ...study.counting import Counted
from ...study.errors import mistake
from ...study.language import rounding
from ...study.language.distributions import RANDOM
from ...study.language.evaluate import evaluate
from ...study.language.expression import (
    COMPARISONS,
    Call,
    Name,
    Node,
    calls,
    in_full,
    is_call,
    names,
    substitute,
    text,
)
from ...study.language.functions import OVER_PARTICIPANTS
from ...study.stages import Stage
from ...study.timing import Clock
from ..plan import ScenarioPlan

LATEST_ENTRY = 1e9  # stands for any time, in a trial that has no end by the clock


def check_planned_censoring(plan: ScenarioPlan, clock: Clock, times: Set[str], final: Stage) -> None:
    """Refuse a limit on one of these times that is settled at entry, unless `timing` or `end` states it."""
    lines, entry = dict(plan.study.lines), plan.study.lines.get(clock.entry)
    if entry is None or calls(entry, *RANDOM):
        lines.pop(clock.entry, None)
    undrawn = {
        name: line
        for name, line in lines.items()
        if is_call(line, "minimum", "where") or not calls(line, *RANDOM)
    }
    earliest = in_full(undrawn)  # written out down to the columns that are drawn
    for time in sorted(times & lines.keys()):
        indicator = lines.get(clock.events[time], Name(clock.events[time]))
        for limit in _censoring_times(substitute(lines[time], earliest), substitute(indicator, earliest)):
            sources = names(limit) - plan.constants.keys()
            if calls(limit, *RANDOM) or not sources <= clock.known_at_entry:
                continue
            if not sources and np.isinf(evaluate(limit, plan.constants)).all():  # someone who is never lost
                continue
            if calls(limit, *OVER_PARTICIPANTS) or not sources <= {"row", clock.entry}:
                hint = "give everyone the same limit, as `at_most` under `timing`, or end on a fixed date"
            elif _is_stated(plan, clock, limit, earliest.get(clock.entry), final):
                continue
            else:
                key = "as `end: {at: ..., counting: clock}`" if sources else "as `at_most` under `timing`"
                hint = f"state it {key}"
            cause = f"`predictive` would not apply the limit `{text(limit)}` that `generate` sets on `{time}`"
            raise mistake(cause, hint)


def _is_stated(plan: ScenarioPlan, clock: Clock, limit: Node, entry: Node | None, final: Stage) -> bool:
    """Return whether `at_most` or an end by the clock comes no later than the limit, for every participant.

    Unless a line computes the `entry` from the row, entries are spread evenly up to that end.
    """
    constants, n = plan.constants, plan.resolved.n
    dates = [end.at for end in final.ends if end.counting.kind is Counted.CLOCK]
    end = min((evaluate(x, constants).item() for x in dates if names(x) <= constants.keys()), default=np.inf)
    values = {**constants, "row": np.arange(n, dtype=float).reshape(1, n, 1)}
    if entry and names(entry) <= values.keys():
        values[clock.entry] = evaluate(entry, values)
    else:
        values[clock.entry] = np.linspace(0, min(end, LATEST_ENTRY), n).reshape(1, n, 1)
    followed = np.minimum(clock.at_most or np.inf, end - values[clock.entry])
    is_within = rounding.less_or_tied(followed, evaluate(limit, values)) & np.isfinite(followed)
    return bool((is_within | (followed <= 0)).all())


def _censoring_times(time: Node, indicator: Node) -> list[Node]:
    """Return the times at which follow-up may end.

    They are those of which `time` is the earliest, and those among its values that the indicator compares, as
    in `where(died, death, 12)` beside `died: death < 12`. The later side may be a choice among several.
    """
    values, limits = _parts(time), _competing_times(time, "minimum")
    for comparison in calls(indicator, "<", "<=", ">", ">="):
        sooner, later = comparison.args if "<" in comparison.function else reversed(comparison.args)
        if sooner in values and later in values:
            limits += [*_competing_times(sooner, "minimum"), *_competing_times(later, "minimum", "where")]
    return limits


def _parts(time: Node) -> list[Node]:
    """Return an expression and all its parts, but for those within a comparison or a draw."""
    if not isinstance(time, Call) or time.function in (*COMPARISONS, *RANDOM):
        return [time]
    return [time, *(x for part in time.args for x in _parts(part))]


def _competing_times(time: Node, *choices: str) -> list[Node]:
    """Return the times among which these functions choose."""
    if not is_call(time, *choices):
        return [time]
    return [x for argument in time.args[-2:] for x in _competing_times(argument, *choices)]
