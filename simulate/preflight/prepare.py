"""What is settled before any replicate is stored: truths, engines, and the checks that can stop a run."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ...results.manifest import AnalysisEntry, Manifest
from ...results.records import DensityCheck, Record, Tables
from ...study.errors import Problem, Where
from ...study.schema import Study
from ..data.generate import as_observed, first_replicates
from ..exact.facts import manifest_tables
from ..methods.fitting import fit_whole
from ..plan import AnalysisPlan, ScenarioPlan
from ..running.pool import Job, Pool
from ..running.record import checked_course
from ..trial.future_data import check_predictive
from . import checks
from .audit import Audited, audit
from .courses import at_the_first_stage, leader_of
from .density import check_densities
from .exact_cache import ExactCache
from .limit import by_maximum_likelihood, hurried, large_sample_limit
from .precision_goal import check_precision
from .prediction_audit import after_audit, audit_predictions, reweights
from .required import check_requirements

MOST_CHECKED = 12  # scenarios that get the costlier checks
SLOW_TO_IMPORT = (__name__, "pymc", "numba", "arviz_stats")  # about 3 seconds, in each worker that samples

type Place = tuple[str, str]  # a scenario's label and an analysis's name


@dataclass
class PreflightResult:
    """The plans with their truths and final engines, and the manifest's tables.

    `confirm` waits for the check that runs in the background, and must be called before a result is shown.
    """

    plans: list[ScenarioPlan]
    tables: Tables
    densities: Callable[[], list[DensityCheck]]

    def confirm(self) -> None:
        self.tables += Tables(densities=self.densities())


def prepare(
    study: Study, plans: Sequence[ScenarioPlan], pool: Pool, previous: Manifest | None = None
) -> PreflightResult:
    """Run the pre-flight checks, the cheapest first. What a `previous` run settled stays settled.

    Every check that can stop the run and needs no compiled model comes before any that does, and the audits,
    which stop nothing, come last.
    """
    plans, stored_checks, settled = _take_over(plans, previous)
    check_requirements(study, plans)
    check_precision(study, plans)
    densities = _start_density_check(plans, stored_checks, pool)
    if not any(analysis.traits.compiled for analysis in plans[0].analyses.values()):
        pool.prefer_local()

    plans, truth_tables = _with_truths(plans)
    stop_or_warn(study, checks.disagreements(truth_tables.preflight))

    for plan in plans:  # before any trial is taken through its looks
        for analysis in plan.analyses.values():
            check_predictive(plan, analysis)

    sample = spread_over(plans)
    compiling = [name for name in plans[0].analyses if _compiles(plans[0], name)]
    quick = [name for name in plans[0].analyses if name not in compiling]
    unsettled = _unsettled(study, sample, settled)
    if set(compiling) & set(unsettled):
        pool.import_ahead(plans[0], SLOW_TO_IMPORT)
    # A model of the study's own lines is tried on its data without a fit, unless it follows another's course.
    unfitted = [name for name in compiling if _is_tried_without_a_fit(plans[0].analyses[name])]
    _try_analyses(study, sample, [name for name in unsettled if name in (*quick, *unfitted)], pool)
    if len(compiling) > 1:  # one alone is checked as it is loaded, before it is compiled
        to_build = [name for name in unsettled if _is_own_model(plans[0].analyses[name])]
        list(pool.run(Job(checks.check_own_model, sample[0], (name,), name) for name in to_build))
    stop_or_warn(study, checks.reversals(stored_checks.preflight))
    quick_limits = _limits(study, sample, quick, settled, pool)
    for name in compiling if study.preflight == "stop" else ():  # these limits can only stop the run
        stand_ins = [by_maximum_likelihood(plan, name) for plan in sample]
        _limits(study, [plan for plan in stand_ins if plan], [name], settled, pool)
    _try_analyses(study, sample, [name for name in unsettled if name not in (*quick, *unfitted)], pool)
    compiled_limits = _limits(study, sample, compiling, settled, pool)

    exact_tables = _exact_tables(study, plans, pool)
    plans, analysis_tables = _examine_analyses(plans, settled, pool)
    of_cohort = Tables(cohort=list(plans[0].supplied.figures)).placed(plans[0].label)
    tables = [stored_checks, of_cohort, truth_tables, quick_limits, compiled_limits]
    tables += [exact_tables, analysis_tables]
    return PreflightResult(plans, _in_study_order(Tables.joined(tables), plans), densities)


def stop_or_warn(study: Study, problems: Iterable[Problem]) -> None:
    """Stop the run, or under `preflight: warn` only warn. Each place in the study is reported once.

    Every check that a study can override ends here.
    """
    first_at: dict[Where, Problem] = {}
    for problem in problems:
        first_at.setdefault(problem.where, problem)
    if first_at and study.preflight == "stop":
        way_out = " (`preflight: warn` runs the study as it is)"
        raise study.source.error(
            replace(problem, hint=problem.hint + way_out) for problem in first_at.values()
        )
    for problem in study.source.error(first_at.values()).problems:
        warnings.warn(str(problem), stacklevel=4)


def spread_over(plans: Sequence[ScenarioPlan]) -> list[ScenarioPlan]:
    """Evenly spaced scenarios from across the grid. Of those that differ in `n` alone, the largest stands."""
    largest: dict[str, ScenarioPlan] = {}
    for plan in sorted(plans, key=lambda plan: plan.resolved.n):
        largest[repr({**plan.resolved.scenario.values, "n": 0})] = plan
    distinct = list(largest.values())
    if len(distinct) <= MOST_CHECKED:
        return distinct
    return [distinct[round(step * (len(distinct) - 1) / (MOST_CHECKED - 1))] for step in range(MOST_CHECKED)]


def as_settled(analysis: AnalysisPlan, entry: AnalysisEntry, stored: Tables) -> AnalysisPlan:
    """The analysis as the audits of a stored run left it. `stored` holds that run's records of this entry."""
    return after_audit(replace(analysis, engine=entry.engine, why=entry.why), stored.prediction_audits)


def _take_over(
    plans: Sequence[ScenarioPlan], previous: Manifest | None
) -> tuple[list[ScenarioPlan], Tables, set[Place]]:
    """The plans with the engines of the analyses that are already stored, their checks, and their places.

    The checks are made on the data that a design produces, so those of a changed course are made again.
    """
    if previous is None:
        return list(plans), Tables(), set()
    entries = {entry.key: entry for entry in previous.cells}
    stored_checks = previous.tables.checks().by_place()
    restored, tables, settled = [], [], set()
    for plan in plans:
        analyses = dict(plan.analyses)
        for name, analysis in plan.analyses.items():
            entry = entries.get(plan.key(analysis))
            if entry is not None and entry.course == checked_course(plan, analysis):
                settled.add((plan.label, name))
                stored = stored_checks.get((entry.scenario, name), Tables())
                analyses[name] = as_settled(analysis, entry, stored)
                tables.append(stored.placed(plan.label, name))
        restored.append(replace(plan, analyses=analyses))
    return restored, Tables.joined(tables), settled


def _start_density_check(
    plans: Sequence[ScenarioPlan], stored_checks: Tables, pool: Pool
) -> Callable[[], list[DensityCheck]]:
    """Begin to compare with PyMC the conjugate analyses that no earlier run has compared."""
    compared = {(check.scenario, check.analysis) for check in stored_checks.densities}
    to_compare = []
    for plan in plans:
        analyses = {
            name: analysis
            for name, analysis in plan.analyses.items()
            if analysis.traits.closed_form and (plan.label, name) not in compared
        }
        if analyses:
            to_compare.append(replace(plan, analyses=analyses))
    if not to_compare:
        return lambda: []
    return pool.start(Job(check_densities, plans[0], (to_compare,), None))


def _with_truths(plans: Sequence[ScenarioPlan]) -> tuple[list[ScenarioPlan], Tables]:
    """The plans with their fixed truths, and the records of those truths."""
    integrals: checks.Integrals = {}
    with_truths, tables = [], []
    for plan in plans:
        checks.check_generator(plan)
        truths, records = checks.settle_truths(plan, integrals)
        with_truths.append(replace(plan, truths=truths))
        tables.append(records.placed(plan.label))
    return with_truths, Tables.joined(tables)


def _compiles(plan: ScenarioPlan, name: str) -> bool:
    """Whether fitting an analysis takes a compiled model: its own, or that of the one that it follows."""
    analysis = plan.analyses[name]
    return analysis.traits.compiled or leader_of(plan, analysis).traits.compiled


def _is_tried_without_a_fit(analysis: AnalysisPlan) -> bool:
    return bool(analysis.resolved.program) and not analysis.resolved.spec.follows


def _is_own_model(analysis: AnalysisPlan) -> bool:
    return analysis.traits.compiled and analysis.traits.code is not None


def _unsettled(study: Study, sample: Sequence[ScenarioPlan], settled: set[Place]) -> list[str]:
    """The analyses, as they are written, that no earlier run has checked in all of these scenarios."""
    as_written = [name for name, analysis in study.analyses.items() if not analysis.variant_of]
    return [name for name in as_written if any((plan.label, name) not in settled for plan in sample)]


def _try_analyses(study: Study, sample: Sequence[ScenarioPlan], names: Sequence[str], pool: Pool) -> None:
    """Stop if one of these analyses fails on every replicate that is tried."""
    tried = pool.run(Job(checks.always_fails, sample[0], (sample, name), name) for name in names)
    stop_or_warn(study, [problem for _, problem in tried if problem])


def _limits(
    study: Study, sample: Sequence[ScenarioPlan], names: Sequence[str], settled: set[Place], pool: Pool
) -> Tables:
    """The large-sample limits of these analyses. One that is minus its truth stops the run."""
    jobs: list[Job[str, Audited | Tables]] = []
    for plan in sample:
        for name in names:
            resolved = plan.analyses[name].resolved
            if (plan.label, name) not in settled and resolved.estimands and not resolved.spec.variant_of:
                jobs.append(Job(_limit, plan, (name,), name))
    if not jobs:
        return Tables()
    _, tables = _with_findings(sample, jobs, pool)
    stop_or_warn(study, checks.reversals(_in_study_order(tables, sample).preflight))
    return tables


def _limit(plan: ScenarioPlan, name: str) -> Tables:
    """The large-sample limit, after one fit of the planned size if the model is compiled.

    A compiled density is compared with PyMC's on its first data set, which is slow on a very large one.
    """
    analysis = plan.analyses[name]
    if analysis.traits.compiled and analysis.resolved.program:
        seen = at_the_first_stage(plan, analysis, as_observed(plan, first_replicates(plan, 1)))
        fit_whole(plan, replace(hurried(analysis), escalates=False), seen)
    return large_sample_limit(plan, name)


def _exact_tables(study: Study, plans: Sequence[ScenarioPlan], pool: Pool) -> Tables:
    """What is known of each analysis without simulating it, from an earlier command if one worked it out."""
    cache = ExactCache(study, plans)
    tables = cache.read()
    if tables is None:
        jobs: Iterator[Job[str, Audited | Tables]] = (
            Job(manifest_tables, plan, (name,), name) for plan in plans for name in plan.analyses
        )
        _, tables = _with_findings(plans, jobs, pool)
        cache.write(tables)
    return tables


def _examine_analyses(
    plans: Sequence[ScenarioPlan], settled: set[Place], pool: Pool
) -> tuple[list[ScenarioPlan], Tables]:
    """The plans with their final engines, and the records of audits and of what each method knows."""
    plans, tables = _with_findings(plans, _examinations(plans, settled), pool)
    of_predictions: list[Job[str, Audited | Tables]] = [  # these need the final engines
        Job(audit_predictions, plan, (name,), name)
        for plan in plans
        for name, analysis in plan.analyses.items()
        if (plan.label, name) not in settled and reweights(plan, analysis)
    ]
    plans, prediction_tables = _with_findings(plans, of_predictions, pool)
    return plans, Tables.joined([tables, prediction_tables])


def _with_findings(
    plans: Sequence[ScenarioPlan], jobs: Iterable[Job[str, Audited | Tables]], pool: Pool
) -> tuple[list[ScenarioPlan], Tables]:
    """The plans with each analysis as its audit leaves it, and the records of all the jobs."""
    analyses = {plan.label: dict(plan.analyses) for plan in plans}
    tables = []
    for job, result in pool.run(jobs):
        label, name = job.plan.label, job.subject
        if isinstance(result, Audited):
            analyses[label][name] = result.analysis
            tables.append(result.tables.placed(label, name))
        else:
            tables.append(result.placed(label, name))
    return [replace(plan, analyses=analyses[plan.label]) for plan in plans], Tables.joined(tables)


def _examinations(plans: Sequence[ScenarioPlan], settled: set[Place]) -> Iterator[Job[str, Audited | Tables]]:
    for plan in plans:
        for name, analysis in plan.analyses.items():
            if (plan.label, name) not in settled and _is_audited(analysis):
                yield Job(audit, plan, (name,), name)
            yield Job(_known_to_the_method, plan, (name,), name)


def _is_audited(analysis: AnalysisPlan) -> bool:
    """A closed form is audited only if the study asks for that."""
    return analysis.traits.needs_audit or (analysis.traits.closed_form and bool(analysis.resolved.spec.audit))


def _known_to_the_method(plan: ScenarioPlan, name: str) -> Tables:
    analysis = plan.analyses[name]
    return analysis.method.manifest_tables(plan, analysis)


def _in_study_order(tables: Tables, plans: Sequence[ScenarioPlan]) -> Tables:
    """The records by scenario and then by analysis, whatever the order in which their jobs finished."""
    scenarios = {plan.label: position for position, plan in enumerate(plans)}
    analyses = {name: position for position, name in enumerate([None, *plans[0].analyses])}

    def position_of(record: Record) -> tuple[int, int]:
        return scenarios[record.scenario], analyses[record.analysis]

    return tables.ordered(position_of)
