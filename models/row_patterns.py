"""Rows of a few small whole numbers, grouped so that each distinct row, or pattern, is worked on once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..study.language.functions import Array

MOST_CODES = 2**16  # a table of this many possible rows is quicker to fill than the rows are to sort


@dataclass(frozen=True)
class RowPatterns:
    """Each row's place in a flattened `(replicate, pattern)` array, and the flat index of a row of each
    pattern.
    """

    places: Array
    examples: Array

    def of(self, values: Array) -> Array:
        """The value of each pattern, as `(1, pattern, ...)`, from that of each row."""
        rows = np.broadcast_to(values, self.places.shape + values.shape[2:])
        return rows[np.unravel_index(self.examples, self.places.shape)][None]

    def totals(self, values: Array) -> Array:
        """The sum over each replicate's rows of each pattern."""
        count, size = len(self.places), len(self.examples)
        return np.bincount(self.places.ravel(), values.ravel(), count * size).reshape(count, size)

    def spread(self, values: Array) -> Array:
        """The value of each row, from that of each replicate and pattern."""
        return np.broadcast_to(values, (len(self.places), len(self.examples))).take(self.places)


def find_patterns(columns: Sequence[Array], shape: tuple[int, ...]) -> RowPatterns | None:
    """The distinct rows of columns that broadcast to `shape`, if they are at most half of one data set.

    A row's code has its columns as the digits of a mixed-radix number, so no sorting is needed.
    """
    if any(column.dtype == object or (column[0, :16] % 1).any() for column in columns):
        return None
    codes, size = np.zeros(shape), 1.0
    for column in columns:
        low, high = float(column.min()), float(column.max())
        size *= high - low + 1
        if size > MOST_CODES or (np.floor(column) != column).any():
            return None
        if high > low:
            codes *= high - low + 1
            codes += column - low if low else column
    whole = codes.astype(np.intp)
    examples = np.full(int(size), -1)
    examples[whole.ravel()] = np.arange(whole.size)
    occurs = examples >= 0
    if occurs.sum() > shape[1] / 2:
        return None
    places = (occurs.cumsum() - 1).take(whole)
    places += occurs.sum() * np.arange(shape[0])[:, None]
    return RowPatterns(places, examples[occurs])
