"""A run as the appendix reads it: its stored tables, as typed rows that can be looked up."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import pandas as pd

from ..results.agreement import exact_disagreements
from ..results.figure_keys import OF_THE_TRIAL
from ..results.fits import REPORTED
from ..results.quantities import Quantity
from ..results.records import Truth
from ..results.run_folder import Results
from ..study.language.expression import Node
from .grid import Grid
from .grouping import grouped
from .rows import (
    AnalysisKey,
    ContrastRow,
    FailureRow,
    ObservedRow,
    RequirementRow,
    Row,
    ThresholdRow,
    blank_row,
    read_rows,
    stem,
)
from .schedule import Schedules
from .trouble import Failures


class View:
    """The figures of a run. `entries` describes each analysis in each scenario, in the order of a table."""

    def __init__(self, results: Results) -> None:
        self.results, self.study, self.manifest = results, results.study, results.manifest
        self.grid = Grid(self.manifest, self.study)
        self.scenarios, self.analyses = self.grid.scenarios, self.grid.analyses
        in_order = sorted(self.manifest.cells, key=lambda entry: self.grid.numbers[entry.scenario])
        self.entries = {(entry.scenario, entry.analysis): entry for entry in in_order}
        self.imported = self.manifest.imported
        self.tables = self.manifest.tables.where(lambda record: record.scenario in self.scenarios)
        self.schedules = Schedules(self.study, self.analyses, self.tables.schedules)
        self.rows = self._informative(read_rows(Row, results.summary))
        by_figure = grouped(self.rows, lambda row: (row.quantity, row.measure, row.subset))
        self._figures = {figure: {row.key: row for row in rows} for figure, rows in by_figure.items()}

    def _informative[R: Row](self, rows: list[R]) -> list[R]:
        """Leave out the figures that the design itself settles.

        Those are the rate of a rule in the analysis that ignores it, and the size and dates of a follower.
        """
        settled = {
            analysis: self.schedules.ignored(analysis)
            if self.schedules.leads(analysis)
            else set(OF_THE_TRIAL)
            for analysis in self.analyses
        }
        if not any(settled.values()):
            return rows
        return [row for row in rows if stem(row.quantity) not in settled.get(row.analysis, ())]

    def get(self, key: AnalysisKey, quantity: str, measure: str, subset: str = "all") -> Row:
        """Return one figure, or a row of blanks if that analysis does not have it."""
        row = self._figures.get((quantity, measure, subset), {}).get(key)
        return row or blank_row(key, quantity, measure, subset)

    def rows_of(self, quantities: Sequence[str], measure: str, subset: str = "all") -> Iterator[Row]:
        """Yield the rows of these quantities in the order of a table, whether or not they have a value."""
        for quantity in quantities:
            rows = self._figures.get((quantity, measure, subset), {})
            yield from (rows[key] for key in self.entries if key in rows)

    def find(self, quantity: str, measure: str, subset: str = "all") -> list[Row]:
        """Return the figures that have a value, by scenario and then analysis."""
        return [row for row in self.rows_of([quantity], measure, subset) if math.isfinite(row.value)]

    def biases_and_rates(self) -> list[Row]:
        """Return the main figures: the bias of each estimand and the rate of each rule."""
        return [*self.rows_of(self.estimands, "bias"), *self.rows_of(self.rules, "rate")]

    def quantities(self, measure: str) -> list[str]:
        """Return the quantities that have this measure."""
        return list(dict.fromkeys(quantity for quantity, measured, _ in self._figures if measured == measure))

    @cached_property
    def subsets(self) -> list[str]:
        """The subsets of the replicates that were summarised."""
        return list(dict.fromkeys(subset for _, _, subset in self._figures))

    @cached_property
    def estimands(self) -> list[str]:
        """Each estimand, or each element of one that is a vector."""
        return self.quantities("bias")

    @cached_property
    def rules(self) -> list[str]:
        """Each decision and stopping rule, or each element of one, taken over the whole trial."""
        names = {*self.study.decisions, *(name for look in self.study.all_looks for name in look.rules)}
        names.update(name for analysis in self.study.analyses.values() for name in analysis.decisions)
        rates = {label: Quantity.from_stored(label) for label in self.quantities("rate")}
        return [label for label, rate in rates.items() if rate.name in names and rate.look is None]

    @cached_property
    def outputs(self) -> list[str]:
        """Each output of the study or of a user's estimator, or each element of one that is a vector."""
        reported = {
            column.removeprefix(f"fit.{REPORTED}")
            for key, entry in self.entries.items()
            if entry.method.runs_user_code
            for column in self.results.cell_rows(*key).schema.names
            if column.startswith(f"fit.{REPORTED}")
        }
        means = self.quantities("mean")
        return [label for label in means if stem(label) in self.study.outputs or label in reported]

    @cached_property
    def generator_sets_size(self) -> bool:
        """Whether a Python generator returned trials whose number of rows is not the scenario's `n`."""
        if isinstance(self.study.generate, dict) or self.schedules.size_varies:
            return False
        sizes = self.find("sample_size", "mean")
        return any(row.value != self.scenarios[row.scenario].n or row.mcse > 0 for row in sizes)

    @property
    def trial_measures(self) -> list[str]:
        """Those of the sample size and the duration that can differ from one trial to the next."""
        size_varies = self.schedules.size_varies or self.generator_sets_size
        varies = {"sample_size": size_varies, "duration": self.schedules.has_clock}
        return [name for name, does_vary in varies.items() if does_vary and self.find(name, "mean")]

    def decisions(self, analysis: str) -> dict[str, Node]:
        """Return the decisions that an analysis takes. Its own replace the study's of the same name."""
        spec = self.study.analyses.get(analysis)
        return self.study.decisions | (spec.decisions if spec else {})

    def estimand_of(self, quantity: str) -> str:
        """Return the estimand that a quantity belongs to. One element, such as `beta[1]`, may be its own."""
        return quantity if quantity in self.study.estimands else stem(quantity)

    def units(self, quantity: str) -> str:
        """Return the units of an estimand or of the duration, which may be empty."""
        if stem(quantity) == "duration" and self.schedules.has_clock:
            return self.schedules.time_unit
        estimand = self.study.estimands.get(self.estimand_of(quantity))
        return estimand.units if estimand else ""

    @cached_property
    def truths(self) -> dict[tuple[str, str], Truth]:
        """The true values, by scenario and estimand."""
        return {(truth.scenario, truth.quantity): truth for truth in self.tables.truths}

    @cached_property
    def log_rank_signs(self) -> dict[tuple[str, str], int]:
        """The true sign of each log-rank statistic that has one, by scenario and statistic."""
        return {(truth.scenario, truth.statistic): truth.sign for truth in self.tables.log_rank_truths}

    def stored(self, key: AnalysisKey, columns: Sequence[str], most: int) -> pd.DataFrame:
        """Return the first `most` replicates, with NaN for a column that this analysis does not store."""
        rows = self.results.cell_rows(*key, most).read(columns)
        frame: pd.DataFrame = rows.to_pandas(use_threads=False)
        return frame.reindex(columns=columns)

    @cached_property
    def disagreements(self) -> list[Row]:
        """The figures that differ from their exact values by more than chance allows."""
        return read_rows(Row, exact_disagreements(self.results))

    @cached_property
    def contrasts(self) -> list[ContrastRow]:
        """The rows of contrasts.csv in the subset `all`."""
        frame = self.results.contrasts
        frame = frame[frame["subset"] == "all"]
        levels = []
        for row in frame[["name", "scenario", *self.grid.levels]].to_dict("records"):
            by = () if row["scenario"] else self.study.combine[row["name"]].by
            names = [name for name in self.grid.levels if name in by and pd.notna(row[name])]
            levels.append(tuple((name, self.grid.shortened(name, row[name])) for name in names))
        columns = frame.drop(columns=list(self.grid.levels))
        rows = read_rows(ContrastRow, columns.assign(levels=pd.Series(levels, frame.index, object)))
        return self._informative(rows)

    @cached_property
    def requirements(self) -> list[RequirementRow]:
        """The rows of requirements.csv."""
        return read_rows(RequirementRow, self.results.requirements)

    @cached_property
    def thresholds(self) -> list[ThresholdRow]:
        """The rows of thresholds.csv."""
        return read_rows(ThresholdRow, self.results.thresholds)

    @cached_property
    def observed(self) -> list[ObservedRow]:
        """The rows of observed.csv."""
        return read_rows(ObservedRow, self.results.observed.assign(measure="percentile"))

    @cached_property
    def failures(self) -> Failures:
        """The rows of failures.csv."""
        return Failures(read_rows(FailureRow, self.results.failures))
