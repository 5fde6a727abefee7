"""What the first page says of the rules' rates and of the sample size."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..document import Rich, Strong
from ..grouping import grouped
from ..numbers import plain
from ..printed import stated
from ..rows import Row
from ..view import View
from .noise import beyond_noise
from .phrases import by_subject, located, lowest_and_highest, see
from .readings import POWER, TYPE_I_ERROR, reading

# The title of a finding, its subject, and the table that it refers to.
_OF_THE_TRIAL = {
    "sample_size": ("Sample size. ", "number of participants", "sample-size"),
    "duration": ("Duration. ", "duration", "duration"),
}


def rates(view: View) -> Iterator[Rich]:
    """Give each rule's type I error, its power, and its rate where it can be called neither."""
    every_rate = [row for rule in view.rules for row in view.find(rule, "rate")]
    for opening, rows in by_subject(view, "Rule “{}”", every_rate):
        by_reading = grouped(rows, lambda row: reading(view, row))
        names = {TYPE_I_ERROR: TYPE_I_ERROR, POWER: POWER}
        names[""] = "rate elsewhere" if len(by_reading) > 1 else "rate"
        sentences = [
            _range_of(view, name, by_reading[kind], rows)
            for kind, name in names.items()
            if kind in by_reading
        ]
        yield [opening, " ".join(sentences), see("rates")]


def errors_beyond_the_requirements(view: View) -> Iterator[Rich]:
    """Give the highest type I error that clearly exceeds its limit in a scenario that no requirement covers.

    A limit that is met with no drift would otherwise stand alone above an error that drift multiplies.
    """
    limited = [
        row
        for row in view.requirements
        if (row.measure, row.subset) == ("rate", "all") and row.at_most < 1
        if reading(view, row) == TYPE_I_ERROR
    ]
    covered = {(row.quantity, row.key) for row in limited}
    limits = {(row.quantity, row.analysis): row.at_most for row in sorted(limited, key=lambda x: x.at_most)}
    elsewhere = {
        row: limit
        for (rule, analysis), limit in limits.items()
        for row in view.find(rule, "rate")
        if row.analysis == analysis and (rule, row.key) not in covered and reading(view, row) == TYPE_I_ERROR
    }
    above = [
        row
        for row, limit in elsewhere.items()
        if row.best_known > limit
        if row.has_exact or beyond_noise(replace(row, value=row.value - limit), len(elsewhere))
    ]
    if above:
        worst = max(above, key=lambda row: row.best_known)
        words = f"Where no requirement limits it, that of “{worst.quantity}” reaches {stated(worst)}"
        yield [Strong("Type I error. "), f"{words}{view.grid.place(*worst.key)}."]


def _range_of(view: View, name: str, rows: Sequence[Row], among: Sequence[Row]) -> str:
    """State the range of the rates that go by one name. Of type I errors, only the highest matters."""
    lowest, highest = lowest_and_highest(rows)
    if len(rows) == 1:
        return f"Its {name} is {located(view, highest, among)}."
    if plain(lowest.best_known) == plain(highest.best_known):
        least_certain = min(rows, key=lambda row: (row.has_exact, row.used))
        if least_certain.has_exact:
            return f"Its {name} is {plain(least_certain.exact)} (exact) throughout."
        return f"Its {name} is {stated(least_certain, with_count=True)} throughout."
    if name == TYPE_I_ERROR:
        return f"Its highest {name} is {located(view, highest, among)}."
    return f"Its {name} ranges from {located(view, lowest, among)} to {located(view, highest, among)}."


def size_and_duration(view: View) -> Iterator[Rich]:
    """Give the range of the mean size and of the mean duration, and how the designs differ in each."""
    for quantity in view.trial_measures:
        title, subject, key = _OF_THE_TRIAL[quantity]
        rows = view.find(quantity, "mean")
        least, most = (located(view, row, rows, units=True) for row in lowest_and_highest(rows))
        words = f"is {least}" if least == most else f"ranges from {least} to {most}"
        yield [Strong(title), f"The mean {subject} {words}.", _against_the_first(view, quantity), see(key)]


def _against_the_first(view: View, quantity: str) -> str:
    """Give the widest paired difference in a mean between any other design and the first."""
    differences = [
        row
        for row in view.contrasts
        if (row.quantity, row.measure) == (quantity, "mean") and row.scenario and abs(row.value) > 0
        if not view.schedules.spec(row.analysis).variant_of
    ]
    if not differences:
        return ""
    widest = max(differences, key=lambda row: abs(row.best_known))
    return (
        f" The widest difference from “{view.analyses[0]}”, on the same participants, is "
        f"{stated(widest, units=view.units(quantity))}{view.grid.place(*widest.key)}."
    )


def ends_not_reached(view: View) -> Iterator[Rich]:
    """Warn of trials that ran out of participants and follow-up before the end that was planned."""
    rows = [row for row in view.find("end_not_reached", "rate") if view.schedules.leads(row.analysis)]
    if view.schedules.size_varies and any(row.value > 0 for row in rows):
        highest = located(view, lowest_and_highest(rows)[1], rows, named=False)
        words = "Some trials ran out of participants and follow-up before their planned end. "
        yield [Strong("End not reached. "), f"{words}The highest rate is {highest}.", see("end-not-reached")]
