"""The random-number designs. Each keys a stream by line name, so adding a line changes no other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ...models.engine import Seeds
from ...study.language.distributions import Distribution
from ...study.language.functions import Array

type Shape = tuple[int, int, int]  # replicates, participants, vector

MOST_LISTED = (
    16  # distinct sets of parameters that get a table of cumulative probabilities; affects only speed
)

# The widths of the strips of common random numbers. Changing either changes every such result.
NARROWEST_STRIP = 32
STRIP_DIVISOR = 4


class Noise(Protocol):
    """A source of random numbers, with one stream for each key."""

    def uniform(self, key: str, shape: Shape) -> Array:
        """Return uniforms on [0, 1) from the stream named `key`."""
        ...

    def draw(self, key: str, shape: Shape, distribution: Distribution, parameters: list[Array]) -> Array:
        """Draw by inversion, X = F^-1(U), so that equal uniforms give like values in unlike scenarios."""
        u = self.uniform(key, shape)
        if distribution.support.discrete and distribution.scipy:
            counts = _listed_counts(distribution, u, parameters)
            if counts is not None:
                return counts
        return distribution.quantile(u, *parameters)


@dataclass(frozen=True)
class Independent(Noise):
    """Independent random numbers: one scenario's streams for one block, with NumPy's own samplers."""

    seeds: Seeds

    def uniform(self, key: str, shape: Shape) -> Array:
        return self.seeds.generator(key).random(shape)

    def draw(self, key: str, shape: Shape, distribution: Distribution, parameters: list[Array]) -> Array:
        if distribution.draw is None:
            return super().draw(key, shape, distribution, parameters)
        return np.asarray(distribution.draw(self.seeds.generator(key), shape, *parameters), dtype=float)


@dataclass(frozen=True)
class IndependentByReplicate(Noise):
    """Independent random numbers in which each replicate has streams of its own."""

    seeds: Sequence[Seeds]

    def uniform(self, key: str, shape: Shape) -> Array:
        return np.concatenate(
            [Independent(seeds_of_one).uniform(key, (1, *shape[1:])) for seeds_of_one in self.seeds]
        )

    def draw(self, key: str, shape: Shape, distribution: Distribution, parameters: list[Array]) -> Array:
        drawn = []
        for position, seeds_of_one in enumerate(self.seeds):
            parameters_of_one = [x[position % len(x), None] for x in parameters]
            drawn.append(
                Independent(seeds_of_one).draw(key, (1, *shape[1:]), distribution, parameters_of_one)
            )
        return np.concatenate(drawn)


@dataclass(frozen=True)
class CommonRandomNumbers(Noise):
    """Common random numbers: one uniform per replicate, participant and line, whatever the scenario or n.

    Participants are cut into strips. The first has width 1, which is all that a parameter needs, and one that
    starts at participant s has width w = max(32, s // 4). Few numbers are thus wasted, and the number of
    strips grows as log n. Each strip has a PCG64 stream in which replicates follow each other, so replicate r
    starts r w m steps in for a vector of length m, and any run of replicates is one jump away.
    """

    seeds: Seeds
    first: int

    def uniform(self, key: str, shape: Shape) -> Array:
        count, n, size = shape
        values = np.empty(shape)
        start = 0
        while start < n:
            width = 1 if start == 0 else max(NARROWEST_STRIP, start // STRIP_DIVISOR)
            stream = np.random.PCG64(self.seeds.integer(key, start, size=16))
            stream.advance(self.first * width * size)
            strip = np.random.Generator(stream).random((count, width, size))
            values[:, start : start + width] = strip[:, : n - start]
            start += width
        return values


def _listed_counts(distribution: Distribution, u: Array, parameters: list[Array]) -> Array | None:
    """Return the quantiles min{k: F(k) >= u} of a count, from a table of F for each set of parameters.

    SciPy would search for each quantile anew. The result is None if the tables would be too many, or would
    hold more values than are drawn.
    """
    u, *parameters = np.broadcast_arrays(u, *parameters)
    ungrouped = np.ones(u.shape, bool)
    groups: list[Array] = []
    parameter_sets = []
    while ungrouped.any():
        if len(groups) == MOST_LISTED:
            return None
        values = [parameter.flat[ungrouped.argmax()] for parameter in parameters]
        group = np.all([x == value for x, value in zip(parameters, values, strict=True)], axis=0)
        parameter_sets.append(values)
        groups.append(group)
        ungrouped &= ~group

    frozen = distribution.frozen(*np.transpose(parameter_sets)[..., None])
    lowest, highest = frozen.ppf([u.min(), u.max()]).T
    length = (highest - lowest).max()
    if np.isnan(length) or length * len(groups) >= u.size:
        return None
    tables = frozen.cdf(lowest[:, None] + np.arange(length))
    counts = np.empty(u.shape)
    for group, first_count, table in zip(groups, lowest, tables, strict=True):
        counts[group] = first_count + table.searchsorted(u[group])
    return counts
