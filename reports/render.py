"""Writing the appendix of a finished run."""

from pathlib import Path

from calibrant.diagnostics.results import Results
from calibrant.reports.appendix import build
from calibrant.reports.as_html import as_html
from calibrant.study.errors import InputError, Problem, mistake, suggest

FORMATS = ("html", "pdf", "docx", "parts")


def write_appendix(results: Results, format: str = "html") -> Path:
    """Write `appendix.html`, `.pdf` or `.docx`, or the folder `appendix-parts`, beside the results."""
    if format not in FORMATS:
        raise mistake(f"`{format}` is not a format of the appendix", suggest(format, FORMATS))
    document = build(results)
    path = results.folder / ("appendix-parts" if format == "parts" else f"appendix.{format}")
    try:
        if format == "html":
            path.write_bytes(as_html(document))
        elif format == "pdf":
            from calibrant.reports.as_pdf import as_pdf

            path.write_bytes(as_pdf(document))
        elif format == "docx":
            from calibrant.reports.as_docx import as_docx

            path.write_bytes(as_docx(document))
        else:
            from calibrant.reports.as_parts import write_parts

            write_parts(document, path)
    except OSError as error:
        hint = "close it if it is open in another program, and check the folder's permissions and free space"
        raise InputError(Problem(f"cannot be written: {error.strerror}", hint, file=str(path))) from None
    return path
