"""`calibrant report`: the appendix, from stored results."""

from os import PathLike
from pathlib import Path
from typing import Literal

from ..reports.notebook import Results
from ..reports.render import write_appendix
from ..results import run_folder as stored

type Format = Literal["html", "pdf", "docx", "parts"]


def report(results: str | PathLike[str] | stored.Results, format: Format = "html") -> Path:
    """Write the appendix of a finished run beside its results, and return its path.

    `parts` is a folder with each table as CSV and LaTeX, and each figure as SVG.
    """
    folder = results.folder if isinstance(results, stored.Results) else results
    return write_appendix(Results(folder), format)  # opened afresh, so that its files are checked now
