"""Which smooth expressions of one or two variables are a `Ratio`, told by algebra on their trees."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calibrant.models.conjugate.curves import Curve, Formula, Ratio
from calibrant.study.evaluate import interpret
from calibrant.study.expression import Call, Name, Node, Number, Text, names, rewrite, substitute
from calibrant.study.functions import Array

_UNIT = np.array([[1.0, 0.0], [0.0, 0.0]])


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
    if not np.isfinite(top + bottom).all() or bottom.min() < 0:
        return None
    if np.linalg.matrix_rank([top.flat, bottom.flat]) < 2:  # a constant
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
