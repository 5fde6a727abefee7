"""`calibrant run`: simulate, summarise, write the appendix."""

import shlex
import tempfile
from collections.abc import Callable
from concurrent.futures import Executor
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from ..results.manifest import Manifest, read_manifest
from ..simulate.planning import make_plans, with_replicates
from ..simulate.preflight.prepare import PreflightResult, prepare
from ..simulate.running.pool import Pool, open_pool
from ..simulate.running.record import describe_run, refuse_changes, rules_by_key
from ..simulate.running.store import Store, open_store
from ..study.errors import InputError, Problem
from ..study.load import StudyLike
from ..study.schema import Study
from .progress import Progress, show_progress

if TYPE_CHECKING:
    from ..reports.notebook import Results


def run(
    study: StudyLike,
    out: str | PathLike[str] | None = None,
    *,
    replicates: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    report: bool = True,
    progress: bool = True,
) -> "Results":
    """Run a study into the folder `out`, or into a new temporary one. Run again, it resumes or extends.

    `replicates` overrides the study's number per scenario. The work goes to `workers` processes (by default
    one per core), to a Dask `scheduler`, or to any `executor`; the numbers are the same in every case.
    """
    study, plans = make_plans(study)
    study = with_replicates(study, replicates)
    folder = Path(out if out is not None else tempfile.mkdtemp(prefix="calibrant-"))
    file = study.source.path or Path("study.yaml")
    command = ["calibrant", "run", file.name, "--out", folder.name or "."]
    command += ["--replicates", str(replicates)] if replicates else []

    with study.source.locating(), open_store(folder) as store, show_progress(progress) as shown:
        if previous := store.previous():
            refuse_changes(previous, study, plans)
        with open_pool(workers, scheduler, executor) as pool:
            shown.stage("Pre-flight checks")
            prepared = prepare(study, plans, pool, previous)
            manifest = _simulate(study, prepared, store, pool, shown, shlex.join(command))
            shown.stage("Summarising")

            def confirmed() -> Manifest:
                prepared.confirm()
                return manifest.model_copy(update={"tables": dict(prepared.tables)})

            results = finish(store, confirmed, report)
    _refuse_disagreement(results)
    return results


def _refuse_disagreement(results: "Results") -> None:
    """Simulated and exact figures come by separate routes, so if they disagree one of them is wrong."""
    from ..results.agreement import exact_disagreements

    cause = "{quantity} {measure} ({analysis}; {scenario}) is {value:.6g} simulated but {exact:.6g} exactly"
    hint = f"this is a fault in Calibrant, not chance: do not use the results in {results.folder}"
    if found := exact_disagreements(results).to_dict("records"):
        raise InputError(*(Problem(cause.format(**row), hint) for row in found[:10]))


def finish(store: Store, manifest: Callable[[], Manifest], report: bool) -> "Results":
    """Summarise the stored rows and write the appendix. The imports overlap whatever `manifest` waits for."""
    from ..reports.notebook import Results
    from ..results.summary import write_summaries

    if report:
        from ..reports.render import write_appendix
    final = manifest()
    with store.finishing(final) as staging:
        write_summaries(store.folder, final, into=staging)
    results = Results(store.folder, read_manifest(store.folder))
    if report:
        write_appendix(results, repair=True)
        store.drop_superseded_page()
    return results


def _simulate(
    study: Study, prepared: PreflightResult, store: Store, pool: Pool, shown: Progress, command: str
) -> Manifest:
    from ..results.run_folder import Results
    from ..simulate.running.execute import execute
    from ..simulate.running.precision import first_count, next_counts

    plans = prepared.plans
    counts = {plan.label: first_count(study.replicates) for plan in plans}
    manifest = describe_run(study, plans, counts, prepared.tables, command)
    store.begin(manifest, rules_by_key(plans))
    while True:
        shown.stage("Simulating")
        execute(plans, counts, store, pool, shown.advance)
        if (more := next_counts(study.replicates, Results(store.folder, manifest), counts)) == counts:
            return manifest
        counts = more
        manifest = describe_run(study, plans, counts, prepared.tables, command)
