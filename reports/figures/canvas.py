"""The frame that every figure shares: a grid of panels of a fixed width, with its labels and its legend."""

import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..numbers import plain, signed
from ..text import printable, width_of

if TYPE_CHECKING:  # the tables for a terminal come from the same document, and need no matplotlib
    import matplotlib.axes
    import matplotlib.axis
    import matplotlib.figure

type Axes = matplotlib.axes.Axes
type Figure = matplotlib.figure.Figure
type Style = dict[str, Any]  # the options of a matplotlib line

# Lengths are in inches.
WIDTH = 6.7  # the text of an A4 page with margins of 2 cm
TALLEST = 8.8  # what fits that page with a caption
CHARACTER, TEXT_LINE = 0.068, 0.14  # the mean width of a character and the height of a line, in 8-point type
LONGEST_ROW_NAME, LONGEST_KEY = 2.2, 3.0
TICK_SPACING = 0.42  # room for a number of five characters, and a gap

GUIDE: Style = {"color": "#525c66", "linewidth": 0.7, "linestyle": (0, (4, 3)), "zorder": 1}
COLOURS = ("#0b5d96", "#c8500a", "#00805f", "#a3488c", "#222222", "#9a7400", "#3b9ad0", "#777777")
MARKERS = "os^Dv<>P"
DASHES = ("-", "--", ":", "-.")


def series_style(position: int) -> Style:
    """Return a colour and a marker, so that colour is never the only cue. The first 64 pairs all differ."""
    cycle, place = divmod(position, len(COLOURS))
    colour, marker = COLOURS[place], MARKERS[(place + cycle) % len(MARKERS)]
    return {"color": colour, "marker": marker, "linestyle": ""}


def label(text: str, inches: float = WIDTH, lines: int = 1) -> str:
    """Wrap or shorten text to fit, and keep matplotlib from reading it as mathematics."""
    text = re.sub(r"[ \t\n]+", " ", printable(text))
    room = max(int(inches / CHARACTER * len(text) / max(width_of(text), 1)), 4)

    def kept_together(bracket: re.Match[str]) -> str:
        return bracket[0].replace(", ", ",\u00a0") if len(bracket[0]) < room - 5 else bracket[0]

    wrapped = textwrap.wrap(re.sub(r"\([^()]*\)|\[[^][]*]", kept_together, text), room)
    if len(wrapped) > lines:  # names often differ only at their ends
        rest = " ".join(wrapped[lines - 1 :])
        wrapped[lines - 1 :] = [f"{rest[: (room - 1) // 2]}…{rest[-(room // 2) :]}"]
    return "\n".join(wrapped).replace("$", r"\$")


def panels(
    titles: Sequence[str],
    x: str,
    y: str,
    legend: Mapping[str, Style],
    row_names: Sequence[str] = (),
    row_height: float = 0.22,
    across: int = 4,
) -> tuple[Figure, list[Axes]]:
    """Make a figure with a panel for each title, all on one vertical scale.

    With `row_names`, that scale is a list from top to bottom. Only the figure's size is chosen here:
    matplotlib places the panels and their labels within it.
    """
    import matplotlib.figure
    from matplotlib.lines import Line2D

    columns = min(3 if len(titles) in (5, 6, 9) else len(titles), across)
    rows = math.ceil(len(titles) / columns)
    names = [label(name, LONGEST_ROW_NAME, max(int(row_height / TEXT_LINE), 1)) for name in row_names]
    panel_width = (WIDTH - 1 - _longest(names)) / columns
    panel_height = row_height * (len(names) + 0.5) if names else {1: 1.9, 2: 1.5}.get(rows, 1.15)
    wrapped = ["\n".join(label(part, panel_width, 4) for part in title.split("\n")[:2]) for title in titles]
    keys = [label(key, LONGEST_KEY) for key in legend]
    keys_per_line = max(int((WIDTH - 0.3) / (0.6 + _longest(keys))), 1)

    title_lines = max(len(title.splitlines()) for title in wrapped)
    text_lines = rows * (title_lines + 2.5) + 1.4 * math.ceil(len(keys) / keys_per_line) + 2
    height = min(rows * panel_height + text_lines * TEXT_LINE, TALLEST)

    figure = matplotlib.figure.Figure(figsize=(WIDTH, height), layout="constrained")
    grid = figure.add_gridspec(rows, columns, wspace=0.08, hspace=0.06)
    plots: list[Axes] = []
    for position, title in enumerate(wrapped):
        axes = figure.add_subplot(grid[position], title=title, sharey=plots[0] if plots else None)
        _number_ticks(axes.xaxis, min(6, int(panel_width / TICK_SPACING)))
        _number_ticks(axes.yaxis, 6 if rows == 1 else 5)
        axes.yaxis.set_visible(position % columns == 0)
        axes.yaxis.set_label_coords(0, 0)  # or matplotlib measures every tick to place an empty label
        axes.spines[:].set_in_layout(False)  # or it works out the ticks again for each spine's extent
        if len(titles) > 1:
            axes.xaxis.set_label_coords(0, 0)
        plots.append(axes)
    if names:
        plots[0].set_yticks(range(len(names)), names)
        plots[0].set_ylim(len(names) - 0.4, -0.6)
    if len(plots) == 1:  # beside long row names, the panel's middle is not the figure's
        plots[0].set_xlabel(label(x, panel_width))
    else:
        figure.supxlabel(label(x, columns * panel_width), size="medium")
    if y:
        figure.supylabel(label(y, height - 0.3, 2), size="medium")
    if keys:
        marks = [Line2D([], [], **style) for style in legend.values()]
        figure.legend(marks, keys, loc="outside upper center", ncols=keys_per_line, frameon=False)
    return figure, plots


def spaced(
    axes: Axes, words: Sequence[str], places: Sequence[float], span: float, keep_last: bool = False
) -> dict[float, str]:
    """Keep as many of the tick labels as do not touch, on an axis that is `span` long."""
    gap = span * CHARACTER * (max(map(len, words)) + 1) / (axes.bbox.width / axes.figure.dpi)
    kept, last = {}, -math.inf
    for word, place in zip(words, places, strict=True):
        crowds_the_last = keep_last and 0 < places[-1] - place < gap
        if place - last >= gap and not crowds_the_last:
            kept[place], last = word, place
    return kept


def line_style(position: int) -> Style:
    """Return the style of a series that is drawn as a line, with its own dashes as well as its marker."""
    return series_style(position) | {"linestyle": DASHES[position % len(DASHES)], "markersize": 3}


def _longest(labels: Sequence[str]) -> float:
    """Return the width of the longest label, in inches."""
    return CHARACTER * max((width_of(line) for text in labels for line in text.splitlines()), default=0)


def _number_ticks(axis: "matplotlib.axis.Axis", most_intervals: int) -> None:
    """Put ticks at round numbers. With few intervals, more steps count as round."""
    from matplotlib.ticker import MaxNLocator

    steps = [1, 2, 5, 10] if most_intervals > 4 else [1, 2, 3, 4, 5, 10]
    axis.set_major_locator(MaxNLocator(most_intervals, steps=steps))
    axis.set_major_formatter(partial(_tick_label, axis))


def _tick_label(axis: "matplotlib.axis.Axis", value: float, _position: int) -> str:
    """Write a tick's number. An axis in very large or small units has powers of ten, so that they fit."""
    low, high = axis.get_view_interval()
    if abs(value) < 1e-9 * abs(high - low):
        return "0"
    if 1e-3 <= max(abs(low), abs(high)) < 1e5:
        return plain(value, 6)
    return signed(np.format_float_scientific(float(f"{value:.5e}"), trim="-"))
