"""Correlation matrices between visits, and the multivariate normal and LKJ distributions.

Every value of the language is a vector, so the matrix R of K visits is held in one of two forms:

- its *pairs*, the K (K - 1) / 2 elements above the diagonal, row by row: R_01, R_02, ..., R_12, ...;
- a *structure*, which fits any K: `ar1(rho)` is the vector (rho, 1), and `exchangeable(rho)` is (rho, 0).

No K has two pairs, so the length tells the forms apart. A function that takes `xp` works in NumPy and in
PyTensor alike, and is handed the module.
"""

import math
from typing import Any

import numpy as np
import scipy

from ..errors import mistake
from .rounding import Array

STRUCTURE_LENGTH = 2
# The least share of a visit's variance that earlier visits may leave unexplained. Less is rounding error.
LEAST_PIVOT = 1e-12


def pair_count(visits: int) -> int:
    """Return K (K - 1) / 2, the number of pairs of K visits."""
    return visits * (visits - 1) // 2


def visits_of(pairs: int) -> int | None:
    """Return the number of visits that have this many pairs, if there is one."""
    visits = (1 + math.isqrt(1 + 8 * pairs)) // 2
    return visits if pair_count(visits) == pairs else None


def ar1(xp: Any, rho: Any) -> Any:
    """Return the structure R_jk = rho^|j - k|."""
    return xp.concatenate([rho, xp.ones_like(rho)], axis=-1)


def exchangeable(xp: Any, rho: Any) -> Any:
    """Return the structure R_jk = rho."""
    return xp.concatenate([rho, xp.zeros_like(rho)], axis=-1)


def pairs_of_rows(xp: Any, *rows: Any) -> Any:
    """Return the pairs of a matrix that is written row by row."""
    elements = [rows[j][..., k, None] for j, k in zip(*np.triu_indices(len(rows), 1), strict=True)]
    return xp.concatenate(xp.broadcast_arrays(*elements), axis=-1)


def as_matrix(xp: Any, correlation: Any, length: int, visits: int) -> Any:
    """Return R, on two last axes in place of the one last axis of a `correlation` of this `length`."""
    earlier, later = np.triu_indices(visits, 1)
    pairs = correlation
    if length == STRUCTURE_LENGTH:
        rho, is_ar1 = correlation[..., :1], correlation[..., 1:]
        pairs = xp.where(is_ar1 > 0, rho ** (later - earlier).astype(float), rho)
    return _symmetric(xp, pairs, visits)


def _symmetric(xp: Any, pairs: Any, visits: int) -> Any:
    """Return the matrix that has the pairs on both sides of a diagonal of ones."""
    earlier, later = np.triu_indices(visits, 1)
    place = np.full((visits, visits), pair_count(visits))
    place[earlier, later] = place[later, earlier] = np.arange(pair_count(visits))
    return xp.concatenate([pairs, xp.ones_like(pairs[..., :1])], axis=-1)[..., place]


def cholesky(matrix: Array) -> Array:
    """Return the lower triangular L with L L' = A for each matrix A, or NaN if A is not positive definite.

    NumPy's own would raise an error for all the matrices because of one.
    """
    root = np.zeros(matrix.shape)
    for k in range(matrix.shape[-1]):
        column = matrix[..., k:, k] - np.matvec(root[..., k:, :k], root[..., k, :k])
        pivot = np.where(column[..., 0] > LEAST_PIVOT * np.abs(matrix[..., k, k]), column[..., 0], np.nan)
        root[..., k:, k] = column / np.sqrt(pivot)[..., None]
    return root


def is_positive_definite(correlation: Array, visits: int) -> Array:
    """Return whether each correlation is valid for this many visits, with a last axis of length 1."""
    return np.asarray(np.isfinite(_root(correlation, visits)[..., -1, -1:]))


def checked_root(correlation: Array, visits: int) -> Array:
    """Return the Cholesky factor of each correlation matrix, and refuse one that has none."""
    root = _root(correlation, visits)
    is_invalid = np.isnan(root[..., -1, -1])
    if not is_invalid.any():
        return root
    invalid = correlation[is_invalid][0]
    if len(invalid) != STRUCTURE_LENGTH:
        hint = "no visits can have all these correlations at once; each must also lie between -1 and 1"
    else:
        least = -1 if invalid[1] else -1 / (visits - 1)
        hint = f"`rho` is {invalid[0]:g}; for {visits} visits it must be above {least:.4g} and below 1"
    raise mistake("`corr` of multi_normal is not positive definite", hint)


def _root(correlation: Array, visits: int) -> Array:
    with np.errstate(all="ignore"):
        return cholesky(as_matrix(np, correlation, correlation.shape[-1], visits))


def multi_normal_length(mean: Array, sd: Array, correlation: Array) -> int:
    """Return the number of visits that these parameters imply, or 1 if they suit any number."""
    return max(mean.shape[-1], sd.shape[-1], visits_of(correlation.shape[-1]) or 1)


def multi_normal_quantile(u: Array, mean: Array, sd: Array, correlation: Array) -> Array:
    """Return mean + sd L z, where L L' = R and z_k is the standard normal quantile of u_k.

    Each visit is thus the u_k quantile of its distribution given the earlier ones (Rosenblatt's transform).
    """
    z = scipy.special.ndtri(u)
    return np.asarray(mean + sd * np.matvec(checked_root(correlation, u.shape[-1]), z))


def lkj_shapes(eta: Any, visits: int) -> Any:
    """Return the b for which each pair's partial correlation is 2 Beta(b, b) - 1 under LKJ(eta).

    The partial correlation of visits j < k is taken given the visits before j. Under the density
    det(R)^(eta - 1) they are independent, with b = eta + (K - 2 - j) / 2 (the C-vine of Lewandowski,
    Kurowicka and Joe).
    """
    earlier, _ = np.triu_indices(visits, 1)
    return eta + (visits - 2 - earlier) / 2


def from_partial(xp: Any, partial: Any, visits: int) -> Any:
    """Return the pairs of R = L L' from the partial correlations z.

    L_kj = z_jk sqrt(Π_{i<j} (1 - z_ik²)) for j ≤ k, where z_kk = 1.
    """
    z = _symmetric(xp, partial, visits)
    log_unexplained = xp.log1p(-((z * np.tri(visits, k=-1)) ** 2))
    root = z * np.tri(visits) * xp.exp((log_unexplained.cumsum(axis=-1) - log_unexplained) / 2)
    earlier, later = np.triu_indices(visits, 1)
    return (root[..., earlier, :] * root[..., later, :]).sum(axis=-1)


def lkj_length(eta: Array, visits: Array) -> int:
    """Return the number of pairs in a draw from the LKJ distribution."""
    return pair_count(round(visits.item()))


def lkj_quantile(u: Array, eta: Array, visits: Array) -> Array:
    """Return the pairs whose partial correlations are at the quantiles u of their beta distributions."""
    shapes = lkj_shapes(eta, round(visits.item()))
    return np.asarray(
        from_partial(np, 2 * scipy.special.betaincinv(shapes, shapes, u) - 1, round(visits.item()))
    )
