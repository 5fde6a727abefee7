"""Replacing a command's files without harm to anything that the user made or changed.

Each output folder has a ledger: the checksum and name of every file that Calibrant has put there. A file is
replaced or deleted only if its present contents are in the ledger. The ledger only grows, and a line is added
before its file appears, so neither a crash nor two commands at once can make Calibrant disown a file.
"""

import shutil
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from ..study.errors import InputError, Problem
from .files import STAGING, checksum, flush_to_disk, writing

LEDGER = ".calibrant-written"
SET_ASIDE = "set-aside"


class Ledger:
    """What Calibrant has written in one folder. Names are relative to it, with forward slashes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.checksums: dict[str, set[str]] = defaultdict(set)
        if (folder / LEDGER).exists():
            for line in (folder / LEDGER).read_text("utf-8", errors="replace").splitlines():
                digest, _, name = line.partition("  ")
                self.checksums[name].add(digest)

    def add(self, checksums: Mapping[str, str]) -> None:
        new = {name: digest for name, digest in checksums.items() if digest not in self.checksums[name]}
        if new:
            with writing(self.folder), (self.folder / LEDGER).open("a", encoding="utf-8") as file:
                file.write("".join(f"{digest}  {name}\n" for name, digest in new.items()))
        for name, digest in new.items():
            self.checksums[name].add(digest)

    def owns(self, name: str) -> bool:
        """Whether the file is there, exactly as Calibrant wrote it."""
        path = self.folder / name
        return path.is_file() and checksum(path) in self.checksums[name]

    def refuse_foreign(self, record: str, names: Iterable[str]) -> None:
        """Raise an error if any of these files is known to be the user's, or to have been edited.

        `record` is the command's JSON file. If it is older than the ledger, nothing is known of the files
        that came with it, and they are not refused.
        """
        predates_ledger = is_record(self.folder / record) and not self.checksums[record]
        problems = []
        for name in names:
            if not (self.folder / name).exists() or self.owns(name):
                continue
            if self.checksums[name]:
                cause = "has been changed since Calibrant wrote it, and would be replaced"
            elif predates_ledger and (self.folder / name).is_file():
                continue
            else:
                cause = "is a file that Calibrant did not write, and would be replaced"
            hint = "rename, move or delete it, or use another folder"
            problems.append(Problem(cause, hint, file=str(self.folder / name)))
        if problems:
            raise InputError(*problems)


def is_record(path: Path) -> bool:
    """Whether this is the JSON file in which a command says what it did."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b'"format_version"' in file.read(100)


def files_matching(folder: Path, patterns: Iterable[str]) -> list[str]:
    """The names of the files that these glob patterns match, and of all files in a folder that they match."""
    matches = [path for pattern in patterns for path in folder.glob(pattern)]
    files = [file for path in matches for file in (path.rglob("*") if path.is_dir() else [path])]
    return sorted({file.relative_to(folder).as_posix() for file in files if file.is_file()})


def time_stamp() -> str:
    """The time now, as the start of a name in `set-aside/`."""
    return datetime.now(UTC).strftime("%Y%m%d-%H%M%S.%f")


def set_aside(folder: Path, name: str) -> Path:
    """Move a file or folder into `set-aside/`, under the time now, and return its new path."""
    kept = folder / SET_ASIDE / f"{time_stamp()}-{name.replace('/', '-')}"
    with writing(folder / name):
        kept.parent.mkdir(exist_ok=True)
        (folder / name).replace(kept)
    return kept


@contextmanager
def replacing(
    folder: Path, record: str, outdated: Iterable[str] = (), *, repair: bool = False
) -> Iterator[Path]:
    """Give an empty folder to write in. When the block ends, its files all move into `folder`, or none does.

    `record` names the command's JSON file. Earlier files that match the glob patterns `outdated` are deleted
    if they are Calibrant's own, and otherwise left. A file of the user's that is in the way stops the
    command, unless it is to `repair` the folder: that file then moves to `set-aside/`.
    """
    work = folder / f"{STAGING}{uuid4().hex[:8]}"
    staging, backup = work / f"{STAGING}files", work / f"{STAGING}backup"
    try:
        with writing(folder):
            staging.mkdir(parents=True)
            yield staging
            ledger = Ledger(folder)
            new = {name: checksum(staging / name) for name in files_matching(staging, ["*"])}
            in_the_way = [name for name in new if _holds_other(folder / name, new[name])]
            if not repair:
                ledger.refuse_foreign(record, in_the_way)
            foreign = [name for name in in_the_way if not ledger.owns(name)]
            stale = [name for name in files_matching(folder, outdated) if name not in new]
            stale = [name for name in stale if ledger.owns(name)]
            ledger.add(new)
            for name in foreign:
                set_aside(folder, name)
            _swap(folder, staging, backup, sorted(new, key=lambda name: name == record), stale)
    finally:
        shutil.rmtree(work, ignore_errors=True)
    if foreign:
        moved = foreign[0] + (f" and {len(foreign) - 1} more" if len(foreign) > 1 else "")
        warnings.warn(f"moved the old {moved} to {folder / SET_ASIDE}, to keep any edits", stacklevel=3)


def _holds_other(path: Path, digest: str) -> bool:
    """Whether writing contents with this checksum at `path` would lose something."""
    return path.is_dir() or (path.exists() and checksum(path) != digest)


def _swap(folder: Path, staging: Path, backup: Path, new: Sequence[str], stale: Sequence[str]) -> None:
    """Move the new files in and the stale ones out. If one step fails, the earlier ones are undone."""
    for name in [*new, *stale]:
        if (folder / name).exists():
            with writing(folder / name):
                (backup / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder / name, backup / name)

    def restore(name: str) -> None:
        if (backup / name).exists():
            (backup / name).replace(folder / name)
        else:
            (folder / name).unlink()

    with ExitStack() as undo:
        for name in stale:
            with writing(folder / name):
                (folder / name).unlink()
            undo.callback(restore, name)
        for name in new:
            with writing(folder / name):
                flush_to_disk(staging / name)
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).replace(folder / name)
            undo.callback(restore, name)
        undo.pop_all()
    for parent in sorted({parent for name in stale for parent in Path(name).parents[:-1]}, reverse=True):
        if not any((folder / parent).iterdir()):
            (folder / parent).rmdir()
