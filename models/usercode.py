"""A user's Python function, named in a study or passed directly, in a form that travels to workers."""

import hashlib
import inspect
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from calibrant.study.errors import mistake, suggest


@dataclass(frozen=True)
class UserCode:
    """`source` is the text of the function's file, or of the function itself if it was `given` directly."""

    path: Path | None
    name: str
    source: str
    given: Callable[..., Any] | None = None

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(f"{self.name}\n{self.source}".encode()).hexdigest()[:16]

    @property
    def function(self) -> Callable[..., Any]:
        if self.given:
            return self.given
        assert self.path
        members = vars(_module(self.path, self.source))
        if not callable(function := members.get(self.name)):
            defined = [name for name, member in members.items() if inspect.isfunction(member)]
            raise mistake(f"{self.path.name} has no function `{self.name}`", suggest(self.name, defined))
        return function  # type: ignore[no-any-return]


def user_code(reference: str | Callable[..., Any], folder: Path) -> UserCode:
    """The function that `file.py:function` names, with the file relative to `folder`."""
    if callable(reference):
        return UserCode(None, getattr(reference, "__name__", "function"), repr(reference), reference)
    file, _, name = reference.rpartition(":")
    try:
        source = (folder / file).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise mistake(
            f"`{file}` cannot be read ({cause})", "its path is relative to the study file"
        ) from None
    return UserCode((folder / file).resolve(), name.strip(), source)


def describe_exception(error: BaseException) -> str:
    """A failure's reason: the exception, then its traceback from the user's code on."""
    frames = error.__traceback__.tb_next if error.__traceback__ else None
    return f"{type(error).__name__}: {error}\n{''.join(traceback.format_tb(frames))}".rstrip()


@cache
def _module(path: Path, source: str) -> ModuleType:
    module = ModuleType(f"calibrant_user_{hashlib.sha256(source.encode()).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        raise mistake(f"{path.name} fails on import", describe_exception(error)) from None
    return module
