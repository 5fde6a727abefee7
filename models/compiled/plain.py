"""A model's log density as PyMC defines it, run in NumPy, with none of Calibrant's rewrites."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import clone_replace, rewrite_graph

from calibrant.models.compiled.lowering import Graphs, as_one_vector, joined
from calibrant.models.compiled.simplify import Tensor, rebuild
from calibrant.study.functions import Array

MOST_OPERANDS = 31  # PyTensor's interpreter takes no more in one operation


def plain_density(graphs: Graphs) -> Callable[..., tuple[Array, Array]]:
    """A function of a point and the data, which gives the log density and its gradient.

    As in PyMC, a failed check on a parameter gives -inf, and PyTensor's stabilising rewrites are applied
    before and after the gradient is taken.
    """
    x, pieces = as_one_vector(graphs.values)
    stable = ["canonicalize", "stabilize"]
    checks = "local_check_parameter_to_ninf_switch"
    logp = rewrite_graph(graphs.logp, include=[*stable, checks], clone=True)
    gradient = joined(pt.grad(logp, graphs.values, disconnected_inputs="ignore"))
    outputs = rewrite_graph(clone_replace([logp, gradient], pieces), include=stable)
    function: Callable[..., tuple[Array, Array]] = pytensor.function(
        [x, *graphs.data],
        rebuild(outputs, _in_pairs),
        mode=pytensor.compile.Mode(linker="py", optimizer=None),
        on_unused_input="ignore",
    )
    return function


def _in_pairs(node: Any, inputs: list[Tensor]) -> Tensor | None:
    """A very long sum or product, two operands at a time."""
    is_long = len(inputs) > MOST_OPERANDS and isinstance(getattr(node.op, "scalar_op", None), ps.Add | ps.Mul)
    return reduce(node.op, inputs) if is_long else None
