"""One measure across the scenario grid, drawn in the way that suits the grid's size and shape."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...results.rows import stem
from ...study.language.functions import Array
from ..document import Chart, Rich
from ..view import Row, View, grouped, letters, spell
from .canvas import (
    CHARACTER,
    COLOURS,
    GUIDE,
    Axes,
    Figure,
    Style,
    label,
    panels,
    series_style,
)

MOST_PANELS, MOST_ROWS, MOST_SORTINGS = 20, 30, 8  # what a page can show
LONG_TITLE = 60  # characters


class Point(NamedTuple):
    panel: str
    series: str
    x: float
    row: Row


def across_grid(
    view: View, key: str, what: Rich, rows: Sequence[Row], y: str, by_n: bool, guides: Sequence[float] = ()
) -> list[Chart]:
    """A chart of `rows`, against n if `by_n` and otherwise against the value with the most levels."""
    if len(rows) < 2:
        return []
    numeric = [name for name in view.varying if all(isinstance(x, float) for x in view.levels[name])]
    numeric.sort(key=lambda name: ((name == "n") == by_n, len(view.levels[name])), reverse=True)
    x = next((name for name in numeric if _readable(_on_curves(view, rows, name))), None)
    has_exact = any(math.isfinite(row.exact) for row in rows)
    if x:
        how = f" against {letters(x)}. Bars are 95% Monte Carlo intervals"
        how += ", and solid lines join the exact values." if has_exact else "."
        draw = partial(draw_curves, _on_curves(view, rows, x), letters(x), y, guides)
    elif len({(row.scenario, row.quantity) for row in rows}) <= MOST_ROWS:
        how = ". Bars are 95% Monte Carlo intervals"
        how += ", and upright ticks are exact values." if has_exact else "."
        draw = partial(_draw_list, view, rows, y, guides)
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


def draw_curves(points: Sequence[Point], x: str, y: str, guides: Sequence[float] = ()) -> Figure:
    by_panel = grouped(points, lambda point: point.panel)
    series = list(dict.fromkeys(point.series for point in points))
    levels = sorted({point.x for point in points})
    twelfth = (levels[-1] - levels[0]) / 12
    is_crowded = len(levels) > 2 and min(np.diff(levels)) < twelfth < levels[-1] - levels[-2]
    logarithmic = bool(is_crowded and 0 < 10 * levels[0] <= levels[-1])
    figure, found = panels(list(by_panel), x + " (log scale)" * logarithmic, y, _legend(series))
    place = np.log if logarithmic else np.asarray
    ends = place(levels)[[0, -1]]
    span = ends[1] - ends[0] or 1
    ticks = _spaced(found[0], list(map(spell, levels)), list(place(levels)), 1.2 * span)
    # The series at one level spread wider the more there are, but stay clear of the next level.
    nearest = min(np.diff(place(levels)), default=span)
    spread = max(0.06 * span, min(0.015 * len(series) * span, 0.18 * span, 0.7 * nearest))
    for axes, inside in zip(found, by_panel.values(), strict=True):
        for name, line in grouped(sorted(inside, key=lambda p: p.x), lambda point: point.series).items():
            style, rows = series_style(series.index(name)), [point.row for point in line]
            at = place([point.x for point in line]) + _dodge(series, name) * spread
            exact = np.array([row.exact for row in rows])
            if np.isfinite(exact).any():
                axes.plot(at, exact, color=style["color"], linewidth=0.9)
            _mark(axes, at, rows, style | {"linestyle": "" if np.isfinite(exact).all() else ":"})
        for guide in guides:
            axes.axhline(guide, **GUIDE)
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.set_xlim(ends[0] - 0.1 * span, ends[1] + 0.1 * span)
    return figure


def _on_curves(view: View, rows: Sequence[Row], x: str) -> list[Point]:
    """Analyses share a panel; with only one, so do the levels of another scenario value."""
    others = [name for name in view.varying if name != x]
    few = [name for name in others if len(view.levels[name]) <= len(COLOURS)]
    alone = len({row.analysis for row in rows}) == 1
    within = [max(few, key=lambda name: len(view.levels[name]))] if alone and few else []
    several = len({row.quantity for row in rows}) > 1
    points = []
    for row in rows:
        rest = view.setting(row.scenario, [name for name in others if name not in within])
        panel = "; ".join(filter(None, (row.quantity * several, rest)))
        series = view.setting(row.scenario, within) if within else row.analysis
        points.append(Point(panel, series, view.level(row.scenario, x), row))
    return points


def _readable(points: Sequence[Point]) -> bool:
    """Whether the panels are few and can be titled, and their lines have two points or more on average."""
    lines = {(point.panel, point.series) for point in points}
    titles = {point.panel for point in points}
    most = MOST_PANELS if max(map(len, titles)) <= LONG_TITLE else 2
    return len(titles) <= most and len(lines) <= len(points) / 2


def _draw_list(view: View, rows: Sequence[Row], y: str, guides: Sequence[float]) -> Figure:
    several = len({row.quantity for row in rows}) > 1
    places = list(dict.fromkeys((row.quantity, row.scenario) for row in rows))
    names = ["; ".join(filter(None, (x * several, view.title((at, ""))))) or x for x, at in places]
    by_analysis = grouped(rows, lambda row: row.analysis)
    series = list(by_analysis)
    height = min(0.14 + 0.09 * len(series), 7 / len(names))
    figure, (axes,) = panels([""], y, "", _legend(series), names, height)
    for position, (name, its) in enumerate(by_analysis.items()):
        at = np.array([places.index((row.quantity, row.scenario)) for row in its], float)
        at += 0.7 * _dodge(series, name)
        _mark(axes, at, its, series_style(position), sideways=True)
        axes.plot([row.exact for row in its], at, "|", color="black", markersize=8)
    for guide in guides:
        axes.axvline(guide, **GUIDE)
    return figure


def _is_vector(rows: Sequence[Row]) -> bool:
    return len({row.quantity for row in rows}) > 1


def _element(row: Row) -> int:
    """The position of a row's quantity in its vector: 3 for `p[3]`, and 0 for a scalar."""
    return int(row.quantity.partition("[")[2].removesuffix("]") or 0)


def _draw_elements(view: View, rows: Sequence[Row], y: str, guides: Sequence[float]) -> Figure:
    """A panel for each scenario, with the elements of a long vector side by side."""
    by_scenario = grouped(rows, lambda row: row.scenario)
    titles = [view.title((scenario, "")) for scenario in by_scenario]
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


def _sortings(view: View, rows: Sequence[Row]) -> dict[str, tuple[list[Any], Callable[[Row], Any]]]:
    """The panels of an overview, by title: the levels along each, and the level that a row has."""
    sortings: dict[str, tuple[list[Any], Callable[[Row], Any]]] = {}
    if _is_vector(rows):
        sortings[f"Element of {stem(rows[0].quantity)}"] = (sorted(set(map(_element, rows))), _element)
    if not view.varying:
        sortings["Scenario"] = (list(view.scenarios), lambda row: row.scenario)

    def level_of(name: str, row: Row) -> Any:
        return view.level(row.scenario, name)

    for name in sorted(view.varying, key=lambda name: -len(view.levels[name]))[:MOST_SORTINGS]:
        is_numeric = all(isinstance(level, float) for level in view.levels[name])
        levels = sorted(view.levels[name]) if is_numeric else view.levels[name]
        sortings[letters(name)] = (levels, partial(level_of, name))
    return sortings


def _draw_overview(view: View, rows: Sequence[Row], y: str, guides: Sequence[float]) -> Figure:
    """Every figure of a large grid, once in each panel, sorted by a different value in each."""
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
        ticks = _spaced(axes, words, range(len(levels)), len(levels))
        axes.set_xticks(list(ticks), list(ticks.values()))
    return figure


def _mark(
    axes: Axes, at: Array, rows: Sequence[Row], style: Style, sideways: bool = False, bar: float = 1
) -> None:
    """Values with their intervals. All the bars are one line, broken by NaN, which is quick to draw."""
    order = slice(None, None, -1 if sideways else 1)
    ends = np.ravel([(row.low, row.high, np.nan) for row in rows])
    axes.plot(*(np.repeat(at, 3), ends)[order], color=style["color"], linewidth=bar)
    axes.plot(*(at, [row.value for row in rows])[order], **style)


def _legend(series: Sequence[str]) -> dict[str, Style]:
    return {name: series_style(at) for at, name in enumerate(series)} if len(series) > 1 else {}


def _dodge(series: Sequence[str], name: str) -> float:
    """A shift between -0.5 and 0.5 that keeps one series' bars off another's."""
    return (series.index(name) + 0.5) / len(series) - 0.5


def _spaced(axes: Axes, words: Sequence[str], places: Sequence[float], span: float) -> dict[float, str]:
    """As many of the tick labels as do not touch, on an axis that is `span` long."""
    gap = span * CHARACTER * (max(map(len, words)) + 1) / (axes.bbox.width / axes.figure.dpi)
    kept, last = {}, -math.inf
    for word, place in zip(words, places, strict=True):
        if place - last >= gap:
            kept[place], last = word, place
    return kept
