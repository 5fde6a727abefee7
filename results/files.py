"""Writing a file whole or not at all, and saying plainly why a write was refused."""

import errno
import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..study.errors import InputError, Problem

STAGING = ".calibrant-new-"  # starts the name of a hidden folder in which a command prepares its files

_MAKE_ROOM = "make room"
_CLOSE_IT = "close it if it is open in another program, such as Excel or Word, or check the permissions"
# Windows reports a file that another program holds open as EACCES, and a shared drive as EBUSY.
_REMEDIES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), _MAKE_ROOM),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EBUSY), _CLOSE_IT),
    errno.EROFS: "use a folder that can be written",
}


def write_whole(path: Path, write: Callable[[Path], object]) -> None:
    """Let `write` fill a hidden file, which takes the name `path` only once it is safely on disk.

    A file in a staging folder is flushed later, as it is moved out.
    """
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            write(partial)
            if not path.parent.name.startswith(STAGING):
                flush_to_disk(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def checksum(path: Path) -> str:
    """The SHA-256 digest of a file, as `sha256sum` prints it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn any refusal to write this file or folder into a message with the remedy for its cause."""
    try:
        yield
    except OSError as error:
        cause = f"cannot be written ({os.strerror(error.errno) if error.errno else error})"
        remedy = _REMEDIES.get(error.errno or 0, "check the path and the disk")
        hint = f"{remedy}; then run the same command again: finished work is kept"
        destination = Path(*(part for part in path.parts if not part.startswith(STAGING)))
        raise InputError(Problem(cause, hint, file=str(destination))) from None
