"""A rate that is constant between cut points, as in a piecewise exponential hazard or a changing accrual."""

import numpy as np

from .rounding import Array


def cumulative_rate(rates: Array, cuts: Array, time: Array) -> Array:
    """Return Λ(t) = Σ_k λ_k (min(t, c_k) - c_(k-1))⁺, with c_0 = 0. k runs along the last axis."""
    starts, ends = _pieces(cuts)
    return np.asarray((rates * (np.minimum(time, ends) - starts).clip(0)).sum(-1, keepdims=True))


def time_at(rates: Array, cuts: Array, cumulative: Array) -> Array:
    """Return the time t at which Λ(t) reaches `cumulative`; it is infinite if the last rate is 0 and Λ falls
    short.
    """
    starts, ends = _pieces(cuts)
    time, remaining = np.zeros(1), cumulative
    with np.errstate(divide="ignore", invalid="ignore"):
        for piece in range(rates.shape[-1]):
            rate, width = rates[..., piece, None], (ends - starts)[..., piece, None]
            time = time + np.where(remaining > 0, np.minimum(remaining / rate, width), 0)
            remaining = remaining - rate * width
    return np.asarray(time)


def _pieces(cuts: Array) -> tuple[Array, Array]:
    edge = np.zeros((*cuts.shape[:-1], 1))
    return np.concatenate([edge, cuts], axis=-1), np.concatenate([cuts, edge + np.inf], axis=-1)
