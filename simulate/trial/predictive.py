"""The posterior predictive probability of a final decision: exact if it can be, or else simulated.

For the data y seen at a look and the data z still to come, it is

    Pr(the decision holds at n | y) = ∫ decision(y, z) p(z | y) dz,   where p(z | y) = ∫ p(z | θ) p(θ | y) dθ.

Later looks are ignored. exact_predictions.py sums or integrates over z, and futures.py draws it.
"""

import numpy as np

from ...models.batch import Batch
from ...models.validity import without_unanalysed
from ...results.fits import Fits, TermValues
from ...study.errors import placed
from ...study.language.functions import Array
from ...study.rules import Rule
from ...study.stages import Stage
from ..plan import AnalysisPlan, ScenarioPlan
from ..rule_dependencies import predictions
from .exact_predictions import exact_predictor
from .futures import SimulatedPredictor


def add_predictions(
    plan: ScenarioPlan, analysis: AnalysisPlan, stage: Stage, seen: Batch, fits: Fits
) -> None:
    """Give the fits each `predictive(...)` that the stage's rules read. A failed fit predicts nothing."""
    resolved = analysis.resolved
    predicted, fitted = predictions(resolved, stage.terms), np.flatnonzero(~fits.failed)
    if not predicted or len(fitted) == 0:
        return
    assert resolved.program
    analysed = without_unanalysed(resolved.program, seen.where(resolved.spec.rows).take(fitted))
    for term, decision in predicted.items():
        probability, error = np.full((2, len(fits), decision.axes.size or 1), np.nan)
        with placed("analyses", analysis.name):
            probability[fitted], error[fitted] = predictive(plan, analysis, stage, analysed, decision)
        fits.terms[term] = TermValues(probability, error)


def simulates_futures(plan: ScenarioPlan, analysis: AnalysisPlan) -> bool:
    """Return whether a prediction has no exact route, so that each trial takes hundreds of fits at a look."""
    decisions = predictions(analysis.resolved, analysis.resolved.terms.values()).values()
    return any(exact_predictor(plan, analysis, decision) is None for decision in decisions)


def predictive(
    plan: ScenarioPlan, analysis: AnalysisPlan, stage: Stage, trials: Batch, decision: Rule
) -> tuple[Array, Array]:
    """Return the probability that `decision` will hold at `n`, and its error, as `(replicate, vector)`."""
    probability = np.full((len(trials), decision.axes.size or 1), np.nan)
    error, answered = np.zeros(probability.shape), np.zeros(len(trials), bool)
    exact = exact_predictor(plan, analysis, decision)
    if exact is not None:
        probability[:], answered = exact.predict(trials)
    unanswered = np.flatnonzero(~answered)
    if len(unanswered):
        simulated = SimulatedPredictor(plan, analysis, decision)
        probability[unanswered], error[unanswered] = simulated.predict(stage, trials.take(unanswered))
    return probability, error
