"""CPU seconds to summarise and to report: against plain R, and against what each path must read."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import studies
from timing import ONE_THREAD, PEERS, RSCRIPT, compared, printed, show

import calibrant
from calibrant.results.manifest import AnalysisEntry, Manifest, ScenarioEntry
from calibrant.results.rows import Part
from calibrant.results.run_folder import Results
from calibrant.results.summary import write_summaries

PLAIN_R = "plain R"
FILES = {"10,000 rows": (2, 2500), "1,000,000 rows": (2, 250_000), "500 groups of 400 rows": (500, 200)}
RUNS = {"2,000 scenarios of 1,000": (2000, 1000), "10 million replicates": (1, 10_000_000)}
R_COLUMNS = (*(f"effect.{x}" for x in ("truth", "estimate", "se", "low", "high")), "success", "sample_size")
IMPORTS = "import pandas, pyarrow.parquet, pydantic, scipy.special, matplotlib.figure"
FORMATS = {"html": IMPORTS, "pdf": f"{IMPORTS}, typst", "docx": f"{IMPORTS}, typst, docx"}


def measure() -> list[dict]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        summarize(estimates(folder / "warm-up.csv", 1, 10))
        return [
            *(row for job, size in FILES.items() for row in of_file(job, estimates(folder / job, *size))),
            *(row for job, size in RUNS.items() for row in of_run(job, folder / job, *size)),
            *(row for scenarios in (4, 200) for row in of_appendix(folder / str(scenarios), scenarios)),
        ]


def of_file(job: str, path: Path) -> list[dict]:
    """Reading the file is timed on both sides, and imports on neither."""
    ours, results = timed(lambda: summarize(path))
    theirs = in_r(path, results)
    floor = timed(lambda: pd.read_csv(path))[0]
    name = f"`summarize`, {job}"
    return [compared(name, PLAIN_R, ours, theirs, 2), compared(name, "`pandas.read_csv`", ours, floor)]


def of_run(job: str, folder: Path, scenarios: int, replicates: int) -> list[dict]:
    """R has no Parquet reader here, so it reads the same numbers from files of plain doubles."""
    manifest = stored_run(folder, scenarios, replicates)
    ours, results = timed(lambda: write_summaries(folder, manifest))
    theirs = in_r(as_doubles(results), results)
    parts = list(folder.glob("replicates/*"))
    floor = timed(lambda: [len(pq.ParquetFile(path).read(use_threads=False)) for path in parts])[0]
    name = f"summaries of {job}"
    return [compared(name, PLAIN_R, ours, theirs, 2), compared(name, "reading its rows", ours, floor)]


def as_doubles(results: Results) -> Path:
    """A folder with a file for each scenario, which holds one column after another."""
    (folder := results.folder / "doubles").mkdir()
    for number, cell in enumerate(results.manifest.cells):
        rows = results.cell_rows(cell.scenario, cell.analysis)
        with (folder / f"{number:05d}").open("wb") as file:
            for name in R_COLUMNS:
                rows.read([name])[name].to_numpy().astype(float).tofile(file)
    return folder


def in_r(source: Path, results: Results) -> float:
    """R's seconds, once it is shown to have found every figure, error and interval that `results` has."""
    seconds = printed(RSCRIPT, PEERS / "summaries.R", source, out := results.folder / "from R.csv")[0]
    numbers = {entry.label: number for number, entry in enumerate(results.manifest.scenarios, 1)}
    ours = pd.concat([results.summary, results.contrasts.assign(analysis=results.contrasts["name"])])
    ours = ours.assign(
        scenario=ours["scenario"].map(numbers), figure=ours["quantity"] + "." + ours["measure"]
    )
    ours, theirs = (
        table.set_index(["scenario", "analysis", "figure"]).sort_index()[["value", "mcse", "low", "high"]]
        for table in (ours, pd.read_csv(out))
    )
    assert ours.index.tolist() == theirs.index.tolist()
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-9)
    return seconds


def of_appendix(folder: Path, scenarios: int) -> list[dict]:
    """Whole commands."""
    write_summaries(folder, stored_run(folder, scenarios, 1000))
    rows = []
    for format, imports in FORMATS.items():
        ours = process("-m", "calibrant", "report", folder, "--format", format)
        floor = process("-c", imports)
        rows.append(compared(f"`report`, {scenarios} scenarios, {format}", "its imports", ours, floor))
    return rows


def timed[T](work: Callable[[], T]) -> tuple[float, T]:
    began = time.process_time()
    result = work()
    return time.process_time() - began, result


def process(*arguments: object) -> float:
    """The CPU seconds of a fresh Python."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, env=os.environ | ONE_THREAD, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def summarize(path: Path) -> calibrant.Results:
    columns = {"estimate": "b", "se": "se", "analysis": "method", "replicate": "i", "by": "n"}
    return calibrant.summarize(path, f"{path} results", truth=0.5, report=False, **columns)


def estimates(path: Path, groups: int, replicates: int) -> Path:
    """A CSV file of two methods on the same data sets."""
    levels = {"n": range(groups), "i": range(replicates), "method": ["first", "second"]}
    fits = pd.MultiIndex.from_product(list(levels.values()), names=list(levels)).to_frame(index=False)
    rng = np.random.default_rng(1)
    fits = fits.assign(b=rng.normal(0.5, 0.2, len(fits)), se=rng.gamma(50, 0.004, len(fits)))
    pyarrow.csv.write_csv(pa.Table.from_pandas(fits), path)
    return path


def stored_run(folder: Path, scenarios: int, replicates: int) -> Manifest:
    """The folder that a run of the normal study would leave, with its estimates drawn directly."""
    grid = {"n": [50, 100, 200, 400][:scenarios], "tau": [x / 100 for x in range(max(scenarios // 4, 1))]}
    study = calibrant.load(studies.normal() | {"scenarios": grid, "replicates": replicates})
    rng, entries, cells = np.random.default_rng(1), [], []
    (folder / "replicates").mkdir(parents=True)
    for n, tau in pd.MultiIndex.from_product(grid.values()):
        label, key, se = f"n={n}, tau={tau}", f"k{len(cells)}", 8 / n**0.5
        for start in range(0, replicates, 400_000):
            index = np.arange(start, min(start + 400_000, replicates))
            b = rng.normal(tau, se, len(index))
            fields = {"truth": tau, "estimate": b, "se": se, "low": b - 1.96 * se, "high": b + 1.96 * se}
            rows = {
                "scenario": label,
                "analysis": "planned",
                "replicate": index,
                "status": "ok",
                "reason": "",
            }
            rows |= {f"effect.{name}": x for name, x in fields.items()}
            rows |= {"effect.unreliable": False, "success": b > 1.96 * se, "sample_size": float(n)}
            table = pa.table({name: x if np.ndim(x) else pa.repeat(x, len(b)) for name, x in rows.items()})
            path = folder / "replicates" / Part(key, "r", start, start + len(b)).name
            pq.write_table(table, path, use_dictionary=["scenario", "analysis", "status", "reason"])
        entries.append(ScenarioEntry(label=label, values={"n": n, "tau": tau}, replicates=replicates, n=n))
        kind = {
            "kind": "model",
            "estimator": "mean",
            "engine": "conjugate",
            "method": {"has_posterior": True},
        }
        cells.append(AnalysisEntry(key=key, scenario=label, analysis="planned", **kind))
    manifest = Manifest(command="run", created="", study=study.as_data(), scenarios=entries, cells=cells)
    (folder / "manifest.json").write_text(manifest.model_dump_json())
    return manifest


if __name__ == "__main__":
    show(measure())
