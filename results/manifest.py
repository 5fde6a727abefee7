"""`manifest.json`: what was run, and everything known of it apart from the replicates."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from ..study.errors import InputError, Problem

FORMAT_VERSION = 1
UNFINISHED = "unfinished.json"  # the manifest of a run that has begun and not ended

type Record = dict[str, Any]


class Entry(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants", defer_build=True)


class ScenarioEntry(Entry):
    label: str
    values: dict[str, float | str | list[float]]
    replicates: int
    n: int | None = None


class CellEntry(Entry):
    """One analysis in one scenario. The names of its Parquet files start with `key`."""

    key: str
    scenario: str
    analysis: str
    kind: Literal["model", "pymc", "python", "oracle", "fitted", "limit", "stated", "imported"]
    estimator: str
    engine: str
    why: str = ""
    fingerprints: dict[str, str] = {}


class Manifest(Entry):
    """`tables` holds named lists of records, such as the truths and the pre-flight checks.

    `files` holds the SHA-256 checksum of each table and each file of rows, once the run has ended.
    """

    format_version: int = FORMAT_VERSION
    command: str
    created: str
    study: dict[str, Any]
    study_text: str = ""
    seed: int | None = None
    random_numbers: Literal["independent", "common"] = "independent"
    versions: dict[str, str] = {}
    fingerprints: dict[str, str] = {}
    scenarios: list[ScenarioEntry]
    cells: list[CellEntry]
    tables: dict[str, list[Record]] = {}
    files: dict[str, str] = {}


def read_manifest(folder: Path, name: str = "manifest.json") -> Manifest:
    path = folder / name
    if not path.exists() and (folder / UNFINISHED).exists():
        raise InputError(
            Problem("holds a run that has not ended", "run the study again to finish it", file=str(folder))
        )
    try:
        manifest = Manifest.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        cause, hint = "does not exist", "name the `--out` folder of a run"
        if path.exists():
            cause = "is not a manifest that Calibrant can read"
            hint += "; if this is one, restore the file from a copy or run the study into a new folder"
        raise InputError(Problem(cause, hint, file=str(path))) from None
    if manifest.format_version > FORMAT_VERSION:
        cause = f"has format version {manifest.format_version}, which is newer than this Calibrant"
        raise InputError(Problem(cause, "upgrade Calibrant", file=str(path)))
    return manifest
