"""How many replicates each scenario gets: a fixed number, or enough to reach a stated precision."""

import math
from collections.abc import Mapping

from ...results.run_folder import Results
from ...results.stored_analysis import Cells, Key
from ...study.errors import mistake
from ...study.schema import Precision

FIRST = 200
STEP = 100


def first_count(replicates: int | Precision) -> int:
    return replicates if isinstance(replicates, int) else min(FIRST, replicates.at_most)


def next_counts(goal: int | Precision, so_far: Results, counts: Mapping[str, int]) -> dict[str, int]:
    """The counts for another round; the same once the goal or the cap is reached.

    Each step depends only on the replicates before it, so a resumed run takes the same steps.
    """
    if isinstance(goal, int):
        return dict(counts)
    cells = Cells(so_far)
    errors = {label: _errors(goal, cells, label) for label in counts}
    if not any(errors.values()):
        named = f"`{goal.quantity}` is no quantity that has" if goal.quantity else "no quantity has"
        hint = "give a `measure:` and, if you like, a `quantity:` from summary.csv"
        raise mistake(f"{named} the measure `{goal.measure}`", hint, ("replicates",))
    return {
        label: _enough(goal, count, max(filter(math.isfinite, errors[label]), default=0.0))
        for label, count in counts.items()
    }


def _enough(goal: Precision, count: int, error: float) -> int:
    if not error > goal.mcse:
        return count
    return min(goal.at_most, STEP * math.ceil(count * min(1.05 * (error / goal.mcse) ** 2, 10) / STEP))


def _errors(goal: Precision, cells: Cells, label: str) -> list[float]:
    """A rate of 0 or 1 has a Monte Carlo error of 0, so its interval speaks for it."""
    figures = [
        cell.figure(Key(name, goal.measure))
        for cell in cells.of(label)
        for name, quantity in cell.quantities.items()
        if goal.measure in quantity.measures and goal.quantity in (None, name, name.split("[")[0])
    ]
    return [each.mcse or (each.high - each.low) / 3.92 for each in figures]
