"""Wall-clock seconds of whole commands: start-up, a small study with its appendix, and two workers."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import studies
from timing import compared, show

CALIBRANT = Path(sys.executable).with_name("calibrant")


def measure() -> list[dict]:
    pymc = wall([sys.executable, "-c", "import pymc"], 7)
    small = run(studies.normal() | {"replicates": 10_000}, 7)
    long = studies.logistic(sampler=studies.SAMPLER) | {"replicates": 1500}
    one, two = (run(long, 1, "--no-report", "--workers", workers) for workers in "12")
    return [
        compared("`calibrant --help`", "half a second", wall([CALIBRANT, "--help"], 7), 0.5, 1),
        compared("40,000 conjugate replicates and the appendix", "`import pymc`", small, pymc, 1 / 3),
        compared("1,500 NUTS fits on two workers", "one worker", two, one, 1.8),
    ]


def run(study: dict, repeats: int, *options: str) -> float:
    command = [CALIBRANT, "run", "study.yaml", *options]
    wall([*command, "--replicates", "2"], 1, study)  # compiles the model, if it is new
    return wall(command, repeats, study)


def wall(command: list, repeats: int, study: dict | None = None) -> float:
    """The median, each time in a new folder."""
    times = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "study.yaml").write_text(json.dumps(study))
            began = time.perf_counter()
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            times.append(time.perf_counter() - began)
    return statistics.median(times)


if __name__ == "__main__":
    show(measure())
