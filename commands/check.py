"""`calibrant check`: everything short of the run itself."""

import time
from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from ..simulate.plan import AnalysisPlan, ScenarioPlan
from ..simulate.planning import make_plans
from ..simulate.preflight.prepare import MOST_CHECKED, prepare
from ..simulate.running.execute import smallest_job, work
from ..simulate.running.pool import Pool, open_pool
from ..study.language.expression import names
from ..study.load import StudyLike
from .progress import show_progress

COLUMNS = ["scenario", "analysis", "columns", "engine", "why", "notes", "replicates", "seconds"]
TIMED_SECONDS = 0.25


def check(study: StudyLike, *, workers: int | None = None, progress: bool = True) -> pd.DataFrame:
    """Validate a study and run its pre-flight checks. A mistake raises `InputError`.

    There is a row per scenario and analysis: the `columns` read, the `engine` and `why`, `notes` from the
    checks, and the `seconds` that its replicates should take on one core (at the cap, for a precision).
    """
    study, plans = make_plans(study)
    with study.source.locating(), show_progress(progress) as shown, open_pool(workers) as pool:
        shown.stage("Pre-flight checks")
        prepared = prepare(study, plans, pool)
        shown.stage("Timing")
        seconds = _timings(prepared.plans, pool)
        prepared.confirm()
    replicates = study.replicates if isinstance(study.replicates, int) else study.replicates.at_most
    limits = defaultdict(list)
    for each in prepared.tables["preflight"]:
        if each["check"] == "limit" and each["verdict"] == "differs":
            note = "in a very large trial {quantity} tends to {value:.3g}, not {truth:.3g}".format(**each)
            limits[each["scenario"], each["analysis"]].append(note)
    rows = []
    for plan in prepared.plans:
        for name, cell in plan.analyses.items():
            skipped = (f"{rule} does not apply: {why}" for rule, why in cell.resolved.skipped.items())
            notes = "; ".join([*limits[plan.label, name], *skipped])
            timed = seconds[name, cell.engine]
            nearest = min(timed, key=lambda n: abs(n - plan.resolved.n))
            about = (", ".join(_columns(plan, cell)), cell.engine, cell.why, notes)
            rows.append((plan.label, name, *about, replicates, replicates * timed[nearest]))
    return pd.DataFrame(rows, columns=COLUMNS)


def _timings(plans: Sequence[ScenarioPlan], pool: Pool) -> dict[tuple[str, str], dict[int, float]]:
    """By analysis and engine, the seconds per replicate at a few values of `n`, the largest among them."""
    sizes: dict[tuple[str, str], dict[int, ScenarioPlan]] = defaultdict(dict)
    for plan in sorted(plans, key=lambda plan: plan.resolved.n):
        for name, cell in plan.analyses.items():
            sizes[name, cell.engine][plan.resolved.n] = plan
    jobs = (
        (_seconds_per_replicate, plan, (name,))
        for (name, _), each in sizes.items()
        for plan in [*each.values()][:: -(1 + len(each) // MOST_CHECKED)]
    )
    seconds: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    for (_, plan, (name,)), found in pool.run(jobs):
        seconds[name, plan.analyses[name].engine][plan.resolved.n] = found
    return seconds


def _seconds_per_replicate(plan: ScenarioPlan, name: str) -> float:
    """One block of quick fits tells. Of any others, ever more are timed for a while."""
    count = fewest = smallest_job(plan, [name])
    work(plan, [name], 0, 1)  # what is imported or compiled once does not count
    began = time.perf_counter()
    while True:
        seconds = work(plan, [name], count, 2 * count)[1]
        if fewest > 1 or time.perf_counter() - began > TIMED_SECONDS:
            return seconds / count
        count *= 2


def _columns(plan: ScenarioPlan, cell: AnalysisPlan) -> list[str]:
    """A user's function is given every column."""
    if not (program := cell.resolved.program):
        return plan.resolved.columns
    return [x for x in plan.resolved.columns if x in program.inputs or x in names(cell.resolved.spec.rows)]
