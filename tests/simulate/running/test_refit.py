"""After an edit, `refit` gives what a new folder would, and `replay` still has the code that was run."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import calibrant
from calibrant import InputError
from calibrant.simulate.running import stored_code

CONJUGATE = {"model": {"mu": "normal(0, 10)", "y": "normal(mu, 1)"}}
STUDY = {
    "seed": 1,
    "replicates": 5,
    "scenarios": {"n": 10},
    "generate": {"y": "normal(0, 1)"},
    "estimands": {"mu": 0},
}


def shifted_mean(shift):
    return lambda data: {"mu": {"estimate": data["y"].mean() + shift}}


def with_shift(shift):
    return STUDY | {"analyses": {"own": {"python": shifted_mean(shift)}, "exact": CONJUGATE}}


def run(study, out, **options):
    return calibrant.run(study, out, workers=1, report=False, progress=False, **options)


def files_of(results, analysis):
    (entry,) = results.analysis_entries(None, analysis)
    return {path.name: path.stat().st_mtime_ns for path in results.folder.glob(f"replicates/{entry.key}*")}


def test_only_the_edited_function_is_refitted(tmp_path):
    first = run(with_shift(0), tmp_path)
    before, untouched, own = first.fits, files_of(first, "exact"), files_of(first, "own")
    with pytest.raises(InputError, match=r"(?s)analyses\.own: the Python code.*`refit=True`"):
        run(with_shift(1), tmp_path)
    edited = run(with_shift(1), tmp_path, refit=True)
    change = edited.fits["mu.estimate"] - before["mu.estimate"]
    assert change.tolist() == pytest.approx([1] * 5 + [0] * 5)
    assert files_of(edited, "exact") == untouched
    assert len(pd.read_parquet(tmp_path / "replicates")) == 10
    assert files_of(run(with_shift(0), tmp_path), "own") == own  # the old rows come back


def test_other_trials_replace_every_row_and_the_old_run_still_opens(tmp_path):
    def study(mean, analyses):
        return STUDY | {
            "generate": {"y": f"normal({mean}, 1)"},
            "analyses": dict.fromkeys(analyses, CONJUGATE),
        }

    folder = tmp_path / "results"
    run(study(0, "ab"), folder)
    before = run(study(0, "a"), folder).fits  # the rows of `b` are now set aside
    unanswerable = {"require": {"quantity": "nu", "measure": "bias", "at_most": 1}}
    with pytest.raises(InputError, match="require"):
        run(study(3, "a") | unanswerable, folder, refit=True)
    pd.testing.assert_frame_equal(calibrant.Results(folder).fits, before)

    run(study(3, "a"), folder, refit=True)
    pd.testing.assert_frame_equal(
        run(study(3, "ab"), folder).fits, run(study(3, "ab"), tmp_path / "new").fits
    )
    (kept,) = folder.glob("set-aside/*-run")
    pd.testing.assert_frame_equal(calibrant.Results(kept).fits, before)


def test_a_follower_is_refitted_with_its_leader(tmp_path):
    def study(prior):
        leader = {"model": CONJUGATE["model"] | {"mu": prior}}
        looks = [{"at": 5, "stop": {"if": "estimate(mu) > 0.2", "then": "conclude"}}]
        return STUDY | {
            "looks": looks,
            "analyses": {"plan": leader, "naive": CONJUGATE | {"follows": "plan"}},
        }

    run(study("normal(-5, 0.1)"), tmp_path / "edited")
    edited = run(study("normal(5, 0.1)"), tmp_path / "edited", refit=True)
    assert (edited.fits["sample_size"] == 5).all()
    pd.testing.assert_frame_equal(edited.fits, run(study("normal(5, 0.1)"), tmp_path / "new").fits)


def test_another_session_replays_from_the_folder_alone(tmp_path):
    def generate(values, rng):
        return {"y": rng.normal(size=values["n"]) + 100}

    run(
        STUDY | {"generate": generate, "analyses": {"own": {"python": shifted_mean(0)}}}, tmp_path / "results"
    )
    command = [sys.executable, "-P", "-m", "calibrant", "replay", "results", "--out", "worst"]
    assert subprocess.run(command, cwd=tmp_path, env=os.environ, check=False).returncode == 0
    data, row = (pd.read_csv(tmp_path / "worst" / name) for name in ("data.csv", "row.csv"))
    assert data["y"].mean() == pytest.approx(row["mu.estimate"].item())


class LeavesAMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_only_code_that_this_account_stored_is_run_unasked(tmp_path, monkeypatch):
    folder = run(STUDY | {"analyses": {"own": {"python": shifted_mean(0)}}}, tmp_path / "results").folder
    altered = shutil.copytree(folder, tmp_path / "altered")
    (stored,) = altered.glob("stored-code/*.pickle")
    stored.write_bytes(pickle.dumps(LeavesAMark(tmp_path / "mark")))
    assert len(calibrant.Results(altered).worst()) == 5
    with pytest.raises(InputError, match="`trust=True`"):
        calibrant.replay(altered)
    assert not (tmp_path / "mark").exists()

    monkeypatch.setattr(stored_code, "_trusted", set)  # as for a colleague
    with pytest.raises(InputError, match="did not store"):
        calibrant.replay(folder)
    assert calibrant.replay(folder, trust=True).row["analysis"] == "own"
