"""What the benchmarks share: a peer's process on one core, our own run, and the form of a result."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import psutil

import calibrant
from calibrant.cli import NOT_SHOWN

CALIBRANT = Path(sys.executable).with_name("calibrant")
PEERS = Path(__file__).parent / "peers"
RSCRIPT = os.environ.get("RSCRIPT", "Rscript")
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}


def printed(*command: object, one_thread: bool = True, **environment: str) -> list[float]:
    """The numbers on the last line that a command prints."""
    output = _output(command, (ONE_THREAD if one_thread else {}) | environment)
    return [float(word) for word in output.strip().splitlines()[-1].split()]


def wall(*command: object, repeats: int = 1, **environment: str) -> float:
    """The median seconds that a command takes."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        _output(command, environment)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def _output(command: tuple, environment: dict[str, str]) -> str:
    """In a fresh process and folder."""
    words = [str(part) for part in command]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(words, env=os.environ | environment, cwd=folder, capture_output=True, text=True)
    if done.returncode not in (0, NOT_SHOWN):
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr[-2000:]}")
    return done.stdout


@contextmanager
def empty_caches() -> Iterator[dict[str, str]]:
    """The environment of a machine on which nothing has been compiled."""
    with tempfile.TemporaryDirectory() as folder:
        folders = dict.fromkeys(("NUMBA_CACHE_DIR", "CALIBRANT_CACHE_DIR"), folder)
        yield folders | {"PYTENSOR_FLAGS": f"base_compiledir={folder}"}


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


def compared(path: str, peer: str, ours: float, theirs: float, target: float | None = None) -> dict:
    """A comparison that is only for scale, such as with a floor, has no target."""
    return {"path": path, "peer": peer, "ours": ours, "theirs": theirs, "target": target}


def spelt(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def show(rows: Iterable[dict]) -> None:
    """The rows of a Markdown table."""
    for row in rows:
        cells = [row["path"], spelt(row["ours"]), row["peer"], spelt(row["theirs"])]
        cells += [f"{row['theirs'] / row['ours']:.3g}", f"{row['target']:.3g}" if row["target"] else ""]
        print(f"| {' | '.join(cells)} |", flush=True)
