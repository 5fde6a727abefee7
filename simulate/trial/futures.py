"""The Monte Carlo estimate of a predictive probability, with more futures where a rule is in doubt.

The estimate is the share of a trial's simulated futures in which the decision holds. After N futures it is in
doubt if it lies within `DOUBT` √(t (1 - t)/N) + 1/N of a threshold t that a stopping rule compares it with:
that is the binomial standard error at the threshold, and one future more. N doubles until no doubt is left.

More futures do not shrink a sampler's error, which they share: all futures with the same number of responders
fall on the same side of a threshold, rightly or not. So that error is added, and calls for more draws.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...models.batch import Batch
from ...results.fits import Fits
from ...results.truth_values import TruthValues
from ...study.language.evaluate import evaluate
from ...study.language.expression import COMPARISONS, Name, calls, names
from ...study.language.functions import Array
from ...study.rules import Rule, terms_in
from ...study.stages import Stage
from ..judging import MARGIN, borderline
from ..methods.engines import ENGINES
from ..methods.fitting import data_terms, fit_whole
from ..plan import AnalysisPlan, ScenarioPlan
from ..rule_dependencies import enrols_more, predictions, without_estimands
from .decisions import final_decision
from .forecasts import Interim
from .future_data import FutureDataRecipe
from .future_rows import Window, windows
from .group_futures import NormalGroups
from .imputation import Futures
from .reweighting import Reweighting, can_reweight


class Ladder(NamedTuple):
    """The fewest and the most futures of one trial at one look."""

    fewest: int
    most: int


class Outcomes(NamedTuple):
    """The decision in each future, as `(trial, future, vector)`, and where a sampler could turn it."""

    decided: TruthValues
    is_close: Array | None


# At a threshold of 0.05, the last rung leaves a standard error of 0.0017 or of 0.0068. Noise of SD s in a
# prediction moves the rate of a stop by about s² f'/2, where f' is the slope of the predictions' density at
# the threshold. With s = 0.0068 that is under 0.001 for a slope of up to 40.
PLAIN = Ladder(128, 16_384)  # a conjugate model, and looks that see the first so many participants
COSTLY = Ladder(16, 1024)  # any other
UNGUIDED_FUTURES = 2048  # where no threshold can be read from the rule; the error is then at most 0.011
REAL_FUTURES = 16_384  # for one real trial, whose prediction is reported; the error is at most 0.004
DOUBT = 3.0  # standard errors
VALUES_PER_STREAM = 2**18  # part of the random-number design: changing it changes every prediction
VALUES_AT_ONCE = 2**17  # the futures of several trials are drawn and judged together up to this


class SimulatedPredictor:
    """The simulated prediction of one decision. Unless it `enrols`, that is on those enrolled so far."""

    def __init__(
        self, plan: ScenarioPlan, analysis: AnalysisPlan, decision: Rule, enrols: bool = True
    ) -> None:
        self.plan, self.decision, self.enrols = plan, decision, enrols
        self.recipe = FutureDataRecipe(plan, analysis, decision)
        is_closed_form = analysis.traits.closed_form
        # A sampler keeps its estimands, since with others its model would be compiled again.
        self.analysis = without_estimands(analysis, self.recipe.rules) if is_closed_form else analysis
        if analysis.traits.needs_audit:  # a future that the fast engine cannot fit must go to NUTS
            self.analysis = replace(analysis, escalates=True)
        self.needs_fit = any(rule.needs_fit for rule in self.recipe.rules)
        self.reweights = (
            self.needs_fit and not analysis.refits_futures and can_reweight(analysis, self.recipe)
        )
        is_plain = is_closed_form and analysis.resolved.is_plain and not analysis.resolved.forecaster
        self.ladder = PLAIN if is_plain else COSTLY
        self.groups = NormalGroups.of(plan, self.analysis, self.recipe.rules) if is_plain and enrols else None

    def predict(self, interim: Interim, positions: Array) -> tuple[Array, Array]:
        """Return the share of some trials' futures in which the decision holds, and its standard error.

        The share is NaN for a trial that has no posterior, or nobody enrolled. With H hits in N futures the
        error is √(p (1 - p)/N) at p = (H + 1/2)/(N + 1), Jeffreys's estimate, so that it is never 0.

        A sampler adds D/`MARGIN` to it in quadrature, where D is the share of the futures whose decision
        would be turned one way, or the other if that is more, by `MARGIN` of the sampler's errors.
        """
        thresholds = self._thresholds(interim.stage)
        share, of_futures, of_sampler = self._estimate(interim, positions, thresholds)
        error = np.hypot(of_futures, of_sampler)
        if self.reweights and interim.effort < ENGINES[self.analysis.engine].greatest_effort:
            is_near = (np.abs(share[..., None] - thresholds) < MARGIN * error[..., None]).any(-1)
            again = np.flatnonzero((is_near & (of_sampler > of_futures)).any(1))
            if len(again):
                better = self.predict(interim.with_more_draws(positions[again]), np.arange(len(again)))
                is_known = ~np.isnan(better[0]).any(1)
                share[again[is_known]], error[again[is_known]] = (x[is_known] for x in better)
        return share, error

    def _estimate(self, interim: Interim, positions: Array, thresholds: Array) -> tuple[Array, Array, Array]:
        """Return the share from one set of draws, the futures' error in it, and the sampler's."""
        fewest, most = self.ladder if len(thresholds) else (UNGUIDED_FUTURES, UNGUIDED_FUTURES)
        if self.analysis.is_real and (
            self.reweights or not self.needs_fit or self.analysis.traits.closed_form
        ):
            fewest = most = REAL_FUTURES
        elif self.analysis.is_real:
            fewest = most
        hits = np.full((len(interim.seen), self.decision.axes.size or 1), np.nan)
        futures, reweighting = np.ones((len(hits), 1)), Reweighting(interim, self.recipe)
        in_doubt = self.predictable(interim, positions)
        hits[in_doubt] = 0
        turned = np.zeros((2, *hits.shape))  # the borderline futures in which the decision holds, and fails
        done, goal = 0, fewest
        while len(in_doubt) and goal <= most:
            for trials, (outcomes, is_close) in self._judged(interim, in_doubt, done, goal, reweighting):
                holding = np.count_nonzero(outcomes.holds, axis=1)
                hits[trials] += np.where(outcomes.unknown.any(axis=1), np.nan, holding)
                if is_close is not None:
                    turned[:, trials] += [(is_close & x).sum(1) for x in (outcomes.holds, outcomes.fails)]
            futures[in_doubt] = goal
            in_doubt = in_doubt[_in_doubt(hits[in_doubt] / goal, goal, thresholds)]
            done, goal = goal, 2 * goal
        smoothed = (hits + 0.5) / (futures + 1)
        error = np.nan_to_num(np.sqrt(smoothed * (1 - smoothed) / futures))
        return (hits / futures)[positions], error[positions], (turned.max(0) / futures / MARGIN)[positions]

    def predictable(self, interim: Interim, positions: Array) -> Array:
        """Return those of the positions whose trials have futures to draw."""
        return np.asarray(positions[(interim.forecast.has_posterior & (interim.enrolled > 0))[positions]])

    def futures(self, interim: Interim, positions: Array, start: int, stop: int) -> Iterator[Futures]:
        """Yield the futures from `start` up to `stop` of the trials at these positions, a few at a time."""
        distinct, window_of = np.unique(
            windows(self.recipe, interim, self.enrols)[positions], axis=0, return_inverse=True
        )
        for number, window in enumerate(map(Window._make, distinct.tolist())):
            for together, first, count in _portions(positions[window_of == number], start, stop, window.stop):
                yield Futures(self.recipe, interim, together, window, self.enrols, first, count)

    def outcomes(self, futures: Futures, reweighting: Reweighting | None) -> Outcomes:
        """Return the decision in each future: by reweighting, or by refits."""
        trials = futures.trials
        if not self.needs_fit:
            fits = Fits.of(len(trials))
        elif reweighting is None:
            fits = self._refit(trials)
        else:
            fits, left_over = reweighting.fits(futures)
            if len(left_over):
                fits.put(left_over, self._refit(trials.take(left_over)))
        if reweighting is not None or not self.needs_fit:
            fits.terms |= data_terms(
                terms_in(self.recipe.rules), trials.where(self.analysis.resolved.spec.rows)
            )
        return self._decided(fits, futures.count)

    def _judged(
        self, interim: Interim, positions: Array, start: int, stop: int, reweighting: Reweighting
    ) -> Iterator[tuple[Array, Outcomes]]:
        """Yield a few of the positions at a time, with the decision in some futures of those trials."""
        if self.groups is None:
            for futures in self.futures(interim, positions, start, stop):
                yield futures.positions, self.outcomes(futures, reweighting if self.reweights else None)
            return
        for together, first, count in _portions(positions, start, stop, self.groups.rows):
            trials = self.groups.futures(interim, together, first, count)
            fits = fit_whole(self.plan, self.groups.analysis, trials, self.recipe.rules)
            yield together, self._decided(fits, count)

    def _decided(self, fits: Fits, count: int) -> Outcomes:
        known, shape = self.plan.unstopped(self.analysis), (len(fits) // count, count, -1)
        decided = TruthValues.from_numbers(final_decision(self.recipe.rules, fits, known).reshape(shape))
        if not self.analysis.traits.has_posterior or self.analysis.traits.closed_form:
            return Outcomes(decided, None)
        return Outcomes(
            decided, borderline(Stage(0, decisions=tuple(self.recipe.rules)), fits, known).reshape(shape)
        )

    def _refit(self, trials: Batch) -> Fits:
        return fit_whole(self.plan, self.analysis, trials, self.recipe.rules)

    def _thresholds(self, stage: Stage) -> Array:
        """Return the constants that the stage's stops compare the prediction with.

        There are none if an update reads it, or unless every comparison that reads it sets it, as it stands,
        against a constant.
        """
        keys = {
            term.key
            for term, decision in predictions(self.analysis.resolved, stage.terms).items()
            if decision.name == self.decision.name and enrols_more(term) == self.enrols
        }
        if any(not keys.isdisjoint(update.terms) for update in stage.updates):
            return np.empty(0)
        thresholds = [np.empty(0)]
        for rule in stage.stops:
            for comparison in calls(rule.logic, *COMPARISONS):
                if keys.isdisjoint(names(comparison)):
                    continue
                others = [
                    side for side in comparison.args if not (isinstance(side, Name) and side.id in keys)
                ]
                if len(others) != 1 or not names(*others) <= self.plan.constants.keys():
                    return np.empty(0)
                thresholds.append(evaluate(others[0], self.plan.constants).ravel())
        return np.concatenate(thresholds).clip(0, 1)


def _portions(positions: Array, start: int, stop: int, rows: int) -> Iterator[tuple[Array, int, int]]:
    """Yield a few of the positions at a time, each with the first and the count of some of their futures."""
    per_stream = max(VALUES_PER_STREAM // rows, 1)
    for first in range(start, stop, per_stream):
        count = min(stop - first, per_stream)
        at_once = max(VALUES_AT_ONCE // (count * rows), 1)
        for place in range(0, len(positions), at_once):
            yield positions[place : place + at_once], first, count


def _in_doubt(shares: Array, futures: int, thresholds: Array) -> Array:
    """Return which trials have a share that is too near to any threshold."""
    margins = DOUBT * np.sqrt(thresholds * (1 - thresholds) / futures) + 1 / futures
    return np.asarray((np.abs(shares[..., None] - thresholds) < margins).any((1, 2)))
