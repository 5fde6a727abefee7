"""Writing the appendix of a finished run."""

from pathlib import Path

from ..results.ownership import replacing
from ..results.run_folder import Results
from ..study.errors import mistake, suggest
from .appendix import build
from .formats.html import as_html

FORMATS = ("html", "pdf", "docx", "parts")


def write_appendix(results: Results, format: str = "html", *, repair: bool = False) -> Path:
    """Write `appendix.html`, `.pdf` or `.docx`, or the folder `appendix-parts`, beside the results.

    An appendix that the user has edited is refused, or with `repair` is set aside.
    """
    if format not in FORMATS:
        raise mistake(f"`{format}` is not a format of the appendix", suggest(format, FORMATS))
    document = build(results)
    name = "appendix-parts" if format == "parts" else f"appendix.{format}"
    with replacing(results.folder, "manifest.json", [name], repair=repair) as staging:
        if format == "html":
            (staging / name).write_bytes(as_html(document))
        elif format == "pdf":
            from .formats.pdf import as_pdf

            (staging / name).write_bytes(as_pdf(document))
        elif format == "docx":
            from .formats.docx import as_docx

            (staging / name).write_bytes(as_docx(document))
        else:
            from .formats.parts import write_parts

            write_parts(document, staging / name)
    return results.folder / name
