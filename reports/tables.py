"""The columns and notes that most tables of results share."""

import math
from collections.abc import Callable, Mapping, Sequence

from ..results.records import Record
from .document import Block, Columns, Rich, table, whole
from .grid import MOST_VALUE_COLUMNS
from .grouping import grouped
from .printed import UNRELIABLE, exact, far_limit, shown
from .rows import AnalysisKey, Row
from .view import View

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
    quantity_heading: str = "Estimand",
) -> list[Block]:
    """Tabulate several measures, and the exact value of the first.

    A measure gets a column of its own for the replicates used if they ever differ from the first's.
    """
    leading = view.rows_of(quantities, next(iter(headings)))
    lines = [[view.get(row.key, row.quantity, measure) for measure in headings] for row in leading]
    lines = [line for line in lines if any(row.used for row in line)]
    counted_apart = {row.measure for line in lines for row in line if row.used not in (0, line[0].used)}
    records = []
    for line in lines:
        record = view.grid.about(line[0], quantities, quantity_heading) | {
            "Replicates used": whole(line[0].used)
        }
        for row, heading in zip(line, headings.values(), strict=True):
            record[heading] = shown(row)
            if row is line[0]:
                record[f"{heading}: exact"] = exact(row)
            if row.measure in counted_apart:
                record[f"{heading}: replicates"] = whole(row.used)
        records.append(record)
    return [*table(key, caption, records, notes([row for line in lines for row in line]) + note)]


def records_table[R: Record](
    view: View, key: str, caption: str, records: Sequence[R], columns: Callable[[R], list[Columns]], note: str
) -> list[Block]:
    """Tabulate records of the manifest, leaving out the scenario values on which they do not depend."""
    grid = view.grid
    lines = {
        scenario: [
            grid.analysis_column(record.analysis) | line for record in group for line in columns(record)
        ]
        for scenario, group in grouped(records, lambda record: record.scenario).items()
    }
    printed = {scenario: repr(lines.get(scenario)) for scenario in grid.scenarios}  # so that NaN equals NaN
    kept, scenarios = grid.varying, list(lines)
    for name in grid.varying:
        fewer = [other for other in kept if other != name]
        merged = grid.alike_in(fewer)
        if all(len({printed[scenario] for scenario in group}) == 1 for group in merged):
            kept, scenarios = fewer, [group[0] for group in merged]
    rows = [
        (grid.values(scenario, kept) if len(kept) <= MOST_VALUE_COLUMNS else grid.where(scenario)) | line
        for scenario in scenarios
        for line in lines.get(scenario, [])
    ]
    return [*table(key, caption, rows, note)]


def trouble_columns(view: View, key: AnalysisKey) -> Columns:
    """Return the counts that stand beside every bias and rate. Imported fits' convergence is unknown."""
    unconverged = math.nan if view.imported else view.failures.fits(key, "not_converged", "separated")
    return {"Failed": whole(view.failures.fits(key, "failed")), "Not converged": whole(unconverged)}


def notes(rows: Sequence[Row]) -> str:
    """Say how to read these figures, with a word on each mark that appears among them."""
    note = MCSE_NOTE
    if any(far_limit(row) is not None for row in rows):
        note += BOUND_NOTE
    if any(row.is_unreliable for row in rows):
        note += UNRELIABLE_NOTE
    return note
