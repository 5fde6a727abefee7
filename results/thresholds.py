"""How well a propensity diagnostic tells wrong models from right ones, whatever the threshold."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..diagnostics.montecarlo import MonteCarloEstimate, Statistic, assess, mean, quantile, rate
from ..study.formulas import stored_spelling
from ..study.language.expression import Call, Name, Node, Number, calls, names
from ..study.language.functions import Array
from ..study.schema import Study, Weighting
from .stored_analysis import StoredAnalysis
from .tables import Row

FALSE_ALARMS = 0.05
GRID = 40  # thresholds, at evenly spaced quantiles of all the candidates' values
DETECTION, FALSE_ALARM = "detection", "false alarm"
READINGS = {True: FALSE_ALARM, False: DETECTION, None: "unclassified"}  # by whether the candidate is correct
_SAME = {
    Call("max", (Name("weight"),)): Name("max_weight"),
    Call("mean", (Name("weight"),)): Name("mean_weight"),
}


def threshold_rows(study: Study, cells: Sequence[StoredAnalysis]) -> Iterator[Row]:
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
        for cell, diagnostic in values.items():
            known = diagnostic[~np.isnan(diagnostic)]
            if not len(known):
                continue
            figures = [("rate", "", x, assess(rate(known > x))) for x in grid]
            if cell in calibrated:
                figures.append(("threshold", "", *_own_threshold(known, sign)))
            if not np.isnan(null).all():
                reference = calibrated[0].entry.analysis
                figures.append(("calibrated_rate", reference, *_calibrated_rate(diagnostic, null)))
                if diagnostic is not null:
                    figures.append(("auc", reference, math.nan, _auc(diagnostic, null)))
            place = (cell.entry.scenario, cell.entry.analysis, stored[cell], direction)
            reading = READINGS[_correct(cell)]
            for measure, reference, threshold, figure in figures:
                yield (*place, measure, reading, reference, sign * threshold + 0.0, *figure[:5], cell.count)


def observed_rows(cells: Sequence[StoredAnalysis]) -> Iterator[Row]:
    """The rows of observed.csv: the percentile of each value of the cohort, with ties counted as half."""
    for cell in cells:
        for record in cell.tables["observed"]:
            values, observed = cell.column(record["quantity"]), record["value"]
            values = values[~np.isnan(values)]
            if len(values):
                margin = 1e-9 * abs(observed)
                below, at_most = values < observed - margin, values <= observed + margin
                middle = assess(mean((below.astype(float) + at_most) / 2))
                figure = (middle.value, middle.mcse, assess(rate(below)).low, assess(rate(at_most)).high)
                note = "" if record["same_size"] else "the replicates are not of the cohort's size"
                place = (cell.entry.scenario, cell.entry.analysis, record["quantity"], observed)
                yield (*place, *(100 * x for x in figure), len(values), cell.count, note)


def watched(weighting: Weighting) -> dict[tuple[str, str], list[float]]:
    """Each diagnostic with the direction that raises an alarm, and the thresholds that flags give it."""
    thresholds: dict[tuple[str, str], list[float]] = {("max_smd", "above"): [], ("max_weight", "above"): []}
    for flag in weighting.flags.values():
        for comparison in calls(flag, ">", ">=", "<", "<="):
            left, right = (_named(arg) for arg in comparison.args)
            for side, limit, above in ((left, right, ">"), (right, left, "<")):
                if isinstance(side, Name) and not isinstance(limit, Name):
                    direction = "above" if above in comparison.function else "below"
                    stated = thresholds.setdefault((side.id, direction), [])
                    if isinstance(limit, Number):
                        stated.append(limit.value)
    for name in weighting.diagnostics:
        if name not in names(*weighting.flags.values()):
            thresholds[name, "above"] = []
    return thresholds


def _named(node: Node) -> Node:
    """The stored diagnostic that an expression such as max(weight) equals, or else the expression."""
    return _SAME.get(node, node) if isinstance(node, Call) else node


def _correct(cell: StoredAnalysis) -> bool | None:
    correct: bool | None = cell.tables["candidates"][0]["correct"]
    return correct


def _own_threshold(values: Array, sign: float) -> tuple[float, MonteCarloEstimate]:
    """The value that 5% of these exceed, and its figure with the diagnostic's own sign."""
    limit = assess(quantile(values, 1 - FALSE_ALARMS))
    low, high = sorted((sign * limit.low, sign * limit.high))
    return limit.value, limit._replace(value=sign * limit.value, low=low, high=high)


def _calibrated_rate(values: Array, null: Array) -> tuple[float, MonteCarloEstimate]:
    """The threshold that the null distribution gives, and the rate beyond it, with the error of both.

    A replicate's influence is that on the rate, less the density of `values` at the threshold times that on
    the threshold. The density is the share of values within two of the threshold's standard errors, over
    that width.
    """
    known, in_null = ~np.isnan(values), ~np.isnan(null)
    limit = quantile(null[in_null], 1 - FALSE_ALARMS)
    beyond = rate(values[known] > limit.value)
    limit_error = assess(limit).mcse
    if values is null or not limit_error > 0:
        return limit.value, assess(beyond)
    density = np.mean(np.abs(values[known] - limit.value) < 2 * limit_error) / (4 * limit_error)
    influence = np.zeros(len(values))
    influence[known] = beyond.influence
    influence[in_null] -= density * limit.influence
    alone, joint = assess(beyond), assess(Statistic(beyond.value, influence, (0.0, 1.0)))
    return limit.value, joint._replace(
        low=min(alone.low, joint.low), high=max(alone.high, joint.high), used=alone.used
    )


def _auc(values: Array, null: Array) -> MonteCarloEstimate:
    """The chance that a value exceeds an independent one of the null, with DeLong's paired error.

    A value's placement is the share of the other sample below it, with ties as half. The area is the mean
    placement of `values`, and a replicate's influence is that of its value less that of its null value.
    """
    influence, placements = np.zeros(len(values)), []
    for sign, sample, other in ((1, values, null), (-1, null, values)):
        known, ordered = ~np.isnan(sample), np.sort(other[~np.isnan(other)])
        ranks = ordered.searchsorted(sample[known], "left") + ordered.searchsorted(sample[known], "right")
        placement = mean(ranks / (2 * len(ordered)))
        placements.append(placement)
        influence[known] += sign * placement.influence
    area = placements[0]
    return assess(Statistic(area.value, influence, (0.0, 1.0)))._replace(used=len(area.influence))
