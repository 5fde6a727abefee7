"""The answers of one analysis to a batch of data sets, and their columns in a stored row."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from ..study.language.functions import Array
from ..study.language.shapes import ValueShape
from ..study.rules import SUMMARIES, Term
from .columns import Columns, as_flag, blank_like, spread
from .problems import FitProblem

PERCENTS = (0.5, 1, 2.5, *range(5, 100, 5), 97.5, 99, 99.5)  # enough to draw a distribution function through

# An estimator's own outputs are kept among its diagnostics too, under this prefix. Nothing else in a stored
# row would tell them from the study's outputs, which are worked out again when the rules change.
REPORTED = "output."


@dataclass
class Estimates:
    """An estimand's estimates, standard errors and intervals, each with shape `(replicate, vector)`.

    A posterior also gives the Monte Carlo `error` of its mean, and flags a mean that is `unreliable`. That of
    one real data set has its `percentiles`, with a last axis for `PERCENTS`. Those are never stored as rows.
    """

    estimate: Array
    se: Array
    low: Array
    high: Array
    error: Array | None = None
    unreliable: Array | None = None
    percentiles: Array | None = None

    @classmethod
    def blank(cls, count: int, shape: ValueShape) -> "Estimates":
        return cls(*np.full((len(SUMMARIES), count, shape.size or 1), np.nan))

    def summary(self, name: str) -> Array:
        """What a rule reads as `estimate(...)`, `se(...)`, `low(...)` or `high(...)`."""
        return {"estimate": self.estimate, "se": self.se, "low": self.low, "high": self.high}[name]


@dataclass
class TermValues:
    """A term of a rule, such as `P(effect > 0)`, and its Monte Carlo error, as `(replicate, vector)`."""

    value: Array
    error: Array | None = None


@dataclass
class Fits:
    """One fit of each data set of a batch. Every array has the replicates along its first axis.

    A fit that has `failed` has no numbers, and has not `converged`. `problems` holds a `FitProblem` or None.
    `attempts` counts the engine's tries, `refined` flags a fit that took more draws than usual, and
    `borderline` one whose own error could have changed a rule. `reported` holds a method's own quantities,
    such as a balance statistic, and `data_means` the column means against which failures are examined.
    """

    failed: Array
    converged: Array
    problems: Array
    estimates: dict[str, Estimates] = field(default_factory=dict)
    terms: dict[Term, TermValues] = field(default_factory=dict)
    engine: Array | None = None
    attempts: Array | None = None
    refined: Array | None = None
    borderline: Array | None = None
    diagnostics: Columns = field(default_factory=dict)
    data_means: Columns = field(default_factory=dict)
    reported: Columns = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        count: int,
        failed: Mapping[int, FitProblem] | None = None,
        unconverged: Mapping[int, FitProblem] | None = None,
        engine: str | None = None,
    ) -> "Fits":
        """Fits with no numbers yet, from the problems, by position, of those that failed or are in doubt."""
        fits = cls(np.zeros(count, bool), np.ones(count, bool), np.full(count, None, object))
        for position, problem in {**(unconverged or {}), **(failed or {})}.items():
            fits.problems[position] = problem
            fits.converged[position] = False
        fits.failed[list(failed or ())] = True
        if engine is not None:
            fits.engine = np.full(count, engine, object)
        return fits

    def __len__(self) -> int:
        return len(self.failed)

    @property
    def has_problem(self) -> Array:
        return self.problems.astype(bool)

    @property
    def took_draws(self) -> bool:
        """Whether any number has a Monte Carlo error of its own."""
        parts: list[Estimates | TermValues] = [*self.estimates.values(), *self.terms.values()]
        return any(part.error is not None and part.error.any() for part in parts)

    def take(self, which: Array) -> "Fits":
        """A copy of some of the fits, by position or by a Boolean mask."""
        taken: Fits = _map_arrays(self, lambda array: array[which])
        return taken

    def put(self, positions: Array, fits: "Fits") -> None:
        """Overwrite the fits at `positions`. What only `fits` has is added, and is blank elsewhere."""
        _put_arrays(self, len(self), positions, fits)

    def fail(self, which: Array, problem: FitProblem) -> None:
        """Mark the fits that the Boolean `which` selects as failed."""
        self.problems[which] = problem
        self.failed[which], self.converged[which] = True, False

    def blank_estimates(self, which: Array) -> None:
        """Remove the estimates of the fits that the Boolean `which` selects."""
        self.estimates = _map_arrays(self.estimates, lambda array: _blanked(array, which))

    def blank_terms(self, which: Array) -> None:
        """Remove the terms of the fits that the Boolean `which` selects."""
        self.terms = _map_arrays(self.terms, lambda array: _blanked(array, which))

    def blank_drawn(self) -> None:
        """Remove every number that has a Monte Carlo error, and keep the errors."""
        for estimates in self.estimates.values():
            if estimates.error is not None and estimates.error.any():
                for name in SUMMARIES:
                    setattr(estimates, name, np.where(estimates.error > 0, np.nan, estimates.summary(name)))
        for values in self.terms.values():
            if values.error is not None:
                values.value = np.where(values.error > 0, np.nan, values.value)

    def columns(self, estimands: Mapping[str, ValueShape]) -> Columns:
        """The fits as the columns of stored rows."""
        reasons = np.full(len(self), "", object)
        reasons[self.has_problem] = [str(problem) for problem in self.problems[self.has_problem]]
        columns = {"reason": reasons, "failed": as_flag(self.failed), "converged": as_flag(self.converged)}
        for name, shape in estimands.items():
            for part, values in _present(self.estimates.get(name) or Estimates.blank(len(self), shape)):
                columns |= spread(shape.labels(name), values, f".{part}")
        for term, values in self.terms.items():
            columns |= spread(term.columns, values.value)
            if values.error is not None:
                columns |= spread(term.columns, values.error, ".error")
        columns |= {f"fit.{name}": values for name, values in _present(self) if name in _ABOUT_THE_FIT}
        if self.engine is not None:
            columns["fit.engine"] = np.where(self.engine.astype(bool), self.engine, "")
        columns |= {f"fit.{name}": values for name, values in self.diagnostics.items()}
        columns |= {f"data.{name}": values for name, values in self.data_means.items()}
        return columns | self.reported

    @classmethod
    def from_columns(
        cls, columns: Columns, estimands: Mapping[str, ValueShape], terms: Iterable[Term]
    ) -> "Fits":
        """Read back the fits that `columns` wrote, with those of these terms that they hold."""

        def stacked(labels: Sequence[str], suffix: str = "") -> Any:
            if f"{labels[0]}{suffix}" not in columns:
                return None
            return np.stack([columns[f"{label}{suffix}"] for label in labels], axis=-1)

        problems = [FitProblem.from_stored(reason) if reason else None for reason in columns["reason"]]
        fits = cls(columns["failed"] == 1, columns["converged"] == 1, np.array(problems, object))
        for name, shape in estimands.items():
            parts = {part.name: stacked(shape.labels(name), f".{part.name}") for part in fields(Estimates)}
            fits.estimates[name] = Estimates(**parts)
        for term in terms:
            if term.function not in SUMMARIES and stacked(term.columns) is not None:
                fits.terms[term] = TermValues(stacked(term.columns), stacked(term.columns, ".error"))
        about = _with_prefix(columns, "fit.")
        fits.diagnostics = {name: about[name] for name in about if name not in _ABOUT_THE_FIT}
        fits.reported = _with_prefix(fits.diagnostics, REPORTED)
        fits.data_means = _with_prefix(columns, "data.")
        fits.engine, fits.attempts, fits.refined, fits.borderline = map(about.get, _ABOUT_THE_FIT)
        return fits


_ABOUT_THE_FIT = ("engine", "attempts", "refined", "borderline")


def concatenate(parts: Sequence[Fits]) -> Fits:
    """The fits of all the parts in turn, blank where a part lacks something that another has."""
    if len(parts) == 1:
        return parts[0]
    whole, start = Fits.of(sum(map(len, parts))), 0
    for part in parts:
        whole.put(np.arange(start, start + len(part)), part)
        start += len(part)
    return whole


def _with_prefix(columns: Columns, prefix: str) -> Columns:
    return {name.removeprefix(prefix): column for name, column in columns.items() if name.startswith(prefix)}


def _present(record: Any) -> list[tuple[str, Any]]:
    """The fields of a record, or the items of a dict, that are not None."""
    items = record.items() if isinstance(record, dict) else vars(record).items()
    return [(name, value) for name, value in items if value is not None]


def _blanked(array: Array, which: Array) -> Array:
    return np.where(which[:, None], blank_like(array, 1), array)


def _map_arrays(record: Any, change: Callable[[Array], Array]) -> Any:
    """A record of the same form, with `change` applied to every array in it."""
    if isinstance(record, np.ndarray):
        return change(record)
    changed = {name: _map_arrays(value, change) for name, value in _present(record)}
    return changed if isinstance(record, dict) else type(record)(**changed)


def _put_arrays(target: Any, count: int, positions: Array, source: Any) -> Any:
    """Write every array of `source` into its place in `target`, which has `count` rows, and return that."""
    if target is None:
        target = _map_arrays(source, lambda array: blank_like(array, count))
    if isinstance(source, np.ndarray):
        if not (target.flags.writeable and target.flags.owndata):  # it may be a view of another's numbers
            target = target.copy()
        target[positions] = source
        return target
    entries = target if isinstance(target, dict) else vars(target)
    for name, value in _present(source):
        entries[name] = _put_arrays(entries.get(name), count, positions, value)
    return target
