"""Imported estimates stored as a run: its study, its manifest and its rows."""

import hashlib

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
from .summarize import QUANTITY, FileColumns, ImportedScenario, pairs_by_identifier

_STUDY_KEYS = ("title", "text", "combine", "require", "random_numbers")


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
    manifest = _describe(study, scenarios, command)
    store.begin(manifest, {entry.key: "0" for entry in manifest.cells})
    tables = (rows for scenario in scenarios for rows in scenario.rows.values())
    for entry, rows in zip(manifest.cells, tables, strict=True):
        if store.missing(entry.key, rows.num_rows):
            store.add(entry.key, 0, rows)
    store.flush()
    return manifest


def _describe(study: Study, scenarios: list[ImportedScenario], command: str) -> Manifest:
    scenario_entries, analysis_entries, truths, unpaired = [], [], [], []
    for scenario in scenarios:
        label = scenario.label
        scenario_entries.append(
            ScenarioEntry(label=label, values=dict(scenario.values), replicates=scenario.replicates)
        )
        if scenario.reference:
            unpaired.append(Unpaired(scenario=label, reference=scenario.reference))
        for name, rows in scenario.rows.items():
            analysis_entries.append(_entry(label, name, rows))
            truths.append(_truth(rows).placed(label, name))
    manifest = new_manifest(study, command, scenario_entries, analysis_entries)
    return manifest.model_copy(update={"tables": Tables(truths=truths, unpaired=unpaired)})


def _entry(scenario: str, analysis: str, rows: pa.Table) -> AnalysisEntry:
    """Rows are filed under their own content, so a corrected file never meets the old one's rows."""
    content = rows.combine_chunks().to_batches()[0].serialize()
    return AnalysisEntry(
        key=hashlib.sha256(content).hexdigest()[:16],
        scenario=scenario,
        analysis=analysis,
        kind="imported",
        method=MethodEntry(imported=True),
        estimator="imported",
        engine="imported",
    )


def _truth(rows: pa.Table) -> Truth:
    """The truth, which has no one value if it varies by replicate."""
    least, most = extent(rows[f"{QUANTITY}.truth"].to_numpy())
    return Truth(quantity=QUANTITY, value=least if least == most else None, error=0.0, method="stated")
