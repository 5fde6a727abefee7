"""Repeated measures: the PyMC model, REML and the collapsed engine, against plain implementations."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytensor.tensor as pt
import pytest
import yaml
from scipy import optimize, special, stats

import calibrant
from calibrant.models import visit_graph
from calibrant.models.compiled.leaves import interpreted
from calibrant.models.engine import Seeds
from calibrant.models.graph import log_density
from calibrant.models.visits import restricted
from calibrant.models.visits.engine import CollapsedEngine
from calibrant.models.visits.scales import VisitPriors
from calibrant.simulate.data.generate import as_observed, first_replicates
from calibrant.simulate.methods import likelihood
from calibrant.simulate.methods.fitting import fit_whole
from calibrant.simulate.planning import make_plans
from calibrant.simulate.tasks.sbc.ranks import rank_truths
from calibrant.simulate.tasks.sbc.redrawing import redraw
from calibrant.study.errors import InputError

FOUR_VISITS = Path(__file__).parents[3] / "shared" / "data" / "four_visits.csv"
LAGS = np.abs(np.subtract.outer(range(3), range(3)))
GENERATE = {
    "arm": "allocate(2, 1)",
    "x": "normal(60, 10)",
    "y": "multi_normal(0.1*x + [0, 1, 2]*arm, [1, 2, 3], [[1, 0.7, 0.2], [0.7, 1, 0.5], [0.2, 0.5, 1]])",
    "skips": "bernoulli(0.2, size=3)",
}
MEANS = {"a": "normal(0, 20, size=3)", "gain": "normal(0, 20, size=3)", "b": "normal(0, 20)"}
UNSTRUCTURED = {"sd": "half_normal(5, size=3)", "corr": "lkj(2, size=3)"}
AUTOREGRESSIVE = {"sd": "half_normal(5)", "rho": "uniform(-1, 1)", "corr": "ar1(rho)"}


def study(covariance, n=50, keywords="", **settings):
    outcome = {"y": f"multi_normal(a + gain*arm + b*x, sd, corr{keywords})", "effect": "gain[2]"}
    return {
        "seed": 3,
        "scenarios": {"n": n},
        "generate": dict(GENERATE),
        "missing": {"y": "skips"},
        "estimands": {"effect": 2},
        "analyses": {"main": {"model": MEANS | covariance | outcome, **settings}},
    }


def by_reml(covariance, **options):
    return study(covariance, estimator="maximum_likelihood", **options)


def planned(given, count=1):
    _, (plan,) = make_plans(given)
    return plan, plan.analyses["main"], as_observed(plan, first_replicates(plan, count))


def fitted(given, count=1):
    plan, analysis, trials = planned(given, count)
    return fit_whole(plan, analysis, trials), trials


def participants(trials):
    """Each participant's arm, design, visits seen and outcomes."""
    for arm, x, y in zip(*(trials.values[name][0] for name in ("arm", "x", "y")), strict=True):
        seen = ~np.isnan(y)
        if seen.any():
            yield arm[0], np.hstack([np.eye(3), arm * np.eye(3), np.full((3, 1), x)])[seen], seen, y[seen]


def generalised_least_squares(trials, covariance_of, prior_precision=0.0):
    """The restricted log likelihood, and the effect's estimate and variance, a participant at a time."""
    information, total, deviance = prior_precision * np.eye(7), np.zeros(7), 0.0
    for arm, design, seen, y in participants(trials):
        covariance = covariance_of(arm)[np.ix_(seen, seen)]
        inverse = np.linalg.inv(covariance)
        information, total = information + design.T @ inverse @ design, total + design.T @ inverse @ y
        deviance += np.log(np.linalg.det(covariance)) + y @ inverse @ y
    variance = np.linalg.inv(information)
    deviance += np.log(np.linalg.det(information)) - total @ variance @ total
    return -deviance / 2, (variance @ total)[5], variance[5, 5]


def from_cholesky(theta):
    root = np.zeros((3, 3))
    root[np.tril_indices(3)] = theta
    return root @ root.T


STRUCTURES = {
    "unstructured": (UNSTRUCTURED, [1, 1, 1, 1, 1, 2], lambda theta, arm: from_cholesky(theta)),
    "ar1": (AUTOREGRESSIVE, [2, 0.5], lambda theta, arm: theta[0] ** 2 * theta[1] ** LAGS),
    "exchangeable, by arm": (
        {
            "log_sd": "normal(0, 5, size=2)",
            "sd": "exp(log_sd[arm])",
            "rho": "uniform(-1, 1, size=2)",
            "corr": "exchangeable(rho[arm])",
        },
        [2, 2, 0.3, 0.3],
        lambda theta, arm: theta[int(arm)] ** 2 * theta[2 + int(arm)] ** np.sign(LAGS),
    ),
}


@pytest.mark.parametrize("structure", STRUCTURES)
def test_reml_and_satterthwaite_agree_with_a_plain_fit(structure):
    lines, start, covariance = STRUCTURES[structure]
    fits, trials = fitted(by_reml(lines, n=36))

    def plain(theta):
        return generalised_least_squares(trials, lambda arm: covariance(theta, arm))

    with np.errstate(invalid="ignore"):
        theta = optimize.minimize(
            lambda x: np.nan_to_num(-plain(x)[0], nan=1e6), start, method="SLSQP", tol=1e-11
        ).x
    steps = 1e-3 * np.eye(len(theta))

    def gradient(part, at):
        return np.array([plain(at + step)[part] - plain(at - step)[part] for step in steps]) / 2e-3

    information = np.array([gradient(0, theta - step) - gradient(0, theta + step) for step in steps]) / 2e-3
    _, estimate, variance = plain(theta)
    slope = gradient(2, theta)
    df = 2 * variance**2 / (slope @ np.linalg.solve(information, slope))
    effect = fits.estimates["effect"]
    assert (effect.estimate.item(), effect.se.item()) == pytest.approx((estimate, variance**0.5), abs=1e-4)
    assert fits.diagnostics["df of effect"].item() == pytest.approx(df, rel=2e-3)
    assert effect.low.item() == pytest.approx(estimate - stats.t.ppf(0.975, df) * variance**0.5, abs=1e-3)


def test_with_no_blanks_and_no_covariate_it_is_the_t_test():
    given = by_reml(UNSTRUCTURED, n=15) | {"missing": {}, "outputs": {"score": "z(effect)"}}
    model = given["analyses"]["main"]["model"]
    model["y"] = "multi_normal(a + gain*arm, sd, corr)"
    del model["b"]
    plan, analysis, trials = planned(given)
    fits = fit_whole(plan, analysis, trials, list(analysis.resolved.outputs.values()))
    last, arm = trials.values["y"][0, :, 2], trials.values["arm"][0, :, 0]
    test = stats.ttest_ind(last[arm == 1], last[arm == 0], alternative="greater")
    assert fits.diagnostics["df of effect"].item() == pytest.approx(13, rel=1e-5)
    assert next(iter(fits.terms.values())).value.item() == pytest.approx(
        stats.norm.isf(test.pvalue), rel=1e-5
    )


def test_rows_on_a_likelihood_restrict_it_alone():
    """Two likelihoods, one for each arm, are one likelihood with a covariance for each arm."""
    two = {"s0": "half_normal(5)", "s1": "half_normal(5)", "r0": "uniform(-1, 1)", "r1": "uniform(-1, 1)"}
    together = by_reml(two | {"sd": "where(arm == 1, s1, s0)", "corr": "where(arm == 1, ar1(r1), ar1(r0))"})
    apart = by_reml({})
    apart["analyses"]["main"]["model"] = MEANS | two | {
        "controls": "multi_normal(a + b*x, s0, ar1(r0), observed=y, rows=arm == 0)",
        "treated": "multi_normal(a + gain + b*x, s1, ar1(r1), observed=y, rows=arm == 1)",
        "effect": "gain[2]",
    }  # fmt: skip
    first, second = (fitted(given, 3)[0] for given in (together, apart))
    assert first.estimates["effect"].low == pytest.approx(second.estimates["effect"].low, abs=1e-5)


def test_a_weight_counts_a_participant_that_often():
    plan, analysis, trials = planned(by_reml(AUTOREGRESSIVE))
    rows = np.repeat(np.arange(trials.n), 1 + trials.values["arm"][0, :, 0].astype(int))
    values = {name: x[:, rows] if name in trials.columns else x for name, x in trials.values.items()}
    repeated = replace(trials, n=len(rows), values=values, mask=trials.mask[:, rows])
    weighted, _ = fitted(by_reml(AUTOREGRESSIVE, keywords=", weight=1 + arm"))
    expected = fit_whole(plan, analysis, repeated).estimates["effect"].low
    assert weighted.estimates["effect"].low == pytest.approx(expected, abs=1e-5)


def test_a_fit_does_not_depend_on_the_others_in_its_batch():
    plan, analysis, trials = planned(by_reml(STRUCTURES["exchangeable, by arm"][0], n=21), 6)
    together = fit_whole(plan, analysis, trials).estimates["effect"].low
    alone = [fit_whole(plan, analysis, trials.take([i])).estimates["effect"].low[0] for i in range(6)]
    assert together == pytest.approx(np.array(alone), abs=1e-6, nan_ok=True)


@pytest.mark.parametrize(
    ("covariance", "blanks", "cause"),
    [
        (UNSTRUCTURED, "[0, 0, 1]", "not identified"),
        (UNSTRUCTURED, "[row % 2, 1 - row % 2, 0]", "not identified"),
        (UNSTRUCTURED, "row >= 4", "no maximum"),
        (UNSTRUCTURED, "row >= 0", "not identified"),
        (AUTOREGRESSIVE | {"rho": "uniform(-1, 0.1)"}, "skips", "no maximum"),
    ],
)
def test_a_fit_with_no_optimum_fails_with_its_reason(covariance, blanks, cause):
    fits, _ = fitted(by_reml(covariance) | {"missing": {"y": blanks}})
    assert fits.failed.all() and fits.problems[0].cause == cause
    assert np.isnan(fits.estimates["effect"].estimate).all()


def test_the_checks_of_a_run_notice_a_dropped_term(monkeypatch):
    monkeypatch.setattr(VisitPriors, "log_density", lambda _, scales, theta: scales.log_jacobian(theta))
    _, analysis, trials = planned(study(AUTOREGRESSIVE))
    with pytest.raises(InputError, match="differs from the PyMC model"):
        CollapsedEngine(analysis.resolved).fit(trials, Seeds((0,)))

    monkeypatch.setattr(restricted, "_curvature", lambda *given: 0.0)
    monkeypatch.setattr(likelihood, "_checked", set())
    with pytest.raises(InputError, match="does not maximise"):
        fitted(by_reml(AUTOREGRESSIVE))


def test_the_pymc_model_is_the_density_of_the_visits_seen():
    given = study({"sd": "half_normal(5, size=3)", "rho": "uniform(-1, 1)", "corr": "exchangeable(rho)"})
    given["generate"]["x"] = "bernoulli(0.5)"  # so that participants share their means
    _, analysis, trials = planned(given)
    beta, sd = np.array([0.1, 0.2, 0.3, 0, 1, 2, 0.5]), np.array([1.0, 2, 3])
    values = {"a": beta[:3], "gain": beta[3:6], "b": beta[6:], "sd": sd}
    points = {name: x[None, None] for name, x in values.items()}
    covariance = np.outer(sd, sd) * (-0.3) ** np.sign(LAGS)
    expected = stats.norm.logpdf(beta, 0, 20).sum() + stats.halfnorm.logpdf(sd, 0, 5).sum() + np.log(0.5)
    for _, design, seen, y in participants(trials):
        expected += stats.multivariate_normal.logpdf(y, design @ beta, covariance[np.ix_(seen, seen)])
    program = analysis.resolved.program
    assert log_density(program, trials, points | {"rho": np.full((1, 1, 1), -0.3)}) == pytest.approx(expected)
    with pytest.raises(ValueError, match="positive definite"):
        log_density(program, trials, points | {"rho": np.full((1, 1, 1), -0.6)})


def test_the_collapsed_engine_agrees_with_quadrature():
    given = study(AUTOREGRESSIVE, n=18)
    given["estimands"]["rho"] = 0.5
    _, analysis, trials = planned(given)
    assert analysis.engine == "collapsed"
    sd, rho = np.meshgrid(np.exp(np.linspace(0, 1.7, 24)), np.linspace(-0.6, 0.95, 24))
    height, mean, variance = np.transpose(
        [
            generalised_least_squares(trials, lambda _, s=s, r=r: s**2 * r**LAGS, 1 / 20**2)
            for s, r in zip(sd.flat, rho.flat, strict=True)
        ]
    )
    weights = special.softmax(height + stats.halfnorm.logpdf(sd.flat, 0, 5) + np.log(sd.flat))

    posterior, info = CollapsedEngine(analysis.resolved).fit(trials, Seeds((0,)))
    effect, correlation = (
        posterior.describe(analysis.resolved.expression(x), [0.025]) for x in given["estimands"]
    )
    assert not info.unconverged
    assert effect.mean.item() == pytest.approx(weights @ mean, abs=0.01 * effect.sd.item())
    assert weights @ stats.norm.cdf(effect.quantiles.item(), mean, variance**0.5) == pytest.approx(
        0.025, abs=0.004
    )
    assert correlation.mean.item() == pytest.approx(weights @ rho.ravel(), abs=0.04 * correlation.sd.item())


def test_the_collapsed_engine_matches_the_pymc_model_under_lkj_and_doubts_a_conflict():
    _, analysis, trials = planned(study(UNSTRUCTURED), 2)
    assert not CollapsedEngine(analysis.resolved).fit(trials, Seeds((0,)))[1].unconverged
    conflicting = study(UNSTRUCTURED, n=300)
    conflicting["analyses"]["main"]["model"]["gain"] = "normal(-8, 1, size=3)"
    _, analysis, trials = planned(conflicting)
    assert (
        CollapsedEngine(analysis.resolved).fit(trials, Seeds((0,)))[1].unconverged[0].cause
        == "prior conflict"
    )


def test_the_collapsed_engine_is_calibrated_on_trials_from_its_own_prior():
    plan, analysis, trials = planned(study(UNSTRUCTURED, n=120), 60)
    ranks = rank_truths(plan, redraw(plan, replace(analysis, escalates=False), trials))
    assert ranks.fits.converged.mean() > 0.9
    accepted = [rank[ranks.fits.converged] for rank in ranks.ranks.values()]  # the others would go to NUTS
    assert all(stats.kstest(rank, "uniform").pvalue > 1e-3 for rank in accepted)


@pytest.fixture
def mmrm_alone(reference_study):
    given = yaml.safe_load(reference_study("repeated-measures").read_text())
    del given["analyses"]["bayes"]
    return given


def test_the_reference_study_has_the_derived_mean_and_sd(mmrm_alone, quick_run, figure_of):
    results = quick_run(mmrm_alone, replicates=600)
    for quantity, measure, value, error in [
        ("effect", "mean", 2.988, 0.011),
        ("effect", "empirical_se", 1.129, 0.008),
        ("success", "rate", 0.769, 0.013),
    ]:
        row = figure_of(results, quantity, measure)
        assert abs(row.value - value) < 3 * np.hypot(row.mcse, error)


@pytest.mark.skipif(not FOUR_VISITS.exists(), reason="the file of four visits is not here")
def test_fit_agrees_with_the_mmrm_package(mmrm_alone, tmp_path):
    table = calibrant.fit(
        mmrm_alone | {"columns": {"y": ["v1", "v2", "v3", "v4"]}}, FOUR_VISITS, out=tmp_path
    )
    values = table.set_index(["quantity", "measure"]).value
    assert [values["effect", "estimate"], values["effect", "se"]] == pytest.approx([3.5684, 1.1455], abs=2e-4)
    assert values["df of effect", "value"] == pytest.approx(143.3, abs=0.05)


def test_the_inverse_in_the_pymc_model_has_the_right_values_and_gradient():
    matrices, weights = np.array([0.6**LAGS, (-0.3) ** LAGS]), np.arange(9.0).reshape(3, 3)
    inverse, log_determinant = visit_graph._gauss_jordan(matrices)
    assert inverse == pytest.approx(np.linalg.inv(matrices))
    assert log_determinant == pytest.approx(np.log(np.linalg.det(matrices)))
    assert np.isnan(visit_graph._gauss_jordan((-0.6) ** np.sign(LAGS)[None])[1]).all()

    rho = pt.scalar()
    inverse, log_determinant = visit_graph._Inverse()(rho ** LAGS[None].astype(float))
    total = (weights * inverse).sum() + log_determinant.sum()
    value_and_slope = interpreted([rho], [total, pt.grad(total, rho)])
    difference = (value_and_slope(0.50001)[0] - value_and_slope(0.49999)[0]) / 2e-5
    assert value_and_slope(0.5)[1] == pytest.approx(difference)


def test_the_example_is_unbiased_until_dropout_is_not_at_random(tmp_path, quick_run, figure_of):
    given = yaml.safe_load(Path(calibrant.init("repeated-measures", tmp_path)["file"][0]).read_text())
    given["scenarios"]["penalty"] = [0, 12]
    results = quick_run(given, replicates=60, report=True)
    at_random, tipped = (figure_of(results, "effect", "bias", analysis="mmrm", penalty=x) for x in (0, 12))
    assert abs(at_random.value) < 4 * at_random.mcse and tipped.value > 10 * tipped.mcse
    assert "they are missing at random" in next(tmp_path.rglob("appendix.html")).read_text()
