"""Evaluating a line of `parameters` or `generate`, draws included."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...study.errors import mistake
from ...study.language.distributions import DISTRIBUTIONS, RANDOM, Distribution, components, support
from ...study.language.evaluate import evaluate
from ...study.language.expression import Call, Name, Node, calls, chain, unchained
from ...study.language.functions import Array
from .accrual import accrue
from .adaptive import allocation_ratio
from .allocation import allocate
from .streams import Noise, Shape


def draw_line(
    name: str,
    line: Node,
    values: Mapping[str, Array],
    noise: Noise,
    count: int,
    n: int,
    mask: Array | None = None,
) -> Array:
    """Return a line's value for `count` trials of `n` participants; `n` is 1 for a parameter.

    Summaries such as `mean` run over those whom `mask` marks: by default, all.
    """
    mask = np.ones((1, n, 1), bool) if mask is None else mask
    return _Line(name, values, noise, count, n, mask).value(line, clean=_can_tie(line))


def _can_tie(line: Node) -> bool:
    """Whether a later comparison could find the line's value tied, as an unrounded draw never is."""
    is_continuous = any(not support(call).discrete for call in calls(line, *DISTRIBUTIONS))
    return not is_continuous or bool(calls(line, "floor", "//"))


@dataclass
class _Line:
    """One line being evaluated. Each draw in it has a stream of its own, numbered in the order met."""

    name: str
    values: Mapping[str, Array]
    noise: Noise
    count: int
    n: int
    mask: Array
    draws: int = 0

    def value(self, node: Node, clean: bool = False) -> Array:
        return evaluate(node, self.values, self.mask, self.drawn, clean)

    def drawn(self, call: Call) -> Array | None:
        """Return the value of a draw or a chain of comparisons, and None for any other call."""
        if call.chained:
            return self.compared(call)
        if call.function not in RANDOM:
            return None
        key = f"{self.name}.{self.draws}"
        self.draws += 1
        if call.function == "accrue":
            return accrue(call, self.value, self.noise, key, (self.count, self.n, 1))
        if call.function != "allocate":
            return _draw(call, self.value, self.noise, key, (self.count, self.n, 1))
        block, strata = call.keyword("block"), call.keyword("strata")
        if np.isnan(allocation_ratio(call, self.values, 1)).any():
            hint = "it must be whole numbers of 0 or more, not all 0, whose sum divides any `block`"
            raise mistake("the allocation ratio is not valid", hint)
        ratio = [round(self.value(arg).item()) for arg in call.args]
        size = round(self.value(block).item()) if block else None
        return allocate(
            self.noise, key, self.count, self.n, ratio, size, self.value(strata) if strata else None
        )

    def compared(self, comparisons: Call) -> Array:
        """Return the value of `a < b < c`, in which `b` is drawn once."""
        operands, operators = unchained(comparisons)
        values = {
            f"operand {place}": self.value(operand, clean=True) for place, operand in enumerate(operands)
        }
        return evaluate(chain([Name(name) for name in values], operators), values)


def _draw(call: Call, value: Callable[[Node], Array], noise: Noise, key: str, shape: Shape) -> Array:
    """Draw from one distribution, whose arguments `value` evaluates, on the stream named `key`."""
    size = call.keyword("size")
    if size:
        shape = (*shape[:2], round(value(size).item()))
    if call.function == "mixture":
        return _mixed(call, value, noise, key, shape)

    distribution = DISTRIBUTIONS[call.function]
    parameters = [value(arg) for arg in call.args]
    distribution.check(call.function, *parameters)
    limits = {side: value(limit) for side in ("lower", "upper") if (limit := call.keyword(side))}
    domains = distribution.parameters.values()
    elementwise = [x for x, domain in zip(parameters, domains, strict=True) if not domain.vector]
    lengths = [argument.shape[-1] for argument in (*elementwise, *limits.values())]
    if distribution.length:
        lengths.append(distribution.length(*parameters))
    shape = (*shape[:2], max([shape[2], *lengths]))
    if limits:
        u = noise.uniform(key, shape)
        return _truncated(distribution, parameters, limits.get("lower"), limits.get("upper"), u)
    return noise.draw(key, shape, distribution, parameters)


def _mixed(call: Call, value: Callable[[Node], Array], noise: Noise, key: str, shape: Shape) -> Array:
    """Draw from a finite mixture: draw every component, and keep the one that a categorical draw picks.

    If any component is a vector, the others are drawn for each of its elements too.
    """
    by_stream = {f"{key}.{i}": part for i, part in enumerate(components(call))}
    parts = [_draw(part, value, noise, stream, shape) for stream, part in by_stream.items()]
    shape = (*shape[:2], max(part.shape[-1] for part in parts))
    parts = [
        drawn if drawn.shape[-1] == shape[-1] else _draw(part, value, noise, stream, shape)
        for drawn, (stream, part) in zip(parts, by_stream.items(), strict=True)
    ]
    weights = value(call.args[0])
    DISTRIBUTIONS["categorical"].check("mixture", weights)
    chosen = noise.draw(key, shape, DISTRIBUTIONS["categorical"], [weights])
    return np.select([chosen == i for i in range(len(parts))], parts)


def _truncated(
    distribution: Distribution, parameters: list[Array], lower: Array | None, upper: Array | None, u: Array
) -> Array:
    """Draw from a distribution truncated to [lower, upper], by inverting its distribution function F.

    With a just below `lower` and b = `upper`, the draw is F^-1(F(a) + u (F(b) - F(a))). Where F(a) > 1/2, the
    same formula is applied to the survival function 1 - F, which keeps its precision in the upper tail.
    """
    frozen = distribution.frozen(*parameters)
    is_discrete = distribution.support.discrete
    low = -np.inf if lower is None else lower
    high = np.inf if upper is None else upper
    below = np.ceil(low) - 1 if is_discrete else low

    in_upper_tail = frozen.cdf(below) > 0.5
    start = np.where(in_upper_tail, frozen.sf(below), frozen.cdf(below))
    end = np.where(in_upper_tail, frozen.sf(high), frozen.cdf(high))
    level = start + u * (end - start)
    drawn = frozen.ppf(level)
    if in_upper_tail.any():
        if is_discrete:
            from_survival = _count_above(frozen, np.where(in_upper_tail, level, 1), below)
        else:
            from_survival = frozen.isf(level)
        drawn = np.where(in_upper_tail, from_survival, drawn)

    is_point_mass = np.isnan(start)  # as with an SD of 0, which SciPy does not take
    if is_point_mass.any():
        drawn = np.where(is_point_mass, distribution.quantile(u, *parameters), drawn)
    has_mass = np.where(is_point_mass, (low <= drawn) & (drawn <= high), (start != end) & (low <= high))
    if not has_mass.all():
        raise mistake("nothing lies between `lower` and `upper`", "widen the limits")
    return np.asarray(drawn)


def _count_above(frozen: Any, level: Array, below: Array | float) -> Array:
    """Return the least count k above `below` with P(X > k) <= `level`, by doubling and then bisection.

    SciPy's own search works with 1 - level, which rounds to 1 far in the upper tail.
    """
    count, step = np.broadcast_to(np.maximum(below, -1), level.shape), 1.0
    while (frozen.sf(count + step) > level).any():
        step *= 2
    while step > 1:
        step /= 2
        count = np.where(frozen.sf(count + step) > level, count + step, count)
    return np.asarray(count + 1)
