"""Algebra on a log density, before its gradient is taken, that PyTensor does not do by itself."""

from collections.abc import Callable, Mapping, Sequence
from types import UnionType
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph import rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Join, MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import All, Sum
from pytensor.tensor.shape import SpecifyShape

type Tensor = Any


def simplify(logp: Tensor) -> Tensor:
    """The same density in a form that is quicker, and no less stable."""
    (logp,) = rebuild([_checks_last(logp)], _survival)
    # Unless a check's count of rows is read from the data's shape, it splits the loop over them after all.
    logp = rewrite_graph(logp, include=["ShapeOpt", "canonicalize", "stabilize"])
    (logp,) = rebuild([logp], _in_logs)
    return logp


def rebuild(outputs: Sequence[Tensor], change: Callable[[Any, list[Tensor]], Tensor | None]) -> list[Tensor]:
    """The graph with each node replaced by what `change(node, inputs)` gives, or else remade on its inputs.

    `change` may also edit `inputs` in place.
    """
    new: dict[Tensor, Tensor] = {}
    for node in toposort(outputs):
        inputs = [new.get(variable, variable) for variable in node.inputs]
        if (changed := change(node, inputs)) is not None:
            new[node.outputs[0]] = changed
        elif any(a is not b for a, b in zip(inputs, node.inputs, strict=True)):
            for old, made in zip(node.outputs, node.op.make_node(*inputs).outputs, strict=True):
                units = [axis for axis, is_unit in enumerate(getattr(old, "broadcastable", ())) if is_unit]
                lost = [axis for axis in units if not made.broadcastable[axis]]  # only these may broadcast
                new[old] = pt.specify_broadcastable(made, *lost) if lost else made
    return [new.get(variable, variable) for variable in outputs]


def substitute(outputs: Sequence[Tensor], replacements: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """The graph with some of its inputs replaced."""

    def on_replacements(node: Any, inputs: list[Tensor]) -> None:
        inputs[:] = [replacements.get(variable, variable) for variable in inputs]

    return [replacements.get(variable, variable) for variable in rebuild(outputs, on_replacements)]


def _operands(variable: Tensor, operation: type | UnionType) -> list[Tensor]:
    """The inputs of an elementwise `operation`; none if the variable is anything else."""
    scalar_op = getattr(getattr(variable.owner, "op", None), "scalar_op", None)
    return list(variable.owner.inputs) if isinstance(scalar_op, operation) else []


def _checks_last(logp: Tensor) -> Tensor:
    """PyMC's checks on parameters as one last term, so that they do not split the loop over rows in two.

    A failed check makes its own expression -inf. It may be moved only if that is sure to spoil the whole
    density. Any other, such as one in a branch of a `switch` or a component of a mixture, stays in place.
    """
    decisive = _decisive_checks(logp)
    conditions = {condition for check in decisive for condition in check.inputs[1:]}
    breaches: list[Tensor] = []

    def unchecked(node: Any, inputs: list[Tensor]) -> Tensor | None:
        if not isinstance(node.op, CheckParameterValue):
            return None
        value = inputs[0]
        if node in decisive:
            # With no rows the check is on an empty expression, and adds nothing to the sum.
            breaches.extend(pt.switch(value.size > 0, count, 0.0) for count in _breaches(inputs[1:]))
        elif not conditions.issuperset(node.inputs[1:]) and (counts := _breaches(inputs[1:])):
            return pt.switch(pt.add(0, *counts) > 0, -np.inf, value)
        return value

    (logp,) = rebuild([logp], unchecked)
    return logp + pt.switch(pt.add(0, *breaches) > 0, -np.inf, 0.0) if breaches else logp


def _decisive_checks(logp: Tensor) -> set[Any]:
    """The checks whose failure is sure to leave `logp` infinite or undefined."""
    decisive, reached = set(), {logp}
    for node in reversed(list(toposort([logp]))):
        is_check = isinstance(node.op, CheckParameterValue)
        if node.outputs[0] in reached:
            reached.update(_decisive_inputs(node))
        if is_check and (node.outputs[0] in reached or not node.op.can_be_replaced_by_ninf):
            decisive.add(node)
    return decisive


def _decisive_inputs(node: Any) -> list[Tensor]:
    """The inputs of a node such that, if one is not finite, neither is the output."""
    if isinstance(node.op, CheckParameterValue | Sum | DimShuffle | SpecifyShape):
        return [node.inputs[0]]
    match _operands(node.outputs[0], ps.Switch):
        case [_, branch, other] if _constant(other) == -np.inf:
            return [branch]
        case [_, other, branch] if _constant(other) == -np.inf:
            return [branch]
    return _operands(node.outputs[0], ps.Add | ps.Sub | ps.Mul | ps.Neg | ps.Identity)


def _breaches(conditions: Sequence[Tensor]) -> list[Tensor]:
    """For each elementary condition that could fail, the number of elements at which it does."""
    pending, counts = list(conditions), []
    while pending:
        condition = pending.pop()
        if isinstance(getattr(condition.owner, "op", None), All | MakeVector | Join | ScalarFromTensor):
            pending.extend(condition.owner.inputs)
        elif not _is_certain(condition):
            counts.append(pt.switch(pt.as_tensor(condition), np.float64(0), np.float64(1)).sum())
    return counts


def _constant(variable: Tensor) -> float | None:
    """The one number that a variable holds, if it is known before any data are."""
    value = pt.get_underlying_scalar_constant_value(variable, raise_not_constant=False)
    return float(value) if isinstance(value, np.ndarray | np.generic) else None


def _is_certain(condition: Tensor) -> bool:
    """`sigmoid(x) >= 0` and `sigmoid(x) <= 1`, which every logistic likelihood would otherwise pay for."""
    for comparison, bound in ((ps.GE, 0), (ps.LE, 1)):
        match _operands(condition, comparison):
            case [value, limit] if _operands(value, ps.Sigmoid):
                return _constant(limit) == bound
    return False


def _survival(node: Any, inputs: list[Tensor]) -> Tensor | None:
    """PyMC reaches a log survival function as log1mexp(log1mexp(z)), which underflows. It is z, if z <= 0."""
    if not _operands(node.outputs[0], ps.Log1mexp):
        return None
    match _operands(inputs[0], ps.Switch):
        case [outside, edge, inside] if _operands(inside, ps.Log1mexp):
            z = inside.owner.inputs[0]
            return pt.switch(outside, pt.log1mexp(edge), pt.switch(z > 0, np.nan, z))
    return None


def _in_logs(node: Any, inputs: list[Tensor]) -> Tensor | None:
    """The log and the powers of t / exp(b), as in a Weibull density, from log(t) - b."""
    is_log, is_power = (bool(_operands(node.outputs[0], operation)) for operation in (ps.Log, ps.Pow))
    match _operands(inputs[0], ps.TrueDiv) if is_log or is_power else []:
        case [t, scale] if is_log and _operands(scale, ps.Exp):
            return pt.log(t) - scale.owner.inputs[0]
        case [t, scale] if _operands(scale, ps.Exp) and not isinstance(inputs[1], pt.TensorConstant):
            # 1 is added to a t of 0, where the log would make the gradient undefined.
            power, is_zero = inputs[1], pt.eq(t, 0)
            size = pt.exp(power * (pt.log(abs(t) + is_zero) - scale.owner.inputs[0]))
            at_zero = pt.switch(power > 0, 0.0, pt.switch(power < 0, np.inf, 1.0))
            return pt.switch(is_zero, at_zero, signed_power(t, power, size))
    return None


def signed_power(base: Tensor, power: Tensor, size: Tensor) -> Tensor:
    """base^power, given its `size`, |base|^power. A negative base has whole powers only."""
    is_whole, is_even = pt.eq(pt.floor(power), power), pt.eq(2 * pt.floor(power / 2), power)
    return pt.switch(base < 0, pt.switch(is_whole, pt.switch(is_even, size, -size), np.nan), size)
