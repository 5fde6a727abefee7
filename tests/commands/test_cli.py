import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import calibrant
from calibrant import cli

ROOT = Path(__file__).parents[2]
FAULTY = """\
title: Several mistakes
seed: 1
replicate: 100
scenarios:
  n: 40
generate:
  arm: allocate(1, 1)
  y: normal(1 + tau*arm, 4
  z: normel(0, 1)
estimands:
  effect: 0
analyses:
  main:
    model:
      effect: normal(0, 2)
      y: normal(effect*arms, 4)
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "_tune_process", lambda: None)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["calibrant", *line.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        printed = capsys.readouterr()
        return stop.value.code, printed.out + printed.err

    return run


def test_a_first_visit(command):
    status, listed = command("init")
    assert status == 0 and all(name in listed for name in calibrant.init()["example"])
    assert command("init shrinkage")[0] == 0
    status, checked = command("check shrinkage.yaml --workers 1")
    assert status == 0 and "conjugate" in checked and "Expected run time" in checked
    status, table = command("run shrinkage.yaml --out out --replicates 200 --workers 1 --no-report")
    assert status == 0 and "Bias" in table and "sceptical" in table
    assert command("report out")[0] == 0
    written = {path.name for path in Path("out").iterdir()}
    assert {"appendix.html", "summary.csv", "contrasts.csv", "convergence.csv", "manifest.json"} <= written
    assert len(pd.read_parquet("out/replicates")) == 8 * 2 * 200


def test_init_leaves_an_edited_file_alone(command):
    Path("own-model.yaml").write_text("mine")
    assert command("init own-model")[0] == 2
    assert Path("own-model.yaml").read_text() == "mine" and not Path("own_model.py").exists()


def test_every_mistake_is_reported_at_once_with_its_line_and_a_hint(command):
    Path("faulty.yaml").write_text(FAULTY)
    status, printed = command("run faulty.yaml --out out")
    places = [line.split(": ")[0] for line in printed.splitlines() if not line.startswith("  hint: ")]
    assert status == 2 and places == [f"faulty.yaml:{line}" for line in (3, 8, 9, 16)]
    assert printed.count("hint: ") == 4 and "`normal`" in printed and not Path("out").exists()


@pytest.mark.parametrize(
    "line", ["run absent.yaml", "report absent", "init absent", "run", "walk", "run s.yaml --workers two"]
)
def test_bad_input_exits_2(command, line):
    status, printed = command(line)
    assert status == 2 and printed and "Traceback" not in printed


@pytest.mark.parametrize(("limit", "status"), [(0.03, 0), (0.02, 3)])
def test_a_requirement_that_is_not_shown_to_hold_exits_3(command, limit, status):
    command("init shrinkage")
    with Path("shrinkage.yaml").open("a") as file:
        file.write(f"require: [{{quantity: success, measure: rate, where: tau == 0, at_most: {limit}}}]\n")
    found, printed = command("run shrinkage.yaml --replicates 100 --workers 1 --no-report")
    assert found == status and ("not met" in printed.splitlines()[-2]) == bool(status)


def test_fit_prints_each_terms_balance_on_one_line(command):
    command("init propensity-cohort")
    status, printed = command("fit propensity-cohort.yaml propensity-cohort.csv")
    stored = pd.read_csv("results/fit.csv").set_index("quantity")["value"]
    header, age = (line.replace("\N{MINUS SIGN}", "-").split() for line in printed.strip().splitlines()[:2])
    assert status == 0 and age[:2] == ["planned", "age"]
    assert set(header[2:]) == {"smd_unweighted", "smd", "variance_ratio", "ks"}
    assert list(map(float, age[2:])) == pytest.approx([stored[f"{x}[age]"] for x in header[2:]], rel=1e-3)


def test_a_simulated_figure_that_contradicts_the_exact_one_is_an_error(command, monkeypatch):
    from calibrant.simulate.data import generate

    right = generate.draw_line
    monkeypatch.setattr(
        generate, "draw_line", lambda name, *rest: right(name, *rest) * (1.2 if name == "y" else 1)
    )
    command("init shrinkage")
    status, printed = command("run shrinkage.yaml --replicates 1000 --workers 1 --no-report")
    assert status == 2 and "exactly" in printed and "do not use the results" in printed


def test_summarize_takes_a_negative_truth(command):
    Path("fits.csv").write_text("b,se\n-1,0.5\n-0.4,0.5\n-0.7,0.5\n")
    assert command("summarize fits.csv --estimate b --se se --truth -0.5 --no-report")[0] == 0
    assert calibrant.Results("results").summary.query("measure == 'bias'")["value"].item() == pytest.approx(
        -0.2
    )


def test_help_loads_no_heavy_library():
    probe = "import sys, calibrant.cli; print(*{'numpy', 'pandas', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).strip() == ""
