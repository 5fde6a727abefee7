"""The functions and operators of the study language, each with its NumPy and its PyTensor form.

Every value has shape `(..., participant, vector)`. Truth values are 0.0 and 1.0, and NaN is "unknown":
it passes through comparisons, and through `and` and `or` unless the other side settles the answer.
Values that are equal but for rounding are equal: see `rounding`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import scipy
from numpy.typing import NDArray

from ..errors import mistake
from . import correlation, rounding, vectors
from .expression import MATRIX
from .logrank import logrank

type Array = NDArray[Any]


@dataclass(frozen=True)
class Function:
    """One row of the table.

    A function `over` participants takes first the mask of those analysed. `tensor` is a name in
    `pytensor.tensor`, or a function of that module and the arguments; with None, the function cannot be
    applied to a model's parameters. `keywords` are its optional arguments, beside the `among=` that every
    function over participants takes.
    """

    arity: int | None
    numpy: Callable[..., Array]
    tensor: str | Callable[..., Any] | None
    over: Literal["elements", "participants", "vector"] = "elements"
    keywords: tuple[str, ...] = ()


def expit(x: Array) -> Array:
    """Return 1/(1 + exp(-x)), the inverse of the logit."""
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-x)))


def _or_unknown(result: Array, *operands: Array) -> Array:
    """Return the result, made unknown wherever an operand is."""
    for operand in operands:
        if operand.dtype == object or (operand.size and np.isnan(operand.min())):
            result = np.where(operand != operand, np.nan, result)
    return result


def _comparison(compare: Callable[..., Array], tensor: str) -> Function:
    return Function(
        2,
        lambda a, b: _or_unknown(compare(a, b).astype(float), a, b),
        lambda pt, a, b: getattr(pt, tensor)(a, b).astype("float64"),
    )


def _not(a: Array) -> Array:
    return _or_unknown((a == 0).astype(float), a)


def _and(a: Array, b: Array) -> Array:
    """Return Kleene's `and`: false if either side is, otherwise unknown if either is, otherwise true."""
    return np.where((a == 0) | (b == 0), 0.0, _or_unknown(np.ones(1), a, b))


def _all(a: Array) -> Array:
    """Return Kleene's `and` over the elements of a vector."""
    return np.where((a == 0).any(-1, keepdims=True), 0.0, np.abs(np.sign(a)).min(-1, keepdims=True))


def whole_positions(position: Array, length: int) -> Array:
    """Return positions in a vector of this `length` as integers, and refuse any that is not one of them."""
    with np.errstate(invalid="ignore"):
        whole = position.astype(np.intp)
        is_wrong = whole != position
        if is_wrong.any():  # 0.3/0.1 is the index 3
            whole = np.rint(position).astype(np.intp)
            is_wrong = ~rounding.tied(position, whole)
    if is_wrong.any() or whole.min(initial=0) < 0 or whole.max(initial=0) >= length:
        raise mistake(
            f"index {position[is_wrong | (whole < 0) | (whole >= length)][0]:g} is outside a vector of "
            f"length {length}",
            f"indices are whole numbers from 0 to {length - 1}",
        )
    return whole


def _index(vector: Array, position: Array) -> Array:
    """Pick a vector's element at each position, counted from 0. An unknown position gives an unknown."""
    length, blank = vector.shape[-1], np.isnan(position)
    whole = whole_positions(np.where(blank, 0, position) if blank.any() else position, length)
    if vector.size == length:
        return _or_unknown(vector.reshape(-1)[whole], position)
    rank = max(vector.ndim, whole.ndim)
    vector, whole = (part.reshape((1,) * (rank - part.ndim) + part.shape) for part in (vector, whole))
    return _or_unknown(np.take_along_axis(vector, whole, -1), position)


def tensor_index(pt: Any, vector: Any, position: Any) -> Any:
    """Pick a vector's element at each position, in PyTensor."""
    position = position.astype("int64")
    if vector.broadcastable[0]:
        return vector[0][position]
    return vector[pt.arange(vector.shape[0])[:, None], position]


def _sum(mask: Array, x: Array) -> Array:
    """Sum over the participants that `mask` marks."""
    return np.asarray(
        (x if x.shape[-2] == mask.shape[-2] and mask.all() else np.where(mask, x, 0.0)).sum(-2, keepdims=True)
    )


def _count(mask: Array, x: Array) -> Array:
    """Count the participants that `mask` marks and for whom x is not 0. It is unknown if any such x is."""
    marked = np.swapaxes(mask, -1, -2)

    def count_where(holds: Array) -> Array:
        by_element = np.ascontiguousarray(np.swapaxes(holds, -1, -2))  # a short last axis is slow to sum over
        return np.asarray(np.count_nonzero(by_element & marked, axis=-1)[..., None, :])

    counts, is_blank = count_where(x != 0).astype(float), np.isnan(x)
    return np.where(count_where(is_blank) > 0, np.nan, counts) if is_blank.any() else counts


def _extreme(pick: Callable[..., Array], neutral: float, mask: Array, x: Array) -> Array:
    """Return the least or greatest value among those that `mask` marks, or unknown if there are none."""
    return np.where(mask.any(-2, keepdims=True), pick(np.where(mask, x, neutral), -2, keepdims=True), np.nan)


def _quantile(mask: Array, x: Array, level: Array) -> Array:
    """Return the sample quantile of Hyndman and Fan's type 7, which is R's default.

    Among m ordered values counted from 0, it interpolates linearly at the position (m - 1) `level`.
    """
    ordered = np.sort(np.where(mask, x, np.inf), axis=-2)
    last = np.maximum(np.broadcast_to(mask, ordered.shape).sum(-2, keepdims=True) - 1, 0)
    if not ((level >= 0) & (level <= 1)).all():
        raise mistake("a quantile's level is outside 0 to 1", "write the median as quantile(x, 0.5)")
    position = last * level
    low, high = (np.take_along_axis(ordered, cut(position).astype(int), -2) for cut in (np.floor, np.ceil))
    return _or_unknown(
        np.where(low == high, low, low + position % 1 * (high - low)), _extreme(np.max, 0, mask, x)
    )


FUNCTIONS: dict[str, Function] = {
    "+": Function(2, np.add, "add"),
    "-": Function(2, np.subtract, "sub"),
    "*": Function(2, np.multiply, "mul"),
    "/": Function(2, np.divide, "true_div"),
    "**": Function(2, np.power, "pow"),
    "%": Function(2, rounding.remainder, "mod"),
    "//": Function(2, rounding.floor_divide, "floor_div"),
    "neg": Function(1, np.negative, "neg"),
    "<": _comparison(rounding.less, "lt"),
    "<=": _comparison(rounding.less_or_tied, "le"),
    ">": _comparison(lambda a, b: rounding.less(b, a), "gt"),
    ">=": _comparison(lambda a, b: rounding.less_or_tied(b, a), "ge"),
    "==": _comparison(rounding.tied, "eq"),
    "!=": _comparison(lambda a, b: ~rounding.tied(a, b), "neq"),
    "not": Function(1, _not, lambda pt, a: pt.eq(a, 0).astype("float64")),
    "and": Function(2, _and, lambda pt, a, b: (pt.neq(a, 0) & pt.neq(b, 0)).astype("float64")),
    "or": Function(
        2,
        lambda a, b: _not(_and(_not(a), _not(b))),
        lambda pt, a, b: (pt.neq(a, 0) | pt.neq(b, 0)).astype("float64"),
    ),
    "list": Function(
        None,
        lambda *items: np.concatenate(np.broadcast_arrays(*items), axis=-1),
        lambda pt, *items: pt.concatenate(pt.broadcast_arrays(*items), axis=-1),
    ),
    MATRIX: Function(None, partial(correlation.pairs_of_rows, np), correlation.pairs_of_rows),
    "ar1": Function(1, partial(correlation.ar1, np), correlation.ar1),
    "exchangeable": Function(1, partial(correlation.exchangeable, np), correlation.exchangeable),
    "index": Function(2, _index, tensor_index),
    "where": Function(3, lambda test, a, b: _or_unknown(np.where(test != 0, a, b), test), "switch"),
    "exp": Function(1, np.exp, "exp"),
    "log": Function(1, np.log, "log"),
    "sqrt": Function(1, np.sqrt, "sqrt"),
    "abs": Function(1, np.abs, "abs"),
    "floor": Function(1, rounding.floor, "floor"),
    "expit": Function(1, expit, "sigmoid"),
    "logit": Function(1, lambda p: np.log(p) - np.log1p(-p), lambda pt, p: pt.log(p) - pt.log1p(-p)),
    "normal_cdf": Function(1, lambda z: scipy.special.ndtr(z), lambda pt, z: pt.erfc(-z / np.sqrt(2)) / 2),
    "normal_quantile": Function(
        1, lambda p: scipy.special.ndtri(p), lambda pt, p: -np.sqrt(2) * pt.erfcinv(2 * p)
    ),
    "minimum": Function(2, np.minimum, "minimum"),
    "maximum": Function(2, np.maximum, "maximum"),
    "missing": Function(1, lambda x: (x != x).astype(float), None),
    "any": Function(1, lambda a: _not(_all(_not(a))), None, "vector"),
    "all": Function(1, _all, None, "vector"),
    "total": Function(
        1, lambda v: v.sum(-1, keepdims=True), lambda pt, v: v.sum(-1, keepdims=True), "vector"
    ),
    "cumulative": Function(1, lambda v: v.cumsum(-1), lambda pt, v: v.cumsum(-1)),
    "smallest": Function(1, vectors.smallest, None, "vector", ("among",)),
    "largest": Function(1, vectors.largest, None, "vector", ("among",)),
    "argmin": Function(1, vectors.position_of(vectors.smallest), None, "vector", ("among",)),
    "argmax": Function(1, vectors.position_of(vectors.largest), None, "vector", ("among",)),
    "shares": Function(1, vectors.shares, None, keywords=("among", "at_least")),
    "sum": Function(1, _sum, None, "participants"),
    "mean": Function(1, lambda mask, x: _sum(mask, x) / mask.sum(-2, keepdims=True), None, "participants"),
    "count": Function(1, _count, None, "participants"),
    "min": Function(1, partial(_extreme, np.min, np.inf), None, "participants"),
    "max": Function(1, partial(_extreme, np.max, -np.inf), None, "participants"),
    "quantile": Function(2, _quantile, None, "participants"),
    "logrank": Function(3, logrank, None, "participants", ("strata",)),
}
OVER_PARTICIPANTS = tuple(name for name, function in FUNCTIONS.items() if function.over == "participants")
OVER_A_VECTOR = tuple(name for name, function in FUNCTIONS.items() if function.over == "vector")
# The functions whose result, be it one number or a vector, draws on several elements of a vector.
ACROSS_ELEMENTS = (*OVER_A_VECTOR, "cumulative", "shares", MATRIX)
STRUCTURES = ("ar1", "exchangeable")  # the correlations that fit any number of visits
