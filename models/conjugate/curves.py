"""Functions of one or two variables, with the boundary at which they pass a threshold.

Both variables, x and y, are on their working scales. A function of one variable reads y alone.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calibrant.models.conjugate.marginals import natural
from calibrant.study.evaluate import evaluate, interpret
from calibrant.study.expression import Call, Name, Node, Number, Text, calls, names, rewrite, substitute
from calibrant.study.functions import Array

_UNIT = np.array([[1.0, 0.0], [0.0, 0.0]])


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
        sums = []
        for j in (0, 1):
            shift = np.maximum(np.maximum(logs[0, j], logs[1, j] + x), -1e300)
            total = signs[0, j] * np.exp(logs[0, j] - shift) + signs[1, j] * np.exp(logs[1, j] + x - shift)
            sums.append((total, np.log(np.abs(total)) + shift))
        (constant, log_constant), (slope, log_slope) = sums
        crosses = np.sign(constant) * np.sign(slope) < 0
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
            logs = np.stack(np.broadcast_arrays(np.log(top), np.log(bottom) + logged))
            shift = np.maximum(logs.max(0), -1e300)
            terms = np.exp(logs[0] - shift) - np.exp(logs[1] - shift)
            return np.sign(terms), np.log(np.abs(terms)) + shift
        terms = top * 2.0**-60 - threshold * 2.0**-60 * bottom
        return np.sign(terms), np.log(np.abs(terms))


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


def make_curve(node: Node, links: dict[str, str]) -> Curve:
    """A smooth expression of the one or two variables in `links`, the last of which is y."""
    # exp(x) or expit(x) of a variable on the whole line is a rate or a probability whose working scale is x.
    inner, seen = node, dict(links)
    for name in (name for name, link in links.items() if link == "identity"):
        for function, link in (("exp", "log"), ("expit", "logit")):
            swap: dict[Node, Node] = {Call(function, (Name(name),)): Name("#inner")}
            renamed = rewrite(inner, swap.get)
            if seen[name] == "identity" and name not in names(renamed):
                inner, seen[name] = substitute(renamed, {"#inner": Name(name)}), link
    if (ratio := _as_ratio(inner, seen)) is None:
        return Formula(node, links)
    return ratio if seen == links else replace(ratio, linear=None)


def _as_ratio(node: Node, links: dict[str, str]) -> Ratio | None:
    places = dict(zip(reversed(links), ((0, 1), (1, 0)), strict=False))

    def leaf(part: Number | Text | Name) -> _Fraction | None:
        if isinstance(part, Name) and links[part.id] != "identity":
            return _Fraction(np.roll(_UNIT, places[part.id], (0, 1)), _UNIT)
        return _Fraction(_UNIT * part.value, _UNIT) if isinstance(part, Number) else None

    # On the working scale a probability is exp(w) / (1 + exp(w)); its denominator cancels from the ratio.
    lifts = [np.array([[1.0, link == "logit"], [0, 1]]) for link in ("", *links.values())[-2:]]

    def lifted(fraction: _Fraction) -> tuple[Array, Array]:
        top, bottom = (lifts[0].T @ table @ lifts[1] for table in (fraction.top, fraction.bottom))
        return (-top, -bottom) if bottom.sum() < 0 else (top, bottom)

    def apply(call: Call, args: list[_Fraction | None]) -> _Fraction | None:
        known = [arg for arg in args if arg]
        result = _combine(call.function, *known) if len(known) == len(args) else None
        return None if result and result.scale and np.min(lifted(result)) < 0 else result

    if (fraction := interpret(node, leaf, apply)) is None:
        return None
    top, bottom = lifted(fraction)
    if (
        not np.isfinite(top + bottom).all()
        or bottom.min() < 0
        or np.linalg.matrix_rank([top.flat, bottom.flat]) < 2
    ):
        return None
    if fraction.scale:
        top, bottom = (top, bottom) if fraction.scale > 0 else (bottom, top)
        return Ratio(top, bottom, abs(fraction.scale), fraction.offset)
    terms = fraction.top / fraction.bottom[0, 0]
    is_linear = not fraction.bottom.ravel()[1:].any() and not terms[1, 1]
    return Ratio(top, bottom, linear=(terms[0, 0], terms[1, 0], terms[0, 1]) if is_linear else None)


@dataclass(frozen=True)
class _Fraction:
    """As `Ratio`, but `top[i, j]` multiplies the natural values, and a `scale` may be negative."""

    top: Array
    bottom: Array
    scale: float = 0
    offset: float = 0

    @property
    def constant(self) -> float | None:
        varies = self.scale or self.top.ravel()[1:].any() or self.bottom.ravel()[1:].any()
        return None if varies else float(self.top[0, 0] / self.bottom[0, 0])

    def times(self, factor: float) -> Self | None:
        if not self.scale:
            return replace(self, top=self.top * factor)
        return replace(self, scale=self.scale * factor, offset=self.offset * factor) if factor else None

    def inverse(self) -> Self:
        return replace(self, top=self.bottom, bottom=self.top)


def _combine(function: str, a: _Fraction, b: _Fraction | None = None) -> _Fraction | None:
    if b is None:
        return _unary(function, a)
    if function == "-":
        return _add(a, negated) if (negated := b.times(-1)) else None
    if function == "+":
        return _add(a, b)
    if function == "/":
        return None if b.scale else _combine("*", a, b.inverse())
    if function != "*":
        return a.inverse() if b.constant == -1 and not a.scale else None
    if a.constant is not None:
        return b.times(a.constant)
    if b.constant is not None:
        return a.times(b.constant)
    return None if a.scale or b.scale else _multiply(a, b)


def _unary(function: str, a: _Fraction) -> _Fraction | None:
    match function:
        case "neg":
            return a.times(-1)
        case "log" | "logit" if not a.scale:
            return _Fraction(a.top, a.bottom - a.top * (function == "logit"), 1)
        case "exp" | "expit" if abs(a.scale) == 1:
            top, bottom = (a.top, a.bottom) if a.scale > 0 else (a.bottom, a.top)
            top = top * np.exp(a.offset)
            return _Fraction(top, bottom + top * (function == "expit"))
    return None


def _add(a: _Fraction, b: _Fraction) -> _Fraction | None:
    if not a.scale and not b.scale:
        left, right, bottom = (
            _product(*pair) for pair in ((a.top, b.bottom), (b.top, a.bottom), (a.bottom, b.bottom))
        )
        return None if left is None or right is None or bottom is None else _Fraction(left + right, bottom)
    if not a.scale:
        a, b = b, a
    if b.constant is not None:
        return replace(a, offset=a.offset + b.constant)
    joined = _multiply(a, b if a.scale == b.scale else b.inverse()) if abs(a.scale) == abs(b.scale) else None
    return joined and replace(joined, scale=a.scale, offset=a.offset + b.offset)


def _multiply(a: _Fraction, b: _Fraction) -> _Fraction | None:
    top, bottom = _product(a.top, b.top), _product(a.bottom, b.bottom)
    return None if top is None or bottom is None else _Fraction(top, bottom)


def _product(a: Array, b: Array) -> Array | None:
    """Of two polynomials; None if it holds a square."""
    product = np.zeros((3, 3))
    for (i, j), term in np.ndenumerate(a):
        product[i : i + 2, j : j + 2] += term * b
    return None if product[2].any() or product[:, 2].any() else product[:2, :2]
