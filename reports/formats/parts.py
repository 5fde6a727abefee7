"""Each table as CSV and LaTeX, and each figure as SVG, for use in another document."""

import math
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from ...results.run_folder import write_csv
from ...study.language.latex import ESCAPES, GREEK, symbol
from ..document import Chart, Document, Math, Rich, Table, Value, spans
from ..formula import letters
from ..text import printable
from .layout import PADDING, fit, plain_text
from .pictures import svg

# What pdfLaTeX cannot read, among the characters that the appendix itself uses.
_SIGNS = {"−": "$-$", "∞": r"$\infty$", "≤": r"$\le$", "≥": r"$\ge$", "†": r"\dag{}", "[": "{[}", "\n": " "}
_LETTERS = {letters(name): f"${symbol(name)}$" for name in GREEK}
_TO_LATEX = str.maketrans(ESCAPES | _SIGNS | _LETTERS | {"*": "{*}"})


def write_parts(document: Document, folder: Path) -> None:
    """Make `folder`, and fill it."""
    folder.mkdir()
    for number, table in enumerate(document.every(Table), 1):
        stem = f"table-{number:02d}-{table.key}"
        write_csv(as_frame(table, document.labels), folder / f"{stem}.csv")
        (folder / f"{stem}.tex").write_text(_latex_table(table, document.labels), "utf-8")
    for number, chart in enumerate(document.every(Chart), 1):
        (folder / f"figure-{number:02d}-{chart.name}.svg").write_text(svg(chart), "utf-8")


def as_frame(table: Table, labels: Mapping[str, str]) -> pd.DataFrame:
    """A table with all its columns and digits, and each Monte Carlo error in a column of its own."""
    table = table.in_full or table
    names, columns = [], []
    for heading, *cells in zip(table.header, *table.rows, strict=True):
        names.append(name := plain_text(heading, labels))
        columns.append([_datum(cell, labels) for cell in cells])
        errors = [cell.mcse if isinstance(cell, Value) else None for cell in cells]
        if any(error is not None for error in errors):
            names.append(f"{name} MCSE")
            columns.append([math.nan if error is None else error for error in errors])
    return pd.DataFrame(list(zip(*columns, strict=True)), columns=names)


def _datum(cell: Rich, labels: Mapping[str, str]) -> float | str:
    if isinstance(cell, Value):
        return cell.number
    return cell.latex if isinstance(cell, Math) else plain_text(cell, labels)


def _latex_table(table: Table, labels: Mapping[str, str]) -> str:
    def written(rich: Rich) -> str:
        return "".join(
            f"${span.latex}$" if isinstance(span, Math) else plain_text(span, labels).translate(_TO_LATEX)
            for span in spans(rich)
        )

    fitted = fit(table, labels)
    columns = "".join(
        rf">{{\ragged{'left' if numeric else 'right'}\arraybackslash}}p{{{int(width - PADDING)}pt}}"
        for numeric, width in zip(table.numeric, fitted.widths, strict=True)
    )
    header, *rows = (" & ".join(map(written, row)) + r" \\" for row in [table.header, *table.rows])
    lines = [
        f"% Needs amsmath, array, booktabs and longtable, and {sum(fitted.widths):.0f}pt of width.",
        rf"{{\fontsize{{{fitted.font_size:.1f}}}{{10}}\selectfont\setlength{{\tabcolsep}}{{{PADDING / 2}pt}}",
        rf"\begin{{longtable}}{{{columns}}}",
        rf"\caption{{{written(table.caption)}}}\label{{tab:{table.key}}} \\",
        rf"\toprule {header} \midrule \endfirsthead",
        rf"\toprule {header} \midrule \endhead",
        *rows,
        r"\bottomrule",
        r"\end{longtable}",
        rf"\noindent {written(table.note)}\par}}",
    ]
    return printable("\n".join(lines) + "\n")
