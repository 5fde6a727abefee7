"""Imported estimates stored as a run: its study, its manifest and its rows."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from ...diagnostics.performance import extent
from ...results.manifest import AnalysisEntry, Manifest, MethodEntry, ScenarioEntry
from ...results.records import Tables, Truth, Unpaired
from ...study.errors import InputError, Mistakes, Problem, mistake
from ...study.load import StudyLike, load
from ...study.requirements import check_summaries
from ...study.schema import Study
from ..running.record import new_manifest
from ..running.store import Store
from .file_columns import FileColumns
from .summarize import QUANTITY, ImportedScenario, pairs_by_identifier

_STUDY_KEYS = ("title", "text", "combine", "require", "random_numbers")
SHARED_ROWS = 50_000  # cells share a file of up to this many rows, since each file takes a millisecond


class _Cell(NamedTuple):
    scenario: str
    analysis: str
    rows: pa.Table


def load_settings(given: StudyLike, level: float) -> Study:
    """The study that accompanies estimates. It may state only what applies to their summaries."""
    if not 0 < level < 1:
        raise mistake(f"the level is {level:g}", "write 95% as 0.95")
    study = load(given)
    others = sorted(study.model_fields_set - set(_STUDY_KEYS))
    if others:
        hint = f"`summarize` reads only {', '.join(_STUDY_KEYS)}"
        raise study.source.error(Problem("this does not apply to estimates", hint, (key,)) for key in others)
    return study.model_copy(update={"level": level})


def adapt_study(study: Study, scenarios: list[ImportedScenario], file_columns: FileColumns) -> Study:
    """The study, checked against the scenarios. Analyses that became scenarios are combined separately."""
    analysis_value = scenarios[0].analysis_value
    combine = dict(study.combine)
    for name, entry in study.combine.items():
        if analysis_value and analysis_value not in entry.by:
            combine[name] = entry.model_copy(update={"by": [*entry.by, analysis_value]})
    study = study.model_copy(update={"combine": combine})
    mistakes = Mistakes()
    check_summaries(study, [scenario.values for scenario in scenarios], mistakes)
    if mistakes:
        raise study.source.error(mistakes)
    is_stated = "random_numbers" in study.model_fields_set
    if study.combine and not is_stated and pairs_by_identifier(scenarios, file_columns):
        return study.model_copy(update={"random_numbers": "common"})
    return study


def store_imported(store: Store, study: Study, scenarios: list[ImportedScenario], command: str) -> Manifest:
    """Write the scenarios' rows, and return the manifest that describes them."""
    previous = store.previous()
    if previous and not all(entry.method.imported for entry in previous.cells):
        cause = "holds results of `calibrant run`"
        raise InputError(Problem(cause, "choose a new `--out` folder", file=str(store.folder)))
    cells = [_Cell(each.label, name, rows) for each in scenarios for name, rows in each.rows.items()]
    entries, files = [], {}
    for neighbours in _sharing_a_file(cells):
        rows = pa.concat_tables(cell.rows for cell in neighbours).combine_chunks()
        key, first_row = _key(rows), 0
        files[key] = rows
        for cell in neighbours:
            entries.append(_entry(cell, key, first_row))
            first_row += cell.rows.num_rows
    tables = Tables(
        truths=[_truth(cell) for cell in cells],
        unpaired=[Unpaired(scenario=x.label, reference=x.reference) for x in scenarios if x.reference],
    )
    described = [ScenarioEntry(label=x.label, values=x.values, replicates=x.replicates) for x in scenarios]
    manifest = new_manifest(study, command, described, entries).model_copy(update={"tables": tables})
    store.begin(manifest, dict.fromkeys(files, "0"))
    for key, rows in files.items():
        if store.missing(key, rows.num_rows):
            store.add(key, 0, rows)
    store.flush()
    return manifest


def _sharing_a_file(cells: list[_Cell]) -> Iterator[list[_Cell]]:
    """Give the cells in runs of at most `SHARED_ROWS` rows, or singly if they have more."""
    neighbours: list[_Cell] = []
    count = 0
    for cell in cells:
        if neighbours and count + cell.rows.num_rows > SHARED_ROWS:
            yield neighbours
            neighbours, count = [], 0
        neighbours.append(cell)
        count += cell.rows.num_rows
    yield neighbours


def _key(rows: pa.Table) -> str:
    """Rows are filed under their own content, so a corrected file never meets the old one's rows."""
    return hashlib.sha256(rows.to_batches()[0].serialize()).hexdigest()[:16]


def _entry(cell: _Cell, key: str, first_row: int) -> AnalysisEntry:
    return AnalysisEntry(
        key=key,
        first_row=first_row,
        scenario=cell.scenario,
        analysis=cell.analysis,
        kind="imported",
        method=MethodEntry(imported=True),
        estimator="imported",
        engine="imported",
    )


def _truth(cell: _Cell) -> Truth:
    """The truth, which has no one value if it varies by replicate."""
    least, most = extent(cell.rows[f"{QUANTITY}.truth"].to_numpy())
    truth = Truth(quantity=QUANTITY, value=least if least == most else None, error=0.0, method="stated")
    return truth.placed(cell.scenario, cell.analysis)
