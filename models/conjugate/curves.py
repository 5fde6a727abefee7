"""Functions g(x, y) of one or two variables, with the boundary y*(x) at which they pass a threshold c.

If g rises with y, then P(g < c | x) = P(y < y*(x)); if it falls, the complement. Both variables are on their
working scales. A function of one variable reads y alone.
"""

from dataclasses import dataclass

import numpy as np

from ...study.language.evaluate import evaluate
from ...study.language.expression import Node, Number, calls
from ...study.language.functions import Array
from .families import natural

# Multiplying by a power of 2 is exact. This one stops a threshold near the largest float from overflowing.
_SHRINK = 2.0**-60
# These narrow a bracket to a millionth of its width, and linear interpolation then about squares that error.
BISECTIONS = 20
# Where between its bounds y is tried, to tell a curve's direction. They are empirical: most lie high, since
# the lower tail of a rate is long and flat on the log scale. `test_a_difference_in_survival` guards them.
_TRIAL_POSITIONS = (0.1, 0.5, 0.7, 0.9, 0.99)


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
        """Evaluate the function, with the largest exponent taken out of each sum so that none overflows."""
        exponents = {(0, 0): np.zeros(1), (1, 0): x, (0, 1): y, (1, 1): x + y}

        def largest_exponent(table: Array) -> Array:
            largest = np.full(1, -np.inf)
            for entry, exponent in exponents.items():
                if table[entry]:
                    largest = np.maximum(largest, exponent)
            return largest

        def shifted_sum(table: Array, shift: Array) -> Array:
            return np.asarray(sum(table[ij] * np.exp(exponents[ij] - shift) for ij in exponents if table[ij]))

        bottom_shift = largest_exponent(self.bottom)
        bottom = shifted_sum(self.bottom, bottom_shift)
        if not self.scale:
            return np.asarray(shifted_sum(self.top, bottom_shift) / bottom)
        top_shift = largest_exponent(self.top)
        log_ratio = np.log(shifted_sum(self.top, top_shift) / bottom) + top_shift - bottom_shift
        return np.asarray(self.scale * log_ratio + self.offset)

    def boundary(self, x: Array, threshold: Array) -> tuple[Array, Array]:
        """Give the y at which the function passes `threshold`, and whether it is lower below that y.

        Let r be the value of top / bottom at the threshold, and D = top - r * bottom. As `bottom` is
        positive, the function is under the threshold exactly where

            (D[0, 0] + D[1, 0] exp(x)) + (D[0, 1] + D[1, 1] exp(x)) exp(y) = intercept + slope * exp(y) < 0.

        If the two differ in sign, y* = log |intercept| - log |slope|. Otherwise one answer holds for every y,
        and y* = -inf. `threshold` has one value, and `x` any number of them, for each row.
        """
        signs, logs = (part[..., None] for part in self._difference(threshold))
        intercept_sign, log_intercept = _signed_sum(signs[0, 0], logs[0, 0], signs[1, 0], logs[1, 0] + x)
        slope_sign, log_slope = _signed_sum(signs[0, 1], logs[0, 1], signs[1, 1], logs[1, 1] + x)
        crosses = intercept_sign * slope_sign < 0
        sign_at_large_y = np.where(slope_sign == 0, intercept_sign, slope_sign)
        return np.where(crosses, log_intercept - log_slope, -np.inf), sign_at_large_y > 0

    def kinks(self, threshold: Array) -> Array:
        """Give, for each row, the x at which the intercept of `boundary` is 0 and that at which its slope is.

        There y* runs off to infinity, and P(g < c | x) has a kink. Each is log(-D[0, j] / D[1, j]), or else
        -inf.
        """
        signs, logs = self._difference(threshold)
        return np.where(signs[0] * signs[1] < 0, logs[0] - logs[1], -np.inf).T

    def _difference(self, threshold: Array) -> tuple[Array, Array]:
        """Give the signs and log sizes of a positive multiple of D in `boundary`, as `(i, j, row)`."""
        top, bottom = self.top[..., None], self.bottom[..., None]
        if self.scale:
            log_ratio = (threshold - self.offset) / self.scale
            return _signed_sum(1, np.log(top), -1, np.log(bottom) + log_ratio)
        difference = top * _SHRINK - threshold * _SHRINK * bottom
        return np.sign(difference), np.log(np.abs(difference))


def _signed_sum(
    sign: Array | int, log: Array, other_sign: Array | int, other_log: Array
) -> tuple[Array, Array]:
    """Give the sign and log size of `sign * exp(log) + other_sign * exp(other_log)`, without overflow."""
    shift = np.maximum(np.maximum(log, other_log), -1e300)  # finite even if both numbers are 0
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
        """Give what `Ratio.boundary` does, by bisection between `low` and `high` and one step of false
        position.

        A search that ends at either limit found no crossing, and gives an infinite boundary on that side.
        """
        rising = self.rises(x, low, high)
        y = np.broadcast_to((low + high) / 2, x.shape)
        step = np.where(rising, high - low, low - high) / 4
        for _ in range(BISECTIONS):
            y = y + step * np.sign(threshold[:, None] - self.value(x, y))
            step = step / 2

        half_bracket = 2 * step
        before = self.value(x, y - half_bracket) - threshold[:, None]
        after = self.value(x, y + half_bracket) - threshold[:, None]
        y = y + half_bracket * np.nan_to_num((before + after) / (before - after)).clip(-1, 1)

        twice_from_middle = 2 * y - low - high
        at_limit = np.abs(twice_from_middle) > (high - low) * (1 - 2.0 ** (1 - BISECTIONS))
        return np.where(at_limit, np.copysign(np.inf, twice_from_middle), y), rising

    def kinks(self, threshold: Array) -> Array:
        return np.empty((len(threshold), 0))

    def rises(self, x: Array, low: Array, high: Array) -> Array:
        """Whether it rises with y, in most steps from `low` to `high`: a tail may be flat."""
        values = [self.value(x, low + (high - low) * share) for share in _TRIAL_POSITIONS]
        return np.asarray(np.nansum(np.sign(np.diff(values, axis=0)), axis=0) > 0)

    def has_pole(self) -> bool:
        """Say whether it divides by something that changes sign, and so has no mean.

        Each divisor is tried on a grid that is 0.2 apart near 0 and reaches 2e8 on the working scale.
        """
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
