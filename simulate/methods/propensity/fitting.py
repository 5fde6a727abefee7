"""One propensity candidate's weights, diagnostics, flags and estimates for a batch."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from ....diagnostics.balance import FIT_RESIDUE, Balance, weight_summaries
from ....models.batch import Batch
from ....results.columns import Columns, as_flag
from ....results.fits import Estimates, Fits, TermValues
from ....results.problems import FitProblem
from ....results.truth_values import TruthValues
from ....study.language.evaluate import evaluate
from ....study.language.expression import Node, names, text
from ....study.language.functions import Array, expit
from ....study.rules import Term
from ....study.schema import Study
from ....study.weighting import (
    FLAGGED,
    OF_THE_SELECTION,
    UNFLAGGED,
    CandidateSpec,
    Reported,
    selection_quantities,
)
from ...plan import Details
from .doubly_robust import DoublyRobust
from .effects import estimate
from .means import weighted_mean, with_outcome
from .rows import WeightedRows, in_target, note, note_blanks
from .weights import Weighted, weigh, weigh_participants

_OF_THE_DATA = ("sd_", "without_outcome")  # how the names of figures that need no scores begin
_SIZES = ("n_treated", "n_control")  # which need them only after trimming or matching


def fit_candidate(study: Study, candidate: CandidateSpec, batch: Batch, terms: Iterable[Term] = ()) -> Fits:
    """One candidate's fits, with those of the `terms` that are its diagnostics or flags.

    What needs the weights is blank where they failed.
    """
    rows = analysed_rows(batch, candidate)
    with np.errstate(all="ignore"):
        weighted = weigh_participants(rows, candidate)
        diagnostics = _diagnostics(weighted, candidate)
        estimates = _estimates(study, candidate, rows, weighted)
    findings = weighted.findings
    fits = Fits.of(len(batch), findings.failed, findings.troubled)
    if candidate.kind == "oracle":  # it fits nothing, so its row keeps the reason and has nothing to converge
        fits.converged = ~fits.failed
    fits.estimates = estimates
    fits.blank_estimates(fits.failed)
    of_the_data = _OF_THE_DATA if candidate.trim or candidate.match else (*_OF_THE_DATA, *_SIZES)
    for name, value in diagnostics.items():
        fits.reported[name] = value if name.startswith(of_the_data) else np.where(fits.failed, np.nan, value)

    reports = _stated_reports(batch, candidate, weighted, fits)
    for name, value in reports.items():
        fits.reported[name] = as_flag(value) if name in candidate.flags else value
    if candidate.means:  # the estimates are also summarised with and without each flag
        for name in candidate.flags:
            flagged = TruthValues.from_numbers(reports[name])
            fits.reported[f"subset.{FLAGGED}{name}"] = flagged.as_flags()
            fits.reported[f"subset.{UNFLAGGED}{name}"] = (~flagged).as_flags()
    for term in terms:
        if isinstance(term, Reported):
            fits.terms[term] = TermValues(reports[text(term.node)][:, None])
    fits.reported["separated"] = as_flag(findings.separated & ~fits.failed)
    return fits


def analysed_rows(batch: Batch, candidate: CandidateSpec) -> WeightedRows:
    """The batch's analysed participants.

    Candidates that analyse the same rows of one batch get the same object, and so compute their terms,
    unweighted moments and sort orders only once.
    """
    rows = WeightedRows.of(batch)
    if batch.shared is not None:
        rows = batch.shared.setdefault((batch.replicates.tobytes(), batch.n, candidate.rows), rows)
    return rows


def candidate_details(candidate: CandidateSpec, data: Batch) -> Details:
    """One data set's balance before weighting, the coefficients, and each row's scores and weight."""
    rows, figures, per_row = WeightedRows.of(data), dict[str, float](), dict[str, Array]()
    with np.errstate(all="ignore"):
        weighted = weigh(rows, candidate)
        for scores in weighted.scored:
            step, fit = scores.step, scores.fit
            balance = weighted.described.balance(step, candidate.settings.sd)
            unweighted = balance.unweighted() | balance.baseline()
            figures |= {name + step.suffix: value[0] for name, value in unweighted.items()}
            if fit and not (fit.separated[0] or fit.singular[0] or candidate.folds):
                labels = (f"coefficient[{label}]{step.suffix}" for label in step.design or {})
                figures |= dict(zip(labels, fit.coefficients[0], strict=True))
            per_row |= {f"treatment{step.suffix}": scores.treated, f"score{step.suffix}": scores.score}
    per_row["weight"] = weighted.weights
    per_row["truncated"] = np.zeros((1, data.n)) if weighted.cut is None else weighted.cut
    if candidate.trim:
        per_row["trimmed"] = ~weighted.untrimmed
    if weighted.strata:
        per_row["stratum"] = np.where(weighted.untrimmed, weighted.strata.stratum, np.nan)
    if weighted.matching:
        matched_set = weighted.matching.matched_set
        per_row["matched_set"] = np.where(matched_set >= 0, matched_set, np.nan)
    if weighted.censoring:
        per_row["chance_of_outcome"] = expit(weighted.censoring.logit)
    per_row = {name: np.where(rows.present, value, np.nan)[0] for name, value in per_row.items()}
    return Details(figures, {"row": np.arange(data.n), **per_row})


def _diagnostics(weighted: Weighted, candidate: CandidateSpec) -> Columns:
    """Each treatment's balance, overlap and mean absolute score error, and the summaries of the weights.

    They describe those who remain. An SMD keeps the denominator that it had before trimming and matching, so
    that it changes only as the means do.
    """
    rows, rule = weighted.rows, candidate.settings.sd
    counts = rows.counts if weighted.remaining is rows.present else rows.counts * weighted.remaining
    columns: Columns = {}
    for scores in weighted.scored:
        step, balance = scores.step, weighted.described.balance(scores.step, rule)
        arms = balance if counts is rows.counts else Balance({}, scores.treated, counts, "none", sample=True)
        figures = balance.weighted(weighted.weights) | arms.overlap(scores.score)
        figures["n_treated"], figures["n_control"] = arms.sizes.T
        if step.truth:
            error = np.vecdot(np.abs(scores.score - _true_score(rows, step.truth)), counts) / counts.sum(1)
            figures["score_error"] = np.where(error < FIT_RESIDUE, 0.0, error)
        columns |= {name + step.suffix: value for name, value in figures.items()}
        for label, sd in zip(step.balance, balance.denominator.T, strict=True):
            constant = FitProblem("constant term", f"the {rule} SD of `{label}` is 0")
            note(weighted.findings.troubled, ~(sd > 0), constant)
    columns["max_smd"] = np.fmax.reduce([columns[f"max_smd{step.suffix}"] for step in candidate.steps])
    columns |= weight_summaries(weighted.weights, counts)
    cut = weighted.cut
    columns["truncated"] = np.zeros(len(rows.counts)) if cut is None else np.vecdot(cut, rows.counts)
    return columns | _left_out(weighted)


def _left_out(weighted: Weighted) -> Columns:
    """How many the candidate leaves out, and the share of the target that its estimate is about."""
    rows, target, scores = weighted.rows, weighted.candidate.settings.target, weighted.scored[0]
    quantities = selection_quantities(weighted.candidate)
    if not quantities:
        return {}
    membership = (
        scores.score * (1 - scores.score) if target == "overlap" else in_target(scores.treated, target)
    )
    of_target = rows.counts * membership
    figures = {
        "trimmed": np.vecdot(~weighted.untrimmed, rows.counts),
        "unmatched": np.vecdot(weighted.untrimmed & ~weighted.represented, rows.counts),
        "target_kept": np.vecdot(weighted.represented, of_target) / of_target.sum(1),
        "without_outcome": (rows.counts - weighted.described.counts).sum(1),
    }
    return {name: figures[name] for name in quantities}


def _true_score(rows: WeightedRows, truth: Node) -> Array:
    """The generating probability, from the columns as they were before any was blanked."""
    return rows.kept(("true score", truth), lambda: expit(rows.raw(truth, true=True)))


def _estimates(
    study: Study, candidate: CandidateSpec, rows: WeightedRows, weighted: Weighted
) -> dict[str, Estimates]:
    """The estimate, standard error and interval of each estimand that has a definition."""
    failed = weighted.findings.failed
    note_blanks(failed, with_outcome(rows, weighted), ((text(node), node) for node in candidate.outcomes))
    note_blanks(failed, rows, ((text(node), node) for mean in candidate.all_means for node in mean.among))
    note_blanks(failed, rows, (candidate.outcome or {}).items())
    estimate_mean = (
        DoublyRobust(rows, weighted).mean if candidate.outcome else partial(weighted_mean, rows, weighted)
    )
    estimates = {}
    for name in candidate.means:
        definition = study.estimands[name].definition
        assert definition
        effect = estimate(rows, weighted, estimate_mean, name, definition, study.level)
        estimates[name] = effect.estimates
        no_estimate = f"nobody took the treatments that `{name}` sets, or it is not a finite number"
        zero_ratio = f"the ratio in `{name}` is 0, as it is when an arm has no events"
        zero_se = f"the standard error of `{name}` is estimated as 0, as it is when nobody has an event"
        note(
            weighted.findings.troubled,
            np.isnan(effect.estimates.estimate).any(1),
            FitProblem("no estimate", no_estimate),
        )
        note(weighted.findings.troubled, effect.zero_ratio.any(1), FitProblem("no interval", zero_ratio))
        note(weighted.findings.troubled, effect.zero_se.any(1), FitProblem("no interval", zero_se))
    return estimates


def _stated_reports(batch: Batch, candidate: CandidateSpec, weighted: Weighted, fits: Fits) -> Columns:
    """The study's diagnostics, then its flags, with NaN for unknown.

    Their summaries cover those who remain; where the weights failed, everyone who is analysed.
    """
    lines = {**candidate.diagnostics, **candidate.flags}
    read, failed = names(*lines.values()), fits.failed[:, None]
    values, rows = dict(batch.values), weighted.rows
    for name in read & OF_THE_SELECTION.keys() - values.keys():
        values[name] = np.full((1, 1, 1), OF_THE_SELECTION[name][1])
    for name in read & fits.reported.keys():
        values[name] = _settled(fits.reported[name])[:, None, None]
    of_rows = {f"score{scores.step.suffix}": scores.score for scores in weighted.scored}
    of_rows["weight"] = weighted.weights
    for name in read & of_rows.keys():
        values[name] = rows.spread(np.where(failed, np.nan, _settled(of_rows[name])))[..., None]
    for step in candidate.steps:
        name = f"true_score{step.suffix}"
        if name in read:
            true = _true_score(rows, step.truth) if step.truth else np.full(rows.counts.shape, np.nan)
            values[name] = rows.spread(_settled(true))[..., None]
        values.setdefault(f"score_error{step.suffix}", np.full((1, 1, 1), np.nan))
    mask = batch.mask
    if weighted.remaining is not rows.present:
        mask = mask & (rows.spread(weighted.remaining) | failed)[..., None]
    for name, line in lines.items():
        values[name] = evaluate(line, values, mask)
    return {name: np.broadcast_to(values[name][:, 0, 0], len(batch)) for name in lines}


def _settled(values: Array) -> Array:
    """The values to 10 decimals, since a fit's last digits would decide `weight > 20` when 1 in 20 is
    treated.

    A value below 1e-4 would keep too few digits, and one above 1e5 has no more decimals than that.
    """
    with np.errstate(all="ignore"):
        return np.where((np.abs(values) > 1e-4) & (np.abs(values) < 1e5), values.round(10), values)
