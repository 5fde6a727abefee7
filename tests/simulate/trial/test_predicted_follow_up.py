"""Futures are followed and lost as the trial's own participants are, against binomial sums."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from calibrant import InputError, fit

TO_COME = 40


def predicted(study, data, **options):
    looks = {"looks": {"at": len(data), "futility": "predictive(success) < 0.001"}}
    study = {"seed": 1, "scenarios": {"n": len(data) + TO_COME}} | looks | study
    table = fit(study, data, **options).set_index(["quantity", "measure"])["value"]
    return table["predictive(success)", "probability"]


def survival(distribution, success, lines=None, **timing):
    """The prior holds the hazard at 0.1."""
    drawn = {"entry": "accrue(1)", "death": "exponential(0.1)", "lost": "exponential(0.0001)"}
    return {
        "generate": drawn | {"time": "minimum(death, lost)", "died": "death <= lost"} | (lines or {}),
        "timing": {"entry": "entry", "events": {"time": "died"}} | timing,
        "analyses": {"plan": {"predict_with": {"h": "gamma(1e7, 1e8)", "time": distribution}}},
        "decisions": {"success": success},
    }


EARLY_DEATHS = pd.DataFrame({"entry": np.arange(10), "time": 1.0, "died": 1, "alive": 0})


def test_a_landmark_at_the_longest_follow_up_is_met_by_those_who_outlive_it():
    lines, timing = {"alive": "time > 8"}, {"at_most": 8, "delay": {"alive": 8}}
    study = survival("exponential(h, event=died)", "sum(alive) > 18", lines, **timing)
    chance = predicted(study, EARLY_DEATHS, cutoff=20)
    assert chance == pytest.approx(stats.binom.sf(18, TO_COME, np.exp(-0.8)), abs=0.015)


def test_a_later_landmark_is_drawn_for_those_whose_follow_up_is_over():
    lines, timing = {"alive": "time > 30"}, {"at_most": 20, "delay": {"alive": 30}}
    study = survival("exponential(h, event=died)", "sum(alive, among=row < 5) > 1", lines, **timing)
    data = pd.DataFrame({"entry": np.arange(5), "time": 20.0, "died": 0, "alive": np.nan})
    assert predicted(study, data, cutoff=25) == pytest.approx(stats.binom.sf(1, 5, np.exp(-1)), abs=0.015)


@pytest.mark.parametrize("end", [{}, {"end": {"at": 49, "counting": "died"}}])
def test_the_cured_have_no_event_and_nobody_waits_for_them(end):
    distribution = "piecewise_exponential([h, 0], cuts=[6], event=died)"
    study = survival(distribution, "count(died) > 28 and max(time) < 1000") | end
    chance = predicted(study, EARLY_DEATHS, cutoff=20)
    assert chance == pytest.approx(stats.binom.sf(18, TO_COME, 1 - np.exp(-0.6)), abs=0.015)


@pytest.mark.parametrize("kept_apart", ["by rows", "by their calendar"])
def test_the_censoring_of_external_patients_is_not_the_trials(kept_apart):
    study = survival("exponential(h, event=died)", "count(trial and not died) == 0")
    study["generate"] = {"trial": "row >= 20"} | study["generate"]
    if kept_apart == "by rows":
        study["analyses"]["plan"]["rows"] = "trial"
    else:
        study["generate"] |= {"entry": "where(trial, row - 20, -9)", "lost": "exponential(1.001 - trial)"}
    external = pd.DataFrame({"entry": [-9] * 20, "time": 0.5, "died": 0, "trial": 0})
    assert predicted(study, pd.concat([external, EARLY_DEATHS.assign(trial=1)]), cutoff=20) == 1


EARLY_THEN_LATE = {
    "p": "beta(1, 1)",
    "q": "beta(1e6*[0.001, 0.999], 1e6*[0.999, 0.001])",
    "early": "bernoulli(p, observed=early)",
    "y": "bernoulli(q[early])",
}


@pytest.mark.parametrize("key", ["predict_with", "model"])
def test_dropout_that_follows_an_early_outcome_selects_the_completers_once(key):
    """`y` repeats `early`. Half of those with an `early` of 0 leave, so two in three completers respond."""
    study = {
        "generate": {"early": "bernoulli(0.5)", "y": "bernoulli(0.1 + 0.8*early)"},
        "missing": {"y": "bernoulli(0.5 - 0.5*early)"},
        "analyses": {"plan": {"rows": "not missing(y)", key: EARLY_THEN_LATE}},
        "decisions": {"success": "mean(y) > 2/3"},
    }
    data = pd.DataFrame({"early": [1, 1, 0, 0] * 50, "y": [1, 1, 0, np.nan] * 50})
    assert predicted(study, data) == pytest.approx(0.47, abs=0.04)  # a half, less the ties


def test_fit_knows_the_reason_for_the_blanks_that_a_column_inherits():
    lines = {
        "base": "normal(0, 1)",
        "dead": "bernoulli(0.5)",
        "score": "normal(0, 1)",
        "change": "score - base",
    }
    model = {"p": "beta(1, 1)", "c": "normal(0, 9)", "dead": "bernoulli(p)"}
    study = {
        "generate": lines,
        "missing": {"score": "dead"},
        "analyses": {"plan": {"predict_with": model | {"change": "normal(c, 1, rows=not missing(change))"}}},
        "decisions": {"success": "count(missing(change) != dead) == 0"},
    }
    data = pd.DataFrame({"base": 0.0, "dead": [0, 1] * 10, "score": [0.5, np.nan] * 10})
    assert predicted(study, data.assign(change=data["score"])) == 1


def with_visits(success, reached):
    """A third of 90 left before the first visit. The first `reached`, who all stayed, have had the second."""
    study = {
        "generate": {"entry": "row", "y": "normal(0, 1, size=2)", "left": "bernoulli(0.3, size=2)"},
        "missing": {"y": "cumulative(left) > 0"},
        "timing": {"entry": "entry", "delay": {"y": [1, 100 - reached + 0.5]}},
        "analyses": {
            "plan": {"predict_with": {"c": "normal(0, 9)", "y": "multi_normal([c, c], 1, ar1(0.5))"}}
        },
        "decisions": {"success": success},
    }
    first = np.array([0, 0, np.nan] * 30)
    data = {"entry": np.arange(90), "y[0]": first, "y[1]": np.where(np.arange(90) < reached, first, np.nan)}
    return predicted(study, pd.DataFrame(data), cutoff=100)


@pytest.mark.parametrize("reached", [0, 2])
def test_the_rate_of_blanks_at_a_visit_is_that_of_all_who_have_reached_it(reached):
    chance = with_visits("count(missing(y[0])) > 30 + 13", reached)
    assert chance == pytest.approx(stats.binom.sf(13, TO_COME, 1 / 3), abs=0.015)


@pytest.mark.parametrize("reached", [0, 2])
def test_those_who_have_left_do_not_return_for_want_of_a_lender_who_left(reached):
    assert with_visits("count(missing(y[0]) and not missing(y[1])) == 0", reached) == 1


def test_nor_do_they_where_each_visit_is_a_column():
    model = {"c": "normal(0, 9)"} | {y: f"normal(c, 1, rows=not missing({y}))" for y in ("y2", "y1")}
    study = {
        "generate": {"entry": "row", "left": "bernoulli(0.3)", "y1": "normal(0, 1)", "y2": "normal(0, 1)"},
        "missing": {"y1": "left", "y2": "missing(y1) or bernoulli(0.1)"},
        "timing": {"entry": "entry", "delay": {"y1": 1, "y2": 200}},
        "analyses": {"plan": {"predict_with": model}},
        "decisions": {"success": "count(missing(y1) != missing(y2)) == 0"},
    }
    data = pd.DataFrame({"entry": np.arange(90), "y1": [0, 0, np.nan] * 30, "y2": np.nan})
    assert predicted(study, data, cutoff=100) == 1


def test_a_time_that_is_computed_from_a_drawn_one_ends_at_the_longest_follow_up_too():
    lines = {"doubled": "2*time", "failed": "died"}
    timing = {"at_most": 8, "events": {"time": "died", "doubled": "failed"}}
    study = survival("exponential(h, event=died)", "count(failed) > 23", lines, **timing)
    chance = predicted(study, EARLY_DEATHS.assign(doubled=2.0, failed=1), cutoff=20)
    assert chance == pytest.approx(stats.binom.sf(13, TO_COME, 1 - np.exp(-0.4)), abs=0.015)


def test_two_times_that_are_censored_apart_are_not_joined():
    lines = {"relapse": "exponential(0.1)", "t2": "minimum(relapse, lost)", "e2": "relapse <= lost"}
    study = survival("exponential(h, event=died)", "count(died or e2) > 30", lines)
    study["timing"]["events"]["t2"] = "e2"
    study["analyses"]["plan"]["predict_with"]["t2"] = "exponential(h, event=e2)"
    data = EARLY_DEATHS.assign(t2=1.0, e2=1)
    with pytest.raises(InputError, match="cannot join `time` and `t2`"):
        predicted(study, data, cutoff=20)
    assert (
        predicted(study | {"decisions": {"success": "count(died) + count(e2) == 100"}}, data, cutoff=20) == 1
    )


def test_an_event_time_that_can_be_blank_is_refused():
    study = survival("exponential(h, event=died, rows=not missing(time))", "count(died) > 30")
    with pytest.raises(InputError, match="`time`, which can be blank"):
        predicted(study | {"missing": {"time": "bernoulli(0.1)"}}, EARLY_DEATHS, cutoff=20)


def test_a_value_that_is_pending_after_the_outcome_that_reads_it_is_refused():
    model = {"q": "beta(1, 1)", "p": "beta(1, 1, size=2)", "marker": "bernoulli(q, observed=marker)"}
    study = {
        "timing": {"entry": "entry", "delay": {"marker": 6, "y": 1}},
        "analyses": {"plan": {"predict_with": model | {"y": "bernoulli(p[marker])"}}},
        "decisions": {"success": "sum(y*marker) > 20"},
    }
    data = pd.DataFrame({"entry": np.arange(20), "marker": [0, 1] * 10, "y": [0, 1] * 10})
    with pytest.raises(InputError, match="pending `marker` for someone whose `y` is already seen"):
        predicted(study, data, cutoff=20)
    study["timing"]["delay"] = {"marker": 1, "y": 6}
    assert 0 < predicted(study, data, cutoff=20) < 1


def test_a_decision_that_asks_for_the_stop_which_its_prediction_decides_is_refused():
    enough = {"if": "predictive(success, n=count()) > 0.9", "then": "follow_up"}
    study = survival("exponential(h, event=died)", "count(died) > where(enough, 5, 30)")
    with pytest.raises(InputError, match="whether `enough` would hold"):
        predicted(study | {"looks": {"at": 10, "enough": enough}}, EARLY_DEATHS, cutoff=20, at=10)
