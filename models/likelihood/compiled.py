"""Maximum likelihood for any model, one data set at a time, on its compiled log density without the priors.

BFGS climbs on PyMC's unconstrained scale. Newton's method then finishes, with a Hessian from central
differences of the exact gradient. Towards a bound or infinity its steps do not shrink, and the fit fails.
"""

import numpy as np

from ...study.language.expression import calls
from ...study.language.functions import Array
from ...study.program import Program
from ..batch import Batch
from ..compiled.calls import densities, expand, settle
from ..compiled.kernel import Loaded
from ..compiled.modes import search_modes
from ..compiled.target import Target
from .newton import inverse_information
from .optimum import NO_MAXIMUM, Optima, positions_of

MOST_STEPS = 8  # from where BFGS ends, a maximum is reached in two or three
SETTLED = 1e-6  # a step this small, in units of each parameter's scale, is the last
DIFFERENCE = 1e-4  # in the same units; the error of a central difference is about its square
# The largest variance inflation factor. Beyond it, the error of the differences could hide a flat direction.
MOST_INFLATION = 1e7


def fit_compiled(program: Program, target: Target, batch: Batch) -> Optima:
    """Fit each data set."""
    optima = Optima.blank(len(batch), sum(map(len, positions_of(program).values())))
    has_mixture = any(calls(likelihood.distribution, "mixture") for likelihood in program.likelihoods)
    for position in range(len(batch)):
        loaded = target.load(batch, position)
        assert isinstance(loaded, Loaded)
        likelihood = loaded.without_priors()
        with np.errstate(all="ignore"):
            maximum = None if has_mixture else _maximum_from(likelihood, loaded.start)
            maximum = maximum or _maximum_by_search(loaded)
        if maximum is None:
            optima.problems[position] = NO_MAXIMUM
        else:
            optima.estimate[position], optima.covariance[position] = maximum
    return optima


def _maximum_by_search(loaded: Loaded) -> tuple[Array, Array] | None:
    """Climb from the highest peak that a wider search finds, or else from the posterior's mode."""
    likelihood = loaded.without_priors()
    rng = np.random.default_rng(0)  # the same starts for every data set, so that a fit has no noise
    peaks = search_modes(likelihood, rng).modes
    start = (
        max(peaks, key=lambda peak: peak.height).point if peaks else search_modes(loaded, rng).likelihood_peak
    )
    return _maximum_from(likelihood, start)


def _maximum_from(likelihood: Loaded, start: Array) -> tuple[Array, Array] | None:
    """The parameters and their covariance, on the natural scale, at the maximum that a climb leads to."""
    point, _, covariance = settle(likelihood, start)
    for _ in range(MOST_STEPS):
        conditional_sd = 1 / np.sqrt(np.diag(np.linalg.pinv(covariance, rtol=0, hermitian=True)))
        scale = np.fmin(conditional_sd, 1 + np.abs(point))
        shifts = np.diag(DIFFERENCE * scale)
        heights, gradients = densities(likelihood, np.vstack([point, point + shifts, point - shifts]))
        if not np.isfinite(heights).all():
            return None
        above, below = np.split(gradients[1:], 2)
        information = (below - above) / (2 * DIFFERENCE * scale[:, None])
        information = (information + information.T) / 2
        (covariance,), (is_singular,) = inverse_information(
            information[None], np.sqrt(np.diag(information))[None]
        )
        if is_singular or (np.diag(covariance) * np.diag(information)).max() > MOST_INFLATION:
            return None
        step = covariance @ gradients[0]
        point = point + step
        if (np.abs(step) < SETTLED * scale).all():
            natural = expand(likelihood, np.vstack([point, point + shifts, point - shifts]))
            above, below = np.split(natural[1:], 2)
            slopes = (above - below) / (2 * DIFFERENCE * scale[:, None])
            return natural[0], slopes.T @ covariance @ slopes
    return None
