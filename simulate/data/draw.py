"""Evaluating a line of `parameters` or `generate`, draws included."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.simulate.data.allocation import allocate
from calibrant.simulate.data.streams import Noise, Shape
from calibrant.study.distributions import DISTRIBUTIONS, RANDOM, Distribution, components, support
from calibrant.study.errors import mistake
from calibrant.study.evaluate import evaluate
from calibrant.study.expression import Call, Name, Node, calls, chain, unchained
from calibrant.study.functions import Array


def draw_line(
    name: str,
    line: Node,
    values: Mapping[str, Array],
    noise: Noise,
    count: int,
    n: int,
    mask: Array | None = None,
) -> Array:
    """A line's value for `count` trials of `n` participants; `n` is 1 for a parameter.

    Summaries such as `mean` run over those whom `mask` marks: by default, all.
    """
    mask = np.ones((1, n, 1), bool) if mask is None else mask
    return _Line(name, values, noise, count, n, mask).value(line, clean=_can_tie(line))


def _can_tie(line: Node) -> bool:
    """Whether a later comparison could find the line's value tied. A continuous draw never is, unless
    rounded.
    """
    is_continuous = any(not support(call).discrete for call in calls(line, *DISTRIBUTIONS))
    return not is_continuous or bool(calls(line, "floor", "//"))


@dataclass
class _Line:
    """Each draw in a line has a stream of its own, numbered in the order that they are met."""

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
        if call.chained:
            return self.compared(call)
        if call.function not in RANDOM:
            return None
        key, self.draws = f"{self.name}.{self.draws}", self.draws + 1
        if call.function != "allocate":
            return _draw(call, self.value, self.noise, key, (self.count, self.n, 1))
        block, strata = call.keyword("block"), call.keyword("strata")
        ratio = [round(self.value(arg).item()) for arg in call.args]
        size = round(self.value(block).item()) if block else None
        return allocate(
            self.noise, key, self.count, self.n, ratio, size, self.value(strata) if strata else None
        )

    def compared(self, comparisons: Call) -> Array:
        """The value of `a < b < c`, in which `b` is drawn once."""
        operands, operators = unchained(comparisons)
        values = {
            f"operand {place}": self.value(operand, clean=True) for place, operand in enumerate(operands)
        }
        return evaluate(chain([Name(name) for name in values], operators), values)


def _draw(call: Call, value: Callable[[Node], Array], noise: Noise, key: str, shape: Shape) -> Array:
    if size := call.keyword("size"):
        shape = (*shape[:2], round(value(size).item()))
    if call.function == "mixture":
        return _mixed(call, value, noise, key, shape)

    distribution = DISTRIBUTIONS[call.function]
    parameters = [value(arg) for arg in call.args]
    distribution.check(call.function, *parameters)
    limits = [None if limit is None else value(limit) for limit in map(call.keyword, ("lower", "upper"))]
    elementwise = [
        x for x, its in zip(parameters, distribution.parameters.values(), strict=True) if not its.vector
    ]
    shape = (*shape[:2], max([shape[2], *(x.shape[-1] for x in [*elementwise, *limits] if x is not None)]))
    if call.keyword("lower") or call.keyword("upper"):
        return _truncated(distribution, parameters, limits[0], limits[1], noise.uniform(key, shape))
    return noise.draw(key, shape, distribution, parameters)


def _mixed(call: Call, value: Callable[[Node], Array], noise: Noise, key: str, shape: Shape) -> Array:
    """If any component is a vector, the others are drawn for each of its elements too."""
    listed = {f"{key}.{i}": part for i, part in enumerate(components(call))}
    parts = [_draw(part, value, noise, its, shape) for its, part in listed.items()]
    shape = (*shape[:2], max(part.shape[-1] for part in parts))
    parts = [
        drawn if drawn.shape[-1] == shape[-1] else _draw(part, value, noise, its, shape)
        for drawn, (its, part) in zip(parts, listed.items(), strict=True)
    ]
    DISTRIBUTIONS["categorical"].check("mixture", weights := value(call.args[0]))
    chosen = noise.draw(key, shape, DISTRIBUTIONS["categorical"], [weights])
    return np.select([chosen == i for i in range(len(parts))], parts)


def _truncated(
    distribution: Distribution, parameters: list[Array], lower: Array | None, upper: Array | None, u: Array
) -> Array:
    """Both limits are included. In the upper tail the survival function keeps the precision."""
    frozen = distribution.frozen(*parameters)
    low, high = -np.inf if lower is None else lower, np.inf if upper is None else upper
    below = np.ceil(low) - 1 if distribution.support.discrete else low
    upper_tail = frozen.cdf(below) > 0.5
    start, end = (np.where(upper_tail, frozen.sf(at), frozen.cdf(at)) for at in (below, high))
    level = start + u * (end - start)
    drawn = frozen.ppf(level)
    if upper_tail.any():
        above = (
            _count_above(frozen, np.where(upper_tail, level, 1), below)
            if distribution.support.discrete
            else frozen.isf(level)
        )
        drawn = np.where(upper_tail, above, drawn)
    if (is_point := np.isnan(start)).any():  # as with an SD of 0, which SciPy does not take
        drawn = np.where(is_point, distribution.quantile(u, *parameters), drawn)
    if not np.all(np.where(is_point, (low <= drawn) & (drawn <= high), (start != end) & (low <= high))):
        raise mistake("nothing lies between `lower` and `upper`", "widen the limits")
    return np.asarray(drawn)


def _count_above(frozen: Any, level: Array, below: Array | float) -> Array:
    """The first count whose survival is at most `level`. SciPy's own search works with 1 - level."""
    count, step = np.broadcast_to(np.maximum(below, -1), level.shape), 1.0
    while (frozen.sf(count + step) > level).any():
        step *= 2
    while (step := step / 2) >= 1:
        count = np.where(frozen.sf(count + step) > level, count + step, count)
    return np.asarray(count + 1)
