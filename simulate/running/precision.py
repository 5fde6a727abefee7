"""How many replicates each scenario gets: a fixed number, or enough to reach a stated precision."""

import math
from collections.abc import Collection, Mapping

from ...results.figure_keys import Key
from ...results.quantities import Quantity
from ...results.run_folder import Results
from ...results.stored_analysis import StoredRun
from ...study.errors import InputError, mistake
from ...study.schema import Precision

FIRST = 200  # replicates, from which the Monte Carlo error is first estimated
STEP = 100  # later counts are multiples of this
MARGIN = 1.05  # the error is itself an estimate, so aiming exactly at the goal would often need another round
MOST_GROWTH = 10  # in one round, so that an early outlier cannot commit the run to its cap
INTERVAL_WIDTH = 2 * 1.96  # of a 95% normal interval, in standard errors


def first_count(replicates: int | Precision) -> int:
    """The replicates of each scenario in the first round."""
    return replicates if isinstance(replicates, int) else min(FIRST, replicates.at_most)


def next_counts(goal: int | Precision, so_far: Results, counts: Mapping[str, int]) -> dict[str, int]:
    """The counts for another round; the same once the goal or the cap is reached.

    Each step depends only on the replicates before it, so a resumed run takes the same steps.
    """
    if isinstance(goal, int):
        return dict(counts)
    cells = StoredRun(so_far)
    errors = {label: _errors(goal, cells, label) for label in counts}
    if not any(errors.values()):
        raise no_such_figure(goal)
    return {
        label: _enough(goal, count, max(filter(math.isfinite, errors[label]), default=0.0))
        for label, count in counts.items()
    }


def no_such_figure(goal: Precision) -> InputError:
    """The error for a goal that covers no figure of the run."""
    named = f"`{goal.quantity}` is no quantity that has" if goal.quantity else "no quantity has"
    hint = "give a `measure:` and, if you like, a `quantity:` from summary.csv"
    return mistake(f"{named} the measure `{goal.measure}`", hint, ("replicates",))


def covers(goal: Precision, quantity: str, measures: Collection[str]) -> bool:
    """Whether a goal is about one of these measures of this quantity."""
    return goal.measure in measures and goal.quantity in (None, quantity, _whole_vector(quantity))


def _enough(goal: Precision, count: int, error: float) -> int:
    """A Monte Carlo error falls as 1/sqrt(count), so the goal needs count (error / goal)^2 replicates."""
    if error <= goal.mcse:
        return count
    growth = min(MARGIN * (error / goal.mcse) ** 2, MOST_GROWTH)
    return min(goal.at_most, STEP * math.ceil(count * growth / STEP))


def _errors(goal: Precision, cells: StoredRun, label: str) -> list[float]:
    """A rate of 0 or 1 has a Monte Carlo error of 0, so its interval speaks for it."""
    figures = [
        analysis.figure(Key(name, goal.measure))
        for analysis in cells.of(label)
        for name, quantity in analysis.quantities.items()
        if covers(goal, name, quantity.measures)
    ]
    return [figure.mcse or (figure.high - figure.low) / INTERVAL_WIDTH for figure in figures]


def _whole_vector(label: str) -> str:
    """The name without its element or term, by which a goal covers them all."""
    quantity = Quantity.from_stored(label)
    return label if quantity.element is None and quantity.term is None else quantity.name
