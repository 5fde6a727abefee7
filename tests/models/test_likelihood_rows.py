"""`rows=` on one likelihood, against closed forms and a model written in plain PyMC."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import calibrant
from calibrant.models.validity import invalid_data_problems
from calibrant.simulate.data.generate import as_observed, first_replicates
from calibrant.simulate.planning import make_plans
from calibrant.study.errors import InputError

LINES = {
    "arm": "allocate(1, 1)",
    "x": "normal(0, 1)",
    "y1": "normal(1, 1)",
    "y2": "normal(1 + x, 1)",
    "size": "1 + poisson(3)",
    "k": "binomial(size, 0.4)",
    "t": "exponential(1, lower=2)",
    "gone": "bernoulli(0.3)",
}
SEEN = "rows=not missing(y2)"
VISITS = {"m": "normal(0, 2)", "y1": "normal(m, 1)", "y2": f"normal(m + x, 1, {SEEN})"}


def study_of(model, analysis=(), **more):
    return {
        "seed": 8,
        "replicates": 3,
        "scenarios": {"n": 40},
        "generate": LINES,
        "missing": dict.fromkeys(["x", "y2", "size", "k", "t"], "gone"),
        "estimands": {"m": 1},
        "analyses": {"main": {"model": model, **dict(analysis)}},
    } | more


def trials_of(study):
    plan = make_plans(study)[1][0]
    return plan, as_observed(plan, first_replicates(plan, 3))


def fitted(quick_run, study):
    """The first trial's posterior mean and SD of `m`, and its data."""
    plan, trials = trials_of(study)
    row = quick_run(study).rows(plan.resolved.scenario.label, "main").iloc[0]
    return row["m.estimate"], row["m.se"], {name: x[:, 0] for name, x in trials.data(0).items()}


@pytest.mark.parametrize(
    "model", [VISITS, {"m": "normal(0, 2)", "eta": "m + x"} | VISITS | {"y2": f"normal(eta, 1, {SEEN})"}]
)
def test_a_normal_mean_keeps_the_first_visits_of_those_who_left(quick_run, model):
    mean, sd, data = fitted(quick_run, study_of(model))
    precision = 1 / 4 + 40 + (data["gone"] == 0).sum()
    assert mean == pytest.approx((data["y1"].sum() + np.nansum(data["y2"] - data["x"])) / precision)
    assert sd == pytest.approx(precision**-0.5)


def test_an_unknown_condition_is_outside_the_rows_and_a_weight_still_applies(quick_run):
    model = {"m": "beta(1, 2)", "k": "binomial(size, m, weight=0.5, rows=x > 0)"}
    mean, sd, data = fitted(quick_run, study_of(model))
    events, trials = (data[name][data["x"] > 0].sum() for name in ("k", "size"))
    posterior = stats.beta(1 + events / 2, 2 + (trials - events) / 2)
    assert (mean, sd) == pytest.approx((posterior.mean(), posterior.std()))


def test_an_unknown_variance_counts_only_the_rows(quick_run):
    priors = {"m": "normal(0, 2)", "s": "half_normal(2)"}
    restricted = fitted(quick_run, study_of(priors | {"y2": f"normal(m + x, s, {SEEN})"}))
    complete = fitted(quick_run, study_of(priors | {"y2": "normal(m + x, s)"}, {"rows": "not missing(y2)"}))
    assert restricted[:2] == pytest.approx(complete[:2], rel=1e-6)


def test_sampling_agrees_with_the_density_of_plain_pymc(quick_run):
    import pymc as pm

    model = VISITS | {"y2": f"student_t(4, m + x, 1, {SEEN})"}
    mean, sd, data = fitted(quick_run, study_of(model, {"engine": "nuts"}))
    seen = data["gone"] == 0
    with pm.Model() as plain:
        m = pm.Normal("m", 0, 2)
        pm.Normal("y1", m, 1, observed=data["y1"])
        pm.StudentT("y2", nu=4, mu=m + data["x"][seen], sigma=1, observed=data["y2"][seen])
    log_density, grid = plain.compile_logp(mode="FAST_COMPILE"), np.linspace(0, 2, 201)
    mass = np.exp([log_density({"m": value}) for value in grid])
    expected = np.average(grid, weights=mass)
    spread = np.sqrt(np.average((grid - expected) ** 2, weights=mass))
    error = spread / np.sqrt(400)  # at the least effective sample size that counts as converged
    assert mean == pytest.approx(expected, abs=4 * error)
    assert sd == pytest.approx(spread, abs=4 * error / np.sqrt(2))


@pytest.mark.parametrize(
    "lines",
    [
        {"t": f"weibull(size, exp(m*x), lower=2, event=k > 0, {SEEN})"},
        {"t": f"uniform(t - size, 30 + exp(m), {SEEN})"},
        {"k": f"poisson(exp(m)*[1, 2][size > 2], upper=size, {SEEN})"},
        {"k": f"ordered_logistic(m, x + [0, 1, 2, 3, 4, 5, 6, 7, 8, 9], {SEEN})"},
        {"y2": f"mixture([expit(x), 1 - expit(x)], [normal(m, size), normal(x, 1)], {SEEN})"},
        {"u": "normal(m, 1, size=2)", "y1": "normal(u[arm - 1], 1, rows=arm > 0)"},
    ],
)
def test_data_outside_the_rows_make_no_fit_fail(lines):
    plan, trials = trials_of(study_of({"m": "normal(0, 1)"} | lines))
    assert invalid_data_problems(plan.resolved.analyses["main"].program, trials) == {}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("normal(m, 1)", r"write `rows=not missing\(y2\)` in the line `y2`"),
        ("normal(m, 1, rows=arm == 1)", r"rows=arm == 1 and not missing\(y2\)"),
        ("normal(m, 1, rows=m > 0)", "`rows=` depends on a parameter"),
        ("normal(m, 1, rows=[arm, arm])", "`rows=` is a vector"),
        ("normal(m, 1, observed=2, rows=arm == 1)", "`rows=` picks participants"),
    ],
)
def test_refusals_name_their_cause(quick_run, line, message):
    with pytest.raises(InputError, match=message):
        quick_run(study_of(VISITS | {"y2": line}))


def test_a_prediction_is_refused_by_name(quick_run):
    rules = {
        "decisions": {"success": "P(m > 0) > 0.9"},
        "looks": [{"at": 20, "futility": "predictive(success) < 0.1"}],
    }
    with pytest.raises(InputError, match=r"`predictive`.*`y2`"):
        quick_run(study_of(VISITS | {"y2": "normal(m, 1, rows=arm == 1 and not missing(y2))"}, **rules))


def test_a_real_file_keeps_the_rows_with_a_blank_visit():
    data = pd.DataFrame({"x": [0, 1, np.nan, 0], "y1": [1, 2, 3, 4], "y2": [2, 4, np.nan, np.nan]})
    table = calibrant.fit(study_of(VISITS, scenarios={"n": 4}), data)
    figures = table[table.quantity == "m"].set_index("measure").value
    assert figures["estimate"] == pytest.approx((10 + 2 + 3) / (6 + 1 / 4))


def test_calibration_passes_with_blanks_outside_the_rows():
    table = calibrant.sbc(study_of(VISITS), replicates=300, workers=1, progress=False)
    assert list(table.verdict) == ["passes"]
