"""Which lines of `columns:` give dates. A date is calculated with as its number of days since 1970."""

import re
from collections.abc import Mapping
from enum import Enum, auto

import numpy as np
import pandas as pd

from ..derived import ORDERINGS
from ..errors import mistake
from ..language.expression import (
    COMPARISONS,
    Call,
    Name,
    Node,
    Number,
    Text,
    is_call,
    names,
    parse,
    rewrite,
    text,
    walk,
)

BLANK = parse("0/0")  # how a line gives a blank on purpose
_EPOCH, _DAY = pd.Timestamp("1970-01-01"), pd.Timedelta(days=1)
_PICKING = ("minimum", "maximum", "where", "min", "max")  # their result is one of their arguments


class Kind(Enum):
    DATE = auto()
    DAYS = auto()  # the difference of two dates, in no other unit yet
    OTHER = auto()


def as_days(dates: pd.Series) -> pd.Series:
    return (dates - _EPOCH) / _DAY


def as_dates(days: pd.Series) -> pd.Series:
    return _EPOCH + pd.to_timedelta(np.floor(days), unit="D")


def possible_dates(line: Node) -> set[str]:
    """Return the names that a line reads as only numbers and dates can be read."""
    operations = (node for node in walk(line) if is_call(node, "+", "-", *ORDERINGS, *_PICKING))
    operands = (operand for operation in operations for operand in operation.args)
    return names(*(operand for operand in operands if isinstance(operand, Name)))


def with_day_numbers(line: Node, kinds: Mapping[str, Kind]) -> Node:
    """Return the line with the text in a comparison such as `entered < "2024-03-04"` as a number of days."""

    def day_number(written: str) -> Number:
        day = pd.to_datetime(written, format="%Y-%m-%d", errors="coerce")
        if pd.isna(day) or not re.fullmatch(r"[\d-]+", written):
            raise mistake(f'"{written}" is not a date', 'write it with the year first, as in "2024-03-04"')
        return Number((day - _EPOCH) / _DAY)

    def change(node: Node) -> Node | None:
        if not is_call(node, *COMPARISONS) or not any(isinstance(side, Text) for side in node.args):
            return None
        if Kind.DATE in [kind_of(side, kinds) for side in node.args]:
            sides = (day_number(side.value) if isinstance(side, Text) else side for side in node.args)
            return Call(node.function, tuple(sides))
        if node.function in ORDERINGS:
            raise mistake(f"`{text(node)}` orders text, and only dates can be", "compare text with == or !=")
        return None

    return rewrite(line, change)


def kind_of(node: Node, kinds: Mapping[str, Kind]) -> Kind:
    """Return what an expression gives, and refuse one that treats a date as a plain number."""
    if not isinstance(node, Call):
        return kinds.get(node.id, Kind.OTHER) if isinstance(node, Name) else Kind.OTHER
    given = [kind_of(argument, kinds) for argument in node.args]
    if Kind.DATE not in given:
        keeps_days = Kind.DAYS in given and node.function in ("+", "-", "abs", "list", "index", *_PICKING)
        return Kind.DAYS if keeps_days else Kind.OTHER

    # A blank suits any kind, and a text beside a date is one.
    is_date = [
        kind is Kind.DATE
        for kind, argument in zip(given, node.args, strict=True)
        if argument != BLANK and not isinstance(argument, Text)
    ]
    match node.function, is_date:
        case "-", [True, True]:
            return Kind.DAYS
        case ("+" | "-", [True, False]) | ("+", [False, True]):
            return Kind.DATE
        case "where", [False, *branches] if all(branches):
            return Kind.DATE
        case (("minimum" | "maximum" | "min" | "max"), _) if all(is_date):
            return Kind.DATE
        case function, _ if function in (*COMPARISONS, "missing") and all(is_date):
            return Kind.OTHER
    hint = "subtract two dates to get days, add days to a date, or compare it with another date"
    raise mistake(f"`{text(node)}` treats a date as a number", hint)
