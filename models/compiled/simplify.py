"""Algebra on a log density, before its gradient is taken, that PyTensor does not do by itself."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph import rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Join, MakeVector, ScalarFromTensor
from pytensor.tensor.math import All

type Tensor = Any


def simplify(logp: Tensor) -> Tensor:
    """The same density in a form that is quicker, and no less stable."""
    (logp,) = rebuild([_checks_last(logp)], _survival)
    (logp,) = rebuild([rewrite_graph(logp, include=["canonicalize", "stabilize"])], _in_logs)
    return logp


def rebuild(outputs: Sequence[Tensor], change: Callable[[Any, list[Tensor]], Tensor | None]) -> list[Tensor]:
    """The graph with each node replaced by what `change(node, inputs)` gives, or else remade on its inputs.

    `change` may also edit `inputs` in place.
    """
    new: dict[Tensor, Tensor] = {}
    for node in toposort(outputs):
        inputs = [new.get(each, each) for each in node.inputs]
        if (changed := change(node, inputs)) is not None:
            new[node.outputs[0]] = changed
        elif any(a is not b for a, b in zip(inputs, node.inputs, strict=True)):
            for old, made in zip(node.outputs, node.op.make_node(*inputs).outputs, strict=True):
                units = [axis for axis, is_unit in enumerate(getattr(old, "broadcastable", ())) if is_unit]
                lost = [axis for axis in units if not made.broadcastable[axis]]  # only these may broadcast
                new[old] = pt.specify_broadcastable(made, *lost) if lost else made
    return [new.get(each, each) for each in outputs]


def substitute(outputs: Sequence[Tensor], replacements: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """The graph with some of its inputs replaced."""

    def on_replacements(node: Any, inputs: list[Tensor]) -> None:
        inputs[:] = [replacements.get(variable, variable) for variable in inputs]

    return [replacements.get(variable, variable) for variable in rebuild(outputs, on_replacements)]


def _operands(variable: Tensor, operation: type) -> list[Tensor]:
    """The inputs of an elementwise `operation`; none if the variable is anything else."""
    scalar_op = getattr(getattr(variable.owner, "op", None), "scalar_op", None)
    return list(variable.owner.inputs) if isinstance(scalar_op, operation) else []


def _checks_last(logp: Tensor) -> Tensor:
    """PyMC's checks on parameters as one last term, so that they do not split the loop over rows in two."""
    conditions = []

    def unchecked(node: Any, inputs: list[Tensor]) -> Tensor | None:
        if not isinstance(node.op, CheckParameterValue):
            return None
        conditions.extend(inputs[1:])
        return inputs[0]

    (logp,) = rebuild([logp], unchecked)
    breaches = []
    while conditions:
        condition = conditions.pop()
        if isinstance(getattr(condition.owner, "op", None), All | MakeVector | Join | ScalarFromTensor):
            conditions.extend(condition.owner.inputs)
        elif not _is_certain(condition):
            breaches.append(pt.switch(pt.as_tensor(condition), np.float64(0), np.float64(1)).sum())
    return logp + pt.switch(pt.add(0, *breaches) > 0, -np.inf, 0.0) if breaches else logp


def _is_certain(condition: Tensor) -> bool:
    """`sigmoid(x) >= 0` and `sigmoid(x) <= 1`, which every logistic likelihood would otherwise pay for."""
    for comparison, bound in ((ps.GE, 0), (ps.LE, 1)):
        match _operands(condition, comparison):
            case [value, limit] if _operands(value, ps.Sigmoid):
                found = pt.get_underlying_scalar_constant_value(limit, raise_not_constant=False)
                return bool(isinstance(found, np.ndarray | np.generic) and found == bound)
    return False


def _survival(node: Any, inputs: list[Tensor]) -> Tensor | None:
    """PyMC reaches a log survival function as log1mexp(log1mexp(z)), which underflows. It is z."""
    if not _operands(node.outputs[0], ps.Log1mexp):
        return None
    match _operands(inputs[0], ps.Switch):
        case [outside, edge, inside] if _operands(inside, ps.Log1mexp):
            return pt.switch(outside, pt.log1mexp(edge), inside.owner.inputs[0])
    return None


def _in_logs(node: Any, inputs: list[Tensor]) -> Tensor | None:
    """The log and the powers of t / exp(b), as in a Weibull density, from log(t) - b."""
    is_log, is_power = (bool(_operands(node.outputs[0], each)) for each in (ps.Log, ps.Pow))
    match _operands(inputs[0], ps.TrueDiv) if is_log or is_power else []:
        case [t, scale] if is_log and _operands(scale, ps.Exp):
            return pt.log(t) - scale.owner.inputs[0]
        case [t, scale] if _operands(scale, ps.Exp) and not isinstance(inputs[1], pt.TensorConstant):
            power, zero = inputs[1], pt.eq(t, 0)
            at_zero = pt.switch(power > 0, 0.0, pt.switch(power < 0, np.inf, 1.0))
            return pt.switch(zero, at_zero, pt.exp(power * (pt.log(t + zero) - scale.owner.inputs[0])))
    return None
