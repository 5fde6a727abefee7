"""How far a real trial has come, by what its looks and its end count."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ....models.batch import Batch
from ....study.counting import Counted, Counting, Target
from ....study.language import rounding
from ....study.language.evaluate import evaluate
from ....study.language.expression import Call, Number, is_call, names
from ....study.language.functions import Array
from ....study.stages import Stage
from ....study.state import as_earlier
from ....study.timing import pending_name
from ...plan import ScenarioPlan
from ...trial.recruitment import View


@dataclass
class Progress:
    """A real trial as the loop's `Recruitment`: every stage sees all that is known at the cut-off.

    The `final` stage is reached only if the trial is over, or the user says that this `is_the_end`.
    """

    plan: ScenarioPlan
    final: Stage
    seen: Batch
    time: float | None
    is_closed: bool = False  # a stop has closed enrolment
    is_the_end: bool = False

    def up_to(self, stage: Stage, positions: Array) -> View | None:
        if stage.is_final and not (self.is_the_end or self.is_over):
            return None
        self.set_state({name: self.seen.values[name] for name in self.plan.study.state})
        time = None if self.time is None else np.array([self.time])
        return View(positions, self.seen, np.array([self.seen.n]), time)

    def adapt(self, view: View, state: Mapping[str, Array]) -> Array:
        chances = next_allocation(self.plan, {**self.seen.values, **state})
        is_invalid = any(np.isnan(arms).any() for arms in chances.values())
        if not is_invalid:
            self.seen = replace(self.seen, values={**self.seen.values, **state})
        return np.array([is_invalid])

    def close(self, positions: Array) -> None:
        self.is_closed = self.is_closed or len(positions) > 0

    def last_seen(self) -> Batch:
        return self.seen

    def set_state(self, state: Mapping[str, Array]) -> None:
        earlier = as_earlier(state)
        self.seen = replace(self.seen, values={**self.seen.values, **state, **earlier})

    def count(self, counting: Counting) -> float:
        """Return the participants, due outcomes or events so far, or the time."""
        values, clock = self.seen.values, self.plan.resolved.clock
        if counting.kind is Counted.CLOCK:
            assert self.time is not None
            return self.time
        if counting.kind is Counted.EVENTS:
            assert clock
            return int((values[clock.events[counting.column]] == 1).sum())
        if counting.kind is Counted.OUTCOMES:
            return int((~values[pending_name(counting.column)].any(-1)).sum())
        if counting.subject is not None:
            return int((np.abs(self.seen.evaluate(counting.subject)) > 0).sum())
        return self.seen.n

    def target(self, end: Target) -> float:
        """Return an end's count or time under the current state."""
        return float(evaluate(end.at, self.seen.values, clean=True).item())

    @property
    def can_wait(self) -> bool:
        """Whether anything in the study is known only some time after entry."""
        clock = self.plan.resolved.clock
        return bool(clock and (clock.events or any(delay != Number(0) for delay in clock.delays.values())))

    @property
    def pending(self) -> int:
        """How many participants have a value that is pending, or are still at risk."""
        clock, is_waiting = self.plan.resolved.clock, np.zeros(self.seen.n, bool)
        for column in clock.shapes if clock else ():
            is_waiting |= self.seen.values[pending_name(column)][0].any(-1)
        return int(is_waiting.sum())

    @property
    def is_over(self) -> bool:
        """Whether an end has stopped follow-up, or enrolment has closed and nothing is left to wait for."""
        ends = self.final.ends
        reached = [
            end.counting
            for end in ends
            if rounding.less_or_tied(np.array(self.target(end)), np.array(float(self.count(end.counting))))
        ]
        if any(not counting.is_of_entries for counting in reached):
            return True
        if self.pending:
            return False
        is_closed = self.is_closed or self.seen.n >= self.plan.resolved.n
        waits_for_a_date = any(end.counting.kind is Counted.CLOCK for end in ends)
        return bool(reached) or (is_closed and not waits_for_a_date)


def next_allocation(plan: ScenarioPlan, state: Mapping[str, Array]) -> dict[str, Array]:
    """Return the chance of each arm, for each line that allocates from the state and from no column.

    The chances are NaN if nobody could be allocated: a weight is negative, or all of them are 0.
    """
    values = {**plan.constants, **{name: state[name] for name in plan.study.state}}
    chances = {}
    for name, line in plan.study.lines.items():
        if not is_call(line, "allocate", "categorical", "bernoulli") or not line.args:
            continue
        read = names(*line.args)
        if read.isdisjoint(plan.study.state) or not read <= values.keys():
            continue
        weights = evaluate(Call("list", line.args) if line.function == "allocate" else line.args[0], values)
        weights = weights.ravel().astype(float)
        if line.function == "bernoulli":
            if len(weights) > 1:
                continue
            weights = np.array([1 - weights[0], weights[0]])
        is_valid = (weights >= 0).all() and weights.sum() > 0
        chances[name] = weights / weights.sum() if is_valid else np.full(len(weights), np.nan)
    return chances
