"""Straight lines in the logit within groups of rows, which say what the score explains of a quantity."""

import numpy as np

from ....study.language.functions import Array

LARGEST_LOGIT = 36.0  # beyond it a score is 0 or 1 in floating point, and an infinite one has no line
TIED = 1e-16  # the variance of logits that differ only by a fit's rounding, which is below 1e-8


class Groups:
    """Each row's group, from 0 and below `count`, within its replicate."""

    def __init__(self, group: Array, count: int) -> None:
        self._shape = len(group), count
        self._places = group + count * np.arange(len(group))[:, None]

    def totals(self, values: Array) -> Array:
        """The total of each group, as `(replicate, group)`."""
        flat = np.broadcast_to(values, self._places.shape).ravel()
        return np.bincount(self._places.ravel(), flat, self._shape[0] * self._shape[1]).reshape(self._shape)

    def spread(self, of_groups: Array) -> Array:
        """Each row's value, from each group's."""
        return of_groups.take(self._places)

    def ratio(self, numerators: Array, denominators: Array) -> Array:
        """For each row, one total of its group over another; 0 if the second is 0."""
        above, below = self.totals(numerators), self.totals(denominators)
        return self.spread(np.divide(above, below, out=np.zeros(self._shape), where=below > 0))

    def trend(self, values: Array, weights: Array, logit: Array) -> Array:
        """Each row's fitted value in its group's weighted least squares line of values / weights on the
        logit.
        """
        logit = np.nan_to_num(logit).clip(-LARGEST_LOGIT, LARGEST_LOGIT)
        centred = logit - self.ratio(weights * logit, weights)
        centred[self.ratio(weights * centred**2, weights) < TIED] = 0.0
        slope = self.ratio(values * centred, weights * centred**2)
        return np.asarray(self.ratio(values, weights) + slope * centred)
