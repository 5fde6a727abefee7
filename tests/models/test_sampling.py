"""NUTS and importance sampling against exact posteriors: conjugate ones, and ones summed on a grid."""

import numpy as np
import pytest
from scipy import special, stats

import calibrant
from calibrant.models.compiled.calls import expand
from calibrant.models.compiled.modes import find_modes
from calibrant.models.engine import FitInfo
from calibrant.models.posterior import Draws
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.methods import bayesian, engines
from calibrant.simulate.planning import make_plans
from calibrant.simulate.preflight import prepare

ARM = {"arm": "allocate(1, 1)"}
# Independent parts share a model, which is then compiled once.
FAMILIES = {
    "normal, with known and unknown SD and a mixture prior": (
        ARM | {"y": "normal(1 + 0.5*arm, 2)", "z": "normal(0.3, 1)"},
        {
            "a": "normal(0, 10)",
            "linear": "normal(0, 1)",
            "sigma": "half_normal(3)",
            "y": "normal(a + linear*arm, sigma)",
            "mixed": "mixture([0.7, 0.3], [normal(0, 0.2), normal(0, 1)])",
            "z": "normal(mixed, 1)",
            "derived": "exp(linear)",
        },
        ["linear", "sigma", "mixed", "derived"],
    ),
    "beta with Bernoulli and binomial, a mixture and weighted history": (
        ARM | {"y": "bernoulli(0.3 + 0.2*arm)", "k": "binomial(3, 0.4)"},
        {
            "p0": "mixture([0.8, 0.2], [beta(6, 14), beta(1, 1)])",
            "p1": "beta(1, 1)",
            "y": "bernoulli(where(arm == 1, p1, p0))",
            "q": "beta(2, 2)",
            "k": "binomial(3, q)",
            "history": "binomial(50, q, observed=10, weight=0.5)",
            "difference": "p1 - p0",
            "odds": "q / (1 - q)",
        },
        ["difference", "odds"],
    ),
    "gamma with Poisson and censored exponential, and a mixture": (
        ARM
        | {
            "years": "uniform(1, 2)",
            "y": "poisson(years)",
            "t": "exponential(0.5)",
            "time": "minimum(t, 2)",
            "died": "t < 2",
        },
        {
            "rate": "mixture([0.5, 0.5], [gamma(20, 20), gamma(2, 1)])",
            "y": "poisson(rate * years)",
            "h": "gamma(1, 1, size=2)",
            "time": "exponential(h[arm], event=died)",
            "log_ratio": "log(h[1] / h[0])",
        },
        ["rate", "log_ratio"],
    ),
}


def study(n, generate, estimands, **analyses):
    return {
        "seed": 3,
        "scenarios": {"n": n},
        "generate": generate,
        "estimands": estimands,
        "analyses": analyses,
    }


def rows(results, analysis):
    return results.rows(results.manifest.scenarios[0].label, analysis)


@pytest.mark.parametrize("family", FAMILIES)
def test_nuts_gives_each_conjugate_posterior_within_its_own_error(quick_run, family):
    generate, model, estimands = FAMILIES[family]
    both = {"exact": {"model": model, "engine": "conjugate"}, "nuts": {"model": model, "engine": "nuts"}}
    rules = {"decisions": {"high": f"P({estimands[0]} > 0.2) > 2/3"}}
    results = quick_run(study(40, generate, dict.fromkeys(estimands, 0), **both) | rules, replicates=8)
    exact, nuts = rows(results, "exact"), rows(results, "nuts")
    assert len(results.table("densities")) == 1
    for name in estimands:
        assert not exact[f"{name}.error"].any()
        z = (nuts[f"{name}.estimate"] - exact[f"{name}.estimate"]) / nuts[f"{name}.error"]
        assert abs(z).max() < 4.5 and abs(z.mean()) < 4 / 8**0.5
        for end in ("low", "high"):  # an end's error is near 0.06 SD, and more in a long tail
            off = (nuts[f"{name}.{end}"] - exact[f"{name}.{end}"]) / exact[f"{name}.se"]
            assert abs(off.mean()) < 0.15
    term = f"term.P({estimands[0]} > 0.2)"
    assert (abs(nuts[term] - exact[term]) < 4.5 * nuts[f"{term}.error"]).all()


def test_a_model_of_many_columns_compiles(quick_run):
    columns = {f"x{i}": "normal(0, 1)" for i in range(32)}
    model = {"effect": "normal(0, 1)", **{f"b{i}": "normal(0, 2)" for i in range(8)}}
    terms = [*(f"{x}*(effect + {x})" for x in columns), *(f"b{i}*x{i}" for i in range(8))]
    model["y"] = f"normal({' + '.join(terms)}, 9)"
    both = {"exact": {"model": model}, "fast": {"model": model, "engine": "importance", "audit": 0}}
    results = quick_run(
        study(50, columns | {"y": "normal(32, 9)"}, {"effect": 0, "b5": 0}, **both), replicates=3
    )
    exact, fast = rows(results, "exact"), rows(results, "fast")
    for name in ("effect", "b5"):
        assert (abs(fast[f"{name}.estimate"] - exact[f"{name}.estimate"]) < 0.01 * exact[f"{name}.se"]).all()


def test_a_wrong_conjugate_solution_stops_the_run(quick_run, monkeypatch):
    from calibrant.models import graph

    right = graph.log_density
    monkeypatch.setattr(graph, "log_density", lambda *arguments: 1.01 * right(*arguments))
    model = {"p": "beta(1, 1)", "y": "bernoulli(p)"}
    with pytest.raises(calibrant.InputError, match="differs from the PyMC model"):
        quick_run(study(30, {"y": "bernoulli(0.4)"}, {"p": 0.4}, main={"model": model}), replicates=5)


LOGISTIC = {
    "a": "student_t(3, 0, 2.5)",
    "effect": "student_t(3, 0, 2.5)",
    "y": "bernoulli(expit(a + effect*arm))",
}


def logistic(n, intercept, effect, **more):
    generate = ARM | {"y": f"bernoulli(expit({intercept} + {effect}*arm))"}
    return study(n, generate, {"effect": effect}, main={"model": LOGISTIC, **more})


def on_a_grid(block, position):
    """The posterior mean, SD and interval of `effect`, and P(effect > 0)."""
    arm, y = (block.values[name][position, :, 0] for name in ("arm", "y"))
    grid = np.sinh(np.linspace(-6, 6, 900))
    log_weight = stats.t.logpdf(grid, 3, 0, 2.5) + np.log(np.gradient(grid))
    log_density = log_weight[:, None] + log_weight
    for eta, outcomes in ((grid[:, None], y[arm == 0]), (grid[:, None] + grid, y[arm == 1])):
        log_density = log_density + outcomes.sum() * eta + len(outcomes) * special.log_expit(-eta)
    mass = special.softmax(log_density).sum(axis=0)
    mean = mass @ grid
    ends = np.interp([0.025, 0.975], mass.cumsum() - mass / 2, grid)
    return mean, np.sqrt(mass @ (grid - mean) ** 2), *ends, mass[grid > 0].sum()


@pytest.mark.parametrize(
    ("case", "n", "intercept", "effect", "least_accepted"),
    [
        ("ordinary", 200, -1, 0.5, 24),
        ("small", 20, 0, 0.5, 12),
        ("rare events", 200, -4, 0.5, 8),
        ("separation", 24, -1, 5, 4),
    ],
)
def test_auto_is_as_close_to_the_exact_posterior_as_a_default_nuts_fit(
    quick_run, monkeypatch, case, n, intercept, effect, least_accepted
):
    # A pilot would send a hard scenario to NUTS whole, and leave no accepted fit to test.
    monkeypatch.setattr(prepare, "_is_audited", lambda analysis: False)
    planned = logistic(n, intercept, effect, audit=0)
    found = rows(quick_run(planned, replicates=24), "main")
    block = first_replicates(make_plans(planned)[1][0], 24)
    mean, sd, low, high, _ = np.array([on_a_grid(block, position) for position in range(24)]).T
    fast = (found["fit.engine"] == "importance").to_numpy()
    assert fast.sum() >= least_accepted
    assert (found["fit.rhat"][~fast].notna().all()) if not fast.all() else found["fit.pareto_k"].notna().all()
    for name, exact, nuts_error in (("estimate", mean, 0.02), ("low", low, 0.07), ("high", high, 0.07)):
        off = ((found[f"effect.{name}"] - exact) / sd)[fast]
        assert np.sqrt(np.mean(np.square(off))) < nuts_error * (1.6 if case == "separation" else 1)
    assert case != "ordinary" or abs(((found["effect.estimate"] - mean) / sd).mean()) < 0.005


def test_a_doubtful_decision_takes_more_draws_unless_the_sampler_is_stated(quick_run):
    planned = logistic(200, -1, 0.5, audit=0)
    chance = on_a_grid(first_replicates(make_plans(planned)[1][0], 1), 0)[-1]
    rules = {"decisions": {"near": f"P(effect > 0) > {chance}"}}
    refined = rows(quick_run(planned | rules, replicates=3), "main")
    assert refined["fit.refined"][0] and refined["fit.ess"][0] > 1500
    stated = rows(quick_run(logistic(200, -1, 0.5, sampler={"draws": 500}) | rules, replicates=3), "main")
    assert stated["fit.borderline"][0] and stated["fit.attempts"][0] == 1 and "fit.refined" not in stated


def test_a_fit_that_does_not_converge_is_retried_and_logged(quick_run):
    short = {"draws": 50, "retry": [{"draws": 60}, {"draws": 1500}]}
    log = quick_run(logistic(200, -1, 0.5, sampler=short), replicates=2).convergence
    assert log["status"].tolist() == ["ok", "ok"] and log["attempts"].tolist() == [3, 3]
    assert log["reason"].str.startswith("retried: ").all() and (log["ess_bulk"] >= 400).all()
    log = quick_run(logistic(200, -1, 0.5, sampler={"draws": 50}), replicates=2).convergence
    assert log["status"].tolist() == ["not_converged"] * 2 and (log["ess_bulk"] < 400).all()


def test_an_audit_that_disagrees_moves_the_scenario_to_nuts(quick_run, monkeypatch):
    from calibrant.models import importance

    sound = quick_run(logistic(200, -1, 0.5), replicates=3)
    assert (
        sound.table("audits")["stage"].tolist() == ["pilot", "audit"]
        and sound.table("audits")["agrees"].all()
    )
    right = importance.expand
    monkeypatch.setattr(importance, "expand", lambda loaded, points: right(loaded, points) + 0.05)
    results = quick_run(logistic(200, -1, 0.5), replicates=3)
    assert results.manifest.cells[0].engine == "nuts" and "disagreed" in results.manifest.cells[0].why
    assert (rows(results, "main")["fit.engine"] == "nuts").all()


def test_a_new_engine_is_one_class_and_one_row_and_is_audited(quick_run, monkeypatch):
    class Laplace:
        def __init__(self, cell, effort):
            self.target = engines.target_for(cell)

        def fit(self, block, seeds):
            drawn = []
            for position, replicate in enumerate(block.replicates):
                loaded, rng = self.target.load(block, position), seeds.generator(replicate)
                (mode,) = find_modes(loaded, rng)
                drawn.append(expand(loaded, mode.point + rng.normal(size=(2000, 2)) @ mode.root.T))
            return Draws(block, loaded.split(np.stack(drawn))), FitInfo()

    monkeypatch.setitem(
        engines.ENGINES, "laplace", engines.EngineKind(Laplace, (1,), 64, 5000, needs_audit=True)
    )
    monkeypatch.setattr(bayesian, "sampling_engine", lambda *_: ("laplace", "it is new"))
    large = quick_run(logistic(20_000, -1, 0.5, audit=0), replicates=3, report=True)
    assert (rows(large, "main")["fit.engine"] == "laplace").all() and large.table("audits")["agrees"].all()
    assert quick_run(logistic(24, -1, 5, audit=0), replicates=1).manifest.cells[0].engine == "nuts"


def test_two_mirrored_modes_get_the_weights_that_the_prior_gives_them(quick_run):
    model = {"effect": "normal(0.3, 2)", "y": "normal(effect^2, 1)"}
    results = quick_run(study(20, {"y": "normal(4, 1)"}, {"effect": 2}, main={"model": model}), replicates=6)
    assert results.manifest.cells[0].engine == "nuts"
    assert results.convergence["reason"].str.startswith("several modes").tolist() == [True] * 6
    found = rows(results, "main")
    root = np.hypot(found["effect.estimate"], found["effect.se"])  # the modes are at plus and minus this
    expected = root * np.tanh(0.3 * root / 4)
    assert (found["status"] == "ok").all()
    assert (
        abs(found["effect.estimate"] - expected) < 4.5 * found["effect.se"] / np.sqrt(found["fit.ess"])
    ).all()


def test_one_compilation_serves_every_scenario_and_later_runs(quick_run, monkeypatch):
    from calibrant.models.compiled import kernel

    quick_run(logistic(20, 0, 0.5, engine="nuts"), replicates=1)
    engines._built.__init__()
    monkeypatch.setattr(kernel, "lower", None)
    assert quick_run(logistic([30, 50], 0, 1, engine="nuts"), replicates=1).convergence.empty


def test_a_mean_that_does_not_exist_is_marked_and_the_median_is_not(quick_run, figure_of):
    model = {"p": "beta(1, 1, size=2)", "y": "bernoulli(p[arm])", "ratio": "p[1] / p[0]"}
    both = {"mean": {"model": model}, "median": {"model": model, "estimator": "median"}}
    results = quick_run(study(40, ARM | {"y": "bernoulli(0.05)"}, {"ratio": 1}, **both), replicates=200)
    assert "use the median" in figure_of(results, "ratio", "bias", analysis="mean").note
    assert figure_of(results, "ratio", "median", analysis="median").used == 200
    assert figure_of(results, "ratio", "coverage", analysis="mean").used == 200
