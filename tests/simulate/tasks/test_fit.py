"""`calibrant fit` against published figures and calculations by hand."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import approx_fprime
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from calibrant import InputError, check, fit
from calibrant.models.importance import MOST_PARAMETERS
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.planning import make_plans

DATA = Path(__file__).parents[4] / "shared" / "data"
EFFECT = {"effect": {"definition": "E(y, a=1) - E(y, a=0)"}}


def public(name):
    if not (DATA / name).exists():
        pytest.skip(f"{name} is not here")
    return DATA / name


def values(table, analysis=None):
    table = table if analysis is None else table[table["analysis"] == analysis]
    keys = np.where(
        table["measure"] == "value", table["quantity"], table["quantity"] + "." + table["measure"]
    )
    return dict(zip(keys, table["value"], strict=True))


def weighting(candidate=None, estimands=EFFECT, **settings):
    candidates = {"main": candidate or {"fit": "x + z"}}
    return {"estimands": estimands, "weighting": {"treatment": "a", "candidates": candidates} | settings}


@pytest.fixture
def data():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.normal(size=300).round(1), "z": rng.binomial(1, 0.4, 300)})
    frame["a"] = rng.binomial(1, expit(frame["x"] - frame["z"]))
    return frame.assign(y=rng.normal(5 + frame["a"] * (1 + frame["x"]) + frame["z"]))


def test_lalonde_gives_the_published_figures():
    terms = "age + educ + nodegree + married + race + re74 + re75"
    study = {
        "estimands": {
            "effect": {"definition": "E(re78, treat=1, given=treat) - E(re78, treat=0, given=treat)"}
        },
        "weighting": {"treatment": "treat", "target": "att", "sd": "treated", "balance": terms}
        | {"candidates": {"full": {"fit": terms}, "fixed": {"fit": terms, "se": "fixed"}}},
    }
    study["weighting"]["candidates"] |= {
        "entropy": {"fit": terms, "method": "entropy"},
        "matched": {"fit": terms, "match": {"ratio": 1}},
    }
    table = fit(study, public("lalonde.csv"))
    found = values(table, "full")
    assert [round(found[x], 1) for x in ("effect.estimate", "effect.se")] == [1214.1, 798.2]
    assert round(values(table, "fixed")["effect.se"], 2) == 824.05
    assert round(found["ess_control"], 2) == 99.82
    assert (round(found["smd[age]"], 4), round(found["ks[age]"], 3)) == (0.1188, 0.308)
    of_weightit = values(table, "entropy")
    assert round(of_weightit["effect.estimate"]) == 1273
    assert (round(of_weightit["ess_control"], 2), round(of_weightit["max_weight"], 3)) == (98.46, 4.062)
    of_matchit = values(table, "matched")
    figures = [of_matchit[name] for name in ("n_control", "smd[age]", "variance_ratio[age]", "ks[age]")]
    assert [round(figure, 4) for figure in figures] == [185, 0.0718, 0.4568, 0.2541]


def test_msmdata_gives_the_published_effective_sizes():
    formulas = {"A_1": "X1_0 + X2_0", "A_2": "X1_0 + X2_0 + A_1 + X1_1 + X2_1"}
    formulas["A_3"] = formulas["A_2"] + " + A_2 + X1_2 + X2_2"
    study = {"weighting": {"treatment": list(formulas), "candidates": {"main": {"fit": formulas}}}}
    found = values(fit(study, public("msmdata.csv")))
    sizes = [round(found[f"ess_{arm}@{at}"], 2) for at in formulas for arm in ("control", "treated")]
    assert sizes == [845.79, 899.4, 912.87, 829.87, 1900.26, 600.12]
    assert "smd[X1_1]@A_2" in found


def test_the_texts_replicate_has_a_difference_of_0_3989_and_an_smd_of_0_7977():
    """The treated weigh 13, of which 10 have x; the controls weigh 27, of which 10 have x."""
    frame = pd.DataFrame({"a": [1, 1, 0, 0], "x": [1, 0, 1, 0], "q": [1 / 10, 1 / 3, 9 / 10, 16 / 17]})
    found = values(fit(weighting({"probability": "q"}, {}, balance="x"), frame))
    assert round(found["mean_treated[x]"] - found["mean_control[x]"], 4) == 0.3989
    assert (found["sd_marginal[x]"], round(found["smd[x]"], 4)) == (0.5, 0.7977)


@pytest.mark.parametrize("rule", ["marginal", "pooled", "treated", "control", "none"])
def test_an_smd_can_be_reproduced_by_hand(data, tmp_path, rule):
    found = values(fit(weighting(sd=rule), data, tmp_path))
    assert values(pd.read_csv(tmp_path / "fit.csv")) == pytest.approx(found)
    written = pd.read_csv(tmp_path / "weights.csv")
    w, arms = written["weight"], [data["a"] == 1, data["a"] == 0]
    for term, variance in (("x", lambda x: x.var(ddof=1)), ("z", lambda x: x.mean() * (1 - x.mean()))):
        x = data[term]
        means = [np.average(x[arm], weights=w[arm]) for arm in arms]
        treated, control = (variance(x[arm]) for arm in arms)
        by_rule = {"marginal": variance(x), "pooled": (treated + control) / 2, "treated": treated}
        sd = (by_rule | {"control": control, "none": 1})[rule] ** 0.5
        assert [
            found[f"{name}[{term}]"] for name in ("mean_treated", "mean_control", f"sd_{rule}", "smd")
        ] == (pytest.approx([*means, sd, (means[0] - means[1]) / sd]))
        steps = [[np.average(x[arm] <= at, weights=w[arm]) for at in x.unique()] for arm in arms]
        assert found[f"ks[{term}]"] == pytest.approx(np.abs(np.subtract(*steps)).max())
    spreads = [np.cov(data["x"][arm], aweights=w[arm]) for arm in arms]
    assert found["variance_ratio[x]"] == pytest.approx(spreads[0] / spreads[1])
    assert [found[x] for x in ("weight_q95", "weight_q99", "max_weight")] == pytest.approx(
        w.quantile([0.95, 0.99, 1]).tolist()
    )
    score = written["score"]
    shared = score.between(max(score[arm].min() for arm in arms), min(score[arm].max() for arm in arms))
    assert found["outside_support"] == (~shared).sum()
    assert found["extreme_scores"] == (~score.between(0.05, 0.95)).sum()


@pytest.mark.parametrize(
    ("target", "given", "tilt"),
    [
        ("ate", "", lambda p, z: 1),
        ("ate", ", given=z == 1", lambda p, z: z),
        ("att", ", given=a", lambda p, z: p),
        ("atc", ", given=a == 0 and z", lambda p, z: (1 - p) * z),
        ("overlap", "", lambda p, z: p * (1 - p)),
    ],
)
def test_the_standard_error_is_the_sandwich_of_the_stacked_equations(data, target, given, tilt):
    x, z, a, y = data.to_numpy().T
    design = np.c_[np.ones(300), x, z]

    def equations(theta):
        p = expit(design @ theta[:3])
        own = [a * tilt(p, z) / p * (y - theta[3]), (1 - a) * tilt(p, z) / (1 - p) * (y - theta[4])]
        return np.column_stack([design * (a - p)[:, None], *own])

    beta = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12, fit_intercept=False).fit(
        design, a
    )
    theta = np.r_[beta.coef_[0], 0, 0]
    theta[3:] = (at_0 := equations(theta).sum(0))[3:] / (at_0 - equations(np.r_[theta[:3], 1, 1]).sum(0))[3:]
    bread = np.linalg.inv(approx_fprime(theta, lambda theta: equations(theta).sum(0)))
    gradient = np.array([0, 0, 0, 1 / theta[3], -1 / theta[4]])
    estimands = {"effect": {"definition": f"log(E(y, a=1{given}) / E(y, a=0{given}))"}}
    found = values(fit(weighting(estimands=estimands, target=target), data))
    assert found["effect.estimate"] == pytest.approx(np.log(theta[3] / theta[4]))
    assert found["effect.se"] == pytest.approx(
        np.linalg.norm(equations(theta) @ bread.T @ gradient), rel=1e-5
    )
    assert [found[f"coefficient[{term}]"] for term in "1xz"] == pytest.approx(theta[:3])


@pytest.mark.parametrize("numerator", [1, "z"])
def test_stabilising_leaves_the_estimate_alone(data, numerator):
    plain = values(fit(weighting(), data))
    stabilised = values(fit(weighting({"fit": "x + z", "numerator": numerator}), data))
    assert stabilised["mean_weight"] == pytest.approx(1, abs=0.05)
    assert plain["mean_weight"] == pytest.approx(2, abs=0.1)
    for name in ("effect.estimate", "effect.se"):
        assert stabilised[name] == pytest.approx(plain[name])


def test_truncation_is_counted(data, tmp_path):
    assert values(fit(weighting(), data, tmp_path))["truncated"] == 0
    before = pd.read_csv(tmp_path / "weights.csv")["weight"]
    found = values(fit(weighting({"fit": "x + z", "truncate": [0, 0.9]}), data, tmp_path))
    after, cut = pd.read_csv(tmp_path / "weights.csv"), before.quantile(0.9)
    assert after["weight"].to_numpy() == pytest.approx(before.clip(upper=cut))
    assert found["truncated"] == after["truncated"].sum() == (before > cut + 1e-9).sum() > 20
    means = [np.average(data["y"], weights=after["weight"] * (data["a"] == arm)) for arm in (1, 0)]
    assert found["effect.estimate"] == pytest.approx(means[0] - means[1])


def test_an_infinite_weight_is_a_failure_with_its_reason(data):
    with pytest.warns(UserWarning, match="failed: infinite weight"):
        found = values(fit(weighting({"probability": "where(z == 1, 0, 0.5)"}), data))
    assert found["failed"] == 1
    assert np.isnan([found["effect.estimate"], found["max_weight"]]).all()


def test_no_row_is_dropped_unless_the_study_says_so(data, tmp_path):
    data.loc[[3, 8], "x"] = np.nan
    with pytest.raises(InputError, match=r"(?s)`x` in 2.*not missing\(x\)"):
        fit(weighting(), data)
    with pytest.raises(InputError, match="`rows` cannot tell for 2"):
        fit(weighting(rows="x > -5"), data)
    found = values(fit(weighting(rows="not missing(x)"), data, tmp_path))
    assert (found["rows_analysed"], found["rows_excluded"]) == (298, 2)
    assert found["effect.se"] == pytest.approx(values(fit(weighting(), data.dropna()))["effect.se"])
    assert np.flatnonzero(pd.read_csv(tmp_path / "weights.csv")["weight"].isna()).tolist() == [3, 8]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.assign(a=data["a"] + 1), "must hold 0 and 1"),
        (lambda data: data.drop(columns="z"), "unknown name `z`"),
        (lambda data: data.drop(columns="a"), "no column `a`"),
        (lambda data: data.assign(y="high"), "`y` is text"),
    ],
)
def test_unusable_data_are_refused(data, change, message):
    with pytest.raises(InputError, match=message):
        fit(weighting(), change(data))


def test_another_commands_files_are_not_replaced(data, tmp_path):
    (tmp_path / "weights.csv").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        fit(weighting(), data, tmp_path)
    assert (tmp_path / "weights.csv").read_text() == "mine"


BAYESIAN = {
    "seed": 1,
    "scenarios": {"n": 40, "chance": [0.2, 0.4]},
    "generate": {"y": "bernoulli(chance)"},
    "estimands": {"p": "chance"},
    "analyses": {"flat": {"model": {"p": "beta(1, 1)", "y": "bernoulli(p)"}}},
    "decisions": {"success": "P(p>0.2) > 0.9"},
}


def test_a_planned_bayesian_analysis_runs_on_real_data(tmp_path):
    found = values(fit(BAYESIAN, pd.DataFrame({"y": [1] * 11 + [0] * 20}), tmp_path))
    posterior = stats.beta(12, 21)
    assert [found[f"p.{x}"] for x in ("estimate", "se", "low", "high")] == pytest.approx(
        [posterior.mean(), posterior.std(), *posterior.interval(0.95)]
    )
    assert found["P(p>0.2).probability"] == pytest.approx(posterior.sf(0.2))
    assert (found["success"], found["converged"], found["rows_analysed"]) == (1, 1, 31)
    assert json.loads((tmp_path / "fit.json").read_text())["analyses"]["flat"]["engine"] == "conjugate"


def test_at_a_look_its_own_rules_are_judged():
    study = BAYESIAN | {"looks": {"at": "n/2", "futility": "P(p > 0.2) < 0.1"}}
    interim = values(fit(study, pd.DataFrame({"y": [0] * 20})))
    assert interim["futility"] == 1
    assert "success" not in interim
    with pytest.warns(UserWarning, match="41 rows get the rules planned for 40"):
        assert values(fit(study, pd.DataFrame({"y": [0] * 41})))["success"] == 0


@pytest.mark.filterwarnings("ignore:.*rows get the rules planned")
def test_rows_that_miss_a_look_never_get_the_final_threshold_unasked():
    rules = {"success": "P(p > 0.2) > 0.9999", "futility": "predictive(success) < 0.1"}
    study, data = BAYESIAN | {"looks": {"at": 20, **rules}}, pd.DataFrame({"y": [1] * 9 + [0] * 10})
    with pytest.raises(InputError, match="`at=20` or `at=40`"):
        fit(study, data)
    at_look = values(fit(study, data, at=20))
    assert at_look == values(fit(BAYESIAN | {"looks": {"at": 19, **rules}}, data))
    assert (at_look["success"], values(fit(study, data, at=40))["success"]) == (0, 1)
    for rows, at, cause in ((19, 19, "no analysis is planned"), (40, 20, "the whole trial")):
        with pytest.raises(InputError, match=cause):
            fit(study, pd.DataFrame({"y": [0] * rows}), at=at)


TWO_ARMS = {
    "seed": 3,
    "scenarios": {"n": 40},
    "generate": {"arm": "allocate(1, 1, block=4)", "y": "bernoulli(0.3 + 0.25*arm)"},
    "estimands": {"effect": 0.25},
    "analyses": {
        "flat": {"model": {"p": "beta(1, 1, size=2)", "y": "bernoulli(p[arm])", "effect": "p[1] - p[0]"}}
    },
    "looks": [
        {"at": 18, "success": "P(effect > 0) > 0.95", "futility": "predictive(success) < 0.3"},
        {"at": 40, "harm": {"if": "sum(y) > 19", "then": "abandon"}},
    ],
    "decisions": {"success": "P(effect > 0) > 0.9", "large": "success and P(effect > 0.3) > 0.6"},
}


def test_real_data_get_the_verdicts_that_a_simulated_trial_gets(quick_run):
    rows = quick_run(TWO_ARMS, replicates=40).rows("n=40", "flat")
    trials = first_replicates(make_plans(TWO_ARMS)[1][0], 40).values
    endings = rows.drop_duplicates(["fit.stop", "success", "large"])
    assert set(endings["fit.stop"]) == {0, 1, 2, 3}
    for number, row in endings.iterrows():
        data = pd.DataFrame({name: trials[name][number, :, 0] for name in ("arm", "y")})
        interim, last = (values(fit(TWO_ARMS, data[:size])) for size in (18, int(row["sample_size"])))
        assert (interim["success"], interim["futility"]) == (row["success@18"], row["futility@18"])
        assert ("large" in interim) == row["success@18"]
        assert "predictive(success).mcse" not in interim
        assert all(last.get(name, 0) == row[name] for name in ("success", "large", "harm"))
        if row["futility"]:
            assert last["predictive(success).probability"] == pytest.approx(row["term.predictive(success)"])


def test_only_the_first_rule_that_holds_stops_a_real_trial():
    study = BAYESIAN | {
        "looks": {"at": 20, "harm": {"if": "sum(y) > 15", "then": "abandon"}, "success": "P(p > 0.2) > 0.99"}
    }
    found = values(fit(study, pd.DataFrame({"y": [1] * 20})))
    assert (found["harm"], found["success"]) == (1, 0)


def test_a_prediction_is_simulated_when_the_arms_stray_from_the_design():
    data = pd.DataFrame({"arm": [0] * 12 + [1] * 6, "y": [0, 1] * 9})
    assert values(fit(TWO_ARMS, data))["predictive(success).mcse"] > 0


def test_a_prediction_needs_the_scenario_of_its_allocation():
    generate = TWO_ARMS["generate"] | {"arm": "allocate(1, ratio)"}
    study = TWO_ARMS | {"scenarios": {"n": 40, "ratio": [1, 3]}, "generate": generate}
    with pytest.raises(InputError, match="depends on `ratio`"):
        fit(study, pd.DataFrame({"arm": [0, 1] * 9, "y": [0, 0, 1] * 6}))


def test_a_value_that_differs_between_scenarios_must_be_chosen():
    study = BAYESIAN | {"scenarios": {"n": 40, "chance": 0.2, "prior": [1, 10]}}
    study["analyses"] = {"flat": {"model": {"p": "beta(prior, prior)", "y": "bernoulli(p)"}}}
    data = pd.DataFrame({"y": [1, 0, 0]})
    with pytest.raises(InputError, match="depends on `prior`"):
        fit(study, data)
    assert values(fit(study, data, scenario="n=40, chance=0.2, prior=10"))["p.estimate"] == pytest.approx(
        11 / 23
    )


HISTORY = {
    "past": "normal(0, 100)",
    "history": "normal(past, 0.5, observed=10)",
    "baseline": "normal(past, 1)",
    "effect": "normal(0, 100)",
    "y": "normal(baseline + effect*arm, sd)",
}
UNSIMULATED = {
    "parameters": {"sd": 4},
    "estimands": {"effect": 0},
    "analyses": {"main": {"model": HISTORY, "known": ["sd"]}},
}
SIMULATED = UNSIMULATED | {"generate": {"arm": "allocate(1, 1)", "y": "normal(10, sd)"}}
TRIAL = pd.DataFrame({"arm": [0, 1] * 10, "y": np.arange(20.0)})


def test_an_unrelated_column_never_changes_the_validated_model():
    expected = values(fit(SIMULATED, TRIAL))
    assert values(fit(SIMULATED, TRIAL.assign(baseline=50.0, n=3, row=7))) == expected


@pytest.mark.parametrize(
    ("study", "frame", "words"),
    [
        (UNSIMULATED, TRIAL.assign(baseline=50.0), "`baseline` reads like a prior"),
        (SIMULATED, TRIAL.assign(sd=0.5), "column `sd`"),
        (
            {"analyses": {"main": {"model": {"p": "beta(1, 1)", "y": "binomial(n, p)"}}}},
            TRIAL.assign(n=25),
            "column `n`",
        ),
        (SIMULATED, TRIAL.assign(arm=[1, 2] * 10), "must hold 0 and 1"),
        (
            SIMULATED | {"generate": {"arm": "allocate(1, 1, 1)", "y": "normal(0, 1)"}},
            TRIAL.assign(arm=[1, 2, 3, 3] * 5),
            "from 0 to 2",
        ),
    ],
)
def test_a_column_that_would_be_misread_is_refused(study, frame, words):
    with pytest.raises(InputError, match=words):
        fit(study, frame)


def test_the_hint_for_blanks_can_be_pasted(data):
    data = data.assign(**{"body mass": data["x"].mask(data.index < 2)})
    with pytest.raises(InputError) as refused:
        fit(weighting({"fit": "`body mass`"}), data)
    rows = str(refused.value).rpartition("rows: ")[2]
    assert values(fit(weighting({"fit": "`body mass`"}, rows=rows), data))["rows_excluded"] == 2


def test_a_cohort_loses_only_the_rows_that_nothing_can_be_drawn_for(data, tmp_path):
    data.assign(x=data["x"].mask(data.index < 2)).to_csv(tmp_path / "cohort.csv", index=False)
    study = weighting(rows="not missing(x)") | {"seed": 1, "cohort": str(tmp_path / "cohort.csv")}
    _, (plan,) = make_plans(study | {"generate": {"a": "bernoulli(fitted(main))"}})
    assert plan.resolved.n == len(data) - 2
    _, (plan,) = make_plans(study | {"generate": {"a": "bernoulli(where(missing(x), 0.5, fitted(main)))"}})
    assert plan.resolved.n == len(data)


def test_a_blank_outcome_in_a_cohort_is_pointed_to(data, tmp_path):
    data.assign(y=data["y"].mask(data.index < 2)).to_csv(tmp_path / "cohort.csv", index=False)
    study = weighting() | {"seed": 1, "cohort": str(tmp_path / "cohort.csv")}
    with pytest.raises(InputError, match=r"(?s)`y` in 2.*not missing\(y\)"):
        check(study | {"generate": {"a": "bernoulli(fitted(main))"}}, workers=1)


def test_a_vector_is_estimated_by_nuts_where_importance_sampling_has_no_draws(tmp_path):
    groups = MOST_PARAMETERS + 1
    model = {"mu": f"normal(0, 1, size={groups})", "y": "normal(mu[group], 1)"}
    study = {"estimands": {"mu": {}}, "analyses": {"plan": {"model": model, "engine": "importance"}}}
    data = pd.DataFrame({"group": range(groups), "y": np.linspace(-2, 2, groups)})
    table = fit(study, data, tmp_path, report=False)
    means = table.query("measure == 'estimate'")["value"].to_numpy(float)
    assert means == pytest.approx(data["y"] / 2, abs=0.06)  # 5 errors of the mean of 4,000 draws
