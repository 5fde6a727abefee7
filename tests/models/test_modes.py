"""Posteriors with several modes, or far from where their priors start, against quadrature."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from calibrant.models import nuts
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.planning import make_plans

ARM = {"arm": "allocate(1, 1)"}


def study(scenarios, generate, estimands, **analyses):
    return {"seed": 8, "scenarios": scenarios, "generate": generate, "estimands": estimands} | {
        "analyses": analyses
    }


def fits_and_data(run, planned, replicates, analysis="main"):
    """The rows of a study of one scenario, and each replicate's columns."""
    results = run(planned, replicates=replicates)
    block = first_replicates(make_plans(planned)[1][0], replicates)
    data = [{name: x[:, 0] for name, x in block.data(i).items()} for i in range(replicates)]
    return results.rows(results.manifest.scenarios[0].label, analysis), data


def assert_matches(row, grid, log_mass, name="effect"):
    """The mean is within 4.5 errors of 1,000 independent draws, and so is the variance."""
    mass = special.softmax(log_mass)
    mean = mass @ grid
    variance, fourth = (mass @ (grid - mean) ** power for power in (2, 4))
    assert row["status"] == "ok"
    assert abs(row[f"{name}.estimate"] - mean) < 4.5 * np.sqrt(variance / 1000)
    assert abs(row[f"{name}.se"] ** 2 - variance) < 4.5 * np.sqrt((fourth - variance**2) / 1000)
    return mass


def conflict(unit, **more):
    """A sceptical Student t prior, whose scale is a thousandth of the effect in the data."""
    model = {"a": "normal(0, 100*unit)", "effect": "student_t(4, 0, unit/1000)"}
    model["y"] = "normal(a + effect*arm, unit)"
    generate = ARM | {"y": "normal((50 + 1.6*arm)*unit, unit)"}
    main = {"model": model, "known": ["unit"], **more}
    return study({"n": 100, "unit": unit}, generate, {"effect": "1.6*unit"}, main=main)


@pytest.mark.parametrize("unit", [1e-4, 1e5])
def test_a_conflict_with_a_heavy_tailed_prior_gives_both_modes_their_weights(quick_run, unit):
    rows, data = fits_and_data(quick_run, conflict(unit), 4)
    grid = np.sinh(np.linspace(-9, 9, 20_001)) / 1000
    far_shares = []
    for (_, row), columns in zip(rows.iterrows(), data, strict=True):
        means = np.array([columns["y"][columns["arm"] == arm].mean() for arm in (0, 1)]) / unit
        # With `a` integrated out, the two arms' means are bivariate normal.
        likelihood = stats.multivariate_normal(cov=100**2 + np.eye(2) / 50).logpdf(
            means - np.outer(grid, [0, 1])
        )
        log_mass = likelihood + stats.t.logpdf(grid, 4, 0, 1e-3) + np.log(np.gradient(grid))
        far_shares.append(assert_matches(row, grid * unit, log_mass)[grid > 0.3].sum())
    assert any(0.01 < share < 0.99 for share in far_shares)


def test_modes_that_cannot_be_weighed_are_not_converged(quick_run, monkeypatch):
    monkeypatch.setattr(nuts, "sample_across", lambda *_: None)
    rows, _ = fits_and_data(quick_run, conflict(1, engine="nuts"), 4)
    assert rows["reason"][rows["status"] == "not_converged"].str.startswith("several modes").any()


def test_a_narrow_spike_gets_its_weight_with_every_prior_read_from_the_scenario(quick_run):
    model = {
        "effect": "mixture([w, 1 - w], [normal(spike, 0.0005), normal(0, slab)])",
        "y": "normal(effect, 1)",
        "u": "normal(centres, slab)",
        "z": "normal(u[arm], sd)",
        "sd": "half_normal(slab, lower=least)",
    }
    model = {name: model[name] for name in ("effect", "y", "u", "sd", "z")}
    scenarios = {"n": 50, "w": 0.4, "spike": 0.7, "slab": 2, "least": 0.5, "centres": [[0, 1]]}
    generate = ARM | {"y": "normal(0.35, 1)", "z": "normal(arm, 1)"}
    main = {"model": model, "known": ["w", "spike", "slab", "least", "centres"], "engine": "nuts"}
    rows, data = fits_and_data(quick_run, study(scenarios, generate, {"effect": 0.35}, main=main), 4)
    grid = np.linspace(-1, 2, 60_001)
    prior = np.logaddexp(
        np.log(0.4) + stats.norm.logpdf(grid, 0.7, 0.0005), np.log(0.6) + stats.norm.logpdf(grid, 0, 2)
    )
    for (_, row), columns in zip(rows.iterrows(), data, strict=True):
        assert_matches(row, grid, prior + stats.norm.logpdf(columns["y"].mean(), grid, 50**-0.5))


@pytest.mark.parametrize("unit", [1e-4, 1e5])
def test_a_weibull_model_converges_far_from_its_start(quick_run, unit):
    model = {"a": "normal(0, 20)", "k": "lognormal(2, 1)", "time": "weibull(k, exp(a), event=died)"}
    generate = {"t": "weibull(8, unit)", "time": "minimum(t, unit)", "died": "t <= unit"}
    planned = study(
        {"n": 80, "unit": unit}, generate, {"a": "log(unit)"}, main={"model": model, "engine": "nuts"}
    )
    rows, data = fits_and_data(quick_run, planned, 2)
    a, log_k = np.log(unit) + np.linspace(-0.3, 0.3, 200), np.linspace(1, 3, 100)
    for (_, row), columns in zip(rows.iterrows(), data, strict=True):
        z = np.exp(log_k)[:, None] * (np.log(columns["time"]) - a[:, None, None])
        log_likelihood = (columns["died"] * (log_k[:, None] + z) - np.exp(z)).sum(-1)
        log_mass = special.logsumexp(log_likelihood + stats.norm.logpdf(log_k, 2, 1), axis=1)
        assert_matches(row, a, log_mass + stats.norm.logpdf(a, 0, 20), "a")


def rate_with_a_normal_prior(d):
    with pm.Model() as model:
        effect = pm.Gamma("effect", 2, beta=pm.Normal("a", 0, 2), shape=8)
        pm.Deterministic("first", effect[0])
        pm.Normal("y", effect, 0.1, observed=d["y"])
    return model


def test_a_start_at_the_edge_of_the_support_is_moved_inside(quick_run):
    main = {"pymc": rate_with_a_normal_prior, "engine": "nuts", "convergence": {"divergences": 40}}
    rows, data = fits_and_data(quick_run, study({"n": 8}, {"y": "uniform(1, 2)"}, {"a": 1.3}, main=main), 2)
    a, effect = np.linspace(0.01, 6, 300), np.linspace(0.3, 2.7, 200)
    for (_, row), columns in zip(rows.iterrows(), data, strict=True):
        likelihoods = stats.gamma.pdf(effect, 2, scale=1 / a[:, None]) @ stats.norm.pdf(
            columns["y"], effect[:, None], 0.1
        )
        assert_matches(row, a, np.log(likelihoods).sum(1) + stats.norm.logpdf(a, 0, 2), "a")
