"""Randomised quasi-Monte Carlo points."""

from functools import lru_cache

import numpy as np

from ..study.language.functions import Array

BITS = 30


def shifted_sobol(count: int, shifts: Array) -> Array:
    """`count` Sobol points for each row of `shifts`, which are uniform draws, as `(shift, point, dimension)`.

    A digital shift keeps the points evenly spread and makes each uniform, so that independent shifts
    give independent, unbiased answers.
    """
    return np.asarray((sobol_cells(count, shifts, 2**BITS) + 0.5) / 2**BITS)


def sobol_cells(count: int, shifts: Array, cells: int) -> Array:
    """The same points, as the number of the cell that each coordinate falls in; `cells` is a power of 2."""
    digits = _sobol(count, shifts.shape[-1]) ^ (shifts * 2**BITS).astype(np.int32)[..., None, :]
    return np.asarray(digits >> (BITS + 1 - cells.bit_length()))


@lru_cache(maxsize=16)
def _sobol(count: int, dimensions: int) -> Array:
    from scipy.stats import qmc

    points = qmc.Sobol(dimensions, bits=BITS, rng=0).random_base2((count - 1).bit_length())
    return np.asarray(points[:count] * 2**BITS, dtype=np.int32)
