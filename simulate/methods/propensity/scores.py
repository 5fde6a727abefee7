"""One treatment's scores under a candidate: given, or from a regression, a learner or entropy balancing."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ....diagnostics.balance import weight_slope, weights_for
from ....models.entropy import Tilt
from ....models.propensity import Logistic
from ....results.problems import FitProblem
from ....study.language.expression import Name
from ....study.language.functions import Array, expit
from ....study.weighting import CandidateSpec, TreatmentModel
from .entropy import entropy_logit, entropy_tilts
from .learner import cross_fitted_logit, learned_logit
from .rows import NO_ROWS, NO_SCORE, ONE_ARM, Findings, WeightedRows, note, note_blanks


@dataclass(frozen=True)
class Scored:
    """One treatment's scores, with the logistic `fit` or each arm's entropy `tilts` that gave them."""

    step: TreatmentModel
    treated: Array
    logit: Array
    fit: Logistic | None = None
    tilts: tuple[Tilt, ...] = ()

    @cached_property
    def score(self) -> Array:
        return expit(self.logit)

    def weights(self, target: str) -> Array:
        """The weights that make each arm resemble the target. An arm that is itself the target has 1."""
        if not self.tilts:
            return weights_for(self.logit, self.treated, target)
        first, *others = self.tilts
        of_other_arm = others[0].weights if others else first.target.astype(float)
        return np.asarray(first.weights + of_other_arm)

    def influence_through_scores(self, rows: WeightedRows, influence: Array, target: str) -> Array:
        """What each participant adds to an estimate's influence u by moving the scores, and so all the
        weights.

        For a regression with information I, that is (A_i - q_i) x_i' I^-1 sum_j u_j x_j
        dlog(w_j)/dlogit(q_j). Scores that are given, or that come from a learner, count as known.
        """
        added = np.zeros((1, 1))
        for tilt in self.tilts:
            added = added + tilt.influence_through_weights(influence)
        if self.fit:
            residual = np.where(rows.present, self.treated - self.score, 0.0)
            added = residual * self.fit.project(influence * weight_slope(residual, self.treated, target))
        return added


def score_treatment(
    rows: WeightedRows, step: TreatmentModel, candidate: CandidateSpec, findings: Findings
) -> Scored:
    """One treatment's scores. Data that allow none, and fits that are in doubt, are noted in `findings`."""
    name, treated, failed = step.treatment, rows.column(Name(step.treatment)), findings.failed
    terms = [*(step.design or {}).items(), *(step.numerator or {}).items(), *step.balance.items()]
    note_blanks(failed, rows, [(name, Name(name)), *terms])
    n_treated, n_control = rows.balance(step, candidate.settings.sd).sizes.T
    note(failed, ~rows.present.any(1), FitProblem(NO_ROWS, "`rows` selects nobody"))
    note(failed, n_treated == 0, FitProblem(ONE_ARM, f"nobody has `{name}` = 1"))
    note(failed, n_control == 0, FitProblem(ONE_ARM, f"nobody has `{name}` = 0"))

    if step.logit:
        logit = np.broadcast_to(rows.raw(step.logit, true=candidate.kind == "oracle"), rows.counts.shape)
        no_score = FitProblem(NO_SCORE, f"a probability of `{name}` is blank or outside 0 to 1")
        note(failed, np.isnan(logit).any(1), no_score)
        return Scored(step, treated, logit)
    if candidate.entropy:
        tilts = entropy_tilts(rows, step, candidate.settings.target, findings)
        return Scored(step, treated, entropy_logit(tilts), tilts=tuple(tilts.values()))
    if candidate.learner:
        return Scored(step, treated, learned_logit(rows, step, candidate, findings))
    fit = rows.fit(step.design or {}, name)
    findings.note_fit(fit, f"the model of `{name}`")
    if candidate.folds and rows.sample:  # to first order, the folds' fits average to that of the whole sample
        return Scored(step, treated, cross_fitted_logit(rows, step, candidate, findings), fit)
    return Scored(step, treated, fit.logit, fit)
