"""Separated and nearly separated splines, against Newton's method in 60-digit arithmetic."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from scipy.special import expit

from calibrant.simulate.methods.propensity.rows import WeightedRows
from calibrant.study.formulas import design
from calibrant.study.language.shapes import Scope, ValueShape

ROWS = 40
KNOT = 70


def solve(matrix, vector):
    """Gauss-Jordan elimination, which needs no pivoting for a positive definite matrix."""
    table = np.c_[matrix, vector]
    for column in range(len(vector)):
        table[column] = table[column] / table[column, column]
        for row in set(range(len(vector))) - {column}:
            table[row] = table[row] - table[row, column] * table[column]
    return table[:, -1]


def precise_scores(x, treated, basis):
    """The limiting probabilities, from Newton's method with step halving on columns that are exact."""
    with localcontext(prec=60):
        sign = 2 * treated.astype(int) - 1
        signed = np.array([[int(s) * b for b in basis(Decimal(v))] for v, s in zip(x, sign, strict=True)])

        def odds_against(margins):
            return np.array([(-min(max(m, Decimal(-200)), Decimal(200))).exp() for m in margins])

        margin = np.full(len(x), Decimal(0))
        for _ in range(150):
            odds = odds_against(margin)
            residual = odds / (1 + odds)
            change = signed @ solve((signed.T * (residual / (1 + odds))) @ signed, signed.T @ residual)
            while np.prod(1 + odds_against(margin + change)) > np.prod(1 + odds):
                change = change / 2
            margin = margin + change
            if np.prod(1 + odds) / np.prod(1 + odds_against(margin)) - 1 < Decimal("1e-22"):
                return expit(sign * margin.astype(float))
    raise AssertionError("the reference did not converge")


def fit(formula, x, treated):
    columns = design(formula, Scope({"x": ValueShape(rows=True)}), lambda *_: None, True)
    values = {"x": x[..., None], "a": treated[..., None]}
    return WeightedRows(values, np.ones(x.shape)).fit(columns, "a")


def tail_of_controls(gap, nearest_is_treated):
    """Ten controls below the knot, one row `gap` below it, and both arms above."""
    rng = np.random.default_rng(8)
    x = np.r_[rng.uniform(50, KNOT - 0.05, 10), KNOT - gap, rng.uniform(KNOT, 110, ROWS - 11)]
    return x, np.r_[np.zeros(10), nearest_is_treated, rng.binomial(1, 0.5, ROWS - 11)]


def cubic_spline(x):
    return [x**0, x, x**2, x**3, max(x - KNOT, 0 * x) ** 3]


@pytest.mark.parametrize("nearest_is_treated", [0, 1])
@pytest.mark.parametrize("gap", [3e-2, 1e-3, 1e-5])
def test_truncated_powers_have_the_limiting_scores_however_near_the_knot(gap, nearest_is_treated):
    x, treated = tail_of_controls(gap, nearest_is_treated)
    expected = precise_scores(x, treated, cubic_spline)
    for power in ("maximum(x - 70, 0)^3", "(x > 70)*(x - 70)^3", "where(x < 70, 0, (x - 70)^3)"):
        fitted = fit(f"x + x^2 + x^3 + I({power})", x[None], treated[None])
        assert expit(fitted.logit[0]) == pytest.approx(expected, abs=1e-7)
        assert fitted.converged[0]
        assert fitted.separated[0] == (not nearest_is_treated)  # one treated row gives the tail an optimum


@pytest.mark.parametrize("nearest_is_treated", [0, 1])
def test_a_truncated_power_that_is_not_recognised_is_fitted_to_rounding(nearest_is_treated):
    x, treated = tail_of_controls(2e-2, nearest_is_treated)
    fitted = fit("x + x^2 + x^3 + I((abs(x - 70) + (x - 70))^3)", x[None], treated[None])
    assert expit(fitted.logit[0]) == pytest.approx(precise_scores(x, treated, cubic_spline), abs=1e-4)
    assert fitted.separated[0] == (not nearest_is_treated)


@pytest.mark.parametrize("gap", [1e-2, 1e-3, 2e-4])
def test_a_spline_without_an_intercept_separates_a_tail_up_to_its_knot(gap):
    rng = np.random.default_rng(9)
    x = np.sort(rng.normal(size=61))
    x[29] = x[30] - gap
    treated = np.r_[np.zeros(30), np.arange(1, 32) % 2]
    low, *knots = map(Decimal, x[[0, 15, 30, 45]])

    def basis(v):
        return [(v - low) ** k for k in (1, 2, 3)] + [max(v - knot, 0 * v) ** 3 for knot in knots]

    fitted = fit("0 + bs(x, df=6)", x[None], treated[None])
    assert expit(fitted.logit[0]) == pytest.approx(precise_scores(x, treated, basis), abs=1e-5)


def test_a_nearly_separated_fit_has_the_coefficients_of_the_columns_as_written():
    x, treated = tail_of_controls(3e-2, 1)
    fitted = fit("x + x^2 + x^3 + I(maximum(x - 70, 0)^3)", x[None], treated[None])
    columns = np.array([cubic_spline(value) for value in x])
    assert expit(columns @ fitted.coefficients[0]) == pytest.approx(expit(fitted.logit[0]), abs=1e-5)
    residual = treated - expit(fitted.logit[0])
    hat = fitted.project(((treated - residual) * (1 - treated + residual))[None])  # X I^-1 X'W 1 = 1
    assert hat[0, 10:] == pytest.approx(1, abs=1e-4)
