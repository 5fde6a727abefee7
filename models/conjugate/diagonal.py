"""Simultaneous diagonalisation of the two sums of squares in a normal model with one unknown SD s.

The log density of the normal parameters x is -|A x - a|^2 / 2 - |B x - b|^2 / (2 s^2) - N log(s). The first
sum is "fixed": its SDs are known. The second is "scaled". There is a basis W in which W'A'AW and W'B'BW are
both diagonal. With x = W z, the elements of z are independent at every s, so one decomposition serves the
whole integral over s. `from_products` finds W from A'A and B'B, and `from_roots` from A and B themselves.
"""

from dataclasses import dataclass

import numpy as np

from ...study.language.functions import Array
from .linear import cholesky, invertible

# A length this small beside the terms that it came from is taken as 0. It is 45 machine epsilons: empirical,
# and guarded by `test_vague_priors_large_means_and_collinear_columns` and `test_an_improper_posterior_fails`.
RANK_TOLERANCE = 1e-14


@dataclass(frozen=True)
class Diagonal:
    """The model in the coordinates z, where x = `basis @ z` and z = `root @ x`.

    With f = `fixed`, a = `fixed_target`, g = `scaled`, b = `scaled_target`, RSS = `residual` and N = `count`,
    each row's log density is

        -sum_j (f_j z_j - a_j)^2 / 2 - (sum_j (g_j z_j - b_j)^2 + RSS) / (2 s^2) - N log(s).

    Methods take some `rows`, and values of log(s) as `(row, point)`.
    """

    root: Array
    basis: Array
    fixed: Array
    fixed_target: Array
    scaled: Array
    scaled_target: Array
    residual: Array
    count: Array

    @property
    def dimension(self) -> int:
        """The number of normal parameters."""
        return int(self.fixed.shape[1])

    def given(self, rows: Array, log_sd: Array) -> tuple[Array, Array]:
        """Give the means and variances of z given s, as `(row, z, point)`.

        Completing the square gives variance = 1 / (f^2 + g^2 / s^2) and mean = (f a + g b / s^2) * variance.
        """
        precision = np.exp(-2 * log_sd)[:, None]
        fixed, fixed_target, scaled, scaled_target = self._columns(rows)
        variances = 1 / (fixed**2 + precision * scaled**2)
        return (fixed * fixed_target + precision * (scaled * scaled_target)) * variances, variances

    def drift(self, rows: Array, log_sd: Array) -> Array:
        """Give the distance, in SDs of z, that its conditional mean moves from each point to the next."""
        means, variances = self.given(rows, log_sd)
        moves = np.diff(means) ** 2 / np.sqrt(variances[..., 1:] * variances[..., :-1])
        return np.asarray(np.sqrt(moves.sum(1)))

    def conflict(self, rows: Array, log_sd: Array) -> Array:
        """Give the chi-square sum_j (g a - f b)^2 / (f^2 s^2 + g^2), which falls as s grows.

        A term is the squared difference of the two estimates of z_j, a / f and b / g, over its variance.
        """
        fixed, fixed_target, scaled, scaled_target = self._columns(rows)
        disagreement = (scaled * fixed_target - fixed * scaled_target) ** 2
        return np.asarray((disagreement / (fixed**2 * np.exp(2 * log_sd)[:, None] + scaled**2)).sum(1))

    def log_likelihood(self, rows: Array, log_sd: Array) -> Array:
        """Give the marginal likelihood of s, with z integrated out, up to a constant:

        log L = -(RSS / s^2 + conflict(s) + sum_j log(f^2 + g^2 / s^2)) / 2 - N log(s).
        """
        precision = np.exp(-2 * log_sd)
        fixed, fixed_target, scaled, scaled_target = self._columns(rows)
        disagreement = (scaled * fixed_target - fixed * scaled_target) ** 2
        z_precision = fixed**2 + precision[:, None] * scaled**2
        squares = precision * (self.residual[rows, None] + (disagreement / z_precision).sum(1))
        return np.asarray(-(squares + np.log(z_precision).sum(1)) / 2 - self.count[rows, None] * log_sd)

    def _columns(self, rows: Array) -> list[Array]:
        return [x[rows, :, None] for x in (self.fixed, self.fixed_target, self.scaled, self.scaled_target)]


def from_products(fixed: Array, scaled: Array, count: Array) -> tuple[Diagonal, Array]:
    """Diagonalise from the cross-products [A, a]'[A, a] and [B, b]'[B, b], by a symmetric eigenproblem.

    1. Factor A'A + B'B / v = R'R. The variance v = b'b / N gives the two terms comparable sizes.
    2. Decompose inv(R)' (B'B / v) inv(R) = Q diag(e) Q'. Each e is the scaled sum's share of a precision.
    3. With W = inv(R) Q, W'B'BW = diag(v e) and W'A'AW = diag(1 - e). So g^2 = v e and f^2 = 1 - e.
    4. Matching the terms linear in z gives the targets, W'A'a / f and W'B'b / g, and RSS by subtraction.

    Also give the factor by which rounding error grew, for s near its estimate. It is the loss of `cholesky`,
    times b'b / RSS for the cancellation in step 4, times its root since posterior SDs go as sqrt(RSS).
    """
    total_squares = scaled[-1, -1]
    variance = total_squares / count
    root, basis, _, loss = cholesky(fixed + scaled / variance)
    basis = np.ascontiguousarray(basis)

    fixed, scaled = fixed.transpose(2, 0, 1), scaled.transpose(2, 0, 1)
    whitened = basis.mT @ (scaled[:, :-1, :-1] / variance[:, None, None]) @ basis
    shares, rotation = np.linalg.eigh(np.where(np.isfinite(whitened), whitened, 0))

    root, basis = rotation.mT @ root, basis @ rotation
    f = np.sqrt(np.maximum(1 - shares, RANK_TOLERANCE))
    g = np.sqrt(np.maximum(shares, RANK_TOLERANCE) * variance[:, None])

    fixed_target = np.einsum("rp,rpz->rz", fixed[:, -1, :-1], basis) / f
    scaled_target = np.einsum("rp,rpz->rz", scaled[:, -1, :-1], basis) / g
    residual = total_squares - np.vecdot(scaled_target, scaled_target)
    diagonal = Diagonal(root, basis, f, fixed_target, g, scaled_target, residual, count)
    return diagonal, loss * (total_squares / residual) ** 1.5


def from_roots(fixed: Array, scaled: Array, count: Array) -> tuple[Diagonal, Array, Array]:
    """Diagonalise from triangular [A, a] and [B, b], by the generalised SVD, which is accurate at every s.

    Also give the minimum of the fixed sum of squares, and which rows are finite and of full rank.
    """
    root, sound = _shared_axes(fixed, scaled)
    basis = np.linalg.inv(root)
    of_fixed, fixed_target, left_over = _along(np.where(sound[:, None, None], fixed, 0), basis)
    of_scaled, scaled_target, residual = _along(np.where(sound[:, None, None], scaled, 0), basis)
    diagonal = Diagonal(root, basis, of_fixed, fixed_target, of_scaled, scaled_target, residual, count)
    return diagonal, left_over, sound


def _shared_axes(fixed: Array, scaled: Array) -> tuple[Array, Array]:
    """Give inv(W) by QR and the cosine-sine decomposition, and say which rows have one.

    Factor the stack [A; B / k] = [Q1; Q2] R. Since Q1'Q1 + Q2'Q2 = I, the two halves share their right
    singular vectors V. So W = inv(R) V makes the columns of AW orthogonal, and those of BW too.
    """
    size = fixed.shape[-1] - 1
    balanced = scaled[:, :-1] / _balance(fixed, scaled)[:, None, None]
    q, triangle = np.linalg.qr(np.concatenate([fixed[:, :-1], balanced], axis=1))
    sound = np.isfinite(fixed + scaled).all((1, 2))
    if not size:
        return triangle[..., :0], sound
    triangle, is_invertible = invertible(triangle)
    sound &= is_invertible
    q = np.where(sound[:, None, None], q[..., :-1], 0)
    rotation = _shared_singular_vectors(q[:, :size], q[:, size:])
    return np.where(sound[:, None, None], rotation, np.eye(size)) @ triangle[:, :-1, :-1], sound


def _balance(fixed: Array, scaled: Array) -> Array:
    """Give k, the geometric mean of |column of B| / |column of A| over the columns that both sums read."""
    log_ratios = np.log(np.linalg.norm(scaled[..., :-1], axis=1) / np.linalg.norm(fixed[..., :-1], axis=1))
    shared = np.isfinite(log_ratios)
    return np.asarray(np.exp(np.where(shared, log_ratios, 0).sum(-1) / np.maximum(shared.sum(-1), 1)))


def _shared_singular_vectors(q1: Array, q2: Array) -> Array:
    """Give V' of the decomposition Q1 = U1 diag(cosines) V', Q2 = U2 diag(sines) V'.

    An SVD of Q2 separates small sines well, and those near 1 poorly. Where a sine exceeds its cosine, a
    second SVD, of Q1 V, turns the axes again. The other axes get the distinct singular values 2, 3, ...,
    which no cosine can equal, so that they are not mixed.
    """
    _, sines, rotation = np.linalg.svd(q2)
    # A product keeps the signs of zeros, which set the signs of the axes and so the draws from a given seed.
    selection = np.where(sines > np.sqrt(0.5), 1.0, 0.0)[:, None]
    to_turn = q1 @ rotation.mT * selection
    to_hold = np.diag(2.0 + np.arange(q1.shape[-1])) * (1 - selection)
    second_rotation = np.linalg.svd(np.concatenate([to_turn, to_hold], 1), full_matrices=False).Vh
    return np.asarray(second_rotation @ rotation)


def _along(root: Array, basis: Array) -> tuple[Array, Array, Array]:
    """Write |A W z - a|^2 as sum_j (length_j z_j - target_j)^2 + residual, by a QR of [AW, a].

    The columns of AW are orthogonal but for rounding. The longest go first, so that the error in a short one
    cannot spoil them. A length within rounding of 0 becomes 0, and its target joins the residual.
    """
    columns = root[..., :-1] @ basis
    noise = RANK_TOLERANCE * np.linalg.norm(np.abs(root[..., :-1]) @ np.abs(basis), axis=1)
    longest_first = np.argsort(-np.linalg.norm(columns, axis=1), axis=-1)
    ordered = np.take_along_axis(columns, longest_first[:, None], -1)
    triangle = np.linalg.qr(np.concatenate([ordered, root[..., -1:]], axis=-1), mode="r")
    original_order = np.argsort(longest_first, axis=-1)
    lengths = np.take_along_axis(np.diagonal(triangle, 0, 1, 2)[:, :-1], original_order, -1)
    targets = np.take_along_axis(triangle[:, :-1, -1], original_order, -1)
    null = np.abs(lengths) <= noise
    residual = triangle[:, -1, -1] ** 2 + np.where(null, targets**2, 0).sum(-1)
    fits_exactly = np.sqrt(residual) <= RANK_TOLERANCE * np.linalg.norm(root[..., -1], axis=1)
    return np.where(null, 0, lengths), np.where(null, 0, targets), np.where(fits_exactly, 0, residual)
