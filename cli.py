"""The command line. Each command imports what it needs when it runs, so that `--help` answers at once."""

import atexit
import gc
import io
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, CycloptsError, Parameter

from .commands import terminal
from .study.errors import InputError

StudyFile = Annotated[Path, Parameter(help="The study file.")]
Run = Annotated[Path, Parameter(help="The `--out` folder of a run.")]
Out = Annotated[Path, Parameter(help="The folder for the results.")]
Replicates = Annotated[int | None, Parameter(help="Replicates per scenario, in place of the study's.")]
Workers = Annotated[int | None, Parameter(help="Worker processes; by default one per core.")]
Scheduler = Annotated[
    str | None, Parameter(help="A Dask scheduler to run on: its address, or its .json file.")
]
NoReport = Annotated[bool, Parameter(help="Write no appendix.")]
NOT_SHOWN = 3


def _version() -> str:
    from . import __version__

    return __version__


app = App(
    name="calibrant",
    help="Test a statistical analysis on simulated trials before you trust it.",
    help_epilogue="Exit status: 0 done; 2 bad input; 3 a requirement is not shown to hold; 130 interrupted.",
    version=_version,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)


def main() -> None:
    _tune_process()
    try:
        status = app(sys.argv[1:], exit_on_error=False)
    except CycloptsError:
        status = 2
    except InputError as error:
        print(error.for_command_line(), file=sys.stderr)
        status = 2
    except BrokenPipeError:  # as under `| head`; the results are written before anything is printed
        sys.stdout, status = io.StringIO(), 141
    except KeyboardInterrupt:
        print(
            "Interrupted. What a run has finished is kept, and the same command carries on.", file=sys.stderr
        )
        status = 130
    sys.exit(status or 0)


def _tune_process() -> None:
    os.environ.setdefault("VECLIB_MAXIMUM_THREADS", "1")  # Apple's BLAS cannot be limited once it has started
    gc.set_threshold(100_000)  # the libraries make a million objects as they load, and none is garbage
    atexit.register(gc.freeze)  # nor need they be searched on the way out
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows would write a redirected one in its code page
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


@app.command(sort_key=1)
def init(example: Annotated[str | None, Parameter(help="The example's name.")] = None, /) -> None:
    """Copy an example study here, or list the examples."""
    from .commands.init import copy_example, examples

    if example is None:
        terminal.listing(examples())
        print("\nCopy one with `calibrant init NAME`.")
    else:
        study, *_ = written = copy_example(example, Path())
        print(f"Wrote {' and '.join(map(str, written))}. Next: calibrant run {study} --out results")


@app.command(sort_key=2)
def check(study: StudyFile, /, *, workers: Workers = None) -> None:
    """Validate a study, run its pre-flight checks and estimate its run time."""
    from .commands.check import check

    terminal.checked(check(study, workers=workers))


@app.command(sort_key=3)
def run(
    study: StudyFile,
    /,
    *,
    out: Out = Path("results"),
    replicates: Replicates = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    refit: Annotated[
        bool, Parameter(help="If the study has changed, do again what that affects, rather than stop.")
    ] = False,
    no_report: NoReport = False,
) -> int:
    """Simulate, summarise and write the appendix. Run again, it resumes or extends."""
    from .commands.run import run

    results = run(
        study, out, replicates=replicates, workers=workers, scheduler=scheduler, refit=refit,
        report=not no_report,
    )  # fmt: skip
    terminal.finished(results)
    return 0 if results.holds else NOT_SHOWN


@app.command(sort_key=4)
def report(
    folder: Run,
    /,
    *,
    format: Annotated[
        Literal["html", "pdf", "docx", "parts"],
        Parameter(help="`parts` gives each table as CSV and LaTeX, and each figure as SVG."),
    ] = "html",
) -> None:
    """Write the appendix of a run, or the report of a fit, from stored results."""
    from .commands.report import report

    print(f"Wrote {report(folder, format)}")


@app.command(sort_key=5)
def replay(
    folder: Run,
    /,
    *,
    scenario: Annotated[str | None, Parameter(help="Its label, or its number from 1.")] = None,
    replicate: Annotated[
        int | None, Parameter(help="Its number from 0, as in convergence.csv; by default the worst fit.")
    ] = None,
    analysis: Annotated[str | None, Parameter(help="By default, the first that had trouble.")] = None,
    at: Annotated[str | None, Parameter(help="A look's `at`, or `end`; by default the last stage.")] = None,
    study: Annotated[Path | None, Parameter(help="The study file, if its data files have moved.")] = None,
    out: Annotated[
        Path | None, Parameter(help="The folder for the files; by default inside the run's.")
    ] = None,
    trust: Annotated[bool, Parameter(help="Run Python functions that another account stored.")] = False,
) -> None:
    """Show one simulated trial's course, and write its data, fit and ArviZ plots."""
    from .commands.replay import replay

    replayed = replay(
        folder, scenario, replicate, analysis=analysis, study=study, at=at, out=out, trust=trust
    )
    print(replayed.for_command_line())


@app.command(sort_key=6)
def fit(
    study: StudyFile,
    data: Annotated[Path, Parameter(help="CSV, TSV, xlsx, Parquet, Stata, SAS or SPSS.")],
    /,
    *,
    out: Out = Path("results"),
    scenario: Annotated[str | None, Parameter(help="Whose values to use, if an analysis reads any.")] = None,
    analysis: Annotated[str | None, Parameter(help="Fit this analysis alone.")] = None,
    at: Annotated[
        str | None, Parameter(help="The planned `at` of this look, or `end`, if the data fall on neither.")
    ] = None,
    cutoff: Annotated[
        str | None, Parameter(help="The date or time of the look. Nothing later is used.")
    ] = None,
    start: Annotated[str | None, Parameter(help="The date of time 0; by default the first entry.")] = None,
    state: Annotated[
        str | None, Parameter(help="The last look's `--out` folder; or the state's values, in YAML.")
    ] = None,
    stopped: Annotated[
        str | None, Parameter(help="At the end, the rule that closed enrolment, or `none`.")
    ] = None,
    id: Annotated[str | None, Parameter(help="The column that identifies each row in weights.csv.")] = None,
    no_report: Annotated[bool, Parameter(help="Write no report.")] = False,
) -> None:
    """Apply the planned analyses and weighting to one real data set."""
    from .commands.fit import fit

    table = fit(
        study, data, out, scenario=scenario, analysis=analysis, at=at, cutoff=cutoff, start=start,
        state=state, stopped=stopped, id=id, report=not no_report,
    )  # fmt: skip
    terminal.fitted(table)
    print(f"\nWrote {out / 'fit.csv'}" + ("" if no_report else f" and {out / 'fit-report.html'}"))
    terminal.next_look(table, out)


@app.command(sort_key=7)
def summarize(
    file: Annotated[Path, Parameter(help="One row per fit, or per data set with columns for each method.")],
    /,
    *,
    estimate: Annotated[
        list[str], Parameter(help="The column of estimates; for a wide file, repeat it as METHOD=COLUMN.")
    ],
    truth: Annotated[str, Parameter(help="A number, or a column.", allow_leading_hyphen=True)],
    out: Out = Path("results"),
    se: Annotated[list[str] | None, Parameter(help="The column of standard errors; likewise.")] = None,
    low: Annotated[
        list[str] | None, Parameter(help="The column of the intervals' lower ends; likewise.")
    ] = None,
    high: Annotated[list[str] | None, Parameter(help="The column of their upper ends; likewise.")] = None,
    analysis: Annotated[str | None, Parameter(help="The column that names the method.")] = None,
    by: Annotated[list[str] | None, Parameter(help="A column that defines the scenario; repeat it.")] = None,
    replicate: Annotated[str | None, Parameter(help="The column that identifies the data set.")] = None,
    cluster: Annotated[str | None, Parameter(help="A column that marks dependent replicates.")] = None,
    level: Annotated[float, Parameter(help="Of intervals made from standard errors.")] = 0.95,
    study: Annotated[Path | None, Parameter(help="A study file with text, `combine` or `require`.")] = None,
    no_report: NoReport = False,
) -> int:
    """Summarise estimates that were simulated elsewhere."""
    from .commands.summarize import summarize

    results = summarize(
        file, out, estimate=estimate, truth=truth, se=se, low=low, high=high, analysis=analysis, by=by or (),
        replicate=replicate, cluster=cluster, level=level, study=study, report=not no_report,
    )  # fmt: skip
    terminal.finished(results)
    return 0 if results.holds else NOT_SHOWN


@app.command(sort_key=8)
def solve(
    study: StudyFile,
    /,
    *,
    name: Annotated[str, Parameter(name="--for", help="A scenario value: a threshold, or `n`.")],
    between: Annotated[tuple[float, float], Parameter(help="The range to search.")],
    out: Out = Path("results"),
    replicates: Replicates = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> int:
    """Find the threshold or sample size at which `require` is just met."""
    from .commands.solve import solve

    table = solve(study, name, between, out, replicates=replicates, workers=workers, scheduler=scheduler)
    terminal.solved(table)
    print(f"Wrote {out / 'solution.csv'}")
    return NOT_SHOWN if table["confirmation"].iloc[0] == "fails" else 0


@app.command(sort_key=9)
def sbc(
    study: StudyFile, /, *, out: Out = Path("results"), replicates: Replicates = None, workers: Workers = None
) -> int:
    """Check each model's computation by simulation-based calibration under its own prior."""
    from .commands.sbc import sbc

    table = sbc(study, out, replicates=replicates, workers=workers)
    terminal.table(table)
    print(f"\n{table.attrs['power']}\nWrote the table and the plots to {out}")
    return NOT_SHOWN if (table["verdict"] == "fails").any() else 0
