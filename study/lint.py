"""Slips that leave a study well formed, but not the one that was meant."""

import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel

from .errors import Problem, Where
from .language.expression import Call, Name, Number, names
from .schema import Analysis, Look, Study

_MAY_BE_EMPTY = ("title", "text", "parameters", "missing", "looks", "decisions", "require", "combine",
                 "subsets", "scenarios", "generate", "estimands", "analyses")  # fmt: skip


def empty_keys(data: Any, reported: Collection[Where], where: Where = ()) -> Iterator[Problem]:
    """Yield the keys that have no value. An empty `rows:` or `sampler:` would pass for an absent one."""
    if isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from empty_keys(value, reported, (*where, key))
    elif data is None and where not in reported:
        is_section = len(where) == 1 and where[0] in _MAY_BE_EMPTY
        if not is_section and where[:-1] not in [("estimands",), ("scenarios",)]:
            hint = "write its value after the colon or indented beneath it, or remove the line"
            defaults = "; `sampler: {}` is NUTS with the defaults" if where[-1] == "sampler" else ""
            yield Problem("the value is empty", hint + defaults, where)


def slips(study: Study) -> list[Problem]:
    """Return the likely slips in a study that is well formed."""
    return [*_indented_too_far(study), *_misspelt_stopping_rules(study)]


def _indented_too_far(study: Study) -> Iterator[Problem]:
    """Yield keys at the wrong depth, such as a `rows:` under `model:`, which would be a derived line."""
    settings = ("seed", "replicates", "level") if study.generate == study.lines else ()  # code may read any
    sections: list[tuple[Where, Collection[Any], Collection[str]]] = [
        *((where, grid, settings) for where, grid in study.grids.items()),
        (("parameters",), study.parameters, settings),
        (("generate",), [name for name, line in study.lines.items() if isinstance(line, Number)], settings),
        (("estimands",), study.estimands, ("truth", "definition", "units")),
        *(
            (("analyses", name, "model"), spec.model or (), Analysis.model_fields)
            for name, spec in study.analyses.items()
        ),
    ]
    suspects = [(*where, name) for where, lines, keys in sections for name in lines if name in keys]
    read = set(_names_read(study)) if suspects else set()
    for where in suspects:
        if where[-1] not in read:
            hint = "if it is meant as that key, correct its indentation; otherwise rename it"
            python_hint = "if it is meant as that key, move it to the dict that has it; otherwise rename it"
            cause = f"`{where[-1]}` is a key of the study file, but not at this depth"
            yield Problem(cause, hint, where, python_hint=python_hint)


def _names_read(value: Any) -> Iterator[str]:
    if isinstance(value, Call | Name):
        yield from names(value)
    elif isinstance(value, BaseModel | dict | list):
        for item in value if isinstance(value, list) else dict(value).values():
            yield from _names_read(item)


def _misspelt_stopping_rules(study: Study) -> Iterator[Problem]:
    """Yield near misses such as `sucess`, whose stops would be missing from a type I error."""
    seen = set(study.decisions).union(*(spec.decisions for spec in study.analyses.values()))
    looks: dict[Where, Look] = {("looks", position): look for position, look in enumerate(study.looks)}
    for analysis, spec in study.analyses.items():
        looks |= {
            ("analyses", analysis, "looks", position): look for position, look in enumerate(spec.looks or ())
        }
    for where, look in looks.items():
        others = {name.lower(): name for name in sorted(seen - look.rules.keys())}
        for name in [name for name in look.rules if name not in seen]:
            for match in get_close_matches(name.lower(), others, 1, 0.8):
                if match == name.lower() or _stem(match) != _stem(name.lower()):
                    cause = f"`{name}` would be counted apart from `{others[match]}`"
                    hint = "spell them alike if they are one rule, and less alike if they are two"
                    yield Problem(cause, hint, (*where, name))
        seen |= look.rules.keys()


def _stem(name: str) -> str:
    """Return a name without its suffix: success_a and success2 are distinct rules of one stem."""
    return re.sub(r"_[^_]*$|\d+$", "", name)
