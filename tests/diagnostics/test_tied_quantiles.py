"""Values that are equal but for rounding are ties in a quantile."""

import numpy as np
import pytest

from calibrant.diagnostics.montecarlo import Influence, assess, quantile, weighted_sum


def error_of_difference(first, second, p):
    one, other = (assess(quantile(values, p)) for values in (first, second))
    joint = one.influence.plus(Influence(-other.influence.values))
    return weighted_sum([(1.0, one), (-1.0, other)], joint).mcse


@pytest.mark.parametrize("p", [0.05, 0.5, 0.95])
@pytest.mark.parametrize("unit", [1e-20, -1.0, 1e9])
@pytest.mark.parametrize("trials", [3, 40, 2000])
def test_the_error_of_a_contrast_does_not_turn_on_the_last_digits(p, unit, trials):
    rng = np.random.default_rng(1)
    values = unit * (1 + rng.binomial(trials, 0.4, 200) / trials)
    first, second = values * (1 + rng.uniform(-1e-14, 1e-14, (2, 200)))
    expected = error_of_difference(values, values, p)
    assert error_of_difference(first, second, p) == pytest.approx(expected, rel=1e-6, abs=0)


def test_a_million_continuous_values_or_tiny_ones_are_not_tied():
    values = np.random.default_rng(2).normal(10, 1, 1_000_000)
    assert not quantile(values, 0.5).stepped
    assert assess(quantile(10.0 ** -np.linspace(0, 40, 500), 0.05)).mcse > 0
