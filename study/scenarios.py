"""The grid of scenarios that a study states."""

import itertools
import math
import re
from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from . import limits
from .errors import InputError, Mistakes, mistake
from .language.evaluate import evaluate
from .language.expression import Call, Name, Node, Text, is_name, names, parse
from .language.functions import FUNCTIONS, Array
from .language.shapes import Scope
from .schema import Study

type Level = float | str | tuple[float, ...]

LONGEST_TEXT = 200  # characters in a text value, which becomes part of its scenario's label

# summary.csv has a column for each scenario value, beside these.
TAKEN = ("scenario", "analysis", "estimator", "quantity", "measure", "subset", "value", "mcse", "low", "high",
         "exact", "used", "attempted", "note", "z", "paired", "row")  # fmt: skip


@dataclass(frozen=True)
class Scenario:
    """One combination of scenario values, and the label under which it is reported."""

    label: str
    values: dict[str, Level]

    @property
    def identity(self) -> str:
        """The values in a canonical spelling: what random streams and stored rows are keyed by."""
        return repr(sorted(self.values.items()))

    def arrays(self) -> dict[str, Array]:
        return Scope.of_scenario(self.values).constants


def spell(level: Level) -> str:
    """Return a scenario value as people write it."""
    if isinstance(level, str):
        return level
    return f"[{', '.join(map(spell, level))}]" if isinstance(level, tuple) else f"{level:.12g}"


def scenarios(study: Study) -> list[Scenario]:
    """Return every scenario, in the order written. One that two grids share appears once."""
    problems = Mistakes()
    by_identity: dict[str, Scenario] = {}
    titles: dict[str, str] = {}
    first_levels: dict[str, Level] = {}
    count = 0
    for where, grid in study.grids.items():
        levels = {}
        for name in (name for name in grid if name != "name"):
            with problems.at(*where, name):
                levels[name] = _levels(name, grid[name], {*grid, *study.parameters})
                _check_one_type(name, [*levels[name], first_levels.setdefault(name, levels[name][0])])
        count += math.prod(map(len, levels.values()))
        if count > limits.SCENARIOS:
            cause = f"there are more than {limits.SCENARIOS:,} scenarios"
            raise mistake(cause, "that is the limit; list fewer levels, or split the study", where)
        title = grid.get("name")
        if isinstance(title, list | dict):
            problems.add("`name` is one text", "write a list of grids to name each", *where, "name")
        for scenario in () if problems else _expand(title, levels):
            by_identity.setdefault(scenario.identity, scenario)
            if title is not None and (first := titles.setdefault(scenario.identity, str(title))) != str(
                title
            ):
                problems.add(f"`{title}` has the same values as `{first}`", "change one", *where)
                break
    if len({scenario.label for scenario in by_identity.values()}) < len(by_identity):
        problems.add("two scenarios have the same name", "give each its own", "scenarios")
    if problems:
        raise InputError(*problems)
    return list(by_identity.values())


def _expand(title: Any, levels: dict[str, list[Level]]) -> Iterator[Scenario]:
    """Yield the full factorial of one grid's levels."""
    shown = [name for name in levels if title is None or len(levels[name]) > 1]
    for combination in itertools.product(*levels.values()):
        values = dict(zip(levels, combination, strict=True))
        parts = ["" if title is None else str(title), ", ".join(f"{x}={spell(values[x])}" for x in shown)]
        yield Scenario(": ".join(filter(None, parts)) or "base", values)


def _levels(name: str, given: Any, named: Set[str]) -> list[Level]:
    """Return the levels of one scenario value, each a number, a vector or text."""
    if name in TAKEN or not is_name(name):
        hint = (
            "it is a column of the results; choose another" if name in TAKEN else "use letters, digits and _"
        )
        raise mistake(f"`{name}` cannot name a scenario value", hint)
    levels = [_level(level, named - {name}) for level in (given if isinstance(given, list) else [given])]
    if not levels or () in levels:
        raise mistake("the list is empty", "give at least one value")
    if any(isinstance(level, tuple) and len(level) > limits.VECTOR_LENGTH for level in levels):
        raise mistake("the vector is too long", f"the limit is {limits.VECTOR_LENGTH:,} values")
    if name == "n" and not all(
        isinstance(n, float) and n % 1 == 0 and 0 < n <= limits.PARTICIPANTS for n in levels
    ):
        raise mistake(f"`n` is {str(given)[:60]}", f"it is a whole number from 1 to {limits.PARTICIPANTS:,}")
    return levels


def _level(given: Any, named: Set[str]) -> Level:
    if isinstance(given, list):
        return tuple(map(_number, given))
    if not isinstance(given, str) or _is_meant_as_a_number(given, named):
        return _number(given)
    if len(given) > LONGEST_TEXT or not given.isprintable():
        raise mistake(
            f"`{given[:60]}` cannot be a scenario value", f"write one line of up to {LONGEST_TEXT} characters"
        )
    return given


def _is_meant_as_a_number(given: str, named: Set[str]) -> bool:
    """Whether text is a number or arithmetic, however faulty, such as 0,5 or 20% or log(0,7) or 2*tau.

    `named` holds the study's other values. One of them alone may be a word, but arithmetic on them is not.
    """
    if not re.search(r"[^\W\d_]|:", given):
        return True
    if any(function in FUNCTIONS for function in re.findall(r"(\w+)\(", given)):
        return True
    try:
        node = parse(given)
    except InputError:
        return False
    return not isinstance(node, Name | Text) and names(node) <= named and not _calls_unknown(node)


def _calls_unknown(node: Node) -> bool:
    """Whether a tree is a label such as t(3) or AR(1)."""
    return isinstance(node, Call) and not node.contents.functions <= FUNCTIONS.keys()


def _check_one_type(name: str, levels: list[Level]) -> None:
    """Refuse text among numbers, which is more often a mistyped number than a choice."""
    words = [level for level in levels if isinstance(level, str)]
    if words and len(words) < len(levels):
        hint = f"`{name}` has numbers elsewhere; make all its values numbers, or all of them text"
        raise mistake(f"`{words[0][:60]}` is not a number", hint)


def _number(given: Any) -> float:
    """Read a number, or arithmetic on numbers such as log(0.7)."""
    value = math.nan
    with suppress(InputError, OverflowError):
        if isinstance(given, int | float):
            value = float(given)
        elif isinstance(given, str):
            node = parse(given)
            if Scope().axes(node).size is None and Scope().is_constant(node):
                value = float(evaluate(node, {}, clean=True).item())
    if value < 0 and re.fullmatch(r"[\d.]+ ?- ?[\d.]+", str(given)):
        raise mistake(f"`{given}` could be a range or a difference", "list the levels, as in [0, 0.5, 1]")
    if not math.isfinite(value):
        shown = "an empty value" if given is None else f"`{str(given)[:60]}`"
        hint = "write one number as 0.5 or 1000, and several as [0.5, 1]; a choice may be a word"
        raise mistake(f"{shown} is not a number", hint)
    return value + 0.0  # -0.0 and 0.0 are one scenario
