"""The one interpreter of the study language, and its NumPy reading."""

from collections.abc import Callable, Mapping

import numpy as np

from calibrant.study.errors import mistake
from calibrant.study.expression import Call, Name, Node, Number, Text, text
from calibrant.study.functions import FUNCTIONS, Array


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
) -> Array:
    """The value of an expression, with shape `(..., participant, vector)`.

    `mask` is a Boolean array that marks the participants that `mean`, `count` and the like run over.
    """

    def leaf(part: Number | Text | Name) -> Array:
        if isinstance(part, Name):
            value = values[part.id]
            return value.astype(float) if value.dtype.kind in "biu" else value  # or True + True is True
        return np.full((1, 1, 1), part.value, dtype=float if isinstance(part, Number) else object)

    def apply(call: Call, args: list[Array]) -> Array:
        function = FUNCTIONS[call.function]
        if call.function != "missing" and any(arg.dtype == object for arg in args):
            _check_text(call, args)
        if function.over != "participants":
            return function.numpy(*args)
        args = args or [np.ones((1, 1, 1))]  # count()
        analysed = np.ones((1, 1, 1), bool) if mask is None else mask
        if analysed.shape[-2] == 1:
            n = args[0].shape[-2]
            n = n if n != 1 else max((np.shape(value)[-2] for value in values.values()), default=1)
            analysed = analysed & np.ones((1, n, 1), bool)
        return function.numpy(analysed, *args)

    with np.errstate(all="ignore"):
        return interpret(node, leaf, apply, special)


def _check_text(call: Call, args: list[Array]) -> None:
    """Text can only be compared with text. Any other comparison would be false for everyone."""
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
    """A scenario value in the shape that `evaluate` takes."""
    return np.array(value, dtype=object if isinstance(value, str) else float).reshape(1, 1, -1)
