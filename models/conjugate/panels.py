"""A distribution that is known by its density on panels, as the posterior of an unknown scale is."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from ...study.language.functions import Array
from .quadrature import (
    POINTS,
    SCORE_TOLERANCE,
    TO_INTEGRAL,
    TO_SERIES,
    WEIGHTS,
    Nodes,
    Search,
    find_quantiles,
    points,
)

CELLS_PER_PANEL = 128  # a draw is uniform within one
_TO_CELL_EDGES = TO_INTEGRAL @ chebyshev.chebvander(np.linspace(-1, 1, CELLS_PER_PANEL + 1), len(POINTS)).T


@dataclass(frozen=True)
class Panels:
    """A distribution for each row, on the working scale.

    `left` and `right` have shape `(row, panel)`. `values` and `outermost` add an axis of points, at which
    `values` holds the density times half the panel's width.
    Rows with fewer panels are padded with empty ones.
    """

    link: str
    left: Array
    right: Array
    values: Array
    outermost: Array

    @classmethod
    def gathered(cls, link: str, count: int, owner: Array, *columns: Array) -> Self:
        """From each field as a list of panels, with the row that owns each."""
        order = np.lexsort((columns[0], owner))
        owner = owner[order]
        position = np.arange(len(owner)) - np.searchsorted(owner, owner)
        shape = (count, position.max(initial=0) + 1)
        values = np.zeros((*shape, len(POINTS)))
        padded = (np.zeros(shape), np.ones(shape), values, values > 0)
        values[:, 0] = 0.5  # a row with no panels is uniform, which keeps later arithmetic finite
        for table, column in zip(padded, columns, strict=True):
            table[owner, position] = column[order]
        return cls(link, *padded)

    @property
    def breadth(self) -> int:
        """The number of panels."""
        return int(self.left.shape[1])

    def __len__(self) -> int:
        return len(self.left)

    def take(self, rows: Array) -> Self:
        parts = (self.left, self.right, self.values, self.outermost)
        return type(self)(self.link, *(part[rows] for part in parts))

    def cdf(self, w: Array) -> Array:
        """Sum the exact integrals of the panels' polynomials up to each of `w`, which is `(row, point)`."""
        left, right = self.left[:, None], self.right[:, None]
        position = (2 * (w[..., None] - left) / (right - left) - 1).clip(-1, 1)
        series = np.moveaxis(self.values @ TO_INTEGRAL, -1, 0)[:, :, None]
        return np.asarray(chebyshev.chebval(position, series, tensor=False).sum(-1).clip(0, 1))

    def quantile(self, levels: Array) -> Array:
        """Invert `cdf`, starting from the normal distribution with the same mean and SD."""
        w, roots, _ = self.nodes()
        mean = np.vecdot(w, roots**2)[:, None]
        sd = np.linalg.norm((w - mean) * roots, axis=-1, keepdims=True)
        search = Search(mean + sd * special.ndtri(levels), sd, w.min(-1)[:, None], w.max(-1)[:, None])
        return find_quantiles(
            lambda rows, at: self.take(rows).cdf(at[:, None])[:, 0], levels, search, SCORE_TOLERANCE
        )

    def nodes(self, count: int = 0) -> Nodes:
        """Give the Clenshaw-Curtis rule or, for a `count` above 32, `count / 2` Gauss-Legendre points to a
        panel.

        The second interpolates the density, and serves functions that are too steep for the first.
        """
        at, weights, outermost = POINTS, self.values * WEIGHTS, self.outermost
        if count > 32:
            at, gauss = special.roots_legendre(count // 2)
            values = self.values @ TO_SERIES @ chebyshev.chebvander(at, len(POINTS) - 1).T
            # A polynomial ripples in a steep tail, where a moment would magnify it.
            after = np.searchsorted(POINTS, at)
            weights = (
                values.clip(0, 2 * np.maximum(self.values[..., after - 1], self.values[..., after])) * gauss
            )
            outermost = outermost[..., np.abs(at[:, None] - POINTS).argmin(-1)]
        parts = (points(self.left, self.right, at), np.sqrt(weights), outermost)
        return Nodes(*(part.reshape(len(self), -1) for part in parts))

    def bounds(self, depth: float) -> tuple[Array, Array]:
        """Give the ends of each row's panels, which hold all its mass whatever the `depth`."""
        used = self.values.any(-1)
        low, high = np.where(used, self.left, np.inf), np.where(used, self.right, -np.inf)
        return low.min(-1, keepdims=True), high.max(-1, keepdims=True)

    def draw(self, row: int, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw for one row: a cell by its exact mass, then a uniform point in it. Also give the panel of
        each.
        """
        masses = np.diff(self.values[row] @ _TO_CELL_EDGES).clip(0).ravel()
        panel, cell = np.divmod(rng.choice(len(masses), count, p=masses / masses.sum()), CELLS_PER_PANEL)
        share = (cell + rng.random(count)) / CELLS_PER_PANEL
        return self.left[row, panel] + share * (self.right - self.left)[row, panel], panel
