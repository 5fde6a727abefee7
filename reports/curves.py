"""One measure across the scenario grid, drawn in the way that suits the grid's size and shape."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from calibrant.reports.canvas import (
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
from calibrant.reports.document import Chart, Rich
from calibrant.reports.view import Row, View, grouped, letters, spell
from calibrant.study.functions import Array

MOST_PANELS, MOST_ROWS = 20, 30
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
    else:
        how = " in every scenario, with 95% Monte Carlo intervals. Each panel sorts the same figures by one "
        how += "scenario value, and spreads them sideways so that they can be told apart."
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
    for axes, inside in zip(found, by_panel.values(), strict=True):
        for name, line in grouped(sorted(inside, key=lambda p: p.x), lambda point: point.series).items():
            style, rows = series_style(series.index(name)), [point.row for point in line]
            at = place([point.x for point in line]) + _dodge(series, name) * span * 0.06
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


def _draw_overview(view: View, rows: Sequence[Row], y: str, guides: Sequence[float]) -> Figure:
    names = sorted(view.varying, key=lambda name: -len(view.levels[name]))[:8]
    by_analysis = grouped(rows, lambda row: row.analysis)
    series = list(by_analysis)
    figure, found = panels(
        list(map(letters, names)), "Level of the scenario value", y, _legend(series), across=2
    )
    for axes, name in zip(found, names, strict=True):
        numeric = all(isinstance(level, float) for level in view.levels[name])
        levels = sorted(view.levels[name]) if numeric else view.levels[name]
        rank = {level: position for position, level in enumerate(levels)}
        for position, (analysis, its) in enumerate(by_analysis.items()):
            spread = (np.arange(len(its)) * 0.618 % 1 - 0.5) / len(series) + _dodge(series, analysis)
            at = np.array([rank[view.level(row.scenario, name)] for row in its]) + 0.7 * spread
            _mark(axes, at, its, series_style(position) | {"markersize": 2}, bar=0.4)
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
