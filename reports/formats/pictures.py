"""A chart drawn in the appendix's style, whatever the user's own matplotlib settings."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import StringIO
from typing import Any

import matplotlib
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from ..document import Chart

_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.titlesize": 8,
    "axes.titley": 1.0,
    "axes.titlepad": 4,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "lines.linewidth": 1,
    "lines.markersize": 4,
    "svg.fonttype": "none",
}


def figure(chart: Chart) -> Figure:
    with _house_style(chart):
        return chart.draw()


def svg(chart: Chart) -> str:
    with _house_style(chart):
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        stream = StringIO()
        # `savefig` would lay the figure out in a draw of its own, and then draw it again.
        FigureCanvasSVG(chart.draw()).print_svg(stream, metadata=metadata)  # type: ignore[no-untyped-call]
    return stream.getvalue()


@contextmanager
def _house_style(chart: Chart) -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE | {"svg.hashsalt": chart.key})
        # Text stays text in the SVG, and whatever shows it finds a font.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield
