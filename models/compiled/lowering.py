"""From a PyMC model's graphs to what is worked out once for a data set, and what at every point."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import clone_replace, rewrite_graph
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.type import DenseTensorType

from .simplify import rebuild, simplify
from .vectorised import vectorise

type Tensor = Any


@dataclass(frozen=True)
class Graphs:
    """A model in terms of its unconstrained `values` and its `data`, with no random variable left.

    `start` holds a starting point for each of `values`, and `outputs` the variables to record. Each row
    of `landmarks` is another starting point, joined. `logp` is PyMC's sum, with the priors' terms first.
    """

    values: list[Tensor]
    data: list[Tensor]
    logp: Tensor
    start: list[Tensor]
    outputs: list[Tensor]
    landmarks: Tensor = field(default_factory=lambda: pt.zeros((0, 0)))


@dataclass(frozen=True)
class Lowered:
    """`prepared` is a graph of the `data`: the start, the landmarks, the outputs' sizes and then the `fixed`
    arrays, which are all that reads no parameter. The last holds the weight of the priors, which is 1.

    The others are functions for Numba. `density(x, *fixed)` gives the log density and its gradient, and
    `expand(x, *fixed)` the outputs, joined.
    """

    data: list[Tensor]
    prepared: list[Tensor]
    density: Any
    expand: Any


def lower(graphs: Graphs) -> Lowered:
    x, pieces = as_one_vector(graphs.values)
    prior_weight = pt.vector("prior weight")
    terms, count = graphs.logp.owner.inputs, len(graphs.values)
    logp = simplify(prior_weight[0] * pt.add(0, *terms[:count]) + pt.add(0, *terms[count:]))
    gradient = joined(pt.grad(logp, graphs.values, disconnected_inputs="ignore"))
    varying = clone_replace([logp, gradient, joined(graphs.outputs)], pieces)
    varying = rewrite_graph(varying, include=["canonicalize", "stabilize", "specialize"], clone=True)
    varying, fixed = _hoist(varying, {x, prior_weight})
    varying = rebuild(varying, lambda node, inputs: vectorise(node, inputs, x))

    lengths = pt.stack([output.size for output in graphs.outputs])
    lengths = clone_replace(lengths, {value: pt.zeros(value.type.shape) for value in graphs.values})
    prepared = [joined(graphs.start), graphs.landmarks, lengths, *fixed, pt.ones(1)]
    prepared = rewrite_graph(prepared, include=["ShapeOpt", "canonicalize", "stabilize"], clone=True)
    inputs = [x, *fixed.values(), prior_weight]
    return Lowered(graphs.data, prepared, _jit(inputs, varying[:2]), _jit(inputs, varying[2:]))


def as_one_vector(values: Sequence[Tensor]) -> tuple[Tensor, dict[Tensor, Tensor]]:
    """A vector of all the parameters, and the piece of it that stands for each of `values`."""
    sizes = [int(np.prod(value.type.shape)) for value in values]
    x = pt.vector("x", shape=(sum(sizes),))
    pieces = {
        value: x[start] if value.ndim == 0 else x[start : start + size].reshape(value.type.shape)
        for value, size, start in zip(values, sizes, np.cumsum([0, *sizes]).tolist(), strict=False)
    }
    return x, pieces


def joined(parts: Sequence[Tensor]) -> Tensor:
    return pt.concatenate([part.ravel() for part in parts]).astype("float64")


def _hoist(outputs: list[Tensor], moving: set[Tensor]) -> tuple[list[Tensor], dict[Tensor, Tensor]]:
    """The graph with an input for each largest part that depends on none of `moving`; and those parts.

    Inputs have no axes of length 1: dropping one later would hide from LLVM that the array is contiguous.
    """
    moving = set(moving)
    fixed: dict[Tensor, Tensor] = {}

    @cache
    def stand_in(variable: Tensor) -> Tensor:
        if variable in moving or all(isinstance(leaf, Constant) for leaf in graph_inputs([variable])):
            return variable
        if not isinstance(variable.type, DenseTensorType) or isinstance(
            getattr(variable.owner, "op", None), DimShuffle
        ):
            return variable.owner.op.make_node(*map(stand_in, variable.owner.inputs)).outputs[variable.index]
        part = pt.atleast_1d(variable.squeeze())
        fixed[part] = part.type()
        units = [axis for axis, is_unit in enumerate(variable.broadcastable) if is_unit]
        return pt.expand_dims(fixed[part][0] if len(units) == variable.ndim else fixed[part], units)

    def on_stand_ins(node: Any, inputs: list[Tensor]) -> None:
        if moving.intersection(node.inputs):
            moving.update(node.outputs)
            inputs[:] = [
                new if old in moving else stand_in(old) for old, new in zip(node.inputs, inputs, strict=True)
            ]

    rebuilt = rebuild(outputs, on_stand_ins)
    return [new if old in moving else stand_in(old) for old, new in zip(outputs, rebuilt, strict=True)], fixed


def _jit(inputs: list[Tensor], outputs: list[Tensor]) -> Any:
    """The source is all that is kept: each compiled layer around it would optimise the whole again."""
    function = pytensor.function(
        [pytensor.In(variable, borrow=True, mutable=False) for variable in inputs],
        [pytensor.Out(variable, borrow=True) for variable in outputs],
        mode="NUMBA",
        on_unused_input="ignore",
    )
    return function.vm.jit_fn.py_func
