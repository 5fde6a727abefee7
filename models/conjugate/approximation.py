"""The beta, gamma or normal mixture that is nearest to a distribution whose CDF is known at some points.

The points cut the line into bins. With p_i the distribution's probability of bin i and q_i the mixture's, the
fit minimises

    D = 4 sum_i (sqrt(q_i) - sqrt(p_i))^2,

a multiple of the squared Hellinger distance. Near its minimum D is Pearson's sum_i (q_i - p_i)^2 / p_i and
twice the Kullback-Leibler divergence, so the fit is as efficient as maximum likelihood on the binned draws
(Beran 1977). A small bin counts by its relative error, which keeps the tails that decide what a prior does
under conflict with the data.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from ...study.fitted_prior import PriorFamily
from ...study.language.functions import Array
from .families import Beta, Gamma, Normal, working
from .marginals import Mixture

FAMILIES: dict[PriorFamily, type[Beta | Gamma | Normal]] = {"beta": Beta, "gamma": Gamma, "normal": Normal}
# Two such normal priors, each with a vague component added, stay within the conjugate engine's 64
# combinations.
MOST_COMPONENTS = 6
# A component is added only if it lowers D by more than this. By Pinsker's inequality a D of this size moves
# no probability by more than sqrt(D) / 2 = 0.0035, and a smooth discrepancy moves the CDF by far less.
LEAST_GAIN = 5e-5
# It must also gain more than noise would. Three needless parameters lower D by a chi-squared variable on 3
# degrees of freedom over the effective number of draws, and this is its 95% point.
CHANCE_GAIN = 7.8
NARROWEST = 1e-3  # of a component, in units of the distribution's own width
DIFFERENCE = 1e-6  # the step of a forward difference, in the same units
MOST_EVALUATIONS = 200  # of one search; later steps only drift along directions in which D is flat


@dataclass(frozen=True)
class _Binned:
    """The distribution on its family's working scale: the logit, the logarithm or the value itself.

    A mixture is an array with a row for each component: its log weight, its centre and its log width. The
    last two are measured from the distribution's own `centre`, in units of its `width`.
    """

    family: type[Beta | Gamma | Normal]
    edges: Array
    probabilities: Array
    centre: float
    width: float

    def parameters(self, mixture: Array) -> tuple[Array, Array]:
        """The parameters of components that have about the centre c and the SD s on the working scale.

        The logit of a beta(a, b) has the centre log(a / b) and a variance near 1/a + 1/b. The logarithm of a
        gamma(a, b) has the centre log(a / b) and a variance near 1/a.
        """
        centre, sd = self.centre + self.width * mixture[:, 1], self.width * np.exp(mixture[:, 2])
        if self.family is Beta:
            return (1 + np.exp(centre)) / sd**2, (1 + np.exp(-centre)) / sd**2
        if self.family is Gamma:
            return 1 / sd**2, np.exp(-centre) / sd**2
        return centre, sd

    def by_component(self, mixture: Array) -> Array:
        """Each component's probability of each bin, as `(bin, component)`."""
        cumulative = self.family(*self.parameters(mixture)).cdf(self.edges[:, None])
        return np.maximum(np.diff(cumulative, axis=0, prepend=0, append=1), 0)

    def residuals(self, flat: Array) -> Array:
        """2 (sqrt(q) - sqrt(p)) for each bin."""
        mixture = flat.reshape(-1, 3)
        fitted = self.by_component(mixture) @ scipy.special.softmax(mixture[:, 0])
        return np.asarray(2 * (np.sqrt(fitted) - np.sqrt(self.probabilities)))

    def jacobian(self, flat: Array) -> Array:
        """The residuals' derivatives, dq / sqrt(q). A centre or a width moves only its own component."""
        mixture = flat.reshape(-1, 3)
        weights, parts = scipy.special.softmax(mixture[:, 0]), self.by_component(mixture)
        fitted = parts @ weights
        by_weight = parts - fitted[:, None]
        by_centre = (self.by_component(mixture + np.array([0, DIFFERENCE, 0])) - parts) / DIFFERENCE
        by_width = (self.by_component(mixture + np.array([0, 0, DIFFERENCE])) - parts) / DIFFERENCE
        slopes = np.stack([by_weight, by_centre, by_width], axis=2) * weights[:, None]
        return np.asarray(slopes.reshape(len(fitted), -1) / np.sqrt(np.maximum(fitted, 1e-12))[:, None])

    def improved(self, start: Array) -> tuple[float, Array]:
        """The least D that a Gauss-Newton search reaches from a mixture, and the mixture that has it.

        No component may be centred beyond the outer edges, or be wider than their distance apart, since
        the bins could not tell how far it reaches.
        """
        first, last = (self.edges[[0, -1]] - self.centre) / self.width
        lowest = np.tile([-np.inf, first, np.log(NARROWEST)], len(start))
        highest = np.tile([np.inf, last, np.log(last - first)], len(start))
        search = scipy.optimize.least_squares(
            self.residuals,
            np.clip(start.ravel(), lowest, highest),
            self.jacobian,
            bounds=(lowest, highest),
            ftol=1e-4,
            max_nfev=MOST_EVALUATIONS,
        )
        return 2 * search.cost, search.x.reshape(-1, 3)


def nearest_mixture(family: PriorFamily, points: Array, cumulative: Array, effective_draws: float) -> Mixture:
    """Fit mixtures of more and more components, and return the last that was worth its extra component.

    `points` ascend within the family's support, and `cumulative` holds the probability up to each.
    """
    kind = FAMILIES[family]
    edges = working(kind.link, points)
    below, centre, above = np.interp(scipy.special.ndtr([-1, 0, 1]), cumulative, edges)
    probabilities = np.maximum(np.diff(cumulative, prepend=0, append=1), 0)
    binned = _Binned(kind, edges, probabilities, centre, (above - below) / 2)
    least_gain = max(LEAST_GAIN, CHANCE_GAIN / effective_draws)
    with np.errstate(all="ignore"):
        discrepancy, mixture = binned.improved(np.zeros((1, 3)))
        while len(mixture) < MOST_COMPONENTS and discrepancy > least_gain:
            searches = [binned.improved(start) for start in _splits(mixture)]
            next_discrepancy, next_mixture = min(searches, key=lambda search: search[0])
            if discrepancy - next_discrepancy < least_gain:
                break
            discrepancy, mixture = next_discrepancy, next_mixture
    mixture = mixture[np.argsort(-mixture[:, 0])]
    first, second = binned.parameters(mixture)
    return Mixture(kind, scipy.special.softmax(mixture[:, 0])[None], (first[None], second[None]))


def _splits(mixture: Array) -> list[Array]:
    """Each way to halve one component: into a lower and a higher one, or a narrower and a wider one."""
    starts = []
    for position, component in enumerate(mixture):
        others = np.delete(mixture, position, axis=0)
        half = component - np.array([np.log(2), 0, 0])
        for shift in (np.array([0, np.exp(component[2]) / 2, 0]), np.array([0, 0, 0.5])):
            starts.append(np.vstack([others, half - shift, half + shift]))
    return starts
