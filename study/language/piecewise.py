"""A rate that is constant between cut points, as in a piecewise exponential hazard or a changing accrual.

With cuts c_1 ≤ ... ≤ c_(K-1), c_0 = 0 and c_K = ∞, the rate is λ_k on the piece (c_(k-1), c_k]. The pieces
run along the last axis of `rates` and `cuts`. A time may be a vector too, and all its elements share the
rates.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from .rounding import Array


def pieces(cuts: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the start and the end of each piece."""
    edges = [np.zeros(1), *(cuts[..., [k]] for k in range(cuts.shape[-1])), np.full(1, np.inf)]
    return pairwise(edges)


def time_in(start: Array, end: Array, time: Array) -> Array:
    """Return how much of the follow-up from 0 to `time` lies in one piece: (min(t, end) - start)⁺."""
    return np.asarray(np.maximum(np.minimum(time, end) - start, 0))


def piece_of(cuts: Array, time: Array) -> Array:
    """Return which piece, from 0, holds a time. A cut belongs to the piece that it ends."""
    return np.asarray(np.count_nonzero(time[..., None] > cuts[..., None, :], axis=-1))


def cumulative_rate(rates: Array, cuts: Array, time: Array) -> Array:
    """Return Λ(t) = Σ_k λ_k (min(t, c_k) - c_(k-1))⁺."""
    total = np.zeros(1)
    for k, (start, end) in enumerate(pieces(cuts)):
        total = total + rates[..., [k]] * time_in(start, end, time)
    return total


def time_at(rates: Array, cuts: Array, cumulative: Array) -> Array:
    """Return the time t at which Λ(t) reaches `cumulative`. If the last rate is 0, that may be infinite."""
    time, remaining = np.zeros(1), cumulative
    with np.errstate(divide="ignore", invalid="ignore"):
        for k, (start, end) in enumerate(pieces(cuts)):
            rate, width = rates[..., [k]], end - start
            time = time + np.where(remaining > 0, np.minimum(remaining / rate, width), 0)
            remaining = remaining - rate * width
    return time


@dataclass(frozen=True)
class PiecewiseExponential:
    """The distribution whose survival function is S(t) = exp(-Λ(t)), with the methods of one of SciPy's."""

    rates: Array
    cuts: Array

    def sf(self, time: Array | float) -> Array:
        return np.asarray(np.exp(-self._cumulative_hazard(time)))

    def cdf(self, time: Array | float) -> Array:
        return np.asarray(-np.expm1(-self._cumulative_hazard(time)))

    def isf(self, level: Array) -> Array:
        return time_at(self.rates, self.cuts, -np.log(level))

    def ppf(self, level: Array) -> Array:
        return time_at(self.rates, self.cuts, -np.log1p(-level))

    def logpdf(self, time: Array) -> Array:
        """Return log λ(t) - Λ(t)."""
        piece, hazard = piece_of(self.cuts, time), np.zeros(1)
        for k in range(self.rates.shape[-1]):
            hazard = np.where(piece == k, self.rates[..., [k]], hazard)
        return np.asarray(np.log(hazard) - self._cumulative_hazard(time))

    def mean(self) -> Array:
        """Return ∫ S(t) dt = Σ_k S(c_(k-1)) (1 - exp(-λ_k w_k))/λ_k, where w_k is the piece's width."""
        mean = np.zeros(1)
        with np.errstate(divide="ignore", invalid="ignore"):
            for k, (start, end) in enumerate(pieces(self.cuts)):
                rate, width = self.rates[..., [k]], end - start
                mean = mean + self.sf(start) * np.where(rate > 0, -np.expm1(-rate * width) / rate, width)
        return mean

    def _cumulative_hazard(self, time: Array | float) -> Array:
        """Return Λ(t). It is infinite at t = ∞, which is the time of those who never have the event."""
        with np.errstate(invalid="ignore"):
            return np.where(time == np.inf, np.inf, cumulative_rate(self.rates, self.cuts, np.asarray(time)))


def log_survival(pt: Any, time: Any, rates: Any, cuts: Any) -> Any:
    """Return -Λ(t) in PyTensor, where each argument has shape `(row, vector)`.

    The follow-up to the end of each piece is min(t, c_k), and its differences are the times in the pieces.
    """
    time = time[:, :, None]
    to_each_cut = pt.minimum(time, cuts[:, None, :])
    whole = time + pt.zeros_like(to_each_cut[:, :, :1])
    starts = pt.concatenate([pt.zeros_like(whole), to_each_cut], axis=2)
    ends = pt.concatenate([to_each_cut, whole], axis=2)
    cumulative = (rates[:, None, :] * (ends - starts)).sum(axis=2)
    return pt.switch((rates >= 0).all(axis=1, keepdims=True), -cumulative, -np.inf)


def log_density(pt: Any, time: Any, rates: Any, cuts: Any) -> Any:
    """Return log λ(t) - Λ(t) in PyTensor."""
    piece = (time[:, :, None] > cuts[:, None, :]).sum(axis=2, keepdims=True)
    hazard = (rates[:, None, :] * pt.eq(piece, pt.arange(rates.shape[1]))).sum(axis=2)
    return pt.switch(hazard > 0, pt.log(hazard) + log_survival(pt, time, rates, cuts), -np.inf)
