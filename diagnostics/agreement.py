"""Whether simulated figures agree with the exact ones, as they must but for chance."""

import math

import numpy as np
import pandas as pd

from calibrant.diagnostics.cells import Cell, Cells, Key
from calibrant.diagnostics.montecarlo import Figure, at_most
from calibrant.diagnostics.performance import Quantity
from calibrant.diagnostics.results import Results
from calibrant.diagnostics.untaken import NOT_TAKEN

FALSE_ALARM = 1e-5  # the chance that a correct run has any disagreement
ACCURACY = 2e-6  # of an exact value, relative to its size where that exceeds 1
# The measures that are means, or roots of means: of what power of the quantity, and to what root.
_MOMENTS = {
    **dict.fromkeys(("truth", "mean", "bias", "width"), (1, 1)),
    **dict.fromkeys(("sd", "empirical_se", "model_se", "rmse"), (2, 2)),
    "mse": (2, 1),
}


def exact_disagreements(results: Results) -> pd.DataFrame:
    """The rows of the summary whose simulated value is too far from `exact` for chance to explain."""
    compared = results.summary.dropna(subset=["exact", "value"])
    inside = compared["exact"].between(compared["low"] - ACCURACY, compared["high"] + ACCURACY)
    sound = (compared["note"] == "") | compared["note"].str.startswith(NOT_TAKEN)
    suspects = compared[~inside & compared["mcse"].notna() & sound]  # only these need rows
    cells, found = Cells(results), []
    sizes = {each.label: each.n or each.values.get("n") for each in results.manifest.scenarios}
    for label, rows in suspects.groupby("scenario", sort=False):
        opened = {cell.entry.analysis: cell for cell in cells.of(label)}
        for row in rows.itertuples():
            key = Key(row.quantity, row.measure)
            if disagrees(opened[row.analysis], key, row.exact, len(compared), sizes[label]):
                found.append(row.Index)
            opened[row.analysis].release()
    return results.summary.loc[found]


def disagrees(cell: Cell, key: Key, exact: float, compared: int, n: object) -> bool:
    """Whether one figure, of `compared` in all, is too far from `exact`. `n` is the planned sample size."""
    tail = FALSE_ALARM / (2 * compared)
    slack = ACCURACY * max(abs(exact), 1.0)
    if key.measure == "population":
        return abs((limit := cell.figure(key)).value - exact) > 7 * limit.mcse + slack
    quantity = cell.quantities[key.quantity]
    figure = quantity.figure(key.measure, tail=tail)
    if key.measure in ("rate", "coverage"):
        return _rate_disagrees(figure, exact, slack + 7 * abs(figure.truth_shift), tail)
    if figure.extremes:
        return not figure.extremes[0].low - slack <= exact <= figure.extremes[1].high + slack
    if figure.unknown:  # the simulated figure describes only the fits that gave an answer
        return False
    size = _unseen_size(cell, key, n if isinstance(n, int | float) else 0.0)
    low, high = _allowing_rare_outcomes(quantity, key.measure, figure, tail, size)
    return exact < low - slack or exact > high + slack


def _unseen_size(cell: Cell, key: Key, n: float) -> float:
    """How large an outcome that no replicate met could be: at an early stop, errors are far larger."""
    quantity = cell.quantities[key.quantity]
    if quantity.kind != "estimand":
        return n if key.quantity == "sample_size" else 0.0
    looks = [int(at) for name in cell.types if (at := name.partition("@")[2]).isdigit()]
    if not looks and key.measure not in ("width", "model_se"):
        return 0.0
    se = float(np.nan_to_num(quantity.figure("model_se").value))
    return 4 * se * math.sqrt(max(n / min(looks, default=math.inf), 1.0))


def _rate_disagrees(figure: Figure, exact: float, slack: float, tail: float) -> bool:
    """Exact binomial tails, with the unknown replicates counted in favour of agreement."""
    hits, trials = round(figure.value * figure.used), figure.used + figure.unknown
    too_few = at_most(hits + figure.unknown, trials, max(exact - slack, 0.0)) < tail
    return too_few or at_most(trials - hits, trials, max(1 - exact - slack, 0.0)) < tail


def _allowing_rare_outcomes(
    quantity: Quantity, measure: str, figure: Figure, tail: float, size: float
) -> tuple[float, float]:
    """The interval, widened as in Bernstein's inequality for outcomes that are rare or were never drawn.

    An outcome with probability log(1 / tail) / R may well be absent. It is taken to lie as far out as the
    farthest seen and then by `size`; or, if all were alike, as far as their own size.
    """
    if measure in ("median", "q05", "q95", "median_absolute_error"):  # order statistics need no allowance
        return figure.low, figure.high
    assert figure.influence
    rare, farthest = -math.log(tail), float(np.abs(figure.influence.values).max())
    low, high = figure.low - rare * farthest, figure.high + rare * farthest
    if measure not in _MOMENTS:
        return (low, high) if farthest > 0 and not figure.binomial else (-math.inf, math.inf)
    power, root = _MOMENTS[measure]
    values = quantity.read("estimate" if quantity.kind == "estimand" else "values")
    if values.min() == values.max():
        size = max(size, abs(values[0]), abs(figure.value), 1.0)
    unseen = rare * size**power / figure.used
    if root == 1:
        return low - unseen, high + unseen
    return math.sqrt(max(max(low, 0.0) ** 2 - unseen, 0.0)), math.sqrt(high**2 + unseen)
