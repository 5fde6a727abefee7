"""Finding the row of column names among the rows of a text file or a spreadsheet."""

from collections.abc import Collection, Iterable

import pandas as pd

from ..errors import InputError, Problem, mistake
from .sheet import Sheet, check_size, count_needed

HEAD = 100  # the header is looked for among this many rows


def first_rows(cells: pd.DataFrame) -> list[list[str]]:
    """Return the rows in which to look for the header, each without the cells that its line lacks."""
    return [[cell for cell in row if isinstance(cell, str)] for row in cells.head(HEAD).to_numpy(object)]


def under_header(cells: pd.DataFrame, needed: Collection[str], delimiter: str, row_names: bool) -> Sheet:
    """The table beneath the header. `cells` is indexed by line, and has NaN where a line has ended.

    With `row_names`, every row may start with one cell that the header lacks, as R's `write.table` saves it.
    """
    head = first_rows(cells)
    if not head:
        raise mistake("the file is empty", "it needs a row of column names, and the data beneath")
    position = _header_position(head, needed)
    names, header_line, body = head[position], int(cells.index[position]), cells.iloc[position + 1 :]
    check_size(len(body), len(names))
    if row_names and _has_row_names(body, len(names)):
        names = ["", *names]
    named = max(count for count, name in enumerate(names, 1) if name.strip())
    misfit = body.iloc[:, named - 1].isna()
    for _, beyond_header in body.iloc[:, len(names) :].items():
        misfit |= beyond_header.fillna("").str.strip() != ""
    if misfit.any():
        line = int(misfit.idxmax())
        row = body.loc[line].dropna().tolist()
        cause = f"this line has {len(row)} cells, but the header on line {header_line} has {len(names)}"
        hint = "give each line one cell per column, quote a value that holds the separator, and remove notes"
        raise InputError(Problem(f"{cause}: {delimiter.join(row)[:60]}", hint, line=line))
    return Sheet(names[:named], body.iloc[:, :named], header_line, delimiter)


def _count_filled(row: Iterable[str]) -> int:
    return sum(1 for cell in row if cell.strip())


def _header_position(head: list[list[str]], needed: Collection[str]) -> int:
    """Find the first row with the most needed names or, failing that, the first as wide as the table."""
    widest = max(map(_count_filled, head))

    def likeness(position: int) -> tuple[int, bool]:
        # R leaves its row names without a heading, so a header may be one cell short.
        # A single cell is a title, unless the table has only one column.
        is_wide = _count_filled(head[position]) >= max(widest - 1, min(widest, 2))
        return count_needed(head[position], needed), is_wide

    return max(range(len(head)), key=likeness)


def _has_row_names(body: pd.DataFrame, width: int) -> bool:
    """Whether every row has exactly one cell more than `width`, and a first cell that no other row has."""
    if body.shape[1] <= width:
        return False
    last, beyond = body.iloc[:, width], body.iloc[:, width + 1 :]
    one_more = last.notna().all() and (last != "").any() and beyond.isna().all(axis=None)
    return bool(one_more and body.iloc[:, 0].is_unique)
