"""A fit to real data as its report reads it."""

import math
from collections.abc import Callable, Iterable

from ...results.fit_folder import StoredFit
from ...study.schema import Analysis, Candidate
from ..document import Columns, Rich, Value, simulated
from ..numbers import plain
from ..rows import stem

_ANSWERS = {1.0: "yes", 0.0: "no"}


class FitView:
    """The figures of each analysis. `candidates` holds those that are propensity candidates."""

    def __init__(self, stored: StoredFit) -> None:
        self.stored, self.study, self.record = stored, stored.study, stored.record
        self.analyses = list(self.record.analyses)
        stated = self.study.weighting.candidates if self.study.weighting else {}
        self.candidates: dict[str, Candidate] = {
            name: stated[name] for name in self.analyses if name in stated
        }

    def get(self, analysis: str, quantity: str, measure: str = "value") -> float:
        """Return one figure, or NaN if that analysis does not have it."""
        return self.stored.figures[analysis].get((quantity, measure), math.nan)

    def has(self, analysis: str, quantity: str, measure: str = "value") -> bool:
        return (quantity, measure) in self.stored.figures[analysis]

    def quantities(self, analysis: str, *measures: str) -> list[str]:
        """Return an analysis's quantities that have one of these measures."""
        figures = self.stored.figures[analysis]
        return list(dict.fromkeys(quantity for quantity, measure in figures if measure in measures))

    def spec(self, analysis: str) -> Analysis:
        """Return an analysis as the study states it. A candidate has the defaults."""
        return self.study.analyses.get(analysis) or Analysis()

    def decisions(self, analysis: str) -> list[str]:
        """Return the decisions that an analysis has taken, with each element of one that is a vector.

        A stopping rule that has a decision's name is stored under it at a look, where no decision is taken
        yet.
        """
        record = self.record.analyses[analysis]
        names = {*self.study.decisions, *self.spec(analysis).decisions} if record.has_decided else set()
        return [label for label in self.quantities(analysis, "value") if stem(label) in names]

    def units(self, quantity: str) -> str:
        estimand = self.study.estimands.get(quantity) or self.study.estimands.get(stem(quantity))
        return estimand.units if estimand else ""

    def with_error(self, analysis: str, quantity: str, measure: str) -> Value:
        """Print a figure, with its Monte Carlo error if it was sampled."""
        value, mcse = self.get(analysis, quantity, measure), self.get(analysis, quantity, "mcse")
        return simulated(value, mcse) if mcse > 0 else precise(value)

    def column(self, analysis: str) -> Columns:
        """Return the column that names an analysis, if there are several."""
        return {"Analysis": analysis} if len(self.analyses) > 1 else {}


def precise(value: float) -> Value:
    """Print a figure to four digits, or to as many as show that a probability is not 1."""
    digits = next((digits for digits in range(4, 13) if value == 1 or plain(value, digits) != "1"), 4)
    return Value(plain(value, digits), value)


def answer(value: float) -> str:
    """Print whether a condition holds."""
    return _ANSWERS.get(value, "unknown")


def side_by_side(
    heading: str, rows: dict[str, str], analyses: Iterable[str], cell: Callable[[str, str], Rich]
) -> list[Columns]:
    """Return a table's rows, with a column for each analysis. `rows` gives the words for each quantity.

    `cell(analysis, quantity)` is empty where an analysis lacks a quantity, and a row of such is left out.
    """
    records: list[Columns] = []
    for quantity, words in rows.items():
        cells: Columns = {(analysis,): cell(analysis, quantity) for analysis in analyses}
        if any(cells.values()):
            records.append({heading: words, **cells})
    return records
