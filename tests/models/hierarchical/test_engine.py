"""The hierarchical engine against exact posteriors, and under each command. Each model costs a compile."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import calibrant
from calibrant.models.engine import Seeds
from calibrant.models.hierarchical import engine as hierarchical
from calibrant.models.hierarchical import ridge, sampling
from calibrant.models.hierarchical.structure import MOST_SHARED, recognise_hierarchy
from calibrant.models.importance import Limits
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.planning import make_plans
from calibrant.simulate.trial.loop import fit_stage
from calibrant.study.language.expression import parse

AWKWARD = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "hierarchical_models.py"))


@pytest.fixture
def basket(reference_study):
    """The reference study with no `sampler:`, in its non-centred form alone."""
    study = yaml.safe_load(reference_study("basket").read_text(encoding="utf-8"))
    return study | {"analyses": {"main": {"model": study["analyses"]["noncentred"]["model"]}}}


def new_engine(study):
    _, (plan,) = make_plans(study)
    resolved = plan.analyses["main"].resolved
    return plan, hierarchical.HierarchicalEngine(resolved, recognise_hierarchy(resolved.program))


def with_counts(plan, counts):
    """Trials of five baskets of 25, with these numbers of responders."""
    trials, rows = first_replicates(plan, len(counts)), np.arange(125)
    y = (rows % 25 < np.array(counts)[:, rows // 25]).astype(float)
    return replace(
        trials, values={**trials.values, "basket": (rows // 25.0)[None, :, None], "y": y[..., None]}
    )


@pytest.mark.parametrize("name", ["zero counts, half-Cauchy, centred", "ExNex, 6 baskets of 20"])
def test_awkward_posteriors_are_the_exact_ones(name):
    case = AWKWARD["CASES"][name]
    _, (plan,) = make_plans(case.study())
    analysis, trials = replace(plan.analyses["model"], escalates=False), first_replicates(plan, 1)
    fits = fit_stage(plan, analysis, analysis.resolved.stages[-1], trials)
    exact = AWKWARD["exact_posterior"](case, trials.data(0))
    assert fits.converged.all()
    for estimand, (mean, sd, low, high, _) in exact.items():
        fitted = fits.estimates[estimand]
        # A default NUTS fit has errors of about 0.02 SD in a mean, and 0.07 SD in an interval's end.
        assert np.abs((fitted.estimate - mean) / sd).max() < 0.025
        assert np.sqrt(np.mean(np.square([(fitted.low - low) / sd, (fitted.high - high) / sd]))) < 0.12
    (probability,) = fits.terms.values()
    assert (np.abs(probability.value - exact["p"][4]) < 4 * probability.error).all()


def test_both_forms_of_the_basket_pass_their_audit_and_have_the_derived_figures(
    quick_run, figure_of, reference_study
):
    study = yaml.safe_load(reference_study("basket").read_text(encoding="utf-8"))
    for analysis in study["analyses"].values():
        del analysis["sampler"]
        analysis["audit"] = 2
    results = quick_run(study, replicates=120)
    derived = {("p[0]", "bias"): 0.0293, ("p[4]", "bias"): -0.0555, ("go[4]", "rate"): 0.637}
    rows = [results.rows("two active", name) for name in study["analyses"]]
    for name, stored in zip(study["analyses"], rows, strict=True):
        assert set(stored["fit.engine"]) == {"hierarchical"} and stored["converged"].all()
        for key, value in derived.items():
            figure = figure_of(results, *key, analysis=name)
            assert figure.value == pytest.approx(value, abs=4 * figure.mcse)
    assert results.table("audits")["agrees"].all()
    assert (abs(rows[0]["p[3].estimate"] - rows[1]["p[3].estimate"]) < 0.03 * rows[0]["p[3].se"]).all()


@pytest.mark.parametrize("free", range(1, MOST_SHARED + 1))
def test_the_stencil_recovers_a_quadratic_in_any_number_of_shared_parameters(free):
    rng = np.random.default_rng(free)
    slope, root = rng.normal(size=free), rng.normal(size=(free, free))
    precision = root @ root.T
    points, to_quadratic = ridge._stencil(free)
    rises = points @ slope - np.vecdot(points @ precision, points) / 2
    assert rises @ to_quadratic == pytest.approx(np.append(slope, precision))


def test_a_data_set_is_fitted_once_whatever_its_labels_and_its_batch(basket, monkeypatch):
    fitted, sample = [], hierarchical.sample_posterior
    monkeypatch.setattr(hierarchical, "sample_posterior", lambda *given: fitted.append(1) or sample(*given))
    plan, engine = new_engine(basket)
    trials = with_counts(plan, [[2, 5, 6, 9, 14], [14, 2, 9, 5, 6], [0, 0, 0, 0, 25], [2, 5, 6, 9, 14]])
    p = plan.analyses["main"].resolved.expression("p")

    means = engine.fit(trials, Seeds(()))[0].describe(p, [0.5]).mean
    again = engine.fit(trials.take([1]), Seeds(("other",)))[0].describe(p, [0.5]).mean
    assert len(fitted) == 2
    assert (np.diff(means[0]) > 0).all() and (means[1] == means[0, [4, 0, 3, 1, 2]]).all()
    alone = new_engine(basket)[1].fit(trials.take([1]), Seeds(()))[0].describe(p, [0.5]).mean
    assert (again == means[1]).all() and (alone == means[1]).all()


def test_questions_about_several_groups_follow_their_labels_and_their_dependence(basket):
    plan, engine = new_engine(basket)
    counts = np.array([[9, 3, 6, 12, 5], [12, 5, 9, 3, 6]])
    posterior, _ = engine.fit(with_counts(plan, counts), Seeds(()))

    # The prior's own draws, weighted by the likelihood, are a slow and plain posterior.
    rng, size = np.random.default_rng(1), 600_000
    mu, spread = rng.normal(-1.3, 2, (size, 1)), np.abs(rng.normal(size=(size, 1)))
    p = 1 / (1 + np.exp(-mu - spread * rng.normal(size=(size, 5))))
    questions = {
        "p == largest(p)": p == p.max(axis=1, keepdims=True),
        "p[0] > p[2] + 0.05": p[:, :1] > p[:, 2:3] + 0.05,
        "all(p > 0.2)": (p > 0.2).all(axis=1, keepdims=True),
        "p > rates": p > [0.2, 0.2, 0.2, 0.35, 0.4],
        "spread < 0.05": spread < 0.05,
    }
    for position, responders in enumerate(counts):
        weights = np.exp(np.log(p) @ responders + np.log1p(-p) @ (25 - responders))
        weights /= weights.sum()
        for question, holds in questions.items():
            value, error = posterior.probability(plan.analyses["main"].resolved.expression(parse(question)))
            expected = weights @ holds
            allowed = 4 * np.hypot(error[position], np.sqrt(weights**2 @ (holds - expected) ** 2))
            assert (np.abs(value[position] - expected) < allowed).all(), question


def test_a_fit_that_fails_its_checks_goes_to_nuts(basket, monkeypatch):
    monkeypatch.setattr(sampling, "ROUNDS", (sampling.Round(1, 1, Limits(1.0, 6, 0.7)),))
    basket["analyses"]["main"]["model"]["mu"] = "normal(-1.31, 2)"  # so that no other test meets these fits
    _, (plan,) = make_plans(basket | {"decisions": {}})
    analysis = plan.analyses["main"]
    fits = fit_stage(plan, analysis, analysis.resolved.stages[-1], first_replicates(plan, 1))
    assert fits.engine[0] == "nuts" and np.isfinite(fits.estimates["p"].estimate).all()


def test_looks_drop_baskets_and_predict_and_a_trial_can_be_replayed(basket, quick_run, monkeypatch):
    monkeypatch.setattr("calibrant.simulate.preflight.prediction_audit.FUTURES", 16)
    monkeypatch.setattr("calibrant.simulate.preflight.prediction_audit.MOST_DISCORDANT", 0.2)
    basket["analyses"]["main"]["audit"] = 0
    basket["state"] = {"open": [1, 1, 1, 1, 1]}
    basket["generate"]["basket"] = "categorical(shares(open))"
    basket["decisions"] = {"success": "any(P(p > 0.2) > 0.95)"}
    update = {"open": "P(p > 0.2) > 0.3 or P(p == largest(p)) > 0.19"}
    basket["looks"] = [{"at": 90, "update": update, "futility": "predictive(success) < 0.05"}]
    results = quick_run(basket, replicates=4)
    rows = results.rows("two active", "main")
    assert set(rows["fit.engine"]) == {"hierarchical"} and not rows["failed"].any()
    assert results.table("prediction_audits")["agrees"].all()
    trial = calibrant.replay(results, scenario=1, replicate=0)
    assert trial.row["p[4].estimate"] == rows["p[4].estimate"][0]


def test_a_stated_engine_fits_a_real_data_set_with_an_empty_basket(basket):
    basket["analyses"]["main"]["engine"] = "hierarchical"
    data = pd.DataFrame({"basket": np.arange(80) // 20, "y": (np.arange(80) % 20 < 6).astype(int)})
    fitted = calibrant.fit(basket, data).set_index(["quantity", "measure"])["value"]
    assert fitted["p[0]", "estimate"] == pytest.approx(0.3, abs=0.01)
    assert fitted["p[4]", "se"] > 1.2 * fitted["p[0]", "se"]


def test_the_engine_passes_simulation_based_calibration(basket):
    basket["analyses"]["main"]["audit"] = 0
    table = calibrant.sbc(basket, replicates=100, workers=1, progress=False)
    assert set(table["engine"]) == {"hierarchical"} and "fails" not in set(table["verdict"])
