"""The parameters of the covariance on a scale with no bounds, θ, and their prior on that scale.

A parameter x between a and b is a + (b - a) expit(θ). With one bound it is a + exp(θ) or b - exp(θ). For an
LKJ prior, x is the partial correlations, of which any values between -1 and 1 give a valid matrix.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from ...study.language.correlation import from_partial, lkj_shapes, visits_of
from ...study.language.distributions import DISTRIBUTIONS
from ...study.language.functions import Array, expit
from ...study.program import Prior
from ...study.ranges import prior_range
from ..batch import Batch
from .form import VisitsForm


@dataclass(frozen=True)
class Scales:
    """The ends of each element's range, as `(replicate, 1, element)`. Points are `(replicate, point,
    element)`.
    """

    form: VisitsForm
    low: Array
    high: Array

    @classmethod
    def of(cls, form: VisitsForm, batch: Batch) -> "Scales":
        """Return the scales that the priors' ranges call for."""
        low, high = np.empty((2, len(batch), 1, form.covariance_count))
        for name, span in form.covariance.items():
            ends = prior_range(form.program.priors[name].distribution, batch.per_replicate)
            low[:, 0, span], high[:, 0, span] = ends
        return cls(form, low, high)

    def take(self, which: Array | slice) -> "Scales":
        """Return the scales of some of the data sets."""
        return replace(self, low=self.low[which], high=self.high[which])

    @property
    def is_bounded(self) -> Array:
        """Whether each element has a bound, as `(replicate, element)`."""
        return np.asarray((np.isfinite(self.low) | np.isfinite(self.high))[:, 0])

    def bounded(self, theta: Array) -> Array:
        """Return x at each point."""
        distance = np.exp(theta)
        between = self.low + (self.high - self.low) * expit(theta)
        return self._by_bounds(between, self.low + distance, self.high - distance, theta)

    def log_jacobian(self, theta: Array) -> Array:
        """Return the sum of log |dx/dθ| at each point, up to a constant."""
        between = theta - 2 * np.logaddexp(0, theta)
        return np.asarray(self._by_bounds(between, theta, theta, np.zeros(1)).sum(axis=-1))

    def parameters(self, theta: Array) -> dict[str, Array]:
        """Return the model's parameters at each point, by name."""
        bounded, parameters = self.bounded(theta), {}
        for name, span in self.form.covariance.items():
            value, visits = bounded[..., span.start : span.stop], lkj_visits(self.form.program.priors[name])
            parameters[name] = from_partial(np, value, visits) if visits else value
        return parameters

    def start(self, residual_sd: Array) -> Array:
        """Return a first θ: the residual SD for each parameter of an SD that can take it, and otherwise 0."""
        program, guess = self.form.program, residual_sd[:, None, None]
        above, below = np.log(guess - self.low), np.log(self.high - guess)
        matching = self._by_bounds(above - below, above, below, np.zeros(1))[:, 0]
        is_in_sd = np.zeros(self.form.covariance_count, bool)
        for name in program.parameters_in(*(line.distribution.args[1] for line in program.likelihoods)):
            is_in_sd[self.form.covariance[name]] = True
        return np.where(is_in_sd & np.isfinite(matching) & (self.low[:, 0] >= 0), matching, 0.0)

    def _by_bounds(self, both: Array, only_low: Array, only_high: Array, neither: Array) -> Array:
        has_low, has_high = np.isfinite(self.low), np.isfinite(self.high)
        return np.where(has_low, np.where(has_high, both, only_low), np.where(has_high, only_high, neither))


def lkj_visits(prior: Prior) -> int | None:
    """Return the number of visits of an LKJ prior, and None for any other prior."""
    return visits_of(prior.size) if prior.size and prior.distribution.function == "lkj" else None


@dataclass(frozen=True)
class VisitPriors:
    """The priors of a batch. Those of θ are SciPy's `families`, with their `arguments`.

    The coefficients' priors are normal, with mean m and a diagonal precision P. Their `quadratic` is the
    matrix [[P, P m], [m'P, m'P m]], which adds to the sum of Z' W Z as one more observation would.
    """

    families: dict[str, Any]
    arguments: dict[str, list[Array]]
    quadratic: Array

    @classmethod
    def of(cls, form: VisitsForm, batch: Batch, origin: Array) -> "VisitPriors":
        """Return the model's priors, with the coefficients measured from `origin`."""
        families, arguments = {}, {}
        for name in form.covariance:
            prior = form.program.priors[name]
            given, visits = [batch.evaluate(arg) for arg in prior.distribution.args], lkj_visits(prior)
            if visits:
                shapes = lkj_shapes(given[0], visits)
                frozen = scipy.stats.beta(shapes, shapes, -1, 2)
            else:
                frozen = DISTRIBUTIONS[prior.distribution.function].frozen(*given)
            families[name] = frozen.dist
            arguments[name] = [x + np.zeros((len(batch), 1, 1)) for x in frozen.args]

        size = form.coefficient_count
        rows = np.zeros((len(batch), size, size + 1))
        for name, span in form.coefficients.items():
            mean, sd = map(batch.per_replicate, form.program.priors[name].distribution.args)
            rows[:, span, span], rows[:, span, -1] = 1 / sd, (mean - origin[:, span]) / sd
        return cls(families, arguments, rows.mT @ rows)

    def take(self, which: Array | slice) -> "VisitPriors":
        """Return the priors of some of the data sets."""
        arguments = {name: [x[which] for x in given] for name, given in self.arguments.items()}
        return VisitPriors(self.families, arguments, self.quadratic[which])

    def log_density(self, scales: Scales, theta: Array) -> Array:
        """Return the log prior density of θ at each point, up to a constant."""
        bounded, total = scales.bounded(theta), scales.log_jacobian(theta)
        for name, span in scales.form.covariance.items():
            total += self.families[name].logpdf(bounded[..., span], *self.arguments[name]).sum(axis=-1)
        return total
