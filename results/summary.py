"""From a run's stored rows to its CSV files."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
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
    ObservedRow,
    RequirementRow,
    SummaryRow,
    TableRow,
    ThresholdRow,
    figure_columns,
    spelt,
)
from .thresholds import observed_rows, threshold_rows

# Small scenarios take each step together, up to this many rows. That keeps the step's code in the processor's
# cache, and saves about a third of the time.
ROWS_AT_ONCE = 20_000


@dataclass
class _Gathered:
    """The rows of the tables, as they are gathered from one scenario after another."""

    summary: list[SummaryRow] = field(default_factory=list)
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
    summary_levels = [levels[row.scenario] for row in gathered.summary]

    target = into or results.folder
    summary = _with_levels(_frame("summary", gathered.summary), value_names, summary_levels)
    write_csv(summary, target / "summary.csv")
    write_csv(
        _with_levels(_frame("contrasts", contrasts), value_names, contrast_levels), target / "contrasts.csv"
    )
    write_csv(_log_frame(gathered.logs), target / "convergence.csv")
    write_csv(_frame("failures", gathered.failures), target / "failures.csv")
    _refuse_unmatched(results, gathered)
    write_csv(_frame("requirements", gathered.requirements), target / "requirements.csv")
    write_csv(_frame("thresholds", gathered.thresholds), target / "thresholds.csv")
    write_csv(_frame("observed", gathered.observed), target / "observed.csv")
    return results


def _add_scenarios(gathered: _Gathered, cells: StoredRun, scenarios: Sequence[ScenarioEntry]) -> None:
    study = cells.results.study
    flags = study.weighting.flags if study.weighting else {}
    opened = cells.of_each([scenario.label for scenario in scenarios])
    every = [(scenario, x) for scenario, analyses in zip(scenarios, opened, strict=True) for x in analyses]
    summaries = [_summarise(analysis) for _, analysis in every]
    for (scenario, analysis), summarised in zip(every, summaries, strict=True):
        notes = untaken(study, analysis)
        gathered.kept[scenario.label, analysis.entry.analysis] = summarised
        gathered.summary += _summary_rows(summarised, notes)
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
    figures = {
        key: analysis.figure(key)._replace(influence=None) for key, shown in keys.items() if key == shown
    }
    return Summarised(analysis.entry, analysis.count, keys, figures, analysis.exact)


def _summary_rows(analysis: Summarised, notes: Mapping[str, str]) -> Iterator[SummaryRow]:
    for key, figure in analysis.figures.items():
        yield SummaryRow(
            scenario=analysis.entry.scenario,
            analysis=analysis.entry.analysis,
            estimator=analysis.entry.estimator,
            quantity=key.quantity,
            measure=key.measure,
            subset=key.subset,
            **figure_columns(figure),
            exact=analysis.exact.get(key, math.nan),
            attempted=analysis.attempted,
            note=joined(figure.note, notes.get(key.quantity, "")),
        )


def levels_of(values: Mapping[str, Any], names: Sequence[str]) -> list[str]:
    """Write the level of each scenario value, or nothing where there is none."""
    levels = (values.get(name, "") for name in names)
    return [spell(tuple(level)) if isinstance(level, list) else spelt(level) for level in levels]


def _frame(table: str, rows: Sequence[TableRow]) -> pd.DataFrame:
    columns = list(COLUMNS[table])
    return pd.DataFrame(list(map(attrgetter(*columns), rows)), columns=columns)


def _with_levels(frame: pd.DataFrame, names: list[str], levels: list[list[str]]) -> pd.DataFrame:
    """Insert a column for each scenario value after `scenario`. `levels` has an entry for each row."""
    after = list(frame.columns).index("scenario") + 1
    return pd.concat(
        [frame.iloc[:, :after], pd.DataFrame(levels, columns=names), frame.iloc[:, after:]], axis=1
    )


def _log_frame(logs: Sequence[pa.Table]) -> pd.DataFrame:
    frame = pa.concat_tables(logs, promote_options="permissive").to_pandas() if logs else pd.DataFrame()
    return frame.reindex(columns=list(dict.fromkeys([*COLUMNS["convergence"], *frame.columns])))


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
