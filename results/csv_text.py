"""A table's columns as the text of a CSV file, spelt as `DataFrame.to_csv` would, and safe in a spreadsheet.

Arrow's own writer would quote all text and write 1.0 as 1, and that of pandas takes four times as long.
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

type Column = tuple[Any, Sequence[Any]]  # its heading and its values

# Text that a spreadsheet would run as a formula; a plain number is harmless.
_FORMULA = r"(?=[\s']*[=+\-@])(?![+-]?\d+(\.\d*)?(e[+-]?\d+)?\Z)"
_UNGUARDED, _GUARDED = re.compile(rf"\A{_FORMULA}"), re.compile(rf"\A'{_FORMULA}")
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')
_WITHOUT_EXPONENT = (1e-4, 1e10)  # the sizes of numbers that both Arrow and Python write out in full
_ROWS_AT_ONCE = 10_000


def guarded(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return _UNGUARDED.sub("'", text)


def unguarded(text: str) -> str:
    """Undo `guarded`."""
    return _GUARDED.sub("", text)


def columns_in(frame: pd.DataFrame) -> list[Column]:
    """Return the columns of a DataFrame. Single precision is kept, so that its 0.1 is written as 0.1."""
    return [
        (name, list(column.to_numpy()) if column.dtype == np.float32 else column.tolist())
        for name, column in frame.items()
    ]


def csv_text(columns: Sequence[Column]) -> Iterator[str]:
    """Give the header, and then the lines of some rows at a time."""
    yield _lines([[_cell(heading)] for heading, _ in columns])
    for start in range(0, max((len(values) for _, values in columns), default=0), _ROWS_AT_ONCE):
        yield _lines([_cells(values[start : start + _ROWS_AT_ONCE]) for _, values in columns])


def _lines(columns: Sequence[Sequence[str]]) -> str:
    """A row of one empty cell is written as a pair of quotes, since readers skip an empty line."""
    return "\r\n".join([",".join(row) or '""' for row in zip(*columns, strict=True)]) + "\r\n"


def _cells(values: Sequence[Any]) -> list[str]:
    """Spell each distinct value once, unless the types are mixed: 1, 1.0 and True are equal."""
    types = set(map(type, values))
    if types <= {float, np.float64}:
        return _numerals(np.array(values, float))
    if types in ({str}, {int}, {bool}):
        cells = {value: _cell(value) for value in set(values)}
        return list(map(cells.__getitem__, values))
    return list(map(_cell, values))


def _cell(value: Any) -> str:
    """Write one value, or nothing if it is blank."""
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else str(value)
    text = guarded(value) if isinstance(value, str) else str(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _numerals(values: np.ndarray) -> list[str]:
    """Write each number with the fewest digits that give it back exactly.

    Arrow finds those digits sooner than Python, but has its own ways with whole numbers and exponents.
    """
    cells, size = np.full(len(values), "", object), np.abs(values)
    is_plain = (_WITHOUT_EXPONENT[0] <= size) & (size < _WITHOUT_EXPONENT[1]) & (size != np.floor(size))
    is_other = ~is_plain & ~np.isnan(values)
    cells[is_plain] = pa.array(values[is_plain]).cast(pa.string()).to_numpy(zero_copy_only=False)
    cells[is_other] = list(map(str, values[is_other].tolist()))
    return list(cells.tolist())
