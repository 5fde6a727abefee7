"""Expressions that are linear in parameters: telling them by their tree, and reading their coefficients."""

from collections.abc import Collection, Mapping

import numpy as np

from calibrant.models.block import Block
from calibrant.study.evaluate import interpret
from calibrant.study.expression import Call, Name, Node, Number, Text, names
from calibrant.study.functions import FUNCTIONS, Array

# The coefficient of each slot, which is one element of one parameter, and the constant under CONSTANT.
type Affine = dict[int, Array]
type Slots = Mapping[str, range]

CONSTANT = -1
ZERO, ONE = np.zeros((1, 1, 1)), np.ones((1, 1, 1))
# For each function, the sets of arguments in which it is linear while the others are fixed.
_ANY = slice(None)
_LINEAR_IN = {
    **dict.fromkeys(("+", "-", "neg", "list", "total", "cumulative", "sum", "mean"), (_ANY,)),
    **dict.fromkeys(("/", "index"), (slice(0, 1),)),
    "*": (slice(0, 1), slice(1, 2)),
    "where": (slice(1, 3),),
}


def is_linear(node: Node, parameters: Collection[str], only: Collection[str] = _LINEAR_IN.keys()) -> bool:
    """Whether a tree is a constant plus multiples of `parameters`, built with the functions in `only`."""
    if not isinstance(node, Call):
        return True
    varying = {i for i, arg in enumerate(node.args) if not names(arg).isdisjoint(parameters)}
    return not varying or (
        node.function in only
        and _linear_arguments(node, varying) is not None
        and all(is_linear(node.args[i], parameters, only) for i in varying)
    )


def affine(node: Node, slots: Slots, block: Block) -> Affine:
    """The coefficients of a tree that `is_linear`, each with shape `(replicate, participant, vector)`."""

    def leaf(part: Number | Text | Name) -> Affine:
        if isinstance(part, Name) and part.id in slots:
            return dict(zip(slots[part.id], np.eye(len(slots[part.id]))[:, None, None], strict=True))
        return {CONSTANT: block.values[part.id] if isinstance(part, Name) else block.evaluate(part)}

    def at_once(call: Call) -> Affine | None:
        """An element such as `b[3]` has one slot, and a part with no parameter has none."""
        match call:
            case Call("index", (Name(name), Number(position))) if position in range(len(slots.get(name, ()))):
                return {slots[name][int(position)]: ONE}
        return {CONSTANT: block.evaluate(call)} if names(call).isdisjoint(slots) else None

    def apply(call: Call, args: list[Affine]) -> Affine:
        linear = _linear_arguments(call, {i for i, arg in enumerate(args) if arg.keys() != {CONSTANT}})
        assert linear is not None
        size = max(part.shape[-1] for part in args[0].values())
        return {
            slot: _apply(
                call.function,
                [arg.get(slot, ZERO) if i in linear else arg[CONSTANT] for i, arg in enumerate(args)],
                size,
                block.mask,
            )
            for slot in sorted({slot for i in linear for slot in args[i]})
        }

    with np.errstate(all="ignore"):
        return interpret(node, leaf, apply, at_once)


def _linear_arguments(call: Call, varying: set[int]) -> range | None:
    choices = (range(len(call.args))[choice] for choice in _LINEAR_IN[call.function])
    return next((choice for choice in choices if varying <= set(choice)), None)


def _apply(function: str, args: list[Array], size: int, mask: Array) -> Array:
    """One function on one slot's coefficients. Adding 0 or multiplying by 1 costs no pass over the data."""
    if function in ("+", "*"):
        for one, other in (args, args[::-1]):
            if one.size == 1 and one.item() == (function == "*"):
                return other
    if function in ("index", "total", "cumulative"):
        args[0] = np.broadcast_to(args[0], (*args[0].shape[:-1], size))
    if FUNCTIONS[function].over == "participants":
        args.insert(0, mask)
    return FUNCTIONS[function].numpy(*args)
