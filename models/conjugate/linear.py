"""The posterior of the normal parameters: a mixture of Gaussians, over prior components and the scale."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calibrant.models.block import Block
from calibrant.models.conjugate.marginals import NORMAL, Mixture, log_sum, natural
from calibrant.models.conjugate.scale import Panels, ScalePrior, tabulate
from calibrant.models.conjugate.squares import NormalEquations, Squares, sums_of_squares
from calibrant.study.functions import Array

FEW = 8  # coefficients, up to which the normal equations are faster than QR
NOISE = 1e-14  # relative size of a number that is 0 but for rounding


@dataclass(frozen=True)
class Diagonal:
    """Two sums of squares in the same coordinates z, a row for each replicate and combination:

    `sum((fixed * z - fixed_target)^2) + (sum((scaled * z - scaled_target)^2) + residual) / s^2`.
    """

    fixed: Array
    fixed_target: Array
    scaled: Array
    scaled_target: Array
    residual: Array
    count: Array
    prior: ScalePrior
    combinations: int

    def given(self, rows: Array, w: Array) -> tuple[Array, Array]:
        """The means and variances of z at `(row, point)` values of the scale, as `(row, z, point)`."""
        precision = np.exp(-2 * self.prior.power * w)[:, None]
        fixed, scaled = self.fixed[rows, :, None], self.scaled[rows, :, None]
        variances = 1 / (fixed**2 + precision * scaled**2)
        pull = fixed * self.fixed_target[rows, :, None] + precision * (
            scaled * self.scaled_target[rows, :, None]
        )
        return pull * variances, variances

    def drift(self, rows: Array, w: Array) -> Array:
        """How many SDs the mean of z moves from each point to the next. A rule's points must follow it."""
        means, variances = self.given(rows, w)
        return np.asarray(
            np.sqrt((np.diff(means) ** 2 / np.sqrt(variances[..., 1:] * variances[..., :-1])).sum(1))
        )

    def log_marginal(self, rows: Array, w: Array) -> Array:
        """The log posterior of the scale, with z integrated out, up to a constant."""
        precision = np.exp(-2 * self.prior.power * w)
        fixed, scaled = self.fixed[rows, :, None], self.scaled[rows, :, None]
        conflict = (
            scaled * self.fixed_target[rows, :, None] - fixed * self.scaled_target[rows, :, None]
        ) ** 2
        joint = fixed**2 + precision[:, None] * scaled**2
        squares = precision * (self.residual[rows, None] + (conflict / joint).sum(1)) + np.log(joint).sum(1)
        prior = self.prior.log_density(rows // self.combinations, w)
        return np.asarray(prior - squares / 2 - self.count[rows, None] * self.prior.power * w)


@dataclass(frozen=True)
class Gaussians:
    """Under each combination, the parameters are `basis @ z` for independent normal z, and `root` undoes it.

    Arrays lead with `(replicate, combination)`, and `weights` has no other axis.
    """

    weights: Array
    root: Array
    basis: Array

    def _project(self, coefficients: Array) -> Array:
        return np.asarray(np.einsum("rp,rcpz->rcz", coefficients, self.basis))

    def _log_kernel(self, x: Array, means: Array, variances: Array) -> Array:
        z = self.root @ x.mT[:, None]
        squares = ((z - means) ** 2 / variances + np.log(variances)).sum(2)
        return np.asarray((np.log(self.weights) + np.linalg.slogdet(self.root)[1])[..., None] - squares / 2)


@dataclass(frozen=True)
class KnownScale(Gaussians):
    """Each z has variance 1 around `means`."""

    means: Array

    def marginal(self, coefficients: Array, constant: Array) -> Mixture:
        """The posterior of a linear form."""
        loadings = self._project(coefficients)
        mean, variance = (np.einsum("rcz,rcz->rc", loadings, other) for other in (self.means, loadings))
        return Mixture(NORMAL, self.weights, (mean + constant[:, None], np.sqrt(variance)))

    def correlation(self, first: Array, second: Array) -> Array:
        """Between two linear forms, under the first combination."""
        a, b = self._project(first)[:, 0], self._project(second)[:, 0]
        return np.asarray(np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b)))

    def draw(self, row: int, count: int, rng: np.random.Generator) -> Array:
        """One replicate's draws as `(draw, slot)`. An unknown scale follows the normal parameters."""
        weights = self.weights[row]
        chosen = rng.choice(len(weights), count, p=weights) if len(weights) > 1 else np.zeros(count, int)
        z = rng.standard_normal((count, self.means.shape[-1])) + self.means[row, chosen]
        return _rotate(self.basis[row], chosen, z)

    def log_density(self, x: Array) -> Array:
        """At `(replicate, draw, slot)`, up to a constant."""
        return log_sum(self._log_kernel(x, self.means[..., None], np.ones(1)), 1)


@dataclass(frozen=True)
class UnknownScale(Gaussians):
    """The same methods as `KnownScale`. `panels` and `log_mass` have the rows of `diagonal`."""

    diagonal: Diagonal
    panels: Panels
    log_mass: Array

    @cached_property
    def scale(self) -> Panels:
        """The scale parameter's posterior in each replicate."""
        panels, count = self.panels, len(self.weights)
        parts = (panels.left, panels.right, panels.values * self.weights.reshape(-1, 1, 1), panels.outermost)
        return Panels(panels.link, *(part.reshape(count, -1, *part.shape[2:]) for part in parts))

    def marginal(self, coefficients: Array, constant: Array) -> Mixture:
        means, variances, weights, outermost = self._components
        loadings = self._project(coefficients).reshape(len(means), 1, -1)
        mean, variance = (
            (a @ b).reshape(weights.shape) for a, b in ((loadings, means), (loadings**2, variances))
        )
        return Mixture(NORMAL, weights, (mean + constant[:, None], np.sqrt(variance)), outermost)

    def draw(self, row: int, count: int, rng: np.random.Generator) -> Array:
        w, panel = self.scale.draw(row, count, rng)
        chosen = panel // self.panels.breadth
        means, variances = self.diagonal.given(row * self.diagonal.combinations + chosen, w[:, None])
        z = (means + np.sqrt(variances) * rng.standard_normal(means.shape))[..., 0]
        return np.column_stack([_rotate(self.basis[row], chosen, z), natural(self.panels.link, w)])

    def log_density(self, x: Array) -> Array:
        logged = self.panels.link == "log"
        w = np.log(x[..., -1]) if logged else x[..., -1]
        rows, each = np.arange(len(self.panels)), w.repeat(self.diagonal.combinations, 0)
        means, variances = (
            part.reshape(*self.weights.shape, *part.shape[1:]) for part in self.diagonal.given(rows, each)
        )
        of_scale = self.diagonal.log_marginal(rows, each) - self.log_mass[:, None]
        terms = self._log_kernel(x[..., :-1], means, variances) + of_scale.reshape(*self.weights.shape, -1)
        return np.asarray(log_sum(np.where(self.weights[..., None] > 0, terms, -np.inf), 1) - w * logged)

    @cached_property
    def _components(self) -> tuple[Array, Array, Array, Array]:
        """A rule over the scale: the means and variances of z at its points, their weights, the outermost.

        A short trapezoid rule stands in for the panels wherever it agrees with them.
        """
        model, rows = self.diagonal, np.arange(len(self.panels))
        w, roots, outermost = self.panels.nodes()
        weights, power = roots**2, model.prior.power
        centre = np.vecdot(w, weights)[:, None]
        step = 0.7 * np.sqrt(np.vecdot((w - centre) ** 2, weights))[:, None]
        short = centre + np.sign(power) * step * np.arange(-10, 16)
        masses = np.exp(model.log_marginal(rows, short) - self.log_mass[:, None]) * step
        squares = masses * np.exp(2 * power * short) / np.vecdot(weights, np.exp(2 * power * w))[:, None]
        ends = np.arange(short.shape[1]) % (short.shape[1] - 1) == 0
        enough = step[:, 0] * abs(power) < 0.2
        enough &= ((model.drift(rows, short) < 0.5) | (masses[:, 1:] < 1e-9)).all(-1)
        for shares in (masses, squares):
            enough &= (np.abs(shares.sum(-1) - 1) < 1e-7) & (shares @ ends < 1e-8)
        rule = [short, masses / masses.sum(-1, keepdims=True), np.tile(ends, (len(rows), 1))]
        if not enough.all():
            chosen = enough[:, None]
            rule = [
                np.hstack([np.where(chosen, few, blank), np.where(chosen, blank, many)])
                for few, many, blank in zip(rule, (w, weights, outermost), (centre, 0, False), strict=True)
            ]
        shape = (len(self.weights), -1)
        weights = rule[1] * self.weights.reshape(-1, 1)
        return *model.given(rows, rule[0]), weights.reshape(shape), rule[2].reshape(shape)


def solve_linear(
    equations: NormalEquations, block: Block
) -> tuple[KnownScale | UnknownScale, dict[str, Array]]:
    """The posterior, and for each reason the replicates that have none."""
    form = equations.form
    if form.scale:
        return _unknown_scale(sums_of_squares(form, block), ScalePrior(form.scale, block))
    if form.choices or form.coefficients > FEW:
        return _known_scale(sums_of_squares(form, block))
    posterior, accurate = _by_cholesky(equations(block))
    if accurate.all():
        return posterior, {}
    rest = np.flatnonzero(~accurate)
    careful, failures = _known_scale(sums_of_squares(form, block.take(rest)))
    posterior.root[rest], posterior.basis[rest], posterior.means[rest] = (
        careful.root,
        careful.basis,
        careful.means,
    )
    return posterior, {reason: rest[rows] for reason, rows in failures.items()}


def _by_cholesky(products: Array) -> tuple[KnownScale, Array]:
    """Solve the normal equations across replicates at once, and say where rounding has cost under 1e-8."""
    size, count = len(products), products.shape[-1]
    root, basis = np.zeros_like(products), np.zeros((size, size, count))
    for i in range(size):
        row = products[i, i:] - (root[:i, i, None] * root[:i, i:]).sum(0)
        root[i, i:] = row / np.sqrt(row[0])
        basis[i, i] = 1
        basis[:, i] = (basis[:, i] - (basis[:, :i] * root[:i, i]).sum(1)) / root[i, i]
    inflation = (np.diagonal(products).T * (basis**2).sum(1)).sum(0)
    accurate = inflation * (1 + np.abs(root[:, size]).sum(0)) < 1e7
    parts = (root[:, :size].T.mT[:, None], basis.T.mT[:, None], root[:, size].T[:, None])
    return KnownScale(np.ones((count, 1)), *parts), accurate


def _known_scale(squares: Squares) -> tuple[KnownScale, dict[str, Array]]:
    full, sound = _invertible(squares.fixed)
    root = full[..., :-1, :-1]
    evidence = squares.constant - full[..., -1, -1] ** 2 / 2 - np.linalg.slogdet(root)[1]
    weights, solved = _normalise(np.where(sound, evidence, np.nan), squares.constant)
    return KnownScale(weights, root, np.linalg.inv(root), full[..., :-1, -1]), _invalid(solved)


def _unknown_scale(squares: Squares, prior: ScalePrior) -> tuple[UnknownScale, dict[str, Array]]:
    shape, size = squares.count.shape, squares.fixed.shape[-1] - 1
    fixed, scaled = (part.reshape(-1, size + 1, size + 1) for part in (squares.fixed, squares.scaled))
    root, sound = _shared_axes(fixed, scaled)
    basis = np.linalg.inv(root)
    *of_fixed, constant = _along(np.where(sound[:, None, None], fixed, 0), basis)
    *of_scaled, residual = _along(np.where(sound[:, None, None], scaled, 0), basis)
    count = squares.count.ravel()
    diagonal = Diagonal(
        of_fixed[0], of_fixed[1], of_scaled[0], of_scaled[1], residual, count, prior, shape[1]
    )
    anchor = np.nan_to_num(np.log(residual / count) / 2, posinf=0, neginf=0) / prior.power
    low, high = (np.where(sound, end.repeat(shape[1]), np.nan) for end in (prior.low, prior.high))
    panels, log_mass = tabulate(diagonal, anchor, 1 / (abs(prior.power) * np.sqrt(2 * count)), low, high)
    evidence = (log_mass - constant / 2 - np.linalg.slogdet(root)[1]).reshape(shape) + squares.constant
    weights, solved = _normalise(evidence, squares.constant)
    root, basis = (part.reshape(*shape, size, size) for part in (root, basis))
    unbounded = "the unknown SD cannot be integrated out: its posterior is improper or spans too wide a range"
    failures = {unbounded: np.flatnonzero(~solved)} | _invalid(solved | sound.reshape(shape).all(-1))
    return UnknownScale(weights, root, basis, diagonal, panels, log_mass), failures


def _shared_axes(fixed: Array, scaled: Array) -> tuple[Array, Array]:
    """Coordinates in which both sums of squares are diagonal, by the generalised SVD."""
    size = fixed.shape[-1] - 1
    ratios = np.log(np.linalg.norm(scaled[..., :-1], axis=1) / np.linalg.norm(fixed[..., :-1], axis=1))
    shared = np.isfinite(ratios)
    balance = np.exp(np.where(shared, ratios, 0).sum(-1) / np.maximum(shared.sum(-1), 1))
    stacked = np.concatenate([fixed[:, :-1], scaled[:, :-1] / balance[:, None, None]], axis=1)
    q, full = np.linalg.qr(stacked)
    sound = np.isfinite(fixed + scaled).all((1, 2))
    if not size:
        return full[..., :0], sound
    full, invertible = _invertible(full)
    q = np.where((sound := sound & invertible)[:, None, None], q[..., :-1], 0)
    _, sines, turn = np.linalg.svd(q[:, size:])
    # An SVD separates small singular values well, and those near 1 poorly. There the other half is small.
    large = (sines > np.sqrt(0.5))[:, None]
    held = np.diag(2.0 + np.arange(size)) * ~large
    turn = (
        np.linalg.svd(np.concatenate([q[:, :size] @ turn.mT * large, held], axis=1), full_matrices=False)[2]
        @ turn
    )
    turn = np.where(sound[:, None, None], turn, np.eye(size))
    return turn @ full[:, :-1, :-1], sound


def _along(root: Array, basis: Array) -> tuple[Array, Array, Array]:
    """A sum of squares that `basis` makes diagonal: its lengths, its targets and what is left over."""
    columns = root[..., :-1] @ basis
    noise = NOISE * np.linalg.norm(np.abs(root[..., :-1]) @ np.abs(basis), axis=1)
    order = np.argsort(-np.linalg.norm(columns, axis=1), axis=-1)
    ordered = np.take_along_axis(columns, order[:, None], -1)
    full = np.linalg.qr(np.concatenate([ordered, root[..., -1:]], axis=-1), mode="r")
    back = np.argsort(order, axis=-1)
    lengths, targets = (
        np.take_along_axis(part[:, :-1], back, -1) for part in (np.diagonal(full, 0, 1, 2), full[..., -1])
    )
    null = np.abs(lengths) <= noise
    residual = full[:, -1, -1] ** 2 + (targets**2 * null).sum(-1)
    residual *= np.sqrt(residual) > NOISE * np.linalg.norm(root[..., -1], axis=1)
    return lengths * ~null, targets * ~null, residual


def _invertible(full: Array) -> tuple[Array, Array]:
    """Triangular `[A, b]` with the identity in place of any that is singular or not finite."""
    sound = np.isfinite(full).all((-2, -1)) & (np.diagonal(full, 0, -2, -1)[..., :-1] != 0).all(-1)
    return np.where(sound[..., None, None], full, np.eye(*full.shape[-2:])), sound


def _normalise(evidence: Array, prior: Array) -> tuple[Array, Array]:
    evidence = np.where(prior == -np.inf, prior, evidence)
    weights = np.exp(evidence - evidence.max(-1, keepdims=True))
    solved = np.isfinite(weights).all(-1)
    weights[~solved] = 1
    return weights / weights.sum(-1, keepdims=True), solved


def _invalid(solved: Array) -> dict[str, Array]:
    return {
        "the normal model cannot be solved: an SD is not above 0, or a value is not finite": np.flatnonzero(
            ~solved
        )
    }


def _rotate(bases: Array, chosen: Array, z: Array) -> Array:
    for combination, basis in enumerate(bases):
        picked = chosen == combination if len(bases) > 1 else slice(None)
        z[picked] = z[picked] @ basis.T
    return z
