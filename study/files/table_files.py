"""The cells of a data file under their header, through each format's own reader."""

import codecs
import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import pandas as pd

from .. import limits
from ..errors import InputError, mistake
from .delimited import split_delimited
from .header import HEAD, under_header
from .sheet import UNCALCULATED, Sheet, Uses, check_size, choose_table, count_needed
from .statfiles import ENDINGS, read_statistical_file

_FORMATS = "save it as CSV, TSV, xlsx, Parquet, Stata (.dta), SAS (.xpt, .sas7bdat) or SPSS (.sav)"
_UNREAD = {".xls", ".xlsb", ".ods", ".rds", ".rda", ".rdata", ".zip", ".gz", ".json"}
_LONGEST_LINE = 1 << 20  # bytes: Arrow reads no row that is longer than its block


def read_sheet(path: Path, uses: Uses) -> Sheet:
    """Read the one table in a file, in the format that its ending gives."""
    ending = path.suffix.lower()
    if ending in _UNREAD:
        raise mistake(f"{ending} files are not read", _FORMATS)
    with _reading(ending):
        if path.stat().st_size > limits.DATA_BYTES:
            raise mistake("the file is too large", f"the limit is {limits.DATA_BYTES:,} bytes")
        if ending in (".xlsx", ".xlsm"):
            return _workbook(path, uses.needed)
        if ending in (".parquet", ".pq"):
            return Sheet.of_frame(pd.read_parquet(path))
        if ending in ENDINGS:
            return read_statistical_file(path, uses)
        return _delimited(_as_utf8(path.read_bytes()), uses.needed)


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


def _workbook(path: Path, needed: Collection[str]) -> Sheet:
    from openpyxl import load_workbook
    from openpyxl.utils.datetime import to_excel

    content = path.read_bytes()
    values = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    formulas = load_workbook(io.BytesIO(content), read_only=True, data_only=False)
    day_numbers: dict[str, float] = {}

    def rows(title: str) -> Iterator[tuple[int, list[str]]]:
        """The number and the cells of each row that is not empty."""
        for book in (values, formulas):
            book[title].reset_dimensions()  # some programs record them wrongly
        for line, (saved, typed) in enumerate(zip(values[title].rows, formulas[title].rows, strict=True), 1):
            check_size(line, len(saved))
            cells = list(map(_shown, saved, typed))
            for cell, shown in zip(saved, cells, strict=True):
                if cell.data_type == "d":
                    day_numbers[shown] = to_excel(cell.value, values.epoch)
            if any(cells):
                yield line, cells

    heads = {sheet.title: list(islice(rows(sheet.title), HEAD)) for sheet in values.worksheets}
    titles = [title for title, head in heads.items() if head]
    needed_counts = [max(count_needed(cells, needed) for _, cells in heads[title]) for title in titles]
    table = dict(rows(titles[choose_table(titles, needed_counts, "sheet")]))
    columns = zip_longest(*table.values(), fillvalue="")
    cells = pd.DataFrame(dict(enumerate(columns)), index=list(table), dtype="str")
    sheet = under_header(cells, needed, "", row_names=False)
    numbers = (column.map(day_numbers) for _, column in sheet.cells.items())
    return replace(sheet, other_forms=dict(zip(sheet.names, numbers, strict=True)))


def _shown(saved: Any, typed: Any) -> str:
    """Return a cell as text. A formula that no spreadsheet has calculated must not pass for a blank."""
    if saved.value is None:
        return UNCALCULATED if typed.data_type == "f" and saved.data_type == "n" else ""
    return str(saved.value).strip()


def _as_utf8(content: bytes) -> bytes:
    """Check the encoding, drop any byte order mark, and end each line in a line feed alone."""
    if not content.isascii():
        content.decode("utf-8")
    content = content.removeprefix(codecs.BOM_UTF8)
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in content else content


def _delimited(text: bytes, needed: Collection[str]) -> Sheet:
    cells, delimiter = split_delimited(text, needed)
    # Where commas part the cells, an extra one may be a decimal comma, unless R has quoted it as a row name.
    last_line = text[-_LONGEST_LINE:].rstrip().rpartition(b"\n")[2]
    row_names = delimiter != "," or last_line.startswith(b'"')
    return under_header(cells, needed, delimiter, row_names)
