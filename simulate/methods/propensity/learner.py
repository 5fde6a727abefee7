"""`learner:` and `folds:`: scores from any classifier, and from fits that never saw the row they score."""

import numpy as np

from ....models.designs import stacked
from ....models.engine import Seeds
from ....models.predictions import predict_logistic
from ....models.usercode import describe_exception
from ....results.problems import FitProblem
from ....study.formulas import INTERCEPT
from ....study.language.expression import Name
from ....study.language.functions import Array
from ....study.weighting import CandidateSpec, TreatmentModel
from .rows import NO_SCORE, ONE_ARM, Findings, WeightedRows, note


def learned_logit(
    rows: WeightedRows, step: TreatmentModel, candidate: CandidateSpec, findings: Findings
) -> Array:
    """The logits of the learner, which reads the design's columns without the intercept.

    An exception in the learner fails that replicate alone.
    """
    assert candidate.learner
    assert rows.replicates is not None
    terms = {label: node for label, node in (step.design or {}).items() if label != INTERCEPT}
    features = stacked(rows.columns(terms), rows.counts.shape).swapaxes(1, 2)
    treated = np.broadcast_to(rows.column(Name(step.treatment)), rows.counts.shape).astype(int)
    folds = _draw_folds(rows, step, candidate, findings) if candidate.folds else None
    seeds = Seeds(candidate.stream).child("learner", step.treatment)
    scores, converged = np.full(rows.counts.shape, 0.5), np.ones(len(rows.counts), bool)

    for position, replicate in enumerate(rows.replicates):
        if position in findings.failed:
            continue
        present, x, arms = rows.present[position], features[position], treated[position]
        held_out = (
            [present] if folds is None else [folds[position] == k for k in range(folds[position].max() + 1)]
        )
        try:
            for number, scored in enumerate(held_out):
                fitted = present if folds is None else present & ~scored
                seed = seeds.integer(replicate, number, size=4)
                fold_scores, settled = candidate.learner.probabilities(
                    x[fitted], arms[fitted], x[scored], seed
                )
                scores[position, scored] = fold_scores
                converged[position] &= settled
        except (Exception, SystemExit) as error:
            findings.failed[position] = describe_exception(error)

    no_score = FitProblem(NO_SCORE, f"a probability of `{step.treatment}` is blank or outside 0 to 1")
    note(findings.failed, ~((scores >= 0) & (scores <= 1)).all(1), no_score)
    findings.note_unconverged(~converged, f"the learner of `{step.treatment}`")
    return np.asarray(np.log(scores) - np.log1p(-scores))


def cross_fitted_logit(
    rows: WeightedRows, step: TreatmentModel, candidate: CandidateSpec, findings: Findings
) -> Array:
    """Each fold's logits under the logistic regression of the other folds."""
    columns, treated = rows.columns(step.design or {}), rows.column(Name(step.treatment))
    folds, logit = _draw_folds(rows, step, candidate, findings), np.zeros(rows.counts.shape)
    model = f"a fold's model of `{step.treatment}`"
    for number in range(candidate.folds or 0):
        held_out = folds == number
        fit = predict_logistic(columns, treated, rows.counts * ~held_out, held_out)
        logit[held_out] = fit.predictor[held_out]
        unseen = FitProblem(NO_SCORE, f"{model} never saw a level or a term that the fold holds")
        note(findings.failed, fit.undetermined, unseen)
        findings.note_separation(fit.separated, f"{model} predicts some participants' arm perfectly")
        findings.note_unconverged(~fit.converged, model)
    return logit


def _draw_folds(
    rows: WeightedRows, step: TreatmentModel, candidate: CandidateSpec, findings: Findings
) -> Array:
    """Each row's fold, or -1 if it is not analysed. Each arm is shuffled and dealt out among the folds."""
    assert candidate.folds
    assert rows.replicates is not None
    seeds = Seeds(candidate.stream).child("folds", step.treatment)
    treated = np.broadcast_to(rows.column(Name(step.treatment)), rows.counts.shape)
    folds = np.full(rows.counts.shape, -1)
    for position, replicate in enumerate(rows.replicates):
        shuffled = seeds.generator(replicate).permutation(np.flatnonzero(rows.present[position]))
        by_arm = shuffled[treated[position, shuffled].argsort(kind="stable")]
        folds[position, by_arm] = np.arange(len(by_arm)) % candidate.folds
    smaller_arm = rows.balance(step, candidate.settings.sd).sizes.min(1)
    alone = FitProblem(ONE_ARM, f"an arm of `{step.treatment}` has one member, whose fold leaves it empty")
    note(findings.failed, smaller_arm < 2, alone)
    return folds
