"""The document that every format is rendered from. A `str` in it is always plain text, never markup."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .numbers import plain, to_mcse, with_mcse

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Math:
    latex: str


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Strong:
    text: str


@dataclass(frozen=True)
class Ref:
    """The number of the table or figure with this key, as in "Table 3"."""

    key: str


@dataclass(frozen=True)
class Value:
    """A number and its printed form. A CSV file gets `number` and `mcse` in full, in two columns."""

    text: str
    number: float
    mcse: float | None = None


type Span = str | Math | Code | Strong | Ref | Value
type Rich = Span | Sequence[Rich]
type Columns = dict[str | Math | tuple[str], Rich]  # one row of a table, by heading


def simulated(value: float, mcse: float, mark: str = "") -> Value:
    """Print a simulated figure with its Monte Carlo error, followed by any `mark`."""
    return Value(with_mcse(value, mcse) + mark, value, mcse)


def known(value: float, like: float = math.nan) -> Value:
    """Print a number without Monte Carlo error, to the digits of a figure whose MCSE is `like`."""
    return Value(to_mcse(value, like) if like > 0 else plain(value), value)


def whole(number: float) -> Value:
    """Print a count, which is blank if NaN."""
    return Value(plain(number) if math.isnan(number) else f"{number:,.0f}", number)


def spans(rich: Rich) -> Iterator[Span]:
    """Yield the pieces of nested rich text, in order."""
    if isinstance(rich, str | Math | Code | Strong | Ref | Value):
        yield rich
    else:
        for part in rich:
            yield from spans(part)


def listed(items: Iterable[Rich], last: str = " and ") -> Rich:
    """Join items as in a sentence: a, b and c."""
    items = list(items)
    joints = ["", *[", "] * (len(items) - 2), last]
    return list(zip(joints, items, strict=False))


def only_if(condition: object, words: str) -> str:
    """Return words that belong in a sentence only under a condition."""
    return words if condition else ""


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    content: Rich


@dataclass(frozen=True)
class Bullets:
    items: Sequence[Rich]


@dataclass(frozen=True)
class Equations:
    """Lines of mathematics, each with a remark beside it."""

    lines: Sequence[tuple[Math, Rich]]


@dataclass(frozen=True)
class Listing:
    text: str


@dataclass(frozen=True)
class Table:
    """A table. Other text refers to it by its `key`.

    If its caption states the columns that are constant, `in_full` is the table that still has them.
    """

    key: str
    caption: Rich
    header: Sequence[Rich]
    rows: Sequence[Sequence[Rich]]
    note: Rich = ""
    in_full: "Table | None" = None

    @cached_property
    def numeric(self) -> list[bool]:
        """Which columns hold numbers, and so are set flush right."""
        return [any(isinstance(cell, Value) for cell in column) for column in zip(*self.rows, strict=True)]


@dataclass(frozen=True)
class Chart:
    """A figure, which is drawn only when a format asks for it."""

    key: str
    caption: Rich
    draw: Callable[[], "Figure"]

    @property
    def name(self) -> str:
        """What users call it. Its key has a suffix, since a table may have the same name."""
        return self.key.removesuffix("-figure")


type Block = Heading | Paragraph | Bullets | Equations | Listing | Table | Chart


def table(key: str, caption: Rich, records: Iterable[Mapping[Any, Any]], note: Rich = "") -> list[Table]:
    """Make a table with a column for each key of `records` that is not blank throughout.

    The list that is returned is empty if there is nothing to show.
    """
    records = list(records)
    header = list(dict.fromkeys(name for record in records for name in record))
    header = [name for name in header if not all(_is_blank(record.get(name, "")) for record in records)]
    rows = [[record.get(name, "") for name in header] for record in records]
    return [Table(key, caption, header, rows, note)] if header else []


def _is_blank(cell: Rich) -> bool:
    return math.isnan(cell.number) if isinstance(cell, Value) else not cell


def section(title: str, blocks: Iterable[Block]) -> list[Block]:
    """Put blocks under a heading, or return nothing if there are none."""
    content = list(blocks)
    return [Heading(title), *content] if content else []


@dataclass(frozen=True)
class Part:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    parts: Sequence[Part]

    def every[B](self, kind: type[B]) -> list[B]:
        """Return the blocks of one type, in order."""
        return [block for part in self.parts for block in part.blocks if isinstance(block, kind)]

    @cached_property
    def labels(self) -> dict[str, str]:
        """The label of each table and figure by its key, such as "Table 1"."""
        tables = {block.key: f"Table {number}" for number, block in enumerate(self.every(Table), 1)}
        return tables | {block.key: f"Figure {number}" for number, block in enumerate(self.every(Chart), 1)}
