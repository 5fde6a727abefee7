"""From a block of trials to their rows. Every command analyses through here."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from importlib import import_module

import numpy as np

from calibrant.models.batch import Batch
from calibrant.results.columns import Columns, put, select, truth_columns
from calibrant.simulate.data.generate import as_observed
from calibrant.simulate.data.truth import truths
from calibrant.simulate.judge import Values, data_terms, stopping, verdicts
from calibrant.simulate.methods.propensity.weights import SharedRows
from calibrant.simulate.methods.sandboxed import guarded
from calibrant.simulate.plan import AnalysisPlan, ScenarioPlan
from calibrant.simulate.rule_dependencies import brought_forward
from calibrant.simulate.running.reuse import still_valid
from calibrant.study.analysis import ResolvedAnalysis
from calibrant.study.errors import placed
from calibrant.study.language.expression import Name
from calibrant.study.language.functions import Array
from calibrant.study.rules import Rule, terms_in

# From the participants so far, the positions of the trials that are still running, and the rules.
type Fit = Callable[[int, Array, Sequence[Rule]], Columns]

# For each kind of analysis, the module whose `fit(plan, cell, block, rules)` gives a block's columns.
FITTERS = {"model": "fitting", "pymc": "fitting", "python": "estimator"} | dict.fromkeys(
    ("oracle", "fitted", "limit", "stated"), "propensity.weighting"
)
_CARRIED = ("reason", "converged", "fit.borderline")


def analyse(
    plan: ScenarioPlan, names: Iterable[str], batch: Batch, earlier: Mapping[str, Columns] | None = None
) -> dict[str, Columns]:
    """The rows of each named analysis, all on the same simulated trials.

    `earlier` holds stored rows that other rules judged. Their fits are kept wherever they suffice.
    """
    cells = [plan.analyses[name] for name in names]
    true = truths(plan, batch, dict.fromkeys(name for cell in cells for name in cell.resolved.estimands))
    observed = as_observed(plan, batch)
    rows = {}
    shared: SharedRows = {}
    for cell in cells:
        columns = truth_columns(cell.resolved, true)
        if earlier and cell.name in earlier:
            kept, fits = still_valid(plan, cell, observed, earlier[cell.name])
            put(columns, len(batch), kept, fits)
            if len(stale := np.setdiff1d(np.arange(len(batch)), kept)):
                put(columns, len(batch), stale, follow(plan, cell, observed.take(stale), shared))
        else:
            columns |= follow(plan, cell, observed, shared)
        columns |= parameter_terms(cell.resolved, batch)
        rows[cell.name] = columns | verdicts(cell.resolved, columns, plan.resolved.scope.constants, batch.n)
    return rows


def parameter_terms(planned: ResolvedAnalysis, batch: Batch) -> Columns:
    """The drawn parameters that rules read. They are known wherever a trial stops."""
    return data_terms((term for term in planned.terms.values() if isinstance(term.node, Name)), batch)


def follow(plan: ScenarioPlan, cell: AnalysisPlan, batch: Batch, shared: SharedRows | None = None) -> Columns:
    """Take each trial through its looks to its last fit."""

    def fit(at: int, running: Array, rules: Sequence[Rule]) -> Columns:
        so_far = batch.head(at)
        still_running = so_far.take(running) if len(running) < len(batch) else so_far
        return fit_once(plan, cell, still_running, rules, shared)

    return course(cell.resolved, plan.resolved.scope.constants, len(batch), batch.n, fit)


def stages(planned: ResolvedAnalysis, n: int) -> list[tuple[int, list[Rule]]]:
    """The participants at each look and at the end, with the rules whose terms a fit there must supply."""
    listed = [(look.at, [*look.rules, *brought_forward(planned, look)]) for look in planned.looks]
    listed.append((n, [*planned.decisions.values()]))
    return [(at, [*rules, *planned.subsets.values()]) for at, rules in listed]


def course(planned: ResolvedAnalysis, constants: Values, count: int, n: int, fit: Fit) -> Columns:
    """The last fit of each of `count` trials, where `fit` gives those of the trials that are still running.

    With looks, `fit.stop` numbers the rule that stopped the trial, counting through the looks in order.
    It is one past the last for a trial that ran to its end, and NaN where the course is unknown.
    """
    *interim, (_, final) = stages(planned, n)
    running, stop, passed = np.arange(count), np.full(count, np.nan), 0
    if not planned.looks:
        return fit(n, running, final)
    columns: Columns = {}
    for look, (at, rules) in zip(planned.looks, interim, strict=True):
        first = stopping(look.rules, fits := fit(at, running, rules), constants)
        _fail_undecided(fits, np.isnan(first))
        _keep_trouble(columns, running, fits, at)
        going = first == len(look.rules)
        stop[running] = passed + first
        passed += len(look.rules)
        put(columns, count, running, {name: fits[name] for name in _CARRIED if name in fits})
        put(columns, count, running[~going], select(fits, ~going))
        if not len(running := running[going]):
            break
    else:
        _keep_trouble(columns, running, fits := fit(n, running, final), n)
        put(columns, count, running, fits)
    columns["sample_size"][np.isnan(stop)] = np.nan
    return columns | {"fit.stop": stop}


def fit_once(
    plan: ScenarioPlan,
    cell: AnalysisPlan,
    batch: Batch,
    rules: Sequence[Rule],
    shared: SharedRows | None = None,
) -> Columns:
    """One fit of each trial as it stands, with the terms that `rules` read."""
    fitter = import_module(f"calibrant.simulate.{FITTERS[cell.kind]}").fit
    with placed("analyses", cell.name):
        analysed = batch.where(cell.resolved.spec.rows)
        if cell.scheme:  # the candidates of one block share what they compute from its rows
            fitter = partial(fitter, shared=shared)
        if cell.code or cell.resolved.spec.time_limit:
            fitter = partial(guarded, fitter)
        columns: Columns = fitter(plan, cell, analysed, rules)
        for name, axes in cell.resolved.estimands.items():
            for label in axes.labels(name):
                columns.setdefault(f"{label}.estimate", np.full(len(batch), np.nan))
        columns["sample_size"] = np.full(len(batch), float(batch.n))
        return columns | data_terms(terms_in(rules), analysed)


def _fail_undecided(fits: Columns, unknown: Array) -> None:
    """Where a rule cannot be judged, the trial's stop is not known, and so neither is its estimate."""
    if (undecided := unknown & (fits["failed"] == 0)).any():
        fits["reason"][undecided] = "no decision: a stopping rule reads a value that does not exist"
        fits["failed"][undecided], fits["converged"][undecided] = 1, 0
        for name in [name for name in fits if name.endswith((".estimate", ".se", ".low", ".high"))]:
            fits[name] = np.where(undecided, np.nan, fits[name])


def _keep_trouble(earlier: Columns, positions: Array, fits: Columns, at: int) -> None:
    """A trial's row tells of trouble at any of its looks, not only at the last."""
    for position in np.flatnonzero(fits["reason"] != ""):
        fits["reason"][position] += f" (at {at} participants)"
    if earlier:
        outweighs = (fits["failed"] == 0) & (earlier["converged"][positions] == 0)
        fits["reason"] = np.where(
            outweighs | (fits["reason"] == ""), earlier["reason"][positions], fits["reason"]
        )
        fits["converged"] = np.minimum(fits["converged"], earlier["converged"][positions])
    if "fit.borderline" in earlier and "fit.borderline" in fits:
        fits["fit.borderline"] = np.maximum(fits["fit.borderline"], earlier["fit.borderline"][positions])
