"""The fingerprint of a function that is passed directly: the same in every session, until it is changed."""

import dis
import hashlib
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle

_PLAIN = (type(None), type(...), int, float, complex, str, bytes)


class Digest:
    """Covers the code, defaults and closure, and the globals that it reads, through the user's own modules.

    What is installed counts by name, and its package is noted in `libraries`. The user's own modules are
    marked to travel whole, since a worker may lack their files or find newer ones.
    """

    def __init__(self, function: object) -> None:
        self.libraries: set[str] = set()
        self._hash = hashlib.sha256()
        self._open: set[int] = set()
        self._add(function)
        self.text = self._hash.hexdigest()

    def _add(self, value: Any) -> None:
        if isinstance(value, _PLAIN):
            self._hash.update(value if isinstance(value, bytes) else ascii(value).encode())
        elif id(value) not in self._open:
            self._open.add(id(value))
            self._hash.update(f"{type(value).__name__}(".encode())
            for part in self._parts(value):
                self._add(part)
            self._open.remove(id(value))
        self._hash.update(b";")

    def _parts(self, value: Any) -> Any:
        match value:
            case list() | tuple():
                return value
            case set() | frozenset():
                return sorted(Digest(member).text for member in value)
            case dict():
                return value.items()
            case CodeType():
                names = value.co_names, value.co_varnames, value.co_argcount, value.co_kwonlyargcount
                return value.co_code, value.co_consts, value.co_exceptiontable, names
            case partial():
                return value.func, value.args, value.keywords
            case MethodType():
                return value.__func__, value.__self__
            case property():
                return [value.fget]
            case ModuleType():
                return _members(vars(value)) if self._is_own(value.__name__) else [value.__name__]
            case FunctionType() | type() if not self._is_own(value.__module__):
                return [
                    value.__module__,
                    value.__qualname__,
                    "<locals>" in value.__qualname__ and _closure(value),
                ]
            case FunctionType():
                read = {name: value.__globals__.get(name) for name in self._globals(value.__code__)}
                return value.__code__, value.__defaults__, value.__kwdefaults__, _closure(value), read
            case type():
                return value.__name__, value.__bases__, _members(vars(value))
        return self._state(value)

    def _state(self, value: Any) -> Any:
        if callable(value) and hasattr(value, "__wrapped__"):  # cached or compiled
            return [value.__wrapped__]
        if hasattr(type(value), "to_csv"):  # pandas lays out equal tables differently
            return value.to_csv(), str(value.dtypes)
        try:
            reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except TypeError:  # it cannot travel either, which is reported then
            return ()
        if isinstance(reduced, str):
            return [reduced]
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]

    def _globals(self, code: CodeType) -> Iterator[str]:
        for step in dis.get_instructions(code):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield step.argval
            elif step.opname == "IMPORT_NAME":
                self.libraries.add(step.argval.split(".")[0])
            elif isinstance(step.argval, CodeType):
                yield from self._globals(step.argval)

    def _is_own(self, name: str | None) -> bool:
        if name == "__main__" or (module := sys.modules.get(name or "")) is None:
            return True
        package = module.__name__.split(".")[0]
        path = Path(getattr(module, "__file__", None) or "")
        installed = {"site-packages", "dist-packages"} & set(path.parts)
        standard = path.is_relative_to(sysconfig.get_path("stdlib"))
        if package == "calibrant" or path.suffix != ".py" or installed or standard:
            self.libraries.add(package)
            return False
        cloudpickle.register_pickle_by_value(module)
        return True


def _closure(function: Any) -> list[Any]:
    return [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]


def _members(names: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Without what Python itself records, such as the file and the line."""
    return sorted((name, x) for name, x in names.items() if callable(x) or not name.startswith("__"))
