"""The codes that a study lists under `blank:`, such as -999 or `unknown`, turned into blanks."""

import re

import pandas as pd

from .sheet import BlankCodes, ValueLabels, spelling

_ISO_DATE = r"\d{4}-\d\d-\d\d"


def without_coded_cells(cells: pd.Series, codes: BlankCodes, value_labels: ValueLabels) -> pd.Series:
    """Blank the cells that are spelt as a code is, or have it as their value label.

    This comes before a column's type is settled, so that `unknown` does not make text of a column of numbers.
    """
    if not codes:
        return cells
    words = {spelling(code if isinstance(code, str) else f"{code:.15g}") for code in codes}
    labelled = [value for value, label in value_labels.items() if spelling(label) in words]
    if cells.dtype.kind == "f":
        return cells.mask(cells.isin([*labelled, *_numbers(codes)]))
    coded = [cell for cell in cells.dropna().unique() if _as_typed(cell) in words]
    return cells.mask(cells.isin([*labelled, *coded]))


def without_coded_values(values: pd.Series, codes: BlankCodes) -> pd.Series:
    """Blank the numbers and dates that equal a code, however the file spells them."""
    if codes and values.dtype.kind == "f":
        return values.mask(values.isin(_numbers(codes)))
    if codes and values.dtype.kind == "M":
        return values.mask(values.dt.strftime("%Y-%m-%d").isin(codes))
    return values


def _as_typed(cell: str) -> str:
    """A cell without what a program adds to a code: the zeros of -999.0, or the midnight after a date."""
    plain = spelling(cell).replace("\u2212", "-")
    return re.sub(rf"^(-?\d+)[.,]00?$|^({_ISO_DATE})[t ]00:00:00$", r"\1\2", plain)


def _numbers(codes: BlankCodes) -> list[float]:
    """The codes that are numbers, with those such as "-999" that are quoted in the study."""
    numeral = r"-?(0|[1-9]\d*)(\.\d+)?"
    return [float(code) for code in codes if not isinstance(code, str) or re.fullmatch(numeral, code)]
