"""What the first page says of the propensity candidates."""

from collections.abc import Iterator, Sequence

from ...results.thresholds import DETECTION, FALSE_ALARM
from ...study.weighting import UNFLAGGED
from ..candidates import BOTH, FIT, HIDDEN, MECHANISM, ORACLE, Candidates
from ..document import Rich, Strong, only_if
from ..grouping import grouped
from ..numbers import count, plain
from ..printed import stated
from ..rows import Row
from ..view import View
from ..words import joined
from .noise import FEWEST_TO_JUDGE, beyond_noise, clearest
from .phrases import see

_SOURCES = {
    MECHANISM: "come from the mechanism, since the oracle's are as large,",
    FIT: "come from the candidate and not from the mechanism",
    BOTH: "come from both the mechanism and the candidate",
    HIDDEN: "belong to the mechanism, but do not show,",
}
UNUSUAL_PERCENTILE = 95


def propensity(view: View) -> Iterator[Rich]:
    """Say how well each flag works, where large weights come from, and how the cohort itself compares."""
    candidates = Candidates.of(view)
    if candidates:
        for flag in candidates.weighting.flags:
            yield from _flag(candidates, flag)
        yield from _weights(candidates)
        yield from _cohort(view)


def _flag(candidates: Candidates, flag: str) -> Iterator[Rich]:
    """Give a flag's detection and false-alarm rates, and any bias that it lets through.

    Refitted candidates speak for a flag if there are any, since that is what an analyst has.
    """
    view, rows = candidates.view, candidates.rates(flag)
    refitted = [row for row in rows if candidates.scores[row.analysis] == "fitted"]
    by_reading = grouped(refitted or rows, lambda row: candidates.reading(row.key))
    wrong, correct = by_reading.get(DETECTION, []), by_reading.get(FALSE_ALARM, [])
    whose = only_if(refitted, " among refitted candidates")
    sentences = []
    if wrong:
        sentences.append(f"Its detection rate{whose} {_range_of_detection(view, wrong)}.")
    if correct:
        highest = _placed(view, max(correct, key=lambda row: row.value))
        sentences.append(f"Its {only_if(len(correct) > 1, 'highest ')}false-alarm rate{whose} is {highest}.")
    unflagged = [
        view.get(row.key, name, "bias", UNFLAGGED + flag) for row in wrong for name in view.estimands
    ]
    unflagged = [row for row in unflagged if row.used >= FEWEST_TO_JUDGE]
    biased = [row for row in unflagged if beyond_noise(row, len(unflagged))]
    if biased:
        row = clearest(biased)
        sentences.append(
            "Passing it does not rule out bias: among unflagged replicates, the bias of "
            f"{row.quantity} is {_placed(view, row)}."
        )
    if sentences:
        yield [Strong(f"Flag “{flag}”. "), " ".join(sentences), see("flags")]


def _range_of_detection(view: View, rows: Sequence[Row]) -> str:
    in_order = sorted(rows, key=lambda row: row.value)
    lowest, highest = in_order[0], in_order[-1]
    if lowest.value < highest.value:
        return f"ranges from {_placed(view, lowest)} to {_placed(view, highest)}"
    if len(rows) > 1:
        return f"is {stated(lowest, with_count=True)} wherever the model is wrong"
    return f"is {_placed(view, lowest)}"


def _placed(view: View, row: Row) -> str:
    return stated(row, with_count=True) + view.grid.place(*row.key)


def _weights(candidates: Candidates) -> Iterator[Rich]:
    """Say where large weights come from. The oracle is the yardstick, and is itself judged only if alone."""
    keys = [key for key in candidates.keys if key[1] != ORACLE or len(candidates.scores) == 1]
    sentences = []
    for source, cases in grouped(keys, candidates.source_of_weights).items():
        if source in _SOURCES:
            sentence = f"They {_SOURCES[source]}{candidates.view.grid.place(*cases[0])}"
            if len(cases) > 1:
                sentence += f", and in {count(len(cases) - 1, 'more case')}"
            sentences.append(sentence.rstrip(",") + ".")
    if sentences:
        yield [Strong("Large weights. "), " ".join(sentences), see("positivity")]


def _cohort(view: View) -> Iterator[Rich]:
    """Place the cohort's own largest SMD among the simulated ones."""
    rows = [row for row in view.observed if row.quantity == "max_smd" and not row.note]
    places = [
        f"{plain(row.observed, 3)}, at percentile {row.value:.1f} ({row.low:.1f} to {row.high:.1f})"
        f" of the simulated ones{view.grid.place(*row.key)}"
        for row in rows
    ]
    if places:
        words = f"Its own largest SMD is {joined(places, 4)}."
        if any(row.low > UNUSUAL_PERCENTILE for row in rows):
            words += " So large an imbalance would be unusual if the simulated mechanism were true."
        yield [Strong("The cohort. "), words, see("observed")]
