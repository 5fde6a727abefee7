"""Simulation-based calibration: where each true value falls in its posterior, in trials from the prior."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ....models.batch import Batch
from ....models.conjugate.recognise import recognise
from ....models.engine import Seeds
from ....results.columns import Columns
from ....study.errors import InputError, mistake
from ....study.language.evaluate import evaluate
from ....study.language.expression import Call, Name, Number, names
from ....study.language.functions import Array
from ....study.language.shapes import ValueShape
from ....study.rules import Rule, Term
from ...data.generate import as_observed, blocks, first_replicates
from ...data.truth import ancestors
from ...isolation.child import DEFAULT_LIMIT, Lost, child
from ...methods.bayesian import Bayesian
from ...methods.fitting import fit_whole
from ...plan import AnalysisPlan, ScenarioPlan
from ...preflight.audit import audit
from .prior_trials import PriorTrials
from .pymc_trials import pymc_trial

# The cell that fits them, each trial's new values, the names of all columns, and the quantities to rank.
type Redrawn = tuple[AnalysisPlan, list[dict[str, Array]], frozenset[str], dict[str, ValueShape]]

THINNED = 99  # a sampled posterior is ranked as this many independent draws would rank it
TRIED = 4  # trials drawn to see whether a model can generate data


def distinct(plans: Sequence[ScenarioPlan]) -> Iterator[tuple[ScenarioPlan, str]]:
    """Each Bayesian analysis, in the first of any scenarios that differ only in their outcomes."""
    seen = set()
    for plan in plans:
        for name, cell in plan.analyses.items():
            if cell.traits.has_posterior and (key := (name, repr(_design(plan, cell)))) not in seen:
                seen.add(key)
                yield plan, name


def settle(plan: ScenarioPlan, name: str) -> AnalysisPlan | str:
    """The cell with the engine that a run would give it, or the reason why it cannot be tested."""
    cell = plan.analyses[name]
    first = _analysed(plan, cell, first_replicates(plan, TRIED))
    try:
        _redrawn(plan, cell, first)
    except InputError as error:
        return error.problems[0].cause
    return audit(plan, name)[0] if cell.traits.needs_audit else cell


def ranks(plan: ScenarioPlan, name: str, start: int, stop: int) -> Columns | str:
    """For these replicates, how each fit went, and each quantity's `.truth`, `.probability` and `.rank`.

    The answer is a reason instead if one of them shows that the model cannot generate its data.
    """
    parts = []
    for trials in blocks(plan, start, stop):
        cell = plan.analyses[name]
        analysed = _analysed(plan, cell, trials)
        try:
            cell, batch, quantities = _redrawn(plan, cell, analysed)
        except InputError as error:
            return error.problems[0].cause
        parts.append(_ranked(plan, cell, batch, quantities))
    return {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}


def _ranked(
    plan: ScenarioPlan, cell: AnalysisPlan, batch: Batch, quantities: dict[str, ValueShape]
) -> Columns:
    terms = {
        f"{name} {sign}": Term(Call("P", (Call(sign, (Name(name), Name(f"true {name}"))),)), axes)
        for name, axes in quantities.items()
        for sign in ("<", "<=")
    }
    fits = fit_whole(plan, cell, batch, [Rule("ranks", Number(1), terms, ValueShape())]).columns({})
    blank, seeds = np.full(len(batch), np.nan), plan.fit_seeds(cell).child("ranks")
    columns = {"replicate": batch.replicates, **{x: fits[x] for x in ("failed", "converged", "reason")}}
    for name, axes in quantities.items():
        below, up_to = terms[f"{name} <"].columns, terms[f"{name} <="].columns
        for i, label in enumerate(axes.labels(name)):
            chances = (fits.get(x, blank) for x in (below[i], up_to[i], f"{below[i]}.error"))
            generators = (seeds.generator(label, replicate) for replicate in batch.replicates)
            columns[f"{label}.truth"] = batch.per_replicate(Name(f"true {name}"))[:, i]
            columns[f"{label}.probability"] = fits.get(below[i], blank)
            columns[f"{label}.rank"] = np.array([*map(_rank, generators, *chances)])
    return columns


def _rank(rng: np.random.Generator, below: float, up_to: float, error: float) -> float:
    """Uniform under a right posterior, even with ties, and with a truth that lies beyond every draw."""
    chance = np.clip(below + rng.random() * (up_to - below), 0, 1)
    if np.isnan(chance) or not error:
        return float(chance)
    return float(rng.binomial(THINNED, chance) + rng.random()) / (THINNED + 1)


def _analysed(plan: ScenarioPlan, cell: AnalysisPlan, trials: Batch) -> Batch:
    return as_observed(plan, trials).where(cell.resolved.spec.rows)


def _redrawn(
    plan: ScenarioPlan, cell: AnalysisPlan, trials: Batch
) -> tuple[AnalysisPlan, Batch, dict[str, ValueShape]]:
    """The cell to fit, trials from its prior, and the quantities that those hold as `true NAME`."""
    redraw = _from_lines if cell.resolved.program else _from_function
    cell, made, columns, quantities = redraw(cell, trials, plan.fit_seeds(cell).child("prior"))
    values = {name: np.concatenate([each[name] for each in made]) for name in made[0]}
    spec = cell.resolved.spec.model_copy(update={"rows": None})  # the mask is that of the study's trial
    batch = replace(trials, values={**trials.values, **values}, columns=columns)
    return replace(cell, resolved=replace(cell.resolved, spec=spec)), batch, quantities


def _from_lines(cell: AnalysisPlan, trials: Batch, seeds: Seeds) -> Redrawn:
    """The quantities are the parameters, and the estimands that depend on any."""
    planned, program = cell.resolved, cell.resolved.program
    assert program
    quantities = {name: ValueShape(size=prior.size) for name, prior in program.priors.items()}
    quantities |= {
        x: its for x, its in planned.estimands.items() if program.parameters_in(planned.expression(x))
    }
    source, made = PriorTrials(program, trials), []
    for position, replicate in enumerate(trials.replicates):
        one = trials.take([position])
        outcomes, parameters = source.draw(one, seeds.child(replicate))
        values = {**one.values, **outcomes, **parameters}
        made.append(
            outcomes | {f"true {x}": evaluate(planned.expression(x), values, one.mask) for x in quantities}
        )
    form = cell.traits.conjugate and recognise(source.program)
    assert not isinstance(form, str)
    cell = replace(
        cell, resolved=replace(planned, program=source.program), method=Bayesian(planned.spec.estimator, form)
    )
    return cell, made, trials.columns | source.columns, quantities


def _from_function(cell: AnalysisPlan, trials: Batch, seeds: Seeds) -> Redrawn:
    made = []
    for position, replicate in enumerate(trials.replicates):
        arguments = [*cell.resolved.estimands], trials.take([position]), seeds.integer(replicate)
        if isinstance(found := child().call(pymc_trial, [cell.traits.code], arguments, DEFAULT_LIMIT), Lost):
            raise mistake(str(found.problem("drawing from the model", DEFAULT_LIMIT)))
        made.append(found)
    shapes = [{name: x.shape for name, x in each.items()} for each in made]
    if any(each != shapes[0] for each in shapes):
        raise mistake("the model's parameters or outcomes are not the same in every trial")
    sizes = {name.removeprefix("true "): x[-1] for name, x in shapes[0].items() if name not in trials.columns}
    quantities = {name: ValueShape(size=size if size > 1 else None) for name, size in sizes.items()}
    return cell, made, trials.columns, quantities


def _design(plan: ScenarioPlan, cell: AnalysisPlan) -> list[object]:
    """The scenario's values that bear on the priors, the covariates, the censoring or who is analysed."""
    if not (program := cell.resolved.program):
        return [plan.resolved.n]
    nodes = [*(prior.distribution for prior in program.priors.values()), cell.resolved.spec.rows]
    nodes += [cell.resolved.expression(name) for name in cell.resolved.estimands]
    for line in program.likelihoods:
        nodes += [line.distribution, line.weight, line.event, line.event and line.observed]
    read = names(*nodes) - program.priors.keys()
    read = ancestors(plan, read | names(*(plan.study.missing.get(name) for name in read)) | {"n"})
    values = plan.resolved.scenario.values
    return [(name, values[name]) for name in sorted(values) if name in read or plan.supplied.generator]
