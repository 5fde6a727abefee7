"""The distributions that conjugate posteriors are made of, on a working scale that covers the whole line.

A probability works as its logit and a rate as its logarithm. Under a shape such as 0.01, much of the mass
lies nearer to 0 or 1 than floating point can tell on the natural scale.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import scipy

from calibrant.study.functions import Array, expit

TINY = -200.0  # a tail beyond this, on the working scale, is a pure exponential

# Each has a `link` to the natural scale, on which `moments` gives the mean and the variance. Its `cdf`,
# `ppf`, `log_density` and `extent` are on the working scale.
type Family = Normal | Beta | Gamma | BetaPrime


def natural(link: str, w: Array) -> Array:
    return expit(w) if link == "logit" else np.exp(w) if link == "log" else w


class Extent(NamedTuple):
    """The centre and width of the bulk, and how far the tails reach from the centre.

    There the density, even times the natural value to plus or minus `power`, has fallen by `exp(-depth)`.
    """

    centre: Array
    width: Array
    below: Array
    above: Array


@dataclass(frozen=True)
class Normal:
    link: ClassVar = "identity"
    mean: Array
    sd: Array

    def cdf(self, w: Array) -> Array:
        return np.asarray(scipy.special.ndtr((w - self.mean) / self.sd))

    def ppf(self, level: Array) -> Array:
        return np.asarray(self.mean + self.sd * scipy.special.ndtri(level))

    def log_density(self, w: Array) -> Array:
        return np.asarray(-(((w - self.mean) / self.sd) ** 2) / 2 - np.log(self.sd * np.sqrt(2 * np.pi)))

    def moments(self) -> tuple[Array, Array]:
        return self.mean, self.sd**2

    def extent(self, depth: float, power: float = 0) -> Extent:
        reach = self.sd * (np.sqrt(2 * depth) + power * np.minimum(self.sd, 8))
        return Extent(self.mean, self.sd, reach, reach)


@dataclass(frozen=True)
class Beta:
    """Above one half it works with the mirror image, since floating point is finest near 0."""

    link: ClassVar = "logit"
    a: Array
    b: Array

    def cdf(self, w: Array) -> Array:
        upper, near = w > 0, -np.abs(w)
        a, b = np.where(upper, self.b, self.a), np.where(upper, self.a, self.b)
        tail = scipy.special.betainc(a, b, expit(near))
        if (far := np.broadcast_to(near < TINY, tail.shape) & (a < 1)).any():
            a, b, near = (np.broadcast_to(part, far.shape)[far] for part in (a, b, near))
            tail[far] = np.exp(a * near - scipy.special.betaln(a, b)) / a
        return np.asarray(np.where(upper, 1 - tail, tail))

    def ppf(self, level: Array) -> Array:
        upper = level > scipy.special.betainc(self.a, self.b, 0.5)
        a, b = np.where(upper, self.b, self.a), np.where(upper, self.a, self.b)
        tail = np.where(upper, 1 - level, level)
        far = (np.log(tail * a) + scipy.special.betaln(a, b)) / a
        near = np.where(far < TINY, far, scipy.special.logit(scipy.special.betaincinv(a, b, tail)))
        return np.asarray(np.where(upper, -near, near))

    def log_density(self, w: Array) -> Array:
        kernel = np.where(w < 0, self.a, -self.b) * w - (self.a + self.b) * np.log1p(np.exp(-np.abs(w)))
        return np.asarray(kernel - self.log_integral())

    def log_integral(self) -> Array:
        return np.asarray(scipy.special.betaln(self.a, self.b))

    def moments(self) -> tuple[Array, Array]:
        total = self.a + self.b
        return self.a / total, self.a * self.b / (total**2 * (total + 1))

    def extent(self, depth: float, power: float = 0) -> Extent:
        width = np.sqrt(1 / (self.a + 1) + 1 / (self.b + 1))
        below, above = (_reach(width, shape, depth, power) for shape in (self.a, self.b))
        return Extent(np.log((self.a + 1) / (self.b + 1)), width, below, above)


@dataclass(frozen=True)
class Gamma:
    link: ClassVar = "log"
    shape: Array
    rate: Array

    def cdf(self, w: Array) -> Array:
        z = w + np.log(self.rate)
        far = np.exp(self.shape * z - scipy.special.gammaln(self.shape + 1))
        return np.asarray(np.where(z < TINY, far, scipy.special.gammainc(self.shape, np.exp(z))))

    def ppf(self, level: Array) -> Array:
        far = (np.log(level) + scipy.special.gammaln(self.shape + 1)) / self.shape
        z = np.where(far < TINY, far, np.log(scipy.special.gammaincinv(self.shape, level)))
        return np.asarray(z - np.log(self.rate))

    def log_density(self, w: Array) -> Array:
        z = w + np.log(self.rate)
        return np.asarray(self.shape * z - np.exp(z) - scipy.special.gammaln(self.shape))

    def log_integral(self) -> Array:
        return np.asarray(scipy.special.gammaln(self.shape) - self.shape * np.log(self.rate))

    def moments(self) -> tuple[Array, Array]:
        return self.shape / self.rate, self.shape / self.rate**2

    def extent(self, depth: float, power: float = 0) -> Extent:
        width = 1 / np.sqrt(self.shape + 1)
        above = np.log1p(width * np.sqrt(2 * depth) + (depth + 4 * power) / (self.shape + 1))
        return Extent(
            np.log((self.shape + 1) / self.rate), width, _reach(width, self.shape, depth, power), above
        )


@dataclass(frozen=True)
class BetaPrime:
    """The ratio of two gamma variables with shapes `a` and `b`, times `exp(shift)`."""

    link: ClassVar = "log"
    a: Array
    b: Array
    shift: Array

    def cdf(self, w: Array) -> Array:
        return Beta(self.a, self.b).cdf(w - self.shift)

    def ppf(self, level: Array) -> Array:
        return np.asarray(Beta(self.a, self.b).ppf(level) + self.shift)

    def log_density(self, w: Array) -> Array:
        return Beta(self.a, self.b).log_density(w - self.shift)

    def moments(self) -> tuple[Array, Array]:
        a, b = self.a, self.b
        mean = np.where(b > 1, np.exp(self.shift) * a / (b - 1), np.nan)
        return mean, np.where(b > 2, mean**2 * (a + b - 1) / (a * (b - 2)), np.nan)

    def extent(self, depth: float, power: float = 0) -> Extent:
        found = Beta(self.a, self.b).extent(depth, power)
        return found._replace(centre=found.centre + self.shift)


def _reach(width: Array, shape: Array, depth: float, power: float) -> Array:
    """The allowance for `power` stops at 280, short of where a product of two natural values overflows."""
    decay = np.minimum(shape, np.maximum(shape - power, depth / 280))
    return np.asarray(width * np.sqrt(2 * depth) + depth / decay)
