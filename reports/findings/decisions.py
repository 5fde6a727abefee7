"""What the first page says of the rules' rates and of the sample size."""

from collections.abc import Iterator, Sequence

from ..document import Rich, Strong
from ..grouping import grouped
from ..numbers import plain
from ..printed import stated
from ..rows import Row
from ..view import View
from .phrases import by_subject, located, lowest_and_highest, see
from .readings import POWER, TYPE_I_ERROR, reading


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


def sample_size(view: View) -> Iterator[Rich]:
    """Give the range of the mean sample size, if a trial can stop early."""
    rows = view.find("sample_size", "mean")
    if rows and view.study.looks and any(view.find(rule, "rate") for rule in view.rules):
        least, most = (located(view, row, rows) for row in lowest_and_highest(rows))
        words = f"is {least}" if least == most else f"ranges from {least} to {most}"
        yield [Strong("Sample size. "), f"The mean number of participants {words}.", see("sample-size")]
