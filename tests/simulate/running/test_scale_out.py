"""Wherever the work runs, and however it is cut, the numbers are the same."""

import json
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pandas as pd
import psutil
import pyarrow as pa
import pytest

from calibrant import InputError
from calibrant.simulate.planning import make_plans
from calibrant.simulate.running import pool
from calibrant.simulate.running.execute import work

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def at_once(monkeypatch):
    """Even a small study goes to the workers."""
    monkeypatch.setattr(pool.Pool, "prefer_local", lambda *_: None)


def test_workers_and_executors_give_the_same_numbers(normal, own, run, same, at_once):
    direct = {"direct": {"python": lambda data: {"effect": {"estimate": data.y.mean(), "se": 1}}}}
    study = own | {"analyses": normal["analyses"] | own["analyses"] | direct}
    alone = run(study).folder
    same(run(study, workers=2).folder, alone)
    with ThreadPoolExecutor(2) as threads:
        same(run(study, workers=None, executor=threads).folder, alone)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:
        same(run(study, workers=None, executor=processes).folder, alone)


def test_a_sampled_run_does_not_depend_on_workers(logistic, run, same):
    logistic["analyses"]["adjusted"]["audit"] = 0
    same(run(logistic, workers=2).folder, run(logistic).folder)


@pytest.mark.parametrize("settings", [{"engine": "importance"}, {"sampler": {"draws": 100, "tune": 100}}])
def test_any_replicate_can_be_made_alone(logistic, settings):
    logistic["analyses"]["adjusted"] |= settings
    _, (plan,) = make_plans(logistic)

    def rows(*ranges):
        tables = [work(plan, ["adjusted"], *each)[0]["adjusted"] for each in ranges]
        return pa.concat_tables(tables, promote_options="default").sort_by("replicate").to_pandas()

    whole, cut = rows((0, 12)), rows((9, 12), (8, 9), (0, 1), (1, 8))
    pd.testing.assert_frame_equal(whole, cut, check_like=True, rtol=1e-9, atol=1e-12)


def test_workers_that_always_die_end_in_a_message(normal, monkeypatch):
    monkeypatch.setattr(pool, "MOST_DEATHS", 1)
    _, (plan, _) = make_plans(normal)
    with pool.open_pool(2) as workers, pytest.raises(InputError, match="the workers keep dying"):
        list(workers.run([pool.Job(lambda _: os._exit(1), plan, (), None)]))


def test_a_worker_with_another_library_is_refused(own, run, monkeypatch):
    real = pool.installed
    monkeypatch.setattr(pool, "installed", lambda names: real(names) | {"numpy": "1.0"})
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as processes:  # noqa: SIM117
        with pytest.raises(InputError, match=r"a worker has numpy .*, and this machine has 1\.0"):
            run(own, executor=processes)


SCRIPT = """
import json, sys
from functools import partial
import calibrant, calibrant.simulate.running.pool, shrinking

calibrant.simulate.running.pool.Pool.prefer_local = lambda *_: None
SE = 1.25

def estimator(factor, data):
    return {"effect": {"estimate": shrinking.shrunk(data, factor), "se": SE}}

study = json.loads(sys.argv[1]) | {"analyses": {"own": {"python": partial(estimator, 0.5)}}}
calibrant.run(study, "out", replicates=int(sys.argv[2]), workers=int(sys.argv[2]) // 10, report=False)
"""


def test_a_script_needs_no_main_guard_and_resumes_from_stdin(own, spawn, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "shrinking.py").write_text(
        "def shrunk(data, factor):\n    return factor * data.groupby('arm').y.mean().diff().iloc[1]\n"
    )
    for source, count in (("script.py", 10), ("-", 20)):
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = spawn(source, json.dumps(own), count, cwd=tmp_path, **pipes)
        assert (process.communicate(SCRIPT)[1], process.returncode) == ("", 0)
    assert list(pd.read_parquet(tmp_path / "out" / "replicates")["effect.se"]) == [1.25] * 40


@pytest.mark.long
def test_dask_survives_a_killed_worker_and_needs_none_of_the_files(
    own, run, same, spawn, launch, until, tmp_path
):
    pytest.importorskip("distributed")
    (code := tmp_path / "code").mkdir()
    (tmp_path / "own.py").rename(code / "helper.py")
    (code / "own.py").write_text(
        "def estimator(data):\n    import helper\n    return helper.difference(data)"
    )
    own |= {"replicates": 200, "analyses": {"own": {"python": f"{code / 'own.py'}:estimator"}}}
    alone = run(own).folder

    (cluster := tmp_path / "cluster").mkdir()
    options = {"cwd": cluster, "stderr": subprocess.DEVNULL, "env": {"PAUSE": "0.01"}}
    found = cluster / "scheduler.json"
    scheduler = spawn("-m", "dask", "scheduler", *LOOPBACK, "--port", 0, "--scheduler-file", found, **options)
    process = launch(own, "--scheduler", found)  # which may not have been written yet
    address = json.loads(until(lambda: found.exists() and found.read_text()))["address"]
    until((tmp_path / "out").exists)
    code.rename(tmp_path / "gone")
    worker = ["-m", "dask", "worker", "--scheduler-file", found, *LOOPBACK, "--no-nanny", "--nthreads", 1]
    workers = [spawn(*worker, "--local-directory", cluster, **options) for _ in range(2)]
    until(lambda: list(tmp_path.glob("out/replicates/*-*")) and workers[0].children())
    sockets = [x for each in (scheduler, *workers) for x in each.net_connections()]
    assert {x.laddr.ip for x in sockets if x.status == "LISTEN"} == {"127.0.0.1"}
    assert process.poll() is None
    workers[0].kill()
    assert (process.communicate()[1], process.returncode) == ("", 0)
    same(tmp_path / "out", alone)

    (tmp_path / "gone").rename(code)
    process = launch(own, "--scheduler", address, "--replicates", 5000)
    until((tmp_path / "out" / "unfinished.json").exists)
    scheduler.terminate()
    said = process.communicate()[1]
    assert (process.returncode, "has gone away" in said) == (2, True), said


def test_workers_serve_the_next_call_unless_it_has_code_of_its_own(normal, own, quick_run, monkeypatch):
    monkeypatch.setattr(pool, "LOCAL_SECONDS", 0)

    def workers():
        children = psutil.Process().children()
        return {
            each.pid for each in children if each.is_running() and "LokyProcess" in " ".join(each.cmdline())
        }

    quick_run(normal, workers=2)
    first = workers()
    again = quick_run(normal | {"level": 0.8}, workers=2)
    assert len(first) == 2 and workers() == first
    pd.testing.assert_frame_equal(again.summary, quick_run(normal | {"level": 0.8}).summary)
    quick_run(own, workers=2)
    assert not workers()


def test_a_script_that_leaves_idle_workers_ends_quietly(normal, tmp_path):
    script = f"import calibrant; calibrant.run({normal!r}, 'out', workers=2, report=False, progress=False)"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, timeout=50)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_scheduler_file_that_never_comes_is_refused(normal, quick_run, tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("calibrant.simulate.running.dask_cluster.SECONDS_FOR_FILE", 0)
    with pytest.raises(InputError, match="no Dask scheduler has written"):
        quick_run(normal, scheduler=str(tmp_path / "scheduler.json"))
