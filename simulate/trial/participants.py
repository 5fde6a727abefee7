"""One analysis's own copy of a batch's participants, of whom those yet to enter follow its state."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...models.batch import Batch
from ...study.counting import Counting, Target
from ...study.errors import InputError, mistake, placed
from ...study.language import rounding
from ...study.language.evaluate import evaluate
from ...study.language.expression import Call, Name, is_call, names
from ...study.language.functions import Array
from ...study.state import adaptive_lines, earlier_name
from ..data.adaptive import NOISE, KeptNoise, allocate_from, allocation_ratio, entries_from
from ..data.draw import draw_line
from ..data.generate import as_observed
from ..data.timeline import UNBLANKED, Timeline, as_generated, check_times
from ..plan import ScenarioPlan


class Participants:
    """`trials` holds each trial's latest state, and is right for everyone enrolled so far.

    Later rows were drawn under some earlier state. They are drawn again, from the same random numbers, when
    they are needed. Entry times and permuted blocks depend on earlier rows, and are settled at each change.
    """

    def __init__(self, plan: ScenarioPlan, trials: Batch) -> None:
        self.plan, self.clock, self.lines = plan, plan.resolved.clock, adaptive_lines(plan.study)

        def by_trial(name: str) -> Array:
            return np.broadcast_to(trials.values[name], (len(trials), *trials.values[name].shape[1:])).copy()

        state = {name: by_trial(name) for part in plan.study.state for name in (part, earlier_name(part))}
        self.values = {**trials.values, **state}
        self.trials = replace(trials, values=self.values)
        self.latest_timeline = Timeline.of(self.clock, trials)
        self._copied = set(state)  # the values that may be overwritten, since no other analysis shares them

        # The parts of the state that participants read, as they were when someone could last be drawn.
        read = names(*self.lines.values(), *plan.study.missing.values())
        self._drawing_state = {name: by_trial(name) for name in plan.study.state if name in read}
        self._is_stale = np.zeros(len(trials), bool)  # whether later rows were drawn under an earlier state
        self._changed_at = np.full(len(trials), -np.inf)
        changing = {*plan.study.state, *self.lines}
        self._adaptive = self.lines.keys() | {
            name for name, x in plan.study.missing.items() if names(x) & changing
        }
        self._is_timed_by_state = not self._read_by_the_clock().isdisjoint(self._adaptive)

    def timeline(
        self, positions: Array, enrolled: Array, counting: Counting, ends: Sequence[Target]
    ) -> Timeline:
        """Return the calendar, as it will be in some trials if their state stays as it is.

        Everyone yet to enter is drawn now if that calendar, or whom the trial counts, depends on the state.
        """
        countings = [counting, *(end.counting for end in ends)]
        counted = names(*(part.subject for part in countings if part.is_of_entries))
        stale = positions[self._is_stale[positions]]
        if len(stale) and (self._is_timed_by_state or not counted.isdisjoint(self._adaptive)):
            self.draw(stale, enrolled[stale], np.full(len(stale), self.trials.n))
            self._is_stale[stale] = False
            self._check_entries(stale, enrolled[stale])
            self.latest_timeline = Timeline.of(self.clock, self.trials)
        return self.latest_timeline

    def begin_stage(self, positions: Array) -> None:
        """Let the models of some trials read the latest state, which they do not at the look that set it."""
        for name in self.plan.study.state:
            self.values[earlier_name(name)][positions] = self.values[name][positions]

    def adapt(self, positions: Array, state: Mapping[str, Array], enrolled: Array, now: Array) -> Array:
        """Set the state of some trials, and return those that have places left but can now draw nobody."""
        has_changed = np.zeros(len(positions), bool)
        for name, value in state.items():
            self.values[name][positions] = value
        for name, value in self._drawing_state.items():
            has_changed |= (self.values[name][positions] != value[positions]).any((1, 2))
        changed = np.flatnonzero(has_changed & (enrolled < self.trials.n))

        is_invalid = np.zeros(len(positions), bool)
        if len(changed):
            new_state = {name: self.values[name][positions[changed]] for name in self._drawing_state}
            first_participant = self._generated(positions[changed], 0, 1) | new_state
            is_invalid[changed] = ~self._can_draw(first_participant, len(changed))
        changed = changed[~is_invalid[changed]]
        if len(changed):
            self._draw_under_new_state(positions[changed], enrolled[changed], now[changed])
        return is_invalid

    def draw(self, positions: Array, first: Array, stop: Array) -> None:
        """Bring the rows from `first` up to `stop` of some trials in line with their state."""
        is_needed = self._is_stale[positions] & (first < stop)
        if not is_needed.any():
            return
        positions, first = positions[is_needed], first[is_needed]
        low, high = int(first.min()), int(stop[is_needed].max())
        count, n = len(positions), high - low

        values = self._evaluated(self._generated(positions, low, high), count, n)
        for name in self.lines:
            values[name] = np.broadcast_to(values[name], (count, n, values[name].shape[-1]))
        columns = self.trials.columns.intersection(values)
        window = Batch(self.trials.replicates[positions], n, values, columns, np.ones((1, n, 1), bool))
        if self.clock and self._is_timed_by_state:  # the entries are checked once they are all in place
            check_times(self.clock, replace(window, values={**values, self.clock.entry: values["row"]}))

        observed = as_observed(self.plan, window).values
        originals = {name for name in observed if name.startswith(UNBLANKED)}
        for name in {*self.lines, *originals, *(name.removeprefix(UNBLANKED) for name in originals)}:
            self._write(name, positions, low, observed[name], first)

    def _draw_under_new_state(self, positions: Array, enrolled: Array, now: Array) -> None:
        """Move the entries still to come, and start new blocks where the allocation has changed."""
        before = self._generated(positions, 0, 1)
        for name, value in self._drawing_state.items():
            value[positions] = self.values[name][positions]
        after = self._generated(positions, 0, 1)
        self._is_stale[positions], self._changed_at[positions] = True, now

        for name, line in self.lines.items():
            if is_call(line, "accrue"):
                self._move_entries(name, line, positions, enrolled, now, (before, after))
            elif is_call(line, "allocate"):
                old_places, new_places = (allocation_ratio(line, x, len(positions)) for x in (before, after))
                strata_change = not names(line.keyword("strata")).isdisjoint(
                    [*self.lines, *self._drawing_state]
                )
                restarts = (old_places != new_places).any(1) | strata_change
                if restarts.any():
                    self._restart_blocks(name, line, positions[restarts], enrolled[restarts])

    def _move_entries(
        self,
        name: str,
        line: Call,
        positions: Array,
        enrolled: Array,
        now: Array,
        states: tuple[Mapping[str, Array], Mapping[str, Array]],
    ) -> None:
        """Change the rate of an `accrue` from the look on, or from its latest time if it is not the clock."""
        times = as_generated(self.trials)[name]
        times = np.broadcast_to(times, (len(self.trials), *times.shape[1:]))[positions]
        if self.clock is None or self.clock.entry != name:
            now = np.where(enrolled > 0, times[np.arange(len(times)), enrolled - 1, 0], 0.0)
        self._write(name, positions, 0, entries_from(line, times, now[:, None, None], *states), enrolled)

    def _restart_blocks(self, name: str, line: Call, positions: Array, enrolled: Array) -> None:
        """Allocate everyone yet to enter afresh, beginning with a new block in each stratum."""
        strata, low, n = line.keyword("strata"), int(enrolled.min()), self.trials.n
        if not names(strata).isdisjoint(self.lines):
            self.draw(positions, enrolled, np.full(len(positions), n))
        values = self._generated(positions, low, n)
        uniforms = KeptNoise(values).uniform(f"{name}.restart", (len(positions), n - low, 1))[..., 0]
        places = allocation_ratio(line, values, len(positions))
        arms = allocate_from(enrolled - low, places, uniforms, evaluate(strata, values) if strata else None)
        self._write(name, positions, low, arms[..., None], enrolled)

    def _evaluated(self, values: Mapping[str, Array], count: int, n: int) -> dict[str, Array]:
        """Evaluate the lines that read the state again, apart from entries and blocks."""
        values = dict(values)
        noise = KeptNoise({name: value for name, value in values.items() if name.startswith(NOISE)})
        for name, line in self.lines.items():
            if not is_call(line, "accrue", "allocate"):
                with placed("generate", name):
                    values[name] = draw_line(name, line, values, noise, count, n)
                    if (values[name] != values[name]).any():
                        hint = "look for the log or root of a negative number, or 0/0"
                        raise mistake(f"`{name}` is not a number under an updated state", hint)
        return values

    def _can_draw(self, values: Mapping[str, Array], count: int) -> Array:
        """Return whether each trial's one participant can be generated. A batch that cannot is halved."""
        try:
            participant = self._evaluated(values, count, 1)
            is_valid = np.ones(count, bool)
            for name, line in self.lines.items():
                if is_call(line, "accrue"):
                    entries_from(line, participant[name], participant[name], values, values)
                elif is_call(line, "allocate"):
                    is_valid &= ~np.isnan(allocation_ratio(line, values, count)).any(1)
            return is_valid
        except InputError:
            if count == 1:
                return np.zeros(1, bool)
        answers = []
        for half in np.array_split(np.arange(count), 2):
            part = {name: value if len(value) == 1 else value[half] for name, value in values.items()}
            answers.append(self._can_draw(part, len(half)))
        return np.concatenate(answers)

    def _check_entries(self, positions: Array, enrolled: Array) -> None:
        """Refuse a computed entry time that a change of state has put out of order, or before that change."""
        line = self.lines.get(self.clock.entry) if self.clock else None
        if self.clock is None or line is None or is_call(line, "accrue"):
            return
        entry = as_generated(self.trials)[self.clock.entry][positions, :, 0]
        is_later = np.arange(self.trials.n) >= enrolled[:, None]
        is_too_early = is_later & rounding.less(entry, self._changed_at[positions, None])
        if is_too_early.any() or not (np.diff(entry) >= 0).all():
            raise mistake(
                f"an update puts the entry times in `{self.clock.entry}` out of order, or before its look",
                "let the rate read the state, as in accrue(rate)",
                ("generate", self.clock.entry),
            )

    def _generated(self, positions: Array, low: int, high: int) -> dict[str, Array]:
        """Return some rows of some trials as they were generated, with the state that later ones follow."""
        window = {}
        for name, value in (as_generated(self.trials) | self._drawing_state).items():
            if not name.startswith(UNBLANKED):
                rows = value[:, low:high] if name in self.trials.columns else value
                window[name] = rows[positions] if len(rows) == len(self.trials) else rows
        return window

    def _write(self, name: str, positions: Array, low: int, value: Array, first: Array) -> None:
        """Overwrite a column from row `first` on, with a `value` that begins at row `low`."""
        if name not in self._copied:
            shape = (len(self.trials), *self.values[name].shape[1:])
            self.values[name] = np.broadcast_to(self.values[name], shape).copy()
            self._copied.add(name)
        column, rows = self.values[name], slice(low, low + value.shape[1])
        is_later = np.arange(rows.start, rows.stop) >= first[:, None]
        column[positions, rows] = np.where(is_later[..., None], value, column[positions, rows])
        if UNBLANKED + name in self.values and is_call(self.lines.get(name), "accrue", "allocate"):
            self._write(UNBLANKED + name, positions, low, value, first)

    def _read_by_the_clock(self) -> set[str]:
        """Return the columns that decide when participants enter and when their values are known."""
        if self.clock is None:
            return set()
        positions = [x for column in self.clock.computed for x in self.clock.positions_in(column)]
        return names(Name(self.clock.entry), *self.clock.delays.values(), *positions) | self.clock.censored
