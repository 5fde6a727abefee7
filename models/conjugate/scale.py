"""The posterior of the one unknown scale parameter, tabulated on panels of its logarithm."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
import scipy
from numpy.polynomial import chebyshev

from calibrant.models.block import Block
from calibrant.models.conjugate.diagonal import Diagonal
from calibrant.models.conjugate.marginals import natural
from calibrant.models.conjugate.quadrature import (
    MOST_SPLITS,
    POINTS,
    TO_INTEGRAL,
    TO_SERIES,
    WEIGHTS,
    between,
    find_root,
    points,
    roughness,
    split,
)
from calibrant.models.conjugate.recognise import Scale, alternatives
from calibrant.study.functions import Array

REACH = 36.0  # the scan covers this far on each side, in the logarithm of the SD
EDGE = 27.0  # mass or a moment from beyond this means that the scan was not wide enough
NEGLIGIBLE = 24.0  # a fall in log density
_FINE = np.linspace(-1, 1, 129)
_TO_FINE_INTEGRAL = TO_INTEGRAL @ chebyshev.chebvander(_FINE, len(POINTS)).T

# Log densities in plain NumPy: scipy.stats takes a second to import, and is slow on large arrays.
_HALF_LOG_2PI = np.log(2 * np.pi) / 2
LOG_DENSITIES: dict[str, Callable[..., Array]] = {
    "normal": lambda x, mean, sd: -(((x - mean) / sd) ** 2) / 2 - np.log(sd) - _HALF_LOG_2PI,
    "student_t": lambda x, df, mean, scale: (
        -(df + 1) / 2 * np.log1p(((x - mean) / scale) ** 2 / df)
        - (np.log(scale * np.sqrt(df)) + scipy.special.betaln(df / 2, 0.5))
    ),
    "half_normal": lambda x, sd: -((x / sd) ** 2) / 2 - np.log(sd / 2) - _HALF_LOG_2PI,
    "half_cauchy": lambda x, scale: -np.log1p((x / scale) ** 2) - np.log(np.pi * scale / 2),
    "lognormal": lambda x, mean, sd: LOG_DENSITIES["normal"](np.log(x), mean, sd) - np.log(x),
    "uniform": lambda x, low, high: 0 * x - np.log(high - low),
    "beta": lambda x, a, b: (
        (a - 1) * np.log(x) + scipy.special.xlog1py(b - 1, -x) - scipy.special.betaln(a, b)
    ),
    "gamma": lambda x, k, rate: k * np.log(rate) - scipy.special.gammaln(k) + (k - 1) * np.log(x) - rate * x,
    "inverse_gamma": lambda x, k, scale: LOG_DENSITIES["gamma"](1 / x, k, scale) - 2 * np.log(x),
    "exponential": lambda x, rate: np.log(rate) - rate * x,
    "weibull": lambda x, k, scale: np.log(k / scale) + (k - 1) * np.log(x / scale) - (x / scale) ** k,
}


class ScalePrior:
    """The prior of each replicate on the working scale `w`, on which the SD is `exp(power * w)`."""

    def __init__(self, scale: Scale, block: Block) -> None:
        weights, parts = alternatives(scale.prior.distribution)
        self.link, self.power = "identity" if scale.logged else "log", scale.power
        self.is_mixture = len(parts) > 1
        self._weights = block.per_replicate(weights)
        self._parts = [(part.function, [block.per_replicate(arg) for arg in part.args]) for part in parts]
        family, args = self._parts[0]
        low, high = np.full((2, len(block), 1), [[[-np.inf]], [[np.inf]]])
        if family == "uniform":
            low, high = args
        elif all(name not in ("normal", "student_t") for name, _ in self._parts):
            low, high = np.zeros_like(low), np.ones_like(high) if family == "beta" else high
        if lower := parts[0].keyword("lower"):
            low = np.maximum(low, block.per_replicate(lower))
        if upper := parts[0].keyword("upper"):
            high = np.minimum(high, block.per_replicate(upper))
        self.low, self.high = (end[:, 0] if scale.logged else np.log(end[:, 0]) for end in (low, high))

    def log_density(self, rows: Array, w: Array) -> Array:
        x = natural(self.link, w)
        terms = [
            LOG_DENSITIES[family](x, *(arg[rows] for arg in args)) + np.log(weights[rows, None])
            for (family, args), weights in zip(self._parts, self._weights.T, strict=True)
        ]
        return np.asarray(reduce(np.logaddexp, terms) + (w if self.link == "log" else 0))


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

    @property
    def breadth(self) -> int:
        """The number of panels."""
        return int(self.left.shape[1])

    def __len__(self) -> int:
        return len(self.left)

    def take(self, rows: Array) -> Self:
        return type(self)(
            self.link, self.left[rows], self.right[rows], self.values[rows], self.outermost[rows]
        )

    def cdf(self, w: Array) -> Array:
        left, right = self.left[:, None], self.right[:, None]
        position = (2 * (w[..., None] - left) / (right - left) - 1).clip(-1, 1)
        series = np.moveaxis(self.values @ TO_INTEGRAL, -1, 0)[:, :, None]
        return np.asarray(chebyshev.chebval(position, series, tensor=False).sum(-1).clip(0, 1))

    def quantile(self, levels: Array) -> Array:
        levels = np.broadcast_to(levels, (len(self), levels.shape[-1]))
        rows = np.arange(len(self)).repeat(levels.shape[1])
        target = scipy.special.ndtri(levels).ravel()
        w, roots, _ = self.nodes()
        mean = np.vecdot(w, roots**2)
        sd = np.linalg.norm((w - mean[:, None]) * roots, axis=-1)[rows]

        def excess(which: Array, at: Array) -> Array:
            return np.asarray(
                scipy.special.ndtri(self.take(rows[which]).cdf(at[:, None])[:, 0]) - target[which]
            )

        found = find_root(excess, mean[rows] + sd * target, 1 / sd, w.min(-1)[rows], w.max(-1)[rows], 1e-7)
        return found.reshape(levels.shape)

    def nodes(self, count: int = 0) -> tuple[Array, Array, Array]:
        """As `Mixture.nodes`: the panels' own points or, for a `count` above 32, half that many in each."""
        at, weights, outermost = POINTS, self.values * WEIGHTS, self.outermost
        if count > 32:
            at, gauss = scipy.special.roots_legendre(count // 2)
            after = np.searchsorted(POINTS, at)
            # A polynomial ripples in a steep tail, where a moment would magnify it.
            ceiling = 2 * np.maximum(self.values[..., after - 1], self.values[..., after])
            weights = (self.values @ TO_SERIES @ chebyshev.chebvander(at, len(POINTS) - 1).T).clip(
                0, ceiling
            ) * gauss
            outermost = outermost[..., np.abs(at[:, None] - POINTS).argmin(-1)]
        w, shape = points(self.left, self.right, at), (len(self), -1)
        return w.reshape(shape), np.sqrt(weights).reshape(shape), outermost.reshape(shape)

    def bounds(self, depth: float) -> tuple[Array, Array]:
        """As `Mixture.bounds`."""
        used = self.values.any(-1)
        low, high = np.where(used, self.left, np.inf), np.where(used, self.right, -np.inf)
        return low.min(-1, keepdims=True), high.max(-1, keepdims=True)

    def draw(self, row: int, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draws for one row, and the panel that each falls in."""
        masses = np.diff(self.values[row] @ _TO_FINE_INTEGRAL).clip(0)
        panel, cell = np.divmod(
            rng.choice(masses.size, count, p=masses.ravel() / masses.sum()), len(_FINE) - 1
        )
        share = (cell + rng.random(count)) / (len(_FINE) - 1)
        return self.left[row, panel] + share * (self.right - self.left)[row, panel], panel


@dataclass(frozen=True)
class ScaleModel:
    """The methods of `Diagonal` at points on the working scale, and the prior of the scale in each row."""

    diagonal: Diagonal
    prior: ScalePrior

    def given(self, rows: Array, w: Array) -> tuple[Array, Array]:
        return self.diagonal.given(rows, self.prior.power * w)

    def drift(self, rows: Array, w: Array) -> Array:
        return self.diagonal.drift(rows, self.prior.power * w)

    def log_posterior(self, rows: Array, w: Array) -> Array:
        """Of the scale, up to a constant."""
        log_likelihood = self.diagonal.log_likelihood(rows, self.prior.power * w)
        return np.asarray(self.prior.log_density(rows, w) + log_likelihood)


def tabulate(model: ScaleModel, sound: Array) -> tuple[Panels, Array]:
    """The scale's posterior in each `sound` row, and the logarithm of its integral (NaN if unknown).

    The scan is wide, since a prior in conflict with the data can put a second mode far from the residual SD.
    It starts finest around that SD, where a peak is expected.
    """
    diagonal, prior = model.diagonal, model.prior
    count, unit = len(sound), 1 / abs(prior.power)
    low, high = np.where(sound, prior.low, np.nan), np.where(sound, prior.high, np.nan)
    log_sd = np.nan_to_num(np.log(diagonal.residual / diagonal.count) / 2, posinf=0, neginf=0)
    anchor = np.clip(log_sd / prior.power, low, high)
    width = unit / np.sqrt(np.maximum(2 * diagonal.count, 1))[:, None]
    steps = np.hstack(
        [width * [3.5, 9], np.sqrt(9 * width * REACH * unit), np.full_like(width, REACH * unit)]
    )
    edges = anchor[:, None] + np.hstack([-steps[:, ::-1], 0 * width, steps])
    owner, left, right, heights, peak = _refine(model, edges.clip(low[:, None], high[:, None]))
    w, values = points(left, right), np.exp(heights - peak[owner, None]) * ((right - left) / 2)[:, None]
    first, last = np.full(count, np.inf), np.full(count, -np.inf)
    np.minimum.at(first, owner, w[:, 0])
    np.maximum.at(last, owner, w[:, -1])
    first = np.where(first > low + 1e-9, np.maximum(first, anchor - EDGE * unit), -np.inf)
    last = np.where(last < high - 1e-9, np.minimum(last, anchor + EDGE * unit), np.inf)
    outermost = (w <= first[owner, None]) | (w >= last[owner, None])
    mass, at_edge = (np.bincount(owner, part @ WEIGHTS, count) for part in (values, values * outermost))
    contained = at_edge < 1e-7 * mass
    columns = (owner, left, right, values / mass[owner, None], outermost)
    panels = _pad(prior.link, count, *(column[contained[owner]] for column in columns))
    return panels, np.where(contained, np.log(mass) + peak, np.nan)


def _refine(model: ScaleModel, edges: Array) -> tuple[Array, ...]:
    """Panels that a polynomial fits: their rows, ends and log densities. Last, each row's peak.

    A panel is dropped only if even a peak hidden between its points would not matter, to the mass or to the
    mean square of the SD or of the parameter. A row that cannot be fitted is left with no panels.
    """
    prior, count = model.prior, len(edges)
    owner, left, right = between(edges)
    peak, mode, broken = np.full(count, -np.inf), np.zeros(count), np.zeros(count, bool)

    def tilted(owner: Array, w: Array, heights: Array) -> Array:
        beyond = w - mode[owner, None]
        growth = np.maximum(prior.power * beyond, np.maximum(beyond, 0) * (prior.link == "log"))
        return np.asarray(heights - peak[owner, None] + 2 * growth)

    kept: list[tuple[Array, ...]] = []
    for _ in range(MOST_SPLITS):
        heights = model.log_posterior(owner, w := points(left, right))
        top = heights.max(-1)
        broken[owner[~(top < np.inf)]] = True
        np.fmax.at(peak, owner, top)
        highest = top == peak[owner]
        mode[owner[highest]] = w[highest, heights[highest].argmax(-1)]
        seen, possible = _highest(tilted(owner, w, heights))
        error = roughness(np.exp(heights - top[:, None])) * np.exp(np.minimum(seen, 0))
        drift = model.drift(owner, w[:, [0, -1]])[:, 0]
        wide = (((right - left) * abs(prior.power) > 2.5) | (drift > 4)) & (top > peak[owner] - 14)
        matters = (possible > -NEGLIGIBLE) & ~broken[owner]
        rough = matters & ((error > 3e-6) | wide | (possible > np.maximum(seen + 3, -15)))
        kept.append(tuple(part[matters & ~rough] for part in (owner, left, right, heights)))
        owner, left, right = split(owner[rough], left[rough], right[rough], 3)
        if not len(owner):
            break
        broken |= np.bincount(owner, minlength=count) > 300
    broken[owner] = True
    owner, left, right, heights = map(np.concatenate, zip(*kept, strict=True))
    matters = (tilted(owner, points(left, right), heights).max(-1) > -NEGLIGIBLE) & ~broken[owner]
    return owner[matters], left[matters], right[matters], heights[matters], peak


def _highest(heights: Array) -> tuple[Array, Array]:
    """Each panel's highest point, and a bound between points: a concave peak lies under extended chords."""
    best, rows = heights.argmax(-1), np.arange(len(heights))
    top, last = heights[rows, best], len(POINTS) - 1
    inward = np.where(best == 0, 1, -1)
    near = heights[rows, best + inward]
    far = heights[rows, np.where(best % last, best + 1, best + 2 * inward)]
    bound = np.where(best % last, top + 3 * (top - np.minimum(near, far)), near + 0.34 * (near - far))
    return top, np.fmax(top, bound)


def _pad(link: str, count: int, owner: Array, *columns: Array) -> Panels:
    order = np.lexsort((columns[0], owner))
    owner = owner[order]
    position = np.arange(len(owner)) - np.searchsorted(owner, owner)
    shape = (count, position.max(initial=0) + 1)
    values = np.zeros((*shape, len(POINTS)))
    padded = (np.zeros(shape), np.ones(shape), values, values > 0)
    values[:, 0] = 0.5  # a row with no panels is uniform, which keeps later arithmetic finite
    for table, column in zip(padded, columns, strict=True):
        table[owner, position] = column[order]
    return Panels(link, *padded)
