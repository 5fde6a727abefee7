"""`solve` where the figures do not move one way, against binomial sums at every size."""

import numpy as np
import pytest
from scipy import stats

import calibrant
from calibrant import InputError

NULL, HOPED = 0.1, 0.025
POWER = {"quantity": "success", "measure": "rate", "where": f"tau == {HOPED}", "at_least": 0.8}
ALPHA = {"quantity": "success", "measure": "rate", "where": f"tau == {NULL}"}


def rate_of_success(sizes, rate):
    counts = np.arange(30)[:, None]
    wins = stats.beta.cdf(NULL, 1 + counts, 1 + sizes - counts) > 0.95
    return (stats.binom.pmf(counts, sizes, rate) * wins).sum(0)


def solve(design, between, require, replicates=50, **keys):
    decisions = {"success": f"P(effect < {NULL}) > 0.95"}
    study = design("one arm", tau=[NULL, HOPED], decisions=decisions, require=require, **keys).study
    return calibrant.solve(study, "n", between, replicates=replicates, workers=1, progress=False).iloc[0]


@pytest.mark.parametrize("between", [(30, 130), (55, 1000)])
def test_the_first_size_and_the_safe_one_do_not_depend_on_the_bracket(design, between):
    sizes = np.arange(30, 301)
    meets = rate_of_success(sizes, HOPED) >= 0.8
    found = solve(design, between, [POWER])
    assert found["value"] == sizes[meets][0] < found["high"] == sizes[~meets][-1] + 1


def test_a_tooth_between_two_ends_that_fail_is_found(design):
    sizes = np.arange(30, 301)
    meets = rate_of_success(sizes, HOPED) >= 0.8
    found = solve(design, (30, sizes[~meets][-1]), [POWER])
    assert found["value"] == sizes[meets][0]
    assert np.isnan(found["high"]) and "no size was found" in found["note"]


@pytest.mark.parametrize(("alpha", "top"), [(0.04, 135), (0.03, 140)])
def test_the_safe_size_is_safe_for_every_requirement(design, alpha, top):
    sizes = np.arange(30, top + 1)
    meets = (rate_of_success(sizes, HOPED) >= 0.8) & (rate_of_success(sizes, NULL) <= alpha)
    found = solve(design, (30, top), [POWER, ALPHA | {"at_most": alpha}])
    assert found["value"] == sizes[meets][0]
    if meets[-12:].all():
        assert found["high"] == sizes[~meets][-1] + 1
    else:
        assert np.isnan(found["high"]) and "no size was found" in found["note"]


def test_simulated_teeth_are_followed_too(design):
    """A column that `rows:` reads and that keeps everyone leaves the design without exact values."""
    keys = {"generate": {"x": "uniform(0, 1)"}, "spec": {"rows": "x < 2"}}
    narrow, wide = (solve(design, between, [POWER], 1000, **keys) for between in ((45, 110), (30, 125)))
    sizes = np.arange(30, 126)
    power = rate_of_success(sizes, HOPED)
    error = 4 * np.sqrt(0.8 * 0.2 / 1000)
    assert narrow["method"] == "simulation"
    assert sizes[power > 0.8 - error][0] <= narrow["value"] == wide["value"] <= sizes[power > 0.8 + error][0]
    assert power[sizes >= wide["high"]].min() >= 0.8


def test_a_safe_threshold_is_safe_for_power_too(design):
    """Both limits are met at 0.975 or so, but with too little room for 2,000 replicates to show both."""
    require = [
        {"quantity": "success", "measure": "rate", "where": "tau == 0", "at_most": 0.025},
        {"quantity": "success", "measure": "rate", "where": "tau == 1", "at_least": 0.83},
    ]
    keys = {"generate": {"arm": "bernoulli(0.5)"}, "decisions": {"success": "P(effect > 0) > cut"}}
    study = design("normal", scenarios={"n": 40, "tau": [0, 1], "cut": 0.9}, require=require, **keys).study
    found = calibrant.solve(study, "cut", (0.9, 0.999), replicates=2000, workers=1, progress=False).iloc[0]
    assert found["low"] < 0.975 + 0.01 and found["low"] < found["value"]
    assert np.isnan(found["high"]) and "no value was found" in found["note"]


def test_a_value_met_only_in_the_middle_of_the_bracket_is_found(design):
    """The estimate is normal with SD 1/sqrt(10), and must land within 0.5 of `centre`."""
    keys = {
        "scenarios": {"n": 40, "tau": 0, "centre": 0},
        "decisions": {"near": "abs(estimate(effect) - centre) < 0.5"},
        "require": [{"quantity": "near", "measure": "rate", "at_least": 0.5}],
    }
    study = design("normal", **keys).study
    found = calibrant.solve(study, "centre", (-3, 2), replicates=50, workers=1, progress=False).iloc[0]
    ends = stats.norm.cdf(found["value"] + np.array([-0.5, 0.5]), scale=0.1**0.5)
    assert found["value"] < 0 and ends[1] - ends[0] == pytest.approx(0.5, abs=2e-4)
    with pytest.raises(InputError, match="not met at either end"):
        calibrant.solve(study, "centre", (1, 2), replicates=50, workers=1, progress=False)
