"""`calibrant fit` on a trial with a clock or a state, against simulated looks and calculations by hand."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from calibrant import InputError, cli, fit
from calibrant.simulate.data.generate import as_observed, first_replicates
from calibrant.simulate.planning import make_plans
from calibrant.simulate.tasks.replay_formats import as_frame
from calibrant.simulate.trial.loop import recruitment_for
from calibrant.simulate.trial.trace import concluded, state_numbers, trace_stages

BINARY = {"p": "beta(1, 1, size=2)", "y": "bernoulli(p[arm])", "effect": "p[1] - p[0]"}
HAZARDS = {
    "hazard": "gamma(1, 10, size=2)",
    "time": "exponential(hazard[arm], event=died)",
    "effect": "log(hazard[1]/hazard[0])",
}
LAG = {
    "seed": 1,
    "scenarios": {"n": 60},
    "generate": {
        "entry": "accrue(5)",
        "arm": "allocate(1, 1)",
        "y": "bernoulli(0.3 + 0.25*arm)",
        "gone": "bernoulli(0.1)",
    },
    "missing": {"y": "gone"},
    "timing": {"unit": "months", "entry": "entry", "delay": {"y": 2}},
    "estimands": {"effect": 0.25},
    "analyses": {"plan": {"model": BINARY, "rows": "not missing(y)"}},
    "looks": {
        "at": [20, 40],
        "counting": "y",
        "enough": {"if": "P(effect > 0) > [0.9, 0.85][look]", "then": "follow_up"},
        "futility": "P(effect > 0) < 0.5",
    },
    "decisions": {"success": "P(effect > 0) > 0.95", "reversal": "enough and not success"},
    "outputs": {"responders": "sum(y)"},
}
SURVIVAL = {
    "seed": 2,
    "scenarios": {"n": 80},
    "generate": {
        "entry": "accrue(over=12)",
        "arm": "allocate(1, 1)",
        "death": "exponential(0.12*0.5^arm)",
        "lost": "exponential(0.02)",
        "time": "minimum(death, lost)",
        "died": "death <= lost",
    },
    "timing": {"unit": "months", "entry": "entry", "events": {"time": "died"}, "at_most": 14},
    "estimands": {"effect": "log(0.5)"},
    "analyses": {
        "plan": {"looks": {"at": [15, 30], "counting": "died", "success": "logrank(time, died, arm) < -2"}},
        "naive": {"model": HAZARDS, "follows": "plan"},
    },
    "end": {"at": 45, "counting": "died"},
    "decisions": {"success": "logrank(time, died, arm) < -1.96"},
    "outputs": {"deaths": "count(died)"},
}
ADAPTIVE = {
    "seed": 3,
    "scenarios": {"n": 90},
    "state": {"open": "[1, 1, 1]", "share": "shares([1, 1, 1])", "planned": 90},
    "generate": {"entry": "row", "arm": "categorical(share)", "y": "bernoulli([0.2, 0.4, 0.5][arm])"},
    "timing": {"entry": "entry", "delay": {"y": 8}},
    "estimands": {"p": "[0.2, 0.4, 0.5]"},
    "analyses": {"plan": {"model": {"p": "beta(1, 1, size=3)", "y": "bernoulli(p[arm])"}}},
    "looks": {
        "at": [20, 40, 60],
        "update": {
            "open": "open and P(p == largest(p, among=open)) > 0.08",
            "share": "shares(P(p == largest(p, among=open)), among=open, at_least=0.1)",
            "planned": "60 + 10*total(open)",
        },
        "clear": {"if": "total(open) == 1", "then": "conclude"},
    },
    "end": {"at": "planned"},
    "outputs": {"per_arm": "count(arm == [0, 1, 2])"},
}
VISITS = {
    "seed": 4,
    "scenarios": {"n": 40},
    "generate": {
        "entry": "accrue(4)",
        "arm": "allocate(1, 1)",
        "y": "normal([0.2, 0.5]*arm, 1)",
        "good": "y[1] > 0",
    },
    "timing": {"entry": "entry", "delay": {"y": [1, 3]}},
    "estimands": {"effect": 0.2},
    "analyses": {"plan": {"model": {"p": BINARY["p"], "good": BINARY["y"], "effect": BINARY["effect"]}}},
    "looks": {"at": [5.5, 8], "counting": "clock", "futility": "P(effect > 0) < 0.7 and mean(y[0]) < 1"},
    "end": {"at": 12, "counting": "clock"},
    "decisions": {"success": "P(effect > 0) > 0.9"},
}


def numbers(table, analysis="plan", measures=("value", "probability")):
    rows = table[(table["analysis"] == analysis) & table["measure"].isin(measures)]
    return dict(zip(rows["quantity"], rows["value"], strict=True))


def simulated(study, count):
    plan = make_plans(study)[1][0]
    trials = as_observed(plan, first_replicates(plan, count))
    return plan, trials, [traced(plan, trials.take([position])) for position in range(count)]


def traced(plan, trial):
    analysis = plan.analyses["plan"]
    recruitment = recruitment_for(plan, analysis, trial)
    return concluded(plan, analysis, trace_stages(plan, analysis, trial, recruitment), recruitment)


@pytest.mark.filterwarnings("ignore:these come after the cut-off")
@pytest.mark.parametrize("study", [LAG, SURVIVAL, ADAPTIVE, VISITS], ids=["lag", "events", "state", "visits"])
def test_a_simulated_look_written_as_a_file_gets_the_simulations_answers(study, tmp_path):
    """Each look is given, in any order of rows, as it stood on its day and with all that came later."""
    plan, trials, traces = simulated(study, 5)
    assert len({trace.stages[-1].ending for trace in traces}) > 1 or len({len(t.stages) for t in traces}) > 1
    for number, trace in enumerate(traces):
        state = None
        for traced in trace.stages:
            files = [as_frame(plan, traced.seen).filter(regex="^(?!.*_pending)")]
            if not plan.study.state:
                files.append(as_frame(plan, trials.take([number]).head(trace.stages[-1].enrolled)))
            for frame in files:
                frame.sample(frac=1, random_state=1).to_csv(tmp_path / "look.csv", index=False)
                out = tmp_path / f"{number}-{traced.stage.label}"
                table = fit(study, tmp_path / "look.csv", out, cutoff=traced.time, state=state)
                expected = traced.known | traced.terms | traced.stops | {"sample_size": traced.enrolled}
                if traced.ends_trial:
                    expected |= trace.outputs | ({} if traced.stops.get("futility") else trace.decisions)
                assert numbers(table) == pytest.approx(numbers(table) | expected)
                assert table.attrs["analyses"]["plan"]["verdict"] == traced.verdict
                if not traced.stage.is_final:
                    next_state = numbers(table, measures=["next state"])
                    assert next_state == pytest.approx(state_numbers(plan, traced.state_after))
            state = out


def test_a_follower_is_fitted_only_where_the_trial_ends(quick_run):
    stored = quick_run(SURVIVAL, replicates=3).rows("n=80", "naive")
    plan, _, traces = simulated(SURVIVAL, 3)
    for trace, estimate in zip(traces, stored["effect.estimate"], strict=True):
        for traced in trace.stages:
            table = fit(SURVIVAL, as_frame(plan, traced.seen), cutoff=traced.time)
            expected = {"effect": estimate} if traced.ends_trial else {}
            assert numbers(table, "naive", ["estimate"]) == pytest.approx(expected)


# By 2024-07-01, in days: two deaths, one loss, two at risk, a death the day after, and an entry the day
# after.
DAYS = SURVIVAL | {
    "timing": {"unit": "days", "entry": "entry", "events": {"time": "died"}},
    "analyses": {"plan": {"model": HAZARDS | {"rate": "hazard[0]"}}},
    "estimands": {"rate": 0.1},
    "looks": {"at": [2, 30], "counting": "died", "futility": "P(effect < 0) < 0.01"},
}
ENTRIES = pd.to_datetime(
    ["2024-03-04", "2024-01-15", "2024-02-01", "2024-06-01", "2024-07-01", "2024-05-02", "2024-07-02"]
)
PATIENTS = pd.DataFrame(
    {"entry": ENTRIES, "arm": [0, 1, 0, 0, 1, 0, 1], "time": [20, 168, 50, 30, 0, 61, 5]}
).assign(died=[1, 1, 0, 0, 0, 1, 1])


def check_by_hand(table, days=1):
    facts = numbers(table)
    assert [facts[f"died {kind}"] for kind in ("events", "censored", "at risk")] == [2, 1, 3]
    exposure = (20 + 50 + 30 + 60) / days
    assert numbers(table, measures=["estimate"])["rate"] == pytest.approx((1 + 1) / (10 + exposure))
    assert table.attrs["at"] == 2 and table.attrs["cutoff"]["date"] == "2024-07-01"


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%d-%b-%y", "%d%b%Y", "%B %d, %Y",
     "%Y/%m/%d", "%Y-%m-%dT23:30:00-05:00", "%d/%m/%Y 09:30", ".xlsx", ".parquet", ".dta", ".sav", ".xpt"],
)  # fmt: skip
def test_dates_as_they_are_saved(form, tmp_path):
    import pyreadstat

    path, dated = tmp_path / f"look{form if form[0] == '.' else '.csv'}", PATIENTS.assign(entry=ENTRIES.date)
    writers = {".dta": pyreadstat.write_dta, ".sav": pyreadstat.write_sav, ".xpt": pyreadstat.write_xport}
    if form in writers:
        writers[form](dated, str(path))
    elif form[0] == ".":
        (dated.to_excel if form == ".xlsx" else dated.to_parquet)(path, index=False)
    else:
        PATIENTS.assign(entry=ENTRIES.strftime(form)).to_csv(path, index=False)
    with pytest.warns(UserWarning, match=r"not used: rows \(1\), events of `died` \(1\)"):
        check_by_hand(fit(DAYS, path, cutoff="1 Jul 2024"))


@pytest.mark.filterwarnings("ignore:these come after the cut-off")
def test_follow_up_may_be_a_date_or_rounded_months():
    months = DAYS | {"timing": DAYS["timing"] | {"unit": "months"}}
    ended = PATIENTS.assign(time=ENTRIES + pd.to_timedelta(PATIENTS["time"], "D"))
    check_by_hand(fit(months, ended, cutoff=pd.Timestamp("2024-07-01"), start="2024-01-01"), 30.4375)
    rounded = PATIENTS.assign(time=(PATIENTS["time"] / 30.4375).round(2))
    assert numbers(fit(months, rounded, cutoff="2024-07-01"))["died at risk"] == 3


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ({"entry": ["03/04/2024"] * 7}, {}, "whether the day or the month comes first"),
        ({"entry": ["13/04/2024"] * 6 + ["04/13/2024"]}, {}, "data:7: .*change places"),
        ({"entry": ["24/03/04"] * 7}, {}, "could be the year"),
        ({"entry": ["2024-03-04"] * 6 + ["Mar 2024"]}, {}, "not a whole date"),
        ({"entry": ["2024-03-04"] * 6 + ["2024-13-04"]}, {}, "not a date"),
        ({"entry": ["2024-03-04"] * 6 + [None]}, {}, "everyone needs an entry"),
        ({"entry": 20240304}, {"cutoff": 20240701}, "date saved as a number"),
        ({"entry": 1.0}, {}, "the cut-off is a date, but"),
        ({}, {"cutoff": 6}, "the cut-off is a number"),
        ({}, {"cutoff": "01/07/2024"}, "cutoff.*whether the day"),
        ({}, {"cutoff": "2023-01-01"}, "nobody has entered"),
        ({}, {"cutoff": "2024-07-02"}, '3 events are neither.*\n.*`at=2` or `at=30` or `at="end"`'),
        ({}, {"at": 3}, "no analysis is planned at 3"),
        ({}, {"at": "last"}, "names no stage"),
        ({"time": -1.0}, {}, "before entry"),
        ({"time": [np.nan] + [1] * 6}, {}, "follow-up so far"),
        ({"time_pending": 1}, {}, "their event has happened"),
        ({}, {"state": {"open": 1}}, "no `state:`"),
        ({}, {"stopped": "futility"}, "no rule says"),
    ],
)
def test_what_could_be_misread_is_refused(change, options, words):
    with pytest.raises(InputError, match=words):
        fit(DAYS, PATIENTS.assign(**change), **({"cutoff": "2024-07-01"} | options))


@pytest.mark.filterwarnings("ignore:these come after the cut-off")
def test_a_column_may_say_who_is_still_at_risk():
    table = fit(DAYS, PATIENTS.assign(died_pending=[0, 0, 1, 0, None, 0, 0]), cutoff="2024-07-01")
    assert (numbers(table)["died at risk"], numbers(table)["died censored"]) == (3, 1)
    assert numbers(table, measures=["estimate"])["rate"] == pytest.approx(2 / (10 + 160))


OUTCOMES = pd.DataFrame({"entry": np.arange(24) / 2, "arm": [0, 1] * 12, "y": [0, 1, 0, 1, 1, 1.0] * 4})


@pytest.mark.filterwarnings("ignore:these come after the cut-off")
def test_a_blank_is_pending_until_it_is_due_and_then_lost():
    data = OUTCOMES.assign(y=OUTCOMES["y"].mask(OUTCOMES.index.isin([3, 20, 21, 22])))
    with pytest.warns(UserWarning, match=r"values of `y` \(1\)"):
        facts = numbers(fit(LAG, data, cutoff=11.5))
    assert [facts[f"y {kind}"] for kind in ("known", "lost", "pending")] == [19, 1, 4]
    control, treated = stats.beta(1 + 3, 1 + 7), stats.beta(1 + 9, 1)
    assert facts["P(effect > 0)"] == pytest.approx(treated.expect(control.cdf))
    with pytest.warns(UserWarning, match="19 outcomes get the rules planned for 20"):
        stated = data.assign(y_pending=data["y"].isna() | (data.index == 0))
        facts = numbers(fit(LAG, stated, cutoff=11.5, at=20))
    assert [facts[f"y {kind}"] for kind in ("known", "lost", "pending")] == [19, 0, 5]
    with pytest.raises(InputError, match="`y` is due, and so lost, unless a column `y_pending`"):
        fit(LAG | {"analyses": {"plan": {"model": BINARY}}}, data, cutoff=11.5)
    with pytest.warns(UserWarning, match="taken as 11.5"):
        assert numbers(fit(LAG, data.assign(y=data["y"].mask(data.index == 23))))["y pending"] == 4


@pytest.mark.parametrize("slip", ["Y pending", "y.pending", "ypending"])
def test_a_misspelt_column_of_pending_marks_is_not_passed_over(slip):
    with pytest.raises(InputError, match=f"`{slip}`, which looks meant for `y_pending`"):
        fit(LAG, OUTCOMES.assign(**{slip: OUTCOMES.index >= 20}), cutoff=11.5)


def test_the_end_after_a_follow_up_stop_is_never_taken_for_a_look():
    data = pd.concat([OUTCOMES, OUTCOMES[:16].assign(entry=12.0)])
    with pytest.raises(InputError, match='`at=40` or `at="end"`'):
        fit(LAG, data)
    with pytest.raises(InputError, match='`stopped="enough"` or `stopped="none"`'):
        fit(LAG, data, at="end")
    facts = numbers(fit(LAG, data.assign(y=1 - data["y"]), stopped="enough"))
    assert (facts["success"], facts["reversal"], facts["responders"]) == (0, 1, (1 - data["y"]).sum())


@pytest.mark.filterwarnings("ignore:these come after the cut-off")
def test_each_analysis_has_its_own_looks_and_a_non_binding_rule_may_be_overruled():
    looks = {
        "at": 20,
        "counting": "y",
        "harm": {"if": "mean(y) > 0.1", "then": "abandon", "binding": False},
        "success": "P(effect > 0) > 0.9",
    }
    analyses = {"plan": {"model": BINARY, "looks": looks}, "fixed": {"model": BINARY, "looks": []}}
    study = LAG | {
        "analyses": analyses,
        "missing": {},
        "looks": [],
        "decisions": {"success": looks["success"]},
    }
    with (
        pytest.warns(UserWarning, match="not binding"),
        pytest.warns(UserWarning, match="`fixed` is left out"),
    ):
        table = fit(study, OUTCOMES, cutoff=11.5)
    assert [numbers(table, name)["success"] for name in table["analysis"].unique()] == [0, 1]
    assert list(table["analysis"].unique()) == ["plan", "plan, ignoring harm"]
    with pytest.raises(InputError, match="`y` is pending in 4 rows"):
        fit(study, OUTCOMES, cutoff=11.5, analysis="fixed")


def test_the_state_is_never_the_starting_one_unasked(tmp_path, monkeypatch, capsys):
    plan, _, traces = simulated(ADAPTIVE, 5)
    stages = next(trace.stages for trace in traces if len(trace.stages) == 4)
    first, second, third = (as_frame(plan, traced.seen)[["arm", "y"]] for traced in stages[:3])
    table = fit(ADAPTIVE, first, tmp_path / "1")
    shares = list(numbers(table, measures=["next allocation"]).values())
    assert shares == pytest.approx(stages[0].state_after["share"].ravel())
    values = table.attrs["analyses"]["plan"]["next_state"]
    (tmp_path / "state.yaml").write_text(json.dumps(values))
    expected = fit(ADAPTIVE, second, state=tmp_path / "1")
    for state in (table, values, json.dumps(values), tmp_path / "state.yaml"):
        pd.testing.assert_frame_equal(fit(ADAPTIVE, second, state=state), expected)
    for data, state, words in (
        (second, None, "the look at 20 may have changed the state"),
        (third, table, "the one at 40 came later"),
        (first, table, "this is the look at 20"),
        (second, {"open": [1, 1, 1]}, "lacks `share`"),
        (second, values | {"open": [1, 1]}, "has length 2"),
        (second, values | {"open": "all"}, "not made of numbers"),
        (second, values | {"shares": 1}, "did you mean `share`"),
        (second, "{open: [1", "not valid YAML"),
        (second, tmp_path, "cannot be read"),
        (second.assign(arm=second["arm"] + 1), table, "from 0 to 2"),
    ):
        with pytest.raises(InputError, match=words):
            fit(ADAPTIVE, data, state=state)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "plan.yaml").write_text(json.dumps(ADAPTIVE))
    second.to_csv("second.csv", index=False)
    cli.app(["fit", "plan.yaml", "second.csv", "--state", "1", "--out", "2"])
    printed = capsys.readouterr().out
    assert (
        "next allocation" in printed and "the look at 40 participants" in printed and "--state 2" in printed
    )


@pytest.mark.filterwarnings("ignore:these come after the cut-off")
def test_a_rule_that_reads_a_lost_value_gives_no_verdict_and_says_so():
    study = LAG | {"analyses": {"plan": {}}, "decisions": {}, "outputs": {}}
    study["looks"] = {"at": 24, "futility": "mean(y) < 0.1"}
    with pytest.warns(UserWarning, match="no verdict"):
        table = fit(study, OUTCOMES.assign(y=OUTCOMES["y"].mask(OUTCOMES.index == 0)), cutoff=11.5)
    assert np.isnan(numbers(table)["futility"])


@pytest.mark.filterwarnings("ignore:these come after the cut-off")
def test_a_python_estimator_sees_nothing_after_the_cut_off():
    def known(data):
        assert set(data.columns) == {"entry", "arm", "y"}
        return {"effect": {"estimate": data["y"].count() + len(data) / 100}}

    study = LAG | {"analyses": {"plan": {"python": known}}, "decisions": {}, "outputs": {}}
    study["looks"] = {"at": 18, "counting": "y", "futility": "estimate(effect) < 0"}
    table = fit(study, OUTCOMES.assign(gone=0, later=1), cutoff=10.5)
    assert numbers(table, measures=["estimate"]) == {"effect": 18.22}


@pytest.mark.filterwarnings("ignore:these come after the cut-off")
def test_equal_numbers_of_days_stay_tied_in_months():
    rng = np.random.default_rng(0)
    entry, days = rng.integers(60, size=80), rng.integers(1, 25, size=80)
    start = pd.Timestamp("2024-01-01")
    dated = pd.DataFrame({"arm": [0, 1] * 40, "died": 1, "entry": start + pd.to_timedelta(entry, "D")})
    dated["time"] = dated["entry"] + pd.to_timedelta(days, "D")
    by_hand = dated.assign(entry=entry, time=np.minimum(days, 60 - entry), died=days <= 60 - entry)
    cox = {
        "estimator": "maximum_likelihood",
        "model": {"effect": "normal(0, 10)", "time": "cox(effect*arm, event=died)"},
    }
    study = SURVIVAL | {
        "analyses": {"plan": cox},
        "end": {"at": int(by_hand["died"].sum()), "counting": "died"},
    }
    in_months = fit(study, dated, cutoff="2024-03-01")
    in_days = fit(study | {"timing": DAYS["timing"]}, by_hand, cutoff=60)
    assert numbers(in_months, measures=["se"]) == pytest.approx(numbers(in_days, measures=["se"]), rel=1e-9)
    assert numbers(in_months, measures=["estimate"]) == pytest.approx(numbers(in_days, measures=["estimate"]))


def test_pending_patients_count_in_a_prediction():
    """Of 12 enrolled, 4 are pending; each arm's 2 pending and 2 later outcomes are beta-binomial."""
    study = {
        "scenarios": {"n": 16},
        "generate": {"arm": "allocate(1, 1)", "y": "bernoulli(0.5)"},
        "timing": {"entry": "row", "delay": {"y": 4}},
        "estimands": {"effect": 0},
        "analyses": {"plan": {"model": BINARY}},
        "looks": {"at": 12, "futility": "predictive(success) < 0.1"},
        "decisions": {"success": "P(effect > 0) > 0.9"},
    }
    data = pd.DataFrame({"arm": [0, 1] * 6, "y": [0, 1, 0, 1, 1, 1, 0, 0] + [np.nan] * 4})
    expected = sum(
        stats.betabinom.pmf(control, 4, 2, 4) * stats.betabinom.pmf(treated, 4, 4, 2)
        for control in range(5)
        for treated in range(5)
        if stats.beta(4 + treated, 6 - treated).expect(stats.beta(2 + control, 8 - control).cdf) > 0.9
    )
    assert numbers(fit(study, data))["predictive(success)"] == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:.*(after the cut-off|before the planned end)")
@pytest.mark.parametrize(("event", "cutoff"), [(2.2049576082688294, 5.204957608268829), (2.3, 5.26)])
def test_those_who_entered_with_an_event_on_the_cutoff_are_at_risk_at_it(tmp_path, event, cutoff):
    """Of four at risk, two in each arm, one treated participant dies: O - E = 1/2 and V = 1/4, so |z| = 1."""
    study = {
        "timing": {"entry": "entry", "at_entry": ["arm"], "events": {"time": "died"}},
        "analyses": {"plan": {}},
        "decisions": {"one": "abs(abs(logrank(time, died, arm)) - 1) < 1e-9"},
    }
    data = pd.DataFrame({"entry": 3, "arm": [1, 1, 0, 0], "time": [event, 9, 9, 9], "died": 1})
    table = fit(study, data, tmp_path, cutoff=cutoff, report=False)
    assert table.query("quantity == 'one' and measure == 'value'")["value"].item() == 1


@pytest.mark.filterwarnings("ignore:.*(after the cut-off|before the planned end)")
@pytest.mark.parametrize("days", range(40, 52))
def test_whoever_is_censored_on_the_day_of_an_event_is_at_risk_at_it(tmp_path, days):
    """The same four, in months that are not short decimals, and with the one who died entering earlier."""
    study = {
        "timing": {"entry": "entry", "at_entry": ["arm"], "events": {"time": "died"}},
        "analyses": {"plan": {}},
        "decisions": {"one": "abs(abs(logrank(time, died, arm)) - 1) < 1e-9"},
    }
    months = np.array([[0, 17, 17, 17], [days, 99, 99, 99]]) / 30.4375
    data = pd.DataFrame({"entry": months[0], "arm": [1, 1, 0, 0], "time": months[1], "died": 1})
    table = fit(study, data, tmp_path, cutoff=(17 + days) / 30.4375, report=False)
    assert table.query("quantity == 'one' and measure == 'value'")["value"].item() == 1
