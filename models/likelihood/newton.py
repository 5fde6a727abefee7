"""Newton's method with step halving on a concave log likelihood, for many data sets at once.

Each data set takes its own steps and leaves when it has settled, so none affects another.
"""

from collections.abc import Sequence

import numpy as np

from ...study.language.functions import Array
from .families import Derivatives, Normal, Observations
from .optimum import NO_MAXIMUM, NOT_IDENTIFIED, Optima

# A step that changes no linear predictor by more than this is the last, and leaves an error of its square.
# Where there is no maximum, as under separation, every step changes some predictor by about 1.
SETTLED = 1e-9
MOST_STEPS = 100  # halvings included; a fit that has a maximum takes about 5
# The most that the first step may change a linear predictor, lest it overshoot to where the likelihood is
# flat. The reach doubles after a step that used it all, and halves after one that led downhill.
FIRST_REACH = 5.0
# The least eigenvalue of an information matrix whose diagonal was 1 at the start. Below it, rounding would
# reach the fifth digit of an SE.
SINGULAR = 1e-11
ROUNDING = 1e-12  # of a log likelihood, relative to its size


def maximise(likelihoods: Sequence[Observations]) -> tuple[Optima, Array]:
    """The coefficients that maximise the sum of the log likelihoods, and its value there."""
    count, size = likelihoods[0].design.shape[:2]
    optima, heights = Optima.blank(count, size), np.full(count, np.nan)
    is_quadratic = all(isinstance(part, Normal) for part in likelihoods)
    searching = np.arange(count)
    coefficients = _start(likelihoods)
    current = _derivatives(likelihoods, coefficients)
    scale = np.sqrt(np.diagonal(current.information, axis1=1, axis2=2))
    reach = np.full(count, FIRST_REACH)

    for steps_taken in range(MOST_STEPS):
        covariance, is_singular = inverse_information(current.information, scale)
        if steps_taken == 0:
            optima.fail(is_singular & np.isfinite(current.value), NOT_IDENTIFIED)
        step = np.matvec(covariance, current.score)
        if is_quadratic:  # the first step is exact, and the second removes its rounding error
            change = np.full(len(step), 0.0 if steps_taken else FIRST_REACH)
        else:
            change = np.max([np.abs(part.product(step)).max(axis=1) for part in likelihoods], axis=0)

        has_settled = (change < SETTLED) & ~is_singular
        settled = searching[has_settled]
        optima.estimate[settled] = (coefficients + step)[has_settled]
        optima.covariance[settled], heights[settled] = covariance[has_settled], current.value[has_settled]
        goes_on = ~has_settled & ~is_singular & np.isfinite(change)
        if not goes_on.any():
            break
        if not goes_on.all():
            likelihoods = [part.take(goes_on) for part in likelihoods]
            current = Derivatives(*(part[goes_on] for part in current))
            searching, coefficients, scale, reach, step, change = (
                values[goes_on] for values in (searching, coefficients, scale, reach, step, change)
            )

        proposal = coefficients + np.minimum(1, reach / change)[:, None] * step
        proposed = _derivatives(likelihoods, proposal)
        is_higher = proposed.value >= current.value - ROUNDING * (1 + np.abs(current.value))
        is_higher |= is_quadratic
        for kept, new in zip((coefficients, *current), (proposal, *proposed), strict=True):
            kept[is_higher] = new[is_higher]
        taken = np.minimum(reach, change)
        reach = np.where(is_higher, np.maximum(reach, 2 * taken), taken / 2)

    optima.fail(np.isnan(heights), NO_MAXIMUM)
    return optima, heights


def inverse_information(information: Array, scale: Array) -> tuple[Array, Array]:
    """The inverse of each matrix, and whether it is singular once each parameter is put on its `scale`."""
    scales = scale[:, :, None] * scale[:, None, :]
    scaled, identity = information / scales, np.eye(information.shape[1])
    is_finite = np.isfinite(scaled).all(axis=(1, 2))
    scaled[~is_finite] = identity
    is_singular = ~is_finite | (np.linalg.eigvalsh(scaled) < SINGULAR).any(axis=1)
    scaled[is_singular] = identity
    return np.linalg.inv(scaled) / scales, is_singular


def _derivatives(likelihoods: Sequence[Observations], coefficients: Array) -> Derivatives:
    parts = [part.derivatives(part.offset + part.product(coefficients)) for part in likelihoods]
    return Derivatives(*(np.sum(terms, axis=0) for terms in zip(*parts, strict=True)))


def _start(likelihoods: Sequence[Observations]) -> Array:
    """The weighted least squares fit to the likelihoods' first guesses; 0 where they do not determine it."""
    count, size = likelihoods[0].design.shape[:2]
    information, total = np.zeros((count, size, size)), np.zeros((count, size))
    for part in likelihoods:
        guess = part.first_guess()
        if guess is not None:
            target, weight = guess
            information += part.crossed(weight)
            total += part.summed(weight * target)
    if not information.any():
        return total
    inverse, is_singular = inverse_information(information, np.sqrt(np.diagonal(information, 0, 1, 2)))
    return np.where(is_singular[:, None], 0.0, np.matvec(inverse, total))
