import json
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import calibrant
from calibrant import InputError
from calibrant.reports.figures import chains

MODEL = {"a": "normal(0, 10)", "effect": "normal(0, 10)", "y": "normal(a + effect*arm, 1)"}
STUDY = {
    "seed": 3,
    "replicates": 6,
    "scenarios": {"n": 40, "tau": [0, 0.6]},
    "generate": {"arm": "allocate(1, 1)", "y": "normal(tau*arm, 1)", "gone": "bernoulli(0.2)"},
    "missing": {"y": "gone"},
    "estimands": {"effect": "tau"},
    "analyses": {"exact": {"model": MODEL, "rows": "not missing(y)"}},
}
OWN = """
def difference(data):
    if data.y.iloc[0] > 0:
        raise ValueError("too high")
    return {"effect": {"estimate": data.y[data.arm == 1].mean() - data.y[data.arm == 0].mean()}}
"""


def run(study, out):
    return calibrant.run(study, out, workers=1, report=False, progress=False)


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr(chains, "chain_plots", lambda *_: {})


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    return run(STUDY, tmp_path_factory.mktemp("exact"))


def test_a_conjugate_row_gets_its_data_and_a_new_fit(exact):
    found = calibrant.replay(exact.folder, 2, 4)
    data, complete = found.data, found.complete
    assert len(complete) == 40 and complete.notna().all().all()
    pd.testing.assert_frame_equal(data, complete[complete["gone"] == 0])
    x = np.column_stack([np.ones(len(data)), data["arm"]])
    mean = np.linalg.solve(x.T @ x + np.eye(2) / 100, x.T @ data["y"])[1]
    assert found.row["scenario"] == "n=40, tau=0.6" and found.row["effect.estimate"] == pytest.approx(mean)
    saved = xr.open_datatree(found.folder / "fit.zarr", engine="zarr")
    assert saved["posterior"]["effect"].mean() == pytest.approx(mean, abs=4 * found.row["effect.se"] / 20)
    assert "conjugate engine" in repr(found) and "divergences.png" in repr(found)
    assert np.allclose(pd.read_csv(found.folder / "data.csv")["y"], data["y"])


def test_a_nuts_row_is_the_very_same_fit(tmp_path, no_plots):
    """With looks, more draws where a decision is close, and a retry that never converges."""
    nuts = {"model": MODEL, "rows": "not missing(y)", "engine": "nuts"}
    short = nuts | {"sampler": {"draws": 50, "tune": 50, "retry": [{"draws": 60}]}}
    close = "P(effect > 0) > P(0 < effect)"
    study = STUDY | {"replicates": 4, "analyses": {"nuts": nuts, "short": short}}
    study |= {"scenarios": {"n": 40, "tau": 0.6}, "decisions": {"close": close}}
    results = run(
        study | {"looks": [{"at": 20, "stop": {"if": "estimate(effect) > 1", "then": "conclude"}}]}, tmp_path
    )
    rows = pd.read_parquet(tmp_path / "replicates")
    assert set(rows["sample_size"]) == {20, 40} and rows["fit.refined"].any()
    for row in rows.to_dict("records"):
        found = calibrant.replay(results, 1, row["replicate"], row["analysis"])
        assert found.fit["posterior"]["effect"].mean() == pytest.approx(row["effect.estimate"], rel=1e-9)
        assert found.data.index.max() < row["sample_size"] and "very fit" in repr(found)
    late = int(rows["replicate"][(rows["sample_size"] == 40) & (rows["analysis"] == "short")].iloc[0])
    early = calibrant.replay(results, 1, late, at=20)
    assert early.row["analysis"] == "short" and early.data.index.max() < 20 and "very fit" in repr(early)
    with pytest.raises(InputError, match="no look at 30"):
        calibrant.replay(results, 1, late, at=30)


def test_python_files_and_cohorts_are_found_and_checked(tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "own.py").write_text(OWN)
    (home / "cohort.csv").write_text("x\n1\n2\n4\n")
    study = STUDY | {"analyses": {"own": {"python": "own.py:difference"}}, "cohort": "cohort.csv"}
    study["generate"] = STUDY["generate"] | {"y": "normal(tau*arm + x - 2, 1)"}
    (path := home / "study.yaml").write_text(json.dumps(study))
    rows = run(path, home / "results").rows("n=40, tau=0", "own")
    assert set(rows["status"]) == {"ok", "failed"}
    for status, replicate in rows.groupby("status")["replicate"].first().items():
        found = calibrant.replay(home / "results", "n=40, tau=0", replicate)
        assert found.fit is None and (found.data["y"].iloc[0] > 0) == (status == "failed")
        assert found.data["y"].isna().equals(found.complete["gone"] == 1)

    (tmp_path / "far").mkdir()
    moved = shutil.copytree(home / "results", tmp_path / "far" / "moved")
    with pytest.raises(InputError, match=r"`cohort\.csv`, which is not in"):
        calibrant.replay(moved, 1, 0)
    (home / "own.py").write_text("raise SystemExit")
    assert calibrant.replay(moved, 1, 0, study=path).row["replicate"] == 0
    shutil.rmtree(home / "results" / "stored-code")
    with pytest.raises(InputError, match=r"own\.py` or a file that it imports has changed"):
        calibrant.replay(home / "results", 1, 0)
    (home / "cohort.csv").write_text("x\n1\n2\n5\n")
    with pytest.raises(InputError, match=r"cohort\.csv` has changed"):
        calibrant.replay(moved, 1, 0, study=path)


def test_a_propensity_row_and_a_generator_passed_directly(tmp_path):
    def generate(values, rng):
        return {"x": rng.normal(size=values["n"]), "a": rng.integers(2, size=values["n"])}

    def other(values, rng):
        return generate(values, np.random.default_rng(0))

    study = {"seed": 1, "replicates": 3, "scenarios": {"n": 50}, "generate": generate, "estimands": {"mu": 0}}
    study["analyses"] = {"mean": {"python": lambda data: {"mu": {"estimate": data.x.mean()}}}}
    results = run(study, tmp_path / "direct")
    shutil.rmtree(results.folder / "stored-code")  # as in a folder of an earlier release
    with pytest.raises(InputError, match="was passed directly"):
        calibrant.replay(results, 1, 2)
    found = calibrant.replay(results, 1, 2, study=study)
    assert found.data["x"].mean() == pytest.approx(found.row["mu.estimate"])
    with pytest.raises(InputError, match="`generate` has changed"):
        calibrant.replay(results, 1, 2, study=study | {"generate": other})

    study = {"seed": 1, "replicates": 3, "scenarios": {"n": 50}, "random_numbers": "common"}
    study["generate"] = {"x": "normal(0, 1)", "a": "bernoulli(expit(x))"}
    study["weighting"] = {"treatment": "a", "balance": "x", "candidates": {"right": {"fit": "x"}}}
    found = calibrant.replay(run(study, tmp_path / "weighted"), 1, 2, "oracle")
    weights = 1 + np.exp(found.data["x"] * (1 - 2 * found.data["a"]))
    assert found.row["max_weight"] == pytest.approx(weights.max())


def test_data_that_differ_are_refused_with_the_versions_to_install(exact, tmp_path):
    folder = shutil.copytree(exact.folder, tmp_path / "old")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["versions"]["numpy"] = "2.0.0"
    manifest["study"]["seed"] += 1  # stands in for a generator that has changed
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=r"(?s)`effect.estimate` is .*install numpy==2.0.0"):
        calibrant.replay(folder, 1, 0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((0, 0), "no scenario `0`"),
        ((1, 6), "from 0 to 5"),
        ((1, -1), "from 0 to 5"),
        ((1, 0, "exat"), "`exact`"),
    ],
)
def test_bad_input(exact, arguments, cause):
    with pytest.raises(InputError, match=cause):
        calibrant.replay(exact, *arguments)


def test_other_files_are_left_unharmed(exact, tmp_path):
    (tmp_path / "data.csv").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        calibrant.replay(exact, 1, 0, out=tmp_path)
    assert (tmp_path / "data.csv").read_text() == "mine"
