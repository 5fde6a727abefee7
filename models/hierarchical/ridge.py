"""The shape of the shared parameters' posterior: a grid of the spread, and a normal for the rest at each
knot.

Write φ = (s, β), where s is the spread on the unconstrained scale. The posterior of s is far from normal,
with a long tail towards no spread at all, and the width of β grows with s. Given s, though, β is nearly
normal. So as in INLA (Rue, Martino and Chopin 2009) each knot of s gets its own normal for β, whose integral
gives the height of p(s | y) there.
"""

from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np

from ...results.problems import FitProblem
from ...study.language.functions import Array
from ..compiled.calls import climb
from .marginal import Marginal

# A normal is matched to a quadratic through the log density at this many SDs, the nodes of the three-point
# Gauss-Hermite rule. It has arrived once a step moves it by under so many SDs, and changes no precision by
# this factor. That step is still taken.
REACH = np.sqrt(3)
ARRIVED_SHIFT, ARRIVED_PRECISION = 0.8, 2.5
OUTSKIRTS = 3  # a fall in log mass from the highest normal, beyond which twice those limits will do
PRECISION_LIMITS = (1 / 16, 1e4)  # one step may widen an axis 4 times, or narrow it 100 times
FIRST_SD, FIRST_STRIDE = 0.4, 4.0  # the first normal's SD, and the longest first step in SDs
MOST_STEPS, PATIENCE = 80, 10  # the second is for a normal that is still far below the highest
UNDAMPED_STEPS = 4  # after these the changes of scale are halved, lest they swing to and fro beside a wall

# The first knots, in SDs of s from its centre. On the log scale of a spread, that unit is at most 0.8.
FIRST_KNOTS = np.array([-7, -4.5, -2.8, -1.7, -0.8, 0, 0.8, 1.6, 2.4, 3.4, 5])
LARGEST_UNIT = 0.8
FAR_KNOTS = np.array([-14, -9, -6, -3.5, 3.5, 6])  # on that log scale, where a second mode could lie
OUT_OF_REACH = 200  # a fall in log density at a far knot that no move of β would make up: 20 SDs of its prior
MOST_KNOTS = 80
# Falls in log density from the highest knot. The grid ends beyond the first. Above the second, neighbours may
# differ in height by `LARGEST_RISE` and in s by `LONGEST_GAP` units. Below the third a rough height will do.
NEGLIGIBLE, BULK, IRRELEVANT = 12, 6, 25
LARGEST_RISE, LONGEST_GAP = 4.0, 4.5

MOST_STARTS = 6  # taken from the groups' own data, where there may be several modes
FAR_STARTS = 3


@dataclass(frozen=True)
class Normals:
    """Some normals in φ, each `centre + root z` with z standard, and the log mass that each matches."""

    centres: Array
    roots: Array
    log_masses: Array

    def take(self, which: Array) -> "Normals":
        return Normals(self.centres[which], self.roots[which], self.log_masses[which])


@dataclass(frozen=True)
class Ridge:
    """At each of the ascending `knots` of s: log p(s, y), and the mean and Cholesky root of β.

    `modes` holds every peak of any mass that the search met, as rows of φ.
    """

    knots: Array
    heights: Array
    means: Array
    roots: Array
    modes: Array

    def at(self, spreads: Array) -> tuple[Array, Array]:
        """The mean and the root of β at any values of s, by linear interpolation."""
        position = np.interp(spreads, self.knots, np.arange(len(self.knots)))
        lower = np.minimum(position.astype(int), len(self.knots) - 2)
        share = (position - lower)[:, None]
        means = self.means[lower] + share * np.diff(self.means, axis=0)[lower]
        return means, self.roots[lower] + share[..., None] * np.diff(self.roots, axis=0)[lower]


def trace_ridge(marginal: Marginal, rng: np.random.Generator) -> Ridge | FitProblem:
    """Climb to the posterior's peak, then lay knots of s about it until they resolve all of its mass."""
    starts = _starts(marginal, rng)
    first_roots = np.tile(FIRST_SD * np.eye(starts.shape[1]), (len(starts), 1, 1))
    peaks = _match(marginal, starts, first_roots, highest=-np.inf)
    if not np.isfinite(peaks.log_masses).any():
        return FitProblem("no mode", "none was found")
    log_masses = np.where(np.isfinite(peaks.log_masses), peaks.log_masses, -np.inf)
    best = int(log_masses.argmax())

    # With s first, the Cholesky root holds the regression of β on s, and then the root of β given s.
    centre, root = peaks.centres[best], _triangular(peaks.roots[best])
    is_log_scale = marginal.layout.hierarchy.spread is not None
    unit = min(root[0, 0], LARGEST_UNIT) if is_log_scale else root[0, 0]
    offsets = FIRST_KNOTS * unit
    if is_log_scale:
        offsets = np.append(offsets, FAR_KNOTS[(offsets[0] - 1 > FAR_KNOTS) | (offsets[-1] + 1 < FAR_KNOTS)])
    offsets.sort()
    centres = centre + np.outer(offsets.clip(-2 * unit, 2 * unit), root[:, 0] / root[0, 0])
    centres[:, 0] = centre[0] + offsets
    is_beyond = offsets > FIRST_KNOTS[-1] * unit  # the effects are slow to integrate there, so look first
    heights = marginal.log_density(np.vstack([centre, centres[is_beyond]]))
    centres = np.vstack([centres[~is_beyond], centres[is_beyond][heights[1:] > heights[0] - OUT_OF_REACH]])
    roots = np.tile(root[:, 1:], (len(centres), 1, 1))
    grid = _match(marginal, centres, roots, highest=log_masses[best] - np.log(root[0, 0]))

    while len(grid.centres) <= MOST_KNOTS:
        if np.isnan(grid.log_masses).any() or not np.isfinite(grid.log_masses.max()):
            return FitProblem("no mode", "none was found at some values of the spread")
        new_knots, neighbours = _missing_knots(grid.centres[:, 0], grid.log_masses, unit)
        if not len(new_knots):
            if _meets_a_wall(grid.log_masses).any():
                return FitProblem("no quadrature", "the posterior reaches spreads that cannot be integrated")
            highest = max(log_masses[best], grid.log_masses.max() + np.log(unit))  # the grid may find more
            return _as_ridge(grid, peaks.centres[log_masses > highest - NEGLIGIBLE])
        centres = grid.centres[neighbours]
        centres[:, 0] = new_knots
        added = _match(marginal, centres, grid.roots[neighbours], highest=grid.log_masses.max())
        grid = Normals(*map(np.concatenate, zip(vars(grid).values(), vars(added).values(), strict=True)))
        grid = grid.take(grid.centres[:, 0].argsort())
    return FitProblem("heavy tail", "the posterior of the spread reaches beyond any grid")


def _starts(marginal: Marginal, rng: np.random.Generator) -> Array:
    """PyMC's starting point. If there may be several modes, also the likelihood's peak, some far points, and
    points that put the centre of the effects on one group after another.
    """
    layout, loaded, start = marginal.layout, marginal.loaded, marginal.start
    hierarchy = layout.hierarchy
    if not hierarchy.may_have_modes:
        return start[None]
    peak = climb(loaded.without_priors(), loaded.start[None], np.diag(1 + loaded.start**2))[0][0]
    starts = [start, peak[layout.shared]]
    for name in hierarchy.effects:
        prior = layout.program.priors[name]
        centres = [
            layout.places[parent]
            for parent in layout.program.parameters_in(prior.distribution)
            if parent not in hierarchy.scales
        ]
        if centres and prior.size:
            levels = np.linspace(0, 1, min(prior.size, MOST_STARTS))
            for effect in np.unique(
                np.quantile(peak[layout.places[name]], levels, method="nearest").round(1)
            ):
                point = peak.copy()
                point[np.concatenate(centres)] = effect
                starts.append(point[layout.shared])
    if not hierarchy.is_mixture:
        far = (2 + np.abs(starts[1] - start)) * rng.standard_normal((FAR_STARTS, len(start)))
        starts += [*(start + far), *(start - far)]
    return np.array(starts)


def _missing_knots(knots: Array, heights: Array, unit: float) -> tuple[Array, Array]:
    """The knots to add, beyond an end that still has mass or within a coarse gap; and a neighbour of each."""
    falls, gaps = heights.max() - heights, np.diff(knots)
    higher = np.arange(len(gaps)) + np.where(falls[1:] < falls[:-1], 1, 0)
    is_steep = ~(np.abs(np.diff(falls)) <= LARGEST_RISE + falls[higher]) & (falls[higher] < BULK)
    is_long = (gaps > (LONGEST_GAP + falls[higher]) * unit) & (falls[higher] < BULK)
    is_coarse = is_steep | is_long | _meets_a_wall(heights)
    # A lesser peak may be the flank of a higher one that lies between the knots.
    is_peak = (falls[1:-1] < falls[:-2] - 1) & (falls[1:-1] < falls[2:] - 1) & (falls[1:-1] < 2 * IRRELEVANT)
    for side in (slice(None, -1), slice(1, None)):
        is_coarse[side] |= is_peak & (gaps[side] > unit)
    is_coarse &= gaps > unit / 64
    new_knots, neighbours = list(knots[:-1][is_coarse] + gaps[is_coarse] / 2), list(higher[is_coarse])
    if falls[0] < NEGLIGIBLE:
        new_knots.append(knots[0] - gaps[0])
        neighbours.append(0)
    if falls[-1] < NEGLIGIBLE:
        new_knots.append(knots[-1] + gaps[-1])
        neighbours.append(len(knots) - 1)
    return np.array(new_knots), np.array(neighbours, int)


def _meets_a_wall(heights: Array) -> Array:
    """The gaps that have mass at one end, and no height at the other. That may be only an overflow."""
    lower, higher = np.minimum(heights[:-1], heights[1:]), np.maximum(heights[:-1], heights[1:])
    return np.asarray((lower == -np.inf) & (higher > heights.max() - NEGLIGIBLE))


def _as_ridge(grid: Normals, modes: Array) -> Ridge:
    """The knots from one before the first that has any mass to one after the last."""
    heights = np.maximum(grid.log_masses, grid.log_masses.max() - IRRELEVANT)
    with_mass = np.flatnonzero(heights > heights.max() - NEGLIGIBLE)
    kept = np.arange(with_mass[0] - 1, with_mass[-1] + 2)
    # The normal at a knot of no mass is rough, so the nearest good one stands in for it.
    nearest = with_mass[np.abs(kept[:, None] - with_mass).argmin(axis=1)]
    roots = _triangular(grid.roots[nearest, 1:])
    return Ridge(grid.centres[kept, 0], heights[kept], grid.centres[nearest, 1:], roots, modes)


def _triangular(roots: Array) -> Array:
    """The lower triangular root, with a positive diagonal, of the covariance that each root gives."""
    upper = np.linalg.qr(roots.mT, mode="r")
    return np.asarray((upper * np.sign(np.diagonal(upper, axis1=-2, axis2=-1))[..., None]).mT)


def _match(marginal: Marginal, centres: Array, roots: Array, highest: float) -> Normals:
    """Move each normal, within the span of its root, until it matches the posterior. This is Newton's method.

    In a normal's own coordinates let the log density be about a + g'z - z'Hz/2. The next normal has the
    centre H^-1 g and the precision H, and the log mass is a + g'H^-1 g/2 + log |root| - log |H|/2, but for a
    constant. A step is undone if the density falls. The mass is NaN if a normal does not arrive, and -inf if
    its start is invalid. One that is far below the `highest` known, or the highest here, need not arrive.
    """
    count, _, free = roots.shape
    if free == 0:
        return Normals(centres, roots, marginal.log_density(centres))
    stencil, to_quadratic = _stencil(free)
    centres, roots, log_masses = centres.copy(), roots.copy(), np.full(count, np.nan)
    last_centres, last_heights, strides = (
        centres.copy(),
        np.full(count, -np.inf),
        np.full(count, FIRST_STRIDE),
    )
    moving, first_volumes = np.arange(count), np.linalg.slogdet(roots[:, -free:])[1]
    for step in range(MOST_STEPS):
        heights = marginal.log_density(centres[moving, None] + stencil @ roots[moving].mT)
        has_fallen = ~(heights[:, 0] > last_heights[moving] - 1 - free)
        is_valid = np.isfinite(heights).all(axis=1) & ~has_fallen
        waiting = moving[:0]
        if not is_valid.all():
            is_lost = has_fallen & (last_heights[moving] == -np.inf)
            log_masses[moving[is_lost]] = -np.inf
            overshot, too_wide = moving[has_fallen & ~is_lost], moving[~is_valid & ~has_fallen]
            centres[overshot] += 0.75 * (last_centres[overshot] - centres[overshot])
            strides[overshot] /= 4
            roots[overshot] /= 2
            roots[too_wide] /= 4
            waiting, moving, heights = np.append(overshot, too_wide), moving[is_valid], heights[is_valid]

        quadratic = (heights - heights[:, :1]) @ to_quadratic
        precisions, axes = np.linalg.eigh(quadratic[:, free:].reshape(-1, free, free))
        limited = precisions.clip(*PRECISION_LIMITS)
        shifts = (quadratic[:, None, :free] @ axes)[:, 0] / np.sqrt(limited)
        distances = np.sqrt((shifts**2).sum(axis=1))
        turned = roots[moving] @ axes
        new_roots = turned / np.sqrt(limited)[:, None]
        gains = distances**2 / 2
        volumes = np.linalg.slogdet(new_roots[:, -free:])[1]
        masses = heights[:, 0] + gains + volumes
        changes = np.abs(np.log(limited)).max(axis=1)
        has_arrived = (distances < ARRIVED_SHIFT) & (changes < np.log(ARRIVED_PRECISION))
        highest = max(highest, masses[has_arrived].max(initial=-np.inf))
        is_near = (distances < 2 * ARRIVED_SHIFT) & (changes < 2 * np.log(ARRIVED_PRECISION))
        is_done = has_arrived | (is_near & (masses < highest - OUTSKIRTS))
        is_done |= masses + 2 * gains < highest - IRRELEVANT
        log_masses[moving[is_done]] = masses[is_done]

        last_centres[moving], last_heights[moving] = centres[moving], heights[:, 0]
        shifts *= np.minimum(strides[moving] / distances, 1)[:, None]
        strides[moving] *= np.where(distances > strides[moving], 3, 1)
        centres[moving] += (new_roots @ shifts[..., None])[..., 0]
        if step >= UNDAMPED_STEPS:
            new_roots[~is_done] = (turned / limited[:, None] ** 0.25)[~is_done]
        roots[moving] = new_roots
        moving = np.sort(np.append(moving[~is_done], waiting))
        if step >= PATIENCE:
            rough = last_heights[moving] + first_volumes[moving]
            is_slight = rough < highest - NEGLIGIBLE
            log_masses[moving[is_slight]], moving = rough[is_slight], moving[~is_slight]
        if not len(moving):
            break
    return Normals(centres, roots, log_masses)


@cache
def _stencil(free: int) -> tuple[Array, Array]:
    """Points z about 0, and the matrix that takes the rises in log density there to g and to H, flattened.

    The points are 0, and both ways along each axis and along the diagonal of each pair of axes.
    """
    axes = np.eye(free)
    diagonals = [(axes[i] + axes[j]) / np.sqrt(2) for i, j in combinations(range(free), 2)]
    directions = REACH * np.array([*axes, *diagonals])
    stencil = np.concatenate([np.zeros((1, free)), directions, -directions])
    products = (stencil[:, :, None] * stencil[:, None]).reshape(len(stencil), -1)
    # Each product comes twice, so some singular values are 0 but for rounding, which `rtol` must exceed.
    return stencil, np.linalg.pinv(np.hstack([stencil, -products / 2]), rtol=1e-8).T
