"""The figures of a trial in time: when its looks fall, and how its size and duration are spread."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from ...results.quantities import Quantity
from ..document import Chart, Ref
from ..grid import evenly
from ..grouping import grouped
from ..numbers import plain
from ..rows import AnalysisKey
from ..schedule import TIME
from ..view import View
from .canvas import Figure, Style, line_style, panels

MOST_SCENARIOS = 8  # two rows of panels
MOST_REPLICATES = 20_000  # behind a distribution's curve; more would move it by less than a line's width
CURVE_POINTS = 400
LARGEST_HALF_WIDTH = 0.98  # times 1 / sqrt(R): that of a 95% interval for a share, 1.96 sqrt(1/2 * 1/2 / R)


def timeline(view: View) -> list[Chart]:
    """Chart the number enrolled against the date, at each look and at the end."""
    if not view.schedules.has_clock:
        return []
    by_scenario = _courses(view)
    caption = [
        f"Timeline{view.grid.among(by_scenario)}. Each small mark is a look, at its mean date and mean "
        "number "
        "enrolled among the trials that had it. The large hollow mark is the end of a trial that no rule "
        "stopped. Level bars run from the 5th to the 95th percentile of the date; the Monte Carlo errors of "
        "the means are in ",
        Ref("stopping"),
        ".",
    ]
    return [Chart("timeline-figure", caption, partial(_draw_timeline, view, by_scenario))]


def distribution(view: View, key: str, quantity: str, axis: str) -> list[Chart]:
    """Chart the cumulative distribution of the sample size or the duration, under each design."""
    by_scenario = _courses(view)
    keys = [key for keys in by_scenario.values() for key in keys]
    if not any(view.get(key, quantity, "sd").value > 0 for key in keys):
        return []
    fewest = min(MOST_REPLICATES, *filter(None, (view.get(key, quantity, "mean").used for key in keys)))
    caption = (
        f"Cumulative distribution of the {quantity.replace('_', ' ')}{view.grid.among(by_scenario)}. A curve "
        f"further to the left means a {'shorter' if quantity == 'duration' else 'smaller'} trial. The 95% "
        "Monte Carlo interval of any height is within about "
        f"{plain(LARGEST_HALF_WIDTH / math.sqrt(fewest), 2)} "
        "of it."
    )
    return [Chart(f"{key}-figure", caption, partial(_draw_distribution, view, by_scenario, quantity, axis))]


def _courses(view: View) -> dict[str, list[AnalysisKey]]:
    """Return, for scenarios from across the grid, the analyses that run a course of their own."""
    scenarios = evenly(list(view.scenarios), MOST_SCENARIOS)
    keys = [key for key in view.entries if key[0] in scenarios and view.schedules.leads(key[1])]
    return grouped(keys, lambda key: key[0])


def _styles(by_scenario: Mapping[str, Sequence[AnalysisKey]]) -> dict[str, Style]:
    analyses = dict.fromkeys(analysis for keys in by_scenario.values() for _, analysis in keys)
    return {analysis: line_style(position) for position, analysis in enumerate(analyses)}


def _draw_timeline(view: View, by_scenario: Mapping[str, Sequence[AnalysisKey]]) -> Figure:
    styles = _styles(by_scenario)
    titles = [view.grid.title((scenario, "")) for scenario in by_scenario]
    legend = styles if len(styles) > 1 else {}
    figure, plots = panels(titles, view.schedules.heading(TIME), "Participants enrolled", legend)
    for axes, keys in zip(plots, by_scenario.values(), strict=True):
        for key in keys:
            schedule, style = view.schedules.records.get(key), styles[key[1]]
            looks = [_milestone(view, key, look, "all") for look in schedule.looks] if schedule else []
            end = _milestone(view, key, None, "completed" if schedule else "all")
            enrolled, date, early, late = np.array([*looks, end]).T
            axes.hlines(enrolled, early, late, color=style["color"], linewidth=0.6)
            axes.plot(date, enrolled, markevery=slice(len(looks)), **style)
            axes.plot(date[-1:], enrolled[-1:], **style | {"markersize": 7, "fillstyle": "none"})
    latest = max(axes.get_xlim()[1] for axes in plots)
    for axes in plots:
        axes.set_xlim(0, latest)
    plots[0].set_ylim(
        0, 1.08 * max(entry.n or 1 for label, entry in view.scenarios.items() if label in by_scenario)
    )
    return figure


def _milestone(view: View, key: AnalysisKey, look: float | None, subset: str) -> list[float]:
    """Return the mean number enrolled at a stage, and the mean, 5th and 95th percentile of its date."""
    look = int(look) if look and look.is_integer() else look  # as the stored quantities spell it
    size, date = (str(Quantity(name, look=look)) for name in ("sample_size", "duration"))
    dates = [view.get(key, date, measure, subset).value for measure in ("mean", "q05", "q95")]
    return [view.get(key, size, "mean", subset).value, *dates]


def _draw_distribution(
    view: View, by_scenario: Mapping[str, Sequence[AnalysisKey]], quantity: str, axis: str
) -> Figure:
    """Draw the share of trials at or below each value, through evenly spaced order statistics."""
    styles = _styles(by_scenario)
    titles = [view.grid.title((scenario, "")) for scenario in by_scenario]
    figure, plots = panels(titles, axis, "Share of trials at or below", styles if len(styles) > 1 else {})
    for axes, keys in zip(plots, by_scenario.values(), strict=True):
        for position, key in enumerate(keys):
            values = np.sort(view.stored(key, [quantity], MOST_REPLICATES)[quantity].dropna().to_numpy())
            if not len(values):
                continue
            shares = np.linspace(0, 1, CURVE_POINTS + 1)
            heights = np.quantile(values, shares, method="inverted_cdf")
            marked = (CURVE_POINTS * (position + 1) // (4 * (len(keys) + 1)), CURVE_POINTS // 4)
            axes.plot(heights, shares, markevery=marked, **styles[key[1]])
    limits = [limit for axes in plots if axes.lines for limit in axes.get_xlim()]
    for axes in plots:
        axes.set(xlim=(min(limits), max(limits)), ylim=(0, 1.02))
    return figure
