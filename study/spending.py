"""One-sided group-sequential bounds from an error-spending function (Lan and DeMets, 1983).

At the information fractions t_1 < ... < t_K, the score S_k = Z_k √t_k is a Brownian motion under the null
hypothesis. The bound b_k is set so that the chance of first crossing at look k is what the function spends:

    P(Z_1 < b_1, ..., Z_(k-1) < b_(k-1), Z_k ≥ b_k) = alpha(t_k) - alpha(t_(k-1)).

The density of the score among trials that have not crossed follows the recursion of Armitage, McPherson and
Rowe (1969), in which each integral is a sum over Gauss-Legendre panels:

    f_k(s) = ∫ f_(k-1)(u) φ((s - u)/d_k)/d_k du  over u < b_(k-1) √t_(k-1),  with d_k² = t_k - t_(k-1).
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy

from .language.functions import Array

# A normal variable is beyond this many SDs with a probability of 1e-19.
REACH = 9
# The normal density underflows beyond this many SDs, so no panel is needed there.
FARTHEST = 37
# Ten points integrate a normal density over a panel of three SDs to about 1e-15.
NODES, WEIGHTS = np.polynomial.legendre.leggauss(10)
PANEL_SDS = 3
# A bound is found to within this.
TOLERANCE = 1e-10
# Points whose density is worked out together. It affects only speed and memory.
POINTS_AT_ONCE = 64


def _obrien_fleming(alpha: float, fraction: float) -> float:
    """Return the logarithm of alpha(t) = 2 - 2Φ(Φ⁻¹(1 - alpha/2)/√t). alpha(t) itself underflows at a very
    early look.
    """
    return float(math.log(2) + scipy.special.log_ndtr(scipy.special.ndtri(alpha / 2) / math.sqrt(fraction)))


def _pocock(alpha: float, fraction: float) -> float:
    """Return the logarithm of alpha(t) = alpha log(1 + (e - 1) t)."""
    return math.log(alpha * math.log1p((math.e - 1) * fraction))


LOG_SPENT: dict[str, Callable[[float, float], float]] = {"obrien_fleming": _obrien_fleming, "pocock": _pocock}


class _Continuing(NamedTuple):
    """The scores of trials that have crossed no bound by a `fraction`, as points with their probabilities."""

    fraction: float
    scores: Array
    probabilities: Array


@lru_cache(maxsize=256)
def lan_demets_bounds(function: str, alpha: float, fractions: tuple[float, ...]) -> tuple[float, ...]:
    """Return the bound on the Z scale at each of the ascending `fractions`, for a function of `LOG_SPENT`."""
    continuing, log_spent_before = _Continuing(0.0, np.zeros(1), np.ones(1)), -math.inf
    bounds = []
    for look, fraction in enumerate(fractions):
        log_spent = LOG_SPENT[function](alpha, fraction)
        bounds.append(_next_bound(continuing, fraction, log_spent_before, log_spent))
        if look + 1 < len(fractions):
            continuing = _below(bounds[-1], continuing, fraction, fractions[look + 1])
        log_spent_before = log_spent
    return tuple(bounds)


def _next_bound(continuing: _Continuing, fraction: float, log_spent_before: float, log_spent: float) -> float:
    """Return the bound at which continuing trials cross with the probability alpha(t_k) - alpha(t_(k-1)).

    P(Z_k ≥ b_k) lies between that difference and alpha(t_k), which brackets the bound. Where little was spent
    before, as at the first look, the bracket is already within the tolerance.
    """
    log_to_spend = log_spent + math.log(-math.expm1(log_spent_before - log_spent))
    lowest, highest = (-float(scipy.special.ndtri_exp(level)) for level in (log_spent, log_to_spend))
    if highest - lowest < TOLERANCE or highest > FARTHEST - REACH:
        return highest
    step_sd, to_spend = math.sqrt(fraction - continuing.fraction), math.exp(log_to_spend)

    def overspent(bound: float) -> float:
        crosses = scipy.special.ndtr((continuing.scores - bound * math.sqrt(fraction)) / step_sd)
        return float(continuing.probabilities @ crosses) / to_spend - 1

    # The bracket is widened, so that rounding cannot put the root just outside it.
    return float(scipy.optimize.brentq(overspent, lowest - 0.01, highest + 0.01, xtol=TOLERANCE))


def _below(bound: float, earlier: _Continuing, fraction: float, next_fraction: float) -> _Continuing:
    """Take the continuing trials on to the look at `fraction`, and keep those that are below its bound.

    A panel spans a few SDs of the narrower of the steps into this look and out of it.
    """
    step_sd = math.sqrt(fraction - earlier.fraction)
    panel = PANEL_SDS * min(step_sd, math.sqrt(next_fraction - fraction))
    low, high = -REACH * math.sqrt(fraction), min(bound, FARTHEST) * math.sqrt(fraction)
    edges, width = np.linspace(low, high, math.ceil((high - low) / panel) + 1, retstep=True)
    scores = (edges[:-1, None] + width * (1 + NODES) / 2).ravel()
    weights = np.tile(width * WEIGHTS / 2, len(edges) - 1)

    density = np.empty(len(scores))
    for start in range(0, len(scores), POINTS_AT_ONCE):
        points = scores[start : start + POINTS_AT_ONCE]
        # Given S_k = s, S_(k-1) is normal with mean s t_(k-1)/t_k and an SD below d_k. Only that range
        # counts.
        ends = points[[0, -1]] * earlier.fraction / fraction + np.array([-REACH, REACH]) * step_sd
        near = slice(*earlier.scores.searchsorted(ends))
        steps = (points[:, None] - earlier.scores[near]) / step_sd
        density[start : start + POINTS_AT_ONCE] = np.exp(-(steps**2) / 2) @ earlier.probabilities[near]
    return _Continuing(fraction, scores, weights * density / (step_sd * math.sqrt(2 * math.pi)))
