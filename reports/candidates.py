"""The propensity candidates of a run, as the appendix reads them."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from ..results.thresholds import READINGS
from ..study.schema import Weighting
from .document import Value, known, simulated
from .view import AnalysisKey, Columns, Row, View

KINDS = {"oracle": "oracle", "fitted": "refitted", "limit": "held at its limit", "stated": "stated"}
LARGE = 10  # a weight is large at this many times the mean weight
WORSE = 1.25  # a candidate adds to the oracle's largest weight if it exceeds it by this factor
MECHANISM, FIT, BOTH = "the mechanism", "the candidate", "both"
HIDDEN, NONE = "the mechanism, but hidden", "none are large"


class Candidates:
    """`correct` says for each candidate's cell whether its scores converge to the true probabilities."""

    def __init__(self, view: View, weighting: Weighting) -> None:
        self.view, self.weighting = view, weighting
        self.correct = {
            (x["scenario"], x["analysis"]): x["correct"] for x in view.manifest.tables["candidates"]
        }
        self.cells = [cell for cell in view.cells if cell in self.correct]
        self.kinds = {cell[1]: view.cells[cell].kind for cell in self.cells}
        self.terms = [name for name in view.quantities("median") if name.startswith("smd[")]

    @classmethod
    def of(cls, view: View) -> "Candidates | None":
        return (
            cls(view, view.study.weighting) if view.study.weighting and view.records("candidates") else None
        )

    def name(self, candidate: str) -> str:
        """A candidate with its kind, so that a fixed model is never taken for a refitted one."""
        words = KINDS[self.kinds[candidate]]
        return candidate if words == candidate else f"{candidate} ({words})"

    def where(self, cell: AnalysisKey) -> Columns:
        columns = self.view.where(*cell)
        columns.pop("Analysis", None)
        return columns | {"Candidate": self.name(cell[1])}

    def reading(self, cell: AnalysisKey) -> str:
        return READINGS[self.correct[cell]]

    def rates(self, flag: str) -> list[Row]:
        return [row for row in self.view.find(flag, "rate") if row.cell in self.correct]

    def source_of_weights(self, cell: AnalysisKey) -> str:
        """Where large weights come from, judged by the 95th percentile of each replicate's largest."""
        own, oracle = self._largest(cell), self._largest((cell[0], "oracle"))
        if math.isnan(own.value + oracle.value):
            return ""
        if own.value <= LARGE:
            return HIDDEN if oracle.value > LARGE else NONE
        if oracle.value <= LARGE:
            return FIT
        return BOTH if own.low > WORSE * oracle.high else MECHANISM

    @cached_property
    def thresholds(self) -> list[Any]:
        return list(self.view.results.thresholds.itertuples())

    def some_scenarios(self, most: int) -> list[str]:
        """Scenarios from across the grid, for figures that have a panel for each."""
        every = list(self.view.scenarios)
        return (
            every if len(every) <= most else [every[i * (len(every) - 1) // (most - 1)] for i in range(most)]
        )

    def among(self, scenarios: Sequence[str]) -> str:
        total = len(self.view.scenarios)
        return f", in {len(scenarios)} of the {total:,} scenarios" * (len(scenarios) < total)

    def _largest(self, cell: AnalysisKey) -> Row:
        row = self.view.get(cell, "max_weight", "q95")
        mean = self.view.get(cell, "mean_weight", "median").value or math.nan
        return row._replace(value=row.value / mean, low=row.low / mean, high=row.high / mean)


def integrated(value: float, error: float) -> Value:
    """A population figure: exact, or with the standard error of its integration."""
    return simulated(value, error) if error > 1e-9 else known(round(value, 9))


def term_of(quantity: str) -> str:
    """`x1` for `smd[x1]`, and `l1 at a2` for `smd[l1]@a2`."""
    term, _, treatment = quantity.partition("[")[2].rpartition("]")
    return term + treatment.replace("@", " at ")
