"""A table as a data file saved it, before its cells are given a meaning."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self
from unicodedata import normalize

import pandas as pd

from .. import limits
from ..errors import mistake

type ValueLabels = Mapping[float | str, str]  # the label that Stata or SPSS shows for each code
type BlankCodes = Sequence[float | str]

UNCALCULATED = "a formula without a value"  # stands in a cell that no spreadsheet has calculated


@dataclass(frozen=True)
class Sheet:
    """Cells as they were saved. They are indexed by line, or by row in a format without lines.

    A program stores a date as a number, and a code for a blank may be typed in either form. So `other_forms`
    has the numbers of a column that is read as dates, and the dates of one that is read as numbers.
    """

    names: list[str]
    cells: pd.DataFrame
    header_line: int | None = None
    delimiter: str = ""
    value_labels: Mapping[str, ValueLabels] = field(default_factory=dict)
    other_forms: Mapping[str, pd.Series] = field(default_factory=dict)

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, value_labels: Mapping[str, ValueLabels] | None = None) -> Self:
        if any(name is not None and name not in frame for name in frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)
        check_size(*frame.shape)
        names = [str(name) for name in frame.columns]
        return cls(names, frame.set_axis(range(1, len(frame) + 1)), value_labels=value_labels or {})

    @property
    def has_types(self) -> bool:
        """Whether the format itself says which columns are text. One with a header line does not."""
        return self.header_line is None


@dataclass(frozen=True)
class Uses:
    """What the caller does with a table's columns, which settles how their cells are read."""

    needed: Collection[str]  # these locate the header, and alone raise errors about their content
    factors: Collection[str] = ()  # categories, whose codes must stay distinct
    labels: Collection[str] = ()  # factors that are only shown, so that yes, no and `n/a` stay words
    by_label: Collection[str] = ()  # read as their value labels, not their codes
    infinite: bool = False  # whether a number may be infinite
    dates: Collection[str] = ()  # read as days if they hold dates, and otherwise as usual
    blank: BlankCodes | Mapping[str, BlankCodes] = ()  # the codes for a blank: in every column, or by column

    def blank_codes(self, name: str) -> BlankCodes:
        return self.blank.get(name, ()) if isinstance(self.blank, Mapping) else self.blank


@lru_cache(4096)
def spelling(name: str) -> str:
    """Return a name or category without the differences that a reader would not notice."""
    return " ".join(normalize("NFKC", name).split()).casefold().removesuffix(".")


def count_needed(names: Iterable[str], needed: Collection[str]) -> int:
    """Count the needed columns that are among these names."""
    return len(set(map(spelling, names)) & set(map(spelling, needed)))


def check_size(rows: int, columns: int) -> None:
    if rows > limits.PARTICIPANTS or rows * columns > limits.DATA_CELLS:
        hint = f"the limits are {limits.PARTICIPANTS:,} rows and {limits.DATA_CELLS:,} cells"
        raise mistake("the table is too large", hint)


def choose_table(titles: list[str], needed_counts: list[int], kind: str) -> int:
    """Return the position of the one sheet or data set of a file that has the most needed columns."""
    best = [position for position, count in enumerate(needed_counts) if count == max(needed_counts)]
    if not best:
        raise mistake("the file is empty", "it needs a row of column names, and the data beneath")
    if len(best) > 1:
        listed = ", ".join(titles[position] for position in best)
        raise mistake(f"several {kind}s could hold the data: {listed}", f"save the one {kind} by itself")
    return best[0]
