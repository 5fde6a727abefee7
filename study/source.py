"""A study's YAML text as plain data, with the line of every key."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import YAMLError

from . import limits
from .errors import InputError, Problem, Where

_COUNTS = ("n", "replicates", "draws", "tune", "audit", "at")


@dataclass(frozen=True)
class Source:
    """Where a study came from. A study given as a dict has no path, text or lines."""

    path: Path | None = None
    text: str = ""
    lines: dict[Where, int] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the path as text: a worker on Linux cannot make a `WindowsPath`, nor the reverse."""
        return _unpickled, (self.path.as_posix() if self.path else None, self.text, self.lines)

    @property
    def folder(self) -> Path:
        """The folder that the study's file names are relative to."""
        return self.path.parent if self.path else Path()

    def error(self, problems: Iterable[Problem]) -> InputError:
        """Return one error that holds all the problems, each with its line, in the order of the file."""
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


def _unpickled(path: str | None, text: str, lines: dict[Where, int]) -> Source:
    return Source(Path(path) if path else None, text, lines)


def read_source(path: Path) -> tuple[Any, Source, list[Problem]]:
    """Return the data in a study file, its source, and the mistakes that did not stop it being read."""
    with Source(path).locating():
        text = _read_text(path)
        reader = _Reader(text)
        yaml = YAML(typ="safe", pure=True)
        yaml.max_depth = limits.STUDY_DEPTH + 1
        try:
            with warnings.catch_warnings(action="ignore"):  # of an anchor that is used again
                data = reader.read(yaml.compose(text), ())
        except InputError:
            raise
        except MaxDepthExceededError:
            raise _too_large() from None
        except (YAMLError, ValueError, OverflowError, AssertionError) as error:  # ruamel raises them all
            raise InputError(_syntax_problem(error, text)) from None
    return data, Source(path, text, {(): 1} | reader.lines), reader.problems


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > limits.STUDY_BYTES:
            raise InputError(Problem("the file is too large", f"the limit is {limits.STUDY_BYTES:,} bytes"))
        return path.read_text(encoding="utf-8-sig").replace("\xa0", " ")  # as pasted from a web page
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
    hint = "check the indentation; quote a value that holds `: `, starts with a bracket, or has one inside {}"
    position = getattr(error, "position", 0)
    return Problem(
        f"not valid YAML: {cause}",
        "indent with spaces, not tabs" if "\t" in text and "\\t" in cause else hint,
        line=1 + (mark.line if mark else text.count("\n", 0, position)),
    )


def _too_large() -> InputError:
    hint = f"the limits are {limits.STUDY_VALUES:,} values, {limits.STUDY_DEPTH} levels and "
    cause = "the study is too large or too deep, with its aliases written out"
    return InputError(Problem(cause, f"{hint}{limits.STUDY_BYTES:,} characters", line=1))


class _Reader:
    """Builds the data from YAML's nodes, so that keys stay text and YAML's silent misreadings are caught."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.lines: dict[Where, int] = {}
        self.problems: list[Problem] = []
        self.values = 0
        self.characters = 0

    def read(self, node: Any, where: Where) -> Any:
        if node is None:
            return None
        self.count(node, where)
        if re.match(r"(&\S+\s+)?!", self.text[node.start_mark.index : node.start_mark.index + 100]):
            self.refuse(node, where, "YAML takes `!` for a tag, and drops it", "write `not`")
        if isinstance(node, MappingNode):
            return self.mapping(node, where)
        if isinstance(node, SequenceNode):
            return self.sequence(node, where)
        keys = [part for part in where if isinstance(part, str)]
        counts = keys and (keys[-1] in _COUNTS or keys[0] == "replicates")
        if counts and re.fullmatch(r"[1-9][0-9]{0,2}\.000", node.value):
            cause = f"in {node.value} the point could mark decimals or thousands"
            self.refuse(node, where, cause, "write a whole number, with no thousands separator")
        return _scalar(node)

    def count(self, node: Any, where: Where) -> None:
        self.values += 1
        self.characters += len(node.value)
        too_many = self.values > limits.STUDY_VALUES or self.characters > limits.STUDY_BYTES
        if too_many or len(where) > limits.STUDY_DEPTH:
            raise _too_large()

    def refuse(self, node: Any, where: Where, cause: str, hint: str) -> None:
        self.problems.append(Problem(cause, hint, where, line=node.start_mark.line + 1))

    def mapping(self, node: MappingNode, where: Where) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        stated: dict[str, Any] = {}
        for key, value in _entries(node):
            self.count(key, where)
            if not isinstance(key, ScalarNode):
                self.refuse(key, where, "a key is a list or a mapping", "write `name: value`")
            elif (name := key.value) == "<<":
                for other in value.value if isinstance(value, SequenceNode) else [value]:
                    if isinstance(inherited := self.read(other, (*where, name)), dict):
                        merged |= {entry: inherited[entry] for entry in inherited if entry not in merged}
                    else:
                        self.refuse(key, where, "`<<` merges only mappings", "write `<<: *anchor`")
            elif name in stated:
                hint = f"it is also on line {self.lines[*where, name]}; rename or remove one"
                self.refuse(key, where, f"`{name}` is given twice", hint)
            else:
                self.lines[*where, name] = key.start_mark.line + 1
                stated[name] = self.read(value, (*where, name))
        return merged | stated

    def sequence(self, node: SequenceNode, where: Where) -> list[Any]:
        items: list[Any] = []
        for item in node.value:
            if node.flow_style and items and _is_open(items[-1]) and isinstance(item, ScalarNode):
                items[-1] = _joined(items[-1], item)
            else:
                items.append(item)
        if node.flow_style and all(isinstance(item, ScalarNode) and not item.style for item in node.value):
            written = re.sub(r"\s#.*", "", self.text[node.start_mark.index : node.end_mark.index])
            if _has_doubtful_commas(written):
                hint = "write numbers as 1000 and 0.5, with a comma and a space between them"
                self.refuse(node, where, f"the commas in {written[:60]} are ambiguous", hint)
        for position, item in enumerate(items):
            self.lines[*where, position] = item.start_mark.line + 1
        return [self.read(item, (*where, position)) for position, item in enumerate(items)]


def _entries(node: MappingNode) -> list[tuple[Any, Any]]:
    """Return a mapping's entries, rejoining `{definition: E(y, a=1)}` where YAML split it at the comma."""
    entries: list[tuple[Any, Any]] = []
    for key, value in node.value:
        alone = isinstance(key, ScalarNode) and value.value == ""
        if node.flow_style and alone and entries and _is_open(entries[-1][1]):
            entries[-1] = (entries[-1][0], _joined(entries[-1][1], key))
        else:
            entries.append((key, value))
    return entries


def _is_open(node: Any) -> bool:
    return isinstance(node, ScalarNode) and not node.style and node.value.count("(") > node.value.count(")")


def _joined(first: ScalarNode, second: ScalarNode) -> ScalarNode:
    value = f"{first.value}, {second.style or ''}{second.value}{second.style or ''}"
    return ScalarNode(first.tag, value, first.start_mark, second.end_mark)


def _has_doubtful_commas(written: str) -> bool:
    """Whether commas may lie within numbers, as in [1,000] and [0,5, 1,5] but not [100,400]."""
    written = re.sub(r"\([^()]*\)", "()", written)
    if re.search(r"\d,0\d|(?<![.\d,])[1-9],\d{3}(?![.\d])", written):
        return True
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
