"""`estimator: maximum_likelihood`, `cox` and `z(...)`, against closed forms and figures from R's survival."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import calibrant
from calibrant.models.graph import log_density
from calibrant.models.likelihood import linear
from calibrant.models.likelihood.verify import plain_log_likelihood
from calibrant.models.risk_sets import risk_sets
from calibrant.simulate.data.generate import as_observed, first_replicates
from calibrant.simulate.methods import likelihood
from calibrant.simulate.methods.fitting import fit_whole
from calibrant.simulate.planning import make_plans
from calibrant.study.errors import InputError

Z = stats.norm.ppf(0.975)
VAGUE = "normal(0, 10)"
COX = {"effect": VAGUE, "time": "cox(effect*arm, event=died)"}
TIMES = pd.DataFrame(
    {
        "time": [0, 2, 2, 3, 5, 5, 8, 9, 2, 4, 5, 6, 8, 10, 12, 12],
        "died": [1, 1, 1, 0, 1, 1, 1, 0, 1, 0, 1, 1, 0, 1, 1, 0],
        "arm": [0] * 8 + [1] * 8,
        "site": [0, 1] * 8,
        "w": [1, 2, 0.5, 1.5] * 4,
    }
)
BINARY = pd.DataFrame({"arm": [0] * 20 + [1] * 30, "y": [1] * 5 + [0] * 15 + [1] * 18 + [0] * 12})
RATES = {"p": "beta(40, 2, size=2)", "y": "bernoulli(p[arm])"}
GENERATE = {
    "arm": "allocate(1, 1)",
    "x": "normal(0, 1)",
    "site": "categorical([0.6, 0.3, 0.1])",
    "w": "uniform(0.5, 2)",
    "y": "normal(x + arm, 2)",
    "b": "bernoulli(0.2)",
    "death": "exponential(0.2*exp(0.3*x))",
    "time": "floor(minimum(death, 8))",
    "died": "death < 8",
}


def study_of(model, estimands=("effect",), analysis=(), **more):
    return {
        "seed": 3,
        "estimands": dict.fromkeys(estimands, 0),
        "analyses": {"main": {"model": model, "estimator": "maximum_likelihood", **dict(analysis)}},
    } | more


def simulated(model, n=40, **more):
    return study_of(model, **({"scenarios": {"n": n}, "generate": GENERATE, "replicates": 20} | more))


def fitted(model, data, estimands=("effect",), **more):
    study = study_of(model, **more) | {"estimands": dict.fromkeys(estimands)}
    return calibrant.fit(study, data).set_index(["quantity", "measure"])["value"]


def summary(figures, name="effect"):
    return [figures[name, measure] for measure in ("estimate", "se", "low", "high")]


def fits_of(study, count):
    plan = make_plans(study)[1][0]
    trials = as_observed(plan, first_replicates(plan, count))
    return plan, trials, fit_whole(plan, plan.analyses["main"], trials)


def test_cox_with_ties_and_a_time_of_zero_is_that_of_coxph():
    assert summary(fitted(COX, TIMES))[:2] == pytest.approx([-1.131198528, 0.713659044], abs=1e-9)


def test_cox_with_strata_and_weights_is_that_of_coxph():
    model = COX | {"time": "cox(effect*arm, event=died, strata=site, weight=w)"}
    assert summary(fitted(model, TIMES))[:2] == pytest.approx([-1.3058258504, 0.7039237795], abs=1e-9)


STRATIFIED = {
    "effect": VAGUE,
    "slope": VAGUE,
    "time": "cox(effect*arm + slope*x, event=died, strata=[site, b], weight=w, rows=x > -1)",
}


def test_each_cox_fit_of_a_batch_is_its_own_maximum():
    plan, trials, fits = fits_of(simulated(STRATIFIED), 6)
    program = plan.analyses["main"].resolved.program
    for position in range(6):
        one = trials.take([position])
        best = optimize.minimize(lambda b, one=one: -plain_log_likelihood(program, one, b[None])[0], [0, 0])
        assert fits.estimates["effect"].estimate[position, 0] == pytest.approx(best.x[0], abs=1e-4)


@pytest.mark.parametrize("model", [COX, STRATIFIED], ids=["plain", "stratified"])
def test_the_sampled_cox_model_has_the_partial_likelihood(model):
    plan, trials, _ = fits_of(simulated(model), 2)
    program = plan.analyses["main"].resolved.program
    points = np.random.default_rng(0).normal(0, 3, (4, len(program.priors)))
    named = {name: np.tile(points[:, [at]], (2, 1, 1)) for at, name in enumerate(program.priors)}
    prior = stats.norm.logpdf(points, 0, 10).sum(axis=1)
    expected = [plain_log_likelihood(program, trials.take([position]), points) + prior for position in (0, 1)]
    assert log_density(program, trials, named) == pytest.approx(np.array(expected))


@pytest.mark.parametrize(
    ("prior", "sd"),
    [
        ("half_normal(0.1)", "s"),
        ("normal(0, 1)", "exp(s/2)"),
        ("half_cauchy(1)", "where(arm, s, s)"),
        ("gamma(2, 1)", "1/sqrt(s)"),
    ],
)
def test_a_linear_normal_model_is_the_t_test_however_its_sd_is_written(prior, sd):
    data = pd.DataFrame({"arm": [0, 0, 0, 1, 1, 1, 1], "y": [1.2, 3.1, 0.4, -2.2, 0.3, -4.0, -1.1]})
    model = {"m": "normal(50, 1, size=2)", "s": prior, "y": f"normal(m[arm], {sd})", "effect": "m[1] - m[0]"}
    figures = fitted(model, data, decisions={"lower": "z(effect) < -1.96"})
    test = stats.ttest_ind(data.y[3:], data.y[:3])
    assert summary(figures)[2:] == pytest.approx(list(test.confidence_interval()))
    assert figures["z(effect)", "value"] == pytest.approx(stats.norm.ppf(test.pvalue / 2))


def test_an_sd_about_a_known_mean_has_all_the_degrees_of_freedom():
    data = pd.DataFrame({"y": [1.0, -2, 4, 3]})
    figures = fitted({"effect": "uniform(0, 50)", "y": "normal(1, effect)"}, data)
    assert figures["effect", "estimate"] == pytest.approx(np.sqrt(22 / 4))


def test_huge_counts_and_an_outlying_covariate_are_fitted():
    counts = pd.DataFrame({"y": 4e10 + np.arange(50) * 1e4})
    figures = fitted({"effect": "gamma(1, 1)", "y": "poisson(effect)"}, counts)
    assert figures["effect", "estimate"] == pytest.approx(counts.y.mean(), rel=1e-12)

    model = {"a": VAGUE, "effect": VAGUE, "y": "bernoulli(expit(a + effect*arm))"}
    with_outlier = pd.concat([BINARY, pd.DataFrame({"arm": [2000], "y": [1]})])
    assert summary(fitted(model, with_outlier)) == pytest.approx(summary(fitted(model, BINARY)))


def test_each_interval_is_on_the_scale_of_its_estimands_range():
    lines = {"difference": "p[1] - p[0]", "ratio": "p[1]/p[0]", "control": "p[0]"}
    figures = fitted(RATES | lines, BINARY, list(lines))
    both = np.array([-Z, Z])
    se = np.sqrt(0.25 * 0.75 / 20 + 0.6 * 0.4 / 30)
    assert summary(figures, "difference") == pytest.approx([0.35, se, *(0.35 + both * se)])
    se = np.sqrt(1 / 5 - 1 / 20 + 1 / 18 - 1 / 30)  # Katz's interval
    assert summary(figures, "ratio") == pytest.approx([2.4, 2.4 * se, *(2.4 * np.exp(both * se))])
    ends = special.expit(np.log(5 / 15) + both * np.sqrt(1 / 5 + 1 / 15))
    assert summary(figures, "control")[2:] == pytest.approx(ends)


def test_logistic_regression_gives_woolfs_log_odds_ratio():
    model = {"a": VAGUE, "effect": "normal(0, 0.01)", "y": "bernoulli(expit(a + effect*arm))"}
    expected = [np.log(18 * 15 / (12 * 5)), np.sqrt(1 / 5 + 1 / 15 + 1 / 18 + 1 / 12)]
    assert summary(fitted(model, BINARY))[:2] == pytest.approx(expected)


@pytest.mark.parametrize(
    "line",
    [
        {"time": "exponential(rate*hr^arm, event=died)"},
        {"died": "poisson(rate*hr^arm*time)"},
        {"time": "piecewise_exponential([rate, rate]*hr^arm, cuts=[5], event=died)"},
        {"time": "weibull(1, 1/(rate*hr^arm), event=died)"},  # on the compiled density
    ],
)
def test_a_constant_hazard_is_events_over_exposure(line):
    data = TIMES[1:].assign(time=TIMES.time * 1000)
    model = {"rate": "gamma(1, 1)", "hr": "lognormal(0, 1)", "effect": "log(hr)"} | line
    expected = [np.log((5 / 59) / (5 / 34)), np.sqrt(2 / 5)]
    assert summary(fitted(model, data))[:2] == pytest.approx(expected, rel=1e-6)
    no_deaths = data.assign(died=data.died * (1 - data.arm))
    with pytest.warns(UserWarning, match="no maximum"):
        assert fitted(model, no_deaths)["failed", "value"] == 1


def test_a_trial_fails_exactly_when_a_cell_of_its_table_is_empty():
    model = {"a": VAGUE, "effect": VAGUE, "b": "bernoulli(expit(a + effect*arm))"}
    _, trials, fits = fits_of(simulated(model, n=12), 300)
    events = np.stack(
        [(trials.values["b"] * (trials.values["arm"] == arm)).sum(axis=(1, 2)) for arm in (0, 1)]
    )
    assert 50 < fits.failed.sum() < 250
    assert (fits.failed == ((events == 0) | (events == 6)).any(axis=0)).all()
    assert {problem.cause for problem in fits.problems[fits.failed]} == {"no maximum"}


def test_a_cox_fit_fails_exactly_when_its_likelihood_is_monotone():
    _, trials, fits = fits_of(simulated(COX | {"time": "cox(effect*arm, event=b)"}, n=12), 300)
    time, event, arm = (trials.values[name][..., 0] for name in ("time", "b", "arm"))
    faces_other_arm = [
        ((event == 1) & (arm == own) & (time <= np.where(arm != own, time, -1).max(1, keepdims=True))).any(1)
        for own in (0, 1)
    ]
    assert (fits.failed == ~(faces_other_arm[0] & faces_other_arm[1])).all()


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ({"effect": "normal(0, 1, upper=-5)", "y": "normal(effect*arm, 2)"}, "maximum on a bound"),
        ({"effect": VAGUE, "a": VAGUE, "y": "normal(effect + 2*a, 2)"}, "not identified"),
        ({"a": VAGUE} | COX | {"time": "cox(0.1*a + effect*arm, event=died)"}, "not identified"),
        ({"effect": VAGUE, "s": "half_normal(1)", "x": "normal(effect*x, s, observed=x)"}, "no maximum"),
    ],
)
def test_a_fit_without_an_answer_says_why(model, cause):
    fits = fits_of(simulated(model), 3)[2]
    assert [problem.cause for problem in fits.problems] == [cause] * 3
    assert np.isnan(fits.estimates["effect"].estimate).all()


def test_a_wrong_fast_fit_stops_the_run(monkeypatch):
    monkeypatch.setattr(likelihood, "_checked", set())
    monkeypatch.setattr(linear, "risk_sets", lambda *data: replace(risk_sets(*data), ties=None))
    with pytest.raises(InputError, match="does not maximise"):
        fitted(COX, TIMES)


def test_the_t_test_keeps_its_level_at_a_look_with_pending_outcomes(quick_run, figure_of):
    model = {"a": VAGUE, "effect": VAGUE, "s": "half_normal(1)", "y": "normal(a + effect*arm, s)"}
    study = simulated(
        model,
        replicates=4000,
        generate={"entry": "accrue(1)", "arm": "allocate(1, 1, block=2)", "y": "normal(0, 3)"},
        timing={"entry": "entry", "delay": {"y": 5}},
        looks=[{"at": 6, "counting": "y", "success": "z(effect) > normal_quantile(0.95)"}],
        decisions={"success": "low(effect) > 0"},
    )
    early = figure_of(quick_run(study), "success@6", "rate")
    assert early.value == pytest.approx(0.05, abs=3 * early.mcse)


def test_z_of_a_posterior_is_its_estimate_over_its_se(quick_run, figure_of):
    model = {"effect": "normal(0, 1)", "y": "normal(effect*arm, 2)"}
    outputs = {"gap": "abs(z(effect) - estimate(effect)/se(effect))"}
    results = quick_run(simulated(model, analysis={"estimator": "mean"}, outputs=outputs))
    assert figure_of(results, "gap", "mean").value == 0


NORMAL = {"effect": VAGUE, "y": "normal(effect*arm, 1)"}
SD = {"tau": "half_normal(1)"}
PREDICTS = {
    "looks": [{"at": 20, "futility": "predictive(win) < 0.1"}],
    "decisions": {"win": "P(effect < 0) > 0.9"},
}


@pytest.mark.parametrize(
    ("study", "words"),
    [
        (simulated(SD | NORMAL | {"effect": "normal(0, tau)"}), "hierarchical"),
        (
            simulated(SD | {"u": "normal(0, 1, size=3)"} | NORMAL | {"y": "normal(effect + tau*u[site], 1)"}),
            "hierarchical",
        ),
        (simulated({"effect": VAGUE, "a": VAGUE, "y": "normal(a, 1)"}), "no likelihood reads `effect`"),
        (simulated(NORMAL, analysis={"engine": "nuts"}), "does not apply to maximum likelihood"),
        (simulated(NORMAL, decisions={"win": "P(effect > 0) > 0.9"}), "posterior probability"),
        (simulated(NORMAL | {"hr": "exp(effect)"}, decisions={"win": "z(hr) > 2"}), "only one sign"),
        (simulated(COX, generate=GENERATE | {"y": "cox(x)"}), "no baseline hazard"),
        (simulated(COX | {"time": "cox(effect*arm, strata=effect*x)"}), "`strata=` depends on a parameter"),
        (
            simulated(
                COX, analysis={"estimator": "mean"}, timing={"delay": {"time": 0, "died": 0}}, **PREDICTS
            ),
            "no baseline hazard",
        ),
    ],
)
def test_refusals(study, words):
    with pytest.raises(InputError, match=words):
        make_plans(study)
