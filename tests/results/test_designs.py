"""Summaries, contrasts and verdicts of trials with a clock, a state, followers and non-binding rules."""

import numpy as np
import pytest
from scipy.stats import norm

import calibrant
from calibrant.study.errors import InputError

MODEL = {
    "baseline": "normal(0, 1000)",
    "effect": "normal(0, 1000)",
    "y": "normal(baseline + effect*arm, 1)",
}
FUTILITY = {"if": "P(effect > 0) < 0.5", "then": "abandon"}


def lagged(**changes):
    return {
        "seed": 3,
        "replicates": 400,
        "scenarios": {"n": 120, "tau": 0},
        "generate": {"entry": "accrue(10)", "arm": "allocate(1, 1)", "y": "normal(tau*arm, 1)"},
        "timing": {"entry": "entry", "delay": {"y": 2}},
        "estimands": {"effect": "tau"},
        "analyses": {"plan": {"model": MODEL}},
        "looks": [{"at": [40, 80], "counting": "y", "futility": FUTILITY}],
        "decisions": {"success": "P(effect > 0) > 0.9"},
        "outputs": {"per_arm": "count(arm == [0, 1])"},
    } | changes


def run(study, folder):
    return calibrant.run(study, folder, workers=1, report=False, progress=False)


def one(table, **levels):
    levels = {"subset": "all"} | levels
    (row,) = table[(table[list(levels)] == list(levels.values())).all(axis=1)].itertuples()
    return row


def test_a_size_at_a_look_is_judged_among_the_trials_that_had_it(tmp_path):
    require = [
        {"quantity": "sample_size@80", "measure": "mean", "at_most": 110},
        {"quantity": "duration@80", "measure": "mean", "at_least": 9, "at_most": 11},
        {"quantity": "duration", "measure": "q95", "at_most": 20},
        {"quantity": "per_arm[1]", "measure": "mean", "at_most": 60},
    ]
    verdicts = run(lagged(require=require), tmp_path).requirements
    assert list(verdicts["verdict"]) == ["holds"] * 4
    assert not verdicts["note"].fillna("").any()
    date = one(verdicts, quantity="duration@80")
    assert date.used < 0.6 * date.attempted  # half of the trials stop at the first look
    assert date.value == pytest.approx(80 / 10 + 2, abs=4 * date.mcse)


@pytest.mark.parametrize("quantity", ["end_not_reached", "sample_size@50", "per_arm[2]"])
def test_a_requirement_on_a_figure_that_the_design_lacks_is_refused(quantity):
    require = {"quantity": quantity, "measure": "mean", "at_most": 1}
    with pytest.raises(InputError, match="there is no quantity"):
        calibrant.check(lagged(require=require), workers=1, progress=False)


def test_a_duration_needs_a_clock():
    study = lagged(timing=None, looks=[], require={"quantity": "duration", "measure": "mean", "at_most": 9})
    with pytest.raises(InputError, match="there is no quantity `duration`"):
        calibrant.check(study, workers=1, progress=False)


@pytest.mark.parametrize("named", [{}, {"analysis": "plan"}])
def test_only_an_upper_limit_on_a_decision_binds_the_plan_that_ignores_a_rule(tmp_path, named):
    require = [
        {"quantity": "success", "measure": "rate", "at_least": 0.01, "at_most": 0.2} | named,
        {"quantity": "success", "measure": "rate", "at_least": 0.01} | named,
        {"quantity": "sample_size", "measure": "mean", "at_most": 100} | named,
        {"quantity": "futility", "measure": "rate", "at_most": 0.9} | named,
    ]
    looks = [{"at": [40, 80], "counting": "y", "futility": FUTILITY | {"binding": False}}]
    verdicts = run(lagged(looks=looks, require=require), tmp_path).requirements
    ignoring = one(verdicts, analysis="plan, ignoring futility")
    assert (ignoring.requirement, ignoring.at_most, len(verdicts)) == (1, 0.2, 5)
    assert np.isnan(ignoring.at_least)
    assert ignoring.value == pytest.approx(0.1, abs=4 * ignoring.mcse)
    assert set(verdicts["verdict"]) == {"holds"}


def test_so_does_one_on_a_stop_that_concludes(tmp_path):
    """With no decisions the stop is the trial's claim. Its error is 0.1 if futility is overruled."""
    looks = [
        {"at": 40, "futility": {"if": "P(effect > 0) < 0.95", "binding": False}},
        {"at": 120, "success": {"if": "P(effect > 0) > 0.9", "then": "conclude"}},
    ]
    require = {"quantity": "success", "measure": "rate", "at_most": 0.06}
    verdicts = run(lagged(timing=None, looks=looks, decisions={}, require=require, replicates=1000), tmp_path)
    ignoring = one(verdicts.requirements, analysis="plan, ignoring futility")
    assert ignoring.value == pytest.approx(0.1, abs=4 * ignoring.mcse)
    assert list(verdicts.requirements["verdict"]) == ["holds", "fails"]


def test_a_limit_at_a_look_binds_no_variant_of_a_follower(tmp_path):
    looks = [{"at": 40, "success": "P(effect > 0) > 0.99", "futility": FUTILITY | {"binding": False}}]
    analyses = {"plan": {"model": MODEL}, "naive": {"model": MODEL, "follows": "plan"}}
    require = {"quantity": "success@40", "measure": "rate", "at_most": 0.1}
    verdicts = run(lagged(looks=looks, analyses=analyses, require=require), tmp_path).requirements
    assert list(verdicts["analysis"]) == ["plan", "plan, ignoring futility"]


def test_designs_on_the_same_participants_are_contrasted_in_pairs(tmp_path):
    own_looks = [{"at": 40, "enough": {"if": "P(effect > 0) > 0.8", "then": "follow_up"}}]
    analyses = {
        "plan": {"model": MODEL},
        "fixed": {"model": MODEL, "looks": []},
        "naive": {"model": MODEL, "follows": "plan"},
        "other": {"model": MODEL, "looks": own_looks},
    }
    require = {"quantity": "futility", "measure": "rate", "at_least": 0.3, "analysis": "plan"}
    results = run(lagged(analyses=analyses, require=require), tmp_path)
    rows = {name: results.rows("n=120, tau=0", name) for name in ("plan", "fixed")}
    for quantity in ("sample_size", "duration", "per_arm[0]"):
        differences = rows["fixed"][quantity].to_numpy() - rows["plan"][quantity].to_numpy()
        contrast = one(results.contrasts, name="fixed - plan", quantity=quantity, measure="mean")
        assert contrast.value == pytest.approx(differences.mean())
        assert contrast.mcse == pytest.approx(differences.std(ddof=1) / np.sqrt(400), rel=0.01)

    # Forty outcomes and forty participants are different looks.
    assert not any("@" in label for label in results.contrasts.query("name == 'other - plan'")["quantity"])
    assert one(results.contrasts, name="naive - plan", quantity="duration@40", measure="mean").value == 0

    notes = results.summary.query("quantity == 'success' and subset == 'all'").set_index("analysis")["note"]
    assert list(notes.fillna("").str.startswith("not taken")) == [True, False, True, False]


def test_the_rate_of_a_stop_binds_no_follower(tmp_path):
    analyses = {"plan": {"model": MODEL}, "naive": {"model": MODEL, "follows": "plan"}}
    require = {"quantity": "futility@40", "measure": "rate", "at_least": 0.3}
    verdicts = run(lagged(analyses=analyses, require=require), tmp_path).requirements
    assert list(verdicts["analysis"]) == ["plan"]


def test_an_end_that_is_not_reached_can_be_limited(tmp_path):
    study = {
        "seed": 4,
        "scenarios": {"n": 20},
        "generate": {"entry": "row", "time": "exponential(1)", "died": "bernoulli(0.5)"},
        "timing": {"entry": "entry", "events": {"time": "died"}},
        "analyses": {"plan": {"decisions": {"many": "count() > 15"}}},
        "end": {"at": 10, "counting": "died"},
        "require": {"quantity": "end_not_reached", "measure": "rate", "at_most": 0.3},
    }
    verdict = one(run(study, tmp_path).requirements)
    assert verdict.value == pytest.approx(0.4119, abs=4 * verdict.mcse)  # P(binomial(20, 1/2) < 10)
    assert verdict.verdict == "fails"


def picking(**changes):
    """Two arms of 20, of which the better-looking gets all of the next 40."""
    return {
        "seed": 5,
        "replicates": 1000,
        "scenarios": {"n": 80, "means": [[0, 0.3]]},
        "state": {"open": [1, 1], "chosen": 0},
        "generate": {"arm": "allocate(open[0], open[1])", "y": "normal(means[arm], 1)"},
        "estimands": {"picked": "means[chosen]"},
        "analyses": {
            "plan": {
                "model": {"mu": "normal(0, 1000, size=2)", "y": "normal(mu[arm], 1)", "picked": "mu[chosen]"}
            }
        },
        "looks": [{"at": 40, "update": {"chosen": "argmax(estimate(mu))", "open": "[0, 1] == chosen"}}],
    } | changes


def test_a_truth_that_reads_the_state_is_averaged_and_has_no_limit(tmp_path):
    results = run(picking(), tmp_path)
    truth = one(results.summary, quantity="picked", measure="truth")
    assert truth.value == pytest.approx(0.3 * norm.cdf(0.3 / np.sqrt(2 / 20)), abs=4 * truth.mcse)
    assert "relative_bias" not in set(results.summary["measure"])
    assert [check.verdict for check in results.manifest.tables.preflight] == ["unavailable"]


def test_arm_sizes_and_selection_rates_need_no_outputs(tmp_path):
    require = [
        {"quantity": "state[chosen=1]", "measure": "rate", "at_least": 0.7},
        {"quantity": "arm_size[arm=0]", "measure": "mean", "at_most": 30},
    ]
    results = run(picking(require=require), tmp_path)
    right_pick = norm.cdf(0.3 / np.sqrt(2 / 20))
    for quantity, measure, expected in [
        ("state[chosen=1]", "rate", right_pick),
        ("state[open[0]]", "rate", 1 - right_pick),
        ("arm_size[arm=1]", "mean", 20 + 40 * right_pick),
    ]:
        figure = one(results.summary, quantity=quantity, measure=measure)
        assert figure.value == pytest.approx(expected, abs=4 * figure.mcse)
    assert list(results.requirements["verdict"]) == ["holds", "holds"]


def test_a_few_early_stops_do_not_make_the_mean_duration_unreliable(tmp_path):
    looks = [{"at": [10, 100], "counting": "y", "futility": "mean(y) < [-0.9, -0.23][look]"}]
    study = lagged(looks=looks, replicates=1000, scenarios={"n": 400, "tau": 0, "copy": [1, 2, 3, 4, 5, 6]})
    durations = run(study, tmp_path).summary.query("quantity == 'duration' and measure == 'mean'")
    assert not durations["note"].any()


def test_a_duration_that_waits_for_a_heavy_tailed_time_is_unreliable(tmp_path):
    study = {
        "seed": 4,
        "scenarios": {"n": 10},
        "generate": {"entry": "row", "u": "uniform(0, 1)", "time": "1/u^2", "died": "time > 0"},
        "timing": {"entry": "entry", "events": {"time": "died"}},
        "analyses": {"plan": {"decisions": {"all_died": "count(died) == 10"}}},
    }
    assert "heavy tail" in one(run(study, tmp_path).summary, quantity="duration", measure="mean").note
