"""Operating characteristics: how often each rule holds, when trials stop, and how large they are."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress

from ...results.notes import Note, notes_in
from ...study.language.expression import Call, Name, Number, is_call
from ...study.language.latex import condition
from ..document import Block, Math, Paragraph, Ref, Rich, only_if, section, table, whole
from ..figures.curves import across_grid
from ..findings.readings import POWER, TYPE_I_ERROR, claim_of, reading
from ..grouping import grouped
from ..printed import exact, shown
from ..rows import (
    stem,
)
from ..tables import notes, trouble_columns
from ..view import View
from ..words import capital
from .adaptation import adaptation
from .comparisons import comparisons
from .size import outputs, size
from .stopping import stopping


def operating_characteristics(view: View) -> Iterator[Block]:
    """Write the part on the rules, and on the course that the trials take."""
    has_rates = any(view.find(rule, "rate") for rule in view.rules)
    if has_rates:
        yield from _rates(view)
        for number, (rule, elements) in enumerate(grouped(view.rules, stem).items(), 1):
            yield from _rate_charts(view, number, rule, elements)
    yield from section("Stopping by look", stopping(view))
    yield from section("Size and duration" if view.schedules.has_clock else "Sample size", size(view))
    yield from section("Adaptation", adaptation(view))
    yield from section("Outputs", outputs(view))
    yield from section("Within subsets of the replicates", _subsets(view))
    yield from section(
        "Comparisons and averages", comparisons(view, "rates", view.rules, {"rate": "Rate"}, "Rule")
    )


def _in_words(claim: Call) -> Rich:
    """State a claim on an estimand as mathematics, and one on a log-rank statistic by what it means."""
    if not is_call(claim.args[0], "logrank"):
        return Math(condition(claim))
    group = claim.args[0].args[2]
    which = Call("==", (group, Number(1))) if isinstance(group, Name) else group
    return [f"events come {'later' if claim.function == '<' else 'sooner'} where ", Math(condition(which))]


def _rates(view: View) -> Iterator[Block]:
    """Tabulate each rule's rate, and say where it is a type I error and where power."""
    rows = list(view.rows_of(view.rules, "rate"))
    readings = [reading(view, row) for row in rows]
    claims = dict.fromkeys((stem(row.quantity), claim_of(view, row)) for row in compress(rows, readings))
    words: list[Rich] = [Ref("rates"), " gives the share of simulated trials in which each rule held"]
    words.append(", at any look." if view.schedules.has_looks else ".")
    words += [[f" “{rule}” claims that ", _in_words(claim), "."] for rule, claim in claims if claim]
    if any(readings):
        words.append(
            " Such a rule's rate is a type I error in a scenario in which its claim is false, and power in "
            "one in which it is true."
        )
    if any(view.schedules.spec(analysis).variant_of for analysis in view.analyses):
        words.append(
            " A non-binding rule may be overruled in a real trial, so an error rate is controlled only if it "
            "also is in the analysis that ignores that rule."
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
