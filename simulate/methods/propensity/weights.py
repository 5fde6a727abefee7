"""One candidate's scores and weights, in a batch of samples or in the population."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

import numpy as np

from ....diagnostics.balance import FIT_RESIDUE, Balance, quantiles, weights_for
from ....models.batch import Batch
from ....models.propensity import Logistic, fit_logistic
from ....models.row_patterns import RowPatterns, find_patterns
from ....results.problems import FitProblem
from ....study.errors import mistake
from ....study.formulas import INTERCEPT, Design, untruncated
from ....study.language.evaluate import evaluate
from ....study.language.expression import Name, Node, Number, calls, is_call, names, rewrite, text
from ....study.language.functions import OVER_PARTICIPANTS, Array, expit
from ....study.weighting import CandidateSpec, TreatmentModel
from ...data.timeline import UNBLANKED

# The causes for which a candidate has no weights.
NO_ROWS = "no rows"
ONE_ARM = "one arm"
BLANK_DATA = "blank data"
NO_SCORE = "no score"
INFINITE_WEIGHT = "infinite weight"
NO_OVERLAP = "no overlap"

type Problems = dict[int, FitProblem]  # by the replicate's position in its batch


@dataclass
class WeightedRows:
    """Rows with `counts` of shape `(replicate, row)`: frequencies in a `sample`, and shares in a population.

    With `patterns`, each row stands for all the participants who are alike. What is computed from the rows is
    kept, so that the candidates of one batch share it.
    """

    values: Mapping[str, Array]
    counts: Array
    sample: bool = True
    patterns: RowPatterns | None = None
    _kept: dict[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, batch: Batch) -> "WeightedRows":
        """The participants that a batch's mask selects, each counted once."""
        return cls(batch.values, np.broadcast_to(batch.mask[..., 0], (len(batch), batch.n)).astype(float))

    @cached_property
    def present(self) -> Array:
        return self.counts > 0

    def grouped(self, nodes: Sequence[Node]) -> "WeightedRows":
        """One row for each pattern of values, if what these expressions read has only a few patterns."""

        def make() -> WeightedRows:
            shape = self.counts.shape
            values = {x: self.values[x][:, : shape[1]] for x in read if self.values[x].shape[1] > 1}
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

    def blanks(self, node: Node) -> Array:
        """For each replicate, the count of the rows in which an expression is not a finite number."""

        def make() -> Array:
            finite = np.isfinite(self.raw(node))
            return np.zeros(len(self.counts)) if finite.all() else np.vecdot(~finite, self.counts)

        return self.kept(("blanks", node), make)

    def fit(self, design: Design, treatment: str) -> Logistic:
        """The logistic regression of a treatment on a design.

        Rows are grouped once. If they are not grouped yet, the design alone may still make many alike.
        """

        def make() -> Logistic:
            columns, treated = [self.column(node) for node in design.values()], self.column(Name(treatment))
            patterns = None if self.patterns else find_patterns([*columns, treated], self.counts.shape)
            continued = {
                position: self.column(untruncated(node))
                for position, node in enumerate(design.values())
                # With an intercept, the columns of bs() face outwards as they are.
                if untruncated(node) != node and not (INTERCEPT in design and calls(node, "quantile"))
            }
            return fit_logistic(columns, treated, self.counts, patterns, continued)

        return self.kept((*design.values(), Name(treatment)), make)

    def balance(self, step: TreatmentModel, rule: str) -> Balance:
        """The arms of one treatment and its terms to balance, which every candidate has in common."""
        terms = {label: self.column(node) for label, node in step.balance.items()}
        treated = self.column(Name(step.treatment))
        return self.kept(step.treatment, lambda: Balance(terms, treated, self.counts, rule, self.sample))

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


@dataclass(frozen=True)
class Scored:
    """One treatment's scores. `fit` is None if they were given."""

    step: TreatmentModel
    treated: Array
    logit: Array
    fit: Logistic | None

    @cached_property
    def score(self) -> Array:
        return expit(self.logit)


@dataclass(frozen=True)
class Weighted:
    """The `weights` of `rows`, 0 in rows that do not count. `unstabilised` lacks their numerator.

    `failed` and `troubled` give problems by position, and `cut` marks the truncated rows.
    """

    rows: WeightedRows
    scored: list[Scored]
    weights: Array
    unstabilised: Array
    cut: Array | None
    separated: Array
    failed: Problems
    troubled: Problems


def weigh(rows: WeightedRows, candidate: CandidateSpec) -> Weighted:
    """The inverse-probability weights of a candidate, and what went wrong in which replicate.

    The weight is the product of each treatment's. A stabilised one is multiplied by the numerator model's
    probability of the treatments that were taken, and is then truncated at its quantiles.
    """
    failed: Problems = {}
    troubled: Problems = {}
    scored = [_scored(rows, step, candidate, failed) for step in candidate.steps]
    weights = _product(rows, ((scores.logit, scores.treated) for scores in scored), candidate.settings.target)
    infinite = FitProblem(INFINITE_WEIGHT, "someone took an arm whose probability is 0")
    note(failed, np.isinf(weights).any(1), infinite)

    separated, stabilisers = np.zeros(len(weights), bool), []
    for scores in scored:
        treatment, numerator = scores.step.treatment, scores.step.numerator
        stabiliser = rows.fit(numerator, treatment) if numerator else None
        if stabiliser:
            stabilisers.append((stabiliser.logit, scores.treated))
        for model, fit in (("model", scores.fit), ("numerator", stabiliser)):
            if fit:
                separated |= fit.separated
                _note_fit(troubled, fit, f"the {model} of `{treatment}`")

    unstabilised, cut, divisor = weights, None, np.ones(1)
    if stabilisers:
        divisor = np.where(rows.present, _product(rows, stabilisers, "ate"), 1.0)
        weights = weights / divisor
    if candidate.truncate:
        low, high = _cuts(rows, weights, list(candidate.truncate))[..., None]
        cut = rows.present & ((weights < low * (1 - FIT_RESIDUE)) | (weights > high * (1 + FIT_RESIDUE)))
        weights = np.where(cut, weights.clip(low, high), weights)
        unstabilised = weights * divisor
    for step in candidate.steps:
        arm_totals = np.vecdot(rows.balance(step, candidate.settings.sd).arms, weights[:, None])
        no_overlap = FitProblem(NO_OVERLAP, f"one arm of `{step.treatment}` has no weight")
        note(failed, (arm_totals == 0).any(1), no_overlap)
    return Weighted(rows, scored, weights, unstabilised, cut, separated, failed, troubled)


def _scored(rows: WeightedRows, step: TreatmentModel, candidate: CandidateSpec, failed: Problems) -> Scored:
    """One treatment's logits, fitted or as they are given. Data that allow none are noted in `failed`."""
    name, treated = step.treatment, rows.column(Name(step.treatment))
    terms = [*(step.design or {}).items(), *(step.numerator or {}).items(), *step.balance.items()]
    note_blanks(failed, rows, [(name, Name(name)), *terms])
    n_treated, n_control = rows.balance(step, candidate.settings.sd).sizes.T
    note(failed, ~rows.present.any(1), FitProblem(NO_ROWS, "`rows` selects nobody"))
    note(failed, n_treated == 0, FitProblem(ONE_ARM, f"nobody has `{name}` = 1"))
    note(failed, n_control == 0, FitProblem(ONE_ARM, f"nobody has `{name}` = 0"))
    if not step.logit:
        fit = rows.fit(step.design or {}, name)
        return Scored(step, treated, fit.logit, fit)
    logit = np.broadcast_to(rows.raw(step.logit, true=candidate.kind == "oracle"), rows.counts.shape)
    no_score = FitProblem(NO_SCORE, f"a probability of `{name}` is blank or outside 0 to 1")
    note(failed, np.isnan(logit).any(1), no_score)
    return Scored(step, treated, logit, None)


def _product(rows: WeightedRows, treatments: Iterable[tuple[Array, Array]], target: str) -> Array:
    """The product of the weights that each logit and treatment give, and 0 in rows that do not count."""
    weights = reduce(np.multiply, (weights_for(logit, treated, target) for logit, treated in treatments))
    return weights if rows.present.all() else np.where(rows.present, weights, 0.0)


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


def _note_fit(troubled: Problems, fit: Logistic, model: str) -> None:
    """Note the replicates whose regression gives weights, but is separated, singular or not converged."""
    separation = FitProblem("separation", f"{model} predicts some participants' arm perfectly")
    singular = FitProblem("singular design", f"a term in {model} is constant, or follows from the others")
    note(troubled, fit.separated, separation)
    note(troubled, fit.singular, singular)
    note(troubled, ~fit.converged, FitProblem("no optimum", f"{model} did not converge"))


def _cuts(rows: WeightedRows, weights: Array, levels: list[float]) -> Array:
    """The weights' quantiles: interpolated in a sample, and the inverse distribution in a population."""
    if rows.sample:
        return quantiles(weights, rows.counts, levels)
    return np.asarray(np.quantile(weights, levels, axis=1, weights=rows.counts, method="inverted_cdf"))
