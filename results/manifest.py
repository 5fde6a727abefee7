"""`manifest.json`: what was run, and everything known of it apart from the replicates."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_serializer, field_validator

from ..study.errors import InputError, Problem
from .frozen import Frozen
from .migration import from_format_1
from .records import Tables

FORMAT_VERSION = 2
UNFINISHED = "unfinished.json"  # the manifest of a run that has begun and not ended


# Propensity scores are the true ones, fitted to each data set, held at that fit's limit, or stated.
type ScoreSource = Literal["oracle", "fitted", "limit", "stated"]


class ScenarioEntry(Frozen):
    """One scenario. Its `n` is None if its estimates were imported."""

    label: str
    values: dict[str, float | str | list[float]]
    replicates: int
    n: int | None = None


class MethodEntry(Frozen):
    """All that a reader of the results may know of an analysis's method."""

    has_posterior: bool = False
    runs_user_code: bool = False
    weighted: bool = False  # it estimates population means by weighting
    scores: ScoreSource | None = None  # where its propensity scores come from, if it has any
    imported: bool = False  # its estimates were made by another program


class AnalysisEntry(Frozen):
    """One analysis in one scenario. The names of its Parquet files start with `key`.

    Imported cells may share a key, and then each has its replicates in those files from `first_row` on.
    `kind` names the method for people. Code reads `method`, so that a new kind needs no new reader.
    """

    key: str
    first_row: int = 0
    scenario: str
    analysis: str
    kind: str
    method: MethodEntry
    estimator: str
    engine: str
    why: str = ""
    likelihoods: tuple[str, ...] | None = None  # the model's lines that observe data, where they are known
    fingerprints: dict[str, str] = Field(default_factory=dict)
    course: str = ""  # a fingerprint of its looks, updates and end, if its pre-flight checks depend on them


class Manifest(Frozen):
    """The description of a run. `format_version` is that of the file which it was read from.

    `files` holds the SHA-256 checksum of each table and each file of rows, once the run has ended.
    """

    format_version: int = FORMAT_VERSION
    command: str
    created: str
    study: dict[str, Any]
    study_text: str = ""
    seed: int | None = None
    random_numbers: Literal["independent", "common"] = "independent"
    versions: dict[str, str] = Field(default_factory=dict)
    fingerprints: dict[str, str] = Field(default_factory=dict)
    scenarios: list[ScenarioEntry]
    cells: list[AnalysisEntry]
    tables: Tables = Field(default_factory=Tables)
    files: dict[str, str] = Field(default_factory=dict)

    @property
    def imported(self) -> bool:
        """Whether the estimates were made by another program, and only summarised here."""
        return any(cell.method.imported for cell in self.cells)

    @field_validator("tables")
    @classmethod
    def _require_scenarios(cls, tables: Tables) -> Tables:
        for name, records in tables.by_name().items():
            if not all("scenario" in record.model_fields_set for record in records):
                raise ValueError(f"a record of `{name}` has no scenario")
        return tables

    @field_serializer("format_version")
    def _current_version(self, _: int) -> int:
        """A manifest is written in the current format, whichever it was read from."""
        return FORMAT_VERSION


def read_manifest(folder: Path, name: str = "manifest.json") -> Manifest:
    """Read a manifest of this format or of an earlier one."""
    path = folder / name
    if not path.exists() and (folder / UNFINISHED).exists():
        raise InputError(
            Problem("holds a run that has not ended", "run the study again to finish it", file=str(folder))
        )
    try:
        stored = json.loads(path.read_bytes())
        version = stored["format_version"]
        if version <= FORMAT_VERSION:
            return Manifest.model_validate(from_format_1(stored) if version == 1 else stored)
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
    ):  # the last three: JSON of another shape
        cause, hint = "does not exist", "name the `--out` folder of a run"
        if path.exists():
            cause = "is not a manifest that Calibrant can read"
            hint += "; if this is one, restore the file from a copy or run the study into a new folder"
        raise InputError(Problem(cause, hint, file=str(path))) from None
    cause = f"has format version {version}, which is newer than this Calibrant"
    raise InputError(Problem(cause, "upgrade Calibrant", file=str(path)))
