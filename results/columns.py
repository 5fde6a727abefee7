"""Rows under construction: one array per column, one element per replicate.

A column is float (NaN is blank), text (`object`) or a flag (`int8`: 1, 0, or -1 for unknown).
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from ..study.language.functions import Array
from .rows import STATUSES

type Columns = dict[str, Array]

_BLANK: dict[str, Any] = {"f": np.nan, "O": "", "i": -1}


def as_flag(value: Array) -> Array:
    """A flag column from truth values, in which NaN is unknown."""
    flag = (value != 0).astype(np.int8)
    if value.dtype.kind == "f":
        flag[np.isnan(value)] = -1
    return np.asarray(flag)


def from_flag(flag: Array) -> Array:
    return np.where(flag < 0, np.nan, flag)


def spread(labels: Iterable[str], value: Array, suffix: str = "") -> Columns:
    """A column for each element of a value of shape `(replicate, vector)`."""
    labels = list(labels)
    if value.shape[1] != len(labels):
        value = value.repeat(len(labels), axis=1)  # one blank stands for all
    return {f"{label}{suffix}": column for label, column in zip(labels, value.T, strict=True)}


def blank_like(array: Array, count: int) -> Array:
    """`count` blank rows of the array's kind."""
    blank = None if array.dtype == object else False if array.dtype == bool else _BLANK[array.dtype.kind]
    return np.full((count, *array.shape[1:]), blank, array.dtype)


def select(columns: Columns, which: Array) -> Columns:
    return {name: column[which] for name, column in columns.items()}


def put(target: Columns, count: int, positions: Array, source: Columns) -> None:
    """Overwrite the rows at `positions`, adding the columns that `target`, of `count` rows, lacks."""
    for name, column in source.items():
        if name not in target:
            target[name] = np.full(count, _BLANK[column.dtype.kind], column.dtype)
        elif not target[name].flags.writeable:
            target[name] = target[name].copy()
        target[name][positions] = column


def from_table(rows: pa.Table) -> Columns:
    """Stored rows as columns again, without those that identify them."""
    columns: Columns = {}
    for name in [name for name in rows.column_names if name not in ("scenario", "analysis", "status")]:
        column = rows[name]
        if pa.types.is_boolean(column.type):
            column = column.cast(pa.int8()).fill_null(-1)
        columns[name] = np.array(column.fill_null("") if pa.types.is_string(column.type) else column)
    return columns


def as_table(scenario: str, analysis: str, replicates: Array, columns: Columns) -> pa.Table:
    """The rows as they are stored. Their `status` follows from `failed`, `separated` and `converged`."""
    count = len(replicates)
    separated = columns["separated"] == 1 if "separated" in columns else False
    codes = np.where(columns["failed"] == 1, 3, np.where(separated, 2, columns["converged"] != 1))
    arrays = {
        "scenario": pa.repeat(pa.scalar(scenario, pa.string()), count),
        "analysis": pa.repeat(pa.scalar(analysis, pa.string()), count),
        "replicate": pa.array(replicates, pa.int64()),
        "status": pa.array(STATUSES, pa.string()).take(codes),
        "reason": None,
    }
    for name, column in columns.items():
        if column.dtype == np.int8:
            arrays[name] = pa.array(column == 1, mask=column < 0 if column.min(initial=0) < 0 else None)
        else:
            arrays[name] = pa.array(column, pa.string() if column.dtype == object else None)
    return pa.table(arrays)
