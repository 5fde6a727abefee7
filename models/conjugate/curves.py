"""Functions of one or two variables, with the boundary at which they pass a threshold.

Both variables, x and y, are on their working scales. A function of one variable reads y alone.
"""

from dataclasses import dataclass

import numpy as np

from calibrant.models.conjugate.families import natural
from calibrant.study.evaluate import evaluate
from calibrant.study.expression import Node, Number, calls
from calibrant.study.functions import Array


@dataclass(frozen=True)
class Ratio:
    """`top / bottom`, or with a `scale` above 0, `scale * log(top / bottom) + offset`.

    `top[i, j]` multiplies `exp(i*x + j*y)`, and `bottom` has no negative term. Differences, ratios, odds
    ratios and their logarithms all take this form, whose boundary is known exactly however far into a tail.
    `linear` holds the constant and the coefficients, if the function is linear on the natural scale.
    """

    top: Array
    bottom: Array
    scale: float = 0
    offset: float = 0
    linear: tuple[float, float, float] | None = None

    def value(self, x: Array, y: Array) -> Array:
        powers = {(0, 0): np.zeros(1), (1, 0): x, (0, 1): y, (1, 1): x + y}

        def largest(table: Array) -> Array:
            found = np.full(1, -np.inf)
            for power in (power for at, power in powers.items() if table[at]):
                found = np.maximum(found, power)
            return found

        def total(table: Array, shift: Array) -> Array:
            return np.asarray(sum(table[at] * np.exp(powers[at] - shift) for at in powers if table[at]))

        below = largest(self.bottom)
        above = largest(self.top) if self.scale else below
        ratio = total(self.top, above) / total(self.bottom, below)
        return self.scale * (np.log(ratio) + above - below) + self.offset if self.scale else ratio

    def boundary(self, x: Array, threshold: Array) -> tuple[Array, Array]:
        """The y at which the function passes `threshold`, and whether it is lower below that y.

        `threshold` has one value, and `x` any number of them, for each row.
        """
        signs, logs = (part[..., None] for part in self._difference(threshold))
        # Given x, the difference is `constant + slope * exp(y)`.
        (constant, log_constant), (slope, log_slope) = (
            _signed_sum(signs[0, j], logs[0, j], signs[1, j], logs[1, j] + x) for j in (0, 1)
        )
        crosses = constant * slope < 0
        return np.where(crosses, log_constant - log_slope, -np.inf), np.where(slope == 0, constant, slope) > 0

    def kinks(self, threshold: Array) -> Array:
        """For each row, the values of x at which the boundary leaves the support of y, or else -inf."""
        signs, logs = self._difference(threshold)
        return np.where(signs[0] * signs[1] < 0, logs[0] - logs[1], -np.inf).T

    def _difference(self, threshold: Array) -> tuple[Array, Array]:
        """The signs and logarithms of `top - ratio * bottom` at the threshold's ratio, as `(i, j, row)`."""
        top, bottom = self.top[..., None], self.bottom[..., None]
        if self.scale:
            logged = (threshold - self.offset) / self.scale
            return _signed_sum(1, np.log(top), -1, np.log(bottom) + logged)
        terms = (
            top * 2.0**-60 - threshold * 2.0**-60 * bottom
        )  # scaled, since the threshold may be the largest float
        return np.sign(terms), np.log(np.abs(terms))


def _signed_sum(
    sign: Array | int, log: Array, other_sign: Array | int, other_log: Array
) -> tuple[Array, Array]:
    """The sum of two numbers that are each given, as it is, by a sign and the logarithm of the size."""
    shift = np.maximum(np.maximum(log, other_log), -1e300)
    total = sign * np.exp(log - shift) + other_sign * np.exp(other_log - shift)
    return np.sign(total), np.log(np.abs(total)) + shift


@dataclass(frozen=True)
class Formula:
    """Any other smooth expression. It has a boundary only in the rows where it is found to be monotone."""

    node: Node
    links: dict[str, str]

    def value(self, x: Array, y: Array) -> Array:
        return self._evaluate(self.node, x, y)

    def boundary(self, x: Array, threshold: Array, low: Array, high: Array) -> tuple[Array, Array]:
        """As `Ratio.boundary`, by bisection for y between `low` and `high`."""
        quarter, rising = (high - low) / 4, self.rises(x, low, high)
        y, step = np.broadcast_to((low + high) / 2, x.shape), np.where(rising, quarter, -quarter)
        for _ in range(20):
            y, step = y + step * np.sign(threshold[:, None] - self.value(x, y)), step / 2
        before, after = (self.value(x, y + shift * step) - threshold[:, None] for shift in (-2, 2))
        y = y + 2 * step * np.nan_to_num((before + after) / (before - after)).clip(-1, 1)
        beyond = np.abs(2 * y - low - high) > (high - low) * (1 - 2.0**-19)
        return np.where(beyond, (2 * y - low - high) * np.inf, y), rising

    def kinks(self, threshold: Array) -> Array:
        return np.empty((len(threshold), 0))

    def rises(self, x: Array, low: Array, high: Array) -> Array:
        """Whether it rises with y, in most steps from `low` to `high`: a tail may be flat."""
        values = [self.value(x, low + (high - low) * share) for share in (0.1, 0.5, 0.7, 0.9, 0.99)]
        return np.asarray(np.nansum(np.sign(np.diff(values, axis=0)), axis=0) > 0)

    def has_pole(self) -> bool:
        """Whether it divides by something that changes sign, and so has no mean."""
        line = np.sinh(np.linspace(-20, 20, 201))
        divisors = [call.args[1] for call in calls(self.node, "/")] + [
            call.args[0]
            for call in calls(self.node, "**")
            if isinstance(call.args[1], Number) and call.args[1].value <= -1
        ]
        grids = (self._evaluate(divisor, line[:, None], line) for divisor in divisors)
        return any((grid < 0).any() and (grid > 0).any() for grid in grids)

    def _evaluate(self, node: Node, x: Array, y: Array) -> Array:
        pairs = zip(self.links.items(), (x, y)[-len(self.links) :], strict=True)
        value = evaluate(node, {name: natural(link, w)[None] for (name, link), w in pairs})
        return np.broadcast_to(value[0], np.broadcast_shapes(x.shape, y.shape))


type Curve = Ratio | Formula
