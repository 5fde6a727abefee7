"""What a real file shows at its cut-off, in the form in which a simulated look sees its trial."""

from dataclasses import dataclass, field, replace

import numpy as np

from ....models.batch import Batch
from ....study.errors import mistake
from ....study.language import rounding
from ....study.language.evaluate import evaluate
from ....study.language.expression import Node, downstream, names, substitute
from ....study.language.functions import Array
from ....study.timing import NOW, Clock, pending_name
from ...data.timeline import INSTANT, fully_followed
from .calendar import DECIMALS, Calendar

MOST_DECIMALS = 6  # a time with more is taken not to have been rounded


def stated_name(column: str) -> str:
    """Return the name of the column in which a file may say where this one is pending."""
    return f"{column}_pending"


@dataclass(frozen=True)
class Known:
    """The data at `time`, which is None without a clock. `withheld` counts what came later, by its name."""

    seen: Batch
    time: float | None = None
    withheld: dict[str, int] = field(default_factory=dict)


def known_at_cutoff(clock: Clock | None, calendar: Calendar, data: Batch, is_over: bool = False) -> Known:
    """Blank or censor whatever comes after the cut-off, and mark what is pending.

    With no cut-off it is the latest time that the file shows. If follow-up `is_over`, nothing is pending
    unless the file says so.
    """
    if clock is None:
        return Known(data)
    now = _latest_time(clock, data) if calendar.cutoff is None else calendar.cutoff
    since_entry = np.inf if is_over else np.round(now - data.values[clock.entry], DECIMALS)
    since_entry = np.broadcast_to(since_entry, (1, data.n, 1))
    values, withheld = dict(data.values), {}

    for column, delay in clock.delays.items():
        is_early = rounding.less(since_entry + calendar.half_a_day, data.evaluate(delay))
        is_pending = np.broadcast_to(_as_stated(data, column, is_early), data.values[column].shape)
        withheld[f"values of `{column}`"] = int((is_pending & _is_filled(data.values[column])).sum())
        values |= {column: np.where(is_pending, np.nan, values[column]), pending_name(column): is_pending}

    followed = _cut_at_most(clock, data)
    for time, indicator in clock.events.items():
        slack = _rounding_of(data.values[time], calendar)
        values |= _censored(clock, followed, time, since_entry, slack)
        withheld[f"events of `{indicator}`"] = int(
            ((followed.values[indicator] == 1) & (values[indicator] == 0)).sum()
        )

    for column, line in clock.computed.items():
        condition = clock.pending_where(line)
        assert condition
        is_pending = evaluate(condition, values) != 0
        if column in values:
            values[column] = np.where(is_pending, np.nan, followed.values[column])
            is_pending = np.broadcast_to(is_pending, values[column].shape)
        values[pending_name(column)] = is_pending

    marks = set(map(pending_name, clock.shapes))
    seen = replace(data, values=values | {NOW: np.full((1, 1, 1), now)}, columns=data.columns | marks)
    readable = {*clock.known_at_entry, *clock.shapes, *marks}
    return Known(seen.only(readable), now, {name: count for name, count in withheld.items() if count})


def _censored(clock: Clock, data: Batch, time: str, since_entry: Array, slack: float) -> dict[str, Array]:
    """An event time and its indicator at the cut-off, with who is still at risk.

    That is anyone whose event or censoring comes later, and anyone with no event whose follow-up reaches the
    cut-off and is not complete.
    """
    indicator = clock.events[time]
    followed, has_event = data.values[time], data.values[indicator] == 1
    comes_later = rounding.less(since_entry + slack, followed)
    reaches_cutoff = rounding.less_or_tied(since_entry - slack, followed) & ~has_event
    is_open = _as_stated(data, indicator, _as_stated(data, time, reaches_cutoff))
    if (is_open & has_event & ~comes_later).any():
        count = int((is_open & has_event & ~comes_later).sum())
        cause = f"{count:,} rows are marked as pending, but `{indicator}` shows that their event has happened"
        raise mistake(cause, "mark only those who are still at risk")
    if clock.at_most is not None:
        is_open = is_open & rounding.less(followed, np.array(clock.at_most))
    is_at_risk = comes_later | is_open
    at_cutoff = _time_at_cutoff(since_entry, np.where(comes_later, np.nan, followed))
    so_far = np.maximum(np.where(comes_later, at_cutoff, followed), INSTANT)
    return {
        time: np.where(is_at_risk, so_far, followed),
        indicator: np.where(is_at_risk, 0.0, data.values[indicator]),
        pending_name(time): is_at_risk,
        pending_name(indicator): is_at_risk,
    }


def _time_at_cutoff(since_entry: Array, kept: Array) -> Array:
    """The time since entry, or a time that is `kept` and is longer only through rounding.

    Rounding can put an event on the cut-off just beyond it, and whoever entered with them was still at risk
    then. So is anyone whose time since entry, which has `DECIMALS` places, is that of another's event.
    """
    longest, group = np.unique(since_entry, return_inverse=True)
    times = np.concatenate([[-np.inf], np.unique(kept[np.isfinite(kept)])])
    longest = np.maximum(longest, times[np.searchsorted(times, longest + 10.0**-DECIMALS, "right") - 1])
    np.fmax.at(longest, group.ravel(), kept.ravel())
    return np.asarray(longest[group].reshape(since_entry.shape))


def _cut_at_most(clock: Clock, data: Batch) -> Batch:
    """The data with nobody followed for longer than the study's `at_most`."""
    absent, computable, following = dict[str, Node](), {}, downstream(clock.computed, clock.censored)
    is_cut = clock.at_most and any((data.values[time] > clock.at_most).any() for time in clock.events)
    for column, line in clock.computed.items():
        written_out = substitute(line, absent)
        if column not in data.values:
            absent[column] = written_out
        elif not (lacking := names(written_out) - data.values.keys()):
            computable[column] = written_out
        elif is_cut and column in following:
            cause = (
                f"follow-up goes past `at_most`, and `{column}` cannot be cut there without `{min(lacking)}`"
            )
            raise mistake(cause, "add that column to the file, or derive it under `columns:`")
    changed = fully_followed(replace(clock, computed=computable), data, data.values)
    return replace(data, values={**data.values, **changed})


def _as_stated(data: Batch, column: str, otherwise: Array) -> Array:
    """Where a column is pending: as the file says, and by the times wherever it does not say."""
    stated = data.values.get(stated_name(column))
    return otherwise if stated is None else np.where(np.isnan(stated), otherwise, stated == 1)


def _latest_time(clock: Clock, data: Batch) -> float:
    """The last entry, end of follow-up, or time at which a value in the file was due."""
    entry = data.values[clock.entry]
    times = [entry, *(entry + data.values[time] for time in clock.events)]
    for column, delay in clock.delays.items():
        is_timed = _is_filled(data.values[column]) & (stated_name(column) not in data.values)
        times.append(np.where(is_timed, entry + data.evaluate(delay), entry))
    return max(float(np.fmax(time, entry).max()) for time in times)


def _rounding_of(followed: Array, calendar: Calendar) -> float:
    """How far entry plus follow-up may lie from the cut-off through rounding alone.

    A time that is rounded to a step is out by up to half of it. So is a number that gives the entry, whereas
    a date is exact. Whole numbers are taken as exact.
    """
    times = followed[np.isfinite(followed)]
    exact_to = [
        places for places in range(MOST_DECIMALS + 1) if rounding.tied(times, times.round(places)).all()
    ]
    step = 10.0 ** -exact_to[0] if exact_to and exact_to[0] > 0 else 0.0
    if calendar.start is not None:
        return max(step / 2, calendar.half_a_day)
    return max(0.99 * step, 10.0**-DECIMALS)  # a whole step from the cut-off is a different time


def _is_filled(column: Array) -> Array:
    return np.asarray(column == column)
