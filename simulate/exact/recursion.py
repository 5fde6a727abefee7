"""The recursive numerical integration of group-sequential theory (Armitage, McPherson and Rowe, 1969).

Let z_k be a normal statistic at look k, standardised to mean 0 and SD 1. If the z_k form a Markov chain,

    z_k | z_(k-1) ~ normal(r_k z_(k-1), s_k),    where r_k = corr(z_(k-1), z_k) and s_k = √(1 - r_k²).

So the density of z_k among the trials that reach look k is

    f_k(z) = ∫ f_(k-1)(v) φ((z - r_k v)/s_k)/s_k dv,

over the values v at which look k - 1 lets the trial go on. Each integral is a sum of Gauss-Legendre panels.
"""

import math
from dataclasses import dataclass

import numpy as np

from ...study.language.functions import Array
from ..trial.sufficient.posterior_mean import REACH

# The most by which a correlation may differ from a Markov chain's. A probability moves by about as much,
# which is a tenth of the accuracy to which exact values are compared with simulated ones.
MARKOV = 2e-7
# The most panels at one look. Looks so close that s_k is under REACH/200 = 0.04 are left to simulation.
MOST_PANELS = 200
# Ten points integrate a normal density over a panel of two SDs to rounding error.
NODES, WEIGHTS = np.polynomial.legendre.leggauss(10)


@dataclass(frozen=True)
class MarkovChain:
    """For each look: the statistic's mean and SD, and r_k and s_k. At the first look those are 0 and 1."""

    means: Array
    sds: Array
    links: Array
    innovations: Array

    @classmethod
    def of(cls, means: Array, covariance: Array) -> "MarkovChain | None":
        """None if a statistic does not vary, two looks are too close, or the chain is not Markov.

        Normal variables are a Markov chain if and only if corr(z_j, z_k) = r_(j+1) ... r_k for all j < k.
        """
        sds = np.sqrt(np.diag(covariance))
        if not (sds > 1e-9 * np.abs(means)).all():  # any less would be lost in the rounding of the mean
            return None
        correlation = covariance / np.outer(sds, sds)
        links = np.concatenate([[0], np.diag(correlation, 1)])
        for look in range(len(sds) - 1):
            if np.abs(np.cumprod(links[look + 1 :]) - correlation[look, look + 1 :]).max() > MARKOV:
                return None
        innovations = np.sqrt(np.maximum(1 - links**2, 0))
        return None if innovations.min() * MOST_PANELS < REACH else cls(means, sds, links, innovations)

    def quadrature(self, look: int, breaks: Array) -> tuple[Array, Array]:
        """Standardised points and their weights. No panel crosses one of the unstandardised `breaks`.

        A panel spans at most two SDs of the narrower of the steps into this look and out of it.
        """
        narrowest = self.innovations[look : look + 2].min()
        regular = np.linspace(-REACH, REACH, math.ceil(REACH / narrowest) + 1)
        edges = np.union1d(regular, ((breaks - self.means[look]) / self.sds[look]).clip(-REACH, REACH))
        halves = np.diff(edges)[:, None] / 2
        return (edges[:-1, None] + halves * (1 + NODES)).ravel(), (halves * WEIGHTS).ravel()

    def density(self, look: int, z: Array, continuing: Array, probabilities: Array) -> Array:
        """f_k at the points `z`, from the points of the look before at which trials go on."""
        innovation = self.innovations[look]
        steps = (z[:, None] - self.links[look] * continuing) / innovation
        return np.asarray(np.exp(-(steps**2) / 2) @ probabilities / (innovation * math.sqrt(2 * math.pi)))
