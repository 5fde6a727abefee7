"""The CSV files of a run, with a type for the rows of each. docs/results.md describes the columns."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, TypedDict

if TYPE_CHECKING:
    import pandas as pd

    from ..diagnostics.montecarlo import MonteCarloEstimate
    from ..study.schema import Study

FITTED_PRIORS = "fitted_priors"  # the one table that the manifest keeps within its study


@dataclass(frozen=True, kw_only=True, slots=True)
class SummaryRow:
    """One measure of one quantity, for an analysis in a scenario."""

    scenario: str
    analysis: str
    estimator: str
    quantity: str
    measure: str
    subset: str
    value: float
    mcse: float
    low: float
    high: float
    exact: float
    used: int
    attempted: int
    note: str


@dataclass(frozen=True, kw_only=True, slots=True)
class ContrastRow:
    """A weighted sum of figures. Its `scenario` is empty if the sum is over scenarios."""

    name: str
    scenario: str
    analysis: str
    estimator: str
    quantity: str
    measure: str
    subset: str
    value: float
    mcse: float
    low: float
    high: float
    exact: float
    used: int
    attempted: int
    z: float
    paired: bool
    note: str


@dataclass(frozen=True, kw_only=True, slots=True)
class FailureRow:
    """A count of troubled fits, or a check of what they could do to a figure."""

    scenario: str
    analysis: str
    check: str
    status: str
    quantity: str
    measure: str
    value: float
    mcse: float
    low: float
    high: float
    count: int
    used: int
    attempted: int
    note: str


@dataclass(frozen=True, kw_only=True, slots=True)
class RequirementRow:
    """The verdict on one figure that a requirement covers. A limit that it does not state is NaN."""

    requirement: int
    scenario: str
    analysis: str
    quantity: str
    measure: str
    subset: str
    at_least: float
    at_most: float
    value: float
    mcse: float
    low: float
    high: float
    exact: float
    used: int
    attempted: int
    verdict: str
    replicates_needed: float
    note: str


@dataclass(frozen=True, kw_only=True, slots=True)
class ThresholdRow:
    """How a propensity diagnostic behaves at one threshold, or over all of them."""

    scenario: str
    analysis: str
    quantity: str
    direction: str
    measure: str
    reading: str
    reference: str
    threshold: float
    value: float
    mcse: float
    low: float
    high: float
    used: int
    attempted: int


@dataclass(frozen=True, kw_only=True, slots=True)
class ObservedRow:
    """A diagnostic as `observed` in the cohort, with its percentile among the replicates as the `value`."""

    scenario: str
    analysis: str
    quantity: str
    observed: float
    value: float
    mcse: float
    low: float
    high: float
    used: int
    attempted: int
    note: str


type TableRow = SummaryRow | ContrastRow | FailureRow | RequirementRow | ThresholdRow | ObservedRow


def columns_of[Row: TableRow](row_type: type[Row]) -> tuple[str, ...]:
    """Return the columns of a table, in their order."""
    return tuple(field.name for field in fields(row_type))


# In summary and contrasts, one column for each scenario value follows `scenario`.
COLUMNS = {
    "summary": columns_of(SummaryRow),
    "contrasts": columns_of(ContrastRow),
    "convergence": ("scenario", "analysis", "replicate", "status", "reason", "engine", "attempts", "rhat",
                    "ess_bulk", "ess_tail", "divergences", "tree_depth_hits", "bfmi", "pareto_k", "ess",
                    "borderline"),
    "failures": columns_of(FailureRow),
    "requirements": columns_of(RequirementRow),
    "thresholds": columns_of(ThresholdRow),
    "observed": columns_of(ObservedRow),
}  # fmt: skip


class FigureColumns(TypedDict):
    """The columns in which every table gives a simulated figure."""

    value: float
    mcse: float
    low: float
    high: float
    used: int


def figure_columns(figure: "MonteCarloEstimate") -> FigureColumns:
    """Return a figure with its Monte Carlo error, its interval and its denominator."""
    return {
        "value": figure.value,
        "mcse": figure.mcse,
        "low": figure.low,
        "high": figure.high,
        "used": figure.used,
    }


def typed_rows[Row: TableRow](frame: "pd.DataFrame", row_type: type[Row]) -> list[Row]:
    """Return the rows of a table of `Results`, without the columns of scenario values."""
    names = columns_of(row_type)
    columns = [frame[name].tolist() for name in names]
    make: Callable[..., Any] = row_type
    return [make(**dict(zip(names, values, strict=True))) for values in zip(*columns, strict=True)]


def fitted_prior_rows(study: "Study") -> list[dict[str, str | float | None]]:
    """Return each summary of each fitted mixture, beside that of its history and the latter's error."""
    return [
        {
            "prior": name,
            "summary": figure.summary,
            "value": figure.mixture,
            "history": figure.history,
            "mcse": figure.mcse,
        }
        for name, history in study.priors.items()
        for figure in (history.fitted.figures if history.fitted else ())
    ]


def spelt(label: float | str) -> str:
    """Write a label or a scenario value: 100 rather than 100.0, and with no digit lost."""
    return label if isinstance(label, str) else repr(float(label)).removesuffix(".0")
