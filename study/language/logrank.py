"""The log-rank test of two groups (Mantel, 1966), for a batch of trials at once.

At each distinct event time of a stratum, n participants are at risk, n1 of them in group 1, and d have the
event. Given those margins, the number of events in group 1 is hypergeometric, so over all times and strata

    E = Σ d n1/n,    V = Σ d (n1/n) (1 - n1/n) (n - d)/(n - 1).

Someone who is censored at an event time is still at risk at it. Times that are equal but for rounding are
tied.
"""

from typing import NamedTuple

import numpy as np

from ..errors import mistake
from . import rounding
from .rounding import Array

# Those who are not analysed are given this time, which is before any real one, so they are never at risk.
_NEVER_AT_RISK = -1.0


class LogRankScore(NamedTuple):
    """For each trial: the events observed in group 1 less those expected, O - E, and its variance V."""

    excess_events: Array
    variance: Array


def logrank(analysed: Array, time: Array, event: Array, group: Array, strata: Array | None = None) -> Array:
    """Return z = (O - E)/√V, which is negative when group 1 has fewer events than expected.

    Where V is 0, as before the first event, O - E is 0 too and so is z. It is unknown in a trial in which
    anyone analysed has a blank.
    """
    factors = [] if strata is None else [_levels(strata[..., [k]]) for k in range(strata.shape[-1])]
    columns = np.broadcast_arrays(analysed, time, event, group, *factors)
    *trials_shape, n, _ = columns[0].shape
    analysed, time, event, group, *factors = (column.reshape(-1, n) for column in columns)

    is_valid = (time >= 0) & _is_binary(event) & _is_binary(group)
    for factor in factors:
        is_valid &= ~np.isnan(factor)
    is_unknown = (analysed & ~is_valid).any(axis=1)
    if is_unknown.any():
        _refuse_impossible(time[analysed], event[analysed], group[analysed])

    score = logrank_score(analysed & is_valid, time, event == 1, group == 1, factors)
    z = score.excess_events / np.sqrt(np.where(score.variance > 0, score.variance, np.inf))
    return np.where(is_unknown, np.nan, z).reshape(*trials_shape, 1, 1)


def logrank_score(
    analysed: Array, time: Array, has_event: Array, in_group: Array, factors: list[Array]
) -> LogRankScore:
    """Return O - E and V. All arrays are `(trial, participant)`, and the `factors` together make the strata.

    The trials are laid end to end, each in order of stratum and then of time. Those at risk at a time are
    then the participants from the first with that time to the last of the stratum.
    """
    trials, n = time.shape
    time = np.where(analysed, time, _NEVER_AT_RISK)
    order = np.lexsort([time, *factors]) if factors else np.argsort(time)
    order = (order + n * np.arange(trials)[:, None]).ravel()
    time, has_event, in_group = time.take(order), (has_event & analysed).take(order), in_group.take(order)

    starts_stratum = np.zeros(trials * n, bool)
    starts_stratum[::n] = True
    for factor in factors:
        level = factor.take(order)
        starts_stratum[1:] |= level[1:] != level[:-1]
    starts_time = starts_stratum.copy()
    starts_time[1:] |= time[:-1] < time[1:] * (1 - rounding.TOLERANCE)

    first_at_risk, events = _distinct_event_times(starts_time, has_event)
    stratum_edges = np.append(np.flatnonzero(starts_stratum), trials * n)
    event_times_in_stratum = np.diff(first_at_risk.searchsorted(stratum_edges))
    stratum_end = stratum_edges[1:].repeat(event_times_in_stratum)
    in_group_before = np.concatenate([[0], in_group.cumsum()])
    at_risk = stratum_end - first_at_risk
    share = (in_group_before[stratum_end] - in_group_before[first_at_risk]) / at_risk

    expected = events * share
    variance = expected * (1 - share) * (at_risk - events) / np.maximum(at_risk - 1, 1)
    observed = np.count_nonzero((has_event & in_group).reshape(trials, n), axis=1)
    trial = first_at_risk // n
    return LogRankScore(observed - np.bincount(trial, expected, trials), np.bincount(trial, variance, trials))


def _distinct_event_times(starts_time: Array, has_event: Array) -> tuple[Array, Array]:
    """Return the position of the first participant with each event time, and the number of events at it."""
    of_events = np.flatnonzero(has_event)
    if starts_time[of_events].all():  # no event is tied with anyone before it, as with continuous times
        return of_events, np.ones(len(of_events))
    time_edges = np.flatnonzero(starts_time)
    events = np.add.reduceat(has_event, time_edges, dtype=np.intp)
    return time_edges[events > 0], events[events > 0]


def _is_binary(column: Array) -> Array:
    return np.asarray((column == 0) | (column == 1))


def _levels(factor: Array) -> Array:
    """Return a column of strata as numbers. Text is numbered, and a blank stays blank."""
    if factor.dtype != object:
        return factor
    codes = np.unique(factor.astype(str), return_inverse=True)[1].reshape(factor.shape)
    return np.where(factor != factor, np.nan, codes)


def _refuse_impossible(time: Array, event: Array, group: Array) -> None:
    """Refuse a value that is not blank, and is not a time, an indicator or one of two groups."""
    if (time < 0).any():
        raise mistake(f"a time in logrank is {time[time < 0][0]:g}", "times since entry are 0 or more")
    hints = {
        "an event indicator": "write logrank(time, died, arm), where `died` is 0 for a censored time",
        "a group": "compare two arms at a time, as in logrank(time, died, arm == 2, among=arm != 1)",
    }
    for (role, hint), column in zip(hints.items(), (event, group), strict=True):
        impossible = column[~_is_binary(column) & ~np.isnan(column)]
        if len(impossible):
            raise mistake(f"{role} in logrank is {impossible[0]:g}, and must be 0 or 1", hint)
