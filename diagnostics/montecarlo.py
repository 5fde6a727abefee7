"""Statistics of replicates, and the one rule that gives each its Monte Carlo error.

A statistic's influence values are each replicate's share in its error. The variance is their sum of squares,
after adding those that belong together: one cluster's, or one data set's in the terms of a contrast.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, ndtr, ndtri, stdtrit

from ..study.language.functions import Array

TAIL = 0.025  # Monte Carlo intervals are at 95%, whatever the study's own level
RELATIVE_NOISE = 1e-12  # a spread this small beside the value is floating-point noise
# Values this close, relative to their size, are tied. In the propensity examples, diagnostics that are equal
# in exact arithmetic differ by under 1e-12, and those that are not differ by over 1e-9.
TIED_WITHIN = 1e-11
# Among millions of continuous values a few neighbours are that close by chance. Up to this share are ignored.
CHANCE_TIES = 0.001
_ONE_THREAD_UP_TO = 10_000  # the length of a sum of products, in OpenBLAS

type Interval = tuple[float, float]


class Statistic(NamedTuple):
    """A value and its influence values, which sum to zero."""

    value: float
    influence: Array
    limits: Interval = (-math.inf, math.inf)
    binomial: bool = False
    stepped: bool = False  # a quantile among ties moves in jumps, which influence values only approximate
    interval: Callable[[float], Interval] | None = None  # from a number of standard errors, if not symmetric
    # The statistic with more replicates, all lowest or all highest.
    padded: Callable[[int, bool], "Statistic"] | None = None


class Influence(NamedTuple):
    """The parts of a figure's error: by replicate from 0, or by the clusters named."""

    values: Array
    clusters: Array | None = None

    def times(self, weight: float) -> "Influence":
        return self if weight == 1 else Influence(weight * self.values, self.clusters)

    @np.errstate(invalid="ignore")  # infinite estimates leave the error blank
    def plus(self, other: "Influence") -> "Influence":
        if self.clusters is None and other.clusters is None:
            count = max(len(self.values), len(other.values))
            return Influence(_lengthened(self.values, count) + _lengthened(other.values, count))
        names = [np.arange(len(x.values)) if x.clusters is None else x.clusters for x in (self, other)]
        return _by_cluster(np.concatenate([self.values, other.values]), np.concatenate(names))


class MonteCarloEstimate(NamedTuple):
    """A simulated figure with its Monte Carlo error and 95% Monte Carlo interval."""

    value: float = math.nan
    mcse: float = math.nan
    low: float = math.nan
    high: float = math.nan
    used: int = 0
    note: str = ""  # why the figure is unreliable
    unknown: int = 0  # replicates that belong in it, or may, and have no value
    # The figure with those counted down and up, if that bounds it.
    extremes: "tuple[MonteCarloEstimate, MonteCarloEstimate] | None" = None
    freedom: float = math.inf  # independent replicates or clusters, less one
    truth_shift: float = 0.0  # how far it moves when the truth moves by its integration error
    binomial: bool = False
    stepped: bool = False
    # With no `extremes`: how far it would move if the unknowns were all like the lowest or highest seen.
    leeway: Interval = (0.0, 0.0)
    # The same figure with the fits that did not converge as unknowns.
    trusted: "MonteCarloEstimate | None" = None
    unconverged: int = 0  # of the `unknown`, those that gave a value from a fit that did not converge
    influence: Influence | None = None  # this stays last

    def without_influence(self) -> "MonteCarloEstimate":
        """The same figure, which then holds nothing the size of the replicates."""
        return MonteCarloEstimate(*self[:-1])


def assess(
    statistic: Statistic, clusters: Array | None = None, truth_shift: float = 0.0, tail: float = TAIL
) -> MonteCarloEstimate:
    """A statistic's error and interval. Replicates with the same value in `clusters` are dependent."""
    value, used = float(statistic.value), len(statistic.influence)
    parts = Influence(statistic.influence) if clusters is None else _by_cluster(statistic.influence, clusters)
    shares, units = parts.values, len(parts.values)
    if units < used or not statistic.binomial:
        shares *= math.sqrt(units / (units - 1)) if units > 1 else math.nan
    error = norm(shares)
    z = multiplier(units - 1 if units < used or not statistic.interval else math.inf, tail)
    if statistic.interval:
        # Dependence acts as fewer replicates. With no spread to measure it by, each cluster counts once.
        alone = math.sqrt(value * (1 - value) / used) if statistic.binomial else norm(statistic.influence)
        inflation = error / alone if error > 0 and alone > 0 else math.sqrt(used / units)
        low, high = statistic.interval(z * inflation) if z > 0 else statistic.limits
    else:
        low, high = value - z * error, value + z * error
    if truth_shift:
        margin = multiplier(math.inf, tail) * truth_shift
        low, high = value - math.hypot(value - low, margin), value + math.hypot(high - value, margin)
    return MonteCarloEstimate(
        value,
        math.hypot(error, truth_shift),
        max(low, statistic.limits[0]),
        min(high, statistic.limits[1]),
        used,
        freedom=units - 1,
        truth_shift=truth_shift,
        binomial=statistic.binomial,
        stepped=statistic.stepped,
        influence=parts,
    )


def weighted_sum(
    terms: Sequence[tuple[float, MonteCarloEstimate]],
    joint: Influence | None = None,
    same_truth: bool = False,
) -> MonteCarloEstimate:
    """The sum of weights times figures. `joint`, the same sum of their influences, makes it paired."""
    values, variances, shifts = [], [], []
    freedom, used, note, stepped = math.inf, terms[0][1].used, "", False
    for weight, term in terms:
        values.append(weight * term.value)
        variances.append(weight**2 * (term.mcse * term.mcse - term.truth_shift**2))
        shifts.append(weight * term.truth_shift)
        freedom, used = min(freedom, term.freedom), min(used, term.used)
        note, stepped = note or term.note, stepped or term.stepped
    value, variance = sum(values), sum(variances)
    shift = abs(sum(shifts)) if same_truth else math.hypot(*shifts)
    if joint is not None and not math.isnan(variance):
        paired = norm(joint.values) ** 2
        if stepped:
            variance = max(variance, paired)
        else:
            variance = paired if paired > RELATIVE_NOISE**1.5 * variance else 0.0
        shift = max(shift, abs(sum(shifts)))  # scenarios that share random numbers may share this error too
    mcse = math.sqrt(max(variance, 0.0) + shift**2)
    margin = mcse * multiplier(freedom)
    return MonteCarloEstimate(value, mcse, value - margin, value + margin, used, note)


def mean(values: Array, lowest: float = -math.inf) -> Statistic:
    """The mean m of R values, on which a value x has the influence (x - m)/R."""
    count = len(values)
    value = values.sum() / count
    influence = values - value
    if norm(influence) <= RELATIVE_NOISE * abs(value) * math.sqrt(count) < math.inf:
        value, influence[:] = values[0], 0.0
    influence /= count
    return Statistic(value, influence, (lowest, math.inf))


def root_mean_square(values: Array) -> Statistic:
    """The root r of the mean square. By the delta method its influence values are the square's over 2r."""
    square = mean(values * values, lowest=0.0)
    value, influence = np.sqrt(square.value), square.influence
    influence /= 2 * value or 1.0
    return Statistic(value, influence, square.limits)


def standard_deviation(values: Array) -> Statistic:
    """Its influence values are the jackknife's, which assume nothing about the distribution's shape."""
    count = len(values)
    work = mean(values).influence
    work *= work
    total = work.sum()
    work *= -count / max(count - 1, 1)
    work += total
    np.sqrt(np.maximum(work, 0.0, out=work), out=work)  # in proportion to the SD without each replicate
    work -= work.sum() / count
    work *= -(count - 1) / math.sqrt(count - 2) if count > 2 else math.nan
    return Statistic(count * np.sqrt(total / (count - 1)), work, (0.0, math.inf))


def rate(hits: Array) -> Statistic:
    """The share p of R replicates, with Wilson's interval.

    With s = z²/R, its ends are (p + s/2 ± √(s p (1 - p) + s²/4)) / (1 + s).
    """
    count = len(hits)
    share = int(np.count_nonzero(hits)) / count
    influence = _influence_on_share(hits, share)

    def wilson(z: float) -> Interval:
        spare = z * z / count
        half = math.sqrt(spare * share * (1 - share) + spare**2 / 4)
        low, high = (share + spare / 2 - half) / (1 + spare), (share + spare / 2 + half) / (1 + spare)
        return min(low, share), max(high, share)

    def padded(more: int, up: bool) -> Statistic:
        return rate(np.append(hits, np.full(more, up)))

    return Statistic(share, influence, (0.0, 1.0), binomial=True, interval=wilson, padded=padded)


def _influence_on_share(hits: Array, share: float) -> Array:
    """A replicate that counts as x, which is 1 or 0, has the influence (x - p)/R on the share p."""
    influence = hits.astype(float)
    influence -= share
    influence /= len(hits)
    return influence


def quantile(values: Array, p: float, lowest: float = -math.inf) -> Statistic:
    """The sample quantile, interpolated at rank (R - 1)p + 1, with the error of Maritz and Jarrett.

    That error is the SD of the ordered values, each weighted by its chance of being a resample's quantile.
    The interval is between order statistics. Both allow ties, and values equal but for rounding are tied.
    """
    count, ordered = len(values), np.sort(values)
    index, part = divmod((count - 1) * p, 1)
    below, above = ordered[int(index)], ordered[math.ceil((count - 1) * p)]
    value = below if below == above else (1 - part) * below + part * above

    start, weights = _rank_weights(count, p)
    near = ordered[start : start + len(weights)]
    is_tied = near[1:] - near[:-1] <= TIED_WITHIN * np.abs(near[1:])
    ties = np.count_nonzero(is_tied)
    deviations = near - value
    error = math.sqrt(_dot(weights, (deviations - _dot(weights, deviations)) ** 2))
    if 0 < ties == len(is_tied) and math.isfinite(error):
        error = 0.0
    stepped = bool(error > 0 and ties > CHANCE_TIES * len(is_tied))

    beyond = _beyond_quantile(values, ordered, below, p)
    influence = _influence_on_share(beyond, np.count_nonzero(beyond) / count)
    influence *= error / (norm(influence) or 1.0)

    def interval(z: float) -> Interval:
        low, high = _rank_below(count, p, z), count + 1 - _rank_below(count, 1 - p, z)
        lower = float(ordered[low - 1]) if low else -math.inf
        upper = float(ordered[high - 1]) if high <= count else math.inf
        return lower, upper

    def padded(more: int, up: bool) -> Statistic:
        return quantile(np.append(values, np.full(more, math.inf if up else lowest)), p, lowest)

    return Statistic(value, influence, (lowest, math.inf), stepped=stepped, interval=interval, padded=padded)


def _beyond_quantile(values: Array, ordered: Array, below: float, p: float) -> Array:
    """Whether each value lies beyond the quantile, which moves with the share of values that do.

    `below` is the order statistic at or just under it. The values tied with that one are never split: they
    count as beyond if rank Rp is nearer to the start of the tie than to its end.
    """
    count = len(values)
    margin = TIED_WITHIN * abs(below) if math.isfinite(below) else 0.0
    first, last = ordered.searchsorted(below - margin, "left"), ordered.searchsorted(below + margin, "right")
    tie_is_beyond = last == count or (first > 0 and p * count - first < last - p * count)
    return values >= below - margin if tie_is_beyond else values > below + margin


def norm(values: Array) -> float:
    """The root of the sum of squares."""
    return math.sqrt(_dot(values, values))


def _dot(first: Array, second: Array) -> float:
    """The sum of products. BLAS would start threads for a long one, which take more time than they save."""
    return float(first.dot(second) if len(first) <= _ONE_THREAD_UP_TO else np.einsum("i,i", first, second))


@lru_cache(4096)
def multiplier(freedom: float, tail: float = TAIL) -> float:
    """The standard errors in half an interval, from Student's t."""
    return -float(ndtri(tail) if math.isinf(freedom) else stdtrit(freedom, tail))


def at_most(hits: int, trials: int, p: float) -> float:
    """The binomial probability of this many hits or fewer."""
    return 1.0 if hits >= trials else float(betainc(trials - hits, hits + 1, 1 - p))


def _lengthened(values: Array, count: int) -> Array:
    """Add zeros up to this count, since a replicate that a figure lacks has no influence on it."""
    return values if len(values) == count else np.concatenate([values, np.zeros(count - len(values))])


def _by_cluster(values: Array, clusters: Array) -> Influence:
    names, positions = np.unique(clusters, return_inverse=True)
    return Influence(np.bincount(positions, values), names)


@lru_cache(1024)
def _rank_below(count: int, p: float, z: float) -> int:
    """The highest rank, from 1, that is below the quantile but for a `z`-sigma chance; 0 if none is."""
    return bisect_left(range(count), ndtr(-z), key=lambda hits: at_most(hits, count, p))


@lru_cache(64)
def _rank_weights(count: int, p: float) -> tuple[int, Array]:
    """The chance that each ordered value, from the one at the given index, is a resample's quantile."""
    reach = 5 * math.sqrt(count * p * (1 - p)) + 2
    start, stop = max(int(count * p - reach), 0), min(math.ceil(count * p + reach), count)
    rank = (count - 1) * p + 1
    weights = np.diff(betainc(rank, count + 1 - rank, np.arange(start, stop + 1) / count))
    return start, weights / weights.sum()
