"""`censoring:`: weighting those with an outcome by the inverse of their chance of having one."""

from dataclasses import dataclass

import numpy as np

from ....models.propensity import Logistic
from ....results.problems import FitProblem
from ....study.censoring import CensoringModel
from ....study.language.functions import Array, expit
from .rows import INFINITE_WEIGHT, Findings, WeightedRows, note, note_blanks

MODEL = "the model of censoring"


@dataclass(frozen=True)
class Censoring:
    """The rows `with_outcome`, and everyone's `logit` of being among them, from `fit` unless it is given.

    With that chance p, `weights` is 1/p for those with an outcome and 0 for the others.
    """

    with_outcome: WeightedRows
    logit: Array
    weights: Array
    fit: Logistic | None

    def influence_through_weights(self, rows: WeightedRows, influence: Array) -> Array:
        """What each participant adds to an influence u by moving the fitted chances of an outcome.

        With R = 1 for those who have one, that is -(R_i - p_i) x_i' I^-1 sum_j u_j x_j (1 - p_j).
        """
        if not self.fit:
            return np.zeros((1, 1))
        residual = np.where(rows.present, self.with_outcome.present - expit(self.logit), 0.0)
        return np.asarray(-residual * self.fit.project(influence * residual))


def censor(rows: WeightedRows, model: CensoringModel, findings: Findings) -> Censoring:
    """Fit the logistic regression of having an outcome, on everyone who is analysed.

    A group that loses nobody rightly gets a weight of 1, though its coefficient is infinite. Only a group in
    which nobody has an outcome counts as separation, since no weight can stand in for it.
    """
    with_outcome, fit = rows.where(model.has_outcome), None
    if model.design:
        note_blanks(findings.failed, rows, model.design.items())
        fit = rows.fit(model.design, model.has_outcome)
        logit = fit.logit
        is_lost_for_certain = (rows.present & (logit == -np.inf)).any(1)
        findings.note_separation(is_lost_for_certain, f"{MODEL} gives some no chance of an outcome")
        findings.note_singular(fit.singular, MODEL)
        findings.note_unconverged(~fit.converged, MODEL)
    elif model.truth:
        logit = np.broadcast_to(rows.raw(model.truth, true=True), rows.counts.shape)
    else:
        logit = np.full(rows.counts.shape, np.inf)
    weights = np.where(with_outcome.present, 1 + np.exp(-logit), 0.0)
    no_chance = FitProblem(INFINITE_WEIGHT, "someone has an outcome whose chance of one is 0")
    note(findings.failed, ~np.isfinite(weights).all(1), no_chance)
    return Censoring(with_outcome, logit, weights, fit)
