"""The posterior of normal parameters under one unknown scale, which is integrated out.

Most trials pin their SD down, and a short trapezoid rule then does the integral. The rest are tabulated.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from calibrant.models.block import Block
from calibrant.models.conjugate.diagonal import Diagonal, from_products, from_roots
from calibrant.models.conjugate.families import Normal, natural
from calibrant.models.conjugate.linear import INVALID, MOST_LOSS, Failures, Gaussians, posterior_weights
from calibrant.models.conjugate.marginals import Mixture
from calibrant.models.conjugate.panels import Panels
from calibrant.models.conjugate.quadrature import ends
from calibrant.models.conjugate.recognise import Form
from calibrant.models.conjugate.scale import ScaleModel, ScalePrior, tabulate
from calibrant.models.conjugate.squares import products, roots
from calibrant.study.functions import Array

UNBOUNDED = "the unknown SD cannot be integrated out: its posterior is improper or spans too wide a range"
SHORT = 24  # points
FALL = 30.0  # in the log likelihood, from its peak to each end of a short rule


class UnknownScale:
    """The methods of `KnownScale`, with the scale after the normal parameters in a draw."""

    def __init__(self, form: Form, block: Block) -> None:
        self._form, self._block = form, block
        self._short, regular = _by_short_rule(form, block)
        self._rest = np.flatnonzero(~regular)
        self._of_rest = _Tabulated.of(form, block.take(self._rest)) if len(self._rest) else None

    @property
    def failures(self) -> Failures:
        failed = self._of_rest.failures if self._of_rest else {}
        return {int(self._rest[row]): reason for row, reason in failed.items()}

    @cached_property
    def scale(self) -> Panels:
        """The scale parameter's posterior in each replicate."""
        return self._tabulated.scale()

    def marginal(self, coefficients: Array, constant: Array) -> Mixture:
        if not self._short:
            return self._tabulated.marginal(coefficients, constant)
        found = self._short.marginal(coefficients, constant)
        if not self._of_rest:
            return found
        its = (part if len(part) == 1 else part[self._rest] for part in (coefficients, constant))
        return found.replaced(self._rest, self._of_rest.marginal(*its))

    def draw(self, row: int, count: int, rng: np.random.Generator) -> Array:
        w, panel = self.scale.draw(row, count, rng)
        return self._tabulated.draw_given(row, w, panel, rng)

    def log_density(self, x: Array) -> Array:
        found = self._short.log_density(x) if self._short else np.empty(x.shape[:2])
        if self._of_rest:
            found[self._rest] = self._of_rest.log_density(x[self._rest])
        return found

    @cached_property
    def _tabulated(self) -> "_Tabulated":
        """Every replicate, since draws and questions about the scale need its whole distribution."""
        return self._of_rest if self._of_rest and not self._short else _Tabulated.of(self._form, self._block)


class _Rule(NamedTuple):
    """Points on the working scale as `(row, point)`, with weights that sum to 1, and the outermost."""

    w: Array
    weights: Array
    outermost: Array


@dataclass(frozen=True)
class _Integrated(Gaussians):
    """`model`, `rule` and the logarithm of its integral have a row for each replicate and combination."""

    model: ScaleModel
    rule: _Rule
    log_mass: Array

    def marginal(self, coefficients: Array, constant: Array) -> Mixture:
        (means, variances), shape = self._at_points, (len(self.weights), -1)
        loadings = self.loadings(coefficients).reshape(len(means), -1)
        mean = np.einsum("rz,rzp->rp", loadings, means).reshape(shape) + constant[:, None]
        sd = np.sqrt(np.einsum("rz,rzp->rp", loadings**2, variances)).reshape(shape)
        weights = self.rule.weights * self.weights.reshape(-1, 1)
        return Mixture(Normal, weights.reshape(shape), (mean, sd), self.rule.outermost.reshape(shape))

    def log_density(self, x: Array) -> Array:
        model, shape, logged = self.model, self.weights.shape, self.model.prior.link == "log"
        w = np.log(x[..., -1]) if logged else x[..., -1]
        rows, each = np.arange(self.weights.size), w.repeat(shape[1], 0)
        means, variances = (part.reshape(*shape, *part.shape[1:]) for part in model.given(rows, each))
        of_scale = (model.log_posterior(rows, each) - self.log_mass[:, None]).reshape(*shape, -1)
        terms = self.log_components(x[..., :-1], means, variances) + of_scale
        terms = np.where(self.weights[..., None] > 0, terms, -np.inf)
        return np.asarray(np.logaddexp.reduce(terms, 1) - w * logged)

    @cached_property
    def _at_points(self) -> tuple[Array, Array]:
        return self.model.given(np.arange(self.weights.size), self.rule.w)


def _by_short_rule(form: Form, block: Block) -> tuple[_Integrated | None, Array]:
    """From the normal equations and a short rule, and the replicates in which both are shown accurate."""
    assert form.scale
    prior = ScalePrior(form.scale, block)
    if form.choices or not form.coefficients or prior.is_mixture:
        return None, np.zeros(len(block), bool)
    diagonal, loss = from_products(*products(form, block))
    log_sd = _around_estimate(diagonal)
    rows, w = np.arange(len(block)), log_sd / prior.power
    log_prior, log_likelihood = prior.log_density(rows, w), diagonal.log_likelihood(rows, log_sd)
    heights = log_prior + log_likelihood
    peak = heights.max(-1)
    masses = np.exp(heights - peak[:, None])
    total = masses.sum(-1)
    log_mass = peak + np.log(total * np.abs(w[:, 1] - w[:, 0]))

    is_smooth = (
        (prior.low < w.min(-1)) & (w.max(-1) < prior.high) & (np.abs(np.diff(log_prior, 2)) < 0.1).all(-1)
    )
    regular = (
        (loss < 10 * MOST_LOSS) & is_smooth & _is_enough(diagonal, log_sd, log_likelihood - log_mass[:, None])
    )
    if not regular.any():
        return None, regular
    rule = _Rule(w, masses / total[:, None], np.broadcast_to(ends(SHORT), w.shape))
    gaussians = np.ones((len(block), 1)), diagonal.root[:, None], diagonal.basis[:, None]
    return _Integrated(*gaussians, ScaleModel(diagonal, prior), rule, log_mass), regular


def _around_estimate(diagonal: Diagonal) -> Array:
    """Equally spaced values of log(s), between those at which the residual's likelihood falls by `FALL`."""
    freedom = diagonal.count - diagonal.fixed.shape[1]
    reach = np.sqrt(FALL / freedom)
    # On a side, x + (exp(-2x) - 1) / 2 = reach^2. These are the first terms of the series for x.
    middle, half = np.log(diagonal.residual / freedom) / 2 + reach**2 / 3, reach + reach**3 / 9
    return np.asarray(middle[:, None] + half[:, None] * np.linspace(-1, 1, SHORT))


def _is_enough(diagonal: Diagonal, log_sd: Array, log_ratio: Array) -> Array:
    """Whether a rule's points are close enough, and leave out under 1e-8 of the mass and of the mean of s^2.

    `log_ratio` is the likelihood over the rule's integral. A prior has a mass of at most 1, so its value at
    an end bounds what is left out there, provided that the likelihood keeps falling.
    """
    outer, step = log_sd[:, [0, -1]], log_sd[:, 1] - log_sd[:, 0]
    residual = diagonal.residual[:, None] * np.exp(-2 * outer)
    conflict = diagonal.conflict(np.arange(len(outer)), outer)
    # Below the rule, the residual outweighs `count * log(s)`, and every other term falls too.
    falls_below = residual[:, 0] > diagonal.count
    # Above it, the chi-squares fade no faster than 1 / s^2, and each z gives back at most one power of s.
    falls_above = residual[:, 1] + conflict[:, 1] < diagonal.count - diagonal.fixed.shape[1] - 2
    growth = 2 * (log_sd[:, -1] - log_sd[:, SHORT // 3])  # of s^2, from the bulk to the upper end
    little_left = np.maximum(log_ratio[:, 0], log_ratio[:, -1] + growth) < np.log(1e-8)
    # A step is under 0.84 SDs of log(s), and moves the mean of z by under half its SD.
    is_close = (step**2 * diagonal.count < 0.35) & (step**2 * conflict[:, 0] < 0.25)
    return np.asarray(falls_below & falls_above & little_left & is_close)


@dataclass(frozen=True)
class _Tabulated(_Integrated):
    """By QR and a wide scan of the scale, which holds for any data and any prior."""

    panels: Panels
    failures: Failures

    @classmethod
    def of(cls, form: Form, block: Block) -> "_Tabulated":
        assert form.scale
        squares, size = roots(form, block), form.coefficients
        shape = squares.count.shape
        fixed, scaled = (part.reshape(-1, size + 1, size + 1) for part in (squares.fixed, squares.scaled))
        diagonal, left_over, sound = from_roots(fixed, scaled, squares.count.ravel())
        prior = ScalePrior(form.scale, block.take(np.arange(len(block)).repeat(shape[1])))
        model = ScaleModel(diagonal, prior)
        panels, log_mass = tabulate(model, sound)
        evidence = log_mass - left_over / 2 - np.linalg.slogdet(diagonal.root)[1]
        weights, solved = posterior_weights(squares.constant, evidence.reshape(shape))
        is_sound = sound.reshape(shape).all(-1)
        failures = {row: UNBOUNDED if is_sound[row] else INVALID for row in np.flatnonzero(~solved).tolist()}
        root, basis = (part.reshape(*shape, size, size) for part in (diagonal.root, diagonal.basis))
        return cls(weights, root, basis, model, _thinned(model, panels, log_mass), log_mass, panels, failures)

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


def _thinned(model: ScaleModel, panels: Panels, log_mass: Array) -> _Rule:
    """The panels' points or, in the rows where it agrees with them, a trapezoid rule with far fewer."""
    rows, power = np.arange(len(panels)), model.prior.power
    w, root_weights, outermost = panels.nodes()
    full = _Rule(w, root_weights**2, outermost)
    centre = np.vecdot(w, full.weights)[:, None]
    step = 0.7 * np.sqrt(np.vecdot((w - centre) ** 2, full.weights))[:, None]
    few = centre + np.sign(power) * step * np.arange(-10, 16)
    masses = np.exp(model.log_posterior(rows, few) - log_mass[:, None]) * step
    squares = masses * np.exp(2 * power * few) / np.vecdot(full.weights, np.exp(2 * power * w))[:, None]
    agrees = step[:, 0] * abs(power) < 0.2
    agrees &= ((model.drift(rows, few) < 0.5) | (masses[:, 1:] < 1e-9)).all(-1)
    for shares in (masses, squares):
        agrees &= (np.abs(shares.sum(-1) - 1) < 1e-7) & (shares[:, 0] + shares[:, -1] < 1e-8)
    thin = _Rule(few, masses / masses.sum(-1, keepdims=True), np.broadcast_to(ends(few.shape[1]), few.shape))
    if agrees.all():
        return thin
    chosen, blanks = agrees[:, None], (centre, 0, False)
    return _Rule._make(
        np.hstack([np.where(chosen, short, blank), np.where(chosen, blank, long)])
        for short, long, blank in zip(thin, full, blanks, strict=True)
    )
