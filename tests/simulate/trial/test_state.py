"""What reads a trial's state and when, what a bad state does, and what must not depend on it."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import calibrant
from calibrant import InputError
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.planning import make_plans
from calibrant.simulate.trial.futures import Ladder
from calibrant.simulate.trial.rows import analyse
from calibrant.simulate.trial.runs import run_trials

BETA = {"p": "beta(1, 1, size=2)", "y": "bernoulli(p[arm])"}
STUDY = {
    "seed": 1,
    "replicates": 40,
    "scenarios": {"n": 40, "rates": [[0.3, 0.5]]},
    "state": {"ratio": [1, 1], "level": 0},
    "generate": {"u": "uniform(0, 1)", "arm": "allocate(ratio[0], ratio[1])", "y": "bernoulli(rates[arm])"},
    "estimands": {"p": "rates"},
    "analyses": {"plan": {"model": BETA}},
    "outputs": {"per_arm": "count(arm == [0, 1])"},
}
TO_THE_LEADER = {"ratio": "1 + 2*(argmax(estimate(p)) == [0, 1])"}


def study(update, at=20, stops=None, **sections):
    """`STUDY` with one entry of looks. A section that both have is merged."""
    merged = copy.deepcopy(STUDY) | {"looks": [{"at": at, "update": update, **(stops or {})}]}
    for name, section in sections.items():
        merged[name] = merged[name] | section if isinstance(merged.get(name), dict) else section
    return merged


def rows_of(study, count=40, analysis="plan"):
    (plan,) = make_plans(study)[1]
    return analyse(plan, plan.analyses, first_replicates(plan, count))[analysis]


def participants_of(study, count=40):
    """The columns as they were drawn under the starting state, and as each trial ended with them."""
    (plan,) = make_plans(study)[1]
    trials = first_replicates(plan, count)
    ended = run_trials(plan, plan.analyses["plan"], trials).recruitment.last_seen()
    return [
        {
            name: np.broadcast_to(batch.values[name][..., 0], (count, batch.n))
            for name in plan.resolved.columns
        }
        for batch in (trials, ended)
    ]


def stored(results):
    return pd.read_parquet(results.folder / "replicates").sort_values("replicate", ignore_index=True)


def test_those_seen_never_change_and_later_ones_keep_their_random_numbers():
    lines = {"z": "normal(10*arm + level, 2)"}
    before, after = participants_of(study({"ratio": "[0, 1]", "level": "5"}, generate=lines))
    for name in ("arm", "y", "z"):
        assert (after[name][:, :20] == before[name][:, :20]).all()
    assert (after["arm"][:, 20:] == 1).all()
    noise = before["z"] - 10 * before["arm"]
    assert after["z"][:, 20:] == pytest.approx(15 + noise[:, 20:])
    assert (after["y"] >= before["y"]).all()  # the same uniform, at a rate that is no lower


def test_a_new_ratio_starts_a_new_block():
    _, after = participants_of(study({"ratio": "[1, 3]"}, at=11, scenarios={"n": 39}), count=2000)
    blocks = after["arm"][:, 11:].reshape(2000, 7, 4)
    assert (blocks.sum(-1) == 3).all()
    assert stats.chisquare((blocks == 0).sum((0, 1))).pvalue > 0.001


def test_a_stated_block_is_filled_within_each_stratum():
    lines = {"u": "bernoulli(0.4)", "arm": "allocate(ratio[0], ratio[1], block=6, strata=u)"}
    _, after = participants_of(study({"ratio": "[1, 2]"}, at=7, generate=lines))
    for strata, arms in zip(after["u"][:, 7:], after["arm"][:, 7:], strict=True):
        for stratum in (0, 1):
            within = arms[strata == stratum]
            assert (within[: len(within) // 6 * 6].reshape(-1, 6).sum(1) == 4).all()


@pytest.mark.parametrize(
    "timing", [{"entry": "entry", "at_entry": ["u", "y"]}, None], ids=["clock", "no clock"]
)
def test_a_new_rate_of_accrual_shortens_only_the_later_gaps(timing):
    changes = {"generate": {"entry": "accrue(2 + level)"}} | ({"timing": timing} if timing else {})
    before, after = participants_of(study({"level": "6"}, **changes))
    speed = np.where(np.arange(1, 40) < 20, 1, 4)
    assert np.diff(after["entry"]) == pytest.approx(np.diff(before["entry"]) / speed)


def test_accrual_changes_at_the_date_of_a_look():
    changes = {
        "scenarios": {"n": 120},
        "generate": {"entry": "accrue(2 + level)"},
        "timing": {"entry": "entry", "delay": {"y": 1}},
        "end": {"at": 10, "counting": "clock"},
    }
    sizes = rows_of(study({"level": "6"}, 5, {"counting": "clock"}, **changes), 2000)["sample_size"]
    assert sizes.mean() == pytest.approx(50, abs=4 * (50 / 2000) ** 0.5)  # Poisson, with mean 2*5 + 8*5
    assert sizes.var() == pytest.approx(50, rel=0.15)


def test_blanks_follow_the_state_that_each_participant_entered_under():
    fixed = {"arm": "allocate(1, 1)"}
    analyses = {"plan": {"model": BETA, "rows": "not missing(y)"}}
    rows = rows_of(study({"level": "1"}, generate=fixed, missing={"y": "u < level"}, analyses=analyses))
    assert (rows["per_arm[0]"] + rows["per_arm[1]"] == 20).all()


def test_a_delay_that_is_a_column_follows_the_state():
    changes = {
        "generate": {"entry": "row", "wait": "1 + level"},
        "timing": {"entry": "entry", "delay": {"y": "wait"}},
    }
    assert (rows_of(study({"level": "100"}, **changes))["duration"] == 39 + 101).all()


@pytest.mark.parametrize("engine", ["conjugate", "importance", "nuts"])
def test_priors_read_the_earlier_state_and_derived_lines_the_updated_one(engine):
    model = {"mu": "normal(level, 0.01)", "u": "normal(mu, 1000)", "shifted": "mu + level"}
    changes = {
        "state": {"seen": 0},
        "estimands": {"mu": 0, "shifted": "level"},
        "analyses": {"plan": {"model": model, "engine": engine}},
        "outputs": {"noted": "seen"},
    }
    stop = {"done": {"if": "look == 1", "then": "conclude"}}
    changed = study({"level": "level + 5", "seen": "estimate(shifted)"}, [10, 20], stop, **changes)
    del changed["estimands"]["p"]
    rows = rows_of(changed, 2)
    assert rows["mu.estimate"] == pytest.approx(5, abs=0.01)
    assert rows["shifted.estimate"] == pytest.approx(15, abs=0.01)
    assert rows["noted"] == pytest.approx(15, abs=0.01)
    assert rows["shifted.truth"] == pytest.approx(10)


def test_the_rows_of_a_fit_read_the_earlier_state():
    analyses = {"plan": {"model": BETA | {"picked": "p[level]"}, "rows": "arm >= level"}}
    stop = {"done": {"if": "level == 1", "then": "conclude"}}
    rows = rows_of(study({"level": "1"}, stops=stop, analyses=analyses, estimands={"picked": "rates[level]"}))
    unchanged = rows_of(study({"level": "1"}, stops=stop))
    assert rows["p[0].estimate"] == pytest.approx(unchanged["p[0].estimate"])
    assert rows["picked.estimate"] == pytest.approx(unchanged["p[1].estimate"])


def test_an_arm_outside_among_has_no_chance_though_it_ties():
    analyses = {"plan": {"model": BETA | {"tied": "p[[0, 0, 1]]"}}}
    outputs = {"best": "P(tied == largest(tied, among=[0, 1, 1]))"}
    rows = rows_of(study({"level": "1"}, analyses=analyses, outputs=outputs), 4)
    assert not rows["best[0]"].any()
    assert rows["best[1]"] + rows["best[2]"] == pytest.approx(1)


def test_a_python_estimator_drives_the_same_course(tmp_path, quick_run):
    (tmp_path / "rates.py").write_text(
        "def rates(data):\n"
        "    y = data.groupby('arm').y\n"
        "    return {'p': {'estimate': ((y.sum() + 1) / (y.count() + 2)).to_numpy(), 'se': [0.1, 0.1]}}\n"
    )
    analyses = {"own": {"python": f"{tmp_path / 'rates.py'}:rates"}}
    rows = stored(quick_run(study(TO_THE_LEADER, [10, 20, 30], analyses=analyses), replicates=12))
    plan, own = (rows[rows.analysis == name] for name in ("plan", "own"))
    assert plan["per_arm[0]"].nunique() > 1
    for column in ("per_arm[0]", "p[1].estimate"):
        assert own[column].to_numpy() == pytest.approx(plan[column].to_numpy())


@pytest.mark.parametrize("random_numbers", ["independent", "common"])
def test_an_update_that_changes_nothing_gives_the_fixed_design(random_numbers):
    lines = {"z": "normal(arm + level, 1)", "t": "exponential(1 + arm)"}
    shared = {"generate": lines, "outputs": {"summed": "sum(z + t)"}, "random_numbers": random_numbers}
    adaptive = study({"ratio": "ratio", "level": "0*count(y)"}, [9, 21], **shared)
    fixed = copy.deepcopy(adaptive) | {"state": {}, "looks": []}
    fixed["generate"] |= {"arm": "allocate(1, 1)", "z": "normal(arm, 1)"}
    adaptive_rows = rows_of(adaptive)
    for column, expected in rows_of(fixed).items():
        if column.startswith(("p[", "per_arm", "summed", "sample_size")):
            assert adaptive_rows[column] == pytest.approx(expected), column


def test_no_trial_depends_on_the_others_in_its_batch():
    update = TO_THE_LEADER | {"level": "P(p == largest(p))[0]"}
    changes = {"generate": {"entry": "accrue(1 + level)"}, "timing": {"entry": "entry", "delay": {"y": 3}}}
    (plan,) = make_plans(study(update, [8, 15, 23], {"counting": "y"}, **changes))[1]
    trials = first_replicates(plan, 12)
    together = analyse(plan, ["plan"], trials)["plan"]
    for position in range(12):
        alone = analyse(plan, ["plan"], trials.take([position]))["plan"]
        for column in ("per_arm[0]", "duration", "p[0].estimate"):
            assert alone[column][0] == pytest.approx(together[column][position], rel=1e-10)


def test_workers_and_resuming_change_nothing_and_a_new_rule_reuses_nothing(tmp_path, quick_run):
    adaptive, quiet = study(TO_THE_LEADER, [10, 20, 30]), {"workers": 1, "report": False, "progress": False}
    whole = stored(quick_run(adaptive))
    pd.testing.assert_frame_equal(stored(quick_run(adaptive, workers=2)), whole)
    calibrant.run(adaptive, tmp_path / "out", replicates=17, **quiet)
    pd.testing.assert_frame_equal(stored(calibrant.run(adaptive, tmp_path / "out", **quiet)), whole)

    other_rule = study({"ratio": "1 + (argmax(estimate(p)) == [0, 1])"}, [10, 20, 30])
    other_start = study(TO_THE_LEADER, [10, 20, 30], state={"ratio": [4, 1]})
    for changed in (other_rule, other_start):
        fresh = quick_run(changed).summary
        try:
            again = calibrant.run(changed, tmp_path / "out", **quiet).summary
        except InputError as refusal:
            assert "state" in str(refusal)
        else:
            pd.testing.assert_frame_equal(again, fresh)


@pytest.mark.parametrize(
    ("update", "reason"),
    [
        ("ratio*(count(y) > 7)", "nobody else can be drawn when `ratio` is 0, 0"),
        ("where(count(y) > 7, ratio, [-1, 2])", "nobody else can be drawn when `ratio` is -1, 2"),
        ("2*shares(ratio*(count(y) > 7))", "`ratio` has no value"),
        ("2*shares(ratio - [2, 0]*(count(y) <= 7))", "`ratio` has no value"),
    ],
)
def test_bad_weights_fail_only_their_own_trials(quick_run, update, reason):
    responses = participants_of(study({"level": "1"}))[0]["y"][:, :20].sum(1)
    rows = stored(quick_run(study({"ratio": update}, preflight="warn")))
    assert (rows.failed == (responses <= 7)).all()
    assert rows.failed.any()
    assert all(reason in " ".join(map(str, row)) for row in rows[rows.failed == 1].itertuples())


def test_a_trial_may_drop_every_arm_if_it_enrols_nobody_else():
    stopped = rows_of(study({"ratio": "[0, 0]"}, stops={"futility": "not any(ratio)"}))
    assert (stopped["sample_size"] == 20).all()
    assert not stopped["failed"].any()
    assert not rows_of(study({"ratio": "[0, 0]"}, at=40))["failed"].any()


CLOCK = {"entry": "entry", "delay": {"y": 1}}


@pytest.mark.parametrize(
    ("update", "changes", "message"),
    [
        ({"other": "1"}, {}, "`other` is not part of the `state`"),
        ({"ratio": "[1, 1, 1]"}, {}, "has length 3, but `ratio` has 2"),
        ({"ratio": "rates > 0.4"}, {}, "this reads `rates`"),
        ({"level": "1"}, {"state": {"level": "rates[0]"}}, "this reads `rates`"),
        ({"level": "1"}, {"state": {"ratio": [0, 0]}}, "the allocation ratio is not valid"),
        ({"level": "1"}, {"state": {"ratio": "shares([1, -1])"}}, "does not start as a number"),
        ({"level": "1"}, {"state": {"p": 1}}, "`p` is also a line of a model"),
        ({"level": "ratio[count()]"}, {}, "update.level: index 20 is outside"),
        ({"level": "1"}, {"estimands": {"p": "mean(y)*[1, 1]"}}, "the truth reads `y`"),
        (
            {"level": "1"},
            {"generate": {"z": "sqrt(40 - row - 9*level)"}},
            "not a number under an updated state",
        ),
        ({"level": "9"}, {"generate": {"entry": "row/(1 + level)"}, "timing": CLOCK}, "out of order"),
        (
            {"level": "1"},
            {"generate": {"entry": "row"}, "timing": CLOCK | {"delay": {"y": "1 + level"}}},
            "the delay reads `level`",
        ),
    ],
)
def test_refusals(update, changes, message):
    with pytest.raises(InputError, match=message):
        rows_of(study(update, **changes), 2)


ENRICHMENT = {
    "seed": 1,
    "replicates": 6,
    "scenarios": {"n": 80},
    "state": {"enriched": 0},
    "generate": {
        "positive": "bernoulli(where(enriched, 1, 0.5))",
        "arm": "allocate(1, 1)",
        "y": "normal(0.5*positive*arm, 1)",
    },
    "estimands": {"effect": "where(enriched, 0.5, 0.25)"},
    "analyses": {
        "plan": {
            "rows": "positive or not enriched",
            "model": {
                "base": "normal(0, 1000)",
                "effect": "normal(0, 1000)",
                "y": "normal(base + effect*arm, 1)",
            },
        }
    },
    "looks": {"at": 40, "update": {"enriched": 1}, "futility": "estimate(effect) < 100"},
    "decisions": {"success": "P(effect > 0) > 0.975"},
    "outputs": {"analysed": "count()", "difference": "mean(y, among=arm == 1) - mean(y, among=arm == 0)"},
}
# The effect is 0.8 among the positive and -0.6 among the others.
AT_THE_LOOK = pd.DataFrame({"positive": [1, 1, 0, 0] * 10, "arm": [0, 1] * 20, "y": [0, 0.8, 0, -0.6] * 10})


def test_the_fit_and_the_summaries_at_a_look_that_changes_rows_are_of_the_same_people(tmp_path):
    results = calibrant.run(ENRICHMENT, tmp_path, workers=1, report=False, progress=False)
    rows = rows_of(ENRICHMENT, 6)
    assert (rows["analysed"] == 40).all()
    np.testing.assert_allclose(rows["difference"], rows["effect.estimate"], atol=1e-5)
    replayed = calibrant.replay(results, replicate=0)
    assert len(replayed.data) == 40
    drawn = replayed.fit["posterior"]["effect"]
    assert float(drawn.mean()) == pytest.approx(rows["effect.estimate"][0], abs=0.05)


def test_fit_counts_those_whom_such_a_look_analysed():
    figures = calibrant.fit(ENRICHMENT, AT_THE_LOOK).set_index(["quantity", "measure"])["value"]
    assert figures["rows_analysed", "value"] == figures["analysed", "value"] == 40
    assert figures["difference", "value"] == pytest.approx(0.1)


@pytest.mark.parametrize("through", ["rows", "weight"])
def test_a_sampled_prediction_drops_those_whom_the_new_state_leaves_out(monkeypatch, through):
    """The final estimate is (20*0.8 + 40*d)/60, where d is normal about the look's estimate of 0.1."""
    monkeypatch.setattr("calibrant.simulate.trial.futures.COSTLY", Ladder(16, 96))
    stated = copy.deepcopy(ENRICHMENT) | {"decisions": {"success": "P(effect > 0.25) > 0.5"}}
    stated["looks"]["futility"] = "predictive(success) < 0.001"
    stated["generate"]["positive"] = "where(enriched, 1, row % 4 < 2)"
    analysis = stated["analyses"]["plan"]
    analysis["model"]["effect"] = "student_t(7, 0, 50)"
    if through == "weight":
        analysis["model"]["y"] = f"normal(base + effect*arm, 1, weight={analysis.pop('rows')})"
    figures = calibrant.fit(stated, AT_THE_LOOK).set_index(["quantity", "measure"])["value"]
    predicted = figures["predictive(success)"]
    exact = stats.norm.sf((0.25 * 60 - 20 * 0.8) / 40, 0.1, np.sqrt(4 / 40 + 4 / 40))
    assert abs(predicted["probability"] - exact) < 3 * predicted["mcse"] < 0.2
