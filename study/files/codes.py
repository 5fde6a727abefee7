"""Columns of codes: those that reading as numbers would merge, and those that carry value labels."""

import math
import re
from collections import Counter
from collections.abc import Collection

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, Problem
from .numerals import MARKS, plain_numeral
from .refusals import cell_mistake
from .sheet import Uses, ValueLabels, spelling

TRUTHS = {"yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0}
EXACT_INTEGERS = 2**53  # double precision tells whole numbers apart up to here


def with_distinct_codes(values: pd.Series, cells: pd.Series, name: str, has_types: bool) -> pd.Series:
    """A factor's `values`, or its `cells` as text if reading them as numbers has merged two codes.

    250.0 and 250.00 are two diagnoses, but 1 and 1.0 are one dose, and only a file with types tells which
    is meant. Identifiers that differ beyond double precision are certainly distinct.
    """
    if values.dtype.kind != "f" or cells.dtype.kind == "f" or _are_counting_numbers(values, cells):
        return values
    codes = cells[values.notna()].drop_duplicates()
    codes = codes[codes.str.contains(r"\d")]  # yes and YES are one level
    numbers = values[codes.index]
    merged = numbers.duplicated()
    if not merged.any():
        return values
    if has_types or (numbers[merged].abs() >= EXACT_INTEGERS).all():
        return cells.where(values.notna())
    first = codes[numbers == numbers[merged].iloc[0]].iloc[0]
    hint = "if they are one category, spell it one way; if they are two, start every code with a letter"
    is_second = cells == codes[merged].iloc[0]
    raise cell_mistake(cells, is_second, name, f"and elsewhere `{first}`, which is the same number", hint)


def _are_counting_numbers(values: pd.Series, cells: pd.Series) -> bool:
    """Whether the cells are whole numbers with no sign or leading 0, which have one spelling each."""
    text = pa.array(cells)
    has_leading_zero = pc.and_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 1))
    are_counting = pc.and_not(pc.ascii_is_decimal(text), has_leading_zero).fill_null(False)
    return bool(pc.all(are_counting, min_count=0).as_py() and values.max() < EXACT_INTEGERS)


def by_code_or_label(
    values: pd.Series, codes: pd.Series, value_labels: ValueLabels, name: str, uses: Uses
) -> pd.Series:
    """A labelled column's `values`, which are its codes, unless the labels are wanted or could mislead.

    With codes 1 and 2 labelled "0" and "1", `sex == 1` has two readings. So it has with "No" and "Yes", since
    yes is 1 in every other format. A factor's labels are text, which no number can be compared with.
    """
    present = codes.dropna().unique().tolist()
    written = {code: code if isinstance(code, str) else f"{code:.15g}" for code in present}
    labels = {code: value_labels.get(code, "").strip() or written[code] for code in present}
    misleading = [code for code in present if _misleads(code, labels[code], present)]
    if name in uses.by_label or (misleading and name in uses.factors):
        codes_per_label = Counter(labels.values())
        for code, label in labels.items():
            if codes_per_label[label] > 1:
                labels[code] = f"{label} ({written[code]})"
        return codes.map(labels).astype("str")
    if misleading:
        code = misleading[0]
        cause = (
            f'`{name}` holds the code {written[code]} with the label "{labels[code]}", and either could be '
            "meant"
        )
        hint = "save the column with the numbers that the study means, and without value labels"
        raise InputError(Problem(cause, hint, line=int((codes == code).idxmax())))
    return values


def _misleads(code: float | str, label: str, codes: Collection[float | str]) -> bool:
    """Whether a label is a number other than its code, or is a yes or no that means another of the codes."""
    if isinstance(code, str):
        return False
    if re.fullmatch(plain_numeral(MARKS), label):
        return not math.isclose(float(label.replace(",", ".")), code)
    truth = TRUTHS.get(spelling(label))
    return truth != code and truth in codes
