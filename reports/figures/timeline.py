"""The figures of a trial in time: when its looks fall, and how its size and duration are spread."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from ...results.quantities import Quantity
from ..document import Chart, Ref, Rich
from ..grid import evenly
from ..grouping import grouped
from ..numbers import plain
from ..rows import AnalysisKey
from ..schedule import TIME
from ..view import View
from .canvas import GUIDE, Figure, Style, line_style, panels, series_style

MOST_SCENARIOS = 8  # two rows of panels
MOST_TIMELINES = 24  # the lines that fit on a page
FEW_LOOKS = 6  # more would run their bars and labels together
MOST_REPLICATES = 20_000  # behind a distribution's curve; more would move it by less than a line's width
CURVE_POINTS = 400
LARGEST_HALF_WIDTH = 0.98  # times 1 / sqrt(R): that of a 95% interval for a share, 1.96 sqrt(1/2 * 1/2 / R)

LOOK: Style = series_style(0) | {"markersize": 3}
END: Style = series_style(1) | {"markersize": 5}


def timeline(view: View) -> list[Chart]:
    """Chart the date of each look and of the end, with a line for each design in each scenario."""
    if not view.schedules.has_clock:
        return []
    by_scenario = _courses(view)
    keys = [key for keys in by_scenario.values() for key in keys][:MOST_TIMELINES]
    caption: Rich = [
        f"Timeline{view.grid.among({scenario for scenario, _ in keys})}. A look is at its mean date among "
        "the trials that had it, and the end at its mean date among those that no rule stopped. Bars run "
        "from the 5th to the 95th percentile of the date. Where looks are few, each has a bar and its count. "
        "The means' Monte Carlo errors are in ",
        Ref("stopping"),
        ".",
    ]
    return [Chart("timeline-figure", caption, partial(_draw_timeline, view, keys))]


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


def _draw_timeline(view: View, keys: Sequence[AnalysisKey]) -> Figure:
    """Draw each course as a line from time 0. A few looks are labelled by their counts."""
    names = [view.grid.title(key) for key in keys]
    x = view.schedules.heading(TIME)
    figure, (axes,) = panels([""], x, "", {"look": LOOK, "end": END}, names, row_height=0.3)
    for line, key in enumerate(keys):
        schedule = view.schedules.records.get(key)
        looks = schedule.looks if schedule else ()
        end = _dates(view, key, None, "completed" if schedule else "all")
        means, early, late = np.array([*(_dates(view, key, look, "all") for look in looks), end]).T
        level = np.full(len(means), line)
        axes.plot([0, np.nanmax([0, *means])], [line, line], color=GUIDE["color"], linewidth=0.5)
        axes.plot(means[:-1], level[:-1], **LOOK)
        axes.plot(means[-1], line, **END)
        barred = slice(None) if len(looks) <= FEW_LOOKS else slice(-1, None)
        axes.hlines(level[barred], early[barred], late[barred], color=LOOK["color"], linewidth=4, alpha=0.3)
        for look, date in zip(looks, means, strict=False) if len(looks) <= FEW_LOOKS else ():
            if math.isfinite(date):
                axes.text(date, line - 0.15, plain(look, 12), ha="center", size=6.5, in_layout=False)
    axes.set_xlim(left=0)
    return figure


def _dates(view: View, key: AnalysisKey, look: float | None, subset: str) -> list[float]:
    """Return the mean, the 5th and the 95th percentile of the date of a look, or of the end."""
    look = int(look) if look and look.is_integer() else look  # as the stored quantities spell it
    date = str(Quantity("duration", look=look))
    return [view.get(key, date, measure, subset).value for measure in ("mean", "q05", "q95")]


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
