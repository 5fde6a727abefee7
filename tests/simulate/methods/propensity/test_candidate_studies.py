"""Whole studies of each kind of candidate: bias and coverage, the population, repeatability and refusals."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import calibrant
from calibrant import InputError
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.methods.propensity.participants import weighted_participants
from calibrant.simulate.methods.propensity.population_limits import population_tables
from calibrant.simulate.planning import make_plans
from calibrant.simulate.trial.rows import analyse

GENERATE = {
    "x": "normal(0, 1)",
    "z": "normal(0, 1)",
    "a": "bernoulli(expit(-1.2 + 0.5*x + 0.4*z))",
    "y": "normal(a + 1.5*x - z, 1)",
}
LOSS = {"generate": GENERATE | {"lost": "bernoulli(expit(-1 + 0.8*x - 0.7*a))"}, "missing": {"y": "lost"}}
GIVEN = {"ate": "", "att": ", given=a", "overlap": ", given=expit(x)*(1 - expit(x))"}
KINDS = {
    "entropy": {"method": "entropy", "outcome": "x"},
    "match": {"match": {"ratio": 2, "caliper": 0.2}, "trim": [0.05, 0.95]},
    "strata": {"strata": 3, "trim": "treated", "truncate": [0, 0.99]},
    "folds": {"folds": 2},
    "forest": {"learner": "ExtraTreesClassifier", "options": {"n_estimators": 2, "min_samples_leaf": 30}},
}


def study(candidates, target="att", n=600, weighting=(), **more):
    given = GIVEN[target]
    candidates = {name: {"fit": "x + z"} | candidate for name, candidate in candidates.items()}
    return {
        "seed": 5,
        "scenarios": {"n": n},
        "generate": GENERATE,
        "estimands": {"e": {"definition": f"E(y, a=1{given}) - E(y, a=0{given})"}},
        "weighting": {"treatment": "a", "target": target, "candidates": candidates, **dict(weighting)},
    } | more


def is_calibrated(results, figure_of, name):
    bias, coverage = (figure_of(results, "e", measure, analysis=name) for measure in ("bias", "coverage"))
    spread, claimed = (
        figure_of(results, "e", measure, analysis=name) for measure in ("empirical_se", "model_se")
    )
    return (
        abs(bias.value) < 4 * bias.mcse
        and abs(coverage.value - 0.95) < 4 * np.sqrt(0.95 * 0.05 / coverage.used)
        and abs(claimed.value - spread.value) < 4 * spread.mcse
    )


def test_matched_and_stratified_errors_allow_for_the_fitted_score(quick_run, figure_of):
    candidates = {"match": {"match": {"caliper": 0.1}}, "strata": {"strata": 5, "outcome": "z"}}
    results = quick_run(study(candidates | {"fixed": {"match": {}, "se": "fixed"}}), replicates=500)
    assert is_calibrated(results, figure_of, "match")
    for name, ratio in (("strata", 1), ("fixed", 1.4)):
        claimed, spread = (figure_of(results, "e", x, analysis=name) for x in ("model_se", "empirical_se"))
        assert claimed.value / spread.value == pytest.approx(ratio, rel=0.15)


def test_a_doubly_robust_estimate_is_unbiased_when_either_model_is_right(quick_run, figure_of):
    candidates = {
        "right score": {"outcome": "z"},
        "right outcome": {"fit": "z", "outcome": "x + z"},
        "neither": {"fit": "z", "outcome": "z"},
    }
    results = quick_run(study(candidates, "ate", 1000), replicates=400)
    assert [is_calibrated(results, figure_of, name) for name in candidates] == [True, True, False]


def test_censoring_weights_remove_the_bias_of_complete_cases(quick_run, figure_of):
    candidates = {"weighted": {"censoring": "x + a"}, "complete": {"rows": "not missing(y)"}}
    generate = LOSS["generate"] | {"y": "normal(a + 2*a*x - z, 1)"}
    results = quick_run(study(candidates, "ate", 1000, **LOSS | {"generate": generate}), replicates=300)
    calibrated = [is_calibrated(results, figure_of, name) for name in ("oracle", *candidates)]
    assert calibrated == [True, True, False]


@pytest.mark.parametrize(
    ("candidate", "more", "correct", "has_limit"),
    [
        ({"method": "entropy"}, {}, True, True),
        ({"method": "entropy", "fit": "x"}, {}, False, True),
        ({"trim": [0.1, 0.9]}, {}, True, True),
        ({"strata": 5}, {}, False, True),
        ({"match": {}}, {}, None, False),
        ({"learner": "GaussianNB"}, {}, None, False),
        ({"censoring": "x + a"}, LOSS, True, True),
        ({"censoring": "a"}, LOSS, False, True),
        (
            {"censoring": "x"},
            {"generate": GENERATE | {"u": "normal(x, 1)"}, "missing": {"y": "u > 1"}},
            None,
            True,
        ),
    ],
)
def test_a_candidate_is_classified_only_if_it_has_a_limit(candidate, more, correct, has_limit):
    (plan,) = make_plans(study({"c": candidate}, **more))[1]
    tables = population_tables(plan, plan.analyses["c"].method.candidate)
    assert (tables.candidates[0].correct, bool(tables.population)) == (correct, has_limit)


@pytest.mark.parametrize("generate", [GENERATE, GENERATE | dict.fromkeys("xz", "floor(uniform(-2, 3))")])
def test_a_replicate_does_not_depend_on_its_batch_and_an_analysis_gets_the_same_weights(generate):
    diagnostics = {"kept": "count()", "total": "sum(weight)", "dropped": "trimmed + unmatched"}
    (plan,) = make_plans(study(KINDS, n=300, generate=generate, weighting={"diagnostics": diagnostics}))[1]
    batch = first_replicates(plan, 5)
    together, alone = analyse(plan, list(KINDS), batch), analyse(plan, list(KINDS), batch.take([3]))
    for name in KINDS:
        assert together[name]["failed"][3] == 0
        for column in ("e.estimate", "e.se", "max_smd", "max_weight"):
            assert alone[name][column][0] == pytest.approx(together[name][column][3], rel=1e-8)
        given = weighted_participants(plan.analyses[name].method.candidate, batch)
        assert given.weight[3].sum() == pytest.approx(together[name]["total"][3])
        assert given.rows[3].sum() == together[name]["kept"][3]
    assert not together["entropy"]["dropped"].any()


def test_the_users_learner_is_seeded_and_can_be_replayed(tmp_path):
    (tmp_path / "own.py").write_text(
        "from sklearn.ensemble import ExtraTreesClassifier\n"
        "from sklearn.pipeline import make_pipeline\n"
        "def forest(leaf):\n"
        "    return make_pipeline(ExtraTreesClassifier(2, min_samples_leaf=leaf))\n"
    )
    learners = {"own": {"learner": f"{tmp_path}/own.py:forest", "options": {"leaf": 30}}}
    named = {"own": KINDS["forest"]}
    options = {"replicates": 3, "workers": 1, "report": False, "progress": False}
    summaries = [
        calibrant.run(study(candidates, n=200), tmp_path / folder, **options).summary
        for folder, candidates in (("a", learners), ("b", named))
    ]
    pd.testing.assert_series_equal(summaries[0]["value"], summaries[1]["value"])
    assert not calibrant.replay(tmp_path / "a", 1, 1, "own").notes


def test_the_oracle_is_never_unconverged_and_a_missing_interval_still_counts(quick_run, figure_of):
    generate = GENERATE | {"y": "bernoulli(0.01)"}
    require = [{"quantity": "e", "measure": "coverage", "analysis": "oracle", "at_least": 0.6}]
    results = quick_run(study({}, n=60, generate=generate, require=require), replicates=200)
    failures = results.failures.set_index("quantity")["count"]
    assert failures["not_converged"] == failures["retried"] == 0
    assert failures["no interval"] == 200 - figure_of(results, "e", "coverage").used > 80
    assert results.requirements["verdict"].tolist() == ["inconclusive"]


@pytest.mark.parametrize(
    ("candidate", "target", "words"),
    [
        ({"fit": "x + y"}, "att", "reads the outcome `y`"),
        ({"fit": None, "probability": "expit(y)"}, "att", "reads the outcome `y`"),
        ({"censoring": "I(y > 0)"}, "att", "reads the outcome `y`"),
        ({"outcome": "x + a"}, "att", "reads the treatment"),
        ({"match": {}}, "ate", "does not estimate `target: ate`"),
        ({"outcome": "x"}, "overlap", "does not go with `target: overlap`"),
        ({"method": "entropy", "trim": "treated"}, "att", "does not go with `trim`"),
        ({"match": {}, "strata": 2}, "att", "does not go with `strata`"),
        ({"learner": "GaussianNB", "refit": False}, "att", "does not go with `refit: false`"),
        ({"options": {"depth": 1}}, "att", "there is none"),
        ({"learner": "RandomForest"}, "att", "did you mean `RandomForestClassifier`"),
        ({"learner": "RidgeClassifier"}, "att", "gives no probabilities"),
        ({"learner": "GaussianNB", "options": {"prior": 1}}, "att", "did you mean `priors`"),
        ({"learner": "GaussianNB", "options": {"var_smoothing": -1}}, "att", "must be a float"),
        ({"trim": [0.9, 0.1]}, "att", "not a lower and a higher score"),
        ({"censoring": "x", "rows": "not missing(y)"}, "att", "whom `rows` leaves out"),
    ],
)
def test_mistakes_are_refused_by_name(candidate, target, words):
    stated = study({"c": candidate}, target)
    keys = stated["weighting"]["candidates"]["c"]
    stated["weighting"]["candidates"]["c"] = {key: value for key, value in keys.items() if value is not None}
    with pytest.raises(InputError, match=words):
        make_plans(stated)


def test_a_score_may_read_the_baseline_of_a_change_and_a_negative_control():
    estimands = {
        "change": {"definition": "E(y - x, a=1) - E(y - x, a=0)"},
        "control": {"definition": "E(z, a=1) - E(z, a=0)"},
    }
    (plan,) = make_plans(study({"c": {}}, "ate", estimands=estimands))[1]
    assert list(plan.analyses["c"].resolved.estimands) == ["change", "control"]


def test_an_earlier_visit_is_not_the_outcome_but_a_column_computed_from_it_is():
    generate = GENERATE | {"y": "normal([0, 1]*a + x, 1)", "high": "y[1] > 0"}
    more = {"generate": generate, "estimands": {"e": {"definition": "E(y[1], a=1) - E(y[1], a=0)"}}}
    assert make_plans(study({"c": {"fit": "x + y[0]"}}, "ate", **more))[1]
    for formula in ("y[1]", "y", "high"):
        with pytest.raises(InputError, match=r"reads the outcome `y\[1\]`"):
            make_plans(study({"c": {"fit": formula}}, "ate", **more))


@pytest.mark.parametrize(
    ("outcome", "columns"),
    [
        ("y - z", {}),
        ("-(y - z)/z", {}),
        ("where(z > 0, y, 0)", {}),
        ("y > z", {}),
        ("change", {"change": "y - z"}),
        ("responds", {"change": "y/z", "responds": "change > 1"}),
        ("visits[1]", {"visits": "[z, y]"}),
        ("either", {"either": "y > 0 or x > 2"}),
    ],
)
def test_real_data_do_not_hide_the_outcome_in_what_is_computed_from_it(outcome, columns):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"a": np.arange(60) % 2, **{name: rng.normal(size=60) for name in "xyz"}})
    more = {"estimands": {"e": {"definition": f"E({outcome}, a=1) - E({outcome}, a=0)"}}, "columns": columns}
    adjusted, circular = (study({"c": {"fit": fit}}, "ate", generate={}, **more) for fit in ("z", "z + y"))
    assert len(calibrant.fit(adjusted, data))
    with pytest.raises(InputError, match="reads the outcome `y`"):
        calibrant.fit(circular, data)


def test_a_generated_outcome_does_not_hide_what_it_is_computed_from():
    more = {
        "generate": GENERATE | {"gain": "x - y", "responds": "gain > 1"},
        "estimands": {"e": {"definition": "E(responds, a=1) - E(responds, a=0)"}},
    }
    assert make_plans(study({"c": {"fit": "x"}}, "ate", **more))[1]
    with pytest.raises(InputError, match="reads the outcome `y`"):
        make_plans(study({"c": {"fit": "y"}}, "ate", **more))


def test_fit_never_calls_the_users_learner_in_its_own_process(tmp_path):
    own_process = os.getpid()

    def learner():
        from sklearn.naive_bayes import GaussianNB

        assert os.getpid() != own_process
        return GaussianNB()

    rng = np.random.default_rng(1)
    data = pd.DataFrame({"a": np.arange(60) % 2, **{name: rng.normal(size=60) for name in "xyz"}})
    candidates = {"own": {"learner": learner}, "named": {"learner": "GaussianNB"}}
    calibrant.fit(study(candidates), data, tmp_path, report=False)
    weights = pd.read_csv(tmp_path / "weights.csv").pivot_table("weight", "row", "analysis")
    assert weights["own"].to_numpy() == pytest.approx(weights["named"].to_numpy())


def test_the_example_shows_what_each_candidate_does_about_the_curve(tmp_path, quick_run, figure_of):
    results = quick_run(Path(calibrant.init("propensity-estimators", tmp_path)["file"][0]), replicates=20)
    bias = {
        name: figure_of(results, "effect", "bias", analysis=name)
        for name in results.study.weighting.candidates
    }
    assert bias["logistic"].value < bias["boosted"].value < 0
    assert all(abs(bias[name].value) < 4 * bias[name].mcse for name in ("entropy", "doubly robust"))
