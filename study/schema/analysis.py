"""The keys of an analysis, and of a prior that is fitted to history."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import (
    ConfigDict,
    Field,
    PrivateAttr,
)
from pydantic.json_schema import SkipJsonSchema

from ..fitted_prior import FittedPrior, PriorFamily
from .design import Ends, Looks
from .values import (
    AnyCase,
    Code,
    Expression,
    Fraction,
    Identifier,
    Lines,
    Names,
    Section,
    Whole,
    Words,
)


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
