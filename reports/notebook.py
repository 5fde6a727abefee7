"""`Results` as users get it: one that shows its tables and draws its figures."""

import re
from dataclasses import replace
from html import escape
from os import PathLike
from typing import TYPE_CHECKING

from ..results import run_folder
from ..results.manifest import Manifest
from ..results.recount import check_tables
from .appendix import build
from .document import Chart, Document, Table
from .formats.terminal import as_text
from .grouping import grouped

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAIN_TABLES = ("requirements", "bias", "coverage", "rates", "sample-size", "duration", "arms", "state-rates",
               "output", "flags", "failures", "causes")  # fmt: skip
MOST_ROWS = 20


class Results(run_folder.Results):
    """A finished run. `Results(folder)` opens one, and refuses it if its files are damaged."""

    def __init__(self, folder: str | PathLike[str], manifest: Manifest | None = None) -> None:
        super().__init__(folder, manifest)
        if manifest is None:
            check_tables(self)

    def figures(self) -> dict[str, "Figure"]:
        """The appendix's figures, by name."""
        from .formats.pictures import figure  # imports matplotlib

        return {chart.name: figure(chart) for chart in build(self).every(Chart)}

    def as_text(self) -> str:
        """The main tables, for a terminal."""
        document = build(self)
        return "\n\n".join(as_text(table, document.labels) for table in _main_tables(document))

    def __repr__(self) -> str:
        return f"{super().__repr__()}: {self.study.title}\n\n{self.as_text()}"

    def _repr_html_(self) -> str:
        from .formats.html import block_html  # imports matplotlib

        document = build(self)
        tables = "".join(block_html(table, document.labels) for table in _main_tables(document))
        return f"<div><h3>{escape(document.title)}</h3>{tables}</div>"


def _main_tables(document: Document) -> list[Table]:
    """Return those of `MAIN_TABLES` that the document has, each cut to its first rows.

    The outputs have a table each, and those are numbered.
    """
    by_key = grouped(document.every(Table), lambda table: re.sub(r"^output-\d+$", "output", table.key))
    return [_shortened(table) for key in MAIN_TABLES for table in by_key.get(key, [])]


def _shortened(table: Table) -> Table:
    if len(table.rows) <= MOST_ROWS:
        return table
    caption = [table.caption, f" The first {MOST_ROWS} of {len(table.rows):,} rows."]
    return replace(table, caption=caption, rows=table.rows[:MOST_ROWS])
