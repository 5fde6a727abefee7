"""Draws from the posterior predictive distribution of whole trials, given their data at a look.

Each future takes one draw of the parameters from the posterior, then any new participants, and then from the
model's likelihoods every outcome that is pending or still to come. The trial's `end` then applies to it.
Nothing here reads how the study truly generates outcomes, entries or losses.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...models.batch import Batch
from ...models.engine import Seeds
from ...results.truth_values import TruthValues
from ...study.language import rounding
from ...study.language.evaluate import evaluate
from ...study.language.expression import Name, Node, element, is_call, names, rewrite, text
from ...study.language.functions import Array
from ...study.program import Likelihood
from ...study.state import earlier_name
from ...study.timing import NOW, pending_name
from .forecasts import Interim
from .future_data import FutureDataRecipe
from .future_outcomes import draw_outcome, loss_times, with_fitted_summaries
from .future_participants import TrialStreams, choose_donors, choose_near_donors, future_participants
from .future_visits import given_seen_visits, with_the_same_blanks
from .nearest_donors import as_points
from .recruitment import ByCounting

# A trial's window starts and stops at a multiple of this, so that many trials share one and are drawn
# together. It is part of the random-number design: changing it changes every simulated prediction.
ROWS_PER_STEP = 16
# Beside 0 and 1, the code of a condition that has no answer, or of a blank that is yet to be decided.
UNSETTLED = 2


class Window(NamedTuple):
    """The rows of a trial that hold all that is still unknown. Its futures have `stop` rows."""

    start: int
    stop: int


class Lenders(NamedTuple):
    """The participants of one trial whose blanks its futures take.

    `chosen` has one of the `candidates` for each future and row of the window. `blanks` has the trial's own.
    """

    chosen: Array
    candidates: Array
    blanks: dict[str, Array]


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


def future_seeds(interim: Interim, first: int) -> Seeds:
    """Return the source of the streams of a look's futures, from the one numbered `first`."""
    return interim.plan.fit_seeds(interim.analysis).child("predictive", str(interim.stage.label), first)


def future_numbers(seeds: Seeds, replicates: Array, count: int) -> Array:
    """Return a number for each future of each trial in turn, which seeds a final fit that takes draws."""
    firsts = [seeds.integer(replicate, "numbers", size=4) for replicate in replicates]
    return np.asarray(np.add.outer(firsts, np.arange(count)).ravel())


class Futures:
    """The futures numbered from `first` of some trials that share a window: `count` of each trial in turn.

    `trials` holds them as the final analysis would see them. Unless the prediction `enrols`, they have no new
    participants. `is_open` marks, as `(trial, participant)`, whoever may differ between a trial's futures.
    """

    def __init__(
        self,
        recipe: FutureDataRecipe,
        interim: Interim,
        positions: Array,
        window: Window,
        enrols: bool,
        first: int,
        count: int,
    ) -> None:
        self.recipe, self.positions, self.window, self.count = recipe, positions, window, count
        self.seen, self.enrolled = interim.seen.take(positions), interim.enrolled[positions]
        self._forecast, self._shape = interim.forecast, (len(positions) * count, window.stop - window.start)
        seeds = future_seeds(interim, first)
        self._generators = [seeds.generator(replicate) for replicate in self.seen.replicates]
        self._sizes = np.full(len(positions), window.stop) if enrols else self.enrolled
        row = np.arange(window.stop)
        self._is_enrolled = (row < self.enrolled[:, None])[..., None]
        self._is_new = ~self._is_enrolled & enrols
        self._donors: dict[int, Array | None] = {}
        self._lenders: dict[int, Lenders] = {}

        self._values = self._as_seen()
        if enrols:
            self._enrol()
        parameters = self._forecast.draw(positions, count, seeds.child("parameters"))
        for name, in_rows in recipe.rotation.items():  # the blanks go by arm, and any line may ask for them
            self._fill(name, evaluate(in_rows, self._in_window(), clean=True))
        for name in recipe.order:
            if name in recipe.reasons and name in self._blanks:
                self._match_reasons(name)
            if name in recipe.outcomes:
                self._impute(name, recipe.outcomes[name], parameters)
                if name in recipe.reasons and recipe.reasons[name].itself and name in self._blanks:
                    for visit in range(1, self._values[name].shape[-1]):
                        self._match_reasons(name, visit)
            elif name not in recipe.events and self._is_unknown(name).any():
                self._fill(name, self._computed(recipe.lines[name]))
                if name in recipe.inheriting:
                    self._inherit_blanks(name)
        for name, is_blank in self._blanks.items():
            self._values[name][:, window.start :][is_blank] = np.nan
        self.trials = self._at_the_end(future_numbers(seeds, self.seen.replicates, count))

    @cached_property
    def is_open(self) -> Array:
        unknown = [self._is_unknown(name).any(-1) for name in self.recipe.columns]
        return np.asarray(np.logical_or.reduce(unknown))

    def of_trial(self, place: int) -> slice:
        """Return where the futures of one of the trials lie."""
        return slice(place * self.count, (place + 1) * self.count)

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
            values[name] = self._padded(seen.values[name]).repeat(self.count, axis=0)
        clock = self.recipe.plan.resolved.clock
        for name, shape in clock.shapes.items() if clock else ():
            values[pending_name(name)] = np.zeros((1, stop, shape.size or 1), bool)
        return values | {"row": np.arange(stop, dtype=float).reshape(1, stop, 1)}

    def _padded(self, column: Array) -> Array:
        """A column of the look with `stop` rows, in which nothing is left of anyone not yet enrolled."""
        column = np.broadcast_to(column, (len(self.seen), self.seen.n, column.shape[-1]))
        rows = np.minimum(np.arange(self.window.stop), self.seen.n - 1)
        padded = np.where(self._is_enrolled, column[:, rows], column[:, :1])
        return padded if padded.dtype == object else padded.astype(float, copy=False)

    def _is_pending(self, name: str) -> Array:
        """Where an enrolled participant's value is pending, as `(trial, participant, vector)`."""
        if self.recipe.clock is None or name not in self.recipe.clock.shapes:
            return np.zeros(self._is_enrolled.shape, bool)
        return np.asarray((self._padded(self.seen.values[pending_name(name)]) == 1) & self._is_enrolled)

    def _is_unknown(self, name: str) -> Array:
        return np.asarray(self._is_pending(name) | self._is_new)

    def _so_far(self, place: int) -> dict[str, Array]:
        """The values of one trial's enrolled participants."""
        enrolled, columns = self.enrolled[place], self.seen.columns
        so_far = {name: self._group(name)[None, :enrolled] for name in self.recipe.groups}
        for name, value in self.seen.values.items():
            value = value if len(value) == 1 else value[place : place + 1]
            so_far[name] = value[:, :enrolled] if name in columns else value
        return so_far

    def _in_window(self) -> dict[str, Array]:
        start, stop = self.window
        return {name: x[:, start:] if x.shape[1] == stop else x for name, x in self._values.items()}

    def _by_trial(self, value: Array) -> Array:
        """A value of the window's rows, with axes `(trial, future, participant, vector)`."""
        if len(value) != self._shape[0]:
            return value[None]
        return value.reshape(len(self.positions), self.count, *value.shape[1:])

    def _fill(self, name: str, value: Array) -> None:
        """Write a value of the window's rows into a column, wherever that was unknown at the look."""
        column = self._by_trial(self._values[name])[:, :, self.window.start :]
        np.copyto(column, self._by_trial(value), where=self._is_unknown(name)[:, None, self.window.start :])

    def _enrol(self) -> None:
        for place, enrolled in enumerate(self.enrolled.tolist()):
            if enrolled < self.window.stop:
                shape = (self.count, self.window.stop - enrolled)
                at_entry, self._donors[place] = future_participants(
                    self.recipe, self._so_far(place), enrolled, shape, self._generators[place]
                )
                for name, value in at_entry.items():
                    self._values[name][self.of_trial(place), enrolled:] = value

    def _computed(self, line: Node) -> Array:
        """Evaluate a line in the window's rows. Only `missing(...)` sees the blanks that are yet to come."""
        values = self._in_window()

        def answered(part: Node) -> Node | None:
            if not is_call(part, "missing"):
                return None
            values[text(part)] = self._as_analysed(part)
            return Name(text(part))

        return evaluate(rewrite(line, answered), values, clean=True)

    def _as_analysed(self, node: Node) -> Array:
        """Evaluate an expression in the window's rows, with the blanks that are yet to come."""
        values = self._in_window()
        blanked = {x: np.where(self._blanks[x], np.nan, values[x]) for x in names(node) & self._blanks.keys()}
        return evaluate(node, values | blanked, clean=True)

    def _inherit_blanks(self, name: str) -> None:
        """Mark a computed column as blank wherever the blanks to come leave its line without an answer.

        That can turn on the values drawn: `died or worse` is known without `worse` only in those who died.
        """
        line = self.recipe.lines[name]
        if names(line) & self._blanks.keys():
            is_unknown = self._is_unknown(name)[:, self.window.start :].repeat(self.count, axis=0)
            answer = self._as_analysed(line)
            self._blanks[name] = (answer != answer) & is_unknown | self._blanks.get(name, False)

    def _own_blanks(self, name: str) -> Array:
        """Where an enrolled participant's value is blank, and not for want of what it is computed from."""
        column = self._padded(self.seen.values[name])
        is_blank = (column != column) & ~self._is_pending(name) & self._is_enrolled
        if name in self.recipe.inheriting and is_blank.any():
            answer = self._padded(evaluate(self.recipe.lines[name], self.seen.values, clean=True))
            is_blank &= answer == answer
        return np.asarray(is_blank)

    def _impute(self, name: str, likelihood: Likelihood, parameters: dict[str, Array]) -> None:
        """Draw an outcome, and its event indicator if it can be censored."""
        clock, start = self.recipe.clock, self.window.start
        distribution, summaries = with_fitted_summaries(
            likelihood.distribution, self._forecast.fitted.take(self.positions)
        )
        values = self._in_window() | {key: x.repeat(self.count, axis=0) for key, x in summaries.items()}
        values, is_eligible = self._with_valid_inputs(values, names(distribution) - parameters.keys())
        so_far = None
        if clock and name in clock.events:
            so_far = np.where(self._is_pending(name), self._padded(self.seen.values[name]), 0)[:, start:]
        drawn = draw_outcome(
            likelihood,
            distribution,
            values | parameters,
            TrialStreams(self._generators),
            self._shape,
            None if so_far is None else so_far.repeat(self.count, axis=0),
        )
        if distribution.function == "multi_normal":
            seen = np.where(self._is_unknown(name), np.nan, self._padded(self.seen.values[name]))[:, start:]
            drawn = given_seen_visits(
                distribution, values | parameters, drawn, seen.repeat(self.count, axis=0)
            )
        outcomes = {name: drawn}
        if isinstance(likelihood.event, Name):
            censored = self._censored(name, likelihood.event.id, drawn, so_far)
            outcomes = {name: censored, likelihood.event.id: censored == drawn}
        for column, outcome in outcomes.items():
            self._fill(column, outcome if is_eligible is None else np.where(is_eligible, outcome, np.nan))

    def _with_valid_inputs(
        self, values: dict[str, Array], inputs: set[str]
    ) -> tuple[dict[str, Array], Array | None]:
        """Return values at which an outcome can be drawn in every row, and who really gets one, if not all.

        The model does not describe someone whom its `rows:` leave out, or who has a blank in what it reads.
        They borrow the values of the first participant whom it does describe.
        """
        columns = [name for name in sorted(inputs & self.recipe.columns) if values[name].dtype != object]
        with_blanks = [name for name in columns if np.isnan(self._values[name].min())]
        if not with_blanks and not self.recipe.eligibility:
            return values, None
        is_eligible = np.ones((self._shape[0], self.window.stop, 1), bool)
        for condition in self.recipe.eligibility:
            is_eligible &= TruthValues.from_numbers(evaluate(condition, self._values)).holds
        for name in with_blanks:
            is_eligible &= ~np.isnan(self._values[name]).any(-1, keepdims=True)
        stand_in, is_eligible = is_eligible.argmax(axis=1, keepdims=True), is_eligible[:, self.window.start :]
        for name in columns:
            borrowed = np.nan_to_num(np.take_along_axis(self._values[name], stand_in, axis=1))
            values = values | {name: np.where(is_eligible, values[name], borrowed)}
        return values, is_eligible

    def _censored(self, time: str, event: str, drawn: Array, so_far: Array | None) -> Array:
        """Cut drawn times at `at_most`, and at losses like those so far.

        Someone is lost if they are censored, no longer at risk, and were followed for less than `at_most`.
        """
        clock = self.recipe.clock
        at_most = clock.at_most if clock and time in clock.events and clock.at_most else np.inf
        censored, times = np.minimum(drawn, at_most), self._padded(self.seen.values[time])
        is_known = self._is_enrolled & ~np.isnan(times)
        is_lost = (self._padded(self.seen.values[event]) == 0) & ~self._is_pending(time) & is_known
        if at_most < np.inf:
            is_lost &= rounding.less(times, np.array(at_most))
        for place in np.flatnonzero(is_lost.any((1, 2))).tolist():
            futures, known = censored[self.of_trial(place)], is_known[place]
            uniforms = self._generators[place].random(futures.shape)
            followed = None if so_far is None else so_far[place]
            lost_at = loss_times(times[place][known], is_lost[place][known], uniforms, followed)
            np.minimum(futures, lost_at, out=futures)
        return np.asarray(censored)

    @cached_property
    def _blanks(self) -> dict[str, Array]:
        """Where the window's drawn and computed values are blank: as in a participant with nothing pending.

        That is the one whose covariates a new participant has, if possible, or else one of the same arm who
        had the same blanks so far. Those that a computed column inherits are added as it is computed.
        """
        start, to_come = self.window.start, dict[str, Array]()
        blanks = {name: self._own_blanks(name) for name in self.recipe.order}
        with_covariates = blanks | {name: self._own_blanks(name) for name in self.recipe.copied}
        is_complete = self._is_enrolled[..., 0].copy()
        has_blanks = np.array([blank.any((1, 2)) for blank in blanks.values()])
        for place in np.flatnonzero(has_blanks.any(axis=0)).tolist():
            affected = [name for name, blank in blanks.items() if blank[place].any()]
            for name in affected:
                is_complete[place] &= ~self._is_pending(name)[place].any(-1)
            candidates, futures = np.flatnonzero(is_complete[place]), self.of_trial(place)
            if len(candidates) == 0:
                continue
            arms, shape = self._arms(place), (self.count, self._shape[1])
            donors = choose_donors(candidates, self._so_far(place), arms, shape, self._generators[place])
            copied = self._donors.get(place)
            resembled = np.tile(np.arange(start, self.window.stop), (self.count, 1))
            if copied is not None:
                np.copyto(donors[:, -copied.shape[1] :], copied, where=is_complete[place][copied])
                resembled[:, -copied.shape[1] :] = copied
            histories = {
                name: np.broadcast_arrays(blank[place], ~self._is_unknown(name)[place])
                for name, blank in with_covariates.items()
                if blank[place].any()
            }
            # A match in every column is best, and replaces one in a single column.
            matching = [histories[name] for name in affected]
            if len(histories) > 1:
                matching.append(tuple(np.hstack(part) for part in zip(*histories.values(), strict=True)))
            for is_blank, is_due in matching:
                for group, alike in with_the_same_blanks(is_blank, is_due, candidates):
                    matched = choose_donors(alike, self._so_far(place), arms, shape, self._generators[place])
                    donors = np.where(group[resembled], matched, donors)
            for name in affected:
                is_blank = blanks[name][place][donors] & self._is_unknown(name)[place, start:]
                if name not in to_come:
                    to_come[name] = np.zeros((*self._shape, is_blank.shape[-1]), bool)
                to_come[name][futures] = is_blank
            own = {name: with_covariates[name][place] for name in histories}
            self._lenders[place] = Lenders(donors, candidates, own)
        return to_come

    def _arms(self, place: int) -> dict[str, Array]:
        """The arms and groups of the window's rows, in the futures of one trial."""
        assigning = self.recipe.allocations or self.recipe.rotation
        arms = {name: self._values[name][self.of_trial(place), self.window.start :] for name in assigning}
        enrolled, so_far = self.enrolled[place], self._so_far(place)
        for name in self.recipe.groups:
            column = np.concatenate([so_far[name][0], self._group(name)[enrolled:]])[self.window.start :]
            arms = {name: np.broadcast_to(column, (self.count, *column.shape))} | arms
        return arms

    def _group(self, name: str) -> Array:
        """The planned values of one of the recipe's `groups`. The last holds for anyone beyond the plan."""
        return self.recipe.groups[name].take(np.arange(self.window.stop), axis=0, mode="clip")

    def _match_reasons(self, name: str, visit: int = 0) -> None:
        """Take the blanks of this column, and of later ones, from someone who had the same reasons for them.

        So a score is blank in those who die in this future, and not in those whose lender died. If possible,
        the new lender shares the last one's blanks wherever those are already settled. Among those, the
        lender is one of the nearest in the measures on which the blanks depend. With a `visit`, the earlier
        ones are settled, and the last of them is a measure too.
        """
        start, (questions, others, _) = self.window.start, self.recipe.reasons[name]
        measures = [*others, element(Name(name), visit - 1)] if visit else others
        if not questions and not measures:
            return
        later = self.recipe.order[self.recipe.order.index(name) :]
        in_futures = _answers([self._as_analysed(question) for question in questions], self._shape)
        measured = [self._as_analysed(measure) for measure in measures]
        at_the_look = [self._padded(evaluate(x, self.seen.values, clean=True)) for x in measures]
        for place, (chosen, candidates, blanks) in self._lenders.items():
            if name not in blanks:
                continue
            so_far, futures, arms = self._so_far(place), self.of_trial(place), self._arms(place)
            answers = [evaluate(question, so_far, clean=True) for question in questions]
            (seen,) = _answers(answers, (1, self.enrolled[place]))
            is_open = {
                x: np.broadcast_to(self._is_unknown(x)[place] & (x in later), blank.shape)[start:]
                for x, blank in blanks.items()
            }
            is_open[name] = is_open[name] & (np.arange(is_open[name].shape[-1]) >= visit)
            differs = (seen[chosen] != in_futures[futures]).any(-1)
            past = [column[place, : len(seen)] for column in at_the_look]
            for column, value in zip(past, measured, strict=True):
                differs |= (column[chosen] != value[futures]).any(-1)
            differs &= is_open[name].any(-1)
            future, row = np.nonzero(differs)
            points = as_points(past, [value[futures][differs] for value in measured]) if measures else None
            history = np.hstack(list(blanks.values())).astype(np.int8)
            settled = np.where(np.hstack(list(is_open.values()))[row], UNSETTLED, history[chosen[differs]])
            wanted = np.hstack([in_futures[futures][differs], settled])
            for group in _equal_rows(wanted):
                answer, pattern = np.split(wanted[group[0]], [seen.shape[-1]])
                alike = candidates[(seen[candidates] == answer).all(axis=1)]
                closest = alike[((history[alike] == pattern) | (pattern == UNSETTLED)).all(axis=1)]
                pool, cells = closest if len(closest) else alike, (future[group], row[group])
                joining, generator = {x: arm[cells][None] for x, arm in arms.items()}, self._generators[place]
                if len(pool) and points:
                    near = (points[0], points[1][group])
                    chosen[cells] = choose_near_donors(pool, so_far, joining, near, generator)
                elif len(pool):
                    (chosen[cells],) = choose_donors(pool, so_far, joining, (1, len(group)), generator)
            for x in blanks.keys() & later:
                np.copyto(self._blanks[x][futures], blanks[x][chosen], where=is_open[x])

    def _at_the_end(self, numbers: Array) -> Batch:
        """The futures as they are known when each one ends."""
        recipe, stop = self.recipe, self.window.stop
        marks = {name: value for name, value in self._values.items() if name.startswith("pending(")}
        sizes = self._sizes.repeat(self.count)
        is_in = np.ones((1, stop), bool) if (sizes == stop).all() else np.arange(stop) < sizes[:, None]
        trials = Batch(numbers, stop, self._values, frozenset({*recipe.columns, *marks}), is_in[..., None])
        if not recipe.final.ends:
            return trials
        clock = recipe.clock if recipe.is_timed else None
        plan = replace(recipe.plan, resolved=replace(recipe.plan.resolved, clock=clock))
        recruitment = ByCounting(plan, recipe.final, trials)
        recruitment.enrolled[:], recruitment.most[:] = self.enrolled.repeat(self.count), sizes
        if clock:
            recruitment.now[:] = self._values[NOW][:, 0, 0]
        view = recruitment.up_to(recipe.final, np.arange(len(trials)))
        assert view
        ended = view.seen
        values = {name: mark[:, : ended.n] for name, mark in marks.items()} | dict(ended.values)
        return replace(ended, values=values, columns=ended.columns.union(marks))


def _answers(conditions: list[Array], shape: tuple[int, int]) -> Array:
    """Set the values of conditions side by side, as 0, 1 or `UNSETTLED` for each trial and participant."""
    codes = [np.where(x == x, x != 0, UNSETTLED).astype(np.int8) for x in conditions]
    columns = [np.broadcast_to(x, (*shape, x.shape[-1])) for x in codes]
    return np.concatenate([np.empty((*shape, 0), np.int8), *columns], axis=-1)


def _equal_rows(codes: Array) -> list[Array]:
    """Return the positions of each set of equal rows in a table of small codes."""
    order = np.lexsort(codes.T)
    changes = np.flatnonzero(np.diff(codes[order], axis=0).any(axis=1))
    return np.split(order, changes + 1) if len(order) else []
