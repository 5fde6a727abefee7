"""Places where a bias or a rate turns sharply along one scenario value, with the others held fixed."""

import math
from collections.abc import Sequence

from ...diagnostics.montecarlo import multiplier
from ..view import Row, View, grouped, is_unreliable

FALSE_ALARM = 0.01  # the chance that noise alone shows a reversal anywhere in a run


def reversals(view: View) -> list[tuple[str, list[Row]]]:
    """Each scenario value and the rows that show a reversal along it, the clearest first."""
    rows = [*view.each(view.estimands, "bias"), *view.each(view.rules, "rate")]
    rows = [row for row in rows if math.isfinite(row.value + row.mcse) and not is_unreliable(row)]
    found = []
    for name in (name for name in view.varying if all(isinstance(x, float) for x in view.levels[name])):
        held = {
            label: tuple(view.level(label, x) for x in view.varying if x != name) for label in view.scenarios
        }
        tail = FALSE_ALARM / (2 * max(len(rows), 1) * len(view.varying) * len(view.levels[name]))
        for line in grouped(rows, lambda row: (row.quantity, row.analysis, held[row.scenario])).values():  # noqa: B023
            line.sort(key=lambda row: view.level(row.scenario, name))
            z = multiplier(min(row.used for row in line) - 1, tail)
            least = _large_step(view, line)
            turn = _turn(line, 1, least) or _turn(line, -1, least)
            turn = turn or (_change_of_sign(line, least) if name == "n" else None)
            if turn and turn[0] > z:
                found.append((turn[0], name, turn[1]))
    return [(name, shown) for _, name, shown in sorted(found, key=lambda each: -each[0])]


def _large_step(view: View, line: Sequence[Row]) -> float:
    """The least that counts as abrupt: 0.1 in a rate, and a quarter of the estimates' spread in a bias."""
    if line[0].measure == "rate":
        return 0.1
    return min(view.get(row.cell, row.quantity, "empirical_se").value for row in line) / 4


def _turn(line: Sequence[Row], sign: int, least: float) -> tuple[float, list[Row]] | None:
    """A peak whose sides each span a quarter of the line's range, and one of which spans half in one step."""
    values = [sign * row.value for row in line]
    top, span = values.index(max(values)), max(values) - min(values)
    if top in (0, len(line) - 1):
        return None
    before, after = (min(side, key=values.__getitem__) for side in (range(top), range(top + 1, len(line))))
    steps = (abs(values[at + 1] - values[at]) for at in range(before, after))
    if values[top] - max(values[before], values[after]) < span / 4 or max(steps) < max(span / 2, least):
        return None
    clarity = min(_in_errors(line[top].value - line[at].value, line[top], line[at]) for at in (before, after))
    return clarity, [line[before], line[top], line[after]]


def _change_of_sign(line: Sequence[Row], least: float) -> tuple[float, list[Row]] | None:
    """A bias that points one way in a smaller trial and the other way in a larger."""
    ends = [pick(line, key=lambda row: row.value) for pick in (min, max)]
    if not ends[0].value < 0 < ends[1].value or ends[1].value - ends[0].value < least:
        return None
    return min(_in_errors(row.value, row) for row in ends), sorted(ends, key=line.index)


def _in_errors(difference: float, *rows: Row) -> float:
    """A rate of 0 or 1 has an MCSE of 0, so the interval's width stands in where it is larger."""
    error = math.hypot(*(max(row.mcse, (row.high - row.low) / 4) for row in rows))
    return abs(difference) / error if error else math.inf
