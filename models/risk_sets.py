"""Who is at risk at each event time, as Efron's form of Cox's partial likelihood needs it.

Within a stratum the participants are put in descending order of time, with the censored before the events at
a tie. With r_i = w_i exp(eta_i) and the running sum C_i = r_1 + ... + r_i, the risk set of d tied events at
the places a to b sums to C_b, and to C_(a-1) without those events. The log partial likelihood is

    sum over events of w_i eta_i  -  sum over tied groups of m sum_(k < d) log((1 - k/d) C_b + (k/d) C_(a-1)),

where m is the group's mean weight (Efron 1977, with case weights as in Therneau and Grambsch 2000). Written
so, nothing is subtracted within a logarithm.
"""

from dataclasses import dataclass

import numpy as np

from ..study.language.functions import Array

RISK_SET_COLUMNS = ["event_weight", "tie_weight", "first", "last", "before", "last_share", "before_share"]


@dataclass(frozen=True)
class Ties:
    """Each place's denominator is `last_share` C[`last`] + `before_share` C[`before`], along its stratum."""

    last: Array
    before: Array
    last_share: Array
    before_share: Array


@dataclass(frozen=True)
class RiskSets:
    """Every array has shape `(replicate, stratum, place)`. Places that nobody fills have a `weight` of 0.

    `participant` says who is at each place. `event_weight` is w_i at an event and `tie_weight` is m there;
    both are 0 elsewhere. `ties` is None if no two events are tied.
    """

    participant: Array
    weight: Array
    event_weight: Array
    tie_weight: Array
    ties: Ties | None

    def arranged(self, values: Array) -> Array:
        """Put values of shape `(replicate, participant)` in their places."""
        if len(values) == 1:
            return np.asarray(values[0].take(self.participant))
        return np.asarray(values.take(self.participant + _row_starts(values)[:, :, None]))

    def columns(self) -> dict[str, Array]:
        """The `RISK_SET_COLUMNS` of one data set, with its strata end to end and places counted along them
        all.
        """
        _, strata, places = shape = self.weight.shape
        first = np.broadcast_to(np.arange(strata)[:, None] * places, shape)
        ties = self.ties or Ties(np.arange(places), np.arange(places), np.ones(shape), np.zeros(shape))
        positions = (first, first + ties.last, first + ties.before)
        arrays = (self.event_weight, self.tie_weight, *positions, ties.last_share, ties.before_share)
        return {key: array.astype(float).ravel() for key, array in zip(RISK_SET_COLUMNS, arrays, strict=True)}


def risk_sets(time: Array, event: Array, weight: Array, strata: Array | None) -> RiskSets:
    """Arrange arrays of shape `(replicate, participant)`. `strata` has a last axis for its columns.

    Those with a weight of 0 are left out, and their other values may be blank.
    """
    is_analysed = weight > 0
    is_event = is_analysed & (event == 1)
    # The bits of a float that is 0 or more sort as it does, and its sign bit leaves room for the indicator.
    bits = (np.where(is_analysed, time, 0.0) + 0.0).view(np.uint64)
    key = np.where(is_analysed, ~(((bits + 1) << 1) | ~is_event), ~np.uint64(0))
    order = np.argsort(key, axis=1)
    if strata is None:
        sizes = is_analysed.sum(axis=1, keepdims=True)
        participant = order[:, None, : max(sizes.max(), 1)]
    else:
        participant, sizes = _by_stratum(order, strata, is_analysed)
    is_filled = np.arange(participant.shape[2]) < sizes[:, :, None]
    if not is_filled.all():
        participant = np.where(is_filled, participant, participant[:, :, :1])

    places = participant + _row_starts(time)[:, :, None]
    placed_weight = np.where(is_filled, weight.take(places), 0.0)
    event_weight = np.where(is_event.take(places), placed_weight, 0.0)
    placed_key = key.take(places)
    continues_tie = (placed_key[..., 1:] == placed_key[..., :-1]) & (event_weight[..., 1:] > 0)
    if not continues_tie.any():
        return RiskSets(participant, placed_weight, event_weight, event_weight, None)
    return RiskSets(participant, placed_weight, event_weight, *_tied_groups(continues_tie, event_weight))


def _row_starts(values: Array) -> Array:
    """Where each replicate begins in a flattened `(replicate, participant)` array."""
    return np.asarray(np.arange(len(values))[:, None] * values.shape[1])


def _by_stratum(order: Array, strata: Array, is_analysed: Array) -> tuple[Array, Array]:
    """The participant at each place of each stratum, and the size of each stratum."""
    count, n = order.shape
    replicate = np.broadcast_to(np.arange(count)[:, None], order.shape)
    labels = np.where(is_analysed[:, :, None], strata, np.inf)[replicate, order]
    regrouping = np.lexsort(np.moveaxis(labels, 2, 0), axis=1)  # it is stable, so the times stay in order
    order, labels = order[replicate, regrouping], labels[replicate, regrouping]

    opens_stratum = np.ones(order.shape, bool)
    opens_stratum[:, 1:] = (labels[:, 1:] != labels[:, :-1]).any(axis=2)
    stratum = opens_stratum.cumsum(axis=1) - 1
    place = np.arange(n) - np.maximum.accumulate(np.where(opens_stratum, np.arange(n), 0), axis=1)
    kept = is_analysed[replicate, order]
    shape = (count, int(stratum[kept].max(initial=0)) + 1, int(place[kept].max(initial=0)) + 1)
    participant = np.broadcast_to(order[:, :1, None], shape).copy()
    participant[replicate[kept], stratum[kept], place[kept]] = order[kept]
    sizes = np.bincount(replicate[kept] * shape[1] + stratum[kept], minlength=count * shape[1])
    return participant, sizes.reshape(shape[:2])


def _tied_groups(continues_tie: Array, event_weight: Array) -> tuple[Array, Ties]:
    """The mean weight of each place's tied group, and where that group lies. Any other place is its own."""
    edge = np.ones((*event_weight.shape[:2], 1), bool)
    opens_group = np.concatenate([edge, ~continues_tie], axis=2)
    starts = np.flatnonzero(opens_group)
    sizes = np.diff(starts, append=opens_group.size)

    def by_place(values: Array) -> Array:
        return np.repeat(values, sizes).reshape(event_weight.shape)

    first, size = by_place(starts % event_weight.shape[2]), by_place(sizes)
    mean_weight = by_place(np.add.reduceat(event_weight.ravel(), starts) / sizes)
    fraction = (np.arange(event_weight.shape[2]) - first) / size
    before_share = np.where(first > 0, fraction, 0.0)  # nobody comes before the first group
    return mean_weight, Ties(first + size - 1, np.maximum(first - 1, 0), 1 - fraction, before_share)
