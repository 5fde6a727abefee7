"""Bayesian fits of a block: the first engine, then more effort for the fits that need it."""

from collections.abc import Iterable, Sequence

import numpy as np

from calibrant.models.batch import Batch
from calibrant.models.posterior import Posterior
from calibrant.models.validity import invalid_data_reasons, without_unanalysed
from calibrant.results.columns import Columns, as_flag, outcomes, put, select, spread
from calibrant.simulate.judge import borderline, data_terms, error_column
from calibrant.simulate.methods.engines import ENGINES, engine_for
from calibrant.simulate.methods.python_estimator import data_means
from calibrant.simulate.plan import AnalysisPlan, ScenarioPlan
from calibrant.simulate.rule_dependencies import predictions
from calibrant.study.analysis import ResolvedAnalysis
from calibrant.study.language.functions import Array
from calibrant.study.rules import Rule, Term, terms_in
from calibrant.study.schema import Study


def fit(plan: ScenarioPlan, cell: AnalysisPlan, batch: Batch, rules: Sequence[Rule]) -> Columns:
    """Fit every data set that the model can describe. The others are failed fits, each with its reason."""
    program, count = cell.resolved.program, len(batch)
    failed = invalid_data_reasons(program, batch := without_unanalysed(program, batch)) if program else {}
    if not failed:
        columns = _climb(plan, cell, batch, rules, cell.engine)
    else:
        columns = outcomes(count, failed)
        if len(valid := np.flatnonzero(columns["failed"] == 0)):
            put(columns, count, valid, _climb(plan, cell, batch.take(valid), rules, cell.engine))
    if cell.engine != "conjugate":
        columns |= data_means(batch, [x for x in plan.resolved.columns if not program or x in program.inputs])
    return columns


def _climb(
    plan: ScenarioPlan, cell: AnalysisPlan, batch: Batch, rules: Sequence[Rule], engine: str, effort: int = 0
) -> Columns:
    """Fit at this effort; then again, with more draws if a rule is in doubt or with NUTS if a check fails."""
    columns = attempt(plan, cell, batch, rules, engine, effort)
    if engine == "conjugate" and not any(x.any() for name, x in columns.items() if name.endswith(".error")):
        return columns

    def again(which: Array, engine: str, effort: int) -> None:
        if len(positions := np.flatnonzero(which)):
            before = select(columns, positions)
            after = _climb(plan, cell, batch.take(positions), rules, engine, effort)
            after["fit.attempts"] = after["fit.attempts"] + before["fit.attempts"]
            if effort:
                after["fit.refined"] = np.ones(len(positions), np.int8)
            noted = before["reason"] if effort else "escalated to NUTS: " + before["reason"]
            after["reason"] = np.where(after["reason"] == "", noted, after["reason"])
            put(columns, len(batch), positions, after)

    planned = cell.resolved
    known, constants = columns | data_terms(terms_in(rules), batch), plan.resolved.scope.constants
    doubtful = borderline(planned, rules, known, constants)
    columns["fit.borderline"] = as_flag(doubtful)
    if predicted := predictions(planned, terms_in(rules)):  # these have had all the futures that they get
        settled = {error_column(name): np.zeros(len(batch)) for term in predicted for name in term.columns}
        doubtful = borderline(planned, rules, known | settled, constants)
    sound, fitted = columns["converged"] == 1, columns["failed"] == 0
    if cell.escalates and effort + 1 < len(ENGINES[engine].efforts) and not planned.spec.sampler:
        again(doubtful & sound, engine, effort + 1)
    if cell.escalates and ENGINES[engine].needs_audit:
        again(fitted & ~sound, "nuts", 0)
    return columns


def attempt(
    plan: ScenarioPlan, cell: AnalysisPlan, batch: Batch, rules: Sequence[Rule], engine: str, effort: int = 0
) -> Columns:
    """One engine's answers at one effort, with no second try."""
    terms = terms_in(rules)
    seeds = plan.fit_seeds(cell).child(batch.n, engine, effort)
    at_once = max(ENGINES[engine].at_once // ENGINES[engine].efforts[effort], 1)
    columns: Columns = {}
    for start in range(0, len(batch), at_once):
        part = batch.take(slice(start, start + at_once))
        posterior, info = engine_for(cell, engine, effort).fit(part, seeds)
        found = outcomes(len(part), info.failed, info.unconverged) | summarise_posterior(
            plan.study, cell.resolved, posterior, terms
        )
        found |= _predictive_terms(plan, cell, part, terms)
        for position, note in info.notes.items():
            found["reason"][position] = found["reason"][position] or note
        _blank_failures(found, cell.resolved)
        found |= {"fit.engine": np.full(len(part), engine, object), "fit.attempts": np.ones(len(part))}
        found |= {f"fit.{name}": value for name, value in info.diagnostics.items()}
        if len(part) == len(batch):
            return found
        put(columns, len(batch), np.arange(start, start + len(part)), found)
    return columns


def summarise_posterior(
    study: Study, planned: ResolvedAnalysis, posterior: Posterior, terms: Iterable[Term]
) -> Columns:
    """The summaries of each estimand, and each posterior probability among `terms`."""
    tail, median = (1 - study.level) / 2, planned.spec.estimator == "median"
    columns: Columns = {}
    for name, axes in planned.estimands.items():
        found = posterior.describe(planned.expression(name), [tail, 1 - tail, 0.5][: 2 + median])
        summaries = {
            "estimate": found.quantiles[2] if median else found.mean,
            "se": found.sd,
            "low": found.quantiles[0],
            "high": found.quantiles[1],
            "error": found.error,
            "unreliable": as_flag(found.unreliable),
        }
        for summary, value in summaries.items():
            columns |= spread(axes.labels(name), value, f".{summary}")
    for term in terms:
        if term.function == "P":
            probability, error = posterior.probability(planned.expression(term.argument))
            columns |= spread(term.columns, probability) | spread(term.columns, error, ".error")
    return columns


def _predictive_terms(plan: ScenarioPlan, cell: AnalysisPlan, batch: Batch, terms: Iterable[Term]) -> Columns:
    columns: Columns = {}
    for term, decision in predictions(cell.resolved, terms).items():
        from calibrant.simulate.trial.predictive import predictive

        probability, error = predictive(plan, cell, batch, decision)
        columns |= spread(term.columns, probability) | spread(term.columns, error, ".error")
    return columns


def _blank_failures(columns: Columns, planned: ResolvedAnalysis) -> None:
    """A failed fit has no numbers, and a fit whose interval is not a number has failed."""
    for label in planned.labels:
        for position in np.flatnonzero(np.isnan(columns[f"{label}.low"]) & (columns["converged"] == 1)):
            columns["reason"][position] = f"no estimate: `{label}` is not a number for some parameter values"
            columns["failed"][position], columns["converged"][position] = 1, 0
    if (failed := columns["failed"] == 1).any():
        for name in [name for name in columns if "." in name]:
            columns[name] = np.where(
                failed, np.nan if columns[name].dtype.kind == "f" else np.int8(-1), columns[name]
            )
