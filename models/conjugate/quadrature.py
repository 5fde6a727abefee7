"""Adaptive Clenshaw-Curtis quadrature and a safeguarded secant method, for many problems at once.

On each panel, a function is interpolated at 17 Chebyshev points and the polynomial is integrated exactly.
Each problem is refined on its own, so no answer depends on the others in its batch.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from ...study.language.functions import Array

# A function of some of the problems, given by position, and of one point or one row of points for each.
type Batched = Callable[[Array, Array], Array]

# A panel holds a function at Chebyshev points. They include its ends, so no step can hide beside one.
POINTS = chebyshev.chebpts2(17)
# Values at the points, times these, give: the Chebyshev coefficients; those of the integral from -1; and the
# integral over [-1, 1], since every Chebyshev polynomial is 1 at 1.
TO_SERIES = np.linalg.inv(chebyshev.chebvander(POINTS, len(POINTS) - 1)).T
TO_INTEGRAL = chebyshev.chebint(TO_SERIES, lbnd=-1, axis=1)
WEIGHTS = TO_INTEGRAL.sum(1)
MOST_SPLITS = 40  # 3^-40 = 8e-20 of a panel is finer than floating point
MOST_SEARCH_STEPS = 300  # a bisection by rank, at every other step, isolates any float in 128
FREE_SECANT_STEPS = 3  # after these, a secant step must have halved the error to be followed by another
# Of a quantile's normal score, where the distribution function is cheap. It is 4e-8 in probability at most.
SCORE_TOLERANCE = 1e-7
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
    """Mark the first and the last of so many points."""
    is_end = np.zeros(count, bool)
    is_end[[0, -1]] = True
    return is_end


def points(left: Array, right: Array, at: Array = POINTS) -> Array:
    """Map the points `at` from [-1, 1] to each panel, along a new last axis."""
    return np.asarray(left[..., None] + (right - left)[..., None] * (at + 1) / 2)


def roughness(values: Array) -> Array:
    """Estimate the error of each panel's integral by the sizes of its last three Chebyshev coefficients."""
    return np.asarray(np.abs(values @ TO_SERIES[:, -3:]).sum(-1))


def _between(edges: Array) -> tuple[Array, Array, Array]:
    """The panels between each row's sorted edges, less the empty ones: their rows and their ends."""
    owner, panel = np.nonzero(edges[:, 1:] > edges[:, :-1])
    return owner, edges[owner, panel], edges[owner, panel + 1]


def _split(owner: Array, left: Array, right: Array) -> tuple[Array, Array, Array]:
    """Split each panel into equal thirds."""
    edges = left[:, None] + (right - left)[:, None] * (np.arange(4) / 3)
    return owner.repeat(3), edges[:, :-1].ravel(), edges[:, 1:].ravel()


def subdivide(edges: Array, settle: Callable[[Array, Array, Array], Array], most_rough: int) -> Array:
    """Split the panels between each row's `edges` until none is rough, and say which rows were given up.

    `settle(owner, left, right)` takes what it needs from the panels that are good enough, and marks the rough
    ones. A row is given up if it has more than `most_rough` at once, or any after `MOST_SPLITS` rounds.
    """
    owner, left, right = _between(edges)
    given_up = np.zeros(len(edges), bool)
    for _ in range(MOST_SPLITS):
        rough = settle(owner, left, right)
        given_up |= np.bincount(owner[rough], minlength=len(edges)) > most_rough
        rough = rough & ~given_up[owner]
        if not rough.any():
            return given_up
        owner, left, right = _split(owner[rough], left[rough], right[rough])
    given_up[owner] = True
    return given_up


def integrate(function: Batched, edges: Array, tolerance: float) -> Array:
    """Integrate across each row of `edges`, with each panel's `roughness` within `tolerance`, or give NaN."""
    total = np.where(np.isnan(edges).any(-1), np.nan, 0)

    def add_smooth_panels(owner: Array, left: Array, right: Array) -> Array:
        values = function(owner, points(left, right)) * ((right - left) / 2)[:, None]
        rough = roughness(values) > tolerance
        total[:] += np.bincount(owner[~rough], values[~rough] @ WEIGHTS, len(edges))
        return rough

    given_up = subdivide(edges, add_smooth_panels, MOST_ROUGH)
    return np.where(given_up, np.nan, total)


def find_quantiles(cdf: Batched, levels: Array, search: Search, tolerance: float) -> Array:
    """Solve ndtri(cdf(x)) = ndtri(level) to within `tolerance`, as `(row, level)`. A failure is NaN.

    On the scale of normal scores a distribution function is nearly straight, so secant steps from a good
    first guess need only a few evaluations. They give way to bisection when they leave the bracket or stall.
    SciPy's `find_root` takes a bracket but no first guess, and so takes up to twice as long.
    """
    shape = np.broadcast_shapes(levels.shape, search.start.shape)
    scores, start, width, low, high = (
        np.broadcast_to(part, shape).ravel() for part in (special.ndtri(levels), *search)
    )
    root, slope = np.full(len(start), np.nan), 1 / width
    problems, x = np.arange(len(start)), np.clip(start, low, high)
    last_x, last_error = x, np.full(len(x), np.inf)
    for step in range(MOST_SEARCH_STEPS):
        error = special.ndtri(cdf(problems // shape[1], x).clip(0, 1)) - scores[problems]
        low, high = np.where(error < 0, x, low), np.where(error < 0, high, x)
        slope = (error - last_error) / (x - last_x) if step else slope
        secant = x - error / slope
        inside = (secant > low) & (secant < high)
        progress = (step < FREE_SECANT_STEPS) | (np.abs(error) < np.abs(last_error) / 2)
        following = np.where(inside & progress, secant, _middle(low, high, step % 2 == 1))
        done = (np.abs(error) <= tolerance) | (np.nextafter(low, high) >= high)
        root[problems[done]] = np.where(inside, secant, x)[done]
        unsolved = ~done & ~np.isnan(error)
        if not unsolved.any():
            break
        problems, last_x, x, last_error, low, high = (
            part[unsolved] for part in (problems, x, following, error, low, high)
        )
    return root.reshape(shape)


def _middle(low: Array, high: Array, by_rank: bool) -> Array:
    """Halfway in value, or by rank among floating-point numbers, which finds a root at 1e-200 quickly."""
    if not by_rank:
        return np.asarray(low / 2 + high / 2)
    rank = sum(np.abs(end).view(np.int64) // 2 * np.where(end < 0, -1, 1) for end in (low, high))
    return np.asarray(np.copysign(np.abs(rank).view(float), rank))
