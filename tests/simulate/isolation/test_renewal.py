"""A child serves the next command only if it then answers as a new process would."""

import os
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import calibrant
from calibrant.simulate.isolation.child import child, end_child

STUDY = {
    "seed": 1,
    "replicates": 2,
    "scenarios": {"n": 3},
    "analyses": {"main": {}},
    "outputs": {"level": "mean(y)", "process": "mean(pid)"},
}
GENERATOR = """
import os, pathlib, numpy as np, pyarrow.parquet
HERE = pathlib.Path(__file__).parent
LEVEL = {level}
def generate(values, rng):
    return {{"y": np.full(3, LEVEL), "pid": np.full(3, os.getpid()), "noise": rng.random(3)}}
"""
UNSEEN = "pyarrow.parquet.read_table(str(HERE / 'level.parquet'))['level'][0].as_py()"
SEEN = "float((HERE / 'level.txt').read_text())"


@pytest.fixture(autouse=True)
def _no_child_is_left():
    yield
    end_child()


@pytest.fixture
def simulated(tmp_path, quick_run, figure_of):
    """The level that a generator finds in a file that has just been written, and the id of its process."""

    def simulate(reading, level, **options):
        (tmp_path / "level.txt").write_text(str(level))
        pd.DataFrame({"level": [level]}).to_parquet(tmp_path / "level.parquet")
        (tmp_path / "own.py").write_text(GENERATOR.format(level=reading))
        results = quick_run(STUDY | {"generate": f"{tmp_path}/own.py:generate"}, **options)
        return [figure_of(results, name, "mean")["value"] for name in ("level", "process")]

    return simulate


def test_a_kept_child_runs_the_users_file_again(simulated):
    simulated(UNSEEN, 0)  # what this process imports for it may change the environment
    (first, process), (second, later_process) = simulated(UNSEEN, 1), simulated(UNSEEN, 2)
    assert (first, second) == (1, 2)
    assert later_process == process


def test_a_worker_that_outlives_a_run_reads_the_data_again(simulated):
    with ThreadPoolExecutor(1) as executor:
        assert [simulated(SEEN, level, executor=executor)[0] for level in (1, 2)] == [1, 2]
        executor.submit(end_child)


def test_a_new_environment_gets_a_new_child(simulated, monkeypatch):
    reading = "float(os.environ.get('LEVEL', 1))"
    assert simulated(reading, 0)[0] == 1
    monkeypatch.setenv("LEVEL", "2")
    assert simulated(reading, 0)[0] == 2


def test_fit_sees_an_edit_to_a_module_that_the_function_imports(tmp_path, monkeypatch):
    def estimator(data):
        import edited_between_fits

        return {"level": {"estimate": edited_between_fits.LEVEL}}

    monkeypatch.syspath_prepend(tmp_path)
    study = {"estimands": {"level": {}}, "analyses": {"main": estimator}}
    for level in (1, 20):
        (tmp_path / "edited_between_fits.py").write_text(f"LEVEL = {level}")
        table = calibrant.fit(study, pd.DataFrame({"y": [1.0, 2.0]})).set_index(["quantity", "measure"])
        assert table["value"]["level", "estimate"] == level


def test_a_function_that_does_its_own_fitting_leaves_no_child(quick_run, figure_of):
    def estimator(data):
        return {"process": {"estimate": os.getpid()}}

    study = STUDY | {"generate": {"y": "normal(0, 1)"}, "estimands": {"process": 0}, "outputs": {}}
    results = quick_run(study | {"analyses": {"main": estimator}})
    assert figure_of(results, "process", "bias")["value"] != child().call(os.getpid, [], [], 60)
