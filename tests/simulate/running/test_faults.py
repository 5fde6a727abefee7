"""Each fault is injected, and the same command then ends with the numbers of an unbroken run."""

import errno
import os
import signal
import sys
from contextlib import suppress

import pandas as pd
import psutil
import pyarrow.parquet as pq
import pytest

from calibrant import InputError
from calibrant.results.files import STAGING
from calibrant.simulate.methods import sandboxed as sandbox
from calibrant.simulate.running import store


def stored(folder):
    return sum(pq.read_metadata(path).num_rows for path in folder.glob("replicates/[!.]*.parquet"))


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] * (process.status() != psutil.STATUS_ZOMBIE)
    return found


def workers_of(process):
    return [each for each in process.children() if "LokyProcess" in " ".join(each.cmdline())]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no process groups to signal")
@pytest.mark.parametrize(("sign", "workers"), [("SIGINT", 2), ("SIGKILL", 2), ("SIGINT", 1)])
def test_an_interrupted_run_leaves_no_process_and_carries_on(
    own, run, same, launch, until, fitted, tmp_path, sign, workers
):
    own["replicates"] = 500
    process, folder = launch(own, "--workers", workers), tmp_path / "out"
    until(lambda: stored(folder) and (workers == 1 or len(process.children(recursive=True)) >= 6))
    with pytest.raises(InputError, match="another run is writing here"):
        run(own, "out")
    family = process.children(recursive=True)
    if sign == "SIGINT":
        os.killpg(process.pid, signal.SIGINT)
        said = process.communicate()[1]
        assert (process.returncode, "Traceback" in said, "Warning" in said) == (130, False, False), said
    else:
        process.kill()
    until(lambda: not alive([process, *family]))
    kept = stored(folder)
    run(own, "out")
    assert 0 < sum(fitted.values()) == 1000 - kept < 1000
    same(folder, run(own).folder)


def test_a_dead_worker_and_a_killed_fit_are_made_good(own, run, same, launch, until, tmp_path):
    own["replicates"] = 200
    process = launch(own, "--workers", 2)
    until(lambda: stored(tmp_path / "out"))
    for pick in (lambda worker: worker.children(), lambda worker: [worker]):
        until(lambda pick=pick: [x for worker in workers_of(process) for x in pick(worker)])[0].kill()
    said = process.communicate()[1]
    assert (process.returncode, said) == (0, "")
    same(tmp_path / "out", run(own).folder)


@pytest.mark.parametrize("writes", (0, 1, 3, 4, 8, 11, 18))
def test_a_full_disk_at_any_write(normal, run, same, monkeypatch, tmp_path, writes):
    room, replace = iter(range(writes)), os.replace

    def until_full(source, target):
        is_new = str(source).endswith(".partial") or f"{STAGING}files" in str(source)
        if is_new and next(room, None) is None:
            raise OSError(errno.ENOSPC, "full")
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left on device"):
        patch.setattr(os, "replace", until_full)
        run(normal, "out")
    assert not list(tmp_path.rglob("*.partial"))
    same(run(normal, "out").folder, run(normal).folder)


def test_a_truncated_or_lost_part_is_computed_again(normal, run, same, fitted):
    run(normal, "out", replicates=40)
    folder = run(normal, "out").folder
    empty, first, _, _, last = sorted(folder.glob("replicates/*"))
    for path in (empty, first):
        path.write_bytes(path.read_bytes()[:-100])
    last.rename(last.with_name(f".{last.name}.partial"))
    fitted.clear()
    run(normal, "out")
    assert sorted(fitted.values()) == [20, 40]
    assert not list(folder.rglob("*.partial"))
    same(folder, run(normal).folder)


@pytest.mark.parametrize("name", ["summary.csv", "manifest.json", "appendix.docx", "replicates"])
def test_a_file_of_the_user_is_never_replaced(normal, run, tmp_path, name):
    (folder := tmp_path / "out").mkdir()
    (folder / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name}: is a file that Calibrant did not write"):
        run(normal, "out")
    assert [path.name for path in folder.iterdir()] == [name]
    (folder / name).rename(folder / "notes.csv")
    run(normal, "out")
    run(normal, "out", replicates=70)
    assert (folder / "notes.csv").read_text() == "mine"


def test_rows_are_written_while_the_run_goes_on(normal, run, monkeypatch, tmp_path):
    monkeypatch.setattr(store, "FLUSH_ROWS", 50)
    on_disk, add = [], store.Store.add
    monkeypatch.setattr(store.Store, "add", lambda *x: (on_disk.append(stored(tmp_path / "out")), add(*x)))
    run(normal, "out")
    assert on_disk == [0, 60]


FAULTS = """
import ctypes, sys

def faulty(data):
    print("noise")
    os.write(1, b"more noise")
    fault = {faults}.get(data.y[0])
    if fault == "hang":
        time.sleep(1000)
    elif fault == "exit":
        os._exit(0)
    elif fault == "segfault":
        ctypes.string_at(0)
    elif fault == "quit":
        sys.exit(3)
    elif fault == "ask":
        input()
    return difference(data)
"""


def test_each_fault_in_user_code_is_one_failed_row(own, run, fitted, tmp_path):
    own |= {"scenarios": {"n": 40, "tau": 0}, "replicates": 30}
    own["decisions"]["first"] = "sum(where(row == 0, y, 0)) > 0"
    sound = run(own).rows("n=40, tau=0", "own")
    faults = {3: "hang", 7: "exit", 12: "segfault", 20: "quit", 21: "ask"}
    first = sound.filter(like="term.sum").iloc[:, 0]
    (file := tmp_path / "own.py").write_text(
        file.read_text() + FAULTS.format(faults={float(first[i]): x for i, x in faults.items()})
    )
    own["analyses"]["own"] = {"python": f"{file}:faulty", "time_limit": 1}
    rows = run(own, "out").rows("n=40, tau=0", "own")
    causes = rows.reason[rows.failed].str.split(":").str[0].to_dict()
    assert causes == {3: "time limit", 7: "crash", 12: "crash", 20: "SystemExit", 21: "EOFError"}
    pd.testing.assert_frame_equal(rows[~rows.failed], sound[~rows.failed], check_dtype=False, check_like=True)
    pd.testing.assert_series_equal(rows["data.y"], sound["data.y"])
    fitted.clear()
    own["analyses"]["own"]["time_limit"] = 1.1
    run(own, "out")
    assert sum(fitted.values()) == 1


@pytest.mark.parametrize(
    ("body", "cause"), [("1 / 0", "ZeroDivisionError"), ("time.sleep(99)", "time limit")]
)
def test_failing_on_every_replicate_stops_the_run_early(own, run, monkeypatch, tmp_path, body, cause):
    monkeypatch.setattr(sandbox, "WARM_UP", 0.1)
    (tmp_path / "own.py").write_text(f"import time\ndef difference(data):\n    {body}\n")
    own |= {"replicates": 1_000_000, "scenarios": {"n": 40, "tau": 0}}
    own["analyses"]["own"]["time_limit"] = 30 if cause == "ZeroDivisionError" else 0.1
    with pytest.raises(InputError, match=f"failed on every replicate that was tried: {cause}"):
        run(own, "out")
    assert stored(tmp_path / "out") == 0


def test_a_fit_that_never_yields_ends_with_its_run(own, launch, until, tmp_path):
    body = f"open({str(tmp_path / 'began')!r}, 'w').close(); re.match('(a+)+b', 'a' * 99)"
    (tmp_path / "own.py").write_text(f"import re\ndef difference(data):\n    {body}\n")
    process = launch(own, "--workers", 1)
    until((tmp_path / "began").exists)
    (child,) = process.children()
    process.kill()
    try:
        assert until(lambda: not alive([child]))
    finally:
        for each in alive([child]):
            each.kill()


GENERATOR = """
import os, random
import numpy as np

def make(values, rng):
    arm = np.arange(values["n"]) % 2
    if values["tau"] == 9:
        os._exit(0)
    noise = np.random.normal() + random.random()
    return {"arm": arm, "y": rng.normal(values["v"][1] + values["u"] * arm, 4) + noise}
"""


def test_a_generator_repeats_and_its_crash_is_a_clear_message(normal, run, same, tmp_path):
    (tmp_path / "make.py").write_text(GENERATOR)
    normal |= {"generate": f"{tmp_path / 'make.py'}:make", "replicates": 20, "estimands": {"effect": "u"}}
    normal |= {"parameters": {"u": "normal(tau, 1)", "v": "uniform(u, u + 1, size=2)"}}
    run(normal, "out", replicates=10)
    same(run(normal, "out").folder, run(normal).folder)
    with pytest.raises(InputError, match=r"(?s)generate: the generator failed.*`make` ended its process"):
        run(normal | {"scenarios": {"n": 40, "tau": [0, 9]}})
