"""The record of a prior that was fitted to history. It travels in the study, so every manifest keeps it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from .language.expression import Call, Number

type PriorFamily = Literal["beta", "normal", "gamma"]
type SummaryName = Literal["mean", "sd", "q025", "median", "q975"]

QUANTILES: dict[SummaryName, float] = {"q025": 0.025, "median": 0.5, "q975": 0.975}


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Component(_Record):
    """A component's weight, and its two parameters as the study language writes them."""

    weight: float
    parameters: tuple[float, float]


class PriorFigure(_Record):
    """A summary of the mixture, beside that of the history's posterior and its Monte Carlo error.

    The history has no mean, or no SD, where its tail is too heavy for draws to give one.
    """

    summary: SummaryName
    mixture: float
    history: float | None = None
    mcse: float | None = None


class DensityPoint(_Record):
    """The mean density of the history's posterior between `low` and `high`, and the mixture's midway."""

    low: float
    high: float
    history: float
    mixture: float


class FittedPrior(_Record):
    """The mixture that stands for a history, and how it was found.

    `fingerprint` covers the history and this record, so that a change to either brings a new fit.
    `distance` is the largest difference between a cumulative probability of the mixture and of the history's
    posterior, and `error` is the largest Monte Carlo error of one of the latter. `effective_size` is the
    mixture's expected local information ratio, or None if it has none. `fits` counts the independent fits
    that were pooled, and `diagnostics` holds the worst convergence figures among the fits by NUTS.
    """

    fingerprint: str = ""
    components: tuple[Component, ...] = Field(min_length=1)
    figures: tuple[PriorFigure, ...]
    density: tuple[DensityPoint, ...]
    distance: float
    error: float
    effective_size: float | None
    engine: str
    fits: int
    diagnostics: dict[str, float]


def as_distribution(family: PriorFamily, components: tuple[Component, ...]) -> Call:
    """Write a mixture in the study language. One component is a plain distribution."""
    parts = tuple(Call(family, tuple(map(Number, component.parameters))) for component in components)
    if len(parts) == 1:
        return parts[0]
    weights = tuple(Number(component.weight) for component in components)
    return Call("mixture", (Call("list", weights), Call("list", parts)))
