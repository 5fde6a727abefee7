"""The scenarios and analyses of a run, as a sentence or a table names them."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from ..results.manifest import Manifest
from ..study import scenarios
from ..study.language.latex import symbol
from ..study.schema import Study
from .document import Columns, Math, Value, whole
from .formula import letters
from .grouping import grouped
from .numbers import count, signed
from .rows import AnalysisKey, Level, Row

type Vector = tuple[float, ...]

MOST_VALUE_COLUMNS = 5  # with more varying values, a table names a scenario by its number
LONG_VECTOR = 48  # characters: what two lines of a table's column hold
LONG_HEADING = 12  # characters; a longer name may wrap at its underscores


class Grid:
    """The scenarios by label and the analyses by name. Whatever has no alternative goes unsaid."""

    def __init__(self, manifest: Manifest, study: Study) -> None:
        self.scenarios = {entry.label: entry for entry in manifest.scenarios}
        self.numbers = {label: number for number, label in enumerate(self.scenarios, 1)}
        self.analyses = list(dict.fromkeys(entry.analysis for entry in manifest.cells))
        grids = study.scenarios if isinstance(study.scenarios, list) else [study.scenarios]
        self.named = any("name" in grid for grid in grids)  # the author named the scenarios

    @cached_property
    def levels(self) -> dict[str, list[Level]]:
        """The distinct levels of each scenario value, None among them if a scenario lacks it."""
        names = dict.fromkeys(name for entry in self.scenarios.values() for name in entry.values)
        return {
            name: list(dict.fromkeys(self.level(label, name) for label in self.scenarios)) for name in names
        }

    @cached_property
    def varying(self) -> list[str]:
        """The scenario values that have more than one level."""
        return [name for name, levels in self.levels.items() if len(levels) > 1]

    @cached_property
    def numeric(self) -> dict[str, dict[str, float]]:
        """The varying values that are a number in every scenario, with that number by scenario."""
        numeric = {}
        for name in self.varying:
            levels = {label: self.level(label, name) for label in self.scenarios}
            numbers = {label: level for label, level in levels.items() if isinstance(level, float)}
            if len(numbers) == len(levels):
                numeric[name] = numbers
        return numeric

    @cached_property
    def long_vectors(self) -> dict[str, dict[Vector, str]]:
        """For each scenario value with a vector too long to repeat, the short name of each of its vectors."""
        vectors: dict[str, dict[Vector, None]] = {}
        for entry in self.scenarios.values():
            for name, level in entry.values.items():
                if isinstance(level, list):
                    vectors.setdefault(name, {})[tuple(level)] = None
        return {
            name: {vector: f"vector\u00a0{number}" for number, vector in enumerate(distinct, 1)}
            for name, distinct in vectors.items()
            if len(distinct) > 1 and max(len(spell(vector)) for vector in distinct) > LONG_VECTOR
        }

    def level(self, scenario: str, name: str) -> Level:
        """Return a scenario's value of `name`. A long vector goes by its short name."""
        level = self.scenarios[scenario].values.get(name)
        if not isinstance(level, list):
            return level
        return self.long_vectors.get(name, {}).get(tuple(level), tuple(level))

    def alike_in(self, names: Sequence[str]) -> list[list[str]]:
        """Group the scenarios that agree in these values."""
        groups = grouped(self.scenarios, lambda scenario: tuple(self.level(scenario, name) for name in names))
        return list(groups.values())

    def shortened(self, name: str, stored: Level) -> Level:
        """Return a value as a CSV file spells it, unless it is a vector that has a short name."""
        for vector, short_name in self.long_vectors.get(name, {}).items():
            if scenarios.spell(vector) == stored:
                return short_name
        return stored

    def where(self, scenario: str, analysis: str | None = None) -> Columns:
        """Return the columns that say which scenario and analysis a row is about."""
        columns: Columns
        if self.named and len(self.scenarios) > 1:
            columns = {"Scenario": self._label(scenario)}
        elif len(self.varying) > MOST_VALUE_COLUMNS:
            columns = {"Scenario": whole(self.numbers[scenario])}
        else:
            columns = self.values(scenario, self.varying)
        return columns | self.analysis_column(analysis)

    def analysis_column(self, analysis: str | None) -> Columns:
        """Return the column that names an analysis, if there are several."""
        return {"Analysis": analysis or ""} if len(self.analyses) > 1 else {}

    def about(self, row: Row, quantities: Sequence[str], heading: str = "Estimand") -> Columns:
        """Return the columns of `where`, led by the row's quantity if the table holds several."""
        quantity: Columns = {heading: row.quantity} if len(quantities) > 1 else {}
        return quantity | self.where(*row.key)

    def values(self, scenario: str, names: Sequence[str]) -> Columns:
        """Return a column for each of these values of a scenario."""
        return level_columns({name: self.level(scenario, name) for name in names})

    def setting(self, scenario: str, names: Sequence[str] | None = None) -> str:
        """Describe a scenario, or only these of its values."""
        if names is None and self.named:
            return self._label(scenario)
        names = self.varying if names is None else names
        return levels_in_words({name: self.level(scenario, name) for name in names})

    def place(self, scenario: str, analysis: str | None = None) -> str:
        """Return the end of a sentence that says where a figure was found, with its leading space."""
        setting = self.setting(scenario) if len(self.scenarios) > 1 else ""
        if not setting:
            return self.under(analysis)
        return self.under(analysis) + (f" in scenario “{setting}”" if self.named else f" at {setting}")

    def under(self, analysis: str | None) -> str:
        """Return the words that name an analysis, with their leading space."""
        return f" under “{analysis}”" if analysis and len(self.analyses) > 1 else ""

    def title(self, key: AnalysisKey) -> str:
        """Return a short name for a panel or a line of a figure."""
        scenario, analysis = key
        setting = self.setting(scenario) if len(self.scenarios) > 1 else ""
        return "; ".join(filter(None, (analysis if len(self.analyses) > 1 else "", setting)))

    def among(self, scenarios: Collection[str]) -> str:
        """Say, for a caption, that only these scenarios are shown."""
        total = len(self.scenarios)
        return f", in {len(scenarios)} of the {total:,} scenarios" if len(scenarios) < total else ""

    def replicates(self, noun: str = "replicate") -> str:
        """Say how many each scenario has: "1,000 replicates", or "200 to 800 replicates"."""
        counts = [entry.replicates for entry in self.scenarios.values()]
        most = count(max(counts), noun)
        return most if min(counts) == max(counts) else f"{min(counts):,} to {most}"

    def _label(self, scenario: str) -> str:
        """Return a scenario's label, with the short name of any long vector in it."""
        label = scenario
        for name in self.long_vectors:
            level = self.scenarios[scenario].values.get(name)
            if isinstance(level, list):
                written = f"{name}={scenarios.spell(tuple(level))}"
                label = label.replace(written, f"{name}={self.level(scenario, name)}")
        return label


def evenly[T](items: Sequence[T], most: int) -> list[T]:
    """Choose at most so many items from across a list, with its first and its last among them."""
    if len(items) <= most:
        return list(items)
    return [items[position * (len(items) - 1) // (most - 1)] for position in range(most)]


def out_of(some: int, rows: Sequence[Row]) -> str:
    """Say how many of the rows, as in "3 of 12 scenarios". They are cases if a scenario has several."""
    noun = "scenarios" if len({row.scenario for row in rows}) == len(rows) else "cases"
    if some < len(rows):
        return f"{some:,} of {len(rows):,} {noun}"
    return f"both {noun}" if len(rows) == 2 else f"all {len(rows):,} {noun}"


def level_columns(levels: Mapping[str, Level]) -> Columns:
    """Return a column for each scenario value."""
    return {
        _heading(name): Value(spell(level), level) if isinstance(level, float) else spell(level)
        for name, level in levels.items()
    }


def levels_in_words(levels: Mapping[str, Level]) -> str:
    """Write scenario values as in "n = 100, τ = 0"."""
    return ", ".join(
        f"{letters(name)}\u00a0=\u00a0{spell(level)}" for name, level in levels.items() if level is not None
    )


def spell(level: Level) -> str:
    """Write a scenario value as its label has it, but with a true minus sign. An absent one is blank."""
    if isinstance(level, str | None):
        return level or ""
    return signed(scenarios.spell(level))


def _heading(name: str) -> Math | tuple[str]:
    """Head a column with a symbol or, since mathematics cannot wrap, with a word.

    The word is put in a tuple so that, as a key, it never clashes with a fixed heading such as "Bias".
    """
    if letters(name) != name or len(name) == 1:
        return Math(symbol(name))
    return (name.replace("_", " ") if len(name) > LONG_HEADING else name,)
