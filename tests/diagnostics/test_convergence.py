import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal

from calibrant.diagnostics.convergence import Breach, check_chains, rank_diagnostics
from calibrant.diagnostics.tails import heavy_tailed
from calibrant.study.schema import Convergence

rng = np.random.default_rng(1)
GOOD = rng.normal(size=(4, 1000))
CLEAN = {
    "diverging": np.zeros((4, 1000), bool),
    "maxdepth_reached": np.zeros((4, 1000), bool),
    "energy": rng.normal(size=(4, 1000)),
}
SLOW = signal.lfilter([1], [1, -0.97], GOOD)
ONE = np.arange(4000).reshape(4, 1000) == 7


@pytest.mark.parametrize("length", [1000, 333])
def test_the_diagnostics_are_those_of_arviz(length):
    draws = np.stack([GOOD, SLOW, np.exp(3 * GOOD), GOOD.round(), GOOD * [[1], [1], [1], [3]]])[..., :length]
    found = rank_diagnostics(draws)
    np.testing.assert_allclose(found["rhat"], array_stats.rhat(draws), rtol=1e-10)
    np.testing.assert_allclose(found["ess_bulk"], array_stats.ess(draws), rtol=1e-10)
    np.testing.assert_allclose(
        found["ess_tail"], array_stats.ess(draws, method="tail", prob=(0.05, 0.95)), rtol=1e-10
    )


@pytest.mark.parametrize(
    ("draws", "statistics", "cause"),
    [
        ({"a": GOOD, "constant": GOOD * 0 + 2}, {}, ""),
        ({"a": GOOD}, {"diverging": ONE}, "divergences"),
        ({"a": GOOD}, {"maxdepth_reached": ONE}, "tree depth"),
        ({"a": GOOD}, {"energy": SLOW}, "low E-BFMI"),
        ({"a": GOOD, "b": GOOD + np.array([[0], [0], [0], [1]])}, {}, "R-hat"),
        ({"a": GOOD, "b": np.where(ONE, np.nan, GOOD)}, {}, "R-hat"),
        ({"a": GOOD * 0}, {}, "stuck chains"),
    ],
)
def test_each_limit_names_its_cause(draws, statistics, cause):
    _, breaches = check_chains(draws, CLEAN | statistics, Convergence())
    assert (breaches[0].check if breaches else "") == cause


def test_the_limits_are_the_studys():
    found, breaches = check_chains({"a": GOOD, "b": SLOW}, CLEAN, Convergence(rhat=2))
    assert breaches[0] == Breach("low ESS", f"bulk ESS {found['ess_bulk']:.0f} for b")
    assert not check_chains(
        {"b": SLOW}, CLEAN | {"diverging": ONE}, Convergence(rhat=2, ess_bulk=0, ess_tail=0, divergences=1)
    )[1]


def test_a_tail_with_no_mean_is_heavy_and_others_are_not():
    shape = (100, 2000)
    assert heavy_tailed(rng.standard_cauchy(shape)).mean() > 0.9
    assert not heavy_tailed(rng.standard_t(5, shape)).any()
    assert not heavy_tailed((rng.random(shape) < 0.005) + rng.normal(0, 0.003, shape)).mean() > 0.02
    assert heavy_tailed(np.array([[1, 2, np.inf], [1, 2, 3]])).tolist() == [True, False]
