"""The figures of the propensity part."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...results.thresholds import DETECTION, watched
from ..candidates import Candidates, term_of
from ..document import Chart
from ..numbers import plain
from ..view import grouped
from ..words import diagnostic
from .canvas import GUIDE, Axes, Figure, Style, panels, series_style
from .curves import across_grid

MOST_PANELS, MOST_TERMS, MOST_POINTS, MOST_DIAGNOSTICS = 4, 12, 200, 4
_HOLLOW: Style = {"markersize": 2.5, "fillstyle": "none", "markeredgewidth": 0.5}


def love_plot(found: Candidates) -> list[Chart]:
    scenarios = found.some_scenarios(MOST_PANELS)

    def size(term: str) -> float:
        return max(
            (abs(row.value) for end in ("q05", "q95") for row in found.view.find(term, end)), default=0
        )

    worst = sorted(found.terms, key=size, reverse=True)[: max(min(MOST_TERMS, 60 // len(found.kinds)), 1)]
    terms = [term for term in found.terms if term in worst]
    some = f" of the {len(terms)} least balanced terms" * (len(terms) < len(found.terms))
    caption = (
        f"Weighted SMDs{some}{found.among(scenarios)}: the median, and the range of the middle 90% of "
        "replicates. Black ticks are population values, and grey crosses those before weighting."
    )
    return [Chart("love-figure", caption, partial(_draw_love, found, scenarios, terms))]


def flag_plots(found: Candidates) -> list[Chart]:
    charts = []
    for number, flag in enumerate(found.weighting.flags, 1):
        rows = [row._replace(analysis=found.name(row.analysis)) for row in found.rates(flag)]
        charts += across_grid(found.view, f"flag-{number}-figure", f"Rate of “{flag}”", rows, "Rate", True)
    return charts


def threshold_plots(found: Candidates) -> list[Chart]:
    scenarios, stated = found.some_scenarios(MOST_PANELS), watched(found.weighting)
    rates = (row for row in found.thresholds if row.measure == "rate" and row.scenario in scenarios)
    by_alarm = list(grouped(rates, lambda row: (row.quantity, row.direction)).items())
    return [
        Chart(
            f"threshold-{number}-figure",
            f"How often {diagnostic(quantity, True)} is {direction} each threshold{found.among(scenarios)}. "
            "Solid lines are detection rates and dotted ones false-alarm rates. Dashed lines mark a rate of "
            "5% and the study's thresholds.",
            partial(_draw_thresholds, found, rows, stated.get((quantity, direction), [])),
        )
        for number, ((quantity, direction), rows) in enumerate(by_alarm[:MOST_DIAGNOSTICS], 1)
    ]


def weights_plot(found: Candidates) -> list[Chart]:
    scenarios = found.some_scenarios(MOST_PANELS)
    caption = (
        f"Each candidate's largest weight against the oracle's on the same data, in the first {MOST_POINTS} "
        f"replicates{found.among(scenarios)}. Points above the dashed line owe their size to the candidate. "
        "Candidates are shifted a little sideways so that they can be told apart."
    )
    chart = Chart("weights-figure", caption, partial(_draw_weights, found, scenarios))
    return [chart] if len(found.kinds) > 1 else []


def _frame(
    found: Candidates, scenarios: Sequence[str], x: str, y: str, oracle: bool = True, **layout: Any
) -> tuple[Figure, list[Axes]]:
    legend = {
        found.name(name): series_style(at)
        for at, name in enumerate(found.kinds)
        if oracle or name != "oracle"
    }
    return panels([found.view.title((scenario, "")) for scenario in scenarios], x, y, legend, **layout)


def _draw_love(found: Candidates, scenarios: Sequence[str], terms: Sequence[str]) -> Figure:
    view, count = found.view, len(found.kinds)
    layout: dict[str, Any] = {"row_names": list(map(term_of, terms)), "row_height": 0.12 + 0.09 * count}
    figure, every = _frame(found, scenarios, "Standardised mean difference", "", **layout)
    before = {
        (x["scenario"], x["quantity"].replace("_unweighted", "", 1)): x["value"]
        for x in view.records("unweighted")
    }
    for axes, scenario in zip(every, scenarios, strict=True):
        for position, name in enumerate(found.kinds):
            style, at = series_style(position), np.arange(len(terms)) + 0.8 * ((position + 0.5) / count - 0.5)
            low, middle, high, limit = (
                [view.get((scenario, name), term, measure).value for term in terms]
                for measure in ("q05", "median", "q95", "population")
            )
            bars = np.column_stack([low, high, np.full(len(terms), np.nan)])
            axes.plot(bars.ravel(), at.repeat(3), color=style["color"])
            axes.plot(middle, at, **style)
            axes.plot(limit, at, "|", color="black", markersize=7)
        unweighted = [before.get((scenario, term), math.nan) for term in terms]
        axes.plot(unweighted, range(len(terms)), "x", color=GUIDE["color"])
        axes.axvline(0, **GUIDE)
    ends = [end for axes in every for end in axes.get_xlim()]
    for axes in every:
        axes.set_xlim(min(ends), max(ends))
    return figure


def _draw_thresholds(found: Candidates, rows: Sequence[Any], stated: Sequence[float]) -> Figure:
    by_scenario = grouped(rows, lambda row: row.scenario)
    figure, every = _frame(
        found, list(by_scenario), f"Threshold for {diagnostic(rows[0].quantity, True)}", "Rate"
    )
    for axes, inside in zip(every, by_scenario.values(), strict=True):
        for name, line in grouped(inside, lambda row: row.analysis).items():
            style = series_style(position := list(found.kinds).index(name))
            style |= {"linestyle": "-" if line[0].reading == DETECTION else ":", "markersize": 3}
            marks = (position % len(line), 6)
            axes.plot([row.threshold for row in line], [row.value for row in line], markevery=marks, **style)
        axes.axhline(0.05, **GUIDE)
        for threshold in stated:
            axes.axvline(threshold, **GUIDE)
        grid = sorted({row.threshold for row in inside})
        if len(grid) > 10:  # the largest value of all lies far out in a tail
            axes.set_xlim(right=1.1 * max(abs(grid[-2]), *stated, 1e-9))
        axes.set_ylim(-0.03, 1.03)
    return figure


def _draw_weights(found: Candidates, scenarios: Sequence[str]) -> Figure:
    x, y = "The oracle's largest weight (log scale)", "Largest weight (log scale)"
    figure, every = _frame(found, scenarios, x, y, oracle=False)
    for axes, scenario in zip(every, scenarios, strict=True):
        stored = {
            name: found.view.stored((scenario, name), ["max_weight"], MOST_POINTS) for name in found.kinds
        }
        largest = {name: rows["max_weight"].to_numpy(float) for name, rows in stored.items()}
        for position, (name, its) in enumerate(largest.items()):
            style = series_style(position) | _HOLLOW
            if name != "oracle":
                aside = 0.12 * (position - len(largest) / 2)
                axes.plot(np.log2(largest["oracle"]) + aside, np.log2(its), **style)
    ends = [end for axes in every for end in (*axes.get_xlim(), *axes.get_ylim())]
    low, high = math.floor(min(ends)), math.ceil(max(ends))
    for axes in every:
        axes.plot([low, high], [low, high], **GUIDE)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks(range(low, high + 1, (high - low) // 5 + 1))
            axis.set_major_formatter(lambda power, _: plain(2.0**power, 2))
        axes.set(xlim=(low, high), ylim=(low, high))
    return figure
