"""A user's Python function, named in a study or passed directly, in a form that travels to workers."""

import ast
import builtins
import hashlib
import inspect
import linecache
import random
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any

import numpy as np

from ..results.problems import FitProblem
from ..study.errors import mistake, suggest
from .digest import Digest

type Files = tuple[tuple[str, str], ...]  # each path, relative to the function's folder, with its text

_PACKAGE = "calibrant_user_"  # how the name of a user's file begins, as a module


@dataclass(frozen=True)
class UserCode:
    """`source` is the text of the function's file, or a digest of the function if it was `given` directly.

    `helpers` are the modules that it imports from its own folder, and `libraries` the other packages.
    A study's bare `function:` is the one that `takes_frame`, whatever it returns.
    """

    path: PurePath | None
    name: str
    source: str
    given: Callable[..., Any] | None = None
    helpers: Files = ()
    libraries: frozenset[str] = frozenset()
    takes_frame: bool = False

    @cached_property
    def fingerprint(self) -> str:
        parts = [self.name, self.source, *(part for helper in self.helpers for part in helper)]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]

    @property
    def files(self) -> list[str]:
        return [self.path.name, *(file for file, _ in self.helpers)] if self.path else []

    @property
    def function(self) -> Callable[..., Any]:
        if self.given:
            return self.given
        assert self.path
        members = vars(_module(self.path, self.source, self.helpers))
        if not callable(function := members.get(self.name)):
            defined = [name for name, member in members.items() if inspect.isfunction(member)]
            raise mistake(f"{self.path.name} has no function `{self.name}`", suggest(self.name, defined))
        return function  # type: ignore[no-any-return]


def user_code(reference: str | Callable[..., Any] | UserCode, folder: Path) -> UserCode:
    """The function that `file.py:function` names, with the file relative to `folder`."""
    if isinstance(reference, UserCode):
        return reference
    if callable(reference):
        name, digest = getattr(reference, "__name__", "function"), Digest(reference)
        return UserCode(None, name, digest.text, reference, libraries=frozenset(digest.libraries))
    file, _, name = reference.rpartition(":")
    path, source = (folder / file).resolve(), _read(folder, file)
    helpers: dict[str, str] = {}
    imported, unread = set[str](), [(path.name, source)]
    while unread:
        for module in _imports(*unread.pop()):
            imported.add(module.split("/")[0])
            for candidate in (f"{module}/__init__.py", f"{module}.py"):
                if candidate not in helpers and (path.parent / candidate).is_file():
                    helpers[candidate] = _read(path.parent, candidate)
                    unread.append((candidate, helpers[candidate]))
    libraries = frozenset(imported - {_dotted(candidate).split(".")[0] for candidate in helpers})
    return UserCode(PurePath(path), name.strip(), source, None, tuple(sorted(helpers.items())), libraries)


def forget_modules() -> None:
    """Drop the users' files that this process has run, so that each is run again when it is next needed."""
    _module.cache_clear()
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _Bundle)]
    for name in [name for name in sys.modules if name.startswith(_PACKAGE)]:
        del sys.modules[name]


def seed_globals(seed: int) -> None:
    """Let code that draws from NumPy's or Python's global generator, as a bootstrap may, repeat itself."""
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)


def describe_exception(error: BaseException) -> FitProblem:
    """A problem whose cause is the exception's type, with its message and the user's traceback."""
    frames = error.__traceback__.tb_next if error.__traceback__ else None
    if frames and frames.tb_frame.f_globals.get("__name__") == "calibrant.models.user_build":
        frames = frames.tb_next
    detail = f"{error}\n{''.join(traceback.format_tb(frames))}".rstrip()
    return FitProblem(type(error).__name__, detail)


def _read(folder: Path, file: str) -> str:
    try:
        return (folder / file).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise mistake(
            f"`{file}` cannot be read ({cause})", "its path is relative to the study file"
        ) from None


def _imports(file: str, source: str) -> Iterator[str]:
    """Each module that a file's `import` statements could load, as `package/module`."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # running the file reports it
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            stem: list[str] = []
            if isinstance(node, ast.ImportFrom):
                stem = file.split("/")[: -node.level] + (node.module.split(".") if node.module else [])
            for parts in (stem + alias.name.split(".") for alias in node.names):
                yield from ("/".join(parts[: length + 1]) for length in range(len(parts)))


def _dotted(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


@cache
def _module(path: PurePath, source: str, helpers: Files) -> ModuleType:
    name = f"{_PACKAGE}{hashlib.sha256(repr([path, source, helpers]).encode()).hexdigest()[:12]}"
    bundle = _Bundle(name, path.parent, helpers)
    sys.meta_path.insert(0, bundle)
    module = sys.modules[name] = ModuleType(name)
    module.__path__ = []
    try:
        bundle.run(module, path, source)
    except (Exception, SystemExit) as error:
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        raise mistake(f"{path.name} fails on import", str(describe_exception(error))) from None
    return module


class _Bundle(MetaPathFinder, Loader):
    """Serves a file's helpers from their text, as submodules of that version of the file.

    So they need no disk, are never stale, and cannot clash with another study's or the session's own.
    """

    def __init__(self, package: str, folder: PurePath, helpers: Files) -> None:
        self._package = package
        folders = {parent.as_posix() for file, _ in helpers for parent in PurePath(file).parents[:-1]}
        files = [*((f"{name}/__init__.py", "") for name in folders), *helpers]
        self._files = {f"{package}.{_dotted(file)}": (folder / file, text) for file, text in files}

    def run(self, module: ModuleType, path: PurePath, source: str) -> None:
        linecache.cache[str(path)] = len(source), None, source.splitlines(keepends=True), str(path)
        vars(module).update(__file__=str(path), __builtins__=vars(builtins) | {"__import__": self._import})
        exec(compile(source, str(path), "exec"), vars(module))

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name not in self._files:
            return None
        return ModuleSpec(name, self, is_package=self._files[name][0].name == "__init__.py")

    def exec_module(self, module: ModuleType) -> None:
        self.run(module, *self._files[module.__name__])

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        top = f"{self._package}.{name.split('.')[0]}"
        if level or top not in self._files:
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self._package}.{name}", fromlist=fromlist)
        return module if fromlist else sys.modules[top]
