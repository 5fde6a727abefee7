"""A `pymc:` analysis: the user's function builds the model for each data set, and compiled code is reused.

Only the function knows how the data enter its model: a centred covariate, a prior scaled by the outcome, an
array outside `pm.Data`. So it is always called. What is saved is the compilation: models of one structure
share their code, and the numbers in them are swapped.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from cachetools import LRUCache
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort
from pytensor.tensor.type import TensorType

from ...results.problems import FitProblem
from ...study.analysis import ResolvedAnalysis
from ...study.errors import InputError, mistake, suggest
from ...study.language.expression import names
from ...study.language.functions import Array
from ..batch import Batch
from ..column_types import LARGEST_EXACT_INTEGER, types_in, with_type
from ..settings import own_settings
from ..user_build import build
from ..usercode import UserCode, describe_exception
from .calls import densities
from .kernel import Kernel, Loaded
from .leaves import Leaves, hidden_state, interpreted, is_sparse
from .userchecks import refuse_two_readings


@dataclass(frozen=True)
class _Compiled:
    kernel: Kernel
    interpreted: Callable[..., list[Array]]  # the log density at the start, in NumPy, which checks indices


class UserTarget:
    def __init__(self, resolved: ResolvedAnalysis, code: UserCode) -> None:
        self._resolved, self._code = resolved, code
        self._compiled: LRUCache[str, _Compiled] = LRUCache(64)
        self._last: tuple[Hashable, Leaves, list[Any], _Compiled] | None = None

    def load(self, batch: Batch, position: int) -> Loaded | FitProblem:
        with own_settings():
            return self._load(batch, position)

    def _load(self, batch: Batch, position: int) -> Loaded | FitProblem:
        try:
            built = build(self._code, as_columns(batch, position))
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            return describe_exception(error)
        recorded = self._recorded(built.model, batch)
        if self._last is None:
            columns = as_columns(batch, position)
            untyped = [name for name in columns if name not in types_in(batch, position)]
            refuse_two_readings(self._code, columns, untyped)
        try:
            leaves, compiled = self._leaves(built.model, recorded, built.converted)
            data = leaves.data()
            with np.errstate(all="ignore"):
                expected = float(compiled.interpreted(*data)[0])
            loaded = compiled.kernel.load(data)
        except Exception as error:
            return describe_exception(error)
        actual = densities(loaded, loaded.start[None])[0][0]
        if np.isfinite(expected) and np.isfinite(actual) and not np.isclose(actual, expected, rtol=1e-6):
            return FitProblem("compiled density differs", f"{actual:.8g} where PyMC gives {expected:.8g}")
        for name, shape in self._resolved.estimands.items():
            if loaded.sizes[name] != (shape.size or 1):
                cause = f"`{name}` has length {loaded.sizes[name]}, but its truth has {shape.size or 1}"
                raise mistake(cause, "make them agree")
        return loaded

    def _recorded(self, model: Any, batch: Batch) -> list[str]:
        """The free variables, and the others that an estimand or a rule reads."""
        if not isinstance(model, pm.Model):
            raise mistake(
                f"`{self._code.name}` returned {type(model).__name__}, not a pm.Model", "return the model"
            )
        if model.discrete_value_vars:
            cause = f"`{model.discrete_value_vars[0].name}` is discrete or missing, so NUTS cannot sample it"
            raise mistake(cause, "marginalise it; leave out blanks with `rows:`")
        if not model.free_RVs or not (model.observed_RVs or model.potentials):
            raise mistake("the model has no likelihood, or no parameter", "give a variable `observed=`")
        variables = [variable.name for variable in (*model.free_RVs, *model.deterministics)]
        in_rules = names(*(term.node for term in self._resolved.terms.values() if term.function == "P"))
        wanted = [
            *self._resolved.estimands,
            *sorted(x for x in in_rules if x in variables or x not in batch.values),
        ]
        for name in wanted:
            if name not in variables:
                raise mistake(f"the PyMC model has no variable `{name}`", suggest(name, variables))
        return list(dict.fromkeys([*(variable.name for variable in model.free_RVs), *wanted]))

    def _leaves(
        self, model: Any, recorded: list[str], converted: Mapping[str, Any] | None = None
    ) -> tuple[Leaves, _Compiled]:
        """Deriving the log density is the slow step, and is skipped if only `pm.Data` changed."""
        outline, shared = _outline(model, [*(converted or {}).values()])
        if self._last and self._last[0] == outline:
            _, leaves, last_shared, compiled = self._last
            for old, new in zip(last_shared, shared, strict=True):
                old.set_value(new.get_value())
            if leaves.shapes_hold():
                return leaves, compiled
        leaves = Leaves(model, recorded, constants=True, converted=converted)
        if (structure := leaves.structure()) not in self._compiled:
            graphs = leaves.graphs()
            at_start = pytensor.graph.clone_replace(
                graphs.logp, dict(zip(graphs.values, graphs.start, strict=True))
            )
            in_numpy = interpreted(graphs.data, [at_start])
            self._compiled[structure] = _Compiled(Kernel(structure, recorded, lambda: graphs), in_numpy)
        self._last = outline, leaves, shared, self._compiled[structure]
        return leaves, self._compiled[structure]


def as_columns(batch: Batch, position: int) -> dict[str, Any]:
    """One replicate's columns as arrays, with the types that a Python generator gave them.

    Any other column that holds only whole numbers comes as integers, so that it can index.
    """
    types, columns = types_in(batch, position), {}
    for name, values in batch.data(position).items():
        column = values[:, 0] if values.shape[1] == 1 else values
        if name in types:
            columns[name] = with_type(column, _array_type(types[name]))
        elif column.dtype != object and (np.abs(column) < LARGEST_EXACT_INTEGER).all():
            columns[name] = with_type(column, np.dtype(np.int64))
        else:
            columns[name] = column.copy()
    del columns["row"]
    return columns


def _array_type(dtype: Any) -> Any:
    """The NumPy type that stands for one of pandas', which PyMC cannot read. A categorical has none."""
    if isinstance(dtype, np.dtype) or hasattr(dtype, "categories"):
        return dtype
    return getattr(dtype, "numpy_dtype", np.dtype(object))


def _outline(model: Any, converted: list[Any]) -> tuple[Hashable, list[Any]]:
    """Everything in a model but the values of its `pm.Data`, and those variables.

    Operations and transforms are compared as objects, so one that is made anew, and may hold data, differs.
    """
    outputs = [*model.basic_RVs, *model.potentials, *model.deterministics, *converted]
    outputs += [model.rvs_to_values[variable] for variable in model.observed_RVs]
    numbers: dict[Any, int] = {}

    def describe(variable: Any) -> Hashable:
        if is_sparse(variable) and variable.owner is None:
            return object()  # it equals nothing, so a sparse matrix is read again for each data set
        if isinstance(variable, Constant):
            return variable.type, variable.signature()
        return variable.type, numbers.setdefault(variable, len(numbers))

    nodes = [
        (node.op, hidden_state(node.op), *map(describe, (*node.inputs, *node.outputs)))
        for node in toposort(outputs)
    ]
    ends = [
        (variable.name, describe(variable), model.rvs_to_transforms.get(variable)) for variable in outputs
    ]
    settings = repr([*model.rvs_to_initial_values.values()])
    shared = [
        variable
        for variable in numbers
        if isinstance(variable, SharedVariable) and isinstance(variable.type, TensorType)
    ]
    return (
        *nodes,
        *ends,
        settings,
        *(np.shape(variable.get_value(borrow=True)) for variable in shared),
    ), shared
