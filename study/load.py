"""From a path or a dict to a `Study`, collecting every mistake in its keys and types on the way."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import numpy as np
from pydantic import BaseModel, ValidationError

from . import limits
from .errors import InputError, Problem, Where, mistake, nearest, suggest
from .habits import formula_hint, key_hint
from .language.shapes import BROKEN
from .lint import empty_keys, slips
from .nonbinding import with_nonbinding_analyses
from .schema import Convergence, Look, Sampler, Stop, Study
from .source import Source, read_source

type StudyLike = str | PathLike[str] | Mapping[str, Any] | Study

# No other check depends on these, so one that is wrong can be left at its default while the rest is checked.
_SETTINGS = {"title", "seed", "replicates", "random_numbers", "level", "preflight", "units", "estimator",
             "engine", "audit", "time_limit", *Sampler.model_fields, *Convergence.model_fields}  # fmt: skip
_TYPES = {
    "dict_type": "`name: value` lines, indented under this key",
    "model_type": "`name: value` lines, indented under this key",
    "list_type": "a list, as [a, b]",
    "tuple_type": "a list, as [a, b]",
    "string_type": "text",
    "int_parsing": "a whole number, with no thousands separator",
    "float_parsing": "a number, with a decimal point",
}


def load(study: StudyLike) -> Study:
    """Return a study whose keys, types and expressions are well formed."""
    loaded, problems = load_leniently(study)
    if problems:
        raise loaded.source.error(problems)
    return loaded


def load_leniently(study: StudyLike) -> tuple[Study, list[Problem]]:
    """Return as much of a study as is well formed, for further checks, and the mistakes so far."""
    if isinstance(study, Study):
        return study, []
    data, source, problems = (study, Source(), []) if isinstance(study, Mapping) else read_source(Path(study))
    if not isinstance(data, Mapping):
        raise source.error(
            [Problem("this is not a study", "`calibrant init` copies an example to start from")]
        )
    if source.path:
        problems += empty_keys(data, {problem.where for problem in problems})
    data = {key: value for key, value in _plain(data).items() if value is not None}
    while True:
        try:
            loaded = Study.model_validate(data)
        except ValidationError as error:
            errors = _most_specific(error, data)
            known = {problem.where for problem in problems}
            problems += [_problem(detail, where) for where, detail in errors.items() if where not in known]
            mended = [_mend(data, source, where, detail) for where, detail in reversed(errors.items())]
            if not any(mended):
                raise source.error(problems) from None
        else:
            loaded._source = source
            return with_nonbinding_analyses(loaded), problems + slips(loaded)


def _plain(value: Any, depth: int = 0) -> Any:
    """Convert a study given in Python to plain dicts, lists, numbers and text."""
    if depth > limits.STUDY_DEPTH or (isinstance(value, range) and value[limits.STUDY_VALUES :]):
        hint = f"the limits are {limits.STUDY_VALUES:,} values and {limits.STUDY_DEPTH} levels"
        raise mistake("the study is too large or too deep", hint)
    if isinstance(value, Mapping):
        return {str(key): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, PathLike):
        return str(value)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _most_specific(error: ValidationError, data: Any) -> dict[Where, Any]:
    """Return the errors by their place in the data. Of a union's alternatives, the deepest is kept."""
    by_place: dict[Where, Any] = {}
    for detail in error.errors():
        where: Where = ()
        value = data
        for part in detail["loc"]:
            if (isinstance(value, dict) and part in value) or (isinstance(value, list) and type(part) is int):
                with suppress(IndexError):
                    value, where = value[part], (*where, part)  # type: ignore[index]
        by_place.setdefault((*where, detail["loc"][-1]) if detail["type"] == "missing" else where, detail)
    parents = {where[:length] for where in by_place for length in range(len(where))}
    return {where: detail for where, detail in by_place.items() if where not in parents}


def _problem(error: Any, where: Where) -> Problem:
    """Turn one of Pydantic's errors into a cause and a hint."""
    if isinstance(cause := error.get("ctx", {}).get("error"), InputError):
        return replace(cause.problems[0], where=where)
    if error["type"] == "extra_forbidden":
        key, valid = str(where[-1]), _keys_at(where[:-1])
        habit = key_hint(key, error["input"]) if where[0] == "analyses" and "model" in valid else None
        return Problem(f"unknown key `{key}`", habit or suggest(key, valid), where)
    if where[0] == "analyses" and isinstance(error["input"], str) and (hint := formula_hint(error["input"])):
        return Problem(f"`{error['input'][:60]}` is not valid here", hint, where)
    if error["type"] == "missing":
        return Problem(f"`{where[-1]}` is missing", f"add `{where[-1]}:` here", where)
    needed = f"write {_TYPES[error['type']]}" if error["type"] in _TYPES else error["msg"]
    given = "an empty value" if error["input"] is None else f"`{str(error['input'])[:60]}`"
    hint = needed.replace("Input should", "it should")
    python_hint = "write a dict" if error["type"] in ("dict_type", "model_type") else ""
    return Problem(f"{given} is not valid here", hint, where, python_hint=python_hint)


def _keys_at(where: Where) -> list[str]:
    """Return the keys that are valid at a place in the study."""

    def section(annotation: Any) -> type[BaseModel] | None:
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            return annotation
        return next(filter(None, map(section, get_args(annotation))), None)

    model: type[BaseModel] = Study
    for part in where:
        if part in model.model_fields:
            model = section(model.model_fields[str(part)].annotation) or model
        elif model is Look and isinstance(part, str):
            model = Stop
    return [field.alias or name for name, field in model.model_fields.items()]


def _mend(data: Any, source: Source, where: Where, error: Any) -> bool:
    """Correct or remove a bad entry in place. False if that would only raise false alarms elsewhere."""
    *path, key = where
    parent = data
    for part in path:
        parent = parent[part]
    is_expression = error["type"] == "value_error" and error["loc"][-1] != "[key]"
    if error["type"] == "missing":
        return False
    if is_expression and parent[key] != f"`{BROKEN}`":
        parent[key] = f"`{BROKEN}`"
    elif error["type"] == "extra_forbidden":
        meant = nearest(str(key), _keys_at(tuple(path)))
        if not meant and (path or isinstance(parent[key], dict)):
            return False  # it may be a key that is needed, under another name
        value = parent.pop(key)
        if meant and meant not in parent:
            parent[meant] = value
            inside = [at for at in source.lines if at[: len(where)] == where]
            source.lines.update({(*path, meant, *at[len(where) :]): source.lines[at] for at in inside})
    elif isinstance(parent, dict) and key in _SETTINGS and error["loc"][-1] != "[key]":
        del parent[key]
    else:
        return False
    return True
