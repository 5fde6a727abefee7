"""A search for a posterior's modes. A sampler that starts in one of two may never learn of the other.

Modes arise where a prior and the data conflict and one of them has a heavy tail, at the components of a
mixture, and from symmetries. So climbs start at PyMC's starting point, where the likelihood peaks, at each
component, and wherever the density rises again on the way out from a mode that is already known.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...study.language.functions import Array
from .calls import climb, densities, settle
from .kernel import Loaded

MOST_PARAMETERS = 300  # each climb inverts a Hessian, which beyond this costs more than the sampling
MOST_CLIMBED = 2000
MOST_MODES = 12
NEGLIGIBLE = 12  # a mode whose mass is this far below the largest, in logs (6e-6 of it), does not count...
VARIANCE_SHARE = 0.01  # ...unless it is so distant that it would add this share to a variance
HOPELESS = 100  # a drop in log density beyond which a ridge is followed no further
# The reach of each start about PyMC's; they are tried in turn until one leads to a mode.
JITTERS = np.array([0.01, 2, 1, 1, 1, 1, 2, 2])[:, None]
REACHES = np.array([-40, -6, 6, 40])[:, None]  # posterior SDs from a mode, at which climbs restart
# If no start near PyMC's is valid, this many are tried, at distances that grow geometrically to the farthest.
WIDE_STARTS, FARTHEST_START = 1024, 1e6
SAME_POINT = 0.5  # in SDs: a climb that ends this near a mode has found that mode again
# Two peaks farther apart are one if the log density, at this many points between them, never dips this far
# below the lower peak, and if their volumes are within a factor of e.
POINTS_BETWEEN, LEAST_DIP = 17, 0.05
RIDGE_DISTANCES = 2.0 ** np.arange(2, 40)  # in SDs: from 4, where a normal has ended, to about 5e11
# Along the tail of a Student t with 3 df, t^3 f(t) / f(0) is about 9 / t: under 0.3 from 32 SDs on.
NEAREST_SHOULDER, SHOULDER_VARIANCE = 32, 2
NEAREST_SURPRISE = 3  # in SDs: a nearer point belongs to the mode's own bulk


@dataclass(frozen=True)
class Mode:
    """A peak of the density on the unconstrained scale, or a distant shoulder that holds as much mass.

    `root @ root.T` is roughly the covariance near it, and `share` is roughly its share of the posterior.
    """

    point: Array
    root: Array
    height: float
    share: float = 1.0

    @cached_property
    def whitening(self) -> Array:
        return np.linalg.inv(self.root)

    @cached_property
    def log_volume(self) -> float:
        """log |root|, which is half the log determinant of the covariance."""
        return float(np.log(np.diag(self.root)).sum())

    @property
    def log_mass(self) -> float:
        """Laplace's approximation, log p(mode) + log |root|, up to a constant."""
        return self.height + self.log_volume

    def distance(self, points: Array) -> Array:
        """The Mahalanobis distance of each point from the mode, in SDs."""
        return np.asarray(np.sqrt((((points - self.point) @ self.whitening.T) ** 2).sum(axis=-1)))

    @cached_property
    def ridges(self) -> Array:
        """Row j moves parameter j by one SD, and the others to their conditional means."""
        covariance = self.root @ self.root.T
        return np.asarray(covariance / np.sqrt(np.diag(covariance))[:, None])


@dataclass(frozen=True)
class Search:
    """`modes` holds those that matter, largest first. The density is finite at `valid_point`, and
    `likelihood_peak` is where a climb of the likelihood alone ended.

    It `has_traps` if it met more than one mode, however small, and `is_complete` unless it met too many.
    """

    modes: list[Mode]
    valid_point: Array
    likelihood_peak: Array
    has_traps: bool = False
    is_complete: bool = True


def find_modes(loaded: Loaded, rng: np.random.Generator) -> list[Mode]:
    """The modes that matter, largest first; none if no climb ends at one, or the model is too large."""
    return search_modes(loaded, rng).modes


def search_modes(loaded: Loaded, rng: np.random.Generator) -> Search:
    """Climb to a first mode, then from distant starts, then from the points that each known mode suggests."""
    with np.errstate(all="ignore"):
        starts = _valid_starts(loaded, rng)
        if len(loaded.start) > MOST_PARAMETERS:
            return Search([], starts[0], _rough_likelihood_peak(loaded, starts[0]))
        first = next(filter(None, (_mode_from(loaded, start) for start in starts)), None)
        likelihood_peak = settle(loaded.without_priors(), first.point if first else starts[0])[0]
        first = first or _mode_from(loaded, likelihood_peak)
        if first is None:
            return Search([], starts[0], likelihood_peak)
        direction = rng.standard_normal(len(loaded.start))
        far_starts = [
            *(first.point + REACHES * (first.root @ direction) / np.abs(direction).max()),
            2 * loaded.start - first.point,
            starts[min(1, len(starts) - 1)],
            likelihood_peak,
        ]
        modes, shoulders = [first], []
        _add_modes(loaded, modes, _unexplained(loaded, first, np.array(far_starts)))
        for mode in modes:  # the list grows as modes are found
            if len(modes) > MOST_MODES:
                break
            rises, shoulder = _follow_ridges(loaded, mode)
            surprises = _surprises(loaded, mode, np.array([loaded.start, likelihood_peak]))
            _add_modes(loaded, modes, [*_unexplained(loaded, mode, rises), *surprises])
            _add_modes(loaded, modes, _at_components(loaded, mode))
            shoulders += shoulder
        candidates = modes if len(modes) > 1 else modes + shoulders
        has_traps, is_complete = len(modes) > 1, len(modes) <= MOST_MODES
        return Search(_that_matter(candidates), starts[0], likelihood_peak, has_traps, is_complete)


def _rough_likelihood_peak(loaded: Loaded, start: Array) -> Array:
    """One run of BFGS, which needs no Hessian. Its own matrix is too large beyond `MOST_CLIMBED`."""
    if len(start) > MOST_CLIMBED:
        return start
    return np.asarray(climb(loaded.without_priors(), start[None], np.diag(1 + start**2))[0][0])


def _valid_starts(loaded: Loaded, rng: np.random.Generator) -> Array:
    """Points about PyMC's start at which the density is finite. Failing that, the best from far wider."""
    size = len(loaded.start)
    starts = loaded.start + rng.uniform(-1, 1, (len(JITTERS), size)) * JITTERS
    is_valid = densities(loaded, starts)[0] > -np.inf
    if is_valid.any():
        return np.asarray(starts[is_valid])
    starts = (
        loaded.start
        + rng.uniform(-1, 1, (WIDE_STARTS, size)) * np.geomspace(1, FARTHEST_START, WIDE_STARTS)[:, None]
    )
    return np.asarray(starts[np.argsort(-densities(loaded, starts)[0], kind="stable")[: len(JITTERS)]])


def _mode_from(loaded: Loaded, start: Array) -> Mode | None:
    """The mode to which a climb leads, with the inverse of minus the Hessian as its covariance; or None."""
    point, height, covariance = settle(loaded, start)
    if height == -np.inf:
        return None
    try:
        return Mode(point, np.linalg.cholesky(covariance), height)
    except np.linalg.LinAlgError:
        return None


def _unexplained(loaded: Loaded, mode: Mode, starts: Array) -> Array:
    """Where quick climbs from `starts`, guided by the mode's curvature, end away from that mode."""
    if not len(starts):
        return starts
    ends = climb(loaded, starts, mode.root @ mode.root.T)[0]
    return np.asarray(ends[mode.distance(ends) > SAME_POINT])


def _add_modes(loaded: Loaded, modes: list[Mode], starts: Array | list[Array]) -> None:
    """Climb from each start, and append to `modes` any mode that is new."""
    for start in starts:
        if len(modes) > MOST_MODES:
            return
        mode = _mode_from(loaded, start)
        if mode and not any(_are_one(loaded, mode, known) for known in modes):
            modes.append(mode)


def _are_one(loaded: Loaded, one: Mode, other: Mode) -> bool:
    """Whether two peaks are of like width with no dip between them. A spike on a slope is its own mode."""
    if max(one.distance(other.point), other.distance(one.point)) < SAME_POINT:
        return True
    along = densities(loaded, np.linspace(one.point, other.point, POINTS_BETWEEN))[0]
    has_no_dip = along.min() > min(along[0], along[-1]) - LEAST_DIP
    return bool(has_no_dip and abs(one.log_volume - other.log_volume) < 1)


def _follow_ridges(loaded: Loaded, mode: Mode) -> tuple[Array, list[Mode]]:
    """Go out both ways along each ridge, doubling the distance, for as long as the density is not hopeless.

    Gives the points at which the density rises outwards, and the shoulders. At t SDs, the stretch of ridge
    adds about t^3 f(t) / f(0) of the mode's variance. A shoulder is where that is largest, if it is at 32 SDs
    or more and is over 2, which the tail of a Student t with 3 df does not reach.
    """
    ridges = np.concatenate([mode.ridges, -mode.ridges])
    followed, rises = np.arange(len(ridges)), [ridges[:0]]
    largest, shoulders = np.full(len(ridges), np.log(SHOULDER_VARIANCE)), {}
    for distance in RIDGE_DISTANCES:
        points = mode.point + distance * ridges[followed]
        heights, gradients = densities(loaded, points)
        hopeful = heights > mode.height - HOPELESS
        if not hopeful.any():
            break
        rising = hopeful & ((gradients * ridges[followed]).sum(axis=1) > 0)
        rises.append(points[rising])
        if distance >= NEAREST_SHOULDER:
            log_added = heights - mode.height + 3 * np.log(distance)
            for i in np.flatnonzero(log_added > largest[followed]):
                largest[followed[i]], shoulders[followed[i]] = log_added[i], (points[i], heights[i])
        followed = followed[hopeful & ~rising]
    return np.concatenate(rises), [
        Mode(point, stretched(mode.root, (point - mode.point) / 2), height)
        for point, height in shoulders.values()
    ]


def stretched(root: Array, direction: Array) -> Array:
    """The Cholesky factor of `root @ root.T + outer(direction, direction)`, without forming that sum."""
    upper = np.linalg.qr(np.vstack([root.T, direction]), mode="r")
    return np.asarray(upper.T * np.sign(np.diag(upper)))


def _moved_to(mode: Mode, targets: Array) -> Array:
    """For each target and parameter, the point on that parameter's ridge where it has the target's value."""
    ridges = mode.ridges
    distances = (targets - mode.point) / np.diag(ridges)
    return np.asarray(mode.point + distances[:, :, None] * ridges)


def _surprises(loaded: Loaded, mode: Mode, targets: Array) -> Array:
    """The points, with one parameter at a target's value, that are far higher than under a normal.

    At r SDs a normal's log density has dropped by r^2 / 2. A drop of under half of that is a surprise.
    """
    points = _moved_to(mode, targets).reshape(-1, len(mode.point))
    distances = mode.distance(points)
    is_distant = distances > NEAREST_SURPRISE
    points, distances = points[is_distant], distances[is_distant]
    drops = mode.height - densities(loaded, points)[0]
    return np.asarray(points[drops < np.minimum(distances**2 / 4, HOPELESS)])


def _at_components(loaded: Loaded, mode: Mode) -> Array:
    """The mode, with each parameter that has a mixture prior moved in turn to each component's centre."""
    landmarks = loaded.landmarks
    if not len(landmarks):
        return landmarks
    # Components of one centre leave no trace of which parameters are theirs, so each is tried.
    points = _moved_to(mode, landmarks)[np.isfinite(landmarks)]
    points = np.unique(points, axis=0)
    return np.asarray(points[densities(loaded, points)[0] > mode.height - HOPELESS])


def _that_matter(modes: list[Mode]) -> list[Mode]:
    """The modes that are not negligible, largest first, with their shares by Laplace's approximation.

    A mode with m times the largest's mass, r of its SDs away, adds about m r^2 to its variance of 1.
    """
    if len(modes) == 1:
        return modes
    largest, *others = sorted(modes, key=lambda mode: -mode.log_mass)
    kept = [largest]
    for mode in others:
        log_ratio = mode.log_mass - largest.log_mass
        added_variance = np.exp(log_ratio) * largest.distance(mode.point) ** 2
        if log_ratio > -NEGLIGIBLE or added_variance > VARIANCE_SHARE:
            kept.append(mode)
    ratios = np.exp([mode.log_mass - largest.log_mass for mode in kept])
    return [replace(mode, share=share) for mode, share in zip(kept, ratios / ratios.sum(), strict=True)]
