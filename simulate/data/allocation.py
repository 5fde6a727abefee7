"""Permuted-block randomisation, within strata if there are any."""

import itertools
import math
from functools import cache

import numpy as np

from ...study.language.functions import Array
from .streams import Noise

# Blocks up to this size are picked from a list of their arrangements, of which there are at most 8! = 40,320.
LISTED = 8


def allocate(
    noise: Noise, key: str, count: int, n: int, ratio: list[int], block: int | None, strata: Array | None
) -> Array:
    """Return the arms 0, 1, ... of `count` trials of `n` participants, by permuted blocks.

    A block of size b holds b r_k / sum(r) places for arm k, in a uniformly random order. Each stratum fills
    one block at a time, in order of arrival, so a participant's arm does not depend on those who follow.
    """
    size = block or sum(ratio)
    arms = np.repeat(np.arange(len(ratio), dtype=float), np.array(ratio) * (size // sum(ratio)))
    if strata is None:
        return _permuted_blocks(noise, key, count, math.ceil(n / size), arms).reshape(count, -1, 1)[:, :n]
    number, place = in_blocks(np.broadcast_to(strata, (count, n, strata.shape[-1])), size)
    blocks = _permuted_blocks(noise, key, count, int(number.max()) + 1, arms)
    return np.asarray(blocks[np.arange(count)[:, None], number, place][..., None])


def in_blocks(strata: Array, size: int) -> tuple[Array, Array]:
    """Return each participant's block, numbered as the blocks of a trial open, and their place in it.

    The participant of rank j within a stratum, from 0, has place j mod `size`. Whoever has place 0 opens a
    block, so counting those in order of arrival numbers the blocks.
    """
    count, n, _ = strata.shape
    factors = [_codes(column) for column in np.moveaxis(strata, -1, 0)]
    order = (np.lexsort(factors) + n * np.arange(count)[:, None]).ravel()  # by trial, stratum, then arrival
    position = np.arange(count * n)

    starts_stratum = np.zeros(count * n, bool)
    starts_stratum[::n] = True
    for factor in factors:
        starts_stratum[1:] |= np.diff(factor.take(order)) != 0
    stratum_start = np.maximum.accumulate(np.where(starts_stratum, position, 0))
    sorted_place = (position - stratum_start) % size

    place, opener = np.empty((2, count * n), np.intp)
    place[order] = sorted_place
    opener[order] = order[position - sorted_place]
    place, opener = place.reshape(count, n), opener.reshape(count, n)
    blocks_opened = np.cumsum(place == 0, axis=1)
    return blocks_opened.take(opener) - 1, place


def _codes(column: Array) -> Array:
    """Return a small whole number for each level, since those sort fastest. A blank is a level too."""
    column = column.astype(str) if column.dtype == object else column
    levels = np.unique(column)
    return np.asarray(levels.searchsorted(column).astype(np.min_scalar_type(len(levels))))


def _permuted_blocks(noise: Noise, key: str, count: int, blocks: int, arms: Array) -> Array:
    """Return uniformly random orders of `arms`, with shape `(count, blocks, block size)`.

    A large block is sorted by one uniform for each place. A small one takes a single uniform u, and is the
    arrangement floor(u M) among all M that are distinct.
    """
    if len(arms) > LISTED:
        return arms[np.argsort(noise.uniform(key, (count, blocks, len(arms))))]
    arrangements = _arrangements(tuple(arms))
    u = noise.uniform(key, (count, blocks, 1))[..., 0]
    return arrangements.take((u * len(arrangements)).astype(np.intp), axis=0)


@cache
def _arrangements(arms: tuple[float, ...]) -> Array:
    """Return every distinct order of one block's arms."""
    return np.array(sorted(set(itertools.permutations(arms))))
