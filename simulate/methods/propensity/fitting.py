"""A propensity candidate as an analysis: its weights, diagnostics, flags and estimates for a block."""

from dataclasses import dataclass

import numpy as np

from ....diagnostics.balance import ROUNDING, weight_summaries
from ....models.batch import Batch
from ....results.columns import Columns, as_flag
from ....results.fits import Estimates, Fits, TermValues, problems_from_text
from ....results.truth_values import TruthValues
from ....study.language.evaluate import evaluate
from ....study.language.expression import Node, names, text
from ....study.language.functions import Array, expit
from ....study.schema import Study
from ....study.weighting import FLAGGED, UNFLAGGED, CandidateSpec, Reported
from ...plan import AnalysisPlan, Details, Method, Request, Traits
from .effects import estimate
from .weights import (
    Weighted,
    WeightedRows,
    note,
    note_blanks,
    weigh,
)

_OF_THE_DATA = ("n_treated", "n_control", "sd_")


JUDGING = {"flags", "diagnostics"}  # the keys of `weighting` that change no weight
LARGE_N = 100_000


@dataclass(frozen=True)
class Weighting(Method):
    """Inverse-probability weighting by one candidate's scores."""

    scheme: CandidateSpec

    def traits(self, engine: str) -> Traits:
        return Traits(
            kind=self.scheme.kind,
            estimator="weighted",
            large_n=LARGE_N,
            libraries=("scikit-learn", "formulaic"),
            section=("weighting", "candidates"),
            deterministic=True,
            weighted=True,
            may_be_confounded=self.scheme.kind != "oracle",
            reusable=False,
            examines_data=False,
            judging=(self.scheme.settings.model_dump(mode="json", include=JUDGING),),
        )

    def fit(self, data: Batch, request: Request) -> Fits:
        return fit_candidate(self.scheme, data, request)

    def reads(self, analysis: AnalysisPlan) -> list[Node]:
        return [*self.scheme.nodes, *self.scheme.outcomes]

    def details(self, data: Batch) -> Details:
        return candidate_details(self.scheme, data)


def candidate_of(analysis: AnalysisPlan) -> CandidateSpec:
    """How an analysis that is a propensity candidate weights."""
    assert isinstance(analysis.method, Weighting)
    return analysis.method.scheme


def fit_candidate(scheme: CandidateSpec, batch: Batch, request: Request) -> Fits:
    """One candidate's fits. What needs the weights is blank where they failed.

    Candidates that analyse the same rows of one batch compute their terms, unweighted moments and sort orders
    only once.
    """
    people = WeightedRows.of(batch)
    if batch.shared is not None:
        key = (batch.replicates.tobytes(), batch.n, request.analysis.resolved.spec.rows)
        people = batch.shared.setdefault(key, people)
    with np.errstate(all="ignore"):
        weighted = weigh(people.grouped([*scheme.nodes, *scheme.truths]), scheme)
        diagnostics = _diagnostics(weighted, scheme)
        estimates = _estimates(request.plan.study, scheme, people, weighted)
    failed, troubled = problems_from_text(weighted.failed), problems_from_text(weighted.troubled)
    fits = Fits.of(len(batch), failed, troubled, request.analysis.engine)
    fits.estimates = estimates
    fits.blank_estimates(fits.failed)
    for name, value in diagnostics.items():
        fits.reported[name] = value if name.startswith(_OF_THE_DATA) else np.where(fits.failed, np.nan, value)
    reports = _own_reports(batch, scheme, weighted, fits)
    fits.reported |= {
        name: as_flag(value) if name in scheme.flags else value for name, value in reports.items()
    }
    for name in scheme.flags if scheme.means else ():
        flagged = TruthValues.from_numbers(reports[name])
        fits.reported[f"subset.{FLAGGED}{name}"] = flagged.as_flags()
        fits.reported[f"subset.{UNFLAGGED}{name}"] = (~flagged).as_flags()
    for term in request.stage.terms:
        if isinstance(term, Reported):
            fits.terms[term] = TermValues(reports[text(term.node)][:, None])
    fits.reported["separated"] = as_flag(weighted.separated & ~fits.failed)
    return fits


def candidate_details(scheme: CandidateSpec, data: Batch) -> Details:
    """One data set's balance before weighting, the coefficients, and each row's scores and weight."""
    people, figures, per_row = WeightedRows.of(data), dict[str, float](), dict[str, Array]()
    with np.errstate(all="ignore"):
        weighted = weigh(people, scheme)
        for scores in weighted.scored:
            step, fit = scores.step, scores.fit
            unweighted = people.balance(step, scheme.settings.sd).unweighted()
            figures |= {name + step.suffix: value[0] for name, value in unweighted.items()}
            if fit and not (fit.separated[0] or fit.singular[0]):
                labels = (f"coefficient[{label}]{step.suffix}" for label in step.design or {})
                figures |= dict(zip(labels, fit.coefficients[0], strict=True))
            per_row |= {f"treatment{step.suffix}": scores.treated, f"score{step.suffix}": scores.score}
    per_row["weight"] = weighted.weights
    per_row["truncated"] = np.zeros((1, data.n)) if weighted.cut is None else weighted.cut
    per_row = {name: np.where(people.present, value, np.nan)[0] for name, value in per_row.items()}
    return Details(figures, {"row": np.arange(data.n), **per_row})


def people_of(batch: Batch, rows: Node | None) -> WeightedRows:
    """The participants of a block that `rows` selects."""
    return WeightedRows.of(batch.where(rows))


def _diagnostics(weighted: Weighted, scheme: CandidateSpec) -> Columns:
    """Each treatment's balance, overlap and mean absolute score error, and the summaries of the weights."""
    people, rule = weighted.people, scheme.settings.sd
    columns: Columns = {}
    for scores in weighted.scored:
        step, balance = scores.step, people.balance(scores.step, rule)
        figures = balance.weighted(weighted.weights) | balance.overlap(scores.score)
        if step.truth:
            error = np.vecdot(np.abs(scores.score - _true_score(people, step.truth)), people.counts)
            error /= people.counts.sum(1)
            figures["score_error"] = np.where(error < ROUNDING, 0.0, error)
        columns |= {name + step.suffix: value for name, value in figures.items()}
        for label, sd in zip(step.balance, balance.denominator.T, strict=True):
            note(weighted.troubled, ~(sd > 0), f"constant term: the {rule} SD of `{label}` is 0")
    columns["max_smd"] = np.fmax.reduce([columns[f"max_smd{step.suffix}"] for step in scheme.steps])
    columns |= weight_summaries(weighted.weights, people.counts)
    cut = weighted.cut
    columns["truncated"] = np.zeros(len(people.counts)) if cut is None else np.vecdot(cut, people.counts)
    return columns


def _true_score(people: WeightedRows, truth: Node) -> Array:
    """The generating probability, from the columns as they were before any was blanked."""
    return people.kept(("true score", truth), lambda: expit(people.raw(truth, true=True)))


def _estimates(
    study: Study, scheme: CandidateSpec, people: WeightedRows, weighted: Weighted
) -> dict[str, Estimates]:
    """The estimate, standard error and interval of each estimand that has a definition."""
    note_blanks(weighted.failed, people, ((text(node), node) for node in scheme.outcomes))
    estimates = {}
    for name in scheme.means:
        definition = study.estimands[name].definition
        assert definition
        effect = estimate(people, weighted, scheme, name, definition, study.level)
        known = np.isfinite(effect.estimate)
        reason = f"no estimate: nobody took the treatments that `{name}` sets, or it is not a finite number"
        note(weighted.troubled, ~known.all(1), reason)
        reason = f"no interval: the ratio in `{name}` is 0, as it is when an arm has no events"
        note(weighted.troubled, np.isnan(effect.low).any(1), reason)
        estimates[name] = Estimates(*(np.where(known, summary, np.nan) for summary in effect))
    return estimates


def _own_reports(batch: Batch, scheme: CandidateSpec, weighted: Weighted, fits: Fits) -> Columns:
    """The study's diagnostics, then its flags, with NaN for unknown."""
    lines = {**scheme.diagnostics, **scheme.flags}
    read, failed = names(*lines.values()), fits.failed[:, None]
    values, people = dict(batch.values), weighted.people
    for name in read & fits.reported.keys():
        values[name] = _settled(fits.reported[name])[:, None, None]
    of_rows = {"weight": weighted.weights} | {f"score{x.step.suffix}": x.score for x in weighted.scored}
    for name in read & of_rows.keys():
        values[name] = people.spread(np.where(failed, np.nan, _settled(of_rows[name])))[..., None]
    for step in scheme.steps:
        name = f"true_score{step.suffix}"
        if name in read:
            true = _true_score(people, step.truth) if step.truth else np.full(people.counts.shape, np.nan)
            values[name] = people.spread(_settled(true))[..., None]
        values.setdefault(f"score_error{step.suffix}", np.full((1, 1, 1), np.nan))
    for name, line in lines.items():
        values[name] = evaluate(line, values, batch.mask)
    return {name: np.broadcast_to(values[name][:, 0, 0], len(batch)) for name in lines}


def _settled(values: Array) -> Array:
    """Without the last digits of a fit, which would decide `weight > 20` when 1 in 20 is treated."""
    with np.errstate(all="ignore"):
        return np.where((np.abs(values) > 1e-4) & (np.abs(values) < 1e5), values.round(10), values)
