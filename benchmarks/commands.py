"""Wall seconds of each command on a small job: from the command line, and as a second call in Python."""

import contextlib
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import studies
from timing import CALIBRANT, wall

import calibrant

REPEATS = 3
QUIET = {"progress": False}
NUMBERS = count()


def measure(folder: Path) -> Iterator[str]:
    conjugate, sampled, search, data, estimates = write_inputs(folder)
    done, drawn = folder / "done", folder / "drawn"
    calibrant.run(conjugate, done, **QUIET)
    calibrant.run(sampled, drawn, **QUIET)
    columns = {"estimate": "b", "se": "se", "truth": 0.5}

    def out() -> Path:
        return folder / f"out {next(NUMBERS)}"

    def init() -> None:
        with tempfile.TemporaryDirectory() as new, contextlib.chdir(new):
            calibrant.init("shrinkage")

    jobs: dict[str, tuple[list, Callable[[], object]]] = {
        "`init`": (["init", "shrinkage"], init),
        "`check`, conjugate": (["check", conjugate], lambda: calibrant.check(conjugate)),
        "`check`, logistic": (["check", sampled], lambda: calibrant.check(sampled)),
        "`run`, conjugate": (["run", conjugate], lambda: calibrant.run(conjugate, out(), **QUIET)),
        "`run`, logistic": (["run", sampled], lambda: calibrant.run(sampled, out(), **QUIET)),
        "`run`, with nothing left to do": (
            ["run", sampled, "--out", drawn],
            lambda: calibrant.run(sampled, drawn, **QUIET),
        ),
        "`report`": (["report", done], lambda: calibrant.report(done)),
        "`replay`, logistic": (
            ["replay", drawn, "--scenario", 1, "--replicate", 0],
            lambda: calibrant.replay(drawn, "1", 0),
        ),
        "`fit`, conjugate": (["fit", conjugate, data], lambda: calibrant.fit(conjugate, data, out())),
        "`fit`, logistic": (["fit", sampled, data], lambda: calibrant.fit(sampled, data, out())),
        "`summarize`, 200 rows": (
            ["summarize", estimates, *(f"--{key}={value}" for key, value in columns.items())],
            lambda: calibrant.summarize(estimates, out(), **columns),
        ),
        "`solve` for `n`, conjugate": (
            ["solve", search, "--for", "n", "--between", 100, 1000],
            lambda: calibrant.solve(search, "n", (100, 1000), out(), **QUIET),
        ),
        "`sbc`, conjugate": (["sbc", conjugate], lambda: calibrant.sbc(conjugate, out(), **QUIET)),
    }
    for label, (arguments, call) in jobs.items():
        call()
        python = statistics.median(seconds(call) for _ in range(REPEATS))
        yield f"| {label} | {wall(CALIBRANT, *arguments, repeats=REPEATS):.2f} | {python:.2f} |"


def write_inputs(folder: Path) -> list[Path]:
    """Three studies of 100 replicates, one trial's data and a file of estimates."""
    power = {"require": [{"quantity": "success", "measure": "rate", "at_least": 0.9}]}
    search = studies.normal() | {"scenarios": {"n": 100, "tau": 1.5}} | power
    paths = [folder / name for name in ("a.yaml", "b.yaml", "c.yaml", "data.csv", "estimates.csv")]
    for path, study in zip(paths, (studies.normal(), studies.logistic(), search), strict=False):
        path.write_text(json.dumps(study | {"replicates": 100}))
    rng = np.random.default_rng(1)
    trial = {name: rng.integers(2, size=200) for name in ("arm", "x3", "y")}
    pd.DataFrame(trial | {name: rng.normal(size=200) for name in ("x1", "x2")}).to_csv(paths[3], index=False)
    pd.DataFrame({"b": rng.normal(0.5, 0.2, 200), "se": 0.2}).to_csv(paths[4], index=False)
    return paths


def seconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for row in measure(Path(name)):
            print(row, flush=True)
