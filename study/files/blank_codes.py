"""The codes that a study lists under `blank:`, such as -999 or `unknown`, turned into blanks."""

import re

import pandas as pd

from .dates import ISO_DATE
from .sheet import BlankCodes, ValueLabels, spelling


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
    return cells.mask(cells.isin(labelled) | cells.str.fullmatch(f"(?i)(?:{'|'.join(map(_pattern, words))})"))


def without_coded_values(values: pd.Series, codes: BlankCodes) -> pd.Series:
    """Blank the numbers and dates that equal a code, however the file spells them."""
    if codes and values.dtype.kind == "f":
        return values.mask(values.isin(_numbers(codes)))
    if codes and values.dtype.kind == "M":
        days = [code for code in codes if isinstance(code, str) and re.fullmatch(ISO_DATE, code)]
        return values.mask(values.isin(pd.to_datetime(days, format="%Y-%m-%d", errors="coerce").dropna()))
    return values


def _pattern(code: str) -> str:
    """A code with what a program may add to it: the zeros of -999.0, or the midnight after a date."""
    if re.fullmatch(r"-?\d+", code):
        return code.replace("-", "[-\u2212]") + "(?:[.,]00?)?"
    if re.fullmatch(ISO_DATE, code):
        return code + "(?:[t ]00:00:00)?"
    return r"\s+".join(map(re.escape, code.split())) + r"\.?"


def _numbers(codes: BlankCodes) -> list[float]:
    """The codes that are numbers, with those such as "-999" that are quoted in the study."""
    numeral = r"-?(0|[1-9]\d*)(\.\d+)?"
    return [float(code) for code in codes if not isinstance(code, str) or re.fullmatch(numeral, code)]
