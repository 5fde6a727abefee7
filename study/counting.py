"""What a look or an end counts, and the counts at which they fall."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from . import limits
from .errors import mistake
from .language.evaluate import evaluate
from .language.expression import Name, Node, calls, names, text
from .language.functions import OVER_PARTICIPANTS
from .language.shapes import Scope
from .schema import End, Look, Steps
from .timing import Clock


class Counted(Enum):
    PARTICIPANTS = "participants"
    CONDITION = "participants who meet a condition"
    OUTCOMES = "outcomes that are due"
    EVENTS = "events"
    CLOCK = "time"


@dataclass(frozen=True)
class Counting:
    """`subject` is the condition, the delayed column or the event's time column."""

    kind: Counted = Counted.PARTICIPANTS
    subject: Node | None = None

    @property
    def is_of_entries(self) -> bool:
        """Whether the count is reached as someone enters. An end of this kind only closes enrolment."""
        return self.kind in (Counted.PARTICIPANTS, Counted.CONDITION)

    @property
    def column(self) -> str:
        assert isinstance(self.subject, Name)
        return self.subject.id


PARTICIPANTS = Counting()


@dataclass(frozen=True)
class Target:
    """One way for a trial to end: when a count reaches `at`, which may read the state."""

    at: Node
    counting: Counting


def resolve_counting(stated: Node | None, scope: Scope, clock: Clock | None) -> Counting:
    """Tell what `counting:` names: participants, the clock, an event, a delayed column or a condition."""
    if stated is None or (stated == Name("participants") and "participants" not in scope.names):
        return PARTICIPANTS
    if stated == Name("clock") and "clock" not in scope.names:
        if clock is None:
            raise mistake("the study has no clock to count", "add `timing:` with an `entry`")
        return Counting(Counted.CLOCK)
    if clock and isinstance(stated, Name):
        for time, indicator in clock.events.items():
            if stated.id == indicator:
                return Counting(Counted.EVENTS, Name(time))
        if stated.id in clock.shapes and stated.id not in clock.censored:
            return Counting(Counted.OUTCOMES, stated)
    scope.single(stated, "`counting`", rows=True)
    scope.condition(stated)
    hint = (
        "count an indicator under `timing.events`, a delayed column, `clock`, or a condition known at entry"
    )
    columns = {name for name in names(stated) if scope.names[name].rows}
    if not columns or calls(stated, *OVER_PARTICIPANTS):
        raise mistake(f"`{text(stated)}` is not about each participant", hint)
    if clock and not columns <= clock.known_at_entry:
        raise mistake(f"`{min(columns - clock.known_at_entry)}` is not known at entry", hint)
    if not clock and isinstance(stated, Name):
        hint = (
            f"say under `timing` when it is known; to count those who have it at entry, write `{stated.id} "
            "== 1`"
        )
        raise mistake(f"`{stated.id}` could be an event, an outcome or a condition", hint)
    return Counting(Counted.CONDITION, stated)


def look_counts(look: Look, counting: Counting, scope: Scope) -> list[float]:
    """Return the counts, or the times, at which one entry of `looks` falls."""
    if not isinstance(look.at, Steps):
        return [count_of(node, counting, scope, "the look") for node in look.at]
    first, last, step = (count_of(node, counting, scope, "the range") for node in look.at.nodes)
    number = int(np.floor((last - first) / step + 1e-9)) + 1
    if not 1 <= number <= limits.LOOKS:
        raise mistake(f"the range gives {max(number, 0):,} looks", f"it must give from 1 to {limits.LOOKS:,}")
    return [_plain_number(first + position * step) for position in range(number)]


def count_of(node: Node, counting: Counting, scope: Scope, what: str) -> float:
    """Return a fixed count, which is a whole number, or a fixed time."""
    if counting.kind is not Counted.CLOCK:
        return scope.whole(node, what, limits.PARTICIPANTS)
    scope.single(node, what)
    if not scope.is_constant(node) or not 0 < evaluate(node, scope.constants).item() < np.inf:
        raise mistake(f"{what} must be at a fixed time above 0", "use numbers and scenario values")
    return _plain_number(evaluate(node, scope.constants).item())


def resolve_end(end: End, scope: Scope, clock: Clock | None, n: int, state: set[str]) -> Target:
    """Check one entry of `end`."""
    counting = resolve_counting(end.counting, scope, clock)
    if names(end.at) & state:
        scope.single(end.at, "the end")
        if not names(end.at) <= state | scope.constants.keys() or calls(end.at, *OVER_PARTICIPANTS):
            raise mistake("the end reads more than the state and scenario values", "keep it in the `state`")
    elif count_of(end.at, counting, scope, "the end") > n and counting == PARTICIPANTS:
        raise mistake(f"the end is past n = {n}", "`n` is the most that a trial can enrol; raise it")
    return Target(end.at, counting)


def _plain_number(value: float) -> float:
    """A number as it labels a look: without rounding error, and as an integer if it is whole."""
    value = float(f"{value:.12g}")
    return int(value) if value.is_integer() else value
