"""What analyses see of a blanked column, and of the columns that follow from it."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from calibrant.simulate.data.generate import as_observed, first_replicates
from calibrant.simulate.data.truth import integrate_definition
from calibrant.simulate.planning import make_plans
from calibrant.study.errors import InputError

LINES = {
    "x": "normal(0, 1)",
    "v1": "normal(x, 1)",
    "v2": "normal(v1, 1)",
    "gone1": "bernoulli(0.3)",
    "gone2": "bernoulli(0.2)",
}
MISSING = {"v1": "gone1", "v2": "missing(v1) or gone2"}


def plan_of(lines=(), missing=MISSING, estimand=0, outcome="x", **more):
    study = {
        "seed": 5,
        "scenarios": {"n": 200},
        "generate": LINES | dict(lines),
        "missing": missing,
        "estimands": {"m": estimand},
        "analyses": {"main": {"model": {"m": "normal(0, 9)", outcome: "normal(m, 1)"}}},
    }
    return make_plans(study | more)[1][0]


def seen(plan):
    values = as_observed(plan, first_replicates(plan, 1)).values
    return {name: values[name][0].squeeze() for name in plan.resolved.columns}


def test_missing_in_a_condition_makes_dropout_monotone():
    data = seen(plan_of())
    assert np.array_equal(np.isnan(data["v2"]), data["gone1"] + data["gone2"] > 0)


@pytest.mark.parametrize(
    ("line", "from_the_observed"),
    [
        ("v2 - x", lambda d: d.v2 - d.x),
        ("exp(first) + 1", lambda d: np.exp(d.v1) + 1),
        ("v1 > 0", lambda d: (d.v1 > 0).astype(float).where(d.v1.notna())),
        ("where(missing(v1), 0, v1)", lambda d: d.v1.fillna(0)),
        ("where(gone1, 0, v1)", lambda d: d.v1.fillna(0)),
        ("where(missing(v2), v1, v2)", lambda d: d.v2.fillna(d.v1)),
        ("where(missing(v2), where(missing(first), x, v1), v2)", lambda d: d.v2.fillna(d.v1).fillna(d.x)),
        ("not missing(v2 - v1) and v2 > v1", lambda d: d.v2 > d.v1),
        ("total(missing([v1, v2]))", lambda d: d[["v1", "v2"]].isna().sum(axis=1)),
        ("[x, v1, v2][1]", lambda d: d.v1),
        ("total([v1, v2])", lambda d: d.v1 + d.v2),
        ("sum(where(missing(v1), 0, v1)) / count(not missing(v1))", lambda d: d.v1.mean() + 0 * d.x),
    ],
)
def test_a_computed_column_is_what_an_analyst_would_compute(line, from_the_observed):
    data = pd.DataFrame(seen(plan_of({"first": "v1", "z": line})))
    assert data.z.to_numpy() == pytest.approx(from_the_observed(data).to_numpy(float), nan_ok=True)


def test_a_vector_is_blank_element_by_element():
    data = seen(plan_of({"both": "[v1, v2] - x", "lost": "total(missing(both))"}))
    assert np.array_equal(np.isnan(data["both"]), np.isnan([data["v1"], data["v2"]]).T)
    assert np.array_equal(data["lost"], np.isnan(data["both"]).sum(1))


def test_a_draw_a_reason_and_a_column_kept_complete_have_no_blanks():
    lines = {"low": "v1 < 0", "whole": "v1", "change": "v1 - x"}
    data = seen(plan_of(lines, {"v1": "low", "whole": False, "change": "gone2"}))
    assert not np.isnan([data["v2"], data["low"], data["whole"]]).any()
    assert np.array_equal(np.isnan(data["v1"]), data["whole"] < 0)
    assert np.array_equal(np.isnan(data["change"]), (data["whole"] < 0) | (data["gone2"] == 1))


def test_a_files_own_blanks_and_text_are_followed(tmp_path):
    pd.DataFrame({"age": [50, None, 70, 80], "sex": list("FMFM")}).to_csv(tmp_path / "c.csv", index=False)
    lines = {"female": 'sex == "F"', "no_age": "missing(age)"}
    missing = {"age": "row == 2", "sex": "age > 75"}
    data = seen(plan_of(lines, missing, cohort=str(tmp_path / "c.csv"), scenarios={}))
    assert data["no_age"].tolist() == [0, 1, 1, 0]
    assert data["female"] == pytest.approx([1, np.nan, 1, np.nan], nan_ok=True)


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        ("E(v1)", 0),
        ("E(v1, given=not missing(v1))", np.sqrt(2) * stats.norm.pdf(0) / 0.5),
        ("E(missing(v1), x=1)", stats.norm.cdf(-1)),
        ("E(filled)", np.sqrt(2) * stats.norm.pdf(0)),
    ],
)
def test_a_truth_reads_complete_values_and_knows_who_is_missing(definition, expected):
    plan = plan_of({"filled": "where(missing(v1), 0, v1)"}, {"v1": "v1 < 0"}, {"definition": definition})
    integral = integrate_definition(plan, plan.study.estimands["m"].definition, plan.constants)
    assert integral.value.item() == pytest.approx(expected, abs=5 * integral.error.item())
    assert integral.error.item() < 1e-3


@pytest.mark.parametrize(
    ("lines", "missing", "message"),
    [
        ({"z": "missing(v1)", "late": "bernoulli(0.5)"}, {"v1": "late"}, "put the line `late`"),
        ({"z": "x"}, {"v1": "missing(v2)", "v2": "missing(v1)"}, "each depend on the other"),
        ({"z": "v1 - mean(v1)"}, MISSING, "runs over blanks"),
    ],
)
def test_blanks_that_cannot_be_followed_are_refused(lines, missing, message):
    with pytest.raises(InputError, match=message):
        plan_of(lines, missing, outcome="z")


def visits(first="", second=""):
    return {
        "seed": 2,
        "replicates": 400,
        "scenarios": {"n": 50},
        "generate": {"y1": "normal(0, 1)", "y2": "normal(0, 1)", "change": "y2 - y1"},
        "missing": {"y2": "row >= 10"},
        "estimands": {"m": 0},
        "analyses": {
            "main": {
                "model": {"m": "normal(0, 1000)", "y1": f"normal(m, 1{first})", "y2": f"normal(m, 1{second})"}
            }
        },
    }


def test_the_hint_for_several_visits_gives_a_line_that_keeps_everyone(quick_run, figure_of):
    with pytest.raises(InputError, match="completers only") as refusal:
        make_plans(visits())
    arguments = str(refusal.value).split("write `")[-1].split("`")[0]
    results = quick_run(visits(second=f", {arguments}"))
    assert figure_of(results, "m", "model_se").value == pytest.approx(60**-0.5)


def test_a_model_cannot_read_the_blanks_of_a_computed_column(quick_run):
    model = {"m": "normal(0, 1000)", "change": "normal(m, 1)"}
    with pytest.raises(InputError, match="`change`, which has blanks"):
        quick_run(visits() | {"analyses": {"main": {"model": model}}})
