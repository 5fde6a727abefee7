"""The posterior of normal parameters x under one unknown SD s, which is integrated out.

Given s, x is normal (see `diagonal`). A quadrature rule with points s_k and posterior weights q_k therefore
makes the marginal posterior a finite mixture: p(x | data) = sum_k q_k Normal(x | mean(s_k), variance(s_k)).
A replicate takes the points of `short_rule` if they are shown accurate, and otherwise those of `scan`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...results.problems import FitProblem
from ...study.language.functions import Array
from ..batch import Batch
from .diagonal import from_products, from_roots
from .families import Normal, natural
from .linear import INVALID, MOST_LOSS, Failures, Gaussians, posterior_weights
from .marginals import Mixture
from .panels import Panels
from .quadrature import ends
from .recognise import ConjugateModel
from .scale import ScaleModel, ScalePrior
from .scan import tabulate
from .short_rule import MOST_TAIL_SHARE, POINT_COUNT, short_rule
from .squares import products, roots

UNBOUNDED = FitProblem(
    "the unknown SD cannot be integrated out", "its posterior is improper or spans too wide a range"
)
# Rounding error stays under 1e8 * 2e-16 posterior SDs, which is about what the short rule itself leaves out.
MOST_LOSS_WITH_SCALE = 10 * MOST_LOSS

# The trapezoid rule of `_rule_from_scan`. Its points, in posterior SDs of log(s) from the mean, reach further
# up because that tail is the longer. The limits are empirical, and `test_unknown_sd.py` guards them.
BULK_STEP = 0.7  # for the error of such a step, see `short_rule`
BULK_POSITIONS = np.arange(-10, 16)
MOST_BULK_STEP = 0.2  # in log(s)
MOST_BULK_DRIFT = 0.5  # of the normal parameters' mean in one step, in their SDs
NEGLIGIBLE_POINT_MASS = 1e-9  # at which more drift is allowed
MOST_BULK_ERROR = 1e-7  # relative to the scan, in the mass and in E(s^2)


class UnknownScale:
    """A batch of posteriors, with the methods of `KnownScale`. The scale comes last in a draw."""

    def __init__(self, form: ConjugateModel, batch: Batch) -> None:
        self._form, self._block = form, batch
        self._short, accepted = _by_short_rule(form, batch)
        self._scanned_rows = np.flatnonzero(~accepted)
        self._scanned = (
            _Tabulated.of(form, batch.take(self._scanned_rows)) if len(self._scanned_rows) else None
        )

    @property
    def failures(self) -> Failures:
        failed = self._scanned.failures if self._scanned else {}
        return {int(self._scanned_rows[row]): problem for row, problem in failed.items()}

    @cached_property
    def scale(self) -> Panels:
        """The scale parameter's posterior in each replicate."""
        return self._tabulated.scale()

    def marginal(self, coefficients: Array, constant: Array) -> Mixture:
        """Give the posterior of `coefficients @ x + constant`, by each replicate's own route."""
        if not self._short:
            return self._tabulated.marginal(coefficients, constant)
        marginal = self._short.marginal(coefficients, constant)
        if not self._scanned:
            return marginal
        scanned_form = (
            part if len(part) == 1 else part[self._scanned_rows] for part in (coefficients, constant)
        )
        return marginal.replaced(self._scanned_rows, self._scanned.marginal(*scanned_form))

    def draw(self, row: int, count: int, rng: np.random.Generator) -> Array:
        """Draw for one replicate by composition: first s, and then x given s."""
        w, panel = self.scale.draw(row, count, rng)
        return self._tabulated.draw_given(row, w, panel, rng)

    def log_density(self, x: Array) -> Array:
        log_density = self._short.log_density(x) if self._short else np.empty(x.shape[:2])
        if self._scanned:
            log_density[self._scanned_rows] = self._scanned.log_density(x[self._scanned_rows])
        return log_density

    @cached_property
    def _tabulated(self) -> "_Tabulated":
        """Every replicate, since draws and questions about the scale need its whole distribution."""
        return self._scanned if self._scanned and not self._short else _Tabulated.of(self._form, self._block)


class _Rule(NamedTuple):
    """A quadrature rule as `(row, point)`: points on the working scale, weights, and which are its ends."""

    w: Array
    weights: Array
    outermost: Array


@dataclass(frozen=True)
class _NormalMixture(Gaussians):
    """The posterior as a mixture over prior components and over the points of a rule for the scale.

    `model`, `rule` and `log_mass` have a row for each replicate and combination of prior components.
    `log_mass` is the logarithm of the integral of prior times marginal likelihood.
    """

    model: ScaleModel
    rule: _Rule
    log_mass: Array

    def marginal(self, coefficients: Array, constant: Array) -> Mixture:
        """Give the posterior of l'z + c: given s, its mean is l'E(z) + c and its variance sum(l^2 var(z))."""
        (means, variances), shape = self._at_points, (len(self.weights), -1)
        loadings = self.loadings(coefficients).reshape(len(means), -1)
        mean = np.einsum("rz,rzp->rp", loadings, means).reshape(shape) + constant[:, None]
        sd = np.sqrt(np.einsum("rz,rzp->rp", loadings**2, variances)).reshape(shape)
        weights = self.rule.weights * self.weights.reshape(-1, 1)
        return Mixture(Normal, weights.reshape(shape), (mean, sd), self.rule.outermost.reshape(shape))

    def log_density(self, x: Array) -> Array:
        """Give log sum_c P(c) p(s | c) p(x | s, c) over combinations c, at `(replicate, draw, slot)`."""
        model, shape = self.model, self.weights.shape
        if model.prior.link == "log":
            w = np.log(x[..., -1])
            log_jacobian = -w
        else:
            w = x[..., -1]
            log_jacobian = np.zeros(1)
        rows, w_by_row = np.arange(self.weights.size), w.repeat(shape[1], 0)
        means, variances = (part.reshape(*shape, *part.shape[1:]) for part in model.given(rows, w_by_row))
        of_scale = (model.log_posterior(rows, w_by_row) - self.log_mass[:, None]).reshape(*shape, -1)
        terms = self.log_components(x[..., :-1], means, variances) + of_scale
        terms = np.where(self.weights[..., None] > 0, terms, -np.inf)
        return np.asarray(np.logaddexp.reduce(terms, 1) + log_jacobian)

    @cached_property
    def _at_points(self) -> tuple[Array, Array]:
        return self.model.given(np.arange(self.weights.size), self.rule.w)


def _by_short_rule(form: ConjugateModel, batch: Batch) -> tuple[_NormalMixture | None, Array]:
    """Solve by the normal equations and the short rule, and say in which replicates both are accurate."""
    assert form.scale
    prior = ScalePrior(form.scale, batch)
    if form.choices or not form.coefficients or prior.is_mixture:
        return None, np.zeros(len(batch), bool)
    diagonal, loss = from_products(*products(form, batch))
    short = short_rule(diagonal, prior)
    accepted = (loss < MOST_LOSS_WITH_SCALE) & short.is_accurate
    if not accepted.any():
        return None, accepted
    rule = _Rule(short.w, short.weights, np.broadcast_to(ends(POINT_COUNT), short.w.shape))
    gaussians = np.ones((len(batch), 1)), diagonal.root[:, None], diagonal.basis[:, None]
    return _NormalMixture(*gaussians, ScaleModel(diagonal, prior), rule, short.log_mass), accepted


@dataclass(frozen=True)
class _Tabulated(_NormalMixture):
    """The posterior by QR and a wide scan of the scale, which hold for any data and any prior."""

    panels: Panels
    failures: Failures

    @classmethod
    def of(cls, form: ConjugateModel, batch: Batch) -> "_Tabulated":
        """Scan each combination of prior components, and weight it by its marginal likelihood.

        That is the integral over s, times exp(-left_over / 2) for the part of the fixed sum of squares that
        no x removes, over |det(root)| for the change of variables from x to z.
        """
        assert form.scale
        squares, size = roots(form, batch), form.coefficients
        shape = squares.count.shape
        fixed, scaled = (part.reshape(-1, size + 1, size + 1) for part in (squares.fixed, squares.scaled))
        diagonal, left_over, sound = from_roots(fixed, scaled, squares.count.ravel())
        prior = ScalePrior(form.scale, batch.take(np.arange(len(batch)).repeat(shape[1])))
        model = ScaleModel(diagonal, prior)
        panels, log_mass = tabulate(model, sound)
        evidence = log_mass - left_over / 2 - np.linalg.slogdet(diagonal.root)[1]
        weights, solved = posterior_weights(squares.constant, evidence.reshape(shape))
        is_sound = sound.reshape(shape).all(-1)
        failures = {row: UNBOUNDED if is_sound[row] else INVALID for row in np.flatnonzero(~solved).tolist()}
        root, basis = (part.reshape(*shape, size, size) for part in (diagonal.root, diagonal.basis))
        rule = _rule_from_scan(model, panels, log_mass)
        return cls(weights, root, basis, model, rule, log_mass, panels, failures)

    def scale(self) -> Panels:
        """The panels of a replicate's combinations side by side, each weighted. NaN if it has failed."""
        panels, count = self.panels, len(self.weights)
        parts = (panels.left, panels.right, panels.values * self.weights.reshape(-1, 1, 1), panels.outermost)
        left, right, values, outermost = (part.reshape(count, -1, *part.shape[2:]) for part in parts)
        failed = np.isin(np.arange(count), list(self.failures))[:, None]
        return Panels(panels.link, np.where(failed, np.nan, left), right, values, outermost)

    def draw_given(self, row: int, w: Array, panel: Array, rng: np.random.Generator) -> Array:
        """One replicate's draws, given those of its `scale` and the panel that each fell in."""
        chosen = panel // self.panels.breadth
        means, variances = self.model.given(row * self.weights.shape[1] + chosen, w[:, None])
        z = (means + np.sqrt(variances) * rng.standard_normal(means.shape))[..., 0]
        return np.column_stack([self.parameters(row, chosen, z), natural(self.panels.link, w)])


def _rule_from_scan(model: ScaleModel, panels: Panels, log_mass: Array) -> _Rule:
    """Give a trapezoid rule over the bulk where it agrees with the scan, and else the scan's own points.

    Like the short rule, the trapezoid rule leaves out a tail of s that holds under 1e-8. The mean of a
    quantity such as exp(effect) diverges only through that tail. Without this rule it would be blank in
    scanned replicates, and finite in like ones that took the short rule.
    """
    rows, power = np.arange(len(panels)), model.prior.power
    nodes = panels.nodes()
    full = _Rule(nodes.w, nodes.roots**2, nodes.outermost)
    centre = np.vecdot(full.w, full.weights)[:, None]
    step = BULK_STEP * np.sqrt(np.vecdot((full.w - centre) ** 2, full.weights))[:, None]
    w = centre + np.sign(power) * step * BULK_POSITIONS

    mass_shares = np.exp(model.log_posterior(rows, w) - log_mass[:, None]) * step
    mean_square = np.vecdot(full.weights, np.exp(2 * power * full.w))[:, None]
    square_shares = mass_shares * np.exp(2 * power * w) / mean_square
    follows_drift = (model.drift(rows, w) < MOST_BULK_DRIFT) | (mass_shares[:, 1:] < NEGLIGIBLE_POINT_MASS)
    agrees = (step[:, 0] * abs(power) < MOST_BULK_STEP) & follows_drift.all(-1)
    for shares in (mass_shares, square_shares):
        agrees &= np.abs(shares.sum(-1) - 1) < MOST_BULK_ERROR
        agrees &= shares[:, 0] + shares[:, -1] < MOST_TAIL_SHARE

    weights = mass_shares / mass_shares.sum(-1, keepdims=True)
    bulk = _Rule(w, weights, np.broadcast_to(ends(len(BULK_POSITIONS)), w.shape))
    if agrees.all():
        return bulk
    # Every row holds both rules side by side. The points of the unused one sit at the centre, with no weight.
    uses_bulk, unused = agrees[:, None], (centre, 0, False)
    return _Rule._make(
        np.hstack([np.where(uses_bulk, of_bulk, blank), np.where(uses_bulk, blank, of_full)])
        for of_bulk, of_full, blank in zip(bulk, full, unused, strict=True)
    )
