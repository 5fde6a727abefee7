"""The designs of many data sets at once, made orthonormal, and the linear algebra of their regressions."""

from dataclasses import dataclass

import numpy as np

from ..study.language.functions import Array

RANK_TOLERANCE = 1e-11  # of a singular value, beside the largest
WELL_CONDITIONED = 1e-5  # the same ratio, down to which a design's cross-products give its singular values


@dataclass(frozen=True)
class Regressions:
    """Data sets whose designs are orthonormal: `basis`, as `(replicate, column, row)`, is `transform @ x`.

    A singular design has void columns, which are not `used`.
    """

    transform: Array
    basis: Array
    used: Array
    y: Array
    counts: Array

    def __getitem__(self, which: Array) -> "Regressions":
        return self if which.all() else Regressions(*(array[which] for array in vars(self).values()))


def stacked(columns: list[Array], shape: tuple[int, ...]) -> Array:
    """A design as `(replicate, column, row)`, from columns that broadcast to `(replicate, row)`."""
    return np.stack([np.broadcast_to(column, shape) for column in columns], axis=1)


def orthonormal(x: Array, y: Array, counts: Array) -> Regressions:
    """The data sets with unit, uncorrelated columns in place of `x`.

    With the columns scaled to unit length and X = U S V', the new columns are X V / S. S and V come from the
    eigenvalues of X'X, or from a QR decomposition where squaring would lose the small singular values.
    """
    weighted = x * np.sqrt(counts / total_counts(counts))[:, None]
    products = weighted @ weighted.swapaxes(1, 2)
    lengths = np.sqrt(products.diagonal(axis1=1, axis2=2))[:, None]
    lengths[lengths == 0] = np.inf
    squares, directions = np.linalg.eigh(products / lengths / lengths.swapaxes(1, 2))
    spread, directions = np.sqrt(np.abs(squares)), directions.swapaxes(1, 2)
    poor = spread[:, 0] <= WELL_CONDITIONED * spread[:, -1]
    if poor.any():
        padded = np.pad(weighted[poor], ((0, 0), (0, 0), (0, max(x.shape[1] - x.shape[2], 0))))
        triangle = np.linalg.qr(padded.swapaxes(1, 2), mode="r")
        _, spread[poor], directions[poor] = np.linalg.svd(triangle / lengths[poor])
    used = spread > RANK_TOLERANCE * spread.max(1, keepdims=True)
    transform = directions / lengths / np.where(used, spread, np.inf)[..., None]
    return Regressions(transform, transform @ x, used, y, counts)


def total_counts(counts: Array) -> Array:
    """Each data set's total count, as a column; 1 for one that is empty."""
    totals = counts.sum(1, keepdims=True)
    return np.where(totals > 0, totals, 1.0)


def solve_each(matrices: Array, vectors: Array) -> Array:
    """M^-1 v for each replicate."""
    return np.linalg.solve(matrices, vectors[..., None])[..., 0]


def times(matrices: Array, vectors: Array) -> Array:
    """M v for each replicate."""
    return np.asarray((matrices @ vectors[..., None])[..., 0])


def transposed_times(matrices: Array, vectors: Array) -> Array:
    """M'v for each replicate."""
    return np.asarray((vectors[:, None] @ matrices)[:, 0])
