"""Whether a sample's tail is too heavy for its mean to be trusted."""

import numpy as np

from ..study.language.functions import Array

PARETO_K_LIMIT = 0.7
FEWEST = 50  # below this a tail cannot be fitted
# A Pareto tail with k = 0.7 has no variance: one value holds a large share of the sum of squares.
# Samples without such a value are passed without fitting a tail.
SUSPECT_SHARE = 0.05


def heavy_tailed(values: Array) -> Array:
    """Along the last axis: whether ArviZ's Pareto k of either tail is above 0.7, or a value is infinite."""
    count = values.shape[-1]
    with np.errstate(all="ignore"):
        squares = values - values.sum(-1, keepdims=True) / count
        squares *= squares
        largest = squares.max(-1)
        suspect = largest > max(SUSPECT_SHARE, 25 / count) * squares.sum(-1)
    heavy = np.array(~np.isfinite(largest))
    if heavy.any():  # NaN is no tail
        heavy &= np.isinf(values).any(-1) | np.isinf(largest)
    if count >= FEWEST and suspect.any():
        for position in map(tuple, np.argwhere(suspect & ~heavy)):
            heavy[position] = _heavy_on_the_right(values[position]) or _heavy_on_the_right(-values[position])
    return heavy


def _heavy_on_the_right(values: Array) -> bool:
    ordered, count = np.sort(values), len(values)
    middle, third, largest = ordered[[count // 2, -3, -1]]
    if not largest - third > 0.05 * (largest - middle):  # a rare jump of one size also has a large k
        return False
    return pareto_k(values) > PARETO_K_LIMIT


def pareto_k(values: Array) -> float:
    """ArviZ's Pareto k of the right tail; -inf if the tail is flat, as when the values are few and tied."""
    from arviz_stats.base import array_stats

    try:
        with np.errstate(all="ignore"):
            k = float(array_stats.pareto_khat(values[None], r_eff=1, tail="right"))
    except ValueError:
        return -np.inf
    return -np.inf if np.isnan(k) else k
