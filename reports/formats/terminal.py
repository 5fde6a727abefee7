"""Tables as plain text, for a terminal."""

from collections.abc import Mapping
from io import StringIO

import rich.table
from rich.console import Console
from rich.text import Text

from ..document import Table
from ..numbers import for_terminal
from ..text import printable
from .layout import plain_text

NO_WRAPPING = 100_000  # characters in a line, so that each row keeps to one


def as_text(table: Table, labels: Mapping[str, str]) -> str:
    """Return a table under its caption, with its numbers set flush right."""
    header, *rows = (
        [Text(printable(plain_text(entry, labels))) for entry in row] for row in [table.header, *table.rows]
    )
    grid = rich.table.Table(box=None, pad_edge=False)
    for heading, is_numeric in zip(header, table.numeric, strict=True):
        grid.add_column(heading, justify="right" if is_numeric else "left")
    for row in rows:
        grid.add_row(*row)
    stream = StringIO()
    Console(file=stream, width=NO_WRAPPING, color_system=None, force_jupyter=False).print(grid)
    lines = [printable(plain_text(table.caption, labels)), *stream.getvalue().splitlines()]
    return for_terminal("\n".join(line.rstrip() for line in lines))
