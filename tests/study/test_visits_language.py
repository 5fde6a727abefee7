"""Correlated visits as a study states them: how they are drawn, blanked and awaited, and what is refused."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from calibrant.simulate.data.generate import as_observed, first_replicates
from calibrant.simulate.data.timeline import Timeline
from calibrant.simulate.methods.fitting import fit_whole
from calibrant.simulate.planning import make_plans
from calibrant.simulate.trial import futures
from calibrant.simulate.trial.future_visits import given_seen_visits
from calibrant.study.errors import InputError
from calibrant.study.language.distributions import by_position
from calibrant.study.language.expression import parse, text

LAGS = np.abs(np.subtract.outer(range(3), range(3)))
MATRIX = [[1, 0.7, -0.2], [0.7, 1, 0.3], [-0.2, 0.3, 1]]
MODEL = {
    "a": "normal(0, 20, size=3)",
    "gain": "normal(0, 20, size=3)",
    "sd": "half_normal(5, size=3)",
    "corr": "lkj(1, size=3)",
    "y": "multi_normal(a + gain*arm, sd, corr)",
    "effect": "gain[2]",
}
CLOCK = {"entry": "row", "delay": {"y": [5, 10, 20]}}


def study(y="multi_normal([0, 1, 2]*arm, 2, ar1(0.7))", n=60, model=MODEL, lines=None, **sections):
    return {
        "seed": 2,
        "scenarios": {"n": n},
        "generate": {"arm": "allocate(1, 1)", "y": y, **(lines or {})},
        "estimands": {"effect": 2},
        "analyses": {"main": {"estimator": "maximum_likelihood", "model": model}},
    } | sections


def observed(given, count=1):
    _, (plan,) = make_plans(given)
    return plan, as_observed(plan, first_replicates(plan, count))


@pytest.mark.parametrize("random_numbers", ["independent", "common"])
@pytest.mark.parametrize(
    ("corr", "expected"),
    [
        ("ar1(-0.6)", (-0.6) ** LAGS),
        ("exchangeable(0.4)", 0.4 ** np.sign(LAGS)),
        (MATRIX, MATRIX),
        ("stated", MATRIX),
        ("structure", 0.5**LAGS),
    ],
)
def test_draws_have_the_stated_means_sds_and_correlations(corr, expected, random_numbers):
    parameters = {"stated": MATRIX, "structure": "ar1(0.5)"}
    line = f"multi_normal([1, 2, 3], [4, 5, 6], {corr})"
    y = observed(study(line, 20_000, parameters=parameters, random_numbers=random_numbers))[1].values["y"][0]
    assert y.mean(axis=0) == pytest.approx([1, 2, 3], abs=0.17)
    assert y.std(axis=0) == pytest.approx([4, 5, 6], rel=0.02)
    assert np.corrcoef(y.T) == pytest.approx(np.array(expected), abs=0.03)


def test_each_arm_may_have_its_own_correlation():
    _, trials = observed(study("multi_normal(0, 1, where(arm, ar1(0.8), exchangeable(0.1)), size=3)", 8000))
    y, arm = trials.values["y"][0], trials.values["arm"][0, :, 0]
    assert [np.corrcoef(y[arm == k].T)[0, 2] for k in (0, 1)] == pytest.approx([0.1, 0.64], abs=0.06)


def test_every_correlation_under_lkj_has_its_known_beta_distribution():
    _, trials = observed(study(n=2, parameters={"drawn": "lkj(1.5, size=4)"}), 3000)
    for pair in trials.values["drawn"][:, 0].T:
        assert stats.kstest(pair, stats.beta(2.5, 2.5, -1, 2).cdf).pvalue > 1e-3


def test_a_nested_list_prints_as_it_is_written():
    assert text(by_position(parse("[[1, r], [r, 1]]"))) == "[[1, r], [r, 1]]"


def test_missing_blanks_each_element_from_the_complete_values():
    lines = {"change": "y[2] - y[0]"}
    complete = observed(study(lines=lines))[1].values["y"]
    _, trials = observed(study(lines=lines, missing={"y": "[0, y[0] < 0, y[1] < 0]"}))
    assert (np.isnan(trials.values["y"][..., 1:]) == (complete[..., :2] < 0)).all()
    assert (np.isnan(trials.values["change"][..., 0]) == (complete[..., 1] < 0)).all()


def test_any_likelihood_of_a_vector_leaves_out_its_blank_elements():
    model = {"p": "beta(1, 1, size=3)", "y": "bernoulli(p)", "effect": "p[2]"}
    given = study("bernoulli(0.5, size=3)", missing={"y": "[0, 0, arm]"}, analyses={"main": {"model": model}})
    plan, trials = observed(given)
    estimate = fit_whole(plan, plan.analyses["main"], trials).estimates["effect"].estimate.item()
    assert estimate == pytest.approx((1 + np.nansum(trials.values["y"][..., 2])) / 32)


def test_a_look_uses_the_visits_that_are_due_and_no_others(quick_run):
    looks = [{"at": 40, "futility": "estimate(effect) < 100"}]
    given = study(timing=CLOCK, looks=looks)
    at_the_look = quick_run(given, replicates=3).rows("n=60", "main")["effect.estimate"]

    plan, trials = observed(study(n=60, missing={"y": "row + [5, 10, 20] > 39"}), 3)
    assert list(at_the_look) == pytest.approx(
        fit_whole(plan, plan.analyses["main"], trials).estimates["effect"].estimate[:, 0], abs=1e-6
    )

    plan, trials = observed(given)
    seen = Timeline.of(plan.resolved.clock, trials).censor(
        plan.resolved.clock, trials, np.arange(1), np.full(1, 39)
    )
    leaked = replace(seen, values={**seen.values, "y": np.nan_to_num(seen.values["y"], nan=1e3)})
    estimate = fit_whole(plan, plan.analyses["main"], leaked).estimates["effect"].estimate.item()
    assert estimate == pytest.approx(at_the_look[0], abs=1e-6)


def test_a_pending_visit_is_drawn_given_those_seen():
    sd, covariance = np.array([1.0, 2, 3]), np.outer([1, 2, 3], [1, 2, 3]) * np.array(MATRIX)
    drawn = np.random.default_rng(0).multivariate_normal(np.zeros(3), covariance, (40_000, 1))
    seen = np.broadcast_to([1.5, np.nan, -2], drawn.shape)
    given = given_seen_visits(
        by_position(parse(f"multi_normal(0, sd, {MATRIX})")), {"sd": sd[None, None]}, drawn, seen
    )[:, 0]
    slopes = np.linalg.solve(covariance[::2, ::2], covariance[1, ::2])
    assert given[:, ::2] == pytest.approx(seen[:, 0, ::2])
    assert given[:, 1].mean() == pytest.approx(slopes @ [1.5, -2], abs=0.025)
    assert given[:, 1].var() == pytest.approx(4 - slopes @ covariance[1, ::2], rel=0.03)


def test_futures_continue_each_participants_visits_and_dropout(quick_run, monkeypatch):
    refitted, refit = [], futures.fit_whole
    monkeypatch.setattr(futures, "fit_whole", lambda *given: refitted.append(given[2]) or refit(*given))
    given = study(
        "multi_normal([0, 1, 2]*arm, 2, ar1(0.95))",
        n=121,
        timing={"entry": "row", "delay": {"y": [0, 20, 40]}},
        missing={"y": "[0, row % 4 == 0, row % 4 == 0]"},
        looks=[{"at": 120, "futility": "predictive(success) < 0.1"}],
        decisions={"success": "low(effect) > 0"},
    )
    given["analyses"]["main"]["predict_with"] = {name: MODEL[name] for name in MODEL if name != "effect"}
    quick_run(given, replicates=1)
    y = refitted[-1].values["y"]
    assert np.isnan(y[:, 80:100:4, 2]).all() and not np.isnan(y[:, 81:100:4, 2]).any()
    assert np.ptp(y[:, 100:120, 0], axis=0).max() == 0
    assert np.isnan(y[:, 100:120:4, 1]).all()
    staying = [row for row in range(100, 120) if row % 4]
    assert 0.4 < y[:, staying, 1].std(axis=0).mean() < 0.9  # it is 0.62 given the first visit, and 2 if not


def model_with(**lines):
    return study(model=MODEL | lines)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (study("multi_normal(0, [1, 1, 1], exchangeable(-0.5))"), "above -0.5 and below 1"),
        (study("multi_normal(0, [1, 1, 1], ar1(1))"), "not positive definite"),
        (
            study("multi_normal(0, 1, [[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]])"),
            "not positive definite",
        ),
        (study("multi_normal(0, [1, 1, 1], ar1(0.5 + arm))"), "not positive definite"),
        (study("multi_normal(0, 1, [[1, 0.5], [0.4, 1]])"), "not symmetric"),
        (study("multi_normal(0, 1, [[4, 1], [1, 4]])"), "give the SDs separately"),
        (study("multi_normal([0, 0, 0], [1, 1], ar1(0.5))"), "lengths 2 and 3"),
        (study("multi_normal([0, 0, 0], 1, [[1, 0.5], [0.5, 1]])"), "`corr` is for 2 visits"),
        (study("multi_normal(0, 1, ar1(0.5))"), "how many visits"),
        (study("multi_normal([0, 0, 0], 1, 0.5)"), "not a correlation matrix"),
        (study("multi_normal([0, 0, 0], 1, [0.5, 1])"), "not a correlation matrix"),
        (study("multi_normal([0, 0, 0], 1, 0.9*ar1(0.5))"), "correlation structure"),
        (study("multi_normal(0, 1, ar1(0.5), size=31)"), "from 2 to 30"),
        (study("multi_normal([0, 0, 0], 1, ar1(0.5), lower=0)"), "does not take `lower=`"),
        (study("mixture([1], [multi_normal([0, 0, 0], 1, ar1(0.5))])"), "part of a mixture"),
        (study("multi_normal(0, 1, ar1(0.5), size=4)"), "lengths 3 and 4"),
        (study("normal(0, 1)"), "is not a vector"),
        (study(missing={"y": "[0, 1]"}), "has 2 elements, and `y` has 3"),
        (study(missing={"arm": "y > 0"}), "is a vector"),
        (study(timing=CLOCK | {"delay": {"y": [1, 2]}}), "the delay has 2 elements"),
        (model_with(corr="lkj(1, size=4)"), "`corr` is for 4 visits"),
        (model_with(corr="lkj(1)"), "write lkj"),
        (model_with(corr="lkj(0, size=3)"), "`eta` of lkj"),
        (model_with(corr="exchangeable(-0.7)"), "not positive definite"),
        (model_with(a="multi_normal([0, 0, 0], 1, ar1(0.5))"), "multi_normal prior"),
        (model_with(y="multi_normal(a + gain*arm, sd, corr, weight=[1, 2, 3])"), "is a vector"),
        (model_with(y="multi_normal(a + gain*arm, sd, corr, event=arm)"), "cannot be censored"),
        (study(model={"rho": "normal(0, 1)"} | MODEL | {"corr": "ar1(rho)"}), "lower=-1, upper=1"),
        (study(missing={"arm": "row < 3"}), "reads `arm`, which has blanks"),
    ],
)
def test_a_mistake_is_refused_with_a_hint(given, message):
    with pytest.raises(InputError) as raised:
        observed(given)
    assert message in str(raised.value)
