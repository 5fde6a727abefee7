"""The table in which a look's futures are built: what was known then, and what remains to be filled."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...models.engine import Seeds
from ...study.language.functions import Array
from ...study.state import earlier_name
from ...study.timing import pending_name
from .forecasts import Interim
from .future_data import FutureDataRecipe
from .future_participants import future_participants

# A trial's window starts and stops at a multiple of this, so that many trials share one and are drawn
# together. It is part of the random-number design: changing it changes every simulated prediction.
ROWS_PER_STEP = 16


class Window(NamedTuple):
    """The rows of a trial that hold all that is still unknown. Its futures have `stop` rows."""

    start: int
    stop: int


def windows(recipe: FutureDataRecipe, interim: Interim, enrols: bool) -> Array:
    """Return the start and stop of each trial's window, which depend on that trial alone."""
    seen, enrolled = interim.seen, interim.enrolled
    first_unknown = enrolled
    for name in recipe.clock.shapes if recipe.clock else ():
        is_pending = (seen.values[pending_name(name)].astype(bool) & seen.mask).any(-1)
        first_unknown = np.minimum(first_unknown, np.where(is_pending.any(1), is_pending.argmax(1), enrolled))
    planned = np.maximum(recipe.plan.resolved.n, enrolled)
    stop = planned if enrols else np.minimum(-(-enrolled // ROWS_PER_STEP) * ROWS_PER_STEP, planned)
    return np.column_stack([np.minimum(first_unknown, stop - 1) // ROWS_PER_STEP * ROWS_PER_STEP, stop])


class FutureRows:
    """The `values` of `count` futures for each trial at these `positions`, with one generator for each trial.

    Unless the prediction `enrols`, they have no new participants. `donors` says whose covariates the new ones
    have. `is_open` marks, as `(trial, participant)`, whoever may differ between a trial's futures.
    """

    def __init__(
        self,
        recipe: FutureDataRecipe,
        interim: Interim,
        positions: Array,
        window: Window,
        enrols: bool,
        seeds: Seeds,
        count: int,
    ) -> None:
        self.recipe, self.positions, self.window, self.count = recipe, positions, window, count
        self.seen, self.enrolled = interim.seen.take(positions), interim.enrolled[positions]
        self.shape = (len(positions) * count, window.stop - window.start)
        self.generators = [seeds.generator(replicate) for replicate in self.seen.replicates]
        self.is_enrolled = (np.arange(window.stop) < self.enrolled[:, None])[..., None]
        self._is_new = ~self.is_enrolled & enrols
        self.donors: dict[int, Array | None] = {}
        self.values = self._as_seen()
        if enrols:
            self._enrol()

    @cached_property
    def is_open(self) -> Array:
        unknown = [self.is_unknown(name).any(-1) for name in self.recipe.columns]
        return np.asarray(np.logical_or.reduce(unknown))

    def of_trial(self, place: int) -> slice:
        """Return where the futures of one of the trials lie."""
        return slice(place * self.count, (place + 1) * self.count)

    def padded(self, column: Array) -> Array:
        """A column of the look with `stop` rows, in which nothing is left of anyone not yet enrolled."""
        column = np.broadcast_to(column, (len(self.seen), self.seen.n, column.shape[-1]))
        rows = np.minimum(np.arange(self.window.stop), self.seen.n - 1)
        padded = np.where(self.is_enrolled, column[:, rows], column[:, :1])
        return padded if padded.dtype == object else padded.astype(float, copy=False)

    def is_pending(self, name: str) -> Array:
        """Where an enrolled participant's value is pending, as `(trial, participant, vector)`."""
        if self.recipe.clock is None or name not in self.recipe.clock.shapes:
            return np.zeros(self.is_enrolled.shape, bool)
        return np.asarray((self.padded(self.seen.values[pending_name(name)]) == 1) & self.is_enrolled)

    def is_unknown(self, name: str) -> Array:
        return np.asarray(self.is_pending(name) | self._is_new)

    def so_far(self, place: int) -> dict[str, Array]:
        """The values of one trial's enrolled participants."""
        enrolled, columns = self.enrolled[place], self.seen.columns
        so_far = {name: self._group(name)[None, :enrolled] for name in self.recipe.groups}
        for name, value in self.seen.values.items():
            value = value if len(value) == 1 else value[place : place + 1]
            so_far[name] = value[:, :enrolled] if name in columns else value
        return so_far

    def in_window(self) -> dict[str, Array]:
        start, stop = self.window
        return {name: x[:, start:] if x.shape[1] == stop else x for name, x in self.values.items()}

    def arms(self, place: int) -> dict[str, Array]:
        """The arms and groups of the window's rows, in the futures of one trial."""
        assigning = self.recipe.allocations | self.recipe.rotation
        arms = {name: self.values[name][self.of_trial(place), self.window.start :] for name in assigning}
        enrolled, so_far = self.enrolled[place], self.so_far(place)
        for name in self.recipe.groups:
            column = np.concatenate([so_far[name][0], self._group(name)[enrolled:]])[self.window.start :]
            arms = {name: np.broadcast_to(column, (self.count, *column.shape))} | arms
        return arms

    def fill(self, name: str, value: Array) -> None:
        """Write a value of the window's rows into a column, wherever that was unknown at the look."""
        column = self._by_trial(self.values[name])[:, :, self.window.start :]
        np.copyto(column, self._by_trial(value), where=self.is_unknown(name)[:, None, self.window.start :])

    def _as_seen(self) -> dict[str, Array]:
        """Each trial's values, once for each future. A row that nobody fills yet repeats the first one."""
        seen, stop = self.seen, self.window.stop
        values = {
            name: value if len(value) == 1 else value.repeat(self.count, axis=0)
            for name, value in seen.values.items()
            if name not in seen.columns and not name.startswith("pending(")
        }
        values |= {earlier_name(name): values[name] for name in self.recipe.plan.study.state}
        for name in self.recipe.columns - {"row"}:
            values[name] = self.padded(seen.values[name]).repeat(self.count, axis=0)
        clock = self.recipe.plan.resolved.clock
        for name, shape in clock.shapes.items() if clock else ():
            values[pending_name(name)] = np.zeros((1, stop, shape.size or 1), bool)
        return values | {"row": np.arange(stop, dtype=float).reshape(1, stop, 1)}

    def _by_trial(self, value: Array) -> Array:
        """A value of the window's rows, with axes `(trial, future, participant, vector)`."""
        if len(value) != self.shape[0]:
            return value[None]
        return value.reshape(len(self.positions), self.count, *value.shape[1:])

    def _group(self, name: str) -> Array:
        """The planned values of one of the recipe's `groups`. The last holds for anyone beyond the plan."""
        return self.recipe.groups[name].take(np.arange(self.window.stop), axis=0, mode="clip")

    def _enrol(self) -> None:
        for place, enrolled in enumerate(self.enrolled.tolist()):
            if enrolled < self.window.stop:
                shape = (self.count, self.window.stop - enrolled)
                at_entry, self.donors[place] = future_participants(
                    self.recipe, self.so_far(place), enrolled, shape, self.generators[place]
                )
                for name, value in at_entry.items():
                    self.values[name][self.of_trial(place), enrolled:] = value
