"""Mistakes in what a user supplies, each with its place, its cause and a hint."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches

type Where = tuple[str | int, ...]


@dataclass(frozen=True)
class Problem:
    """One mistake. `where` is the path of keys to it in the study."""

    cause: str
    hint: str = ""
    where: Where = ()
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        message = ": ".join(filter(None, (place, ".".join(map(str, self.where)), self.cause)))
        return f"{message}\n  hint: {self.hint}" if self.hint else message


class InputError(ValueError):
    """Bad input or a failed pre-flight check. The command line prints it and exits with status 2."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


def mistake(cause: str, hint: str = "", where: Where = ()) -> InputError:
    """Return the error for a single mistake."""
    return InputError(Problem(cause, hint, where))


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that `word` most likely misspells, if any is close."""
    by_lower = {choice.lower(): choice for choice in choices}
    return next((by_lower[match] for match in get_close_matches(word.lower(), by_lower, 1, 0.7)), None)


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a hint for an unknown `word`: the likely spelling, or else the valid ones."""
    choices = list(choices)
    if match := nearest(word, choices):
        return f"did you mean `{match}`?"
    shown = ", ".join(choices[:40]) + (", ..." if len(choices) > 40 else "")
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
