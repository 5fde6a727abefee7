"""A model's log density as PyMC defines it, with none of Calibrant's rewrites."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph import clone_replace, rewrite_graph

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
    return [x, *graphs.data], outputs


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
