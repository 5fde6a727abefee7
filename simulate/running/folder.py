"""An output folder: one writer at a time, and no harm to what is not ours."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from calibrant.diagnostics.files import writing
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


def _is_ours(path: Path) -> bool:
    return path.is_file() and b'"format_version"' in path.read_bytes()[:100]
