"""A user's data file as a clean table. What could be read in two ways is refused, never guessed."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count, takewhile
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError, Problem, mistake, suggest
from ..language.expression import is_name
from ..language.functions import Array
from .cell_values import positions_of, typed_columns
from .refusals import refuse_cells
from .sheet import Sheet, Uses
from .table_files import read_sheet

type Data = str | PathLike[str] | pd.DataFrame


def read_table(source: Data, needed: Collection[str] = (), factors: Collection[str] = ()) -> pd.DataFrame:
    """The table in a file or DataFrame: numbers and yes/no as float64, the rest as text, blanks as NaN.

    `needed` names the columns that will be used. They locate the header, take the spelling given here,
    and alone raise errors about their content. One that is absent is left to `require_columns`.
    Those among `factors` are categories: they are text if they hold anything but numbers, or yes and no.
    """
    return read_lines(source, Uses(needed, factors)).reset_index(drop=True)


def read_lines(source: Data, uses: Uses) -> pd.DataFrame:
    """Read a table as `read_table` does, but indexed by line."""
    with _opened(source, uses) as sheet:
        frame = typed_columns(sheet, uses)
    frame.attrs = {"file": _name_of(source)}
    return frame


def read_as_written(source: Data, uses: Uses, name: str) -> pd.Series:
    """Return one column of the table that `read_lines` gives, as text: 007 and NA stay as they are."""
    with _opened(source, uses) as sheet:
        positions = positions_of(sheet, [name])
        if name not in positions:
            raise mistake(f"there is no column `{name}`", suggest(name, positions))
        cells = sheet.cells.iloc[:, positions[name]]
    written = cells.astype("str").str.strip()
    if cells.dtype.kind == "f":  # as Stata, SAS and SPSS store whole numbers
        written = written.str.removesuffix(".0")
    return written.mask(written == "").rename(name)


@contextmanager
def _opened(source: Data, uses: Uses) -> Iterator[Sheet]:
    """Yield the cells of a file or DataFrame, and name it in any mistake."""
    try:
        if isinstance(source, pd.DataFrame):
            yield Sheet.of_frame(source)
        else:
            yield read_sheet(Path(source), uses)
    except InputError as error:
        raise InputError(*(replace(problem, file=_name_of(source)) for problem in error.problems)) from None


def _name_of(source: Data) -> str:
    return "data" if isinstance(source, pd.DataFrame) else str(source)


def as_values(frame: pd.DataFrame, vectors: Collection[str] = ()) -> dict[str, Array]:
    """Return each column as one data set's values, with shape (1, participants, 1).

    For each name in `vectors`, the columns `y[0]`, `y[1]` and so on are joined along the last axis.
    """
    values = {str(name): _as_array(column)[None, :, None] for name, column in frame.items()}
    for name, elements in vectors_in(frame, vectors).items():
        for element in elements:
            require_numbers(frame, element)
        values[name] = np.concatenate([values.pop(element) for element in elements], axis=-1)
    return values


def _as_array(column: pd.Series) -> Array:
    """Floats or objects, with NaN for a blank. Equal texts share one object."""
    if column.dtype == "str":
        positions, distinct = pd.factorize(column, use_na_sentinel=False)
        return np.asarray(distinct.to_numpy(object, na_value=np.nan)[positions])
    return np.asarray(column.to_numpy(float if column.dtype.kind == "f" else object, na_value=np.nan))


def vectors_in(frame: pd.DataFrame, names: Iterable[str]) -> dict[str, list[str]]:
    """Return the columns `y[0]`, `y[1]` and so on of each name that the table holds as a vector."""
    return {
        name: list(takewhile(frame.__contains__, (f"{name}[{position}]" for position in count())))
        for name in sorted(names)
        if name not in frame and f"{name}[0]" in frame
    }


@contextmanager
def in_file(frame: pd.DataFrame) -> Iterator[None]:
    """Name the data file in a mistake that has one of its lines."""
    try:
        yield
    except InputError as error:
        file = frame.attrs["file"]
        problems = (replace(problem, file=file) if problem.line else problem for problem in error.problems)
        raise InputError(*problems) from None


def require_numbers(frame: pd.DataFrame, name: str) -> None:
    """Refuse a column that holds text."""
    column = frame[name]
    if column.dtype.kind != "f":
        is_text = column.notna() & pd.to_numeric(column, errors="coerce").isna()
        wrong = is_text if is_text.any() else column.notna()
        with in_file(frame):
            refuse_cells(column, wrong, name, "which is not a number", "write a plain number")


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
    hint = "derive it under `columns:` as 1 for treated (or an event) and 0 otherwise"
    if is_name(name):
        example = shown[min(len(levels), 2) - 1]
        hint += f": if {example} means treated, write `columns: {{{name}: {name} == {example}}}`"
    cause = f"`{name}` must hold 0 and 1, but holds {', '.join(shown)}{', ...' if len(levels) > 6 else ''}"
    raise InputError(Problem(cause, hint, file=frame.attrs.get("file")))
