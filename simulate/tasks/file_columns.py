"""Which column of a file of estimates holds what: in a long file, or in a wide one with several methods."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ...study.errors import mistake, suggest

type ByMethod = str | Sequence[str] | Mapping[str, str]  # a column, or one for each of several methods

OF_A_FIT = ("estimate", "se", "low", "high")


@dataclass(frozen=True)
class FileColumns:
    """The column that holds each thing. `truth` may be a number instead.

    `methods` gives each method's column for those of `OF_A_FIT` that it has. A long file has one such set,
    named after its column of estimates, and may tell its methods apart by the column `analysis`.
    """

    methods: dict[str, dict[str, str]]
    truth: float | str
    analysis: str | None = None
    replicate: str | None = None
    cluster: str | None = None
    by: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.is_wide and self.analysis is not None:
            cause = "several columns of estimates are the methods, and so is `--analysis`"
            raise mistake(cause, f"give `{self.analysis}` to `--by` instead, or give one `--estimate`")
        for method, columns in self.methods.items():
            if ("low" in columns) != ("high" in columns):
                whose = f", for `{method}`" if self.is_wide else ""
                raise mistake(
                    "an interval has two ends", f"give both `--low` and `--high`, or neither{whose}"
                )

    @property
    def is_wide(self) -> bool:
        return len(self.methods) > 1

    def columns(self, *roles: str) -> dict[str, str]:
        """Return the column of each of these roles that has one."""
        return {role: name for role in roles if isinstance(name := getattr(self, role), str)}

    def options(self) -> Iterator[tuple[str, object]]:
        """Give each option of the command line that names these columns, with its value."""
        for method, columns in self.methods.items():
            yield from (
                (role, f"{method}={name}" if self.is_wide else name) for role, name in columns.items()
            )
        yield "truth", self.truth
        yield from self.columns("analysis", "replicate", "cluster").items()
        yield from (("by", name) for name in self.by)


def as_truth(truth: float | str) -> float | str:
    """Return the truth as a number if it is written as one, and otherwise as the name of a column."""
    with suppress(ValueError):
        truth = float(truth)
    if isinstance(truth, float) and not math.isfinite(truth):
        raise mistake(f"the truth is {truth}", "give `--truth` a finite number, or a column")
    return truth


def as_methods(
    estimate: ByMethod, se: ByMethod | None, low: ByMethod | None, high: ByMethod | None
) -> dict[str, dict[str, str]]:
    """Return each method's columns by role. They are matched by the method's name, never by their order."""
    is_one_column = not isinstance(estimate, Mapping) and len(_listed(estimate)) == 1
    methods: dict[str, dict[str, str]] = {}
    for named, column in _entries(estimate, may_name=not is_one_column):
        method = column if named is None else named
        if not method.strip() or method in methods:
            cause = f"two methods are called `{method}`" if method.strip() else "a method has no name"
            raise mistake(cause, f"give each its own, {_example('estimate', 'first', column)}")
        methods[method] = {"estimate": column}
    if not methods:
        raise mistake("no column of estimates is named", "give `--estimate`")

    for role, given in {"se": se, "low": low, "high": high}.items():
        for named, column in _entries(() if given is None else given, may_name=not is_one_column):
            method = next(iter(methods)) if named is None else named
            if named is None and len(methods) > 1:
                cause = f"it is not known which method `--{role} {column}` belongs to"
                raise mistake(cause, f"name the method of each, {_example(role, method, column)}")
            if method not in methods:
                raise mistake(f"`--{role}` names the unknown method `{method}`", suggest(method, methods))
            if role in methods[method]:
                raise mistake(f"`--{role}` gives two columns for `{method}`", "give one for each method")
            methods[method][role] = column
    return methods


def _listed(given: str | Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given


def _entries(given: ByMethod, may_name: bool) -> Iterator[tuple[str | None, str]]:
    """Give each column with its method, or None. If text `may_name` one, it does so as METHOD=COLUMN."""
    if isinstance(given, Mapping):
        yield from ((str(method), column) for method, column in given.items())
        return
    for text in _listed(given):
        method, equals, column = text.partition("=")
        yield (method.strip(), column.strip()) if may_name and equals else (None, text)


def _example(role: str, method: str, column: str) -> str:
    return f"as METHOD=COLUMN: for example `--{role} {method}={column}`"
