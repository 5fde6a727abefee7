"""What ends follow-up in a future before its event: a loss like those so far, or the study's `at_most`."""

import numpy as np

from ...study.language import rounding
from ...study.language.functions import Array
from .future_participants import like_those_to_come
from .future_rows import FutureRows


def longest_follow_up(futures: FutureRows, time: str) -> float:
    """Return the `at_most` of an event time, which is infinite if there is none."""
    clock = futures.recipe.clock
    return clock.at_most if clock and time in clock.events and clock.at_most else np.inf


def is_event_free(futures: FutureRows, time: str, event: str) -> Array:
    """Mark the enrolled whose event could still come: those at risk, and those followed up to `at_most`."""
    followed, has_event = (futures.padded(futures.seen.values[name]) for name in (time, event))
    is_free, at_most = futures.is_pending(time), longest_follow_up(futures, time)
    if at_most < np.inf:
        is_free = is_free | rounding.less_or_tied(np.array(at_most), followed) & (has_event == 0)
    return np.asarray(is_free & futures.is_enrolled)


def with_losses(
    futures: FutureRows, time: str, event: str, drawn: Array, so_far: Array | None, is_described: Array
) -> Array:
    """Cut drawn times at losses like those so far.

    Someone is lost if they are censored although their event can no longer come. Only those count who are
    described by the model, and who are not of an earlier cohort with a calendar of its own.
    """
    censored, times = drawn.copy(), futures.padded(futures.seen.values[time])
    is_known = futures.is_enrolled & ~np.isnan(times) & is_described
    is_lost = (futures.padded(futures.seen.values[event]) == 0) & ~is_event_free(futures, time, event)
    cohorts = futures.recipe.cohorts_of(time)
    for place in np.flatnonzero((is_lost & is_known).any((1, 2))).tolist():
        known, enrolled = is_known[place], futures.enrolled[place]
        if cohorts:
            known[:enrolled] &= like_those_to_come(cohorts, futures.so_far(place), enrolled)[:, None]
        if (is_lost[place] & known).any():
            own = censored[futures.of_trial(place)]
            uniforms = futures.generators[place].random(own.shape)
            followed = None if so_far is None else so_far[place]
            np.minimum(
                own, loss_times(times[place][known], is_lost[place][known], uniforms, followed), out=own
            )
    return censored


def cut_computed_times(futures: FutureRows) -> None:
    """Apply `at_most` to the event times that lines compute, as it is applied to those that are drawn."""
    recipe, values = futures.recipe, futures.values
    for time, event in recipe.clock.events.items() if recipe.clock and recipe.clock.at_most else ():
        if time in recipe.computed:
            at_most = longest_follow_up(futures, time)
            is_cut = rounding.less(np.array(at_most), values[time])
            values[time][is_cut], values[event][is_cut] = at_most, 0


def loss_times(times: Array, is_lost: Array, uniforms: Array, so_far: Array | None = None) -> Array:
    """Draw times of loss to follow-up by inverting their reverse Kaplan-Meier estimate.

    That is G(t) = Π (1 - 1/r) over the losses up to t, where r participants are still followed. At a tie the
    losses come last. Someone who has been followed for s so far is lost where G falls to G(s) (1 - u). The
    mass that G leaves past the last loss is never lost.
    """
    order = np.lexsort((is_lost, times))
    losses = np.flatnonzero(is_lost[order])
    when = times[order[losses]]
    retained = np.cumprod(1 - 1 / (len(times) - losses))
    level = 1 - uniforms
    if so_far is not None:
        level = level * np.append(1.0, retained)[when.searchsorted(so_far, "left")]
    drawn, is_ever_lost = np.full(level.shape, np.inf), level > retained[-1]
    drawn[is_ever_lost] = when[(-retained).searchsorted(-level[is_ever_lost], "right")]
    return drawn
