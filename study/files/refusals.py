"""A mistake in some cells of a column, reported at the first of them."""

import pandas as pd

from ..errors import InputError, Problem


def refuse_cells(cells: pd.Series, wrong: pd.Series, name: str, why: str, hint: str) -> None:
    """Raise a mistake if any cell of the column `name` is marked as `wrong`."""
    if wrong.any():
        raise cell_mistake(cells, wrong, name, why, hint)


def refuse_blank_cells(cells: pd.Series, name: str, hint: str) -> None:
    """Raise a mistake if any cell of the column `name` is blank."""
    is_blank = cells.isna()
    if is_blank.any():
        more = f" ({is_blank.sum():,} such cells)" if is_blank.sum() > 1 else ""
        raise InputError(Problem(f"`{name}` is blank{more}", hint, line=int(is_blank.idxmax())))


def cell_mistake(cells: pd.Series, wrong: pd.Series, name: str, why: str, hint: str) -> InputError:
    """Return the mistake that quotes the first wrong cell, and counts them all."""
    line = int(wrong.idxmax())
    more = f" ({wrong.sum():,} such cells)" if wrong.sum() > 1 else ""
    return InputError(Problem(f"`{name}` holds `{str(cells[line])[:60]}`, {why}{more}", hint, line=line))
