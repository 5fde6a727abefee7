"""Predictions in trials with a clock, against enumeration and against a plain simulation."""

from contextlib import nullcontext
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import yaml

import calibrant
from calibrant import InputError
from calibrant.results.records import PredictionAudit, Tables
from calibrant.simulate.data.generate import as_observed, first_replicates
from calibrant.simulate.planning import make_plans
from calibrant.simulate.preflight.audit import Audited
from calibrant.simulate.preflight.prediction_audit import after_audit, audit_predictions
from calibrant.simulate.tasks.restore import restore_plan
from calibrant.simulate.trial.forecasts import Interim
from calibrant.simulate.trial.future_data import check_predictive
from calibrant.simulate.trial.futures import SimulatedPredictor
from calibrant.simulate.trial.loop import recruitment_for
from calibrant.simulate.trial.predictive import predictive
from calibrant.simulate.trial.reweighting import Reweighted
from calibrant.simulate.trial.rows import analyse


def binary_study():
    return yaml.safe_load((Path(__file__).parents[2] / "studies/goldilocks.yaml").read_text())


def survival_study():
    return yaml.safe_load((files("calibrant.examples") / "goldilocks.yaml").read_text())


def first_look(study, count):
    """The first analysis at its first look in the last scenario, with no threshold to stop the futures."""
    plan = make_plans(study)[1][-1]
    analysis = next(iter(plan.analyses.values()))
    trials, look = as_observed(plan, first_replicates(plan, count)), analysis.resolved.looks[0]
    seen = recruitment_for(plan, analysis, trials).up_to(look, np.arange(count)).seen
    return Interim(plan, analysis, replace(look, stops=()), seen), analysis.resolved.decisions["success"]


def test_a_binary_goldilocks_trial_has_the_enumerated_rates(assert_rate):
    plan = make_plans(binary_study())[1][1]
    rows = analyse(plan, ["plan"], first_replicates(plan, 1000))["plan"]
    for quantity, rate in {"success": 0.813209, "enough@100": 0.221429, "futility@100": 0.031704}.items():
        assert_rate(rows[quantity], rate)


@pytest.mark.parametrize("enrols", [True, False])
def test_exact_sums_and_futures_agree_within_a_block(enrols):
    study = binary_study()
    study["looks"][0]["at"] = [101]
    interim, success = first_look(study, 5)
    exact, no_error = predictive(interim, success, enrols)
    predictor = SimulatedPredictor(interim.plan, interim.analysis, success, enrols)
    simulated, error = predictor.predict(interim, np.arange(5))
    assert not no_error.any()
    assert (abs(simulated - exact) < 4.5 * error).all()


@pytest.mark.parametrize("enrols", [True, False])
@pytest.mark.parametrize("end", [None, 16])
def test_event_times_against_a_plain_simulation(enrols, end):
    study = survival_study()
    study["generate"]["lost"] = "1000"
    study["decisions"]["success"] = f"count(died) > {(60 if end else 125) if enrols else 42}"
    if end:
        study["end"] = {"at": end, "counting": "clock"}
    interim, success = first_look(study, 3)
    chances, errors = predictive(interim, success, enrols)
    rng, draws, more = np.random.default_rng(0), 20_000, 200 if enrols else 0
    for trial in range(3):
        seen = {name: column[:, 0] for name, column in interim.seen.data(trial).items()}
        time, died, arm, entry = (seen[name] for name in ("time", "died", "arm", "entry"))
        hazard = np.column_stack(
            [rng.gamma(0.1 + died[arm == k].sum(), 1 / (0.1 + time[arm == k].sum()), draws) for k in (0, 1)]
        )
        at_risk, closes = (died == 0) & (time < 12), end or np.inf
        left = np.minimum(12, closes - entry[at_risk]) - time[at_risk]
        deaths = died.sum() + (rng.exponential(1 / hazard[:, arm[at_risk].astype(int)]) < left).sum(1)
        later = entry[-1] + rng.exponential((entry[-1] - entry[0]) / 99, (draws, more)).cumsum(1)
        deaths += (rng.exponential(1 / hazard[:, np.arange(more) % 2]) < np.minimum(12, closes - later)).sum(
            1
        )
        expected = (deaths > int(study["decisions"]["success"].split()[-1])).mean()
        assert abs(chances[trial, 0] - expected) < 4.5 * errors[trial, 0] + 0.01


def test_the_example_saves_patients_whatever_the_batch():
    plan = make_plans(survival_study())[1][0]
    rows, few = (analyse(plan, ["goldilocks"], first_replicates(plan, n))["goldilocks"] for n in (60, 3))
    assert not rows["failed"].any()
    assert rows["futility"].mean() > 0.7
    assert rows["sample_size"].mean() < 230
    np.testing.assert_array_equal(few["term.predictive(success)"], rows["term.predictive(success)"][:3])


def test_a_pending_column_needs_a_likelihood():
    study = binary_study()
    study["generate"]["z"] = "normal(0, 1)"
    study["timing"]["delay"]["z"] = 5
    study["decisions"]["success"] = "mean(z) > 0"
    plan = make_plans(study)[1][0]
    with pytest.raises(InputError, match="no likelihood draws it"):
        check_predictive(plan, plan.analyses["plan"])


def test_reweighting_gives_the_exact_sums_and_its_audit_sees_a_fault(monkeypatch):
    study = binary_study()
    exact = predictive(*first_look(study, 4))[0]
    study["analyses"]["plan"]["engine"] = "importance"
    interim, success = first_look(study, 4)
    assert predictive(interim, success)[0] == pytest.approx(exact, abs=0.05)
    assert not audit_predictions(interim.plan, "plan").analysis.refits_futures

    right = Reweighted.of
    monkeypatch.setattr(Reweighted, "of", lambda sample, log_ratios: right(sample, log_ratios / 2))
    assert audit_predictions(interim.plan, "plan").analysis.refits_futures


def test_solve_and_replay_refit_the_futures_after_a_failed_audit(monkeypatch, quick_run):
    def failed_audit(plan, name):
        refitted.clear()  # the checks before the audit predict too
        figures = {"replicates": 4, "futures": 512, "difference": 0.3, "difference_se": 0.02}
        records = [PredictionAudit(quantity="predictive(success)", discordant=0.3, agrees=False, **figures)]
        return Audited(after_audit(plan.analyses[name], records), Tables(prediction_audits=records))

    def prediction(interim, decision, enrols):
        refitted.append(interim.analysis.refits_futures)
        return np.full((2, len(interim.seen), 1), 0.5)

    monkeypatch.setattr("calibrant.simulate.preflight.prepare.check_densities", lambda *plans: [])
    monkeypatch.setattr("calibrant.simulate.preflight.prepare.reweights", lambda plan, analysis: True)
    monkeypatch.setattr("calibrant.simulate.preflight.prepare.audit_predictions", failed_audit)
    monkeypatch.setattr("calibrant.simulate.trial.predictive.predictive", prediction)
    study, refitted = binary_study() | {"replicates": 20}, []
    study["scenarios"]["treated"] = 0.5
    study["require"] = {"quantity": "success", "measure": "rate", "at_least": 0.5}
    results = quick_run(study)
    replayed = restore_plan(results.manifest, results.folder, "n=220, treated=0.5", None)
    assert replayed.analyses["plan"].refits_futures
    calibrant.solve(study, "treated", (0.3, 0.7), workers=1, progress=False)
    assert set(refitted) == {True}


@pytest.mark.parametrize(
    ("arm", "is_refused"),
    [
        ("given[clinic]", True),
        ("row > mean(row)", True),
        ("where(clinic < 5, 0, allocate(1, 1))", True),
        ("given[clinic] and noise > 0", False),
        ("clinic % 2", False),
    ],
)
def test_an_arm_that_follows_the_order_of_entry_is_never_copied(arm, is_refused):
    study = binary_study() | {"parameters": {"given": "bernoulli(0.5, size=11)"}}
    columns = {"entry": "row", "clinic": "row // 20", "noise": "normal(0, 1)", "arm": arm}
    study["generate"] = columns | {"y": "bernoulli(0.3)"}
    study["timing"]["at_entry"] = ["noise", "arm"]
    plan = make_plans(study)[1][0]
    with pytest.raises(InputError, match="order of entry") if is_refused else nullcontext():
        check_predictive(plan, plan.analyses["plan"])


@pytest.mark.parametrize("arm", ["allocate(1, 1)", "row % 2", "clinic % 2"])
@pytest.mark.parametrize(
    "decision", ["count(rash and arm == 1) == 110", "count(missing(y) and arm == 1) == 110"]
)
def test_covariates_and_blanks_are_copied_from_the_same_arm(arm, decision):
    study = binary_study() | {"missing": {"y": "rash"}, "decisions": {"success": decision}}
    columns = {"entry": "row", "clinic": "row // 5", "arm": arm, "rash": "bernoulli(arm)"}
    study["generate"] = columns | {"y": "bernoulli(0.3)"}
    study["timing"]["at_entry"] = ["rash"]
    study["analyses"]["plan"] = {
        "predict_with": {"p": "beta(1, 1)", "y": "bernoulli(p, rows=not missing(y))"}
    }
    study["looks"][0].pop("enough")
    del study["estimands"]
    assert (predictive(*first_look(study, 2))[0] == 1).all()
