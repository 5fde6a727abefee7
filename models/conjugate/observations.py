"""The values that one line of a model observes, laid out for weighted sums."""

import numpy as np

from ...study.language.expression import Node
from ...study.language.functions import Array
from ...study.language.shapes import ValueShape
from ..batch import Batch
from .affine import ONE


class Observations:
    """A line's observations in a block. Those outside the mask, or of weight 0, count for nothing."""

    def __init__(self, batch: Batch, axes: ValueShape, weight: Node | None) -> None:
        self.shape = (batch.n if axes.rows else 1, axes.size or 1)
        self.weight = ONE if weight is None else batch.evaluate(weight)
        kept = batch.mask if axes.rows else np.ones((1, 1, 1), bool)
        kept = kept if self.weight.all() else kept & (self.weight != 0)
        self._kept = None if kept.all() else kept

    def flat(self, value: Array) -> Array:
        """A value as `(replicate, observation)`, with 0 where nothing is observed."""
        if self._kept is not None:
            value = np.where(self._kept, value, 0.0)
        if value.shape[1:] != self.shape:
            value = np.full((len(value), *self.shape), value)
        return np.asarray(value, dtype=float).reshape(len(value), -1)

    def weighted(self, value: Array) -> Array:
        """As `flat`, times the weights."""
        return self.flat(value if self.weight is ONE else value * self.weight)
