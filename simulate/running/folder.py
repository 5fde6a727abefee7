"""An output folder: one writer at a time, whole files or none, and no harm to what is not ours."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from calibrant.study.errors import InputError, Problem


@contextmanager
def claim(folder: Path, records: Iterable[str], patterns: Iterable[str]) -> Iterator[None]:
    """Hold the folder while a command writes the files that `patterns` match.

    Such files are replaced only if one of `records`, the command's own JSON files, shows that it made them.
    """
    records = list(records)
    lock = FileLock(folder / ".calibrant.lock", timeout=0)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if not any(_is_ours(folder / name) for name in records):
            for path in (path for pattern in [*records, *patterns] for path in folder.glob(pattern)):
                cause = f"holds `{path.name}`, which this command did not write and would replace"
                raise InputError(Problem(cause, "choose another `--out` folder", file=str(folder)))
        try:
            lock.acquire()
        except Timeout:
            hint = "wait for it to end, or choose another `--out` folder"
            raise InputError(Problem("another run is writing here", hint, file=str(folder))) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Turn a full disk, or any other refusal to write, into a plain message."""
    try:
        yield
    except OSError as error:
        cause = f"cannot be written ({os.strerror(error.errno) if error.errno else error})"
        hint = "make room or correct the path, and run the same command again: finished work is kept"
        raise InputError(Problem(cause, hint, file=str(folder))) from None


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


def _is_ours(path: Path) -> bool:
    return path.is_file() and b'"format_version"' in path.read_bytes()[:100]
