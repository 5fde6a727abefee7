"""The shape that most tables of results share."""

from collections.abc import Mapping, Sequence

from .document import Block, Rich, table, whole
from .view import UNRELIABLE, Columns, View, exact, is_unreliable, shown

MCSE_NOTE = "Monte Carlo standard errors are in brackets."
BOUND_NOTE = " A rate of 0 or 1 shows the end of its 95% Monte Carlo interval instead."
UNRELIABLE_NOTE = f" {UNRELIABLE} Unreliable: the distribution has a heavy tail, so this mean may not exist."


def measures_table(
    view: View,
    key: str,
    caption: Rich,
    quantities: Sequence[str],
    headings: Mapping[str, str],
    note: str = "",
) -> list[Block]:
    """A column for each measure, and the first's exact value. A denominator that differs has its own."""
    firsts = list(view.each(quantities, next(iter(headings))))
    grid = [[view.get(row.cell, row.quantity, name) for name in headings] for row in firsts]
    grid = [rows for rows in grid if any(row.used for row in rows)]
    own = {row.measure for rows in grid for row in rows if row.used not in (0, rows[0].used)}
    records = []
    for rows in grid:
        record: Columns = view.about(rows[0], quantities) | {"Replicates used": whole(rows[0].used)}
        for row, heading in zip(rows, headings.values(), strict=True):
            record[heading] = shown(row)
            record |= {f"{heading}: exact": exact(row)} if row is rows[0] else {}
            record |= {f"{heading}: replicates": whole(row.used)} if row.measure in own else {}
        records.append(record)
    return [*table(key, caption, records, notes([row for rows in grid for row in rows]) + note)]


def notes(rows: Sequence[object]) -> str:
    """How to read these figures, with a word on each mark that appears among them."""
    bounded = any("\u00a0" in shown(row).text for row in rows)
    return MCSE_NOTE + BOUND_NOTE * bounded + UNRELIABLE_NOTE * any(map(is_unreliable, rows))
