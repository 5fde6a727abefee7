"""What a look sees under a clock, against a participant-by-participant walk through each trial."""

import numpy as np
import pytest
from scipy import stats

from calibrant import InputError
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.planning import make_plans
from calibrant.simulate.trial.rows import analyse
from calibrant.simulate.trial.runs import run_trials
from calibrant.study.load import load

STUDY = {
    "seed": 5,
    "scenarios": {"n": 40},
    "generate": {
        "entry": "accrue([2, 6], cuts=[3])",
        "age": "normal(0, 1)",
        "arm": "allocate(1, 1)",
        "y": "bernoulli(0.4)",
        "death": "exponential(0.2)",
        "lost": "exponential(0.05)",
        "time": "minimum(death, lost)",
        "died": "death <= lost",
    },
    "timing": {
        "entry": "entry",
        "at_entry": "age",
        "delay": {"y": 2},
        "events": {"time": "died"},
        "at_most": 6,
    },
    "analyses": {"a": {}},
    "outputs": {
        "known": "count(not pending(y))",
        "responders": "sum(y)",
        "deaths": "count(died)",
        "exposure": "sum(time)",
        "at_risk": "count(pending(time))",
    },
}
BETA = {"p": "beta(1, 1)", "y": "bernoulli(p)"}


def simulated(changes, count=60):
    (plan,) = make_plans(STUDY | changes)[1]
    trials = first_replicates(plan, count)
    columns = {
        name: np.broadcast_to(trials.values[name][..., 0], (count, 40)) for name in plan.resolved.columns
    }
    return analyse(plan, plan.analyses, trials), [
        {name: x[i] for name, x in columns.items()} for i in range(count)
    ]


def seen_at(trial, now, most=40):
    totals = dict.fromkeys(["sample_size", *STUDY["outputs"]], 0)
    for row in (row for row in range(most) if trial["entry"][row] <= now):
        followed = now - trial["entry"][row] + 1e-9
        totals["sample_size"] += 1
        totals["known"] += followed >= 2
        totals["responders"] += trial["y"][row] if followed >= 2 else 0
        totals["deaths"] += trial["died"][row] and trial["time"][row] <= min(followed, 6)
        totals["exposure"] += min(trial["time"][row], followed, 6)
        totals["at_risk"] += followed < min(trial["time"][row], 6)
    return totals | {"duration": now}


def deaths(trial, most=40):
    return sorted(
        (trial["entry"] + trial["time"])[:most][((trial["died"] == 1) & (trial["time"] <= 6))[:most]]
    )


def completion(trial, most=40):
    return (trial["entry"] + np.maximum(2, np.minimum(trial["time"], 6)))[:most].max()


def assert_row(rows, position, expected):
    assert {name: rows[name][position] for name in expected} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("look", "when"),
    [
        ({"at": 25}, lambda trial: trial["entry"][24]),
        ({"at": 9, "counting": "age > -1"}, lambda trial: trial["entry"][trial["age"] > -1][8]),
        ({"at": 15, "counting": "y"}, lambda trial: trial["entry"][14] + 2),
        ({"at": 8, "counting": "died"}, lambda trial: deaths(trial)[7]),
        ({"at": 5.5, "counting": "clock"}, lambda trial: 5.5),
    ],
)
def test_a_look_sees_what_is_known_on_its_day(look, when):
    rows, trials = simulated({"looks": look | {"futility": "count() >= 0"}})
    for position, trial in enumerate(trials):
        assert_row(rows["a"], position, seen_at(trial, when(trial)))
    assert (rows["a"][f"futility@{look['at']}"] == 1).all()


def test_the_first_end_applies_and_one_that_is_never_reached_is_counted():
    rows, trials = simulated({"end": [{"at": 25, "counting": "died"}, {"at": 36}]})
    for position, trial in enumerate(trials):
        is_reached = len(deaths(trial, 36)) >= 25
        assert_row(
            rows["a"],
            position,
            seen_at(trial, deaths(trial, 36)[24] if is_reached else completion(trial, 36), 36),
        )
        assert rows["a"]["end_not_reached"][position] == (not is_reached)
    rows, trials = simulated({"end": [{"at": 26, "counting": "died"}]})
    short = [len(deaths(trial)) < 26 for trial in trials]
    assert rows["a"]["end_not_reached"].tolist() == short and 0 < sum(short) < 60


def test_a_look_after_the_end_is_skipped():
    looks = {"at": 12, "counting": "died", "futility": "count() >= 0"}
    rows, trials = simulated({"looks": looks, "end": {"at": 8, "counting": "clock"}})
    in_time = [deaths(trial)[11] <= 8 for trial in trials]
    assert rows["a"]["futility"].tolist() == in_time and 0 < sum(in_time) < 60
    assert rows["a"]["duration"] == pytest.approx([min(deaths(trial)[11], 8) for trial in trials])


def test_follow_up_closes_enrolment_and_decides_at_the_end():
    looks = {"at": [20, 30], "enough": {"if": "count(died) >= 5", "then": "follow_up"}}
    rows, trials = simulated({"looks": looks, "decisions": {"many": "count(died) >= 14"}})
    for position, trial in enumerate(trials):
        most = next((at for at in (20, 30) if seen_at(trial, trial["entry"][at - 1])["deaths"] >= 5), 40)
        expected = seen_at(trial, completion(trial, most), most)
        assert_row(
            rows["a"], position, expected | {"enough": int(most < 40), "many": int(expected["deaths"] >= 14)}
        )


@pytest.mark.parametrize("derived", [{}, {"shifted": "p + mean(age)"}], ids=["by mask", "by likelihood"])
def test_a_likelihood_passes_over_pending_values(derived):
    changes = {"estimands": {"p": 0.4}, "analyses": {"a": {"model": BETA | derived}}}
    rows = simulated(changes | {"looks": {"at": 25, "futility": "count() >= 0"}})[0]["a"]
    assert rows["p.estimate"] == pytest.approx((1 + rows["responders"]) / (2 + rows["known"]))


def test_a_follower_is_fitted_where_its_leader_ends_and_a_non_binding_rule_is_also_ignored():
    looks = {"at": 25, "futility": {"if": "mean(y) < 0.4", "binding": False}}
    analyses = {"a": {}, "b": {"follows": "a", "model": BETA}}
    rows, _ = simulated({"estimands": {"p": 0.4}, "analyses": analyses, "looks": looks})
    assert (
        list(rows) == ["a", "a, ignoring futility", "b", "b, ignoring futility"]
        and 0 < rows["a"]["futility"].sum() < 60
    )
    assert rows["b"]["p.estimate"] == pytest.approx((1 + rows["a"]["responders"]) / (2 + rows["a"]["known"]))
    assert (rows["a, ignoring futility"]["sample_size"] == 40).all() and "futility" not in rows["b"]
    study = load(STUDY | {"analyses": analyses, "looks": looks})
    assert list(study.as_data()["analyses"]) == ["a", "b"] and list(load(study.as_data()).analyses) == list(
        rows
    )


def test_accrual_is_a_poisson_process_with_the_stated_rates():
    entries = np.array([trial["entry"] for trial in simulated({}, 3000)[1]])
    for time, mean in ((3, 6), (5, 18)):
        counts = (entries <= time).sum(1)
        assert abs(counts.mean() - mean) < 4 * np.sqrt(mean / 3000)
        assert abs((counts <= mean).mean() - stats.poisson.cdf(mean, mean)) < 4 * np.sqrt(0.25 / 3000)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"outputs": {"peek": "mean(death)"}}, "when `death` is known"),
        (
            {"timing": {"entry": "entry", "events": {"time": "died"}}, "outputs": {"r": "sum(y)"}},
            "when `y` is known",
        ),
        ({"looks": {"at": 20, "futility": "sum(y)/count() < 0.2"}}, "cover different people"),
        ({"timing": STUDY["timing"] | {"entry": "age"}, "outputs": {"all": "count()"}}, "not in order"),
        ({"timing": STUDY["timing"] | {"delay": {"y": "time"}}}, "not known at entry"),
        (
            {"looks": [{"at": 9, "futility": "0 > 1"}, {"at": 12, "counting": "y", "futility": "0 > 1"}]},
            "different things",
        ),
        (
            {"looks": {"at": 9, "go": {"if": "1 > 0", "then": "follow_up"}}, "decisions": {"go": "1 > 0"}},
            "follow-up",
        ),
    ],
)
def test_what_a_clock_refuses(changes, words):
    with pytest.raises(InputError, match=words):
        simulated(changes, 2)


def rows_of(study, count=200):
    (plan,) = make_plans({"seed": 3} | study)[1]
    return analyse(plan, plan.analyses, first_replicates(plan, count))


def test_a_column_computed_from_an_event_time_cannot_be_read_while_some_are_at_risk():
    study = STUDY | {"generate": STUDY["generate"] | {"years": "time/12"}, "outputs": {"mean": "mean(years)"}}
    make_plans(study)
    with pytest.raises(InputError, match="does not say when `years` is known"):
        make_plans(study | {"end": {"at": 10, "counting": "died"}})


def test_enrolment_that_has_closed_does_not_open_again_in_the_past():
    changes = {
        "state": {"size": 10},
        "looks": [{"at": 10, "counting": "y", "update": {"size": 30}}],
        "end": {"at": "size"},
    }
    with pytest.raises(InputError, match="enrolment cannot open again"):
        rows_of(STUDY | changes)


def test_a_change_of_pace_does_not_bring_back_those_who_found_enrolment_closed():
    study = STUDY | {
        "generate": STUDY["generate"] | {"entry": "accrue(pace)"},
        "state": {"size": 10, "pace": 5},
        "looks": [{"at": 10, "counting": "y", "update": {"pace": 10}}],
        "end": {"at": "size"},
    }
    assert all((rows["sample_size"] == 10).all() for rows in rows_of(study).values())
    study["looks"][0]["update"]["size"] = 30
    with pytest.raises(InputError, match="enrolment cannot open again"):
        rows_of(study)


def test_a_stop_for_follow_up_does_not_wait_for_a_cap_by_the_clock():
    rows = rows_of(
        {
            "scenarios": {"n": 100},
            "generate": {"entry": "row/10", "y": "normal(0, 1)"},
            "timing": {"entry": "entry", "delay": {"y": 3}},
            "looks": [{"at": 50, "enough": {"if": "count() > 0", "then": "follow_up"}}],
            "end": [{"at": 100}, {"at": 40, "counting": "clock"}],
            "analyses": {"a": {}},
            "decisions": {"ok": "mean(y) > 0"},
        }
    )
    assert rows["a"]["duration"] == pytest.approx(np.full(200, 4.9 + 3))


def test_a_follower_reads_the_state_as_its_leader_did_at_the_look_that_stopped_the_trial():
    analysis = {"rows": "keep[arm]", "model": {"m": "normal(0, 100)", "y": "normal(m, 1)"}}
    rows = rows_of(
        {
            "scenarios": {"n": 200},
            "state": {"keep": [1, 1]},
            "generate": {"arm": "allocate(1, 1)", "y": "normal(arm, 1)"},
            "estimands": {"m": {"truth": 0.5}},
            "looks": [
                {"at": 100, "update": {"keep": [0, 1]}, "done": {"if": "count() > 0", "then": "conclude"}}
            ],
            "analyses": {"a": analysis, "b": analysis | {"follows": "a"}},
        }
    )
    estimate = next(name for name in rows["a"] if "estimate" in name)
    assert rows["b"][estimate] == pytest.approx(rows["a"][estimate])
    assert np.mean(rows["b"][estimate]) == pytest.approx(0.5, abs=4 * 0.1 / np.sqrt(200))


@pytest.mark.parametrize("covariates", [2, 3])
@pytest.mark.parametrize("mean", ["total(b*x)", "total(b*x) + 0*b[arm]"])
def test_a_pending_visit_leaves_the_covariates_of_the_other_visits_whole(covariates, mean):
    model = {"b": f"normal(0, 1, size={covariates})", "first": "b[0]", "y": f"normal({mean}, 1)"}
    study = {
        "seed": 3,
        "scenarios": {"n": 30},
        "generate": {
            "entry": "row",
            "arm": "allocate(1, 1)",
            "x": f"normal(0, 1, size={covariates})",
            "y": "normal(total(x), 1, size=2)",
        },
        "timing": {"entry": "entry", "at_entry": "x", "delay": {"y": "[0, 10]"}},
        "end": {"at": 19.5, "counting": "clock"},
        "estimands": {"first": {"truth": 1}},
        "analyses": {"a": {"model": model}},
    }
    (plan,) = make_plans(study)[1]
    trials = first_replicates(plan, 3)
    estimates = analyse(plan, plan.analyses, trials)["a"]["first.estimate"]
    for estimate, x, y in zip(estimates, trials.values["x"], trials.values["y"], strict=True):
        design, outcome = np.vstack([x[:20], x[:10]]), np.concatenate([y[:20, 0], y[:10, 1]])
        posterior_mean = np.linalg.solve(design.T @ design + np.eye(covariates), design.T @ outcome)
        assert estimate == pytest.approx(posterior_mean[0])


def test_each_visit_of_a_listed_mean_waits_for_its_own_covariate():
    study = {
        "seed": 3,
        "scenarios": {"n": 30},
        "generate": {"entry": "row", "u": "normal(0, 1)", "v": "normal(0, 1)", "y": "normal([u, v], 1)"},
        "timing": {"entry": "entry", "at_entry": "u", "delay": {"y": "[0, 10]", "v": 10}},
        "end": {"at": 19.5, "counting": "clock"},
        "estimands": {"b": {"truth": 1}},
        "analyses": {"a": {"model": {"b": "normal(0, 1)", "y": "normal([b*u, b*v], 1)"}}},
    }
    (plan,) = make_plans(study)[1]
    trials = first_replicates(plan, 3)
    u, v, y = (trials.values[name] for name in "uvy")
    x, outcome = np.hstack([u[:, :20, 0], v[:, :10, 0]]), np.hstack([y[:, :20, 0], y[:, :10, 1]])
    estimates = analyse(plan, plan.analyses, trials)["a"]["b.estimate"]
    assert estimates == pytest.approx((x * outcome).sum(1) / (1 + (x**2).sum(1)))


def test_those_who_entered_together_are_at_risk_at_the_event_that_ends_the_trial():
    study = {
        "scenarios": {"n": 20},
        "generate": {"entry": "7.3 + 0*row", "time": "exponential(1)", "died": "time > 0"},
        "timing": {"entry": "entry", "events": {"time": "died"}},
        "end": {"at": 5, "counting": "died"},
        "analyses": {"a": {}},
    }
    (plan,) = make_plans(study | {"seed": 3, "outputs": {"deaths": "count(died)"}})[1]
    seen = run_trials(plan, plan.analyses["a"], first_replicates(plan, 200)).recruitment.last_seen()
    time, died = seen.values["time"][..., 0], seen.values["died"][..., 0] == 1
    assert (np.where(died, np.inf, time).min(1) >= np.where(died, time, 0).max(1)).all()


@pytest.mark.parametrize(("planned", "size"), [("count() + 10", None), ("maximum(count(), 30)", 30)])
def test_the_number_analysed_does_not_pass_for_the_number_enrolled(planned, size):
    study = {
        "state": {"planned": 40},
        "analyses": {"a": {"rows": "age > 0"}},
        "looks": {"at": 20, "update": {"planned": planned}},
        "end": {"at": "planned"},
    }
    if size is None:
        with pytest.raises(InputError, match="the `end` counts all who enrol"):
            simulated(study)
        study, size = study | {"analyses": {"a": {}}}, 30
    assert (simulated(study)[0]["a"]["sample_size"] == size).all()
