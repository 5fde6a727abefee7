"""The sums by which a `multi_normal` likelihood enters its PyMC model.

A *pattern* is the participants who were seen at the same visits and have the same covariance. A *cell* is
those of one pattern who also have the same mean. With ȳ_c the mean outcome of cell c, n_c its size, and W_p
the inverse covariance of the visits of pattern p,

    Σ_i (y_i - μ_i)' W (y_i - μ_i) = Σ_c n_c (ȳ_c - μ_c)' W (ȳ_c - μ_c) + Σ_p trace(W_p S_p),

where the scatter S_p sums (y_i - ȳ_c)(y_i - ȳ_c)' over the pattern. Sizes and sums are weighted.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..study.language.functions import Array

# For each pattern, its visits as 0 or 1, its size and its flattened scatter; and for each cell, its pattern.
SUMS = ("seen", "count", "scatter", "pattern")


@dataclass(frozen=True)
class VisitSlots:
    """The names of one likelihood's slots. The mean's have a row for each cell, and the covariance's for each
    pattern. `has_rows` is false for fixed data, which are one observation.
    """

    observed: str
    weight: str
    of_mean: list[str]
    of_covariance: list[str]
    sums: dict[str, str]
    has_rows: bool

    @property
    def varying(self) -> list[str]:
        """The slots whose number of rows depends on the data."""
        return [self.observed, self.weight, *self.of_mean, *self.of_covariance, *self.sums.values()]

    def summed(self, data: Mapping[str, Array], mask: Array) -> dict[str, Array]:
        """Return the slots by cell and by pattern, from one data set's slots by participant."""
        is_analysed = mask if self.has_rows else np.ones(1, bool)
        shape = (len(is_analysed), data[self.observed].shape[1])
        weights = np.broadcast_to(data[self.weight], shape)
        kept = is_analysed & (weights > 0).any(axis=1)
        seen, weight = (weights[kept] > 0).astype(float), weights[kept].max(axis=1, keepdims=True)
        outcome = np.broadcast_to(data[self.observed], shape)[kept] * seen
        columns = {name: data[name][kept] for name in (*self.of_mean, *self.of_covariance)}

        first_of_pattern, pattern = _distinct(seen, *(columns[name] for name in self.of_covariance))
        first_of_cell, cell = _distinct(pattern[:, None], *(columns[name] for name in self.of_mean))
        cell_size = _totals(weight, cell, len(first_of_cell))
        cell_mean = _totals(weight * outcome, cell, len(first_of_cell)) / cell_size
        deviation = outcome - cell_mean[cell]
        products = (deviation[:, :, None] * deviation[:, None, :]).reshape(len(cell), shape[1] ** 2)
        return {
            self.observed: cell_mean,
            self.weight: cell_size,
            self.sums["pattern"]: pattern[first_of_cell, None].astype(float),
            self.sums["seen"]: seen[first_of_pattern],
            self.sums["count"]: _totals(weight, pattern, len(first_of_pattern)),
            self.sums["scatter"]: _totals(weight * products, pattern, len(first_of_pattern)),
            **{name: columns[name][first_of_cell] for name in self.of_mean},
            **{name: columns[name][first_of_pattern] for name in self.of_covariance},
        }


def _distinct(*columns: Array) -> tuple[Array, Array]:
    """Return the first row of each distinct kind, and the kind of each row."""
    _, first, kind = np.unique(np.hstack(columns), axis=0, return_index=True, return_inverse=True)
    return first, kind


def _totals(values: Array, group: Array, groups: int) -> Array:
    totals = np.zeros((groups, values.shape[1]))
    np.add.at(totals, group, values)
    return totals
