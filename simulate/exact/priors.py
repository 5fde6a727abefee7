"""What an analysis believes before its trial: the prior's effective sample size, and its claims' probability.

Fixed historical data count as part of the prior.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...models.batch import Batch
from ...models.conjugate.affine import affine
from ...models.conjugate.engine import ConjugateEngine, ConjugatePosterior
from ...models.conjugate.recognise import ConjugateModel
from ...models.engine import Seeds
from ...models.posterior import Draws, Posterior
from ...results.manifest import Record
from ...study.errors import InputError
from ...study.language.expression import Call, Name, Node, Number, calls, names, text
from ...study.language.functions import OVER_PARTICIPANTS, Array
from ...study.language.shapes import ValueShape
from ...study.program import Program
from ..data.draw import draw_line
from ..data.generate import preflight_trials
from ..data.streams import Independent
from ..plan import AnalysisPlan, ScenarioPlan
from ..rule_dependencies import term_reads
from ..trial.sufficient.cache import shared, signature
from .elir import elir

DRAWS = 40_000
MOST_VALUES = 2**22  # drawn at once
MOST_ELEMENTS = 12  # of a parameter whose effective sample sizes are listed


def prior_summaries(plan: ScenarioPlan, cell: AnalysisPlan) -> list[Record]:
    planned, constants = cell.resolved, plan.constants
    if not (program := planned.program):
        return []
    history = [each for each in program.likelihoods if not each.axes.rows]
    lines: list[Node] = [prior.distribution for prior in program.priors.values()]
    lines += [node for each in history for node in each.nodes]
    reads_trial = names(*lines) - program.priors.keys() - constants.keys()
    if reads_trial or any(calls(line, *OVER_PARTICIPANTS) for line in lines):
        return []
    key = ("priors", cell.name, plan.study.seed, signature(plan, cell, [*planned.rules], judged=False))
    return shared(key, lambda: _summaries(plan, cell, replace(program, likelihoods=history)))


def _summaries(plan: ScenarioPlan, cell: AnalysisPlan, before: Program) -> list[Record]:
    """`before` is the model without its participants."""
    planned, constants = cell.resolved, plan.constants
    batch = Batch(np.arange(1), 1, constants, frozenset(), np.ones((1, 1, 1), bool))
    seeds = Seeds((plan.study.seed or 0, "prior", cell.name))
    solved = _solved(before, cell.traits.conjugate, batch, seeds) if cell.traits.conjugate else None
    prior = solved or (None if before.likelihoods else _drawn(before, batch, seeds))
    found = list(_sample_sizes(plan, cell, solved)) if solved else []
    for term in planned.terms.values():
        if prior and term.function == "P" and term_reads(planned, term) <= constants.keys():
            values, errors = prior.probability(planned.expression(term.argument))
            labels = term.axes.labels(text(term.node))
            found += [(x, "probability", p, e) for x, p, e in zip(labels, values[0], errors[0], strict=True)]
    return [
        {"quantity": quantity, "measure": measure, "value": float(value), "error": float(error)}
        for quantity, measure, value, error in found
        if np.isfinite(value)
    ]


def _solved(program: Program, form: ConjugateModel, batch: Batch, seeds: Seeds) -> ConjugatePosterior | None:
    statements = [each for each in form.statements if not each.axes.rows]
    before = replace(form, statements=statements, counts=[each for each in form.counts if not each.axes.rows])
    posterior, info = ConjugateEngine(program, before, DRAWS).fit(batch, seeds)
    return None if info.failed else posterior


def _drawn(program: Program, batch: Batch, seeds: Seeds) -> Posterior | None:
    """None if a vague prior gives draws that the next line cannot take, such as an SD that overflows."""
    values = dict(batch.values)
    count = min(DRAWS, MOST_VALUES // sum(prior.size or 1 for prior in program.priors.values()))
    for name, prior in program.priors.items():
        line = prior.distribution
        sized = Call(line.function, line.args, (*line.keywords, ("size", Number(prior.size or 1))))
        try:
            values[name] = draw_line(name, sized, values, Independent(seeds), count, 1)
        except InputError:
            return None
    return Draws(batch, {name: values[name].swapaxes(0, 1) for name in program.priors})


def _sample_sizes(
    plan: ScenarioPlan, cell: AnalysisPlan, prior: ConjugatePosterior
) -> Iterator[tuple[str, str, float, float]]:
    """For each parameter that the participants inform directly."""
    program, form = cell.resolved.program, cell.traits.conjugate
    assert program and form
    for likelihood in (each for each in program.likelihoods if each.axes.rows):
        density = likelihood.distribution
        for name in sorted(program.parameters_in(density) & {*form.rates, *form.normal}):
            labels = ValueShape(size=program.priors[name].size).labels(name)
            if len(labels) > MOST_ELEMENTS:
                continue
            if name in form.rates:
                rates = [prior.solution.rates[slot] for slot in form.rates[name]]
                sizes = [elir(each, density.function == "exponential") for each in rates]
            else:
                means = [each.posterior for each in prior.solution.linear_form(Name(name))]
                sizes = [
                    variance * elir(mean) if variance > 0 else np.nan
                    for variance, mean in zip(
                        _variances(plan, program, form, density, name), means, strict=True
                    )
                ]
            yield from ((x, "ess", size, 0.0) for x, size in zip(labels, sizes, strict=True) if not size < 0)


def _variances(plan: ScenarioPlan, program: Program, form: ConjugateModel, density: Call, name: str) -> Array:
    """For each element, the known variance of an outcome whose mean it is added to. NaN for a slope."""
    slots, unknown = form.normal[name], np.full(len(form.normal[name]), np.nan)
    if not names(density.args[1]) <= plan.constants.keys() - {*program.priors}:
        return unknown
    batch = preflight_trials(plan)
    try:
        parts, sd = affine(density.args[0], form.normal, batch), batch.evaluate(density.args[1])
    except InputError:
        return unknown
    direct = [slot in parts and np.isin(parts[slot], (0, 1)).all() and sd.size == 1 for slot in slots]
    return np.where(np.array(direct), sd.flat[0] ** 2, np.nan)
