"""`calibrant report`: the appendix, from stored results."""

from os import PathLike
from pathlib import Path
from typing import Literal

from calibrant.diagnostics.results import Results
from calibrant.reports.render import write_appendix

type Format = Literal["html", "pdf", "docx", "parts"]


def report(results: str | PathLike[str] | Results, format: Format = "html") -> Path:
    """Write the appendix of a finished run beside its results, and return its path.

    `parts` is a folder with each table as CSV and LaTeX, and each figure as SVG.
    """
    return write_appendix(results if isinstance(results, Results) else Results(results), format)
