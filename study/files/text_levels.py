"""Comparisons such as `group == "RHC"`, checked against the categories that a file's column holds."""

import re
from collections.abc import Iterator, Set
from difflib import get_close_matches

import pandas as pd

from ..errors import mistake, nearest
from .cell_values import BLANK_NUMBER
from .codes import TRUTHS
from .sheet import spelling

_TRUTH_WORDS = TRUTHS | {"y": 1.0, "n": 0.0, "t": 1.0, "f": 0.0}
_LEVELS_SHOWN = 8
_RARE = 0.01  # the share of the rows that a slip in typing may reach
_LIKENESS = 0.65  # as difflib measures it: two letters of three that change places give 0.67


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
    yield from _stray_levels(name, column.value_counts(), texts)


def _stray_levels(name: str, counts: pd.Series, texts: Set[str]) -> Iterator[str]:
    """Warn of a category that the study does not name, and that looks like a blank or a slip in typing."""
    for level, count in counts.items():
        if not isinstance(level, str) or level in texts:
            continue
        counted = f'"{level}" counts as a category of its own in {count:,} of the rows of `{name}`'
        is_rare = len(counts) > 2 and count <= max(1, _RARE * counts.sum())
        if re.fullmatch(BLANK_NUMBER, level):
            yield f"{counted}; if it means a blank, list it under `blank:`"
        elif is_rare and (meant := _resembled(level, texts)):
            yield f'{counted}; if it means "{meant}", correct it'


def _resembled(level: str, texts: Set[str]) -> str | None:
    """Return a text that a category holds or nearly spells. A digit or a sign that differs is no slip."""

    def figures(word: str) -> list[str]:
        return re.findall(r"\d+|[-+]$|^[<>]", word)

    alike = [text for text in sorted(texts) if len(text) > 2 and figures(text) == figures(level)]
    within = [text for text in sorted(texts) if len(text) > 2 and text in level and text not in level.split()]
    return next(iter(within + get_close_matches(level, alike, 1, _LIKENESS)), None)


def _are_alike(first: str, second: str) -> bool:
    """Whether two texts differ only in case and spaces, or are two words for yes or two for no."""
    first, second = spelling(first), spelling(second)
    if first in _TRUTH_WORDS and second in _TRUTH_WORDS:
        return _TRUTH_WORDS[first] == _TRUTH_WORDS[second]
    return first == second


def _listed(levels: list[str]) -> str:
    shown = ", ".join(f'"{level}"' for level in levels[:_LEVELS_SHOWN])
    return shown + (", ..." if len(levels) > _LEVELS_SHOWN else "") if levels else "only blanks"
