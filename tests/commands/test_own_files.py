"""No command harms a file that the user made or edited, and a machine's refusals get plain messages."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import calibrant
from calibrant import InputError
from calibrant.results.ownership import LEDGER, replacing
from calibrant.simulate.running import folder as folders

QUIET = {"workers": 1, "progress": False}
STUDY = {
    "seed": 4,
    "replicates": 30,
    "scenarios": {"n": 30, "tau": -2, "cut": 0.9},
    "generate": {"y": "normal(tau, 3)"},
    "estimands": {"mu": "tau"},
    "analyses": {"shrunk": {"model": {"mu": "normal(0, 1)", "y": "normal(mu, 3)"}}},
    "decisions": {"success": "P(mu < 0) > cut"},
    "require": [{"quantity": "success", "measure": "rate", "at_least": 0.8}],
}
TRIAL = pd.DataFrame({"y": np.linspace(-4, 1, 30)})


def run(out, **options):
    return calibrant.run(STUDY, out, **QUIET | {"report": False} | options)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def report(out, format):
    if not out.exists():
        run(out)
    calibrant.report(out, format)


def replay(out):
    calibrant.replay(run(out.with_name("run")).folder, 1, 0, out=out)


COMMANDS = {
    "appendix.docx": lambda out: report(out, "docx"),
    "appendix-parts/table-01-*.csv": lambda out: report(out, "parts"),
    "fit.csv": lambda out: calibrant.fit(STUDY, TRIAL, out),
    "solution.csv": lambda out: calibrant.solve(STUDY, "cut", (0.6, 0.9999), out, **QUIET),
    "sbc-ranks.csv": lambda out: calibrant.sbc(STUDY, out, **QUIET),
    "data.csv": replay,
    "shrinkage.yaml": lambda out: calibrant.init("shrinkage", out),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_an_edited_file_is_refused_and_an_unedited_one_replaced(tmp_path, name, monkeypatch):
    monkeypatch.setattr(
        "calibrant.simulate.tasks.replay._sample", lambda *_: None
    )  # chains would need compiling
    out = tmp_path / "out"
    COMMANDS[name](out)
    (edited,) = out.glob(name)
    original = edited.read_bytes()
    edited.write_bytes(original + b"my remark")
    before = contents(out)
    with pytest.raises(InputError, match=edited.name):
        COMMANDS[name](out)
    assert contents(out) == before
    edited.write_bytes(original)
    COMMANDS[name](out)
    assert contents(out).keys() == before.keys()


def test_a_second_fit_leaves_weights_that_it_never_wrote(tmp_path):
    calibrant.fit(STUDY, TRIAL, tmp_path)
    (tmp_path / "weights.csv").write_text("kg\n70\n")
    calibrant.fit(STUDY, TRIAL + 1, tmp_path)
    assert (tmp_path / "weights.csv").read_text() == "kg\n70\n"


def test_only_outdated_files_that_are_our_own_are_removed(tmp_path):
    with replacing(tmp_path, "record.json") as staging:
        (staging / "plots").mkdir()
        for name in ("plots/a.png", "b.png", "c.png"):
            (staging / name).write_text("ours")
    (tmp_path / "c.png").write_text("annotated")
    with replacing(tmp_path, "record.json", ["plots", "*.png"]):
        pass
    assert {path.name for path in tmp_path.iterdir()} == {LEDGER, "c.png"}


@pytest.mark.parametrize("command", ["run", "summarize"])
def test_a_repair_keeps_edited_files(tmp_path, command):
    def again():
        if command == "run":
            return run(tmp_path, report=True)
        return calibrant.summarize(TRIAL, tmp_path, estimate="y", truth=0)

    again()
    for name in ("summary.csv", "appendix.html"):
        (tmp_path / name).write_text(f"my {name}")
    with pytest.warns(UserWarning, match="moved the old"):
        again()
    assert set(contents(tmp_path / "set-aside").values()) == {b"my summary.csv", b"my appendix.html"}
    assert len(calibrant.Results(tmp_path).summary) > 0


def test_an_appendix_from_before_the_ledger_is_kept(tmp_path):
    run(tmp_path)
    (tmp_path / LEDGER).unlink()
    (tmp_path / "appendix.html").write_text("perhaps edited")
    with pytest.warns(UserWarning, match="moved the old appendix.html"):
        calibrant.report(tmp_path)
    assert list(contents(tmp_path / "set-aside").values()) == [b"perhaps edited"]


def test_a_failed_write_leaves_the_old_appendix(tmp_path, monkeypatch):
    run(tmp_path, report=True)
    before, write_bytes = contents(tmp_path), Path.write_bytes

    def fill_the_disk(path, data):
        write_bytes(path, data[:100])
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(InputError, match="make room"):
        calibrant.report(tmp_path)
    assert contents(tmp_path) == before


def test_a_table_open_in_excel_is_named_and_the_old_results_stand(tmp_path, monkeypatch):
    run(tmp_path)
    before, replace = contents(tmp_path), Path.replace

    def refuse_summary(path, target):
        if target == tmp_path / "summary.csv":
            raise PermissionError(errno.EACCES, "used by another process")
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", refuse_summary)
        with pytest.raises(InputError, match=r"(?s)summary\.csv: cannot be written.*close it"):
            run(tmp_path, replicates=40)
    assert before.items() <= contents(tmp_path).items()
    assert calibrant.Results(tmp_path).summary.attempted.max() == 30
    assert run(tmp_path, replicates=40).summary.attempted.max() == 40


def test_a_file_system_without_locks_still_has_one_writer(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", no_locks)
    with folders.claim(tmp_path, ["fit.json"], []), pytest.raises(InputError, match="another run"):
        run(tmp_path)
    assert len(run(tmp_path).summary) > 0
    assert not (tmp_path / folders.MARKER).exists()


def python(*arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTENSOR")}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=inherited | environment, capture_output=True, check=True).stdout


def test_output_in_a_windows_code_page_keeps_its_signs_and_letters(tmp_path):
    pd.DataFrame({"b": [-1.25, -1.75], "method": "Łukasz"}).to_csv(tmp_path / "estimates.csv")
    options = ["--estimate", "b", "--truth", "0", "--out", tmp_path / "τ", "--no-report"]
    printed = python(
        "-m", "calibrant", "summarize", tmp_path / "estimates.csv", *options, PYTHONIOENCODING="cp1252"
    )
    assert b"-1.50 (0.25)" in printed
    assert "τ" in printed.decode("utf-8")


def test_pytensor_gets_a_temporary_folder_if_there_is_no_home(tmp_path):
    (tmp_path / "file").touch()  # nobody, not even root, can make a folder inside a file
    code = "import calibrant.models.settings, pytensor; print(pytensor.config.base_compiledir)"
    used = Path(
        python("-c", code, HOME=str(tmp_path / "file" / "home"), TMPDIR=str(tmp_path)).decode().strip()
    )
    assert used.parent == tmp_path
    assert not used.exists()
