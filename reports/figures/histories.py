"""The posterior of a history, beside the mixture that stands for it."""

from collections.abc import Sequence

import numpy as np

from ...study.fitted_prior import DensityPoint
from .canvas import COLOURS, Figure, Style, panels

HISTOGRAM: Style = {"color": "#b9c2cb", "linewidth": 5}
MIXTURE: Style = {"color": COLOURS[0], "linewidth": 1.2}


def prior_density(name: str, points: Sequence[DensityPoint]) -> Figure:
    """Draw both densities on a logarithmic scale, over all but the outermost 0.02% of each tail."""
    legend = {"History": HISTOGRAM, "Mixture": MIXTURE}
    figure, (axes,) = panels([""], name, "Density", legend)
    edges = np.array([points[0].low, *(point.high for point in points)])
    axes.set_yscale("log")
    axes.stairs([point.history for point in points], edges, fill=True, color=HISTOGRAM["color"])
    axes.plot((edges[:-1] + edges[1:]) / 2, [point.mixture for point in points], **MIXTURE)
    return figure
