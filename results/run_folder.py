"""A finished run, opened from its folder, and the CSV files that it is kept in."""

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ..study.errors import InputError, Problem, mistake, suggest
from ..study.load import load
from ..study.schema import Study
from .csv_text import Column, columns_in, csv_text, guarded, unguarded
from .files import write_whole
from .integrity import check_files
from .manifest import AnalysisEntry, Manifest, read_manifest
from .rows import AnalysisRows, Part, RowFiles, list_parts
from .tables import COLUMNS, FITTED_PRIORS, RequirementRow, fitted_prior_rows, typed_rows

_TYPES = {
    **dict.fromkeys(("name", "scenario", "analysis", "estimator", "quantity", "measure", "subset"), "str"),
    **dict.fromkeys(("note", "status", "reason", "check", "verdict", "engine"), "str"),
    **dict.fromkeys(("direction", "reading", "reference"), "str"),
    **dict.fromkeys(("used", "attempted", "replicate", "count", "requirement"), "int64"),
    "paired": "bool",
    "borderline": "boolean",
}


class Results:
    """The tables of a finished run. Each is read when it is first used.

    Opening a folder checks its files against its manifest. A run that is still being written passes its own
    `manifest`, and nothing is checked.
    """

    def __init__(self, folder: str | PathLike[str], manifest: Manifest | None = None) -> None:
        self.folder = Path(folder)
        self.manifest = manifest or read_manifest(self.folder)
        if manifest is None:
            check_files(self.folder, self.manifest)

    def __repr__(self) -> str:
        return f"Results({str(self.folder)!r})"

    @cached_property
    def study(self) -> Study:
        return load(self.manifest.study)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Every measure, per scenario, analysis and subset."""
        return self._read("summary")

    @cached_property
    def contrasts(self) -> pd.DataFrame:
        """Each `combine` entry, and each analysis minus the first."""
        return self._read("contrasts")

    @cached_property
    def convergence(self) -> pd.DataFrame:
        """Each fit that failed, did not converge, was separated or was retried."""
        return self._read("convergence")

    @cached_property
    def failures(self) -> pd.DataFrame:
        """Troubled fits by cause, whether they depend on the data, and the figures at worst."""
        return self._read("failures")

    @cached_property
    def requirements(self) -> pd.DataFrame:
        """The verdict on each `require` entry, for each row of the summary that it covers."""
        return self._read("requirements")

    @cached_property
    def thresholds(self) -> pd.DataFrame:
        """Each propensity diagnostic's rate across thresholds, and at the one with 5% false alarms."""
        return self._read("thresholds")

    @cached_property
    def observed(self) -> pd.DataFrame:
        """Each propensity diagnostic in the `cohort` itself, and its percentile among the replicates."""
        return self._read("observed")

    def table(self, name: str) -> pd.DataFrame:
        """One of the manifest's tables, such as `truths`; empty if the run has none."""
        if name == FITTED_PRIORS:
            return pd.DataFrame(fitted_prior_rows(self.study))
        tables = self.manifest.tables.by_name()
        if name not in tables:
            raise mistake(f"there is no table `{name}`", suggest(name, [*tables, FITTED_PRIORS]))
        return pd.DataFrame([record.as_row() for record in tables[name]])

    def rows(self, scenario: str, analysis: str, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """The stored rows of one analysis in one scenario, in order of replicate."""
        stored = self.cell_rows(scenario, analysis)
        for column in columns or ():
            if column not in stored.schema.names:
                raise mistake(f"the rows have no column `{column}`", suggest(column, stored.schema.names))
        frame: pd.DataFrame = stored.read(columns).to_pandas()
        return frame

    def cell_rows(self, scenario: str, analysis: str, most: int | None = None) -> AnalysisRows:
        """The same rows, or the first `most` of them, not yet read."""
        if scenario not in self._cells:
            raise mistake(f"there is no scenario `{scenario}`", suggest(scenario, self._cells))
        count, entries = self._cells[scenario]
        if analysis not in entries:
            raise mistake(f"there is no analysis `{analysis}`", suggest(analysis, entries))
        entry = entries[analysis]
        parts = self._parts.get(entry.key, [])
        return AnalysisRows(self._files, parts, min(count, most or count), entry.first_row)

    def scenario_label(self, scenario: str | int) -> str:
        """The label of a scenario that is given by its label or, failing that, by its number from 1."""
        labels = list(self._cells)
        numbered = {str(number): label for number, label in enumerate(labels, 1)}
        if isinstance(scenario, str) and scenario in labels:
            return scenario
        if str(scenario) not in numbered:
            hint = f"{suggest(str(scenario), labels)} (or give a number from 1 to {len(labels)})"
            raise mistake(f"there is no scenario `{scenario}`", hint)
        return numbered[str(scenario)]

    def analysis_entries(self, scenario: str | int | None, analysis: str | None) -> list[AnalysisEntry]:
        """The manifest's entries for this scenario and this analysis, or for all where none is named."""
        label = None if scenario is None else self.scenario_label(scenario)
        entries = [entry for entry in self.manifest.cells if label in (None, entry.scenario)]
        names = dict.fromkeys(entry.analysis for entry in entries)
        if analysis is not None and analysis not in names:
            raise mistake(f"there is no analysis `{analysis}`", suggest(analysis, names))
        return [entry for entry in entries if analysis in (None, entry.analysis)]

    @property
    def holds(self) -> bool:
        """Whether every requirement is shown to hold. An inconclusive one is not."""
        return bool((self.requirements["verdict"] == "holds").all())

    def assert_requirements(self) -> None:
        """Raise AssertionError unless the study has requirements and each is shown to hold."""
        __tracebackhide__ = True
        if self.requirements.empty:
            raise AssertionError("the study has no `require:` entry, so there is nothing to assert")
        unmet = self.requirements[self.requirements["verdict"] != "holds"]
        if len(unmet):
            title = f"{len(unmet)} of {len(self.requirements)} required figures are not shown to hold:"
            raise AssertionError("\n  ".join([title, *map(_describe, typed_rows(unmet, RequirementRow))]))

    @cached_property
    def _files(self) -> RowFiles:
        return RowFiles(self.folder)

    @cached_property
    def _parts(self) -> dict[str, list[Part]]:
        return list_parts(self.folder)

    @cached_property
    def _cells(self) -> dict[str, tuple[int, dict[str, AnalysisEntry]]]:
        cells: dict[str, tuple[int, dict[str, AnalysisEntry]]]
        cells = {scenario.label: (scenario.replicates, {}) for scenario in self.manifest.scenarios}
        for cell in self.manifest.cells:
            cells[cell.scenario][1][cell.analysis] = cell
        return cells

    def _read(self, name: str) -> pd.DataFrame:
        path = self.folder / f"{name}.csv"
        types = {column: _TYPES.get(column, "float64") for column in COLUMNS[name]}
        if name in ("summary", "contrasts"):
            types |= {guarded(column): kind for column, kind in scenario_types(self.manifest).items()}
        return read_csv(path, types)


def scenario_types(manifest: Manifest) -> dict[str, str]:
    """The dtype of each scenario value's column: text if any of its levels is a label or a vector."""
    types: dict[str, str] = {}
    for scenario in manifest.scenarios:
        for name, level in scenario.values.items():
            types[name] = "str" if isinstance(level, str | list) else types.get(name, "float64")
    return types


def write_csv(table: pd.DataFrame | Sequence[Column], path: Path) -> None:
    """Write atomically. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def write(partial: Path) -> None:
        with partial.open("w", encoding="utf-8", newline="") as file:
            file.writelines(csv_text(columns_in(table) if isinstance(table, pd.DataFrame) else table))

    write_whole(path, write)


def read_csv(path: Path, types: dict[str, str]) -> pd.DataFrame:
    """Read what `write_csv` wrote. Each column in `types` must be there, and an empty text is not a blank."""
    try:
        columns = [*types, *pd.read_csv(path, nrows=0).columns]
        blanks = {column: [""] for column in columns if types.get(column) != "str"}
        frame = pd.read_csv(path, usecols=set(columns), dtype=types, keep_default_na=False, na_values=blanks)
    except (OSError, ValueError):
        cause = "is not as Calibrant wrote it" if path.exists() else "does not exist"
        raise InputError(Problem(cause, "run the study again to rewrite it", file=str(path))) from None
    return _without_guards(frame)


def _without_guards(frame: pd.DataFrame) -> pd.DataFrame:
    """A copy with the header and all text as they were before `write_csv`."""

    def changes(values: "pd.Index[Any] | pd.Series[Any]") -> dict[str, str]:
        texts = (text for text in values.unique() if isinstance(text, str))
        return {text: plain for text in texts if (plain := unguarded(text)) != text}

    frame = frame.rename(columns=changes(frame.columns))
    for position, (_, column) in enumerate(frame.items()):
        if column.dtype.kind == "O" and (changed := changes(column)):
            frame.isetitem(position, column.map(lambda text: changed.get(text, text)).array)
    return frame


def _describe(row: RequirementRow) -> str:
    limits = {"at least": row.at_least, "at most": row.at_most}
    wanted = " and ".join(f"{words} {limit:g}" for words, limit in limits.items() if pd.notna(limit))
    if pd.notna(row.exact):
        outcome = f"is exactly {row.exact:.6g}"
    elif pd.notna(row.value):
        outcome = f"is {row.value:.4g} (Monte Carlo interval {row.low:.4g} to {row.high:.4g})"
    else:
        outcome = "has no value"
    more = (
        ""
        if pd.isna(row.replicates_needed)
        else f"about {row.replicates_needed:,.0f} replicates might settle it"
    )
    subset = "" if row.subset == "all" else f", subset {row.subset}"
    where = f"{row.quantity} {row.measure} ({row.analysis}; {row.scenario}{subset})"
    return "; ".join(
        filter(None, (f"{row.verdict}: {where} {outcome}, and must be {wanted}", row.note, more))
    )
