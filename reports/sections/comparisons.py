"""Differences between analyses, and the study's contrasts and averages over scenarios."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...results.contrasts import Group, analysis_pairs, combination_weights
from ..document import Block, Columns, Ref, Rich, Value, known, only_if, table, whole
from ..grid import level_columns
from ..grouping import grouped
from ..numbers import plain, signed
from ..printed import marked
from ..rows import ContrastRow
from ..tables import MCSE_NOTE, UNRELIABLE_NOTE
from ..view import View
from ..words import capital

MOST_WEIGHTS_IN_WORDS = 8


def comparisons(
    view: View, key: str, quantities: Sequence[str], headings: Mapping[str, str], what: str = "Estimand"
) -> Iterator[Block]:
    """Write a table for each `combine` entry, and one of each analysis minus the first.

    `headings` names the measures to compare, and `what` heads the column of quantities.
    """
    rows = [
        row
        for row in view.contrasts
        if row.quantity in quantities and row.measure in headings and not math.isnan(row.value)
    ]
    rows.sort(key=lambda row: quantities.index(row.quantity))
    compared = _Compared(quantities, headings, what)
    yield from _over_scenarios(view, key, compared, [row for row in rows if not row.scenario])
    yield from _between_analyses(view, key, compared, [row for row in rows if row.scenario])


class _Compared(NamedTuple):
    """The quantities and measures that a set of tables compares."""

    quantities: Sequence[str]
    headings: Mapping[str, str]
    quantity_heading: str

    def records(
        self, rows: Sequence[ContrastRow], place: Callable[[ContrastRow], Columns], is_difference: bool
    ) -> Iterator[Columns]:
        """Yield a table's rows, each with all the measures of one quantity in one `place`."""
        for line in grouped(rows, lambda row: (row.quantity, row.key, row.levels)).values():
            quantity: Columns = {self.quantity_heading: line[0].quantity} if len(self.quantities) > 1 else {}
            yield quantity | place(line[0]) | _figures(line, self.headings, is_difference)


def _over_scenarios(
    view: View, key: str, compared: _Compared, rows: Sequence[ContrastRow]
) -> Iterator[Block]:
    """Tabulate each of the study's contrasts and averages, with its weights."""

    def place(row: ContrastRow) -> Columns:
        return level_columns(dict(row.levels)) | view.grid.analysis_column(row.analysis)

    entries = grouped(combination_weights(view.results), lambda group: group.name)
    for number, (name, groups) in enumerate(entries.items(), 1):
        combined = [row for row in rows if row.name == name]
        if not combined:
            continue
        is_average = groups[0].kind == "average"
        words, weights = _weights(view, f"{key}-weights-{number}", groups)
        title = f"{'Weighted average' if is_average else 'Contrast'} “{name.replace('_', ' ')}”"
        caption = [title, " over scenarios. ", words]
        if is_average:
            caption.append(" It is not conditional on any one scenario, and may describe none of them.")
        records = compared.records(combined, place, is_difference=not is_average)
        yield from table(f"{key}-combined-{number}", caption, records, _note(combined, is_average))
        yield from weights


def _between_analyses(
    view: View, key: str, compared: _Compared, rows: Sequence[ContrastRow]
) -> Iterator[Block]:
    """Tabulate each analysis minus the first of its scenario."""
    pairs = analysis_pairs(view.results)
    references = {pairs[row.name].reference for row in rows}
    caption = f"Each analysis minus {'the first' if len(references) != 1 else f'“{min(references)}”'}"
    if all(row.paired for row in rows):
        caption += f", on the same {'participants' if view.schedules.size_varies else 'data sets'}"
    if len(compared.quantities) == 1 and "mean" not in compared.headings:
        caption += f", for “{compared.quantities[0]}”"

    def place(row: ContrastRow) -> Columns:
        return view.grid.where(*row.key) | {"Minus": only_if(len(references) > 1, pairs[row.name].reference)}

    records = compared.records(rows, place, is_difference=True)
    yield from table(f"{key}-differences", f"{caption}.", records, _note(rows, is_average=False))


def _figures(rows: Sequence[ContrastRow], headings: Mapping[str, str], is_difference: bool) -> Columns:
    """Return a column for each measure. A difference has a second, which gives it in MCSEs."""
    by_measure = {row.measure: row for row in rows}
    record: Columns = {}
    for name, heading in headings.items():
        row = by_measure.get(name)
        record[f"{heading} difference" if is_difference else heading] = marked(row) if row else ""
        if is_difference:
            z = row.z if row else math.nan
            record[f"{heading}: in MCSEs"] = Value(plain(z) if math.isnan(z) else signed(f"{z:z.1f}"), z)
    return record | {"Replicates used": whole(min(row.used for row in rows))}


def _note(rows: Sequence[ContrastRow], is_average: bool) -> str:
    """Say how the errors were found, and repeat any note that the rows carry."""
    note = MCSE_NOTE
    if any(row.paired for row in rows):
        note += " They are from paired replicates."
    elif not any(row.scenario for row in rows):
        note += " The scenarios are independent."
    if not is_average:
        note += " A single difference within about 2 MCSEs of zero may be noise."
    note += " Replicates used is the fewest behind any term."
    if any(row.is_unreliable for row in rows):
        note += UNRELIABLE_NOTE
    stored = dict.fromkeys(row.note for row in rows if row.note and not row.is_unreliable)
    # A stored note speaks of its own row, which a note below the table cannot point to.
    return note + "".join(f" {capital(words).replace('This group', 'One group')}." for words in stored)


def _weights(view: View, key: str, groups: Sequence[Group]) -> tuple[Rich, list[Block]]:
    """Give the weights in words if they are few and the same in every group, or else in a table."""
    others = None if view.grid.named else [name for name in view.grid.varying if name not in groups[0].by]
    patterns = {
        tuple(
            f"{plain(weight)} for {view.grid.setting(label, others) or 'its scenario'}"
            for label, weight in group.weights.items()
        )
        for group in groups
    }
    pattern, *differing = patterns
    if not differing and len(pattern) <= MOST_WEIGHTS_IN_WORDS:
        return f"The weights are {'; '.join(pattern)}.", []
    records = (
        view.grid.where(label) | {"Weight": known(weight)}
        for group in groups
        for label, weight in group.weights.items()
    )
    caption = f"The weights of “{groups[0].name.replace('_', ' ')}”. Other scenarios have none."
    return ["The weights are in ", Ref(key), "."], [*table(key, caption, records)]
