"""What `calibrant fit` has stored in a folder, as its report reads it. docs/fit.md describes the files."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ..study.errors import InputError, Problem
from ..study.load import load
from ..study.schema import Study
from .ownership import Ledger
from .run_folder import read_csv

RECORD, FIT_REPORT = "fit.json", "fit-report"
_FIT_AGAIN = "run `calibrant fit` again to rewrite it"


class _Part(BaseModel):
    """A part of fit.json. The keys that a report does not read are passed over."""

    model_config = ConfigDict(frozen=True)


class Cutoff(_Part):
    time: float
    unit: str
    date: str | None
    start: str | None


class AnalysisRecord(_Part):
    """The `stage` that an analysis is at, its stopping `rules` as they stand there, and the one that held."""

    engine: str
    has_posterior: bool
    reason: str
    stage: str
    verdict: str
    rules: dict[str, str]
    stop: str | None
    has_decided: bool


class FitRecord(_Part):
    """`percentiles` holds, by analysis and estimand, the posterior's value at each percent."""

    study: dict[str, Any]
    study_text: str = ""
    data: str
    data_fingerprint: str
    rows: int
    scenario: str | None
    cutoff: Cutoff | None = None
    analyses: dict[str, AnalysisRecord]
    percentiles: dict[str, dict[str, dict[float, float]]] = Field(default_factory=dict)
    notes: list[str]
    versions: dict[str, str]


class StoredFit:
    """A fit to one real data set. Opening it refuses files that have changed since they were written."""

    def __init__(self, folder: Path) -> None:
        self.folder, ledger = folder, Ledger(folder)
        for name in (RECORD, "fit.csv", "weights.csv"):
            if ledger.checksums[name] and (folder / name).exists() and not ledger.owns(name):
                cause = "has been changed since Calibrant wrote it"
                raise InputError(Problem(cause, _FIT_AGAIN, file=str(folder / name)))
        try:
            self.record = FitRecord.model_validate_json((folder / RECORD).read_bytes())
        except (OSError, ValidationError):
            cause = "does not hold what a report needs"
            raise InputError(Problem(cause, _FIT_AGAIN, file=str(folder / RECORD))) from None

    @cached_property
    def study(self) -> Study:
        return load(self.record.study)

    @cached_property
    def figures(self) -> dict[str, dict[tuple[str, str], float]]:
        """Each analysis's rows of fit.csv, by quantity and measure."""
        types = {"analysis": "str", "quantity": "str", "measure": "str", "value": "float64"}
        figures: dict[str, dict[tuple[str, str], float]] = {name: {} for name in self.record.analyses}
        for analysis, quantity, measure, value in read_csv(self.folder / "fit.csv", types).to_numpy(object):
            figures[analysis][quantity, measure] = value
        return figures

    @cached_property
    def weights(self) -> pd.DataFrame:
        """The rows of weights.csv."""
        return read_csv(self.folder / "weights.csv", {"analysis": "str"})
