"""Functions that pick from a vector or share it out. `among` marks the elements that take part."""

from collections.abc import Callable

import numpy as np

from . import rounding
from .rounding import Array


def smallest(vector: Array, among: Array | None = None) -> Array:
    """Return the least element among those marked; it is unknown if none is."""
    members = _members(vector, among)
    least = np.where(members == 0, np.inf, vector * members).min(-1, keepdims=True)
    return np.where((members == 0).all(-1, keepdims=True), np.nan, least)


def largest(vector: Array, among: Array | None = None) -> Array:
    """Return the greatest element among those marked; it is unknown if none is."""
    return -smallest(-vector, among)


def position_of(extreme: Callable[[Array, Array | None], Array]) -> Callable[..., Array]:
    """Make the function that gives the position of an extreme element, the first if several are tied."""

    def position(vector: Array, among: Array | None = None) -> Array:
        value = extreme(vector, among)
        is_extreme = rounding.tied(vector, value) & (_members(vector, among) == 1)
        return np.where(np.isnan(value), np.nan, is_extreme.argmax(-1, keepdims=True))

    return position


def shares(weights: Array, among: Array | None = None, at_least: Array | None = None) -> Array:
    """Return w_k / Σ w over the marked elements, and 0 for the others.

    With a floor, each marked share that falls short of it is fixed there, what is left is shared out among
    the rest in proportion to their weights, and that is repeated. The shares are unknown if a weight is
    negative, if all are 0, or if the floors add up to more than 1.
    """
    members = _members(weights, among)
    weights = np.where(members == 0, 0.0, weights * members)
    is_valid = ((weights >= 0) & np.isfinite(weights)).all(-1, keepdims=True)
    result = weights / weights.sum(-1, keepdims=True)
    if at_least is not None:
        floors = at_least * members
        is_valid = (
            is_valid & rounding.less_or_tied(floors.sum(-1, keepdims=True), np.ones(1)) & (at_least >= 0)
        )
        is_fixed = np.zeros(1, bool)
        for _ in range(weights.shape[-1]):
            is_fixed = is_fixed | (result < floors)
            free = np.where(is_fixed, 0.0, weights)
            left = 1 - np.where(is_fixed, floors, 0.0).sum(-1, keepdims=True)
            result = np.where(is_fixed, floors, left * free / free.sum(-1, keepdims=True))
    return np.where(is_valid, result, np.nan)


def _members(vector: Array, among: Array | None) -> Array:
    """1 for an element that takes part, 0 for one that does not, and NaN where that is unknown."""
    return np.ones(vector.shape[-1]) if among is None else np.abs(np.sign(among)) * np.ones(vector.shape[-1])
