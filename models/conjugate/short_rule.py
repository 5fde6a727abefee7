"""A trapezoid rule of 24 points for the integral over an unknown SD, and the conditions for accepting it.

Write s for the SD, t = log(s), RSS for the residual sum of squares, N for the number of terms whose SD is a
multiple of s, and f = N - p for the degrees of freedom left by p normal parameters. Under flat priors on
those parameters, the marginal likelihood is

    log L(t) = -f t - RSS exp(-2t) / 2 + constant.

It peaks at t0 = log(RSS / f) / 2, and at t = t0 + x it has fallen by f (x + (exp(-2x) - 1) / 2). That places
the points. The integrand is always the true prior times the true marginal likelihood, so a poor placing
cannot give a wrong answer: it fails the conditions below, and the replicate takes the wide scan instead.

The empirical limits are guarded by `test_ordinary_and_awkward_trials_in_one_block` and
`test_a_prior_that_rises_steeply_across_the_short_rule_turns_it_down`, which compare with fine grids.
"""

from typing import NamedTuple

import numpy as np

from ...study.language.functions import Array
from .diagonal import Diagonal
from .scale import ScalePrior

# The number of points and the fall in log L from its peak to each end. For large f they give a step of
# 2 sqrt(2 * 30) / 23 = 0.67 posterior SDs of t, and ends at exp(-30) = 1e-13 of the peak.
POINT_COUNT = 24
END_FALL = 30.0
# The share of the mass, and of E(s^2), that may lie beyond an end: a hundredth of the promised 1e-6.
MOST_TAIL_SHARE = 1e-8
# On a normal density, a trapezoid rule with a step of h SDs has a relative error of 2 exp(-2 pi^2 / h^2), by
# Poisson's summation formula. The SD of t is about 1 / sqrt(2N), so step^2 N < 0.35 means h^2 < 0.7 and an
# error of 1e-12. The margin to 1e-8 is empirical, and allows for the skewness of t.
MOST_STEP_SQUARED_TIMES_COUNT = 0.35
# As t changes, the conditional mean of the normal parameters moves by at most sqrt(conflict) of their SDs per
# unit. So step^2 * conflict < 0.25 keeps neighbouring components within half an SD. The half is empirical.
MOST_SQUARED_DRIFT = 0.25
# A second difference of the log prior adds to h^2 above. The limit is empirical.
MOST_PRIOR_CURVATURE = 0.1


class ShortRule(NamedTuple):
    """Each replicate's points on the working scale, their posterior weights, and the log of the integral."""

    w: Array
    weights: Array
    log_mass: Array
    is_accurate: Array


def short_rule(diagonal: Diagonal, prior: ScalePrior) -> ShortRule:
    """Integrate prior times marginal likelihood as step * sum(integrand), and say where that is accurate.

    The ends get full weight and not half, since an accepted rule has nothing there.
    """
    log_sd = _place_points(diagonal)
    rows, w = np.arange(len(log_sd)), log_sd / prior.power
    log_prior, log_likelihood = prior.log_density(rows, w), diagonal.log_likelihood(rows, log_sd)

    log_integrand = log_prior + log_likelihood
    peak = log_integrand.max(-1)
    masses = np.exp(log_integrand - peak[:, None])
    total = masses.sum(-1)
    log_mass = peak + np.log(total * np.abs(w[:, 1] - w[:, 0]))

    conflict_at_ends = diagonal.conflict(rows, log_sd[:, [0, -1]])
    is_accurate = (
        _prior_is_smooth(prior, w, log_prior)
        & _likelihood_falls_outside(diagonal, log_sd, conflict_at_ends[:, 1])
        & _tails_are_negligible(log_sd, log_likelihood - log_mass[:, None])
        & _step_is_small(diagonal, log_sd, conflict_at_ends[:, 0])
    )
    return ShortRule(w, masses / total[:, None], log_mass, is_accurate)


def _place_points(diagonal: Diagonal) -> Array:
    """Space values of t equally between the two at which the flat-prior likelihood has fallen by `END_FALL`.

    With r^2 = END_FALL / f, the ends solve x + (exp(-2x) - 1) / 2 = r^2. Reverting the series
    x^2 - 2 x^3 / 3 + x^4 / 3 - ... gives x = r^2 / 3 +- (r + r^3 / 9), to third order.
    """
    freedom = diagonal.count - diagonal.dimension
    r = np.sqrt(END_FALL / freedom)
    middle = np.log(diagonal.residual / freedom) / 2 + r**2 / 3
    half_width = r + r**3 / 9
    return np.asarray(middle[:, None] + half_width[:, None] * np.linspace(-1, 1, POINT_COUNT))


def _prior_is_smooth(prior: ScalePrior, w: Array, log_prior: Array) -> Array:
    """Say whether the prior has no bound among the points, and is not narrow beside the step."""
    inside_support = (prior.low < w.min(-1)) & (w.max(-1) < prior.high)
    gently_curved = (np.abs(np.diff(log_prior, 2)) < MOST_PRIOR_CURVATURE).all(-1)
    return np.asarray(inside_support & gently_curved)


def _likelihood_falls_outside(diagonal: Diagonal, log_sd: Array, conflict_at_top: Array) -> Array:
    """Say whether L(t) keeps falling below the rule, and s^2 L(t) above it, so that no mode lies outside.

    Differentiating `Diagonal.log_likelihood` gives

        d log L / dt = RSS / s^2 - N + A + B,    with 0 <= A <= conflict(s) and 0 <= B <= p,

    where A comes from the conflict and B from the determinant. RSS / s^2 and the conflict both fall as s
    grows. So the slope is positive everywhere below the rule if RSS / s^2 > N at its lowest point, and is
    under -2 everywhere above it if RSS / s^2 + conflict < N - p - 2 at its highest.
    """
    at_bottom, at_top = (diagonal.residual[:, None] * np.exp(-2 * log_sd[:, [0, -1]])).T
    falls_below = at_bottom > diagonal.count
    falls_above = at_top + conflict_at_top < diagonal.count - diagonal.dimension - 2
    return np.asarray(falls_below & falls_above)


def _tails_are_negligible(log_sd: Array, log_likelihood_over_mass: Array) -> Array:
    """Bound the posterior mass beyond each end by L(end) / integral, given that L falls outside the rule.

    The bound holds because the prior's mass is at most 1. At the top it is multiplied by the growth of s^2
    from the bulk, taken as a third of the way up the rule, so that it covers E(s^2) too.
    """
    log_growth = 2 * (log_sd[:, -1] - log_sd[:, POINT_COUNT // 3])
    log_share = np.maximum(log_likelihood_over_mass[:, 0], log_likelihood_over_mass[:, -1] + log_growth)
    return np.asarray(log_share < np.log(MOST_TAIL_SHARE))


def _step_is_small(diagonal: Diagonal, log_sd: Array, greatest_conflict: Array) -> Array:
    """Say whether the step resolves both the density of t and the normal parameters' change with t."""
    squared_step = (log_sd[:, 1] - log_sd[:, 0]) ** 2
    resolves_density = squared_step * diagonal.count < MOST_STEP_SQUARED_TIMES_COUNT
    resolves_drift = squared_step * greatest_conflict < MOST_SQUARED_DRIFT
    return np.asarray(resolves_density & resolves_drift)
