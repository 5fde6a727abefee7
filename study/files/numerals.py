"""Numbers as text, with a point or a comma for decimals and perhaps a separator of thousands."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa

from .refusals import cell_mistake, refuse_cells

MARKS = ".,"  # either may mark decimals, and the other may then separate thousands
_OTHER_MARK = {".": ",", ",": "."}
_FIRST_CELLS = 200  # these mostly settle what would be slow to ask of a whole column
_SPACES = " \u00a0\u202f\u2009'\u2019"  # spaces and apostrophes, which can only separate thousands


def plain_numeral(marks: str) -> str:
    """Return the pattern of a number such as -1.5e3 or inf, with one of these decimal marks."""
    return rf"(?i)[-+]?((\d+[{marks}]?\d*|[{marks}]\d+)(e[-+]?\d+)?|inf|infinity)"


def _grouped_numeral(separators: str, marks: str = "") -> str:
    """Return the pattern of a number such as 1,234.5. Without decimal `marks` it is a whole number."""
    decimals = rf"([{marks}]\d*)?" if marks else ""
    return rf"[-+]?[1-9]\d{{0,2}}([{separators}]\d{{3}})+{decimals}"


def simplified(cells: pd.Series) -> pd.Series:
    """Return the cells with a plain minus sign, and without spaces between thousands."""
    cells = cells.str.replace("\u2212", "-")
    is_spaced = cells.str.fullmatch(_grouped_numeral(_SPACES, MARKS))
    if not is_spaced.any():
        return cells
    return cells.mask(is_spaced, cells[is_spaced].str.replace(f"[{_SPACES}]", "", regex=True))


def are_numerals(cells: pd.Series) -> pd.Series:
    """Mark the cells that are numbers under some convention."""
    return cells.str.fullmatch(f"{plain_numeral(MARKS)}|{_grouped_numeral(MARKS, MARKS)}")


def plain_numbers(cells: pd.Series) -> pd.Series | None:
    """Return the numbers, if every cell is blank or a `plain_numeral` in Western digits with a point.

    Those are what Arrow converts, but for its ways of writing NaN.
    """
    if cells.dtype != "str":
        return None
    text = pa.array(cells)
    try:
        text[:_FIRST_CELLS].cast(pa.float64())
        numbers = np.require(text.cast(pa.float64()), requirements="W")
    except pa.ArrowInvalid:
        return None
    has_nan = np.count_nonzero(np.isnan(numbers)) > text.null_count
    return None if has_nan else pd.Series(numbers, cells.index, copy=False)


def decimal_marks(
    columns: Collection[pd.Series], plain: Collection[pd.Series], delimiter: str | None
) -> set[str]:
    """Return the decimal marks that a table shows. With none, a point is assumed unless `;` delimits.

    Its `plain` columns, which are not among the other `columns`, are known to have no comma.
    """
    marks = set()
    for mark, searched in {".": [*plain, *columns], ",": list(columns)}.items():
        beginnings = [column.iloc[:_FIRST_CELLS] for column in searched if len(column) > _FIRST_CELLS]
        if any(_shows_decimals(column, mark) for column in [*beginnings, *searched]):
            marks.add(mark)
    if not marks and delimiter != ";":
        return {"."}
    return marks


def _shows_decimals(column: pd.Series, mark: str) -> bool:
    """Whether some number has this decimal mark where it cannot be a separator of thousands."""
    if column.dtype.kind == "f":
        return False
    has_mark = column.str.contains(mark, regex=False)
    if not has_mark.any():
        return False
    marked = column[has_mark]
    could_be_thousands = marked.str.fullmatch(_grouped_numeral(mark))
    return bool((marked.str.fullmatch(plain_numeral(mark)) & ~could_be_thousands).any())


def read_numbers(cells: pd.Series, name: str, marks: set[str]) -> pd.Series:
    """Read cells as numbers. `marks` are the decimal marks that the file is known to use.

    A cell such as 1,234 has two readings. It is read only if the file or the column settles which is meant.
    """
    for mark in MARKS:
        if cells.str.fullmatch(plain_numeral(mark)).all():
            if marks != {mark} and not _shows_decimals(cells, mark):
                hint = "save numbers without separators of thousands, or with a fourth decimal"
                is_doubtful = cells.str.contains(mark, regex=False)
                refuse_cells(
                    cells, is_doubtful, name, f"where `{mark}` could mark decimals or thousands", hint
                )
            return as_floats(cells.str.replace(mark, "."))

    for mark, separator in _OTHER_MARK.items():
        is_grouped = cells.str.fullmatch(_grouped_numeral(separator, mark))
        shows_thousands = (is_grouped & ~cells.str.fullmatch(plain_numeral(separator))).any()
        if shows_thousands and (is_grouped | cells.str.fullmatch(plain_numeral(mark))).all():
            return as_floats(cells.str.replace(separator, "").str.replace(mark, "."))

    misfits = [~cells.str.fullmatch(plain_numeral(mark)) for mark in MARKS]
    fewest_misfits = min(misfits, key=lambda is_misfit: is_misfit.sum())
    hint = "use one decimal mark throughout, and no separators of thousands"
    raise cell_mistake(cells, fewest_misfits, name, "and other numbers with another decimal mark", hint)


def as_floats(cells: pd.Series) -> pd.Series:
    """Convert plain numerals to floats. Arrow is far the quicker, but knows only Western digits."""
    return cells.astype("float64[pyarrow]" if cells.str.isascii().all() else object).astype(float)
