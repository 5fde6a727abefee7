"""The user's Python code, kept with a run's results so that `replay` needs nothing else.

A file is kept as text. A function that was passed directly is kept as a pickle, which nobody can read before
it runs. So, as Jupyter does with a notebook's outputs, each account keeps a list of the pickles that it made,
and any other is loaded only if the user says that it is trusted. Nothing but `replay` reads this folder.
"""

import hashlib
import os
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from ...models.usercode import UserCode, user_code
from ...results.files import write_whole, writing
from ...study.errors import InputError, Problem
from ...study.schema import Study
from ..isolation.processes import pack
from ..plan import ScenarioPlan

STORED_CODE = "stored-code"
ORIGIN = ".calibrant-origin"  # holds the path from the results to the study's folder
TRUSTED = "~/.calibrant/trusted"  # the SHA-256 checksum of each pickle that this account has stored

_stored_by_this_process: set[str] = set()  # serves where the home folder cannot be written


def store_code(folder: Path, study: Study, plans: Sequence[ScenarioPlan]) -> None:
    """Keep each of the study's functions under its fingerprint, and note where the study's files are."""
    plan = plans[0]
    stated = [plan.supplied.generator, *(analysis.traits.code for analysis in plan.analyses.values())]
    codes = {code.fingerprint: code for code in stated if code}
    for fingerprint, code in codes.items():
        if code.given:
            pickled = pack(code.given)
            _record_as_trusted(pickled)
            _write(folder / STORED_CODE / f"{fingerprint}.pickle", pickled)
        else:
            assert code.path
            for name, text in [(code.path.name, code.source), *code.helpers]:
                _write(folder / STORED_CODE / fingerprint / name, text.encode())
    if plan.supplied.cohort or any(code.path for code in codes.values()):
        _write(folder / ORIGIN, _path_between(folder, study.source.folder).encode())


def origin(folder: Path) -> Path | None:
    """Where the study's files were when it was run, if it has any."""
    if not (folder / ORIGIN).is_file():
        return None
    return (folder / (folder / ORIGIN).read_text("utf-8", errors="replace")).resolve()


def stored_file(folder: Path, fingerprint: str, reference: str, home: Path) -> UserCode | None:
    """The kept copy of `file.py:function`, if it is intact. It runs as though it were still in `home`."""
    file, _, function = reference.rpartition(":")
    kept, name = folder / STORED_CODE / fingerprint, Path(file).name
    if not (kept / name).is_file():
        return None
    code = user_code(f"{name}:{function}", kept)
    return replace(code, path=PurePath((home / file).resolve())) if code.fingerprint == fingerprint else None


def stored_function(folder: Path, fingerprint: str, trust: bool) -> Callable[..., Any] | None:
    """The kept copy of a function that was passed directly, if there is one."""
    path = folder / STORED_CODE / f"{fingerprint}.pickle"
    if not path.is_file():
        return None
    pickled = path.read_bytes()
    if not trust and _checksum(pickled) not in _trusted():
        cause = "holds Python code that this account did not store, and replaying would run it"
        hint = "if you trust whoever made these results, give `--trust`"
        raise InputError(Problem(cause, hint, file=str(path)))
    try:
        function: Callable[..., Any] = pickle.loads(pickled)
    except Exception as error:
        cause = f"cannot be loaded ({type(error).__name__}: {error})"
        hint = "install the packages that the function uses, at the versions in manifest.json"
        raise InputError(Problem(cause, hint, file=str(path))) from None
    return function


def _write(path: Path, contents: bytes) -> None:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, partial(Path.write_bytes, data=contents))


def _path_between(start: Path, end: Path) -> str:
    """A relative path, so that both folders can move together; between two Windows drives there is none."""
    start, end = start.resolve(), end.resolve()
    return (end.relative_to(start, walk_up=True) if start.anchor == end.anchor else end).as_posix()


def _checksum(pickled: bytes) -> str:
    return hashlib.sha256(pickled).hexdigest()


def _list_of_trusted() -> Path | None:
    """The list's file, unless the account has no home folder."""
    path = Path(os.path.expanduser(TRUSTED))  # noqa: PTH111 (`Path.expanduser` raises an error if there is none)
    return path if path.is_absolute() else None


def _trusted() -> set[str]:
    path = _list_of_trusted()
    with suppress(OSError):
        if path:
            return _stored_by_this_process | set(path.read_text("ascii", errors="replace").split())
    return set(_stored_by_this_process)


def _record_as_trusted(pickled: bytes) -> None:
    checksum, path = _checksum(pickled), _list_of_trusted()
    if path and checksum not in _trusted():
        with suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            with path.open("a", encoding="ascii") as file:
                file.write(f"{checksum}\n")
    _stored_by_this_process.add(checksum)
