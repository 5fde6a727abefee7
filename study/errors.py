"""Mistakes in what a user supplies, each with its place, its cause and a hint."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches

from .python_spelling import as_arguments, entries_as_python

type Where = tuple[str | int, ...]


@dataclass(frozen=True)
class Problem:
    """One mistake. `where` is the path of keys to it in the study.

    Its words are those for a study file on the command line. A hint that is about YAML's layout comes with a
    `python_hint`, for a study that was written in Python.
    """

    cause: str
    hint: str = ""
    where: Where = ()
    file: str | None = None
    line: int | None = None
    python_hint: str = ""

    def __str__(self) -> str:
        """The message for a caller in Python. A mistake that is in no file is in a study written there."""
        hint = self.hint if self.file else self.python_hint or entries_as_python(self.hint)
        return self._message(as_arguments(self.cause), as_arguments(hint))

    def for_command_line(self) -> str:
        return self._message(self.cause, self.hint)

    def _message(self, cause: str, hint: str) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        message = ": ".join(filter(None, (place, ".".join(map(str, self.where)), cause)))
        return f"{message}\n  hint: {hint}" if hint else message


class InputError(ValueError):
    """Bad input or a failed pre-flight check. The command line prints it and exits with status 2."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))

    def for_command_line(self) -> str:
        return "\n".join(problem.for_command_line() for problem in self.problems)


def mistake(cause: str, hint: str = "", where: Where = (), *, python_hint: str = "") -> InputError:
    """Return the error for a single mistake."""
    return InputError(Problem(cause, hint, where, python_hint=python_hint))


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that `word` most likely misspells, if any is close."""
    by_lower = {choice.lower(): choice for choice in choices}
    return next((by_lower[match] for match in get_close_matches(word.lower(), by_lower, 1, 0.7)), None)


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a hint for an unknown `word`: the likely spelling, or else the valid ones."""
    choices = list(choices)
    if match := nearest(word, choices):
        return f"did you mean `{match}`?"
    separator = "; " if any(", " in choice for choice in choices) else ", "  # as in a scenario's label
    shown = separator.join(choices[:40] + ["..."] * (len(choices) > 40))
    return f"choose from: {shown}" if choices else "none is defined here"


class Mistakes(list[Problem]):
    """The problems found in a study so far."""

    @contextmanager
    def at(self, *where: str | int) -> Iterator[None]:
        """Run a block. A mistake in it is recorded at this place in the study, and ends only that block."""
        try:
            with placed(*where):
                yield
        except InputError as error:
            self.extend(error.problems)

    def add(self, cause: str, hint: str, *where: str | int) -> None:
        self.append(Problem(cause, hint, where))


@contextmanager
def placed(*where: str | int) -> Iterator[None]:
    """Give this place in the study to a mistake in the block that has none."""
    try:
        yield
    except InputError as error:
        problems = (
            problem if problem.where or problem.file else replace(problem, where=where)
            for problem in error.problems
        )
        raise InputError(*problems) from None
