"""Comparisons such as `group == "RHC"`, checked against the categories that a file's column holds."""

import re
from collections.abc import Iterator, Set

import pandas as pd

from ..errors import mistake, nearest
from .cell_values import BLANK_NUMBER
from .codes import TRUTHS
from .sheet import spelling

_TRUTH_WORDS = TRUTHS | {"y": 1.0, "n": 0.0, "t": 1.0, "f": 0.0}
_LEVELS_SHOWN = 8


def check_texts(column: pd.Series, texts: Set[str], must_occur: bool) -> Iterator[str]:
    """Refuse a text that the column spells another way, and yield a warning for what else could mislead.

    A text that no row holds makes its comparison the same for everyone. It is refused if it `must_occur`.
    """
    name, levels = str(column.name), sorted(column.dropna().unique())
    if levels and column.dtype.kind == "f":
        cause = f'`{name}` is compared with "{min(texts)}", but holds numbers such as {levels[0]:g}'
        raise mistake(cause, f"compare it with a number, as in {name} == {levels[-1]:g}")
    for absent in sorted(texts - set(levels)):
        for level in levels:
            if _are_alike(absent, level) and level not in texts:
                cause = f'`{name}` is compared with "{absent}", but the data spell it "{level}"'
                raise mistake(cause, "use the spelling and the letter case of the data")
        cause = f'no row of `{name}` holds "{absent}"; it holds {_listed(levels)}'
        if must_occur:
            likely = nearest(absent, set(levels) - texts)
            hint = "use one of those; if nobody is meant to have it, remove the comparison"
            raise mistake(cause, f'did you mean "{likely}"?' if likely else hint)
        yield cause
    for level in levels:
        if level not in texts and re.fullmatch(BLANK_NUMBER, level):
            yield (
                f'"{level}" counts as a category in {(column == level).sum():,} of the rows of `{name}`; '
                "if it means a blank, list it under `blank:`"
            )


def _are_alike(first: str, second: str) -> bool:
    """Whether two texts differ only in case and spaces, or are two words for yes or two for no."""
    first, second = spelling(first), spelling(second)
    if first in _TRUTH_WORDS and second in _TRUTH_WORDS:
        return _TRUTH_WORDS[first] == _TRUTH_WORDS[second]
    return first == second


def _listed(levels: list[str]) -> str:
    shown = ", ".join(f'"{level}"' for level in levels[:_LEVELS_SHOWN])
    return shown + (", ..." if len(levels) > _LEVELS_SHOWN else "") if levels else "only blanks"
