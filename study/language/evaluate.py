"""The value of an expression in NumPy, and the fold that other readings of a tree share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ..errors import mistake
from . import rounding
from .expression import (
    COMPARISONS,
    Call,
    Name,
    Node,
    Number,
    Text,
    calls,
    names,
    text,
)
from .functions import FUNCTIONS, Array

_DISCONTINUOUS = (*COMPARISONS, "floor", "//", "%")  # where a rounding error can change the answer outright
# Where each function is 0, and so keeps nothing of its argument but the error.
_ROOTS = {"log": 1.0, "logit": 0.5, "normal_quantile": 0.5}


def interpret[T](
    node: Node,
    leaf: Callable[[Number | Text | Name], T],
    apply: Callable[[Call, list[T]], T],
    special: Callable[[Call], T | None] | None = None,
) -> T:
    """Fold a tree: `leaf` reads a number or a name, and `apply` a call of its evaluated arguments.

    `special` sees each call first, and takes over those with rules of their own, such as distributions.
    """
    if not isinstance(node, Call):
        return leaf(node)
    if special and (value := special(node)) is not None:
        return value
    return apply(node, [interpret(arg, leaf, apply, special) for arg in node.args])


def evaluate(
    node: Node,
    values: Mapping[str, Array],
    mask: Array | None = None,
    special: Callable[[Call], Array | None] | None = None,
    clean: bool = False,
) -> Array:
    """Return the value of an expression, with shape `(..., participant, vector)`.

    `mask` is a Boolean array that marks the participants that `mean`, `count` and the like run over. Sums
    that cancel are cleared of rounding error inside a comparison or a whole part. With `clean` all are, which
    suits a value that is kept under a name and may be compared later.
    """
    with np.errstate(all="ignore"):
        return _Evaluator(values, mask, special).value(node, clean)


@dataclass(slots=True)
class _Evaluator:
    values: Mapping[str, Array]
    mask: Array | None
    special: Callable[[Call], Array | None] | None

    def value(self, node: Node, clean: bool) -> Array:
        if isinstance(node, Name):
            value = self.values[node.id]
            return value.astype(float) if value.dtype.kind in "biu" else value  # or True + True is True
        if not isinstance(node, Call):
            return np.full((1, 1, 1), node.value, dtype=float if isinstance(node, Number) else object)
        if self.special and (taken_over := self.special(node)) is not None:
            return taken_over

        clean = clean or node.function in _DISCONTINUOUS
        args = [self.value(arg, clean) for arg in node.args]
        function = FUNCTIONS[node.function]
        if node.function != "missing" and any(arg.dtype == object for arg in args):
            _check_text(node, args)
        keywords = {key: self.value(keyword, clean=True) for key, keyword in node.keywords}
        among = None
        if function.over == "participants":
            args = args or [np.ones((1, 1, 1))]  # count()
            among, analysed = keywords.pop("among", None), self.analysed(args[0])
            args.insert(0, analysed if among is None else analysed & (np.abs(among) > 0))
        elif node.function in COMPARISONS:
            args = self.tied_within_errors(node, *args)
        result = function.numpy(*args, **keywords)
        if among is not None and np.isnan(among).any():  # it is not known who is summarised
            result = np.where((analysed & np.isnan(among)).any(-2, keepdims=True), np.nan, result)
        return self.cleaned(node.function, result, args) if clean else result

    def analysed(self, column: Array) -> Array:
        """Return the mask, with one entry for each participant."""
        mask = np.ones((1, 1, 1), bool) if self.mask is None else self.mask
        if mask.shape[-2] != 1:
            return mask
        n = column.shape[-2]
        if n == 1:
            n = max((np.shape(value)[-2] for value in self.values.values()), default=1)
        return mask & np.ones((1, n, 1), bool)

    def cleaned(self, function: str, result: Array, args: list[Array]) -> Array:
        """Remove the rounding error of cancellation from the result of a function that adds or has a root."""
        if function in ("+", "-"):
            return rounding.clean_sum(result, min(args, key=np.size))
        if function in ("total", "cumulative", "sum", "mean"):
            *mask, terms = args
            size = FUNCTIONS[function].numpy(*mask, np.abs(terms))
            return rounding.clean_sum(result, size)
        if function in _ROOTS:
            return np.where(rounding.tied(args[0], np.array(_ROOTS[function])), 0.0, result)
        return result

    def tied_within_errors(self, comparison: Call, left: Array, right: Array) -> list[Array]:
        """The two sides, made the same where they differ by less than the numerical error of what they read.

        A side's error is the change in it when each name is moved by its own error, summed over the names.
        """
        inexact = sorted(name for name in names(comparison) if rounding.ERROR_OF + name in self.values)
        if not inexact:
            return [left, right]
        error = np.zeros(1)
        for name in inexact:
            moved_value = self.values[name] + self.values[rounding.ERROR_OF + name]
            moved = _Evaluator({**self.values, name: moved_value}, self.mask, self.special)
            for side, value in zip(comparison.args, (left, right), strict=True):
                if name in names(side) and not calls(side, *_DISCONTINUOUS):
                    change = np.abs(moved.value(side, clean=False) - value)
                    error = error + np.where(np.isfinite(change), change, 0)
        return [np.where(np.abs(left - right) <= error, right, left), right]


def _check_text(call: Call, args: list[Array]) -> None:
    """Refuse any use of text but a comparison with text, since that would be false for everyone."""
    if call.function not in ("==", "!="):
        raise mistake(f"`{text(call)}` calculates with text", 'compare text first, as in (sex == "F")')
    if any(arg.dtype != object and not np.isnan(arg).all() for arg in args):
        hint = "quote a category; in a data file, yes and no or TRUE and FALSE are read as 1 and 0"
        raise mistake(f"`{text(call)}` compares text with a number", hint)
    left, right = ({word for word in set(arg.flat) if isinstance(word, str)} for arg in args)
    if not left & right and (alike := {word.casefold() for word in left} & {w.casefold() for w in right}):
        spellings = sorted(word for word in left | right if word.casefold() == min(alike))
        raise mistake(f"`{text(call)}` meets {' and '.join(spellings)}", "use the letter case of the data")


def as_value(value: float | str | tuple[float, ...] | list[float]) -> Array:
    """Return a scenario value in the shape that `evaluate` takes."""
    return np.array(value, dtype=object if isinstance(value, str) else float).reshape(1, 1, -1)
