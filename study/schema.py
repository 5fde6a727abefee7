"""The keys of a study file, and the type of each."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    JsonValue,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    Tag,
    WithJsonSchema,
)
from pydantic.json_schema import SkipJsonSchema

from . import limits
from .errors import Where, mistake
from .fitted_prior import FittedPrior, PriorFamily
from .language.distributions import by_position
from .language.expression import Node, is_name, parse, text
from .source import Source
from .variables import variable_name


def _spelt(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_spelt, value))}]"
    if not isinstance(value, str | int | float):
        hint, python_hint = (
            "write it on the same line, after the colon",
            'write a string, as in "normal(0, 1)"',
        )
        raise mistake("an expression is needed here", hint, python_hint=python_hint)
    return str(value)


def _identifier(name: str) -> str:
    if not is_name(name):
        raise mistake(f"`{name}` cannot be a name", "use letters, digits and underscores, and a letter first")
    return name


def _code(value: Any) -> str | Callable[..., Any]:
    if callable(value) or (isinstance(value, str) and ".py:" in value):
        return value  # type: ignore[no-any-return]
    raise mistake(f"`{value}` does not name a function", "write file.py:function")


def _code_name(code: str | Callable[..., Any]) -> str:
    return code if isinstance(code, str) else f"<python>.py:{getattr(code, '__name__', 'function')}"


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _as_estimand(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    return {} if value is None else {"truth": value}


def _as_analysis(value: Any) -> Any:
    is_code = callable(value) or (isinstance(value, str) and ".py:" in value)
    return {"function": value} if is_code else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise mistake("a number is needed here, not true or false", "write the number")
    return value


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


Expression = Annotated[
    Node,
    PlainValidator(lambda value: by_position(parse(_spelt(value)))),
    PlainSerializer(text, return_type=str),
    WithJsonSchema({"type": ["string", "number", "array", "boolean"]}),
]
Code = Annotated[
    str | Callable[..., Any],
    PlainValidator(_code),
    PlainSerializer(_code_name, return_type=str),
    WithJsonSchema({"type": "string", "pattern": r"\.py:"}),
]
Identifier = Annotated[str, AfterValidator(_identifier)]
Words = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float)]
Names = Annotated[list[str], BeforeValidator(_as_list, json_schema_input_type=str | list[str])]
Whole = Annotated[int, BeforeValidator(_not_boolean)]
Limit = Annotated[float, BeforeValidator(_not_boolean)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
Lines = dict[Identifier, Expression]
BlankCodes = Annotated[
    list[Limit | str], BeforeValidator(_as_list, json_schema_input_type=float | str | list[float | str])
]
AnyCase = BeforeValidator(_lower)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Estimand(Section):
    truth: Expression | None = Field(None, description="The true value, from scenario values and parameters.")
    definition: Expression | None = Field(None, description="The estimand in population means, E(y, arm=1).")
    units: Words = ""


class SamplerSettings(Section):
    chains: Whole = Field(4, ge=2, le=64)
    draws: Whole = Field(1000, ge=10, le=1_000_000)
    tune: Whole = Field(400, ge=10, le=1_000_000)
    target_accept: Fraction = 0.95


class Sampler(SamplerSettings):
    retry: list[SamplerSettings] = Field([], description="Overrides, tried in turn until a fit converges.")

    def attempts(self) -> list[SamplerSettings]:
        """The settings of the first fit and of each retry."""
        first = SamplerSettings(**self.model_dump(exclude={"retry"}))
        return [first, *(first.model_copy(update=each.model_dump(exclude_unset=True)) for each in self.retry)]


DEFAULT_SAMPLER = Sampler(retry=[SamplerSettings(target_accept=0.99)])


class Convergence(Section):
    rhat: float = Field(1.01, ge=1, description="The largest R-hat allowed.")
    ess_bulk: float = Field(400, ge=0, description="The smallest bulk effective sample size allowed.")
    ess_tail: float = Field(400, ge=0, description="The smallest tail effective sample size allowed.")
    divergences: Whole = Field(0, ge=0, description="The most divergent transitions allowed.")
    tree_depth_hits: Whole = Field(0, ge=0, description="The most draws allowed at the maximum tree depth.")
    bfmi: float = Field(0.3, ge=0, description="The smallest E-BFMI allowed.")


_COUNTING = (
    "An event indicator, a delayed column, `clock`, or a condition known at entry; by default participants."
)


class Stop(Section):
    """A stopping rule: its condition, and what a stop does to the decisions."""

    model_config = ConfigDict(serialize_by_alias=True)
    condition: Expression = Field(alias="if")
    then: Annotated[Literal["conclude", "abandon", "follow_up"], AnyCase] | None = Field(
        None,
        description="`conclude` takes the decisions on the look's fit, `abandon` takes none, and `follow_up` "
        "ends enrolment and takes them at the end.",
    )
    binding: bool = Field(True, description="If false, the plan is also simulated with this rule ignored.")


class Steps(Section):
    """Evenly spaced looks."""

    model_config = ConfigDict(serialize_by_alias=True)
    first: Expression = Field(alias="from")
    to: Expression
    by: Expression

    @property
    def nodes(self) -> list[Node]:
        return [self.first, self.to, self.by]


def _as_counts(value: Any) -> Any:
    return value if isinstance(value, dict) else _as_list(value)


def _as_stop(value: Any) -> Any:
    return value if isinstance(value, dict) else {"if": value}


class Look(Section):
    """Interim analyses: where they fall, and any number of named stopping rules."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[
        str, Annotated[Stop, BeforeValidator(_as_stop, json_schema_input_type=Stop | Expression)]
    ]
    at: Annotated[
        Annotated[Annotated[list[Expression], Field(min_length=1)], Tag("list")]
        | Annotated[Steps, Tag("range")],
        Discriminator(lambda value: "range" if isinstance(value, dict | Steps) else "list"),
        BeforeValidator(_as_counts, json_schema_input_type=Expression | list[Expression] | Steps),
        Field(description="The counts at which looks fall."),
    ]
    counting: Expression | None = Field(None, description=_COUNTING)
    update: Lines = Field({}, description="New values of the state, from top to bottom.")

    @property
    def counts(self) -> list[Node]:
        """The expressions that say where the looks fall."""
        return self.at.nodes if isinstance(self.at, Steps) else self.at

    @property
    def stops(self) -> dict[str, Stop]:
        """The stopping rules by name, in the order in which they are judged."""
        return self.__pydantic_extra__

    @property
    def rules(self) -> dict[str, Node]:
        """The condition of each stopping rule."""
        return {name: stop.condition for name, stop in self.stops.items()}


class End(Section):
    """One way for a trial to end."""

    at: Expression
    counting: Expression | None = Field(None, description=_COUNTING)


Looks = Annotated[list[Look], BeforeValidator(_as_list, json_schema_input_type=Look | list[Look])]
Ends = Annotated[list[End], BeforeValidator(_as_list, json_schema_input_type=End | list[End])]


class Timing(Section):
    """When a participant's values become known."""

    unit: Words = Field("", description="Of every time, such as months.")
    entry: str | None = Field(None, description="The column of entry times, which must not decrease.")
    at_entry: Names = Field([], description="The drawn columns that are known at entry.")
    delay: dict[str, Expression] = Field({}, description="For a column, how long after entry it is known.")
    events: dict[str, str] = Field({}, description="For a time since entry, its event indicator.")
    at_most: Expression | None = Field(None, description="The longest that anyone's event time is followed.")


class Analysis(Section):
    model: Lines | None = Field(None, description="Priors, derived lines and likelihoods, top to bottom.")
    function: Code | None = Field(
        None, description="A function from a DataFrame to a PyMC or Bambi model, to draws or to estimates."
    )
    returns: Annotated[Literal["model", "draws", "estimates"], AnyCase] | None = Field(
        None, description="What `function` returns. By default it is called once to see."
    )
    pymc: Code | None = Field(None, description="A function from a dict of columns to a pm.Model.")
    python: Code | None = Field(None, description="A function from a DataFrame to estimates.")
    estimator: Annotated[Literal["mean", "median", "maximum_likelihood"], AnyCase] = "mean"
    estimands: Names | None = Field(None, description="The estimands of this analysis, if not all.")
    known: Names = Field([], description="Generating values that the model is allowed to read.")
    rows: Expression | None = Field(None, description="Who is analysed.")
    weighting: Words | None = Field(
        None, description="The propensity candidate whose rows, `score`, `weight` and `stratum` it gets."
    )
    decisions: Lines = Field({}, description="Its own decisions; each replaces the study's of that name.")
    engine: Annotated[Literal["auto", "conjugate", "importance", "hierarchical", "nuts"], AnyCase] = "auto"
    sampler: Sampler | None = None
    convergence: Convergence = Field(default_factory=Convergence)
    audit: Whole | None = Field(None, ge=0, description="Replicates per scenario to refit with NUTS.")
    time_limit: float | None = Field(None, gt=0, description="Seconds after which a fit counts as failed.")
    looks: Looks | None = Field(
        None, description="Its own looks, in place of the study's; [] is a fixed design."
    )
    end: Ends | None = Field(None, description="Its own end, in place of the study's.")
    follows: Words | None = Field(
        None, description="The analysis whose course it takes; it is fitted where that ends."
    )
    predict_with: Lines = Field({}, description="A second model, which draws the futures for `predictive`.")
    _variant_of: str | None = PrivateAttr(None)

    @property
    def variant_of(self) -> str | None:
        """The analysis as it is written, if this one was added to ignore a non-binding rule."""
        return self._variant_of

    @property
    def code_key(self) -> str | None:
        """The key that holds the user's own function, if the analysis has one."""
        return next((key for key in ("function", "pymc", "python") if getattr(self, key)), None)

    @property
    def code(self) -> str | Callable[..., Any] | None:
        """The user's own function, under whichever key."""
        return self.function or self.pymc or self.python

    @property
    def gives(self) -> str | None:
        """What the user's own function returns. One that has not yet been called counts as a model."""
        if self.function:
            return self.returns or "model"
        if self.pymc:
            return "model"
        return "estimates" if self.python else None

    @property
    def estimates(self) -> bool:
        """Whether it has a model or an estimator. One that does not only judges the data."""
        return bool(self.model or self.code)

    @property
    def maximises_likelihood(self) -> bool:
        return self.estimator == "maximum_likelihood"

    @property
    def has_posterior(self) -> bool:
        return bool(self.model or self.gives in ("model", "draws")) and not self.maximises_likelihood


class History(Section):
    """Earlier trials, whose posterior for one line becomes a prior."""

    model_config = ConfigDict(serialize_by_alias=True)
    model: Lines = Field(description="Priors, derived lines and likelihoods, with the data in `observed=`.")
    of: Identifier = Field(description="The line whose posterior becomes the prior.")
    family: Annotated[PriorFamily, AnyCase] = Field(alias="as", description="The family of the mixture.")
    sampler: Sampler | None = None
    convergence: Convergence = Field(default_factory=Convergence)
    fitted: SkipJsonSchema[FittedPrior | None] = None  # added by the fit, and so kept in the manifest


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


def _learner(value: Any) -> str | Callable[..., Any]:
    if callable(value) or isinstance(value, str):
        return value  # type: ignore[no-any-return]
    raise mistake("`learner` is not a name", "name a scikit-learn classifier, or write file.py:function")


def _trim(value: Any) -> tuple[float, float] | str:
    if _lower(value) in ("treated", "control"):
        return str(_lower(value))
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    if is_pair and all(type(limit) in (int, float) for limit in value) and 0 <= value[0] < value[1] <= 1:
        return float(value[0]), float(value[1])
    hint = "write it as [0.1, 0.9], or as `treated` or `control` for the range of that arm's scores"
    raise mistake("`trim` is not a lower and a higher score", hint)


Learner = Annotated[
    str | Callable[..., Any],
    PlainValidator(_learner, json_schema_input_type=str),
    PlainSerializer(_code_name, return_type=str),
]
Trim = Annotated[
    tuple[float, float] | str,
    PlainValidator(_trim, json_schema_input_type=tuple[float, float] | Literal["treated", "control"]),
    PlainSerializer(lambda value: value),
]


class Match(Section):
    """Nearest neighbours on the score, without replacement."""

    ratio: Whole = Field(1, ge=1, le=100, description="The matches sought for each of the target's arm.")
    caliper: Limit | None = Field(None, gt=0, description="The widest gap, in SDs of the score's logit.")


class Candidate(Section):
    fit: Words | dict[str, Words] | None = Field(None, description="The terms of the score's model.")
    method: Annotated[Literal["logistic", "entropy"], AnyCase] = "logistic"
    learner: Learner | None = Field(None, description="A scikit-learn classifier, or file.py:function.")
    options: dict[str, JsonValue] = Field({}, description="The learner's keyword arguments.")
    folds: Whole | None = Field(None, ge=2, le=100, description="Cross-fit the score in this many folds.")
    trim: Trim | None = Field(None, description="Leave out scores beyond two limits, or an arm's range.")
    match: Match | None = None
    strata: Whole | None = Field(None, ge=2, le=100, description="Strata at quantiles of the score.")
    censoring: Words | None = Field(None, description="Terms of a model of who has an outcome.")
    outcome: Words | None = Field(None, description="Terms of each arm's regression of the outcome.")
    refit: bool = Field(True, description="If false, the coefficients are held at their limit.")
    probability: Expression | None = Field(None, description="A stated probability of treatment.")
    numerator: Words | dict[str, Words] | None = Field(None, description="Terms of a stabilising model.")
    truncate: tuple[float, float] | None = Field(None, description="Quantiles at which weights are cut.")
    rows: Expression | None = Field(None, description="Who is analysed, in place of the weighting's rows.")
    se: Annotated[Literal["estimated", "fixed"], AnyCase] | None = None


class Weighting(Section):
    treatment: Names
    target: Annotated[Literal["ate", "att", "atc", "overlap"], AnyCase] = "ate"
    balance: Words | dict[str, Words] | None = None
    sd: Annotated[Literal["marginal", "pooled", "treated", "control", "none"], AnyCase] = "marginal"
    se: Annotated[Literal["estimated", "fixed"], AnyCase] = "estimated"
    rows: Expression | None = None
    structural_zeros: bool = False
    candidates: dict[str, Candidate] = {}
    diagnostics: Lines = {}
    flags: Lines = {}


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
        list[Requirement], BeforeValidator(_as_list, json_schema_input_type=Requirement | list[Requirement])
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
