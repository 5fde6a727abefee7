"""The density from which the shared parameters are drawn, and its adaptation to their weights.

A point is s from the grid's heights, and then β = mean(s) + root(s) z, where each element of z is about
Student's t. Each of these coordinates has a density that is constant within narrow cells, so that it can be
inverted, and reshaped as in Lepage's VEGAS.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy.special import stdtr

from ...study.language.functions import Array
from .ridge import Ridge

CELLS_PER_GAP = 12  # between two knots of s
TEMPERING = 0.8  # the power of p(s | y) that is proposed: its tails decide those of the effects
T_CELLS, T_REACH = 240, 200.0  # the cells of z are even in asinh(z), out to this many SDs
T_SCALE = 1.05  # a little wide, which puts more draws about the ends of an interval
PROBES = np.array([-20, -13, -9, -6, 6, 9, 13, 20.0])  # in SDs along each axis of z
BANDWIDTH = 6.0  # in cells, of the normal kernel that smooths the weights along a coordinate
LEAST_RATIO = 0.3  # no cell loses more than this share of its mass in one adaptation


@dataclass(frozen=True)
class Axis:
    """A distribution that gives these `masses`, which sum to 1, to the cells between the `edges`."""

    edges: Array
    masses: Array

    @cached_property
    def _mass_below(self) -> Array:
        return np.append(0, self.masses.cumsum())

    @cached_property
    def _log_densities(self) -> Array:
        """Those of the cells, with one more at each end for all that lies outside."""
        return np.concatenate([[-np.inf], np.log(self.masses / np.diff(self.edges)), [-np.inf]])

    def quantile(self, uniforms: Array) -> Array:
        return np.asarray(np.interp(uniforms, self._mass_below, self.edges))

    def log_density(self, values: Array) -> Array:
        return np.asarray(self._log_densities[self.edges.searchsorted(values)])

    def adapted(self, values: Array, weights: Array) -> "Axis":
        """Multiply each cell's mass by the root mean square of the weights near it, which have a mean of 1.

        Among densities that are products, that is the one whose weights have the least variance.
        """
        cells = np.arange(len(self.masses))
        cell_of = (self.edges.searchsorted(values) - 1).clip(0, cells[-1])
        counts, squares = (np.bincount(cell_of, terms, len(cells)) for terms in (None, weights**2))
        kernel = np.exp(-(((cells[:, None] - cells) / BANDWIDTH) ** 2) / 2) + 1e-200
        ratios = np.sqrt((kernel @ squares) / (kernel @ counts))
        masses = self.masses * np.maximum(ratios / np.sqrt(np.mean(weights**2)), LEAST_RATIO)
        return Axis(self.edges, masses / masses.sum())


@dataclass(frozen=True)
class Proposal:
    """The `axes` are those of s and of each element of z. A row of *coordinates* holds a value of each."""

    ridge: Ridge
    axes: tuple[Axis, ...]

    @classmethod
    def along(cls, ridge: Ridge, df: float) -> "Proposal":
        knot_numbers = np.arange(len(ridge.knots))
        places = np.arange(knot_numbers[-1] * CELLS_PER_GAP + 1) / CELLS_PER_GAP
        edges = np.interp(places, knot_numbers, ridge.knots)
        heights = np.interp((places[1:] + places[:-1]) / 2, knot_numbers, ridge.heights)
        masses = np.exp(TEMPERING * (heights - heights.max())) * np.diff(edges)
        return cls(ridge, (Axis(edges, masses / masses.sum()), *[_t_axis(df)] * ridge.means.shape[1]))

    def coordinates(self, uniforms: Array) -> Array:
        return np.column_stack([axis.quantile(row) for axis, row in zip(self.axes, uniforms.T, strict=True)])

    def probes(self) -> Array:
        """Coordinates at which hardly a draw falls: far out on each axis of z, and at every known mode."""
        ridge, free = self.ridge, len(self.axes) - 1
        far = np.empty((len(PROBES) * free, free + 1))
        far[:, 0] = ridge.knots[ridge.heights.argmax()]
        far[:, 1:] = np.kron(np.eye(free), PROBES[:, None])
        means, roots = ridge.at(ridge.modes[:, 0])
        standardised = np.linalg.solve(roots, (ridge.modes[:, 1:] - means)[..., None])[..., 0]
        return np.concatenate([far, np.column_stack([ridge.modes[:, 0], standardised])])

    def points(self, coordinates: Array) -> tuple[Array, Array]:
        """φ at each row of coordinates, and the log of the proposal's density there."""
        spreads, standardised = coordinates[:, 0], coordinates[:, 1:]
        means, roots = self.ridge.at(spreads)
        log_densities = -np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
        for axis, values in zip(self.axes, coordinates.T, strict=True):
            log_densities += axis.log_density(values)
        return np.column_stack([spreads, means + np.matvec(roots, standardised)]), log_densities

    def adapted(self, coordinates: Array, weights: Array) -> "Proposal":
        """The proposal reshaped to points whose `weights` are multiples of the mean weight."""
        axes = (axis.adapted(values, weights) for axis, values in zip(self.axes, coordinates.T, strict=True))
        return replace(self, axes=tuple(axes))


@cache
def _t_axis(df: float) -> Axis:
    edges = np.sinh(np.linspace(-np.arcsinh(T_REACH), 0, T_CELLS // 2 + 1))
    masses = np.diff(stdtr(df, edges / T_SCALE))
    return Axis(np.append(edges, -edges[-2::-1]), np.append(masses, masses[::-1]) / (2 * masses.sum()))
