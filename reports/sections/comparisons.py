"""Differences between analyses, and the study's contrasts and averages over scenarios."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from ...results.contrasts import Group, combination_weights
from ..document import Block, Ref, Rich, Value, known, simulated, table, whole
from ..numbers import plain
from ..tables import MCSE_NOTE, UNRELIABLE_NOTE
from ..view import UNRELIABLE, Columns, View, grouped, is_unreliable
from ..words import capital

MOST_WEIGHTS_IN_WORDS = 8


def comparisons(
    view: View, key: str, quantities: Sequence[str], headings: Mapping[str, str], what: str = "Estimand"
) -> Iterator[Block]:
    """A table for each `combine` entry, and one of each analysis minus the first."""
    rows = [
        row
        for row in view.contrasts
        if row.quantity in quantities and row.measure in headings and not math.isnan(row.value)
    ]
    rows.sort(key=lambda row: quantities.index(row.quantity))

    def records(its: Sequence[Any], place: Callable[[Any], Columns], in_errors: bool) -> Iterator[Columns]:
        for alike in grouped(
            its, lambda row: (row.quantity, row.scenario, row.levels, row.analysis)
        ).values():
            named: Columns = {what: alike[0].quantity} if len(quantities) > 1 else {}
            yield named | place(alike[0]) | _figures(alike, headings, in_errors)

    entries = grouped(combination_weights(view.results), lambda group: group.name)
    for number, (name, groups) in enumerate(entries.items(), 1):
        if its := [row for row in rows if row.name == name and not row.scenario]:
            average = groups[0].kind == "average"
            words, weights = _weights(view, f"{key}-weights-{number}", groups)
            title = f"{'Weighted average' if average else 'Contrast'} “{name.replace('_', ' ')}”"
            caveat = " It is not conditional on any one scenario, and may describe none of them." * average
            about = [title, " over scenarios. ", words, caveat]
            found = records(its, partial(_group, view), not average)
            yield from table(f"{key}-combined-{number}", about, found, _note(its, average))
            yield from weights

    between = [row for row in rows if row.scenario]
    firsts = {_first(row) for row in between}
    caption = f"Each analysis minus {'the first' if len(firsts) != 1 else f'“{min(firsts)}”'}"
    caption += ", on the same data sets" * all(row.paired for row in between)
    caption += f", for “{quantities[0]}”." if len(quantities) == 1 and "mean" not in headings else "."

    def place(row: Any) -> Columns:
        return view.where(row.scenario, row.analysis) | {"Minus": _first(row) * (len(firsts) > 1)}

    yield from table(f"{key}-differences", caption, records(between, place, True), _note(between, False))


def _group(view: View, row: Any) -> Columns:
    return view.spelt(dict(row.levels)) | {"Analysis": row.analysis * (len(view.analyses) > 1)}


def _first(row: Any) -> str:
    """The analysis that is subtracted."""
    return str(row.name).removeprefix(f"{row.analysis} - ")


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
    note = MCSE_NOTE + " They are from paired replicates." * paired
    note += " The scenarios are independent." * (not paired and not any(row.scenario for row in rows))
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
