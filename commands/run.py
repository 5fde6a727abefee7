"""`calibrant run`: simulate, summarise, write the appendix."""

import shlex
import tempfile
from concurrent.futures import Executor
from importlib import import_module
from os import PathLike
from pathlib import Path

from ..reports.notebook import Results
from ..results import run_folder
from ..results.agreement import exact_disagreements
from ..results.manifest import Manifest
from ..simulate.isolation.child import begin_command
from ..simulate.planning import make_plans, with_replicates
from ..simulate.preflight.prepare import PreflightResult, prepare
from ..simulate.running.changes import Changes, changes_since
from ..simulate.running.courses import course_tables
from ..simulate.running.execute import execute
from ..simulate.running.pool import Pool, open_pool
from ..simulate.running.precision import first_count, next_counts
from ..simulate.running.record import describe_run, rules_by_key, stored_courses
from ..simulate.running.store import Store, open_store
from ..simulate.running.stored_code import store_code
from ..study.errors import InputError, Problem
from ..study.load import StudyLike
from ..study.schema import Study
from .finishing import finish
from .progress import Progress, show_progress

MOST_LISTED = 10  # disagreements in one message


def run(
    study: StudyLike,
    out: str | PathLike[str] | None = None,
    *,
    replicates: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    refit: bool = False,
    report: bool = True,
    progress: bool = True,
) -> Results:
    """Run a study into the folder `out`, or into a new temporary one. Run again, it resumes or extends.

    `replicates` overrides the study's number per scenario. The work goes to `workers` processes (by default
    one per core), to a Dask `scheduler`, or to any `executor`; the numbers are the same in every case.

    If a function, a model or the way that data are made differs from the run in `out`, the study is refused.
    With `refit=True`, whatever the change affects is done again instead, and its old rows are set aside.
    """
    begin_command()
    study, plans = make_plans(study, None if out is None else Path(out))
    study = with_replicates(study, replicates)
    folder = Path(out if out is not None else tempfile.mkdtemp(prefix="calibrant-"))
    file = study.source.path or Path("study.yaml")
    command = ["calibrant", "run", file.name, "--out", folder.name or "."]
    command += ["--replicates", str(replicates)] if replicates else []

    with study.source.locating(), open_store(folder) as store, show_progress(progress) as shown:
        previous, finished = store.previous(), store.finished()
        changes = changes_since(previous, store.folder, study, plans)
        if not refit:
            changes.refuse(study)
        if changes.of_trials:
            previous, finished = None, None
        with open_pool(workers, scheduler, executor) as pool:
            shown.stage("Pre-flight checks")
            prepared = prepare(study, plans, pool, previous)
            _make_way(changes, store, shown)  # only now, so that a refused study leaves the old results whole
            store_code(store.folder, study, plans)
            manifest = _simulate(study, prepared, store, pool, shown, shlex.join(command))
            shown.stage("Summarising")
            counts = {scenario.label: scenario.replicates for scenario in manifest.scenarios}
            courses = stored_courses(finished, manifest) or course_tables(prepared.plans, counts, pool)
            if report:
                import_module("..reports.render", __package__)  # while a worker is still checking densities
            prepared.confirm()
            results = finish(store, manifest.model_copy(update={"tables": prepared.tables + courses}), report)
    _refuse_disagreement(results)
    return results


def _make_way(changes: Changes, store: Store, shown: Progress) -> None:
    """Set the stored run aside if its trials have changed, and say what is done again.

    A changed analysis needs nothing here: its rows are filed under its fingerprints, so the store lacks them.
    """
    if changes.of_trials:
        kept = store.start_afresh()
        shown.say(f"Simulating everything again. The earlier run is now in {kept}")
    elif changes.of_analyses:
        shown.say(f"Refitting what changed: {', '.join(changes.of_analyses)}")


def _refuse_disagreement(results: Results) -> None:
    """Simulated and exact figures come by separate routes, so if they disagree one of them is wrong."""

    cause = "{quantity} {measure} ({analysis}; {scenario}) is {value:.6g} simulated but {exact:.6g} exactly"
    hint = f"this is a fault in Calibrant, not chance: do not use the results in {results.folder}"
    disagreements = exact_disagreements(results).head(MOST_LISTED).to_dict("records")
    if disagreements:
        raise InputError(*(Problem(cause.format(**row), hint) for row in disagreements))


def _simulate(
    study: Study, prepared: PreflightResult, store: Store, pool: Pool, shown: Progress, command: str
) -> Manifest:
    """Simulate each scenario to its count of replicates, which grows until any target error is reached."""
    plans = prepared.plans
    counts = {plan.label: first_count(study.replicates) for plan in plans}
    manifest = describe_run(study, plans, counts, prepared.tables, command)
    store.begin(manifest, rules_by_key(plans))
    while True:
        shown.stage("Simulating")
        execute(plans, counts, store, pool, shown.advance)
        needed = next_counts(study.replicates, run_folder.Results(store.folder, manifest), counts)
        if needed == counts:
            return manifest
        counts = needed
        manifest = describe_run(study, plans, counts, prepared.tables, command)
