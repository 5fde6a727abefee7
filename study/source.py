"""A study's YAML text as plain data, with the line of every key."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.error import YAMLError

from calibrant.study import limits
from calibrant.study.errors import InputError, Problem, Where


@dataclass(frozen=True)
class Source:
    """Where a study came from. A study given as a dict has no path, text or lines."""

    path: Path | None = None
    text: str = ""
    lines: dict[Where, int] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        """The folder that the study's file names are relative to."""
        return self.path.parent if self.path else Path()

    def error(self, problems: Iterable[Problem]) -> InputError:
        """One error that holds all the problems, each with its line, in the order of the file."""
        located = dict.fromkeys(map(self._locate, problems))
        return InputError(*sorted(located, key=lambda problem: problem.line or 0))

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Add this file and its lines to the mistakes that come to light in a block."""
        try:
            yield
        except InputError as error:
            raise self.error(error.problems) from None

    def _locate(self, problem: Problem) -> Problem:
        if problem.file or not self.path:
            return problem
        prefixes = (problem.where[:length] for length in range(len(problem.where), -1, -1))
        line = next((self.lines[prefix] for prefix in prefixes if prefix in self.lines), None)
        return replace(problem, file=str(self.path), line=problem.line or line)


def read_source(path: Path) -> tuple[Any, Source, list[Problem]]:
    """The data in a study file, its source, and the mistakes that did not stop it being read."""
    with Source(path).locating():
        text = _read_text(path)
        reader = _Reader(text)
        try:
            data = reader.read(YAML(typ="safe", pure=True).compose(text), ())
        except (YAMLError, RecursionError) as error:
            raise InputError(_syntax_problem(error, text)) from None
    return data, Source(path, text, {(): 1} | reader.lines), reader.problems


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > limits.STUDY_BYTES:
            raise InputError(Problem("the file is too large", f"the limit is {limits.STUDY_BYTES:,} bytes"))
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        hint = "give the path of a study file; `calibrant init` lists examples"
        raise InputError(Problem(f"cannot be read ({error.strerror})", hint)) from None
    except UnicodeDecodeError:
        raise InputError(Problem("the file is not UTF-8 text", "save it with the encoding UTF-8")) from None


def _syntax_problem(error: Exception, text: str) -> Problem:
    mark = getattr(error, "context_mark", None) or getattr(error, "problem_mark", None)
    if "block" in (getattr(error, "context", None) or ""):
        mark = getattr(error, "problem_mark", mark)
    cause = getattr(error, "problem", None) or str(error).splitlines()[0]
    hint = "check the indentation, and put a value in quotes if it holds `: ` or starts with a bracket"
    return Problem(
        f"not valid YAML: {cause}",
        "indent with spaces, not tabs" if "\t" in text and "\\t" in cause else hint,
        line=mark.line + 1 if mark else None,
    )


class _Reader:
    """Builds the data from YAML's nodes, so that keys stay text and YAML's silent misreadings are caught."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.lines: dict[Where, int] = {}
        self.problems: list[Problem] = []
        self.values = 0

    def read(self, node: Any, where: Where) -> Any:
        self.values += 1
        if self.values > limits.STUDY_VALUES or len(where) > limits.STUDY_DEPTH:
            hint = f"the limits are {limits.STUDY_VALUES:,} values and {limits.STUDY_DEPTH} levels"
            raise InputError(Problem("the study is too large once its aliases are written out", hint, line=1))
        if isinstance(node, MappingNode):
            return self.mapping(node, where)
        if isinstance(node, SequenceNode):
            return self.sequence(node, where)
        return None if node is None else _scalar(node)

    def mapping(self, node: MappingNode, where: Where) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in self.entries(node):
            name, line = str(key.value), key.start_mark.line + 1
            if name == "<<":
                for other in value.value if isinstance(value, SequenceNode) else [value]:
                    if isinstance(inherited := self.read(other, (*where, name)), dict):
                        merged = inherited | merged
            elif name in own:
                hint = f"it is also on line {self.lines[*where, name]}; rename or remove one"
                self.problems.append(Problem(f"`{name}` is given twice", hint, where, line=line))
            else:
                self.lines[*where, name] = line
                own[name] = self.read(value, (*where, name))
        return merged | own

    def entries(self, node: MappingNode) -> list[tuple[Any, Any]]:
        """A mapping's entries, with `{definition: E(y, a=1)}` rejoined where YAML split it at the comma."""
        entries: list[tuple[Any, Any]] = []
        for key, value in node.value:
            last = entries[-1][1] if entries and node.flow_style else None
            split = isinstance(last, ScalarNode) and last.value.count("(") > last.value.count(")")
            if last and split and not last.style and value.value == "":
                last.value = f"{last.value}, {key.value}"
            else:
                entries.append((key, value))
        return entries

    def sequence(self, node: SequenceNode, where: Where) -> list[Any]:
        written = self.text[node.start_mark.index : node.end_mark.index]
        flat = node.flow_style and all(isinstance(item, ScalarNode) and not item.style for item in node.value)
        # [1,000] and [500, 1,500] or [0,5; 1,5] hold separators within numbers; [100,400] is two numbers.
        if flat and (re.search(r"\d,0\d", written) or _mixes_commas(written)):
            cause = f"the commas in {written[:60]} are ambiguous"
            hint = "write numbers as 1000 and 0.5, with a comma and a space between them"
            self.problems.append(Problem(cause, hint, where, line=node.start_mark.line + 1))
        for position, item in enumerate(node.value):
            self.lines[*where, position] = item.start_mark.line + 1
        return [self.read(item, (*where, position)) for position, item in enumerate(node.value)]


def _mixes_commas(written: str) -> bool:
    return bool(re.search(r"(?<![.\d])\d+,\d+(?![.\d])", written) and re.search(r"[,;]\s+[-\d]", written))


def _scalar(node: ScalarNode) -> Any:
    value: str = node.value
    if node.style:
        return value
    if re.fullmatch(r"[-+]?[0-9]{1,30}", value):
        return int(value)
    if re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", value):
        return float(value)
    return {"true": True, "false": False, "": None, "~": None}.get(value.lower(), value)
