"""Parts of a plan that only `generate` states, and that nobody may have reached by a look.

Futures are censored and blanked as those so far were, so they would miss a limit on follow-up, or a date on
which measurements close. These can be written in many ways, and are found in some generated participants.
"""

from collections.abc import Iterator, Mapping, Set
from itertools import product

import numpy as np

from ...models.engine import Seeds
from ...study.counting import Counted
from ...study.errors import mistake
from ...study.language import rounding
from ...study.language.distributions import RANDOM
from ...study.language.evaluate import evaluate
from ...study.language.expression import Node, calls, names, upstream
from ...study.language.functions import Array
from ...study.stages import Stage
from ...study.timing import Clock
from ..data.draw import draw_line
from ..data.generate import draw_parameters
from ..data.streams import Independent
from ..plan import ScenarioPlan
from .set_by_row import MOST_GROUPS

PARTICIPANTS = 20_000  # in all the trials that are generated
# Follow-up has a limit if this share of a group, and this many, are censored together at its latest time.
LEAST_SHARE, LEAST_COUNT = 0.01, 10
# Measurements close if this many of the last to enter all have a blank. At a rate of 80% that has a chance of
# 1 in 70,000.
LAST_TO_ENTER = 50


def check_common_limit(plan: ScenarioPlan, clock: Clock, times: Set[str], final: Stage) -> None:
    """Refuse a limit such as `minimum(death, 12)` on these times, unless `at_most` or `end` is no later."""
    dates = [end.at for end in final.ends if end.counting.kind is Counted.CLOCK]
    at_the_start = {**plan.constants, **plan.resolved.starting_state}
    end = min((evaluate(date, at_the_start).item() for date in dates), default=np.inf)
    for time in sorted(times):
        people = _generated(plan, {time, clock.events[time], clock.entry})
        if people is None:
            continue
        followed, entry = people[time], people[clock.entry]
        stated = np.minimum(clock.at_most or np.inf, end - entry)
        is_cut_short = (
            (people[clock.events[time]] == 0) & (followed < stated) & ~rounding.tied(followed, stated)
        )
        for hint, is_in, is_latest in _latest_of_each_group(people, time, clock):
            if np.count_nonzero(is_cut_short & is_latest) >= max(LEAST_SHARE * is_in.sum(), LEAST_COUNT):
                raise mistake(
                    f"`predictive` would not apply the limit that `generate` sets on `{time}`", hint
                )


def check_planned_closing(
    plan: ScenarioPlan, name: str, condition: Node, planned: Node | None, arms: Set[str]
) -> None:
    """Refuse a column that is blank in all who enter an arm last, but not first, unless as `planned`."""
    clock = plan.resolved.clock
    order_of_entry = clock.entry if clock else "row"
    if upstream(plan.study.lines, names(condition)).isdisjoint(["row", order_of_entry]):
        return
    people = _generated(plan, {order_of_entry, *names(condition, planned)})
    if people is None or calls(condition, *RANDOM):
        return
    is_planned = evaluate(planned, people, clean=True) != 0 if planned else np.zeros(1, bool)
    blank, is_planned, entry = np.broadcast_arrays(
        evaluate(condition, people), is_planned, people[order_of_entry]
    )
    groups = [
        people[arm][..., 0] == level for arm in arms & people.keys() for level in np.unique(people[arm])
    ]
    for visit, is_in in product(range(blank.shape[-1]), [True, *groups]):
        is_open = ~is_planned[..., visit] & is_in
        in_order = (blank[..., visit][is_open] != 0)[entry[..., visit][is_open].argsort(kind="stable")]
        if in_order[-LAST_TO_ENTER:].all() and not in_order[:LAST_TO_ENTER].all():
            cause = f"`predictive` would not see that `{name}` is blank in all who enter late"
            raise mistake(cause, f"state that part alone, as in `{name}: left or {order_of_entry} > 100`")


def _latest_of_each_group(
    people: Mapping[str, Array], time: str, clock: Clock
) -> Iterator[tuple[str, Array, Array]]:
    """Yield a remedy, a group, and those of it whose follow-up is its longest or ends on its last date."""
    followed = np.where(np.isfinite(people[time]), people[time], -1.0)
    everyone, ends = np.ones(followed.shape, bool), people[clock.entry] + followed
    yield "state it as `at_most` under `timing`", everyone, rounding.tied(followed, followed.max())
    is_last = rounding.tied(ends, ends.max(axis=1, keepdims=True))
    yield (
        "state it as `end: {at: ..., counting: clock}`",
        everyone,
        is_last & (is_last.sum(1, keepdims=True) > 1),
    )
    for column in (people[name] for name in sorted(clock.known_at_entry & people.keys())):
        levels = list(dict.fromkeys(column.ravel().tolist())) if column.shape[-1] == 1 else []
        for level in levels if len(levels) <= MOST_GROUPS else ():
            is_in = everyone & (column == level)
            is_longest = is_in & rounding.tied(followed, followed[is_in].max())
            yield "give everyone the same limit, as `at_most` under `timing`", is_in, is_longest


def _generated(plan: ScenarioPlan, wanted: Set[str]) -> dict[str, Array] | None:
    """Return some trials with these columns and all that they read, or None if the study's lines lack any.

    A cohort's rows are resampled.
    """
    lines, cohort, n = plan.study.lines, plan.supplied.cohort if plan.study.cohort else {}, plan.resolved.n
    count, noise = -(-PARTICIPANTS // n), Independent(Seeds(("unstated plans",)))
    values = draw_parameters(plan, noise, count) | {"row": np.arange(n, dtype=float).reshape(1, n, 1)}
    uniforms = noise.uniform("cohort", (count, n, 1))[..., 0]
    read = upstream(lines, wanted)
    values |= {
        name: cohort[name][0][(uniforms * cohort[name].shape[1]).astype(int)] for name in read & cohort.keys()
    }
    if not read <= {*lines, *values}:
        return None
    for name in (name for name in lines if name in read):
        column = draw_line(name, lines[name], values, noise, count, n)
        values[name] = np.broadcast_to(column, (count, n, column.shape[-1]))
    return values
