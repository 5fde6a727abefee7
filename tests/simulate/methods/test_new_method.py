"""A new kind of analysis is one class and one row of the table of methods."""

import numpy as np
import pytest
from scipy import stats

import calibrant
from calibrant.results.fits import Estimates, Fits
from calibrant.simulate.methods import table
from calibrant.simulate.plan import Method, Traits

Z = stats.norm.ppf(0.975)


class ZTest(Method):
    """The mean of `y`, whose SD is known to be 1."""

    def traits(self, engine):
        return Traits(kind="z test", estimator="mean", large_n=10_000, deterministic=True)

    def fit(self, data, request):
        analysed = np.broadcast_to(data.mask, data.values["y"].shape)
        mean, se = data.values["y"].mean(axis=1, where=analysed), 1 / np.sqrt(analysed.sum(axis=1))
        fits = Fits.of(len(data), engine=request.analysis.engine)
        fits.estimates["effect"] = Estimates(mean, se, mean - Z * se, mean + Z * se)
        return fits


def test_a_new_kind_of_analysis_is_one_class_and_one_row(monkeypatch, quick_run, figure_of):
    name = "built_in.py:z_test"  # no such file exists: the new row claims the analysis first
    row = table.MethodKind(
        lambda spec: spec.python == name, lambda study, analysis: (ZTest(), "formula", "the SD is known")
    )
    monkeypatch.setattr(table, "METHODS", [row, *table.METHODS])
    study = {
        "seed": 1,
        "replicates": 4000,
        "scenarios": {"n": 100, "tau": 0},
        "generate": {"y": "normal(tau, 1)"},
        "estimands": {"effect": "tau"},
        "analyses": {"z": {"python": name}},
        "looks": {"at": [50], "efficacy": {"if": "low(effect) > 0", "then": "conclude"}},
        "decisions": {"success": "low(effect) > 0"},
        "require": [{"quantity": "success", "measure": "rate", "at_most": 0.1}],
    }
    results = quick_run(study, report=True)

    # The z statistics at half and at all of the data have correlation sqrt(1/2).
    correlation = np.sqrt(0.5)
    type_one_error = 1 - stats.multivariate_normal(cov=[[1, correlation], [correlation, 1]]).cdf([Z, Z])
    success = figure_of(results, "success", "rate")
    assert success["value"] == pytest.approx(type_one_error, abs=4 * success["mcse"])
    assert [(entry.kind, entry.engine) for entry in results.manifest.cells] == [("z test", "formula")]
    assert results.table("preflight")["verdict"].tolist() == ["agrees"]
    assert results.requirements["verdict"].tolist() == ["holds"]
    assert (results.folder / "appendix.html").exists()
    assert calibrant.check(study, workers=1, progress=False)["engine"].tolist() == ["formula"]
