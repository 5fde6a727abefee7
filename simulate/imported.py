"""Estimates made elsewhere, arranged as the scenarios, analyses and replicates of a run."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from calibrant.simulate.columns import as_table, outcomes
from calibrant.study import limits
from calibrant.study.datafile import read_lines, require_columns
from calibrant.study.errors import InputError, Problem, mistake
from calibrant.study.scenarios import TAKEN

QUANTITY = "effect"
_FIGURES = ("truth", "estimate", "se", "low", "high")
_LABELS = ("analysis", "replicate", "cluster")


@dataclass(frozen=True)
class Layout:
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
        return {role: name for role in roles if isinstance(name := getattr(self, role), str)}


@dataclass(frozen=True)
class Imported:
    """One scenario, with each analysis's rows as they are stored.

    Analyses that cannot be paired are scenarios of their own, told apart by the value `analysis_value`.
    """

    label: str
    values: dict[str, float | str]
    replicates: int
    rows: dict[str, pa.Table]
    analysis_value: str | None = None


def import_estimates(
    source: str | PathLike[str] | pd.DataFrame, layout: Layout, level: float, common: bool
) -> list[Imported]:
    """The scenarios of a table, in its order. With `common`, an identifier is one seed in all of them."""
    if (layout.low is None) != (layout.high is None):
        raise mistake("an interval has two ends", "give both `--low` and `--high`, or neither")
    if common and layout.replicate is None:
        raise mistake("common random numbers need the replicates' identifiers", "give `--replicate`")
    fits, values = _read(source, layout)
    if layout.low is None:
        margin = NormalDist().inv_cdf(0.5 + level / 2) * fits["se"]
        fits["low"], fits["high"] = fits["estimate"] - margin, fits["estimate"] + margin
    if layout.replicate is None:
        fits["replicate"] = fits.groupby([fits["analysis"], *_keys(values)]).cumcount()
    else:
        _check_replicates(fits, values, layout)
    apart = None
    if not all(_is_paired(each, layout) for _, each in _scenarios(fits, values)):
        values.insert(0, apart := _value_name(str(layout.analysis)), fits["analysis"], allow_duplicates=True)
    if not values.columns.is_unique:
        raise mistake("a column is given twice among `--by` and `--analysis`", "give each once")
    fits["id"], fits["replicate"] = fits["replicate"], pd.factorize(fits["replicate"], sort=True)[0]
    if layout.cluster is not None:
        fits["cluster"] = pd.factorize(fits["cluster"], sort=True)[0]
    order = list(fits["analysis"].unique())
    arranged = (_arrange(its, each, order, common) for its, each in _scenarios(fits, values))
    return [replace(each, analysis_value=apart) for each in arranged]


def as_truth(truth: float | str) -> float | str:
    """A number, if it is written as one, and otherwise the name of a column."""
    with suppress(ValueError):
        truth = float(truth)
    if isinstance(truth, float) and not math.isfinite(truth):
        raise mistake(f"the truth is {truth}", "give `--truth` a finite number, or a column")
    return truth


def _read(source: str | PathLike[str] | pd.DataFrame, layout: Layout) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The fits by role, and their scenario values. Both are indexed by line."""
    figures, labels = layout.columns(*_FIGURES), layout.columns(*_LABELS)
    named = [*labels.values(), *layout.by]
    needed = [*figures.values(), *named]
    table = read_lines(source, needed, set(named) - set(figures.values()), infinite=True)
    require_columns(table, needed)
    for name in figures.values():
        if table[name].dtype.kind != "f":
            _refuse(table, table[name].notna(), f"`{name}` holds text", "name a column of numbers")
    for name in named:
        _refuse(table, table[name].isna(), f"`{name}` is blank", "fill it in on every line")
    fits = pd.DataFrame({role: table[name] for role, name in (figures | labels).items()})
    absent = {"truth": layout.truth, "analysis": layout.estimate} | dict.fromkeys(_FIGURES[2:], np.nan)
    fits = fits.assign(**{role: value for role, value in absent.items() if role not in fits})
    fits["analysis"] = fits["analysis"].map({each: _spelt(each) for each in fits["analysis"].unique()})
    fits.attrs = table.attrs
    no_truth = np.isfinite(fits["estimate"]) & ~np.isfinite(fits["truth"])
    _refuse(fits, no_truth, f"`{layout.truth}` is blank or infinite", "give every estimate its truth")
    _refuse(fits, fits["se"] < 0, f"`{layout.se}` is negative", "leave the cell empty if there is no error")
    _refuse(fits, fits["low"] > fits["high"], f"`{layout.low}` is above `{layout.high}`", "exchange them")
    return fits, table[list(layout.by)].rename(columns=_value_name)


def _check_replicates(fits: pd.DataFrame, values: pd.DataFrame, layout: Layout) -> None:
    again = fits.groupby([fits["analysis"], fits["replicate"], *_keys(values)]).cumcount() > 0
    if again.any():
        cause = f"`{layout.replicate}` {_spelt(fits['replicate'][again].iloc[0])} comes a second time"
        _refuse(fits, again, cause, "name the columns that tell such rows apart, with `--by` or `--analysis`")


def _scenarios(fits: pd.DataFrame, values: pd.DataFrame) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    if values.empty:
        yield {}, fits
        return
    groups = fits.groupby(_keys(values), sort=False)
    if groups.ngroups > limits.SCENARIOS:
        cause = f"there are {groups.ngroups:,} scenarios"
        raise mistake(cause, f"the limit is {limits.SCENARIOS:,}; check the columns of `--by`")
    for levels, each in groups:
        plain = (level if isinstance(level, str) else float(level) for level in levels)
        yield dict(zip(values.columns, plain, strict=True)), each


def _is_paired(fits: pd.DataFrame, layout: Layout) -> bool:
    """Whether it is known which rows of a scenario's analyses belong to one data set."""
    codes, analyses = pd.factorize(fits["analysis"])
    if layout.replicate is not None:
        return len(analyses) == 1 or not fits["replicate"].is_unique
    return len(codes) % len(analyses) == 0 and bool((codes == np.arange(len(codes)) % len(analyses)).all())


def _arrange(values: dict[str, Any], fits: pd.DataFrame, order: list[str], common: bool) -> Imported:
    label = ", ".join(f"{name}={_spelt(level)}" for name, level in values.items()) or "base"
    shared = fits.drop_duplicates("replicate").set_index("replicate").sort_index()
    if common and shared.index[-1] != len(shared) - 1:
        cause = f"`{label}` lacks replicates that other scenarios have, so it cannot be paired with them"
        raise mistake(cause, "add a row with a blank estimate for each, or drop `random_numbers: common`")
    if "cluster" in fits:
        moved = fits["cluster"] != fits["replicate"].map(shared["cluster"])
        _refuse(fits, moved, "this replicate is in another cluster above", "give each data set one cluster")
    analyses = dict(iter(fits.assign(line=fits.index).groupby("analysis")))
    rows = {name: _rows(label, name, analyses[name], shared) for name in order if name in analyses}
    return Imported(label, values, len(shared), rows)


def _rows(scenario: str, analysis: str, fits: pd.DataFrame, shared: pd.DataFrame) -> pa.Table:
    """One row for each of the scenario's replicates. One with no finite estimate has failed."""
    fits = fits.set_index("replicate").reindex(shared.index)
    lines, failed = fits["line"].to_numpy(float), ~np.isfinite(fits["estimate"].to_numpy())
    reasons = {
        at: f"no estimate: line {lines[at]:.0f}"
        if lines[at] > 0
        else f"no row: for data set {_spelt(shared['id'].iloc[at])}"
        for at in np.flatnonzero(failed).tolist()
    }
    columns = outcomes(len(fits), reasons)
    columns[f"{QUANTITY}.truth"] = fits["truth"].to_numpy(float)
    columns |= {f"{QUANTITY}.{each}": np.where(failed, np.nan, fits[each]) for each in _FIGURES[1:]}
    if "cluster" in fits:
        columns["fit.cluster"] = shared["cluster"].to_numpy(np.int64)
    return as_table(scenario, analysis, np.arange(len(fits)), columns)


def _keys(values: pd.DataFrame) -> list[pd.Series]:
    return [column for _, column in values.items()]


def _value_name(column: str) -> str:
    return f"{column}_" if column in (*TAKEN, "name") else column


def _spelt(label: float | str) -> str:
    return label if isinstance(label, str) else repr(float(label)).removesuffix(".0")


def _refuse(table: pd.DataFrame, wrong: pd.Series, cause: str, hint: str) -> None:
    if wrong.any():
        raise InputError(Problem(cause, hint, file=table.attrs["file"], line=int(wrong.idxmax())))
