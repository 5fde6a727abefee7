"""The parts of a stopping boundary: sets of totals, as numbers and in words."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from .frozen import Frozen


class Span(Frozen):
    """The totals from `low` to `high`, both included. A `high` of None is the greatest possible total."""

    low: int
    high: int | None

    def __str__(self) -> str:
        if self.high is None:
            return f"{self.low} or more"
        return str(self.low) if self.low == self.high else f"{self.low} to {self.high}"


ANY_TOTAL = (Span(low=0, high=None),)


class BoundaryRow(Frozen):
    """Where the first group's total is in the span `first`, the rule holds at these totals of the second."""

    first: Span
    second: tuple[Span, ...]


class TwoGroups(Frozen):
    """The `column` that tells two groups apart, and its level in each, as a study file would write it."""

    column: str
    first: str
    second: str

    @property
    def conditions(self) -> tuple[str, str]:
        """Each group in words, such as `arm = 0`."""
        return f"{self.column} = {self.first}", f"{self.column} = {self.second}"


def spans_of(holds: NDArray[np.bool_]) -> tuple[Span, ...]:
    """Return the runs of totals at which a rule holds, given whether it does at 0, 1, 2 and so on."""
    changes = np.flatnonzero(np.diff(holds, prepend=False, append=False))
    runs = changes.reshape(-1, 2).tolist()
    return tuple(Span(low=start, high=None if stop == len(holds) else stop - 1) for start, stop in runs)


def rows_of(holds: NDArray[np.bool_]) -> tuple[BoundaryRow, ...]:
    """Return the rows of a boundary in two totals. Neighbouring first totals share a row if they agree."""
    rows = []
    for second, run in groupby(range(len(holds)), lambda total: spans_of(holds[total])):
        totals = list(run)
        rows.append(BoundaryRow(first=Span(low=totals[0], high=totals[-1]), second=second))
    return tuple(rows)


def in_words(spans: Sequence[Span]) -> str:
    """Write a set of totals, such as `2 or fewer, or 9 or more`."""
    if not spans:
        return "none"
    if tuple(spans) == ANY_TOTAL:
        return "any"
    return ", or ".join(
        f"{span.high} or fewer" if span.low == 0 and span.high else str(span) for span in spans
    )
