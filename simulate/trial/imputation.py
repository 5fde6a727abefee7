"""Draws from the posterior predictive distribution of whole trials, given their data at a look.

Each future takes one draw of the parameters from the posterior, then any new participants, and then from the
model's likelihoods every outcome that is pending or still to come. The trial's `end` then applies to it.
Nothing here reads how the study truly generates outcomes, entries or losses.
"""

from dataclasses import replace

import numpy as np

from ...models.batch import Batch
from ...models.engine import Seeds
from ...results.truth_values import TruthValues
from ...study.language.evaluate import evaluate
from ...study.language.expression import Name, calls, names
from ...study.language.functions import Array
from ...study.program import Likelihood
from ...study.timing import NOW
from .forecasts import Interim
from .future_blanks import FutureBlanks
from .future_censoring import cut_computed_times, is_event_free, longest_follow_up, with_losses
from .future_data import FutureDataRecipe
from .future_outcomes import LATEST_TIME, draw_outcome, with_fitted_summaries
from .future_participants import TrialStreams
from .future_rows import FutureRows, Window
from .future_visits import given_seen_visits
from .recruitment import ByCounting
from .undescribed import refuse_early_outcome, refuse_undescribed


def future_seeds(interim: Interim, first: int) -> Seeds:
    """Return the source of the streams of a look's futures, from the one numbered `first`."""
    return interim.plan.fit_seeds(interim.analysis).child("predictive", str(interim.stage.label), first)


def future_numbers(seeds: Seeds, replicates: Array, count: int) -> Array:
    """Return a number for each future of each trial in turn, which seeds a final fit that takes draws."""
    firsts = [seeds.integer(replicate, "numbers", size=4) for replicate in replicates]
    return np.asarray(np.add.outer(firsts, np.arange(count)).ravel())


class Futures(FutureRows):
    """The futures numbered from `first` of some trials that share a window: `count` of each trial in turn.

    `trials` holds them as the final analysis would see them.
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
        seeds = future_seeds(interim, first)
        super().__init__(recipe, interim, positions, window, enrols, seeds, count)
        self._forecast, blanks = interim.forecast, FutureBlanks(self)
        self._sizes = np.full(len(positions), window.stop) if enrols else self.enrolled
        # As in a simulated trial, a landmark such as `time > 12` reads the times before `at_most` cuts them.
        self._unlimited: dict[str, Array] = {}
        parameters = self._forecast.draw(positions, count, seeds.child("parameters"))
        for name, in_rows in recipe.rotation.items():  # the blanks go by arm, and any line may ask for them
            self.fill(name, evaluate(in_rows, self.in_window(), clean=True))
        for name in recipe.copied:
            blanks.follow_the_plan(name)
        for name in recipe.order:
            if name in recipe.outcomes:
                refuse_early_outcome(self, name)
                self._impute(name, recipe.outcomes[name], parameters, blanks)
            elif name not in recipe.events and self.is_unknown(name).any():
                line, answers = blanks.with_answers(recipe.lines[name])
                self.fill(name, evaluate(line, self.in_window() | self._unlimited | answers, clean=True))
            blanks.lend(name)
            if name in recipe.inheriting:
                blanks.inherit(name)
        cut_computed_times(self)
        for name, is_blank in blanks.to_come.items():
            self.values[name][:, window.start :][is_blank] = np.nan
        self.trials = self._at_the_end(future_numbers(seeds, self.seen.replicates, count))

    def _impute(
        self, name: str, likelihood: Likelihood, parameters: dict[str, Array], blanks: FutureBlanks
    ) -> None:
        """Draw an outcome, and its event indicator if it can be censored."""
        clock, start = self.recipe.clock, self.window.start
        distribution, summaries = with_fitted_summaries(
            likelihood.distribution, self._forecast.fitted.take(self.positions)
        )
        values = self.in_window() | {key: x.repeat(self.count, axis=0) for key, x in summaries.items()}
        allowed_blank = names(*calls(distribution, "missing"))  # as in where(missing(x), 0, x)
        inputs = names(distribution) - parameters.keys()
        values, is_eligible = self._with_valid_inputs(values, inputs, allowed_blank)
        distribution, answers = blanks.with_answers(distribution)
        values, is_described = values | answers, np.ones((1, 1, 1), bool)
        if is_eligible is not None:
            refuse_undescribed(self, name, ~is_eligible)
            is_described, is_eligible = is_eligible[:: self.count], is_eligible[:, start:]
        so_far = None
        if clock and name in clock.events:
            is_free = is_event_free(self, name, clock.events[name])
            so_far = np.where(is_free, self.padded(self.seen.values[name]), 0)[:, start:]
        drawn = draw_outcome(
            likelihood,
            distribution,
            values | parameters,
            TrialStreams(self.generators),
            self.shape,
            None if so_far is None else so_far.repeat(self.count, axis=0),
        )
        if distribution.function == "multi_normal":
            seen = np.where(self.is_unknown(name), np.nan, self.padded(self.seen.values[name]))[:, start:]
            drawn = given_seen_visits(
                distribution, values | parameters, drawn, seen.repeat(self.count, axis=0)
            )
        outcomes = {name: drawn}
        if isinstance(likelihood.event, Name):
            ended = with_losses(self, name, likelihood.event.id, drawn, so_far, is_described)
            outcomes = self._followed(name, likelihood.event.id, drawn, ended)
        for column, outcome in outcomes.items():
            self.fill(column, outcome if is_eligible is None else np.where(is_eligible, outcome, np.nan))

    def _with_valid_inputs(
        self, values: dict[str, Array], inputs: set[str], allowed_blank: set[str]
    ) -> tuple[dict[str, Array], Array | None]:
        """Return values at which an outcome can be drawn in every row, and who really gets one, if not all.

        The model does not describe someone whom its `rows:` leave out, or who has a blank in what it reads.
        They borrow the values of the first participant whom it does describe.
        """
        columns = [name for name in sorted(inputs & self.recipe.columns) if values[name].dtype != object]
        with_blanks = [
            name for name in columns if name not in allowed_blank and np.isnan(self.values[name].min())
        ]
        if not with_blanks and not self.recipe.eligibility:
            return values, None
        is_eligible = np.ones((self.shape[0], self.window.stop, 1), bool)
        for condition in self.recipe.eligibility:
            is_eligible &= TruthValues.from_numbers(evaluate(condition, self.values)).holds
        for name in with_blanks:
            is_eligible &= ~np.isnan(self.values[name]).any(-1, keepdims=True)
        stand_in, in_window = is_eligible.argmax(axis=1, keepdims=True), is_eligible[:, self.window.start :]
        for name in columns:
            borrowed = np.nan_to_num(np.take_along_axis(self.values[name], stand_in, axis=1))
            values = values | {name: np.where(in_window, values[name], borrowed)}
        return values, is_eligible

    def _followed(self, time: str, event: str, drawn: Array, ended: Array) -> dict[str, Array]:
        """Return an event time and its indicator up to `at_most`, and keep those of unlimited follow-up.

        `ended` has the times that are `drawn`, or any earlier losses. A time that is infinite has no event.
        """
        has_event, at_most = (ended == drawn) & np.isfinite(drawn), longest_follow_up(self, time)
        if at_most == np.inf:
            return {time: ended if self.recipe.is_timed else ended.clip(max=LATEST_TIME), event: has_event}
        if names(*self.recipe.computed.values()) & {time, event}:
            is_open = (self.is_unknown(time) | is_event_free(self, time, event))[:, self.window.start :]
            is_open, seen = is_open.repeat(self.count, axis=0), self.in_window()
            self._unlimited[time] = np.where(is_open, ended, seen[time])
            self._unlimited[event] = np.where(is_open, has_event, seen[event])
        return {time: ended.clip(max=at_most), event: has_event & (ended <= at_most)}

    def _at_the_end(self, numbers: Array) -> Batch:
        """The futures as they are known when each one ends."""
        recipe, stop = self.recipe, self.window.stop
        marks = {name: value for name, value in self.values.items() if name.startswith("pending(")}
        sizes = self._sizes.repeat(self.count)
        is_in = np.ones((1, stop), bool) if (sizes == stop).all() else np.arange(stop) < sizes[:, None]
        trials = Batch(numbers, stop, self.values, frozenset({*recipe.columns, *marks}), is_in[..., None])
        if not recipe.final.ends and not recipe.is_timed:
            return trials
        clock = recipe.clock if recipe.is_timed else None
        plan = replace(recipe.plan, resolved=replace(recipe.plan.resolved, clock=clock))
        recruitment = ByCounting(plan, recipe.final, trials)
        recruitment.enrolled[:], recruitment.most[:] = self.enrolled.repeat(self.count), sizes
        if clock:
            recruitment.now[:] = self.values[NOW][:, 0, 0]
        view = recruitment.up_to(recipe.final, np.arange(len(trials)))
        assert view
        ended = view.seen
        values = {name: mark[:, : ended.n] for name, mark in marks.items()} | dict(ended.values)
        return replace(ended, values=values, columns=ended.columns.union(marks))
