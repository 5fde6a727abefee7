"""A PyMC model's graphs as a structure, which decides the compiled code, and the data at its leaves."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pytensor import sparse
from pytensor.compile.ops import FromFunctionOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Sum
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.subtensor import Subtensor
from pytensor.tensor.type import TensorType

from ...study.language.functions import Array
from ..digest import Digest
from .landmarks import component_starts
from .lowering import Graphs
from .plain import interpretable
from .simplify import rebuild

type Tensor = Any
type Place = tuple[Any, int]  # a node, and the position of one of its inputs

INTERPRETED = pytensor.compile.Mode(linker="py", optimizer=None)
PLAIN = (0, 1, -1, 2, -2, 0.5, -0.5, np.inf, -np.inf)  # PyTensor's stabilising rewrites look for these
SHAPE_LENGTH = 4  # whole numbers in an array up to this long may be a shape, and stay in the structure


class Leaves:
    """Each `pm.Data` is a leaf. With `constants`, so is any number that a user's code put in the graph.

    `names` are the variables to record, and `converted` holds what stands in for any of them.
    """

    def __init__(
        self, model: Any, names: Sequence[str], constants: bool, converted: Mapping[str, Tensor] | None = None
    ) -> None:
        self._values = model.value_vars
        start = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies=model.rvs_to_initial_values,
            return_transformed=True,
        )
        self._shapes = [value.type.shape for value in self._values]
        self._evaluate_shapes: Callable[[], list[Array]] | None = None
        if any(None in shape for shape in self._shapes):
            lengths = [point.shape for point in start]
            self._evaluate_shapes = interpreted([], lengths)
            self._shapes = self._current_shapes()
        start = [*map(_usable_start, start, self._shapes)]
        recorded = [converted[name] if converted and name in converted else model[name] for name in names]
        self._outputs = [
            model.logp(),
            *start,
            *model.replace_rvs_by_values(recorded),
            component_starts(model),
        ]
        self._outputs = _with_dense_leaves(self._outputs)
        self._places: dict[Place, Tensor] = {
            (node, position): operand
            for node in toposort(self._outputs)
            for position, operand in enumerate(node.inputs)
            if isinstance(operand.type, TensorType)
            and (isinstance(operand, SharedVariable) or (constants and _may_be_data(operand, node.op)))
        }
        self.variables = list(dict.fromkeys(self._places.values()))

    def shapes_hold(self) -> bool:
        """Whether the parameters keep their shapes, which a `pm.Data` or a dimension's length may decide."""
        return self._current_shapes() == self._shapes

    def _current_shapes(self) -> list[tuple[int, ...]]:
        if self._evaluate_shapes is None:
            return self._shapes
        with np.errstate(all="ignore"):
            return [tuple(shape.tolist()) for shape in self._evaluate_shapes()]

    def data(self) -> list[Array]:
        return [
            np.array(x.data if isinstance(x, Constant) else x.get_value(), order="C") for x in self.variables
        ]

    def structure(self) -> str:
        """Text that is the same for two models exactly when one compiled function serves both."""
        numbers = {variable: position for position, variable in enumerate(self.variables)}
        labels = {place: f"leaf {numbers[x]} {x.dtype} {_shape(x)}" for place, x in self._places.items()}
        lines = [repr(self._shapes), *_describe(self._outputs, self._values, labels)]
        return re.sub(r"0x[0-9a-f]+", "", "\n".join(lines))

    def graphs(self) -> Graphs:
        """The graphs with an input for each leaf."""
        data = {x: pt.tensor(dtype=x.dtype, shape=_shape(x)) for x in self.variables}
        values = {
            x: pt.tensor(dtype=x.dtype, shape=shape)
            for x, shape in zip(self._values, self._shapes, strict=True)
        }

        def on_inputs(node: Any, inputs: list[Tensor]) -> None:
            inputs[:] = [
                data[x] if (node, i) in self._places else values.get(x, x) for i, x in enumerate(inputs)
            ]

        logp, *rest, landmarks = (values.get(x, x) for x in rebuild(self._outputs, on_inputs))
        start, recorded = rest[: len(values)], rest[len(values) :]
        return Graphs([*values.values()], [*data.values()], logp, start, recorded, landmarks)


def interpreted(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Callable[..., list[Array]]:
    """A graph as a NumPy function. With a C++ compiler at hand, PyTensor would compile its inner graphs."""

    def without_empty_sums(node: Any, operands: list[Tensor]) -> Tensor | None:
        """PyMC's CAR density sums a scalar along an axis, which NumPy refuses."""
        if isinstance(node.op, Sum) and operands[0].ndim == 0:
            return operands[0].astype(node.outputs[0].dtype)
        return None

    runnable = rebuild(interpretable(outputs), without_empty_sums)
    with pytensor.config.change_flags(cxx=""):
        function: Callable[..., list[Array]] = pytensor.function(
            inputs, runnable, mode=INTERPRETED, on_unused_input="ignore"
        )
    return function


def _with_dense_leaves(outputs: list[Tensor]) -> list[Tensor]:
    """The graph with each sparse matrix made from arrays, which can be leaves like any other data."""
    assembled = {}
    for leaf in graph_inputs(outputs):
        if is_sparse(leaf):
            matrix = leaf.data if isinstance(leaf, Constant) else leaf.get_value()
            parts = matrix.data, matrix.indices, matrix.indptr, np.array(matrix.shape)
            assembled[leaf] = sparse.CSM(matrix.format)(*map(pytensor.shared, parts))

    def on_assembled(_: Any, inputs: list[Tensor]) -> None:
        inputs[:] = [assembled.get(x, x) for x in inputs]

    return rebuild(outputs, on_assembled) if assembled else outputs


def is_sparse(variable: Tensor) -> bool:
    return isinstance(variable.type, sparse.SparseTensorType)


def _shape(leaf: Tensor) -> tuple[int | None, ...]:
    """What stays the same from one data set to the next. A constant may be data of any length."""
    if isinstance(leaf, Constant):
        return tuple(1 if is_unit else None for is_unit in leaf.broadcastable)
    return tuple(leaf.type.shape)


def _usable_start(start: Tensor, shape: tuple[int, ...]) -> Tensor:
    """0 in place of PyMC's start where that needs a random generator, or is on a limit as a half-t's is."""
    if any(isinstance(operand.type, RandomType) for operand in graph_inputs([start])):
        return pt.zeros(shape)
    return pt.switch(pt.isinf(start), 0, start)


def _may_be_data(variable: Tensor, reader: Any) -> bool:
    if not isinstance(variable, Constant) or (variable.data.size == 1 and variable.data.item() in PLAIN):
        return False
    return (
        variable.data.dtype.kind == "f"
        or variable.data.size > SHAPE_LENGTH
        or isinstance(reader, Elemwise | DimShuffle)
        or (isinstance(reader, Subtensor) and variable.data.shape == (1,))  # the number of rows
    )


def hidden_state(op: Any) -> str:
    """A digest of an operation that may hold data of its own, such as a spline or a user's function."""
    settings = [op, *(getattr(op, key) for key in getattr(op, "__props__", ()))]
    packages = {type(setting).__module__.partition(".")[0] for setting in settings}
    if packages <= {"pytensor", "pymc", "builtins"} and not isinstance(op, FromFunctionOp):
        return ""
    return Digest([type(op), vars(op)]).text


def _describe(outputs: Sequence[Tensor], inputs: Sequence[Tensor], labels: dict[Place, str]) -> Iterator[str]:
    names = {variable: f"input {position}" for position, variable in enumerate(inputs)}

    def name(variable: Tensor) -> str:
        if isinstance(variable, Constant):
            return f"{variable.type} {np.asarray(variable.data).tolist()}"
        return names.get(variable, str(variable.type))

    for number, node in enumerate(toposort(outputs)):
        arguments = [
            labels.get((node, position)) or name(operand) for position, operand in enumerate(node.inputs)
        ]
        settings = [getattr(node.op, key) for key in getattr(node.op, "__props__", ())]
        yield f"{type(node.op).__name__} {node.op} {settings} {hidden_state(node.op)} {arguments}"
        if inner := getattr(node.op, "fgraph", None):
            yield from _describe(inner.outputs, inner.inputs, {})
        names |= {output: f"{number}.{position}" for position, output in enumerate(node.outputs)}
    yield repr([*map(name, outputs)])
