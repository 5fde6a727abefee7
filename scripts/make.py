"""Set up an environment and run the demo or the tests in it: `python scripts/make.py demo`."""

import argparse
import os
import re
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OLDEST_PYTHON = (3, 12)
TESTS = ["pytest", "-n", "2", "--dist", "loadfile"]


def pinned_versions() -> list[str]:
    """Return pip's arguments for the versions in `constraints.txt`."""
    return ["--constraint", "constraints.txt"]


def oldest_versions() -> list[str]:
    """Return pip's arguments for the oldest version of each dependency that `pyproject.toml` allows."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["dask"]
    return [re.sub(r">=([^,]+).*", r"==\1", requirement) for requirement in requirements]


# Each task's environment, the versions installed there, and the module that it runs.
TASKS = {
    "setup": (".venv", pinned_versions, []),
    "demo": (".venv", pinned_versions, ["calibrant", "run", "examples/demo.yaml", "--out", "demo-results"]),
    "test": (".venv", pinned_versions, [*TESTS, "-m", "not long"]),
    "long": (".venv", pinned_versions, [*TESTS, "-m", "long"]),
    "floors": (".venv-floors", oldest_versions, TESTS),
}


def interpreter(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def set_up(environment: Path, versions: list[str]) -> None:
    """Make the environment and install the package, unless that was done since its requirements changed."""
    ready = environment / "ready"
    changed = max((ROOT / name).stat().st_mtime for name in ("pyproject.toml", "constraints.txt"))
    if ready.exists() and ready.stat().st_mtime >= changed:
        return
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("Calibrant needs Python 3.12 or newer: run this with one, as in `make PYTHON=python3.12`")
    if not interpreter(environment).exists():
        venv.create(environment, with_pip=True, symlinks=sys.platform != "win32")
    run_module(environment, ["pip", "install", "--quiet", *versions, "--editable", ".[dev,dask]"])
    ready.touch()


def run_module(environment: Path, arguments: list[str]) -> None:
    """Run a module in the environment, and end with its exit status if it fails.

    `-P` keeps the checkout's folders, such as `models`, from being imported as packages of their own. The
    tests write their files as UTF-8, which is not Windows' default.
    """
    command, variables = [interpreter(environment), "-P", "-m", *arguments], os.environ | {"PYTHONUTF8": "1"}
    status = subprocess.run(command, cwd=ROOT, env=variables, check=False).returncode
    if status:
        sys.exit(status)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    folder, versions, module = TASKS[parser.parse_args().task]
    set_up(ROOT / folder, versions())
    if module:
        run_module(ROOT / folder, module)
