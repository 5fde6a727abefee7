"""The Wald interval of a weighted estimate, formed on the scale that its definition calls for.

A ratio is skewed and cannot pass 0, so its interval is formed for its logarithm. The same holds for a linear
function of a ratio, f = c + b R, such as an efficacy 1 - RR or a relative change (E1 - E0) / E0. Since
log|f - c| differs from log R by a constant, only the origin c is needed. With r = z se / (f - c), the ends
are

    c + (f - c) exp(+-r)     for a ratio;
    c + (f - c) / (1 +- r)   for the reciprocal of a difference, such as a number needed to treat;
    f +- z se                for anything else.

A quotient counts as a ratio only if it keeps its sign as each mean ranges over its outcome's values. A ratio
of differences does not, and an interval that could never hold 0 would be wrong for it.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ....study.language.expression import Call, Node, Number, calls, is_call, joined
from ....study.language.functions import Array

INSIDE = 1e-6  # the share of its range by which a mean stays off the ends, where a quotient may be 0/0
AT_ORIGIN = 1e-12  # the rounding error of f - c, beside c

type LinearForm = tuple[Array, dict[Node, Array]]  # a constant, and the coefficient of each other part


@dataclass(frozen=True)
class Means:
    """The means of a definition: the `(lowest, highest)` outcome of each, and how to evaluate expressions.

    `value` gives an expression of shape `(replicate, vector)` at the estimated means, but for those it is
    given.
    """

    ranges: Callable[[Call], tuple[Array, Array]]
    value: Callable[[Node, Mapping[Call, Array]], Array]


def interval(definition: Node, estimate: Array, half_width: Array, means: Means) -> tuple[Array, Array]:
    """The lower and upper ends, each `(replicate, vector)`, where `half_width` is z standard errors.

    They are NaN for a ratio that is estimated as 0, and infinite for a reciprocal whose difference may be 0.
    """
    low, high = estimate - half_width, estimate + half_width
    constant, parts = _linear_form(definition, means)
    if len(parts) != 1:
        return low, high
    ((part, slope),) = parts.items()

    if is_call(part, "list"):
        estimates = np.broadcast_to(means.value(part, {}), estimate.shape)
        half_widths = half_width / np.abs(slope)
        ends = [
            interval(element, estimates[:, [position]], half_widths[:, [position]], means)
            for position, element in enumerate(part.args)
        ]
        return _in_order(constant + slope * np.concatenate(ends, axis=-1))

    if _is_reciprocal(part, means):
        distance = estimate - constant
        relative = half_width / np.abs(distance)
        low, high = _in_order(constant + distance / np.array([1 + relative, 1 - relative]))
        low, high = np.where(relative >= 1, -np.inf, low), np.where(relative >= 1, np.inf, high)

    undecided = np.ones(estimate.shape, bool)
    for origin_of_part in _possible_origins(part, means):
        is_ratio = undecided & _keeps_its_sign(part, origin_of_part, means)
        origin = constant + slope * origin_of_part
        distance = np.where(np.abs(estimate - origin) > AT_ORIGIN * np.abs(origin), estimate - origin, np.nan)
        relative = half_width / distance
        ratio_low, ratio_high = origin + distance * np.exp(-relative), origin + distance * np.exp(relative)
        low, high = np.where(is_ratio, ratio_low, low), np.where(is_ratio, ratio_high, high)
        undecided &= ~is_ratio
    return low, high


def _possible_origins(part: Node, means: Means) -> Iterator[Array]:
    """The values c for which `part` - c is written as a ratio; none if it is no quotient or exponential.

    N / D is a ratio about 0. If N holds c times a term of D, it is also c + (N - c D) / D, which lacks that
    term.
    """
    if is_call(part, "exp") or (is_call(part, "**") and not _has_means(part.args[0])):
        yield np.zeros((1, 1))
        return
    numerator, denominator = _as_quotient(part, means)
    if not _has_means(denominator):
        return
    yield np.zeros((1, 1))
    quotients: list[tuple[Node, ...]] = [(numerator, denominator)]
    if is_call(part, "/"):  # in (RR - 1) / RR the shared term is itself a quotient
        quotients.append(part.args)
    for quotient in quotients:
        above, below = (_linear_form(side, means)[1] for side in quotient)
        for term, coefficient in below.items():
            if term in above:
                yield above[term] / coefficient


def _is_reciprocal(part: Node, means: Means) -> bool:
    """Whether `part` is a constant over an expression of the means."""
    numerator, denominator = _as_quotient(part, means)
    return _has_means(denominator) and not _has_means(numerator)


def _keeps_its_sign(part: Node, origin: Array, means: Means) -> Array:
    """Whether `part` stays on one side of `origin` when each mean in turn goes to either end of its range.

    The other means stay at their estimates, kept just inside their own ranges.
    """
    ends, inside = {}, {}
    for mean in calls(part, "E"):
        lowest, highest = means.ranges(mean)
        ends[mean] = lowest + INSIDE * (highest - lowest), highest - INSIDE * (highest - lowest)
        inside[mean] = np.clip(means.value(mean, {})[:, 0], *ends[mean])
    distances = np.array(
        [means.value(part, inside | {mean: end}) - origin for mean in ends for end in ends[mean]]
    )
    return np.asarray(~((distances < 0).any(0) & (distances > 0).any(0)))


def _as_quotient(node: Node, means: Means) -> tuple[Node, Node]:
    """A product of powers as a numerator and a denominator, such that its sign is that of their quotient."""
    numerator: list[Node] = [Number(1)]
    denominator: list[Node] = [Number(1)]

    def collect(factor: Node, above: list[Node], below: list[Node]) -> None:
        if is_call(factor, "*"):
            collect(factor.args[0], above, below)
            collect(factor.args[1], above, below)
        elif is_call(factor, "/"):
            collect(factor.args[0], above, below)
            collect(factor.args[1], below, above)
        elif is_call(factor, "sqrt"):
            collect(factor.args[0], above, below)
        elif is_call(factor, "**") and not _has_means(factor.args[1]):
            is_negative = (means.value(factor.args[1], {}) < 0).all()
            collect(factor.args[0], *((below, above) if is_negative else (above, below)))
        else:
            above.append(factor)

    collect(node, numerator, denominator)
    return joined("*", numerator), joined("*", denominator)


def _linear_form(node: Node, means: Means) -> LinearForm:
    """An expression as a constant plus multiples of its parts: means, and what is not linear in them."""
    if not _has_means(node):
        return means.value(node, {}), {}
    if is_call(node, "neg"):
        return _scaled(_linear_form(node.args[0], means), -np.ones((1, 1)))
    if is_call(node, "+", "-"):
        left, right = node.args
        constant, parts = _linear_form(left, means)
        added, added_parts = _linear_form(right if node.function == "+" else Call("neg", (right,)), means)
        for part, coefficient in added_parts.items():
            parts[part] = parts.get(part, 0.0) + coefficient
        return constant + added, parts
    if is_call(node, "*", "/") and not _has_means(node.args[1]):
        factor = means.value(node.args[1], {})
        return _scaled(_linear_form(node.args[0], means), factor if node.function == "*" else 1 / factor)
    if is_call(node, "*") and not _has_means(node.args[0]):
        return _scaled(_linear_form(node.args[1], means), means.value(node.args[0], {}))
    return np.zeros((1, 1)), {node: np.ones((1, 1))}


def _scaled(form: LinearForm, factor: Array) -> LinearForm:
    constant, parts = form
    return factor * constant, {part: factor * coefficient for part, coefficient in parts.items()}


def _has_means(node: Node) -> bool:
    return bool(calls(node, "E"))


def _in_order(ends: Array) -> tuple[Array, Array]:
    return np.minimum(*ends), np.maximum(*ends)
