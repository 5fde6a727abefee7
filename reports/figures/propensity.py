"""The figures of the propensity part."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...results.quantities import Quantity
from ...results.thresholds import DETECTION, FALSE_ALARM, FALSE_ALARMS, watched
from ..candidates import ORACLE, Candidates, term_of
from ..document import Chart, only_if
from ..grid import evenly
from ..grouping import grouped
from ..numbers import plain
from ..rows import ThresholdRow
from ..words import diagnostic
from .canvas import GUIDE, Axes, Figure, Style, panels, series_style
from .curves import across_grid

MOST_PANELS, MOST_TERMS, MOST_POINTS, MOST_DIAGNOSTICS = 4, 12, 200, 4
_BY_READING = {DETECTION: "-", FALSE_ALARM: ":"}
_HOLLOW: Style = {"markersize": 2.5, "fillstyle": "none", "markeredgewidth": 0.5}


def love_plot(candidates: Candidates) -> list[Chart]:
    """Chart the weighted SMD of the least balanced terms (a Love plot)."""
    scenarios = evenly(list(candidates.view.scenarios), MOST_PANELS)

    def size(term: str) -> float:
        return max(
            (abs(row.value) for end in ("q05", "q95") for row in candidates.view.find(term, end)), default=0
        )

    worst = sorted(candidates.terms, key=size, reverse=True)[
        : max(min(MOST_TERMS, 60 // len(candidates.scores)), 1)
    ]
    terms = [term for term in candidates.terms if term in worst]
    some = only_if(len(terms) < len(candidates.terms), f" of the {len(terms)} least balanced terms")
    caption = (
        f"Weighted SMDs{some}{candidates.view.grid.among(scenarios)}: the median, and the range of the "
        "middle 90% of replicates."
    )
    if candidates.view.tables.population:
        caption += " Black ticks are population values, and grey crosses those before weighting."
    return [Chart("love-figure", caption, partial(_draw_love, candidates, scenarios, terms))]


def flag_plots(candidates: Candidates) -> list[Chart]:
    """Chart each flag's rate across the grid."""
    charts = []
    for number, flag in enumerate(candidates.weighting.flags, 1):
        rows = [replace(row, analysis=candidates.name(row.analysis)) for row in candidates.rates(flag)]
        charts += across_grid(
            candidates.view, f"flag-{number}-figure", f"Rate of “{flag}”", rows, "Rate", True
        )
    return charts


def threshold_plots(candidates: Candidates) -> list[Chart]:
    """Chart each watched diagnostic's rate against its threshold."""
    scenarios, stated = evenly(list(candidates.view.scenarios), MOST_PANELS), watched(candidates.weighting)
    rates = (row for row in candidates.view.thresholds if row.measure == "rate" and row.scenario in scenarios)
    by_alarm = list(grouped(rates, lambda row: (row.quantity, row.direction)).items())
    return [
        Chart(
            f"threshold-{number}-figure",
            f"How often {diagnostic(quantity, True)} is {direction} each threshold"
            f"{candidates.view.grid.among(scenarios)}. "
            "Solid lines are detection rates and dotted ones false-alarm rates. "
            + only_if(None in candidates.correct.values(), "Lines of dots and dashes are unclassified. ")
            + "Dashed lines mark a rate of 5% and the study's thresholds.",
            partial(_draw_thresholds, candidates, rows, stated.get((quantity, direction), [])),
        )
        for number, ((quantity, direction), rows) in enumerate(by_alarm[:MOST_DIAGNOSTICS], 1)
    ]


def weights_plot(candidates: Candidates) -> list[Chart]:
    """Chart each candidate's largest weight against the oracle's."""
    scenarios = evenly(list(candidates.view.scenarios), MOST_PANELS)
    caption = (
        f"Each candidate's largest weight against the oracle's on the same data, in the first {MOST_POINTS} "
        f"replicates{candidates.view.grid.among(scenarios)}. Points above the dashed line owe their size to "
        "the candidate's model, or to the noise of its fit. Candidates are shifted a little sideways so "
        "that they can be told apart."
    )
    chart = Chart("weights-figure", caption, partial(_draw_weights, candidates, scenarios))
    return [chart] if len(candidates.scores) > 1 and ORACLE in candidates.scores else []


def _frame(
    candidates: Candidates, scenarios: Sequence[str], x: str, y: str, oracle: bool = True, **layout: Any
) -> tuple[Figure, list[Axes]]:
    """Make a panel for each scenario, with the candidates in the legend."""
    legend = {
        candidates.name(name): series_style(at)
        for at, name in enumerate(candidates.scores)
        if oracle or name != ORACLE
    }
    return panels(
        [candidates.view.grid.title((scenario, "")) for scenario in scenarios], x, y, legend, **layout
    )


def _draw_love(candidates: Candidates, scenarios: Sequence[str], terms: Sequence[str]) -> Figure:
    view, count = candidates.view, len(candidates.scores)
    layout: dict[str, Any] = {"row_names": list(map(term_of, terms)), "row_height": 0.12 + 0.09 * count}
    figure, plots = _frame(candidates, scenarios, "Standardised mean difference", "", **layout)
    before = {(record.scenario, record.quantity): record.value for record in view.tables.unweighted}
    before_labels = [str(Quantity.from_stored(term)._replace(name="smd_unweighted")) for term in terms]
    for axes, scenario in zip(plots, scenarios, strict=True):
        for position, name in enumerate(candidates.scores):
            style, at = series_style(position), np.arange(len(terms)) + 0.8 * ((position + 0.5) / count - 0.5)
            low, middle, high, limit = (
                [view.get((scenario, name), term, measure).value for term in terms]
                for measure in ("q05", "median", "q95", "population")
            )
            bars = np.column_stack([low, high, np.full(len(terms), np.nan)])
            axes.plot(bars.ravel(), at.repeat(3), color=style["color"])
            axes.plot(middle, at, **style)
            axes.plot(limit, at, "|", color="black", markersize=7)
        unweighted = [before.get((scenario, label), math.nan) for label in before_labels]
        axes.plot(unweighted, range(len(terms)), "x", color=GUIDE["color"])
        axes.axvline(0, **GUIDE)
    ends = [end for axes in plots for end in axes.get_xlim()]
    for axes in plots:
        axes.set_xlim(min(ends), max(ends))
    return figure


def _draw_thresholds(candidates: Candidates, rows: Sequence[ThresholdRow], stated: Sequence[float]) -> Figure:
    by_scenario = grouped(rows, lambda row: row.scenario)
    figure, plots = _frame(
        candidates, list(by_scenario), f"Threshold for {diagnostic(rows[0].quantity, True)}", "Rate"
    )
    for axes, in_scenario in zip(plots, by_scenario.values(), strict=True):
        for name, line in grouped(in_scenario, lambda row: row.analysis).items():
            position = list(candidates.scores).index(name)
            style = series_style(position)
            style |= {"linestyle": _BY_READING.get(line[0].reading, "-."), "markersize": 3}
            marks = (position % len(line), 6)
            axes.plot([row.threshold for row in line], [row.value for row in line], markevery=marks, **style)
        axes.axhline(FALSE_ALARMS, **GUIDE)
        for threshold in stated:
            axes.axvline(threshold, **GUIDE)
        grid = sorted({row.threshold for row in in_scenario})
        if len(grid) > 10:  # the largest value of all lies far out in a tail
            axes.set_xlim(right=1.1 * max(abs(grid[-2]), *stated, 1e-9))
        axes.set_ylim(-0.03, 1.03)
    return figure


def _draw_weights(candidates: Candidates, scenarios: Sequence[str]) -> Figure:
    x, y = "The oracle's largest weight (log scale)", "Largest weight (log scale)"
    figure, plots = _frame(candidates, scenarios, x, y, oracle=False)
    for axes, scenario in zip(plots, scenarios, strict=True):
        stored = {
            name: candidates.view.stored((scenario, name), ["max_weight"], MOST_POINTS)
            for name in candidates.scores
        }
        largest = {name: rows["max_weight"].to_numpy(float) for name, rows in stored.items()}
        for position, (name, weights) in enumerate(largest.items()):
            style = series_style(position) | _HOLLOW
            if name != ORACLE:
                aside = 0.12 * (position - len(largest) / 2)
                axes.plot(np.log2(largest[ORACLE]) + aside, np.log2(weights), **style)
    ends = [end for axes in plots for end in (*axes.get_xlim(), *axes.get_ylim())]
    low, high = math.floor(min(ends)), math.ceil(max(ends))
    for axes in plots:
        axes.plot([low, high], [low, high], **GUIDE)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks(range(low, high + 1, (high - low) // 5 + 1))
            axis.set_major_formatter(lambda power, _: plain(2.0**power, 2))
        axes.set(xlim=(low, high), ylim=(low, high))
    return figure
