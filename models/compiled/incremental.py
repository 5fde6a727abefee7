"""A graph interpreted in NumPy for one data set after another, without repeating what has not changed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...study.language.functions import Array
from .leaves import Tensor, interpreted


class IncrementalFunction:
    """Gives what `interpreted` does, but runs an operation only if one of its inputs differs from last time.

    Most of a log density's operations belong to the priors, whose numbers seldom change with the data. Each
    result is contiguous and has its declared type, as compiled code that reads it by address needs.
    """

    def __init__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        function: Any = interpreted(inputs, outputs)
        self._graph = function.maker.fgraph
        self._cells: dict[Tensor, list[Any]] = {
            variable: [getattr(variable, "data", None)] for variable in self._graph.variables
        }
        for variable, container in zip(self._graph.inputs, function.input_storage, strict=True):
            self._cells[variable] = [container.storage[0]]  # a shared variable brings its own value
        computed = {variable: [False] for variable in self._cells}
        self._operations = [
            (node, node.op.make_thunk(node, self._cells, computed, [], impl="py"))
            for node in self._graph.toposort()
        ]
        self._is_current = False  # every cell holds the value that follows from the inputs' cells

    def __call__(self, *data: Array) -> list[Array]:
        was_current, self._is_current = self._is_current, False
        changed = set()
        for variable, values in zip(self._graph.inputs, data, strict=False):
            cell = self._cells[variable]
            if not (was_current and _is_identical(cell[0], values)):
                cell[0] = variable.type.filter(values.copy())
                changed.add(variable)
        for node, run in self._operations:
            if not was_current or not changed.isdisjoint(node.inputs):
                for output in node.outputs:
                    self._cells[output][0] = None
                run()
                changed.update(node.outputs)
        self._is_current = True
        return [np.asarray(self._cells[x][0], x.dtype, order="C") for x in self._graph.outputs]


def _is_identical(first: Array, second: Array) -> bool:
    return np.shape(first) == second.shape and first.tobytes() == second.tobytes()
