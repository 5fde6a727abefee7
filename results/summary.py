"""From a run's stored rows to its CSV files."""

import gc
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import batched
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..study.scenarios import spell
from .contrasts import (
    Kept,
    Summarised,
    between_analyses,
    between_unpaired,
    combination_weights,
    over_scenarios,
)
from .csv_text import Column, columns_in
from .failures import audit, troubled_fits
from .manifest import Manifest, ScenarioEntry
from .notes import joined
from .requirements import ABSENT, unmatched, verdicts
from .run_folder import Results, scenario_types, write_csv
from .stopping_notes import untaken
from .stored_analysis import StoredAnalysis, StoredRun
from .tables import (
    COLUMNS,
    ContrastRow,
    FailureRow,
    FigureColumns,
    ObservedRow,
    RequirementRow,
    TableRow,
    ThresholdRow,
    spelt,
)
from .thresholds import observed_rows, threshold_rows

# Small scenarios take each step together, up to this many rows. That keeps the step's code in the processor's
# cache, and saves about a third of the time.
ROWS_AT_ONCE = 20_000


@dataclass
class _Gathered:
    """The rows of the tables, as they are gathered from one scenario after another."""

    summary: list[tuple[Summarised, Mapping[str, str]]] = field(default_factory=list)  # with their notes
    differences: list[ContrastRow] = field(default_factory=list)
    logs: list[pa.Table] = field(default_factory=list)
    failures: list[FailureRow] = field(default_factory=list)
    requirements: list[RequirementRow] = field(default_factory=list)
    thresholds: list[ThresholdRow] = field(default_factory=list)
    observed: list[ObservedRow] = field(default_factory=list)
    kept: Kept = field(default_factory=dict)


def write_summaries(folder: str | PathLike[str], manifest: Manifest, into: Path | None = None) -> Results:
    """Read the rows, a few scenarios at a time, and write the CSV files: to `into`, or else to `folder`."""
    results = Results(folder, manifest)
    cells, gathered = StoredRun(results), _Gathered()
    largest = max((x.replicates * len(cells.entries[x.label]) for x in manifest.scenarios), default=0)
    for scenarios in batched(manifest.scenarios, max(ROWS_AT_ONCE // max(largest, 1), 1)):
        with _collecting_afterwards():
            _add_scenarios(gathered, cells, scenarios)
    gathered.differences += between_unpaired(cells, gathered.kept)
    gathered.requirements.sort(key=attrgetter("requirement"))

    value_names = list(scenario_types(manifest))
    levels = {scenario.label: levels_of(scenario.values, value_names) for scenario in manifest.scenarios}
    contrasts: list[ContrastRow] = []
    contrast_levels: list[list[str]] = []
    for group in combination_weights(results):
        rows = list(over_scenarios(group, gathered.kept, cells))
        contrasts += rows
        contrast_levels += [levels_of(group.by, value_names)] * len(rows)
    contrasts += gathered.differences
    contrast_levels += [levels[row.scenario] for row in gathered.differences]
    summary = _summary_columns(gathered.summary)
    summary_levels = [levels[label] for label in dict(summary)["scenario"]]

    target = into or results.folder
    write_csv(_with_levels(summary, value_names, summary_levels), target / "summary.csv")
    write_csv(
        _with_levels(_columns("contrasts", contrasts), value_names, contrast_levels), target / "contrasts.csv"
    )
    write_csv(_log_columns(gathered.logs), target / "convergence.csv")
    write_csv(_columns("failures", gathered.failures), target / "failures.csv")
    _refuse_unmatched(results, gathered)
    write_csv(_columns("requirements", gathered.requirements), target / "requirements.csv")
    write_csv(_columns("thresholds", gathered.thresholds), target / "thresholds.csv")
    write_csv(_columns("observed", gathered.observed), target / "observed.csv")
    return results


@contextmanager
def _collecting_afterwards() -> Iterator[None]:
    """Hold off Python's collector of garbage until the block ends.

    The figures in hand would otherwise set off searches of all memory, which take a tenth of the time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _add_scenarios(gathered: _Gathered, cells: StoredRun, scenarios: Sequence[ScenarioEntry]) -> None:
    study = cells.results.study
    flags = study.weighting.flags if study.weighting else {}
    opened = cells.of_each([scenario.label for scenario in scenarios])
    every = [(scenario, x) for scenario, analyses in zip(scenarios, opened, strict=True) for x in analyses]
    summaries = [_summarise(analysis) for _, analysis in every]
    for (scenario, analysis), summarised in zip(every, summaries, strict=True):
        notes = untaken(study, analysis)
        gathered.kept[scenario.label, analysis.entry.analysis] = summarised
        gathered.summary.append((summarised, notes))
        gathered.requirements += verdicts(study, scenario, analysis, summarised.keys, notes)
    for _, analysis in every:
        log = troubled_fits(analysis)
        if log is not None:
            gathered.logs.append(log)
        gathered.failures += audit(analysis, log, flags)
    for analyses in opened:
        gathered.thresholds += threshold_rows(study, analyses)
        gathered.observed += observed_rows(analyses)
        gathered.differences += between_analyses(study, analyses, gathered.kept)


def _summarise(analysis: StoredAnalysis) -> Summarised:
    keys = analysis.keys()
    figures = {key: analysis.figure(key).without_influence() for key, shown in keys.items() if key == shown}
    return Summarised(analysis.entry, analysis.count, keys, figures, analysis.exact)


def _summary_columns(analyses: Iterable[tuple[Summarised, Mapping[str, str]]]) -> list[Column]:
    """Return the columns of summary.csv, which has a row for each figure of each analysis."""
    columns: dict[str, list[Any]] = {name: [] for name in COLUMNS["summary"]}
    for analysis, notes in analyses:
        entry, figures = analysis.entry, analysis.figures
        for name in ("scenario", "analysis", "estimator"):
            columns[name] += [getattr(entry, name)] * len(figures)
        for name in ("quantity", "measure", "subset"):
            columns[name] += map(attrgetter(name), figures)
        for name in FigureColumns.__annotations__:
            columns[name] += map(attrgetter(name), figures.values())
        columns["exact"] += [analysis.exact.get(key, math.nan) for key in figures]
        columns["attempted"] += [analysis.attempted] * len(figures)
        columns["note"] += [
            joined(figure.note, notes[key.quantity]) if key.quantity in notes else figure.note
            for key, figure in figures.items()
        ]
    return list(columns.items())


def levels_of(values: Mapping[str, Any], names: Sequence[str]) -> list[str]:
    """Write the level of each scenario value, or nothing where there is none."""
    levels = (values.get(name, "") for name in names)
    return [spell(tuple(level)) if isinstance(level, list) else spelt(level) for level in levels]


def _columns(table: str, rows: Sequence[TableRow]) -> list[Column]:
    return [(name, list(map(attrgetter(name), rows))) for name in COLUMNS[table]]


def _with_levels(columns: list[Column], names: list[str], levels: list[list[str]]) -> list[Column]:
    """Insert a column for each scenario value after `scenario`. `levels` has an entry for each row."""
    after = [name for name, _ in columns].index("scenario") + 1
    values = [(name, [row[position] for row in levels]) for position, name in enumerate(names)]
    return [*columns[:after], *values, *columns[after:]]


def _log_columns(logs: Sequence[pa.Table]) -> list[Column]:
    """Return the usual columns of convergence.csv, blank if no fit has them, and then any others."""
    count = sum(log.num_rows for log in logs)
    stored = columns_in(pa.concat_tables(logs, promote_options="permissive").to_pandas()) if logs else []
    return list((dict.fromkeys(COLUMNS["convergence"], [math.nan] * count) | dict(stored)).items())


def _refuse_unmatched(results: Results, gathered: _Gathered) -> None:
    """Raise an error for each requirement that covers no figure of the run."""
    matched = {row.requirement for row in gathered.requirements if row.note != ABSENT}
    problems = []
    for position, requirement in enumerate(results.study.require):
        if position + 1 not in matched:
            shown = [(kept.entry.analysis, key) for kept in gathered.kept.values() for key in kept.keys]
            problems.append(unmatched(position, requirement, shown))
    if problems:
        raise results.study.source.error(problems)
