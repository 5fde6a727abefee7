"""A claim about a larger trial is made only from a trial that the study itself would generate."""

import numpy as np
import pytest

from calibrant.simulate.planning import make_plans
from calibrant.simulate.preflight import limit

REGRESSION = {"a": "normal(0, 50)", "effect": "normal(0, 50)", "y": "normal(a + effect*arm, 1)"}


def checked(generate, analysis, truth="tau", **more):
    study = {"seed": 8, "scenarios": {"n": 40, "tau": 0.5}, "generate": generate}
    (plan,) = make_plans(study | {"estimands": {"effect": truth}, "analyses": {"main": analysis}} | more)[1]
    return limit.large_sample_limit(plan, "main").preflight[0].as_row()


def pairs(p, rng):
    pair = np.arange(p["n"]) // 2
    return {"pair": pair, "y": 3 * rng.normal(size=p["n"] // 2)[pair] + rng.normal(size=p["n"])}


def within_pairs(ddof):
    def variance(data):
        by_pair = data.groupby("pair").y.var(ddof=ddof)
        return {"effect": {"estimate": by_pair.mean(), "se": by_pair.sem()}}

    return {"python": variance}


def test_a_generator_makes_its_own_large_trial():
    """The maximum-likelihood variance within pairs tends to half the truth (Neyman and Scott)."""
    assert checked(pairs, within_pairs(1), 1)["verdict"] == "agrees"
    biased = checked(pairs, within_pairs(0), 1)
    assert biased["verdict"] == "differs" and biased["value"] == pytest.approx(0.5, abs=4 * biased["error"])


def test_a_draw_that_a_whole_trial_shares_is_no_bias():
    def generate(p, rng):
        return {"y": p["tau"] + rng.normal(size=4)[np.arange(p["n"]) % 4] + rng.normal(size=p["n"])}

    mean = {"python": lambda data: {"effect": {"estimate": data.y.mean(), "se": data.y.sem()}}}
    record = checked(generate, mean)
    assert abs(record["value"] - 0.5) > 4 * record["error"] and record["verdict"] == "unavailable"


@pytest.mark.parametrize(
    ("generate", "analysis", "truth"),
    [
        ({"pair": "floor(row/2)", "y": "normal(0, 1)"}, within_pairs(0), 1),
        ({"arm": "normal(0, 1)", "y": "normal(tau*(arm - mean(arm)), 1)"}, {"model": REGRESSION}, "tau"),
        ({"arm": "allocate(1, 1)", "y": "normal((tau + 9/n)*arm, 1)"}, {"model": REGRESSION}, "tau"),
        (lambda p, rng: {"pair": np.arange(40) // 2, "y": rng.normal(size=40)}, within_pairs(1), 1),
    ],
    ids=["groups by row", "a summary", "a bias that falls with n", "a generator of one size"],
)
def test_nothing_is_claimed_where_joining_changes_the_data(generate, analysis, truth):
    assert checked(generate, analysis, truth)["verdict"] == "unavailable"


@pytest.mark.parametrize("tau", ["tau", "0.5"])
@pytest.mark.parametrize(
    "lines",
    [
        {
            "frail": "bernoulli(0.5)",
            "arm": "bernoulli(0.1 + 0.8*frail)",
            "y": "normal(TAU*arm - 1.25*frail, 1)",
        },
        {"arm": "allocate(1, 1)", "frail": "normal(arm, 0.1)", "y": "normal(TAU*arm - frail, 1)"},
    ],
    ids=["confounded", "mediated"],
)
def test_a_bias_that_lands_on_minus_the_truth_is_not_a_reversal(lines, tau):
    record = checked({x: line.replace("TAU", tau) for x, line in lines.items()}, {"model": REGRESSION}, tau)
    assert record["value"] == pytest.approx(-0.5, abs=4 * record["error"]) and record["verdict"] == "differs"


def backwards(p, rng):
    arm = np.arange(p["n"]) % 2
    return {"arm": 1 - arm, "y": rng.normal(p["tau"] * arm)}


@pytest.mark.parametrize(
    ("generate", "truth"),
    [
        ({"arm": "allocate(1, 1)", "y": "normal(-0.5*arm, 1)"}, 0.5),
        ({"arm": "row < n/2", "y": "normal(-tau*arm, 1)"}, "tau"),
        ({"arm": "allocate(1, 1)", "mu": "-tau*arm", "y": "normal(mu, 1)"}, "tau"),
        (backwards, "tau"),
    ],
)
def test_a_reversal_is_still_found(generate, truth):
    assert checked(generate, {"model": REGRESSION}, truth)["verdict"] == "reversed"


def test_a_gaussian_process_is_not_fitted_to_the_large_trial(monkeypatch):
    def process(data):
        import pymc as pm

        with pm.Model() as model:
            covariance = pm.gp.cov.ExpQuad(1, pm.Gamma("length", 4, 4))
            mean = pm.gp.mean.Constant(pm.Normal("effect"))
            gp = pm.gp.Marginal(mean_func=mean, cov_func=covariance)
            gp.marginal_likelihood("y", data["x"][:, None], data["y"], sigma=1.0)
        return model

    monkeypatch.setattr(limit, "fit_whole", lambda *arguments: pytest.fail("it was fitted"))
    record = checked({"x": "uniform(0, 5)", "y": "normal(tau, 1)"}, {"pymc": process})
    assert record["verdict"] == "unavailable"
