"""The first part: what was found, and what needs attention."""

import math
from collections.abc import Iterator

from ..document import Block, Bullets, Code, Paragraph, Ref, Rich, Strong, only_if, section
from ..numbers import count, plain, to_mcse, with_unit
from ..words import authored, capital, joined, prose, quoted
from .view import FitView

MOST_ESTIMATES = 4  # an analysis with more leaves them to the table
_STATES = {1.0: "holds", 0.0: "does not hold"}


def summary(view: FitView) -> Iterator[Block]:
    """State each analysis's estimates, verdict and decisions, and then the warnings."""
    record = view.record
    source = "a data frame" if record.data == "DataFrame" else Code(record.data)
    yield Paragraph(
        [f"This report is of {count(record.rows, 'participant')} in ", source, f"{_cutoff(view)}."]
    )
    yield from authored(view.study.text.objective)
    yield Bullets(
        [
            [Strong(f"{name}. "), [[sentence, " "] for sentence in _sentences(view, name)]]
            for name in view.analyses
        ]
    )
    yield from section(
        "Warnings", [Bullets([capital(prose(note)) + "." for note in record.notes])] if record.notes else []
    )


def _cutoff(view: FitView) -> str:
    cutoff = view.record.cutoff
    if cutoff is None:
        return ""
    time = with_unit(plain(cutoff.time), cutoff.unit) if cutoff.unit else f"time {plain(cutoff.time)}"
    if cutoff.date:
        return f", as they were known on {cutoff.date}, {time} from {cutoff.start}"
    return f", as they were known at {time}"


def _sentences(view: FitView, analysis: str) -> Iterator[Rich]:
    record = view.record.analyses[analysis]
    if view.get(analysis, "failed") == 1:
        yield f"The fit failed: {prose(record.reason)}."
    else:
        yield from _estimates(view, analysis)
        if view.get(analysis, "converged") == 0:
            yield f"Take care: {prose(record.reason)}."
    if record.verdict:
        yield f"At {record.stage}, {prose(record.verdict)}."
    for state in (*_STATES.values(), "is unknown"):
        decided = [
            x for x in view.decisions(analysis) if _STATES.get(view.get(analysis, x), "is unknown") == state
        ]
        if decided:
            yield f"The decision {joined([f'“{name}”' for name in decided])} {state}."
    if analysis in view.candidates and view.study.weighting and view.get(analysis, "failed") != 1:
        yield f"The largest absolute SMD after weighting is {plain(view.get(analysis, 'max_smd'), 3)}."
        raised = [flag for flag in view.study.weighting.flags if view.get(analysis, flag) == 1]
        if raised:
            yield f"It raises the flag{only_if(len(raised) > 1, 's')} {quoted(raised)}."
    treated, controls = (view.get(analysis, size) for size in ("n_treated", "n_control"))
    if analysis in view.candidates and treated > 0:
        yield f"It compares {count(treated)} treated with {count(controls, 'control')}."
    elif view.get(analysis, "rows_analysed") < view.record.rows:
        yield f"It analyses {count(view.get(analysis, 'rows_analysed'))} of the participants."


def _estimates(view: FitView, analysis: str) -> Iterator[Rich]:
    labels = view.quantities(analysis, "estimate")
    if len(labels) > MOST_ESTIMATES:
        yield [f"Its {len(labels):,} estimates are in ", Ref("estimates"), "."]
        return
    kind = "credible interval" if view.record.analyses[analysis].has_posterior else "interval"
    for label in labels:
        estimate, low, high = printed_estimate(view, analysis, label)
        units = only_if(view.units(label), f" ({view.units(label)})")
        has_interval = not math.isnan(view.get(analysis, label, "low"))
        interval = only_if(
            has_interval, f", with a {plain(100 * view.study.level)}% {kind} of {low} to {high}"
        )
        yield f"The estimate of {label}{units} is {estimate}{interval}."
        if view.get(analysis, label, "unreliable") == 1:
            yield "Its posterior has so heavy a tail that a mean may not exist."


def printed_estimate(view: FitView, analysis: str, label: str) -> list[str]:
    """Print an estimate and its interval's ends to three digits of its standard error.

    An end that would then round to 0 keeps two digits of its own, since its sign may be the finding.
    """
    estimate, low, high, se = (view.get(analysis, label, part) for part in ("estimate", "low", "high", "se"))
    unit = min(se, high - low) / 10  # a heavy tail can make the standard error vast
    return [
        plain(value, 2) if 0 < abs(value) < unit / 10 else to_mcse(value, unit)
        for value in (estimate, low, high)
    ]
