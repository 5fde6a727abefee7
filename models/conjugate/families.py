"""The distributions that conjugate posteriors are made of, on a working scale that covers the whole line.

A probability works as its logit and a rate as its logarithm. Under a shape such as 0.01, much of the mass
lies nearer to 0 or 1 than floating point can tell on the natural scale.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import special

from ...study.language.functions import Array, expit

# Below this, on the working scale, a tail is the first term of its series, with a relative error near
# exp(-200). Any limit between about -40 and the underflow at -700 would do.
FAR_TAIL = -200.0
# How far a tail is followed for the sake of a moment: exp(2 * 280) does not overflow.
MOST_MOMENT_REACH = 280

# Each has a `link` to the natural scale, on which `moments` gives the mean and the variance. Its `cdf`,
# `ppf`, `log_density` and `extent` are on the working scale.
type Family = Normal | Beta | Gamma | BetaPrime


def natural(link: str, w: Array) -> Array:
    """Map a value from the working scale to the natural one, by the inverse of `link`."""
    return expit(w) if link == "logit" else np.exp(w) if link == "log" else w


def working(link: str, x: Array) -> Array:
    """Map a value from the natural scale to the working one. A value beyond the support becomes infinite."""
    if link == "identity":
        return x
    return np.asarray(special.logit(x.clip(0, 1)) if link == "logit" else np.log(np.maximum(x, 0)))


def slope(link: str, w: Array) -> Array:
    """Give dx/dw, where x is on the natural scale and w on the working one."""
    if link == "identity":
        return np.ones(w.shape)
    return np.asarray(0.5 / (1 + np.cosh(w)) if link == "logit" else np.exp(w))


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
        return np.asarray(special.ndtr((w - self.mean) / self.sd))

    def ppf(self, level: Array) -> Array:
        return np.asarray(self.mean + self.sd * special.ndtri(level))

    def log_density(self, w: Array) -> Array:
        return np.asarray(-(((w - self.mean) / self.sd) ** 2) / 2 - np.log(self.sd * np.sqrt(2 * np.pi)))

    def moments(self) -> tuple[Array, Array]:
        return self.mean, self.sd**2

    def extent(self, depth: float, power: float = 0) -> Extent:
        """The log density falls by `depth` at sqrt(2 depth) SDs, and a factor exp(power w) moves it power *
        sd SDs.
        """
        reach = self.sd * (np.sqrt(2 * depth) + power * np.minimum(self.sd, 8))
        return Extent(self.mean, self.sd, reach, reach)


@dataclass(frozen=True)
class Beta:
    """The logit w of a Beta(a, b) variable, with density exp(a w) / (1 + exp(w))^(a + b) / B(a, b).

    Above one half it works with the mirror image, Beta(b, a) at -w, since floating point is finest near 0.
    """

    link: ClassVar = "logit"
    a: Array
    b: Array

    def cdf(self, w: Array) -> Array:
        """Give the regularised incomplete beta function, which far in the tail is exp(a w) / (a B(a, b))."""
        upper, near = w > 0, -np.abs(w)
        a, b = np.where(upper, self.b, self.a), np.where(upper, self.a, self.b)
        tail = special.betainc(a, b, expit(near))
        far = np.broadcast_to(near < FAR_TAIL, tail.shape) & (a < 1)
        if far.any():
            a, b, near = (np.broadcast_to(part, far.shape)[far] for part in (a, b, near))
            tail[far] = np.exp(a * near - special.betaln(a, b)) / a
        return np.asarray(np.where(upper, 1 - tail, tail))

    def ppf(self, level: Array) -> Array:
        upper = level > special.betainc(self.a, self.b, 0.5)
        a, b = np.where(upper, self.b, self.a), np.where(upper, self.a, self.b)
        tail = np.where(upper, 1 - level, level)
        far = (np.log(tail * a) + special.betaln(a, b)) / a
        near = np.where(far < FAR_TAIL, far, special.logit(special.betaincinv(a, b, tail)))
        return np.asarray(np.where(upper, -near, near))

    def log_density(self, w: Array) -> Array:
        kernel = np.where(w < 0, self.a, -self.b) * w - (self.a + self.b) * np.log1p(np.exp(-np.abs(w)))
        return np.asarray(kernel - self.log_integral())

    def log_integral(self) -> Array:
        """Give log B(a, b), the normalising constant."""
        return np.asarray(special.betaln(self.a, self.b))

    def moments(self) -> tuple[Array, Array]:
        total = self.a + self.b
        return self.a / total, self.a * self.b / (total**2 * (total + 1))

    def extent(self, depth: float, power: float = 0) -> Extent:
        """Take the bulk from the Laplace approximation for Beta(a + 1, b + 1), which is never wide."""
        width = np.sqrt(1 / (self.a + 1) + 1 / (self.b + 1))
        below, above = (_reach(width, shape, depth, power) for shape in (self.a, self.b))
        return Extent(np.log((self.a + 1) / (self.b + 1)), width, below, above)


@dataclass(frozen=True)
class Gamma:
    """The logarithm w of a gamma variable.

    With z = w + log(rate), its density is exp(shape z - exp(z)) / Gamma(shape).
    """

    link: ClassVar = "log"
    shape: Array
    rate: Array

    def cdf(self, w: Array) -> Array:
        """Give the regularised incomplete gamma function: far out, exp(shape z) / Gamma(shape + 1)."""
        z = w + np.log(self.rate)
        far = np.exp(self.shape * z - special.gammaln(self.shape + 1))
        return np.asarray(np.where(z < FAR_TAIL, far, special.gammainc(self.shape, np.exp(z))))

    def ppf(self, level: Array) -> Array:
        far = (np.log(level) + special.gammaln(self.shape + 1)) / self.shape
        z = np.where(far < FAR_TAIL, far, np.log(special.gammaincinv(self.shape, level)))
        return np.asarray(z - np.log(self.rate))

    def log_density(self, w: Array) -> Array:
        z = w + np.log(self.rate)
        return np.asarray(self.shape * z - np.exp(z) - special.gammaln(self.shape))

    def log_integral(self) -> Array:
        """Give log(Gamma(shape) / rate^shape), the normalising constant."""
        return np.asarray(special.gammaln(self.shape) - self.shape * np.log(self.rate))

    def moments(self) -> tuple[Array, Array]:
        return self.shape / self.rate, self.shape / self.rate**2

    def extent(self, depth: float, power: float = 0) -> Extent:
        """Take the bulk from the Laplace approximation for shape + 1. The upper tail falls as exp(-e^z)."""
        width = 1 / np.sqrt(self.shape + 1)
        above = np.log1p(width * np.sqrt(2 * depth) + (depth + 4 * power) / (self.shape + 1))
        return Extent(
            np.log((self.shape + 1) / self.rate), width, _reach(width, self.shape, depth, power), above
        )


@dataclass(frozen=True)
class BetaPrime:
    """The ratio of independent gamma variables of shapes `a` and `b`, times `exp(shift)`.

    Its logarithm is `shift` plus the logit of a Beta(a, b) variable. The mean needs b > 1, and the variance b
    > 2.
    """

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
        unshifted = Beta(self.a, self.b).extent(depth, power)
        return unshifted._replace(centre=unshifted.centre + self.shift)


def _reach(width: Array, shape: Array, depth: float, power: float) -> Array:
    """Give the reach of a normal bulk plus a tail exp(-shape |w|), which a moment slows to exp(-(shape -
    power) |w|).
    """
    decay = np.minimum(shape, np.maximum(shape - power, depth / MOST_MOMENT_REACH))
    return np.asarray(width * np.sqrt(2 * depth) + depth / decay)
