"""A posterior with several modes, by adaptive importance sampling from a mixture of Student t's.

The proposal q is a mixture with a component at each mode, and stretched ones that cover the ground between
modes. A draw x has weight p(x) / q(x), where q is the whole mixture, so each mode gets its own mass whichever
component drew it. The components are refitted to the weighted draws by EM (population Monte Carlo), and the
answer comes from fresh draws alone.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from ..diagnostics.tails import pareto_k
from ..study.language.functions import Array
from .compiled.calls import densities
from .compiled.kernel import Loaded
from .compiled.modes import Mode, stretched

ROUNDS, ROUND_DRAWS = 3, 4096  # of adapting the proposal
# The size of the final sample. Weighted draws count for less than the chains' own, so more are taken.
DRAWS_PER_CHAIN_DRAW, FEWEST_DRAWS = 4, 16_000
# The share of draws that the first components keep, however little mass they seem to cover. It bounds each
# weight at 1 / 0.3 times what it would be under those components alone (a defensive mixture).
DEFENSIVE = 0.3
LEAST_ESS = 1000  # the error of a mean is then at most 1 / sqrt(1000), or 0.03, posterior SDs
LARGEST_WEIGHT = 0.01  # of the total
MOST_UNCOVERED = 0.01  # the share of the chains' draws at which the weight may exceed the largest drawn
# Returns to each mode by each chain. With 4 chains, its weight is then known to 1 / sqrt(40), about 15%.
LEAST_RETURNS = 10
REACH = 2  # in SDs: a component covers what lies this near, and needs no stretching towards it
LEAST_ESS_PER_PARAMETER = 10  # for a component's covariance to be worth estimating
LEAST_MASS = 1e-9  # keeps the log of a component's share finite


@dataclass(frozen=True)
class WeightedSample:
    """Independent draws on the unconstrained scale, with weights that sum to 1."""

    points: Array
    weights: Array
    ess: float
    pareto_k: float


@dataclass(frozen=True)
class _Mixture:
    """Multivariate t's, each given as a `Mode`'s point and root, in the proportions `shares`."""

    components: list[Mode]
    shares: Array

    @property
    def df(self) -> int:
        """The degrees of freedom, which grow with the dimension lest the t alone make the weights uneven."""
        return max(4, len(self.components[0].point))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Independent draws. A t is a normal times sqrt(df / chi-squared)."""
        chosen = rng.choice(len(self.shares), count, p=self.shares)
        points = rng.standard_normal((count, len(self.components[0].point)))
        points *= np.sqrt(self.df / rng.chisquare(self.df, (count, 1)))
        for k, component in enumerate(self.components):
            points[chosen == k] = component.point + points[chosen == k] @ component.root.T
        return points

    def log_parts(self, points: Array) -> Array:
        """The log of each component's share times its density, up to a constant, as `(component, point)`.

        In d dimensions, at a Mahalanobis distance r, that density is (1 + r^2 / df)^(-(df + d) / 2) / |root|.
        """
        power = (self.df + points.shape[-1]) / 2
        parts = [-t.log_volume - power * np.log1p(t.distance(points) ** 2 / self.df) for t in self.components]
        return np.asarray(np.array(parts) + np.log(self.shares)[:, None])


def poorly_visited(modes: list[Mode], points: Array) -> list[Mode]:
    """The modes that some chain seldom enters. `points` has shape `(chain, draw, parameter)`.

    A draw belongs to the mode under which it is most probable. An entry is a move to that mode from another.
    """
    mixture = _Mixture(modes, np.array([mode.share for mode in modes]))
    nearest = np.array([mixture.log_parts(chain).argmax(axis=0) for chain in points])
    moved = nearest[:, 1:] != nearest[:, :-1]
    entries = [(moved & (nearest[:, 1:] == k)).sum(axis=1).min() for k in range(len(modes))]
    return [mode for mode, count in zip(modes, entries, strict=True) if count < LEAST_RETURNS]


def sample_across(
    loaded: Loaded, modes: list[Mode], chain_points: Array, rng: np.random.Generator
) -> WeightedSample | None:
    """Weighted draws from the whole posterior; None if they cannot be trusted.

    `chain_points`, from NUTS, test the proposal: a chain that spends time where the weight would be larger
    than any drawn has found mass that the proposal misses.
    """
    with np.errstate(all="ignore"):
        mixture = _adapted(loaded, _covering(modes), rng)
        points = mixture.draw(max(DRAWS_PER_CHAIN_DRAW * len(chain_points), FEWEST_DRAWS), rng)
        log_weights = _log_weights(loaded, mixture, points)
        uncovered = np.mean(_log_weights(loaded, mixture, chain_points) > log_weights.max())
        weights = softmax(log_weights)
        ess = float(1 / (weights @ weights))
        if not (ess >= LEAST_ESS and weights.max() <= LARGEST_WEIGHT and uncovered <= MOST_UNCOVERED):
            return None
        points[weights == 0] = points[weights.argmax()]  # an invalid point has no value to record
        return WeightedSample(points, weights, ess, pareto_k(weights))


def _log_weights(loaded: Loaded, mixture: _Mixture, points: Array) -> Array:
    """log p(x) - log q(x), up to a constant."""
    return np.asarray(densities(loaded, points)[0] - logsumexp(mixture.log_parts(points), axis=0))


def _covering(modes: list[Mode]) -> list[Mode]:
    """The modes, and each stretched towards its nearest neighbour: to 1/2 of the way, 1/8, 1/32 and so on."""
    components = list(modes)
    for mode in modes:
        others = [other.point for other in modes if other is not mode]
        neighbour = min(others, key=lambda point: float(mode.distance(point)))
        fraction = 0.5
        while fraction * mode.distance(neighbour) > REACH:
            root = stretched(mode.root, fraction * (neighbour - mode.point))
            components.append(Mode(mode.point, root, mode.height))
            fraction /= 4
    return components


def _adapted(loaded: Loaded, first: list[Mode], rng: np.random.Generator) -> _Mixture:
    """The `first` components in equal shares, beside copies of them that are fitted to the posterior."""
    count = len(first)
    equal = np.full(count, 1 / count)
    mixture = _Mixture(first + first, np.concatenate([equal, equal]) / 2)
    for _ in range(ROUNDS):
        points = mixture.draw(ROUND_DRAWS, rng)
        weights = softmax(_log_weights(loaded, mixture, points))
        memberships = weights * softmax(mixture.log_parts(points)[count:], axis=0)
        fitted = [
            _refitted(component, points, membership, mixture.df)
            for component, membership in zip(mixture.components[count:], memberships, strict=True)
        ]
        masses = memberships.sum(axis=1) + LEAST_MASS
        mixture = _Mixture(
            first + fitted, np.concatenate([DEFENSIVE * equal, (1 - DEFENSIVE) * masses / masses.sum()])
        )
    return mixture


def _refitted(component: Mode, points: Array, weights: Array, df: int) -> Mode:
    """One EM step for the centre and scale of a t; no step if too few draws bear on them.

    A draw of weight w at a Mahalanobis distance r has the latent precision u = (df + d) / (df + r^2). The new
    centre is sum(w u x) / sum(w u), and the new scale matrix is sum(w u (x - centre)(x - centre)').
    """
    dimensions = points.shape[1]
    weights = weights / weights.sum()
    ess = 1 / (weights @ weights)
    if not ess > LEAST_ESS_PER_PARAMETER * dimensions:  # NaN, where no draw has any weight, is too few
        return component
    precision_weights = weights * (df + dimensions) / (df + component.distance(points) ** 2)
    centre = precision_weights @ points / precision_weights.sum()
    deviations = (points - centre) * np.sqrt(precision_weights)[:, None]
    return Mode(centre, stretched(deviations.T, np.zeros(dimensions)), component.height)
