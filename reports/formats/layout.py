"""What the formats share: plain text, and column widths that fit a page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from ..document import Block, Heading, Math, Paragraph, Ref, Rich, Table, Value, spans
from ..formula import formula
from ..text import width_of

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


class _ColumnWidths(NamedTuple):
    """The characters that a column needs with each MCSE below its figure or beside it, and can use."""

    stacked: float
    unstacked: float
    widest: float


@dataclass(frozen=True)
class TableFit:
    """A table on a page, in points."""

    widths: list[float]
    font_size: float
    landscape: bool


def plain_text(rich: Rich, labels: Mapping[str, str]) -> str:
    """Return rich text without its formatting, and with each reference replaced by its label."""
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


def fit(table: Table, labels: Mapping[str, str]) -> TableFit:
    """Choose the first of `_FITS` that holds the table, and give spare width to the columns that wrap."""
    needs = [_needs(column, labels) for column in zip(table.header, *table.rows, strict=True)]
    for page, size, stacked in _FITS:
        columns = [(column.stacked if stacked else column.unstacked, column.widest) for column in needs]
        least = [shortest * size * _EM_PER_CHARACTER + PADDING for shortest, _ in columns]
        if sum(least) <= page:
            break
    else:
        size, least = size * page / sum(least), [width * page / sum(least) for width in least]
    wanted = [(longest - shortest) * size * _EM_PER_CHARACTER for shortest, longest in columns]
    share = min(1, (page - sum(least)) / max(sum(wanted), 1))
    widths = [width + share * more for width, more in zip(least, wanted, strict=True)]
    spare = (page - sum(widths)) / len(widths)
    return TableFit([width + spare for width in widths], size, page == LANDSCAPE)


def pages(blocks: Sequence[Block], labels: Mapping[str, str]) -> list[tuple[bool, list[Block]]]:
    """Runs of blocks, and whether each is set in landscape. A wide table takes its heading and lead along."""
    turned, wide = [], False
    for block in reversed(blocks):
        if not isinstance(block, Heading | Paragraph):
            wide = isinstance(block, Table) and fit(block, labels).landscape
        turned.append(wide)
    runs = groupby(zip(reversed(turned), blocks, strict=True), lambda pair: pair[0])
    return [(landscape, [block for _, block in run]) for landscape, run in runs]


def _needs(column: tuple[Rich, ...], labels: Mapping[str, str]) -> _ColumnWidths:
    """Measure a column, whose first entry is its heading."""
    heading, *texts = [plain_text(entry, labels) for entry in column]
    # A heading is bold, and so a tenth wider; its capitals are wider still.
    heading_words = (1.1 * width_of(word) + 0.4 * sum(map(str.isupper, word)) for word in heading.split())
    stacked = unstacked = widest = min(max(heading_words, default=1), LONG_WORD)
    for entry, text in zip(column[1:], texts, strict=True):
        width: float = width_of(text)
        longest_word: float = max(map(width_of, text.split()), default=0)
        if isinstance(entry, Math):  # it is spaced more widely than text, and cannot wrap
            width = longest_word = 1.15 * width
        elif isinstance(entry, Value):  # its punctuation is narrow
            width -= 0.45 * sum(map(text.count, " .,()"))
            unstacked = max(unstacked, width)
        stacked = max(stacked, min(max(longest_word, width / 4), LONG_WORD))
        unstacked = max(unstacked, stacked)
        widest = max(widest, width)
    return _ColumnWidths(stacked, unstacked, max(unstacked, widest, width_of(heading) / 2))
