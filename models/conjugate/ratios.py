"""Recognising, by algebra on its tree, an expression of one or two variables that is a `Ratio`.

A bilinear polynomial in u and v is kept as a 2 x 2 table, whose entry [i, j] multiplies u^i v^j. Arithmetic
on quotients of such polynomials, and on their logarithms, is followed from the leaves up. It gives None as
soon as a result leaves that class, and the expression is then treated as a general `Formula`.

For example, with u = p0 and v = p1, the relative risk reduction 1 - p1/p0 is (u - v) / u. Its numerator is
[[0, -1], [1, 0]] and its denominator [[0, 0], [1, 0]].
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...study.language.evaluate import interpret
from ...study.language.expression import Call, Name, Node, Number, Text, names, rewrite, substitute
from ...study.language.functions import Array
from .curves import Curve, Formula, Ratio

_ONE = np.array([[1.0, 0.0], [0.0, 0.0]])
_U = np.array([[0.0, 0.0], [1.0, 0.0]])
_V = np.array([[0.0, 1.0], [0.0, 0.0]])
# For a probability p = e / (1 + e), where e = exp(w): (1 + e) (c0 + c1 p) = c0 + (c0 + c1) e.
_PROBABILITY_TO_ODDS = np.array([[1.0, 1.0], [0.0, 1.0]])


@dataclass(frozen=True)
class _Fraction:
    """The value `top / bottom` or, if `scale` is not 0, `scale * log(top / bottom) + offset`.

    Unlike those of a `Ratio`, the tables multiply natural values, and `scale` may be negative.
    """

    top: Array
    bottom: Array
    scale: float = 0
    offset: float = 0

    @property
    def is_logarithm(self) -> bool:
        return self.scale != 0

    @property
    def constant(self) -> float | None:
        """The value, if it reads neither variable."""
        if self.is_logarithm or not (_is_constant(self.top) and _is_constant(self.bottom)):
            return None
        return float(self.top[0, 0] / self.bottom[0, 0])

    def times(self, factor: float) -> Self | None:
        if not self.is_logarithm:
            return replace(self, top=self.top * factor)
        if factor == 0:
            return None
        return replace(self, scale=self.scale * factor, offset=self.offset * factor)

    def inverted(self) -> Self:
        """Swap the numerator and the denominator."""
        return replace(self, top=self.bottom, bottom=self.top)


def make_curve(node: Node, links: dict[str, str]) -> Curve:
    """Classify a smooth expression of the one or two variables in `links`, the last of which is y."""
    inner, inner_links = _absorb_links(node, links)
    ratio = _as_ratio(inner, inner_links)
    if ratio is None:
        return Formula(node, links)
    # Being linear in exp(x) is not being linear in x.
    return ratio if inner_links == links else replace(ratio, linear=None)


def _absorb_links(node: Node, links: dict[str, str]) -> tuple[Node, dict[str, str]]:
    """Treat a real x that is read only as exp(x) or expit(x) as the working scale of that value."""
    links = dict(links)
    for name in links:
        for function, link in (("exp", "log"), ("expit", "logit")):
            replacement: dict[Node, Node] = {Call(function, (Name(name),)): Name("#inner")}
            replaced = rewrite(node, replacement.get)
            if links[name] == "identity" and name not in names(replaced):
                node = substitute(replaced, {"#inner": Name(name)})
                links[name] = link
    return node, links


def _as_ratio(node: Node, links: dict[str, str]) -> Ratio | None:
    """Give the expression as a `Ratio`, if it is one that is not constant and has no pole."""
    fraction = _as_fraction(node, links)
    if fraction is None:
        return None
    top, bottom = _on_working_scale(fraction, links)
    may_have_pole = bottom.min() < 0
    if not np.isfinite(top + bottom).all() or may_have_pole:
        return None
    are_proportional = np.linalg.matrix_rank([top.flat, bottom.flat]) < 2
    if are_proportional:
        return None
    if fraction.scale > 0:
        return Ratio(top, bottom, fraction.scale, fraction.offset)
    if fraction.scale < 0:
        return Ratio(bottom, top, -fraction.scale, fraction.offset)
    terms = fraction.top / fraction.bottom[0, 0]
    if _is_constant(fraction.bottom) and terms[1, 1] == 0:
        return Ratio(top, bottom, linear=(terms[0, 0], terms[1, 0], terms[0, 1]))
    return Ratio(top, bottom)


def _as_fraction(node: Node, links: dict[str, str]) -> _Fraction | None:
    """Follow the tree from its leaves. The last variable is v, and any other is u."""
    polynomial_of = dict(zip(reversed(links), (_V, _U), strict=False))

    def leaf(part: Number | Text | Name) -> _Fraction | None:
        if isinstance(part, Number):
            return _Fraction(_ONE * part.value, _ONE)
        if isinstance(part, Name) and links[part.id] != "identity":
            return _Fraction(polynomial_of[part.id], _ONE)
        return None

    def apply(call: Call, args: list[_Fraction | None]) -> _Fraction | None:
        operands = [arg for arg in args if arg is not None]
        if len(operands) < len(args):
            return None
        result = _unary(call.function, *operands) if len(args) == 1 else _binary(call.function, *operands)
        if result and result.is_logarithm and np.min(_on_working_scale(result, links)) < 0:
            return None  # the logarithm of something that may be negative
        return result

    return interpret(node, leaf, apply)


def _on_working_scale(fraction: _Fraction, links: dict[str, str]) -> tuple[Array, Array]:
    """Give the tables that multiply exp(i x + j y), signed so that the denominator's sum is not negative.

    A rate is exp(w) already. For a probability both tables are multiplied by 1 + exp(w), which cancels.
    """
    *of_others, of_v = (_PROBABILITY_TO_ODDS if link == "logit" else np.eye(2) for link in links.values())
    of_u = of_others[0] if of_others else np.eye(2)
    top, bottom = of_u.T @ fraction.top @ of_v, of_u.T @ fraction.bottom @ of_v
    return (-top, -bottom) if bottom.sum() < 0 else (top, bottom)


def _unary(function: str, a: _Fraction) -> _Fraction | None:
    """Apply a function of one argument, by these identities:

    logit(T / B) = log(T / (B - T)),  exp(log(T / B) + c) = e^c T / B,  expit(log(T / B)) = T / (B + T).
    """
    match function:
        case "neg":
            return a.times(-1)
        case "log" if not a.is_logarithm:
            return _Fraction(a.top, a.bottom, scale=1)
        case "logit" if not a.is_logarithm:
            return _Fraction(a.top, a.bottom - a.top, scale=1)
        case "exp" | "expit" if abs(a.scale) == 1:
            argument = a if a.scale > 0 else a.inverted()
            top = argument.top * np.exp(a.offset)
            return _Fraction(top, argument.bottom if function == "exp" else argument.bottom + top)
    return None


def _binary(function: str, a: _Fraction, b: _Fraction) -> _Fraction | None:
    match function:
        case "+":
            return _add(a, b)
        case "-":
            negated = b.times(-1)
            return None if negated is None else _add(a, negated)
        case "*":
            return _multiply(a, b)
        case "/" if not b.is_logarithm:
            return _multiply(a, b.inverted())
        case "**" if b.constant == -1 and not a.is_logarithm:
            return a.inverted()
    return None


def _add(a: _Fraction, b: _Fraction) -> _Fraction | None:
    """Use T/B + T'/B' = (T B' + T' B) / (B B'), and k log(r) +- k log(r') = k log(r r'^(+-1))."""
    if not a.is_logarithm and not b.is_logarithm:
        first, second = _polynomial_product(a.top, b.bottom), _polynomial_product(b.top, a.bottom)
        bottom = _polynomial_product(a.bottom, b.bottom)
        if first is None or second is None or bottom is None:
            return None
        return _Fraction(first + second, bottom)
    logarithm, other = (a, b) if a.is_logarithm else (b, a)
    if other.constant is not None:
        return replace(logarithm, offset=logarithm.offset + other.constant)
    if abs(logarithm.scale) != abs(other.scale):
        return None
    argument = _quotient_product(logarithm, other if logarithm.scale == other.scale else other.inverted())
    if argument is None:
        return None
    return replace(argument, scale=logarithm.scale, offset=logarithm.offset + other.offset)


def _multiply(a: _Fraction, b: _Fraction) -> _Fraction | None:
    """Multiply two quotients, or anything by a constant."""
    if a.constant is not None:
        return b.times(a.constant)
    if b.constant is not None:
        return a.times(b.constant)
    if a.is_logarithm or b.is_logarithm:
        return None
    return _quotient_product(a, b)


def _quotient_product(a: _Fraction, b: _Fraction) -> _Fraction | None:
    """Give (T T') / (B B'), whatever the scales and offsets."""
    top, bottom = _polynomial_product(a.top, b.top), _polynomial_product(a.bottom, b.bottom)
    return None if top is None or bottom is None else _Fraction(top, bottom)


def _polynomial_product(a: Array, b: Array) -> Array | None:
    """Multiply two bilinear polynomials by convolving their tables. Give None if u^2 or v^2 appears."""
    product = np.zeros((3, 3))
    for (i, j), term in np.ndenumerate(a):
        product[i : i + 2, j : j + 2] += term * b
    has_square = product[2].any() or product[:, 2].any()
    return None if has_square else product[:2, :2]


def _is_constant(polynomial: Array) -> bool:
    return not polynomial.ravel()[1:].any()
