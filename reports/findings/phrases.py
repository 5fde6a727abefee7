"""Parts of sentences that several findings share."""

from collections.abc import Iterator, Sequence

from ..document import Ref, Rich, Strong, only_if
from ..grouping import grouped
from ..printed import stated
from ..rows import Row, stem
from ..trouble import TROUBLE
from ..view import View

MOST_SENTENCES = 4  # of one kind; beyond that, analyses are taken together


def by_subject(view: View, subject: str, rows: Sequence[Row]) -> Iterator[tuple[Strong, list[Row]]]:
    """Group rows by estimand or rule, and by analysis too if that makes few sentences.

    Each group comes with its opening words, which are `subject` with the name in its braces.
    """
    is_apart = len({(stem(row.quantity), row.analysis) for row in rows}) <= MOST_SENTENCES
    groups = grouped(rows, lambda row: (stem(row.quantity), row.analysis if is_apart else None))
    for (name, analysis), group in groups.items():
        scale = only_if(_is_scale(view.units(name)), f" ({view.units(name)})")
        yield Strong(f"{subject.format(name)}{scale}{view.grid.under(analysis)}. "), group


def located(view: View, row: Row, among: Sequence[Row], units: bool = False, named: bool = True) -> str:
    """State a figure, the troubled fits behind it, and whatever tells it from those that it is `among`.

    `named` says that the sentence's opening names the analysis, if all the rows share one.
    """
    unit = view.units(row.quantity)
    troubled = {event: view.failures.fits(row.key, event) for event in TROUBLE}
    remarks = [f"{fits:,} {event.replace('_', ' ')}" for event, fits in troubled.items() if fits]
    figure = stated(row, with_count=True, units=only_if(units and not _is_scale(unit), unit), remarks=remarks)
    if len({other.quantity for other in among}) > 1:
        figure += f" for {row.quantity}"
    needs_analysis = not named or len({other.analysis for other in among}) > 1
    return figure + view.grid.place(row.scenario, row.analysis if needs_analysis else None)


def lowest_and_highest(rows: Sequence[Row]) -> tuple[Row, Row]:
    """Return the extreme figures, going by exact values where there are any."""
    return min(rows, key=lambda row: row.best_known), max(rows, key=lambda row: row.best_known)


def see(key: str) -> Rich:
    """Refer to a table."""
    return [" See ", Ref(key), "."]


def _is_scale(units: str) -> bool:
    """Whether units of several words, such as "log odds ratio", would read badly after a number."""
    return " " in units
