"""One candidate's scores and weights, in a block of samples or in the population."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property, reduce
from typing import Any

import numpy as np

from ....diagnostics.balance import ROUNDING, Balance, quantiles, weights_for
from ....models.batch import Batch
from ....models.propensity import Logistic, fit_logistic
from ....models.row_patterns import RowPatterns, kinds_of
from ....study.errors import mistake
from ....study.formulas import INTERCEPT, Design, untruncated
from ....study.language.evaluate import evaluate
from ....study.language.expression import Name, Node, Number, calls, is_call, names, rewrite, text
from ....study.language.functions import OVER_PARTICIPANTS, Array, expit
from ....study.weighting import CandidateSpec, TreatmentModel
from ...data.generate import UNBLANKED


class Cause(Enum):
    """Why a candidate has no weights. Each value begins the reason that is stored."""

    NO_ROWS = "no rows"
    ONE_ARM = "one arm"
    BLANK_DATA = "blank data"
    NO_SCORE = "no score"
    INFINITE_WEIGHT = "infinite weight"
    NO_OVERLAP = "no overlap"


@dataclass(frozen=True)
class Failure:
    """What went wrong in one replicate. `rows` counts those at fault, where that is known."""

    cause: Cause
    detail: str
    rows: float | None = None

    def __str__(self) -> str:
        extent = "" if self.rows is None else f" in {self.rows:,.0f} of the rows"
        return f"{self.cause.value}: {self.detail}{extent}"


@dataclass
class WeightedRows:
    """Rows with `counts` of shape `(replicate, row)`: frequencies in a `sample`, and shares in a population.

    With `kinds`, each row stands for all the participants of one kind. What is computed from the rows is
    kept, so that the candidates of one block share it.
    """

    values: Mapping[str, Array]
    counts: Array
    sample: bool = True
    kinds: RowPatterns | None = None
    _kept: dict[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, batch: Batch) -> "WeightedRows":
        """The participants that a block's mask selects, each counted once."""
        return cls(batch.values, np.broadcast_to(batch.mask[..., 0], (len(batch), batch.n)).astype(float))

    @cached_property
    def present(self) -> Array:
        return self.counts > 0

    def grouped(self, nodes: Sequence[Node]) -> "WeightedRows":
        """One row for each kind of participant, if these expressions can tell only a few kinds apart."""

        def make() -> WeightedRows:
            shape = self.counts.shape
            values = {x: self.values[x][:, : shape[1]] for x in read if self.values[x].shape[1] > 1}
            columns = [column for value in values.values() for column in np.moveaxis(value, 2, 0)]
            kinds = kinds_of([*columns, self.counts], shape)
            if not kinds:
                return self
            values = {x: kinds.of(values[x]) if x in values else self.values[x] for x in read}
            return WeightedRows(values, kinds.totals(self.counts), self.sample, kinds)

        if any(calls(node, *OVER_PARTICIPANTS) for node in nodes):
            return self
        read = {prefix + x for x in names(*nodes) for prefix in ("", UNBLANKED)} & self.values.keys()
        return self.kept(frozenset(read), make)

    def spread(self, values: Array) -> Array:
        """Each participant's value, from each row's."""
        return self.kinds.spread(values) if self.kinds else values

    def totals(self, values: Array) -> Array:
        """Each row's total, from each participant's value."""
        return self.kinds.totals(values) if self.kinds else values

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
            kinds = None if self.kinds else kinds_of([*columns, treated], self.counts.shape)
            continued = {
                position: self.column(untruncated(node))
                for position, node in enumerate(design.values())
                # With an intercept, the columns of bs() face outwards as they are.
                if untruncated(node) != node and not (INTERCEPT in design and calls(node, "quantile"))
            }
            return fit_logistic(columns, treated, self.counts, kinds, continued)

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


# The analysed rows of one block, by its replicates, the participants so far and the `rows:` condition.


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
    """The `weights` of `people`, 0 in rows that do not count. `unstabilised` lacks their numerator.

    `failed` and `troubled` give reasons by position, and `cut` marks the truncated rows.
    """

    people: WeightedRows
    scored: list[Scored]
    weights: Array
    unstabilised: Array
    cut: Array | None
    separated: Array
    failed: dict[int, Failure]
    troubled: dict[int, str]


def weigh(people: WeightedRows, scheme: CandidateSpec) -> Weighted:
    """The inverse-probability weights of a candidate, and what went wrong in which replicate.

    The weight is the product of each treatment's. A stabilised one is multiplied by the numerator model's
    probability of the treatments that were taken, and is then truncated at its quantiles.
    """
    failed: dict[int, Failure] = {}
    troubled: dict[int, str] = {}
    scored = [_scored(people, step, scheme, failed) for step in scheme.steps]
    weights = _product(people, ((scores.logit, scores.treated) for scores in scored), scheme.settings.target)
    infinite = Failure(Cause.INFINITE_WEIGHT, "someone took an arm whose probability is 0")
    note(failed, np.isinf(weights).any(1), infinite)

    separated, stabilisers = np.zeros(len(weights), bool), []
    for scores in scored:
        treatment, numerator = scores.step.treatment, scores.step.numerator
        stabiliser = people.fit(numerator, treatment) if numerator else None
        if stabiliser:
            stabilisers.append((stabiliser.logit, scores.treated))
        for model, fit in (("model", scores.fit), ("numerator", stabiliser)):
            if fit:
                separated |= fit.separated
                _note_fit(troubled, fit, f"the {model} of `{treatment}`")

    unstabilised, cut, divisor = weights, None, np.ones(1)
    if stabilisers:
        divisor = np.where(people.present, _product(people, stabilisers, "ate"), 1.0)
        weights = weights / divisor
    if scheme.truncate:
        low, high = _cuts(people, weights, list(scheme.truncate))[..., None]
        cut = people.present & ((weights < low * (1 - ROUNDING)) | (weights > high * (1 + ROUNDING)))
        weights = np.where(cut, weights.clip(low, high), weights)
        unstabilised = weights * divisor
    for step in scheme.steps:
        arm_totals = np.vecdot(people.balance(step, scheme.settings.sd).arms, weights[:, None])
        no_overlap = Failure(Cause.NO_OVERLAP, f"one arm of `{step.treatment}` has no weight")
        note(failed, (arm_totals == 0).any(1), no_overlap)
    return Weighted(people, scored, weights, unstabilised, cut, separated, failed, troubled)


def _scored(
    people: WeightedRows, step: TreatmentModel, scheme: CandidateSpec, failed: dict[int, Failure]
) -> Scored:
    """One treatment's logits, fitted or as they are given. Data that allow none are noted in `failed`."""
    name, treated = step.treatment, people.column(Name(step.treatment))
    terms = [*(step.design or {}).items(), *(step.numerator or {}).items(), *step.balance.items()]
    note_blanks(failed, people, [(name, Name(name)), *terms])
    n_treated, n_control = people.balance(step, scheme.settings.sd).sizes.T
    note(failed, ~people.present.any(1), Failure(Cause.NO_ROWS, "`rows` selects nobody"))
    note(failed, n_treated == 0, Failure(Cause.ONE_ARM, f"nobody has `{name}` = 1"))
    note(failed, n_control == 0, Failure(Cause.ONE_ARM, f"nobody has `{name}` = 0"))
    if not step.logit:
        fit = people.fit(step.design or {}, name)
        return Scored(step, treated, fit.logit, fit)
    logit = np.broadcast_to(people.raw(step.logit, true=scheme.kind == "oracle"), people.counts.shape)
    no_score = Failure(Cause.NO_SCORE, f"a probability of `{name}` is blank or outside 0 to 1")
    note(failed, np.isnan(logit).any(1), no_score)
    return Scored(step, treated, logit, None)


def _product(people: WeightedRows, treatments: Iterable[tuple[Array, Array]], target: str) -> Array:
    """The product of the weights that each logit and treatment give, and 0 in rows that do not count."""
    weights = reduce(np.multiply, (weights_for(logit, treated, target) for logit, treated in treatments))
    return weights if people.present.all() else np.where(people.present, weights, 0.0)


def note[T](reasons: dict[int, T], which: Array, reason: T) -> None:
    """Give this reason to the replicates that are marked and have none yet."""
    for position in np.flatnonzero(which).tolist():
        reasons.setdefault(position, reason)


def note_blanks(failed: dict[int, Failure], people: WeightedRows, terms: Iterable[tuple[str, Node]]) -> None:
    """Fail each replicate in which one of these labelled terms is blank for someone who is analysed."""
    for label, node in terms:
        blanks = people.blanks(node)
        for position in np.flatnonzero(blanks).tolist():
            failure = Failure(Cause.BLANK_DATA, f"`{label}` is blank or not finite", blanks[position])
            failed.setdefault(position, failure)


def _note_fit(troubled: dict[int, str], fit: Logistic, model: str) -> None:
    """Note the replicates whose regression gives weights, but is separated, singular or not converged."""
    note(troubled, fit.separated, f"separation: {model} predicts some participants' arm perfectly")
    note(
        troubled, fit.singular, f"singular design: a term in {model} is constant, or follows from the others"
    )
    note(troubled, ~fit.converged, f"no optimum: {model} did not converge")


def _cuts(people: WeightedRows, weights: Array, levels: list[float]) -> Array:
    """The weights' quantiles: interpolated in a sample, and the inverse distribution in a population."""
    if people.sample:
        return quantiles(weights, people.counts, levels)
    return np.asarray(np.quantile(weights, levels, axis=1, weights=people.counts, method="inverted_cdf"))
