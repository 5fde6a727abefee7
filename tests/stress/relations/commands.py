"""Every command runs or exits with status 2, and writes what it says that it writes."""

import pandas as pd

import calibrant
from stress.generator.studies import study_of
from stress.internals import FirstTrial
from stress.workspace import NothingToCompare, require

APPENDICES = {"html": "appendix.html", "pdf": "appendix.pdf", "docx": "appendix.docx", "parts": "*/**/*.tex"}


def all_rows(results):
    return pd.concat(results.rows(cell.scenario, cell.analysis) for cell in results.manifest.cells)


def check_and_run(design, workspace):
    """No replicate is dropped, and a model of the generating process does not fail to be fitted."""
    study = study_of(design)
    workspace.command("check", workspace.write(study), "--workers", 1)
    results = workspace.run(study)
    rows = all_rows(results)
    require(len(rows) == design.replicates * len(results.manifest.cells), f"{len(rows)} rows are stored")
    failed = rows[rows["status"] == "failed"]
    if design.family != "uniform" and design.structure != "weighting" and not design.maximises_likelihood:
        require(failed.empty, f"{len(failed)} of {len(rows)} fits failed: {set(failed['reason'])}")
    require(design.requirements != results.requirements.empty, "requirements and verdicts do not match")


def report(design, workspace):
    results = workspace.run(study_of(design))
    _report_in_every_format(workspace, results.folder)


def _report_in_every_format(workspace, folder):
    for name, pattern in APPENDICES.items():
        workspace.command("report", folder.name, "--format", name)
        require(any(path.stat().st_size for path in folder.glob(pattern)), f"no {name} appendix was written")


def fit(design, workspace):
    """The data of a simulated trial give, as real data, the estimate that the run stored for that trial."""
    study = study_of(design)
    columns = FirstTrial(study).columns
    if "looks" in study and design.missing == "none":
        first_look = {name: column[: design.look_sizes[0]] for name, column in columns.items()}
        workspace.fit(study, first_look, "interim")
    fitted = workspace.fit(study, columns)
    results = workspace.run(study)
    analysis = "full" if design.structure == "weighting" else "planned"
    stored = results.rows(results.manifest.scenarios[0].label, analysis).iloc[0]
    if stored["status"] != "ok" or stored.get("sample_size", design.n) != design.n:
        return
    estimate, error = fitted[analysis, "effect", "estimate"], stored.get("effect.error", 0)
    require(
        abs(estimate - stored["effect.estimate"]) <= 1e-5 * stored["effect.se"] + 12 * error,
        f"`fit` estimates {estimate}, and `run` {stored['effect.estimate']}",
    )


def replay(design, workspace):
    results = workspace.run(study_of(design))
    last = design.replicates - 1
    workspace.command(
        "replay", results.folder.name, "--scenario", 1, "--replicate", last, "--out", "replayed"
    )
    complete = pd.read_csv(workspace.folder / "replayed" / "complete.csv")
    is_whole = len(complete) == design.n or (design.structure == "course" and len(complete) < design.n)
    require(is_whole, f"the replayed trial has {len(complete)} of {design.n} participants")


def solve(design, workspace):
    (solve_for_threshold if design.seed % 2 else solve_for_size)(design, workspace)


def solve_for_threshold(design, workspace):
    study = study_of(design) | {"require": [{"quantity": "success", "measure": "rate", "at_most": 0.5}]}
    is_of_a_z_score = design.structure == "course" and design.method != "bayes"
    _solve_between(workspace, study, "threshold", *((-4, 8) if is_of_a_z_score else (0.05, 0.9999)))


def solve_for_size(design, workspace):
    study = study_of(design)
    widest = workspace.run(study).summary.query("quantity == 'effect' and measure == 'width'")
    limit = 0.7 * float(widest.query("subset == 'all'")["value"].max())
    study["require"] = [{"quantity": "effect", "measure": "width", "at_most": limit}]
    _solve_between(workspace, study, "n", design.n, 6 * design.n)


def _solve_between(workspace, study, name, low, high):
    file = workspace.write(study)
    workspace.command("solve", file, "--for", name, "--between", low, high, "--out", "solved", "--workers", 1)
    value = pd.read_csv(workspace.folder / "solved" / "solution.csv")["value"].item()
    require(low <= value <= high, f"the solution {value} is outside the bracket")


def sbc(design, workspace):
    """A right posterior is rejected at this level once in a million studies.

    Where most fits are reported as not converged, nobody was told that the posterior is right.
    """
    file = workspace.write(study_of(design))
    workspace.command(
        "sbc", file, "--out", "ranks", "--replicates", max(design.replicates, 20), "--workers", 1
    )
    table = pd.read_csv(workspace.folder / "ranks" / "sbc.csv")
    table = table[table["not_converged"] <= table["used"] / 2]
    rejected = table[(table["adjusted_p"] < 1e-6) & (table["verdict"] == "fails")]
    require(rejected.empty, f"the ranks are not uniform:\n{rejected.to_string()}")


def summarize(design, workspace):
    """A run's estimates, summarised as if they came from elsewhere, give the run's own figures."""
    results = workspace.run(study_of(design))
    rows = all_rows(results).dropna(subset="effect.estimate").rename(columns={"scenario": "setting"})
    if rows.empty:
        raise NothingToCompare("no fit gave an estimate")
    parts = ["estimate", "truth", "se", "low", "high"]
    table = rows[["setting", "analysis", "replicate", *(f"effect.{part}" for part in parts)]]
    table.to_csv(workspace.folder / "estimates.csv", index=False)
    options = [word for part in parts for word in (f"--{part}", f"effect.{part}")]
    options += ["--by", "setting", "--analysis", "analysis", "--replicate", "replicate"]
    workspace.command("summarize", "estimates.csv", "--out", "summarised", "--no-report", *options)
    imported = calibrant.Results(workspace.folder / "summarised")

    wanted = "subset == 'all' and measure in ('bias', 'empirical_se', 'coverage', 'width')"
    own = results.summary.query(f"quantity == 'effect' and {wanted}")
    expected = own.set_index(["scenario", "analysis", "measure"])["value"]
    for row in imported.summary.query(wanted).dropna(subset="value").itertuples():
        value = expected[row.setting, row.analysis, row.measure]
        require(
            abs(row.value - value) <= 1e-9 * (abs(value) + design.effect_unit),
            f"{row.measure} is {row.value} under `summarize` and {value} under `run`",
        )
    if design.seed % 4 == 3:
        _report_in_every_format(workspace, imported.folder)
