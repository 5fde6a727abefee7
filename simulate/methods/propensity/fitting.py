"""One propensity candidate's weights, diagnostics, flags and estimates for a batch."""

from collections.abc import Iterable

import numpy as np

from ....diagnostics.balance import FIT_RESIDUE, weight_summaries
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
from ....study.weighting import FLAGGED, UNFLAGGED, CandidateSpec, Reported
from ...plan import Details
from .effects import estimate
from .weights import (
    Weighted,
    WeightedRows,
    note,
    note_blanks,
    weigh,
)

_OF_THE_DATA = ("n_treated", "n_control", "sd_")  # how the names of figures that need no weights begin


def fit_candidate(study: Study, candidate: CandidateSpec, batch: Batch, terms: Iterable[Term] = ()) -> Fits:
    """One candidate's fits, with those of the `terms` that are its diagnostics or flags.

    What needs the weights is blank where they failed.
    """
    rows = _analysed_rows(batch, candidate)
    with np.errstate(all="ignore"):
        weighted = weigh(rows.grouped([*candidate.nodes, *candidate.truths]), candidate)
        diagnostics = _diagnostics(weighted, candidate)
        estimates = _estimates(study, candidate, rows, weighted)
    fits = Fits.of(len(batch), weighted.failed, weighted.troubled)
    fits.estimates = estimates
    fits.blank_estimates(fits.failed)
    for name, value in diagnostics.items():
        fits.reported[name] = value if name.startswith(_OF_THE_DATA) else np.where(fits.failed, np.nan, value)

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
    fits.reported["separated"] = as_flag(weighted.separated & ~fits.failed)
    return fits


def _analysed_rows(batch: Batch, candidate: CandidateSpec) -> WeightedRows:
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
            unweighted = rows.balance(step, candidate.settings.sd).unweighted()
            figures |= {name + step.suffix: value[0] for name, value in unweighted.items()}
            if fit and not (fit.separated[0] or fit.singular[0]):
                labels = (f"coefficient[{label}]{step.suffix}" for label in step.design or {})
                figures |= dict(zip(labels, fit.coefficients[0], strict=True))
            per_row |= {f"treatment{step.suffix}": scores.treated, f"score{step.suffix}": scores.score}
    per_row["weight"] = weighted.weights
    per_row["truncated"] = np.zeros((1, data.n)) if weighted.cut is None else weighted.cut
    per_row = {name: np.where(rows.present, value, np.nan)[0] for name, value in per_row.items()}
    return Details(figures, {"row": np.arange(data.n), **per_row})


def _diagnostics(weighted: Weighted, candidate: CandidateSpec) -> Columns:
    """Each treatment's balance, overlap and mean absolute score error, and the summaries of the weights."""
    rows, rule = weighted.rows, candidate.settings.sd
    columns: Columns = {}
    for scores in weighted.scored:
        step, balance = scores.step, rows.balance(scores.step, rule)
        figures = balance.weighted(weighted.weights) | balance.overlap(scores.score)
        if step.truth:
            error = np.vecdot(np.abs(scores.score - _true_score(rows, step.truth)), rows.counts)
            error /= rows.counts.sum(1)
            figures["score_error"] = np.where(error < FIT_RESIDUE, 0.0, error)
        columns |= {name + step.suffix: value for name, value in figures.items()}
        for label, sd in zip(step.balance, balance.denominator.T, strict=True):
            note(
                weighted.troubled, ~(sd > 0), FitProblem("constant term", f"the {rule} SD of `{label}` is 0")
            )
    columns["max_smd"] = np.fmax.reduce([columns[f"max_smd{step.suffix}"] for step in candidate.steps])
    columns |= weight_summaries(weighted.weights, rows.counts)
    cut = weighted.cut
    columns["truncated"] = np.zeros(len(rows.counts)) if cut is None else np.vecdot(cut, rows.counts)
    return columns


def _true_score(rows: WeightedRows, truth: Node) -> Array:
    """The generating probability, from the columns as they were before any was blanked."""
    return rows.kept(("true score", truth), lambda: expit(rows.raw(truth, true=True)))


def _estimates(
    study: Study, candidate: CandidateSpec, rows: WeightedRows, weighted: Weighted
) -> dict[str, Estimates]:
    """The estimate, standard error and interval of each estimand that has a definition."""
    note_blanks(weighted.failed, rows, ((text(node), node) for node in candidate.outcomes))
    estimates = {}
    for name in candidate.means:
        definition = study.estimands[name].definition
        assert definition
        effect = estimate(rows, weighted, candidate, name, definition, study.level)
        estimates[name] = effect.estimates
        no_estimate = f"nobody took the treatments that `{name}` sets, or it is not a finite number"
        zero_ratio = f"the ratio in `{name}` is 0, as it is when an arm has no events"
        zero_se = f"the standard error of `{name}` is estimated as 0, as it is when nobody has an event"
        note(
            weighted.troubled,
            np.isnan(effect.estimates.estimate).any(1),
            FitProblem("no estimate", no_estimate),
        )
        note(weighted.troubled, effect.zero_ratio.any(1), FitProblem("no interval", zero_ratio))
        note(weighted.troubled, effect.zero_se.any(1), FitProblem("no interval", zero_se))
    return estimates


def _stated_reports(batch: Batch, candidate: CandidateSpec, weighted: Weighted, fits: Fits) -> Columns:
    """The study's diagnostics, then its flags, with NaN for unknown."""
    lines = {**candidate.diagnostics, **candidate.flags}
    read, failed = names(*lines.values()), fits.failed[:, None]
    values, rows = dict(batch.values), weighted.rows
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
    for name, line in lines.items():
        values[name] = evaluate(line, values, batch.mask)
    return {name: np.broadcast_to(values[name][:, 0, 0], len(batch)) for name in lines}


def _settled(values: Array) -> Array:
    """The values to 10 decimals, since a fit's last digits would decide `weight > 20` when 1 in 20 is
    treated.

    A value below 1e-4 would keep too few digits, and one above 1e5 has no more decimals than that.
    """
    with np.errstate(all="ignore"):
        return np.where((np.abs(values) > 1e-4) & (np.abs(values) < 1e5), values.round(10), values)
