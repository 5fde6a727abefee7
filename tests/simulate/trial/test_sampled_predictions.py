"""Predictions under a sampler: its error is shared by the futures, and weights do not change their data."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from calibrant import fit
from calibrant.simulate.planning import make_plans
from calibrant.simulate.preflight.prediction_audit import reweights
from calibrant.simulate.trial.futures import Ladder

LOGITS = np.linspace(-8, 8, 160_001)
RATES = special.expit(LOGITS)
EIGHT_OF_TWENTY = pd.DataFrame({"y": np.arange(20) < 8})


def posterior(responders, n):
    density = stats.norm.pdf(LOGITS, 0, 2) * stats.binom.pmf(responders, n, RATES)
    return density / density.sum()


def predicted(threshold):
    """The product's figures for 8 responders of the first 20 of 40, and the prediction by quadrature."""
    study = {
        "seed": 2,
        "scenarios": {"n": 40},
        "estimands": {"rate": 0.4},
        "analyses": {"a": {"model": {"b": "normal(0, 2)", "rate": "expit(b)", "y": "bernoulli(rate)"}}},
        "looks": {"at": 20, "futility": "predictive(success) < 0.1"},
        "decisions": {"success": f"P(rate > 0.4) > {threshold}"},
    }
    winning = [more for more in range(21) if posterior(8 + more, 40)[RATES > 0.4].sum() > threshold]
    exact = sum(posterior(8, 20) @ stats.binom.pmf(more, 20, RATES) for more in winning)
    table = fit(study, EIGHT_OF_TWENTY).set_index(["quantity", "measure"])["value"]
    return table["predictive(success)"], table["borderline"].item(), exact


def test_a_count_whose_final_probability_is_at_the_threshold_puts_the_stop_in_doubt():
    """With 20 responders of 40 the final probability is 0.9008, and 6% of the futures end there."""
    with pytest.warns(UserWarning, match="another seed may turn it"):
        figures, borderline, exact = predicted(0.9)
    assert borderline and abs(figures["probability"] - exact) < 3 * figures["mcse"]


def test_a_threshold_between_two_counts_leaves_no_doubt():
    figures, borderline, exact = predicted(0.8)
    assert not borderline and abs(figures["probability"] - exact) < 3 * figures["mcse"] < 0.05


@pytest.fixture
def few_refits(monkeypatch):
    monkeypatch.setattr("calibrant.simulate.trial.futures.COSTLY", Ladder(16, 96))


def prediction(model, success, data, **more):
    study = {"seed": 1, "scenarios": {"n": 40}, "estimands": {"b": 0}, "analyses": {"a": {"model": model}}}
    study |= {
        "looks": {"at": 20, "futility": "predictive(success) < 0.001"},
        "decisions": {"success": success},
    }
    return fit(study | more, data).set_index(["quantity", "measure"])["value"]["predictive(success)"]


def test_a_count_in_the_question_is_that_of_the_final_trial(few_refits):
    """With the 20 participants of the look in its place, the prediction would be 0.02."""
    model = {"b": "normal(0, 2)", "y": "bernoulli(expit(b))", "extra": "count()*(expit(b) - 0.3)"}
    figures = prediction(model, "P(extra > 4) > 0.5", EIGHT_OF_TWENTY)
    winning = [more for more in range(21) if posterior(8 + more, 40)[RATES > 0.4].sum() > 0.5]
    exact = sum(posterior(8, 20) @ stats.binom.pmf(more, 20, RATES) for more in winning)
    assert abs(figures["probability"] - exact) < 3 * figures["mcse"] < 0.2


def test_so_it_is_under_a_conjugate_model():
    model = {"b": "beta(1, 1)", "y": "bernoulli(b)", "extra": "count()*(b - 0.3)"}
    figures = prediction(model, "P(extra > 4) > 0.8", EIGHT_OF_TWENTY)
    more = np.arange(21)
    exact = stats.betabinom.pmf(more, 20, 9, 13) @ (stats.beta.sf(0.4, 9 + more, 33 - more) > 0.8)
    assert figures["probability"] == pytest.approx(exact, abs=0.012)


def test_a_mean_of_covariates_moves_with_those_to_come(few_refits):
    """The intercept is in effect the final mean of y, and so varies with the covariates of the last 20."""
    x = np.tile([-1.0, 1.0], 10)
    model = {"b": "student_t(3, 0, 50)", "y": "normal(b + 10*(x - mean(x)), 0.1)"}
    figures = prediction(model, "P(b > 0.25) > 0.5", pd.DataFrame({"x": x, "y": 10 * x}))
    assert abs(figures["probability"] - stats.binom.sf(10, 20, 0.5)) < 3 * figures["mcse"] < 0.2


@pytest.mark.parametrize(
    ("centre", "asked", "is_reweighted"),
    [("0.5", "b", True), ("mean(x)", "b", False), ("0", "mean(b + c*x)", False), ("0", "b*count()", False)],
)
def test_a_simulated_trial_reweights_only_a_model_without_summaries(centre, asked, is_reweighted):
    """The audit would pass a weak covariate, whose frozen mean adds 0.015 to a futility rate."""
    model = {"b": "student_t(7, 0, 10)", "c": "normal(0, 10)", "y": f"normal(b + c*(x - {centre}), 1)"}
    study = {"seed": 1, "scenarios": {"n": 40}, "generate": {"x": "normal(0, 1)", "y": "normal(0.4*x, 1)"}}
    study |= {"analyses": {"a": {"model": model | {"asked": asked}}}, "estimands": {"b": 0}}
    study |= {
        "looks": {"at": 20, "futility": "predictive(go) < 0.1"},
        "decisions": {"go": "P(asked > 0) > 0.9"},
    }
    _, (plan,) = make_plans(study)
    assert reweights(plan, plan.analyses["a"]) == is_reweighted
