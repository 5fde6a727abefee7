"""An analysis with `weighting: CANDIDATE`, against a plain calculation and under every command."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import calibrant
from calibrant import InputError
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.exact.priors import prior_summaries
from calibrant.simulate.planning import make_plans

PSRWE = Path(__file__).parents[4] / "shared" / "data" / "psrwe.csv"
STUDY = {
    "seed": 3,
    "replicates": 20,
    "scenarios": {"n": 300},
    "generate": {
        "x": "normal(0, 1)",
        "trial": "bernoulli(expit(0.7*x - 1))",
        "y": "bernoulli(expit(x - 1))",
    },
    "estimands": {"rate": 0.43},
    "weighting": {
        "treatment": "trial",
        "target": "att",
        "candidates": {"membership": {"fit": "x", "trim": "treated", "strata": 3}},
    },
    "analyses": {
        "borrowing": {
            "weighting": "membership",
            "model": {
                "external": "count(trial == 0 and stratum == [0, 1, 2])",
                "p": "beta(1, 1, size=3)",
                "y": "bernoulli(p[stratum], weight=where(trial, 1, 5/external[stratum]))",
                "rate": "total(p)/3",
            },
        }
    },
    "outputs": {"kept": "count()"},
}


def changed(analysis=None, candidate=None, **sections):
    study = copy.deepcopy(STUDY) | sections
    study["analyses"]["borrowing"] |= analysis or {}
    study["weighting"]["candidates"]["membership"] |= candidate or {}
    return study


def trials(study, count):
    _, (plan,) = make_plans(study)
    values = first_replicates(plan, count).values
    return [
        pd.DataFrame({name: values[name][at, :, 0] for name in ("x", "trial", "y")}) for at in range(count)
    ]


def by_hand(data):
    """The posterior mean and SD of the rate, and how many are kept."""
    model = LogisticRegression(alpha=0, tol=1e-10).fit(data[["x"]], data.trial)
    score = pd.Series(model.predict_proba(data[["x"]])[:, 1])
    in_trial = score[data.trial == 1]
    strata = pd.cut(score, in_trial.quantile([0, 1 / 3, 2 / 3, 1]), include_lowest=True, labels=False)
    means, variances = [], []
    for _, stratum in data.groupby(strata):
        weight = np.where(stratum.trial == 1, 1, 5 / (stratum.trial == 0).sum())
        a, b = 1 + weight @ stratum.y, 1 + weight @ (1 - stratum.y)
        means.append(a / (a + b))
        variances.append(a * b / (a + b) ** 2 / (a + b + 1))
    return np.mean(means), np.sqrt(np.sum(variances)) / 3, strata.count()


def stored(results):
    return results.rows(results.manifest.scenarios[0].label, "borrowing")


def test_a_stratified_power_prior_on_the_psrwe_data(reference_study):
    if not PSRWE.exists():
        pytest.skip("psrwe.csv is not here")
    table = calibrant.fit(reference_study("external-control"), PSRWE, analysis="borrowing")
    figures = table.query("analysis == 'borrowing'").set_index(["quantity", "measure"])["value"]
    assert figures["rate", "estimate"] == pytest.approx(0.312271, abs=5e-7)
    assert figures["rate", "se"] == pytest.approx(0.028751, abs=5e-7)
    assert figures["rows_excluded", "value"] == 5


def test_the_candidate_is_refitted_to_those_whom_each_look_sees(quick_run):
    study = changed({"looks": [{"at": 150, "futility": "estimate(rate) < 0.35"}]})
    rows = stored(quick_run(study))
    assert set(rows.sample_size) == {150, 300}
    for data, (_, row) in zip(trials(study, len(rows)), rows.iterrows(), strict=True):
        size = 150 if by_hand(data.head(150))[0] < 0.35 else 300
        assert row["sample_size"] == size
        assert [row["rate.estimate"], row["rate.se"], row["kept"]] == pytest.approx(by_hand(data.head(size)))


def test_a_failure_of_the_candidate_is_a_counted_row(quick_run, figure_of):
    results = quick_run(changed(scenarios={"n": 24}, replicates=60))
    rows, of_candidate = stored(results), results.rows("n=24", "membership")
    failed = rows[rows.failed == 1]
    assert 0 < len(failed) < 60
    assert (rows.failed == of_candidate.failed).all()
    assert failed.reason.str.contains("empty stratum: in the candidate `membership`").any()
    assert failed[["rate.estimate", "kept"]].isna().all(axis=None)
    assert figure_of(results, "rate", "bias", analysis="borrowing").used == 60 - len(failed)


def test_rows_may_read_the_score_and_a_function_gets_the_columns(quick_run):
    def mean_weight(data):
        return {"rate": {"estimate": data.weight[data.stratum == 2].mean() * (data.score > 0.2).all()}}

    study = changed({"rows": "score > 0.2", "python": mean_weight}, replicates=3)
    del study["analyses"]["borrowing"]["model"]
    assert (stored(quick_run(study))["rate.estimate"] > 0).all()


def test_the_other_commands_take_it(quick_run):
    unweighted = {"p": "beta(1, 1, size=3)", "y": "bernoulli(p[stratum])", "rate": "total(p)/3"}
    study = changed({"model": unweighted, "rows": "score > 0.15"})
    results = quick_run(study)
    (data,) = trials(study, 1)
    table = calibrant.fit(study, data).query("analysis == 'borrowing'").set_index(["quantity", "measure"])
    assert table.value["rate", "estimate"] == pytest.approx(stored(results)["rate.estimate"][0])
    assert table.value["rows_analysed", "value"] == table.value["kept", "value"] == stored(results).kept[0]
    assert set(calibrant.sbc(study, replicates=100, workers=1, progress=False).verdict) == {"passes"}


def test_a_python_generator_may_make_the_trial(quick_run):
    def generate(values, rng):
        trial = np.arange(rng.integers(250, 300)) < 100
        x = rng.normal(0.5 * trial)
        return {"x": x, "trial": trial, "y": rng.random(len(x)) < 0.4}

    results = quick_run(changed(generate=generate, replicates=3, scenarios={}))
    (label,) = (scenario.label for scenario in results.manifest.scenarios)
    replayed = calibrant.replay(results, label, 2, "membership")
    row = stored(results).iloc[2]
    assert [row["rate.estimate"], row["rate.se"], row["kept"]] == pytest.approx(by_hand(replayed.data))
    with pytest.raises(InputError, match="a Python generator does not show the true scores"):
        make_plans(changed(generate=generate) | {"analyses": {}})


def test_a_generators_text_is_a_category_of_the_score(quick_run):
    def generate(values, rng):
        site = rng.choice(["A", "B", "C"], 200)
        return {
            "site": site,
            "trial": rng.random(200) < 0.3 + 0.2 * (site == "B"),
            "y": rng.random(200) < 0.4,
        }

    model = {"rate": "beta(1, 1)", "y": "bernoulli(rate)"}
    analysis = {"model": model, "estimator": "maximum_likelihood"}
    study = changed(analysis, generate=generate, replicates=1, scenarios={})
    study["weighting"]["candidates"] = {"membership": {"fit": "site"}}
    data = calibrant.replay(quick_run(study), 1, 0, "borrowing").data
    assert list(data["score"]) == pytest.approx(list(data.groupby("site")["trial"].transform("mean")))


def test_a_replay_holds_the_candidates_columns(quick_run):
    study = changed({"estimator": "maximum_likelihood"}, replicates=2)
    data = calibrant.replay(quick_run(study), 1, 1, "borrowing").data
    totals = data.pivot_table("weight", "stratum", "trial", "sum")
    assert totals[0].to_numpy() == pytest.approx(totals[1].to_numpy())
    assert data.groupby("stratum")["score"].mean().is_monotonic_increasing


def test_a_changed_candidate_is_not_mixed_with_stored_rows(tmp_path):
    options = {"workers": 1, "report": False, "progress": False}
    calibrant.run(STUDY, tmp_path, **options)
    with pytest.raises(InputError, match=r"analyses\.borrowing\.weighting: this differs"):
        calibrant.run(changed(candidate={"fit": "x + I(x^2)"}), tmp_path, **options)


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (changed({"weighting": "membrship"}), "did you mean `membership`"),
        (changed() | {"weighting": None}, "no propensity candidates"),
        (changed(candidate={"strata": None}), "`membership` has no strata"),
        (changed(candidate={"fit": "x + y"}), "reads the outcome `y`"),
        (changed(generate=STUDY["generate"] | {"stratum": "x > 0"}), "`stratum` is both"),
        (
            changed({"looks": [{"at": 20, "counting": "stratum == 0", "futility": "count() < 0"}]}),
            "a look or",
        ),
        (
            changed(
                {
                    "looks": [{"at": 100, "futility": "predictive(go) < 0.1"}],
                    "decisions": {"go": "count() > 0"},
                }
            ),
            "cannot weight its futures",
        ),
    ],
)
def test_mistakes_are_named(study, message):
    with pytest.raises(InputError, match=message):
        make_plans(study)


def test_the_prior_of_a_stratums_normal_mean_has_its_sample_size():
    study = changed({"model": {"m": "normal(0, 0.5, size=3)", "y": "normal(m[stratum], 2)", "rate": "m[0]"}})
    _, (plan,) = make_plans(study)
    sizes = [summary.value for summary in prior_summaries(plan, plan.analyses["borrowing"])]
    assert sizes == pytest.approx([2**2 / 0.5**2] * 3)
