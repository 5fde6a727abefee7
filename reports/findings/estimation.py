"""What the first page says of bias, its contrasts, heavy tails and coverage."""

import math
from collections.abc import Iterator, Sequence

from ...diagnostics.montecarlo import at_most
from ..document import Rich, Strong, only_if
from ..grid import levels_in_words, out_of
from ..grouping import grouped
from ..numbers import plain
from ..printed import stated
from ..rows import Row, stem
from ..view import View
from ..words import figure_name, joined, quoted
from .noise import TAIL, beyond_noise
from .phrases import by_subject, located, see

# An exact bias is judged in empirical SEs, so that its units do not matter.
COMPUTING_ERROR = 1e-6  # less than this may be the error of numerical integration
NEGLIGIBLE = 0.001
COVERAGE_ROUNDING = 0.0005  # an exact coverage this near to nominal agrees with it to three decimals


def bias(view: View) -> Iterator[Rich]:
    """Give the largest bias of each estimand, and say whether any exceeds Monte Carlo noise."""
    examined = reliable_biases(view)
    for opening, rows in by_subject(view, "Bias of {}", examined):
        real = [row for row in rows if beyond_noise(row, len(examined)) or _has_exact_bias(view, row)]
        words = f"{_largest_bias(view, rows, real)}. {_against_noise(rows, len(examined))}"
        limits = [max(-row.low, row.high) for row in rows if math.isfinite(row.mcse) and not row.has_exact]
        if limits and not real:
            words += f" A bias of up to {plain(max(limits), 2)} in size cannot be ruled out."
        if any(row.is_unreliable for row in view.rows_of(list({row.quantity for row in rows}), "bias")):
            words += " Unreliable means are left aside."
        yield [opening, words, see("bias")]


def in_brief(view: View) -> Iterator[Rich]:
    """Say in one sentence which analyses are biased, and which have intervals that cover too seldom."""
    biases = reliable_biases(view)
    coverages = [row for name in view.estimands for row in view.find(name, "coverage")]
    if not any(math.isfinite(row.mcse) or row.has_exact for row in biases):
        return
    level = view.study.level
    biased = [
        row
        for row in biases
        if (abs(row.exact) >= NEGLIGIBLE * _empirical_se(view, row) and _has_exact_bias(view, row))
        or (not row.has_exact and beyond_noise(row, len(biases)))
    ]
    short = [
        row
        for row in coverages
        if (
            row.exact < level - COVERAGE_ROUNDING
            if row.has_exact
            else falls_short(row, level, len(coverages))
        )
    ]

    def under(rows: Sequence[Row]) -> str:
        names = sorted({row.analysis for row in rows}, key=view.analyses.index)
        return only_if(len(view.analyses) > 1, f" under {quoted(names)}")

    words = "No bias stands out from Monte Carlo noise"
    if biased:
        estimands = list(dict.fromkeys(view.estimand_of(row.quantity) for row in biased))
        has_others = len(set(map(view.estimand_of, view.estimands))) > 1
        words = f"There is bias{only_if(has_others, f' in {joined(estimands)}')}{under(biased)}"
        spreads = {row: _empirical_se(view, row) for row in biased}
        ratios = [abs(row.best_known) / spread for row, spread in spreads.items() if spread > 0]
        if ratios:
            size = only_if(len(biases) > 1, "up to ") + plain(max(ratios), 2)
            words += f", of {size} times the empirical SE"
    if short:
        words += f"; coverage falls short of {plain(100 * level)}%{under(short)}"
    elif coverages:
        words += f"; coverage is not shown to fall short of {plain(100 * level)}%"
    yield [Strong("Estimates. "), f"{words}."]


def reliable_biases(view: View) -> list[Row]:
    """Return the biases that have a value and no heavy tail."""
    return [row for name in view.estimands for row in view.find(name, "bias") if not row.is_unreliable]


def _largest_bias(view: View, rows: Sequence[Row], real: Sequence[Row]) -> str:
    """State the largest of the biases that are `real`, or the largest of all if none is."""
    largest = max(rows, key=lambda row: abs(row.best_known))
    if len(rows) > 1 and all(abs(row.exact) < NEGLIGIBLE * _empirical_se(view, row) for row in rows):
        size = "0" if largest.exact_is_rounding else f"under {NEGLIGIBLE} times the empirical SE"
        return f"The exact bias is {size} in {out_of(len(rows), rows)}"
    chosen = max(real, key=lambda row: abs(row.best_known), default=largest)
    which = only_if(len(rows) > 1, "largest " if chosen is largest else "largest clear ")
    words = f"The {which}bias is {located(view, chosen, rows, units=True)}"
    spread = _empirical_se(view, chosen)
    if real and spread > 0:
        ratio = abs(chosen.best_known) / spread
        words += f", or {plain(ratio, 2) if ratio >= 0.01 else 'less than 0.01'} times the empirical SE"
    return words


def _against_noise(rows: Sequence[Row], examined: int) -> str:
    """Say how many of the simulated biases exceed noise, allowing for all those `examined`."""
    if not any(math.isfinite(row.mcse) for row in rows):
        return "There are too few replicates to judge it."
    clear = [row for row in rows if beyond_noise(row, examined)]
    if len(rows) == 1:
        return f"The simulated bias {'exceeds' if clear else 'is within'} Monte Carlo noise."
    allowing = f"allowing for the {examined:,} biases examined"
    if clear:
        return f"The simulated bias exceeds Monte Carlo noise in {out_of(len(clear), rows)}, {allowing}."
    return f"No simulated bias exceeds Monte Carlo noise, {allowing}."


def _has_exact_bias(view: View, row: Row) -> bool:
    """Whether the exact bias exceeds the error of computing it."""
    spread = _empirical_se(view, row)
    return abs(row.exact) > COMPUTING_ERROR * (spread if spread > 0 else 1)


def _empirical_se(view: View, row: Row) -> float:
    return view.get(row.key, row.quantity, "empirical_se").best_known


def contrasts(view: View) -> Iterator[Rich]:
    """Give the clearest difference in bias for each of the study's contrasts over scenarios."""
    combined = [row for row in view.contrasts if row.measure == "bias" and not row.scenario]
    sound = [row for row in combined if not row.note and not math.isnan(row.z)]
    for number, (name, entry) in enumerate(view.study.combine.items(), 1):
        rows = [row for row in sound if row.name == name]
        if not (entry.contrast and rows):
            continue
        row = max(rows, key=lambda row: abs(row.z))
        group = levels_in_words(dict(row.levels))
        place = view.grid.under(row.analysis) + only_if(group, f" at {group}")
        noise = "beyond" if beyond_noise(row, len(rows)) else "not clearly beyond"
        words = (
            f"The {only_if(len(rows) > 1, 'clearest ')}difference in the "
            f"{figure_name(view, row.quantity, 'bias')} is {stated(row, with_count=True)}{place}. "
            f"The simulated difference is {abs(row.z):.2f} MCSEs, which is {noise} Monte Carlo noise."
        )
        yield [Strong(f"Contrast “{name.replace('_', ' ')}”. "), words, see(f"bias-combined-{number}")]


def unreliable_means(view: View) -> Iterator[Rich]:
    """Warn of each estimand whose estimates have so heavy a tail that their bias may not exist."""
    for name, elements in grouped(view.estimands, stem).items():
        rows = [row for row in view.rows_of(elements, "bias") if row.used]
        heavy = [row for row in rows if row.is_unreliable]
        if not heavy:
            continue
        where = view.grid.place(*heavy[0].key) if len(heavy) == 1 else f" in {out_of(len(heavy), rows)}"
        words = (
            f"The estimates or posteriors of {name} have so heavy a tail{where} that a mean may not exist. "
            "The bias there cannot be trusted, whatever its MCSE. Judge by the median"
        )
        entries = [view.entries[row.key] for row in heavy]
        if any(entry.method.has_posterior and entry.estimator == "mean" for entry in entries):
            words += ", and consider the posterior median as the estimator"
        yield [Strong("Unreliable means. "), f"{words}.", see("medians")]


def coverage(view: View) -> Iterator[Rich]:
    """Give the lowest coverage, and say how often coverage is below the nominal level."""
    rows = [row for name in view.estimands for row in view.find(name, "coverage")]
    if not rows:
        return
    level = view.study.level
    lowest = located(view, min(rows, key=lambda row: row.best_known), rows, named=False)
    short = [row for row in rows if falls_short(row, level, len(rows))]
    words = f"The {only_if(len(rows) > 1, 'lowest ')}coverage of the {plain(100 * level)}% intervals "
    words += f"is {lowest}."
    if all(row.has_exact for row in rows):
        below = [row for row in rows if row.exact < level - COVERAGE_ROUNDING]
        if below and len(rows) > 1:
            words += f" It is below the nominal level in {out_of(len(below), rows)}."
    elif len(rows) == 1:
        words += f" That is {'' if short else 'not '}below the nominal level by more than Monte Carlo noise."
    elif short:
        words += f" Coverage falls short by more than Monte Carlo noise in {out_of(len(short), rows)}."
    else:
        words += f" No shortfall exceeds Monte Carlo noise, allowing for the {len(rows):,} examined."
    yield [Strong("Coverage. "), words, see("coverage")]


def falls_short(row: Row, level: float, examined: int) -> bool:
    """Test a coverage by the binomial tail: P(X <= covered | used, level) < 0.025 / examined.

    That test is exact for independent replicates. The interval allows for clusters, so it must agree.
    """
    covered = round(row.value * row.used)
    return row.high < level and at_most(covered, row.used, level) < TAIL / examined
