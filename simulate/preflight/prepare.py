"""What is settled before any replicate is stored: truths, engines, and the checks that can stop a run."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ...results.manifest import Manifest, Record
from ...study.errors import Problem
from ...study.schema import Study
from ..exact.facts import manifest_tables
from ..plan import AnalysisPlan, ScenarioPlan
from ..running.pool import Job, Pool
from ..running.record import KEPT_TABLES
from . import checks
from .audit import audit
from .density import check_densities
from .limit import large_sample_limit
from .required import check_requirements

MOST_CHECKED = 12  # scenarios that get the costlier checks


@dataclass
class PreflightResult:
    """The plans with their truths and final engines, and the manifest's tables.

    `confirm` waits for the check that runs in the background, and must be called before a result is shown.
    """

    plans: list[ScenarioPlan]
    tables: dict[str, list[Record]] = field(default_factory=lambda: defaultdict(list))
    densities: Callable[[], list[Record]] = list

    def record(self, plan: ScenarioPlan, analysis: str | None, tables: dict[str, list[Record]]) -> None:
        place = {"scenario": plan.label} | ({"analysis": analysis} if analysis else {})
        for name, records in tables.items():
            self.tables[name] += [record | place for record in records]

    def confirm(self) -> None:
        self.tables["densities"] += self.densities()


def prepare(
    study: Study, plans: Sequence[ScenarioPlan], pool: Pool, previous: Manifest | None = None
) -> PreflightResult:
    """Run the pre-flight checks. What a `previous` run of the same cells settled stays settled."""
    prepared = PreflightResult(list(plans))
    settled = _restore(prepared, previous) if previous else set()
    if unchecked := _unchecked(prepared):
        prepared.densities = pool.start((check_densities, plans[0], (unchecked,)))
    check_requirements(study, plans)
    if not any(cell.traits.compiled for cell in plans[0].analyses.values()):
        pool.prefer_local()

    integrals: checks.Integrals = {}
    for position, plan in enumerate(prepared.plans):
        checks.check_generator(plan)
        truths, tables = checks.settle_truths(plan, integrals)
        prepared.plans[position] = replace(plan, truths=truths)
        prepared.record(plan, None, tables)
    _stop_or_warn(study, checks.disagreements(prepared.tables["preflight"]))

    sample = spread_over(prepared.plans)
    fresh = [name for name in study.analyses if any((plan.label, name) not in settled for plan in sample)]
    trials = pool.run((checks.always_fails, sample[0], (sample, name)) for name in fresh)
    _stop_or_warn(study, (problem for _, problem in trials if problem))

    positions = {plan.label: position for position, plan in enumerate(prepared.plans)}
    for (function, plan, (name,)), found in pool.run(_jobs(prepared.plans, sample, settled)):
        if function is audit:
            cell, found = found
            audited = prepared.plans[positions[plan.label]]
            prepared.plans[positions[plan.label]] = replace(
                audited, analyses={**audited.analyses, name: cell}
            )
        prepared.record(plan, name, found)
    order = {name: position for position, name in enumerate([None, *plans[0].analyses])}
    for records in prepared.tables.values():
        records.sort(key=lambda record: (positions[record["scenario"]], order[record.get("analysis")]))
    _stop_or_warn(study, checks.reversals(prepared.tables["preflight"]))
    return prepared


def spread_over(plans: Sequence[ScenarioPlan]) -> list[ScenarioPlan]:
    """Scenarios from across the grid; of those that differ in `n` alone, the largest."""
    distinct = {
        repr({**plan.resolved.scenario.values, "n": 0}): plan
        for plan in sorted(plans, key=lambda plan: plan.resolved.n)
    }
    found, count = list(distinct.values()), min(len(distinct), MOST_CHECKED)
    return [found[round(i * (len(found) - 1) / max(count - 1, 1))] for i in range(count)]


def _unchecked(prepared: PreflightResult) -> list[ScenarioPlan]:
    """Each scenario, with just the conjugate analyses that are yet to be compared with PyMC."""
    checked = {(each["scenario"], each["analysis"]) for each in prepared.tables["densities"]}
    found = []
    for plan in prepared.plans:
        conjugate = (cell for cell in plan.analyses.values() if cell.traits.closed_form)
        if cells := {cell.name: cell for cell in conjugate if (plan.label, cell.name) not in checked}:
            found.append(replace(plan, analyses=cells))
    return found


def _jobs(
    plans: Sequence[ScenarioPlan], sample: Sequence[ScenarioPlan], settled: set[tuple[str, str]]
) -> Iterator[Job]:
    sampled = {plan.label for plan in sample}
    for plan in plans:
        for name, cell in plan.analyses.items():
            if (plan.label, name) not in settled:
                if _is_audited(cell):
                    yield audit, plan, (name,)
                if plan.label in sampled and cell.resolved.estimands:
                    yield large_sample_limit, plan, (name,)
            yield _known_in_advance, plan, (name,)


def _known_in_advance(plan: ScenarioPlan, name: str) -> checks.Tables:
    """What is known of an analysis without simulating it, as tables for the manifest."""
    analysis = plan.analyses[name]
    return manifest_tables(plan, name) | analysis.method.manifest_tables(plan, analysis)


def _is_audited(cell: AnalysisPlan) -> bool:
    return cell.traits.needs_audit or (cell.traits.closed_form and bool(cell.resolved.spec.audit))


def _restore(prepared: PreflightResult, previous: Manifest) -> set[tuple[str, str]]:
    """Take over the engines and the checks of the cells that are already stored."""
    stored = {entry.key: entry for entry in previous.cells}
    records = defaultdict(list)
    for table in KEPT_TABLES:
        for record in previous.tables.get(table, []):
            records[table, record["scenario"], record.get("analysis")].append(record)
    settled = set()
    for position, plan in enumerate(prepared.plans):
        cells = dict(plan.analyses)
        for name, cell in plan.analyses.items():
            if entry := stored.get(plan.key(cell)):
                settled.add((plan.label, name))
                cells[name] = replace(cell, engine=entry.engine, why=entry.why)
                prepared.record(plan, name, {x: records[x, entry.scenario, name] for x in KEPT_TABLES})
        prepared.plans[position] = replace(plan, analyses=cells)
    return settled


def _stop_or_warn(study: Study, found: Iterable[Problem]) -> None:
    """Each place in the study is reported once."""
    problems = {problem.where: problem for problem in reversed([*found])}.values()
    if problems and study.preflight == "stop":
        suffix = " (`preflight: warn` runs the study as it is)"
        raise study.source.error(replace(problem, hint=problem.hint + suffix) for problem in problems)
    for problem in study.source.error(problems).problems:
        warnings.warn(str(problem), stacklevel=4)
