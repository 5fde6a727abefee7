"""Estimates made elsewhere, arranged as the scenarios, analyses and replicates of a run."""

from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ...results.columns import Columns, as_table
from ...results.fits import Fits
from ...results.problems import FitProblem
from ...results.tables import spelt
from ...study import limits
from ...study.errors import InputError, Problem, mistake
from ...study.files.datafile import Data, read_lines, require_columns
from ...study.files.sheet import Uses
from ...study.language.functions import Array
from ...study.scenarios import TAKEN
from .file_columns import OF_A_FIT, FileColumns

QUANTITY = "effect"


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


class _Groups(NamedTuple):
    """Fits that are alike in some way: each fit's group, numbered from 0, and each group's first fit."""

    number: Array
    first: Array

    @classmethod
    def of(cls, outer: Array, inner: Array, sort: bool = True) -> "_Groups":
        """Group by two codes from 0, in their sorted order or else in order of appearance."""
        pairs = outer * (inner.max() + 1) + inner
        number = _ranks(pairs) if sort else pd.factorize(pairs)[0]
        first = np.full(number.max() + 1, len(number))
        np.minimum.at(first, number, np.arange(len(number)))
        return cls(number, first)


class _Layout:
    """Where each fit is stored. A cell, one analysis in one scenario, has a row for each data set there."""

    def __init__(self, scenarios: _Groups, fits: Columns) -> None:
        self.scenarios = scenarios
        self.data_sets = _Groups.of(scenarios.number, fits["replicate"])
        self.cells = _Groups.of(scenarios.number, fits["analysis"])
        self.replicates = np.bincount(scenarios.number[self.data_sets.first])  # of each scenario
        self.data_set_edges = np.append(0, self.replicates.cumsum())
        self.scenario_of_cell = scenarios.number[self.cells.first]
        self.cell_sizes = self.replicates[self.scenario_of_cell]
        self.cell_edges = np.append(0, self.cell_sizes.cumsum())
        # A row's position less the number of its data set, which is the same throughout a cell.
        self.cell_offsets = self.cell_edges[:-1] - self.data_set_edges[self.scenario_of_cell]
        self.positions = self.cell_offsets[self.cells.number] + self.data_sets.number

    def of_cells(self, values: Array) -> Array:
        """Return, for each stored row, its cell's value."""
        return np.repeat(values, self.cell_sizes)

    def of_fits(self, values: Array) -> Array:
        """Return, for each stored row, its fit's value. It is NaN if the file has no such fit."""
        stored = np.full(self.cell_edges[-1], np.nan)
        stored[self.positions] = values
        return stored

    def of_data_sets(self, values: Array) -> Array:
        """Return, for each stored row, the value of its data set's first fit."""
        numbers = np.arange(self.cell_edges[-1]) - self.of_cells(self.cell_offsets)
        return np.asarray(values[self.data_sets.first][numbers])


def import_estimates(
    source: Data, file_columns: FileColumns, level: float, common: bool
) -> list[ImportedScenario]:
    """Return a table's scenarios in its order. With `common`, an identifier is one seed in all of them."""
    if common and file_columns.replicate is None:
        raise mistake("common random numbers need the replicates' identifiers", "give `--replicate`")
    table = _read(source, file_columns)
    fits, analyses = _fits(table, file_columns, level)
    by = [(_value_name(name), table[name]) for name in file_columns.by]
    scenarios = _scenarios([pd.factorize(column)[0] for _, column in by], fits)
    if file_columns.replicate is None:
        fits["replicate"] = fits["id"] = _counted(scenarios.number * len(analyses) + fits["analysis"])
    layout = _Layout(scenarios, fits)
    _refuse_repeats(layout, fits, file_columns, table.attrs["file"])

    apart = None
    if not _is_paired(layout, fits, file_columns):
        apart = _value_name(str(file_columns.analysis))
        by.insert(0, (apart, pd.Series(analyses).take(fits["analysis"])))
        layout = _Layout(_scenarios([scenarios.number, fits["analysis"]], fits), fits)
    if len(dict(by)) < len(by):
        raise mistake("a column is given twice among `--by` and `--analysis`", "give each once")
    first_rows = fits["row"][layout.scenarios.first]
    levels = {name: column.iloc[first_rows].tolist() for name, column in by}
    values = [{name: levels[name][number] for name in levels} for number in range(len(first_rows))]
    arranged = _arrange(layout, fits, values, analyses)
    if common:
        _require_every_replicate(arranged)
    if "cluster" in fits:
        data_sets = layout.data_sets
        changes_cluster = fits["cluster"] != fits["cluster"][data_sets.first][data_sets.number]
        cause, hint = "this replicate is in another cluster above", "give each data set one cluster"
        _refuse(table.attrs["file"], fits["line"], changes_cluster, cause, hint)
    return _with_references(arranged, apart, analyses) if apart else arranged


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


def _read(source: Data, file_columns: FileColumns) -> pd.DataFrame:
    """Read and check the columns that are named. The table is indexed by line."""
    figures = [name for columns in file_columns.methods.values() for name in columns.values()]
    figures = [*file_columns.columns("truth").values(), *figures]
    named = [*file_columns.columns("analysis", "replicate", "cluster").values(), *file_columns.by]
    needed = [*figures, *named]
    # A study file selects scenarios by their codes, so only the other labelled columns take their labels.
    shown = set(named) - set(figures)
    table = read_lines(
        source, Uses(needed, shown, shown, by_label=shown - set(file_columns.by), infinite=True)
    )
    require_columns(table, needed)

    def refuse(wrong: pd.Series, cause: str, hint: str) -> None:
        _refuse(table.attrs["file"], table.index.to_numpy(), wrong.to_numpy(), cause, hint)

    for name in figures:
        if table[name].dtype.kind != "f":
            refuse(table[name].notna(), f"`{name}` holds text", "name a column of numbers")
    for name in named:
        refuse(table[name].isna(), f"`{name}` is blank", "fill it in on every line")
    for columns in file_columns.methods.values():
        if isinstance(truth := file_columns.truth, str):
            no_truth = np.isfinite(table[columns["estimate"]]) & ~np.isfinite(table[truth])
            refuse(no_truth, f"`{truth}` is blank or infinite", "give every estimate its truth")
        if se := columns.get("se"):
            refuse(table[se] < 0, f"`{se}` is negative", "leave the cell empty if there is no error")
        if low := columns.get("low"):
            refuse(
                table[low] > table[columns["high"]], f"`{low}` is above `{columns['high']}`", "exchange them"
            )
    if not named:
        _refuse_empty_lines(table, figures)
    return table


def _refuse_empty_lines(table: pd.DataFrame, figures: list[str]) -> None:
    """Refuse an empty line among the rows, if that is how a data set whose fits all failed would be saved."""
    others = table.drop(columns=figures)
    steps = np.diff(table.index)
    if len(steps) and not others.notna().all().any():
        cause = "this line is empty, and could be a data set on which every fit failed"
        hint = "if it is, write NA in its cells, or add a column for `--replicate`; if not, remove it"
        _refuse(
            table.attrs["file"], table.index[:-1].to_numpy() + steps.min(), steps > steps.min(), cause, hint
        )


def _fits(table: pd.DataFrame, file_columns: FileColumns, level: float) -> tuple[Columns, list[str]]:
    """Return the fits, with each row's methods in turn, and the names of the analyses.

    A fit has its `row` and `line` in the table and its `id` as written. Its `analysis` is numbered in order
    of appearance, and its `replicate` and `cluster` in sorted order.
    """
    truth = table[file_columns.truth] if isinstance(file_columns.truth, str) else file_columns.truth
    of_rows = {"row": np.arange(len(table)), "line": table.index.to_numpy()}
    of_rows["truth"] = np.broadcast_to(np.asarray(truth, float), len(table))
    for role, name in file_columns.columns("replicate", "cluster").items():
        of_rows[role] = _ranks(table[name].to_numpy())
    if file_columns.replicate is not None:
        of_rows["id"] = table[file_columns.replicate].to_numpy()
    methods = [
        of_rows | _figures(table, columns, level) | {"analysis": np.broadcast_to(number, len(table))}
        for number, columns in enumerate(file_columns.methods.values())
    ]
    if file_columns.analysis is not None:
        codes, names = pd.factorize(table[file_columns.analysis])
        return methods[0] | {"analysis": codes}, list(map(spelt, names))
    fits = {role: np.column_stack([method[role] for method in methods]).ravel() for role in methods[0]}
    return fits, list(file_columns.methods)


def _ranks(values: Array) -> Array:
    """Number the distinct values from 0, in sorted order. Small whole numbers are counted, not sorted."""
    if values.dtype.kind not in "if":
        return np.asarray(pd.factorize(values, sort=True)[0])
    if values.min() >= 0 and values.max() <= len(values) and ((whole := values.astype(int)) == values).all():
        return np.asarray(((np.bincount(whole) > 0).cumsum() - 1)[whole])
    return np.unique(values, return_inverse=True)[1]


def _figures(table: pd.DataFrame, columns: dict[str, str], level: float) -> Columns:
    """Return one method's estimates, standard errors and intervals.

    Without columns for an interval, it is Wald's: the estimate plus or minus z((1 + level)/2) standard
    errors.
    """
    figures = {role: table[name].to_numpy(float) for role, name in columns.items()}
    figures.setdefault("se", np.broadcast_to(np.nan, len(table)))
    if "low" not in figures:
        margin = NormalDist().inv_cdf(0.5 + level / 2) * figures["se"]
        with np.errstate(invalid="ignore"):  # an infinite estimate is a failed fit
            figures |= {"low": figures["estimate"] - margin, "high": figures["estimate"] + margin}
    return figures


def _scenarios(codes: list[Array], fits: Columns) -> _Groups:
    """Group the fits by these codes of the table's rows, in order of appearance."""
    scenarios = _Groups(np.zeros(len(fits["row"]), int), np.zeros(1, int))
    for code in codes:
        scenarios = _Groups.of(scenarios.number, code[fits["row"]], sort=False)
    if len(scenarios.first) > limits.SCENARIOS:
        cause = f"there are {len(scenarios.first):,} scenarios"
        raise mistake(cause, f"the limit is {limits.SCENARIOS:,}; check the columns of `--by`")
    return scenarios


def _counted(groups: Array) -> Array:
    """Number the members of each group from 0."""
    return np.asarray(pd.Series(groups).groupby(groups).cumcount())


def _refuse_repeats(layout: _Layout, fits: Columns, file_columns: FileColumns, file: str) -> None:
    """Refuse a second fit of one data set by one analysis."""
    if np.bincount(layout.positions).max() > 1:
        is_repeated = pd.Index(layout.positions).duplicated()
        cause = f"`{file_columns.replicate}` {spelt(fits['id'][is_repeated.argmax()])} comes a second time"
        options = "`--by`" if file_columns.is_wide else "`--by` or `--analysis`"
        hint = f"name the columns that tell such rows apart, with {options}"
        _refuse(file, fits["line"], is_repeated, cause, hint)


def _is_paired(layout: _Layout, fits: Columns, file_columns: FileColumns) -> bool:
    """Whether it is known, in every scenario, which rows of its analyses belong to one data set.

    They must share an identifier or, if there are none, alternate strictly.
    """
    scenario = layout.scenarios.number
    analyses, counts = np.bincount(layout.scenario_of_cell), np.bincount(scenario)
    if file_columns.replicate is not None:
        return bool(((analyses == 1) | (layout.replicates < counts)).all())
    turn = _counted(scenario) - fits["replicate"] * analyses[scenario]
    keeps_its_turn = turn == turn[layout.cells.first][layout.cells.number]
    return bool(keeps_its_turn.all() and (counts == analyses * layout.replicates).all())


def _arrange(
    layout: _Layout, fits: Columns, values: list[dict[str, Any]], analyses: list[str]
) -> list[ImportedScenario]:
    """Return the scenarios that have these `values`, each with its analyses' stored rows."""
    labels = [", ".join(f"{name}={spelt(x)}" for name, x in each.items()) or "base" for each in values]
    identifiers = np.split(fits["replicate"][layout.data_sets.first], layout.data_set_edges[1:-1])
    scenarios = [ImportedScenario(*each, rows={}) for each in zip(labels, values, identifiers, strict=True)]
    analysis_of_cell = fits["analysis"][layout.cells.first]
    names = {
        "scenario": pa.array(labels).take(layout.of_cells(layout.scenario_of_cell)),
        "analysis": pa.array(analyses).take(layout.of_cells(analysis_of_cell)),
    }
    rows = _rows(layout, fits, names)
    for scenario, analysis, (start, stop) in zip(
        layout.scenario_of_cell, analysis_of_cell, pairwise(layout.cell_edges), strict=True
    ):
        scenarios[scenario].rows[analyses[analysis]] = rows.slice(start, stop - start)
    return scenarios


def _rows(layout: _Layout, fits: Columns, names: dict[str, pa.Array]) -> pa.Table:
    """Return the stored rows of every cell. A replicate with no finite estimate has failed."""
    figures = {role: layout.of_fits(fits[role]) for role in ("truth", *OF_A_FIT)}
    failed = np.flatnonzero(~np.isfinite(figures["estimate"]))
    for role in OF_A_FIT:
        figures[role][failed] = np.nan

    # Every sound fit ends in the same way, which is outcome 0. Each failure is an outcome of its own.
    problems = dict(enumerate(_problems(layout, fits, failed), 1)) if len(failed) else {}
    outcomes = as_table("", "", np.arange(len(failed) + 1), Fits.of(len(failed) + 1, problems).columns({}))
    outcome = np.zeros(layout.cell_edges[-1], np.int32)
    outcome[failed] = list(problems)

    known = names | {"replicate": np.arange(len(outcome)) - layout.of_cells(layout.cell_edges[:-1])}
    columns = {
        name: known[name] if name in known else outcomes[name].take(outcome) for name in outcomes.column_names
    }
    columns |= {f"{QUANTITY}.{role}": values for role, values in figures.items()}
    if "cluster" in fits:
        columns["fit.cluster"] = layout.of_data_sets(fits["cluster"])
    return pa.table(columns)


def _problems(layout: _Layout, fits: Columns, failed: Array) -> list[FitProblem]:
    """Say why each of these stored rows has no estimate."""
    lines, identifiers = layout.of_fits(fits["line"])[failed], layout.of_data_sets(fits["id"])[failed]
    return [
        FitProblem("no row", f"for data set {spelt(identifier)}")
        if np.isnan(line)
        else FitProblem("no estimate", f"line {line:.0f}")
        for line, identifier in zip(lines, identifiers, strict=True)
    ]


def _require_every_replicate(scenarios: list[ImportedScenario]) -> None:
    """Refuse a scenario whose data sets, in order, are not the first so many of the whole table."""
    for scenario in scenarios:
        if scenario.identifiers[-1] != scenario.replicates - 1:
            cause = (
                f"`{scenario.label}` lacks replicates that other scenarios have, so it cannot be paired with "
                "them"
            )
            raise mistake(cause, "add a row with a blank estimate for each, or drop `random_numbers: common`")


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
