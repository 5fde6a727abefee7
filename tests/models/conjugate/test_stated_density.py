"""Every conjugate family against the density that its model states, and against its own draws."""

import numpy as np
import pytest
from scipy import stats

from calibrant.study.language.distributions import DISTRIBUTIONS, components
from calibrant.study.language.evaluate import evaluate

from .fitted import LEVELS, MODELS, Fitted


def stated_density(call, x, values, event=None):
    if call.function == "mixture":
        weights = evaluate(call.args[0], values)
        parts = [
            weights[..., [k]] * np.exp(stated_density(c, x, values)) for k, c in enumerate(components(call))
        ]
        return np.log(sum(parts))
    args = [evaluate(arg, values) for arg in call.args]
    frozen = (
        stats.bernoulli(*args) if call.function == "bernoulli" else DISTRIBUTIONS[call.function].frozen(*args)
    )
    density = frozen.logpmf(x) if DISTRIBUTIONS[call.function].support.discrete else frozen.logpdf(x)
    return density if event is None else np.where(evaluate(event, values), density, frozen.logsf(x))


def stated_posterior(fitted, draws):
    values = {name: value[:, None] for name, value in fitted.block.values.items()}
    values |= {name: value[:, :, None] for name, value in draws.items()}
    terms = [
        stated_density(p.distribution, values[name], values) for name, p in fitted.program.priors.items()
    ]
    for line in fitted.program.likelihoods:
        term = stated_density(line.distribution, evaluate(line.observed, values), values, line.event)
        term = term * (evaluate(line.weight, values) if line.weight else 1)
        terms.append(np.where(fitted.block.mask[:, None], term, 0) if line.axes.rows else term)
    return sum(term.sum((-2, -1)) for term in terms)


def simulated(count=3, n=14):
    rng, shape = np.random.default_rng(3), (count, n)
    columns = {"x": rng.normal(size=shape), "y": rng.normal(1, 1.3, shape), "t": rng.exponential(size=shape)}
    columns |= {name: rng.integers(0, top, shape) for name, top in (("arm", 2), ("g", 3), ("c", 5), ("w", 4))}
    mask = rng.random(shape) < 0.8
    return {name: np.where(mask, x, np.nan) for name, x in columns.items()}, mask


@pytest.mark.parametrize("name", MODELS)
def test_the_solved_density_is_the_stated_one(name):
    columns, mask = simulated()
    fitted = Fitted(MODELS[name], mask, {"hyper": [1, 2, 3]}, **columns)
    draws = fitted.posterior.sample(30)
    assert not fitted.info.failed
    assert np.ptp(fitted.posterior.log_density(draws) - stated_posterior(fitted, draws), axis=1).max() < 1e-7


@pytest.mark.parametrize("name", MODELS)
def test_draws_and_exact_answers_agree(name):
    columns, mask = simulated()
    fitted, count = Fitted(MODELS[name], mask, {"hyper": [1, 2, 3]}, **columns), 20_000
    for parameter, draws in fitted.posterior.sample(count).items():
        exact = fitted.describe(parameter)
        assert not exact.error.any()
        assert (abs(draws.mean(1) - exact.mean) < 4.5 * exact.sd / count**0.5).all()
        for level, quantile in zip(LEVELS, exact.quantiles, strict=True):
            assert (
                abs((draws < quantile[:, None]).mean(1) - level).max()
                < 4.5 * (level * (1 - level) / count) ** 0.5
            )


@pytest.mark.parametrize("name", MODELS)
def test_a_replicate_ignores_its_neighbours_even_if_they_are_broken(name):
    columns, mask = simulated()
    broken = {key: np.vstack([np.full_like(x[0], np.nan), x[1], -x[2] * (key != "g" and key != "arm")])
              for key, x in columns.items()}  # fmt: skip
    together = Fitted(MODELS[name], mask, {"hyper": [1, 2, -3]}, **broken)
    alone = Fitted(
        MODELS[name], mask[1], {"hyper": [2]}, numbers=[1], **{k: x[1] for k, x in columns.items()}
    )
    assert 0 in together.info.failed
    assert 1 not in together.info.failed
    for parameter, draws in alone.posterior.sample(5).items():
        assert together.posterior.sample(5)[parameter][1] == pytest.approx(draws[0])
        for source in (parameter, f"abs({parameter})"):
            assert together.describe(source).quantiles[:, 1] == pytest.approx(
                alone.describe(source).quantiles[:, 0]
            )
