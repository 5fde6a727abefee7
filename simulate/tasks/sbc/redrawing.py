"""A study's trials with their outcomes drawn anew from an analysis's own prior and likelihood."""

from dataclasses import dataclass, replace

import numpy as np

from ....models.batch import Batch
from ....models.conjugate.recognise import ConjugateModel, recognise
from ....models.engine import Seeds
from ....study.errors import mistake
from ....study.language.evaluate import evaluate
from ....study.language.functions import Array
from ....study.language.shapes import ValueShape
from ...isolation.child import DEFAULT_LIMIT, Lost, child
from ...methods.bayesian import Bayesian
from ...plan import AnalysisPlan, ScenarioPlan
from .prior_trials import TRUE, PriorTrials
from .pymc_trials import pymc_trial


@dataclass(frozen=True)
class Redrawn:
    """Trials from the prior, the analysis that fits them, and the quantities whose true values they hold."""

    analysis: AnalysisPlan
    trials: Batch
    quantities: dict[str, ValueShape]


def redraw(plan: ScenarioPlan, analysis: AnalysisPlan, trials: Batch) -> Redrawn:
    """Draw each trial's parameters and outcomes. A model that generates no data raises an `InputError`.

    The trials' mask marks who is analysed. It stays as it is, whatever `rows:` would make of the new
    outcomes.
    """
    spec = analysis.resolved.spec.model_copy(update={"rows": None})
    seeds = plan.fit_seeds(analysis).child("prior")
    analysis = replace(analysis, resolved=replace(analysis.resolved, spec=spec, fitted_rows=None))
    if analysis.resolved.program:
        return _from_lines(analysis, trials, seeds)
    return _from_function(analysis, trials, seeds)


def _from_lines(analysis: AnalysisPlan, trials: Batch, seeds: Seeds) -> Redrawn:
    """Draw from a `model:`. The quantities are its parameters, and the estimands that depend on any."""
    resolved, program = analysis.resolved, analysis.resolved.program
    assert program
    quantities = {name: ValueShape(size=prior.size) for name, prior in program.priors.items()}
    for name, shape in resolved.estimands.items():
        if program.parameters_in(resolved.expression(name)):
            quantities[name] = shape

    source, draws = PriorTrials(program, trials), []
    for position, replicate in enumerate(trials.replicates):
        trial = trials.take([position])
        outcomes, parameters = source.draw(trial, seeds.child(replicate))
        values = {**trial.values, **outcomes, **parameters}
        truths = {TRUE + name: evaluate(resolved.expression(name), values, trial.mask) for name in quantities}
        draws.append(outcomes | truths)

    conjugate = recognise(source.program) if analysis.traits.conjugate else None
    assert conjugate is None or isinstance(conjugate, ConjugateModel)  # only the outcomes' names differ
    method = Bayesian(resolved.spec.estimator, conjugate)
    analysis = replace(analysis, resolved=replace(resolved, program=source.program), method=method)
    trials = replace(trials, columns=trials.columns | source.columns)
    return Redrawn(analysis, _with_draws(trials, draws), quantities)


def _from_function(analysis: AnalysisPlan, trials: Batch, seeds: Seeds) -> Redrawn:
    """Draw from a user's PyMC model, in a child process. The quantities are its parameters and estimands."""
    draws = []
    for position, replicate in enumerate(trials.replicates):
        arguments = list(analysis.resolved.estimands), trials.take([position]), seeds.integer(replicate)
        draw = child().call(pymc_trial, [analysis.traits.code], arguments, DEFAULT_LIMIT)
        if isinstance(draw, Lost):
            raise mistake(str(draw.problem("drawing from the model", DEFAULT_LIMIT)))
        draws.append(draw)

    shapes = [{name: values.shape for name, values in draw.items()} for draw in draws]
    if any(other != shapes[0] for other in shapes):
        raise mistake("the model's parameters or outcomes are not the same in every trial")
    quantities = {}
    for name, (*_, size) in shapes[0].items():
        if name not in trials.columns:
            quantities[name.removeprefix(TRUE)] = ValueShape(size=size if size > 1 else None)
    return Redrawn(analysis, _with_draws(trials, draws), quantities)


def _with_draws(trials: Batch, draws: list[dict[str, Array]]) -> Batch:
    """The batch with each trial's drawn values in place of, or beside, those that it had."""
    drawn = {name: np.concatenate([draw[name] for draw in draws]) for name in draws[0]}
    return replace(trials, values={**trials.values, **drawn})
