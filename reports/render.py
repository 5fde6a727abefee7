"""Writing the appendix of a finished run, and the report of a fit to real data."""

from pathlib import Path

from ..results.fit_folder import FIT_REPORT, RECORD, StoredFit
from ..results.ownership import replacing
from ..results.run_folder import Results
from ..study.errors import mistake, suggest
from .appendix import build
from .document import Document
from .fit.report import build_fit_report
from .formats.html import as_html

FORMATS = ("html", "pdf", "docx", "parts")


def write_appendix(results: Results, format: str = "html", *, repair: bool = False) -> Path:
    """Write `appendix.html`, `.pdf` or `.docx`, or the folder `appendix-parts`, beside the results.

    An appendix that the user has edited is refused, or with `repair` is set aside.
    """
    name = _file_name("appendix", format)
    return _write(build(results), format, results.folder / name, "manifest.json", repair)


def write_fit_report(folder: Path, format: str = "html", *, repair: bool = False) -> Path:
    """Write `fit-report.html`, or another format, beside what `calibrant fit` has stored."""
    name = _file_name(FIT_REPORT, format)
    return _write(build_fit_report(StoredFit(folder)), format, folder / name, RECORD, repair)


def _file_name(stem: str, format: str) -> str:
    if format not in FORMATS:
        raise mistake(f"`{format}` is not a format of the appendix", suggest(format, FORMATS))
    return f"{stem}-parts" if format == "parts" else f"{stem}.{format}"


def _write(document: Document, format: str, path: Path, record: str, repair: bool) -> Path:
    with replacing(path.parent, record, [path.name], repair=repair) as staging:
        if format == "html":
            (staging / path.name).write_bytes(as_html(document))
        elif format == "pdf":
            from .formats.pdf import as_pdf

            (staging / path.name).write_bytes(as_pdf(document))
        elif format == "docx":
            from .formats.docx import as_docx

            (staging / path.name).write_bytes(as_docx(document))
        else:
            from .formats.parts import write_parts

            write_parts(document, staging / path.name)
    return path
