"""Coordinates in which the fixed and the scaled sum of squares are both diagonal.

In them the normal parameters are independent at every value of the unknown scale, so one decomposition
serves the whole integral over it.
"""

from dataclasses import dataclass

import numpy as np

from calibrant.models.conjugate.linear import cholesky, invertible
from calibrant.study.functions import Array

NOISE = 1e-14  # relative size of a number that is 0 but for rounding


@dataclass(frozen=True)
class Diagonal:
    """The parameters are `basis @ z`, and `root` undoes that. For each row, the log density of z and s is

    `-(sum((fixed * z - fixed_target)^2) + (sum((scaled * z - scaled_target)^2) + residual) / s^2) / 2`,
    less `count * log(s)`. Methods take some `rows`, and values of log(s) as `(row, point)`.
    """

    root: Array
    basis: Array
    fixed: Array
    fixed_target: Array
    scaled: Array
    scaled_target: Array
    residual: Array
    count: Array

    def given(self, rows: Array, log_sd: Array) -> tuple[Array, Array]:
        """The means and variances of z, as `(row, z, point)`."""
        precision = np.exp(-2 * log_sd)[:, None]
        fixed, fixed_target, scaled, scaled_target = self._columns(rows)
        variances = 1 / (fixed**2 + precision * scaled**2)
        return (fixed * fixed_target + precision * (scaled * scaled_target)) * variances, variances

    def drift(self, rows: Array, log_sd: Array) -> Array:
        """How many SDs the mean of z moves from each point to the next. A rule's points must follow it."""
        means, variances = self.given(rows, log_sd)
        moves = np.diff(means) ** 2 / np.sqrt(variances[..., 1:] * variances[..., :-1])
        return np.asarray(np.sqrt(moves.sum(1)))

    def conflict(self, rows: Array, log_sd: Array) -> Array:
        """The chi-square of the disagreement between the two sums about z. It falls as s grows."""
        fixed, fixed_target, scaled, scaled_target = self._columns(rows)
        apart = (scaled * fixed_target - fixed * scaled_target) ** 2
        return np.asarray((apart / (fixed**2 * np.exp(2 * log_sd)[:, None] + scaled**2)).sum(1))

    def log_likelihood(self, rows: Array, log_sd: Array) -> Array:
        """Of the scale, with z integrated out, up to a constant."""
        precision = np.exp(-2 * log_sd)
        fixed, fixed_target, scaled, scaled_target = self._columns(rows)
        apart = (scaled * fixed_target - fixed * scaled_target) ** 2
        joint = fixed**2 + precision[:, None] * scaled**2
        squares = precision * (self.residual[rows, None] + (apart / joint).sum(1))
        return np.asarray(-(squares + np.log(joint).sum(1)) / 2 - self.count[rows, None] * log_sd)

    def _columns(self, rows: Array) -> list[Array]:
        return [x[rows, :, None] for x in (self.fixed, self.fixed_target, self.scaled, self.scaled_target)]


def from_products(fixed: Array, scaled: Array, count: Array) -> tuple[Diagonal, Array]:
    """By a symmetric eigenproblem. Also the factor by which rounding error grew, for s near its estimate."""
    total = scaled[-1, -1]
    balance = total / count
    root, basis, _, loss = cholesky(fixed + scaled / balance)
    basis = np.ascontiguousarray(basis)
    fixed, scaled = fixed.transpose(2, 0, 1), scaled.transpose(2, 0, 1)
    whitened = basis.mT @ (scaled[:, :-1, :-1] / balance[:, None, None]) @ basis
    shares, turn = np.linalg.eigh(np.where(np.isfinite(whitened), whitened, 0))
    root, basis = turn.mT @ root, basis @ turn
    of_fixed = np.sqrt(np.maximum(1 - shares, NOISE))
    of_scaled = np.sqrt(np.maximum(shares, NOISE) * balance[:, None])
    fixed_target = np.einsum("rp,rpz->rz", fixed[:, -1, :-1], basis) / of_fixed
    scaled_target = np.einsum("rp,rpz->rz", scaled[:, -1, :-1], basis) / of_scaled
    residual = total - np.vecdot(scaled_target, scaled_target)
    diagonal = Diagonal(root, basis, of_fixed, fixed_target, of_scaled, scaled_target, residual, count)
    return diagonal, loss * (total / residual) ** 1.5


def from_roots(fixed: Array, scaled: Array, count: Array) -> tuple[Diagonal, Array, Array]:
    """By the generalised SVD, which is accurate at every s.

    Also what is left over of the fixed sum, and which rows are sound.
    """
    root, sound = _shared_axes(fixed, scaled)
    basis = np.linalg.inv(root)
    of_fixed, fixed_target, left_over = _along(np.where(sound[:, None, None], fixed, 0), basis)
    of_scaled, scaled_target, residual = _along(np.where(sound[:, None, None], scaled, 0), basis)
    diagonal = Diagonal(root, basis, of_fixed, fixed_target, of_scaled, scaled_target, residual, count)
    return diagonal, left_over, sound


def _shared_axes(fixed: Array, scaled: Array) -> tuple[Array, Array]:
    """The root of `Diagonal`, and which rows have one."""
    size = fixed.shape[-1] - 1
    ratios = np.log(np.linalg.norm(scaled[..., :-1], axis=1) / np.linalg.norm(fixed[..., :-1], axis=1))
    shared = np.isfinite(ratios)
    balance = np.exp(np.where(shared, ratios, 0).sum(-1) / np.maximum(shared.sum(-1), 1))
    q, full = np.linalg.qr(np.concatenate([fixed[:, :-1], scaled[:, :-1] / balance[:, None, None]], axis=1))
    sound = np.isfinite(fixed + scaled).all((1, 2))
    if not size:
        return full[..., :0], sound
    full, is_invertible = invertible(full)
    sound &= is_invertible
    q = np.where(sound[:, None, None], q[..., :-1], 0)
    _, sines, turn = np.linalg.svd(q[:, size:])
    # An SVD separates small singular values well, and those near 1 poorly. There the other half is small,
    # so a second SVD turns those axes, while distinct large values hold the rest in place.
    large = (sines > np.sqrt(0.5))[:, None]
    other_half = np.concatenate([q[:, :size] @ turn.mT * large, np.diag(2.0 + np.arange(size)) * ~large], 1)
    turn = np.linalg.svd(other_half, full_matrices=False).Vh @ turn
    return np.where(sound[:, None, None], turn, np.eye(size)) @ full[:, :-1, :-1], sound


def _along(root: Array, basis: Array) -> tuple[Array, Array, Array]:
    """A sum of squares that `basis` makes diagonal: its lengths, its targets and what is left over."""
    columns = root[..., :-1] @ basis
    noise = NOISE * np.linalg.norm(np.abs(root[..., :-1]) @ np.abs(basis), axis=1)
    longest_first = np.argsort(-np.linalg.norm(columns, axis=1), axis=-1)
    ordered = np.take_along_axis(columns, longest_first[:, None], -1)
    full = np.linalg.qr(np.concatenate([ordered, root[..., -1:]], axis=-1), mode="r")
    back = np.argsort(longest_first, axis=-1)
    lengths = np.take_along_axis(np.diagonal(full, 0, 1, 2)[:, :-1], back, -1)
    targets = np.take_along_axis(full[:, :-1, -1], back, -1)
    null = np.abs(lengths) <= noise
    residual = full[:, -1, -1] ** 2 + (targets**2 * null).sum(-1)
    residual *= np.sqrt(residual) > NOISE * np.linalg.norm(root[..., -1], axis=1)
    return lengths * ~null, targets * ~null, residual
