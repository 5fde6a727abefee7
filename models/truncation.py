"""The probability of an interval under a distribution of the study language, and a prior cut down to one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import support_point

from ..study.language.distributions import DISTRIBUTIONS

type Tensor = Any


def truncated_prior(
    distribution: str, parameters: Sequence[Tensor], limits: Mapping[str, Tensor], shape: tuple[int, ...]
) -> Tensor:
    """A continuous variable with the density f(x) / P(a < X <= b) between its `lower` and `upper` limits.

    PyMC's `Truncated` takes that probability from the distribution function, which is 1 to rounding far in
    the upper tail. Like it, this variable has the limits as its last two inputs, infinite if not stated.
    """
    family = DISTRIBUTIONS[distribution]

    def untruncated(arguments: Sequence[Tensor]) -> Tensor:
        assert family.pymc
        kind, keywords = family.pymc(pm, *arguments)
        return kind.dist(**keywords, shape=shape)

    def log_density(x: Tensor, *inputs: Tensor) -> Tensor:
        *arguments, lower, upper = inputs
        log_mass = Tails(distribution, arguments).log_between(
            lower if "lower" in limits else None, upper if "upper" in limits else None
        )
        inside = pm.logp(untruncated(arguments), x) - log_mass
        return check_parameters(pt.switch((x < lower) | (x > upper), -np.inf, inside), lower < upper)

    def start(_variable: Tensor, _size: Tensor, *inputs: Tensor) -> Tensor:
        """The untruncated variable's centre, if that lies between the limits."""
        *arguments, lower, upper = inputs
        centre = support_point(untruncated(arguments))
        other = pt.switch(
            pt.isinf(upper), lower + 1, pt.switch(pt.isinf(lower), upper - 1, (lower + upper) / 2)
        )
        return pt.switch((lower <= centre) & (centre <= upper), centre, other)

    ends = limits.get("lower", -np.inf), limits.get("upper", np.inf)
    return pm.CustomDist.dist(*parameters, *ends, logp=log_density, support_point=start, shape=shape)


class Tails:
    """One distribution at given `parameters`. Each method gives a logarithm.

    PyTensor differentiates both branches of a `switch`, so a branch that is not taken gets harmless
    arguments.
    """

    def __init__(self, distribution: str, parameters: Sequence[Tensor]) -> None:
        self._family, self._parameters = DISTRIBUTIONS[distribution], list(parameters)
        self._low, self._high = self._family.support.ends
        self._inside: Tensor = 0.0 if self._family.support.discrete else 0.5
        if distribution == "binomial":
            self._high = parameters[0]
            self._parameters[0] = pt.maximum(parameters[0], 1)  # of no trials, every point is at the end
        if distribution == "uniform":
            self._low, self._high = parameters
            self._inside = (self._low + self._high) / 2

    def log_censored(self, time: Tensor, upper: Tensor | None, is_event: Tensor) -> Tensor:
        """P(time < Y <= upper) for the censored; the value for an event is not used."""
        if upper is not None:
            return self.log_between(time, upper, is_event)
        assert self._family.log_survival
        return self._family.log_survival(pt, time, *self._parameters)

    def log_between(self, lower: Tensor | None, upper: Tensor | None, is_unused: Tensor = 0) -> Tensor:
        """P(a < Y <= b): as F(b) - F(a) where F(b) < 1/2, and otherwise as S(a) - S(b), with S = 1 - F.

        Each form loses everything to cancellation in the tail that the other is used for.
        """
        if lower is None:
            return self._tails(upper)[0]
        below_lower, above_lower = self._tails(lower)
        if upper is None:
            return above_lower
        below_upper, above_upper = self._tails(upper)
        is_in_lower_tail = below_upper < np.log(0.5)
        whole = pt.switch(is_in_lower_tail, below_upper, above_lower)
        removed = pt.switch(is_in_lower_tail, below_lower, above_upper)
        return whole + pt.log1mexp(pt.switch(is_unused, -1.0, removed - whole))

    def _tails(self, point: Tensor) -> tuple[Tensor, Tensor]:
        """F and S at a point, which may be at or beyond an end of the support."""
        family = self._family
        assert family.log_cdf and family.log_survival
        is_below = point < self._low if family.support.discrete else point <= self._low
        is_above = point >= self._high
        inside = pt.switch(is_below | is_above, self._inside, point)
        log_cdf = family.log_cdf(pt, inside, *self._parameters)
        log_survival = family.log_survival(pt, inside, *self._parameters)
        return (
            pt.switch(is_below, -np.inf, pt.switch(is_above, 0.0, log_cdf)),
            pt.switch(is_below, 0.0, pt.switch(is_above, -np.inf, log_survival)),
        )
