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
    number, place = _in_blocks(np.broadcast_to(strata, (count, n, strata.shape[-1])), size)
    blocks = _shuffled(noise, key, count, int(number.max()) + 1, arms)
    return np.asarray(blocks[np.arange(count)[:, None], number, place][..., None])


def _in_blocks(strata: Array, size: int) -> tuple[Array, Array]:
    """Each participant's block, numbered as the blocks of a trial open, and their place in it."""
    count, n, _ = strata.shape
    codes = [_codes(each) for each in np.moveaxis(strata, -1, 0)]
    order = (np.lexsort(codes) + n * np.arange(count)[:, None]).ravel()  # by trial, stratum, then arrival
    position = np.arange(count * n)
    is_first = np.zeros(count * n, bool)
    is_first[::n] = True
    for each in codes:
        is_first[1:] |= np.diff(each.take(order)) != 0
    in_block = (position - np.maximum.accumulate(position * is_first)) % size
    place, opener = np.empty((2, count * n), np.intp)
    place[order], opener[order] = in_block, order[position - in_block]
    place, opener = place.reshape(count, n), opener.reshape(count, n)
    return np.cumsum(place == 0, axis=1).take(opener) - 1, place


def _codes(column: Array) -> Array:
    """A small whole number for each level, since those sort fastest. A blank is a level of its own."""
    column = column.astype(str) if column.dtype == object else column
    levels = np.unique(column)
    return np.asarray(levels.searchsorted(column).astype(np.min_scalar_type(len(levels))))


def _shuffled(noise: Noise, key: str, count: int, blocks: int, arms: Array) -> Array:
    if len(arms) > LISTED:
        return arms[np.argsort(noise.uniform(key, (count, blocks, len(arms))))]
    listed = _arrangements(tuple(arms))
    return listed.take((noise.uniform(key, (count, blocks, 1))[..., 0] * len(listed)).astype(np.intp), axis=0)


@cache
def _arrangements(arms: tuple[float, ...]) -> Array:
    return np.array(sorted(set(itertools.permutations(arms))))
