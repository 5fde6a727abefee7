"""How well a propensity diagnostic tells wrong models from right ones, whatever the threshold."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from calibrant.diagnostics.cells import Cell
from calibrant.diagnostics.montecarlo import Figure, Statistic, assess, mean, quantile, rate
from calibrant.diagnostics.tables import Row
from calibrant.study.expression import Call, Name, Node, Number, calls, names
from calibrant.study.functions import Array
from calibrant.study.schema import Study, Weighting
from calibrant.study.terms import stored_spelling

FALSE_ALARMS = 0.05
GRID = 40  # thresholds, at evenly spaced quantiles of all the candidates' values
DETECTION, FALSE_ALARM = "detection", "false alarm"
READINGS = {True: FALSE_ALARM, False: DETECTION, None: "unclassified"}  # by whether the candidate is correct
_SAME = {
    Call("max", (Name("weight"),)): Name("max_weight"),
    Call("mean", (Name("weight"),)): Name("mean_weight"),
}


def threshold_rows(study: Study, cells: Sequence[Cell]) -> Iterator[Row]:
    """The rows of thresholds.csv for one scenario. The reference is its first correct fitted candidate."""
    cells = [cell for cell in cells if cell.tables["candidates"]]
    if not study.weighting or not cells:
        return
    calibrated = [cell for cell in cells if cell.entry.kind == "fitted" and _correct(cell)]
    for (quantity, direction), stated in watched(study.weighting).items():
        sign = 1.0 if direction == "above" else -1.0  # so that a flag is always a value above its threshold
        stored = {cell: stored_spelling(quantity, cell.types) for cell in cells}
        values = {cell: sign * cell.column(stored[cell]).round(10) for cell in cells}
        pooled = np.concatenate([x[np.isfinite(x)] for x in values.values()])
        if not len(pooled):
            continue
        even = np.quantile(pooled, np.linspace(0, 1, GRID + 1), method="inverted_cdf")
        grid = sorted({*(float(f"{x:.3g}") for x in even), *(sign * x for x in stated)})
        null = values[calibrated[0]] if calibrated else np.full(1, np.nan)
        for cell, its in values.items():
            if not len(known := its[~np.isnan(its)]):
                continue
            figures = [("rate", "", x, assess(rate(known > x))) for x in grid]
            if cell in calibrated:
                figures.append(("threshold", "", *_own_threshold(known, sign)))
            if not np.isnan(null).all():
                reference = calibrated[0].entry.analysis
                figures.append(("calibrated_rate", reference, *_calibrated_rate(its, null)))
                if its is not null:
                    figures.append(("auc", reference, math.nan, _auc(its, null)))
            place = (cell.entry.scenario, cell.entry.analysis, stored[cell], direction)
            reading = READINGS[_correct(cell)]
            for measure, reference, threshold, figure in figures:
                yield (*place, measure, reading, reference, sign * threshold + 0.0, *figure[:5], cell.count)


def observed_rows(cells: Sequence[Cell]) -> Iterator[Row]:
    """The rows of observed.csv: the percentile of each value of the cohort, with ties counted as half."""
    for cell in cells:
        for record in cell.tables["observed"]:
            values, observed = cell.column(record["quantity"]), record["value"]
            if len(values := values[~np.isnan(values)]):
                margin = 1e-9 * abs(observed)
                below, at_most = values < observed - margin, values <= observed + margin
                middle = assess(mean((1.0 * below + at_most) / 2))
                figure = (middle.value, middle.mcse, assess(rate(below)).low, assess(rate(at_most)).high)
                note = "" if record["same_size"] else "the replicates are not of the cohort's size"
                place = (cell.entry.scenario, cell.entry.analysis, record["quantity"], observed)
                yield (*place, *(100 * x for x in figure), len(values), cell.count, note)


def watched(weighting: Weighting) -> dict[tuple[str, str], list[float]]:
    """Each diagnostic with the direction that raises an alarm, and the thresholds that flags give it."""
    found: dict[tuple[str, str], list[float]] = {("max_smd", "above"): [], ("max_weight", "above"): []}
    for flag in weighting.flags.values():
        for comparison in calls(flag, ">", ">=", "<", "<="):
            left, right = (_named(arg) for arg in comparison.args)
            for side, limit, above in ((left, right, ">"), (right, left, "<")):
                if isinstance(side, Name) and not isinstance(limit, Name):
                    its = found.setdefault(
                        (side.id, "above" if above in comparison.function else "below"), []
                    )
                    its += [limit.value] if isinstance(limit, Number) else []
    for name in weighting.diagnostics:
        if name not in names(*weighting.flags.values()):
            found[name, "above"] = []
    return found


def _named(node: Node) -> Node:
    return _SAME.get(node, node) if isinstance(node, Call) else node


def _correct(cell: Cell) -> bool | None:
    correct: bool | None = cell.tables["candidates"][0]["correct"]
    return correct


def _own_threshold(values: Array, sign: float) -> tuple[float, Figure]:
    """The value that 5% of these exceed, and its figure with the diagnostic's own sign."""
    limit = assess(quantile(values, 1 - FALSE_ALARMS))
    low, high = sorted((sign * limit.low, sign * limit.high))
    return limit.value, limit._replace(value=sign * limit.value, low=low, high=high)


def _calibrated_rate(values: Array, null: Array) -> tuple[float, Figure]:
    """The threshold that the null distribution gives, and the rate beyond it, with the error of both."""
    known, in_null = ~np.isnan(values), ~np.isnan(null)
    limit = quantile(null[in_null], 1 - FALSE_ALARMS)
    found = rate(values[known] > limit.value)
    if values is null or not (step := assess(limit).mcse) > 0:
        return limit.value, assess(found)
    slope = np.mean(np.abs(values[known] - limit.value) < 2 * step) / (4 * step)
    influence = np.zeros(len(values))
    influence[known] = found.influence
    influence[in_null] -= slope * limit.influence
    alone, joint = assess(found), assess(Statistic(found.value, influence, (0.0, 1.0)))
    return limit.value, joint._replace(
        low=min(alone.low, joint.low), high=max(alone.high, joint.high), used=alone.used
    )


def _auc(values: Array, null: Array) -> Figure:
    """The chance that a value exceeds an independent one of the null, with DeLong's paired error."""
    influence, shares = np.zeros(len(values)), []
    for sign, own, other in ((1, values, null), (-1, null, values)):
        known, ordered = ~np.isnan(own), np.sort(other[~np.isnan(other)])
        ranks = ordered.searchsorted(own[known], "left") + ordered.searchsorted(own[known], "right")
        shares.append(share := mean(ranks / (2 * len(ordered))))
        influence[known] += sign * share.influence
    return assess(Statistic(shares[0].value, influence, (0.0, 1.0)))._replace(used=len(shares[0].influence))
