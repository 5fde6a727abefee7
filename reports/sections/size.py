"""How large the trials are, how long they take, and the study's own outputs."""

from collections.abc import Iterator

from ...diagnostics.measures import TABLE
from ..document import Block, only_if, table, whole
from ..figures.curves import across_grid
from ..figures.timeline import distribution
from ..grouping import grouped
from ..printed import shown
from ..rows import stem
from ..tables import measures_table, notes
from ..view import View
from ..words import capital
from .comparisons import comparisons


def size(view: View) -> Iterator[Block]:
    """Tabulate and draw the size and the duration of the trials, and compare the designs in them."""
    unit = only_if(view.schedules.time_unit, f" ({view.schedules.time_unit})")
    wording = {
        "sample_size": ("sample-size", "Participants at the trial's end.", "Participants"),
        "duration": ("duration", f"Time at which the trial ends{unit}.", f"Duration{unit}"),
    }
    has_followers = not all(map(view.schedules.leads, view.analyses))
    note = only_if(has_followers, " An analysis that follows another has that one's figures.")
    for quantity in view.trial_measures:
        key, caption, axis = wording[quantity]
        yield from measures_table(view, key, caption, [quantity], _headings(), note)
        yield from distribution(view, key, quantity, axis)
        yield from comparisons(view, key, [quantity], {"mean": f"Mean {quantity.replace('_', ' ')}"})
    if view.schedules.size_varies:
        yield from _ends_not_reached(view)


def outputs(view: View) -> Iterator[Block]:
    """Tabulate each output. One that is a vector, such as the size of each arm, is also drawn."""
    for number, (name, elements) in enumerate(grouped(view.outputs, stem).items(), 1):
        key, caption = f"output-{number}", f"The output “{name}”, where each trial ends."
        note = " The mean of an output that is 0 or 1 is the share of trials in which it is 1."
        yield from measures_table(view, key, caption, elements, _headings(), note, "Element")
        if len(elements) > 1:
            means = [row for element in elements for row in view.find(element, "mean")]
            yield from across_grid(view, f"{key}-figure", f"Mean of “{name}”", means, "Mean", False)
        yield from comparisons(view, key, elements, {"mean": f"Mean of “{name}”"}, "Element")


def _headings() -> dict[str, str]:
    return {name: capital(measure.words) for name, measure in TABLE["distribution"].items()}


def _ends_not_reached(view: View) -> Iterator[Block]:
    """Tabulate how often the planned end was never reached. A rate of 0 is worth showing too."""
    rows = [row for row in view.find("end_not_reached", "rate") if view.schedules.leads(row.analysis)]
    records = (
        view.grid.where(*row.key) | {"Rate": shown(row), "Replicates used": whole(row.used)} for row in rows
    )
    caption = "Share of trials that ran out of participants and follow-up before their planned end."
    note = notes(rows) + " Such a trial is analysed once nothing is pending, and counts in every figure."
    yield from table("end-not-reached", caption, records, note)
