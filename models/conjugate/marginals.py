"""The posterior of one number in each replicate, on a working scale that covers the whole line.

A probability works as its logit and a rate as its logarithm. Under a shape such as 0.01, much of the mass
lies nearer to 0 or 1 than floating point can tell on the natural scale.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import scipy

from calibrant.models.conjugate.quadrature import find_root
from calibrant.study.functions import Array, expit

TINY = -200.0  # a tail beyond this, on the working scale, is a pure exponential


def log_sum(terms: Array, axis: int = -1) -> Array:
    return np.asarray(np.logaddexp.reduce(terms, axis))


class Family(ABC):
    """Distributions on the working scale. `link` says how that relates to the natural one."""

    link: str

    @abstractmethod
    def cdf(self, w: Array, *parameters: Array) -> Array: ...

    @abstractmethod
    def ppf(self, level: Array, *parameters: Array) -> Array: ...

    @abstractmethod
    def log_density(self, w: Array, *parameters: Array) -> Array: ...

    @abstractmethod
    def moments(self, *parameters: Array) -> tuple[Array, Array]:
        """The mean and the variance on the natural scale."""

    @abstractmethod
    def extent(self, depth: float, power: float, *parameters: Array) -> tuple[Array, Array, Array, Array]:
        """The centre and width of the bulk, and the distances below and above it at which the density,
        even times the natural value to plus or minus `power`, has fallen by about `exp(-depth)`."""


class Normal(Family):
    """Parameters: the mean and the SD."""

    link = "identity"

    def cdf(self, w: Array, *parameters: Array) -> Array:
        return np.asarray(scipy.special.ndtr((w - parameters[0]) / parameters[1]))

    def ppf(self, level: Array, *parameters: Array) -> Array:
        return np.asarray(parameters[0] + parameters[1] * scipy.special.ndtri(level))

    def log_density(self, w: Array, *parameters: Array) -> Array:
        mean, sd = parameters
        return np.asarray(-(((w - mean) / sd) ** 2) / 2 - np.log(sd * np.sqrt(2 * np.pi)))

    def moments(self, *parameters: Array) -> tuple[Array, Array]:
        return parameters[0], parameters[1] ** 2

    def extent(self, depth: float, power: float, *parameters: Array) -> tuple[Array, Array, Array, Array]:
        mean, sd = parameters
        reach = sd * (np.sqrt(2 * depth) + power * np.minimum(sd, 8))
        return mean, sd, reach, reach


class Beta(Family):
    """Parameters: the two shapes."""

    link = "logit"

    def cdf(self, w: Array, *parameters: Array) -> Array:
        upper, near = w > 0, -np.abs(w)
        a, b = np.where(upper, parameters[1], parameters[0]), np.where(upper, parameters[0], parameters[1])
        tail = scipy.special.betainc(a, b, expit(near))
        if (far := np.broadcast_to(near < TINY, tail.shape) & (a < 1)).any():
            a, b, near = (np.broadcast_to(part, far.shape)[far] for part in (a, b, near))
            tail[far] = np.exp(a * near - scipy.special.betaln(a, b)) / a
        return np.asarray(np.where(upper, 1 - tail, tail))

    def ppf(self, level: Array, *parameters: Array) -> Array:
        upper = level > scipy.special.betainc(*parameters, 0.5)
        a, b = np.where(upper, parameters[1], parameters[0]), np.where(upper, parameters[0], parameters[1])
        tail = np.where(upper, 1 - level, level)
        far = (np.log(tail * a) + scipy.special.betaln(a, b)) / a
        near = np.where(far < TINY, far, scipy.special.logit(scipy.special.betaincinv(a, b, tail)))
        return np.asarray(np.where(upper, -near, near))

    def log_density(self, w: Array, *parameters: Array) -> Array:
        a, b = parameters
        return np.asarray(
            np.where(w < 0, a, -b) * w - (a + b) * np.log1p(np.exp(-np.abs(w))) - scipy.special.betaln(a, b)
        )

    def moments(self, *parameters: Array) -> tuple[Array, Array]:
        a, b = parameters
        return a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))

    def extent(self, depth: float, power: float, *parameters: Array) -> tuple[Array, Array, Array, Array]:
        a, b = parameters
        width = np.sqrt(1 / (a + 1) + 1 / (b + 1))
        below, above = (_reach(width, shape, depth, power) for shape in (a, b))
        return np.log((a + 1) / (b + 1)), width, below, above


class Gamma(Family):
    """Parameters: the shape and the rate."""

    link = "log"

    def cdf(self, w: Array, *parameters: Array) -> Array:
        a, z = parameters[0], w + np.log(parameters[1])
        far = np.exp(a * z - scipy.special.gammaln(a + 1))
        return np.asarray(np.where(z < TINY, far, scipy.special.gammainc(a, np.exp(z))))

    def ppf(self, level: Array, *parameters: Array) -> Array:
        a, rate = parameters
        far = (np.log(level) + scipy.special.gammaln(a + 1)) / a
        return np.asarray(
            np.where(far < TINY, far, np.log(scipy.special.gammaincinv(a, level))) - np.log(rate)
        )

    def log_density(self, w: Array, *parameters: Array) -> Array:
        a, z = parameters[0], w + np.log(parameters[1])
        return np.asarray(a * z - np.exp(z) - scipy.special.gammaln(a))

    def moments(self, *parameters: Array) -> tuple[Array, Array]:
        a, rate = parameters
        return a / rate, a / rate**2

    def extent(self, depth: float, power: float, *parameters: Array) -> tuple[Array, Array, Array, Array]:
        a, rate = parameters
        width = 1 / np.sqrt(a + 1)
        above = np.log1p(width * np.sqrt(2 * depth) + (depth + 4 * power) / (a + 1))
        return np.log((a + 1) / rate), width, _reach(width, a, depth, power), above


class BetaPrime(Family):
    """The ratio of two gamma variables. Parameters: their shapes, and the logarithm of its scale."""

    link = "log"

    def cdf(self, w: Array, *parameters: Array) -> Array:
        return BETA.cdf(w - parameters[2], *parameters[:2])

    def ppf(self, level: Array, *parameters: Array) -> Array:
        return np.asarray(BETA.ppf(level, *parameters[:2]) + parameters[2])

    def log_density(self, w: Array, *parameters: Array) -> Array:
        return BETA.log_density(w - parameters[2], *parameters[:2])

    def moments(self, *parameters: Array) -> tuple[Array, Array]:
        a, b, shift = parameters
        mean = np.where(b > 1, np.exp(shift) * a / (b - 1), np.nan)
        return mean, np.where(b > 2, mean**2 * (a + b - 1) / (a * (b - 2)), np.nan)

    def extent(self, depth: float, power: float, *parameters: Array) -> tuple[Array, Array, Array, Array]:
        centre, width, below, above = BETA.extent(depth, power, *parameters[:2])
        return centre + parameters[2], width, below, above


def _reach(width: Array, shape: Array, depth: float, power: float) -> Array:
    """The allowance for `power` stops at 280, short of where a product of two natural values overflows."""
    decay = np.minimum(shape, np.maximum(shape - power, depth / 280))
    return np.asarray(width * np.sqrt(2 * depth) + depth / decay)


NORMAL, BETA, GAMMA, BETA_PRIME = Normal(), Beta(), Gamma(), BetaPrime()


def natural(link: str, w: Array) -> Array:
    return expit(w) if link == "logit" else np.exp(w) if link == "log" else w


@dataclass(frozen=True)
class Mixture:
    """Each array has shape `(replicate, component)`. Points come as `(replicate, point)`.

    Where the components are a rule over an unknown scale, `outermost` marks those at its ends.
    """

    family: Family
    weights: Array
    parameters: tuple[Array, ...]
    outermost: Array | None = None

    @property
    def link(self) -> str:
        return self.family.link

    @property
    def breadth(self) -> int:
        """The number of components."""
        return int(self.weights.shape[1])

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: Array) -> Self:
        outermost = None if self.outermost is None else self.outermost[rows]
        return type(self)(self.family, self.weights[rows], tuple(p[rows] for p in self.parameters), outermost)

    def replaced(self, rows: Array, other: "Mixture") -> "Mixture":
        """With `other` at `rows`. The narrower of the two repeats its last component, with no weight."""
        breadth = max(self.breadth, other.breadth)

        def merged(ours: Array, theirs: Array, mode: Literal["constant", "edge"]) -> Array:
            ours, theirs = (np.pad(x, [(0, 0), (0, breadth - x.shape[1])], mode) for x in (ours, theirs))
            ours[rows] = theirs
            return ours

        assert self.outermost is not None and other.outermost is not None
        parameters = tuple(
            merged(*pair, "edge") for pair in zip(self.parameters, other.parameters, strict=True)
        )
        weights = merged(self.weights, other.weights, "constant")
        return Mixture(self.family, weights, parameters, merged(self.outermost, other.outermost, "constant"))

    def cdf(self, w: Array) -> Array:
        return np.asarray(
            np.einsum("rpc,rc->rp", self.family.cdf(w[..., None], *self._spread()), self.weights)
        )

    def log_density(self, w: Array) -> Array:
        return log_sum(self.family.log_density(w[..., None], *self._spread()) + np.log(self.weights)[:, None])

    def density(self, w: Array) -> Array:
        each = np.exp(self.family.log_density(w[..., None], *self._spread()))
        return np.asarray(np.einsum("rpc,rc->rp", each, self.weights))

    def moments(self) -> tuple[Array, Array]:
        """The mean and the SD on the natural scale."""
        means, variances = self.family.moments(*self.parameters)
        if self.breadth == 1:
            return means[:, 0], np.sqrt(variances[:, 0])
        means, variances = (np.where(self.weights > 0, part, 0) for part in (means, variances))
        mean = (self.weights * means).sum(-1)
        return mean, np.sqrt((self.weights * (variances + (means - mean[:, None]) ** 2)).sum(-1))

    def bounds(self, depth: float) -> tuple[Array, Array]:
        """Columns between which lies all but about `exp(-depth)` of the mass."""
        centre, _, below, above = self.family.extent(depth, 0, *self.parameters)
        return (centre - below).min(-1, keepdims=True), (centre + above).max(-1, keepdims=True)

    def quantile(self, levels: Array) -> Array:
        each = self.family.ppf(levels[..., None], *self._spread())
        if each.shape[-1] == 1:
            return each[..., 0]
        rows = np.arange(len(self)).repeat(each.shape[1])
        target = scipy.special.ndtri(np.broadcast_to(levels, each.shape[:2])).ravel()
        width = np.vecdot(self.family.extent(1, 0, *self.parameters)[1], self.weights)

        def excess(which: Array, w: Array) -> Array:
            below = self.take(rows[which]).cdf(w[:, None])[:, 0]
            return np.asarray(scipy.special.ndtri(below.clip(0, 1)) - target[which])

        start = np.vecdot(each, self.weights[:, None]).ravel()
        found = find_root(excess, start, 1 / width[rows], each.min(-1).ravel(), each.max(-1).ravel(), 1e-7)
        return found.reshape(each.shape[:2])

    def nodes(self, count: int) -> tuple[Array, Array, Array]:
        """A trapezoid rule for moments: points, the square roots of their weights, and which are outermost.

        Each component has `count` points, close in its bulk and ever sparser in its tails. Roots of weights
        reach twice as far into a tail before they underflow.
        """
        extent = self.family.extent(20 + count / 4, 2, *self.parameters)
        centre, width, below, above = (part[..., None] for part in extent)
        width = width * np.clip(1 / width, 1, 4)
        first, last = -np.arcsinh(below / width), np.arcsinh(above / width)
        u = first + (last - first) * np.linspace(0, 1, count)
        w = centre + width * np.sinh(u)
        density = self.family.log_density(w, *(p[..., None] for p in self.parameters))
        roots = np.exp(density / 2) * np.sqrt(np.cosh(u))
        roots *= np.sqrt(self.weights / np.vecdot(roots, roots))[..., None]
        outermost = np.tile(np.arange(count) % (count - 1) == 0, (1, self.breadth))
        if self.outermost is not None:
            outermost = outermost | self.outermost.repeat(count, -1)
        return w.reshape(len(self), -1), roots.reshape(len(self), -1), outermost

    def _spread(self) -> list[Array]:
        return [parameter[:, None] for parameter in self.parameters]
