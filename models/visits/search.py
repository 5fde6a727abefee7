"""The maximum of l(θ) for many data sets at once: Fisher's scoring, then Newton's method, with step halving.

Each data set takes its own steps and leaves when it has settled, so none affects another.
"""

from dataclasses import dataclass

import numpy as np

from ...results.problems import FitProblem
from ...study.language.functions import Array
from ..likelihood.newton import ROUNDING, inverse_information
from ..likelihood.optimum import NOT_IDENTIFIED
from .restricted import Restricted

MOST_STEPS = 80  # a fit that has a maximum takes about 7
MOST_HALVINGS = 40
LONGEST_STEP = 2.0  # in a bounded element of θ: a factor of 7 in an SD
NEAR = 3.0  # in SEs; after a step shorter than this, Newton's method takes over
SETTLED = 1e-6  # in SEs; a Newton step that is shorter than this is not taken
# Towards a bound a step soon becomes nothing in SEs, but it stays near 1 in θ.
SETTLED_IF_BOUNDED = 1e-3
AT_A_BOUND = 10.0  # a search that stalls this far from its start, in θ, was heading for a bound
FIRST_DIFFERENCE = 1e-6  # in θ, before any SE is known
DIFFERENCE = 1e-2  # in conditional SEs, or in θ if that is less
# The largest variance inflation factor in θ. Beyond it, the error of the differences could hide a flat
# direction.
MOST_INFLATION = 1e7

NO_MAXIMUM = FitProblem("no maximum", "the likelihood keeps rising towards a bound or a singular covariance")
COVARIANCE_NOT_IDENTIFIED = FitProblem(
    "not identified", "the data do not determine the covariance, as when nobody is seen at both of two visits"
)
INVALID_START = FitProblem(
    "no maximum", "the covariance is not valid in the middle of its parameters' ranges"
)


@dataclass(frozen=True)
class Peaks:
    """Each data set's θ at the maximum, the inverse of the information there, and `Slopes.covariance_slopes`.

    A data set that has one of the `problems` has NaN.
    """

    theta: Array
    covariance: Array
    covariance_slopes: Array
    problems: dict[int, FitProblem]


def find_peaks(restricted: Restricted) -> Peaks:
    """Return the maximum of each data set's l."""
    start = theta = restricted.scales.start(restricted.data.residual_sd)
    (count, size), coefficients = theta.shape, restricted.scales.form.coefficient_count
    peaks = Peaks(
        np.full((count, size), np.nan),
        np.full((count, size, size), np.nan),
        np.full((count, size, coefficients, coefficients), np.nan),
        _problems_at_the_start(restricted, theta),
    )
    searching = np.setdiff1d(np.arange(count), list(peaks.problems))
    restricted, theta = restricted.take(searching), theta[searching]
    differences, is_near = np.full(theta.shape, FIRST_DIFFERENCE), np.zeros(len(theta), bool)
    height = restricted.at(theta[:, None]).height[:, 0] if len(searching) else np.zeros(0)
    is_flat = np.zeros(count, bool)

    for _ in range(MOST_STEPS):
        if not len(searching):
            break
        slopes = restricted.slopes(theta, differences, is_near)
        scale = np.sqrt(np.diagonal(slopes.expected, axis1=1, axis2=2))
        observed, is_indefinite = inverse_information(slopes.information, scale)
        is_newton = is_near & ~is_indefinite
        step = np.matvec(
            np.where(is_newton[:, None, None], observed, _scoring(slopes.expected, scale)), slopes.score
        )
        length = np.sqrt(np.abs(np.vecdot(step, slopes.score)))
        longest = np.abs(step * restricted.scales.is_bounded).max(axis=1)

        has_stopped = is_near & (length < SETTLED) & (longest < SETTLED_IF_BOUNDED)
        inflation = (np.diagonal(observed, axis1=1, axis2=2) * scale**2).max(axis=1)
        is_peak = has_stopped & is_newton & (inflation < MOST_INFLATION)
        is_inside = (np.abs(theta - start[searching]) * restricted.scales.is_bounded).max(axis=1) < AT_A_BOUND
        is_flat[searching[has_stopped & ~is_peak & is_inside]] = True
        settled = searching[is_peak]
        peaks.theta[settled], peaks.covariance[settled] = theta[is_peak], observed[is_peak]
        peaks.covariance_slopes[settled] = slopes.covariance_slopes[is_peak]

        step *= np.minimum(1, LONGEST_STEP / longest)[:, None]
        theta, height, has_moved = _uphill(
            restricted, theta, height, step, ~has_stopped & np.isfinite(length)
        )
        differences, is_near = DIFFERENCE / np.fmax(scale, 1), length < NEAR
        if not has_moved.all():
            restricted = restricted.take(has_moved)
            searching, theta, height = searching[has_moved], theta[has_moved], height[has_moved]
            differences, is_near = differences[has_moved], is_near[has_moved]

    for position in np.flatnonzero(np.isnan(peaks.theta[:, 0])).tolist():
        peaks.problems.setdefault(position, COVARIANCE_NOT_IDENTIFIED if is_flat[position] else NO_MAXIMUM)
    return peaks


def _problems_at_the_start(restricted: Restricted, theta: Array) -> dict[int, FitProblem]:
    """Return why a search cannot begin: the covariance is invalid, or the coefficients are not determined."""
    fit = restricted.at(theta[:, None])
    covariance = fit.root[:, 0] @ fit.root[:, 0].mT
    _, is_singular = inverse_information(covariance, np.sqrt(np.diagonal(covariance, axis1=1, axis2=2)))
    is_valid = np.all([np.isfinite(precision).all(axis=(1, 2, 3, 4)) for precision in fit.precisions], axis=0)
    return {
        position: NOT_IDENTIFIED if is_valid[position] and is_singular[position] else INVALID_START
        for position in np.flatnonzero(is_singular | np.isinf(fit.height[:, 0])).tolist()
    }


def _scoring(expected: Array, scale: Array) -> Array:
    """Return the inverse of the expected information, with a ridge for any direction in which it is flat.

    A parameter may have no effect at the start and gain one later, as a loading of 0 does.
    """
    scale = np.where(scale > 0, scale, 1.0)
    ridge = (scale**2 / MOST_INFLATION)[:, :, None] * np.eye(scale.shape[1])
    return inverse_information(expected + ridge, scale)[0]


def _uphill(
    restricted: Restricted, theta: Array, height: Array, step: Array, is_moving: Array
) -> tuple[Array, Array, Array]:
    """Halve each step until l does not fall. Return the new points, their heights, and which could move."""
    theta, height, has_moved = theta.copy(), height.copy(), np.zeros(len(theta), bool)
    trying = np.flatnonzero(is_moving)
    for halvings in range(MOST_HALVINGS):
        if not len(trying):
            break
        proposal = theta[trying] + step[trying] / 2**halvings
        those = restricted if len(trying) == len(theta) else restricted.take(trying)
        reached = those.at(proposal[:, None]).height[:, 0]
        is_higher = reached >= height[trying] - ROUNDING * (1 + np.abs(height[trying]))
        moved = trying[is_higher]
        theta[moved], height[moved], has_moved[moved] = proposal[is_higher], reached[is_higher], True
        trying = trying[~is_higher]
    return theta, height, has_moved
