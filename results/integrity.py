"""Checking the files of a finished run against its manifest, before any figure is read from them."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..study.errors import InputError, Problem
from .files import checksum
from .manifest import Manifest
from .rows import SCHEMA_FILE, Part, is_readable, list_parts

MOST_NAMED = 10  # damaged files in one message

type Damage = tuple[str, str]  # a file's name in the folder, and what is wrong with it


def check_files(folder: Path, manifest: Manifest) -> None:
    """Raise an error unless each file has its checksum, and each cell has each of its replicates once.

    The manifests of 0.1.0 and 0.2.0 hold no checksums. Their Parquet files are read through instead, and
    `recount.py` checks their tables.
    """
    damage = list(_changed(folder, manifest.files))
    refuse_damage(folder, manifest, damage or list(_incomplete(folder, manifest)))


def refuse_damage(folder: Path, manifest: Manifest, damage: Sequence[Damage]) -> None:
    if not damage:
        return
    hint = f"restore it from a copy, or repair the folder by running `{manifest.command}` again"
    if not manifest.files:
        hint += f" (with Calibrant {manifest.versions.get('calibrant', 'as it was')}, or into a new folder)"
    raise InputError(*(Problem(cause, hint, file=str(folder / name)) for name, cause in damage[:MOST_NAMED]))


def _changed(folder: Path, checksums: Mapping[str, str]) -> Iterator[Damage]:
    for name, expected in checksums.items():
        try:
            if checksum(folder / name) != expected:
                yield name, "is not as Calibrant wrote it: its checksum differs from the manifest's"
        except FileNotFoundError:
            yield name, "does not exist, though the manifest lists it"
        except OSError as error:
            yield name, f"cannot be read ({error.strerror})"


def _incomplete(folder: Path, manifest: Manifest) -> Iterator[Damage]:
    stored = list_parts(folder)
    # This file has no checksum, since a run that adds an analysis widens it before that run has ended.
    if manifest.files and not is_readable(folder / "replicates" / SCHEMA_FILE, 0):
        yield f"replicates/{SCHEMA_FILE}", "is not as Calibrant wrote it"
    counts = {scenario.label: scenario.replicates for scenario in manifest.scenarios}
    for cell in manifest.cells:
        count = counts[cell.scenario]
        parts = [part for part in stored.get(cell.key, []) if part.start < cell.first_row + count]
        if not _covers(parts, cell.first_row + count):
            place = f"{cell.analysis}; {cell.scenario}"
            yield "replicates", f"does not hold each of the {count:,} replicates once ({place})"
        for part in parts:
            if manifest.files and part.path not in manifest.files:
                yield part.path, "is not in the manifest"
            elif not manifest.files and not is_readable(folder / part.path, part.stop - part.start):
                yield part.path, "is not as Calibrant wrote it"


def _covers(parts: Sequence[Part], count: int) -> bool:
    """Whether the parts, in order, run from replicate 0 to `count` or beyond, with no gap or overlap."""
    reached = 0
    for part in parts:
        if part.start != reached:
            return False
        reached = part.stop
    return reached >= count
