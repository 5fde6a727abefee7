"""Sandwich errors under a fitted weight, against R and against a plain infinitesimal jackknife."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import calibrant
from calibrant import InputError


def cohort(n=160):
    """Times in whole months, so that many events are tied."""
    rng = np.random.RandomState(7)  # its stream is frozen, as the figures from R need
    x, site = rng.normal(size=n), rng.randint(3, size=n)
    a = (rng.uniform(size=n) < 1 / (1 + np.exp(0.6 - 0.8 * x))).astype(int)
    death, lost = rng.exponential(8 * np.exp(0.5 * a - 0.6 * x)), rng.exponential(15, size=n)
    return pd.DataFrame(
        {
            "x": x,
            "site": site,
            "a": a,
            "exact": np.minimum(death, lost),
            "time": np.ceil(np.minimum(death, lost)),
            "died": (death <= lost).astype(int),
            "y": a + x + rng.normal(size=n) * (1 + a),
            "visits": rng.poisson(np.exp(0.3 * a + 0.5 * x)),
            "grade": rng.binomial(2, 0.4 + 0.2 * a),
        }
    )


def study(models, candidate=None, target="ate"):
    return {
        "estimands": {"b": {}},
        "weighting": {
            "treatment": "a",
            "target": target,
            "candidates": {"ps": {"fit": "x", **(candidate or {})}},
        },
        "analyses": {
            name: {
                "weighting": "ps",
                "estimator": "maximum_likelihood",
                "model": {"b": "normal(0, 1)", **lines},
            }
            for name, lines in models.items()
        },
    }


def fitted(study, data):
    table = calibrant.fit(study, data).query("quantity == 'b'")
    return table.set_index(["analysis", "measure"])["value"]


NUMBER, POSITIVE = "normal(0, 1)", "half_normal(1)"
# With w the weights of glm(a ~ x, binomial): coxph(..., weights = w, robust = TRUE) from survival, and
# vcovHC(glm(..., weights = w), "HC0") from sandwich.
FROM_R = {
    "no ties": ({"exact": "cox(b*a, event=died, weight=weight)"}, (-0.28005148, 0.24201526)),
    "ties": ({"time": "cox(b*a, event=died, weight=weight)"}, (-0.28462997, 0.24066439)),
    "strata": (
        {"c": NUMBER, "time": "cox(b*a + c*x, event=died, strata=site, weight=weight)"},
        (-0.34347467, 0.22842886),
    ),
    "rows": ({"time": "cox(b*a, event=died, weight=weight, rows=site > 0)"}, (-0.05217394, 0.30738834)),
    "linear": (
        {"c": NUMBER, "s": POSITIVE, "y": "normal(c + b*a, s, weight=weight)"},
        (1.34610005, 0.37128391),
    ),
    "logistic": (
        {"c": NUMBER, "died": "bernoulli(expit(c + b*a), weight=weight)"},
        (-0.40089487, 0.35186990),
    ),
    "poisson": ({"c": NUMBER, "visits": "poisson(exp(c + b*a), weight=weight)"}, (0.30073620, 0.16078560)),
}


def test_regressions_have_the_robust_errors_of_r():
    figures = fitted(study({name: lines for name, (lines, _) in FROM_R.items()}), cohort())
    for name, (_, (estimate, se)) in FROM_R.items():
        assert figures[name, "estimate"] == pytest.approx(estimate, abs=1e-6), name
        assert figures[name, "se"] == pytest.approx(se, rel=1e-5), name
        assert figures[name, "high"] == pytest.approx(estimate + 1.959964 * se, abs=1e-5), name


def test_the_scale_of_the_weights_changes_nothing():
    lines = {"c": NUMBER, "s": POSITIVE, "y": "normal(c + b*a, s, weight=WEIGHT)"}
    models = {
        weight: {name: line.replace("WEIGHT", weight) for name, line in lines.items()}
        for weight in ("weight", "1000*weight", "weight/sum(weight)")
    }
    data = cohort()
    figures = calibrant.fit(study(models) | {"estimands": {"b": {}, "s": {}}}, data)
    figures = figures.query("quantity in ['b', 's']").pivot_table(
        "value", ["quantity", "measure"], "analysis"
    )
    for weight in models:
        assert figures[weight].to_numpy() == pytest.approx(figures["weight"].to_numpy(), rel=1e-6)
    weights = 1 / np.where(data.a, propensity(data), 1 - propensity(data))
    residuals = data.y - np.polyval(np.polyfit(data.a, data.y, 1, w=np.sqrt(weights)), data.a)
    variance = np.average(residuals**2, weights=weights) * len(data) / (len(data) - 2)
    assert figures["weight"]["s", "estimate"] == pytest.approx(np.sqrt(variance))


def test_weights_that_count_too_few_participants_fail_with_that_reason():
    model = {"b": NUMBER, "c": NUMBER, "s": POSITIVE, "y": "normal(c + b*a, s, weight=1/count())"}
    analysis = {"estimator": "maximum_likelihood", "model": model}
    with pytest.warns(UserWarning, match="the weights count as participants"):
        calibrant.fit({"estimands": {"b": {}}, "analyses": {"main": analysis}}, cohort())


def test_matched_pairs_are_kept_together():
    """The clustered error of a difference of means is that of the pairs' differences, with the divisor n."""
    data = cohort()
    lines = {"c": NUMBER, "s": POSITIVE, "y": "normal(c + b*a, s, weight=weight)"}
    figures = fitted(study({"pairs": lines}, {"match": {"ratio": 1}}, "att"), data)
    controls, differences = data[data.a == 0], []
    score = propensity(data)
    for row in sorted(data.index[data.a == 1], key=lambda row: -score[row]):
        nearest = (score[controls.index] - score[row]).abs().idxmin()
        differences.append(data.y[row] - data.y[nearest])
        controls = controls.drop(nearest)
    assert figures["pairs", "estimate"] == pytest.approx(np.mean(differences))
    assert figures["pairs", "se"] == pytest.approx(np.std(differences) / np.sqrt(len(differences)))


def propensity(data):
    def score(b):
        return 1 / (1 + np.exp(-b[0] - b[1] * data.x))

    return score(
        optimize.fsolve(lambda b: [sum(data.a - score(b)), sum(data.x * (data.a - score(b)))], [0, 0])
    )


def jackknife(log_likelihoods, start, weights):
    """The first parameter, and the root of the sum of its squared derivatives in each log weight."""

    def gradient(parameters, weights):
        steps = 1e-5 * np.eye(len(parameters))
        return [
            weights @ (log_likelihoods(*parameters + h) - log_likelihoods(*parameters - h)) for h in steps
        ]

    near = optimize.minimize(lambda p: -weights @ log_likelihoods(*p), start, method="Nelder-Mead").x
    estimate = optimize.root(gradient, near, weights).x
    shifts = [
        optimize.root(gradient, estimate, weights * (1 + 1e-3 * unit)).x[0] - estimate[0]
        for unit in np.eye(len(weights))
    ]
    return estimate[0], np.sqrt(np.sum(np.square(shifts))) / 1e-3


def test_a_compiled_model_with_censoring_and_a_limit_has_the_jackknife_error():
    data = cohort(60).assign(exact=lambda data: data.exact + 1)
    score = propensity(data)
    a, time, died = (data[name].to_numpy() for name in ("a", "exact", "died"))

    def log_likelihoods(b, c, log_shape):
        shape, scale = np.exp(log_shape), np.exp(c + b * a)
        cumulative_hazard = (time / scale) ** shape
        return died * np.log(shape * cumulative_hazard / time) - cumulative_hazard + (1 / scale) ** shape

    estimate, se = jackknife(log_likelihoods, [0, 2, 0], np.where(a, 1 / score, 1 / (1 - score)))
    line = "weibull(shape, exp(c + b*a), lower=1, event=died, weight=weight)"
    figures = fitted(study({"weibull": {"c": NUMBER, "shape": POSITIVE, "exact": line}}), data)
    assert figures["weibull", "estimate"] == pytest.approx(estimate, abs=1e-5)
    assert figures["weibull", "se"] == pytest.approx(se, rel=2e-3)


def test_a_weighted_cox_interval_covers(quick_run, figure_of):
    """The treatment does nothing, so the marginal log hazard ratio is 0. Its estimate is confounded by x."""
    cox = {"time": "cox(b*a, event=died, weight=weight)"}
    simulated = study({"fitted": cox, "oracle's": cox, "counts": {"time": "cox(b*a, event=died, weight=w)"}})
    simulated["analyses"]["oracle's"]["weighting"] = "oracle"
    del simulated["analyses"]["counts"]["weighting"]
    simulated |= {
        "seed": 1,
        "replicates": 1500,
        "scenarios": {"n": 400},
        "estimands": {"b": 0},
        "generate": {
            "x": "normal(0, 1)",
            "a": "bernoulli(expit(0.6*x))",
            "w": "1/where(a, expit(0.6*x), expit(-0.6*x))",
            "death": "exponential(exp(0.5*x))",
            "time": "minimum(death, 1.5)",
            "died": "death <= 1.5",
        },
    }
    results = quick_run(simulated)
    true, estimated, as_counts = (
        figure_of(results, "b", "coverage", analysis=name) for name in ("oracle's", "fitted", "counts")
    )
    assert abs(true.value - 0.95) < 3 * true.mcse
    assert 0.95 - 2 * estimated.mcse < estimated.value < 0.99  # fitting the score makes it conservative
    assert as_counts.value < 0.87


def test_fixed_data_have_no_sandwich():
    lines = {"past": "normal(b, 1, observed=0.3)", "time": "cox(b*a, event=died, weight=weight)"}
    with pytest.raises(InputError, match="`past` has fixed data"):
        fitted(study({"both": lines}), cohort())
