"""Writing a file whole or not at all."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from calibrant.study.errors import InputError, Problem


def write_whole(path: Path, write: Callable[[Path], object]) -> None:
    """Let `write` fill a hidden file, which takes the name `path` only once it is safely on disk."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path.parent):
        try:
            write(partial)
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Turn a full disk, or any other refusal to write, into a plain message."""
    try:
        yield
    except OSError as error:
        cause = f"cannot be written ({os.strerror(error.errno) if error.errno else error})"
        hint = "make room or correct the path, and run the same command again: finished work is kept"
        raise InputError(Problem(cause, hint, file=str(folder))) from None
