"""`calibrant report`: the appendix, from stored results."""

from os import PathLike
from pathlib import Path
from typing import Literal

from ..reports.notebook import Results
from ..reports.render import write_appendix, write_fit_report
from ..results import run_folder as stored
from ..results.fit_folder import RECORD

type Format = Literal["html", "pdf", "docx", "parts"]


def report(results: str | PathLike[str] | stored.Results, format: Format = "html") -> Path:
    """Write the appendix of a finished run beside its results, and return its path.

    Given the folder of a fit to real data, or its `fit.json`, write that fit's report instead. `parts` is a
    folder with each table as CSV and LaTeX, and each figure as SVG.
    """
    folder = results.folder if isinstance(results, stored.Results) else Path(results)
    if folder.name == RECORD:
        return write_fit_report(folder.parent, format)
    if (folder / RECORD).exists() and not (folder / "manifest.json").exists():
        return write_fit_report(folder, format)
    return write_appendix(Results(folder), format)  # opened afresh, so that its files are checked now
