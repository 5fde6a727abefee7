"""The compiled log density and its gradient equal plain PyMC's, near the start and far from it.

Finite against not finite is a difference. But far out it can be PyMC that underflows, as in log(1 - cdf), so
where the compiled density is finite and the two differ, SciPy says which is right.
"""

import numpy as np

from stress.generator.studies import study_of
from stress.internals import FirstTrial
from stress.reference.pymc_model import density_and_gradient
from stress.reference.scipy_model import unconstrained_log_posterior
from stress.workspace import NothingToCompare, require

DISTANCES = (0.1, 0.5, 1, 2, 4, 10)  # SDs of the scatter on the unconstrained scale
POINTS_EACH = 5
TOLERANCE = 1e-6  # relative
FAR_TOLERANCE = 1e-3  # relative, where the density is negligible and any of the three may have lost digits
UNDERFLOW = 30  # 1 - p keeps no digits once its logarithm is about this far below 0


def _is_finite(density, gradient):
    return np.isfinite([density, *gradient]).all()


def _close(values, expected):
    difference = np.abs(np.subtract(values, expected)).max()
    return np.isfinite(difference) and difference <= TOLERANCE * (1 + np.abs(expected).max())


def compiled_density(design, workspace):
    study = study_of(design)
    workspace.write(study)
    trial = FirstTrial(study)
    model, data = study["analyses"]["planned"]["model"], trial.data("planned")
    compiled, start = trial.compiled_density("planned")
    plain = density_and_gradient(model, data)
    generator = np.random.default_rng(design.seed)
    agreed = []
    for distance in np.repeat(DISTANCES, POINTS_EACH):
        point = start + distance * generator.normal(size=len(start))
        (density, gradient), (expected, expected_gradient) = compiled(point), plain(point)
        message = (
            f"at {point.tolist()} (distance {distance}) the compiled density is {density} with gradient "
            f"{gradient.tolist()}, and PyMC's is {expected} with gradient {expected_gradient.tolist()}"
        )
        if not _is_finite(density, gradient):
            require(not _is_finite(expected, expected_gradient), message)
        elif _close(density, expected) and _close(gradient, expected_gradient):
            agreed.append(density)
        else:
            by_scipy, slope = _by_scipy(model, data, point)
            is_right = _close(density, by_scipy) and np.allclose(
                gradient, slope, rtol=0, atol=1e-4 * (1 + np.abs(slope).max()) + 1e-9 * abs(density)
            )
            # Only a uniform likelihood is truly 0 anywhere. Elsewhere, both references can underflow.
            is_negligible = density < max(agreed, default=-np.inf) - UNDERFLOW
            both_underflow = design.family != "uniform" and is_negligible and not _is_finite(by_scipy, slope)
            is_near = any(
                abs(density - other) <= FAR_TOLERANCE * abs(density) for other in (expected, by_scipy)
            )
            require(
                is_right or both_underflow or (is_negligible and is_near),
                f"{message}; SciPy's is {by_scipy} with {slope.tolist()}",
            )
    if not agreed:
        raise NothingToCompare("PyMC's density is nowhere finite")


def _by_scipy(model, data, point, step=1e-5):
    """SciPy's log density, and its gradient by central differences."""
    shifts = step * np.eye(len(point))
    with np.errstate(all="ignore"):
        densities, _ = unconstrained_log_posterior(
            model, data, np.vstack([point, point + shifts, point - shifts]).T
        )
        above, below = np.split(densities[1:], 2)
        return densities[0], (above - below) / (2 * step)
