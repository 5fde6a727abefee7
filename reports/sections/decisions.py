"""Operating characteristics: how often each rule holds, when trials stop, and how large they are."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import compress

from ...diagnostics.measures import TABLE
from ...results.rows import stem
from ...results.stopping_notes import NOT_TAKEN
from ...study.language.expression import Name
from ...study.language.latex import condition
from ..document import Block, Chart, Math, Paragraph, Ref, section, table, whole
from ..figures.curves import Point, across_grid, draw_curves
from ..findings.readings import POWER, TYPE_I_ERROR, claim_of, reading
from ..tables import measures_table, notes
from ..view import Columns, Row, View, exact, grouped, shown
from ..words import capital
from .comparisons import comparisons

MOST_STOPPING_PANELS = 12


def operating_characteristics(view: View) -> Iterator[Block]:
    if not any(view.find(rule, "rate") for rule in view.rules):
        return
    rows = list(view.each(view.rules, "rate"))
    readings = [reading(view, row) for row in rows]
    claims = dict.fromkeys((stem(row.quantity), claim_of(view, row)) for row in compress(rows, readings))
    yield Paragraph(
        [
            Ref("rates"),
            " gives the share of simulated trials in which each rule held",
            ", at any look." if view.study.looks else ".",
            [[f" “{rule}” claims that ", Math(condition(claim)), "."] for rule, claim in claims if claim],
            " Such a rule's rate is a type I error in a scenario in which its claim is false, and power in "
            "one in which it is true." * any(readings),
        ]
    )
    records = (
        view.about(row, view.rules, "Rule")
        | {"Reading": words, "Rate": shown(row), "Exact rate": exact(row), "Replicates used": whole(row.used)}
        | view.trouble(row.cell)
        for row, words in zip(rows, readings, strict=True)
    )
    what = "each rule" if len(view.rules) > 1 else f"“{view.rules[0]}”"
    note = notes(rows) + " A rule on a failed fit is unknown, not false, and is left out of its rate."
    untaken = {
        stem(row.quantity): row.note.replace("`", "") for row in rows if row.note.startswith(NOT_TAKEN)
    }
    note += "".join(f" The decision “{rule}” is {words}." for rule, words in untaken.items())
    yield from table("rates", f"Rate of {what}.", records, note)
    for number, (rule, elements) in enumerate(grouped(view.rules, stem).items(), 1):
        found = [row for element in elements for row in view.find(element, "rate")]
        required = [
            x for x in view.study.require if (x.quantity, x.measure, x.subset) == (rule, "rate", "all")
        ]
        limits = sorted({x for each in required for x in (each.at_most, each.at_least) if x is not None})
        what = f"Rate of “{rule}”" + " (required limits are dashed)" * bool(limits)
        yield from across_grid(view, f"rates-{number}-figure", what, found, "Rate", False, limits)
        by_reading = grouped(found, partial(reading, view))
        if POWER in by_reading and len({row.scenario for row in by_reading.get(TYPE_I_ERROR, [])}) > 2:
            limits = sorted({each.at_most for each in required if each.at_most is not None})
            what = f"Type I error of “{rule}”" + " (required limits are dashed)" * bool(limits)
            nulls, key = by_reading[TYPE_I_ERROR], f"type-i-error-{number}-figure"
            yield from across_grid(view, key, what, nulls, capital(TYPE_I_ERROR), False, limits)
    if view.study.looks:
        yield from section("Stopping and sample size", _stopping(view))
    yield from section("Within subsets of the replicates", _subsets(view))
    yield from section(
        "Comparisons and averages", comparisons(view, "rates", view.rules, {"rate": "Rate"}, "Rule")
    )


def _stopping(view: View) -> Iterator[Block]:
    by_look = [name for name in view.quantities("rate") if name.partition("@")[0] in ("stopped", *view.rules)]
    rows = [row for name in by_look if "@" in name for row in view.find(name, "rate")]
    cells = grouped(sorted(rows, key=_participants), lambda row: row.cell)
    records, points = [], []
    drawn = [cell for cell in view.cells if cell in cells]
    drawn = drawn[:: -(-len(drawn) // MOST_STOPPING_PANELS) or 1]
    for cell in view.cells:
        for at, its in grouped(cells.get(cell, []), _participants).items():
            record: Columns = view.where(*cell) | {"Participants": whole(at)}
            for row in sorted(its, key=lambda row: row.quantity.startswith("stopped@")):
                rule = row.quantity.partition("@")[0]
                record["Ends here" if rule == "stopped" else f"“{rule}”"] = shown(row)
                points += [Point(view.title(cell), rule, at, row)] * (rule != "stopped" and cell in drawn)
            used = sorted({row.used for row in its})
            records.append(record | {"Replicates used": whole(used[0])})
    note = (
        notes(rows) + " Each is a share of all trials, not of those still running; the last look is the end."
    )
    order = ["Ends here", "Replicates used"]
    header = sorted(dict.fromkeys(key for each in records for key in each), key=lambda key: key in order)
    aligned = ({key: each.get(key, "") for key in header} for each in records)
    yield from table("stopping", "Share of trials that end at each look, by rule.", aligned, note)
    if points:
        some = f", for {len(drawn)} of the {len(cells)} rows of results" * (len(drawn) < len(cells))
        caption = f"Share of trials that end at each look{some}. Bars are 95% Monte Carlo intervals"
        caption += (
            ", and solid lines join the exact values." if any(math.isfinite(x.exact) for x in rows) else "."
        )
        yield Chart(
            "stopping-figure", caption, partial(draw_curves, points, "Participants", "Share of trials")
        )
    headings = {name: capital(each.words) for name, each in TABLE["distribution"].items()}
    yield from measures_table(
        view, "sample-size", "Participants at the trial's end.", ["sample_size"], headings
    )
    yield from comparisons(view, "sample-size", ["sample_size"], {"mean": "Mean sample size"})


def _subsets(view: View) -> Iterator[Block]:
    rows = [
        row
        for name, node in view.study.subsets.items()
        for row in view.each([rule for rule in view.rules if Name(rule) != node], "rate", name)
        if row.used
    ]
    records = (
        {"Subset": row.subset, "Rule": row.quantity}
        | view.where(*row.cell)
        | {"Rate": shown(row), "Replicates used": whole(row.used)}
        for row in rows
    )
    yield from table(
        "rates-subsets", "Rate of each rule among the replicates of each subset.", records, notes(rows)
    )


def _participants(row: Row) -> int:
    return int(row.quantity.partition("@")[2])
