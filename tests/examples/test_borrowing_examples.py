"""The examples that borrow from outside the trial show what borrowing gains, and what drift costs."""

import pytest

import calibrant


@pytest.mark.long
def test_a_robust_prior_limits_the_cost_of_drift(tmp_path, quick_run, figure_of):
    results = quick_run(calibrant.init("meta-analytic-prior", tmp_path)["file"][0], replicates=20)

    def success(analysis, drift, gain):
        return figure_of(results, "success", "rate", analysis=analysis, drift=drift, gain=gain).exact

    assert results.holds
    assert success("borrowing", 0, 0.3) > success("robust", 0, 0.3) > success("separate", 0, 0.3) + 0.1
    assert success("borrowing", 0.3, 0) > success("robust", 0.3, 0) > success("separate", 0.3, 0)


def test_a_score_removes_measured_confounding_alone(tmp_path, quick_run, figure_of):
    results = quick_run(calibrant.init("external-control", tmp_path)["file"][0], replicates=40)

    def bias(analysis, drift=0, confounding=0):
        where = {"analysis": analysis, "tau": 0, "drift": drift, "confounding": confounding}
        row = figure_of(results, "effect", "bias", **where)
        return row.value / row.mcse

    for analysis in ("stratified", "weighted"):
        assert abs(bias(analysis)) < 4
        assert min(bias(analysis, drift=0.5), bias(analysis, confounding=1)) > 4
    assert abs(bias("separate", drift=0.5)) < 4
