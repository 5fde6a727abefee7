"""Stacked logistic fits against single ones, and separation against a linear programme of another form."""

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from calibrant.models.propensity import fit_logistic


def alone(x, y):
    return LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12, fit_intercept=False).fit(x, y)


def perfectly_predicted(x, y):
    """The largest set of rows that one direction puts strictly on their own side, and none on the other."""
    n, k = x.shape
    signed = x * (2 * y - 1)[:, None]
    costs, bounds = np.r_[np.zeros(k), -np.ones(n)], [(None, None)] * k + [(0, 1)] * n
    return linprog(costs, np.c_[-signed, np.eye(n)], np.zeros(n), bounds=bounds).x[k:] > 0.5


@pytest.mark.parametrize("discrete", [True, False])
def test_no_default_penalty_changes_the_scores(discrete):
    rng = np.random.default_rng(1)
    x = rng.binomial(2, 0.4, (2, 50, 300)) * 1.0 if discrete else rng.normal(size=(2, 50, 300))
    y, counts = rng.binomial(1, expit(x[0] - x[1])) * 1.0, rng.binomial(1, 0.9, (50, 300)) * 1.0
    fit = fit_logistic([np.ones((1, 300)), *x], y, counts)
    assert fit.converged.all()
    assert not (fit.separated | fit.singular).any()
    for at in (0, 17, 49):
        design, used = np.c_[np.ones(300), x[:, at].T], counts[at] > 0
        expected = alone(design[used], y[at, used]).coef_[0]
        assert fit.coefficients[at] == pytest.approx(expected, abs=1e-9)
        assert fit.logit[at, used] == pytest.approx(design[used] @ expected, abs=1e-9)


def test_the_units_of_a_column_change_no_score():
    rng = np.random.default_rng(2)
    x, counts = rng.normal(size=(4, 500)), np.ones((4, 500))
    y, year = rng.binomial(1, expit(x)) * 1.0, 2010 + 4 * x
    plain = fit_logistic([counts, x, x**2], y, counts)
    raw = fit_logistic([counts, year, 1e6 * year**2], y, counts)
    assert raw.converged.all()
    assert not raw.singular.any()
    assert raw.logit == pytest.approx(plain.logit, abs=1e-7)


@pytest.mark.parametrize("discrete", [True, False])
def test_separation_is_found_row_by_row(discrete):
    rng = np.random.default_rng(3)
    shape = (2, 120, 24)
    x = rng.binomial(1, 0.3, shape) * 1.0 if discrete else rng.normal(size=shape) * [[[2]], [[1]]]
    x[1] *= discrete or rng.binomial(1, 0.15, shape[1:])
    y = rng.binomial(1, expit(2 * x[0] + x[1] - 1)) * 1.0
    fit = fit_logistic([np.ones((1, 24)), *x], y, np.ones(shape[1:]))
    assert 20 < fit.separated.sum() < 110
    assert fit.converged.all()
    for at in range(120):
        design = np.c_[np.ones(24), x[:, at].T]
        apart = perfectly_predicted(design, y[at])
        assert np.array_equal(np.isinf(fit.logit[at]), apart)
        assert design.T @ (y[at] - expit(fit.logit[at])) == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize("gap", [4e-3, 7e-3])
def test_a_row_beside_the_knot_of_a_separated_spline_is_separated_too(gap):
    rng = np.random.default_rng(5)
    x = np.r_[rng.uniform(-2, -1.1, (15, 20)), np.full((1, 20), -1 - gap), rng.uniform(-1, 2, (84, 20))].T
    y = rng.binomial(1, 0.5, x.shape) * (x > -1.0) * 1.0
    cubic = [(x + 2) ** k for k in range(4)]
    fit = fit_logistic([*cubic, np.maximum(x + 1, 0) ** 3], y, np.ones(x.shape))
    for at in range(20):  # to the right of the knot the spline is a plain cubic
        design = np.stack(cubic, -1)[at, 16:]
        expected = np.r_[np.zeros(16), alone(design, y[at, 16:]).predict_proba(design)[:, 1]]
        assert expit(fit.logit[at]) == pytest.approx(expected, abs=1e-7)


def test_one_arm_without_an_intercept_raises_nothing():
    x = np.array([[-1.0, 0.5, 2.0, 0.3]])
    fit = fit_logistic([x], np.zeros((1, 4)), np.ones((1, 4)))
    assert np.vecdot(x, expit(fit.logit)) == pytest.approx(0, abs=1e-4)


def test_a_singular_design_keeps_its_scores():
    rng = np.random.default_rng(4)
    x, counts = rng.normal(size=(3, 200)), np.ones((3, 200))
    y = rng.binomial(1, expit(x)) * 1.0
    third = np.stack([2 * x[0] - 1, np.zeros(200), x[2] ** 2])
    fit = fit_logistic([counts, x, third], y, counts)
    assert fit.singular.tolist() == [True, True, False]
    assert fit.logit[:2] == pytest.approx(fit_logistic([counts, x], y, counts).logit[:2], abs=1e-9)
