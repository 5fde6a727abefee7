"""The values that a line of a model can take, found from the ranges of its priors by interval arithmetic.

A range may be wider than the truth, and is never narrower. It decides the scale of a Wald interval, and
whether `z(...)` has a meaning.
"""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from .errors import mistake
from .language.correlation import pair_count
from .language.distributions import RANDOM, components, support
from .language.evaluate import evaluate
from .language.expression import COMPARISONS, Call, Name, Node, calls, is_call, names
from .language.functions import FUNCTIONS, Array
from .language.shapes import Scope


class Range(NamedTuple):
    """The least and the greatest value of a number, or of each element of a vector."""

    low: Array
    high: Array

    @classmethod
    def between(cls, low: float, high: float) -> "Range":
        return cls(np.array([low], float), np.array([high], float))

    @property
    def is_positive(self) -> Array:
        return np.asarray(self.low >= 0)

    @property
    def is_proportion(self) -> Array:
        return np.asarray((self.low >= 0) & (self.high <= 1))


UNBOUNDED = Range.between(-np.inf, np.inf)
_CONDITIONS = (*COMPARISONS, "and", "or", "not", "missing")
# The functions that rise with each of their arguments.
_INCREASING = {"+", "exp", "log", "sqrt", "expit", "logit", "floor", "minimum", "maximum"}
_INCREASING |= {"normal_cdf", "normal_quantile"}
_AVERAGES = ("mean", "min", "max", "quantile")  # over participants: each lies among the values it summarises


def _limits_of(prior: Call) -> tuple[list[Node], list[Node]]:
    """Return the expressions that bound a prior, other than a mixture, from below and from above."""
    lower, upper = [prior.keyword("lower")], [prior.keyword("upper")]
    if prior.function == "uniform":
        lower.append(prior.args[0])
        upper.append(prior.args[1])
    return list(filter(None, lower)), list(filter(None, upper))


def prior_range(prior: Call, value_of: Callable[[Node], Array | None]) -> Range:
    """Return the ends of a prior's support. `value_of` gives each limit, or None if it is not known."""
    if prior.function == "mixture":
        return _union([prior_range(part, value_of) for part in components(prior)])
    low, high = Range.between(*support(prior).ends)
    lower, upper = _limits_of(prior)
    for limit in map(value_of, lower):
        low = low if limit is None else np.maximum(low, limit)
    for limit in map(value_of, upper):
        high = high if limit is None else np.minimum(high, limit)
    return Range(low, high)


def line_range(name: str, lines: Mapping[str, Node], scope: Scope) -> Range:
    """Return the range of one of a model's `lines`. Data, and values that vary by trial, are unbounded."""
    with np.errstate(all="ignore"):
        return _Ranges(lines, scope).of(Name(name))


def check_testable(name: str, lines: Mapping[str, Node], scope: Scope) -> None:
    """Refuse a test against 0 of a line that cannot be on both sides of 0."""
    if name not in scope.broken and not scope.broken & lines.keys():
        refuse_one_sign(name, line_range(name, lines, scope))


def check_testable_definition(name: str, definition: Node, scope: Scope) -> None:
    """Refuse a test against 0 of an estimand whose definition makes it a ratio, which is 1 with no effect.

    A definition that divides by the mean under a treatment compares arms, and its means are taken for risks.
    Any other mean may have either sign.
    """
    divisors = [quotient.args[1] for quotient in calls(definition, "/")]
    compares_arms = any(mean.without("given", "over").keywords for x in divisors for mean in calls(x, "E"))
    with np.errstate(all="ignore"):
        means = Range.between(0, 1) if compares_arms else UNBOUNDED
        refuse_one_sign(name, _Ranges({}, scope, means).of(definition))


def refuse_one_sign(name: str, values: Range) -> None:
    """Refuse `z(name)` if an element of `name` varies, but only on one side of 0."""
    low, high = values
    if (((low >= 0) | (high <= 0)) & (low < high)).any():
        hint = f"test something that can have either sign, such as the log of `{name}` or a difference"
        raise mistake(f"`z({name})` is a test against 0, but `{name}` has only one sign", hint)


class _Ranges:
    """The ranges of expressions in one model. `means` is the range of each `E(...)`."""

    def __init__(self, lines: Mapping[str, Node], scope: Scope, means: Range = UNBOUNDED) -> None:
        self._scope, self._means = scope, means
        self._lines = {
            name: line
            for name, line in lines.items()
            if not (is_call(line, *RANDOM) and (name in scope.columns or line.keyword("observed")))
        }
        self._known: dict[str, Range] = {}

    def of(self, node: Node) -> Range:
        constant = self._constant(node)
        if constant is not None:
            return Range(constant, constant)
        if isinstance(node, Name) and node.id in self._lines:
            if node.id not in self._known:
                self._known[node.id] = self.of(self._lines[node.id])
            return self._known[node.id]
        if not isinstance(node, Call):
            shape = self._scope.names.get(node.id) if isinstance(node, Name) else None
            return Range(*(np.repeat(end, shape.size if shape and shape.size else 1) for end in UNBOUNDED))
        low, high = self._of_call(node)
        return Range(np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high))

    def _constant(self, node: Node) -> Array | None:
        """Return the value of an expression that is the same in every trial, and otherwise None."""
        if isinstance(node, Name) and node.id in self._lines:
            return self._constant(self._lines[node.id])
        if names(node) & self._lines.keys() or not self._scope.is_constant(node):
            return None
        return evaluate(node, self._scope.constants).ravel()

    def _of_call(self, call: Call) -> Range:
        function = call.function
        if function == "lkj":
            pairs = pair_count(round(self.of(call.args[1]).low.item()))
            return Range(np.full(pairs, -1.0), np.full(pairs, 1.0))
        if function in RANDOM:
            size = call.keyword("size")
            shapes = [self.of(arg).low.shape for arg in call.args if function != "mixture"]
            shapes += [(int(self.of(size).low.item()),)] if size else []
            ends = prior_range(call, self._constant)
            return Range(*(end + np.zeros(np.broadcast_shapes(*shapes)) for end in ends))
        if function == "E":
            return self._means
        if function in ("any", "all"):
            return Range.between(0, 1)
        if function == "count":
            return Range.between(0, np.inf)
        args = [self.of(arg) for arg in call.args]
        if function in _CONDITIONS or function == "shares":
            shape = np.broadcast_shapes(*(arg.low.shape for arg in args))
            return Range(np.zeros(shape), np.ones(shape))
        if function in _INCREASING:
            apply = FUNCTIONS[function].numpy
            return Range(apply(*(arg.low for arg in args)), apply(*(arg.high for arg in args)))
        match function, args:
            case "neg", [only]:
                return Range(-only.high, -only.low)
            case "-", [left, right]:
                return Range(left.low - right.high, left.high - right.low)
            case "*", [left, right]:
                return _product(left, right)
            case "/", [left, right]:
                return Range.between(0, 1) if self._is_share(*call.args) else _product(left, _inverse(right))
            case "**", [base, exponent]:
                return _power(base, exponent)
            case "abs", [only]:
                return _magnitude(only)
            case "where", [test, *branches]:
                return Range(*(end + np.zeros(test.low.shape) for end in _union(branches)))
            case "list", _:
                return Range(*(np.concatenate(ends) for ends in zip(*map(_overall, args), strict=True)))
            case "index", [vector, _]:
                return self._element(vector, call.args[1])
            case "smallest" | "largest", [vector]:
                return _overall(vector)
            case "total" | "cumulative", [vector]:
                return Range(*(FUNCTIONS[function].numpy(end) for end in np.broadcast_arrays(*vector)))
            case "sum", [terms]:
                return _product(terms, Range.between(0, np.inf))
        return args[0] if function in _AVERAGES else UNBOUNDED

    def _element(self, vector: Range, position: Node) -> Range:
        known = self._constant(position)
        if known is None:
            return Range(*(np.full(self.of(position).low.shape, end) for end in _overall(vector)))
        return Range(*(end if len(end) == 1 else end[np.rint(known).astype(int)] for end in vector))

    def _is_share(self, part: Node, whole: Node) -> bool:
        """Whether a ratio is a/(a + b) or v/total(v), with no term below 0, and so lies between 0 and 1."""
        if not is_call(whole, "+", "total") or not all(self.of(arg).is_positive.all() for arg in whole.args):
            return False
        is_element = whole.function == "total" and is_call(part, "index") and part.args[0] in whole.args
        return part in whole.args or is_element


def _union(ranges: list[Range]) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return Range(reduce(np.fmin, lows), reduce(np.fmax, highs))


def _overall(vector: Range) -> Range:
    """Return one range that holds every element."""
    return Range.between(vector.low.min(), vector.high.max())


def _product(left: Range, right: Range) -> Range:
    """Return the range of the four products of the ends. An infinite end is never reached, so 0*inf is 0."""
    corners = [np.where((a == 0) | (b == 0), 0.0, a * b) for a in left for b in right]
    return _union([Range(corner, corner) for corner in corners])


def _inverse(values: Range) -> Range:
    """Return the range of 1/x, which is unbounded if x takes both signs."""
    has_one_sign = (values.low >= 0) | (values.high <= 0)
    low = np.where(has_one_sign & (values.high != 0), 1 / values.high, -np.inf)
    return Range(low, np.where(has_one_sign & (values.low != 0), 1 / values.low, np.inf))


def _magnitude(values: Range) -> Range:
    return Range(np.maximum(np.maximum(values.low, -values.high), 0), np.maximum(-values.low, values.high))


def _power(base: Range, exponent: Range) -> Range:
    """Return the range of exp(exponent * log|base|), where the base is positive or the exponent even."""
    is_even = (exponent.low == exponent.high) & (exponent.low % 2 == 0)
    logs = _product(Range(*np.log(np.broadcast_arrays(*_magnitude(base)))), exponent)
    high = np.exp(logs.high)
    return Range(np.where(base.is_positive | is_even, np.exp(logs.low), -high), high)
