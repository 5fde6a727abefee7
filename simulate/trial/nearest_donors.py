"""The choice of a donor who resembles a participant in measured values: a nearest-neighbour hot deck."""

from collections.abc import Sequence

import numpy as np
import scipy

from ...study.language.functions import Array

# With fewer, one donor's luck is repeated in all who resemble them. With more, a steep trend is flattened.
NEIGHBOURS = 5


def as_points(seen: Sequence[Array], wanted: Sequence[Array]) -> tuple[Array, Array]:
    """Set columns side by side, in standard deviations of those `seen`. Each is `(participant, vector)`.

    A blank counts as the mean, and text as one indicator for each value that was seen.
    """
    points = []
    for past, future in zip(seen, wanted, strict=True):
        both = np.concatenate([past, future])
        if both.dtype == object:
            levels = np.array(list(dict.fromkeys(past.ravel().tolist())), object)
            both = (both[..., None] == levels).reshape(len(both), -1)
        values = np.ma.masked_invalid(both.astype(float))
        so_far = values[: len(past)]
        points.append(np.ma.filled((values - so_far.mean(axis=0)) / so_far.std(axis=0), 0.0))
    together = np.hstack(points)
    return together[: len(seen[0])], together[len(seen[0]) :]


def nearest_donors(candidates: Array, wanted: Array, generator: np.random.Generator) -> Array:
    """Return for each wanted point the position of one of the `NEIGHBOURS` candidates that are nearest.

    Candidates with equal values count alike. Any that equal the point serve it alone, since the codes of
    neighbouring sites say nothing about each other.
    """
    distinct, kind, counts = np.unique(candidates, axis=0, return_inverse=True, return_counts=True)
    members, firsts = np.argsort(kind.ravel(), kind="stable"), counts.cumsum() - counts
    tree, ranks = scipy.spatial.KDTree(distinct), np.arange(1, min(NEIGHBOURS, len(distinct)) + 1)
    around = tree.query(distinct, ranks)[1]
    neighbours = np.array([row.repeat(counts[row])[:NEIGHBOURS] for row in around])
    distance, nearest = tree.query(wanted)
    chosen = neighbours[nearest, generator.integers(neighbours.shape[1], size=len(wanted)) * (distance > 0)]
    return np.asarray(members[firsts[chosen] + generator.integers(counts[chosen])])
