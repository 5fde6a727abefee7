"""Estimands that are named after a variable of the user's own model, such as `1|g_sigma` or `beta[1]`."""

import re
from collections.abc import Collection, Iterable, Mapping

from .errors import mistake
from .language.expression import Call, Name, Node, Number, Text, calls, is_call, is_name, text

_ELEMENT = re.compile(r"(?P<variable>.+)\[(?P<index>[^\[\]]+)\]")
# A backtick could not be written in a rule, and `@` marks a look in the name of a stored quantity.
_VARIABLE = re.compile(r"[\w(][^`@\n\r\t]*(?<! )")


def variable_name(name: str) -> str:
    """Return an estimand's name, which is a plain name or that of a variable in PyMC or Bambi."""
    is_a_keyword = name.isidentifier() and not is_name(name)
    if is_a_keyword or name.isdecimal() or not _VARIABLE.fullmatch(name):
        hint = "use letters, digits and underscores, or name a model's variable, as in 1|g_sigma or beta[1]"
        raise mistake(f"`{name}` cannot be a name", hint)
    return name


def split_element(name: str) -> tuple[str, str | None]:
    """Return the variable and the index in `beta[1]`. A name with no brackets has no index."""
    element = _ELEMENT.fullmatch(name)
    return (element["variable"], element["index"]) if element else (name, None)


def variables_named(estimands: Iterable[str]) -> set[str]:
    """Return the estimands, and the variables of which any of them is an element."""
    return {name for estimand in estimands for name in (estimand, split_element(estimand)[0])}


def label(node: Node) -> str:
    """Return the estimand that an argument such as that of `estimate(...)` names, without any backticks."""
    if isinstance(node, Name):
        return node.id
    if is_call(node, "index"):
        return f"{label(node.args[0])}[{text(node.args[1])}]"
    return text(node)


def elements_in(
    nodes: Iterable[Node], estimands: Collection[str], known: Collection[str]
) -> dict[Call, Name]:
    """Return each element that these conditions take from a user's model, with the name that stands for it.

    The model is not built yet, so the length of its `beta` is unknown, and `beta[1]` is read as one name.
    An estimand that is a whole vector is indexed as usual, and so is a value that the study has `known`.
    """
    in_parts = variables_named(estimands) - set(estimands)
    whole = {*estimands, *known} - in_parts
    elements = {}
    for call in (call for node in nodes for call in calls(node, "index")):
        vector, index = call.args
        if isinstance(vector, Name):
            is_literal = isinstance(index, Number | Text)
            if label(call) in estimands or (is_literal and vector.id not in whole):
                elements[call] = Name(label(call))
    return elements


def with_element_lines(lines: Mapping[str, Node], estimands: Iterable[str]) -> dict[str, Node]:
    """Return a `model:` with a derived line for each estimand that is an element of one of its lines."""
    extended = dict(lines)
    for estimand in estimands:
        vector, index = split_element(estimand)
        if vector in lines and index is not None and index.isdecimal():
            extended[estimand] = Call("index", (Name(vector), Number(float(index))))
    return extended


def refuse_overlap(name: str, estimands: Collection[str]) -> None:
    """Refuse an element of a vector that is an estimand too, since both would be stored under one label."""
    vector, index = split_element(name)
    if index is not None and vector in estimands:
        raise mistake(
            f"`{name}` is part of the estimand `{vector}`", "keep the whole vector, or its elements"
        )
