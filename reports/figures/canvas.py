"""Figures of a fixed width, laid out by arithmetic: matplotlib's own layout passes cost more than drawing."""

import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ..formats.layout import printable, width_of
from ..numbers import plain, signed

if TYPE_CHECKING:  # the tables for a terminal come from the same document, and need no matplotlib
    import matplotlib.axes
    import matplotlib.figure

type Axes = matplotlib.axes.Axes
type Figure = matplotlib.figure.Figure
type Style = dict[str, Any]  # the options of a matplotlib line

WIDTH, TALLEST = 6.7, 8.8  # inches; the tallest fits a page with its caption
GUIDE: Style = {"color": "#525c66", "linewidth": 0.7, "linestyle": (0, (4, 3)), "zorder": 1}
COLOURS = ("#0b5d96", "#c8500a", "#00805f", "#a3488c", "#222222", "#9a7400", "#3b9ad0", "#777777")
MARKERS = "os^Dv<>P"
CHARACTER, _LINE = 0.068, 0.14  # inches, at the type size below


def series_style(position: int) -> Style:
    """A colour and a marker, so that colour is never the only cue. The first 64 pairs all differ."""
    cycle, place = divmod(position, len(COLOURS))
    colour, marker = COLOURS[place], MARKERS[(place + cycle) % len(MARKERS)]
    return {"color": colour, "marker": marker, "linestyle": ""}


def label(text: str, inches: float = WIDTH, lines: int = 1) -> str:
    """Text wrapped or shortened to fit, which matplotlib will not read as mathematics."""
    text = re.sub(r"[ \t\n]+", " ", printable(text))
    room = max(int(inches / CHARACTER * len(text) / max(width_of(text), 1)), 4)
    unbroken = re.sub(
        r"\([^()]*\)|\[[^][]*]",
        lambda x: x[0].replace(", ", ",\u00a0") if len(x[0]) < room - 5 else x[0],
        text,
    )
    wrapped = textwrap.wrap(unbroken, room)
    if len(wrapped) > lines:  # names often differ only at their ends
        rest = " ".join(wrapped[lines - 1 :])
        wrapped[lines - 1 :] = [f"{rest[: (room - 1) // 2]}…{rest[-(room // 2) :]}"]
    return "\n".join(wrapped).replace("$", r"\$")


def _tick_label(axis: Any, value: float, _: int) -> str:
    """A tick's number. An axis in very large or small units has powers of ten, so that its labels fit."""
    low, high = axis.get_view_interval()
    if abs(value) < 1e-9 * abs(high - low):
        return "0"
    if 1e-3 <= max(abs(low), abs(high)) < 1e5:
        return plain(value, 6)
    mantissa, exponent = f"{value:.5e}".split("e")
    return signed(f"{float(mantissa):g}e{exponent}")


def panels(
    titles: Sequence[str],
    x: str,
    y: str,
    legend: Mapping[str, Style],
    row_names: Sequence[str] = (),
    row_height: float = 0.22,
    across: int = 4,
) -> tuple[Figure, list[Axes]]:
    """A panel for each title, on one vertical scale. With `row_names` that scale is a list, top to bottom."""
    import matplotlib.figure
    from matplotlib.lines import Line2D
    from matplotlib.ticker import MaxNLocator

    columns = min(3 if len(titles) in (5, 6, 9) else len(titles), across)
    rows = math.ceil(len(titles) / columns)
    names = [label(name, 2.2) for name in row_names]
    left = 0.2 + CHARACTER * max(map(width_of, names)) if names else 0.8
    gap, right = 0.22, 0.2
    width = (WIDTH - left - right - gap * (columns - 1)) / columns
    height = row_height * (len(names) + 0.5) if names else 1.9 if rows == 1 else 1.5 if rows == 2 else 1.15
    shown = ["\n".join(label(part, width + gap / 2, 4) for part in title.split("\n")[:2]) for title in titles]
    above = 0.12 + _LINE * max(len(title.splitlines()) for title in shown)
    keys = [label(key, 3) for key in legend]
    per_line = int((WIDTH - 0.3) / (0.6 + CHARACTER * max(map(width_of, keys), default=0))) or 1
    top = 0.02 + 0.19 * math.ceil(len(keys) / per_line)
    height = min(height, max((TALLEST - top - 0.24) / rows - above - 0.24, 0.6))
    step = above + height + 0.24
    total = top + rows * step + 0.24

    made = matplotlib.figure.Figure(figsize=(WIDTH, total))
    found: list[Axes] = []
    for position, title in enumerate(shown):
        row, column = divmod(position, columns)
        corner = ((left + column * (width + gap)) / WIDTH, 1 - (top + row * step + above + height) / total)
        axes = made.add_axes((*corner, width / WIDTH, height / total), sharey=found[0] if found else None)
        axes.set_title(title)
        for axis, bins in ((axes.xaxis, min(6, int(width / 0.42))), (axes.yaxis, 6 if rows == 1 else 5)):
            axis.set_label_coords(0, 0)  # or matplotlib measures every tick label to place it
            steps = [1, 2, 5, 10] if bins > 4 else [1, 2, 3, 4, 5, 10]
            axis.set_major_locator(MaxNLocator(bins, steps=steps))
            axis.set_major_formatter(partial(_tick_label, axis))
        axes.yaxis.set_visible(column == 0)
        found.append(axes)
    if names:
        found[0].set_yticks(range(len(names)), names)
        found[0].set_ylim(len(names) - 0.4, -0.6)
    middle = (left + WIDTH - right) / 2 / WIDTH
    made.text(middle, 0.07 / total, label(x, WIDTH - left), ha="center", va="bottom")
    halfway = (0.36 + (rows * step - above) / 2) / total
    made.text(0.16 / WIDTH, halfway, label(y, rows * step, 2), rotation=90, ha="center", va="center")
    if keys:
        marks = [Line2D([], [], **style) for style in legend.values()]
        made.legend(marks, keys, loc="upper center", ncols=per_line, frameon=False, borderaxespad=0)
    return made, found
