import itertools
import json
import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

import pandas as pd
import psutil
import pytest

import calibrant
from calibrant.simulate.trial import loop

ESTIMATOR = """
import os, random, time
import numpy as np

def difference(data):
    time.sleep(float(os.environ.get("PAUSE", 0)))
    y, arm = data.y.to_numpy(), data.arm.to_numpy()
    estimate = y[arm == 1].mean() - y[arm == 0].mean() + np.random.normal(0, 0.01) + random.gauss(0, 0.01)
    return {"effect": {"estimate": estimate, "se": 8 / len(y) ** 0.5}}
"""


@pytest.fixture
def normal():
    model = {"baseline": "normal(0, 100)", "effect": "normal(0, 2)", "y": "normal(baseline + effect*arm, 4)"}
    return {
        "seed": 1,
        "replicates": 60,
        "scenarios": {"n": 40, "tau": [0, 1.5]},
        "generate": {"arm": "allocate(1, 1)", "y": "normal(10 + tau*arm, 4)"},
        "estimands": {"effect": "tau"},
        "analyses": {"sceptical": {"model": model}},
        "decisions": {"success": "P(effect > 0) > 0.9"},
    }


@pytest.fixture
def own(normal, tmp_path):
    """The same trial under an estimator in a file, which the variable PAUSE slows down."""
    (tmp_path / "own.py").write_text(ESTIMATOR)
    analyses = {"own": {"python": f"{tmp_path / 'own.py'}:difference"}}
    return normal | {"analyses": analyses, "decisions": {"success": "low(effect) > 0"}}


@pytest.fixture
def logistic():
    model = {
        "a": "student_t(3, 0, 2.5)",
        "effect": "student_t(3, 0, 2.5)",
        "b": "student_t(3, 0, 2.5, size=3)",
        "y": "bernoulli(expit(a + effect*arm + b[0]*x1 + b[1]*x2 + b[2]*x3))",
    }
    generate = {"arm": "allocate(1, 1)", "x1": "normal(0, 1)", "x2": "normal(0, 1)", "x3": "bernoulli(0.5)"}
    return {
        "seed": 2,
        "replicates": 30,
        "scenarios": {"n": 80, "log_or": 0.5},
        "generate": generate | {"y": "bernoulli(expit(-1 + log_or*arm + 0.6*x1 - 0.4*x2 + 0.3*x3))"},
        "estimands": {"effect": "log_or"},
        "analyses": {"adjusted": {"model": model}},
        "decisions": {"success": "P(effect > 0) > 0.8"},
    }


@pytest.fixture
def run(tmp_path):
    """Runs a study into the named folder, or into a fresh one."""
    fresh = itertools.count()

    def run(study, out=None, **options):
        options = {"workers": 1, "report": False, "progress": False} | options
        return calibrant.run(study, tmp_path / (out or f"fresh{next(fresh)}"), **options)

    return run


@pytest.fixture
def same():
    """Asserts that two folders hold the same rows and the same tables, to rounding."""

    def rows(folder):
        frame = pd.read_parquet(folder / "replicates")
        return frame.sort_values(["scenario", "analysis", "replicate"], ignore_index=True)

    def same(one, other):
        tables = [(rows(one), rows(other))]
        for name in ("summary", "contrasts", "convergence", "failures", "requirements"):
            tables.append([pd.read_csv(folder / f"{name}.csv") for folder in (one, other)])
        for pair in tables:
            pd.testing.assert_frame_equal(*pair, check_like=True, rtol=1e-9, atol=1e-9)

    return same


@pytest.fixture
def fitted(monkeypatch):
    """How many trials this process has fitted, by scenario and analysis."""
    counts, fit_data = Counter(), loop.fit_data

    def counting(plan, analysis, stage, seen):
        if stage == analysis.resolved.stages[0]:
            counts[plan.label, analysis.name] += len(seen)
        return fit_data(plan, analysis, stage, seen)

    monkeypatch.setattr(loop, "fit_data", counting)
    return counts


@pytest.fixture
def until():
    def until(condition):
        deadline = time.monotonic() + 120
        while not (found := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return found

    return until


@pytest.fixture
def spawn():
    """Starts Python as a shell would, in a process group of its own, and ends whatever is left of it."""
    started = []

    def spawn(*arguments, env=None, **options):
        command = [sys.executable, *map(str, arguments)]
        started.append(psutil.Popen(command, env=os.environ | (env or {}), process_group=0, **options))
        return started[-1]

    yield spawn
    for process in started:
        with process, suppress(psutil.NoSuchProcess):
            for each in (*process.children(recursive=True), process):
                each.kill()


@pytest.fixture
def launch(spawn, tmp_path):
    """Starts `calibrant run` on a slowed study, into `out`, writing its rows as soon as it has them."""
    script = "import calibrant.simulate.running.store as s, calibrant.cli as c; s.FLUSH_SECONDS = 0; c.main()"

    def launch(study, *options):
        (path := tmp_path / "study.yaml").write_text(json.dumps(study))
        arguments = ["-c", script, "run", path, "--out", tmp_path / "out", "--no-report", *options]
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        return spawn(*arguments, env={"PAUSE": "0.01"}, **pipes)

    return launch
