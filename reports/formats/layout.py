"""What the formats share: plain text, and column widths that fit a page."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from ..document import Block, Heading, Math, Paragraph, Ref, Rich, Table, Value, spans
from ..formula import formula

PORTRAIT, LANDSCAPE = 482, 728  # points of text across A4, inside margins of 2 cm
PADDING = 8  # points between columns
LONG_WORD = 22  # a word longer than this may be broken
# In order of preference: the page, the type size, and whether an MCSE may drop below its figure.
_FITS = (
    *((PORTRAIT, size, False) for size in (8.5, 8.0, 7.5, 7.0)),
    *((PORTRAIT, size, True) for size in (8.0, 7.5, 7.0)),
    (LANDSCAPE, 8.0, False),
    (LANDSCAPE, 7.0, True),
)
_EM_PER_CHARACTER = 0.53


@dataclass(frozen=True)
class Fit:
    """A table on a page, in points."""

    widths: list[float]
    font_size: float
    landscape: bool


def printable(text: str) -> str:
    """`text` without the control characters that XML forbids."""
    return re.sub("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)


def plain_text(rich: Rich, labels: Mapping[str, str]) -> str:
    pieces = []
    for span in spans(rich):
        match span:
            case str():
                pieces.append(span)
            case Math(latex):
                pieces.append(formula(latex).letters)
            case Ref(key):
                pieces.append(labels[key])
            case _:
                pieces.append(span.text)
    return "".join(pieces)


def as_text(table: Table, labels: Mapping[str, str]) -> str:
    """A table for a terminal."""
    rows = [[plain_text(cell, labels) for cell in row] for row in [table.header, *table.rows]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if numeric else str.ljust for numeric in table.numeric]
    lines = [
        "  ".join(pad(x, width) for pad, x, width in zip(pads, row, widths, strict=True)) for row in rows
    ]
    return printable("\n".join([plain_text(table.caption, labels), *lines]))


def fit(table: Table, labels: Mapping[str, str]) -> Fit:
    """The first of `_FITS` that holds the table, with the spare width given to the columns that wrap."""
    needs = [_needs(column, labels) for column in zip(table.header, *table.rows, strict=True)]
    for page, size, stacked in _FITS:
        columns = [(narrowest if stacked else narrow, widest) for narrowest, narrow, widest in needs]
        least = [shortest * size * _EM_PER_CHARACTER + PADDING for shortest, _ in columns]
        if sum(least) <= page:
            break
    else:
        size, least = size * page / sum(least), [width * page / sum(least) for width in least]
    wanted = [(longest - shortest) * size * _EM_PER_CHARACTER for shortest, longest in columns]
    share = min(1, (page - sum(least)) / max(sum(wanted), 1))
    widths = [width + share * more for width, more in zip(least, wanted, strict=True)]
    spare = (page - sum(widths)) / len(widths)
    return Fit([width + spare for width in widths], size, page == LANDSCAPE)


def pages(blocks: Sequence[Block], labels: Mapping[str, str]) -> list[tuple[bool, list[Block]]]:
    """Runs of blocks, and whether each is set in landscape. A wide table takes its heading and lead along."""
    turned, wide = [], False
    for block in reversed(blocks):
        if not isinstance(block, Heading | Paragraph):
            wide = isinstance(block, Table) and fit(block, labels).landscape
        turned.append(wide)
    runs = groupby(zip(reversed(turned), blocks, strict=True), lambda pair: pair[0])
    return [(landscape, [block for _, block in run]) for landscape, run in runs]


def _needs(column: tuple[Rich, ...], labels: Mapping[str, str]) -> tuple[float, float, float]:
    """The characters that a column needs with its numbers wrapped and unwrapped, and the most it can use."""
    heading, *cells = [plain_text(cell, labels) for cell in column]
    bold = (1.1 * width_of(word) + 0.4 * sum(map(str.isupper, word)) for word in heading.split())
    least = unwrapped = most = min(max(bold, default=1), LONG_WORD)
    for cell, text in zip(column[1:], cells, strict=True):
        width = width_of(text) * (1.15 if isinstance(cell, Math) else 1)
        width -= 0.45 * sum(map(text.count, " .,()")) * isinstance(cell, Value)  # these are narrow
        longest_word = width if isinstance(cell, Math) else max(map(width_of, text.split()), default=0)
        least = max(least, min(max(longest_word, width / 4), LONG_WORD))
        unwrapped = max(unwrapped, least, width * isinstance(cell, Value))
        most = max(most, width)
    return least, unwrapped, max(unwrapped, most, width_of(heading) / 2)


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
