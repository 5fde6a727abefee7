"""What would break on Windows or macOS, as far as it can be seen from any system."""

import json
import pickle
import pickletools
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from calibrant.results.file_names import portable_names
from calibrant.simulate.isolation.processes import pack
from calibrant.simulate.planning import make_plans

ROOT = Path(__file__).parents[1]
MODEL = {"μ": "normal(0, 1)", "y": "normal(μ, 1)"}
STUDY = {
    "title": "Größe ≥ 1",
    "seed": 1,
    "replicates": 20,
    "scenarios": {"n": 10, "name": 'aux: "a/b"?'},
    "generate": {"y": "normal(0, 1)"},
    "estimands": {"μ": 0},
    "analyses": {"a|b: c*": {"model": MODEL}, "own <é>": {"python": "own.py:mean"}},
}
COMMANDS = """
import calibrant
results = calibrant.run("study.yaml", "out/run", workers=1, progress=False)
calibrant.report(results, "parts")
calibrant.replay(results, analysis="own <\\xe9>")
calibrant.sbc("study.yaml", "out/sbc", replicates=20, workers=1, progress=False)
calibrant.fit("study.yaml", "data.csv", "out/fit")
"""


@pytest.fixture
def study(tmp_path):
    code = 'def mean(data):\n    print("μ")\n    return {"μ": {"estimate": data["y"].mean()}}\n'
    (tmp_path / "own.py").write_text(code, "utf-8", newline="\r\n")
    (tmp_path / "data.csv").write_text("y\r\n" + "0.5\r\n" * 10, "utf-8-sig", newline="")
    (tmp_path / "study.yaml").write_text(json.dumps(STUDY, ensure_ascii=False), "utf-8")
    return tmp_path / "study.yaml"


def test_no_command_uses_the_locales_encoding_or_an_unportable_name(study):
    strict = ["-X", "warn_default_encoding", "-W", "always::EncodingWarning"]
    done = subprocess.run([sys.executable, *strict, "-c", COMMANDS], cwd=study.parent, capture_output=True)
    said = done.stderr.decode(errors="replace")
    assert done.returncode == 0, said
    assert not [
        line for line in said.splitlines() if "EncodingWarning" in line and "site-packages" not in line
    ]
    for folder in (path for path in (study.parent / "out").rglob("*") if path.is_dir()):
        names = [path.name.removeprefix(".") for path in folder.iterdir()]
        assert all(name[:60] == file for name, file in portable_names(names).items()), folder


def test_a_plan_holds_no_path_of_one_system(study):
    packed = pack(make_plans(study)[1][0])
    words = {argument for _, argument, _ in pickletools.genops(packed) if isinstance(argument, str)}
    assert words.isdisjoint({"PosixPath", "WindowsPath"})
    assert pickle.loads(packed).study.source.folder == study.parent


@pytest.mark.parametrize(("system", "python"), [("win32", "Scripts/python.exe"), ("darwin", "bin/python")])
def test_the_set_up_script_installs_once_and_then_runs_its_task(system, python, tmp_path, monkeypatch):
    (tmp_path / "scripts").mkdir()
    for name in ("scripts/make.py", "pyproject.toml", "constraints.txt"):
        (tmp_path / name).write_bytes((ROOT / name).read_bytes())
    commands = []
    monkeypatch.setattr("venv.create", lambda folder, **_: folder.mkdir())
    monkeypatch.setattr(
        subprocess,
        "run",
        lambda command, **_: commands.append(command) or subprocess.CompletedProcess(command, 0),
    )
    for task in ("demo", "test"):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "platform", system)
            patch.setattr(sys, "argv", ["make.py", task])
            runpy.run_path(str(tmp_path / "scripts" / "make.py"), run_name="__main__")
    assert [command[3] for command in commands] == ["pip", "calibrant", "pytest"]
    assert {command[0] for command in commands} == {tmp_path.resolve() / ".venv" / python}
