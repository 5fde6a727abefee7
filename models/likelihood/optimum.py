"""What a search for the maximum of a likelihood gives, by whichever route."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...results.problems import FitProblem
from ...study.language.functions import Array
from ...study.program import Program
from ...study.ranges import prior_range
from ..batch import Batch

NO_MAXIMUM = FitProblem(
    "no maximum", "the likelihood keeps rising towards a bound or infinity, as when a group has no events"
)
NOT_IDENTIFIED = FitProblem(
    "not identified", "the data do not tell the parameters apart, as when a group is empty"
)
# In SEs. A search that runs towards a bound ends nearer to it than this, and a true maximum hardly ever does.
ON_A_BOUND = 2e-4


@dataclass(frozen=True)
class Satterthwaite:
    """How the covariance V of the parameters at `positions` depends on the estimates of the others.

    `slopes` is `(replicate, direction, parameter, parameter)`: the change V_k in V along each of a set of
    independent directions of one SE.
    """

    positions: Array
    slopes: Array

    def degrees_of_freedom(self, gradient: Array, variance: Array) -> Array:
        """Return 2 v² / Σ_k (g' V_k g)² for estimates of variance v, whose gradients g run along the last
        axis.

        The denominator is the delta-method variance of v. If it is 0, the degrees of freedom are infinite.
        """
        gradient = gradient[:, None, :, self.positions]
        spread = (np.vecdot(gradient @ self.slopes, gradient) ** 2).sum(axis=1)
        return np.where(spread == 0, np.inf, 2 * variance**2 / spread)


@dataclass
class Optima:
    """For each data set, all the parameters on their natural scale, joined in the order of their lines.

    `covariance` is the inverse of the observed information. `df` holds the degrees of freedom of Student's
    t, which are infinite where the normal distribution applies; with `satterthwaite`, each estimand has its
    own. A data set that has one of the `problems` has no answer.
    """

    estimate: Array
    covariance: Array
    df: Array
    problems: dict[int, FitProblem]
    satterthwaite: Satterthwaite | None = None

    @classmethod
    def blank(cls, count: int, size: int) -> "Optima":
        return cls(
            np.full((count, size), np.nan), np.full((count, size, size), np.nan), np.full(count, np.inf), {}
        )

    @classmethod
    def joined(cls, parts: Sequence["Optima"]) -> "Optima":
        problems: dict[int, FitProblem] = {}
        start = 0
        for part in parts:
            problems |= {start + position: problem for position, problem in part.problems.items()}
            start += len(part.estimate)
        satterthwaite = parts[0].satterthwaite
        if satterthwaite:
            slopes = np.concatenate([part.satterthwaite.slopes for part in parts if part.satterthwaite])
            satterthwaite = Satterthwaite(satterthwaite.positions, slopes)
        return cls(
            np.concatenate([part.estimate for part in parts]),
            np.concatenate([part.covariance for part in parts]),
            np.concatenate([part.df for part in parts]),
            problems,
            satterthwaite,
        )

    @property
    def se(self) -> Array:
        return np.asarray(np.sqrt(np.diagonal(self.covariance, axis1=1, axis2=2)))

    def fail(self, which: Array, problem: FitProblem) -> None:
        """Take away the answers that the Boolean `which` selects. An earlier problem stands."""
        for position in np.flatnonzero(which).tolist():
            self.problems.setdefault(position, problem)
        self.estimate[which], self.covariance[which] = np.nan, np.nan


def positions_of(program: Program, without: str | None = None) -> dict[str, range]:
    """Where the elements of each parameter stand when all are joined in one vector."""
    positions, start = {}, 0
    for name, prior in program.priors.items():
        if name != without:
            positions[name] = range(start, start + (prior.size or 1))
            start += prior.size or 1
    return positions


def by_name(joined: Array, positions: Mapping[str, range]) -> dict[str, Array]:
    """Joined parameters as values of the study language, with shape `(replicate, 1, vector)`."""
    return {name: joined[:, None, span.start : span.stop] for name, span in positions.items()}


def fail_on_bounds(optima: Optima, program: Program, batch: Batch) -> None:
    """Fail each fit that has a parameter on or beyond an end of its prior's range."""
    margin = ON_A_BOUND * optima.se
    for name, span in positions_of(program).items():
        low, high = prior_range(program.priors[name].distribution, batch.per_replicate)
        estimate = optima.estimate[:, span]
        is_outside = (estimate - margin[:, span] <= low) | (estimate + margin[:, span] >= high)
        problem = FitProblem("maximum on a bound", f"`{name}` is at an end of its prior's range")
        optima.fail(is_outside.any(axis=1), problem)
