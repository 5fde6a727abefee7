"""Weighted draws from the posterior of one data set, and the checks that they must pass.

The shared parameters φ are quasi-random draws from the proposal. Each gets several draws of the effects,
which are stratified. A draw's weight is the PyMC model's density over the density that it was drawn from.
"""

from dataclasses import dataclass

import numpy as np

from ...diagnostics.tails import pareto_k
from ...results.notes import SEVERAL_MODES
from ...results.problems import FitProblem
from ...study.language.functions import Array
from ..compiled.calls import expand
from ..importance import Limits, WeightedFit, failed_check
from ..points import shifted_sobol
from .marginal import Marginal
from .proposal import Proposal
from .ridge import trace_ridge


@dataclass(frozen=True)
class Round:
    """One try, with this `multiple` of the draws, and nodes that are `fineness` times as close together."""

    multiple: int
    fineness: float
    limits: Limits


# These are settings, not theory. As in the importance engine, rougher weights need a larger sample.
ROUNDS = (
    Round(1, 1.0, Limits(least_ess_share=0.7, largest_weight=6, largest_k=0.7)),
    Round(4, 1.3, Limits(least_ess_share=0.5, largest_weight=10, largest_k=0.7)),
    Round(16, 1.6, Limits(least_ess_share=0.2, largest_weight=40, largest_k=0.7)),
)
# The degrees of freedom of the proposal's t. They grow with the number of its axes, or the t alone would make
# the weights uneven. A mixture needs few, for the chance that no group follows the shared mean.
LEAST_DF, DF_PER_AXIS, DF_OF_MIXTURE = 6, 2.5, 3
# A point at which the effects cannot be located is given no weight only if the proposal's own normal and grid
# put its log density this far below the peak.
NO_MASS = 15
MOST_POINTS = 8192  # beyond which a later round takes no more draws than the first
HARMLESS_WEIGHT = (
    4  # times the mean; Pareto k describes the largest weights, and is not fitted if all are below
)
LARGEST_PULL = 1e4  # the most that one weight counts for in an adaptation, as a multiple of the mean


@dataclass(frozen=True)
class Size:
    """The number of draws of the shared parameters, and of the effects at each. Both are powers of 2."""

    points: int
    copies: int


def sample_posterior(marginal: Marginal, size: Size, rng: np.random.Generator) -> WeightedFit | FitProblem:
    """The draws of the first round that passes its checks, or else of the last; or why there are none."""
    ridge = trace_ridge(marginal, rng)
    if isinstance(ridge, FitProblem):
        return ridge
    layout, loaded = marginal.layout, marginal.loaded
    df = max(LEAST_DF, DF_PER_AXIS * ridge.means.shape[1])
    proposal = Proposal.along(ridge, DF_OF_MIXTURE if layout.hierarchy.is_mixture else df)
    probes = proposal.probes()
    probe_heights = marginal.log_density(proposal.points(probes)[0])

    for settings in ROUNDS:
        count = size.points * min(settings.multiple, max(MOST_POINTS // size.points, 1))
        coordinates, points, log_weights = _draw(marginal, proposal, Size(count, size.copies), settings, rng)
        is_lost = np.isnan(log_weights).any(axis=1)
        if is_lost.any():
            if (_falls(proposal, coordinates[is_lost]) < NO_MASS).any():
                return FitProblem("no quadrature", "a group's effect could not be integrated out")
            log_weights[is_lost] = -np.inf
        highest = log_weights.max()
        if not np.isfinite(highest):
            return FitProblem("no valid draw", "the density is 0 at all of them")
        relative = np.exp(log_weights - highest)
        log_mean = highest + np.log(relative.mean())
        relative /= relative.mean()
        at_probes = np.nan_to_num(
            np.exp(probe_heights - proposal.points(probes)[1] - log_mean), posinf=np.inf
        )

        weights = relative.ravel() / relative.size
        ess, largest = 1 / (weights @ weights), relative.max()
        k = pareto_k(weights) if largest > HARMLESS_WEIGHT else np.nan
        trouble = failed_check(settings.limits, ess / weights.size, k, largest, at_probes.max(initial=0))
        if not trouble:
            break
        pulls = np.minimum(np.append(relative.mean(axis=1), at_probes), LARGEST_PULL)
        proposal = proposal.adapted(np.concatenate([coordinates, probes]), pulls)
    at_modes = at_probes[len(probes) - len(ridge.modes) :]
    if trouble and (at_modes > 2 * settings.limits.largest_weight).any():
        trouble = FitProblem(SEVERAL_MODES, "one lies beyond the draws")

    # An invalid point has no value to record. It has no weight either, so any valid point can stand in.
    points = points.reshape(weights.size, -1)
    points[weights == 0] = points[weights.argmax()]
    recorded = np.asfortranarray(expand(loaded, points))  # each element's draws together, for the summaries
    return WeightedFit(loaded.split(recorded), weights, {"pareto_k": k, "ess": ess}, trouble)


def _draw(
    marginal: Marginal, proposal: Proposal, size: Size, settings: Round, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """The coordinates of each φ, the whole points as `(φ, copy, parameter)`, and their log weights.

    A Sobol point gives φ and a place v for each effect. Its M copies take the uniforms (j + v)/M, with the
    strata j in an order that is random for each effect, so that the effects stay independent of each other.
    """
    axes, groups = len(proposal.axes), len(marginal.layout.effects)
    sobol = shifted_sobol(size.points, rng.random(axes + groups))
    coordinates = proposal.coordinates(sobol[:, :axes])
    shared, log_proposal = proposal.points(coordinates)
    strata = np.arange(size.copies)[:, None] ^ rng.integers(size.copies, size=(size.points, 1, groups))
    uniforms = (strata + sobol[:, None, axes:]) / size.copies

    by_spread = shared[:, 0].argsort()  # so that each search for the effects starts near its end
    points, log_weights = marginal.draw(shared[by_spread], uniforms[by_spread], settings.fineness)
    as_drawn = by_spread.argsort()
    return coordinates, points[as_drawn], log_weights[as_drawn] - log_proposal[:, None]


def _falls(proposal: Proposal, coordinates: Array) -> Array:
    """How far below its peak the ridge puts the log density at these coordinates."""
    ridge = proposal.ridge
    heights = np.interp(coordinates[:, 0], ridge.knots, ridge.heights)
    return np.asarray(ridge.heights.max() - heights + (coordinates[:, 1:] ** 2).sum(axis=1) / 2)
