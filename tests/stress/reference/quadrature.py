"""The posterior of a model with up to three parameters, by the trapezoid rule on a product grid.

Each parameter is mapped from its support to the real line, and there u = centre + scale * sinh(t) with t
evenly spaced, which reaches far into the tails. The centre and scale are matched to the posterior's moments.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from stress.reference.expressions import support
from stress.reference.scipy_model import priors_of, unconstrained_log_posterior

REACH = 4.0  # of t: the grid ends 27 posterior SDs from the mean
SEARCH_POINTS, SEARCH_ROUNDS = 17, 16


@dataclass(frozen=True)
class Marginal:
    """One quantity's values on the grid, with the posterior mass of each point."""

    values: np.ndarray
    mass: np.ndarray

    @property
    def mean(self):
        return float((self.mass * self.values).sum())

    @property
    def sd(self):
        return float(np.sqrt((self.mass * (self.values - self.mean) ** 2).sum()))

    def below(self, limit):
        """P(quantity < limit). A point's mass is spread evenly over the range of values in its cell."""
        steps = [np.gradient(self.values, axis=axis) for axis in range(self.values.ndim)]
        width = np.sqrt(sum(step**2 for step in steps)) + np.finfo(float).tiny
        with np.errstate(over="ignore"):
            return float((self.mass * np.clip(0.5 + (limit - self.values) / width, 0, 1)).sum())


def marginals(model, data, quantity, unit):
    """The posterior of `quantity` on a fine and on a coarser grid, whose difference shows the error."""
    with np.errstate(all="ignore"):
        priors = priors_of(model, data)
        supports = [support(law) for law in priors.values() for _ in range(law.size)]
        centres = np.zeros(len(supports))
        scales = np.array([unit if np.isinf(ends).all() else 1.0 for ends in supports])
        for _ in range(SEARCH_ROUNDS):
            grid, mass, _ = _on_grid(model, data, centres, scales, SEARCH_POINTS)
            axes = [Marginal(coordinate, mass) for coordinate in grid]
            centres = np.array([axis.mean for axis in axes])
            scales = np.maximum([axis.sd for axis in axes], scales / 3)
        results = []
        for points in (49, 35) if len(supports) == 3 else (201, 141):
            _, mass, values = _on_grid(model, data, centres, scales, points)
            results.append(Marginal(values[quantity].reshape(mass.shape), mass))
    return results


def _on_grid(model, data, centres, scales, points):
    steps = np.meshgrid(*[np.linspace(-REACH, REACH, points)] * len(centres), indexing="ij")
    grid = [centre + scale * np.sinh(t) for centre, scale, t in zip(centres, scales, steps, strict=True)]
    log_density, values = unconstrained_log_posterior(model, data, [axis.ravel() for axis in grid])
    log_mass = log_density.reshape(steps[0].shape) + sum(np.log(np.cosh(t)) for t in steps)
    return grid, special.softmax(np.where(np.isfinite(log_mass), log_mass, -np.inf)), values
