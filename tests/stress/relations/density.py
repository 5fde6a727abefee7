"""The compiled log density and its gradient equal plain PyMC's, near the start and far from it."""

import numpy as np

from stress.generator.studies import study_of
from stress.internals import FirstTrial
from stress.reference.pymc_model import density_and_gradient
from stress.workspace import NothingToCompare, require

DISTANCES = (0.1, 0.5, 1, 2, 4, 10)  # SDs of the scatter on the unconstrained scale
POINTS_EACH = 5
TOLERANCE = 1e-6  # relative


def compiled_density(design, workspace):
    study = study_of(design)
    workspace.write(study)
    trial = FirstTrial(study)
    compiled, start = trial.compiled_density("planned")
    plain = density_and_gradient(study["analyses"]["planned"]["model"], trial.data("planned"))
    generator = np.random.default_rng(design.seed)
    finite = 0
    for distance in np.repeat(DISTANCES, POINTS_EACH):
        point = start + distance * generator.normal(size=len(start))
        (density, gradient), (expected, expected_gradient) = compiled(point), plain(point)
        is_finite = np.isfinite([density, *gradient]).all()
        message = (
            f"at {point.tolist()} (distance {distance}) the compiled density is {density} with gradient "
            f"{gradient.tolist()}, and PyMC's is {expected} with gradient {expected_gradient.tolist()}"
        )
        require(is_finite == np.isfinite([expected, *expected_gradient]).all(), message)
        if is_finite:
            finite += 1
            require(abs(density - expected) <= TOLERANCE * (1 + abs(expected)), message)
            largest = np.abs(expected_gradient).max()
            require(np.abs(gradient - expected_gradient).max() <= TOLERANCE * (1 + largest), message)
    if not finite:
        raise NothingToCompare("the density is nowhere finite")
