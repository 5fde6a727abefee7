"""`Results` as users get it: one that shows its tables and draws its figures."""

from html import escape
from os import PathLike
from typing import TYPE_CHECKING

from ..results import run_folder as results
from ..results.manifest import Manifest
from ..results.recount import check_tables

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from .document import Document, Table

SHOWN = ("requirements", "bias", "coverage", "rates", "flags", "failures", "causes")
MOST_ROWS = 20


class Results(results.Results):
    """A finished run. `Results(folder)` opens one, and refuses it if its files are damaged."""

    def __init__(self, folder: str | PathLike[str], manifest: Manifest | None = None) -> None:
        super().__init__(folder, manifest)
        if manifest is None:
            check_tables(self)

    def figures(self) -> dict[str, "Figure"]:
        """The appendix's figures, by name."""
        from .document import Chart
        from .formats.pictures import figure

        return {chart.key.removesuffix("-figure"): figure(chart) for chart in self._document().every(Chart)}

    def as_text(self) -> str:
        """The main tables, for a terminal."""
        from .formats.layout import as_text
        from .numbers import for_terminal

        document = self._document()
        return for_terminal("\n\n".join(as_text(table, document.labels) for table in _shortened(document)))

    def __repr__(self) -> str:
        return f"{super().__repr__()}: {self.study.title}\n\n{self.as_text()}"

    def _repr_html_(self) -> str:
        from .formats.html import block_html

        document = self._document()
        tables = "".join(block_html(table, document.labels) for table in _shortened(document))
        return f"<div><h3>{escape(document.title)}</h3>{tables}</div>"

    def _document(self) -> "Document":
        from .appendix import build

        return build(self)


def _shortened(document: "Document") -> list["Table"]:
    from dataclasses import replace

    from .document import Table

    found = []
    for table in (table for key in SHOWN for table in document.every(Table) if table.key == key):
        rest = f" The first {MOST_ROWS} of {len(table.rows):,} rows." * (len(table.rows) > MOST_ROWS)
        found.append(replace(table, caption=[table.caption, rest], rows=table.rows[:MOST_ROWS]))
    return found
