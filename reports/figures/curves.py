"""One measure across the scenario grid, drawn in the way that suits the grid's size and shape."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...study.language.functions import Array
from ..document import Chart, Rich, only_if
from ..formula import letters
from ..grid import spell
from ..grouping import grouped
from ..rows import (
    Level,
    Row,
    stem,
)
from ..view import View
from .canvas import (
    COLOURS,
    GUIDE,
    Axes,
    Figure,
    Style,
    label,
    panels,
    series_style,
    spaced,
)

MOST_PANELS, MOST_ROWS, MOST_SORTINGS = 20, 30, 8  # what a page can show
LONG_TITLE = 60  # characters
MANY_LEVELS = 12  # along a curve; with more, markers of the usual size would touch


class Point(NamedTuple):
    """A figure, with the panel and the line that it is drawn in, and its place along that line."""

    panel: str
    series: str
    x: float
    row: Row


def across_grid(
    view: View, key: str, what: Rich, rows: Sequence[Row], y: str, by_n: bool, guides: Sequence[float] = ()
) -> list[Chart]:
    """Chart the rows as curves if they can be read so; else as a list, by element or as an overview.

    Curves run along n if `by_n`, and otherwise along the scenario value with the most levels. `guides` are
    dashed lines.
    """
    if len(rows) < 2:
        return []
    numeric = list(view.grid.numeric)
    numeric.sort(key=lambda name: ((name == "n") == by_n, len(view.grid.levels[name])), reverse=True)
    x = next((name for name in numeric if _readable(_on_curves(view, rows, name))), None)
    has_exact = any(row.has_exact for row in rows)
    if x:
        how = f" against {letters(x)}. Bars are 95% Monte Carlo intervals"
        how += ", and solid lines join the exact values." if has_exact else "."
        draw = partial(draw_curves, _on_curves(view, rows, x), letters(x), y, guides)
    elif len({(row.scenario, row.quantity) for row in rows}) <= MOST_ROWS:
        how = ". Bars are 95% Monte Carlo intervals"
        how += ", and upright ticks are exact values." if has_exact else "."
        draw = partial(draw_list, view, rows, y, guides)
    elif _is_vector(rows) and len({row.scenario for row in rows}) <= MOST_PANELS:
        how = " for each element. Bars are 95% Monte Carlo intervals"
        how += ", and level ticks are exact values." if has_exact else "."
        draw = partial(_draw_elements, view, rows, y, guides)
    else:
        sorter = "the element or by one scenario value" if _is_vector(rows) else "one scenario value"
        how = " in every scenario, with 95% Monte Carlo intervals. Each panel sorts the same figures by "
        how += f"{sorter}, and spreads them sideways so that they can be told apart."
        draw = partial(_draw_overview, view, rows, y, guides)
    return [Chart(key, [what, how], draw)]


def draw_curves(
    points: Sequence[Point],
    x: str,
    y: str,
    guides: Sequence[float] = (),
    level_names: Mapping[float, str] | None = None,
) -> Figure:
    """Draw lines of points against `x`, on a log scale if its lower levels would be crowded.

    A level in `level_names` is labelled by its name, and not by its number.
    """
    by_panel = grouped(points, lambda point: point.panel)
    series = list(dict.fromkeys(point.series for point in points))
    levels = sorted({point.x for point in points})
    twelfth = (levels[-1] - levels[0]) / 12
    is_crowded = len(levels) > 2 and min(np.diff(levels)) < twelfth < levels[-1] - levels[-2]
    logarithmic = bool(is_crowded and 0 < 10 * levels[0] <= levels[-1])
    figure, plots = panels(list(by_panel), x + only_if(logarithmic, " (log scale)"), y, _legend(series))
    place = np.log if logarithmic else np.asarray
    ends = place(levels)[[0, -1]]
    span = ends[1] - ends[0] or 1
    words = [(level_names or {}).get(level, spell(level)) for level in levels]
    ticks = spaced(plots[0], words, list(place(levels)), 1.2 * span, keep_last=bool(level_names))
    # The series at one level spread wider the more there are, but stay clear of the next level.
    nearest = min(np.diff(place(levels)), default=span)
    spread = max(0.06 * span, min(0.015 * len(series) * span, 0.18 * span, 0.7 * nearest))
    if len(levels) > MANY_LEVELS:
        spread = min(spread, 0.7 * span / len(levels))
    for axes, in_panel in zip(plots, by_panel.values(), strict=True):
        for name, line in grouped(sorted(in_panel, key=lambda p: p.x), lambda point: point.series).items():
            style, rows = series_style(series.index(name)), [point.row for point in line]
            at = place([point.x for point in line]) + _dodge(series, name) * spread
            exact = np.array([row.exact for row in rows])
            if np.isfinite(exact).any():
                axes.plot(at, exact, color=style["color"], linewidth=0.9)
            style["linestyle"] = "" if np.isfinite(exact).all() else ":"
            _mark(axes, at, rows, style | ({"markersize": 2.5} if len(levels) > MANY_LEVELS else {}))
        for guide in guides:
            axes.axhline(guide, **GUIDE)
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.set_xlim(ends[0] - 0.1 * span, ends[1] + 0.1 * span)
    return figure


def _on_curves(view: View, rows: Sequence[Row], x: str) -> list[Point]:
    """Assign rows to panels and lines. Analyses share a panel or, if there is one, a value's levels do."""
    others = [name for name in view.grid.varying if name != x]
    few = [name for name in others if len(view.grid.levels[name]) <= len(COLOURS)]
    alone = len({row.analysis for row in rows}) == 1
    within = [max(few, key=lambda name: len(view.grid.levels[name]))] if alone and few else []
    several = len({row.quantity for row in rows}) > 1
    points = []
    for row in rows:
        rest = view.grid.setting(row.scenario, [name for name in others if name not in within])
        panel = "; ".join(filter(None, (only_if(several, row.quantity), rest)))
        series = view.grid.setting(row.scenario, within) if within else row.analysis
        points.append(Point(panel, series, view.grid.numeric[x][row.scenario], row))
    return points


def _readable(points: Sequence[Point]) -> bool:
    """Whether the panels are few and can be titled, and their lines have two points or more on average."""
    lines = {(point.panel, point.series) for point in points}
    titles = {point.panel for point in points}
    most = MOST_PANELS if max(map(len, titles)) <= LONG_TITLE else 2
    return len(titles) <= most and len(lines) <= len(points) / 2


def draw_list(view: View, rows: Sequence[Row], y: str, guides: Sequence[float]) -> Figure:
    """Draw a line of the plot for each scenario and quantity, with the figures running sideways."""
    several = len({row.quantity for row in rows}) > 1
    places = list(dict.fromkeys((row.quantity, row.scenario) for row in rows))
    names = [
        "; ".join(filter(None, (only_if(several, quantity), view.grid.title((scenario, ""))))) or quantity
        for quantity, scenario in places
    ]
    by_analysis = grouped(rows, lambda row: row.analysis)
    series = list(by_analysis)
    height = min(0.14 + 0.09 * len(series), 7 / len(names))
    figure, (axes,) = panels([""], y, "", _legend(series), names, height)
    for position, (name, drawn) in enumerate(by_analysis.items()):
        at = np.array([places.index((row.quantity, row.scenario)) for row in drawn], float)
        at += 0.7 * _dodge(series, name)
        _mark(axes, at, drawn, series_style(position), sideways=True)
        axes.plot([row.exact for row in drawn], at, "|", color="black", markersize=8)
    for guide in guides:
        axes.axvline(guide, **GUIDE)
    return figure


def _is_vector(rows: Sequence[Row]) -> bool:
    return len({row.quantity for row in rows}) > 1


def _element(row: Row) -> int:
    """Return the position of a row's quantity in its vector: 3 for `p[3]`, and 0 for a scalar."""
    return row.decoded.element or 0


def _draw_elements(view: View, rows: Sequence[Row], y: str, guides: Sequence[float]) -> Figure:
    """Draw a panel for each scenario, with the elements of a long vector side by side."""
    by_scenario = grouped(rows, lambda row: row.scenario)
    titles = [view.grid.title((scenario, "")) for scenario in by_scenario]
    series = list(dict.fromkeys(row.analysis for row in rows))
    length = 1 + max(map(_element, rows))
    across = 1 if len(titles) <= 3 else 2 if len(titles) <= 10 else 4
    x = f"Element of {stem(rows[0].quantity)}"
    figure, plots = panels(titles, x, y, _legend(series), across=across)
    marker_size = 4 if length * len(series) * across <= 80 else 2
    for axes, in_scenario in zip(plots, by_scenario.values(), strict=True):
        for analysis, drawn in grouped(in_scenario, lambda row: row.analysis).items():
            at = np.array([_element(row) for row in drawn]) + 0.7 * _dodge(series, analysis)
            style = series_style(series.index(analysis)) | {"markersize": marker_size}
            _mark(axes, at, drawn, style, bar=marker_size / 4)
            axes.plot(at, [row.exact for row in drawn], "_", color="black", markersize=1.5 * marker_size)
        for guide in guides:
            axes.axhline(guide, **GUIDE)
        axes.locator_params(axis="x", integer=True)
        axes.set_xlim(-0.5 - 0.01 * length, 1.01 * length - 0.5)
    return figure


def _sortings(view: View, rows: Sequence[Row]) -> dict[str, tuple[Sequence[Level], Callable[[Row], Level]]]:
    """Return the panels of an overview, by title: the levels along each, and the level that a row has."""
    sortings: dict[str, tuple[Sequence[Level], Callable[[Row], Level]]] = {}
    if _is_vector(rows):
        sortings[f"Element of {stem(rows[0].quantity)}"] = (sorted(set(map(_element, rows))), _element)
    if not view.grid.varying:
        sortings["Scenario"] = (list(view.scenarios), lambda row: row.scenario)

    def level_of(name: str, row: Row) -> Level:
        return view.grid.level(row.scenario, name)

    for name in sorted(view.grid.varying, key=lambda name: -len(view.grid.levels[name]))[:MOST_SORTINGS]:
        numbers = view.grid.numeric.get(name)
        levels = sorted(set(numbers.values())) if numbers else view.grid.levels[name]
        sortings[letters(name)] = (levels, partial(level_of, name))
    return sortings


def _draw_overview(view: View, rows: Sequence[Row], y: str, guides: Sequence[float]) -> Figure:
    """Draw every figure of a large grid once in each panel, sorted by a different value in each."""
    sortings = _sortings(view, rows)
    by_analysis = grouped(rows, lambda row: row.analysis)
    series = list(by_analysis)
    figure, plots = panels(list(sortings), "Level", y, _legend(series), across=2)
    for axes, (levels, level_of) in zip(plots, sortings.values(), strict=True):
        rank = {level: position for position, level in enumerate(levels)}
        for position, (analysis, drawn) in enumerate(by_analysis.items()):
            # Multiples of the golden ratio spread evenly, however many there are.
            spread = (np.arange(len(drawn)) * 0.618 % 1 - 0.5) / len(series) + _dodge(series, analysis)
            at = np.array([rank[level_of(row)] for row in drawn]) + 0.7 * spread
            _mark(axes, at, drawn, series_style(position) | {"markersize": 2}, bar=0.4)
        for guide in guides:
            axes.axhline(guide, **GUIDE)
        words = [label(spell(level), 1) for level in levels]
        ticks = spaced(axes, words, range(len(levels)), len(levels))
        axes.set_xticks(list(ticks), list(ticks.values()))
    return figure


def _mark(
    axes: Axes, at: Array, rows: Sequence[Row], style: Style, sideways: bool = False, bar: float = 1
) -> None:
    """Draw values with their intervals. The bars are one line, broken by NaN, which is quick to draw."""
    values = np.array([row.value for row in rows])
    ends, at_ends = np.ravel([(row.low, row.high, np.nan) for row in rows]), np.repeat(at, 3)
    bars, points = ((ends, at_ends), (values, at)) if sideways else ((at_ends, ends), (at, values))
    axes.plot(*bars, color=style["color"], linewidth=bar)
    axes.plot(*points, **style)


def _legend(series: Sequence[str]) -> dict[str, Style]:
    return {name: series_style(at) for at, name in enumerate(series)} if len(series) > 1 else {}


def _dodge(series: Sequence[str], name: str) -> float:
    """Return a shift between -0.5 and 0.5 that keeps one series' bars off another's."""
    return (series.index(name) + 0.5) / len(series) - 0.5
