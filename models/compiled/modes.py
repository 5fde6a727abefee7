"""A search for a posterior's modes. A sampler that starts in one of two may never learn of the other."""

from dataclasses import dataclass

import numpy as np

from calibrant.models.compiled.calls import climb, densities
from calibrant.models.compiled.kernel import Loaded
from calibrant.study.functions import Array

MOST_PARAMETERS = 60
NEGLIGIBLE = 12  # a mode whose mass is this far below the largest, in logs, does not count
REACHES = np.array(
    [[-40], [-6], [6], [40]]
)  # posterior SDs from the first mode, at which the search restarts


@dataclass(frozen=True)
class Mode:
    """`root @ root.T` is roughly the covariance near the mode, on the unconstrained scale."""

    point: Array
    root: Array


def find_modes(loaded: Loaded, rng: np.random.Generator) -> list[Mode]:
    """The modes that matter, largest first; none if no climb ends at one, or the model is too large."""
    size = len(loaded.start)
    if size > MOST_PARAMETERS:
        return []
    starts = loaded.start + rng.uniform(-1, 1, (8, size)) * np.array([0.01, 2, 1, 1, 1, 1, 2, 2])[:, None]
    for start in starts:
        points, heights, inverses = climb(loaded, start[None], np.eye(size))
        if not np.isfinite(heights[0]):  # a steep start can spoil the curvature that the climb learns
            points, heights, inverses = climb(loaded, points, np.eye(size))
        if np.isfinite(heights[0]) and (root := _root(inverses[0])) is not None:
            break
    else:
        return []
    direction = rng.standard_normal(size)
    restarts = [
        points[0] + REACHES * (root @ direction) / np.abs(direction).max(),
        [2 * loaded.start - points[0], starts[1]],
    ]
    more = climb(loaded, np.concatenate(restarts), inverses[0])
    points, heights, inverses = (
        np.concatenate(pair) for pair in zip((points, heights, inverses), more, strict=True)
    )
    if not (
        np.isfinite(heights) & (np.abs(np.linalg.solve(root, (points - points[0]).T)).max(0) > 0.5)
    ).any():
        return [Mode(points[0], root)]

    masses = np.where(np.isfinite(heights), heights + np.linalg.slogdet(inverses)[1] / 2, -np.inf)
    kept: list[int] = []
    for each in np.argsort(-masses):
        if masses[each] > masses.max() - NEGLIGIBLE and all(
            _apart(loaded, points[each], points[x]) for x in kept
        ):
            kept.append(each)
    return [Mode(points[each], root) for each in kept if (root := _root(inverses[each])) is not None]


def _apart(loaded: Loaded, one: Array, other: Array) -> bool:
    """Whether the density dips between two points."""
    along = densities(loaded, np.linspace(one, other, 17))[0]
    return bool(along.min() < min(along[0], along[-1]) - 0.05)


def _root(covariance: Array) -> Array | None:
    try:
        return np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        return None
