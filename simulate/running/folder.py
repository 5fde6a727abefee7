"""An output folder: one writer at a time, and an early refusal if the user's files are in the way."""

import errno
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from ...results.files import writing
from ...results.ownership import Ledger, files_matching, is_record
from ...study.errors import InputError, Problem

LOCK, MARKER = ".calibrant.lock", ".calibrant.busy"
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)  # as on NFS without a lock daemon, or Lustre


@contextmanager
def claim(
    folder: Path, records: Sequence[str], patterns: Iterable[str], *, repair: bool = False
) -> Iterator[None]:
    """Hold the folder while a command works, having checked that it may write what `patterns` match.

    `records` are the command's own JSON files. A command that can `repair` its folder accepts any files
    there, provided that a record shows the folder to be its own.
    """
    if (folder / "__init__.py").exists():  # as `results`, the default, is in Calibrant's own checkout
        cause = "this folder holds Python source code, so no results are written in it"
        raise InputError(
            Problem(cause, "name another with `--out`, such as `--out my-results`", file=str(folder))
        )
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        ledger = Ledger(folder)
        is_own_folder = any(is_record(folder / name) or ledger.checksums[name] for name in records)
        if not (repair and is_own_folder):
            ledger.refuse_foreign(records[0], files_matching(folder, [*records, *patterns]))
        lock = _acquire(folder)
    try:
        yield
    finally:
        lock.release()


def _acquire(folder: Path) -> BaseFileLock:
    """Take the operating system's lock, or where the file system has none, make a marker file."""
    lock: BaseFileLock = FileLock(folder / LOCK, timeout=0)
    hint = "wait for it to end, or choose another `--out` folder"
    try:
        try:
            lock.acquire()
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            hint += f"; if that run was killed, delete {folder / MARKER}"
            lock = SoftFileLock(folder / MARKER, timeout=0)
            lock.acquire()
    except Timeout:
        raise InputError(Problem("another run is writing here", hint, file=str(folder))) from None
    return lock
