"""The effective sample size of a prior, as its expected local information ratio (ELIR).

Neuenschwander, Weber, Schmidli and O'Hagan (2020) define it as the prior mean of

    i(θ) / u(θ),    where i(θ) = -d² log p(θ) / dθ² and u(θ) is the Fisher information of one observation.

Here θ is the log odds of a probability x, the logarithm of a rate x, or a normal mean x. On those scales the
ratio exists for every shape, and is the number of observations that a conjugate update would add:

    prior           observation            u(θ)        score, d log p/dθ    ELIR
    beta(a, b)      a participant          x (1 - x)   a - (a + b) x        a + b
    gamma(a, b)     a unit of exposure     x           a - b x              b
    gamma(a, b)     an event               1           a - b x              a
    normal(m, s)    one of variance 1      1           (m - x)/s²           1/s²

On the scale of x itself the first two are the same for shapes above 1, but jump at 1 and do not exist below.
So that a robust mixture has the size that RBesT gives it, its uniform component counts 0 and not 2.
"""

import numpy as np
import scipy

from ...study.language.functions import Array
from .families import Beta, Gamma, natural
from .marginals import Mixture

# The integral over θ is a sum of Gauss-Legendre panels: this many through the bulk of each component, and
# more out to 1e6 on either side, which holds a tail as slow as exp(-|θ|/10,000).
PANELS = 64
MOST_PANELS = 2048  # in the bulk of all the components, which overlap if they are many
FAR_EDGES = np.geomspace(1, 1e6, 60)
NODES, WEIGHTS = np.polynomial.legendre.leggauss(10)


def elir(prior: Mixture, per_event: bool = False) -> float:
    """The ELIR of one distribution. A gamma's is in units of exposure, or in events if `per_event`.

    For a mixture with weights w, it is Σ w ELIR(component) less what the components' disagreement costs.
    It can then be negative, or minus infinity.
    """
    weights = prior.weights[0]
    first, second = (parameter[0] for parameter in prior.parameters)
    if prior.family is Beta:
        sizes = _beta_sizes(first, second, weights > 0)
    elif prior.family is Gamma:
        sizes = first if per_event else second
    else:
        sizes = 1 / second**2
    return float(weights @ sizes) - _cost_of_disagreement(prior, per_event)


def _beta_sizes(a: Array, b: Array, is_present: Array) -> Array:
    """Each component's a + b; but 0 for a uniform one that makes others robust, as RBesT counts it.

    RBesT works on the scale of the probability, where the uniform is flat. That scale gives no answer if any
    shape is under 1.
    """
    is_uniform = (a == 1) & (b == 1)
    if is_uniform[is_present].all() or np.minimum(a, b)[is_present].min() < 1:
        return np.asarray(a + b)
    return np.where(is_uniform, 0.0, a + b)


def _cost_of_disagreement(prior: Mixture, per_event: bool) -> float:
    """The prior mean of Var(score | θ)/u(θ), where the variance is over the components.

    With f the components' weighted densities, s their scores and S = Σ f s / Σ f, this is

        ∫ Σ_j f_j (s_j - S)² / u dθ.
    """
    present = np.flatnonzero(prior.weights[0] > 0)
    if len(present) == 1:
        return 0.0
    if _diverges(prior, present, per_event):
        return np.inf
    first, second = (parameter[0] for parameter in prior.parameters)
    with np.errstate(all="ignore"):
        theta, widths = _quadrature(prior)
        x = natural(prior.link, theta)[:, None]
        if prior.family is Beta:
            scores = np.where(
                x < 0.5, first - (first + second) * x, (first + second) * _complement(theta) - second
            )
            log_unit = scipy.special.log_expit(theta) + scipy.special.log_expit(-theta)
        elif prior.family is Gamma:
            scores, log_unit = first - second * x, np.zeros(len(theta)) if per_event else theta
        else:
            scores, log_unit = (first - x) / second**2, np.zeros(len(theta))
        log_parts = prior.components.log_density(theta[:, None]) + np.log(prior.weights[0])
        # Scores are taken from that of the likeliest component, so that a tiny variance keeps its digits.
        gaps = scores - np.take_along_axis(scores, log_parts.argmax(1)[:, None], axis=1)
        deviations = gaps - (scipy.special.softmax(log_parts, axis=1) * gaps).sum(1, keepdims=True)
        integrand = np.exp(log_parts + 2 * np.log(np.abs(deviations)) - log_unit[:, None])
    return float(np.nansum(widths[:, None] * integrand))  # it is NaN only where the density has underflowed


def _complement(log_odds: Array) -> Array:
    """A column of 1 - x, which keeps its digits where x is near 1."""
    return natural("logit", -log_odds)[:, None]


def _diverges(prior: Mixture, present: Array, per_event: bool) -> bool:
    """Whether the cost is infinite, as it is when two different shapes at one end are both at most 1.

    Near x = 0 the integrand is x^(a - 2) dx, where a is the second smallest of the different shapes there.
    """
    if prior.family is Beta:
        ends = list(prior.parameters)
    elif prior.family is Gamma and not per_event:
        ends = [prior.parameters[0]]
    else:
        return False
    return any(np.count_nonzero(np.unique(shapes[0, present]) <= 1) > 1 for shapes in ends)


def _quadrature(prior: Mixture) -> tuple[Array, Array]:
    """Points on the scale of θ, and their weights."""
    bulk = np.sort(prior.nodes(PANELS)[0][0])
    edges = np.unique(np.concatenate([bulk[:: 1 + len(bulk) // MOST_PANELS], FAR_EDGES, -FAR_EDGES]))
    halves = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + halves * (1 + NODES)).ravel(), (halves * WEIGHTS).ravel()
