"""The posterior predictive probability of a final decision: exact if it can be, or else simulated.

For the data y seen at a look and the data z that are pending or still to come, it is

    Pr(the decision holds at the end | y) = ∫ decision(y, z) p(z | y) dz,

where p(z | y) = ∫ p(z | θ) p(θ | y) dθ.

Later looks are ignored. exact_predictions.py sums or integrates over z, and futures.py draws it.
"""

import numpy as np

from ...models.batch import Batch
from ...results.fits import Fits, TermValues
from ...results.problems import FitProblem
from ...study.errors import placed
from ...study.language.functions import Array
from ...study.rules import Rule
from ...study.stages import Stage
from ..methods.engines import ENGINES
from ..plan import AnalysisPlan, ScenarioPlan
from ..rule_dependencies import enrols_more, predictions
from .final_sizes import exact_route
from .forecasts import Interim, forecasting_analysis
from .futures import SimulatedPredictor

SAMPLED_AT_ONCE = 32  # trials whose posterior draws are held in memory together


def add_predictions(
    plan: ScenarioPlan, analysis: AnalysisPlan, stage: Stage, seen: Batch, fits: Fits
) -> None:
    """Give the fits each `predictive(...)` that the stage's rules read. A failed fit predicts nothing."""
    predicted, fitted = predictions(analysis.resolved, stage.terms), np.flatnonzero(~fits.failed)
    if not predicted or len(fitted) == 0:
        return
    for term, decision in predicted.items():
        fits.terms[term] = TermValues(*np.full((2, len(fits), decision.axes.size or 1), np.nan))
    is_sampled = analysis.traits.compiled or forecasting_analysis(plan, analysis).traits.compiled
    at_once = SAMPLED_AT_ONCE if is_sampled else len(fitted)
    for first in range(0, len(fitted), at_once):
        positions = fitted[first : first + at_once]
        trials = seen if len(positions) == len(seen) else seen.take(positions)
        # One real trial has time for the most draws that its sampler takes.
        effort = (
            ENGINES[analysis.engine].greatest_effort if analysis.is_real and analysis.traits.compiled else 0
        )
        interim = Interim(plan, analysis, stage, trials, effort)
        for term, decision in predicted.items():
            values = fits.terms[term]
            assert values.error is not None
            with placed("analyses", analysis.name):
                values.value[positions], values.error[positions] = predictive(
                    interim, decision, enrols_more(term)
                )
        for place, problem in interim.doubts.items():
            if fits.converged[positions[place]]:
                fits.converged[positions[place]] = False
                fits.problems[positions[place]] = FitProblem("doubtful futures", str(problem))


def simulates_futures(plan: ScenarioPlan, analysis: AnalysisPlan) -> bool:
    """Return whether a prediction has no exact route, so that each trial takes many futures at a look."""
    decisions = predictions(analysis.resolved, analysis.resolved.terms.values()).values()
    return any(exact_route(plan, analysis, decision) is None for decision in decisions)


def predictive(interim: Interim, decision: Rule, enrols: bool = True) -> tuple[Array, Array]:
    """Return the probability that `decision` will hold at the end, and its error, as `(replicate, vector)`.

    Unless the prediction `enrols`, the end has nobody but those enrolled so far.
    """
    plan, analysis, count = interim.plan, interim.analysis, len(interim.seen)
    probability = np.full((count, decision.axes.size or 1), np.nan)
    error, answered = np.zeros(probability.shape), np.zeros(count, bool)
    exact = exact_route(plan, analysis, decision)
    if exact is not None:
        probability[:], answered = exact.predict(interim, enrols)
    unanswered = np.flatnonzero(~answered)
    if len(unanswered):
        simulated = SimulatedPredictor(plan, analysis, decision, enrols)
        probability[unanswered], error[unanswered] = simulated.predict(interim, unanswered)
    return probability, error
