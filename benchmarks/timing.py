"""What the benchmarks share: a peer's process on one core, our own run, and the form of a result."""

import os
import subprocess
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import psutil

import calibrant

PEERS = Path(__file__).parent / "peers"
RSCRIPT = os.environ.get("RSCRIPT", "Rscript")
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}


def printed(*command: object, **environment: str) -> list[float]:
    """The numbers on the last line that a command prints, when run in a fresh process and folder."""
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [str(part) for part in command],
            env=os.environ | ONE_THREAD | environment,
            cwd=folder,
            capture_output=True,
            text=True,
        )
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")
    return [float(word) for word in done.stdout.strip().splitlines()[-1].split()]


def example(name: str) -> Path:
    return Path(str(files("calibrant.examples") / f"{name}.yaml"))


def cpu_seconds() -> float:
    """Of this process and all that it has started: a user's code runs in a process of its own."""
    children = [each.cpu_times() for each in psutil.Process().children(recursive=True)]
    return time.process_time() + sum(os.times()[2:4]) + sum(each.user + each.system for each in children)


def our_run(study: object, replicates: int, warm_up: int = 10) -> tuple[float, calibrant.Results]:
    """CPU seconds per replicate, with checks, storing and summarising, but not imports or compilation."""
    for count in (warm_up, replicates):
        folder = tempfile.TemporaryDirectory()
        began = cpu_seconds()
        results = calibrant.run(study, folder.name, replicates=count, workers=1, report=False, progress=False)
        seconds = cpu_seconds() - began
        results.summary  # noqa: B018 - read before the folder goes
        folder.cleanup()
    return seconds / replicates / len(results.manifest.scenarios), results


def compared(path: str, peer: str, ours: float, theirs: float, target: float) -> dict:
    return {"path": path, "peer": peer, "ours": ours, "theirs": theirs, "target": target}


def spelt(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def show(rows: list[dict]) -> None:
    """The rows of a Markdown table."""
    for row in rows:
        cells = [row["path"], spelt(row["ours"]), row["peer"], spelt(row["theirs"])]
        print(
            f"| {' | '.join(cells)} | {row['theirs'] / row['ours']:.3g} | {row['target']:.3g} |", flush=True
        )
