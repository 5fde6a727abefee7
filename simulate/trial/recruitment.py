"""Who is in each trial at a stage, and what is known of them then."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ...models.batch import ROW_COUNT, Batch
from ...study.counting import Counted, Counting, Target
from ...study.errors import mistake
from ...study.language import rounding
from ...study.language.evaluate import evaluate
from ...study.language.functions import Array
from ...study.stages import Stage
from ...study.timing import pending_name
from ..data.timeline import Timeline
from ..plan import ScenarioPlan
from .participants import Participants


@dataclass(frozen=True)
class View:
    """The trials that reach a stage, by their positions in the batch, and what it sees of them.

    `time` is None without a clock. At the end, `fell_short` marks those whose `end` was never reached.
    """

    positions: Array
    seen: Batch
    enrolled: Array
    time: Array | None = None
    fell_short: Array | None = None


class Recruitment(Protocol):
    """The participants of a batch of trials, as one analysis comes to know them."""

    def up_to(self, stage: Stage, positions: Array) -> View | None:
        """Take some trials on to a stage. It is None if they all end before it."""
        ...

    def adapt(self, view: View, state: Mapping[str, Array]) -> Array:
        """Change the state of a view's trials, and return where nobody can be drawn under it."""
        ...

    def close(self, positions: Array) -> None:
        """Enrol nobody else in some trials."""
        ...

    def last_seen(self) -> Batch:
        """Return what each trial's last stage saw."""
        ...


class FirstRows:
    """Each stage sees the first `at` rows as they stand: those of a fixed design, or of a real data file."""

    def __init__(self, trials: Batch) -> None:
        self.trials, self.enrolled = trials, np.zeros(len(trials), int)

    def up_to(self, stage: Stage, positions: Array) -> View:
        seen = self.trials.head(stage.at)
        seen = seen if len(positions) == len(seen) else seen.take(positions)
        self.enrolled[positions] = seen.values[ROW_COUNT].ravel() if ROW_COUNT in seen.values else stage.at
        return View(positions, seen, self.enrolled[positions])

    def adapt(self, view: View, state: Mapping[str, Array]) -> Array:
        return np.zeros(len(view.positions), bool)

    def close(self, positions: Array) -> None:
        pass

    def last_seen(self) -> Batch:
        return _first(self.trials, self.enrolled)


class ByCounting:
    """Each stage falls when a count or the clock reaches its `at`, and sees what is known at that time.

    `enrolled` and `now` describe each trial's latest stage, and `most` is the most that it may still come to
    enrol.
    """

    def __init__(self, plan: ScenarioPlan, final: Stage, trials: Batch) -> None:
        self.clock, self.ends = plan.resolved.clock, final.ends
        self.readable = {"row", *plan.resolved.columns}
        if self.clock:
            self.readable = {
                *self.clock.known_at_entry,
                *self.clock.shapes,
                *map(pending_name, self.clock.shapes),
            }
        self.participants = Participants(plan, trials)
        self.enrolled, self.now = np.zeros(len(trials), int), np.full(len(trials), -np.inf)
        self.most, self.is_closed = np.full(len(trials), trials.n), np.zeros(len(trials), bool)

    def up_to(self, stage: Stage, positions: Array) -> View | None:
        timeline = self.participants.timeline(positions, self.enrolled, stage.counting, self.ends)
        most, fell_short = self._most_enrolled(positions), None
        if self.clock and self.participants.plan.study.state:
            self._check_not_reopened(timeline, positions, most)
        if stage.is_final:
            time, fell_short = self._end(timeline, positions, most)
            enrolled = np.minimum(timeline.entered_by(time, positions), most)
        else:
            time, enrolled = self._look(timeline, stage, positions, most)
            if stage.counting.kind is Counted.CLOCK or not all(
                end.counting.is_of_entries for end in self.ends
            ):
                time = np.where(
                    rounding.less_or_tied(time, self._end(timeline, positions, most)[0]), time, np.inf
                )
            is_reached = np.isfinite(time)
            if not is_reached.any():
                return None
            positions, time, enrolled = positions[is_reached], time[is_reached], enrolled[is_reached]
        enrolled = np.maximum(enrolled, self.enrolled[positions])
        self.participants.begin_stage(positions)
        self.participants.draw(positions, self.enrolled[positions], enrolled)
        self.enrolled[positions], self.now[positions] = enrolled, time
        return View(positions, self._seen(positions), enrolled, time if self.clock else None, fell_short)

    def adapt(self, view: View, state: Mapping[str, Array]) -> Array:
        return self.participants.adapt(view.positions, state, view.enrolled, self.now[view.positions])

    def close(self, positions: Array) -> None:
        self.most[positions], self.is_closed[positions] = self.enrolled[positions], True

    def last_seen(self) -> Batch:
        return self._seen(np.arange(len(self.enrolled)))

    def _seen(self, positions: Array) -> Batch:
        """Those enrolled so far, with only the columns that may be read, as they are known now."""
        trials, enrolled = self.participants.trials, self.enrolled[positions]
        trials = trials.only(self.readable)
        seen = _first(trials.head(max(int(enrolled.max()), 1)).take(positions), enrolled)
        if self.clock is None:
            return seen
        return self.participants.latest_timeline.censor(self.clock, seen, positions, self.now[positions])

    def _check_not_reopened(self, timeline: Timeline, positions: Array, most: Array) -> None:
        """Refuse to enrol someone who arrived before the last look, while enrolment was closed."""
        going_on = positions[most > self.enrolled[positions]]
        if rounding.less(timeline.entry[going_on, self.enrolled[going_on]], self.now[going_on]).any():
            raise mistake(
                "an update raises the `end` after enrolment has closed, and enrolment cannot open again",
                "start the `end` at its largest and let the update lower it, or look by participants",
                ("end",),
            )

    def _look(self, timeline: Timeline, stage: Stage, positions: Array, most: Array) -> tuple[Array, Array]:
        """The time of a look, which is infinite if its count is never reached, and the number enrolled by
        then.
        """
        count = np.full(len(positions), stage.label, float)
        if stage.counting.is_of_entries:
            enrolled = self._rows_needed(stage.counting, count, positions)
            entry = timeline.entry[positions, np.minimum(enrolled, most) - 1]
            return np.where(enrolled <= most, entry, np.inf), enrolled
        is_timed = stage.counting.kind is Counted.CLOCK
        time = count if is_timed else timeline.time_of(stage.counting, count, positions, most)
        return time, np.minimum(timeline.entered_by(time, positions), most)

    def _most_enrolled(self, positions: Array) -> Array:
        """The size at which enrolment closes. An end by participants removes nobody who is already in."""
        most = self.most[positions]
        for end in self.ends:
            if end.counting.is_of_entries:
                most = np.minimum(
                    most, self._rows_needed(end.counting, self._target(end, positions), positions)
                )
        return np.asarray(np.maximum(most, self.enrolled[positions]))

    def _end(self, timeline: Timeline, positions: Array, most: Array) -> tuple[Array, Array]:
        """Return when each trial would end, and whether that is only because nothing is pending any more.

        A trial ends at the first end by events, outcomes or the clock. If there is none, or if an end by
        participants or a stop has closed enrolment, it lasts no longer than until nothing is pending.
        """
        time, has_closed = np.full(len(positions), np.inf), np.zeros(len(positions), bool)
        for end in self.ends:
            count = self._target(end, positions)
            if end.counting.is_of_entries:
                has_closed |= self._rows_needed(end.counting, count, positions) <= self.most[positions]
                has_closed |= end.counting.kind is Counted.PARTICIPANTS and len(self.ends) == 1
                has_closed |= self.is_closed[positions]
            elif end.counting.kind is Counted.CLOCK:
                time = np.minimum(time, count)
            else:
                time = np.minimum(time, timeline.time_of(end.counting, count, positions, most))
        is_open = np.isinf(time)
        runs_out = is_open | has_closed | self.is_closed[positions]
        fell_short = is_open & ~has_closed
        if runs_out.any():
            completion = timeline.completion(positions[runs_out], most[runs_out])
            if any(end.counting.kind in (Counted.EVENTS, Counted.OUTCOMES) for end in self.ends):
                fell_short[runs_out] = is_open[runs_out] | rounding.less(completion, time[runs_out])
            time[runs_out] = np.minimum(time[runs_out], completion)
        return np.maximum(time, self.now[positions]), fell_short

    def _target(self, end: Target, positions: Array) -> Array:
        """An end's count or time under each trial's state. A count that is not whole is rounded up."""
        at = np.broadcast_to(
            evaluate(end.at, self.participants.trials.values, clean=True)[:, 0, 0], len(self.most)
        )
        return at[positions] if end.counting.kind is Counted.CLOCK else -rounding.floor(-at[positions])

    def _rows_needed(self, counting: Counting, count: Array, positions: Array) -> Array:
        """How many must enter for `count` of them to be counted; more than `n` if there are too few."""
        trials = self.participants.trials
        if counting.subject is None:
            return np.asarray(count.clip(0, trials.n + 1).astype(int))
        counted = np.broadcast_to(
            np.abs(trials.evaluate(counting.subject)[..., 0]) > 0, (len(trials), trials.n)
        )
        return np.asarray(np.count_nonzero(counted[positions].cumsum(1) < count[:, None], axis=1) + 1)


def _first(trials: Batch, enrolled: Array) -> Batch:
    """The batch with only the first `enrolled` participants of each trial analysed."""
    if (enrolled >= trials.n).all():
        return trials
    return replace(trials, mask=trials.mask & (np.arange(trials.n) < enrolled[:, None])[..., None])
