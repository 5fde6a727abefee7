"""A user's PyMC model: their function builds it for each data set, and compiled code is reused.

Only the function knows how the data enter its model: a centred covariate, a prior scaled by the outcome, an
array outside `pm.Data`. Models of one structure share their compiled code, and the numbers in them are
swapped. The build itself is skipped only where a tape (`usertape.py`) shows that it would give the same
model.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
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
from ...study.errors import InputError, mistake
from ...study.language.functions import Array
from ..batch import Batch
from ..column_types import types_in
from ..settings import own_settings
from ..user_build import Built, build
from ..user_data import as_argument, as_columns
from ..user_elements import check_lengths, variables_read
from ..usercode import UserCode, describe_exception
from .calls import densities
from .incremental import IncrementalFunction
from .kernel import Kernel, Loaded
from .leaves import Leaves, hidden_state, is_sparse
from .userchecks import refuse_tests_of_one_sign, refuse_two_readings
from .usertape import Tape, record

MOST_TAPES = 8  # a function that reads the number of rows needs one for each look
CHECK_EVERY = 256  # replays between two comparisons with a fresh build, after the 1st, 2nd, 4th and so on


@dataclass(frozen=True)
class _Compiled:
    """`interpreted` gives the log density and the variables in `names` at the start, and checks indices."""

    names: list[str]
    kernel: Kernel
    interpreted: Callable[..., list[Array]]


@dataclass(frozen=True)
class _Inputs:
    """All that a fit takes from a model: its compiled code, and the numbers at its leaves."""

    compiled: _Compiled
    data: list[Array]

    def same_as(self, other: "_Inputs | FitProblem") -> bool:
        if isinstance(other, FitProblem) or other.compiled is not self.compiled:
            return False
        return all(np.array_equal(*pair, equal_nan=True) for pair in zip(self.data, other.data, strict=True))


@dataclass(frozen=True)
class _Taped:
    """A model that its `tape` refills, with its leaves for each combination of its data's shapes."""

    tape: Tape
    built: Built
    recorded: dict[str, Any]
    leaves: LRUCache[Hashable, tuple[Leaves, _Compiled]] = field(default_factory=lambda: LRUCache(256))


class UserTarget:
    def __init__(self, resolved: ResolvedAnalysis, code: UserCode) -> None:
        self._resolved, self._code = resolved, code
        self._tested = sorted({name for rule in resolved.rules for name in rule.tested})
        self._compiled: LRUCache[str, _Compiled] = LRUCache(64)
        self._last: tuple[Hashable, Leaves, list[Any], _Compiled] | None = None
        self._taped: list[_Taped] = []
        self._may_record = True
        self._replays = 0

    def load(self, batch: Batch, position: int) -> Loaded | FitProblem:
        with own_settings():
            inputs = self._inputs(batch, position)
            return inputs if isinstance(inputs, FitProblem) else self._load(inputs, batch)

    def check(self, data_set: Batch) -> None:
        """Raise any mistake that `load` would on a batch of one, with nothing compiled."""
        with own_settings():
            inputs = self._built_afresh(data_set, 0)
            if isinstance(inputs, _Inputs):
                self._density_at_start(inputs, data_set)

    def _inputs(self, batch: Batch, position: int) -> _Inputs | FitProblem:
        """Replay a tape if one suits the data set, and otherwise call the function."""
        for taped in self._taped:
            if taped.tape.refill(as_argument(self._code, as_columns(batch, position))):
                return self._replayed(taped, batch, position)
        fresh = self._built_afresh(batch, position)
        if self._may_record and isinstance(fresh, _Inputs):
            self._may_record = self._record(batch, position, fresh) and len(self._taped) < MOST_TAPES
        return fresh

    def _replayed(self, taped: _Taped, batch: Batch, position: int) -> _Inputs | FitProblem:
        """The inputs of a model that was just refilled. Now and then they must equal a fresh build's."""
        try:
            inputs = self._inputs_of(taped)
        except Exception:  # the function's own model will say what is wrong
            return self._built_afresh(batch, position)
        self._replays += 1
        is_checked = self._replays.bit_count() == 1 or self._replays % CHECK_EVERY == 0
        if is_checked and not inputs.same_as(self._built_afresh(batch, position)):
            cause = f"the model that `{self._code.name}` builds depends on something other than its data"
            raise mistake(cause, "remove any counter, clock, changing file or random number from it")
        return inputs

    def _record(self, batch: Batch, position: int, fresh: _Inputs) -> bool:
        """Keep a tape of the function on this data set, if there is one and it gives the `fresh` model."""
        recording = record(self._code.function, as_argument(self._code, as_columns(batch, position)))
        if recording is None:
            return False
        model, tape = recording
        try:
            taped = _Taped(tape, Built(model), self._recorded(Built(model), batch))
            is_faithful = self._inputs_of(taped).same_as(fresh)
        except Exception:
            return False
        if is_faithful:
            self._taped.append(taped)
        return is_faithful

    def _inputs_of(self, taped: _Taped) -> _Inputs:
        shapes = tuple(container.get_value(borrow=True).shape for container, _ in taped.tape.containers)
        if shapes not in taped.leaves or not taped.leaves[shapes][0].shapes_hold():
            taped.leaves[shapes] = self._derived(taped.built.model, taped.recorded)
        leaves, compiled = taped.leaves[shapes]
        return _Inputs(compiled, leaves.data())

    def _built_afresh(self, batch: Batch, position: int) -> _Inputs | FitProblem:
        try:
            built = build(self._code, as_columns(batch, position))
            recorded = self._recorded(built, batch)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            return describe_exception(error)
        if self._last is None:
            columns = as_columns(batch, position)
            untyped = [name for name in columns if name not in types_in(batch, position)]
            refuse_two_readings(self._code, columns, untyped)
        try:
            if self._last is None and self._tested:
                refuse_tests_of_one_sign(built.model, {name: recorded[name] for name in self._tested})
            leaves, compiled = self._leaves(built.model, recorded)
            return _Inputs(compiled, leaves.data())
        except InputError:
            raise
        except Exception as error:
            return describe_exception(error)

    def _density_at_start(self, inputs: _Inputs, batch: Batch) -> float | FitProblem:
        """PyMC's log density at its starting point. The lengths of the variables are checked on the way."""
        try:
            with np.errstate(all="ignore"):
                log_density, *variables = inputs.compiled.interpreted(*inputs.data)
        except Exception as error:
            return describe_exception(error)
        lengths = dict(zip(inputs.compiled.names, map(np.size, variables), strict=True))
        check_lengths(self._resolved, lengths, batch)
        return float(log_density)

    def _load(self, inputs: _Inputs, batch: Batch) -> Loaded | FitProblem:
        expected = self._density_at_start(inputs, batch)
        if isinstance(expected, FitProblem):
            return expected
        try:
            loaded = inputs.compiled.kernel.load(inputs.data)
        except Exception as error:
            return describe_exception(error)
        actual = densities(loaded, loaded.start[None])[0][0]
        if np.isfinite(expected) and np.isfinite(actual) and not np.isclose(actual, expected, rtol=1e-6):
            return FitProblem("compiled density differs", f"{actual:.8g} where PyMC gives {expected:.8g}")
        return loaded

    def _recorded(self, built: Built, batch: Batch) -> dict[str, Any]:
        """The free variables, and the others that an estimand or a rule reads, by name."""
        model = built.model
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
        wanted = variables_read(self._resolved, variables, batch, "the PyMC model")
        return {name: built.variable(name) for name in (*(x.name for x in model.free_RVs), *wanted)}

    def _leaves(self, model: Any, recorded: Mapping[str, Any]) -> tuple[Leaves, _Compiled]:
        """Deriving the log density is the slow step, and is skipped if only `pm.Data` changed."""
        outline, shared = _outline(model, [*recorded.values()])
        if self._last and self._last[0] == outline:
            _, leaves, last_shared, compiled = self._last
            for old, new in zip(last_shared, shared, strict=True):
                old.set_value(new.get_value())
            if leaves.shapes_hold():
                return leaves, compiled
        leaves, compiled = self._derived(model, recorded)
        self._last = outline, leaves, shared, compiled
        return leaves, compiled

    def _derived(self, model: Any, recorded: Mapping[str, Any]) -> tuple[Leaves, _Compiled]:
        """The leaves of a model's log density, and the code for its structure."""
        leaves = Leaves(model, [*recorded], constants=True, converted=recorded)
        structure = leaves.structure()
        key = f"{[*recorded]} {structure}"
        if key not in self._compiled:
            graphs = leaves.graphs()
            at_start = pytensor.graph.clone_replace(
                [graphs.logp, *graphs.outputs], dict(zip(graphs.values, graphs.start, strict=True))
            )
            in_numpy = IncrementalFunction(graphs.data, at_start)
            self._compiled[key] = _Compiled(
                [*recorded], Kernel(structure, [*recorded], lambda: graphs), in_numpy
            )
        return leaves, self._compiled[key]


def _outline(model: Any, recorded: list[Any]) -> tuple[Hashable, list[Any]]:
    """Everything in a model but the values of its `pm.Data`, and those variables.

    Operations and transforms are compared as objects, so one that is made anew, and may hold data, differs.
    """
    outputs = [*model.basic_RVs, *model.potentials, *model.deterministics, *recorded]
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
