"""The conjugate updates of beta and gamma parameters. Each sum is weighted, over the values that read the
parameter.

    y ~ binomial(n, p):       Beta(a, b)   ->  Beta(a + sum(y), b + sum(n - y))
    y ~ poisson(k r):         Gamma(a, b)  ->  Gamma(a + sum(y), b + sum(k))
    t ~ exponential(k r):     Gamma(a, b)  ->  Gamma(a + sum(event), b + sum(k t))

A piecewise exponential time has the last of these in each piece, with the time that it spends there.

In a mixture, each component's weight is multiplied by its evidence: the normalising constant of its
posterior over that of its prior.
"""

from collections.abc import Iterator

import numpy as np

from ...study.language.expression import Call, Name, Node, calls
from ...study.language.functions import Array, whole_positions
from ...study.language.piecewise import piece_of, pieces, time_in
from ...study.program import Likelihood
from ..batch import Batch
from ..posterior import CELLS
from .affine import CONSTANT, ONE, Affine, affine
from .families import Beta, Gamma
from .linear import posterior_weights
from .marginals import Mixture
from .observations import Observations
from .recognise import PRIOR_OF, ConjugateModel, RatePrior, rate_and_others


def solve_rates(form: ConjugateModel, batch: Batch) -> tuple[list[Mixture], Array]:
    """The posterior of each slot of `form.rates`, and which replicates have one."""
    statistics = np.zeros((sum(map(len, form.rates.values())), 2, len(batch)))
    solved = np.ones(len(batch), bool)
    for likelihood in form.counts:
        grouping = _grouping(likelihood, form)
        tables = 1 if grouping else len(statistics)
        step = max(1, CELLS // (batch.n * (likelihood.axes.size or 1) * tables))
        for chunk in (slice(start, start + step) for start in range(0, len(batch), step)):
            part, trials = statistics[..., chunk], batch.take(chunk)
            if grouping:
                solved[chunk] &= _add_by_group(part, likelihood, *grouping, trials)
            else:
                solved[chunk] &= _add_data(part, likelihood, form, trials)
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
    """Add one line's sufficient statistics to `statistics`, and say in which replicates its data are
    possible.
    """
    density, observations = likelihood.distribution, Observations(batch, likelihood.axes, likelihood.weight)
    rate, _ = rate_and_others(density)
    is_binomial = PRIOR_OF[density.function] == "beta"
    is_scaled = not is_binomial and bool(calls(rate, "*", "/"))
    is_possible = np.ones(1, bool)
    for events, exposure, coefficients in _counts(likelihood, affine(rate, form.rates, batch), batch):
        events, exposure = observations.weighted(events), observations.weighted(exposure)
        multiples = {slot: observations.flat(coefficient) for slot, coefficient in coefficients.items()}
        for slot in multiples.keys() - {CONSTANT}:
            multiple = multiples[slot]
            reads_slot = np.where(multiple != 0, 1.0, 0.0) if is_scaled else multiple
            count = np.vecdot(reads_slot, events)
            statistics[slot, 0] += count
            statistics[slot, 1] += np.vecdot(multiple, exposure)
            if is_binomial:
                statistics[slot, 1] -= count
        if is_scaled:
            scale = sum(multiples.values(), np.zeros(1))
            is_possible = is_possible & ((scale > 0) | ((scale == 0) & (events == 0))).all(-1)
    return is_possible


def _grouping(likelihood: Likelihood, form: ConjugateModel) -> tuple[range, Node] | None:
    """Give the slots of `p` and the `group` of a line whose rate is just `p[group]`."""
    match rate_and_others(likelihood.distribution)[0]:
        case Call("index", (Name(name), group)) if name in form.rates:
            is_piecewise = likelihood.distribution.function == "piecewise_exponential"
            return None if is_piecewise else (form.rates[name], group)
    return None


def _add_by_group(
    statistics: Array, likelihood: Likelihood, slots: range, group: Node, batch: Batch
) -> Array:
    """Add the statistics of `p[group]` in one pass, and say in which replicates every group is known."""
    observations = Observations(batch, likelihood.axes, likelihood.weight)
    ((events, exposure, _),) = _counts(likelihood, {}, batch)
    groups = observations.flat(batch.evaluate(group))
    is_known = ~np.isnan(groups.sum(1))
    positions = whole_positions(groups if is_known.all() else np.nan_to_num(groups), len(slots))
    cells = positions + len(slots) * np.arange(len(batch))[:, None]

    def totals(values: Array) -> Array:
        weighted = np.broadcast_to(observations.weighted(values), cells.shape)
        return np.bincount(cells.ravel(), weighted.ravel(), len(batch) * len(slots)).reshape(len(batch), -1).T

    counts, exposures = totals(events), totals(exposure)
    is_binomial = PRIOR_OF[likelihood.distribution.function] == "beta"
    statistics[slots.start : slots.stop, 0] += counts
    statistics[slots.start : slots.stop, 1] += exposures - counts if is_binomial else exposures
    return np.asarray(is_known)


def _counts(likelihood: Likelihood, rate: Affine, batch: Batch) -> Iterator[tuple[Array, Array, Affine]]:
    """Yield each observation's events, its exposure or number of trials, and the coefficients of its rate.

    A piecewise exponential time yields these once for each piece, in which it is a censored exponential time.
    """
    density, observed = likelihood.distribution, batch.evaluate(likelihood.observed)
    has_event = batch.evaluate(likelihood.event) if likelihood.event else ONE
    if density.function == "exponential":
        yield has_event, observed, rate
    elif density.function == "piecewise_exponential":
        cuts = batch.evaluate(density.args[1])
        last_piece = piece_of(cuts, observed)
        for piece, (start, end) in enumerate(pieces(cuts)):
            in_piece = {
                slot: part if part.shape[-1] == 1 else part[..., [piece]] for slot, part in rate.items()
            }
            read = {slot: part for slot, part in in_piece.items() if part.any()}
            yield np.where(last_piece == piece, has_event, 0.0), time_in(start, end, observed), read
    else:
        yield observed, batch.evaluate(density.args[0]) if density.function == "binomial" else ONE, rate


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
