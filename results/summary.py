"""From a run's stored rows to its CSV files."""

import math
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from ..study.scenarios import spell
from .contrasts import (
    Difference,
    Summarised,
    between_analyses,
    between_unpaired,
    combination_weights,
    over_scenarios,
)
from .failures import audit, troubled_fits
from .manifest import Manifest
from .requirements import ABSENT, unmatched, verdicts
from .run_folder import Results, scenario_types, write_csv
from .stopping_notes import untaken
from .stored_analysis import Cells, StoredAnalysis
from .tables import COLUMNS, Row, spelt
from .thresholds import observed_rows, threshold_rows


def write_summaries(folder: str | PathLike[str], manifest: Manifest, into: Path | None = None) -> Results:
    """Read the rows, a scenario at a time, and write the CSV files: to `into`, or else to `folder`."""
    results = Results(folder, manifest)
    study, cells, types = results.study, Cells(results), scenario_types(manifest)
    flags = study.weighting.flags if study.weighting else {}
    places = {each.label: (each.label, *_levels(each.values, types)) for each in manifest.scenarios}
    rows: dict[str, list[Row]] = {name: [] for name in COLUMNS if name != "convergence"}
    kept: dict[tuple[str, str], Summarised] = {}
    differences: list[Difference] = []
    logs = []
    for scenario in manifest.scenarios:
        opened = cells.of(scenario.label)
        for cell in opened:
            kept[scenario.label, cell.entry.analysis] = summarised = _summarise(cell)
            notes = untaken(study, cell)
            rows["summary"] += _summary_rows(places[scenario.label], summarised, notes)
            rows["requirements"] += verdicts(study, scenario, cell, summarised.keys, notes)
            logs.append(log := troubled_fits(cell))
            rows["failures"] += audit(cell, log, flags)
            cell.release()
        rows["thresholds"] += threshold_rows(study, opened)
        rows["observed"] += observed_rows(opened)
        differences += between_analyses(opened, kept)
    for group in combination_weights(results):
        place = (group.name, "", *_levels(group.by, types))
        rows["contrasts"] += [(*place, *row) for row in over_scenarios(group, kept, cells)]
    differences += between_unpaired(cells, kept)
    rows["contrasts"] += [(name, *places[label], *row) for name, label, row in differences]
    rows["requirements"].sort(key=lambda row: row[0])

    target = into or results.folder
    write_csv(_log_frame([log for log in logs if log is not None]), target / "convergence.csv")
    for name, table in rows.items():
        if name == "requirements":
            _check_matched(results, {row[0] for row in table if row[-1] != ABSENT}, list(kept.values()))
        write_csv(_frame(name, table, list(types)), target / f"{name}.csv")
    return results


def _summarise(cell: StoredAnalysis) -> Summarised:
    keys = cell.keys()
    figures = {key: cell.figure(key)._replace(influence=None) for key, shown in keys.items() if key == shown}
    return Summarised(cell.entry, cell.count, keys, figures, cell.exact)


def _summary_rows(place: Row, cell: Summarised, notes: Mapping[str, str]) -> list[Row]:
    start = (*place, cell.entry.analysis, cell.entry.estimator)
    rows = []
    for key, figure in cell.figures.items():
        note = "; ".join(filter(None, (figure.note, notes.get(key.quantity))))
        exact = cell.exact.get(key, math.nan)
        rows.append((*start, *key, *figure[:4], exact, figure.used, cell.attempted, note))
    return rows


def _levels(values: Mapping[str, Any], types: Mapping[str, str]) -> list[str]:
    levels = (values.get(name, "") for name in types)
    return [spell(tuple(level)) if isinstance(level, list) else spelt(level) for level in levels]


def _frame(name: str, rows: list[Row], scenario_columns: list[str]) -> pd.DataFrame:
    columns = list(COLUMNS[name])
    if name in ("summary", "contrasts"):
        after = columns.index("scenario") + 1
        columns[after:after] = scenario_columns
    return pd.DataFrame(rows, columns=columns)


def _log_frame(logs: Sequence[pa.Table]) -> pd.DataFrame:
    frame = pa.concat_tables(logs, promote_options="permissive").to_pandas() if logs else pd.DataFrame()
    return frame.reindex(columns=list(dict.fromkeys([*COLUMNS["convergence"], *frame.columns])))


def _check_matched(results: Results, matched: set[int], cells: Sequence[Summarised]) -> None:
    problems = [
        unmatched(position, requirement, {(x.entry.analysis, key): 0 for x in cells for key in x.keys})
        for position, requirement in enumerate(results.study.require)
        if position + 1 not in matched
    ]
    if problems:
        raise results.study.source.error(problems)
