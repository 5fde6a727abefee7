"""Set up `.venv`, and then run the demo or the tests, on any system: `python scripts/make.py demo`."""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
READY = ENVIRONMENT / "ready"
OLDEST_PYTHON = (3, 12)
TASKS = {
    "setup": None,
    "demo": ["calibrant", "run", "examples/demo.yaml", "--out", "demo-results"],
    "test": ["pytest", "-n", "2", "--dist", "loadfile"],
}


def set_up() -> None:
    """Make the environment and install the package, unless that was done since its requirements changed."""
    changed = max((ROOT / name).stat().st_mtime for name in ("pyproject.toml", "constraints.txt"))
    if READY.exists() and READY.stat().st_mtime >= changed:
        return
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("Calibrant needs Python 3.12 or newer: run this with one, as in `make PYTHON=python3.12`")
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=sys.platform != "win32")
    run_module(["pip", "install", "--quiet", "--constraint", "constraints.txt", "--editable", ".[dev,dask]"])
    READY.touch()


def run_module(arguments: list[str]) -> None:
    """Run a module in the environment, and end with its exit status if it fails.

    `-P` keeps the checkout's folders, such as `models`, from being imported as packages of their own. The
    tests write their files as UTF-8, which is not Windows' default.
    """
    command, variables = [PYTHON, "-P", "-m", *arguments], os.environ | {"PYTHONUTF8": "1"}
    status = subprocess.run(command, cwd=ROOT, env=variables, check=False).returncode
    if status:
        sys.exit(status)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    task = TASKS[parser.parse_args().task]
    set_up()
    if task:
        run_module(task)
