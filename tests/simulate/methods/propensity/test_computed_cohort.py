"""A cohort's column gives the same figures whether `generate` or `columns:` computes it, or is refused."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import calibrant
from calibrant import InputError
from calibrant.simulate.planning import make_plans
from calibrant.study.language.evaluate import evaluate

LOGGED = {"crp": "log(crp)"}
FITTED = {"treated": "bernoulli(fitted(planned))"}
STATED = {"treated": "bernoulli(expit(crp - 1))"}


@pytest.fixture
def study(tmp_path):
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"crp": rng.lognormal(1, 1, 300), "sick": rng.binomial(1, 0.3, 300)})
    frame["treated"] = rng.binomial(1, expit(np.log(frame["crp"]) - 1))
    frame.to_csv(tmp_path / "cohort.csv", index=False)
    weighting = {"treatment": "treated", "candidates": {"planned": {"fit": "crp"}}}
    return {"seed": 1, "replicates": 20, "cohort": str(tmp_path / "cohort.csv"), "weighting": weighting}


@pytest.mark.parametrize(
    ("lines", "rows"),
    [(LOGGED, "crp > -9"), (LOGGED | {"high": "crp > 1"}, "high or sick"), ({"crp": "log(crp) - 1"}, "sick")],
)
def test_the_observed_diagnostics_are_of_the_columns_that_replicates_have(quick_run, study, lines, rows):
    study["weighting"]["rows"] = rows
    generated = quick_run(study | {"generate": lines | STATED}).table("observed")
    derived = quick_run(study | {"columns": lines, "generate": STATED}).table("observed")
    assert "max_smd" in set(derived["quantity"])
    pd.testing.assert_frame_equal(generated, derived)


def test_nothing_is_observed_of_people_who_are_chosen_by_a_draw(quick_run, study):
    study["weighting"]["rows"] = "consents or sick"
    results = quick_run(study | {"generate": LOGGED | {"consents": "bernoulli(0.8)"} | STATED})
    assert results.table("observed").empty


@pytest.mark.parametrize("lines", [LOGGED, {"logged": "log(crp)", "crp": "logged"}])
@pytest.mark.parametrize("regression", ["planned", "assigned"])
def test_a_regression_is_not_fitted_on_one_scale_and_read_on_another(study, lines, regression):
    study["fits"] = {"assigned": "treated ~ crp"}
    with pytest.raises(InputError, match="is fitted to the file's `crp`"):
        make_plans(study | {"generate": lines | {"treated": f"bernoulli(fitted({regression}))"}})


def test_a_regression_predicts_for_participants_who_are_changed_on_purpose(study):
    def treatment(**sections):
        return make_plans(study | sections)[1][0].study.lines["treated"]

    as_fitted = treatment(generate=FITTED)
    assert treatment(generate={"crp": "crp + rise"} | FITTED, scenarios={"rise": 1}) == as_fitted
    assert (
        treatment(generate={"crp": "crp + 1", "treated": "bernoulli(fitted(planned, crp=crp))"}) == as_fitted
    )


def test_fit_does_not_analyse_a_column_on_another_scale_than_the_plan(study):
    with pytest.raises(InputError, match="`fit` would analyse the file's `crp`"):
        calibrant.fit(study | {"generate": LOGGED | STATED}, study["cohort"])


@pytest.mark.parametrize(
    "flags",
    [
        {"alarm": "not (gap < 0.1)"},
        {"alarm": "not (0.1 > gap and max_smd < 9)"},
        {"fine": "gap < 0.1", "alarm": "not fine"},
        {"alarm": "gap >= limit"},
    ],
)
def test_a_threshold_lies_in_the_tail_that_raises_the_alarm(quick_run, study, flags):
    def threshold(flags):
        weighting = study["weighting"] | {"diagnostics": {"gap": "max(weight)/100"}, "flags": flags}
        sections = {"columns": LOGGED, "generate": FITTED, "parameters": {"limit": 0.1}}
        table = quick_run(study | sections | {"weighting": weighting}).thresholds
        upper_tail = table.query("quantity == 'gap' and direction == 'above' and measure == 'threshold'")
        return upper_tail["value"].item()

    assert threshold(flags) == threshold({"alarm": "gap >= 0.1"})


def outcome_study(study, **sections):
    del study["weighting"]
    analysis = {"model": {"c": "normal(0, 9)", "y": "normal(c*logged, 1)"}, "rows": "not missing(logged)"}
    lines = {"columns": {"logged": "log(crp)"}, "generate": {"y": "normal(2*logged, 1)"}}
    return study | lines | {"analyses": {"plan": analysis}} | sections


def test_a_definition_moves_a_derived_column_with_its_source_or_is_refused(quick_run, study):
    study = outcome_study(study, estimands={"c": {"definition": "(E(y, crp=2) - E(y, crp=1))/log(2)"}})
    with pytest.raises(InputError, match="though a `definition` sets that"):
        make_plans(study)
    repeated = quick_run(study | {"generate": study["columns"] | study["generate"]})
    assert repeated.table("truths")["value"].item() == pytest.approx(2)


def test_a_derived_column_is_blank_with_its_source_or_is_refused(quick_run, figure_of, study):
    study = outcome_study(study, missing={"crp": "row < 100"}, outputs={"analysed": "count()"})
    with pytest.raises(InputError, match="though `missing` blanks that"):
        make_plans(study)
    repeated = quick_run(study | {"generate": study["columns"] | study["generate"]})
    assert figure_of(repeated, "analysed", "mean")["value"] == 200


@pytest.mark.parametrize("is_repeated", [False, True])
def test_a_prediction_that_sets_a_column_leaves_no_term_of_it_as_it_was(study, is_repeated):
    def mean_of_y(terms, call):
        lines = {"both": "treated and sick"}
        generated = (lines if is_repeated else {}) | {"y": f"normal({call}, 1)"}
        sections = {"columns": lines, "fits": {"level": f"crp ~ treated + {terms}"}, "generate": generated}
        (plan,) = make_plans(study | sections | {"analyses": {"a": {"decisions": {"up": "mean(y) > 0"}}}})[1]
        return evaluate(plan.study.lines["y"].args[0], plan.supplied.cohort).mean()

    del study["weighting"]
    with pytest.raises(InputError, match="sets `treated`, but not `both`"):
        mean_of_y("both", "fitted(level, treated=0)")
    untreated = pd.read_csv(study["cohort"]).query("treated == 0")["crp"].mean()
    assert mean_of_y("both", "fitted(level, treated=0, both=0)") == pytest.approx(untreated)
    assert mean_of_y("I(treated and sick)", "fitted(level, treated=0)") == pytest.approx(untreated)
