"""Simulation-based calibration of a study: which models can be tested, and the ranks of each."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ....models.batch import Batch
from ....study.errors import InputError, Problem, mistake
from ....study.language.expression import names
from ...data.generate import as_observed, blocks, first_replicates
from ...data.truth import ancestors
from ...methods.engines import ENGINES
from ...methods.weighted import with_candidate
from ...plan import AnalysisPlan, ScenarioPlan
from ...preflight.audit import audit
from ...running.pool import Job, Pool
from .ranks import Ranks, rank_truths
from .redrawing import Redrawn, redraw

TRIED = 4  # trials drawn to see whether a model can generate data
MOST_PER_JOB = 500  # replicates


class Subject(NamedTuple):
    """An analysis that is calibrated, and the scenario whose covariates it is given."""

    scenario: str
    analysis: str


@dataclass(frozen=True)
class Untestable:
    """A model that describes no way to generate its data."""

    reason: str


@dataclass(frozen=True)
class Ranked:
    """A model's ranks, and the engine that computed its posteriors."""

    engine: str
    ranks: Ranks


def settle_engines(plans: Sequence[ScenarioPlan], pool: Pool) -> dict[Subject, ScenarioPlan | Untestable]:
    """For each model to test, a plan of that analysis alone, with the engine that a run would give it."""
    distinct = _distinct(plans)
    if not distinct:
        raise mistake("the study has no Bayesian analysis to calibrate", "add one with `model:` or `pymc:`")
    if all(plan.analyses[subject.analysis].traits.closed_form for subject, plan in distinct.items()):
        pool.prefer_local()
    jobs = (Job(_settle, plan, (subject.analysis,), subject) for subject, plan in distinct.items())
    settled = {job.subject: outcome for job, outcome in pool.run(jobs)}
    return {subject: settled[subject] for subject in distinct}


def simulate_ranks(
    settled: Mapping[Subject, ScenarioPlan | Untestable],
    replicates: int,
    pool: Pool,
    advance: Callable[[int, int], None],
) -> dict[Subject, Ranked | Untestable]:
    """The ranks of each model that generates data in every replicate. There must be at least one."""
    plans = {subject: plan for subject, plan in settled.items() if isinstance(plan, ScenarioPlan)}
    outcomes: dict[Subject, Ranked | Untestable] = {
        subject: outcome for subject, outcome in settled.items() if isinstance(outcome, Untestable)
    }
    engines = {subject: plan.analyses[subject.analysis].engine for subject, plan in plans.items()}

    def jobs() -> Iterator[Job[tuple[Subject, range], Ranks | Untestable]]:
        for subject, plan in plans.items():
            step = min(ENGINES[engines[subject]].at_once, MOST_PER_JOB)
            for start in range(0, replicates, step):
                span = range(start, min(start + step, replicates))
                yield Job(_ranks, plan, (subject.analysis, span), (subject, span))

    parts: dict[Subject, list[Ranks]] = {subject: [] for subject in plans}
    done = 0
    for job, result in pool.run(jobs()):
        subject, span = job.subject
        if isinstance(result, Untestable):
            outcomes[subject] = result
        else:
            parts[subject].append(result)
        done += len(span)
        advance(done, replicates * len(plans))
    for subject in plans.keys() - outcomes.keys():
        outcomes[subject] = Ranked(engines[subject], Ranks.joined(parts[subject]))
    outcomes = {subject: outcomes[subject] for subject in settled}
    _require_a_test(outcomes)
    return outcomes


def _require_a_test(outcomes: Mapping[Subject, Ranked | Untestable]) -> None:
    hint = "see docs/replay-and-sbc.md for the models that can be simulated"
    problems = [
        Problem(outcome.reason, hint, ("analyses", subject.analysis))
        for subject, outcome in outcomes.items()
        if isinstance(outcome, Untestable)
    ]
    if len(problems) == len(outcomes):
        raise InputError(*problems)


def _settle(plan: ScenarioPlan, name: str) -> ScenarioPlan | Untestable:
    if not plan.analyses[name].traits.has_posterior:
        return Untestable("it is fitted by `maximum_likelihood`, so it has no posterior to calibrate")
    if plan.analyses[name].traits.code and not plan.analyses[name].traits.compiled:
        return Untestable("it returns draws, so there is no model to draw data from")
    redrawn = _from_prior(plan, name, first_replicates(plan, TRIED))
    if isinstance(redrawn, Untestable):
        return redrawn
    analysis = plan.analyses[name]
    if analysis.traits.needs_audit:
        analysis, _ = audit(plan, name)
    return replace(plan, analyses={name: analysis})


def _ranks(plan: ScenarioPlan, name: str, replicates: range) -> Ranks | Untestable:
    parts = []
    for trials in blocks(plan, replicates.start, replicates.stop):
        redrawn = _from_prior(plan, name, trials)
        if isinstance(redrawn, Untestable):
            return redrawn
        parts.append(rank_truths(plan, redrawn))
    return Ranks.joined(parts)


def _from_prior(plan: ScenarioPlan, name: str, trials: Batch) -> Redrawn | Untestable:
    analysis = plan.analyses[name]
    analysed = with_candidate(plan, analysis, as_observed(plan, trials)).where(analysis.resolved.spec.rows)
    try:
        return redraw(plan, replace(analysis, candidate=None), analysed)
    except InputError as error:
        return Untestable(error.problems[0].cause)


def _distinct(plans: Sequence[ScenarioPlan]) -> dict[Subject, ScenarioPlan]:
    """Each analysis with a model, in the first of any scenarios that differ only in their outcomes.

    One that ignores a non-binding rule has the same model as the plan, and is not tested again.
    """
    distinct, seen = {}, set()
    for plan in plans:
        for name, analysis in plan.analyses.items():
            has_model = analysis.traits.has_posterior or analysis.resolved.program
            if has_model and not analysis.resolved.spec.variant_of:
                design = (name, repr(_design(plan, analysis)))
                if design not in seen:
                    seen.add(design)
                    distinct[Subject(plan.label, name)] = plan
    return distinct


def _design(plan: ScenarioPlan, analysis: AnalysisPlan) -> list[object]:
    """The scenario's values that bear on the priors, the covariates, the censoring or who is analysed."""
    program = analysis.resolved.program
    if not program:
        return [plan.resolved.n]
    nodes = [*(prior.distribution for prior in program.priors.values()), analysis.resolved.spec.rows]
    nodes += [analysis.resolved.expression(name) for name in analysis.resolved.estimands]
    for line in program.likelihoods:
        nodes += [line.distribution, line.weight, line.event, line.event and line.observed]
    read = names(*nodes) - program.priors.keys()
    read = ancestors(plan, read | names(*(plan.study.missing.get(name) for name in read)) | {"n"})
    values = plan.resolved.scenario.values
    return [(name, values[name]) for name in sorted(values) if name in read or plan.supplied.generator]
