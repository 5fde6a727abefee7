"""The README and the tutorials are followed as a reader would, with fewer replicates."""

import re
import shlex
import sys
from pathlib import Path

import pytest

import calibrant
from calibrant import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/tutorial-*.md"))], ids=lambda x: x.stem
)
def test_the_commands_and_code_of_a_tutorial_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "_tune_process", lambda: None)
    ran = 0
    for language, text in blocks(page):
        if language == "python":
            exec(text, {"__name__": "__main__"})
        for line in re.findall(r"^calibrant .*", text, re.MULTILINE) if language != "python" else ():
            words = shlex.split(line, comments=True)
            words += ["--workers", "1"] * (words[1] in ("run", "check", "solve"))
            words += ["--replicates", "200"] * (words[1] == "run" and "--replicates" not in words)
            monkeypatch.setattr(sys, "argv", words)
            with pytest.raises(SystemExit) as stop:
                cli.main()
            assert stop.value.code in (0, 3), line
            ran += 1
    assert ran


@pytest.mark.parametrize("name", ["README.md", "docs/study-file.md"])
def test_a_whole_study_in_the_docs_runs(name, tmp_path, quick_run):
    (study := tmp_path / "study.yaml").write_text(
        next(x for kind, x in blocks(ROOT / name) if kind == "yaml")
    )
    assert (
        quick_run(study, replicates=50)
        .summary.query("measure == 'bias' and subset == 'all'")["used"]
        .eq(50)
        .all()
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_and_named_examples_exist(page):
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\((?!http|#)([\w./-]+)", text):
        assert (page.parent / target).exists(), target
    assert set(re.findall(r"calibrant init ([a-z][\w-]+)", text)) <= set(calibrant.init()["example"])
