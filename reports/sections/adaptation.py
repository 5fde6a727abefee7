"""What the updates do to a trial: who goes to which arm over time, and what is dropped or picked."""

from collections.abc import Iterator, Sequence
from functools import partial

from ...results.quantities import Quantity
from ...results.records import MeanByStage
from ..document import Block, Chart, Columns, table, whole
from ..figures.stages import draw_means
from ..grouping import grouped
from ..printed import shown
from ..rows import Row
from ..tables import notes
from ..view import View
from ..words import adapted_name

MOST_PANELS = 24  # six rows of four
MOST_SCENARIO_COLUMNS = 4  # with more scenarios, each has rows of its own


def adaptation(view: View) -> Iterator[Block]:
    """Tabulate the arms and the state at the end, and draw them from look to look."""
    caption = "Mean number of participants, at the trial's end, in each arm or group that the state assigns."
    yield from _at_the_end(view, "arms", caption, "Arm", _rows(view, "arm_size", "mean"))
    yield from _charts(
        view, "allocation", [record for record in view.tables.adaptation if record.kind == "share"]
    )

    rates = _rows(view, "state", "rate")
    caption = "Selection and dropping: the share of trials that end in each state."
    yield from _at_the_end(view, "state-rates", caption, "State at the end", rates)
    flags = {row.decoded.term for row in rates}
    of_flags = [
        record for record in view.tables.adaptation if record.kind == "state" and _part(record) in flags
    ]
    yield from _charts(view, "state", of_flags)

    caption = "Mean of the other parts of the state at the trial's end."
    positions = {str(term).partition("=")[0] for term in flags}  # a position's mean says nothing
    means = [row for row in _rows(view, "state", "mean") if row.decoded.term not in positions]
    yield from _at_the_end(view, "state-means", caption, "State", means)


def _rows(view: View, name: str, measure: str) -> list[Row]:
    """Return the figures of the arms under each design as written, or of the state under those that adapt."""
    quantities = {label: Quantity.from_stored(label) for label in view.quantities(measure)}
    labels = [label for label, quantity in quantities.items() if quantity.name == name and quantity.term]
    schedules = view.schedules
    analyses = [
        analysis
        for analysis in view.analyses
        if schedules.leads(analysis) and not schedules.spec(analysis).variant_of
        if name == "arm_size" or schedules.adapts(analysis)
    ]
    return [row for label in labels for row in view.find(label, measure) if row.analysis in analyses]


def _at_the_end(view: View, key: str, caption: str, heading: str, rows: Sequence[Row]) -> Iterator[Block]:
    """Tabulate figures with a column for each of a few scenarios, or with rows for each of many."""
    is_wide = 1 < len(view.scenarios) <= MOST_SCENARIO_COLUMNS
    in_order = sorted(rows, key=lambda row: view.analyses.index(row.analysis))
    by_line = grouped(in_order, lambda row: (row.analysis, row.quantity, "" if is_wide else row.scenario))
    records, used = [], "Fewest replicates used" if is_wide else "Replicates used"
    for line in by_line.values():
        first = line[0]
        name: Columns = {heading: adapted_name(first.decoded, first.measure)}
        if is_wide:
            record = view.grid.analysis_column(first.analysis) | name
            record |= {(view.grid.setting(row.scenario),): shown(row) for row in line}
        else:
            record = name | view.grid.where(*first.key) | {first.measure.capitalize(): shown(first)}
        records.append(record | {used: whole(min(row.used for row in line))})
    yield from table(key, caption, records, notes(rows))


def _part(record: MeanByStage) -> str:
    """Name a part of the state, such as `open[1]`."""
    return str(Quantity(record.name, record.element))


def _charts(view: View, key: str, records: Sequence[MeanByStage]) -> Iterator[Chart]:
    """Draw each allocation or flag of the state under each analysis, with a panel for each element."""
    records = [record for record in records if any(record.used) and (record.element or 0) < MOST_PANELS]
    by_chart = grouped(records, lambda record: (record.analysis or "", record.name))
    for number, ((analysis, name), alike) in enumerate(by_chart.items(), 1):
        where = view.grid.under(analysis) + view.grid.among({record.scenario for record in alike})
        if alike[0].kind == "share":
            y, titles = "Share of new participants", [f"{name} = {record.element}" for record in alike]
            caption = (
                f"Allocation of “{name}” over time{where}: each level's mean share of those who "
                "entered since the stage before, among the trials in which anyone did."
            )
        else:
            y, titles = "Share of trials", [f"{_part(record)} = 1" for record in alike]
            caption = (
                f"The state “{name}” after each look{where}. A trial that has stopped keeps its last state."
            )
        caption += (
            f" It is drawn from the first {min(record.trials for record in alike):,} trials, without "
            "any whose fit failed at a look. Bands are 95% Monte Carlo intervals."
        )
        yield Chart(f"{key}-{number}-figure", caption, partial(draw_means, view, alike, titles, y))
