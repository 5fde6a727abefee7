"""The check, made in every run, that a compiled density and its gradient are those of the PyMC model."""

import warnings

import numpy as np

from ...study.errors import mistake
from ...study.language.functions import Array
from .calls import densities
from .kernel import Loaded
from .modes import search_modes

REACHES = np.array([0.3, 1, 1, 3, 3, 10, 30, 100])[:, None]  # in posterior SDs from the mode
TOLERANCE = 1e-5
NO_MASS = 100  # this far below the highest log density, PyMC's own may have underflowed to -inf


def check_density(loaded: Loaded) -> None:
    """Compare the two at points scattered about the mode and about the start, and stop if they differ."""
    rng = np.random.default_rng(0)
    search = search_modes(loaded, rng)
    noise = REACHES * rng.standard_normal((len(REACHES), len(loaded.start)))
    points = search.valid_point + noise / 10
    if search.modes:
        points = np.concatenate([points, search.modes[0].point + noise @ search.modes[0].root.T])
    if differences := density_differences(loaded, points):
        raise mistake(
            f"the compiled model differs from the PyMC model ({differences[0]})",
            "this is a fault in Calibrant; please report it, with the model",
        )


def density_differences(loaded: Loaded, points: Array) -> list[str]:
    """A description of each point at which the compiled density or its gradient is not PyMC's.

    A sampler rejects a point at which either is not finite, so it is a difference if only one of the two
    models does so. The exception is a point of no mass, where one of them has merely run out of range.
    """
    compiled, compiled_gradients = densities(loaded, points)
    plain, plain_gradients = map(np.array, zip(*(_plain(loaded, point) for point in points), strict=True))
    higher = np.maximum(compiled, plain)
    differences = []
    for i in np.flatnonzero(higher > higher.max() - NO_MASS):
        has_gradient = np.isfinite(plain_gradients[i]).all()
        if compiled[i] == -np.inf and not has_gradient:
            continue
        if not np.isclose(compiled[i], plain[i], rtol=TOLERANCE, atol=TOLERANCE):
            differences.append(f"a log density of {compiled[i]:.8g} where PyMC gives {plain[i]:.8g}")
        elif has_gradient:
            error = np.abs(compiled_gradients[i] - plain_gradients[i]).max()
            if error > 100 * TOLERANCE * (1 + np.abs(plain_gradients[i]).max()):
                differences.append(f"a gradient that is {error:.2g} from PyMC's")
    return differences


def _plain(loaded: Loaded, point: Array) -> tuple[float, Array]:
    """PyMC's log density and gradient, with -inf for any value that is not finite."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        try:
            logp, gradient = loaded.plain(point)
        except (ValueError, ArithmeticError):  # such as a matrix that is not positive definite
            return -np.inf, np.full(len(point), np.nan)
    return float(logp) if np.isfinite(logp) else -np.inf, gradient
