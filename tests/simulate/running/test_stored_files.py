"""Damage to a stored run is refused and can be repaired, and folders of earlier releases still open."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import calibrant
from calibrant import InputError
from calibrant.results.tables import COLUMNS

FIXTURES = Path(__file__).parents[2] / "fixtures"
RELEASES = ["0.1.0", "0.2.0"]  # never rewrite their folders
REQUIRE = [
    {"quantity": "success", "measure": "rate", "where": "tau == 0", "at_most": 0.5},
    {"quantity": "success", "measure": "rate", "where": "tau > 0", "at_least": 0.99},
]


def parts(folder):
    return sorted((folder / "replicates").glob("*-*.parquet"))


def drop_last_line(path):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))


def cut(path, length):
    path.write_bytes(path.read_bytes()[:length])


def flip_a_bit(path):
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 4] ^= 1
    path.write_bytes(contents)


def change_a_bias(folder):
    summary = pd.read_csv(folder / "summary.csv")
    summary.loc[summary.measure == "bias", "value"] += 0.01
    summary.to_csv(folder / "summary.csv", index=False)


COUNTABLE = {
    "a verdict deleted": lambda folder: drop_last_line(folder / "requirements.csv"),
    "a figure deleted": lambda folder: drop_last_line(folder / "summary.csv"),
    "a count deleted": lambda folder: drop_last_line(folder / "failures.csv"),
    "a figure changed": change_a_bias,
    "a table cut short": lambda folder: cut(folder / "summary.csv", -3),
    "a table deleted": lambda folder: (folder / "observed.csv").unlink(),
    "a part deleted": lambda folder: parts(folder)[0].unlink(),
    "a part cut short": lambda folder: cut(parts(folder)[-1], 300),
}
DAMAGE = COUNTABLE | {
    "a bit flipped": lambda folder: flip_a_bit(parts(folder)[0]),
    "a part from another cell": lambda folder: shutil.copy(*parts(folder)[:2]),
    "the list of columns cut short": lambda folder: cut(folder / "replicates" / "0.parquet", 20),
    "the manifest cut short": lambda folder: cut(folder / "manifest.json", 500),
    "the manifest deleted": lambda folder: (folder / "manifest.json").unlink(),
}


@pytest.mark.filterwarnings("ignore:moved the old")
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_refused_and_a_run_repairs_it(normal, run, same, tmp_path, damage):
    study = normal | {"require": REQUIRE}
    results = run(study, "out")
    intact = shutil.copytree(results.folder, tmp_path / "intact")
    DAMAGE[damage](results.folder)
    with pytest.raises(InputError):
        calibrant.Results(results.folder)
    with pytest.raises(InputError):
        calibrant.report(results)
    run(study, "out")
    same(results.folder, intact)
    assert list(calibrant.Results(results.folder).requirements.verdict) == ["holds", "fails"]


def test_a_copy_without_hidden_files_is_repaired_from_the_manifest(normal, run, same, fitted, tmp_path):
    folder = run(normal, "out").folder
    copy = shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    shutil.copy(*parts(copy)[:2])
    fitted.clear()
    run(normal, "copy")
    assert list(fitted.values()) == [60]
    same(copy, folder)


@pytest.fixture(params=RELEASES)
def release(request, tmp_path):
    return shutil.copytree(FIXTURES / request.param, tmp_path / request.param)


@pytest.mark.parametrize("study", ["looks", "priors"])
def test_an_earlier_release_opens_whole_reports_and_replays(release, study, monkeypatch):
    # A replay checks its trial against the stored row before it draws chains, which would need compiling.
    monkeypatch.setattr("calibrant.simulate.tasks.replay._sample", lambda *_: None)
    results = calibrant.Results(release / study / "results")
    assert results.manifest.versions["calibrant"] == release.name
    assert results.manifest.study_text == (release / study / "study.yaml").read_text("utf-8")
    for name in COLUMNS:
        assert len(getattr(results, name)) == len(pd.read_csv(results.folder / f"{name}.csv"))
    page = calibrant.report(results).read_text("utf-8")
    assert results.study.title in page
    for words in ("the total of y", "The trial is then concluded.", "The trial is then abandoned"):
        assert (words in page) == (study == "looks")
    cell, estimand = results.manifest.cells[-1], next(iter(results.study.estimands))
    stored = results.rows(cell.scenario, cell.analysis).iloc[3]
    replayed = calibrant.replay(results.folder, cell.scenario, 3, analysis=cell.analysis)
    assert replayed.row[f"{estimand}.estimate"] == pytest.approx(stored[f"{estimand}.estimate"], rel=1e-9)
    if study == "looks":  # the mean of a beta posterior, from the replayed data
        outcomes = replayed.data["y"]
        assert stored["p.estimate"] == pytest.approx((1 + outcomes.sum()) / (2 + len(outcomes)))


@pytest.mark.parametrize("damage", [*COUNTABLE, "a contrast deleted"])
def test_damage_to_an_earlier_release_is_refused(release, damage):
    folder = release / "priors" / "results"
    COUNTABLE.get(damage, lambda folder: drop_last_line(folder / "contrasts.csv"))(folder)
    with pytest.raises(InputError, match=r"\.csv|replicates"):
        calibrant.Results(folder)
