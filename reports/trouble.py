"""The fits of a run that failed or needed attention, from failures.csv."""

from collections.abc import Sequence
from typing import Literal

from .rows import AnalysisKey, FailureRow

type Event = Literal["failed", "not_converged", "separated", "retried", "modes_weighted", "borderline"]

TROUBLE: tuple[Event, ...] = ("failed", "not_converged", "separated")  # these put a figure in doubt


class Failures:
    """The `causes` of trouble, its `dependence` on the data, and the `bounds` of figures at worst."""

    def __init__(self, rows: Sequence[FailureRow]) -> None:
        self.causes = [row for row in rows if row.check == "cause" and row.status != "ok"]
        self.dependence = [row for row in rows if row.check == "dependence"]
        self.bounds = [row for row in rows if row.check == "bound"]
        self._counts = {(row.key, row.quantity): row.count for row in rows if row.check == "count"}

    def fits(self, key: AnalysisKey, *events: Event) -> int:
        """Count an analysis's fits that met these events. An event that cannot befall it has no row."""
        return sum(self._counts.get((key, event), 0) for event in events)
