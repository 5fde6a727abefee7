"""The figures that run along a trial's stages: example paths, and the mean allocation and state."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ...diagnostics.montecarlo import multiplier
from ...results.records import ExamplePath, MeanByStage, PathLimit, Record
from ..document import Chart, Rich, only_if
from ..grouping import grouped
from ..rows import AnalysisKey
from ..view import View
from ..words import as_written
from .canvas import COLOURS, DASHES, Axes, Figure, Style, line_style, panels, spaced

MOST_PATH_PANELS = 12
MOST_MARKERS = 10  # along one line
PATH: Style = {"color": "#66707a", "linewidth": 0.7, "marker": ".", "markersize": 2.5}
STOP: Style = {"color": "black", "linestyle": "", "marker": "x", "markersize": 5, "zorder": 4}
OTHER_STOP: Style = STOP | {"marker": "s", "markersize": 4, "fillstyle": "none"}


def key_of(record: Record) -> AnalysisKey:
    """Return the scenario and the analysis that a record is about."""
    return record.scenario, record.analysis or ""


def example_paths(view: View) -> Iterator[Chart]:
    """Chart each statistic that a stopping rule reads, in a few trials, against the rules' thresholds."""
    by_statistic = grouped(
        view.tables.paths, lambda path: (path.statistic, view.schedules.unit(path.analysis or ""))
    )
    for number, ((statistic, unit), paths) in enumerate(by_statistic.items(), 1):
        by_panel = dict(list(grouped(paths, key_of).items())[:MOST_PATH_PANELS])
        limits = [
            limit
            for limit in view.tables.path_limits
            if limit.statistic == statistic and key_of(limit) in by_panel
        ]
        trials = len({path.replicate for path in paths})
        caption: Rich = [
            "Paths of ",
            as_written(statistic),
            f" in the first {f'{trials} trials' if trials > 1 else 'trial'}",
            view.grid.among({scenario for scenario, _ in by_panel}),
            ". Each thin line is one trial, not an average, with a mark where it was stopped.",
            only_if(statistic in view.study.state, " The state is shown after each look's updates."),
            only_if(
                limits,
                " Triangles are thresholds, and point to the side on which the comparison holds; a rule may "
                "have other conditions too.",
            ),
        ]
        yield Chart(f"paths-{number}-figure", caption, partial(_draw_paths, view, by_panel, limits, unit))


def draw_means(view: View, records: Sequence[MeanByStage], titles: Sequence[str], y: str) -> Figure:
    """Draw a panel for each title, with a line for each scenario and a band for its Monte Carlo interval.

    The records are of one analysis, and `titles` has an entry for each of them.
    """
    by_panel = grouped(zip(titles, records, strict=True), lambda pair: pair[0])
    scenarios = list(dict.fromkeys(record.scenario for record in records))
    legend = {view.grid.setting(label): line_style(position) for position, label in enumerate(scenarios)}
    keys = list(dict.fromkeys(map(key_of, records)))
    names, x = _stage_axis(view, keys)
    figure, plots = panels(list(by_panel), x, y, legend if len(scenarios) > 1 else {})
    for axes, in_panel in zip(plots, by_panel.values(), strict=True):
        for _, record in in_panel:
            style = line_style(scenarios.index(record.scenario))
            means, stages = np.array(record.means), np.arange(len(record.means))
            margin = np.array(record.errors) * [multiplier(max(used - 1, 1)) for used in record.used]
            axes.fill_between(stages, means - margin, means + margin, color=style["color"], alpha=0.2, lw=0)
            axes.plot(stages, means, markevery=-(-len(stages) // MOST_MARKERS), **style)
        _label_stages(axes, names)
    highest = np.nanmax([record.means for record in records if key_of(record) == keys[0]], initial=0)
    plots[0].set_ylim(-0.03, min(1.03, max(plots[0].get_ylim()[1], highest)))
    return figure


def _stage_axis(view: View, keys: Sequence[AnalysisKey]) -> tuple[list[str], str]:
    """Return the names of the stages and of their axis. Where schedules differ, the stages are numbered."""
    schedules = {tuple(view.schedules.stage_names(key)) for key in keys}
    if len(schedules) == 1:
        return list(schedules.pop()), _look_axis(view, view.schedules.unit(keys[0][1]))
    return [str(number + 1) for number in range(max(map(len, schedules)))], "Stage (the last is the end)"


def _look_axis(view: View, unit: str) -> str:
    return f"{view.schedules.heading(unit)} at the look"


def _label_stages(axes: Axes, names: Sequence[str]) -> None:
    ticks = spaced(axes, names, range(len(names)), 1.1 * len(names), keep_last=True)
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_xlim(-0.3 - 0.02 * len(names), 1.02 * len(names) - 0.7)


def _draw_paths(
    view: View, by_panel: dict[AnalysisKey, list[ExamplePath]], limits: Sequence[PathLimit], unit: str
) -> Figure:
    sides = dict.fromkeys((limit.rule, limit.holds_above) for limit in limits)
    styles: dict[tuple[str, bool], Style] = {
        (rule, holds_above): {
            "color": COLOURS[position % len(COLOURS)],
            "linestyle": DASHES[(position + 1) % len(DASHES)],
            "marker": "^" if holds_above else "v",
            "zorder": 3,
        }
        for position, (rule, holds_above) in enumerate(sides)
    }
    legend = {f"{rule}, {'above' if above else 'below'}": style for (rule, above), style in styles.items()}
    stops = {path.stop for paths in by_panel.values() for path in paths if path.stop}
    rules = {limit.rule for limit in limits} or stops
    legend["one trial"] = PATH
    if stops & rules:
        legend["stopped"] = STOP
    if stops - rules:
        legend["stopped by another rule"] = OTHER_STOP
    titles = [view.grid.title(key) for key in by_panel]
    figure, plots = panels(titles, _look_axis(view, unit), "Statistic" if limits else "State", legend)
    for axes, (key, paths) in zip(plots, by_panel.items(), strict=True):
        names = view.schedules.stage_names(key)
        for path in paths:
            axes.plot(path.stages, path.values, **PATH)
            at_looks = [place for place, stage in enumerate(path.stages) if stage < len(names) - 1]
            if path.stop and at_looks:
                axes.plot(
                    path.stages[at_looks[-1]],
                    path.values[at_looks[-1]],
                    **STOP if path.stop in rules else OTHER_STOP,
                )
        for limit in (limit for limit in limits if key_of(limit) == key):
            every = -(-len(limit.stages) // MOST_MARKERS)
            axes.plot(limit.stages, limit.values, markevery=every, **styles[limit.rule, limit.holds_above])
        _label_stages(axes, names)
    return figure
