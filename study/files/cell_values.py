"""What the cells of a data file mean: numbers, yes or no, text, or blanks."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from ..errors import InputError, Problem, mistake
from ..language.functions import Array
from .blank_codes import without_coded_cells, without_coded_values
from .codes import EXACT_INTEGERS, TRUTHS, by_code_or_label, with_distinct_codes
from .dates import holds_dates, read_dates
from .numerals import are_numerals, decimal_marks, plain_numbers, read_numbers, simplified
from .refusals import refuse_cells
from .sheet import UNCALCULATED, BlankCodes, Sheet, Uses, ValueLabels, spelling

_BLANKS = ["", "NA", ".", "#N/A", "<NA>"]  # as R, SAS, Stata, Excel and pandas write a missing value
# These are blanks among numbers, as Stata's and SAS's .a to .z are. Among text they may be categories.
BLANK_NUMBER = r"(?i)n/?a|-?nan|null|#nv|\.[a-z_]"
_PADDING = " \t\0\u200b\ufeff"  # spaces, and what fixed-width exports and web pages leave around a value
_INITIALS = ({"y": 1.0, "n": 0.0}, {"t": 1.0, "f": 0.0})
_WITH_UNIT = r"[-+]?[\d.,]+ ?[%€$£]|[-+]?[€$£] ?[-+]?[\d.,]+"  # a percentage or an amount of money
_SPREADSHEET_ERRORS = ["#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", UNCALCULATED]
_SAMPLE = 4000  # a column repeats itself if at most a quarter of this many first cells are distinct


@dataclass
class _Column:
    """A column's cells, tidied and with its blanks as NaN."""

    cells: pd.Series
    numbers: pd.Series | None  # if they are all plain numerals, as most are
    value_labels: ValueLabels
    positions: Array | None  # if `cells` holds only the distinct ones: each row's position among them

    @classmethod
    def of(cls, saved: pd.Series, value_labels: ValueLabels, condense: bool) -> "_Column":
        positions = None
        if saved.dtype == object and infer_dtype(saved) == "date":  # which is slow to write cell by cell
            saved = pa.array(saved, from_pandas=True).cast(pa.string()).to_pandas().set_axis(saved.index)
        if condense and saved.dtype == "str" and saved.iloc[:_SAMPLE].nunique() <= _SAMPLE / 4:
            positions, distinct = pd.factorize(saved, use_na_sentinel=False)
            saved = pd.Series(distinct)
        cells, numbers = saved, plain_numbers(saved)
        for tidier in (_without_blanks, _tidy) if saved.dtype == "str" else (_tidy,):
            if numbers is None:  # plain numerals need no more tidying
                cells = tidier(cells)
                numbers = plain_numbers(cells)
        return cls(cells, numbers, value_labels, positions)

    def blank(self, codes: BlankCodes) -> None:
        """Blank the cells that hold one of these codes."""
        if codes:
            self.cells = without_coded_cells(self.cells, codes, self.value_labels)
            self.numbers = plain_numbers(self.cells)

    def by_row(self, values: pd.Series, lines: pd.Index) -> pd.Series:
        """Return a value for each row, from one for each of `cells`."""
        if self.positions is None:
            return values
        return pd.Series(values.array.take(self.positions), lines, copy=False)


def typed_columns(sheet: Sheet, uses: Uses) -> pd.DataFrame:
    """Return the sheet's named columns, as float64, text or days. All mistakes are reported together.

    What a column means depends only on its distinct cells, so a long one is judged by those. A mistake is
    looked for again in every row, to give its line and its count.
    """
    positions = positions_of(sheet, uses.needed)
    saved = {name: sheet.cells.iloc[:, position] for name, position in positions.items()}
    if not saved or sheet.cells.empty:
        raise mistake("there are no rows of data", "the table needs a row of column names, and data beneath")
    if sheet.header_line:
        _refuse_footer(list(saved.values()))
    for name, position in positions.items():
        if uses.blank_codes(name) and sheet.names[position] in sheet.other_forms:
            other_form = _tidy(sheet.other_forms[sheet.names[position]])
            is_coded = other_form.notna() & without_coded_cells(other_form, uses.blank_codes(name), {}).isna()
            saved[name] = saved[name].mask(is_coded)
    labels = {name: sheet.value_labels.get(sheet.names[position], {}) for name, position in positions.items()}

    def typed(condense: bool) -> pd.DataFrame:
        columns = {name: _Column.of(saved[name], labels[name], condense) for name in saved}
        return _typed_table(columns, sheet, uses)

    if len(sheet.cells) > _SAMPLE:
        with suppress(InputError):
            return typed(condense=True)
    return typed(condense=False)


def _typed_table(columns: dict[str, _Column], sheet: Sheet, uses: Uses) -> pd.DataFrame:
    """A column that is not needed is left as far as it could be read."""
    for name, column in columns.items():
        column.blank(uses.blank_codes(name))
    plain = [column.cells for column in columns.values() if column.numbers is not None]
    others = [column.cells for column in columns.values() if column.numbers is None]
    marks = decimal_marks(others, plain, sheet.delimiter)
    problems: list[Problem] = []
    table = {}
    for name, column in columns.items():
        read = cells = column.cells
        try:
            if column.numbers is not None and marks == {"."}:
                values = column.numbers
            else:
                values = cells if cells.dtype.kind == "f" else _typed(cells, name, marks, uses)
            values = without_coded_values(values, uses.blank_codes(name))
            if name in uses.factors:
                values = with_distinct_codes(values, cells, name, sheet.has_types)
            if column.value_labels:
                values = by_code_or_label(values, cells, column.value_labels, name, uses)
            read = values
            if not uses.infinite and values.dtype.kind == "f":
                refuse_cells(cells, np.isinf(values), name, "which is not finite", "leave the cell empty")
        except InputError as error:
            if name in uses.needed:
                problems.extend(error.problems)
        table[name] = column.by_row(read, sheet.cells.index)
    if problems:
        raise InputError(*problems)
    return pd.DataFrame(table, copy=False)


def positions_of(sheet: Sheet, needed: Collection[str]) -> dict[str, int]:
    """Return where each named column is. A needed one goes by the name that the caller uses."""
    headers = [name.strip() for name in sheet.names]
    for name in dict.fromkeys(needed):
        matches = [position for position, header in enumerate(headers) if header == name]
        if not matches:
            matches = [
                position
                for position, header in enumerate(headers)
                if spelling(header) == spelling(name) and header not in needed
            ]
        if len(matches) > 1:
            cause = f"columns {matches[0] + 1} and {matches[1] + 1} could both be `{name}`"
            raise InputError(Problem(cause, "rename or remove one", line=sheet.header_line))
        rivals = {other for other in needed if spelling(other) == spelling(name) and other not in headers}
        if matches and len(rivals) == 1:
            headers[matches[0]] = name
    return {name: position for position, name in enumerate(headers) if name and headers.count(name) == 1}


def _tidy(column: pd.Series) -> pd.Series:
    """Return a column as floats if the file has typed it as numbers, and otherwise as trimmed text."""
    if column.dtype == np.float32:  # Stata's 0.1 is 0.1, not 0.10000000149
        shortest = pa.array(column.to_numpy()).cast(pa.string())
        column = pd.Series(shortest.cast(pa.float64()).to_numpy(), column.index)
    has_long_integers = column.dtype.kind in "iu" and (column.abs() > EXACT_INTEGERS).any()
    if column.dtype.kind in "biuf" and not has_long_integers:
        return column.astype(float)
    text = column.astype("str").str.strip(_PADDING).str.strip()
    if not text.dropna().str.isascii().all():  # a category must equal what is typed in a study file
        text = text.str.normalize("NFC").str.replace("\u00a0", " ")
    return _without_blanks(text)


def _without_blanks(text: pd.Series) -> pd.Series:
    is_blank = text.isin(_BLANKS)
    return text.mask(is_blank) if is_blank.any() else text


def _refuse_footer(columns: list[pd.Series]) -> None:
    """Refuse a total or a note beneath the table, which would pass for one more participant."""
    last = _tidy(pd.Series([column.iloc[-1] for column in columns], dtype="str")).dropna()
    if last.empty or len(columns[0]) == 1:
        return
    is_total = re.fullmatch(r"(?i)(grand )?(totals?|sum):?", last.iloc[0])
    fills_only_first_column = len(columns) > 1 and list(last.index) == [0]
    is_note = fills_only_first_column and " " in last.iloc[0] and any(map(str.isalpha, last.iloc[0]))
    if (is_total or is_note) and not (_tidy(columns[last.index[0]].iloc[:-1]) == last.iloc[0]).any():
        cause = f"`{last.iloc[0][:60]}` looks like a total or a note, not data"
        raise InputError(Problem(cause, "remove this line", line=int(columns[0].index[-1])))


def _typed(column: pd.Series, name: str, marks: set[str], uses: Uses) -> pd.Series:
    """Read a column of text as numbers, as 1 and 0 for yes and no, or else as categories."""
    if name in uses.dates and holds_dates(column):
        return read_dates(column.mask(column.str.fullmatch(BLANK_NUMBER)), name)
    if marks == {","} and not column.str.contains(".", regex=False).any():
        numbers = plain_numbers(column.str.replace(",", "."))
        if numbers is not None:
            return numbers
    filled = column.dropna()
    cells = simplified(filled[~filled.str.fullmatch(BLANK_NUMBER)])
    numeric = are_numerals(cells)
    is_label = name in uses.labels
    keeps_blank_words = is_label and len(cells) < len(filled)  # a method may be called `null`
    if numeric.all() and not keeps_blank_words:
        return read_numbers(cells, name, marks).reindex(column.index)
    truths = _truths(cells.unique())
    is_truth = cells.isin(truths.keys())
    if is_truth.all() and not is_label:
        return cells.map(truths).astype(float).reindex(column.index)
    if name not in uses.factors:
        _refuse_stray_cells(cells, name, numeric, is_truth)
    _refuse_misspelt_categories(filled, name)
    return column


def _truths(words: Collection[str]) -> dict[str, float]:
    """Map a column's words for yes and no to 1 and 0. Initials count only as a pair."""
    spellings = {word: spelling(word) for word in words}
    meanings = TRUTHS | {"1": 1.0, "0": 0.0}
    for initials in _INITIALS:
        if set(spellings.values()) == initials.keys():
            meanings = initials
    return {word: meanings[spelt] for word, spelt in spellings.items() if spelt in meanings}


def _refuse_stray_cells(cells: pd.Series, name: str, numeric: pd.Series, is_truth: pd.Series) -> None:
    """Refuse stray cells that would turn a column of numbers, or of yes and no, into categories."""

    def as_factor(level: str) -> str:
        return (
            f'if these are categories, write C({name}) in a formula, or compare it as in {name} == "{level}"'
        )

    words = set(map(spelling, cells[is_truth].unique()))
    if words >= {"yes", "no"} or words >= {"true", "false"}:
        hint = as_factor(cells[is_truth].iloc[0]) + "; if not, correct it or list it under `blank:`"
        refuse_cells(cells, ~is_truth, name, "among yes and no", hint)
    if cells.str.fullmatch(_WITH_UNIT).all():
        refuse_cells(cells, ~numeric, name, "which is not a plain number", "save it without the unit or sign")
    if numeric.any():
        number = cells[numeric].iloc[0]
        hint = "write a plain number, leave the cell empty, or list it under `blank:`; " + as_factor(number)
        refuse_cells(cells, ~numeric, name, f"among numbers such as {number}", hint)


def _refuse_misspelt_categories(cells: pd.Series, name: str) -> None:
    """Refuse a spreadsheet's error, and a category that is another one spelt differently."""
    hint = "correct it, or leave the cell empty"
    refuse_cells(cells, cells.isin(_SPREADSHEET_ERRORS), name, "which is not a category", hint)
    words = cells.value_counts().index
    synonyms = {}
    if set(map(spelling, words)) >= {"yes", "no"}:
        synonyms = {"y": "yes", "true": "yes", "n": "no", "false": "no"}
    commonest: dict[str, str] = {}
    for word in words:
        usual = commonest.setdefault(synonyms.get(spelling(word), spelling(word)), word)
        if usual != word:
            refuse_cells(
                cells, cells == word, name, f"and elsewhere `{usual}`", "spell each category one way"
            )
