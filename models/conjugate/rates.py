"""Beta and gamma parameters: the data add to each component's two parameters, and reweight a mixture."""

import numpy as np

from calibrant.models.block import Block
from calibrant.models.conjugate.affine import CONSTANT, ONE, affine
from calibrant.models.conjugate.families import Beta, Gamma
from calibrant.models.conjugate.linear import posterior_weights
from calibrant.models.conjugate.marginals import Mixture
from calibrant.models.conjugate.observations import Observations
from calibrant.models.conjugate.recognise import Form, Rate
from calibrant.models.posterior import CELLS
from calibrant.study.expression import calls
from calibrant.study.functions import Array
from calibrant.study.program import Likelihood


def solve_rates(form: Form, block: Block) -> tuple[list[Mixture], Array]:
    """The posterior of each slot of `form.rates`, and which replicates have one."""
    gains = np.zeros((sum(map(len, form.rates.values())), 2, len(block)))
    solved = np.ones(len(block), bool)
    for likelihood in form.counts:
        step = max(1, CELLS // (block.n * (likelihood.axes.size or 1) * len(gains)))
        for some in (slice(start, start + step) for start in range(0, len(block), step)):
            solved[some] &= _add_data(gains[..., some], likelihood, form, block.take(some))
    posteriors = []
    for name, slots in form.rates.items():
        rate = form.rate_priors[name]
        weights = block.per_replicate(rate.weights)
        priors = np.empty((len(slots), 2, len(block), len(rate.components)))
        for position, component in enumerate(rate.components):
            for which, node in enumerate(component):
                priors[:, which, :, position] = block.per_replicate(node).T
        for slot, prior in zip(slots, priors, strict=True):
            posterior, valid = _update(rate, weights, prior, gains[slot])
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
    """The log density at `(replicate, point)` on the natural scale."""
    log_rest = np.log1p(-x) if posterior.family is Beta else 0
    return np.asarray(posterior.log_density(np.log(x) - log_rest) - np.log(x) - log_rest)


def _add_data(gains: Array, likelihood: Likelihood, form: Form, block: Block) -> Array:
    """Add one line's sufficient statistics to `gains`, and say in which replicates its data are possible."""
    density, seen = likelihood.distribution, Observations(block, likelihood.axes, likelihood.weight)
    events, exposure = block.evaluate(likelihood.observed), ONE
    if density.function == "exponential":
        events, exposure = block.evaluate(likelihood.event) if likelihood.event else ONE, events
    elif density.function == "binomial":
        exposure = block.evaluate(density.args[0])
    events, exposure = seen.weighted(events), seen.weighted(exposure)
    multiples = {slot: seen.flat(part) for slot, part in affine(density.args[-1], form.rates, block).items()}
    scaled = density.function in ("poisson", "exponential") and bool(calls(density.args[-1], "*", "/"))
    for slot in multiples.keys() - {CONSTANT}:
        multiple = multiples[slot]
        count = np.vecdot(multiple != 0 if scaled else multiple, events)
        gains[slot, 0] += count
        gains[slot, 1] += np.vecdot(multiple, exposure)
        if density.function in ("bernoulli", "binomial"):
            gains[slot, 1] -= count
    if not scaled:
        return np.ones(1, bool)
    rate = sum(multiples.values())
    return np.asarray(((rate > 0) | ((rate == 0) & (events == 0))).all(-1))


def _update(rate: Rate, weights: Array, prior: Array, gain: Array) -> tuple[Mixture, Array]:
    """`prior` has shape `(parameter, replicate, component)`. Ones stand in for an impossible posterior."""
    family, posterior = Beta if rate.family == "beta" else Gamma, prior + gain[..., None]
    is_mixture = weights.shape[1] > 1
    evidence = (
        family(*posterior).log_integral() - family(*prior).log_integral() if is_mixture else np.zeros(1)
    )
    weights, valid = posterior_weights(np.log(weights), evidence)
    valid &= ((prior > 0) & (posterior > 0) & (posterior < np.inf)).all((0, 2))
    posterior[:, ~valid] = 1
    return Mixture(family, weights, tuple(posterior)), valid
