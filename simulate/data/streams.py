"""The random-number designs. Each keys a stream by line name, so adding a line changes no other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from calibrant.models.engine import Seeds
from calibrant.study.distributions import Distribution
from calibrant.study.functions import Array

type Shape = tuple[int, int, int]  # replicates, participants, vector

MOST_LISTED = 16  # distinct sets of parameters


class Noise(Protocol):
    def uniform(self, key: str, shape: Shape) -> Array: ...

    def draw(self, key: str, shape: Shape, distribution: Distribution, parameters: list[Array]) -> Array:
        u = self.uniform(key, shape)
        is_count = distribution.support.discrete and distribution.scipy
        if is_count and (counts := _listed_counts(distribution, u, parameters)) is not None:
            return counts
        return distribution.quantile(u, *parameters)


@dataclass(frozen=True)
class Independent(Noise):
    """The streams of one whole block of one scenario, drawn in the fastest way."""

    seeds: Seeds

    def uniform(self, key: str, shape: Shape) -> Array:
        return self.seeds.generator(key).random(shape)

    def draw(self, key: str, shape: Shape, distribution: Distribution, parameters: list[Array]) -> Array:
        if distribution.draw is None:
            return super().draw(key, shape, distribution, parameters)
        return np.asarray(distribution.draw(self.seeds.generator(key), shape, *parameters), dtype=float)


@dataclass(frozen=True)
class Singly(Noise):
    """Each replicate is drawn as a block of its own."""

    seeds: Sequence[Seeds]

    def uniform(self, key: str, shape: Shape) -> Array:
        return np.concatenate([Independent(each).uniform(key, (1, *shape[1:])) for each in self.seeds])

    def draw(self, key: str, shape: Shape, distribution: Distribution, parameters: list[Array]) -> Array:
        drawn = []
        for position, each in enumerate(self.seeds):
            own = [x[position % len(x), None] for x in parameters]
            drawn.append(Independent(each).draw(key, (1, *shape[1:]), distribution, own))
        return np.concatenate(drawn)


@dataclass(frozen=True)
class Common(Noise):
    """One uniform per replicate, participant and line, the same in every scenario and for every `n`.

    Participants are cut into strips of growing width. Each strip has a stream in which replicates follow
    each other, so any run of replicates from `first` on is one jump and one draw away.
    """

    seeds: Seeds
    first: int

    def uniform(self, key: str, shape: Shape) -> Array:
        count, n, size = shape
        values = np.empty(shape)
        start = 0
        while start < n:
            width = max(32, start // 4) if start else 1
            stream = np.random.PCG64(self.seeds.integer(key, start, size=16)).advance(
                self.first * width * size
            )
            strip = np.random.Generator(stream).random((count, width, size))
            values[:, start : start + width] = strip[:, : n - start]
            start += width
        return values


def _listed_counts(distribution: Distribution, u: Array, parameters: list[Array]) -> Array | None:
    """Quantiles read from a list of cumulative probabilities, where SciPy would search for each.

    None if the lists would be many or long.
    """
    u, *parameters = np.broadcast_arrays(u, *parameters)
    left, groups, levels = np.ones(u.shape, bool), list[Array](), []
    while left.any():
        if len(groups) == MOST_LISTED:
            return None
        levels.append([each.flat[left.argmax()] for each in parameters])
        groups.append(np.all([x == level for x, level in zip(parameters, levels[-1], strict=True)], axis=0))
        left &= ~groups[-1]
    frozen = distribution.frozen(*np.transpose(levels)[..., None])
    lowest, highest = frozen.ppf([u.min(), u.max()]).T
    if not (length := (highest - lowest).max()) * len(groups) < u.size:
        return None
    counts = np.empty(u.shape)
    for group, low, edges in zip(
        groups, lowest, frozen.cdf(lowest[:, None] + np.arange(length)), strict=True
    ):
        counts[group] = low + edges.searchsorted(u[group])
    return counts
