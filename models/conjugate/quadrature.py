"""Many integrals and many quantiles at once. Each is refined on its own, so none depends on the others."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy
from numpy.polynomial import chebyshev

from calibrant.study.functions import Array

# A function of some of the problems, given by position, and of one point or one row of points for each.
type Batched = Callable[[Array, Array], Array]

# A panel holds a function at Chebyshev points. They include its ends, so no step can hide beside one.
POINTS = chebyshev.chebpts2(17)
TO_SERIES = np.linalg.inv(chebyshev.chebvander(POINTS, len(POINTS) - 1)).T
TO_INTEGRAL = chebyshev.chebint(TO_SERIES, lbnd=-1, axis=1)
WEIGHTS = TO_INTEGRAL.sum(1)
MOST_SPLITS = 40
MOST_ROUGH = 200  # panels of one integral at a time; with more it is given up


class Nodes(NamedTuple):
    """A rule for moments, as `(row, point)`: points, the square roots of their weights, and the outermost.

    Roots of weights reach twice as far into a tail before they underflow.
    """

    w: Array
    roots: Array
    outermost: Array


class Search(NamedTuple):
    """A first guess at each quantile, how far it moves for a unit of normal score, and limits on it."""

    start: Array
    width: Array
    low: Array
    high: Array


def ends(count: int) -> Array:
    """Marks the first and the last of so many points."""
    return np.asarray(np.arange(count) % (count - 1) == 0)


def points(left: Array, right: Array, at: Array = POINTS) -> Array:
    return np.asarray(left[..., None] + (right - left)[..., None] * (at + 1) / 2)


def roughness(values: Array) -> Array:
    """The size of the last terms of each panel's series, which bounds the error of its integral."""
    return np.asarray(np.abs(values @ TO_SERIES[:, -3:]).sum(-1))


def between(edges: Array) -> tuple[Array, Array, Array]:
    """The panels between each row's sorted edges, less the empty ones: their rows and their ends."""
    owner, panel = np.nonzero(edges[:, 1:] > edges[:, :-1])
    return owner, edges[owner, panel], edges[owner, panel + 1]


def split(owner: Array, left: Array, right: Array) -> tuple[Array, Array, Array]:
    """Each panel in three."""
    edges = left[:, None] + (right - left)[:, None] * (np.arange(4) / 3)
    return owner.repeat(3), edges[:, :-1].ravel(), edges[:, 1:].ravel()


def integrate(function: Batched, edges: Array, tolerance: float) -> Array:
    """The integral across each row of `edges`, splitting panels until each is within `tolerance`."""
    owner, left, right = between(edges)
    total = np.where(np.isnan(edges).any(-1), np.nan, 0)
    for _ in range(MOST_SPLITS):
        values = function(owner, points(left, right)) * ((right - left) / 2)[:, None]
        rough = roughness(values) > tolerance
        total += np.bincount(owner[~rough], values[~rough] @ WEIGHTS, len(edges))
        crowded = np.bincount(owner[rough], minlength=len(edges)) > MOST_ROUGH
        total[crowded] = np.nan
        if not (rough := rough & ~crowded[owner]).any():
            return total
        owner, left, right = split(owner[rough], left[rough], right[rough])
    total[owner] = np.nan
    return total


def find_quantiles(cdf: Batched, levels: Array, search: Search, tolerance: float) -> Array:
    """As `(row, level)`, each within `tolerance` in its normal score; NaN if it is not found.

    On that scale a distribution function is nearly straight. Secant steps give way to bisection when they
    leave the bracket or stall.
    """
    shape = np.broadcast_shapes(levels.shape, search.start.shape)
    scores, start, width, low, high = (
        np.broadcast_to(part, shape).ravel() for part in (scipy.special.ndtri(levels), *search)
    )
    root, slope = np.full(len(start), np.nan), 1 / width
    which, x = np.arange(len(start)), np.clip(start, low, high)
    last_x, last_value = x, np.full(len(x), np.inf)
    for step in range(300):
        value = scipy.special.ndtri(cdf(which // shape[1], x).clip(0, 1)) - scores[which]
        low, high = np.where(value < 0, x, low), np.where(value < 0, high, x)
        slope = (value - last_value) / (x - last_x) if step else slope
        secant = x - value / slope
        inside = (secant > low) & (secant < high)
        progress = (step < 3) | (np.abs(value) < np.abs(last_value) / 2)
        following = np.where(inside & progress, secant, _middle(low, high, step % 2 == 1))
        done = (np.abs(value) <= tolerance) | (np.nextafter(low, high) >= high)
        root[which[done]] = np.where(inside, secant, x)[done]
        if not (going := ~done & ~np.isnan(value)).any():
            break
        which, last_x, x, last_value, low, high = (
            part[going] for part in (which, x, following, value, low, high)
        )
    return root.reshape(shape)


def _middle(low: Array, high: Array, by_rank: bool) -> Array:
    """Halfway in value, or by rank among floating-point numbers, which finds a root at 1e-200 quickly."""
    if not by_rank:
        return np.asarray(low / 2 + high / 2)
    rank = sum(np.abs(end).view(np.int64) // 2 * np.where(end < 0, -1, 1) for end in (low, high))
    return np.asarray(np.copysign(np.abs(rank).view(float), rank))
