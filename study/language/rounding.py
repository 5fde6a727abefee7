"""Comparisons and whole parts in which values that are equal but for rounding are equal.

In binary floating point 0.85 - 0.95 is not -0.1, and 0.3/0.1 is just under 3. A study means them to be, so:

- two values are tied if they differ by less than `TOLERANCE` times their size;
- a sum in which the terms cancel, and so has lost digits, is cleared of its rounding error (`clean_sum`);
- a value that comes from quadrature or a search is tied with any other within its numerical error.

The rules are relative, so no answer depends on the unit of measurement.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

# About 4,500 roundings of float64 (2.2e-16 each): room for a long calculation, and finer than any
# measurement.
TOLERANCE = 1e-12
# Different whole numbers, such as identifiers of 13 digits, are never tied.
WIDEST_TIE = 0.25
# A sum below this share of its terms has lost two digits. A smaller loss is well within the tolerance.
CANCELLED = 0.01
# The error that the terms of a sum may bring with them, as a share of their size: about 450 roundings.
ERROR_OF_TERMS = 1e-13
# A sum that cancels is compared with the nearest decimal that has this many digits of its terms.
DIGITS = 10
# The numerical error allowed in a summary of a posterior, as a share of its natural scale. Where symmetry
# makes
# a probability exactly 1/2, quadrature misses it by up to 1e-9.
POSTERIOR_TOLERANCE = 1e-7
# Among the values that an expression reads, this prefix and a name hold the numerical error of that name.
ERROR_OF = "error of "


def less(a: Array, b: Array) -> Array:
    """Whether a < b and the two are not tied."""
    if a.size < b.size:  # the margin is worked out on the smaller array, which is usually one number
        return np.asarray(a + _margin(a) < b)
    return np.asarray(a < b - _margin(b))


def less_or_tied(a: Array, b: Array) -> Array:
    """Whether a < b or the two are tied."""
    if a.size <= b.size:
        return np.asarray(a - _margin(a) <= b)
    return np.asarray(a <= b + _margin(b))


def tied(a: Array, b: Array) -> Array:
    """Whether |a - b| is within `TOLERANCE` times their size. Texts are tied if they are the same."""
    if a.dtype == object or b.dtype == object:
        return np.asarray(np.equal(a, b))
    return np.asarray(less_or_tied(a, b) & less_or_tied(b, a))


def floor(x: Array) -> Array:
    """Return the largest whole number that is below x or tied with it."""
    return np.asarray(np.floor(x + _margin(x)))


def floor_divide(a: Array, b: Array) -> Array:
    """Return the whole part of a/b."""
    return floor(a / b)


def remainder(a: Array, b: Array) -> Array:
    """Return a - b floor(a/b), which is exactly 0 where a is tied with a multiple of b."""
    rest = np.mod(a, b)
    margin = _margin(a)
    return np.where((np.abs(rest) <= margin) | (np.abs(b - rest) <= margin), 0.0, rest)


def clean_sum(total: Array, term: Array) -> Array:
    """A sum of two terms, of which `term` is either, without the rounding error that cancellation exposes.

    A total within the terms' own error of a short decimal is that decimal: 100000.1 - 100000 is 0.1, and
    0.1 + 0.2 - 0.3 is 0. Any other total stays as it is. `total` is changed in place.
    """
    share = total / term
    cancelled = np.flatnonzero(np.abs(share, out=share) < CANCELLED)
    if not len(cancelled):
        return total
    places = np.unravel_index(cancelled, total.shape)
    rough, size = total[places], np.abs(np.broadcast_to(term, total.shape)[places])
    scale = 10.0 ** (DIGITS - np.ceil(np.log10(size)))
    decimal = np.rint(rough * scale) / scale + 0.0  # adding 0 turns -0 into 0
    is_decimal = np.abs(rough - decimal) <= _margin(size, ERROR_OF_TERMS)
    total[places] = np.where(is_decimal, decimal, rough)
    return total


def probability_error(probability: Array) -> Array:
    """Return the numerical error allowed in a posterior probability p: a share of min(p, 1 - p)."""
    return np.asarray(POSTERIOR_TOLERANCE * np.minimum(probability, 1 - probability))


def estimate_error(estimate: Array, se: Array, low: Array, high: Array) -> Array:
    """The numerical error allowed in an estimate: a share of its uncertainty, which is not 0 where it is.

    The uncertainty is the least of the standard error and the distances to the interval's ends, since a
    heavy tail can make any one of those enormous.
    """
    with np.errstate(invalid="ignore"):
        uncertainty = np.fmin(se, np.fmin(np.abs(estimate - low), np.abs(high - estimate)))
    return np.asarray(POSTERIOR_TOLERANCE * uncertainty)


def _margin(x: Array, tolerance: float = TOLERANCE) -> Array:
    return np.asarray(np.minimum(tolerance * np.abs(x), WIDEST_TIE))
