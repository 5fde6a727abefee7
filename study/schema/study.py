"""The top-level keys of a study file."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
)

from .. import limits
from ..errors import Where
from ..language.expression import Node
from ..source import Source
from ..variables import variable_name
from .analysis import Analysis, History
from .design import End, Ends, Look, Looks, Timing
from .values import (
    AnyCase,
    BlankCodes,
    Code,
    Expression,
    Fraction,
    Identifier,
    Limit,
    Lines,
    Names,
    Section,
    Whole,
    Words,
    as_list,
)
from .weighting import Weighting


def _as_estimand(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    return {} if value is None else {"truth": value}


def _as_analysis(value: Any) -> Any:
    is_code = callable(value) or (isinstance(value, str) and ".py:" in value)
    return {"function": value} if is_code else value


class Estimand(Section):
    truth: Expression | None = Field(None, description="The true value, from scenario values and parameters.")
    definition: Expression | None = Field(None, description="The estimand in population means, E(y, arm=1).")
    units: Words = ""


class Requirement(Section):
    quantity: str
    measure: str
    where: Expression | None = Field(None, description="The scenarios that it applies to.")
    analysis: Words | None = None
    subset: str = "all"
    at_most: Limit | None = None
    at_least: Limit | None = None


class Combination(Section):
    contrast: Expression | None = Field(None, description="Each scenario's coefficient.")
    average: Expression | None = Field(None, description="Each scenario's weight.")
    by: Names = []


class Precision(Section):
    """Add replicates to each scenario until a figure's Monte Carlo error is small enough."""

    mcse: float = Field(gt=0)
    at_most: Whole = Field(ge=2, le=limits.REPLICATES, description="The cap on replicates per scenario.")
    quantity: str | None = Field(None, description="By default, every quantity that has the measure.")
    measure: str = "bias"


class AuthorText(Section):
    objective: Words = ""
    scenarios: Words = ""
    priors: Words = ""
    discussion: Words = ""


class Study(Section):
    """A Calibrant study."""

    title: Words = "Calibration study"
    seed: Whole | None = Field(None, ge=0)
    replicates: Annotated[Whole, Field(ge=1, le=limits.REPLICATES)] | Precision = 1000
    random_numbers: Annotated[Literal["independent", "common"], AnyCase] = "independent"
    level: Fraction = Field(0.95, description="Of every interval; equal-tailed.")
    preflight: Annotated[Literal["stop", "warn"], AnyCase] = "stop"
    text: AuthorText = Field(default_factory=AuthorText)
    scenarios: dict[str, Any] | list[dict[str, Any]] = Field({}, description="A grid, or a list of grids.")
    cohort: str | None = Field(None, description="A data file that supplies columns.")
    columns: Lines = Field({}, description="Columns derived from those of a data file, top to bottom.")
    blank: BlankCodes | dict[str, BlankCodes] = Field(
        [], description="A data file's codes for a blank: in every column, or by column."
    )
    fits: dict[Identifier, Words] = Field({}, description="Regressions that are fitted once to the cohort.")
    parameters: Lines = Field({}, description="Evaluated once per trial.")
    state: Lines = Field({}, description="The starting values of what looks may update.")
    generate: Lines | Code = Field({}, description="Evaluated once per participant, top to bottom.")
    missing: Lines = Field({}, description="For a column, where analyses see a blank.")
    timing: Timing | None = None
    estimands: dict[
        Annotated[str, AfterValidator(variable_name)],
        Annotated[
            Estimand, BeforeValidator(_as_estimand, json_schema_input_type=Estimand | Expression | None)
        ],
    ] = {}
    priors: dict[Identifier, History] = Field({}, description="Each is fitted once, and read as prior(NAME).")
    analyses: dict[
        str, Annotated[Analysis, BeforeValidator(_as_analysis, json_schema_input_type=Analysis | Code)]
    ] = {}
    weighting: Weighting | None = None
    looks: Looks = []
    end: Ends = Field([], description="When the trial ends: at the first of these; by default at `n`.")
    decisions: Lines = {}
    outputs: Lines = Field({}, description="Numbers with no truth, taken where each trial ends.")
    require: Annotated[
        list[Requirement], BeforeValidator(as_list, json_schema_input_type=Requirement | list[Requirement])
    ] = []
    combine: dict[str, Combination] = {}
    subsets: Lines = {}
    _source: Source = PrivateAttr(default_factory=Source)

    @property
    def source(self) -> Source:
        """The file that the study came from."""
        return self._source

    @property
    def lines(self) -> dict[str, Node]:
        """The lines of `generate`; none when a Python function makes the data."""
        return self.generate if isinstance(self.generate, dict) else {}

    @property
    def grids(self) -> dict[Where, dict[str, Any]]:
        """Each grid of `scenarios`, by its place in the study."""
        if isinstance(self.scenarios, dict):
            return {("scenarios",): self.scenarios}
        return {("scenarios", position): grid for position, grid in enumerate(self.scenarios or [{}])}

    @property
    def learners(self) -> list[str | Callable[..., Any]]:
        """The propensity learners that are the user's own Python functions."""
        candidates = self.weighting.candidates.values() if self.weighting else ()
        stated = [candidate.learner for candidate in candidates if candidate.learner]
        return [learner for learner in stated if not isinstance(learner, str) or ".py:" in learner]

    def leader_of(self, name: str) -> str:
        """The analysis whose course this one takes, which is itself unless it `follows:` another."""
        follows = self.analyses[name].follows if name in self.analyses else None
        return follows if follows in self.analyses else name

    def looks_of(self, analysis: Analysis) -> list[Look]:
        """The looks of an analysis: those of the one that it follows, its own, or the study's."""
        looks = self.analyses.get(analysis.follows or "", analysis).looks
        return self.looks if looks is None else looks

    def end_of(self, analysis: Analysis) -> list[End]:
        """The ways in which an analysis's trial ends, found as its looks are."""
        end = self.analyses.get(analysis.follows or "", analysis).end
        return self.end if end is None else end

    def can_end_early(self, analysis: Analysis) -> bool:
        """Whether an analysis can be fitted before all its participants' values are in."""
        return bool(self.looks_of(analysis)) or any(end.counting for end in self.end_of(analysis))

    def schedule_of(self, analysis: Analysis) -> list[Node]:
        """The expressions that say where an analysis's looks and its end fall."""
        looks, ends = self.looks_of(analysis), self.end_of(analysis)
        countings = [*(look.counting for look in looks), *(end.counting for end in ends)]
        return [
            *(at for look in looks for at in look.counts),
            *(end.at for end in ends),
            *filter(None, countings),
        ]

    @property
    def all_looks(self) -> list[Look]:
        """The study's looks, and then those that analyses have of their own."""
        return [*self.looks, *(look for analysis in self.analyses.values() for look in analysis.looks or ())]

    def rule_sections(self, *analyses: Analysis) -> list[dict[str, Node]]:
        """The study's decisions, subsets, outputs, updates and stopping rules, with these analyses' own."""
        looks = [*self.looks, *(look for analysis in analyses for look in self.looks_of(analysis))]
        at_looks = [section for look in looks for section in (look.update, look.rules)]
        return [
            self.decisions,
            self.subsets,
            self.outputs,
            *at_looks,
            *(analysis.decisions for analysis in analyses),
        ]

    def as_data(self) -> dict[str, Any]:
        """The study as plain data, from which `load` rebuilds it."""
        added = {name for name, analysis in self.analyses.items() if analysis.variant_of}
        return self.model_dump(mode="json", exclude_unset=True, exclude={"analyses": added})


def json_schema() -> dict[str, Any]:
    """The JSON Schema of a study file, for completion in editors."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Study.model_json_schema()
