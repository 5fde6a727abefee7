"""A future's blanks follow the plan and their reasons, and the model that draws it sees them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from calibrant import InputError, fit

SEEN = {"p": "beta(1, 1)", "y": "bernoulli(p, rows=not missing(y))"}


def predicted(study, data, **options):
    looks = {"looks": {"at": len(data), "futility": "predictive(success) < 0.001"}}
    table = fit({"seed": 1, "scenarios": {"n": 60}} | looks | study, data, **options)
    return table.set_index(["quantity", "measure"])["value"]["predictive(success)", "probability"]


@pytest.mark.parametrize("unmeasured", ["row >= 30", "late", "entry >= 30", "late or bernoulli(0.01)"])
def test_an_outcome_that_the_plan_does_not_measure_is_blank(unmeasured):
    """Only 10 more are measured, and the posterior is beta(11, 11), so that a half is over 0.5."""
    study = {
        "generate": {"entry": "row", "late": "row >= 30", "y": "bernoulli(0.5)"},
        "missing": {"y": unmeasured},
        "analyses": {"plan": {"rows": "not missing(y)", "model": {"p": "beta(1, 1)", "y": "bernoulli(p)"}}},
        "decisions": {"success": "P(p > 0.5) > 0.75"},
    } | ({"timing": {"entry": "entry", "delay": {"y": 0}}} if "entry" in unmeasured else {})
    more = np.arange(11)
    expected = stats.betabinom.pmf(more, 10, 11, 11) @ (stats.beta.sf(0.5, 11 + more, 21 - more) > 0.75)
    data = pd.DataFrame({"entry": np.arange(20), "y": [0, 1] * 10})
    assert predicted(study, data) == pytest.approx(expected, abs=0.012)


def test_those_who_are_not_analysed_lend_no_blanks_to_those_who_are():
    study = {
        "missing": {"y": "bernoulli(0.01)"},
        "timing": {"entry": "entry", "at_entry": ["marker"], "delay": {"y": 5}},
        "analyses": {"plan": {"rows": "marker", "predict_with": SEEN}},
        "decisions": {"success": "count(missing(y)) == 0"},
    }
    data = pd.DataFrame({"entry": np.arange(20), "marker": [0, 1] * 10, "y": [np.nan, 1] * 10})
    assert predicted(study, data, cutoff=20) == 1


def test_a_likelihood_that_asks_for_a_blank_sees_those_to_come():
    """`z` is 1 in just those who have no `y`."""
    model = SEEN | {"c": "normal(0, 9)", "z": "normal(c*missing(y), 0.001)"}
    study = {
        "missing": {"y": "bernoulli(0.5)"},
        "analyses": {"plan": {"predict_with": model}},
        "decisions": {"success": "count(missing(y) != (z > 0.5)) == 0"},
    }
    assert predicted(study, pd.DataFrame({"y": [1, np.nan] * 10, "z": [0, 1] * 10})) == 1


@pytest.mark.parametrize("dead", ["not alive", "time <= 4", "died and time <= 4"])
def test_a_score_is_blank_in_those_who_die_before_the_end_of_follow_up(dead):
    lines = {"entry": "row", "time": "exponential(0.2)", "died": "time > 0", "alive": "time > 4"}
    study = {
        "generate": lines | {"y": "bernoulli(0.5)"},
        "missing": {"y": dead},
        "timing": {"entry": "entry", "events": {"time": "died"}, "at_most": 4, "delay": {"y": 4}},
        "analyses": {
            "plan": {"predict_with": SEEN | {"h": "gamma(1, 1)", "time": "exponential(h, event=died)"}}
        },
        "decisions": {"success": "count(missing(y) != died) == 0"},
    }
    data = {"entry": np.arange(20), "time": [4, 1] * 10, "died": [0, 1] * 10, "y": [1, np.nan] * 10}
    assert predicted(study, pd.DataFrame(data), cutoff=24) == 1


def counted(success, missing, data=None, **sections):
    lines = {"arm": "allocate(1, 1)", "x": "normal(0, 1)", "s": "normal(0, 1)", "y": "bernoulli(0.5)"}
    study = {
        "generate": lines | {"responds": "y == 1", "good": "where(missing(y), 0, y)"},
        "missing": missing,
        "analyses": {"plan": {"predict_with": SEEN}},
        "decisions": {"success": success},
    }
    columns = dict.fromkeys(("arm", "y", "responds", "good"), [0, 1] * 10) | {"x": 0.0} | (data or {})
    return predicted(study | sections, pd.DataFrame(columns))


@pytest.mark.parametrize(
    ("missing", "success"),
    [
        ({"responds": "row >= 30"}, "count(missing(responds)) == 30 and count(missing(y)) == 0"),
        ({"x": "row >= 30"}, "count(missing(x)) == 30"),
        ({"s": "row >= 30", "y": "missing(s)"}, "count(missing(y)) == 30 and count(missing(good)) == 0"),
        ({"y": "not (row < 30 and s > -9)"}, "count(missing(y)) == 30"),
        ({"y": "where(row < 30, s > 9, 1)"}, "count(missing(y)) == 30"),
        ({"y": "not bernoulli(where(row < 30, 0.99, 0))"}, "count(missing(y)) == 30"),
        ({"y": "minimum(s + 9, where(30 <= row < 40, 0, 9)) <= 0"}, "count(missing(y)) == 10"),
        ({"y": "any(cumulative(s > 9 or row + [0, 1] > 30) > 0)"}, "count(missing(y)) == 30"),
        ({"y": "row >= 30 and arm == 1"}, "count(missing(y)) == 15"),
    ],
)
def test_the_plan_blanks_any_kind_of_column_however_it_is_stated(missing, success):
    assert counted(success, missing) == 1


def test_blanks_that_the_state_switches_on_are_refused():
    with pytest.raises(InputError, match="how the state changes the blanks of `y`"):
        counted("count(missing(y)) > 0", {"y": "not measuring"}, state={"measuring": 1})


def test_a_visit_that_the_plan_drops_is_not_taken_for_leaving():
    """Half of the first 20 left. The next 20 have no early value by plan, and their late one is pending."""
    model = {"c": "normal(0, 9)"} | {y: f"normal(c, 1, rows=not missing({y}))" for y in ("early", "y")}
    study = {
        "missing": {"early": "left or row >= 20", "y": "left"},
        "timing": {"entry": "entry", "delay": {"early": 0, "y": 20.5}},
        "analyses": {"plan": {"predict_with": model}},
        "decisions": {"success": "count(missing(y)) > 10 + 20"},
    }
    values = [0, np.nan] * 10 + [np.nan] * 20
    data = pd.DataFrame({"entry": np.arange(40), "early": values, "y": values})
    assert predicted(study, data, cutoff=40) == pytest.approx(stats.binom.sf(20, 40, 0.5), abs=0.015)


def test_a_covariate_that_the_plan_pauses_is_measured_again_afterwards():
    data = {"x": [0] * 5 + [np.nan] * 15}
    assert counted("count(missing(x)) == 20", {"x": "5 <= row < 25"}, data) == 1
    with pytest.raises(InputError, match="measured in nobody so far"):
        counted("count(missing(x)) == 20", {"x": "row < 20"}, {"x": np.nan})


def test_a_group_that_has_nobody_yet_does_not_mix_external_patients_with_the_trials():
    lines = {"trial": "row >= 10", "arm": "allocate(1, 1)", "x": "normal(9*trial, 1)", "y": "bernoulli(0.5)"}
    lines["left"] = "bernoulli(where(row >= 30, 0.2, 0.1))"
    data = {"x": [0] * 10 + [9] * 10}
    assert counted("count(x > 5 and arm >= 0) == 50", {"y": "left"}, data, generate=lines) == 1


def test_a_substudy_does_not_decide_whose_other_covariates_are_copied():
    """Only the first 4 have an `x`, and only the other 16 an `s` of 1."""
    data = {"x": [0] * 4 + [np.nan] * 16, "s": [0] * 4 + [1] * 16}
    chance = counted("sum(s) > 16 + 32 and count(missing(x)) == 56", {"x": "row >= 4"}, data)
    assert chance == pytest.approx(stats.binom.sf(32, 40, 0.8), abs=0.015)


@pytest.mark.parametrize(
    "closed",
    [
        "minimum(row + s + 2, where(arm == 1, 30, 99)) - row <= 0",
        "minimum(row + s + 2, 30) - row <= 0",
        "any(cumulative(s > 2 or row > [40, 30]))",
    ],
)
def test_a_closing_that_futures_would_not_see_is_refused(closed):
    with pytest.raises(InputError, match="`y` is blank in all who enter late"):
        counted("count(missing(y)) > 0", {"y": closed})


def test_covariates_that_an_amendment_adds_are_copied_together():
    late = [np.nan] * 10 + [0, 0, 1, 1, 0, 1, 1, 0, 0, 1]
    success = "count(x != s, among=row >= 10) == 0"
    assert counted(success, {"x": "row < 10", "s": "row < 10"}, {"x": late, "s": late}) == 1


@pytest.mark.parametrize(("early", "late"), [("x", "s"), ("s", "x")])
def test_a_covariate_that_is_added_later_is_matched_on_one_that_was_added_before(early, late):
    values = np.array([0, 0, 1, 1] * 5, float)
    data = {
        early: np.where(np.arange(20) < 2, np.nan, values),
        late: np.where(np.arange(20) < 12, np.nan, values),
    }
    assert counted("count(x != s, among=row >= 12) == 0", {early: "row < 2", late: "row < 12"}, data) == 1


def test_so_are_two_covariates_that_are_paused_at_different_times():
    values, row = np.array([0, 0, 1, 1] * 5, float), np.arange(20)
    data = {"x": np.where(row < 4, np.nan, values), "s": np.where(row // 4 == 1, np.nan, values)}
    missing = {"x": "row < 4", "s": "4 <= row < 8"}
    assert counted("count(x != s, among=row >= 8) == 0", missing, data) == 1
