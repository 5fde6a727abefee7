"""What an analysis believes before its trial: the prior's effective sample size, and its claims' probability.

Fixed historical data count as part of the prior. A conjugate prior is worked out exactly. Any other is drawn
from, line by line, unless it has historical data, which would need a sampler.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...models.batch import Batch
from ...models.conjugate.affine import affine
from ...models.conjugate.elir import elir
from ...models.conjugate.engine import ConjugateEngine, ConjugatePosterior
from ...models.conjugate.recognise import EVENT_TIMES, ConjugateModel
from ...models.engine import Seeds
from ...models.posterior import Draws, Posterior
from ...results.records import PriorSummary
from ...study.errors import InputError
from ...study.language.expression import Call, Name, Node, Number, calls, names, text
from ...study.language.functions import OVER_PARTICIPANTS, Array
from ...study.language.shapes import ValueShape
from ...study.program import Program
from ..data.draw import draw_line
from ..data.generate import as_observed, preflight_trials
from ..data.streams import Independent
from ..methods.weighted import with_candidate
from ..plan import AnalysisPlan, ScenarioPlan
from ..rule_dependencies import term_reads
from ..trial.sufficient.cache import shared, signature

DRAWS = 40_000  # which leave a probability with a standard error of at most 0.0025
MOST_VALUES = 2**22  # drawn at once
MOST_ELEMENTS = 12  # of a parameter whose effective sample sizes are listed


def prior_summaries(plan: ScenarioPlan, analysis: AnalysisPlan) -> list[PriorSummary]:
    """Return the summaries of a `model:`'s prior. There are none if the prior reads the trial."""
    program = analysis.resolved.program
    if not program:
        return []
    history = [likelihood for likelihood in program.likelihoods if not likelihood.axes.rows]
    lines: list[Node] = [prior.distribution for prior in program.priors.values()]
    lines += [node for likelihood in history for node in likelihood.nodes]
    read_from_trial = names(*lines) - program.priors.keys() - plan.constants.keys()
    if read_from_trial or any(calls(line, *OVER_PARTICIPANTS) for line in lines):
        return []

    before_trial = replace(program, likelihoods=history)
    nobody = Batch(np.arange(1), 1, plan.constants, frozenset(), np.ones((1, 1, 1), bool))
    seeds = Seeds((plan.study.seed or 0, "prior", analysis.name))
    model = analysis.traits.conjugate

    def solve() -> ConjugatePosterior | None:
        return _conjugate_prior(before_trial, model, nobody, seeds) if model else None

    def sample_sizes() -> list[PriorSummary]:
        prior = solve()
        return list(_sample_sizes(plan, analysis, prior)) if prior else []

    def probabilities() -> list[PriorSummary]:
        prior = solve() or (None if history else _drawn_prior(before_trial, nobody, seeds))
        return list(_probabilities(plan, analysis, prior)) if prior else []

    key = (
        analysis.name,
        plan.study.seed,
        signature(plan, analysis, [*analysis.resolved.rules], judged=False),
    )
    # A sample size can depend on the values in a supplied column, which no signature holds.
    sizes = sample_sizes() if plan.supplied.axes else shared(("prior sizes", key), sample_sizes)
    return sizes + shared(("prior probabilities", key), probabilities)


def _conjugate_prior(
    program: Program, model: ConjugateModel, nobody: Batch, seeds: Seeds
) -> ConjugatePosterior | None:
    """Return the posterior given the historical data alone."""
    before_trial = replace(
        model,
        statements=[factor for factor in model.statements if not factor.axes.rows],
        counts=[factor for factor in model.counts if not factor.axes.rows],
    )
    posterior, info = ConjugateEngine(program, before_trial, DRAWS).fit(nobody, seeds)
    return None if info.failed else posterior


def _drawn_prior(program: Program, nobody: Batch, seeds: Seeds) -> Posterior | None:
    """Draw each parameter given those before it.

    It is None if a vague prior gives draws that the next line cannot take, such as an SD that overflows.
    """
    values = dict(nobody.values)
    count = min(DRAWS, MOST_VALUES // sum(prior.size or 1 for prior in program.priors.values()))
    for name, prior in program.priors.items():
        line = prior.distribution
        sized = Call(line.function, line.args, (*line.keywords, ("size", Number(prior.size or 1))))
        try:
            values[name] = draw_line(name, sized, values, Independent(seeds), count, 1)
        except InputError:
            return None
    return Draws(nobody, {name: values[name].swapaxes(0, 1) for name in program.priors})


def _probabilities(plan: ScenarioPlan, analysis: AnalysisPlan, prior: Posterior) -> Iterator[PriorSummary]:
    """Give the prior probability of each `P(...)` in the rules that does not read the trial."""
    resolved = analysis.resolved
    for term in resolved.terms.values():
        if term.function != "P" or not term_reads(resolved, term) <= plan.constants.keys():
            continue
        (values,), (errors,) = prior.probability(resolved.expression(term.argument))
        for label, value, error in zip(term.axes.labels(text(term.node)), values, errors, strict=True):
            if np.isfinite(value):
                yield PriorSummary(
                    quantity=label, measure="probability", value=float(value), error=float(error)
                )


def _sample_sizes(
    plan: ScenarioPlan, analysis: AnalysisPlan, prior: ConjugatePosterior
) -> Iterator[PriorSummary]:
    """Give the ELIR of each parameter that the participants inform directly, if it is finite and not
    negative.

    That of a normal mean is in outcomes of variance 1, so it is multiplied by the outcome's variance.
    """
    program, model = analysis.resolved.program, analysis.traits.conjugate
    assert program and model
    for density in (likelihood.distribution for likelihood in program.likelihoods if likelihood.axes.rows):
        for name in sorted(program.parameters_in(density) & {*model.rates, *model.normal}):
            labels = ValueShape(size=program.priors[name].size).labels(name)
            if len(labels) > MOST_ELEMENTS:
                continue
            if name in model.rates:
                per_event = density.function in EVENT_TIMES
                sizes = [elir(prior.solution.rates[slot], per_event) for slot in model.rates[name]]
            else:
                variances = _outcome_variances(plan, analysis, density, name)
                sizes = [
                    variance * elir(mean.posterior) if variance > 0 else np.nan
                    for variance, mean in zip(variances, prior.solution.linear_form(Name(name)), strict=True)
                ]
            for label, size in zip(labels, sizes, strict=True):
                if 0 <= size < np.inf:
                    yield PriorSummary(quantity=label, measure="ess", value=float(size), error=0.0)


def _outcome_variances(plan: ScenarioPlan, analysis: AnalysisPlan, density: Call, name: str) -> Array:
    """Return, for each element of a parameter, the known variance of an outcome whose mean it is added to.

    It is NaN for a slope, whose coefficient is not always 0 or 1, and where there is no one known variance.
    """
    program, model = analysis.resolved.program, analysis.traits.conjugate
    assert program and model
    mean, sd = density.args
    variances = np.full(len(model.normal[name]), np.nan)
    if not names(sd) <= plan.constants.keys() - program.priors.keys():
        return variances
    trials = with_candidate(plan, analysis, as_observed(plan, preflight_trials(plan)))
    try:
        coefficients, sds = affine(mean, model.normal, trials), trials.evaluate(sd)
    except InputError:
        return variances
    for element, slot in enumerate(model.normal[name]):
        if sds.size == 1 and slot in coefficients and np.isin(coefficients[slot], (0, 1)).all():
            variances[element] = sds.item() ** 2
    return variances
