"""Many integrals and many roots at once. Each is refined on its own, so none depends on the others."""

from collections.abc import Callable

import numpy as np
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


def points(left: Array, right: Array, at: Array = POINTS) -> Array:
    return np.asarray(left[..., None] + (right - left)[..., None] * (at + 1) / 2)


def roughness(values: Array) -> Array:
    """The size of the last terms of each panel's series, which bounds the error of its integral."""
    return np.asarray(np.abs(values @ TO_SERIES[:, -3:]).sum(-1))


def between(edges: Array) -> tuple[Array, Array, Array]:
    """The panels between each row's sorted edges, less the empty ones: their rows and their ends."""
    owner, panel = np.nonzero(edges[:, 1:] > edges[:, :-1])
    return owner, edges[owner, panel], edges[owner, panel + 1]


def split(owner: Array, left: Array, right: Array, parts: int) -> tuple[Array, Array, Array]:
    edges = left[:, None] + (right - left)[:, None] * (np.arange(parts + 1) / parts)
    return owner.repeat(parts), edges[:, :-1].ravel(), edges[:, 1:].ravel()


def integrate(function: Batched, edges: Array, tolerance: float) -> Array:
    """The integral across each row of `edges`, splitting panels until each is within `tolerance`."""
    owner, left, right = between(edges)
    total = np.where(np.isnan(edges).any(-1), np.nan, 0)
    for _ in range(MOST_SPLITS):
        values = function(owner, points(left, right)) * ((right - left) / 2)[:, None]
        rough = roughness(values) > tolerance
        total += np.bincount(owner[~rough], values[~rough] @ WEIGHTS, len(edges))
        crowded = np.bincount(owner[rough], minlength=len(edges)) > 200
        total[crowded] = np.nan
        if not (rough := rough & ~crowded[owner]).any():
            return total
        owner, left, right = split(owner[rough], left[rough], right[rough], 3)
    total[owner] = np.nan
    return total


def find_root(
    function: Batched, start: Array, slope: Array, low: Array, high: Array, tolerance: float
) -> Array:
    """Where each rising function is within `tolerance` of 0, between `low` and `high`; else NaN.

    Secant steps, the first by `slope`, give way to bisection when they leave the bracket or stall.
    """
    root = np.full(len(start), np.nan)
    which, x = np.arange(len(start)), np.clip(start, low, high)
    last_x, last_value = x, np.full(len(x), np.inf)
    for step in range(300):
        value = function(which, x)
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
    return root


def _middle(low: Array, high: Array, by_rank: bool) -> Array:
    """Halfway in value, or by rank among floating-point numbers, which finds a root at 1e-200 quickly."""
    if not by_rank:
        return np.asarray(low / 2 + high / 2)
    rank = sum(np.abs(end).view(np.int64) // 2 * np.where(end < 0, -1, 1) for end in (low, high))
    return np.asarray(np.copysign(np.abs(rank).view(float), rank))
