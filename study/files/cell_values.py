"""What the cells of a data file mean: numbers, yes or no, text, or blanks."""

import math
import re
from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd

from ..errors import InputError, Problem, mistake
from .sheet import UNCALCULATED, Sheet, Uses, ValueLabels, spelling

_BLANKS = ["", "NA", ".", "#N/A", "<NA>"]
_BLANK_NUMBER = r"(?i)n/?a|-?nan|null|#nv|\.[a-z_]"  # among text, these may be categories
_TRUTHS = {"yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0}
_INITIALS = ({"y": 1.0, "n": 0.0}, {"t": 1.0, "f": 0.0})
_SPACES = "[ \u00a0\u202f\u2009'\u2019]"
_WITH_UNIT = r"[-+]?[\d.,]+ ?[%€$£]|[-+]?[€$£] ?[-+]?[\d.,]+"
_OTHER = {".": ",", ",": "."}
_SPREADSHEET_ERRORS = ["#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", UNCALCULATED]
_EXACT_INTEGERS = 2**53  # double precision tells whole numbers apart up to here


def _number(mark: str) -> str:
    return rf"(?i)[-+]?((\d+[{mark}]?\d*|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity)"


def _grouped(separator: str, mark: str) -> str:
    return rf"[-+]?[1-9]\d{{0,2}}({separator}\d{{3}})+({mark}\d*)?"


def typed_columns(sheet: Sheet, uses: Uses) -> pd.DataFrame:
    """Return the sheet's named columns, each as float64 or text. All mistakes are reported together."""
    positions = _positions(sheet, uses.needed)
    cells = {name: _tidy(sheet.cells.iloc[:, position]) for name, position in positions.items()}
    frame = pd.DataFrame(cells)
    if frame.empty:
        raise mistake("there are no rows of data", "the table needs a row of column names, and data beneath")
    if sheet.header_line:
        _refuse_footer(frame)
    marks = _decimal_marks(cells.values(), sheet.delimiter)
    problems: list[Problem] = []
    for name, column in cells.items():
        try:
            values = column if column.dtype.kind == "f" else _typed(column, name, marks, uses)
            if name in uses.factors:
                values = _with_distinct_codes(values, column, name, sheet.has_types)
            if value_labels := sheet.value_labels.get(sheet.names[positions[name]]):
                values = _by_code_or_label(values, column, value_labels, name, uses)
            frame[name] = values
            if not uses.infinite and values.dtype.kind == "f":
                _refuse(column, np.isinf(values), name, "which is not finite", "leave the cell empty")
        except InputError as error:
            if name in uses.needed:
                problems.extend(error.problems)
    if problems:
        raise InputError(*problems)
    return frame


def _decimal_marks(columns: Collection[pd.Series], delimiter: str | None) -> set[str]:
    """Return the decimal marks that a table shows. With none, a point is assumed unless `;` delimits."""
    marks = {mark for mark in ".," if any(_shows_decimals(column, mark) for column in columns)}
    if not marks and delimiter != ";":
        return {"."}
    return marks


def _positions(sheet: Sheet, needed: Collection[str]) -> dict[str, int]:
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
    if column.dtype == np.float32:  # Stata's 0.1 is 0.1, not 0.10000000149
        column = pd.Series(column.to_numpy().astype(str).astype(float), column.index)
    has_long_integers = column.dtype.kind in "iu" and (column.abs() > _EXACT_INTEGERS).any()
    if column.dtype.kind in "biuf" and not has_long_integers:
        return column.astype(float)
    text = column.astype("str").str.strip()
    if not text.dropna().str.isascii().all():  # a category must equal what is typed in a study file
        text = text.str.normalize("NFC").str.replace("\u00a0", " ")
    return text.mask(text.isin(_BLANKS))


def _refuse_footer(frame: pd.DataFrame) -> None:
    """Refuse a total or a note beneath the table, which would pass for one more participant."""
    last, above = frame.iloc[-1].dropna(), frame.iloc[:-1]
    if last.empty or above.empty or (above[last.index[0]] == last.iloc[0]).any():
        return
    total = last.iloc[:1].str.fullmatch(r"(?i)(grand )?(totals?|sum):?").any()
    note = len(last) == 1 < frame.shape[1] and last.index[0] == frame.columns[0] and " " in last.iloc[0]
    if total or note:
        cause = f"`{last.iloc[0][:60]}` looks like a total or a note, not data"
        raise InputError(Problem(cause, "remove this line", line=int(frame.index[-1])))


def _shows_decimals(column: pd.Series, mark: str) -> bool:
    """Whether some number has this decimal mark where it cannot be a separator of thousands."""
    if column.dtype.kind == "f":
        return False
    marked = column[column.str.contains(mark, regex=False)]
    return bool(
        (marked.str.fullmatch(_number(mark)) & ~marked.str.fullmatch(_grouped(f"[{mark}]", "x"))).any()
    )


def _typed(column: pd.Series, name: str, marks: set[str], uses: Uses) -> pd.Series:
    """Read a column of text as numbers, as 1 and 0 for yes and no, or else as categories."""
    filled = column.dropna()
    if marks == {"."} and filled.str.fullmatch(_number(".")).all():  # as most columns are
        return _floats(filled).reindex(column.index)
    cells = filled[~filled.str.fullmatch(_BLANK_NUMBER)].str.replace("\u2212", "-")
    spaced = cells.str.fullmatch(_grouped(_SPACES, "[.,]"))
    cells = cells.mask(spaced, cells[spaced].str.replace(_SPACES, "", regex=True))
    numeric = cells.str.fullmatch(_number(".,") + "|" + _grouped("[.,]", "[.,]")) if len(cells) else spaced
    is_label = name in uses.labels
    if numeric.all() and not (is_label and len(cells) < len(filled)):
        return _numbers(cells, name, marks).reindex(column.index)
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
    meanings = _TRUTHS | {"1": 1.0, "0": 0.0}
    for initials in _INITIALS:
        if set(spellings.values()) == initials.keys():
            meanings = initials
    return {word: meanings[spelt] for word, spelt in spellings.items() if spelt in meanings}


def _refuse_stray_cells(cells: pd.Series, name: str, numeric: pd.Series, is_truth: pd.Series) -> None:
    """Refuse stray cells that would turn a column of numbers, or of yes and no, into categories."""
    as_factor = f'if these are categories, write C({name}) in a formula, or compare it as in {name} == "{{}}"'
    words = set(map(spelling, cells[is_truth].unique()))
    if words >= {"yes", "no"} or words >= {"true", "false"}:
        hint = (
            as_factor.replace("{}", cells[is_truth].iloc[0]) + "; if not, correct it or leave the cell empty"
        )
        _refuse(cells, ~is_truth, name, "among yes and no", hint)
    if cells.str.fullmatch(_WITH_UNIT).all():
        _refuse(cells, ~numeric, name, "which is not a plain number", "save it without the unit or sign")
    if numeric.any():
        number = cells[numeric].iloc[0]
        hint = "write a plain number, or leave the cell empty; " + as_factor.replace("{}", number)
        _refuse(cells, ~numeric, name, f"among numbers such as {number}", hint)


def _refuse_misspelt_categories(cells: pd.Series, name: str) -> None:
    """Refuse a spreadsheet's error, and a category that is another one spelt differently."""
    hint = "correct it, or leave the cell empty"
    _refuse(cells, cells.isin(_SPREADSHEET_ERRORS), name, "which is not a category", hint)
    words = cells.value_counts().index
    synonyms = {}
    if set(map(spelling, words)) >= {"yes", "no"}:
        synonyms = {"y": "yes", "true": "yes", "n": "no", "false": "no"}
    commonest: dict[str, str] = {}
    for word in words:
        usual = commonest.setdefault(synonyms.get(spelling(word), spelling(word)), word)
        if usual != word:
            _refuse(cells, cells == word, name, f"and elsewhere `{usual}`", "spell each category one way")


def _with_distinct_codes(values: pd.Series, cells: pd.Series, name: str, has_types: bool) -> pd.Series:
    """A factor's `values`, or its `cells` as text if reading them as numbers has merged two codes.

    250.0 and 250.00 are two diagnoses, but 1 and 1.0 are one dose, and only a file with types tells which
    is meant. Identifiers that differ beyond double precision are certainly distinct.
    """
    if values.dtype.kind != "f" or cells.dtype.kind == "f":
        return values
    codes = cells[values.notna()].drop_duplicates()
    codes = codes[codes.str.contains(r"\d")]  # yes and YES are one level
    numbers = values[codes.index]
    merged = numbers.duplicated()
    if not merged.any():
        return values
    if has_types or (numbers[merged].abs() >= _EXACT_INTEGERS).all():
        return cells.where(values.notna())
    first = codes[numbers == numbers[merged].iloc[0]].iloc[0]
    hint = "if they are one category, spell it one way; if they are two, start every code with a letter"
    is_second = cells == codes[merged].iloc[0]
    raise _problem(cells, is_second, name, f"and elsewhere `{first}`, which is the same number", hint)


def _by_code_or_label(
    values: pd.Series, codes: pd.Series, value_labels: ValueLabels, name: str, uses: Uses
) -> pd.Series:
    """A labelled column's `values`, which are its codes, unless its labels are wanted or could pass for
    codes.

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
    if re.fullmatch(_number(".,"), label):
        return not math.isclose(float(label.replace(",", ".")), code)
    truth = _TRUTHS.get(spelling(label))
    return truth != code and truth in codes


def _numbers(cells: pd.Series, name: str, marks: set[str]) -> pd.Series:
    """Read cells as numbers. `marks` are the decimal marks that the file is known to use."""
    for mark in ".,":
        if cells.str.fullmatch(_number(mark)).all():
            if marks != {mark} and not _shows_decimals(cells, mark):
                hint = "save numbers without separators of thousands, or with a fourth decimal"
                doubtful = cells.str.contains(mark, regex=False)
                _refuse(cells, doubtful, name, f"where `{mark}` could mark decimals or thousands", hint)
            return _floats(cells.str.replace(mark, "."))
    for mark, other in _OTHER.items():
        grouped = cells.str.fullmatch(_grouped(f"[{other}]", f"[{mark}]"))
        certain = (grouped & ~cells.str.fullmatch(_number(other))).any()
        if certain and (grouped | cells.str.fullmatch(_number(mark))).all():
            return _floats(cells.str.replace(other, "").str.replace(mark, "."))
    odd = min((~cells.str.fullmatch(_number(mark)) for mark in ".,"), key=lambda odd: odd.sum())
    hint = "use one decimal mark throughout, and no separators of thousands"
    raise _problem(cells, odd, name, "and other numbers with another decimal mark", hint)


def _floats(cells: pd.Series) -> pd.Series:
    """Convert plain numerals to floats. Arrow is far the quicker, but knows only Western digits."""
    return cells.astype("float64[pyarrow]" if cells.str.isascii().all() else object).astype(float)


def _refuse(cells: pd.Series, wrong: pd.Series, name: str, why: str, hint: str) -> None:
    if wrong.any():
        raise _problem(cells, wrong, name, why, hint)


def _problem(cells: pd.Series, wrong: pd.Series, name: str, why: str, hint: str) -> InputError:
    line = int(wrong.idxmax())
    more = f" ({wrong.sum():,} such cells)" if wrong.sum() > 1 else ""
    return InputError(Problem(f"`{name}` holds `{str(cells[line])[:60]}`, {why}{more}", hint, line=line))
