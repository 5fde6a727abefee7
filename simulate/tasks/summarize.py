"""Estimates made elsewhere, arranged as the scenarios, analyses and replicates of a run."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ...results.columns import Columns, as_table, put, select
from ...results.fits import Fits
from ...results.problems import FitProblem
from ...results.tables import spelt
from ...study import limits
from ...study.errors import InputError, Problem, mistake
from ...study.files.datafile import read_lines, require_columns
from ...study.files.sheet import Uses
from ...study.language.functions import Array
from ...study.scenarios import TAKEN

QUANTITY = "effect"
_FIGURES = ("truth", "estimate", "se", "low", "high")
_LABELS = ("analysis", "replicate", "cluster")


@dataclass(frozen=True)
class FileColumns:
    """The column that holds each thing. `truth` may be a number instead."""

    estimate: str
    truth: float | str
    se: str | None = None
    low: str | None = None
    high: str | None = None
    analysis: str | None = None
    replicate: str | None = None
    cluster: str | None = None
    by: tuple[str, ...] = ()

    def columns(self, *roles: str) -> dict[str, str]:
        """Return the column of each of these roles that has one."""
        return {role: name for role in roles if isinstance(name := getattr(self, role), str)}


@dataclass(frozen=True)
class ImportedScenario:
    """One scenario, with each analysis's rows as they are stored.

    Analyses that cannot be paired are scenarios of their own, told apart by the value `analysis_value`.
    Each is contrasted with the scenario `reference`, which holds the first analysis at the same values.
    """

    label: str
    values: dict[str, float | str]
    identifiers: Array  # of its data sets, numbered over the whole table
    rows: dict[str, pa.Table]
    analysis_value: str | None = None
    reference: str | None = None

    @property
    def replicates(self) -> int:
        return len(self.identifiers)


def import_estimates(
    source: str | PathLike[str] | pd.DataFrame, file_columns: FileColumns, level: float, common: bool
) -> list[ImportedScenario]:
    """Return a table's scenarios in its order. With `common`, an identifier is one seed in all of them.

    Without columns for an interval, it is Wald's: the estimate plus or minus z((1 + level)/2) standard
    errors.
    """
    if (file_columns.low is None) != (file_columns.high is None):
        raise mistake("an interval has two ends", "give both `--low` and `--high`, or neither")
    if common and file_columns.replicate is None:
        raise mistake("common random numbers need the replicates' identifiers", "give `--replicate`")
    table, values = _read(source, file_columns)
    file = table.attrs["file"]
    if file_columns.low is None:
        margin = NormalDist().inv_cdf(0.5 + level / 2) * table["se"]
        table["low"], table["high"] = table["estimate"] - margin, table["estimate"] + margin
    codes, names = pd.factorize(table["analysis"])
    analyses = list(map(spelt, names))
    fits = {role: table[role].to_numpy(float) for role in _FIGURES}
    fits |= {"line": table.index.to_numpy(), "analysis": codes, "scenario": _numbered(values)}
    fits |= _identifiers(table, fits, file_columns)
    apart = None
    if not all(_is_paired(select(fits, rows), file_columns) for rows in _positions(fits["scenario"])):
        apart = _value_name(str(file_columns.analysis))
        values.insert(0, apart, np.array(analyses, object)[codes], allow_duplicates=True)
        fits["scenario"] = _numbered(values)
    if not values.columns.is_unique:
        raise mistake("a column is given twice among `--by` and `--analysis`", "give each once")
    positions = _positions(fits["scenario"])
    levels = values.iloc[[rows[0] for rows in positions]].to_numpy(object)
    scenarios = [
        _arrange(dict(zip(values, scenario_levels, strict=True)), select(fits, rows), analyses, common, file)
        for scenario_levels, rows in zip(levels, positions, strict=True)
    ]
    return _with_references(scenarios, apart, analyses) if apart else scenarios


def pairs_by_identifier(scenarios: list[ImportedScenario], file_columns: FileColumns) -> bool:
    """Whether to pair scenarios by `--replicate`, when it is not stated whether they share random numbers.

    The variance of paired differences or sums estimates their Monte Carlo error whether or not the scenarios
    are independent. Adding the scenarios' variances does so only if they are.
    """
    identifiers = [scenario.identifiers for scenario in scenarios]
    is_shared = len(np.unique(np.concatenate(identifiers))) < sum(map(len, identifiers))
    if file_columns.replicate is None or not is_shared:
        return False
    if file_columns.cluster is None and all(
        np.array_equal(numbers, identifiers[0]) for numbers in identifiers
    ):
        return True
    raise mistake(
        f"scenarios share values of `{file_columns.replicate}`, so `combine` needs to know if they share "
        "seeds",
        "add `random_numbers: common` to the study file if they do, and else `random_numbers: independent`",
    )


def as_truth(truth: float | str) -> float | str:
    """Return the truth as a number if it is written as one, and otherwise as the name of a column."""
    with suppress(ValueError):
        truth = float(truth)
    if isinstance(truth, float) and not math.isfinite(truth):
        raise mistake(f"the truth is {truth}", "give `--truth` a finite number, or a column")
    return truth


def _read(
    source: str | PathLike[str] | pd.DataFrame, file_columns: FileColumns
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Read the fits by role, and their scenario values. Both tables are indexed by line."""
    figures, labels = file_columns.columns(*_FIGURES), file_columns.columns(*_LABELS)
    named = [*labels.values(), *file_columns.by]
    needed = [*figures.values(), *named]
    # A study file selects scenarios by their codes, so only the other labelled columns take their labels.
    shown = set(named) - set(figures.values())
    table = read_lines(
        source, Uses(needed, shown, shown, by_label=shown - set(file_columns.by), infinite=True)
    )
    require_columns(table, needed)
    file, lines = table.attrs["file"], table.index.to_numpy()

    def refuse(wrong: pd.Series, cause: str, hint: str) -> None:
        _refuse(file, lines, wrong.to_numpy(), cause, hint)

    for name in figures.values():
        if table[name].dtype.kind != "f":
            refuse(table[name].notna(), f"`{name}` holds text", "name a column of numbers")
    for name in named:
        refuse(table[name].isna(), f"`{name}` is blank", "fill it in on every line")
    absent = {"truth": file_columns.truth, "analysis": file_columns.estimate} | dict.fromkeys(
        _FIGURES[2:], np.nan
    )
    fits = pd.DataFrame(absent | {role: table[name] for role, name in (figures | labels).items()})
    fits.attrs = table.attrs
    no_truth = np.isfinite(fits["estimate"]) & ~np.isfinite(fits["truth"])
    refuse(no_truth, f"`{file_columns.truth}` is blank or infinite", "give every estimate its truth")
    refuse(fits["se"] < 0, f"`{file_columns.se}` is negative", "leave the cell empty if there is no error")
    refuse(
        fits["low"] > fits["high"], f"`{file_columns.low}` is above `{file_columns.high}`", "exchange them"
    )
    return fits, table[list(file_columns.by)].rename(columns=_value_name)


def _numbered(values: pd.DataFrame) -> Array:
    """Return each row's scenario, numbered in order of appearance."""
    if values.empty:
        return np.zeros(len(values), int)
    groups = values.groupby([column for _, column in values.items()], sort=False)
    if groups.ngroups > limits.SCENARIOS:
        cause = f"there are {groups.ngroups:,} scenarios"
        raise mistake(cause, f"the limit is {limits.SCENARIOS:,}; check the columns of `--by`")
    return np.asarray(groups.ngroup())


def _positions(numbers: Array) -> list[Array]:
    """Return, for each number from 0, the positions of the rows that have it."""
    return np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1])


def _identifiers(table: pd.DataFrame, fits: Columns, file_columns: FileColumns) -> Columns:
    """Return each fit's `replicate` and `cluster`, numbered in sorted order, and its `id` as written."""
    identifiers = (
        {"cluster": pd.factorize(table["cluster"], sort=True)[0]} if file_columns.cluster is not None else {}
    )
    cells = pd.DataFrame({role: fits[role] for role in ("scenario", "analysis")})
    if file_columns.replicate is None:
        counted = cells.groupby(list(cells)).cumcount().to_numpy()
        return identifiers | {"replicate": counted, "id": counted}
    identifiers |= {
        "replicate": pd.factorize(table["replicate"], sort=True)[0],
        "id": table["replicate"].to_numpy(),
    }
    is_repeated = cells.assign(replicate=identifiers["replicate"]).duplicated().to_numpy()
    cause = f"`{file_columns.replicate}` {spelt(identifiers['id'][is_repeated.argmax()])} comes a second time"
    hint = "name the columns that tell such rows apart, with `--by` or `--analysis`"
    _refuse(table.attrs["file"], fits["line"], is_repeated, cause, hint)
    return identifiers


def _is_paired(fits: Columns, file_columns: FileColumns) -> bool:
    """Whether it is known which rows of a scenario's analyses belong to one data set."""
    codes, analyses = pd.factorize(fits["analysis"])
    if file_columns.replicate is not None:
        return len(analyses) == 1 or len(pd.unique(fits["replicate"])) < len(codes)
    return len(codes) % len(analyses) == 0 and bool((codes == np.arange(len(codes)) % len(analyses)).all())


def _arrange(
    values: dict[str, Any], fits: Columns, analyses: list[str], common: bool, file: str
) -> ImportedScenario:
    """Arrange one scenario's fits so that every analysis has a row for each of its data sets."""
    label = ", ".join(f"{name}={spelt(level)}" for name, level in values.items()) or "base"
    replicates, first, places = np.unique(fits["replicate"], return_index=True, return_inverse=True)
    data_sets = {role: fits[role][first] for role in ("id", "cluster") if role in fits}
    if common and replicates[-1] != len(replicates) - 1:
        cause = f"`{label}` lacks replicates that other scenarios have, so it cannot be paired with them"
        raise mistake(cause, "add a row with a blank estimate for each, or drop `random_numbers: common`")
    if "cluster" in fits:
        changes_cluster = fits["cluster"] != data_sets["cluster"][places]
        cause = "this replicate is in another cluster above"
        _refuse(file, fits["line"], changes_cluster, cause, "give each data set one cluster")
    rows = {}
    for code in np.unique(fits["analysis"]):
        of_analysis = np.flatnonzero(fits["analysis"] == code)
        aligned: Columns = {}
        put(
            aligned,
            len(first),
            places[of_analysis],
            {role: fits[role][of_analysis].astype(float) for role in ("line", *_FIGURES)},
        )
        rows[analyses[code]] = _rows(label, analyses[code], aligned | data_sets)
    return ImportedScenario(label, values, replicates, rows)


def _rows(scenario: str, analysis: str, fits: Columns) -> pa.Table:
    """Return one analysis's stored rows. A replicate with no finite estimate has failed."""
    lines, failed = fits["line"], ~np.isfinite(fits["estimate"])
    problems = {}
    for position in np.flatnonzero(failed).tolist():
        if np.isnan(lines[position]):
            problems[position] = FitProblem("no row", f"for data set {spelt(fits['id'][position])}")
        else:
            problems[position] = FitProblem("no estimate", f"line {lines[position]:.0f}")
    columns = Fits.of(len(lines), problems).columns({})
    columns[f"{QUANTITY}.truth"] = fits["truth"]
    columns |= {f"{QUANTITY}.{figure}": np.where(failed, np.nan, fits[figure]) for figure in _FIGURES[1:]}
    if "cluster" in fits:
        columns["fit.cluster"] = fits["cluster"].astype(np.int64)
    return as_table(scenario, analysis, np.arange(len(lines)), columns)


def _with_references(
    scenarios: list[ImportedScenario], apart: str, analyses: list[str]
) -> list[ImportedScenario]:
    """Make the first analysis the reference among scenarios that differ only in the value `apart`."""
    firsts: dict[str, str] = {}
    references = {}
    for scenario in sorted(scenarios, key=lambda scenario: analyses.index(str(scenario.values[apart]))):
        first = firsts.setdefault(repr(scenario.values | {apart: ""}), scenario.label)
        references[scenario.label] = None if first == scenario.label else first
    return [
        replace(scenario, analysis_value=apart, reference=references[scenario.label])
        for scenario in scenarios
    ]


def _value_name(column: str) -> str:
    """Return a column's name as a scenario value, with `_` added if the results use that name."""
    return f"{column}_" if column in (*TAKEN, "name") else column


def _refuse(file: str, lines: Array, wrong: Array, cause: str, hint: str) -> None:
    """Raise a mistake at the first line that is `wrong`, if there is one."""
    if wrong.any():
        raise InputError(Problem(cause, hint, file=file, line=int(lines[wrong.argmax()])))
