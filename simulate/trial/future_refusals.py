"""The outcomes that `predictive` cannot draw, and the columns that it cannot copy."""

from collections.abc import Mapping, Sequence, Set

import numpy as np

from ...study.blanks import NEVER
from ...study.errors import mistake
from ...study.forecaster import values_read
from ...study.language.distributions import DISTRIBUTIONS, without_draws
from ...study.language.expression import (
    Name,
    Node,
    calls,
    downstream,
    is_call,
    names,
    upstream,
)
from ...study.language.functions import Array
from ...study.program import Likelihood
from ...study.rules import CONDITIONS, Rule
from ...study.stages import Stage
from ...study.timing import Clock, pending_name
from ..plan import ScenarioPlan

SECOND_MODEL = "add `predict_with:`, with the lines of a model that can draw it"
STEPS = (*CONDITIONS, "floor", "//", "%")  # the functions that change in jumps


def outcome_likelihoods(likelihoods: list[Likelihood], clock: Clock | None) -> dict[str, Likelihood]:
    """Return the likelihood that generates each outcome, as it is written."""
    outcomes = {}
    marks = {pending_name(name) for name in clock.shapes} if clock else set()
    for restricted in (likelihood for likelihood in likelihoods if likelihood.axes.rows):
        likelihood = restricted.as_written
        if restricted.rows and values_read(restricted.rows, names(restricted.rows)) - marks:
            cause = f"`predictive` cannot follow `rows=` on the likelihood `{likelihood.name}`"
            raise mistake(cause, "let it read only missing(...), or use the analysis's `rows:`")
        column = likelihood.observed.id if isinstance(likelihood.observed, Name) else None
        if column is None or column in outcomes or not isinstance(likelihood.event, Name | None):
            cause = f"`predictive` cannot tell which column the likelihood `{likelihood.name}` would generate"
            hint = "give each outcome and each `event=` a column of its own, with one likelihood"
            raise mistake(cause, hint)
        family = likelihood.distribution.function
        if family not in (*DISTRIBUTIONS, "mixture") or family == "cox":
            raise mistake(f"`predictive` cannot draw `{column}` from `{family}`", SECOND_MODEL)
        if clock and clock.censored & {column, *names(likelihood.event)}:
            _check_event_time(column, likelihood, clock)
        outcomes[column] = likelihood
    return outcomes


def _check_event_time(column: str, likelihood: Likelihood, clock: Clock) -> None:
    """Someone at risk has their time drawn beyond their follow-up so far, which needs its distribution."""
    if column not in clock.events or likelihood.event != Name(clock.events[column]):
        cause = f"`predictive` cannot tell from the likelihood `{likelihood.name}` when events would happen"
        hint = "model the time with its indicator, as in `time: exponential(rate, event=died)`"
        raise mistake(cause, f"{hint}, under `model:` or `predict_with:`")
    if likelihood.distribution.function == "mixture":
        raise mistake(f"`predictive` cannot draw the rest of `{column}` from a mixture", SECOND_MODEL)


def check_event_times(
    clock: Clock,
    outcomes: Set[str],
    missing: Mapping[str, Node],
    computed: Mapping[str, Node],
    analysed: Sequence[Node],
) -> None:
    """Refuse an event time that can be blank, and one expression of two, whose losses are drawn apart."""
    pairs = {time: {time, event} for time, event in clock.events.items() if time in outcomes}
    for time, pair in pairs.items():
        if any(missing.get(name, NEVER) != NEVER for name in pair):
            cause = f"`predictive` cannot draw the event time `{time}`, which can be blank"
            raise mistake(cause, "mark who is not evaluable by a column under `at_entry`, and use `rows:`")
    for node in (*computed.values(), *analysed):
        joined = [time for time, pair in pairs.items() if pair & upstream(computed, names(node))]
        if len(joined) > 1:
            cause = f"`predictive` cannot join `{joined[0]}` and `{joined[1]}`, since it censors each apart"
            raise mistake(cause, "list the composite time under `events`, and give that the likelihood")


def check_no_closing_stop(rules: Sequence[Rule], looks: Sequence[Stage]) -> None:
    """Refuse to predict on those so far a decision that asks whether a stop closed enrolment."""
    closing = {stop.name for look in looks for stop in look.stops if stop.then == "follow_up"}
    for name in sorted(closing & names(*(rule.logic for rule in rules))):
        cause = f"`predictive({rules[-1].name}, n=count())` cannot tell whether `{name}` would hold"
        raise mistake(cause, f"predict a decision of its own, as `{rules[-1].name}` is after that stop")


def check_follow_up(plan: ScenarioPlan, outcomes: Mapping[str, Likelihood]) -> None:
    """Future censoring is drawn from that seen so far, so it must not depend on the order of entry."""
    for name, likelihood in outcomes.items():
        sources = upstream(plan.study.lines, names(likelihood.event) | {name})
        if likelihood.event and "row" in sources:
            cause = (
                f"`predictive` cannot tell how long future participants are followed: `{name}` depends "
                "on `row`"
            )
            raise mistake(cause, "give the trial a clock with `timing:`, or everyone the same follow-up")


def check_copied(
    plan: ScenarioPlan, copied: Sequence[str], from_outcomes: Set[str], allocations: Set[str]
) -> None:
    """A copy of an earlier participant will not do for a value that is pending, or that follows from a
    drawn outcome or from the state.
    """
    study, clock = plan.study, plan.resolved.clock
    unallocated = {name: line for name, line in study.lines.items() if name not in allocations}
    for name in copied:
        if clock and name in clock.shapes:
            cause = f"`predictive` needs `{name}`, which can be pending, but no likelihood draws it"
            raise mistake(cause, SECOND_MODEL)
        if name in from_outcomes:
            cause = (
                f"`predictive` cannot compute `{name}` from the outcomes that it draws: that needs a "
                "summary, a drawn parameter or a column which the data lack"
            )
            raise mistake(cause, f"compute it from the data's columns and fixed values, or {SECOND_MODEL}")
        if name in downstream(unallocated, study.state):
            cause = f"`predictive` cannot tell how the state changes `{name}` in those still to come"
            raise mistake(cause, f"let its draw read only the state, or {SECOND_MODEL}")


def check_blanks_by_state(plan: ScenarioPlan, conditions: Mapping[str, Node], matched: Set[str]) -> None:
    """Nor will an earlier participant's blank do if the state changes it, unless by a `matched` column."""
    lines = {name: line for name, line in plan.study.lines.items() if name not in matched}
    for name, condition in conditions.items():
        if not upstream(lines, names(condition)).isdisjoint(plan.study.state):
            cause = f"`predictive` cannot tell how the state changes the blanks of `{name}` in those to come"
            raise mistake(cause, "let them depend on the arm, or on `row`")


def check_set_by_entry(plan: ScenarioPlan, copied: Sequence[str], needed: Set[str]) -> None:
    """Nor will a copy do for a value that the order of entry settles, such as the arm of a cluster.

    Copies would put both arms in each cluster to come, and so overstate what the trial will learn. A
    value with some noise of its own is a covariate, even if it drifts.
    """
    lines, clock = plan.study.lines, plan.resolved.clock
    entries = {"row", *([clock.entry] if clock else [])}
    computed = {name: line for name, line in without_draws(lines).items() if name not in entries}
    noise = {*lines, *plan.resolved.columns} - needed - entries
    for name in copied:
        sources = upstream(computed, names(lines.get(name))) - computed.keys()
        if sources.isdisjoint(entries):
            continue
        if calls(lines[name], "allocate") and not is_call(lines[name], "allocate"):
            cause = f"`predictive` cannot allocate `{name}`, which changes with the order of entry"
            raise mistake(cause, "give each allocate(...) a line of its own, and choose with where(...)")
        if name in computed and sources.isdisjoint(noise):
            cause = (
                f"`predictive` cannot tell `{name}` of those still to come: it follows from the order of "
                "entry, and from a drawn parameter or a summary"
            )
            raise mistake(cause, "compute it with fixed values alone, as in `arm: clinic % 2`")


def changes_on_a_date(plan: ScenarioPlan, name: str) -> bool:
    """Return whether a column depends on a step in the time of entry, such as `entry > 6`."""
    clock = plan.resolved.clock
    if clock is None:
        return False
    lines = {column: line for column, line in plan.study.lines.items() if column != clock.entry}
    steps = [
        step for column in upstream(lines, [name]) & lines.keys() for step in calls(lines[column], *STEPS)
    ]
    return clock.entry in upstream(lines, names(*steps))


def refuse_changing_category(name: str, so_far: Array, cause: str) -> None:
    """Refuse to copy a column of categories that those to come draw with other chances. It may be an arm."""
    if so_far.dtype == object or not np.nan_to_num(so_far % 1).any():
        raise mistake(
            f"`predictive` would copy `{name}` from those enrolled, but its chances change with `{cause}`",
            "if it is an arm, hold its chances in `state` and change them by an `update` at a look; if it is "
            "a covariate, give it a likelihood, in the model or under `predict_with:`",
        )


def refuse_early_switch(name: str, so_far: Array, planned: Array) -> None:
    """Refuse a file that is past a switch such as `trial: row >= 200`, where the plan has yet to reach it."""
    if (planned[len(so_far) :] != planned[-1]).any() and (so_far == planned[-1]).any():
        before, in_file = np.count_nonzero(planned != planned[-1]), np.count_nonzero(so_far != planned[-1])
        cause = f"the study has {before:,} rows before `{name}` changes, but the file has {in_file:,}"
        raise mistake(cause, "correct its line and `n`, or `predictive` would invent the others")
