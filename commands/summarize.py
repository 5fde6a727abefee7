"""`calibrant summarize`: the summaries and appendix of a run, for estimates made elsewhere."""

import hashlib
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path

import pandas as pd
import pyarrow as pa

from ..diagnostics.performance import extent
from ..reports.notebook import Results
from ..results.manifest import CellEntry, Manifest, Record, ScenarioEntry
from ..simulate.running.record import new_manifest
from ..simulate.running.store import open_store
from ..simulate.tasks.summarize import (
    QUANTITY,
    FileColumns,
    ImportedScenario,
    as_truth,
    import_estimates,
    pairs_by_identifier,
)
from ..study.errors import InputError, Mistakes, Problem, mistake
from ..study.load import StudyLike, load
from ..study.requirements import check_summaries
from ..study.schema import Study
from .run import finish

_STUDY_KEYS = ("title", "text", "combine", "require", "random_numbers")


def summarize(
    file: str | PathLike[str] | pd.DataFrame,
    out: str | PathLike[str] | None = None,
    *,
    estimate: str,
    truth: float | str,
    se: str | None = None,
    low: str | None = None,
    high: str | None = None,
    analysis: str | None = None,
    by: str | Sequence[str] = (),
    replicate: str | None = None,
    cluster: str | None = None,
    level: float = 0.95,
    study: StudyLike | None = None,
    report: bool = True,
) -> Results:
    """Summarise a table with one row per fit into the folder `out`, or into a new temporary one.

    `estimate` to `cluster` name columns, and `truth` may be a number. `replicate` pairs the analyses, which
    gives their contrasts the right Monte Carlo error. `study` may add `title`, `text`, `combine`, `require`
    and `random_numbers`.
    """
    by = (by,) if isinstance(by, str) else tuple(by)
    layout = FileColumns(estimate, as_truth(truth), se, low, high, analysis, replicate, cluster, by)
    study = _settings({} if study is None else study, level)
    scenarios = import_estimates(file, layout, level, study.random_numbers == "common")
    study = _fitted_to(study, scenarios)
    is_stated = "random_numbers" in study.model_fields_set
    if study.combine and not is_stated and pairs_by_identifier(scenarios, layout):
        study = study.model_copy(update={"random_numbers": "common"})
    folder = Path(out if out is not None else tempfile.mkdtemp(prefix="calibrant-"))
    manifest = _describe(study, scenarios, _command(file, folder, layout, study))

    with study.source.locating(), open_store(folder) as store:
        if (previous := store.previous()) and any(cell.kind != "imported" for cell in previous.cells):
            cause = "holds results of `calibrant run`"
            raise InputError(Problem(cause, "choose a new `--out` folder", file=str(folder)))
        store.begin(manifest, {cell.key: "0" for cell in manifest.cells})
        stored = (rows for scenario in scenarios for rows in scenario.rows.values())
        for cell, rows in zip(manifest.cells, stored, strict=True):
            if store.missing(cell.key, rows.num_rows):
                store.add(cell.key, 0, rows)
        store.flush()
        return finish(store, lambda: manifest, report)


def _settings(given: StudyLike, level: float) -> Study:
    if not 0 < level < 1:
        raise mistake(f"the level is {level:g}", "write 95% as 0.95")
    study = load(given)
    if others := sorted(study.model_fields_set - set(_STUDY_KEYS)):
        hint = f"`summarize` reads only {', '.join(_STUDY_KEYS)}"
        raise study.source.error(Problem("this does not apply to estimates", hint, (key,)) for key in others)
    return study.model_copy(update={"level": level})


def _fitted_to(study: Study, scenarios: list[ImportedScenario]) -> Study:
    """The study, checked against the scenarios. Analyses that became scenarios are combined separately."""
    apart = scenarios[0].analysis_value
    combine = {
        name: entry.model_copy(update={"by": [*entry.by, apart]})
        if apart and apart not in entry.by
        else entry
        for name, entry in study.combine.items()
    }
    study = study.model_copy(update={"combine": combine})
    check_summaries(study, [scenario.values for scenario in scenarios], mistakes := Mistakes())
    if mistakes:
        raise study.source.error(mistakes)
    return study


def _describe(study: Study, scenarios: list[ImportedScenario], command: str) -> Manifest:
    entries = [
        ScenarioEntry(label=x.label, values=dict(x.values), replicates=x.replicates) for x in scenarios
    ]
    cells, truths = [], []
    for scenario in scenarios:
        for name, rows in scenario.rows.items():
            # Rows are filed under their own content, so a corrected file never meets the old one's rows.
            key = hashlib.sha256(rows.combine_chunks().to_batches()[0].serialize()).hexdigest()[:16]
            kind = dict.fromkeys(("kind", "estimator", "engine"), "imported")
            place = {"scenario": scenario.label, "analysis": name}
            cells.append(CellEntry.model_validate({"key": key} | place | kind))
            truths.append(place | _truth(rows))
    unpaired = [{"scenario": x.label, "reference": x.reference} for x in scenarios if x.reference]
    tables = {"truths": truths, "unpaired": unpaired}
    return new_manifest(study, command, entries, cells).model_copy(update={"tables": tables})


def _truth(rows: pa.Table) -> Record:
    least, most = extent(rows[f"{QUANTITY}.truth"].to_numpy())
    return {"quantity": QUANTITY, "value": least if least == most else None, "error": 0.0, "method": "stated"}


def _command(
    file: str | PathLike[str] | pd.DataFrame, folder: Path, layout: FileColumns, study: Study
) -> str:
    name = "estimates.csv" if isinstance(file, pd.DataFrame) else Path(file).name
    options = [(key, value) for key, value in asdict(layout).items() if key != "by" and value is not None]
    options += [*(("by", column) for column in layout.by), ("level", study.level)]
    if study.source.path or study.combine or study.require:
        options.append(("study", (study.source.path or Path("study.yaml")).name))
    words = [
        word for key, value in [("out", folder.name or "."), *options] for word in (f"--{key}", str(value))
    ]
    return shlex.join(["calibrant", "summarize", name, *words])
