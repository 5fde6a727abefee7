"""Checksums of the data files that a user's code has read, so that a resumed run cannot mix two versions."""

import json
from collections.abc import Mapping
from pathlib import Path

from ...results.files import checksum, write_whole, writing
from ...study.errors import InputError, Problem
from ...study.schema import Study

DATA_FILES = ".calibrant-read"


def record_data_files(folder: Path, study: Study, checksums: Mapping[str, str]) -> None:
    """Add files to the folder's record, before any row that depends on them. A file keeps its first checksum.

    Files in the study's folder are named relative to it, so that the two can move together.
    """
    if not checksums:
        return
    recorded, study_folder = _recorded(folder), study.source.folder.resolve()
    files = dict(recorded)
    for name, digest in checksums.items():
        path = Path(name)
        if path.is_relative_to(study_folder):
            path = path.relative_to(study_folder)
        files.setdefault(path.as_posix(), digest)
    if files != recorded:
        write_whole(folder / DATA_FILES, lambda path: path.write_text(json.dumps(files, indent=1), "utf-8"))


def refuse_changed_data(folder: Path, study: Study, has_rows: bool) -> None:
    """Raise an error that names each recorded file whose contents have changed. No rows bind no files.

    A file that is not there is passed over: it was a scratch file, or it is on the workers' machines.
    """
    if not has_rows:
        with writing(folder):
            (folder / DATA_FILES).unlink(missing_ok=True)
        return
    cause = "the study's code reads this file, and it differs from the run that is stored in the folder"
    hint = "restore it, or choose a new `--out` folder; if it is only a scratch file, delete it"
    problems = []
    for name, digest in _recorded(folder).items():
        path = study.source.folder / name
        if path.is_file() and checksum(path) != digest:
            problems.append(Problem(cause, hint, file=str(path)))
    if problems:
        raise InputError(*problems)


def _recorded(folder: Path) -> dict[str, str]:
    path = folder / DATA_FILES
    return dict(json.loads(path.read_bytes())) if path.exists() else {}
