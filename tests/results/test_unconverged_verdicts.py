"""A fit that did not converge is an unknown in a verdict, whatever it answered."""

import numpy as np
import pytest
from scipy import stats

import calibrant
from calibrant import InputError
from calibrant.results.problems import FitProblem
from calibrant.simulate.methods import bayesian

COUNT = 400
POSITION = np.arange(COUNT)
ERRORS = np.random.default_rng(0).permutation(stats.norm.ppf((POSITION + 0.5) / COUNT))
RULES = {
    "decisions": {"go": "P(e > 0) > 0.9", "again": "not go", "big": "mean(y) > 3", "real": "tau > 0"},
    "subsets": {"winners": "go"},
}


def verdict(summarised, troubled, requirement, status="not_converged", columns=None, study=RULES):
    stored = {
        "status": np.where(COUNT - troubled <= POSITION, status, "ok"),
        "e.estimate": ERRORS,
        "e.truth": 0.0,
        "e.se": 1.0,
        "e.low": ERRORS - 2,
        "e.high": ERRORS + 2,
        "go": POSITION < 100,
        "again": POSITION >= 100,
        "big": POSITION < 100,
        "real": POSITION < 300,
        "sample_size": 50.0,
        "subset.winners": POSITION < 100,
    } | (columns or {})
    return summarised({("s", "a"): stored}, study=study | {"require": [requirement]}).requirements.iloc[0]


@pytest.mark.parametrize(
    "requirement",
    [
        {"quantity": "go", "measure": "rate", "at_most": 0.4},
        {"quantity": "again", "measure": "rate", "at_least": 0.6},
        {"quantity": "e", "measure": "coverage", "at_least": 0.8},
        {"quantity": "e", "measure": "bias", "at_most": 0.5},
        {"quantity": "e", "measure": "width", "at_most": 5},
        {"quantity": "e", "measure": "median", "at_most": 0.4},
        {"quantity": "real", "measure": "rate", "subset": "winners", "at_least": 0.9},
    ],
    ids=lambda requirement: f"{requirement['quantity']} {requirement['measure']}",
)
def test_what_holds_with_converged_fits_is_inconclusive_without(summarised, requirement):
    assert verdict(summarised, 0, requirement).verdict == "holds"
    row = verdict(summarised, 160, requirement)
    assert row.verdict == "inconclusive" and "160 of the fits did not converge" in row.note


@pytest.mark.parametrize(
    "requirement",
    [
        {"quantity": "go", "measure": "rate", "at_most": 0.75},
        {"quantity": "e", "measure": "bias", "subset": "converged", "at_most": 0.5},
        {"quantity": "big", "measure": "rate", "at_most": 0.4},
        {"quantity": "sample_size", "measure": "mean", "at_most": 50},
        {"quantity": "converged", "measure": "rate", "at_least": 0.5},
    ],
    ids=lambda requirement: requirement["quantity"],
)
def test_what_no_such_fit_could_change_still_holds(summarised, requirement):
    assert verdict(summarised, 160, requirement).verdict == "holds"


def test_with_looks_the_course_of_the_trial_is_unknown_too(summarised):
    requirement = {"quantity": "sample_size", "measure": "mean", "at_most": 60}
    row = verdict(summarised, 160, requirement, columns={"stopped@50": True})
    assert row.verdict == "inconclusive"


def test_such_fits_do_not_make_a_requirement_fail(summarised):
    assert verdict(summarised, 160, {"quantity": "go", "measure": "rate", "at_least": 0.5}).verdict == (
        "inconclusive"
    )
    bias = {"quantity": "e", "measure": "bias", "at_least": 0.5}
    assert [verdict(summarised, troubled, bias).verdict for troubled in (4, 160)] == ["fails", "inconclusive"]


def test_a_propensity_flag_stands_under_separation_and_an_estimate_does_not(summarised):
    study = {
        "weighting": {"treatment": "z", "candidates": {"a": {"fit": "z ~ x"}}, "flags": {"go": "ess < 50"}}
    }
    flag = {"quantity": "go", "measure": "rate", "at_most": 0.4}
    coverage = {"quantity": "e", "measure": "coverage", "at_least": 0.8}
    assert verdict(summarised, 160, flag, "separated", study=study).verdict == "holds"
    assert verdict(summarised, 160, flag, "not_converged", study=study).verdict == "inconclusive"
    assert verdict(summarised, 160, coverage, "separated", study=study).verdict == "inconclusive"


def test_solve_counts_them_against_a_rate_and_refuses_a_mean(monkeypatch):
    """With one fit in ten unknown, the other nine may succeed in 0.05/0.9 of trials for a limit of 0.15."""
    fit = bayesian.fit_with_escalation

    def planted(data, *request):
        fits = fit(data, *request)
        fits.converged[::10], fits.problems[::10] = False, FitProblem("planted")
        return fits

    monkeypatch.setattr(bayesian, "fit_with_escalation", planted)
    study = {
        "seed": 3,
        "scenarios": {"n": 10, "cut": 0.9},
        "generate": {"x": "normal(0, 1)", "y": "x"},
        "estimands": {"m": 0},
        "analyses": {"a": {"model": {"m": "normal(0, 1000)", "y": "normal(m, 1)"}}},
        "decisions": {"success": "P(m > 0) > cut"},
        "require": [{"quantity": "success", "measure": "rate", "at_most": 0.15}],
    }
    options = {"replicates": 4000, "workers": 1, "progress": False}
    found = calibrant.solve(study, "cut", (0.5, 0.999), **options).iloc[0]
    share = 0.05 / 0.9
    assert found["value"] == pytest.approx(1 - share, abs=4 * np.sqrt(share * (1 - share) / 3600))
    study["require"] = [{"quantity": "m", "measure": "rmse", "at_most": 0.3}]
    with pytest.raises(InputError, match="did not converge, and this measure has no worst case"):
        calibrant.solve(study, "n", (2, 30), **options | {"replicates": 100})


@pytest.mark.parametrize(
    ("quantity", "measure", "has_looks", "expected"),
    [
        ("total", "mean", False, "holds"),
        ("end_not_reached", "rate", False, "holds"),
        ("guess", "mean", False, "inconclusive"),
        ("doubled", "mean", False, "inconclusive"),
        ("total", "mean", True, "inconclusive"),
        ("e", "truth", False, "holds"),
        ("e", "truth", True, "inconclusive"),
    ],
)
def test_outputs_and_adapted_truths_are_in_doubt_only_through_a_fit(
    summarised, quantity, measure, has_looks, expected
):
    outputs = {"total": "sum(y)", "guess": "estimate(e)", "doubled": "2*guess"}
    study = RULES | {"outputs": outputs, "state": {"chosen": 0}, "estimands": {"e": "tau[chosen]"}}
    columns = dict.fromkeys(outputs, ERRORS) | {"end_not_reached": POSITION < 100}
    if has_looks:
        columns["stopped@20"] = POSITION < 100
    requirement = {"quantity": quantity, "measure": measure, "at_most": 0.4}
    assert verdict(summarised, 160, requirement, columns=columns, study=study).verdict == expected
