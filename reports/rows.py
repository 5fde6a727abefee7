"""The rows of a run's CSV files, as the appendix reads them. docs/results.md describes each column."""

import math
from dataclasses import dataclass

import pandas as pd

from ..results.notes import Note, notes_in
from ..results.quantities import Quantity
from ..results.tables import SummaryRow, typed_rows

type AnalysisKey = tuple[str, str]  # a scenario and an analysis
type Level = float | str | tuple[float, ...] | None  # a scenario value; None where a scenario lacks it

_UNSAID = {"estimator": "", "subset": "all", "exact": math.nan, "note": ""}


@dataclass(frozen=True, kw_only=True, slots=True)
class Row(SummaryRow):
    """A row of summary.csv: a figure with its Monte Carlo error and 95% interval, and its exact value or NaN.

    The appendix reads a row of any other file as one of these with some fields added.
    """

    @property
    def key(self) -> AnalysisKey:
        return self.scenario, self.analysis

    @property
    def decoded(self) -> Quantity:
        """The parts of the quantity's name, such as its element or its look."""
        return Quantity.from_stored(self.quantity)

    @property
    def has_exact(self) -> bool:
        return math.isfinite(self.exact)

    @property
    def best_known(self) -> float:
        """The exact value, or else the simulated one."""
        return self.exact if self.has_exact else self.value

    @property
    def is_unreliable(self) -> bool:
        """Whether it is a mean of values with so heavy a tail that their expectation may not exist."""
        return Note.UNRELIABLE in notes_in(self.note)

    @property
    def exact_is_rounding(self) -> bool:
        """Whether the exact value is 0 but for rounding.

        In small units 1e-12 may be a real MSE, so a value counts as real if it is over 0.001 of its MCSE.
        """
        is_real = self.mcse > 0 and abs(self.exact) > 1e-3 * self.mcse
        return abs(self.exact) < 1e-12 and not is_real


@dataclass(frozen=True, kw_only=True, slots=True)
class ContrastRow(Row):
    """A difference between two analyses of a scenario, or a `combine` entry, which has no scenario.

    `levels` holds the scenario values by which such an entry is grouped.
    """

    name: str
    z: float
    paired: bool
    levels: tuple[tuple[str, Level], ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class FailureRow(Row):
    """One `check` of failures.csv, which concerns `count` fits."""

    check: str
    status: str
    count: int


@dataclass(frozen=True, kw_only=True, slots=True)
class RequirementRow(Row):
    """The verdict on one figure. `requirement` counts from 1, and a limit that is not set is NaN."""

    requirement: int
    at_least: float
    at_most: float
    verdict: str
    replicates_needed: float


@dataclass(frozen=True, kw_only=True, slots=True)
class ThresholdRow(Row):
    """How a propensity diagnostic would serve as an alarm at one threshold."""

    direction: str
    reading: str
    reference: str
    threshold: float


@dataclass(frozen=True, kw_only=True, slots=True)
class ObservedRow(Row):
    """The percentile, among the replicates, of the diagnostic that was `observed` in the cohort."""

    observed: float


def read_rows[R: Row](row_type: type[R], frame: pd.DataFrame) -> list[R]:
    """Read the rows of a table, which may lack the columns of summary.csv that do not apply to it."""
    absent = {name: value for name, value in _UNSAID.items() if name not in frame}
    return typed_rows(frame.assign(**absent), row_type)


def blank_row(key: AnalysisKey, quantity: str, measure: str, subset: str) -> Row:
    """Return the row of a figure that the run does not have."""
    blank = math.nan
    return Row(
        scenario=key[0], analysis=key[1], estimator="", quantity=quantity, measure=measure, subset=subset,
        value=blank, mcse=blank, low=blank, high=blank, exact=blank, used=0, attempted=0, note="",
    )  # fmt: skip


def stem(label: str) -> str:
    """Return the estimand or rule that a quantity belongs to: `p` for `p[0]`, `success` for `success@32`."""
    return Quantity.from_stored(label).name
