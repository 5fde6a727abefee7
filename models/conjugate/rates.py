"""The conjugate updates of beta and gamma parameters. Each sum is weighted, over the values that read the
parameter.

    y ~ binomial(n, p):       Beta(a, b)   ->  Beta(a + sum(y), b + sum(n - y))
    y ~ poisson(k r):         Gamma(a, b)  ->  Gamma(a + sum(y), b + sum(k))
    t ~ exponential(k r):     Gamma(a, b)  ->  Gamma(a + sum(event), b + sum(k t))

In a mixture, each component's weight is multiplied by its evidence: the normalising constant of its
posterior over that of its prior.
"""

import numpy as np

from ...study.language.expression import calls
from ...study.language.functions import Array
from ...study.program import Likelihood
from ..batch import Batch
from ..posterior import CELLS
from .affine import CONSTANT, ONE, affine
from .families import Beta, Gamma
from .linear import posterior_weights
from .marginals import Mixture
from .observations import Observations
from .recognise import ConjugateModel, RatePrior


def solve_rates(form: ConjugateModel, batch: Batch) -> tuple[list[Mixture], Array]:
    """The posterior of each slot of `form.rates`, and which replicates have one."""
    statistics = np.zeros((sum(map(len, form.rates.values())), 2, len(batch)))
    solved = np.ones(len(batch), bool)
    for likelihood in form.counts:
        step = max(1, CELLS // (batch.n * (likelihood.axes.size or 1) * len(statistics)))
        for chunk in (slice(start, start + step) for start in range(0, len(batch), step)):
            solved[chunk] &= _add_data(statistics[..., chunk], likelihood, form, batch.take(chunk))
    posteriors = []
    for name, slots in form.rates.items():
        rate = form.rate_priors[name]
        weights = batch.per_replicate(rate.weights)
        priors = np.empty((len(slots), 2, len(batch), len(rate.components)))
        for position, component in enumerate(rate.components):
            for which, node in enumerate(component):
                priors[:, which, :, position] = batch.per_replicate(node).T
        for slot, prior in zip(slots, priors, strict=True):
            posterior, valid = _update(rate, weights, prior, statistics[slot])
            posteriors.append(posterior)
            solved &= valid
    return posteriors, solved


def draw_rate(posterior: Mixture, row: int, count: int, rng: np.random.Generator) -> Array:
    """Draws for one replicate. One that rounds to the edge of the support is put just inside it."""
    weights = posterior.weights[row]
    component = rng.choice(len(weights), count, p=weights) if len(weights) > 1 else 0
    first, second = (parameter[row, component] for parameter in posterior.parameters)
    if posterior.family is Beta:
        return rng.beta(first, second, count).clip(np.finfo(float).tiny, np.nextafter(1, 0))
    return np.asarray(np.maximum(rng.standard_gamma(first, count) / second, np.finfo(float).tiny))


def rate_log_density(posterior: Mixture, x: Array) -> Array:
    """Give the natural scale's log density, where dw/dx is 1 / (x (1 - x)) or 1 / x."""
    log_rest = np.log1p(-x) if posterior.family is Beta else 0
    return np.asarray(posterior.log_density(np.log(x) - log_rest) - np.log(x) - log_rest)


def _add_data(statistics: Array, likelihood: Likelihood, form: ConjugateModel, batch: Batch) -> Array:
    """Add one line's sufficient statistics to `gains`, and say in which replicates its data are possible."""
    density, observations = likelihood.distribution, Observations(batch, likelihood.axes, likelihood.weight)
    events, exposure = batch.evaluate(likelihood.observed), ONE
    if density.function == "exponential":
        events, exposure = batch.evaluate(likelihood.event) if likelihood.event else ONE, events
    elif density.function == "binomial":
        exposure = batch.evaluate(density.args[0])
    events, exposure = observations.weighted(events), observations.weighted(exposure)
    multiples = {
        slot: observations.flat(part) for slot, part in affine(density.args[-1], form.rates, batch).items()
    }
    scaled = density.function in ("poisson", "exponential") and bool(calls(density.args[-1], "*", "/"))
    for slot in multiples.keys() - {CONSTANT}:
        multiple = multiples[slot]
        reads_slot = np.where(multiple != 0, 1.0, 0.0) if scaled else multiple
        count = np.vecdot(reads_slot, events)
        statistics[slot, 0] += count
        statistics[slot, 1] += np.vecdot(multiple, exposure)
        if density.function in ("bernoulli", "binomial"):
            statistics[slot, 1] -= count
    if not scaled:
        return np.ones(1, bool)
    rate = sum(multiples.values())
    return np.asarray(((rate > 0) | ((rate == 0) & (events == 0))).all(-1))


def _update(rate: RatePrior, weights: Array, prior: Array, statistic: Array) -> tuple[Mixture, Array]:
    """Add the sufficient statistics to `prior`, which is `(parameter, replicate, component)`, and reweight.

    Also say which replicates have a proper posterior. Ones stand in for the parameters of the others.
    """
    family, posterior = Beta if rate.family == "beta" else Gamma, prior + statistic[..., None]
    is_mixture = weights.shape[1] > 1
    evidence = (
        family(*posterior).log_integral() - family(*prior).log_integral() if is_mixture else np.zeros(1)
    )
    weights, valid = posterior_weights(np.log(weights), evidence)
    valid &= ((prior > 0) & (posterior > 0) & (posterior < np.inf)).all((0, 2))
    posterior[:, ~valid] = 1
    return Mixture(family, weights, tuple(posterior)), valid
