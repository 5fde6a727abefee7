"""A chart drawn in the appendix's style, whatever the user's own matplotlib settings."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import StringIO
from typing import Any

import matplotlib
from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.figure import Figure

from ..document import Chart

POINTS_PER_INCH = 72  # the unit of an SVG file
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
    stream = StringIO()
    with _house_style(chart):
        _OneRenderer(chart.draw(), stream).write()
    return stream.getvalue()


class _OneRenderer(FigureCanvasSVG):
    """A canvas that lays a figure out with the renderer that draws it, so that text is measured only once."""

    def __init__(self, figure: Figure, stream: StringIO) -> None:
        super().__init__(figure)
        figure.set_dpi(POINTS_PER_INCH)
        width, height = figure.get_size_inches() * POINTS_PER_INCH
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        self.renderer = RendererSVG(width, height, stream, metadata=metadata)  # type: ignore[no-untyped-call]

    def get_renderer(self) -> RendererSVG:
        return self.renderer

    def write(self) -> None:
        self.figure.draw(self.renderer)
        self.renderer.finalize()  # type: ignore[no-untyped-call]


@contextmanager
def _house_style(chart: Chart) -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE | {"svg.hashsalt": chart.key})
        # Text stays text in the SVG, and whatever shows it finds a font.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield
