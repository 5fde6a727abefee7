"""The posterior of normal parameters x with known SDs: Bayesian linear regression as least squares.

Priors and likelihoods together give the log density -|A x - b|^2 / 2 (see `squares`). Take a triangular R
with R'R = A'A, and m with R'm = A'b. These are the normal equations, and completing the square gives

    |A x - b|^2 = |R x - m|^2 + RSS.

So z = R x is Normal(m, I): x has mean inv(R) m and covariance inv(R) inv(R)'. The code calls R `root`, inv(R)
`basis` and m `means`. They come from a Cholesky factor of A'A, which is quick but squares the condition
number, or from a QR of [A, b]. Mixture priors give one such normal for each combination of components.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...results.problems import FitProblem
from ...study.language.functions import Array
from ..batch import Batch
from .families import Normal
from .marginals import Mixture
from .recognise import ConjugateModel
from .squares import FEW, Squares, products, roots

INVALID = FitProblem("the normal model cannot be solved", "an SD is not above 0, or a value is not finite")
# The factor by which the normal equations may magnify rounding error: 1e7 * 2e-16 is 2e-9 posterior SDs.
MOST_LOSS = 1e7

type Failures = dict[int, FitProblem]  # by position


class LinearForm(NamedTuple):
    """The posterior of one number that is linear in the normal parameters, and its coefficients."""

    posterior: Mixture
    coefficients: Array

    @property
    def is_spread(self) -> Array:
        """False where it is constant, so that `<` and `<=` differ."""
        return np.full(len(self.posterior), self.coefficients.any(-1))


def solve_known(form: ConjugateModel, batch: Batch) -> tuple["KnownScale", Failures]:
    """For a model whose SDs are known: by the normal equations where they are accurate, and else by QR."""
    if form.choices or form.coefficients > FEW:
        return _from_roots(roots(form, batch))
    root, basis, means, loss = cholesky(products(form, batch)[0])
    failures = {}
    inaccurate = np.flatnonzero(np.isnan(loss) | (loss >= MOST_LOSS))
    if len(inaccurate):
        by_qr, failed = _from_roots(roots(form, batch.take(inaccurate)))
        root[inaccurate], basis[inaccurate], means[inaccurate] = (
            by_qr.root[:, 0],
            by_qr.basis[:, 0],
            by_qr.means[:, 0],
        )
        failures = {int(inaccurate[row]): problem for row, problem in failed.items()}
    return KnownScale(np.ones((len(batch), 1)), root[:, None], basis[:, None], means[:, None]), failures


@dataclass(frozen=True)
class Gaussians:
    """Under each combination, the parameters are `basis @ z` for independent normal z, and `root` undoes it.

    Arrays lead with `(replicate, combination)`, and `weights` has no other axis.
    """

    weights: Array
    root: Array
    basis: Array

    def loadings(self, coefficients: Array) -> Array:
        """Rewrite the linear form c'x as l'z, where l = basis' c."""
        return np.asarray(np.einsum("rp,rcpz->rcz", coefficients, self.basis))

    def parameters(self, row: int, chosen: Array, z: Array) -> Array:
        """One replicate's parameters at `(draw, z)`, each draw under its `chosen` combination."""
        for combination, basis in enumerate(self.basis[row]):
            picked = chosen == combination if self.weights.shape[1] > 1 else slice(None)
            z[picked] = z[picked] @ basis.T
        return z

    def log_components(self, x: Array, means: Array, variances: Array) -> Array:
        """Give log(weight * Normal(z | means, variances) * |det(root)|) for each combination.

        `x` has shape `(replicate, draw, slot)`, and z = root @ x. A constant is left out.
        """
        z = self.root @ x.mT[:, None]
        squares = ((z - means) ** 2 / variances + np.log(variances)).sum(2)
        return np.asarray((np.log(self.weights) + np.linalg.slogdet(self.root)[1])[..., None] - squares / 2)


@dataclass(frozen=True)
class KnownScale(Gaussians):
    """Each z has variance 1 around `means`."""

    means: Array

    def marginal(self, coefficients: Array, constant: Array) -> Mixture:
        """Give the posterior of l'z + constant, which is Normal(l'm + constant, |l|) in each combination."""
        loadings = self.loadings(coefficients)
        mean, variance = (np.einsum("rcz,rcz->rc", loadings, other) for other in (self.means, loadings))
        return Mixture(Normal, self.weights, (mean + constant[:, None], np.sqrt(variance)))

    def correlation(self, first: Array, second: Array) -> Array:
        """Give the correlation a'b / (|a| |b|) of the forms a'z and b'z, under the first combination."""
        a, b = self.loadings(first)[:, 0], self.loadings(second)[:, 0]
        return np.asarray(np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b)))

    def draw(self, row: int, count: int, rng: np.random.Generator) -> Array:
        """One replicate's draws as `(draw, slot)`."""
        weights = self.weights[row]
        chosen = rng.choice(len(weights), count, p=weights) if len(weights) > 1 else np.zeros(count, int)
        z = rng.standard_normal((count, self.means.shape[-1])) + self.means[row, chosen]
        return self.parameters(row, chosen, z)

    def log_density(self, x: Array) -> Array:
        """At `(replicate, draw, slot)`, up to a constant."""
        return np.asarray(np.logaddexp.reduce(self.log_components(x, self.means[..., None], np.ones(1)), 1))


def cholesky(products: Array) -> tuple[Array, Array, Array, Array]:
    """Give R, inv(R), m and the loss, from the cross-products P = [A, b]'[A, b] with the replicate last.

    Row i of [R, m] is (P[i] - sum_{k<i} R[k, i] [R, m][k]) / R[i, i], and inv(R) follows by back
    substitution.

    The loss estimates, to first order, how many machine epsilons of error the answer has in posterior SDs. It
    is sum_j P[j, j] inv(A'A)[j, j], the sum of the variance inflation factors, times 1 + sum |m|, which is
    how many SDs the mean lies from 0. A replicate with no solution gives NaN, where NumPy would raise for
    them all.
    """
    size, count = len(products) - 1, products.shape[-1]
    root, basis = np.zeros((size, size + 1, count)), np.zeros((size, size, count))
    for i in range(size):
        row = products[i, i:] - np.einsum("kr,kjr->jr", root[:i, i], root[:i, i:])
        root[i, i:] = row / np.sqrt(row[0])
        basis[i, i] = 1 / root[i, i]
        basis[:i, i] = -np.einsum("jkr,kr->jr", basis[:i, :i], root[:i, i]) * basis[i, i]
    inflation = np.einsum("jjr,jkr,jkr->r", products[:size, :size], basis, basis)
    root, basis = root.transpose(2, 0, 1), basis.transpose(2, 0, 1)
    return root[..., :size], basis, root[..., size], inflation * (1 + np.abs(root[..., size]).sum(-1))


def invertible(full: Array) -> tuple[Array, Array]:
    """Put the identity in place of each triangular `[A, b]` that is singular or not finite, and mark the
    others.
    """
    sound = np.isfinite(full).all((-2, -1)) & (np.diagonal(full, 0, -2, -1)[..., :-1] != 0).all(-1)
    return np.where(sound[..., None, None], full, np.eye(*full.shape[-2:])), sound


def posterior_weights(log_prior: Array, log_evidence: Array) -> tuple[Array, Array]:
    """Weight a mixture's components by Bayes' rule, prior times evidence, and say in which replicates that
    works.

    A component of prior weight 0 needs no evidence. A replicate that fails gets equal weights.
    """
    joint = np.where(log_prior == -np.inf, log_prior, log_prior + log_evidence)
    weights = np.exp(joint - joint.max(-1, keepdims=True))
    solved = np.isfinite(weights).all(-1)
    weights[~solved] = 1
    return weights / weights.sum(-1, keepdims=True), solved


def _from_roots(squares: Squares) -> tuple[KnownScale, Failures]:
    """Read R, m and sqrt(RSS) from the triangular [A, b]. The evidence is exp(-RSS / 2) / |det(R)|."""
    full, sound = invertible(squares.fixed)
    root, means, residual = full[..., :-1, :-1], full[..., :-1, -1], full[..., -1, -1]
    evidence = -(residual**2) / 2 - np.log(np.abs(np.diagonal(root, 0, -2, -1))).sum(-1)
    weights, solved = posterior_weights(squares.constant, np.where(sound, evidence, np.nan))
    failures = dict.fromkeys(np.flatnonzero(~solved).tolist(), INVALID)
    return KnownScale(weights, root, np.linalg.inv(root), means), failures
