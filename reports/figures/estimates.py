"""The figures that `Results` draws on request: estimates against their truths, and coverage."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from ...study.errors import mistake, suggest
from ..document import Chart
from ..grid import evenly
from ..rows import stem
from ..view import View
from .canvas import COLOURS, GUIDE, LONGEST_KEY, WIDTH, Axes, Figure, label, series_style
from .curves import MOST_ROWS, across_grid, draw_list

MOST_QUANTITIES = 6  # rows of panels
MOST_POINTS = 2000  # in one panel, shared between its scenarios
STEP_ASIDE = 0.025  # of the axis, between scenarios that have the same fixed truth
TALLEST_PANEL = 2.6  # inches


def estimates_chart(view: View, estimand: str | None) -> Chart:
    """Chart each replicate's estimate against its truth, with a panel for each estimand and analysis."""
    return Chart("estimates", "", partial(_draw_estimates, view, _chosen(view, estimand)))


def coverage_chart(view: View, estimand: str | None) -> Chart:
    """Chart the summary's coverages, with their Monte Carlo intervals, against the nominal level."""
    rows = [row for name in _chosen(view, estimand) for row in view.find(name, "coverage")]
    if not rows:
        raise mistake("no analysis gives an interval", "let an estimator return `se`, or `low` and `high`")
    axis, nominal = "Coverage (95% Monte Carlo interval)", [view.study.level]
    has_several = len({stem(row.quantity) for row in rows}) > 1
    if len(rows) == 1 or (has_several and len({(row.scenario, row.quantity) for row in rows}) <= MOST_ROWS):
        return Chart("coverage", "", partial(draw_list, view, rows, axis, nominal))
    return across_grid(view, "coverage", "", rows, axis, True, nominal)[0]


def _chosen(view: View, estimand: str | None) -> list[str]:
    """The labels of an estimand or of its elements; by default, those of all."""
    if not view.estimands:
        raise mistake("the study estimates nothing", "add `estimands:`")
    chosen = [name for name in view.estimands if estimand in (None, name, stem(name))]
    if not chosen:
        raise mistake(f"there is no estimand `{estimand}`", suggest(str(estimand), view.estimands))
    return chosen


def _draw_estimates(view: View, quantities: Sequence[str]) -> Figure:
    import matplotlib.figure
    from matplotlib.lines import Line2D

    shown = quantities[:MOST_QUANTITIES]
    estimated = {row.analysis for row in view.rows_of(shown, "bias")}
    analyses = [name for name in view.analyses if name in estimated]
    scenarios = evenly(list(view.scenarios), len(COLOURS))
    height = min(WIDTH / len(analyses), TALLEST_PANEL) * len(shown) + 1
    figure = matplotlib.figure.Figure(figsize=(WIDTH, height), layout="constrained")
    grid = figure.subplots(len(shown), len(analyses), sharex="row", sharey="row", squeeze=False)
    for quantity, panels in zip(shown, grid, strict=True):
        _draw_quantity(view, quantity, dict(zip(analyses, panels, strict=True)), scenarios)
        panels[0].set_ylabel(label(f"Estimate of {quantity}", TALLEST_PANEL, 2))
    for analysis, axes in zip(analyses, grid[0], strict=True):
        axes.set_title(label(analysis, WIDTH / len(analyses), 2))

    omitted = [
        f"{part} of {whole} {things}"
        for part, whole, things in [
            (len(shown), len(quantities), "estimands"),
            (len(scenarios), len(view.scenarios), "scenarios"),
        ]
        if part < whole
    ]
    figure.supxlabel("Truth" + (f" (showing {' and '.join(omitted)})" if omitted else ""), size="medium")
    keys = {"estimate = truth": GUIDE, "mean estimate": {"color": "black", "marker": "_", "linestyle": ""}}
    for position, scenario in enumerate(scenarios if len(scenarios) > 1 else ()):
        keys[label(scenario, LONGEST_KEY)] = series_style(position)
    marks = [Line2D([], [], **style) for style in keys.values()]
    figure.legend(marks, list(keys), loc="outside upper center", ncols=3, frameon=False)
    return figure


def _draw_quantity(view: View, quantity: str, panels: dict[str, Axes], scenarios: Sequence[str]) -> None:
    """Draw the first replicates of each scenario. A fixed truth also gets the mean over all replicates."""
    columns, most = [f"{quantity}.truth", f"{quantity}.estimate"], MOST_POINTS // len(scenarios)
    points = {
        (scenario, analysis): view.stored((scenario, analysis), columns, most).astype(float).dropna()
        for scenario in scenarios
        for analysis in panels
        if (scenario, analysis) in view.entries
    }
    values = pd.concat(points.values()).to_numpy()
    values = values[np.isfinite(values)]
    if not values.size:
        return
    span = np.ptp(values) or 1.0
    for analysis, axes in panels.items():
        axes.axline((values.min(), values.min()), slope=1, **GUIDE)
        axes.set_xlim(values.min() - 0.1 * span, values.max() + 0.1 * span)
        drawn = {scenario: points.get((scenario, analysis)) for scenario in scenarios}
        pairs = {
            scenario: frame.to_numpy()
            for scenario, frame in drawn.items()
            if frame is not None and len(frame)
        }
        fixed = {scenario: pair[0, 0] for scenario, pair in pairs.items() if np.ptp(pair[:, 0]) == 0}
        for scenario, pair in pairs.items():
            truth, estimate = pair.T
            if scenario in fixed:
                alike = [other for other in fixed if fixed[other] == fixed[scenario]]
                truth = truth + STEP_ASIDE * span * (alike.index(scenario) - (len(alike) - 1) / 2)
                mean = fixed[scenario] + view.get((scenario, analysis), quantity, "bias").value
                axes.plot(truth[0], mean, color="black", marker="_", markersize=9, zorder=3)
            style = series_style(scenarios.index(scenario))
            axes.plot(truth, estimate, markersize=2.5, markeredgewidth=0, alpha=0.35, **style)
