"""Delimited text, as bytes of UTF-8, split into cells, by Arrow's CSV reader."""

import re
from collections.abc import Collection
from statistics import median, median_high

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ..errors import InputError, Problem
from ..language.functions import Array
from .header import HEAD, first_rows
from .sheet import check_size, count_needed

_DELIMITERS = "\t;,| "  # a tie goes to the earlier
_QUOTED = r'"[^"]*+(?:""[^"]*+)*+"'  # text in quotes, within which a quote is doubled
_SAMPLE = 1_000_000  # bytes at the start of a file, from which its delimiter and width are judged


def split_delimited(text: bytes, needed: Collection[str]) -> tuple[pd.DataFrame, str]:
    """Return the cells of each line that is not empty, and their delimiter. An absent cell is NaN."""
    stated = re.match(rb'"?sep=(.)"?[,;\t]*(?=\n)', text, re.IGNORECASE)
    if stated:
        text, delimiter = text[stated.end() :], stated[1].decode()
    else:
        delimiter = _likeliest_delimiter(b"\n".join(_first_lines(text)), needed)
    text = _without_leading_spaces(text, delimiter)
    end = _end_of_sound_quotes(text, delimiter)
    if end < len(text):
        cause = "the quotes cannot be read: one is not closed, or text follows it"
        hint = 'close each quote just before the next separator, and write a quote within text as ""'
        raise InputError(Problem(cause, hint, line=text.count(b"\n", 0, end) + 1))
    return _cells(text, delimiter), delimiter


def _first_lines(text: bytes) -> list[bytes]:
    """Return enough lines to hold the rows in which to look for the header, ending in a whole character."""
    return text[:_SAMPLE].decode(errors="ignore").encode().split(b"\n", 10 * HEAD)[: 10 * HEAD]


def _likeliest_delimiter(sample: bytes, needed: Collection[str]) -> str:
    """Any that the sample lacks would leave its lines whole, so only the first of those is tried."""
    absent = [delimiter for delimiter in _DELIMITERS if delimiter.encode() not in sample]
    candidates = [delimiter for delimiter in _DELIMITERS if delimiter not in absent[1:]]
    return max(candidates, key=lambda candidate: _evidence(sample, candidate, needed))


def _evidence(sample: bytes, delimiter: str, needed: Collection[str]) -> tuple[int, bool]:
    """Return the most needed names that a delimiter shows in one row, and whether it splits most rows."""
    sample = _without_leading_spaces(sample, delimiter)
    rows = first_rows(_cells(sample[: _end_of_sound_quotes(sample, delimiter)], delimiter))
    if not rows:
        return 0, False
    splits = delimiter != " " and median(map(len, rows)) > 1
    return max(count_needed(row, needed) for row in rows), splits


def _without_leading_spaces(text: bytes, delimiter: str) -> bytes:
    """Remove the spaces before cells.

    Arrow would take a quote after a space for text, and each space of a run for one more delimiter.
    """
    if b" " not in text or (delimiter != " " and b' "' not in text):  # one byte is far quicker to seek
        return text
    start_of_cell = rf"(?<![^{re.escape(delimiter)}\n])"
    return re.sub(rf"{start_of_cell}(?: ++({_QUOTED})?|({_QUOTED}))".encode(), rb"\1\2", text)


def _end_of_sound_quotes(text: bytes, delimiter: str) -> int:
    """The position of the first quoted cell that does not end at a delimiter, or else the text's length.

    Arrow accepts a quote that is never closed, and takes all the later rows for that one cell.
    """
    edge = rf"{re.escape(delimiter)}\n"
    quoted_cell, quote_within_cell = rf"(?<![^{edge}]){_QUOTED} *(?![^{edge}])", rf'(?<=[^{edge}])"'
    sound = re.match(rf'[^"]*+(?:(?:{quoted_cell}|{quote_within_cell})[^"]*+)*+'.encode(), text)
    assert sound  # the pattern also matches nothing
    return sound.end()


def _cells(text: bytes, delimiter: str) -> pd.DataFrame:
    """Return every cell as text, indexed by the line on which its row starts."""
    if not text or text.isspace():
        return pd.DataFrame()
    line_count = _count_lines(text)
    usual_width = 1 + median_high(line.count(delimiter.encode()) for line in _first_lines(text))
    table, widest = _parsed(text, delimiter, usual_width, line_count)
    if widest > usual_width:
        table, _ = _parsed(text, delimiter, widest, line_count)
    lines = np.arange(1, table.num_rows + 1)
    if table.num_rows < line_count:  # some quoted cell spans lines
        breaks = sum(pc.count_substring(column, "\n").fill_null(0).to_numpy() for column in table.columns)
        lines += np.cumsum(breaks) - breaks
    cells: pd.DataFrame = table.to_pandas(use_threads=False).set_axis(lines)
    empty = _empty_rows(table)
    return cells.drop(lines[empty]) if len(empty) else cells


def _count_lines(text: bytes) -> int:
    """Count the lines, of which the last need not have an ending. NumPy is quicker than `bytes.count`."""
    codes = np.frombuffer(text, np.uint8)[:-1]
    pieces = (codes[start : start + _SAMPLE] for start in range(0, len(codes), _SAMPLE))
    return 1 + sum(int(np.count_nonzero(piece == ord("\n"))) for piece in pieces)


def _empty_rows(table: pa.Table) -> Array:
    """Find the rows with no filled cell. Each column is looked at only in the rows that are empty so far."""

    def empty_in(cells: pa.ChunkedArray) -> Array:
        is_empty = pc.or_(pc.equal(pc.binary_length(cells), 0), pc.utf8_is_space(cells))
        return np.flatnonzero(is_empty.fill_null(True).to_numpy())

    empty = empty_in(table.column(0))
    for column in table.columns[1:]:
        if len(empty):
            empty = empty[empty_in(column.take(empty))]
    return empty


def _parsed(text: bytes, delimiter: str, width: int, line_count: int) -> tuple[pa.Table, int]:
    """Return the rows of at most `width` cells, padded with nulls, and the width of the widest of all."""
    widths = [width]

    def skip_wider(row: csv.InvalidRow) -> str:
        widths.append(row.actual_columns)
        return "skip"

    # Padding could exhaust memory before the table's own size is checked. Every other line may be empty.
    check_size(line_count // 2, width)
    names = [str(position) for position in range(width)]
    table = csv.read_csv(
        pa.BufferReader(text),
        csv.ReadOptions(column_names=names, use_threads=False),
        csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=skip_wider,
            pad_short_rows=True,
        ),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.large_string()),
            strings_can_be_null=False,
            check_utf8=False,  # the whole file was checked as it was read
        ),
    )
    return table, max(widths)
