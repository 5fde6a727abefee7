"""A run as the appendix reads it: figures by name, and scenarios and analyses in words."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

import pandas as pd

from ..diagnostics.montecarlo import multiplier
from ..results.agreement import exact_disagreements
from ..results.manifest import CellEntry, Record
from ..results.rows import stem
from ..results.run_folder import Results
from ..study import scenarios
from ..study.language.expression import Node
from ..study.language.latex import symbol
from .document import Math, Rich, Value, known, listed, simulated, whole
from .formula import formula
from .numbers import count, plain, signed

type AnalysisKey = tuple[str, str]  # a scenario and an analysis
type Columns = dict[str | Math | tuple[str], Rich]

MOST_VALUE_COLUMNS = 5  # with more varying values, a table names a scenario by its number
LONG_VECTOR = 48  # characters: what two lines of a table's column hold
UNRELIABLE = "†"


class Row(NamedTuple):
    """One figure of the summary."""

    scenario: str
    analysis: str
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

    @property
    def cell(self) -> AnalysisKey:
        return self.scenario, self.analysis


class View:
    def __init__(self, results: Results) -> None:
        self.results, self.study, self.manifest = results, results.study, results.manifest
        self.scenarios = {entry.label: entry for entry in self.manifest.scenarios}
        self.numbers = {label: number for number, label in enumerate(self.scenarios, 1)}
        self.analyses = list(dict.fromkeys(cell.analysis for cell in self.manifest.cells))
        in_order = sorted(self.manifest.cells, key=lambda cell: self.numbers[cell.scenario])
        self.cells: dict[AnalysisKey, CellEntry] = {(cell.scenario, cell.analysis): cell for cell in in_order}
        self.imported = any(cell.kind == "imported" for cell in in_order)
        self.rows = as_rows(results.summary)
        self._index: dict[tuple[str, str, str], dict[AnalysisKey, Row]] = defaultdict(dict)
        for row in self.rows:
            self._index[row.quantity, row.measure, row.subset][row.cell] = row

    def find(self, quantity: str, measure: str, subset: str = "all") -> list[Row]:
        """The figures that have a value, by scenario and then analysis."""
        return [row for row in self.each([quantity], measure, subset) if math.isfinite(row.value)]

    def get(self, cell: AnalysisKey, quantity: str, measure: str, subset: str = "all") -> Row:
        """One figure; where there is none, a row of blanks."""
        found = self._index.get((quantity, measure, subset), {}).get(cell)
        blank = math.nan
        return found or Row(*cell, quantity, measure, subset, blank, blank, blank, blank, blank, 0, 0, "")

    def each(self, quantities: Sequence[str], measure: str, subset: str = "all") -> Iterator[Row]:
        """The rows of these quantities in the order of a table, with a value or not."""
        for quantity in quantities:
            found = self._index.get((quantity, measure, subset), {})
            yield from (found[cell] for cell in self.cells if cell in found)

    def quantities(self, measure: str) -> list[str]:
        return list(dict.fromkeys(quantity for quantity, its, _ in self._index if its == measure))

    @cached_property
    def subsets(self) -> list[str]:
        return list(dict.fromkeys(subset for _, _, subset in self._index))

    @cached_property
    def estimands(self) -> list[str]:
        """Each estimand, or each element of one that is a vector."""
        return self.quantities("bias")

    @cached_property
    def rules(self) -> list[str]:
        """Each decision and stopping rule, or each element of one."""
        names = {*self.study.decisions, *(name for look in self.study.looks for name in look.rules)}
        names.update(name for analysis in self.study.analyses.values() for name in analysis.decisions)
        return [
            quantity
            for quantity in self.quantities("rate")
            if stem(quantity) in names and "@" not in quantity
        ]

    def decisions(self, analysis: str) -> dict[str, Node]:
        own = self.study.analyses.get(analysis)
        return self.study.decisions | (own.decisions if own else {})

    def units(self, quantity: str) -> str:
        estimand = self.study.estimands.get(stem(quantity))
        return estimand.units if estimand else ""

    def records(self, table: str) -> list[Record]:
        """One of the manifest's tables, with NaN for an empty number."""
        found = self.manifest.tables.get(table, [])
        return [
            defaultdict(lambda: math.nan, {"analysis": ""} | {k: v for k, v in each.items() if v is not None})
            for each in found
            if each["scenario"] in self.scenarios
        ]

    @cached_property
    def truths(self) -> dict[tuple[str, str], Record]:
        return {(each["scenario"], each["quantity"]): each for each in self.records("truths")}

    def stored(self, cell: AnalysisKey, columns: Sequence[str], most: int) -> pd.DataFrame:
        """The first `most` stored rows, with NaN for a column that they lack."""
        rows = self.results.cell_rows(*cell, most).read(columns)
        frame: pd.DataFrame = rows.to_pandas(use_threads=False)
        return frame.reindex(columns=columns)

    @cached_property
    def contrasts(self) -> list[Any]:
        """The rows of contrasts.csv in the subset `all`, with a `combine` row's `by` values as `levels`."""
        frame, found = self.results.contrasts, []
        for row in frame[frame["subset"] == "all"].to_dict("records"):
            by = () if row["scenario"] else self.study.combine[row["name"]].by
            levels = tuple(
                (name, self._shortened(name, row[name]))
                for name in self.levels
                if name in by and pd.notna(row[name])
            )
            found.append(SimpleNamespace(**row | {"levels": levels}))
        return found

    @cached_property
    def audit(self) -> dict[str, list[Any]]:
        """The rows of failures.csv by their `check`. `count` is renamed `fits`, since a tuple has its own."""
        found = defaultdict(list)
        for row in self.results.failures.rename(columns={"count": "fits"}).itertuples():
            found[row.check].append(row)
        return found

    @cached_property
    def counts(self) -> dict[tuple[str, str, str], Any]:
        return {(row.scenario, row.analysis, row.quantity): row for row in self.audit["count"]}

    def fits(self, cell: AnalysisKey, *events: str) -> int:
        """How many fits were `failed`, `not_converged`, `separated`, `retried` or `borderline`."""
        return sum(self.counts[*cell, event].fits for event in events if (*cell, event) in self.counts)

    def trouble(self, cell: AnalysisKey) -> Columns:
        """The columns that stand beside every bias and every rate."""
        unsettled = math.nan if self.imported else self.fits(cell, "not_converged", "separated")
        return {"Failed": whole(self.fits(cell, "failed")), "Not converged": whole(unsettled)}

    @cached_property
    def disagreements(self) -> list[Row]:
        return as_rows(exact_disagreements(self.results))

    def beyond_noise(self, row: Any, examined: int, replicates: int | None = None) -> bool:
        """Whether a figure differs from 0, at 5% for all those `examined` together (Bonferroni)."""
        errors = multiplier((replicates or row.used) - 1, 0.025 / examined)
        return bool(abs(row.value) > max(errors * row.mcse, 1e-12))

    @cached_property
    def levels(self) -> dict[str, list[Any]]:
        """The distinct levels of each scenario value, None among them if a scenario lacks it."""
        names = dict.fromkeys(name for entry in self.scenarios.values() for name in entry.values)
        return {
            name: list(dict.fromkeys(self.level(each, name) for each in self.scenarios)) for name in names
        }

    @cached_property
    def varying(self) -> list[str]:
        return [name for name, levels in self.levels.items() if len(levels) > 1]

    def level(self, scenario: str, name: str) -> Any:
        """A scenario's value of `name`. A long vector goes by its short name."""
        level = self.scenarios[scenario].values.get(name)
        if not isinstance(level, list):
            return level
        return self.long_vectors.get(name, {}).get(tuple(level), tuple(level))

    @cached_property
    def long_vectors(self) -> dict[str, dict[tuple[float, ...], str]]:
        """For each scenario value with a vector too long to repeat, the short name of each of its vectors."""
        vectors: dict[str, dict[tuple[float, ...], None]] = defaultdict(dict)
        for entry in self.scenarios.values():
            for name, level in entry.values.items():
                if isinstance(level, list):
                    vectors[name][tuple(level)] = None
        return {
            name: {vector: f"vector\u00a0{number}" for number, vector in enumerate(distinct, 1)}
            for name, distinct in vectors.items()
            if len(distinct) > 1 and max(len(spell(vector)) for vector in distinct) > LONG_VECTOR
        }

    def _shortened(self, name: str, text: Any) -> Any:
        """A value as a CSV file spells it, or the short name of that vector."""
        short_names = self.long_vectors.get(name, {})
        return next((short for vector, short in short_names.items() if scenarios.spell(vector) == text), text)

    def _label(self, scenario: str) -> str:
        """A scenario's label, with the short name of any long vector in it."""
        label = scenario
        for name in self.long_vectors:
            level = self.scenarios[scenario].values.get(name)
            if isinstance(level, list):
                written = f"{name}={scenarios.spell(tuple(level))}"
                label = label.replace(written, f"{name}={self.level(scenario, name)}")
        return label

    @cached_property
    def named(self) -> bool:
        """Whether the author named the scenarios."""
        grids = self.study.scenarios if isinstance(self.study.scenarios, list) else [self.study.scenarios]
        return any("name" in grid for grid in grids)

    def where(self, scenario: str, analysis: str = "") -> Columns:
        """The columns that say which scenario and analysis a row is about, where there is a choice."""
        columns: Columns = {}
        if self.named and len(self.scenarios) > 1:
            columns["Scenario"] = self._label(scenario)
        elif len(self.varying) > MOST_VALUE_COLUMNS:
            columns["Scenario"] = whole(self.numbers[scenario])
        else:
            columns |= self.values(scenario, self.varying)
        return columns | ({"Analysis": analysis} if len(self.analyses) > 1 else {})

    def values(self, scenario: str, names: Sequence[str]) -> Columns:
        return self.spelt({name: self.level(scenario, name) for name in names})

    def spelt(self, levels: Mapping[str, Any]) -> Columns:
        return {
            _heading(name): Value(spell(level), level) if isinstance(level, float) else spell(level)
            for name, level in levels.items()
        }

    def about(self, row: Row, quantities: Sequence[str], heading: str = "Estimand") -> Columns:
        """`where`, led by the quantity if the table holds several."""
        return ({heading: row.quantity} if len(quantities) > 1 else {}) | self.where(*row.cell)

    def setting(self, scenario: str, names: Sequence[str] | None = None) -> str:
        """A scenario in words, or only these of its values."""
        if names is None and self.named:
            return self._label(scenario)
        return self.in_words({x: self.level(scenario, x) for x in (self.varying if names is None else names)})

    def in_words(self, levels: Mapping[str, Any]) -> str:
        return ", ".join(
            f"{letters(name)}\u00a0=\u00a0{spell(level)}"
            for name, level in levels.items()
            if level is not None
        )

    def place(self, scenario: str, analysis: str = "") -> str:
        """The end of a sentence that says where a figure was found; empty if there is no choice."""
        setting = self.setting(scenario) if len(self.scenarios) > 1 else ""
        at = f" in scenario “{setting}”" if self.named else f" at {setting}"
        return self.under(analysis) + (at if setting else "")

    def out_of(self, some: int, rows: Sequence[Any]) -> str:
        """Such as "3 of 12 scenarios"; they are cases if a scenario has several rows."""
        alone = len({row.scenario for row in rows}) == len(rows)
        share = f"{some:,} of" if some < len(rows) else "all"
        return f"{share} {len(rows):,} {'scenarios' if alone else 'cases'}".replace("all 2 ", "both ")

    def replicates(self, noun: str = "replicate") -> str:
        """How many each scenario has: "1,000 replicates", or "200 to 800 replicates"."""
        counts = sorted({entry.replicates for entry in self.scenarios.values()})
        return f"{counts[0]:,} to " * (len(counts) > 1) + count(counts[-1], noun)

    def under(self, analysis: str) -> str:
        return f" under “{analysis}”" if analysis and len(self.analyses) > 1 else ""

    def title(self, cell: AnalysisKey) -> str:
        """A short name for a panel or a line of a figure."""
        setting = self.setting(cell[0]) if len(self.scenarios) > 1 else ""
        return "; ".join(filter(None, (cell[1] if len(self.analyses) > 1 else "", setting)))

    def naming(self, quantities: Sequence[str]) -> Rich:
        """The estimands with their units, for a caption."""
        stems = dict.fromkeys(map(stem, quantities))
        return listed(
            [Math(symbol(name)), f" ({self.units(name)})" * bool(self.units(name))] for name in stems
        )


def _heading(name: str) -> Math | tuple[str]:
    """A word can wrap, as mathematics cannot. In a tuple, it is never mistaken for a fixed heading."""
    if letters(name) != name or len(name) == 1:
        return Math(symbol(name))
    return (name.replace("_", " ") if len(name) > 12 else name,)


def as_rows(frame: pd.DataFrame) -> list[Row]:
    return [Row(*each) for each in frame[list(Row._fields)].to_numpy(object)]


def grouped[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def letters(name: str) -> str:
    """A name as plain text that matches its mathematics: τ for `tau`."""
    return formula(symbol(name)).letters


def spell(level: Any) -> str:
    """A scenario value as its label has it, but with a true minus sign. An absent one is blank."""
    if isinstance(level, str | None):
        return level or ""
    return signed(scenarios.spell(level))


def best_known(row: Any) -> float:
    """A figure's exact value, or else its simulated one."""
    return float(row.exact if math.isfinite(row.exact) else row.value)


def is_unreliable(row: Any) -> bool:
    return "unreliable" in row.note


def shown(row: Any) -> Value:
    """A figure with its MCSE. A rate of 0 or 1 has an MCSE of 0, so it shows its interval's far end."""
    if row.measure == "rate" or row.measure.endswith("coverage"):
        if row.value == 0 and row.high > 0:
            return Value(f"0 (<\u00a0{plain(row.high, 2)})", 0.0, row.mcse)
        if row.value == 1 and row.low < 1:
            return Value(f"1 (>\u00a0{known(row.low, 1 - row.low).text})", 1.0, row.mcse)
    return simulated(row.value, row.mcse, UNRELIABLE * is_unreliable(row))


def exact(row: Any) -> Value:
    """The exact value, to the digits of the simulated one beside it."""
    return known(0.0 if is_rounding(row) else row.exact, row.mcse)


def is_rounding(row: Any) -> bool:
    """Whether an exact value is 0 but for rounding. In small units, 1e-12 may be a real MSE."""
    return bool(abs(row.exact) < 1e-12 and not abs(row.exact) > 1e-3 * row.mcse > 0)
