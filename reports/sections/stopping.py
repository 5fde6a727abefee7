"""When trials stop: the share at each look, with that look's date and the number enrolled by then."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np

from ...diagnostics import montecarlo
from ...results.quantities import Quantity
from ..document import Block, Chart, Columns, Value, only_if, table, whole
from ..figures.curves import Point, draw_curves
from ..figures.timeline import timeline
from ..grouping import grouped
from ..printed import shown
from ..rows import AnalysisKey, Row
from ..schedule import END, TIME
from ..tables import notes
from ..view import View

MOST_STOPPING_PANELS = 12
MOST_LOOKS, POOLED_ROWS = 20, 10  # an analysis with more looks has them pooled into so many rows


class _RateAtLook(NamedTuple):
    """The share of trials that stop at `look`: by one `rule`, or in any way if that is None.

    If it is pooled over several looks, they run from `first` to `look`.
    """

    rule: str | None
    look: float
    row: Row
    first: float | None = None


def stopping(view: View) -> Iterator[Block]:
    """Tabulate and draw the share of trials that stop at each look. A follower has no stops of its own."""
    rates = []
    for label in view.quantities("rate"):
        quantity = Quantity.from_stored(label)
        event = str(quantity._replace(look=None))
        if quantity.look is not None and event in ("stopped", *view.rules):
            rule = None if event == "stopped" else event
            rows = [row for row in view.find(label, "rate") if _has_a_table(view, row.analysis)]
            rates += [_RateAtLook(rule, quantity.look, row) for row in rows]
    position = {key: number for number, key in enumerate(view.entries)}
    rates.sort(
        key=lambda rate: (
            position[rate.row.key],
            not view.schedules.is_look(rate.row.key, rate.look),
            rate.look,
        )
    )
    if not rates:
        return
    by_course = grouped(rates, lambda rate: rate.row.key)
    yield from _stopping_table(view, [rate for course in by_course.values() for rate in _pooled(course)])
    by_unit = grouped(rates, lambda rate: view.schedules.unit(rate.row.analysis))
    for number, (unit, alike) in enumerate(by_unit.items(), 1):
        yield from _stopping_chart(view, "stopping" + only_if(number > 1, f"-{number}"), unit, alike)
    yield from timeline(view)


def _has_a_table(view: View, analysis: str) -> bool:
    """Whether an analysis has looks of its own that can stop a trial, or that have dates."""
    schedules = view.schedules
    return schedules.leads(analysis) and (schedules.has_clock or bool(schedules.stops(analysis)))


def _pooled(rates: Sequence[_RateAtLook]) -> list[_RateAtLook]:
    """Pool the looks of one analysis in one scenario into runs, if they are too many to read."""
    *looks, end = dict.fromkeys(rate.look for rate in rates)
    if len(looks) <= MOST_LOOKS:
        return list(rates)
    pooled = []
    for run in batched(looks, math.ceil(len(looks) / POOLED_ROWS)):
        by_rule = grouped((rate for rate in rates if rate.look in run), lambda rate: rate.rule)
        first = run[0] if len(run) > 1 else None
        pooled += [
            _RateAtLook(rule, run[-1], _total([rate.row for rate in alike]), first)
            for rule, alike in by_rule.items()
        ]
    return pooled + [rate for rate in rates if rate.look == end]


def _total(rows: Sequence[Row]) -> Row:
    """Add the rates of events that exclude each other in the same trials. The sum is a binomial rate too."""
    trials = rows[0].used
    hits = round(sum(row.value for row in rows) * trials)
    total = montecarlo.assess(montecarlo.rate((np.arange(trials) < hits).astype(float)))
    exact = sum(row.exact for row in rows)
    return replace(rows[-1], value=total.value, mcse=total.mcse, low=total.low, high=total.high, exact=exact)


def _stopping_table(view: View, rates: Sequence[_RateAtLook]) -> Iterator[Block]:
    schedules = view.schedules
    analyses = dict.fromkeys(rate.row.analysis for rate in rates)
    follows_up = any(map(schedules.follows_up, analyses))
    units = {schedules.unit(analysis) for analysis in analyses}
    rules = dict.fromkeys(rate.rule for rate in rates if rate.rule)
    headings = {rule: f"“{rule}”" for rule in rules} | {None: "Stops here" if follows_up else "Ends here"}
    records = []
    for (key, look), at_look in grouped(rates, lambda rate: (rate.row.key, rate.look)).items():
        by_rule = {rate.rule: shown(rate.row) for rate in at_look}
        record = view.grid.where(*key) | _stage(view, at_look[0], len(units) == 1)
        record |= {heading: by_rule.get(rule, "") for rule, heading in headings.items()}
        record["Replicates used"] = whole(min(rate.row.used for rate in at_look))
        records.append(record | _milestones(view, key, look))
    note = notes([rate.row for rate in rates])
    note += " Each is a share of all trials, not of those still running; the last look is the end."
    if follows_up:
        note += " A trial whose enrolment is stopped counts as stopping at that look, and its decisions count"
        note += " at the end."
    if any(_milestones(view, rate.row.key, rate.look) for rate in rates):
        note += " Means at a look are over the trials that had it, and those at the end are over the trials"
        note += " that no rule stopped."
    if any(rate.first is not None for rate in rates):
        note += (
            " A row that pools several looks gives any means at the last of them; summary.csv has each look."
        )
    yield from table("stopping", "Share of trials that stop at each look, by rule.", records, note)


def _stage(view: View, rate: _RateAtLook, has_one_unit: bool) -> Columns:
    """Return the column that names a stage. Its heading says what is counted, if every analysis agrees."""
    schedules, key = view.schedules, rate.row.key
    name, unit = schedules.stage_name(key, rate.look), schedules.unit(key[1])
    heading = schedules.heading(unit) if has_one_unit else "Look"
    if name == END:
        return {heading: END}
    counts, _, at_the_end = name.partition(" ")
    if rate.first is not None:
        counts = f"{schedules.stage_name(key, rate.first)} to {counts}"
    words = f"{counts if has_one_unit else schedules.amount(counts, unit)} {at_the_end}".strip()
    return {heading: Value(words, rate.look) if has_one_unit and rate.first is None else words}


def _milestones(view: View, key: AnalysisKey, look: float) -> Columns:
    """Return the mean date of a stage and the mean number enrolled then, where they can vary."""
    schedules = view.schedules
    if not schedules.is_look(key, look):
        size, date = (view.get(key, name, "mean", "completed") for name in ("sample_size", "duration"))
        if not schedules.has_clock and schedules.ends_at_its_label(key[1]):
            return {}
    else:
        size, date = (
            view.get(key, str(Quantity(name, look=look)), "mean") for name in ("sample_size", "duration")
        )
    if not size.used:
        return {}
    date_heading = "Mean " + schedules.heading(TIME).replace("Time", "date", 1)
    return {date_heading: shown(date), "Mean enrolled": shown(size), "Trials that reach it": whole(size.used)}


def _stopping_chart(view: View, name: str, unit: str, rates: Sequence[_RateAtLook]) -> Iterator[Block]:
    """Draw a panel for each analysis in each scenario, or for an even sample of them.

    An end that does not fall at a known count is drawn one mean step after the last look.
    """
    rates = [rate for rate in rates if rate.rule]
    keys = list(dict.fromkeys(rate.row.key for rate in rates))
    drawn = keys[:: math.ceil(len(keys) / MOST_STOPPING_PANELS) or 1]
    rates = [rate for rate in rates if rate.row.key in drawn]
    at_the_end = [view.schedules.stage_name(rate.row.key, rate.look) == END for rate in rates]
    looks = sorted({rate.look for rate, is_end in zip(rates, at_the_end, strict=True) if not is_end})
    if not looks:
        return
    end = looks[-1] + (looks[-1] - looks[0]) / (len(looks) - 1) if len(looks) > 1 else 2 * looks[0]
    points = [
        Point(view.grid.title(rate.row.key), str(rate.rule), end if is_end else rate.look, rate.row)
        for rate, is_end in zip(rates, at_the_end, strict=True)
    ]
    rules = {point.series for point in points}
    caption = "Share of trials that stop at each look" + only_if(len(rules) == 1, f" for “{min(rules)}”")
    if len(drawn) < len(keys):
        caption += f", for {len(drawn)} of the {len(keys)} rows of results"
    caption += ". Bars are 95% Monte Carlo intervals"
    if any(rate.row.has_exact for rate in rates):
        caption += ", and solid lines join the exact values"
    names = {end: END} if any(at_the_end) else None
    draw = partial(draw_curves, points, view.schedules.heading(unit), "Share of trials", (), names)
    yield Chart(f"{name}-figure", f"{caption}.", draw)
