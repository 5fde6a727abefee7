"""One data set in the form in which a user's `pymc:` function, or bare `function:`, is given it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .batch import Batch
from .column_types import LARGEST_EXACT_INTEGER, types_in, with_type
from .usercode import UserCode


def as_columns(batch: Batch, position: int) -> dict[str, Any]:
    """One replicate's columns as arrays, with the types that a Python generator gave them.

    Any other column that holds only whole numbers comes as integers, so that it can index.
    """
    types, columns = types_in(batch, position), {}
    for name, values in batch.data(position).items():
        column = values[:, 0] if values.shape[1] == 1 else values
        if name in types:
            columns[name] = with_type(column, _array_type(types[name]))
        elif column.dtype != object and (np.abs(column) < LARGEST_EXACT_INTEGER).all():
            columns[name] = with_type(column, np.dtype(np.int64))
        else:
            columns[name] = column.copy()
    del columns["row"]
    return columns


def as_frame(columns: Mapping[str, Any]) -> Any:
    """The columns as a DataFrame. A vector `x` gives the columns `x[0]`, `x[1]` and so on."""
    import pandas as pd

    flat = {}
    for name, column in columns.items():
        if column.ndim == 1:
            flat[name] = column
        else:
            flat |= {f"{name}[{element}]": values for element, values in enumerate(column.T)}
    return pd.DataFrame(flat, copy=False)


def as_argument(code: UserCode, columns: Mapping[str, Any]) -> Any:
    """What a function that builds a model is called with: a DataFrame, or under `pymc:` the dict itself."""
    return as_frame(columns) if code.takes_frame else columns


def _array_type(dtype: Any) -> Any:
    """The NumPy type that stands for one of pandas', which PyMC cannot read. A categorical has none."""
    if isinstance(dtype, np.dtype) or hasattr(dtype, "categories"):
        return dtype
    return getattr(dtype, "numpy_dtype", np.dtype(object))
