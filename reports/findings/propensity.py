"""What the first page says of the propensity candidates."""

from collections.abc import Iterator

from ...results.thresholds import DETECTION, FALSE_ALARM
from ...study.weighting import UNFLAGGED
from ..candidates import BOTH, FIT, HIDDEN, MECHANISM, Candidates
from ..document import Ref, Rich, Strong
from ..numbers import count, plain
from ..view import Row, View, grouped
from ..words import joined
from .first_page import stated

_SOURCES = {
    MECHANISM: "come from the mechanism, since the oracle's are as large,",
    FIT: "come from the candidate and not from the mechanism",
    BOTH: "come from both the mechanism and the candidate",
    HIDDEN: "belong to the mechanism, but do not show,",
}


def propensity_findings(view: View) -> Iterator[Rich]:
    if found := Candidates.of(view):
        for flag in found.weighting.flags:
            yield from _flag(found, flag)
        yield from _weights(found)
        yield from _cohort(found)


def _flag(found: Candidates, flag: str) -> Iterator[Rich]:
    """Refitted candidates speak for a flag if there are any, since that is what an analyst has."""
    view, rows = found.view, found.rates(flag)
    refitted = [row for row in rows if found.kinds[row.analysis] == "fitted"]
    by_reading = grouped(refitted or rows, lambda row: found.reading(row.cell))

    def located(row: Row) -> str:
        return stated(row, True) + view.place(*row.cell)

    words = []
    whose = " among refitted candidates" * bool(refitted)
    if wrong := sorted(by_reading.get(DETECTION, []), key=lambda row: row.value):
        rate = f"is {located(wrong[0])}"
        if wrong[0].value < wrong[-1].value:
            rate = f"ranges from {located(wrong[0])} to {located(wrong[-1])}"
        elif len(wrong) > 1:
            rate = f"is {stated(wrong[0], True)} wherever the model is wrong"
        words.append(f"Its detection rate{whose} {rate}.")
    if right := by_reading.get(FALSE_ALARM):
        top = max(right, key=lambda row: row.value)
        words.append(f"Its {'highest ' * (len(right) > 1)}false-alarm rate{whose} is {located(top)}.")
    quiet = [view.get(row.cell, name, "bias", UNFLAGGED + flag) for row in wrong for name in view.estimands]
    quiet = [row for row in quiet if row.used >= 30]
    if biased := [row for row in quiet if view.beyond_noise(row, len(quiet))]:
        row = max(biased, key=lambda row: abs(row.value) / (row.mcse or 1))
        words.append(
            "Passing it does not rule out bias: among unflagged replicates, the bias of "
            f"{row.quantity} is {located(row)}."
        )
    if words:
        yield [Strong(f"Flag “{flag}”. "), " ".join(words), " See ", Ref("flags"), "."]


def _weights(found: Candidates) -> Iterator[Rich]:
    cells = [cell for cell in found.cells if cell[1] != "oracle" or len(found.kinds) == 1]
    words = []
    for source, its in grouped(cells, found.source_of_weights).items():
        if source in _SOURCES:
            more = f", and in {count(len(its) - 1, 'more case')}" * (len(its) > 1)
            words.append(f"They {_SOURCES[source]}{found.view.place(*its[0])}{more}".rstrip(",") + ".")
    if words:
        yield [Strong("Large weights. "), " ".join(words), " See ", Ref("positivity"), "."]


def _cohort(found: Candidates) -> Iterator[Rich]:
    rows = [
        row for row in found.view.results.observed.itertuples() if row.quantity == "max_smd" and not row.note
    ]
    places = [
        f"{plain(row.observed, 3)}, at percentile {row.value:.1f} ({row.low:.1f} to {row.high:.1f})"
        " of the simulated ones" + found.view.place(row.scenario, row.analysis)
        for row in rows
    ]
    if places:
        words = f"Its own largest SMD is {joined(places, 4)}."
        if any(row.low > 95 for row in rows):
            words += " So large an imbalance would be unusual if the simulated mechanism were true."
        yield [Strong("The cohort. "), words, " See ", Ref("observed"), "."]
