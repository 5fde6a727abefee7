"""Operating characteristics: how often each rule holds, when trials stop, and how large they are."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

from ...diagnostics.measures import TABLE
from ...results.notes import Note, notes_in
from ...results.quantities import Quantity
from ...study.language.expression import Name
from ...study.language.latex import condition
from ..document import Block, Chart, Math, Paragraph, Ref, Rich, only_if, section, table, whole
from ..figures.curves import Point, across_grid, draw_curves
from ..findings.readings import POWER, TYPE_I_ERROR, claim_of, reading
from ..grouping import grouped
from ..printed import exact, shown
from ..rows import (
    Row,
    stem,
)
from ..tables import measures_table, notes, trouble_columns
from ..view import View
from ..words import capital
from .comparisons import comparisons

MOST_STOPPING_PANELS = 12


def operating_characteristics(view: View) -> Iterator[Block]:
    """Write the part on the rules, if any has a rate."""
    if not any(view.find(rule, "rate") for rule in view.rules):
        return
    yield from _rates(view)
    for number, (rule, elements) in enumerate(grouped(view.rules, stem).items(), 1):
        yield from _rate_charts(view, number, rule, elements)
    if view.study.looks:
        yield from section("Stopping and sample size", [*_stopping(view), *_sample_size(view)])
    yield from section("Within subsets of the replicates", _subsets(view))
    yield from section(
        "Comparisons and averages", comparisons(view, "rates", view.rules, {"rate": "Rate"}, "Rule")
    )


def _rates(view: View) -> Iterator[Block]:
    """Tabulate each rule's rate, and say where it is a type I error and where power."""
    rows = list(view.rows_of(view.rules, "rate"))
    readings = [reading(view, row) for row in rows]
    claims = dict.fromkeys((stem(row.quantity), claim_of(view, row)) for row in compress(rows, readings))
    words: list[Rich] = [Ref("rates"), " gives the share of simulated trials in which each rule held"]
    words.append(", at any look." if view.study.looks else ".")
    words += [[f" “{rule}” claims that ", Math(condition(claim)), "."] for rule, claim in claims if claim]
    if any(readings):
        words.append(
            " Such a rule's rate is a type I error in a scenario in which its claim is false, and power in "
            "one in which it is true."
        )
    yield Paragraph(words)
    records = (
        view.grid.about(row, view.rules, "Rule")
        | {"Reading": name, "Rate": shown(row), "Exact rate": exact(row), "Replicates used": whole(row.used)}
        | trouble_columns(view, row.key)
        for row, name in zip(rows, readings, strict=True)
    )
    what = "each rule" if len(view.rules) > 1 else f"“{view.rules[0]}”"
    note = notes(rows) + " A rule on a failed fit is unknown, not false, and is left out of its rate."
    untaken = {stem(row.quantity): row.note for row in rows if Note.NOT_TAKEN in notes_in(row.note)}
    note += "".join(f" The decision “{rule}” is {why.replace('`', '')}." for rule, why in untaken.items())
    yield from table("rates", f"Rate of {what}.", records, note)


def _rate_charts(view: View, number: int, rule: str, elements: Sequence[str]) -> Iterator[Block]:
    """Draw a rule's rate. Beside power a type I error is too small to read, so it may get its own chart."""
    rows = [row for element in elements for row in view.find(element, "rate")]
    required = [
        entry
        for entry in view.study.require
        if (entry.quantity, entry.measure, entry.subset) == (rule, "rate", "all")
    ]
    upper = {entry.at_most for entry in required if entry.at_most is not None}
    lower = {entry.at_least for entry in required if entry.at_least is not None}
    dashed = " (required limits are dashed)"
    what = f"Rate of “{rule}”" + only_if(upper | lower, dashed)
    yield from across_grid(view, f"rates-{number}-figure", what, rows, "Rate", False, sorted(upper | lower))
    by_reading = grouped(rows, partial(reading, view))
    nulls = by_reading.get(TYPE_I_ERROR, [])
    if POWER in by_reading and len({row.scenario for row in nulls}) > 2:
        key, what = f"type-i-error-{number}-figure", f"Type I error of “{rule}”" + only_if(upper, dashed)
        yield from across_grid(view, key, what, nulls, capital(TYPE_I_ERROR), False, sorted(upper))


class _RateAtLook(NamedTuple):
    """The share of trials that end at `look`: by one `rule`, or in any way if that is None."""

    rule: str | None
    look: float
    row: Row


def _stopping(view: View) -> Iterator[Block]:
    """Tabulate and draw the share of trials that end at each look."""
    rates = []
    for label in view.quantities("rate"):
        quantity = Quantity.from_stored(label)
        event = str(quantity._replace(look=None))
        if quantity.look is not None and event in ("stopped", *view.rules):
            rule = None if event == "stopped" else event
            rates += [_RateAtLook(rule, quantity.look, row) for row in view.find(label, "rate")]
    position = {key: number for number, key in enumerate(view.entries)}
    rates.sort(key=lambda rate: (position[rate.row.key], rate.look))
    yield from _stopping_table(view, rates)
    yield from _stopping_chart(view, rates)


def _stopping_table(view: View, rates: Sequence[_RateAtLook]) -> Iterator[Block]:
    rules = dict.fromkeys(rate.rule for rate in rates if rate.rule)
    headings = {rule: f"“{rule}”" for rule in rules} | {None: "Ends here"}
    records = []
    for (key, look), at_look in grouped(rates, lambda rate: (rate.row.key, rate.look)).items():
        by_rule = {rate.rule: shown(rate.row) for rate in at_look}
        record = view.grid.where(*key) | {"Participants": whole(look)}
        record |= {heading: by_rule.get(rule, "") for rule, heading in headings.items()}
        records.append(record | {"Replicates used": whole(min(rate.row.used for rate in at_look))})
    note = notes([rate.row for rate in rates])
    note += " Each is a share of all trials, not of those still running; the last look is the end."
    yield from table("stopping", "Share of trials that end at each look, by rule.", records, note)


def _stopping_chart(view: View, rates: Sequence[_RateAtLook]) -> Iterator[Block]:
    """Draw a panel for each analysis in each scenario, or for an even sample of them."""
    keys = list(dict.fromkeys(rate.row.key for rate in rates))
    drawn = keys[:: math.ceil(len(keys) / MOST_STOPPING_PANELS) or 1]
    points = [
        Point(view.grid.title(row.key), rule, look, row)
        for rule, look, row in rates
        if rule and row.key in drawn
    ]
    if not points:
        return
    caption = "Share of trials that end at each look"
    if len(drawn) < len(keys):
        caption += f", for {len(drawn)} of the {len(keys)} rows of results"
    caption += ". Bars are 95% Monte Carlo intervals"
    if any(rate.row.has_exact for rate in rates):
        caption += ", and solid lines join the exact values"
    yield Chart(
        "stopping-figure", f"{caption}.", partial(draw_curves, points, "Participants", "Share of trials")
    )


def _sample_size(view: View) -> Iterator[Block]:
    """Tabulate the distribution of the number of participants at the trial's end."""
    headings = {name: capital(measure.words) for name, measure in TABLE["distribution"].items()}
    yield from measures_table(
        view, "sample-size", "Participants at the trial's end.", ["sample_size"], headings
    )
    yield from comparisons(view, "sample-size", ["sample_size"], {"mean": "Mean sample size"})


def _subsets(view: View) -> Iterator[Block]:
    """Tabulate the rates within the study's subsets, except that of the rule which defines one."""
    rows = [
        row
        for name, node in view.study.subsets.items()
        for row in view.rows_of([rule for rule in view.rules if Name(rule) != node], "rate", name)
        if row.used
    ]
    records = (
        {"Subset": row.subset, "Rule": row.quantity}
        | view.grid.where(*row.key)
        | {"Rate": shown(row), "Replicates used": whole(row.used)}
        for row in rows
    )
    yield from table(
        "rates-subsets", "Rate of each rule among the replicates of each subset.", records, notes(rows)
    )
