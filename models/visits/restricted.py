"""The likelihood of the covariance's parameters θ with the coefficients integrated out, and its derivatives.

Let W be the inverse of a pattern's covariance Σ, with 0 for the visits that were not seen, and let

    M = Σ_i w_i Z_i' W Z_i = [[A, b], [b', c]].

Given θ, the coefficients have the estimate β = A⁻¹ b and the covariance A⁻¹. Integrating them out leaves

    l(θ) = -(Σ_i w_i log det Σ_i + log det A + c - b'β) / 2,

which is the restricted log likelihood (REML). With the priors, whose `quadratic` joins M, the same formulas
give the marginal posterior of θ, and the posterior of the coefficients given θ.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...study.language.correlation import cholesky
from ...study.language.functions import Array
from .scales import Scales, VisitPriors
from .sums import PatternSums, VisitData


class GivenCovariance(NamedTuple):
    """l, β and a `root` of A⁻¹ = root root', each with leading axes `(replicate, point)`. l is -∞ at an
    invalid θ.

    `precisions` holds W for each likelihood, and β is measured from the data's `origin`.
    """

    height: Array
    coefficients: Array
    root: Array
    precisions: list[Array]


class Slopes(NamedTuple):
    """The derivatives of l at one point of each data set.

    `information` is minus the Hessian, and `expected` Fisher's information for θ were β known, which is never
    indefinite. `covariance_slopes` holds the derivative of A⁻¹ in each element of θ.
    """

    score: Array
    information: Array
    expected: Array
    covariance_slopes: Array


@dataclass(frozen=True)
class Restricted:
    """l for some data sets: the restricted log likelihood or, with `priors`, the log marginal posterior."""

    data: VisitData
    scales: Scales
    priors: VisitPriors | None = None

    def take(self, which: Array | slice) -> "Restricted":
        """Return the same for some of the data sets."""
        return Restricted(
            self.data.take(which), self.scales.take(which), self.priors and self.priors.take(which)
        )

    def at(self, theta: Array) -> GivenCovariance:
        """Return the fit at points of shape `(replicate, point, element)`."""
        count, points, _ = theta.shape
        width, parameters = self.scales.form.coefficient_count + 1, self.scales.parameters(theta)
        crossed = np.zeros((count, points, width, width))
        height, precisions = np.zeros((count, points)), []
        if self.priors:
            crossed += self.priors.quadratic[:, None]
            height += self.priors.log_density(self.scales, theta)
        for sums in self.data.likelihoods:
            precision, log_determinant = _precisions(sums, sums.covariances(parameters))
            crossed += (precision.reshape(count, points, -1) @ sums.products).reshape(crossed.shape)
            height -= np.matvec(log_determinant, sums.count) / 2
            precisions.append(precision)

        inverse_root, log_determinant = _inverse_root(crossed[..., :-1, :-1])
        explained = np.matvec(inverse_root, crossed[..., :-1, -1])
        height -= (log_determinant + crossed[..., -1, -1] - np.vecdot(explained, explained)) / 2
        height = np.where(np.isfinite(height), height, -np.inf)
        return GivenCovariance(height, np.vecmat(explained, inverse_root), inverse_root.mT, precisions)

    def slopes(self, theta: Array, steps: Array, is_final: Array) -> Slopes:
        """Return the derivatives at `theta`, of shape `(replicate, element)`, with these `steps` in Σ(θ).

        Write Σ_s for the derivative of Σ in θ_s, D_s = W Σ_s W, and M_s = Σ_i w_i Z_i' D_s Z_i, with the
        parts A_s and b_s. Let T = Σ_i w_i (r_i r_i' + X_i A⁻¹ X_i') over a pattern of size n, where r_i are
        the residuals, and Γ = (W T W - n W) / 2. Then, with sums over the patterns and u_s = b_s - A_s β,

            ∂l/∂θ_s = Σ tr(Σ_s Γ),
            -∂²l/∂θ_s∂θ_t = Σ tr(D_s Σ_t (W T - n/2)) - tr(A⁻¹ A_s A⁻¹ A_t)/2 - u_s' A⁻¹ u_t - Σ tr(Σ_st Γ).

        The last term costs the most, and is included only for the data sets that `is_final` marks.
        """
        count, size = theta.shape
        fit = self.at(theta[:, None])
        covariance = fit.root[:, 0] @ fit.root[:, 0].mT
        to_residual = np.concatenate([-fit.coefficients[:, 0], np.ones((count, 1))], axis=1)
        moments = to_residual[:, :, None] * to_residual[:, None, :]
        moments[:, :-1, :-1] += covariance

        shifts = steps[:, :, None] * np.eye(size)
        around = theta[:, None] + np.concatenate([shifts, -shifts], axis=1)
        parameters = self.scales.parameters(around)
        score, crossed_slopes = np.zeros((count, size)), np.zeros((count, size, *moments.shape[1:]))
        information, expected = np.zeros((2, count, size, size))
        for sums, precisions in zip(self.data.likelihoods, fit.precisions, strict=True):
            above, below = np.split(sums.covariances(parameters), 2, axis=1)
            sigma_slopes = sums.by_pattern((above - below) / (2 * steps[:, :, None, None, None]))
            squares = np.matvec(sums.products, moments.reshape(count, -1)).reshape(precisions.shape)
            sizes = sums.count[:, None, :, None, None]
            weighted_squares = precisions @ squares
            gamma = (weighted_squares @ precisions - sizes * precisions) / 2
            sandwiched = (precisions @ sigma_slopes @ precisions).reshape(count, size, -1)

            score += (sigma_slopes * gamma).sum(axis=(2, 3, 4))
            crossed_slopes += (sandwiched @ sums.products).reshape(crossed_slopes.shape)
            fisher = sandwiched @ (sizes * sigma_slopes).reshape(count, size, -1).mT / 2
            expected += fisher
            information += sandwiched @ (sigma_slopes @ weighted_squares).reshape(count, size, -1).mT - fisher
            if is_final.any():
                information[is_final] -= _curvature(
                    sums.take(is_final),
                    self.scales.take(is_final),
                    theta[is_final],
                    steps[is_final],
                    gamma[is_final],
                )

        relative = covariance[:, None] @ crossed_slopes[..., :-1, :-1]
        information -= relative.reshape(count, size, -1) @ relative.mT.reshape(count, size, -1).mT / 2
        pulls = np.matvec(crossed_slopes[..., :-1, :], to_residual[:, None])
        information -= pulls @ covariance @ pulls.mT
        if self.priors:  # their elements are independent, so their Hessian is diagonal
            heights = self.priors.log_density(self.scales, np.concatenate([theta[:, None], around], axis=1))
            centre, above, below = np.split(heights, [1, 1 + size], axis=1)
            score += (above - below) / (2 * steps)
            prior_information = ((2 * centre - above - below) / steps**2)[:, :, None] * np.eye(size)
            information += prior_information
            expected += np.abs(prior_information)
        return Slopes(score, (information + information.mT) / 2, expected, relative @ covariance[:, None])


def _precisions(sums: PatternSums, covariances: Array) -> tuple[Array, Array]:
    """Return W and log det Σ for each pattern. The latter is NaN if any whole matrix is not positive
    definite.
    """
    both_seen = (sums.seen[..., :, None] & sums.seen[..., None, :])[:, None]
    of_those_seen = np.where(both_seen, sums.by_pattern(covariances), np.eye(sums.seen.shape[-1]))
    inverse_root, log_determinant = _inverse_root(of_those_seen)
    is_valid = np.isfinite(cholesky(covariances)[..., -1, -1]).all(axis=-1, keepdims=True)
    return (inverse_root.mT @ inverse_root) * both_seen, np.where(is_valid, log_determinant, np.nan)


def _inverse_root(matrices: Array) -> tuple[Array, Array]:
    """Return the inverse of each matrix's Cholesky factor, by forward substitution, and log det."""
    root = cholesky(matrices)
    diagonal = np.diagonal(root, axis1=-2, axis2=-1)
    inverse = np.zeros(root.shape)
    for k in range(root.shape[-1]):
        inverse[..., k, :k] = -np.vecmat(root[..., k, :k], inverse[..., :k, :k]) / diagonal[..., k, None]
        inverse[..., k, k] = 1 / diagonal[..., k]
    return inverse, 2 * np.log(diagonal).sum(axis=-1)


def _curvature(sums: PatternSums, scales: Scales, theta: Array, steps: Array, gamma: Array) -> Array:
    """Return Σ tr(Σ_st Γ), the Hessian of f(θ) = Σ tr(Σ(θ) Γ) with Γ held fixed, by central differences.

    Along a step h, f(θ + h) + f(θ - h) - 2 f(θ) is h'H h. The steps h_s + h_t for s ≤ t give all of H.
    """
    count, size = theta.shape
    first, second = np.triu_indices(size)
    shifts = steps[:, :, None] * np.eye(size)
    paired = shifts[:, first] + shifts[:, second]
    points = theta[:, None] + np.concatenate([np.zeros((count, 1, size)), paired, -paired], axis=1)
    centre, above, below = np.split(sums.covariances(scales.parameters(points)), [1, 1 + len(first)], axis=1)

    is_of_class = sums.class_of[:, None, :] == np.arange(centre.shape[2])[:, None]
    gamma_by_class = is_of_class.astype(float) @ gamma.reshape(*sums.class_of.shape, -1)
    bends = (above + below - 2 * centre).reshape(count, len(first), -1)
    along = np.empty((count, size, size))
    along[:, first, second] = along[:, second, first] = np.matvec(bends, gamma_by_class.reshape(count, -1))
    along_one = np.diagonal(along, axis1=1, axis2=2) / 4
    mixed = (along - along_one[:, :, None] - along_one[:, None, :]) / 2
    return np.asarray(mixed / (steps[:, :, None] * steps[:, None, :]))
