"""One analysis's own copy of a batch's participants, of whom those yet to enter follow its state."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...models.batch import Batch
from ...study.counting import Counting, Target
from ...study.errors import InputError, placed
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
    """`trials` is right for everyone enrolled so far. Later rows are drawn again, when needed, if the state
    changes.
    """

    def __init__(self, plan: ScenarioPlan, trials: Batch) -> None:
        self.plan, self.clock, self.lines = plan, plan.resolved.clock, adaptive_lines(plan.study)
        state = {
            name: trials.values[name] for part in plan.study.state for name in (part, earlier_name(part))
        }
        owned = {
            name: np.broadcast_to(value, (len(trials), *value.shape[1:])).copy()
            for name, value in state.items()
        }
        self.values = {**trials.values, **owned}
        self.trials = replace(trials, values=self.values)
        self.latest_timeline = Timeline.of(self.clock, trials)
        self._is_stale = np.zeros(len(trials), bool)  # its later rows were drawn under an earlier state
        self._owned = set(owned)
        self._is_timed_by_state = bool(self.clock) and not self._timing_reads().isdisjoint(
            [*self.lines, *state]
        )

    def timeline(
        self, positions: Array, enrolled: Array, counting: Counting, ends: Sequence[Target]
    ) -> Timeline:
        """The calendar of some trials, as it will be if their state stays as it is.

        Everyone yet to enter is drawn now if that calendar, or whom the trial counts, depends on the state.
        """
        counted = names(
            *(part.subject for part in (counting, *(end.counting for end in ends)) if part.is_of_entries)
        )
        if self._is_timed_by_state or not counted.isdisjoint(self.lines):
            stale = positions[self._is_stale[positions]]
            if len(stale):
                self.draw(stale, enrolled[stale], np.full(len(stale), self.trials.n))
                self._is_stale[stale] = False
                self.latest_timeline = Timeline.of(self.clock, self.trials)
        return self.latest_timeline

    def adapt(self, positions: Array, state: Mapping[str, Array], enrolled: Array, now: Array) -> Array:
        """Set the state of some trials, and return those in which nobody could be drawn under it.

        Such a trial keeps its old state.
        """
        before = self._generated(positions, 0, 1)
        after = {**before, **state}
        is_invalid = ~self._can_draw(after, len(positions))
        read, has_changed = names(*self.lines.values()), np.zeros(len(positions), bool)
        for name, value in state.items():
            value = np.where(is_invalid[:, None, None], before[name], value)
            has_changed |= (value != before[name]).any((1, 2)) & (name in read)
            self.values[name][positions] = self.values[earlier_name(name)][positions] = after[name] = value
        self._is_stale[positions[has_changed]] = True
        for name, line in self.lines.items():
            if is_call(line, "accrue") and has_changed.any():
                entry = self._generated(positions, 0, self.trials.n)[name]
                later = entries_from(line, entry, now[:, None, None], before, after)
                self._write(name, positions, 0, later, enrolled, has_changed)
            elif is_call(line, "allocate"):
                ratios = (allocation_ratio(line, values, len(positions)) for values in (before, after))
                restarts = np.not_equal(*ratios).any(1)
                if not names(line.keyword("strata")).isdisjoint([*self.lines, *state]):
                    restarts |= has_changed
                if restarts.any():
                    self._restart_blocks(name, line, positions[restarts], enrolled[restarts])
        return np.asarray(is_invalid)

    def draw(self, positions: Array, first: Array, stop: Array) -> None:
        """Bring the rows from `first` up to `stop` of some trials in line with their state."""
        needed = self._is_stale[positions] & (first < stop)
        if not needed.any():
            return
        positions, first = positions[needed], first[needed]
        low, high = int(first.min()), int(stop[needed].max())
        values = self._generated(positions, low, high)
        self._evaluate(values, len(positions), high - low)
        shape = (len(positions), high - low)
        values |= {
            name: np.broadcast_to(values[name], (*shape, values[name].shape[-1])) for name in self.lines
        }
        window = replace(
            self.trials, replicates=self.trials.replicates[positions], n=high - low, values=values
        )
        window = replace(
            window, columns=self.trials.columns.intersection(values), mask=np.ones((1, high - low, 1), bool)
        )
        if self.clock and self._is_timed_by_state:
            check_times(self.clock, replace(window, values={**values, self.clock.entry: values["row"]}))
        observed = as_observed(self.plan, window).values
        replaced = {name.removeprefix(UNBLANKED) for name in observed if name.startswith(UNBLANKED)}
        for name in {*self.lines, *replaced, *(UNBLANKED + name for name in replaced)}:
            self._write(name, positions, low, observed[name], first)

    def _evaluate(self, values: dict[str, Array], count: int, n: int) -> None:
        """Evaluate the lines that read the state. Entries and blocks were settled when it changed."""
        noise = KeptNoise({name: value for name, value in values.items() if name.startswith(NOISE)})
        for name, line in self.lines.items():
            if not is_call(line, "accrue", "allocate"):
                with placed("generate", name):
                    values[name] = draw_line(name, line, values, noise, count, n)

    def _can_draw(self, values: dict[str, Array], count: int) -> Array:
        """Whether a participant can be generated under each trial's state, found by halving a batch that
        fails.
        """
        try:
            trial = dict(values)
            self._evaluate(trial, count, 1)
            is_valid = np.ones(count, bool)
            for name, line in self.lines.items():
                if is_call(line, "accrue"):
                    entries_from(line, trial[name], trial[name], values, values)
                elif is_call(line, "allocate"):
                    is_valid &= ~np.isnan(allocation_ratio(line, values, count)).any(1)
                else:
                    is_valid &= (trial[name] == trial[name]).all((1, 2))
            return is_valid
        except InputError:
            if count == 1:
                return np.zeros(1, bool)
        halves = np.array_split(np.arange(count), 2)
        parts = [{name: x if len(x) == 1 else x[half] for name, x in values.items()} for half in halves]
        return np.concatenate(
            [self._can_draw(part, len(half)) for part, half in zip(parts, halves, strict=True)]
        )

    def _restart_blocks(self, name: str, line: Call, positions: Array, enrolled: Array) -> None:
        strata, n = line.keyword("strata"), self.trials.n
        if not names(strata).isdisjoint(self.lines):
            self.draw(positions, enrolled, np.full(len(positions), n))
        values = self._generated(positions, 0, n)
        uniforms = KeptNoise(values).uniform(f"{name}.restart", (len(positions), n, 1))[..., 0]
        places = allocation_ratio(line, values, len(positions))
        arms = allocate_from(enrolled, places, uniforms, evaluate(strata, values) if strata else None)
        self._write(name, positions, 0, arms[..., None], enrolled)

    def _generated(self, positions: Array, low: int, high: int) -> dict[str, Array]:
        """Some rows of some trials, as they were generated."""
        window = {}
        for name, value in as_generated(self.trials).items():
            if not name.startswith(UNBLANKED):
                value = value[:, low:high] if name in self.trials.columns else value
                window[name] = value[positions] if len(value) == len(self.trials) else value
        return window

    def _write(
        self, name: str, positions: Array, low: int, value: Array, first: Array, among: Array | bool = True
    ) -> None:
        """Overwrite a column from row `first` on, with a `value` that begins at row `low`."""
        if name not in self._owned:
            shape = (len(self.trials), *self.values[name].shape[1:])
            self.values[name] = np.broadcast_to(self.values[name], shape).copy()
            self._owned.add(name)
        rows = slice(low, low + value.shape[1])
        is_later = (np.arange(rows.start, rows.stop) >= first[:, None]) & np.reshape(among, (-1, 1))
        self.values[name][positions, rows] = np.where(
            is_later[..., None], value, self.values[name][positions, rows]
        )
        if UNBLANKED + name in self.values and is_call(self.lines.get(name), "accrue", "allocate"):
            self._write(UNBLANKED + name, positions, low, value, first, among)

    def _timing_reads(self) -> set[str]:
        assert self.clock
        return names(Name(self.clock.entry), *self.clock.delays.values()) | self.clock.censored
