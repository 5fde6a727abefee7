"""A pass of simulation-based calibration says what it could have missed."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import calibrant

STUDY = {
    "seed": 2,
    "scenarios": {"n": 5},
    "generate": {"y": "normal(0, 1)"},
    "estimands": {"mu": 0},
    "analyses": {"bayes": {"model": {"mu": "normal(0, 1)", "y": "normal(mu, 1)"}}},
}


@pytest.mark.parametrize(("replicates", "is_weak"), [(20, True), (300, False)])
def test_the_stated_shift_is_caught_four_times_in_five(replicates, is_weak):
    table = calibrant.sbc(STUDY, replicates=replicates, workers=1, progress=False)
    row = table.iloc[0]
    assert f"off by {row['detectable_shift']:.2f} of its SD" in table.attrs["power"]
    assert ("takes 248 replicates" in table.attrs["power"]) == is_weak  # (1.15 (2.576 + 0.842) / 0.25)^2
    assert row["verdict"] == "passes" and row["note"].startswith("low power") == is_weak
    shifted = stats.norm.cdf(np.random.default_rng(1).normal(row["detectable_shift"], 1, (200, replicates)))
    caught = np.mean([array_stats.uniformity_test(ranks)[0] < 0.01 for ranks in shifted])
    assert caught == pytest.approx(0.8, abs=4 * np.sqrt(0.8 * 0.2 / 200))
