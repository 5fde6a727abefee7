"""`Results` as users get it: one that shows its tables and draws its figures."""

import re
from dataclasses import replace
from functools import cached_property, partial
from html import escape
from io import BytesIO
from os import PathLike
from typing import TYPE_CHECKING

import pandas as pd

from ..results import run_folder
from ..results.every_fit import every_estimate, every_fit, worst_fits
from ..results.findings import preflight_findings
from ..results.manifest import Manifest
from ..results.recount import check_tables
from ..study.errors import mistake
from .appendix import build
from .arrangement import SIDE_BY_SIDE
from .document import Chart, Document, Table
from .figures.estimates import coverage_chart, estimates_chart
from .findings import checks
from .formats.layout import plain_text
from .formats.terminal import as_text
from .grouping import grouped
from .numbers import for_terminal
from .view import View

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAIN_TABLES = ("requirements", "bias", "coverage", "rates", "sample-size", "duration", "arms", "state-rates",
               "output", "flags", "failures", "causes", "scorecard")  # fmt: skip
MOST_ROWS = 20
NOTEBOOK_DPI = 130


class Results(run_folder.Results):
    """A finished run. `Results(folder)` opens one, and refuses it if its files are damaged."""

    def __init__(self, folder: str | PathLike[str], manifest: Manifest | None = None) -> None:
        super().__init__(folder, manifest)
        if manifest is None:
            check_tables(self)

    @cached_property
    def fits(self) -> pd.DataFrame:
        """Every attempted fit: its scenario's values, status, estimates, decisions and diagnostics."""
        return every_fit(self)

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """A row for each fit and estimand: its `truth`, `estimate`, `se`, `low`, `high` and `covered`."""
        return every_estimate(self)

    @cached_property
    def preflight(self) -> pd.DataFrame:
        """What each pre-flight check found, with those that did not agree first."""
        return preflight_findings(self.manifest.tables)

    def worst(
        self, count: int = 10, *, scenario: str | int | None = None, analysis: str | None = None
    ) -> pd.DataFrame:
        """The worst fits: failures, then those that did not converge, then the furthest from the truth.

        `z` is the largest error among a fit's estimands, in standard errors. `calibrant.replay(results)`
        makes the first of them again.
        """
        if count < 1:
            raise mistake(f"there cannot be {count} fits", "give 1 or more")
        return worst_fits(self, self.analysis_entries(scenario, analysis), count)

    def plot_estimates(self, estimand: str | None = None) -> "Figure":
        """Each replicate's estimate against its truth, for one estimand or for all."""
        return _for_notebook(estimates_chart(View(self), estimand))

    def plot_coverage(self, estimand: str | None = None) -> "Figure":
        """The intervals' coverage in each scenario against the nominal level, for one estimand or for all."""
        return _for_notebook(coverage_chart(View(self), estimand))

    def figures(self) -> dict[str, "Figure"]:
        """The appendix's figures, by name."""
        return {chart.name: _for_notebook(chart) for chart in build(self).every(Chart)}

    def as_text(self) -> str:
        """The main tables, and any pre-flight finding that needs attention, for a terminal."""
        document = build(self)
        tables = [as_text(table, document.labels) for table in _main_tables(document)]
        return "\n\n".join([*tables, *map(for_terminal, self._warnings())])

    def __repr__(self) -> str:
        return f"{super().__repr__()}: {self.study.title}\n\n{self.as_text()}"

    def _repr_html_(self) -> str:
        from .formats.html import block_html  # imports matplotlib

        document = build(self)
        warnings = "".join(f"<p>{escape(warning)}</p>" for warning in self._warnings())
        tables = "".join(block_html(table, document.labels) for table in _main_tables(document))
        return f"<div><h3>{escape(document.title)}</h3>{warnings}{tables}</div>"

    def _warnings(self) -> list[str]:
        """What the appendix's first page says of the pre-flight checks, without its references to tables."""
        view = View(self)
        findings = [*checks.truths_in_doubt(view), *checks.large_sample_limits(view), *checks.engines(view)]
        without_references = [finding[:-1] if isinstance(finding, list) else finding for finding in findings]
        return [f"Pre-flight: {plain_text(words, {}).strip()}" for words in without_references]


def _for_notebook(chart: Chart) -> "Figure":
    """The chart as a figure that a notebook shows, whether or not pyplot has been imported."""
    from .formats.pictures import figure  # imports matplotlib

    drawn = figure(chart)
    vars(drawn)["_repr_png_"] = partial(_png, drawn)
    return drawn


def _png(figure: "Figure") -> bytes:
    stream = BytesIO()
    figure.savefig(stream, format="png", dpi=NOTEBOOK_DPI)
    return stream.getvalue()


def _main_tables(document: Document) -> list[Table]:
    """Return those of `MAIN_TABLES` that the document has, each cut to its first rows.

    The outputs have a table each, and those are numbered. Analyses are side by side where they can be.
    """
    tables = {table.key: table for table in document.every(Table)}
    by_key = grouped(tables, lambda key: re.sub(r"^output-\d+$", "output", key))
    keys = (key for main in MAIN_TABLES for key in by_key.get(main, []))
    return [_shortened(tables.get(key + SIDE_BY_SIDE, tables[key])) for key in keys]


def _shortened(table: Table) -> Table:
    if len(table.rows) <= MOST_ROWS:
        return table
    caption = [table.caption, f" The first {MOST_ROWS} of {len(table.rows):,} rows."]
    return replace(table, caption=caption, rows=table.rows[:MOST_ROWS])
