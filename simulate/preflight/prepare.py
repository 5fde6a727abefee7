"""What is settled before any replicate is stored: truths, engines, and the checks that can stop a run."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ...results.manifest import Manifest
from ...results.records import DensityCheck, Record, Tables
from ...study.errors import Problem, Where
from ...study.schema import Study
from ..exact.facts import manifest_tables
from ..plan import AnalysisPlan, ScenarioPlan
from ..running.pool import Job, Pool
from ..running.record import checked_course
from ..trial.future_data import check_predictive
from . import checks
from .audit import Audited, audit
from .density import check_densities
from .limit import large_sample_limit
from .prediction_audit import after_audit, audit_predictions, reweights
from .required import check_requirements

MOST_CHECKED = 12  # scenarios that get the costlier checks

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
    """Run the pre-flight checks, the cheapest first. What a `previous` run settled stays settled."""
    plans, stored_checks, settled = _take_over(plans, previous)
    densities = _start_density_check(plans, stored_checks, pool)
    check_requirements(study, plans)
    if not any(analysis.traits.compiled for analysis in plans[0].analyses.values()):
        pool.prefer_local()

    plans, truth_tables = _with_truths(plans)
    stop_or_warn(study, checks.disagreements(truth_tables.preflight))

    for plan in plans:  # before any trial is taken through its looks
        for analysis in plan.analyses.values():
            check_predictive(plan, analysis)

    sample = spread_over(plans)
    as_written = [name for name, analysis in study.analyses.items() if not analysis.variant_of]
    unsettled = [name for name in as_written if any((plan.label, name) not in settled for plan in sample)]
    tried = pool.run(Job(checks.always_fails, sample[0], (sample, name), name) for name in unsettled)
    stop_or_warn(study, [problem for _, problem in tried if problem])

    plans, analysis_tables = _examine_analyses(plans, sample, settled, pool)
    of_cohort = Tables(cohort=list(plans[0].supplied.figures)).placed(plans[0].label)
    tables = _in_study_order(Tables.joined([stored_checks, of_cohort, truth_tables, analysis_tables]), plans)
    stop_or_warn(study, checks.reversals(tables.preflight))
    return PreflightResult(plans, tables, densities)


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
                analysis = replace(analysis, engine=entry.engine, why=entry.why)
                analyses[name] = after_audit(analysis, stored.prediction_audits)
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


def _examine_analyses(
    plans: Sequence[ScenarioPlan], sample: Sequence[ScenarioPlan], settled: set[Place], pool: Pool
) -> tuple[list[ScenarioPlan], Tables]:
    """The plans with their final engines, and the records of audits, large-sample limits and exact values."""
    plans, tables = _with_findings(plans, _examinations(plans, sample, settled), pool)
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


def _examinations(
    plans: Sequence[ScenarioPlan], sample: Sequence[ScenarioPlan], settled: set[Place]
) -> Iterator[Job[str, Audited | Tables]]:
    sampled = {plan.label for plan in sample}
    for plan in plans:
        for name, analysis in plan.analyses.items():
            if (plan.label, name) not in settled:
                if _is_audited(analysis):
                    yield Job(audit, plan, (name,), name)
                has_own_limit = analysis.resolved.estimands and not analysis.resolved.spec.variant_of
                if plan.label in sampled and has_own_limit:
                    yield Job(large_sample_limit, plan, (name,), name)
            yield Job(_known_in_advance, plan, (name,), name)


def _is_audited(analysis: AnalysisPlan) -> bool:
    """A closed form is audited only if the study asks for that."""
    return analysis.traits.needs_audit or (analysis.traits.closed_form and bool(analysis.resolved.spec.audit))


def _known_in_advance(plan: ScenarioPlan, name: str) -> Tables:
    """What is known of an analysis without simulating it, as tables for the manifest."""
    analysis = plan.analyses[name]
    return Tables.joined([manifest_tables(plan, name), analysis.method.manifest_tables(plan, analysis)])


def _in_study_order(tables: Tables, plans: Sequence[ScenarioPlan]) -> Tables:
    """The records by scenario and then by analysis, whatever the order in which their jobs finished."""
    scenarios = {plan.label: position for position, plan in enumerate(plans)}
    analyses = {name: position for position, name in enumerate([None, *plans[0].analyses])}

    def position_of(record: Record) -> tuple[int, int]:
        return scenarios[record.scenario], analyses[record.analysis]

    return tables.ordered(position_of)
