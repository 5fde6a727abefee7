"""The two random-number designs. Both key a stream by line name, so adding a line changes no other."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from calibrant.models.engine import Seeds
from calibrant.study.distributions import Distribution
from calibrant.study.functions import Array

type Shape = tuple[int, int, int]  # replicates, participants, vector


class Noise(Protocol):
    def uniform(self, key: str, shape: Shape) -> Array: ...

    def draw(self, key: str, shape: Shape, distribution: Distribution, parameters: list[Array]) -> Array:
        return distribution.quantile(self.uniform(key, shape), *parameters)


@dataclass(frozen=True)
class Independent(Noise):
    """The streams of one whole block of one scenario, drawn in the fastest way."""

    seeds: Seeds

    def uniform(self, key: str, shape: Shape) -> Array:
        return self.seeds.generator(key).random(shape)

    def draw(self, key: str, shape: Shape, distribution: Distribution, parameters: list[Array]) -> Array:
        if distribution.draw is None:
            return distribution.quantile(self.uniform(key, shape), *parameters)
        return np.asarray(distribution.draw(self.seeds.generator(key), shape, *parameters), dtype=float)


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
