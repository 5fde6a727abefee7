"""Weighted sums of many beta and gamma parameters, against closed forms and a plain convolution."""

import numpy as np
import pytest
from scipy import signal, stats

from .fitted import LEVELS, Fitted, summary_of


def strata(events, sizes, prior="beta(1, 1)"):
    stratum = np.repeat(np.arange(len(sizes)), sizes)
    within = np.concatenate([np.arange(size) for size in sizes])
    model = {"p": f"{prior[:-1]}, size={len(sizes)})", "y": "bernoulli(p[stratum])"}
    return Fitted(model, stratum=stratum, y=within < np.atleast_2d(events)[:, stratum])


def by_convolution(coefficients, distributions, values, step=2e-5):
    """The CDF of the sum, with each term rounded to a fine lattice on -1 to 1."""
    edges = np.arange(-round(1 / step) - 0.5, round(1 / step) + 1) * step
    total = np.ones(1)
    for coefficient, distribution in zip(coefficients, distributions, strict=True):
        total = signal.fftconvolve(total, np.abs(np.diff(distribution.cdf(edges / coefficient))))
    upper_edges = (np.arange(len(total)) - len(total) // 2 + 0.5) * step
    return np.interp(values, upper_edges, total.cumsum())


def test_a_sum_of_gammas_with_one_rate_is_a_gamma():
    fitted = Fitted({"r": "gamma(2, 1, size=4)", "y": "poisson(r[g])"}, g=[0, 1, 2, 3], y=[3, 9, 4, 20])
    total = stats.gamma(44, loc=1, scale=1 / 2)
    assert fitted.summary("1 + total(r)") == pytest.approx(summary_of(total), rel=1e-6)
    assert fitted.chance("20 < 1 + total(r) < 25") == pytest.approx(total.cdf(25) - total.cdf(20), abs=1e-6)
    assert fitted.chance("total(r) > [-5, 1e6]").tolist() == [1, 0]


@pytest.mark.parametrize(
    ("events", "sizes", "coefficients"),
    [
        ([12, 15, 9, 20, 11], [48] * 5, [0.2] * 5),
        ([0, 3, 40, 1, 7], [20, 9, 40, 300, 12], [0.2] * 5),
        ([30, 5, 9], [100, 20, 25], [1, -0.5, -0.5]),
    ],
)
def test_a_sum_of_betas(events, sizes, coefficients):
    fitted, source = strata(events, sizes), f"total(p*{coefficients})"
    posteriors = [stats.beta(1 + y, 1 + n - y) for y, n in zip(events, sizes, strict=True)]
    mean, sd, *quantiles = fitted.summary(source)
    assert mean == pytest.approx(np.dot(coefficients, [p.mean() for p in posteriors]))
    assert sd**2 == pytest.approx(np.dot(np.square(coefficients), [p.var() for p in posteriors]))
    assert by_convolution(coefficients, posteriors, quantiles) == pytest.approx(LEVELS, abs=1e-6)
    assert fitted.chance(f"{source} < {quantiles[0]}") == pytest.approx(LEVELS[0], abs=1e-6)


def test_each_replicate_and_element_has_its_own_sum():
    prior = "mixture([0.7, 0.3], [beta(8, 16), beta(1, 1)])"
    together = strata([[5, 9, 14], [20, 3, 8]], [30, 20, 40], prior).describe("[mean(p[stratum]), total(p)]")
    alone = strata([20, 3, 8], [30, 20, 40], prior)
    for element, source in enumerate(["(3*p[0] + 2*p[1] + 4*p[2])/9", "total(p)"]):
        assert together.quantiles[:, 1, element] == pytest.approx(alone.summary(source)[2:], abs=1e-7)


def test_a_series_that_does_not_settle_gives_way_to_draws():
    described = strata([0, 0, 0], [5, 5, 5], "beta(0.05, 1)").describe("total(p)")
    assert described.error.all()
    assert abs(described.mean - 0.15 / 6.05) < 4 * described.error
