"""The calendar of a batch of trials: when each participant enters, and when each of their values is known."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ...models.batch import Batch
from ...study.counting import Counted, Counting
from ...study.errors import mistake
from ...study.language import rounding
from ...study.language.distributions import BINARY
from ...study.language.evaluate import evaluate
from ...study.language.expression import Call, Name, Node, downstream
from ...study.language.functions import FUNCTIONS, Array
from ...study.timing import NOW, Clock, pending_name

# Under this prefix a batch keeps a column as generated, before it was blanked or its follow-up cut short.
UNBLANKED = "unblanked: "
# Someone who enters at the very time of a look has been followed for this long, since a time of 0 is outside
# the support of some distributions.
INSTANT = 1e-12


def as_generated(trials: Batch) -> dict[str, Array]:
    """Return a batch's values with nothing blank and no follow-up cut short."""
    originals = {name: trials.values[name] for name in trials.values if name.startswith(UNBLANKED)}
    return {**trials.values, **{name.removeprefix(UNBLANKED): value for name, value in originals.items()}}


def fully_followed(clock: Clock, trials: Batch, complete: Mapping[str, Array]) -> dict[str, Array]:
    """Return the columns that change once follow-up is over: times cut at `at_most`, and nothing pending.

    `complete` has the times before any were blanked. A column that is computed from a time is computed again,
    but keeps a blank of its own, and a value that it had despite a blank in what it reads.
    """
    values = trials.values
    changed = {
        pending_name(column): np.zeros((1, trials.n, shape.size or 1), bool)
        for column, shape in clock.shapes.items()
    }
    if clock.at_most is None:
        return changed
    for time, indicator in clock.events.items():
        is_cut = rounding.less(np.array(clock.at_most), complete[time])
        changed[time] = np.where(is_cut & ~np.isnan(values[time]), clock.at_most, values[time])
        changed[indicator] = np.where(is_cut, 0 * values[indicator], values[indicator])
    following = downstream(clock.computed, clock.censored)
    for name, line in ((name, line) for name, line in clock.computed.items() if name in following):
        before, again = (evaluate(line, x, clean=True) for x in (values, {**values, **changed}))
        is_blank, had_answer = values[name] != values[name], before == before
        is_kept = np.where(is_blank, had_answer, ~had_answer & (again != again))
        changed[name] = np.where(is_kept, values[name], again)
    return changed


def check_times(clock: Clock, trials: Batch) -> None:
    """Refuse entries that are out of order, and a negative delay or event time."""
    entry = trials.values[clock.entry]
    if entry.dtype == object or not np.isfinite(entry).all() or (np.diff(entry, axis=1) < 0).any():
        hint = "participants are numbered as they enter: use accrue(...), or a column that never decreases"
        raise mistake(f"the entry times in `{clock.entry}` are not in order", hint, ("timing", "entry"))
    for column, delay in clock.delays.items():
        if not (np.isfinite(trials.evaluate(delay)) & (trials.evaluate(delay) >= 0)).all():
            raise mistake(
                "the delay is negative or not finite", "check what it reads", ("timing", "delay", column)
            )
    for time, indicator in clock.events.items():
        if not (trials.values[time] >= 0).all() or not BINARY.holds(trials.values[indicator]).all():
            hint = "list the time since entry, and then its indicator of 0 or 1, as in `time: died`"
            raise mistake(
                f"`{time}` is not a time, or `{indicator}` not an indicator", hint, ("timing", "events")
            )


@dataclass(frozen=True)
class Timeline:
    """Calendar times, with shape `(replicate, participant)` and, in `due`, a last axis for the vector.

    `due` holds when each delayed column is known, and when the follow-up of each event time is over.
    `event_times` holds when each event happens, which is infinite for someone who has none that is seen.
    Without a clock, entry is the row.
    """

    entry: Array
    due: dict[str, Array]
    event_times: dict[str, Array]
    _in_order: dict[Counting, Array] = field(
        default_factory=dict
    )  # everyone's times, sorted once for all looks

    @classmethod
    def of(cls, clock: Clock | None, trials: Batch) -> "Timeline":
        values = as_generated(trials)
        entry = np.broadcast_to(values[clock.entry if clock else "row"], (len(trials), trials.n, 1))
        if clock is None:
            return cls(entry[..., 0], {}, {})
        due = {column: entry + evaluate(delay, values) for column, delay in clock.delays.items()}
        event_times = {}
        for time, indicator in clock.events.items():
            followed, has_event = values[time], (values[indicator] == 1) & ~np.isnan(trials.values[indicator])
            if clock.at_most is not None:
                has_event = has_event & rounding.less_or_tied(followed, np.array(clock.at_most))
                followed = np.minimum(followed, clock.at_most)
            due[time] = due[indicator] = entry + followed
            event_times[time] = np.where(has_event, due[time], np.inf)[..., 0]
        for name in clock.computed:
            waits = {column: due[column] - entry for column in due}
            due[name] = entry + _longest_wait(clock, name, waits, values)
        return cls(entry[..., 0], due, event_times)

    def time_of(self, counting: Counting, count: Array, positions: Array, most: Array) -> Array:
        """Return when some trials reach a count of events or outcomes among their first `most` participants.

        It is the `count`-th of those times in order, and infinite if there are fewer.
        """
        n = self.entry.shape[1]
        rank = (count - 1).clip(0, n - 1).astype(np.intp)
        if (most < n).any():
            times = np.where(np.arange(n) < most[:, None], self._counted_times(counting)[positions], np.inf)
            time = np.sort(times)[np.arange(len(times)), rank]
        else:
            if counting not in self._in_order:
                self._in_order[counting] = np.sort(self._counted_times(counting))
            time = self._in_order[counting][positions, rank]
        return np.where(count > n, np.inf, time)

    def _counted_times(self, counting: Counting) -> Array:
        """Return when each participant's event happens, or when the last element of their outcome is due."""
        if counting.kind is Counted.EVENTS:
            return self.event_times[counting.column]
        return np.asarray(self.due[counting.column].max(-1))

    def entered_by(self, time: Array, positions: Array) -> Array:
        """Return how many participants of some trials enter at or before each one's `time`."""
        return np.asarray(
            np.count_nonzero(rounding.less_or_tied(self.entry[positions], time[:, None]), axis=1)
        )

    def completion(self, positions: Array, enrolled: Array) -> Array:
        """Return when nothing is pending any more among the first `enrolled` participants of some trials.

        Nobody waits for an event time that is infinite, as after a cure. It is censored when the rest are in.
        """
        last = self.entry[positions]
        for due in self.due.values():
            times = due[positions]
            last = np.maximum(last, times.max(-1, where=np.isfinite(times), initial=-np.inf))
        return np.asarray(np.where(np.arange(last.shape[1]) < enrolled[:, None], last, -np.inf).max(1))

    def censor(self, clock: Clock, seen: Batch, positions: Array, time: Array) -> Batch:
        """Return what is known of some trials at each one's `time`.

        A delayed value is blank until it is due. Someone who is still at risk is censored at the time since
        entry. A blank is a blank from entry on: shown only at an event, it would drop those who have one.
        """
        now, changed = time[:, None, None], {}
        for column, due in self.due.items():
            if column in clock.events.values():
                continue
            is_pending = rounding.less(now, due[positions, : seen.n])
            if column in clock.events:
                indicator = clock.events[column]
                # (entry + t) - entry can round to less than t. Whoever entered with the one whose event set
                # off the look must still be at risk at that event, so the difference is rounded up.
                since_entry = now - self.entry[positions, : seen.n, None] + 2 * np.spacing(np.abs(now))
                so_far = np.maximum(since_entry, INSTANT)
                changed[column] = np.where(
                    is_pending & ~np.isnan(seen.values[column]), so_far, seen.values[column]
                )
                changed[indicator] = np.where(
                    is_pending, 0.0 * seen.values[indicator], seen.values[indicator]
                )
                changed[pending_name(indicator)] = is_pending
            else:
                changed[column] = np.where(is_pending, np.nan, seen.values[column])
            changed[pending_name(column)] = np.broadcast_to(is_pending, changed[column].shape)
        return replace(seen, values={**seen.values, **changed, NOW: now})


def _longest_wait(clock: Clock, column: str, waits: dict[str, Array], values: dict[str, Array]) -> Array:
    """The time from entry until a computed column is known: the longest wait among all that it reads.

    Its condition of being pending joins those of its sources by `or`, `any` and `cumulative`, which here
    become maxima. An index picks among the waits; one that is blank waits for all.
    """

    def wait(condition: Node) -> Array:
        if isinstance(condition, Name):
            return waits[next(name for name in waits if pending_name(name) == condition.id)]
        if not isinstance(condition, Call):
            return np.zeros((1, 1, 1))
        if condition.function in ("index", "any", "cumulative"):
            elements = wait(condition.args[0])
            if condition.function == "cumulative":
                return np.maximum.accumulate(elements, axis=-1)
            longest = np.asarray(elements.max(-1, keepdims=True))
            if condition.function == "any" or elements.shape[-1] == 1:
                return longest
            picked = FUNCTIONS["index"].numpy(elements, evaluate(condition.args[1], values))
            return np.asarray(np.fmin(picked, longest))
        parts = np.broadcast_arrays(*map(wait, condition.args))
        return np.concatenate(parts, axis=-1) if condition.function == "list" else np.maximum.reduce(parts)

    pending = clock.pending_where(clock.computed[column])
    assert pending
    return wait(pending)
