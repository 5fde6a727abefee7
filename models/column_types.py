"""The types that a user's generator gave its columns, kept so that the user's analyses get them back.

A block holds every number as a float and everything else as an object. A trial from a Python generator also
holds the type of each column, under the name `COLUMN_TYPES`. Each trial has its own, since categories that
pandas infers from the data differ from one trial to the next.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..study.errors import InputError, mistake
from ..study.language.functions import Array
from .batch import Batch

type ColumnTypes = Mapping[str, Any]  # the NumPy or pandas dtype of each column

COLUMN_TYPES = "<column types>"
LARGEST_EXACT_INTEGER = 2**53  # a float has 53 significant bits


def type_of(column: Any) -> Any:
    """The dtype of an array, a Series, a Categorical or a list."""
    return column.dtype if hasattr(column, "to_numpy") else np.asarray(column).dtype


def as_stored(column: Any) -> Array:
    """A column as a block holds it: floats if it is numeric or Boolean, else objects. NaN is blank."""
    dtype = type_of(column)
    is_numeric = getattr(dtype, "categories", np.empty(0, "O")).dtype.kind in "biuf" or dtype.kind in "biuf"
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        values = np.asarray(column)
        if dtype.kind in "iu" and np.abs(values.astype(float)).max(initial=0) >= LARGEST_EXACT_INTEGER:
            return values.astype(object)  # identifiers, which rounding would merge
        return values.astype(float if is_numeric else object)

    import pandas as pd

    values = np.array(column, object)
    values[pd.isna(values)] = np.nan
    return values.astype(float) if is_numeric else values


def as_value(types: ColumnTypes) -> Array:
    """One trial's types, in the shape of a block's values."""
    return np.full((1, 1, 1), dict(types), object)


def types_in(batch: Batch, position: int) -> ColumnTypes:
    """The types of one replicate's columns. There are none unless a Python generator made them."""
    if COLUMN_TYPES not in batch.values:
        return {}
    by_trial = batch.values[COLUMN_TYPES]
    types: ColumnTypes = by_trial[position if len(by_trial) > 1 else 0, 0, 0]
    return types


def with_type(values: Array, dtype: Any) -> Any:
    """Stored values as an array of the given type.

    No value is ever changed: numbers that the type cannot hold, such as blanks among integers, stay floats.
    A value that is not among a categorical's categories raises a ValueError.
    """
    if isinstance(dtype, np.dtype):
        if dtype.kind in "OSU":  # a fixed width would cut longer text short
            return values.copy()
        if dtype.kind in "mM":
            return np.where(values != values, np.array(None), values).astype(dtype)
        with np.errstate(invalid="ignore"):
            converted = values.astype(dtype)
        is_unchanged = (converted == values) | ((converted != converted) & (values != values))
        return converted if is_unchanged.all() else values.copy()

    import pandas as pd

    if not isinstance(dtype, pd.CategoricalDtype):
        return pd.array(values, dtype=dtype)
    code_of = {category: code for code, category in enumerate(dtype.categories)}
    codes = np.array([code_of.get(value, -1) for value in values], np.intp)
    unknown = values[(codes == -1) & ~pd.isna(values)]
    if len(unknown):
        raise ValueError(f"{unknown[0]} is not one of the categories {', '.join(map(str, code_of))}")
    return pd.Categorical.from_codes(codes, dtype=dtype)


def ambiguous_column(function: str, column: str) -> InputError:
    """The refusal of a function whose answer depends on whether a column of 0 and 1 is Boolean."""
    cause = (
        f"`{column}` comes as the numbers 0 and 1, and `{function}` would give another answer for Booleans"
    )
    hint = (
        f'to select rows or negate, write data["{column}"] == 1; for a number, write data["{column}"] * 1.0'
    )
    return mistake(cause, hint)
