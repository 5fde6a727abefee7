"""The pre-flight checks and the stored rows of designs with a clock or a state."""

import copy

import numpy as np
import pandas as pd
import pytest

import calibrant
from calibrant.simulate.data.generate import as_observed, first_replicates
from calibrant.simulate.planning import make_plans
from calibrant.simulate.preflight import audit
from calibrant.simulate.preflight.limit import large_sample_limit
from calibrant.simulate.running.execute import smallest_job
from calibrant.study.errors import InputError

MODEL = {"p": "beta(1, 1, size=2)", "y": "bernoulli(p[arm])"}
ADAPTIVE = {
    "seed": 6,
    "replicates": 60,
    "scenarios": {"n": 60, "rates": [[0.2, 0.6]]},
    "state": {"share": [0.5, 0.5]},
    "generate": {"entry": "row", "arm": "categorical(share)", "y": "bernoulli(rates[arm])"},
    "timing": {"entry": "entry", "delay": {"y": 5}},
    "estimands": {"p": "rates"},
    "analyses": {"plan": {"model": MODEL}, "naive": {"model": dict(MODEL), "follows": "plan"}},
    "looks": [
        {
            "at": [20, 40],
            "update": {"share": "shares([P(p[0] > p[1]), P(p[1] > p[0])])"},
            "futility": "P(p[1] > p[0]) < 0.7",
        }
    ],
    "decisions": {"success": "P(p[1] > p[0]) > 0.95"},
}
SURVIVAL = {
    "seed": 7,
    "scenarios": {"n": 100, "hr": 0.5},
    "generate": {
        "entry": "accrue(10)",
        "arm": "allocate(1, 1)",
        "death": "exponential(0.1*hr^arm)",
        "lost": "exponential(0.01)",
        "time": "minimum(death, lost)",
        "died": "death <= lost",
    },
    "timing": {"entry": "entry", "events": {"time": "died"}},
    "estimands": {"effect": "log(hr)"},
    "analyses": {
        "plan": {
            "model": {
                "hazard": "gamma(1, 1, size=2)",
                "time": "exponential(hazard[arm], event=died)",
                "effect": "log(hazard[1]/hazard[0])",
            }
        }
    },
}


def changed(study, path, value):
    study = part = copy.deepcopy(study)
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    return study


def run(study, folder, **options):
    return calibrant.run(study, folder, workers=1, report=False, progress=False, **options)


def test_the_audit_is_given_pending_values_and_adapted_states():
    _, (plan,) = make_plans(ADAPTIVE)
    trials = as_observed(plan, first_replicates(plan, 30))
    (stage, end), (_, look) = audit._data_sets(plan, plan.analyses["plan"], trials)
    assert look.n == 20
    assert (np.isnan(look.values["y"]).sum(axis=(1, 2)) == 5).all()
    assert end.values["share"][:, 0, 1].mean() > 0.7
    assert end.values["arm"][:, 40:][end.mask[:, 40:]].mean() > 0.7
    assert len(stage.terms) == 2

    ((_, followed),) = audit._data_sets(plan, plan.analyses["naive"], trials)
    np.testing.assert_array_equal(followed.values["arm"], end.values["arm"])


@pytest.mark.parametrize(
    ("path", "value", "verdict"),
    [
        (["end"], [], "agrees"),
        (["end"], {"at": 80}, "agrees"),
        (["end"], {"at": 50, "counting": "died"}, "unavailable"),
        (["end"], {"at": 12, "counting": "clock"}, "unavailable"),
        (["generate", "death"], "exponential(0.1*hr^arm*(1 + entry))", "unavailable"),
    ],
)
def test_joined_trials_give_a_limit_only_for_a_design_that_they_stand_for(path, value, verdict):
    _, (plan,) = make_plans(changed(SURVIVAL, path, value))
    assert [check.verdict for check in large_sample_limit(plan, "plan").preflight] == [verdict]


def test_a_reversed_estimate_is_still_caught_in_an_event_driven_trial():
    study = changed(SURVIVAL, ["analyses", "plan", "model", "effect"], "log(hazard[0]/hazard[1])")
    with pytest.raises(InputError, match="minus its truth"):
        calibrant.check(study | {"end": {"at": 50, "counting": "died"}}, workers=1, progress=False)


def test_an_update_that_never_has_a_value_is_refused_before_the_run():
    study = changed(ADAPTIVE, ["looks", 0, "update", "share"], "shares(0*estimate(p))")
    with pytest.raises(InputError, match=r"failed on every replicate.*no update"):
        calibrant.check(study, workers=1, progress=False)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (["looks", 0, "update", "share"], "shares(estimate(p))"),
        (["looks", 0, "counting"], "y"),
        (["looks", 0, "at"], [10, 40]),
        (["looks", 0, "futility"], {"if": "P(p[1] > p[0]) < 0.7", "then": "follow_up"}),
        (["end"], {"at": 50}),
        (["analyses", "plan", "looks"], []),
        (["decisions", "success"], "P(p[1] > p[0]) > 0.99"),
        (["outputs"], {"responses": "sum(y)"}),
    ],
)
def test_a_changed_course_gives_the_rows_of_a_fresh_run(tmp_path, path, value):
    study = changed(ADAPTIVE, path, value)
    before = run(ADAPTIVE, tmp_path / "reused").summary
    reused, fresh = run(study, tmp_path / "reused").summary, run(study, tmp_path / "fresh").summary
    pd.testing.assert_frame_equal(reused, fresh)
    assert not before.equals(fresh)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (["timing", "delay", "y"], 9),
        (["state", "share"], [0.3, 0.7]),
        (["analyses", "plan", "model", "p"], "beta(2, 2, size=2)"),
    ],
)
def test_a_folder_is_refused_to_other_data_or_another_model(tmp_path, path, value):
    run(ADAPTIVE, tmp_path)
    with pytest.raises(InputError, match="differs from the run that is stored"):
        run(changed(ADAPTIVE, path, value), tmp_path)


def test_a_follower_added_to_a_shorter_run_gets_the_rows_of_a_fresh_one(tmp_path):
    run(ADAPTIVE | {"analyses": {"plan": {"model": MODEL}}}, tmp_path / "resumed", replicates=23)
    resumed, fresh = run(ADAPTIVE, tmp_path / "resumed"), run(ADAPTIVE, tmp_path / "fresh")
    pd.testing.assert_frame_equal(resumed.summary, fresh.summary)


def test_a_follower_of_a_sampled_analysis_gets_small_jobs():
    _, (plan,) = make_plans(changed(ADAPTIVE, ["analyses", "plan", "engine"], "nuts"))
    assert smallest_job(plan, ["naive"]) == 1


@pytest.mark.parametrize("study", [ADAPTIVE, SURVIVAL | {"end": {"at": 50, "counting": "died"}}])
def test_sbc_calibrates_the_model_of_a_design(study):
    table = calibrant.sbc(study, replicates=100, workers=1, progress=False)
    assert set(table["verdict"]) == {"passes"}


def test_sbc_ranks_a_hazard_that_underflows():
    study = changed(SURVIVAL, ["analyses", "plan", "model", "hazard"], "gamma(0.008, 0.008, size=2)")
    table = calibrant.sbc(study, replicates=1500, workers=1, progress=False)
    assert set(table["verdict"]) == {"passes"}


def test_sbc_names_the_models_that_it_cannot_test():
    cox = {"effect": "normal(0, 1)", "time": "cox(effect*arm, event=died)"}
    others = {"partial": {"model": cox}, "classical": {"model": cox, "estimator": "maximum_likelihood"}}
    study = SURVIVAL | {"analyses": SURVIVAL["analyses"] | others}
    table = calibrant.sbc(study, replicates=20, workers=1, progress=False)
    notes = table.query("verdict == 'not tested'").set_index("analysis")["note"]
    assert "`cox`" in notes["partial"]
    assert "`maximum_likelihood`" in notes["classical"]
