"""A user's data file as a clean table. What could be read in two ways is refused, never guessed."""

from collections.abc import Collection
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError, Problem, suggest
from ..language.functions import Array
from .cell_values import typed_columns
from .sheet import Sheet, Uses
from .table_files import read_sheet


def read_table(
    source: str | PathLike[str] | pd.DataFrame, needed: Collection[str] = (), factors: Collection[str] = ()
) -> pd.DataFrame:
    """The table in a file or DataFrame: numbers and yes/no as float64, the rest as text, blanks as NaN.

    `needed` names the columns that will be used. They locate the header, take the spelling given here,
    and alone raise errors about their content. One that is absent is left to `require_columns`.
    Those among `factors` are categories: they are text if they hold anything but numbers, or yes and no.
    """
    return read_lines(source, Uses(needed, factors)).reset_index(drop=True)


def read_lines(source: str | PathLike[str] | pd.DataFrame, uses: Uses) -> pd.DataFrame:
    """Read a table as `read_table` does, but indexed by line."""
    is_frame = isinstance(source, pd.DataFrame)
    file = "data" if is_frame else str(source)
    try:
        sheet = Sheet.of_frame(source) if is_frame else read_sheet(Path(file), uses.needed, uses.dates)
        frame = typed_columns(sheet, uses)
    except InputError as error:
        raise InputError(*(replace(problem, file=file) for problem in error.problems)) from None
    frame.attrs = {"file": file}
    return frame


def as_values(frame: pd.DataFrame) -> dict[str, Array]:
    """Return each column as one data set's values, with shape (1, participants, 1)."""
    return {
        name: column.to_numpy(float if column.dtype.kind == "f" else object, na_value=np.nan)[None, :, None]
        for name, column in frame.items()
    }


def require_columns(frame: pd.DataFrame, names: Collection[str]) -> None:
    """Refuse a table that lacks any of these columns."""
    problems = [
        Problem(f"there is no column `{name}`", suggest(name, frame.columns), file=frame.attrs.get("file"))
        for name in dict.fromkeys(names)
        if name not in frame
    ]
    if problems:
        raise InputError(*problems)


def require_binary(frame: pd.DataFrame, name: str) -> None:
    """Refuse a column that holds anything but 0, 1 and blanks: which arm is treated cannot be guessed."""
    require_columns(frame, [name])
    levels = sorted(frame[name].dropna().unique())
    if set(levels) <= {0, 1}:
        return
    shown = [f'"{value}"' if isinstance(value, str) else f"{value:g}" for value in levels[:6]]
    hint = "recode it in the file as 1 for treated (or an event) and 0 otherwise"
    if len(levels) == 2:
        hint += f": if {shown[1]} means treated, replace {shown[0]} by 0 and then {shown[1]} by 1"
    cause = f"`{name}` must hold 0 and 1, but holds {', '.join(shown)}{', ...' if len(levels) > 6 else ''}"
    raise InputError(Problem(cause, hint, file=frame.attrs.get("file")))
