"""The posterior of a weighted sum of independent beta and gamma parameters, by its Fourier series.

Let the sum lie between `low` and `low + width`, and let U be its share of the way. With the characteristic
function c_k = E exp(2 pi i k U), which is the product of its terms' own,

    P(U <= u) = 1/2 + u - E U - sum over k >= 1 of Im(c_k exp(-2 pi i k u)) / (pi k)

(Davies 1973). A sum of several smooth densities is nearly normal, so a few dozen terms are enough. Where the
series has not settled there is no answer, and the engine takes draws.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from ...study.language.functions import Array
from .families import natural
from .marginals import Mixture
from .quadrature import SCORE_TOLERANCE, Search, find_quantiles

TAIL = 1e-10  # of each parameter, at each end, which the range leaves out
TOLERANCE = 3e-7  # of a probability; under the 1e-6 that the manual promises
# The terms of the series, and the points of each component's rule, in the first try and then in the second.
EFFORTS = ((48, 96), (192, 384))
POINTS_AT_ONCE = 2**13  # of one parameter's rule, in the replicates worked on together; they fit a cache


@dataclass(frozen=True)
class SumOfRates:
    """Each array has a row for each replicate. `series` holds c_k / (pi k), and is NaN if it is unsettled."""

    mean: Array
    sd: Array
    low: Array
    width: Array
    series: Array

    def cdf(self, rows: Array, values: Array) -> Array:
        """P(sum <= value), for one value in each of these rows."""
        low, width = self.low[rows], self.width[rows]
        share, mean_share = ((values - low) / width).clip(0, 1), (self.mean[rows] - low) / width
        turn = np.exp(-2j * np.pi * share)
        turns = np.cumprod(np.broadcast_to(turn[:, None], (len(rows), self.series.shape[1])), axis=1)
        inside = 0.5 + share - mean_share - (self.series[rows] * turns).imag.sum(axis=1)
        is_outside = ((share == 0) | (share == 1)) & ~np.isnan(inside)
        return np.asarray(np.where(is_outside, share, inside.clip(0, 1)))

    def describe(self, levels: Array) -> Array:
        """The mean, the SD and each quantile, along a leading axis. All are NaN where the series is."""
        mean, sd, low = self.mean[:, None], self.sd[:, None], self.low[:, None]
        search = Search(mean + sd * special.ndtri(levels), sd, low, low + self.width[:, None])
        quantiles = find_quantiles(self.cdf, levels, search, SCORE_TOLERANCE)
        return np.where(np.isnan(self.series[:, 0]), np.nan, np.vstack([self.mean, self.sd, quantiles.T]))


def sum_of_rates(constant: Array, coefficients: Mapping[int, Array], rates: Sequence[Mixture]) -> SumOfRates:
    """The posterior of c + sum_j a_j x_j, given c and each slot's a_j with a value for each replicate.

    Its mean is c + sum a_j m_j and its variance sum a_j^2 s_j^2.
    """
    mean, variance, low, high = constant, np.zeros(len(constant)), constant, constant
    for slot, coefficient in coefficients.items():
        rate = rates[slot]
        rate_mean, rate_sd = rate.moments()
        mean, variance = mean + coefficient * rate_mean, variance + (coefficient * rate_sd) ** 2
        least, most = (natural(rate.link, rate.components.ppf(np.array(level))) for level in (TAIL, 1 - TAIL))
        ends = coefficient * least.min(axis=1), coefficient * most.max(axis=1)
        low, high = low + np.minimum(*ends), high + np.maximum(*ends)
    width = high - low

    series = np.zeros((len(constant), EFFORTS[-1][0]), complex)
    breadth = max((rates[slot].breadth for slot in coefficients), default=1)
    is_settled = np.zeros(len(constant), bool)
    for terms, points in EFFORTS:
        waiting = np.flatnonzero(~is_settled & (width > 0))
        at_once = max(POINTS_AT_ONCE // (points * breadth), 1)
        for start in range(0, len(waiting), at_once):
            rows = waiting[start : start + at_once]
            orders = np.arange(1, terms + 1)
            shift = np.exp(2j * np.pi * np.outer((constant - low)[rows] / width[rows], orders))
            by_rule = (shift / (np.pi * orders))[..., None]
            for slot, coefficient in coefficients.items():
                frequency = 2 * np.pi * coefficient[rows] / width[rows]
                by_rule = by_rule * _characteristic(rates[slot].take(rows), frequency, terms, points)
            series[rows, :terms] = by_rule[..., 0]
            is_settled[rows] = _error(by_rule[..., 0], by_rule[..., 1]) < TOLERANCE
    series[~is_settled] = np.nan
    longest = np.flatnonzero((series[is_settled] != 0).any(axis=0)).max(initial=0) + 1
    return SumOfRates(mean, np.sqrt(variance), low, width, series[:, :longest])


def _characteristic(rate: Mixture, frequency: Array, terms: int, points: int) -> Array:
    """E exp(i k frequency x) as `(replicate, k, rule)`: by a trapezoid rule, and by its every other point."""
    nodes = rate.nodes(points)
    weights = np.zeros((*nodes.w.shape, 2), complex)
    weights[..., 0] = nodes.roots**2
    weights[:, ::2, 1] = 2 * nodes.roots[:, ::2] ** 2
    values = np.where(nodes.roots > 0, natural(rate.link, nodes.w), 0.0)  # far out, a rate can overflow
    turn = np.exp(1j * frequency[:, None] * values)
    power, characteristic = np.ones(turn.shape, complex), np.empty((len(turn), terms, 2), complex)
    for order in range(terms):
        power *= turn
        characteristic[:, order] = (power[:, None] @ weights)[:, 0]
    characteristic[frequency == 0] = 1
    return characteristic


def _error(series: Array, by_coarser_rule: Array) -> Array:
    """An estimate of the largest error in a probability: the coarser rule's, and that of stopping the series.

    The terms that are left out sum to less than the last half of those kept, if they fall at least as fast as
    1/k^2, as they do for any density of bounded variation.
    """
    last_half = series[:, series.shape[1] // 2 :]
    return np.asarray(np.abs(series - by_coarser_rule).sum(axis=1) + np.abs(last_half).sum(axis=1))
