"""The values that one line of a model observes, laid out for weighted sums."""

import numpy as np

from calibrant.models.block import Block
from calibrant.study.expression import Node
from calibrant.study.functions import Array
from calibrant.study.shapes import Axes

ONE = np.ones((1, 1, 1))


class Observations:
    """A line's observations in a block. Those outside the mask, or of weight 0, count for nothing."""

    def __init__(self, block: Block, axes: Axes, weight: Node | None) -> None:
        self.shape = (block.n if axes.rows else 1, axes.size or 1)
        weights = ONE if weight is None else block.evaluate(weight)
        kept = (block.mask if axes.rows else True) & (weights != 0)
        self._kept = None if kept.all() else kept
        self.weights = self.flat(weights)

    def flat(self, value: Array, blank: float = 0.0) -> Array:
        """A value as `(replicate, observation)`, with `blank` where nothing is observed."""
        if self._kept is not None:
            value = np.where(self._kept, value, blank)
        if value.shape[1:] != self.shape:
            value = np.full((len(value), *self.shape), value)
        return np.asarray(value, dtype=float).reshape(len(value), -1)


def weighted(value: Array, weights: Array) -> Array:
    """The product, with no pass over the data where every weight is 1."""
    return value if len(weights) == 1 and (weights == 1).all() else value * weights
