"""Permuted-block randomisation, within strata if there are any."""

import itertools
from functools import cache

import numpy as np

from calibrant.simulate.data.streams import Noise
from calibrant.study.functions import Array

LISTED = 8  # blocks up to this size are picked from a list of their arrangements


def allocate(
    noise: Noise, key: str, count: int, n: int, ratio: list[int], block: int | None, strata: Array | None
) -> Array:
    """Arms 0, 1, ... for `count` trials of `n`. A participant's arm does not depend on those who follow."""
    size = block or sum(ratio)
    arms = np.repeat(np.arange(len(ratio), dtype=float), np.array(ratio) * (size // sum(ratio)))
    if strata is None:
        return _shuffled(noise, key, count, -(-n // size), arms).reshape(count, -1, 1)[:, :n]

    # Sorted by stratum, each participant has a place in a block; blocks are numbered as they open.
    strata = strata.astype(str) if strata.dtype == object else strata  # a blank is a stratum of its own
    strata = np.broadcast_to(strata, (count, n, strata.shape[-1]))
    codes = np.stack([np.unique(each, return_inverse=True)[1] for each in np.moveaxis(strata, -1, 0)])
    order = np.lexsort(codes, axis=-1)
    codes = np.take_along_axis(codes, order[None], -1)
    is_first = (np.diff(codes, axis=-1, prepend=-1) != 0).any(0)
    place = (np.arange(n) - np.maximum.accumulate(np.where(is_first, np.arange(n), 0), axis=-1)) % size
    opener = np.take_along_axis(order, np.arange(n) - place, -1)
    place, opener = (np.take_along_axis(each, np.argsort(order), -1) for each in (place, opener))
    number = np.take_along_axis(np.cumsum(place == 0, axis=-1) - 1, opener, -1)
    blocks = _shuffled(noise, key, count, int(number.max()) + 1, arms)
    return np.asarray(blocks[np.arange(count)[:, None], number, place][..., None])


def _shuffled(noise: Noise, key: str, count: int, blocks: int, arms: Array) -> Array:
    if len(arms) > LISTED:
        return arms[np.argsort(noise.uniform(key, (count, blocks, len(arms))))]
    listed = _arrangements(tuple(arms))
    return listed.take((noise.uniform(key, (count, blocks, 1))[..., 0] * len(listed)).astype(np.intp), axis=0)


@cache
def _arrangements(arms: tuple[float, ...]) -> Array:
    return np.array(sorted(set(itertools.permutations(arms))))
