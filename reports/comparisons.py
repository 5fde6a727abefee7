"""Differences between analyses, and the study's contrasts and averages over scenarios{subject}."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from calibrant.diagnostics.contrasts import Group, combination_weights
from calibrant.reports.curves import grouped
from calibrant.reports.document import Block, Ref, Rich, Value, known, simulated, table, whole
from calibrant.reports.numbers import plain
from calibrant.reports.tables import MCSE_NOTE, UNRELIABLE_NOTE
from calibrant.reports.view import UNRELIABLE, Columns, View, is_unreliable
from calibrant.reports.words import capital

MOST_WEIGHTS_IN_WORDS = 8


def comparisons(
    view: View, key: str, quantities: Sequence[str], headings: Mapping[str, str], what: str = "Estimand"
) -> Iterator[Block]:
    """A table for each `combine` entry, and one of each analysis minus the first."""
    frame = view.results.contrasts
    frame = frame[
        frame["quantity"].isin(quantities) & frame["measure"].isin(headings) & (frame["subset"] == "all")
    ]
    frame = frame.dropna(subset="value")
    named = {what: True} if len(quantities) > 1 else {}
    subject = f", for “{quantities[0]}”" if len(quantities) == 1 and "mean" not in headings else ""
    for number, (name, groups) in enumerate(
        grouped(combination_weights(view.results), lambda x: x.name).items(), 1
    ):
        its, by = frame[(frame["name"] == name) & (frame["scenario"] == "")], list(groups[0].by)
        levels = list(zip(*(its[each] for each in by), strict=True)) or [()] * len(its)
        rows = grouped(zip(levels, _rows(its), strict=True), lambda x: (x[1].quantity, x[0], x[1].analysis))
        average = groups[0].kind == "average"
        records = [
            dict.fromkeys(named, quantity)
            | view.spelt(dict(zip(by, level, strict=True)))
            | {"Analysis": analysis * (len(view.analyses) > 1)}
            | _figures([row for _, row in found], headings, in_errors=not average)
            for (quantity, level, analysis), found in sorted(
                rows.items(), key=lambda x: quantities.index(x[0][0])
            )
        ]
        if records:
            words, weights = _weights(view, f"{key}-weights-{number}", groups)
            title = (
                f"{'Weighted average' if average else 'Contrast'} “{name.replace('_', ' ')}” over scenarios. "
            )
            caveat = " It is not conditional on any one scenario, and may describe none of them." * average
            yield from table(
                f"{key}-combined-{number}", [title, words, caveat], records, _note(_rows(its), average)
            )
            yield from weights
    firsts = dict(reversed(view.cells.keys()))
    varies = len(set(firsts.values())) > 1
    between = _rows(frame[frame["scenario"] != ""])
    differences = grouped(between, lambda row: (row.quantity, row.scenario, row.analysis))
    records = [
        dict.fromkeys(named, quantity)
        | view.where(scenario, analysis)
        | {"Minus": firsts[scenario] * varies}
        | _figures(found, headings, True)
        for (quantity, scenario, analysis), found in sorted(
            differences.items(), key=lambda x: quantities.index(x[0][0])
        )
    ]
    reference = "the first" if varies else f"“{view.analyses[0]}”"
    caption = f"Each analysis minus {reference}, on the same data sets{subject}."
    yield from table(f"{key}-differences", caption, records, _note(between, False))


def _rows(frame: Any) -> list[Any]:
    columns = ["scenario", "analysis", "quantity", "measure", "value", "mcse", "used", "z", "paired", "note"]
    return list(frame[columns].itertuples())


def _figures(rows: Sequence[Any], headings: Mapping[str, str], in_errors: bool) -> Columns:
    by_measure = {row.measure: row for row in rows}
    record: Columns = {}
    for name, heading in headings.items():
        row = by_measure.get(name)
        record[heading + " difference" * in_errors] = (
            simulated(row.value, row.mcse, UNRELIABLE * is_unreliable(row)) if row else ""
        )
        if in_errors:
            z = row.z if row else math.nan
            record[f"{heading}: in MCSEs"] = Value(
                plain(z) if math.isnan(z) else f"{z:z.1f}".replace("-", "−"), z
            )
    return record | {"Replicates used": whole(min(row.used for row in rows))}


def _note(rows: Sequence[Any], average: bool) -> str:
    paired = any(row.paired for row in rows)
    note = MCSE_NOTE + (" They are from paired replicates." if paired else " The scenarios are independent.")
    note += " A single difference within about 2 MCSEs of zero may be noise." * (not average)
    note += " Replicates used is the fewest behind any term." + UNRELIABLE_NOTE * any(
        map(is_unreliable, rows)
    )
    others = dict.fromkeys(row.note for row in rows if row.note and not is_unreliable(row))
    return note + "".join(f" {capital(each).replace('This group', 'One group')}." for each in others)


def _weights(view: View, key: str, groups: Sequence[Group]) -> tuple[Rich, list[Block]]:
    """The weights in words if they are few and the same in every group; otherwise in a table."""
    others = None if view.named else [name for name in view.varying if name not in groups[0].by]
    patterns = {
        tuple(
            f"{plain(weight)} for {view.setting(label, others) or 'its scenario'}"
            for label, weight in x.weights.items()
        )
        for x in groups
    }
    if len(patterns) == 1 and len(pattern := patterns.pop()) <= MOST_WEIGHTS_IN_WORDS:
        return f"The weights are {'; '.join(pattern)}.", []
    records = (
        view.where(label) | {"Weight": known(weight)} for x in groups for label, weight in x.weights.items()
    )
    caption = f"The weights of “{groups[0].name.replace('_', ' ')}”. Other scenarios have none."
    return ["The weights are in ", Ref(key), "."], [*table(key, caption, records)]
