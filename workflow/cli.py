"""The command line. Each command imports what it needs when it runs, so that `--help` answers at once."""

import sys
import warnings
from pathlib import Path
from typing import Literal

from cyclopts import App, CycloptsError, Parameter

import calibrant
from calibrant.study.errors import InputError

app = App(
    name="calibrant",
    help="Test a statistical analysis on simulated trials before you trust it.",
    version=lambda: str(calibrant.__version__),
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)


def main() -> None:
    """Exit status: 0 done; 2 bad input; 3 a requirement is not shown to hold; 130 interrupted."""
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        status = app(exit_on_error=False)
    except CycloptsError:
        status = 2
    except InputError as error:
        print(error, file=sys.stderr)
        status = 2
    except KeyboardInterrupt:
        print("Interrupted. Finished work is kept, and the same command carries on.", file=sys.stderr)
        status = 130
    sys.exit(status or 0)


@app.command(sort_key=2)
def run(
    study: Path,
    /,
    *,
    out: Path = Path("results"),
    replicates: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    no_report: bool = False,
) -> int:
    """Simulate, summarise and write the appendix. Run again, it resumes or extends.

    Parameters
    ----------
    study
        The study file.
    out
        The folder for the results.
    replicates
        Replicates per scenario, in place of the study's.
    workers
        Worker processes; by default one per core.
    scheduler
        The address of a Dask scheduler to run on.
    no_report
        Write no appendix.
    """
    results = calibrant.run(
        study, out, replicates=replicates, workers=workers, scheduler=scheduler, report=not no_report
    )
    print(results.summary.query("subset == 'all' and measure in ('bias', 'rate', 'coverage')").to_string())
    return 0


@app.command(sort_key=3)
def report(folder: Path, /, *, format: Literal["html", "pdf", "docx", "parts"] = "html") -> None:
    """Write the appendix from stored results.

    Parameters
    ----------
    folder
        The results of a run.
    format
        `parts` writes each table as CSV and LaTeX, and each figure as SVG.
    """
    print(f"Wrote {calibrant.report(folder, format)}")
