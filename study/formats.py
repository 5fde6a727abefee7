"""The cells of a data file under their header, through each format's own reader."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from statistics import median
from typing import Any, Self
from unicodedata import normalize

import numpy as np
import pandas as pd

from calibrant.study import limits
from calibrant.study.errors import InputError, Problem, mistake

type Row = tuple[int, list[str]]  # a line's number and its cells

_HEAD = 100  # the header is looked for among this many rows
_FORMATS = "save it as CSV, TSV, xlsx, Parquet, Stata (.dta) or SAS transport (.xpt)"
_UNREAD = {".xls", ".xlsb", ".ods", ".sav", ".sas7bdat", ".rds", ".rda", ".rdata", ".zip", ".gz", ".json"}


@dataclass(frozen=True)
class Sheet:
    """Cells as they were saved. They are indexed by line, or by row in a format without lines."""

    names: list[str]
    cells: pd.DataFrame
    header_line: int | None = None
    delimiter: str = ""

    @classmethod
    def of_frame(cls, frame: pd.DataFrame) -> Self:
        if any(name is not None and name not in frame for name in frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)
        _check_size(*frame.shape)
        return cls([str(name) for name in frame.columns], frame.set_axis(range(1, len(frame) + 1)))


def read_sheet(path: Path, needed: Collection[str]) -> Sheet:
    """The one table in a file, whose format its ending gives."""
    ending = path.suffix.lower()
    if ending in _UNREAD:
        raise mistake(f"{ending} files are not read", _FORMATS)
    with _reading(ending):
        if path.stat().st_size > limits.DATA_BYTES:
            raise mistake("the file is too large", f"the limit is {limits.DATA_BYTES:,} bytes")
        match ending:
            case ".xlsx" | ".xlsm":
                return _workbook(path, needed)
            case ".parquet" | ".pq":
                return Sheet.of_frame(pd.read_parquet(path))
            case ".dta":
                return Sheet.of_frame(pd.read_stata(path, convert_categoricals=False))
            case ".xpt":
                # pandas reads this format's zero as its smallest positive number.
                return Sheet.of_frame(
                    pd.read_sas(path, format="xport", encoding="utf-8").replace(16.0**-65, 0)
                )
        return _delimited(path.read_text(encoding="utf-8-sig"), needed)


def spelling(name: str) -> str:
    """A name or category without the differences that a reader would not notice."""
    return " ".join(normalize("NFKC", name).split()).casefold().removesuffix(".")


@contextmanager
def _reading(ending: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError:
        raise mistake(
            "the file is not UTF-8 text", "save it with the encoding UTF-8 (Excel: CSV UTF-8)"
        ) from None
    except Exception as error:  # each reader has its own errors for a damaged file
        if isinstance(error, OSError) and error.strerror:
            raise mistake(f"cannot be read ({error.strerror})", "give the path of a data file") from None
        raise mistake(f"cannot be read as a {ending} file ({error})", _FORMATS) from None


def _check_size(rows: int, columns: int) -> None:
    if rows > limits.PARTICIPANTS or rows * columns > limits.DATA_CELLS:
        hint = f"the limits are {limits.PARTICIPANTS:,} rows and {limits.DATA_CELLS:,} cells"
        raise mistake("the table is too large", hint)


def _workbook(path: Path, needed: Collection[str]) -> Sheet:
    from openpyxl import load_workbook

    content = path.read_bytes()
    values, formulas = (
        load_workbook(io.BytesIO(content), read_only=True, data_only=each) for each in (True, False)
    )

    def rows(title: str) -> Iterator[Row]:
        for book in (values, formulas):
            book[title].reset_dimensions()  # some programs record them wrongly
        for line, (saved, typed) in enumerate(zip(values[title].rows, formulas[title].rows, strict=True), 1):
            _check_size(line, len(saved))
            if any(cells := list(map(_shown, saved, typed))):
                yield line, cells

    heads = {sheet.title: list(islice(rows(sheet.title), _HEAD)) for sheet in values.worksheets}
    found = {title: max(_matches(row, needed) for row in head) for title, head in heads.items() if head}
    best = [title for title in found if found[title] == max(found.values())]
    if len(best) > 1:
        raise mistake(
            f"several sheets could hold the data: {', '.join(best)}", "save the one sheet by itself"
        )
    table = [row for title in best for row in rows(title)]
    width = max((len(cells) for _, cells in table), default=0)
    padded = ((line, cells + [""] * (width - len(cells))) for line, cells in table)
    return _under_header(padded, needed, "", row_names=False)


def _shown(saved: Any, typed: Any) -> str:
    """A cell as text. A formula that no spreadsheet has calculated must not pass for a blank."""
    if saved.value is None:
        return "a formula without a value" if typed.data_type == "f" and saved.data_type == "n" else ""
    return str(saved.value).strip()


def _delimited(text: str, needed: Collection[str]) -> Sheet:
    def evidence(delimiter: str) -> tuple[int, bool]:
        head: list[Row] = []
        with suppress(InputError):
            head.extend(islice(_rows(text[:1_000_000], delimiter), _HEAD))
        splits = delimiter != " " and median([len(cells) for _, cells in head] or [0]) > 1
        return max((_matches(row, needed) for row in head), default=0), splits

    if stated := re.match(r'"?sep=(.)"?[,;\t]*(?=\n)', text, re.IGNORECASE):
        text = text[stated.end() :]
    delimiter = stated[1] if stated else max("\t;,| ", key=evidence)
    # Where commas part the cells, an extra one may be a decimal comma, unless R has quoted it as a row name.
    row_names = delimiter != "," or text.rstrip().rpartition("\n")[2].startswith('"')
    return _under_header(_rows(text, delimiter), needed, delimiter, row_names)


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        hint = 'close each quote just before the next separator, and write a quote within text as ""'
        raise InputError(Problem(f"the quotes cannot be read ({error})", hint, line=line)) from None


def _matches(row: Row, needed: Collection[str]) -> int:
    return len(set(map(spelling, row[1])) & set(map(spelling, needed)))


def _filled(cells: Iterable[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def _header(head: list[Row], needed: Collection[str]) -> int:
    """The first row with the most needed names; failing that, the first as wide as the table."""
    widest = max(len(_filled(cells)) for _, cells in head)

    def likeness(position: int) -> tuple[int, bool]:
        cells = _filled(head[position][1])
        wide = len(cells) >= max(widest - 1, min(widest, 2))  # R leaves its row names without a heading
        return _matches(head[position], needed), wide

    return max(range(len(head)), key=likeness)


def _under_header(rows: Iterator[Row], needed: Collection[str], delimiter: str, row_names: bool) -> Sheet:
    if not (head := list(islice(rows, _HEAD))):
        raise mistake("the file is empty", "it needs a row of column names, and the data beneath")
    header_line, names = head[start := _header(head, needed)]
    lines, flat, edges = [], [], [0]  # a list for each of a million rows would take several times as long
    for line, cells in chain(head[start + 1 :], rows):
        flat += cells
        lines.append(line)
        edges.append(len(flat))
    _check_size(len(lines), len(names))
    every, firsts, widths = pd.array(flat, "str"), np.array(edges[:-1], int), np.diff(edges)
    one_more = (widths == len(names) + 1).all() and (every[firsts + len(names)] != "").any()
    if row_names and one_more and len(every[firsts].unique()) == len(lines):
        names = ["", *names]
    named = max(position for position, name in enumerate(names, 1) if name.strip())
    for row in np.flatnonzero(widths != len(names)).tolist():
        if len(cells := flat[edges[row] : edges[row + 1]]) < named or _filled(cells[len(names) :]):
            cause = f"this line has {len(cells)} cells, but the header on line {header_line} has {len(names)}"
            hint = (
                "give each line one cell per column, quote a value that holds the separator, and remove notes"
            )
            raise InputError(Problem(f"{cause}: {delimiter.join(cells)[:60]}", hint, line=lines[row]))
    table = pd.DataFrame(
        {position: every[firsts + position] for position in range(named)}, np.array(lines, int)
    )
    return Sheet(names[:named], table, header_line, delimiter)
