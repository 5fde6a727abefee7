"""A resumed run never mixes two versions of a data file that the study's own code reads."""

import json
import shutil

import pytest

from calibrant import InputError
from calibrant.simulate.running import pool

CODE = """
from pathlib import Path
import numpy as np
import pandas as pd

HERE = Path(__file__).parent
AT_IMPORT = float((HERE / "at_import.txt").read_text())

def generate(p, rng):
    return {"y": rng.normal(np.loadtxt(HERE / "generating.txt"), 1, p["n"])}

def estimate(data):
    import statistics, zoneinfo
    (HERE / "scratch.txt").write_text(str(data.y.mean()))
    mean = float((HERE / "scratch.txt").read_text() or 0)
    shift = pd.read_csv(HERE / "fitting.csv", header=None).iloc[0, 0]
    return {"effect": {"estimate": mean + shift + AT_IMPORT, "se": 1}}
"""
FILES = ["at_import.txt", "fitting.csv", "generating.txt"]


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "own.py").write_text(CODE)
    for name in FILES:
        (folder / name).write_text("0\n")
    study = {
        "seed": 1,
        "replicates": 5,
        "scenarios": {"n": 20},
        "generate": "own.py:generate",
        "estimands": {"effect": 0},
        "analyses": {"own": {"python": "own.py:estimate"}},
    }
    (folder / "study.yaml").write_text(json.dumps(study))
    return folder


@pytest.mark.parametrize("workers", [1, 2])
def test_a_changed_data_file_is_refused_until_it_is_restored(project, run, tmp_path, monkeypatch, workers):
    monkeypatch.setattr(pool, "LOCAL_SECONDS", 0)
    out = run(project / "study.yaml", "out", workers=workers).folder
    assert sorted(json.loads((out / ".calibrant-read").read_text())) == FILES

    copy = shutil.copytree(project, tmp_path / "copy")
    for name in FILES:
        (copy / name).write_text("1\n")
    manifest = (out / "manifest.json").read_bytes()
    with pytest.raises(InputError, match="the study's code reads this file") as refusal:
        run(copy / "study.yaml", "out", replicates=8)
    assert sorted(problem.file for problem in refusal.value.problems) == [str(copy / name) for name in FILES]
    assert (out / "manifest.json").read_bytes() == manifest

    for name in FILES:
        (copy / name).write_text("0\n")
    assert run(copy / "study.yaml", "out", replicates=8).manifest.scenarios[0].replicates == 8
