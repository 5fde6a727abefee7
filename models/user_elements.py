"""The variables that a study reads from a user's model or draws, and elements such as `arm[treated]`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ..study.analysis import ResolvedAnalysis
from ..study.errors import mistake, suggest
from ..study.language.expression import names
from ..study.variables import split_element
from .batch import Batch

type Labels = Sequence[Any] | None  # the coordinates of one dimension, if it has any


def variables_read(
    resolved: ResolvedAnalysis, variables: Collection[str], data: Batch, owner: str
) -> list[str]:
    """The estimands, and the names in any `P(...)` that are not merely values of the study.

    Each must be one of the `variables`, or an element of one. `owner` says whose those are, for a mistake.
    """
    in_rules = [name for name in _in_probabilities(resolved) if name in variables or name not in data.values]
    wanted = list(dict.fromkeys([*resolved.estimands, *in_rules]))
    for name in wanted:
        if name not in variables and split_element(name)[0] not in variables:
            raise mistake(f"{owner} has no variable `{name}`", suggest(split_element(name)[0], variables))
    return wanted


def check_lengths(resolved: ResolvedAnalysis, lengths: Mapping[str, int], data: Batch) -> None:
    """Refuse a variable that has another length than its truth, or a vector where a rule needs one number."""
    for name, shape in resolved.estimands.items():
        if lengths[name] != (shape.size or 1):
            cause = f"`{name}` has length {lengths[name]}, but its truth has {shape.size or 1}"
            raise mistake(cause, f"make them agree, or name one element as the estimand, as in `{name}[0]`")
    for name in _in_probabilities(resolved):
        expected = data.values[name].shape[-1] if name in data.values else 1
        if name not in resolved.estimands and lengths.get(name, expected) != expected:
            cause = f"`{name}` has length {lengths[name]}, but a rule reads it as having length {expected}"
            raise mistake(cause, f"name one element, as in `{name}[0]`, or make `{name}` an estimand")


def _in_probabilities(resolved: ResolvedAnalysis) -> list[str]:
    conditions = (term.argument for term in resolved.terms.values() if term.function == "P")
    return sorted(names(*map(resolved.expression, conditions)))


def element_positions(variable: str, index: str, dimensions: Sequence[Labels]) -> tuple[int, ...]:
    """The position along each dimension. `index` is the text between the brackets.

    A whole number is a position from 0, as in the study language. Anything else is a coordinate's label, as
    ArviZ prints it. A label that this data set lacks raises a LookupError, which fails only that fit.
    """
    parts = [index] if len(dimensions) == 1 else index.split(",")
    if len(parts) != len(dimensions):
        cause = f"`{variable}[{index}]` has {len(parts)} indices, but `{variable}` takes {len(dimensions)}"
        raise mistake(cause, "give one for each of its dimensions")
    return tuple(
        _position(variable, part.strip(), labels) for part, labels in zip(parts, dimensions, strict=True)
    )


def _position(variable: str, index: str, coordinates: Labels) -> int:
    labels = [] if coordinates is None else [str(coordinate) for coordinate in coordinates]
    is_position = index.isdecimal() and (coordinates is None or int(index) < len(labels))
    if is_position:
        if index in labels and labels.index(index) != int(index):
            cause = f"`{variable}[{index}]` could be the level {index}, or the level at position {index}"
            hint = f'quote the level: `{variable}["{index}"]` or `{variable}["{labels[int(index)]}"]`'
            raise mistake(cause, hint)
        return int(index)
    label = index.strip("\"'")
    if label not in labels:
        raise LookupError(f"`{variable}` has no element `{label}`; {suggest(label, labels)}")
    return labels.index(label)
