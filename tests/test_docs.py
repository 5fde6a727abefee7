"""The README and the tutorials are followed as a reader would, with fewer replicates."""

import re
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest

import calibrant
from calibrant import cli

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
# A block of code, with the exit status if the next sentence gives one; or an instruction to set a value.
STEP = re.compile(
    r"^```(?P<language>\w*)\n(?P<code>.*?)^```(\s+The command exits with status (?P<status>\d))?"
    r"|\b[Ss]et `(?P<name>\w+): (?P<value>[\d.]+)`",
    re.MULTILINE | re.DOTALL,
)


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Do what a page says, in order, and return its text. A command exits with 0 unless the page says not."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "_tune_process", lambda: None)

    def run_command(line):
        words = shlex.split(line, comments=True)
        words += ["--workers", "1"] * (words[1] in ("run", "check", "solve"))
        words += ["--replicates", "200"] * (words[1] == "run" and "--replicates" not in words)
        monkeypatch.setattr(sys, "argv", words)
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code

    def set_value(name, value):
        (study,) = tmp_path.glob("*.yaml")
        text, changes = re.subn(
            rf"(?m)^  {name}: .*", f"  {name}: {value}", study.read_text(encoding="utf-8")
        )
        assert changes == 1
        study.write_text(text, encoding="utf-8")

    def follow_page(name):
        page = (ROOT / name).read_text(encoding="utf-8")
        for step in STEP.finditer(page):
            if step["name"]:
                set_value(step["name"], step["value"])
            elif step["language"] == "python":
                exec(step["code"], {"__name__": "__main__"})
            else:
                for line in re.findall(r"^calibrant .*", step["code"], re.MULTILINE):
                    assert run_command(line) == int(step["status"] or 0), line
        return page

    return follow_page


def table_row(page, label):
    """The cells after the first, in the row of a table that begins with `label`."""
    (row,) = re.findall(rf"^\| {re.escape(label)} \| (.*) \|$", page.replace("−", "-"), re.MULTILINE)
    return row.split(" | ")


def within_error(row, printed):
    """Whether a simulated figure agrees with the first number of a cell, which came from a longer run."""
    return abs(row.value - float(printed.split()[0])) < 4 * row.mcse + 0.005


def test_the_readme_runs(follow, figure_of):
    follow("README.md")
    bias = figure_of(calibrant.Results("results"), "effect", "bias", analysis="sceptical", n=100, tau=1.5)
    assert bias.exact == pytest.approx(-1.5 * 0.64 / (4 + 0.64), abs=1e-4)


@pytest.mark.long
def test_the_plan_tutorial_gives_its_figures(follow, figure_of):
    page = follow("docs/tutorial-plan.md")
    first, final = calibrant.Results("first").requirements, calibrant.Results("final")
    labels = ["type I error at most 0.025", "power at least 0.85"]
    for label, row in zip(labels, first.itertuples(), strict=True):
        assert table_row(page, label) == [f"{row.exact:.4f}", row.verdict]
    threshold, size = (pd.read_csv(f"{name}/solution.csv")["value"].item() for name in ("threshold", "size"))
    assert f"gives {threshold:.6f}" in page
    assert f"The answer is {size:.0f}" in page
    assert "hold, at {:.4f} and {:.4f}".format(*final.requirements["exact"]) in page
    assert f"takes {figure_of(final, 'sample_size', 'mean', tau=1.5).exact:.0f} participants" in page
    for label, subset in [("all", "all"), ("stopped for success", "stopped: success")]:
        _, bias, coverage = table_row(page, label)
        assert within_error(figure_of(final, "effect", "bias", subset, tau=1.5), bias)
        assert within_error(figure_of(final, "effect", "coverage", subset, tau=1.5), coverage)


@pytest.mark.long
def test_the_propensity_tutorial_gives_its_figures(follow, figure_of):
    page = follow("docs/tutorial-propensity.md")
    results = calibrant.Results("interaction")
    for candidate in ("oracle", "saturated", "main_effects", "fixed", "guessed"):
        _, population, *flagged = table_row(page, f"`{candidate}`")
        where = {"analysis": candidate, "interaction": 1.5}
        smd = figure_of(results, "smd[x2]", "population", n=200, **where)
        assert smd.value == pytest.approx(float(population), abs=5e-5)
        for n, printed in zip((200, 1000), flagged, strict=True):
            assert within_error(figure_of(results, "imbalance", "rate", n=n, **where), printed)
    largest = calibrant.Results("reference").observed.query("quantity == 'max_smd'")["observed"].max()
    assert f"the largest SMD, {largest:.2f}" in page


@pytest.mark.long
def test_the_audit_tutorial_gives_its_figures(follow, figure_of):
    page = follow("docs/tutorial-audit.md")
    results = calibrant.Results("audit")
    limits = results.table("preflight").query("analysis == 'unadjusted' and quantity == 'conditional'")
    (limit,) = limits.query("verdict == 'differs'").itertuples()
    printed = re.search(r"tends to about ([\d.]+) and not 0.8", page)[1]
    assert limit.value == pytest.approx(float(printed), abs=4 * limit.error)
    assert figure_of(results, "conditional", "bias", analysis="adjusted", log_or=0.8).used == 600
    assert figure_of(calibrant.Results("own"), "effect", "bias", analysis="hierarchical").used == 20


def test_every_tutorial_has_a_test():
    assert {page.stem for page in ROOT.glob("docs/tutorial-*.md")} == {
        f"tutorial-{name}" for name in ("plan", "propensity", "audit")
    }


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


def anchors(page):
    """The names by which GitHub lets a link reach each heading."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_and_named_examples_exist(page):
    text = page.read_text(encoding="utf-8")
    for file, heading in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not heading or heading in anchors(target), f"{file}#{heading}"
    assert set(re.findall(r"calibrant init ([a-z][\w-]+)", text)) <= set(calibrant.init()["example"])


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []
