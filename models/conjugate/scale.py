"""The one unknown scale parameter: its prior, and its posterior tabulated on panels of its logarithm."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import scipy

from calibrant.models.block import Block
from calibrant.models.conjugate.diagonal import Diagonal
from calibrant.models.conjugate.families import Normal, natural
from calibrant.models.conjugate.panels import Panels
from calibrant.models.conjugate.quadrature import (
    MOST_SPLITS,
    POINTS,
    WEIGHTS,
    between,
    points,
    roughness,
    split,
)
from calibrant.models.conjugate.recognise import Scale, alternatives
from calibrant.study.distributions import DISTRIBUTIONS, REAL, UNIT, support
from calibrant.study.functions import Array

REACH = 36.0  # the scan covers this far on each side, in the logarithm of the SD
EDGE = 27.0  # mass or a moment from beyond this means that the scan was not wide enough
NEGLIGIBLE = 24.0  # a fall in log density
MOST_PANELS = 300  # of one row, that still need splitting

# Quicker ways to what the table of distributions gives: scipy.stats takes a second to import.
LOG_DENSITIES: dict[str, Callable[..., Array]] = {
    "normal": lambda x, mean, sd: Normal(mean, sd).log_density(x),
    "student_t": lambda x, df, mean, scale: (
        -(df + 1) / 2 * np.log1p(((x - mean) / scale) ** 2 / df)
        - (np.log(scale * np.sqrt(df)) + scipy.special.betaln(df / 2, 0.5))
    ),
    "half_normal": lambda x, sd: Normal(0 * sd, sd).log_density(x) + np.log(2),
    "half_cauchy": lambda x, scale: -np.log1p((x / scale) ** 2) - np.log(np.pi * scale / 2),
    "lognormal": lambda x, mean, sd: Normal(mean, sd).log_density(np.log(x)) - np.log(x),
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
        # A mixture has no bounded part, so the first one tells the support.
        (family, args), domain, one = self._parts[0], support(parts[0]), np.ones((len(block), 1))
        low, high = one * (-np.inf if domain is REAL else 0), one * (1 if domain is UNIT else np.inf)
        if family == "uniform":
            low, high = args
        if lower := parts[0].keyword("lower"):
            low = np.maximum(low, block.per_replicate(lower))
        if upper := parts[0].keyword("upper"):
            high = np.minimum(high, block.per_replicate(upper))
        self.low, self.high = (end[:, 0] if scale.logged else np.log(end[:, 0]) for end in (low, high))

    def log_density(self, rows: Array, w: Array) -> Array:
        x = natural(self.link, w)
        terms = [
            _log_density(family, x, *(arg[rows] for arg in args)) + np.log(weights[rows, None])
            for (family, args), weights in zip(self._parts, self._weights.T, strict=True)
        ]
        return np.asarray(reduce(np.logaddexp, terms) + (w if self.link == "log" else 0))


def _log_density(family: str, x: Array, *parameters: Array) -> Array:
    if family in LOG_DENSITIES:
        return LOG_DENSITIES[family](x, *parameters)
    return np.asarray(DISTRIBUTIONS[family].frozen(*parameters).logpdf(x))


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
    reach = np.full_like(width, REACH * unit)
    steps = np.hstack([3.5 * width, 9 * width, np.sqrt(9 * width * reach), reach])
    edges = anchor[:, None] + np.hstack([-steps[:, ::-1], 0 * width, steps])
    owner, left, right, heights, peak = _refine(model, edges.clip(low[:, None], high[:, None]))
    w, values = points(left, right), np.exp(heights - peak[owner, None]) * ((right - left) / 2)[:, None]
    # The outermost points are those at which the scan stopped, unless a bound of the prior stopped it.
    first, last = np.full(count, np.inf), np.full(count, -np.inf)
    np.minimum.at(first, owner, w[:, 0])
    np.maximum.at(last, owner, w[:, -1])
    first = np.where(first > low + 1e-9, np.maximum(first, anchor - EDGE * unit), -np.inf)
    last = np.where(last < high - 1e-9, np.minimum(last, anchor + EDGE * unit), np.inf)
    outermost = (w <= first[owner, None]) | (w >= last[owner, None])
    mass, at_edge = (np.bincount(owner, part @ WEIGHTS, count) for part in (values, values * outermost))
    contained = at_edge < 1e-7 * mass
    columns = (owner, left, right, values / mass[owner, None], outermost)
    panels = Panels.gathered(prior.link, count, *(column[contained[owner]] for column in columns))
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
        """Log densities below the peak, times the square of the SD or the parameter where that is larger."""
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
        matters = (possible > -NEGLIGIBLE) & ~broken[owner]
        fits_badly = roughness(np.exp(heights - top[:, None])) * np.exp(np.minimum(seen, 0)) > 3e-6
        may_hide_a_peak = possible > np.maximum(seen + 3, -15)
        # The panels' points also serve as a rule for the normal parameters, whose moments change across one.
        too_wide = ((right - left) * abs(prior.power) > 2.5) | (model.drift(owner, w[:, [0, -1]])[:, 0] > 4)
        rough = matters & (fits_badly | may_hide_a_peak | (too_wide & (top > peak[owner] - 14)))
        kept.append(tuple(part[matters & ~rough] for part in (owner, left, right, heights)))
        owner, left, right = split(owner[rough], left[rough], right[rough])
        if not len(owner):
            break
        broken |= np.bincount(owner, minlength=count) > MOST_PANELS
    broken[owner] = True
    owner, left, right, heights = map(np.concatenate, zip(*kept, strict=True))
    matters = (tilted(owner, points(left, right), heights).max(-1) > -NEGLIGIBLE) & ~broken[owner]
    return owner[matters], left[matters], right[matters], heights[matters], peak


def _highest(heights: Array) -> tuple[Array, Array]:
    """Each panel's highest point, and a bound between points: a concave peak lies under extended chords."""
    best, rows = heights.argmax(-1), np.arange(len(heights))
    top, inside = heights[rows, best], best % (len(POINTS) - 1) != 0
    inward = np.where(best == 0, 1, -1)
    near = heights[rows, best + inward]
    far = heights[rows, np.where(inside, best + 1, best + 2 * inward)]
    bound = np.where(inside, top + 3 * (top - np.minimum(near, far)), near + 0.34 * (near - far))
    return top, np.fmax(top, bound)
