"""What a run stores. Never rewrite `format-1`: every later version must open it as it is."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import calibrant
from calibrant.results.tables import COLUMNS


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parents[2] / "fixtures" / "format-1", tmp_path / "stored")


def test_format_1_opens_whole(stored):
    results, rows = calibrant.Results(stored), pd.read_parquet(stored / "replicates")
    assert (results.manifest.format_version, results.study.seed, len(rows)) == (1, 1, 80)
    for name in ("summary", "contrasts", "convergence", "failures", "requirements", "thresholds", "observed"):
        assert set(COLUMNS[name]) <= set(getattr(results, name))
    assert list(results.table("truths").value) == [0, 3]
    assert len(results.convergence) == rows.failed.sum() > 0
    assert results.holds
    biases = results.summary.query("measure == 'bias' and subset == 'all'")
    assert len(biases) == 4
    for bias in biases.itertuples():
        own = results.rows(bias.scenario, bias.analysis)
        assert bias.value == pytest.approx((own["effect.estimate"] - own["effect.truth"]).mean())


def test_format_1_renders(stored):
    page = calibrant.report(stored).read_text(encoding="utf-8")
    assert all(text in page for text in ("A stored run in format 1", "sceptical", "plain", "no estimate"))


def test_a_newer_format_is_refused(stored):
    path = stored / "manifest.json"
    path.write_bytes(path.read_bytes().replace(b'"format_version": 1', b'"format_version": 99'))
    with pytest.raises(calibrant.InputError, match="newer than this Calibrant"):
        calibrant.Results(stored)


def test_divergences_stand_beside_the_type_one_error(logistic, run):
    logistic["scenarios"]["log_or"] = 0
    sampler = {"chains": 2, "draws": 200, "tune": 200, "target_accept": 0.1}
    lenient = {"rhat": 1e6, "ess_bulk": 0, "ess_tail": 0, "bfmi": 0, "tree_depth_hits": 400}
    logistic["analyses"]["adjusted"] |= {"sampler": sampler, "convergence": lenient}
    results = run(logistic, report=True)
    rows = pd.read_parquet(results.folder / "replicates")
    sound = rows[rows["fit.divergences"] == 0]
    assert 0 < len(sound) < len(rows)
    rates = results.summary.query("measure == 'rate'").set_index(["quantity", "subset"])
    for subset, among in (("all", rows), ("converged", sound)):
        assert rates.value["success", subset] == pytest.approx(among.success.mean())
        assert rates.used["success", subset] == len(among)
    assert (results.convergence.divergences > 0).sum() == len(rows) - len(sound)
    assert "divergence" in " ".join(results.failures.query("check == 'cause'").quantity)
    assert "did not converge" in (results.folder / "appendix.html").read_text(encoding="utf-8")
