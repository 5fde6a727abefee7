"""Places where a bias or a rate turns sharply along one scenario value, with the others held fixed."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...diagnostics.montecarlo import multiplier
from ..document import Rich, Strong, only_if
from ..grouping import grouped
from ..printed import stated
from ..rows import Row
from ..view import View
from ..words import figure_name, joined

FALSE_ALARM = 0.01  # the chance that noise alone shows a reversal anywhere in a run
ABRUPT_RATE = 0.1  # the least step in a rate that counts as abrupt
ABRUPT_BIAS = 0.25  # and in a bias, in empirical SEs


class Reversal(NamedTuple):
    """The `rows` that show a reversal `along` a scenario value. `clarity` is its weaker side, in MCSEs."""

    along: str
    rows: list[Row]
    clarity: float


def reversals(view: View) -> Iterator[Rich]:
    """Describe the clearest reversal, since it may point to a mistake in the study."""
    detected = list(_detect(view))
    if not detected:
        return
    along, rows, _ = max(detected, key=lambda reversal: reversal.clarity)
    first, grid = rows[0], view.grid
    held = grid.setting(first.scenario, [name for name in grid.varying if name != along])
    steps = joined([f"{stated(row)} at {grid.setting(row.scenario, [along])}" for row in rows])
    words = f"The {figure_name(view, first.quantity, first.measure)}{grid.under(first.analysis)} "
    words += f"reverses abruptly{only_if(held, f' where {held}')}: it is {steps}. "
    if len(detected) > 1:
        words += f"The grid has {len(detected):,} such reversals. "
    words += "Unless that is expected, check the generating values, the rule and the fits there."
    yield [Strong("Reversal. "), words]


def _detect(view: View) -> Iterator[Reversal]:
    """Yield each peak, trough or change of sign that exceeds noise.

    `FALSE_ALARM` is shared out (Bonferroni) over both directions, every figure, every varying value and
    every level with which a figure could be compared.
    """
    rows = [row for row in view.biases_and_rates() if math.isfinite(row.value) and math.isfinite(row.mcse)]
    rows = [row for row in rows if not row.is_unreliable]
    for along in view.grid.numeric:
        comparisons = 2 * len(rows) * len(view.grid.varying) * len(view.grid.levels[along])
        for line in _lines(view, rows, along):
            step = _abrupt_step(view, line)
            reversal = _peak(along, line, 1, step) or _peak(along, line, -1, step)
            if reversal is None and along == "n":
                reversal = _change_of_sign(along, line, step)
            critical_value = multiplier(min(row.used for row in line) - 1, FALSE_ALARM / comparisons)
            if reversal and reversal.clarity > critical_value:
                yield reversal


def _lines(view: View, rows: Sequence[Row], along: str) -> list[list[Row]]:
    """Group the rows that differ in one scenario value alone, each group in the order of that value."""
    others = [name for name in view.grid.varying if name != along]
    held = {label: tuple(view.grid.level(label, name) for name in others) for label in view.scenarios}
    lines = grouped(rows, lambda row: (row.quantity, row.analysis, held[row.scenario]))
    return [sorted(line, key=lambda row: view.grid.numeric[along][row.scenario]) for line in lines.values()]


def _abrupt_step(view: View, line: Sequence[Row]) -> float:
    """Return the least change between neighbours that counts as abrupt."""
    if line[0].measure == "rate":
        return ABRUPT_RATE
    return ABRUPT_BIAS * min(view.get(row.key, row.quantity, "empirical_se").value for row in line)


def _peak(along: str, line: Sequence[Row], sign: int, abrupt_step: float) -> Reversal | None:
    """Find a peak, or with a `sign` of -1 a trough.

    Each of its sides must span a quarter of the line's range, and one step must span half of that range.
    """
    values = [sign * row.value for row in line]
    top, span = values.index(max(values)), max(values) - min(values)
    if top in (0, len(line) - 1):
        return None
    before = min(range(top), key=values.__getitem__)
    after = min(range(top + 1, len(line)), key=values.__getitem__)
    shorter_side = values[top] - max(values[before], values[after])
    largest_step = max(abs(values[at + 1] - values[at]) for at in range(before, after))
    if shorter_side < span / 4 or largest_step < max(span / 2, abrupt_step):
        return None
    clarity = min(_in_errors(line[top].value - line[at].value, line[top], line[at]) for at in (before, after))
    return Reversal(along, [line[before], line[top], line[after]], clarity)


def _change_of_sign(along: str, line: Sequence[Row], abrupt_step: float) -> Reversal | None:
    """Find a bias that points one way in a smaller trial and the other way in a larger."""
    lowest, highest = min(line, key=lambda row: row.value), max(line, key=lambda row: row.value)
    if not lowest.value < 0 < highest.value or highest.value - lowest.value < abrupt_step:
        return None
    clarity = min(_in_errors(row.value, row) for row in (lowest, highest))
    return Reversal(along, sorted((lowest, highest), key=line.index), clarity)


def _in_errors(difference: float, *rows: Row) -> float:
    """Divide a difference by the root of the sum of the rows' squared MCSEs.

    A rate of 0 or 1 has an MCSE of 0, so a quarter of an interval's width stands in where it is larger.
    """
    error = math.hypot(*(max(row.mcse, (row.high - row.low) / 4) for row in rows))
    return abs(difference) / error if error else math.inf
