"""A model's log density as PyMC defines it, with none of Calibrant's rewrites."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.mode import Mode
from pytensor.graph import clone_replace, rewrite_graph
from pytensor.scalar.loop import ScalarLoop

from .lowering import Graphs, as_one_vector, joined
from .simplify import Tensor, rebuild

MOST_OPERANDS = 31  # PyTensor's interpreter takes no more in one operation


def plain_graph(graphs: Graphs) -> tuple[list[Tensor], list[Tensor]]:
    """The inputs, a point and the data; and the outputs, the log density and its gradient.

    As in PyMC, a failed check on a parameter gives -inf, and PyTensor's stabilising rewrites are applied
    before and after the gradient is taken.
    """
    x, pieces = as_one_vector(graphs.values)
    stable = ["canonicalize", "stabilize"]
    logp = rewrite_graph(interpretable([graphs.logp])[0], include=stable, clone=True)
    gradient = joined(pt.grad(logp, graphs.values, disconnected_inputs="ignore"))
    outputs = rewrite_graph(clone_replace([logp, gradient], pieces), include=stable)
    return [x, *graphs.data], _with_compiled_series(outputs)


def _with_compiled_series(outputs: Sequence[Tensor]) -> list[Tensor]:
    """The graph with each of PyTensor's own series and continued fractions compiled, one at a time.

    They give the derivative of an incomplete gamma or beta function in its shape. The interpreter would take
    them a term and a row at a time, for minutes on a hundred rows.
    """

    def compiled(value: Tensor) -> Tensor:
        node = value.owner
        if node is None or not isinstance(getattr(node.op, "scalar_op", None), ScalarLoop):
            return value
        operands = [variable.type() for variable in node.inputs]
        series = node.op.make_node(*operands).outputs[value.index]
        function = pytensor.function(operands, series, mode=Mode("numba", None))
        as_operation = pytensor.wrap_py([operand.type for operand in operands], [value.type])
        return as_operation(lambda *arguments: function(*arguments))(*node.inputs)

    def on_compiled_series(node: Any, inputs: list[Tensor]) -> None:
        inputs[:] = map(compiled, inputs)

    return rebuild(outputs, on_compiled_series)


def interpretable(outputs: Sequence[Tensor]) -> list[Tensor]:
    """The graph as PyTensor's interpreter can run it: a failed check on a parameter gives -inf in place of
    an exception, and a very long sum or product is taken two operands at a time."""

    def change(node: Any, inputs: list[Tensor]) -> Tensor | None:
        if isinstance(node.op, CheckParameterValue) and node.op.can_be_replaced_by_ninf:
            return pt.switch(pt.all(inputs[1:]), inputs[0], -np.inf)
        if len(inputs) > MOST_OPERANDS and isinstance(getattr(node.op, "scalar_op", None), ps.Add | ps.Mul):
            return reduce(node.op, inputs)
        return None

    return rebuild(outputs, change)
