"""Delimited text split into cells, by Arrow's CSV reader."""

import re
from collections.abc import Collection
from statistics import median, median_high

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ..errors import InputError, Problem
from .header import HEAD, first_rows
from .sheet import check_size, count_needed

_DELIMITERS = "\t;,| "  # a tie goes to the earlier
_QUOTED = r'"(?:[^"]++|"")*+"'  # text in quotes, within which a quote is doubled
_SAMPLE = 1_000_000  # characters at the start of a file, from which its delimiter and width are judged


def split_delimited(text: str, needed: Collection[str]) -> tuple[pd.DataFrame, str]:
    """Return the cells of each line that is not empty, and their delimiter. An absent cell is NaN."""
    stated = re.match(r'"?sep=(.)"?[,;\t]*(?=\n)', text, re.IGNORECASE)
    if stated:
        text, delimiter = text[stated.end() :], stated[1]
    else:
        delimiter = max(_DELIMITERS, key=lambda candidate: _evidence(text, candidate, needed))
    text = _without_leading_spaces(text, delimiter)
    end = _end_of_sound_quotes(text, delimiter)
    if end < len(text):
        cause = "the quotes cannot be read: one is not closed, or text follows it"
        hint = 'close each quote just before the next separator, and write a quote within text as ""'
        raise InputError(Problem(cause, hint, line=text.count("\n", 0, end) + 1))
    return _cells(text, delimiter), delimiter


def _first_lines(text: str) -> list[str]:
    """Return enough lines to hold the rows in which to look for the header."""
    return text[:_SAMPLE].split("\n")[: 10 * HEAD]


def _evidence(text: str, delimiter: str, needed: Collection[str]) -> tuple[int, bool]:
    """Return the most needed names that a delimiter shows in one row, and whether it splits most rows."""
    sample = _without_leading_spaces("\n".join(_first_lines(text)), delimiter)
    rows = first_rows(_cells(sample[: _end_of_sound_quotes(sample, delimiter)], delimiter))
    if not rows:
        return 0, False
    splits = delimiter != " " and median(map(len, rows)) > 1
    return max(count_needed(row, needed) for row in rows), splits


def _without_leading_spaces(text: str, delimiter: str) -> str:
    """Remove the spaces before cells.

    Arrow would take a quote after a space for text, and each space of a run for one more delimiter.
    """
    if delimiter != " " and ' "' not in text:
        return text
    start_of_cell = rf"(?<![^{re.escape(delimiter)}\n])"
    return re.sub(rf"{start_of_cell}(?: ++({_QUOTED})?|({_QUOTED}))", r"\1\2", text)


def _end_of_sound_quotes(text: str, delimiter: str) -> int:
    """The position of the first quoted cell that does not end at a delimiter, or else the text's length.

    Arrow accepts a quote that is never closed, and takes all the later rows for that one cell.
    """
    edge = rf"{re.escape(delimiter)}\n"
    quoted_cell, quote_within_cell = rf"(?<![^{edge}]){_QUOTED} *(?![^{edge}])", rf'(?<=[^{edge}])"'
    sound = re.match(rf'(?:[^"]++|{quoted_cell}|{quote_within_cell})*+', text)
    assert sound  # the pattern also matches nothing
    return sound.end()


def _cells(text: str, delimiter: str) -> pd.DataFrame:
    """Return every cell as text, indexed by the line on which its row starts."""
    if not text.strip():
        return pd.DataFrame()
    usual_width = 1 + median_high(line.count(delimiter) for line in _first_lines(text))
    table, widest = _parsed(text, delimiter, usual_width)
    if widest > usual_width:
        table, _ = _parsed(text, delimiter, widest)
    lines = np.arange(1, table.num_rows + 1)
    if table.num_rows < text.count("\n", 0, -1) + 1:  # some quoted cell spans lines
        breaks = sum(pc.count_substring(column, "\n").fill_null(0).to_numpy() for column in table.columns)
        lines += np.cumsum(breaks) - breaks
    cells = table.to_pandas().set_axis(lines)
    return _without_empty_rows(cells)


def _without_empty_rows(cells: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows with no filled cell. Each column is looked at only in the rows that are empty so far."""
    empty = cells
    for column in cells:
        empty = empty[empty[column].fillna("").str.strip() == ""]
    return cells.drop(empty.index) if len(empty) else cells


def _parsed(text: str, delimiter: str, width: int) -> tuple[pa.Table, int]:
    """Return the rows of at most `width` cells, padded with nulls, and the width of the widest of all."""
    widths = [width]

    def skip_wider(row: csv.InvalidRow) -> str:
        widths.append(row.actual_columns)
        return "skip"

    # Padding could exhaust memory before the table's own size is checked. Every other line may be empty.
    check_size(text.count("\n") // 2, width)
    names = [str(position) for position in range(width)]
    table = csv.read_csv(
        pa.BufferReader(text.encode()),
        csv.ReadOptions(column_names=names, use_threads=False),
        csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=skip_wider,
            pad_short_rows=True,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), strings_can_be_null=False),
    )
    return table, max(widths)
