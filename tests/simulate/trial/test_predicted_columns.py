"""Predictions that read a column computed from the outcome, against sums over the futures."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import calibrant
from calibrant import InputError
from calibrant.simulate.data.generate import as_observed, first_replicates
from calibrant.simulate.planning import make_plans
from calibrant.simulate.trial.forecasts import Interim
from calibrant.simulate.trial.future_data import check_predictive
from calibrant.simulate.trial.loop import recruitment_for
from calibrant.simulate.trial.predictive import predictive

N, LOOK, NEEDED = 60, 20, 22
# In each, a participant responds if `y` is 1 and `out` is 0. The prior differs much from the data.
RESPONSES = {
    "a blank is a failure": ({"response": "where(missing(y), 0, y)"}, {"y": "out"}),
    "by two lines": ({"seen": "not missing(y)", "response": "seen and y"}, {"y": "out"}),
    "with a covariate": ({"response": "y and not out"}, {}),
}


def study_of(lines, missing, key="model"):
    likelihood = "bernoulli(p, rows=not missing(y))" if missing else "bernoulli(p)"
    return {
        "seed": 1,
        "scenarios": {"n": N},
        "parameters": {"bar": "uniform(0, 1)"},
        "generate": {"entry": "row", "out": "bernoulli(0.3)", "y": "bernoulli(0.4)", **lines},
        "analyses": {"plan": {key: {"p": "beta(12, 6)", "y": likelihood}}},
        "looks": [{"at": LOOK, "futility": "predictive(success) < 0.1"}],
        "decisions": {"success": f"sum(response) >= {NEEDED}"},
    } | ({"missing": missing} if missing else {})


def by_enumeration(y, response, share_in):
    """Of those without an outcome yet, a binomial number are in, and a beta-binomial number respond."""
    are_in = np.arange(N - len(y) + 1)
    ones, zeros = (y == 1).sum(), (y == 0).sum()
    wins = stats.betabinom.sf(NEEDED - response.sum() - 1, are_in, 12 + ones, 6 + zeros)
    return stats.binom.pmf(are_in, are_in[-1], share_in) @ wins


@pytest.mark.parametrize(
    ("kind", "delay"), [*((kind, None) for kind in RESPONSES), ("a blank is a failure", 5)]
)
def test_a_simulated_look_computes_the_column_from_the_outcomes_that_it_draws(kind, delay):
    study = study_of(*RESPONSES[kind])
    if delay:
        study["timing"] = {"entry": "entry", "delay": {"y": delay, "response": delay}}
    plan = make_plans(study)[1][0]
    analysis, trials = plan.analyses["plan"], as_observed(plan, first_replicates(plan, 6))
    look = analysis.resolved.looks[0]
    seen = recruitment_for(plan, analysis, trials).up_to(look, np.arange(6)).seen
    interim = Interim(plan, analysis, replace(look, stops=()), seen)
    chances, errors = predictive(interim, analysis.resolved.decisions["success"])
    for trial in range(6):
        y, response, out = (
            trials.values[x][trial, : LOOK - (delay or 0), 0] for x in ("y", "response", "out")
        )
        right = by_enumeration(y, response, 1 - out.mean())
        assert chances[trial, 0] == pytest.approx(right, abs=4 * errors[trial, 0] + 0.002)


def real_data(missing):
    out, y = np.arange(LOOK) < 7, np.arange(LOOK) % 5 < 2
    columns = {"out": out, "y": np.where(out & bool(missing), np.nan, y), "response": y & ~out}
    return pd.DataFrame(columns).astype(float)


def real_prediction(study, data):
    table = calibrant.fit(study, data)
    (chance,) = table.query("quantity == 'predictive(success)' and measure == 'probability'").value
    return chance


@pytest.mark.parametrize("key", ["model", "predict_with"])
@pytest.mark.parametrize("kind", RESPONSES)
def test_so_does_a_real_look(kind, key):
    lines, missing = RESPONSES[kind]
    data = real_data(missing)
    chance = real_prediction(study_of(lines, missing, key), data.drop(columns="out") if missing else data)
    assert chance == pytest.approx(by_enumeration(data.y, data.response, 13 / 20), abs=0.015)


def test_a_column_that_cannot_be_computed_is_not_copied():
    plan = make_plans(study_of({"response": "y > bar"}, {}))[1][0]
    with pytest.raises(InputError, match="cannot compute `response`"):
        check_predictive(plan, plan.analyses["plan"])


def test_nor_is_one_whose_source_the_file_lacks():
    with pytest.raises(InputError, match="cannot compute `response`"):
        calibrant.fit(study_of(*RESPONSES["with a covariate"]), real_data({}).drop(columns="out"))


@pytest.mark.parametrize("kind", RESPONSES)
def test_a_line_of_columns_counts_as_one_of_generate(kind):
    lines, missing = RESPONSES[kind]
    data = real_data(missing)
    study = study_of({}, missing) | {"columns": {"y": "y - 1", **lines}}
    chance = real_prediction(study, data.assign(y=data.y + 1).drop(columns="response"))
    assert chance == pytest.approx(by_enumeration(data.y, data.response, 13 / 20), abs=0.015)


def test_rows_may_ask_for_blanks_through_a_column():
    study = study_of(*RESPONSES["by two lines"])
    study["analyses"]["plan"]["rows"] = "seen"
    data = real_data(missing=True).assign(seen=lambda data: data.y.notna())
    chance = real_prediction(study, data)
    assert chance == pytest.approx(by_enumeration(data.y, data.response, 13 / 20), abs=0.015)


@pytest.mark.parametrize("has_its_own_blanks", [False, True])
def test_a_composite_is_blank_only_where_the_drawn_outcomes_leave_it_open(has_its_own_blanks):
    """`y or worse` is known whenever `y` is 1, so those in whom it is known are not a fair sample."""
    lines = {"worse": "bernoulli(0.2)", "withdrew": "bernoulli(0.2)", "bad": "y or worse"}
    study = study_of(lines, {"worse": "out"} | ({"bad": "withdrew"} if has_its_own_blanks else {}))
    study["analyses"]["plan"]["model"] |= {
        "q": "beta(1, 9)",
        "worse": "bernoulli(q, rows=not missing(worse))",
    }
    study["decisions"] = {"success": "count(missing(bad)) <= 20"}
    row = np.arange(LOOK)
    y, worse = row % 10 < 2, np.where(row % 2, np.nan, 0)
    withdrew = has_its_own_blanks & (row % 10 == 0)
    bad = np.where(withdrew, np.nan, np.where(y, 1, worse))
    chance = real_prediction(study, pd.DataFrame({"y": y, "worse": worse, "bad": bad}).astype(float))

    p = stats.beta.ppf((np.arange(2000) + 0.5) / 2000, 12 + 4, 6 + 16)
    right = stats.binom.cdf(20 - np.isnan(bad).sum(), N - LOOK, (1 - p) / 2 + withdrew.mean()).mean()
    assert chance == pytest.approx(right, abs=0.015)


def test_a_covariate_that_stays_complete_is_not_computed_from_a_blank():
    study = study_of({"x": "normal(0, 1)", "high": "x > 0"}, {"x": "out", "high": False})
    study["decisions"] = {"success": f"sum(y and high) >= 15 and count(missing(x)) < {N}"}
    row = np.arange(LOOK)
    y, high = row % 5 < 2, row % 2
    data = pd.DataFrame({"y": y, "x": np.where(row < 7, np.nan, high - 0.5), "high": high}).astype(float)
    are_high = np.arange(N - LOOK + 1)
    wins = stats.betabinom.sf(15 - (y & high).sum() - 1, are_high, 12 + 8, 6 + 12)
    right = stats.binom.pmf(are_high, N - LOOK, 0.5) @ wins
    assert real_prediction(study, data) == pytest.approx(right, abs=0.015)


@pytest.mark.parametrize("chance", ["p", "where(early, p, 0.5)"])
def test_someone_who_has_left_stays_away_from_a_later_outcome(chance):
    """All have entered, and `early` shows who has left. The rest have their `y`, as all before them did."""
    study = study_of(
        {"early": "bernoulli(0.5)", "response": "where(missing(y), 0, y)"},
        {"early": "out", "y": "missing(early)"},
    )
    study["analyses"]["plan"]["model"] |= {
        "q": "beta(1, 1)",
        "early": "bernoulli(q, rows=not missing(early))",
        "y": f"bernoulli({chance}, rows=not missing(y) and not missing(early))",
    }
    study["timing"] = {"entry": "entry", "delay": {"early": 0, "y": 39}}
    study["looks"] = [{"at": LOOK, "counting": "y", "futility": "predictive(success, n=count()) < 0.1"}]
    row = np.arange(N - 1)
    has_left = np.where(row < LOOK, row % 2, row % 4 == 0)
    y = np.where(has_left | (row >= LOOK), np.nan, row % 4 == 0)
    response = np.where(row < LOOK, np.nan_to_num(y), np.nan)
    data = pd.DataFrame({"entry": row, "early": np.where(has_left, np.nan, 1), "y": y, "response": response})
    table = calibrant.fit(study, data, cutoff=row[-1])
    (predicted,) = table.query("quantity.str.startswith('predictive') and measure == 'probability'").value
    right = stats.betabinom.sf(NEEDED - 5 - 1, (has_left[LOOK:] == 0).sum(), 12 + 5, 6 + 5)
    assert predicted == pytest.approx(right, abs=0.03)


def test_a_blank_covariate_and_a_blank_outcome_fall_on_the_same_participants():
    """A third of those seen have neither, and the same share of those pending or to come."""
    study = study_of({"x": "normal(0, 1)"}, {"x": "out", "y": "out"})
    study["decisions"] = {"success": "count(missing(x) != missing(y)) == 0"}
    study["timing"] = {"entry": "entry", "at_entry": ["x"], "delay": {"y": 20}}
    study["looks"][0]["counting"] = "y"
    row = np.arange(2 * LOOK)
    x = np.where(row % 3, 1, np.nan)
    data = pd.DataFrame({"entry": row, "x": x, "y": np.where(row < LOOK, x, np.nan)})
    table = calibrant.fit(study, data, cutoff=row[-1])
    assert table.query("quantity == 'predictive(success)' and measure == 'probability'").value.item() == 1


def predicted_by(study, data, **options):
    table = calibrant.fit(study, data, **options)
    return table.query("quantity.str.startswith('predictive') and measure == 'probability'").value.item()


@pytest.mark.parametrize(("reason", "lost"), [("dead", 0), ("dead or out", 4), ("gone", 4), ("left", 4)])
def test_an_outcome_is_blank_in_those_who_die_in_that_future(reason, lost):
    """Of 20, 8 died. Each one to come responds if alive, not lost and with a `y` of 1."""
    lines = {"dead": "bernoulli(0.4)", "gone": "dead or out", "response": "not dead and y"}
    study = study_of(lines | {"left": "bernoulli(0.3 + 0.7*dead)"}, {"y": reason})
    study["analyses"]["plan"]["model"] |= {"q": "beta(1, 1)", "dead": "bernoulli(q)"}
    study["decisions"] = {"success": "sum(response, among=not missing(response)) >= 18"}
    row = np.arange(LOOK)
    y = np.where(row < 8 + lost, np.nan, row >= 14)
    data = pd.DataFrame({"dead": 1 * (row < 8), "y": y, "response": np.where(row < 8, 0, y)})
    counts = np.arange(N - LOOK + 1)
    are_seen = stats.betabinom.pmf(counts, N - LOOK, 13, 9) @ stats.binom.pmf(
        counts, counts[:, None], 1 - lost / 12
    )
    right = are_seen @ stats.betabinom.sf(18 - 6 - 1, counts, 12 + 6, 6 + 6 - lost)
    assert predicted_by(study, data) == pytest.approx(right, abs=0.02)


@pytest.mark.parametrize("reason", ["not positive", "left"])
def test_a_pending_outcome_is_measured_in_the_subgroup_that_has_it_measured(reason):
    study = study_of({"positive": "bernoulli(0.5)", "left": "bernoulli(0.9*(1 - positive))"}, {"y": reason})
    study["timing"] = {"entry": "entry", "at_entry": ["positive"], "delay": {"y": 39}}
    study["looks"] = [{"at": LOOK, "counting": "y", "futility": "predictive(success, n=count()) < 0.1"}]
    study["decisions"] = {"success": "sum(y, among=positive and not missing(y)) >= 16"}
    row = np.arange(N - 1)
    y = np.where((row % 2 == 0) | (row >= LOOK), np.nan, row % 4 == 1)
    data = pd.DataFrame({"entry": row, "positive": row % 2, "y": y})
    right = stats.betabinom.sf(16 - 5 - 1, 19, 12 + 5, 6 + 5)
    assert predicted_by(study, data, cutoff=row[-1]) == pytest.approx(right, abs=0.03)


def test_a_covariate_is_copied_within_every_assigned_column():
    """After the look only positives enter, and nine in ten of them have been severe, in each arm."""
    lines = {
        "positive": "bernoulli(share)",
        "severe": "bernoulli(0.1 + 0.8*positive)",
        "arm": "allocate(1, 1)",
    }
    study = study_of(lines, {}) | {"state": {"share": 0.5}}
    study["looks"] = [{"at": 40, "update": {"share": 1}, "futility": "predictive(success) < 0.1"}]
    study["decisions"] = {"success": "count(positive and severe and arm == 1) >= 18"}
    row = np.arange(40)
    positive = row // 2 % 2
    data = pd.DataFrame({"arm": row % 2, "positive": positive, "severe": positive * (row >= 4), "y": row % 2})
    assert predicted_by(study, data) == pytest.approx(stats.binom.sf(8, 10, 0.9), abs=0.03)


@pytest.mark.parametrize(("group", "has_column"), [("trial", True), ("trial", False), ("row >= 30", False)])
@pytest.mark.parametrize("counted", ["severe", "missing(y)"])
def test_the_trials_own_patients_are_not_copied_from_external_ones(counted, group, has_column):
    """None of the first 30 is counted, and 8 of the trial's own 10 are."""
    lines = {"trial": "row >= 30"} | dict.fromkeys(["severe", "leaves"], f"bernoulli(0.8*({group}))")
    study = study_of(lines, {"y": "leaves"})
    study["looks"][0]["at"] = 40
    study["decisions"] = {"success": f"count({counted}) >= 24"}
    row = np.arange(40)
    data = pd.DataFrame({"severe": 1 * (row >= 32), "y": np.where(row >= 32, np.nan, row % 2)})
    if has_column:
        data = data.assign(trial=1 * (row >= 30))[::-1]
    assert predicted_by(study, data) == pytest.approx(stats.binom.sf(15, 20, 0.8), abs=0.02)


def enriched(severe):
    """A trial that reads `severe` alone, and enrols only positives after its look; and its data then."""
    study = study_of({"positive": "bernoulli(share)", "severe": severe}, {}) | {"state": {"share": 0.5}}
    study["looks"] = [{"at": 40, "update": {"share": 1}, "futility": "predictive(success) < 0.1"}]
    study["decisions"] = {"success": "count(severe) >= 36"}
    row = np.arange(40)
    return study, pd.DataFrame({"positive": row % 2, "severe": row % 2 * (row >= 4), "y": row % 2})


def test_a_covariate_follows_an_assigned_column_that_the_analysis_does_not_read():
    study, data = enriched("bernoulli(0.9*positive)")
    assert predicted_by(study, data) == pytest.approx(stats.binom.sf(17, 20, 0.9), abs=0.03)


@pytest.mark.parametrize("severe", ["bernoulli(0.9*positive)", "positive == 1"])
def test_a_file_without_an_assigned_column_that_the_futures_need_is_refused(severe):
    study, data = enriched(severe)
    with pytest.raises(InputError, match="needs the column `positive`"):
        calibrant.fit(study, data.drop(columns="positive"))


def platform(arm, **sections):
    """A third arm opens after the look. Copies of the first 60 would give 0.02 where 0.21 is right."""
    return {
        "seed": 1,
        "replicates": 20,
        "scenarios": {"n": 120},
        "generate": {"entry": "accrue(10)", "late": "row >= 60", "arm": arm, "y": "bernoulli(0.3)"},
        "analyses": {"plan": {"model": {"p": "beta(1, 1, size=3)", "y": "bernoulli(p[arm])"}}},
        "looks": [{"at": 60, "futility": "predictive(success) < 0.1"}],
        "decisions": {"success": "P(p[2] > p[0]) > 0.9"},
    } | sections


@pytest.mark.parametrize("opened", ["row >= 60", "late", "entry > 6", "entry // 6 > 0"])
def test_an_arm_that_opens_on_a_schedule_is_not_copied_from_those_before_it(opened):
    study = platform(f"categorical(where({opened}, [1/3, 1/3, 1/3], [0.5, 0.5, 0]))")
    study |= (
        {"timing": {"entry": "entry", "at_entry": ["arm"], "delay": {"y": 0}}} if "entry" in opened else {}
    )
    data = pd.DataFrame({"entry": np.arange(60) / 10, "arm": [0, 1] * 30, "y": [0, 0, 1] * 20})
    for command in (lambda: calibrant.fit(study, data), lambda: calibrant.check(study, workers=1)):
        with pytest.raises(InputError, match="would copy `arm` from those enrolled"):
            command()


def test_a_category_whose_later_group_has_begun_is_copied_within_it():
    study = platform("categorical(where(row >= 30, [0.5, 0, 0.5], [0.5, 0.5, 0]))")
    study["decisions"] = {"success": "count(arm == 1) == 15"}
    data = pd.DataFrame({"arm": [0, 1] * 15 + [0, 2] * 15, "y": [0, 0, 1] * 20})
    assert predicted_by(study, data) == 1


@pytest.mark.parametrize("arm", ["where(late, wide, narrow)", "floor(u*where(late, 3, 2))"])
def test_nor_is_an_arm_that_is_computed_from_draws(arm):
    study = platform(arm)
    draws = {
        "narrow": "categorical([0.5, 0.5])",
        "wide": "categorical([0.3, 0.3, 0.4])",
        "u": "uniform(0, 1)",
    }
    study["generate"] = draws | study["generate"]
    with pytest.raises(InputError, match="would copy `arm` from those enrolled"):
        calibrant.check(study, workers=1)


def test_a_covariate_that_changes_is_drawn_by_its_likelihood():
    study = platform("bernoulli(where(late, 0.9, 0.5))", decisions={"success": "sum(arm) > 60"})
    study["analyses"] = {"plan": {"predict_with": {"share": "beta(1, 1)", "arm": "bernoulli(share)"}}}
    chance = predicted_by(study, pd.DataFrame({"arm": [0, 1] * 30}))
    assert chance == pytest.approx(stats.betabinom.sf(30, 60, 31, 31), abs=0.015)


def test_external_controls_are_no_deficit_that_later_blocks_make_up():
    study = platform("where(row >= 40, assigned, 0)", decisions={"success": "sum(arm) == 40"})
    study["generate"] = {"assigned": "allocate(1, 1)"} | study["generate"]
    arm = [0] * 40 + [0, 1] * 10
    assert predicted_by(study, pd.DataFrame({"arm": arm, "assigned": arm, "y": [0, 0, 1] * 20})) == 1
