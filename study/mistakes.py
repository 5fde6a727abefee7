"""Gathering the mistakes of a whole study, so that they are reported together."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from calibrant.study.errors import InputError, Problem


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
