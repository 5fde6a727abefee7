"""Expressions that are linear in parameters: telling them by their tree, and reading their coefficients."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from ...study.language.evaluate import interpret
from ...study.language.expression import Call, Name, Node, Number, Text, names
from ...study.language.functions import FUNCTIONS, Array
from ..batch import Batch

# The coefficient of each slot, which is one element of one parameter, and the constant under CONSTANT.
type Affine = dict[int, Array]
type Slots = Mapping[str, range]

CONSTANT = -1
ZERO, ONE = np.zeros((1, 1, 1)), np.ones((1, 1, 1))
_ANY = slice(None)
# For each function, the sets of arguments in which it is linear while the others are fixed. A product is
# linear in either factor but not in both, and `where` is linear in its two branches together.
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


@dataclass(frozen=True)
class _OneElement:
    """A vector of `length` elements that is 0 everywhere but at `position`, where it is `value`.

    The coefficient of `b[j]` in `b * [x1, x2, ...]` is such a vector. Written out, the coefficients of p
    covariates would take p times the memory of the covariates themselves.
    """

    position: int
    length: int
    value: Array


type _Coefficient = Array | _OneElement


@dataclass(frozen=True)
class _Term:
    """Part of an expression: its length as a vector, and for each slot a function that gives the coefficient.

    Coefficients are computed on demand, so that only one slot's intermediate arrays exist at a time.
    """

    length: int
    coefficients: dict[int, Callable[[], _Coefficient]]


def affine(node: Node, slots: Slots, batch: Batch) -> Affine:
    """The coefficients of a tree that `is_linear`, each with shape `(replicate, participant, vector)`.

    If f is linear in the arguments u and v, the coefficient of a slot in f(u, v) is f of its coefficients in
    u and in v. That rule is applied from the leaves up.
    """

    def constant(value: Array) -> _Term:
        return _Term(value.shape[-1], {CONSTANT: lambda: value})

    def leaf(part: Number | Text | Name) -> _Term:
        if not isinstance(part, Name):
            return constant(batch.evaluate(part))
        if part.id not in slots:
            return constant(batch.values[part.id])
        length = len(slots[part.id])
        if length == 1:
            return _Term(1, {slots[part.id][0]: lambda: ONE})
        elements = enumerate(slots[part.id])
        return _Term(length, {slot: partial(_OneElement, at, length, ONE) for at, slot in elements})

    def at_once(call: Call) -> _Term | None:
        """An element such as `b[3]` has one slot, and a part with no parameter has none."""
        match call:
            case Call("index", (Name(name), Number(position))) if position in range(len(slots.get(name, ()))):
                return _Term(1, {slots[name][int(position)]: lambda: ONE})
        return constant(batch.evaluate(call)) if names(call).isdisjoint(slots) else None

    with np.errstate(all="ignore"):
        term = interpret(node, leaf, partial(_combined, mask=batch.mask), at_once)
        return {slot: _written_out(coefficient()) for slot, coefficient in term.coefficients.items()}


def _linear_arguments(call: Call, varying: set[int]) -> range | None:
    """A set of arguments that includes all the `varying` and in which the call is linear, if there is one."""
    choices = (range(len(call.args))[choice] for choice in _LINEAR_IN[call.function])
    return next((choice for choice in choices if varying <= set(choice)), None)


def _combined(call: Call, args: list[_Term], mask: Array) -> _Term:
    """The term that a call makes of its arguments' terms."""
    varying = {i for i, arg in enumerate(args) if arg.coefficients.keys() != {CONSTANT}}
    linear = _linear_arguments(call, varying)
    assert linear is not None
    fixed = {i: arg.coefficients[CONSTANT]() for i, arg in enumerate(args) if i not in linear}

    @cache
    def picked() -> Array:
        """The position that an index picks, checked once for all slots. An unknown one is past the end."""
        positions = FUNCTIONS["index"].numpy(np.arange(float(args[0].length)), fixed[1])
        return np.nan_to_num(positions, copy=False, nan=args[0].length).astype(np.intp)

    def coefficient(slot: int) -> _Coefficient:
        """The call on this slot's coefficients, with 0 for a linear argument that does not read the slot."""
        present = {i: args[i].coefficients[slot]() for i in linear if slot in args[i].coefficients}
        operands = [(fixed | present).get(i, ZERO) for i in range(len(args))]
        if call.function == "list" and len(present) == 1 and len(args) > 1:
            ((position, value),) = present.items()
            return _OneElement(position, len(args), _written_out(value))
        if call.function == "index" and isinstance(operands[0], _OneElement) and operands[0].value is ONE:
            return np.append(_written_out(operands[0]), np.nan).take(picked())
        at_one_element = _at_one_element(call.function, operands, list(present.values()), mask)
        if at_one_element:
            return at_one_element.value if call.function == "total" else at_one_element
        return _apply(call.function, list(map(_written_out, operands)), args[0].length, mask)

    lengths = [arg.length for arg in args]
    length = {"list": len(args), "total": 1, "index": lengths[-1]}.get(call.function, max(lengths))
    coefficients: dict[int, Callable[[], _Coefficient]] = {}
    for slot in sorted({slot for i in linear for slot in args[i].coefficients}):
        holders = [args[i] for i in linear if slot in args[i].coefficients]
        only_zero_is_added = call.function == "+" and len(holders) == 1
        coefficients[slot] = (
            holders[0].coefficients[slot] if only_zero_is_added else partial(coefficient, slot)
        )
    return _Term(length, coefficients)


def _at_one_element(
    function: str, operands: list[_Coefficient], coefficients: list[_Coefficient], mask: Array
) -> _OneElement | None:
    """The result from one element of each operand, if a slot's `coefficients` are 0 at all the others."""
    sparse = [coefficient for coefficient in coefficients if isinstance(coefficient, _OneElement)]
    if function in ("index", "cumulative", "list") or len(sparse) < len(coefficients):
        return None
    position, length = sparse[0].position, sparse[0].length
    if any(coefficient.position != position for coefficient in sparse):
        return None

    def element(operand: _Coefficient) -> Array:
        if isinstance(operand, _OneElement):
            return operand.value
        return operand if operand.shape[-1] == 1 else np.ascontiguousarray(operand[..., position, None])

    return _OneElement(position, length, _apply(function, list(map(element, operands)), 1, mask))


def _written_out(coefficient: _Coefficient) -> Array:
    """A coefficient as a plain array, with its zeros."""
    if not isinstance(coefficient, _OneElement):
        return coefficient
    return np.where(np.arange(coefficient.length) == coefficient.position, coefficient.value, 0.0)


def _apply(function: str, args: list[Array], length: int, mask: Array) -> Array:
    """One function on one slot's coefficients, where the first argument is a vector of this `length`.

    Adding 0 or multiplying by 1 costs no pass over the data.
    """
    neutral = {"+": 0, "*": 1}.get(function)
    if neutral is not None:
        for one, other in (args, args[::-1]):
            if one.size == 1 and one.item() == neutral:
                return other
    if function in ("index", "total", "cumulative"):
        args[0] = np.broadcast_to(args[0], (*args[0].shape[:-1], length))
    if FUNCTIONS[function].over == "participants":
        args.insert(0, mask)
    return FUNCTIONS[function].numpy(*args)
