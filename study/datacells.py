"""What the cells of a data file mean: numbers, yes or no, text, or blanks."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from calibrant.study.errors import InputError, Problem, mistake
from calibrant.study.formats import Sheet, spelling

_BLANKS = ["", "NA", ".", "#N/A", "<NA>"]
_BLANK_NUMBER = r"(?i)n/?a|-?nan|null|#nv|\.[a-z_]"  # among text, these may be categories
_TRUTHS = {"yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0}
_INITIALS = ({"y": 1.0, "n": 0.0}, {"t": 1.0, "f": 0.0})
_SPACES = "[ \u00a0\u202f\u2009'\u2019]"
_WITH_UNIT = r"[-+]?[\d.,]+ ?[%€$£]|[-+]?[€$£] ?[-+]?[\d.,]+"
_OTHER = {".": ",", ",": "."}


def _number(mark: str) -> str:
    return rf"(?i)[-+]?((\d+[{mark}]?\d*|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity)"


def _grouped(separator: str, mark: str) -> str:
    return rf"[-+]?[1-9]\d{{0,2}}({separator}\d{{3}})+({mark}\d*)?"


def typed_columns(
    sheet: Sheet, needed: Collection[str], labels: Collection[str], infinite: bool
) -> pd.DataFrame:
    """The sheet's named columns, each as float64 or text. All mistakes are reported together."""
    cells = {
        name: _tidy(sheet.cells.iloc[:, position]) for name, position in _positions(sheet, needed).items()
    }
    frame = pd.DataFrame(cells)
    if frame.empty:
        raise mistake("there are no rows of data", "the table needs a row of column names, and data beneath")
    if sheet.header_line:
        _refuse_footer(frame)
    marks = {mark for mark in ".," if any(_shows_decimals(column, mark) for column in cells.values())}
    if not marks and sheet.delimiter != ";":
        marks = {"."}
    problems: list[Problem] = []
    for name, column in cells.items():
        try:
            frame[name] = column if column.dtype.kind == "f" else _typed(column, name, marks, name in labels)
            if not infinite and frame[name].dtype.kind == "f":
                _refuse(column, np.isinf(frame[name]), name, "which is not finite", "leave the cell empty")
        except InputError as error:
            if name in needed:
                problems.extend(error.problems)
    if problems:
        raise InputError(*problems)
    return frame


def _positions(sheet: Sheet, needed: Collection[str]) -> dict[str, int]:
    """Where each named column is. A needed one goes by the name that the caller uses."""
    names = [name.strip() for name in sheet.names]
    for name in dict.fromkeys(needed):
        found = [at for at, each in enumerate(names) if each == name] or [
            at for at, each in enumerate(names) if spelling(each) == spelling(name) and each not in needed
        ]
        if len(found) > 1:
            cause = f"columns {found[0] + 1} and {found[1] + 1} could both be `{name}`"
            raise InputError(Problem(cause, "rename or remove one", line=sheet.header_line))
        rivals = {each for each in needed if spelling(each) == spelling(name) and each not in names}
        if found and len(rivals) == 1:
            names[found[0]] = name
    return {name: at for at, name in enumerate(names) if name and names.count(name) == 1}


def _tidy(column: pd.Series) -> pd.Series:
    if column.dtype == np.float32:  # Stata's 0.1 is 0.1, not 0.10000000149
        column = pd.Series(column.to_numpy().astype(str).astype(float), column.index)
    if column.dtype.kind in "biuf":
        return column.astype(float)
    text = column.astype("str").str.strip()
    return text.mask(text.isin(_BLANKS))


def _refuse_footer(frame: pd.DataFrame) -> None:
    """A total or a note beneath the table would pass for one more participant."""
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


def _typed(column: pd.Series, name: str, marks: set[str], label: bool) -> pd.Series:
    filled = column.dropna()
    if marks == {"."} and filled.str.fullmatch(_number(".")).all():  # as most columns are
        return _floats(filled).reindex(column.index)
    cells = filled[~filled.str.fullmatch(_BLANK_NUMBER)].str.replace("\u2212", "-")
    spaced = cells.str.fullmatch(_grouped(_SPACES, "[.,]"))
    cells = cells.mask(spaced, cells[spaced].str.replace(_SPACES, "", regex=True))
    numeric = cells.str.fullmatch(_number(".,") + "|" + _grouped("[.,]", "[.,]")) if len(cells) else spaced
    if numeric.all() and not (label and len(cells) < len(filled)):
        return _numbers(cells, name, marks).reindex(column.index)
    words = {word: spelling(word) for word in cells.unique()}
    found = set(words.values())
    truths = next((each for each in _INITIALS if found == set(each)), _TRUTHS | {"1": 1.0, "0": 0.0})
    if found <= set(truths) and not label:
        return cells.map({word: truths[words[word]] for word in words}).astype(float).reindex(column.index)
    if found >= {"yes", "no"} or found >= {"true", "false"}:
        other = ~cells.map(words).isin(truths.keys())
        _refuse(cells, other & (not label), name, "among yes and no", "correct it, or leave the cell empty")
    if not label and cells.str.fullmatch(_WITH_UNIT).all():
        _refuse(cells, ~numeric, name, "which is not a plain number", "save it without the unit or sign")
    if numeric.any() and not label:
        hint = (
            "write a plain number, or leave the cell empty; if these are categories, start each with a letter"
        )
        _refuse(cells, ~numeric, name, f"among numbers such as {cells[numeric].iloc[0]}", hint)
    usual: dict[str, str] = {}
    for word in filled.value_counts().index:
        if (other := usual.setdefault(spelling(word), word)) != word:
            _refuse(filled, filled == word, name, f"and elsewhere `{other}`", "spell each category one way")
    return column


def _numbers(cells: pd.Series, name: str, marks: set[str]) -> pd.Series:
    """`marks` are the decimal marks that the file is known to use."""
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
    """Arrow is far the quicker, but knows only Western digits."""
    return cells.astype("float64[pyarrow]" if cells.str.isascii().all() else object).astype(float)


def _refuse(cells: pd.Series, wrong: pd.Series, name: str, why: str, hint: str) -> None:
    if wrong.any():
        raise _problem(cells, wrong, name, why, hint)


def _problem(cells: pd.Series, wrong: pd.Series, name: str, why: str, hint: str) -> InputError:
    line = int(wrong.idxmax())
    more = f" ({wrong.sum():,} such cells)" if wrong.sum() > 1 else ""
    return InputError(Problem(f"`{name}` holds `{str(cells[line])[:60]}`, {why}{more}", hint, line=line))
