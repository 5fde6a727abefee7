"""The rows that a candidate weights, in a batch of samples or in the population, and their problems."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ....diagnostics.balance import Balance, quantiles
from ....models.batch import Batch
from ....models.propensity import Logistic, fit_logistic
from ....models.row_patterns import RowPatterns, find_patterns
from ....results.problems import FitProblem
from ....study.errors import mistake
from ....study.formulas import INTERCEPT, Design, untruncated
from ....study.language.evaluate import evaluate
from ....study.language.expression import Name, Node, Number, calls, is_call, names, rewrite, text
from ....study.language.functions import OVER_PARTICIPANTS, Array
from ....study.weighting import TreatmentModel
from ...data.timeline import UNBLANKED

# The causes for which a candidate has no weights.
NO_ROWS = "no rows"
ONE_ARM = "one arm"
BLANK_DATA = "blank data"
NO_SCORE = "no score"
INFINITE_WEIGHT = "infinite weight"
NO_OVERLAP = "no overlap"
NO_BALANCE = "no balance"
NO_MATCH = "no match"
EMPTY_STRATUM = "empty stratum"
NO_PREDICTION = "no prediction"

ARMS = {0: "the controls", 1: "the treated"}
TARGET_ARM = {"atc": 0, "att": 1}  # the targets that are one arm

type Problems = dict[int, FitProblem]  # by the replicate's position in its batch


@dataclass
class WeightedRows:
    """Rows with `counts` of shape `(replicate, row)`: frequencies in a `sample`, and shares in a population.

    With `patterns`, each row stands for all the participants who are alike. What is computed from the rows is
    kept, so that the candidates of one batch share it. `replicates` holds the numbers of a sample's.
    """

    values: Mapping[str, Array]
    counts: Array
    sample: bool = True
    patterns: RowPatterns | None = None
    replicates: Array | None = None
    _kept: dict[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, batch: Batch) -> "WeightedRows":
        """The participants that a batch's mask selects, each counted once."""
        counts = np.broadcast_to(batch.mask[..., 0], (len(batch), batch.n)).astype(float)
        return cls(batch.values, counts, replicates=batch.replicates)

    def where(self, condition: Node) -> "WeightedRows":
        """The rows in which a condition holds."""

        def make() -> WeightedRows:
            return replace(self, counts=self.counts * self.column(condition), _kept={})

        return self.kept(("where", condition), make)

    @cached_property
    def present(self) -> Array:
        return self.counts > 0

    def grouped(self, nodes: Sequence[Node]) -> "WeightedRows":
        """One row for each pattern of values, if what these expressions read has only a few patterns."""

        def make() -> WeightedRows:
            shape = self.counts.shape
            values = {x: self.values[x][:, : shape[1]] for x in sorted(read) if self.values[x].shape[1] > 1}
            columns = [column for value in values.values() for column in np.moveaxis(value, 2, 0)]
            patterns = find_patterns([*columns, self.counts], shape)
            if not patterns:
                return self
            values = {x: patterns.of(values[x]) if x in values else self.values[x] for x in read}
            return WeightedRows(values, patterns.totals(self.counts), self.sample, patterns)

        if any(calls(node, *OVER_PARTICIPANTS) for node in nodes):
            return self
        read = {prefix + x for x in names(*nodes) for prefix in ("", UNBLANKED)} & self.values.keys()
        return self.kept(frozenset(read), make)

    def spread(self, values: Array) -> Array:
        """Each participant's value, from each row's."""
        return self.patterns.spread(values) if self.patterns else values

    def totals(self, values: Array) -> Array:
        """Each row's total, from each participant's value."""
        return self.patterns.totals(values) if self.patterns else values

    def raw(self, node: Node, true: bool = False) -> Array:
        """An expression for each row, and 0 in rows that do not count. The `true` one sees no blanks."""

        def make() -> Array:
            n, values = self.counts.shape[1], self.values
            if true:
                values = {x: values.get(UNBLANKED + x, values[x])[:, :n] for x in names(node)}
            mask = np.ones((1, n, 1), bool) if true else self.present[..., None]
            value = evaluate(node if self.sample else self.frozen(node), values, mask)[..., 0]
            if value.dtype == object:
                raise mistake(f"`{text(node)}` is text", "recode it as a number, or compare it with a level")
            value = np.broadcast_to(value, (len(value), n))
            return value if self.present.all() else np.where(self.present, value, 0.0)

        return self.kept(("raw", node, true), make)

    def column(self, node: Node) -> Array:
        """As `raw`, with 0 in place of what is not a finite number: `blanks` accounts for those."""
        raw = self.raw(node)
        return self.kept(
            node, lambda: np.where(np.isfinite(raw), raw, 0.0) if self.blanks(node).any() else raw
        )

    def columns(self, design: Design) -> list[Array]:
        """The columns of a design."""
        return [self.column(node) for node in design.values()]

    def blanks(self, node: Node) -> Array:
        """For each replicate, the count of the rows in which an expression is not a finite number."""

        def make() -> Array:
            finite = np.isfinite(self.raw(node))
            return np.zeros(len(self.counts)) if finite.all() else np.vecdot(~finite, self.counts)

        return self.kept(("blanks", node), make)

    def fit(self, design: Design, treatment: str | Node) -> Logistic:
        """The logistic regression on a design of a treatment, or of any other expression that is 0 or 1.

        Rows are grouped once. If they are not grouped yet, the design alone may still make many alike.
        """

        response = Name(treatment) if isinstance(treatment, str) else treatment

        def make() -> Logistic:
            columns, treated = self.columns(design), self.column(response)
            patterns = None if self.patterns else find_patterns([*columns, treated], self.counts.shape)
            continued = {
                position: self.column(untruncated(node))
                for position, node in enumerate(design.values())
                # With an intercept, the columns of bs() face outwards as they are.
                if untruncated(node) != node and not (INTERCEPT in design and calls(node, "quantile"))
            }
            return fit_logistic(columns, treated, self.counts, patterns, continued)

        return self.kept((*design.values(), response), make)

    def balance(self, step: TreatmentModel, rule: str) -> Balance:
        """The arms of one treatment and its terms to balance, which every candidate has in common."""
        terms = {label: self.column(node) for label, node in step.balance.items()}
        treated = self.column(Name(step.treatment))
        return self.kept(step.treatment, lambda: Balance(terms, treated, self.counts, rule, self.sample))

    def quantiles(self, values: Array, among: Array, levels: list[float]) -> Array:
        """The quantiles in the rows that `among` marks, as `(level, replicate)`.

        They are interpolated in a sample, and are the inverse of the distribution function in a population.
        """
        counts = self.counts * among
        if self.sample or not counts.any():
            return quantiles(values, counts, levels)
        return np.asarray(np.quantile(values, levels, axis=1, weights=counts, method="inverted_cdf"))

    def frozen(self, node: Node) -> Node:
        """The expression with each summary over participants replaced by its value among all these rows."""

        def value(part: Node) -> Node | None:
            if not is_call(part, *OVER_PARTICIPANTS):
                return None
            if part.function in ("sum", "count"):
                raise mistake(f"`{text(part)}` has no value in a population", "use mean() instead")
            x = np.broadcast_to(self.raw(self.frozen(part.args[0])), self.counts.shape)[self.present]
            shares = self.counts[self.present]
            if part.function == "mean":
                return Number(float(np.average(x, weights=shares)))
            level = {"min": 0.0, "max": 1.0}.get(part.function)
            level = evaluate(part.args[1], self.values).item() if level is None else level
            if self.sample or level in (0, 1):
                return Number(float(np.quantile(x, level)))
            return Number(float(np.quantile(x, level, weights=shares, method="inverted_cdf")))

        return rewrite(node, value)

    def kept[T](self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gives, computed once for these rows."""
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]  # type: ignore[no-any-return]


def note(problems: Problems, which: Array, problem: FitProblem) -> None:
    """Give this problem to the replicates that are marked and have none yet."""
    for position in np.flatnonzero(which).tolist():
        problems.setdefault(position, problem)


def note_blanks(failed: Problems, rows: WeightedRows, terms: Iterable[tuple[str, Node]]) -> None:
    """Fail each replicate in which one of these labelled terms is blank for someone who is analysed."""
    for label, node in terms:
        blanks = rows.blanks(node)
        for position in np.flatnonzero(blanks).tolist():
            extent = f" in {blanks[position]:,.0f} of the rows" if rows.sample else ""
            failed.setdefault(position, FitProblem(BLANK_DATA, f"`{label}` is blank or not finite{extent}"))


def in_target(treated: Array, target: str) -> Array:
    """Mark the members of the target population: one arm, or everyone."""
    return treated == TARGET_ARM[target] if target in TARGET_ARM else np.ones(treated.shape, bool)


@dataclass
class Findings:
    """What went wrong in which replicate. A `troubled` one has numbers, and a `failed` one has none.

    `separated` marks those in which some model has no optimum, and is taken at its limit.
    """

    separated: Array
    failed: Problems = field(default_factory=dict)
    troubled: Problems = field(default_factory=dict)

    def note_fit(self, fit: Logistic, model: str) -> None:
        """Note the replicates whose regression gives weights, but is separated, singular or not converged."""
        self.note_separation(fit.separated, f"{model} predicts some participants' arm perfectly")
        self.note_singular(fit.singular, model)
        self.note_unconverged(~fit.converged, model)

    def note_separation(self, which: Array, detail: str) -> None:
        self.separated |= which
        note(self.troubled, which, FitProblem("separation", detail))

    def note_singular(self, which: Array, model: str) -> None:
        detail = f"a term in {model} is constant, or follows from the others"
        note(self.troubled, which, FitProblem("singular design", detail))

    def note_unconverged(self, which: Array, model: str) -> None:
        note(self.troubled, which, FitProblem("no optimum", f"{model} did not converge"))
