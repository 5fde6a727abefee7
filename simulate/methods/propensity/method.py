"""A propensity candidate as an analysis: its weights, diagnostics, flags and estimates for a block."""

from collections.abc import Sequence

import numpy as np

from calibrant.diagnostics.balance import ROUNDING, weight_summaries
from calibrant.models.batch import Batch
from calibrant.results.columns import Columns, as_flag, outcomes, spread
from calibrant.simulate.methods.propensity.effects import estimate
from calibrant.simulate.methods.propensity.weights import (
    SharedRows,
    Weighted,
    WeightedRows,
    note,
    note_blanks,
    weigh,
)
from calibrant.simulate.plan import AnalysisPlan, ScenarioPlan
from calibrant.study.language.evaluate import evaluate
from calibrant.study.language.expression import Node, names, text
from calibrant.study.language.functions import Array, expit
from calibrant.study.rules import Rule, terms_in
from calibrant.study.weighting import FLAGGED, UNFLAGGED, CandidateSpec, Reported

_OF_THE_DATA = ("n_treated", "n_control", "sd_")


def fit(
    plan: ScenarioPlan,
    cell: AnalysisPlan,
    batch: Batch,
    rules: Sequence[Rule],
    shared: SharedRows | None = None,
) -> Columns:
    """One candidate's columns. What needs the weights is blank where they failed.

    Candidates that analyse the same trials pass the same `shared`, and then compute their terms, unweighted
    moments and sort orders only once.
    """
    scheme = cell.candidate
    people = WeightedRows.of(batch)
    if shared is not None:
        people = shared.setdefault((batch.replicates.tobytes(), batch.n, cell.resolved.spec.rows), people)
    with np.errstate(all="ignore"):
        weighted = weigh(people.grouped([*scheme.nodes, *scheme.truths]), scheme)
        diagnostics = _diagnostics(weighted, scheme)
        estimates = _estimates(plan, cell, people, weighted)
    reasons = {position: str(failure) for position, failure in weighted.failed.items()}
    columns = outcomes(len(batch), reasons, weighted.troubled)
    failed = columns["failed"] == 1
    for name, value in (estimates | diagnostics).items():
        columns[name] = value if name.startswith(_OF_THE_DATA) else np.where(failed, np.nan, value)
    reports = _own_reports(batch, scheme, weighted, columns)
    columns |= {name: as_flag(value) if name in scheme.flags else value for name, value in reports.items()}
    for name in scheme.flags if scheme.means else ():
        unflagged = np.where(np.isnan(reports[name]), np.nan, reports[name] == 0)
        columns[f"subset.{FLAGGED}{name}"] = as_flag(reports[name])
        columns[f"subset.{UNFLAGGED}{name}"] = as_flag(unflagged)
    for term in terms_in(rules):
        if isinstance(term, Reported):
            columns[term.columns[0]] = reports[text(term.node)]
    columns["separated"] = as_flag(weighted.separated & ~failed)
    return columns | {"fit.engine": np.full(len(batch), cell.engine, object)}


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


def _estimates(plan: ScenarioPlan, cell: AnalysisPlan, people: WeightedRows, weighted: Weighted) -> Columns:
    """The estimate, standard error and interval of each estimand that has a definition."""
    scheme = cell.candidate
    note_blanks(weighted.failed, people, ((text(node), node) for node in scheme.outcomes))
    columns: Columns = {}
    for name in scheme.means:
        definition = plan.study.estimands[name].definition
        assert definition
        effect = estimate(people, weighted, scheme, name, definition, plan.study.level)
        known = np.isfinite(effect.estimate)
        reason = f"no estimate: nobody took the treatments that `{name}` sets, or it is not a finite number"
        note(weighted.troubled, ~known.all(1), reason)
        reason = f"no interval: the ratio in `{name}` is 0, as it is when an arm has no events"
        note(weighted.troubled, np.isnan(effect.low).any(1), reason)
        labels = cell.resolved.estimands[name].labels(name)
        for summary, value in effect._asdict().items():
            columns |= spread(labels, np.where(known, value, np.nan), f".{summary}")
    return columns


def _own_reports(batch: Batch, scheme: CandidateSpec, weighted: Weighted, columns: Columns) -> Columns:
    """The study's diagnostics, then its flags, with NaN for unknown."""
    lines = {**scheme.diagnostics, **scheme.flags}
    read, failed = names(*lines.values()), columns["failed"][:, None] == 1
    values, people = dict(batch.values), weighted.people
    for name in read & columns.keys() - {"reason", "failed", "converged"}:
        values[name] = _settled(columns[name])[:, None, None]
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
