"""A record of all that a user's function does with its data, from which `pm.Data` can be filled again.

Building a PyMC model takes many times longer than fitting it by importance sampling. The build can be
skipped only if the model is known to be the same, whatever the data. No number of trial calls can show that:
a branch may be taken in one data set of a thousand. So the function is called with a stand-in for its data,
through which nothing can be learnt unseen.

- A NumPy or pandas operation on a stand-in is recorded as a step, and gives another stand-in.
- A step whose result is a whole number, a Boolean or text, such as a length or the test of a branch, gives
  the function that result itself. The result is kept as a guard.
- `pm.Data` accepts a stand-in. Its container is sealed until the function returns, so that it cannot be read.
- Any other use, such as a float for a prior or an array in the graph, spoils the tape, which is never used.

On an unspoilt tape the function has seen nothing of the data but the guards. So for any data set that gives
the same guards it would take the same path, record the same steps and build the same model. Replaying the
steps gives the contents of that model's `pm.Data`, with any centring or scaling done afresh.

The argument assumes that the function depends on its data alone. `usermodel.py` checks that during the run.
"""

import operator
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn
from unittest.mock import patch

import numpy as np
import pymc as pm
from pymc.pytensorf import convert_data

from ...study.language.functions import Array

MOST_STEPS = 2000  # a function that loops over its rows is quicker to call than to replay

_DISCRETE = (bool, int, str, np.bool_, np.integer, np.dtype)
_IMMUTABLE = (*_DISCRETE, float, np.floating, type(None), type(...))
_ARITHMETIC = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_OTHER_OPERATORS = ("lt", "le", "eq", "ne", "gt", "ge", "neg", "pos", "abs", "invert", "call", "getitem",
                    "setitem", "contains", "index")  # fmt: skip
# The remaining ways in which Python can look at an object without asking it for an attribute.
_REVEALING = ("array", "buffer", "bytes", "ceil", "complex", "delattr", "delitem", "dir", "divmod", "enter",
              "exit", "float", "floor", "format", "fspath", "hash", "lshift", "next", "rdivmod", "repr",
              "reversed", "rlshift", "round", "rrshift", "rshift", "setattr", "sizeof", "str",
              "trunc")  # fmt: skip


class _Spoilt(BaseException):
    """Ends the recorded call. It is no `Exception`, so that the user's own handlers let it pass."""


@dataclass(frozen=True)
class _Result:
    """Stands, among a step's arguments, for the result of an earlier step. Result 0 is the data set."""

    number: int


@dataclass(frozen=True)
class _Step:
    """`guard` is the `repr` of the result, if the user's function was shown it."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    guard: str | None = None

    def apply(self, results: list[Any]) -> Any:
        def resolve(leaf: Any) -> Any:
            return results[leaf.number] if isinstance(leaf, _Result) else leaf

        return self.function(*_map_leaves(resolve, self.arguments), **_map_leaves(resolve, self.keywords))


@dataclass(frozen=True)
class Tape:
    """`containers` holds each `pm.Data` that the data reach, with the result that fills it."""

    steps: list[_Step]
    containers: list[tuple[Any, _Result]]

    def refill(self, data: Any) -> bool:
        """Put another data set in the model. False if the function might treat that one differently."""
        results = [data]
        for step in self.steps:
            try:
                results.append(step.apply(results))
            except Exception:  # the function would meet this error too, and may handle it
                return False
            if step.guard is not None and repr(results[-1]) != step.guard:
                return False
        contents = [(container, results[result.number]) for container, result in self.containers]
        if any((values.dtype.name, values.ndim) != (x.dtype, x.ndim) for x, values in contents):
            return False
        for container, values in contents:
            container.set_value(values, borrow=True)
        return True


def record(function: Callable[[Any], Any], data: Any) -> tuple[Any, Tape] | None:
    """What the function returns for these data, and its tape; or None if the tape is spoilt.

    A function that draws from a global random generator spoils it too, since each build is then different.
    """
    recorder, random_state = _Recorder(data), _global_random_state()
    try:
        with patch.object(pm, "Data", recorder.container):
            returned = function(_StandIn(recorder, _Result(0)))
    except (_Spoilt, Exception, SystemExit):
        return None
    if recorder.is_spoilt or _global_random_state() != random_state or not recorder.unseal():
        return None
    return returned, Tape(recorder.steps, recorder.containers)


class _Recorder:
    """Holds the real results of the steps so far, of which the user's function has only stand-ins."""

    def __init__(self, data: Any) -> None:
        self.steps: list[_Step] = []
        self.containers: list[tuple[Any, _Result]] = []
        self.is_spoilt = False
        self._results = [data]
        self._seal = _StandIn(self, None)
        self._make_container = pm.Data

    def spoil(self) -> NoReturn:
        self.is_spoilt = True
        raise _Spoilt

    def step(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Carry out an operation on the real values, and return a stand-in or a guarded result."""
        recorded = _map_leaves(self._argument, arguments), _map_leaves(self._argument, keywords)
        try:
            result = _Step(function, *recorded).apply(self._results)
        except Exception:
            self.spoil()
        acts_elsewhere = result is None and function is not operator.setitem  # as writing a file does
        if acts_elsewhere or len(self.steps) == MOST_STEPS:
            self.spoil()
        is_shown = _is_discrete(result)
        self.steps.append(_Step(function, *recorded, guard=repr(result) if is_shown else None))
        self._results.append(result)
        return result if is_shown else _StandIn(self, _Result(len(self.steps)))

    def container(self, name: str, value: Any, **keywords: Any) -> Any:
        """Take the place of `pm.Data`. Of its options, only `dims` and `model` read nothing of the value."""
        if type(value) is not _StandIn:
            return self._make_container(name, value, **keywords)
        if keywords.keys() - {"dims", "model"}:
            self.spoil()
        self.step(_as_contents, value)
        variable = self._make_container(name, self._results[-1], **keywords)
        variable.container.storage[0] = self._seal
        self.containers.append((variable, _Result(len(self.steps))))
        return variable

    def unseal(self) -> bool:
        """Give each container its values. False if the function has put something else in one."""
        if any(variable.container.storage[0] is not self._seal for variable, _ in self.containers):
            return False
        for variable, result in self.containers:
            variable.set_value(self._results[result.number])
        return True

    def _argument(self, leaf: Any) -> Any:
        """Only stand-ins and constants may meet the data. A callback or an `out=` could carry them off."""
        if type(leaf) is _StandIn:
            return object.__getattribute__(leaf, "result") or self.spoil()
        is_dtype = isinstance(leaf, type) and (
            leaf in (bool, int, float, str) or issubclass(leaf, np.generic)
        )
        return leaf if is_dtype or isinstance(leaf, _IMMUTABLE) else self.spoil()


class _StandIn:
    """What the user's function holds in place of one result. With no `result`, every use spoils the tape."""

    def __init__(self, recorder: _Recorder, result: _Result | None) -> None:
        object.__setattr__(self, "recorder", recorder)
        object.__setattr__(self, "result", result)

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_"):  # `isinstance` asks for `__class__`, and NumPy for `__array_interface__`
            _recorder_of(self).spoil()
        return _recorder_of(self).step(getattr, self, name)

    def __iter__(self) -> Iterator[Any]:
        items = _recorder_of(self).step(list, self)
        return (items[position] for position in range(len(items)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        return _recorder_of(self).step(getattr(ufunc, method), *inputs, **keywords)

    def __array_function__(self, function: Any, _: Any, arguments: Any, keywords: Any) -> Any:
        return _recorder_of(self).step(function, *arguments, **keywords)


def _recorder_of(stand_in: _StandIn) -> _Recorder:
    recorder: _Recorder = object.__getattribute__(stand_in, "recorder")
    return recorder


def _add_special_methods() -> None:
    """Python looks these up on the class, and so never passes them to `__getattribute__`."""

    def forward(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda self, /, *others, **keywords: _recorder_of(self).step(
            function, self, *others, **keywords
        )

    def reflected(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda self, other: _recorder_of(self).step(function, other, self)

    methods = {"len": forward(len), "bool": forward(bool), "int": forward(int)}
    for name in (*_ARITHMETIC, *(f"i{name}" for name in _ARITHMETIC), *_OTHER_OPERATORS):
        methods[name] = forward(getattr(operator, f"__{name}__"))
    for name in _ARITHMETIC:
        methods[f"r{name}"] = reflected(getattr(operator, f"__{name}__"))
    for name in _REVEALING:
        methods[name] = lambda self, /, *_, **__: _recorder_of(self).spoil()
    for name, method in methods.items():
        setattr(_StandIn, f"__{name}__", method)


_add_special_methods()


def _as_contents(value: Any) -> Array:
    """The array that `pm.Data` would hold. It refuses blanks, and holds a sparse matrix otherwise."""
    converted = convert_data(value)
    if type(converted) is not np.ndarray:
        raise TypeError("not a plain array")
    return converted.copy()


def _is_discrete(result: Any) -> bool:
    """Whether a result is of a kind that other data sets may well repeat, such as a shape."""
    return all(map(_is_discrete, result)) if type(result) is tuple else isinstance(result, _DISCRETE)


def _map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """A copy of nested lists, tuples, dicts and slices, with `change` applied to everything else in them."""
    if type(value) in (list, tuple):
        return type(value)(_map_leaves(change, item) for item in value)
    if type(value) is dict:
        return {change(key): _map_leaves(change, item) for key, item in value.items()}
    if type(value) is slice:
        return slice(*_map_leaves(change, (value.start, value.stop, value.step)))
    return change(value)


def _global_random_state() -> tuple[Any, ...]:
    _, key, *position = np.random.get_state()  # noqa: NPY002
    return np.asarray(key).tobytes(), *position, random.getstate()
