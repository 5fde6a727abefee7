"""`fits:` and `fitted(...)`: regressions on a cohort with blanks, against plain implementations."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import calibrant
from calibrant.simulate.planning import make_plans
from calibrant.study.errors import InputError


@pytest.fixture
def cohort():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"age": rng.normal(60, 10, 300).round(), "site": rng.choice(["A", "B", "C"], 300)})
    frame["a"] = rng.binomial(1, expit((frame["age"] - 60) / 15))
    frame["death"] = rng.binomial(1, expit((frame["age"] - 60) / 10 - frame["a"])).astype(float)
    frame["score"] = rng.normal(frame["age"] / 5 + 2 * frame["a"] + (frame["site"] == "B"), 3)
    frame.loc[:9, ["death", "score"]] = np.nan
    frame.loc[8:13, "age"] = np.nan
    return frame


@pytest.fixture
def study(cohort, tmp_path):
    cohort.to_csv(tmp_path / "cohort.csv", index=False)
    return {
        "seed": 1,
        "replicates": 300,
        "cohort": str(tmp_path / "cohort.csv"),
        "fits": {"risk": "death ~ a + age + site", "level": "score ~ a + age + site"},
        "generate": {
            "a": "bernoulli(fitted(main))",
            "death": "bernoulli(fitted(risk))",
            "score": "normal(fitted(level, a=0) + 1.5*a, residual_sd(level))",
        },
        "estimands": {
            "risks": {"definition": "E(death, a=1) - E(death, a=0)"},
            "scores": {"definition": "E(score, a=1) - E(score, a=0)"},
        },
        "weighting": {"treatment": "a", "rows": "not missing(age)", "candidates": {"main": {"fit": "age"}}},
    }


def terms(frame):
    return np.column_stack(
        [np.ones(len(frame)), frame["a"], frame["age"], frame["site"] == "B", frame["site"] == "C"]
    )


def test_the_truth_is_that_of_the_regression_standardised_over_all_who_have_its_terms(
    cohort, study, quick_run, figure_of
):
    complete, predicted = cohort.dropna(), cohort.dropna(subset="age")
    x, logistic = terms(complete), np.zeros(5)
    for _ in range(25):
        chance = expit(x @ logistic)
        logistic += np.linalg.solve(x.T * (chance * (1 - chance)) @ x, x.T @ (complete["death"] - chance))
    linear, (squares,), *_ = np.linalg.lstsq(x, complete["score"])
    difference = np.mean(
        expit(terms(predicted.assign(a=1)) @ logistic) - expit(terms(predicted.assign(a=0)) @ logistic)
    )

    results = quick_run(study)
    figures = results.table("cohort").groupby("fit")["value"].agg(list)
    assert figures["risk"] == pytest.approx([*logistic, 286], rel=1e-7)
    assert figures["level"] == pytest.approx([*linear, np.sqrt(squares / (286 - 5)), 286])
    assert figures[""] == [294, 6]
    assert list(results.table("truths")["value"]) == pytest.approx([difference, 1.5])
    for estimand in ("risks", "scores"):
        bias = figure_of(results, estimand, "bias", analysis="main")
        assert abs(bias["value"]) < 4 * bias["mcse"]
    page = calibrant.report(results).read_text(encoding="utf-8")
    assert "6 rows with a blank cannot be simulated" in page
    assert "fitted once to the 286 rows" in page
    assert "does not respond" not in page


def test_a_polynomial_is_fitted_among_the_complete_rows(cohort, study):
    _, (plan,) = make_plans(study | {"fits": study["fits"] | {"level": "score ~ a + poly(age, 2)"}})
    complete = cohort.dropna()
    x = np.column_stack([complete["a"], np.vander(complete["age"], 3)])
    squares = np.linalg.lstsq(x, complete["score"])[1].item()
    figures = {(figure.fit, figure.quantity): figure.value for figure in plan.supplied.figures}
    assert figures["level", "residual_sd"] == pytest.approx(np.sqrt(squares / (286 - 4)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fits": {"risk": "age + site"}}, "is not a regression"),
        ({"fits": {"risk": "site ~ age"}}, "`site` is text"),
        ({"fits": {"risk": "death ~ agee"}}, "unknown name `agee`"),
        ({"fits": {"risk": "death ~ death + age"}}, "both sides"),
        ({"fits": {"risk": "death ~ age + I(2*age)"}}, r"`I\(2\*age\)` is constant or follows"),
        ({"fits": {"risk": "age > 60 ~ age"}}, "perfectly"),
        ({"fits": {"main": "a ~ age"}}, "also names a candidate"),
        ({"generate": {"death": "bernoulli(fitted(risc))"}}, "did you mean `risk`"),
        ({"generate": {"death": "bernoulli(fitted(risk, arm=1))"}}, "sets `arm`"),
        ({"generate": {"score": "normal(0, residual_sd(risk))"}}, "linear regression"),
        (
            {"weighting": {"rows": "a >= 0", "candidates": {"main": {"fit": "site"}}}},
            "(?s)`age` in 6.*not missing",
        ),
        (
            {"weighting": {"candidates": {"main": {"fit": "age", "method": "entropy"}}}},
            "not a logistic regression",
        ),
        (
            {"columns": {"lived": "1 - death"}, "outputs": {"alive": "sum(lived)"}},
            "`lived` would keep the values",
        ),
    ],
)
def test_a_regression_that_would_mislead_is_refused(study, change, message):
    with pytest.raises(InputError, match=message):
        make_plans(study | {key: study.get(key, {}) | lines for key, lines in change.items()})


def test_an_outcome_must_follow_the_treatment_that_it_reads(study):
    with pytest.raises(InputError, match="move the line of `a` above"):
        make_plans(study | {"generate": dict(reversed(study["generate"].items()))})


def test_a_regression_needs_a_cohort(study):
    del study["cohort"]
    with pytest.raises(InputError, match="no cohort"):
        make_plans(study)


def test_the_cohorts_own_blank_outcomes_can_be_left_to_censoring(study, quick_run, figure_of):
    study["generate"] = {"a": study["generate"]["a"]}
    study["estimands"] = {"risks": study["estimands"]["risks"]}
    study["weighting"]["candidates"]["main"]["censoring"] = "age"
    with pytest.raises(InputError, match="state the estimand's `truth`"):
        make_plans(study)
    study["estimands"]["risks"]["truth"] = 0
    results = quick_run(study)
    bias = figure_of(results, "risks", "bias", analysis="main")
    assert abs(bias["value"]) < 4 * bias["mcse"]
    assert figure_of(results, "without_outcome", "mean", analysis="main")["value"] == 8


def test_fit_finds_in_a_replays_data_what_the_run_did(cohort, study, quick_run):
    """The file's `group` is the real treatment, from which `columns` would derive `a` again."""
    cohort.assign(group=cohort.pop("a").map({0: "usual", 1: "new"})).to_csv(study["cohort"], index=False)
    study["columns"] = {"a": 'group == "new"', "age": "log(age)"}
    replayed = calibrant.replay(quick_run(study, replicates=2), 1, 1, "main")
    table = calibrant.fit(study, replayed.folder / "data.csv").set_index(["quantity", "measure"])
    assert table["value"]["scores", "estimate"] == pytest.approx(replayed.row["scores.estimate"])
