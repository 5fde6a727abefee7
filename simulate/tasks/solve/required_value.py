"""One figure that a requirement limits, in one scenario and analysis."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ....diagnostics.montecarlo import MonteCarloEstimate
from ....results.requirements import Verdict, judge
from ....results.stored_analysis import Key
from ....study.schema import Requirement


class Identity(NamedTuple):
    """What tells a required value from the others, and is the same at every value that is tried."""

    number: int
    scenario_position: int
    analysis: str
    is_upper_limit: bool


@dataclass(frozen=True)
class RequiredValue:
    """`number` counts the requirements from 1, and `scenario_position` the scenarios from 0.

    `exact` is NaN where there is no exact value, and `figure` is blank until it has been simulated.
    """

    number: int
    requirement: Requirement
    scenario_position: int
    scenario: str
    analysis: str
    exact: float = math.nan
    figure: MonteCarloEstimate = field(default_factory=MonteCarloEstimate)

    @property
    def key(self) -> Key:
        return Key(self.requirement.quantity, self.requirement.measure, self.requirement.subset)

    @property
    def identity(self) -> Identity:
        return Identity(self.number, self.scenario_position, self.analysis, self.is_upper_limit)

    @property
    def is_upper_limit(self) -> bool:
        return self.requirement.at_least is None

    @property
    def is_exact(self) -> bool:
        return not math.isnan(self.exact)

    @property
    def value(self) -> float:
        return self.exact if self.is_exact else self.figure.value

    @property
    def verdict(self) -> Verdict:
        return judge(self.figure, self.requirement.at_least, self.requirement.at_most, self.exact)

    def sides(self) -> Iterator["RequiredValue"]:
        """The value once for each of its limits, with that limit alone."""
        if self.requirement.at_least is not None:
            yield replace(self, requirement=self.requirement.model_copy(update={"at_most": None}))
        if self.requirement.at_most is not None:
            yield replace(self, requirement=self.requirement.model_copy(update={"at_least": None}))

    @property
    def worst(self) -> float:
        """For a value with one limit, the figure itself with the unknown replicates counted against it."""
        if self.is_exact:
            return self.exact
        figure = self.figure.trusted or self.figure
        if not figure.used and self.requirement.measure in ("rate", "coverage"):
            return 1.0 if self.is_upper_limit else 0.0
        lowest, highest = figure.extremes or (figure, figure)
        return highest.value if self.is_upper_limit else lowest.value

    @property
    def meets(self) -> bool:
        """Whether `worst` is within the limit, whatever its Monte Carlo error."""
        verdict = judge(MonteCarloEstimate(), self.requirement.at_least, self.requirement.at_most, self.worst)
        return verdict.verdict == "holds"
