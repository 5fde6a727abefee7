"""Propensity diagnostics as alarms: how often flags and other thresholds detect a wrong model."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from ...study.weighting import FLAGGED, UNFLAGGED
from ..candidates import KINDS, Candidates
from ..document import (
    Block,
    Columns,
    Paragraph,
    only_if,
    simulated,
    table,
    whole,
)
from ..figures import propensity as figures
from ..grouping import grouped
from ..numbers import to_mcse
from ..printed import shown, with_interval
from ..rows import Row, ThresholdRow
from ..tables import MCSE_NOTE, notes, trouble_columns
from ..words import diagnostic


def flags(candidates: Candidates) -> Iterator[Block]:
    """Tabulate and draw how often each flag is raised."""
    view = candidates.view
    rows = [row for flag in candidates.weighting.flags for row in candidates.rates(flag)]
    if not rows:
        return
    yield Paragraph(
        "A flag's rate is a false-alarm rate where the candidate is correct, and a detection rate where it "
        "is not. These words concern the model alone: a flag on a correct model may still point to weak "
        "overlap. The oracle's rate is not that of a correct refitted model, since a fit also removes "
        "chance imbalance."
        + only_if(
            None in candidates.correct.values(),
            " A rate is unclassified where it is not known whether the candidate is correct.",
        )
    )
    records = (
        {"Flag": row.quantity}
        | candidates.where(row.key)
        | {"Reading": candidates.reading(row.key), "Rate": shown(row)}
        | {"95% interval": f"{to_mcse(row.low, 0.01)}–{to_mcse(row.high, 0.01)}"}
        | {"Replicates used": whole(row.used)}
        | trouble_columns(view, row.key)
        for row in rows
    )
    note = (
        notes(rows) + " Intervals are Wilson's. A flag that needs the weights is unknown where they failed."
    )
    yield from table("flags", "How often each flag is raised.", records, note)
    yield from figures.flag_plots(candidates)
    yield from _bias_by_flag(candidates, rows)


def _bias_by_flag(candidates: Candidates, rows: Sequence[Row]) -> Iterator[Block]:
    """Tabulate the bias with and without each flag. The two sets are disjoint, so their variances add."""
    view = candidates.view
    split, biases = [], []
    for estimand, row in product(view.estimands, rows):
        raised, quiet = (
            view.get(row.key, estimand, "bias", side + row.quantity) for side in (FLAGGED, UNFLAGGED)
        )
        biases += [raised, quiet]
        if raised.used and quiet.used:
            gap = simulated(raised.value - quiet.value, math.hypot(raised.mcse, quiet.mcse))
            split.append(
                {"Estimand": only_if(len(view.estimands) > 1, estimand), "Flag": row.quantity}
                | candidates.where(row.key)
                | {"Flagged": whole(raised.used), "Bias if flagged": shown(raised)}
                | {"Not flagged": whole(quiet.used), "Bias if not": shown(quiet), "Difference": gap}
            )
    note = notes(biases) + " A row is left out where a flag is raised always or never."
    yield from table("flag-bias", "Bias among the replicates with and without each flag.", split, note)


def thresholds(candidates: Candidates) -> Iterator[Block]:
    """Tabulate and draw how each diagnostic would do at other thresholds."""
    if not candidates.view.thresholds:
        return
    by_alarm: dict[str, list[Columns]] = {}
    in_order = sorted(candidates.view.thresholds, key=lambda row: (row.quantity, row.direction))
    for rows in grouped(in_order, lambda row: (row.quantity, row.direction, row.key)).values():
        by_measure = {row.measure: row for row in rows}
        if "calibrated_rate" in by_measure:
            alarm = f"{diagnostic(rows[0].quantity, in_sentence=True)} is {rows[0].direction}"
            by_alarm.setdefault(alarm, []).append(_calibrated(candidates, by_measure))
    yield Paragraph(
        "A threshold can be set so that a correct, refitted model passes it in 95% of samples. It holds for "
        "that model and sample size only: a model with a term for each thing to be balanced has a threshold "
        "near 0. The AUC is the chance that a candidate looks worse than that model does in another sample, "
        "so 0.5 means that no threshold tells them apart."
        if by_alarm
        else f"No {KINDS['fitted']} candidate is known to be correct, so no threshold can be set to 5% "
        "false alarms."
    )
    note = (
        MCSE_NOTE
        + " A rate's includes the error of the threshold. Thresholds have 95% Monte Carlo intervals."
    )
    for number, (alarm, records) in enumerate(by_alarm.items(), 1):
        caption = f"How often {alarm} the threshold that gives 5% false alarms."
        yield from table(f"thresholds-{number}", caption, records, note)
    yield from figures.threshold_plots(candidates)


def _calibrated(candidates: Candidates, by_measure: Mapping[str, ThresholdRow]) -> Columns:
    """Return one candidate's row: its own threshold if it has one, and its rate at the reference's."""
    rate, threshold, auc = by_measure["calibrated_rate"], by_measure.get("threshold"), by_measure.get("auc")
    return candidates.where(rate.key) | {
        "Its own 5% threshold": with_interval(threshold) if threshold else "",
        "Threshold from": rate.reference,
        "Reading": rate.reading,
        "Rate": shown(replace(rate, measure="rate")),
        "AUC": shown(auc) if auc else "",
        "Replicates used": whole(rate.used),
    }
