"""How well a propensity diagnostic tells wrong models from right ones, whatever the threshold."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..diagnostics.montecarlo import MonteCarloEstimate, Statistic, assess, mean, quantile, rate
from ..study.formulas import stored_spelling
from ..study.language.expression import Call, Name, Node, Number, in_full, is_call, names
from ..study.language.functions import Array
from ..study.schema import Study, Weighting
from .stored_analysis import StoredAnalysis
from .tables import ObservedRow, ThresholdRow, figure_columns

FALSE_ALARMS = 0.05
GRID = 40  # thresholds, at evenly spaced quantiles of all the candidates' values
DECIMALS = (
    10  # a diagnostic is rounded to these, so that what a fit leaves of an exact tie crosses no threshold
)
SAME_AS_OBSERVED = 1e-9  # likewise, relative to its size, a value this near the cohort's is tied with it
DETECTION, FALSE_ALARM = "detection", "false alarm"
READINGS = {True: FALSE_ALARM, False: DETECTION, None: "unclassified"}  # by whether the candidate is correct
_SAME = {
    Call("max", (Name("weight"),)): Name("max_weight"),
    Call("mean", (Name("weight"),)): Name("mean_weight"),
}


class _Measured(NamedTuple):
    """A figure of a diagnostic at one threshold, or over all. `reference` names the candidate of its null."""

    measure: str
    threshold: float
    figure: MonteCarloEstimate
    reference: str = ""


def threshold_rows(study: Study, analyses: Sequence[StoredAnalysis]) -> Iterator[ThresholdRow]:
    """Give a scenario's rows of thresholds.csv. The reference is its first correct fitted candidate."""
    candidates = [analysis for analysis in analyses if analysis.tables.candidates]
    if not study.weighting or not candidates:
        return
    calibrated = [
        candidate
        for candidate in candidates
        if candidate.entry.method.scores == "fitted" and _correct(candidate)
    ]
    for (quantity, direction), stated in watched(study.weighting).items():
        sign = 1.0 if direction == "above" else -1.0  # so that a flag is always a value above its threshold
        labels = {candidate: stored_spelling(quantity, candidate.types) for candidate in candidates}
        values = {
            candidate: sign * candidate.column(label).round(DECIMALS) for candidate, label in labels.items()
        }
        grid = _grid(list(values.values()), [sign * threshold for threshold in stated])
        if not grid:
            continue
        for candidate in candidates:
            for measured in _measures(candidate, values, calibrated, grid, sign):
                yield ThresholdRow(
                    scenario=candidate.entry.scenario,
                    analysis=candidate.entry.analysis,
                    quantity=labels[candidate],
                    direction=direction,
                    measure=measured.measure,
                    reading=READINGS[_correct(candidate)],
                    reference=measured.reference,
                    threshold=sign * measured.threshold + 0.0,  # adding 0 turns -0 into 0
                    **figure_columns(measured.figure),
                    attempted=candidate.count,
                )


def _grid(diagnostics: Sequence[Array], stated: Sequence[float]) -> list[float]:
    """List the stated thresholds and even quantiles of the pooled values, or none if no value is finite."""
    pooled = np.concatenate([values[np.isfinite(values)] for values in diagnostics])
    if not len(pooled):
        return []
    even = np.quantile(pooled, np.linspace(0, 1, GRID + 1), method="inverted_cdf")
    return sorted({*(float(f"{threshold:.3g}") for threshold in even), *stated})


def _measures(
    candidate: StoredAnalysis,
    values: Mapping[StoredAnalysis, Array],
    calibrated: Sequence[StoredAnalysis],
    grid: Sequence[float],
    sign: float,
) -> Iterator[_Measured]:
    """Give a candidate's rate at each threshold, and then its figures against the reference."""
    diagnostic = values[candidate]
    known = diagnostic[~np.isnan(diagnostic)]
    if not len(known):
        return
    for threshold in grid:
        yield _Measured("rate", threshold, assess(rate(known > threshold)))
    if candidate in calibrated:
        yield _Measured("threshold", *_own_threshold(known, sign))
    if not calibrated or np.isnan(values[calibrated[0]]).all():
        return
    null, reference = values[calibrated[0]], calibrated[0].entry.analysis
    yield _Measured("calibrated_rate", *_calibrated_rate(diagnostic, null), reference)
    if diagnostic is not null:
        yield _Measured("auc", math.nan, _auc(diagnostic, null), reference)


def observed_rows(analyses: Sequence[StoredAnalysis]) -> Iterator[ObservedRow]:
    """Give the rows of observed.csv: the percentile of each value of the cohort, with ties counted as half.

    Its interval runs from Wilson's lower limit with no tie counted to his upper limit with every tie counted.
    """
    for analysis in analyses:
        for record in analysis.tables.observed:
            values = analysis.column(record.quantity)
            values = values[~np.isnan(values)]
            if not len(values):
                continue
            margin = SAME_AS_OBSERVED * abs(record.value)
            below, at_most = values < record.value - margin, values <= record.value + margin
            middle = assess(mean(np.select([below, at_most], [1.0, 0.5], 0.0)))
            yield ObservedRow(
                scenario=analysis.entry.scenario,
                analysis=analysis.entry.analysis,
                quantity=record.quantity,
                observed=record.value,
                value=100 * middle.value,
                mcse=100 * middle.mcse,
                low=100 * assess(rate(below)).low,
                high=100 * assess(rate(at_most)).high,
                used=len(values),
                attempted=analysis.count,
                note="" if record.same_size else "the replicates are not of the cohort's size",
            )


def watched(weighting: Weighting) -> dict[tuple[str, str], list[float]]:
    """Each diagnostic with the direction that raises an alarm, and the thresholds that flags give it."""
    thresholds: dict[tuple[str, str], list[float]] = {("max_smd", "above"): [], ("max_weight", "above"): []}
    for flag in in_full(weighting.flags).values():
        for larger, smaller in _alarming(flag):
            for side, limit, direction in ((larger, smaller, "above"), (smaller, larger, "below")):
                if isinstance(side, Name):
                    stated = thresholds.setdefault((side.id, direction), [])
                    if isinstance(limit, Number) and limit.value not in stated:
                        stated.append(limit.value)
    for name in weighting.diagnostics:
        if name not in names(*weighting.flags.values()):
            thresholds[name, "above"] = []
    return thresholds


def _alarming(flag: Node, holds: bool = True) -> Iterator[tuple[Node, Node]]:
    """Yield the two sides of each comparison in a flag: first the one whose rise makes the flag hold."""
    if is_call(flag, "and", "or", "not"):
        for part in flag.args:
            yield from _alarming(part, holds != (flag.function == "not"))
    elif is_call(flag, ">", ">=", "<", "<="):
        left, right = map(_named, flag.args)
        yield (left, right) if (">" in flag.function) == holds else (right, left)


def _named(node: Node) -> Node:
    """The stored diagnostic that an expression such as max(weight) equals, or else the expression."""
    return _SAME.get(node, node) if isinstance(node, Call) else node


def _correct(candidate: StoredAnalysis) -> bool | None:
    return candidate.tables.candidates[0].correct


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
