import copy

import numpy as np
import pytest
from scipy import stats

import calibrant
from calibrant.results.agreement import exact_disagreements
from calibrant.results.fits import Fits, TermValues
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.judging import borderline

DECISIONS = {"success": "sum(y) > 14", "sure": "P(effect > 0.2) > 0.99", "both": "success and sure"}
LOOKS = [{"at": 20, "success": {"if": "sum(y) >= 8", "then": "conclude"}, "futility": "sum(y) <= 3"}]


def concluding(condition):
    return {"if": condition, "then": "conclude"}


def is_sure(total, size):
    return stats.beta.sf(0.2, 1 + total, 1 + size - total) > 0.99


def test_a_stop_with_a_decisions_name_takes_the_others_and_any_other_stop_takes_none(design):
    made = design("one arm", looks=LOOKS, decisions=DECISIONS | {"few": "sum(y) < 10"})
    rows, totals = made.rows(500), first_replicates(made.plan, 500).values["y"][..., 0].cumsum(1)
    early, last = totals[:, 19], totals[:, 39]
    sure = np.select([early >= 8, early <= 3], [is_sure(early, 20), False], is_sure(last, 40))
    assert (rows["sure"] == sure).all()
    assert (rows["both"] == sure & ((early >= 8) | (last > 14))).all()
    assert (rows["few"] == (early > 3) & (np.where(early >= 8, early, last) < 10)).all()

    first, second = np.ix_(np.arange(21), np.arange(21))
    holds = np.where(first >= 8, is_sure(first, 20), (first > 3) & is_sure(first + second, 40))
    chances = stats.binom.pmf(first, 20, 0.3) * stats.binom.pmf(second, 20, 0.3)
    assert made.exact()["sure", "rate"] == pytest.approx((chances * holds).sum())


def test_two_decisions_that_each_have_a_stop(design):
    looks = [{"at": 20, "success": concluding("sum(y) >= 8"), "sure": concluding("sum(y) >= 19")}]
    made = design("one arm", looks=looks, decisions=DECISIONS)
    rows, early = made.rows(300), first_replicates(made.plan, 300).values["y"][:, :20, 0].sum(1)
    assert (rows["sure"] == is_sure(early, 20))[early >= 8].all()


def test_the_integrated_rate_counts_early_claims(design, assert_rate):
    decisions = {"success": "P(effect > 0) > 0.9", "claim": "P(effect > 0) > 0.99"}
    made = design(
        "normal", tau=0, looks=[{"at": 20, "success": concluding("P(effect > 0) > 0.9")}], decisions=decisions
    )
    stop, claim = stats.norm.ppf([0.9, 0.99])
    joint = stats.multivariate_normal(cov=[[1, 0.5**0.5], [0.5**0.5, 1]])
    expected = 0.01 + 0.9 - joint.cdf([stop, claim])
    assert made.exact()["claim", "rate"] == pytest.approx(expected, abs=3e-5)
    assert_rate(made.rows(10_000)["claim"], expected)


def test_a_decision_added_to_a_stored_run_is_taken_in_its_stopped_trials(design, tmp_path):
    before = {"success": DECISIONS["success"]}
    design("one arm", looks=LOOKS, decisions=before).run(tmp_path / "kept", 200)
    for added in ({"few": "sum(y) < 10"}, DECISIONS):
        made = design("one arm", looks=LOOKS, decisions=before | added)
        fresh = made.run(tmp_path / str(len(added)), 200)
        assert made.run(tmp_path / "kept", 200).summary.equals(fresh.summary)


def test_a_decision_that_abandoned_trials_did_not_take_is_noted_and_still_judged(design, tmp_path):
    require = [{"quantity": "sure", "measure": "rate", "at_most": 0.9}]
    results = design("one arm", looks=LOOKS, decisions=DECISIONS, require=require).run(tmp_path, 200)
    note = "not taken in trials stopped by `futility`, which count as no"
    summary = results.summary
    assert set(summary.quantity[summary.note == note]) == {"sure", "both"}
    assert results.requirements[["verdict", "note"]].to_numpy().tolist() == [["holds", note]]
    assert f"“sure” is {note.replace('`', '')}" in calibrant.report(results).read_text(encoding="utf-8")
    assert exact_disagreements(results).empty
    summary.loc[(summary.quantity == "sure") & (summary.subset == "all"), "exact"] = 0.9
    assert list(exact_disagreements(copy.copy(results)).quantity) == ["sure"]


def test_doubt_about_a_decision_counts_only_in_a_trial_that_takes_it(design):
    plan = design("one arm", looks=LOOKS, decisions=DECISIONS).plan
    resolved = plan.analyses["main"].resolved
    fits = Fits.of(3)
    fits.terms[resolved.terms["term.sum(y)"]] = TermValues(np.array([[9.0], [5], [2]]))
    fits.terms[resolved.terms["term.P(effect > 0.2)"]] = TermValues(
        np.full((3, 1), 0.991), np.full((3, 1), 0.002)
    )
    known = plan.unstopped(plan.analyses["main"])
    look, end = (borderline(stage, fits, known).tolist() for stage in resolved.stages)
    assert (look, end) == ([True, False, False], [True] * 3)


@pytest.mark.parametrize("replicates", [2, 5, 30])
def test_a_short_run_that_saw_no_early_stop_does_not_contradict_the_exact_width(
    quick_run, figure_of, replicates
):
    model = {"effect": "normal(0, 100)", "y": "normal(effect, 1)"}
    study = {
        "seed": 2,
        "scenarios": {"n": 400},
        "generate": {"y": "normal(0, 1)"},
        "estimands": {"effect": 0},
    }
    study |= {
        "analyses": {"flat": {"model": model}},
        "looks": {"at": 4, "success": concluding("P(effect > 0) > 0.98")},
    }
    width = figure_of(quick_run(study, replicates=replicates), "effect", "width")
    assert width["mcse"] == 0 and width["exact"] == pytest.approx(3.92 * (0.02 / 2 + 0.98 / 20), rel=1e-3)
