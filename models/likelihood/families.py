"""The log likelihoods of generalised linear models, with their first two derivatives, for many data sets.

A `design` X has shape `(replicate, coefficient, observation)`, and every other array `(replicate,
observation)`. The linear predictor is eta = offset + X'b. Under a canonical link the score is X (y - mean)
and the information X diag(variance) X' (McCullagh and Nelder 1989, section 2.5). Constants are left out.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ...study.language.functions import Array

LARGEST_EXPONENT = 700  # exp overflows beyond 709
SMALLEST_NUMBER = float(np.finfo(float).tiny)


class Derivatives(NamedTuple):
    """A log likelihood, its gradient, and minus its matrix of second derivatives."""

    value: Array
    score: Array
    information: Array


@dataclass(frozen=True)
class Observations(ABC):
    """The data of one likelihood."""

    design: Array
    offset: Array

    def take(self, which: Array) -> Self:
        """Some of the data sets."""
        arrays = {part.name: getattr(self, part.name) for part in fields(self)}
        return replace(self, **{name: array[which] for name, array in arrays.items() if array is not None})

    def product(self, coefficients: Array) -> Array:
        """X'b."""
        if coefficients.shape[1] == 1:
            return np.asarray(self.design[:, 0] * coefficients)
        return np.asarray((coefficients[:, None] @ self.design)[:, 0])

    def summed(self, values: Array) -> Array:
        """X v."""
        return np.asarray(np.vecdot(self.design, values[:, None]))

    def crossed(self, values: Array) -> Array:
        """X diag(v) X'."""
        return np.asarray((self.design * values[:, None]) @ self.design.mT)

    @abstractmethod
    def derivatives(self, predictor: Array) -> Derivatives:
        """The log likelihood and its derivatives with respect to b, where eta is `predictor`."""

    def first_guess(self) -> tuple[Array, Array] | None:
        """A rough value of X'b and its weight, whose least squares fit starts the search; None for b = 0."""
        return None


@dataclass(frozen=True)
class Normal(Observations):
    """-sum(precision (y - eta)^2) / 2, where the precision is the weight over the variance."""

    outcome: Array
    precision: Array

    def derivatives(self, predictor: Array) -> Derivatives:
        residual = self.outcome - predictor
        weighted = self.precision * residual
        return Derivatives(
            -np.vecdot(weighted, residual) / 2, self.summed(weighted), self.crossed(self.precision)
        )


@dataclass(frozen=True)
class Binomial(Observations):
    """sum(successes log p + failures log(1 - p)), with p = expit(eta) and both counts weighted."""

    successes: Array
    failures: Array

    def derivatives(self, predictor: Array) -> Derivatives:
        # p and 1 - p are found apart, so that neither is lost to rounding when the data are separated.
        odds = np.exp(np.clip(predictor, -LARGEST_EXPONENT, LARGEST_EXPONENT))
        complement = 1 / (1 + odds)
        chance = odds * complement
        trials = self.successes + self.failures
        value = np.vecdot(self.successes, np.log(chance)) + np.vecdot(self.failures, np.log(complement))
        residual = self.successes * complement - self.failures * chance
        return Derivatives(value, self.summed(residual), self.crossed(trials * chance * complement))


@dataclass(frozen=True)
class Poisson(Observations):
    """sum(events eta - exposure exp(eta)), with both weighted. Censored exponential times have it too."""

    events: Array
    exposure: Array

    def derivatives(self, predictor: Array) -> Derivatives:
        expected = self.exposure * np.exp(predictor)
        value = np.vecdot(self.events, predictor) - expected.sum(axis=1)
        return Derivatives(value, self.summed(self.events - expected), self.crossed(expected))

    def first_guess(self) -> tuple[Array, Array]:
        """Everyone at the overall rate, with half an event added so that it has a logarithm."""
        exposure = self.exposure * np.exp(self.offset)
        rate = (self.events.sum(axis=1, keepdims=True) + 0.5) / exposure.sum(axis=1, keepdims=True)
        rate = np.where(np.isfinite(rate), rate, 1.0)
        return np.broadcast_to(np.log(rate), exposure.shape), exposure * rate


@dataclass(frozen=True)
class Cox(Observations):
    """Efron's partial likelihood, in the notation of `risk_sets`. The observations are its places.

    With the denominator D_k of each event and the mean x_k of X under its weights r, the score is
    X (event_weight - r H) and the information X diag(r H) X' - sum_k m_k x_k x_k'. H is the cumulative
    hazard: H_i sums m_k / D_k over the events, each times the share of i that its denominator holds.
    """

    weight: Array  # this and the rest have shape `(replicate, stratum, place)`
    event_weight: Array
    tie_weight: Array
    last: Array | None = None
    before: Array | None = None
    last_share: Array | None = None
    before_share: Array | None = None

    def derivatives(self, predictor: Array) -> Derivatives:
        count, shape = len(predictor), self.weight.shape
        risk = self.weight * np.exp(predictor).reshape(shape)
        denominator = self._at_risk(risk) + SMALLEST_NUMBER  # a stratum may be empty in some data sets
        jump = self.tie_weight / denominator
        expected = (risk * self._cumulative_hazard(jump)).reshape(count, -1)
        columns = np.moveaxis(self.design.reshape(count, -1, *shape[1:]), 1, 0)
        means = np.stack([self._at_risk(risk * column) / denominator for column in columns], axis=1)
        means = means.reshape(self.design.shape)

        event_weight, tie_weight = self.event_weight.reshape(count, -1), self.tie_weight.reshape(count, -1)
        log_denominator = np.log(denominator).reshape(count, -1)
        return Derivatives(
            np.vecdot(event_weight, predictor) - np.vecdot(tie_weight, log_denominator),
            self.summed(event_weight - expected),
            self.crossed(expected) - (means * tie_weight[:, None]) @ means.mT,
        )

    def _at_risk(self, values: Array) -> Array:
        """(1 - k/d) C_b + (k/d) C_(a-1), where C is the running sum of the values."""
        running = values.cumsum(axis=2)
        if self.last is None:
            return running
        with_ties, without_ties = map(running.take, self._flat_places)
        return np.asarray(self.last_share * with_ties + self.before_share * without_ties)

    def _cumulative_hazard(self, jump: Array) -> Array:
        """Move each jump to the places b and a - 1 in its shares, and sum from the earliest time on."""
        if self.last is not None:
            last, before = (places.ravel() for places in self._flat_places)
            moved = np.bincount(last, (self.last_share * jump).ravel(), jump.size)
            jump = (moved + np.bincount(before, (self.before_share * jump).ravel(), jump.size)).reshape(
                jump.shape
            )
        return jump[..., ::-1].cumsum(axis=2)[..., ::-1]

    @cached_property
    def _flat_places(self) -> tuple[Array, Array]:
        """b and a - 1 as positions in a flattened array."""
        assert self.last is not None and self.before is not None
        count, strata, places = self.weight.shape
        starts = np.arange(count * strata).reshape(count, strata, 1) * places
        return starts + self.last, starts + self.before
