"""The estimates and their intervals, and each posterior distribution."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from ..document import Block, Chart, Columns, Value, known, only_if, section, table
from ..figures.canvas import GUIDE, Axes, Figure, Style, line_style, panels, series_style
from ..numbers import plain
from ..printed import UNRELIABLE
from ..tables import UNRELIABLE_NOTE
from ..words import prose
from .summary import printed_estimate
from .view import FitView

MOST_PANELS = 12
TABULATED = (5, 25, 50, 75, 95)  # percents


def estimates(view: FitView) -> Iterator[Block]:
    """Tabulate and draw the estimates, and then the posteriors."""
    labels = list(
        dict.fromkeys(label for name in view.analyses for label in view.quantities(name, "estimate"))
    )
    places = [
        (name, label) for label in labels for name in view.analyses if view.has(name, label, "estimate")
    ]
    level = f"{plain(100 * view.study.level)}%"
    note = ""
    if any(view.record.analyses[name].has_posterior for name, _ in places):
        note = "For a posterior, the SE is its SD and the interval has equal tails."
    if any(view.has(*place, "mcse") for place in places):
        note += " The MCSE is the error that sampling leaves in the posterior mean."
    if any(view.has(*place, "unreliable") for place in places):
        note += UNRELIABLE_NOTE
    records = (_record(view, *place) for place in places)
    yield from table("estimates", f"The estimates, with {level} intervals.", records, note.strip())

    drawn = [
        label for label in labels if any(math.isfinite(view.get(x, label, "estimate")) for x in view.analyses)
    ]
    if len(places) > len(labels) and drawn:
        caption = f"The estimates and their {level} intervals{_some(drawn)}."
        yield Chart("estimates-figure", caption, partial(_draw_intervals, view, drawn[:MOST_PANELS]))
    yield from section("Posterior distributions", _posteriors(view, labels))


def _record(view: FitView, analysis: str, label: str) -> Columns:
    estimate, low, high = printed_estimate(view, analysis, label)
    mark = only_if(view.has(analysis, label, "unreliable"), UNRELIABLE)
    se, mcse = view.get(analysis, label, "se"), view.get(analysis, label, "mcse")
    return (
        {"Estimand": label, "Units": view.units(label)}
        | view.column(analysis)
        | {
            "Estimate": Value(estimate + mark, view.get(analysis, label, "estimate")),
            "SE": Value(plain(se, 3), se),
            "Lower limit": Value(low, view.get(analysis, label, "low")),
            "Upper limit": Value(high, view.get(analysis, label, "high")),
            "MCSE": Value(plain(mcse, 2), mcse),
            "Trouble": only_if(
                view.get(analysis, "converged") == 0, prose(view.record.analyses[analysis].reason)
            ),
        }
    )


def _posteriors(view: FitView, labels: Sequence[str]) -> Iterator[Block]:
    percentiles = view.record.percentiles
    places = [(name, label) for label in labels for name in percentiles if label in percentiles[name]]
    records = (
        {"Estimand": label}
        | view.column(name)
        | {f"{percent}%": known(percentiles[name][label][percent]) for percent in TABULATED}
        for name, label in places
    )
    yield from table("percentiles", "Percentiles of each posterior.", records)
    drawn = list(dict.fromkeys(label for _, label in places))
    if drawn:
        caption = f"The posterior probability that the estimand exceeds each value{_some(drawn)}."
        yield Chart("posterior-figure", caption, partial(_draw_posteriors, view, drawn[:MOST_PANELS]))


def _some(labels: Sequence[str]) -> str:
    return only_if(len(labels) > MOST_PANELS, f", for the first {MOST_PANELS} of {len(labels):,} estimands")


def _titles(view: FitView, labels: Sequence[str]) -> list[str]:
    return [label + only_if(view.units(label), f" ({view.units(label)})") for label in labels]


def _draw_intervals(view: FitView, labels: Sequence[str]) -> Figure:
    names = [name for name in view.analyses if view.quantities(name, "estimate")]
    figure, plots = panels(_titles(view, labels), "Estimate", "", {}, names, across=3)
    for axes, label in zip(plots, labels, strict=True):
        for position, name in enumerate(names):
            style = series_style(view.analyses.index(name))
            ends = [view.get(name, label, end) for end in ("low", "high")]
            axes.plot(ends, [position, position], color=style["color"])
            axes.plot([view.get(name, label, "estimate")], [position], **style)
        _mark_zero(axes)
    return figure


def _draw_posteriors(view: FitView, labels: Sequence[str]) -> Figure:
    percentiles = {name: curves for name, curves in view.record.percentiles.items() if curves}
    styles: dict[str, Style] = {
        name: line_style(view.analyses.index(name)) | {"markevery": 4} for name in percentiles
    }
    legend = styles if len(view.analyses) > 1 else {}
    figure, plots = panels(_titles(view, labels), "Value", "Probability of more", legend, across=3)
    for axes, label in zip(plots, labels, strict=True):
        for name, curves in percentiles.items():
            curve = curves.get(label, {})
            axes.plot(list(curve.values()), [1 - percent / 100 for percent in curve], **styles[name])
        axes.set_ylim(-0.03, 1.03)
        _mark_zero(axes)
    return figure


def _mark_zero(axes: Axes) -> None:
    low, high = axes.get_xlim()
    if low < 0 < high:
        axes.axvline(0, **GUIDE)
