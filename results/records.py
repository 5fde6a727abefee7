"""The records of the manifest's tables: what is known of a run apart from its replicates.

Each type has the field names that `manifest.json` stores, and docs/results.md lists them. A record cannot be
changed, and one with an unknown or a missing field cannot be made.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from .boundaries import ANY_TOTAL, BoundaryRow, Span, TwoGroups, in_words, rows_of, spans_of
from .frozen import Frozen

type Verdict = Literal["agrees", "differs", "reversed", "unavailable"]


class Record(Frozen):
    """A row of one of the tables. Its `analysis` is None if it concerns the scenario as a whole.

    The routine that works a record out need not know where it belongs, since `placed` adds that. A manifest
    refuses a record that has no scenario.
    """

    scenario: str = ""
    analysis: str | None = None

    def placed(self, scenario: str, analysis: str | None = None) -> Self:
        """Return the same record as one of this scenario and analysis."""
        return self.model_copy(update={"scenario": scenario, "analysis": analysis})

    def as_row(self) -> dict[str, Any]:
        """Return the columns that `Results.table` shows."""
        row = self.model_dump(exclude={"scenario", "analysis"}) | {"scenario": self.scenario}
        return row if self.analysis is None else row | {"analysis": self.analysis}


class Truth(Record):
    """An estimand's true value, or None if it varies by replicate, with the error of its integration."""

    quantity: str
    value: float | None
    method: Literal["stated", "exact", "integrated"]
    error: float


class LogRankTruth(Record):
    """The sign that a log-rank `statistic` has in truth: -1 if group 1 has the later events, 0 if neither."""

    statistic: str
    sign: int


class PreflightCheck(Record):
    """An estimand's definition, or its estimate in one very large trial, against its truth."""

    check: Literal["definition", "limit"]
    quantity: str
    value: float
    error: float
    truth: float
    verdict: Verdict


class DensityCheck(Record):
    """The largest `discrepancy` between a conjugate log density and PyMC's, at `points` draws of each fit."""

    replicates: int
    points: int
    discrepancy: float


class Audit(Record):
    """A fast engine against NUTS on the same data sets.

    `difference` is the mean of the fast engine's value minus that of NUTS, and `worst` is the largest single
    difference as a multiple of its own error. `posterior_sd` is NaN for a probability.
    """

    stage: Literal["pilot", "audit"]
    quantity: str
    replicates: int
    difference: float
    difference_se: float
    posterior_sd: float
    worst: float
    agrees: bool


class PredictionAudit(Record):
    """A prediction by reweighting against one that fits each of the same futures afresh.

    `difference` is the share of `futures` in which the decision holds by reweighting, minus that by refits.
    `discordant` is the share in which the two differ. Unless it `agrees`, the run refits every future.
    """

    quantity: str
    replicates: int
    futures: int
    difference: float
    difference_se: float
    discordant: float
    agrees: bool


class ExactValue(Record):
    """An operating characteristic that was worked out without simulation."""

    quantity: str
    measure: str
    value: float
    method: Literal["enumeration", "numerical integration", "closed form"]


class PopulationValue(Record):
    """A large-sample value, with the standard error of its integration over the population."""

    quantity: str
    value: float
    error: float


class CandidateCheck(Record):
    """Whether a propensity candidate's limiting logits are the true ones, or None if that has no answer."""

    correct: bool | None
    score_error: float


class ObservedValue(Record):
    """A diagnostic of the cohort under its real treatment, and whether the replicates have its size."""

    quantity: str
    value: float
    same_size: bool


class CohortFigure(Record):
    """A figure of the regression `fit` to the cohort or, where that is empty, of the cohort itself."""

    fit: str
    quantity: str
    value: float


class PriorSummary(Record):
    """A parameter's effective prior sample size, or the prior probability of a rule's `P(...)`."""

    quantity: str
    measure: Literal["ess", "probability"]
    value: float
    error: float


class Boundary(Record):
    """The totals of the `outcome` at which a rule holds, at the look with `at` participants.

    With one group the rule holds where the total is in one of the spans of `totals`. With two `groups`,
    `rows` gives those spans for the second group at each total of the first. A rule that always or never
    holds has `totals` of `ANY_TOTAL` or of none, and names no outcome. Totals that have no upper limit were
    examined only as far as `examined_up_to`.
    """

    at: int
    rule: str
    outcome: str | None
    totals: tuple[Span, ...] = ()
    groups: TwoGroups | None = None
    rows: tuple[BoundaryRow, ...] = ()
    examined_up_to: int | None = None

    @classmethod
    def from_grid(
        cls,
        holds: NDArray[np.bool_],
        *,
        at: int,
        rule: str,
        outcome: str,
        groups: TwoGroups | None = None,
        examined_up_to: int | None = None,
    ) -> Self:
        """Make the boundary from whether the rule `holds` at each total, with an axis for each group."""
        if holds.all() or not holds.any():
            totals = spans_of(holds.ravel())
            return cls(at=at, rule=rule, outcome=None, totals=totals, examined_up_to=examined_up_to)
        if holds.ndim == 1:
            totals = spans_of(holds)
            return cls(at=at, rule=rule, outcome=outcome, totals=totals, examined_up_to=examined_up_to)
        if groups is None:
            raise ValueError("a boundary in two totals must say which groups they are of")
        rows = rows_of(holds)
        return cls(at=at, rule=rule, outcome=outcome, groups=groups, rows=rows, examined_up_to=examined_up_to)

    def sentence(self, total: str = "sum({outcome})") -> str:
        """Say where the rule holds. `total` is the wording for the outcome's total."""
        total = total.format(outcome=self.outcome)
        if self.groups:
            first, second = self.groups.conditions
            rows = "; ".join(f"{row.first}: {in_words(row.second)}" for row in self.rows)
            words = f"for each {total} where {first}, the one where {second} is as follows. {rows}"
        elif self.totals == ANY_TOTAL:
            words = "always"
        elif self.totals:
            words = f"{total} is {in_words(self.totals)}"
        else:
            words = "never"
        if self.examined_up_to is None:
            return words
        return f"{words} (totals up to {self.examined_up_to:,} were examined)"

    def as_row(self) -> dict[str, Any]:
        place = {"scenario": self.scenario, "analysis": self.analysis}
        return {"at": self.at, "rule": self.rule, "boundary": self.sentence()} | place


class Unpaired(Record):
    """An imported analysis that could not be paired, and the scenario that it is contrasted with."""

    reference: str


class SkippedRule(Record):
    """A rule that does not apply to an analysis."""

    rule: str
    reason: str


class Schedule(Record):
    """The labels of an analysis's `looks` and of its `end`. A stage is a position in them, the end last."""

    looks: tuple[float, ...]
    end: float


class ExamplePath(Record):
    """A `statistic` that a rule reads, at the `stages` of one trial. `stop` is the rule that stopped it."""

    statistic: str
    replicate: int
    stages: tuple[int, ...]
    values: tuple[float, ...]
    stop: str | None


class PathLimit(Record):
    """The fixed `values` with which a rule compares a statistic at these `stages`, and where it holds."""

    statistic: str
    rule: str
    holds_above: bool
    stages: tuple[int, ...]
    values: tuple[float, ...]


class MeanByStage(Record):
    """A mean over the first `trials` replicates at every stage, with its Monte Carlo error.

    It is of a part of the `state`, or of one arm's `share` of those who entered since the stage before.
    `used` counts the trials behind each.
    """

    kind: Literal["state", "share"]
    name: str
    element: int | None
    trials: int
    means: tuple[float, ...]
    errors: tuple[float, ...]
    used: tuple[int, ...]


class Tables(Frozen):
    """The manifest's tables, or a part of them. `first + second` joins two sets, table by table."""

    truths: list[Truth] = Field(default_factory=list)
    log_rank_truths: list[LogRankTruth] = Field(default_factory=list)
    preflight: list[PreflightCheck] = Field(default_factory=list)
    densities: list[DensityCheck] = Field(default_factory=list)
    audits: list[Audit] = Field(default_factory=list)
    prediction_audits: list[PredictionAudit] = Field(default_factory=list)
    exact: list[ExactValue] = Field(default_factory=list)
    population: list[PopulationValue] = Field(default_factory=list)  # a propensity candidate's balance
    unweighted: list[PopulationValue] = Field(default_factory=list)  # the imbalance before weighting
    coefficients: list[PopulationValue] = Field(
        default_factory=list
    )  # those that a fitted candidate converges to
    candidates: list[CandidateCheck] = Field(default_factory=list)
    observed: list[ObservedValue] = Field(default_factory=list)
    cohort: list[CohortFigure] = Field(default_factory=list)
    priors: list[PriorSummary] = Field(default_factory=list)
    boundaries: list[Boundary] = Field(default_factory=list)
    unpaired: list[Unpaired] = Field(default_factory=list)
    skipped: list[SkippedRule] = Field(default_factory=list)
    schedules: list[Schedule] = Field(default_factory=list)
    paths: list[ExamplePath] = Field(default_factory=list)
    path_limits: list[PathLimit] = Field(default_factory=list)
    adaptation: list[MeanByStage] = Field(default_factory=list)

    @classmethod
    def joined(cls, parts: Iterable["Tables"]) -> "Tables":
        """Join many sets of tables, in the order given."""
        joined: dict[str, Any] = defaultdict(list)
        for part in parts:
            for name, records in part.by_name().items():
                joined[name] += records
        return cls(**joined)

    def __add__(self, other: "Tables") -> "Tables":
        return Tables.joined([self, other])

    def by_name(self) -> dict[str, list[Record]]:
        """Return each table's records, for code that treats all the tables alike."""
        return {name: getattr(self, name) for name in Tables.model_fields}

    def placed(self, scenario: str, analysis: str | None = None) -> "Tables":
        """Return the same records as those of this scenario and analysis."""
        return self._changed(lambda records: [record.placed(scenario, analysis) for record in records])

    def where(self, keep: Callable[[Record], bool]) -> "Tables":
        """Return the records that pass a test."""
        return self._changed(lambda records: [record for record in records if keep(record)])

    def ordered(self, key: Callable[[Record], Any]) -> "Tables":
        """Return each table sorted by a key. Records with equal keys keep their order."""
        return self._changed(lambda records: sorted(records, key=key))

    def by_place(self) -> dict[tuple[str, str | None], "Tables"]:
        """Split the records by scenario and analysis. A place that has none is absent."""
        places: dict[tuple[str, str | None], dict[str, Any]] = defaultdict(lambda: defaultdict(list))
        for name, records in self.by_name().items():
            for record in records:
                places[record.scenario, record.analysis][name].append(record)
        return {place: Tables(**tables) for place, tables in places.items()}

    def checks(self) -> "Tables":
        """Return the costly checks of an analysis, which a later run into the same folder takes over."""
        return Tables(
            audits=self.audits,
            prediction_audits=self.prediction_audits,
            preflight=self.preflight,
            densities=self.densities,
        )

    def courses(self) -> "Tables":
        """Return what was learnt by taking some trials through their stages again."""
        return Tables(
            schedules=self.schedules,
            log_rank_truths=self.log_rank_truths,
            paths=self.paths,
            path_limits=self.path_limits,
            adaptation=self.adaptation,
        )

    def _changed(self, change: Callable[[list[Record]], list[Record]]) -> "Tables":
        changed: dict[str, Any] = {name: change(records) for name, records in self.by_name().items()}
        return Tables(**changed)
