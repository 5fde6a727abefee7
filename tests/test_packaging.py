"""The repository's root is the package, so what is shipped has to be listed, and what is not kept out."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

import calibrant

ROOT = Path(__file__).resolve().parents[1]
SOURCE = ("commands", "diagnostics", "examples", "models", "reports", "results", "simulate", "study")


def source_files():
    nested = (path for name in SOURCE for path in (ROOT / name).rglob("*"))
    files = (
        path
        for path in (*ROOT.glob("*.py"), *ROOT.glob("*.pyi"), ROOT / "py.typed", *nested)
        if path.is_file()
    )
    return {path.relative_to(ROOT) for path in files if "__pycache__" not in path.parts}


def test_pyproject_lists_every_folder_of_the_package():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(SOURCE)
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["packages"]
    assert set(listed) == {".".join(["calibrant", *path.parent.parts]) for path in source_files()}


def test_the_wheel_holds_the_package_and_nothing_else_and_runs(tmp_path):
    checkout = tmp_path / "checkout"
    for name in (*SOURCE, "tests", "benchmarks", "docs"):
        shutil.copytree(ROOT / name, checkout / name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in ROOT.iterdir():
        if path.is_file() and not path.name.startswith("."):
            shutil.copy(path, checkout)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-P", "-c", build], cwd=checkout, check=True, capture_output=True)
    with zipfile.ZipFile(next((checkout / "dist").glob("*.whl"))) as wheel:
        shipped = {name for name in wheel.namelist() if "dist-info" not in name}
        wheel.extractall(tmp_path / "site")
    assert shipped == {f"calibrant/{path.as_posix()}" for path in source_files()}

    script = """
import calibrant
study = calibrant.__path__[0] + "/examples/shrinkage.yaml"
results = calibrant.run(study, "out", replicates=20, workers=1, progress=False)
print(calibrant.__path__[0])
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout.strip() == str(tmp_path / "site" / "calibrant"), done.stderr
    assert (tmp_path / "out" / "appendix.html").exists()


@pytest.mark.parametrize("command", [calibrant.run, calibrant.sbc])
def test_no_results_are_written_into_a_folder_of_source_code(command, tmp_path):
    folder = shutil.copytree(ROOT / "results", tmp_path / "results")
    before = sorted(folder.rglob("*"))
    with pytest.raises(calibrant.InputError, match=r"(?s)holds Python source code.*`out=`"):
        command(ROOT / "examples" / "shrinkage.yaml", out=folder, workers=1, progress=False)
    assert sorted(folder.rglob("*")) == before
