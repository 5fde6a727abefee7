"""The Monte Carlo estimate of a predictive probability, with more futures where a rule is in doubt.

The estimate is the share of a trial's simulated futures in which the decision holds. After N futures it is in
doubt if it lies within `DOUBT` √(t (1 - t)/N) + 1/N of a threshold t that a stopping rule compares it with:
that is the binomial standard error at the threshold, and one future more. N doubles until no doubt is left.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...models.batch import Batch
from ...models.conjugate.engine import ConjugatePosterior
from ...results.truth_values import TruthValues
from ...study.language.evaluate import evaluate
from ...study.language.expression import COMPARISONS, Name, calls, names
from ...study.language.functions import Array
from ...study.rules import Rule
from ...study.stages import Stage
from ..methods.fitting import fit_whole
from ..plan import AnalysisPlan, ScenarioPlan
from ..rule_dependencies import predictions, without_estimands
from .decisions import final_decision
from .future_data import FutureDataRecipe
from .imputation import completed_trials
from .sufficient.posterior_mean import conjugate_posterior

FEWEST_FUTURES = 128  # of one trial
MOST_FUTURES = 16_384  # which leave a standard error of 0.0017 at a threshold of 0.05
UNGUIDED_FUTURES = 2048  # where no threshold can be read from the rule; the error is then at most 0.011
DOUBT = 3.0  # standard errors
VALUES_PER_STREAM = 2**20  # part of the random-number design: changing it changes every prediction
VALUES_PER_FIT = 2**18  # the futures of several trials are fitted together up to this


class SimulatedPredictor:
    """The simulated prediction of one decision."""

    def __init__(self, plan: ScenarioPlan, analysis: AnalysisPlan, decision: Rule) -> None:
        self.plan, self.decision = plan, decision
        self.recipe = FutureDataRecipe(plan, analysis, decision)
        self.analysis = without_estimands(analysis, self.recipe.rules)

    def predict(self, stage: Stage, trials: Batch) -> tuple[Array, Array]:
        """Return the share of each trial's futures in which the decision holds, and its standard error.

        The share is NaN for a trial that has no fit, or nobody to learn from. With H hits in N futures the
        error is √(p (1 - p)/N) at p = (H + 1/2)/(N + 1), Jeffreys's estimate, so that it is never 0.
        """
        thresholds = self._thresholds(stage)
        posterior = conjugate_posterior(self.analysis, trials)
        pending = np.flatnonzero(posterior.solution.solved & trials.mask.any((1, 2)))
        hits = np.full((len(trials), self.decision.axes.size or 1), np.nan)
        hits[pending] = 0
        futures = np.ones((len(trials), 1))
        done, goal = 0, FEWEST_FUTURES if len(thresholds) else UNGUIDED_FUTURES
        while len(pending) and goal <= MOST_FUTURES:
            hits[pending] += self._simulate(posterior, pending, done, goal)
            futures[pending] = goal
            pending = pending[_in_doubt(hits[pending] / goal, goal, thresholds)]
            done, goal = goal, 2 * goal
        smoothed = (hits + 0.5) / (futures + 1)
        return hits / futures, np.nan_to_num(np.sqrt(smoothed * (1 - smoothed) / futures))

    def _thresholds(self, stage: Stage) -> Array:
        """Return the constants that the stage's stops compare the prediction with.

        There are none unless every comparison that reads it sets it, as it stands, against a constant.
        """
        predicted = predictions(self.analysis.resolved, stage.terms)
        keys = {term.key for term, decision in predicted.items() if decision.name == self.decision.name}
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

    def _simulate(self, posterior: ConjugatePosterior, positions: Array, start: int, stop: int) -> Array:
        """Return the hits among the futures from `start` to `stop` of the trials at these positions."""
        n = self.plan.resolved.n
        per_stream = max(VALUES_PER_STREAM // n, 1)
        hits = np.zeros((len(positions), self.decision.axes.size or 1))
        for first in range(start, stop, per_stream):
            count = min(stop - first, per_stream)
            fit_count = min(len(positions), 1 + len(positions) * count * n // VALUES_PER_FIT)
            for together in np.array_split(np.arange(len(positions)), fit_count):
                futures = [
                    completed_trials(self.recipe, posterior, position, first, count)
                    for position in positions[together].tolist()
                ]
                hits[together] += self._hits(futures)
        return hits

    def _hits(self, futures: Sequence[Batch]) -> Array:
        """Return in how many of each trial's futures the decision holds. NaN if it is ever unknown."""
        fits = fit_whole(self.plan, self.analysis, _joined(futures), self.recipe.rules)
        decided = final_decision(self.recipe.rules, fits, self.plan.unstopped(self.analysis))
        outcomes = TruthValues.from_numbers(decided.reshape(len(futures), len(futures[0]), -1))
        return np.where(outcomes.unknown.any(1), np.nan, np.count_nonzero(outcomes.holds, axis=1))


def _in_doubt(shares: Array, futures: int, thresholds: Array) -> Array:
    """Return which trials have a share that is too near to any threshold."""
    margins = DOUBT * np.sqrt(thresholds * (1 - thresholds) / futures) + 1 / futures
    return np.asarray((np.abs(shares[..., None] - thresholds) < margins).any((1, 2)))


def _joined(batches: Sequence[Batch]) -> Batch:
    """Return the replicates of batches of one size in turn. A value that they all share is kept once."""
    first = batches[0]
    if len(batches) == 1:
        return first

    def join(parts: list[Array]) -> Array:
        if all(part is parts[0] for part in parts) and len(parts[0]) == 1:
            return parts[0]
        return np.concatenate([np.broadcast_to(part, (len(first), *part.shape[1:])) for part in parts])

    return replace(
        first,
        replicates=np.concatenate([batch.replicates for batch in batches]),
        values={name: join([batch.values[name] for batch in batches]) for name in first.values},
        mask=join([batch.mask for batch in batches]),
    )
