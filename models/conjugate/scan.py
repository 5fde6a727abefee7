"""The posterior of an unknown scale by adaptive Clenshaw-Curtis quadrature, for any data and any prior.

The scan is wide, since a prior in conflict with the data can put a second mode far from the residual SD.
Panels are split until a polynomial fits the density on each, and dropped once they cannot matter.

The limits here are empirical. `test_an_unknown_sd_under_conflict`,
`test_a_random_regression_with_an_unknown_sd` and `test_normal_inverse_gamma_gives_student_t` guard them, to
1e-6, against fine grids and closed forms.
"""

from typing import NamedTuple

import numpy as np

from ...study.language.functions import Array
from .panels import Panels
from .quadrature import POINTS, WEIGHTS, points, roughness, subdivide
from .scale import ScaleModel, ScalePrior

# Distances in log(SD) from the residual SD.
REACH = 36.0  # of the scan: exp(-36) is about one machine epsilon
EDGE = 27.0  # points beyond this count as outermost
MOST_EDGE_MASS = 1e-7  # the share at the outermost points, above which the scan was too narrow
AT_BOUND = 1e-9  # a point this near to a bound of the prior lies on it

# Falls in log density from the highest peak.
NEGLIGIBLE_FALL = 24.0  # a panel wholly below this (4e-11) is dropped
HIDDEN_PEAK_FALL = 15.0  # a peak that might rise above this (3e-7) is looked for
BULK_FALL = 14.0  # panels above this (8e-7) must also resolve the normal parameters

# Limits on one panel, of 17 points.
MOST_ROUGHNESS = 3e-6  # its last Chebyshev coefficients, relative to the highest peak
MOST_HIDDEN_RISE = 3.0  # how far the log density might rise above its highest point
MOST_WIDTH = 2.5  # in log(SD): neighbouring points then differ in SD by under 28%
MOST_DRIFT = 4.0  # of the normal parameters' mean, in their SDs: under 0.4 between neighbouring points
MOST_ROUGH_PANELS = 100  # of one row that still need splitting; with more, the row is given up

# Ratios of the gaps between Chebyshev points, rounded up. No gap exceeds 2.96 times its neighbour, and the
# gap at an end is 0.338 times the next.
MOST_GAP_RATIO = 3
END_GAP_RATIO = 0.34


class _FittedPanels(NamedTuple):
    """A list of panels: the row that owns each, its ends, and the log density at its points."""

    owner: Array
    left: Array
    right: Array
    log_density: Array

    def where(self, keep: Array) -> "_FittedPanels":
        return _FittedPanels._make(column[keep] for column in self)


class _Peaks:
    """The highest log density seen so far in each row, and the point at which it was seen."""

    def __init__(self, prior: ScalePrior, count: int) -> None:
        self._prior = prior
        self.height, self.mode = np.full(count, -np.inf), np.zeros(count)

    def update(self, owner: Array, w: Array, log_density: Array) -> None:
        top = log_density.max(-1)
        np.fmax.at(self.height, owner, top)
        highest = top == self.height[owner]
        self.mode[owner[highest]] = w[highest, log_density[highest].argmax(-1)]

    def importance(self, owner: Array, w: Array, log_density: Array) -> Array:
        """Give the log of density * max(1, SD^2, parameter^2), with each factor relative to the mode.

        A point is negligible only if it adds nothing to the mass or to either second moment.
        """
        beyond = w - self.mode[owner, None]
        log_growth = np.maximum(self._prior.power * beyond, 0)
        if self._prior.link == "log":
            log_growth = np.maximum(log_growth, beyond)
        return np.asarray(log_density - self.height[owner, None] + 2 * log_growth)


def tabulate(model: ScaleModel, sound: Array) -> tuple[Panels, Array]:
    """Give the scale's posterior in each `sound` row, and the logarithm of its integral (NaN if unknown)."""
    diagonal, prior, count = model.diagonal, model.prior, len(sound)
    low, high = np.where(sound, prior.low, np.nan), np.where(sound, prior.high, np.nan)
    residual_log_sd = np.nan_to_num(np.log(diagonal.residual / diagonal.count) / 2, posinf=0, neginf=0)
    anchor = np.clip(residual_log_sd / prior.power, low, high)
    edges = _first_edges(model, anchor).clip(low[:, None], high[:, None])

    (owner, left, right, log_density), peak = _refine(model, edges)
    values = np.exp(log_density - peak[owner, None]) * ((right - left) / 2)[:, None]
    outermost = _outermost(prior, anchor, owner, points(left, right))
    mass = np.bincount(owner, values @ WEIGHTS, count)
    edge_mass = np.bincount(owner, np.where(outermost, values, 0) @ WEIGHTS, count)
    contained = edge_mass < MOST_EDGE_MASS * mass

    columns = (owner, left, right, values / mass[owner, None], outermost)
    panels = Panels.gathered(prior.link, count, *(column[contained[owner]] for column in columns))
    return panels, np.where(contained, np.log(mass) + peak, np.nan)


def _first_edges(model: ScaleModel, anchor: Array) -> Array:
    """Start with four panels on each side of the residual SD, finest where a peak is expected.

    The standard error of log(SD) is about 1 / sqrt(2N). The edges lie at 3.5 and 9 of those, at `REACH`, and
    at the geometric mean of the last two.
    """
    unit = 1 / abs(model.prior.power)
    standard_error = unit / np.sqrt(np.maximum(2 * model.diagonal.count, 1))[:, None]
    reach = np.full_like(standard_error, REACH * unit)
    steps = np.hstack([3.5 * standard_error, 9 * standard_error, np.sqrt(9 * standard_error * reach), reach])
    return np.asarray(anchor[:, None] + np.hstack([-steps[:, ::-1], np.zeros_like(reach), steps]))


def _outermost(prior: ScalePrior, anchor: Array, owner: Array, w: Array) -> Array:
    """Mark each row's two extreme points and any beyond `EDGE`, except on a side that the prior bounds."""
    edge = EDGE / abs(prior.power)
    first, last = np.full(len(anchor), np.inf), np.full(len(anchor), -np.inf)
    np.minimum.at(first, owner, w[:, 0])
    np.maximum.at(last, owner, w[:, -1])
    first = np.where(first > prior.low + AT_BOUND, np.maximum(first, anchor - edge), -np.inf)
    last = np.where(last < prior.high - AT_BOUND, np.minimum(last, anchor + edge), np.inf)
    return np.asarray((w <= first[owner, None]) | (w >= last[owner, None]))


def _refine(model: ScaleModel, edges: Array) -> tuple[_FittedPanels, Array]:
    """Split panels until all that matter are fitted. Give those, and each row's highest log density.

    A panel is dropped only if even a peak hidden between its points would not matter. A row that cannot be
    fitted is left with no panels.
    """
    count = len(edges)
    peaks, given_up = _Peaks(model.prior, count), np.zeros(count, bool)
    finished: list[_FittedPanels] = []

    def keep_fitted_panels(owner: Array, left: Array, right: Array) -> Array:
        w = points(left, right)
        log_density = model.log_posterior(owner, w)
        top = log_density.max(-1)
        given_up[owner[np.isnan(top) | np.isposinf(top)]] = True
        peaks.update(owner, w, log_density)

        seen, possible = _highest_seen_and_possible(peaks.importance(owner, w, log_density))
        matters = (possible > -NEGLIGIBLE_FALL) & ~given_up[owner]
        fit_error = roughness(np.exp(log_density - top[:, None])) * np.exp(np.minimum(seen, 0))
        may_hide_a_peak = possible > np.maximum(seen + MOST_HIDDEN_RISE, -HIDDEN_PEAK_FALL)
        # The points also serve as a rule for the normal parameters, whose moments change across a panel.
        too_wide = (right - left) * abs(model.prior.power) > MOST_WIDTH
        drifts = model.drift(owner, w[:, [0, -1]])[:, 0] > MOST_DRIFT
        in_bulk = top > peaks.height[owner] - BULK_FALL
        rough = matters & ((fit_error > MOST_ROUGHNESS) | may_hide_a_peak | (in_bulk & (too_wide | drifts)))

        finished.append(_FittedPanels(owner, left, right, log_density).where(matters & ~rough))
        return np.asarray(rough)

    unconverged = subdivide(edges, keep_fitted_panels, MOST_ROUGH_PANELS)
    given_up |= unconverged

    # A higher peak may have been found since a panel was kept.
    panels = _FittedPanels._make(map(np.concatenate, zip(*finished, strict=True)))
    importance = peaks.importance(panels.owner, points(panels.left, panels.right), panels.log_density)
    return panels.where((importance.max(-1) > -NEGLIGIBLE_FALL) & ~given_up[panels.owner]), peaks.height


def _highest_seen_and_possible(heights: Array) -> tuple[Array, Array]:
    """Give each panel's highest point, and a bound on a concave function between the points beside it.

    A concave function lies under the extension of any chord. At an inner point, the steeper chord from a
    neighbour is extended across the other gap. At an end, the chord of the next two points is extended to it.
    """
    best, rows = heights.argmax(-1), np.arange(len(heights))
    top = heights[rows, best]
    is_inner = (best > 0) & (best < len(POINTS) - 1)
    inward = np.where(best == 0, 1, -1)
    neighbour = heights[rows, best + inward]
    other = heights[rows, np.where(is_inner, best + 1, best + 2 * inward)]
    inner_bound = top + MOST_GAP_RATIO * (top - np.minimum(neighbour, other))
    end_bound = neighbour + END_GAP_RATIO * (neighbour - other)
    return top, np.fmax(top, np.where(is_inner, inner_bound, end_bound))
