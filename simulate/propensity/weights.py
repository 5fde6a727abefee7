"""One candidate's scores and weights, in a block of samples or in the population."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

import numpy as np

from calibrant.diagnostics.balance import Balance, quantiles, weights_for
from calibrant.models.kinds import Kinds, kinds_of
from calibrant.models.propensity import Logistic, fit_logistic
from calibrant.study.errors import mistake
from calibrant.study.evaluate import evaluate
from calibrant.study.expression import Name, Node, Number, calls, is_call, names, rewrite, text
from calibrant.study.functions import OVER_PARTICIPANTS, Array, expit
from calibrant.study.terms import INTERCEPT, Design, untruncated
from calibrant.study.weighting import Scheme, Step

UNBLANKED = "unblanked: "  # under this prefix a block keeps a column as it was before `missing` blanked it


@dataclass
class People:
    """Rows with `counts` of shape `(replicate, row)`: frequencies in a `sample`, and shares in a population.

    With `kinds`, each row stands for all the participants of one kind. What is computed from the rows is
    kept, so that the candidates of one block share it.
    """

    values: Mapping[str, Array]
    counts: Array
    sample: bool = True
    kinds: Kinds | None = None
    _kept: dict[Hashable, Any] = field(default_factory=dict)

    @cached_property
    def present(self) -> Array:
        return self.counts > 0

    def grouped(self, nodes: Sequence[Node]) -> "People":
        """One row for each kind of participant, if these expressions can tell only a few kinds apart."""

        def make() -> People:
            shape = self.counts.shape
            values = {x: self.values[x][:, : shape[1]] for x in read if self.values[x].shape[1] > 1}
            columns = [column for value in values.values() for column in np.moveaxis(value, 2, 0)]
            if not (kinds := kinds_of([*columns, self.counts], shape)):
                return self
            values = {x: kinds.of(values[x]) if x in values else self.values[x] for x in read}
            return People(values, kinds.totals(self.counts), self.sample, kinds)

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
            found = evaluate(node if self.sample else self.frozen(node), values, mask)[..., 0]
            if found.dtype == object:
                raise mistake(f"`{text(node)}` is text", "recode it as a number, or compare it with a level")
            found = np.broadcast_to(found, (len(found), n))
            return found if self.present.all() else np.where(self.present, found, 0.0)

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

    def balance(self, step: Step, rule: str) -> Balance:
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
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Scored:
    """One treatment's scores. `fit` is None if they were given."""

    step: Step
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

    people: People
    scored: list[Scored]
    weights: Array
    unstabilised: Array
    cut: Array | None
    separated: Array
    failed: dict[int, str]
    troubled: dict[int, str]


def weigh(people: People, scheme: Scheme) -> Weighted:
    """Score each treatment, multiply the weights, and say what went wrong in which replicate."""
    failed: dict[int, str] = {}
    troubled: dict[int, str] = {}
    scored = [_scored(people, step, scheme, failed) for step in scheme.steps]
    weights = _product(people, ((each.logit, each.treated) for each in scored), scheme.settings.target)
    note(failed, np.isinf(weights).any(1), "infinite weight: someone took an arm whose probability is 0")

    separated, stabilisers = np.zeros(len(weights), bool), []
    for each in scored:
        name, numerator = each.step.treatment, each.step.numerator
        stabiliser = people.fit(numerator, name) if numerator else None
        stabilisers += [(stabiliser.logit, each.treated)] if stabiliser else []
        for model, fit in (("model", each.fit), ("numerator", stabiliser)):
            if fit:
                separated |= fit.separated
                _note_fit(troubled, fit, f"the {model} of `{name}`")

    unstabilised, cut, divisor = weights, None, np.ones(1)
    if stabilisers:
        divisor = np.where(people.present, _product(people, stabilisers, "ate"), 1.0)
        weights = weights / divisor
    if scheme.truncate:
        low, high = _cuts(people, weights, list(scheme.truncate))[..., None]
        cut = people.present & ((weights < low * (1 - 1e-10)) | (weights > high * (1 + 1e-10)))
        weights = np.where(cut, weights.clip(low, high), weights)
        unstabilised = weights * divisor
    for step in scheme.steps:
        empty = (np.vecdot(people.balance(step, scheme.settings.sd).arms, weights[:, None]) == 0).any(1)
        note(failed, empty, f"no overlap: one arm of `{step.treatment}` has no weight")
    return Weighted(people, scored, weights, unstabilised, cut, separated, failed, troubled)


def _scored(people: People, step: Step, scheme: Scheme, failed: dict[int, str]) -> Scored:
    name, treated = step.treatment, people.column(Name(step.treatment))
    terms = [*(step.design or {}).items(), *(step.numerator or {}).items(), *step.balance.items()]
    note_blanks(failed, people, [(name, Name(name)), *terms])
    sizes = people.balance(step, scheme.settings.sd).sizes
    note(failed, ~people.present.any(1), "no rows: `rows` selects nobody")
    note(failed, sizes[:, 0] == 0, f"one arm: nobody has `{name}` = 1")
    note(failed, sizes[:, 1] == 0, f"one arm: nobody has `{name}` = 0")
    if not step.logit:
        fit = people.fit(step.design or {}, name)
        return Scored(step, treated, fit.logit, fit)
    logit = np.broadcast_to(people.raw(step.logit, true=scheme.kind == "oracle"), people.counts.shape)
    note(failed, np.isnan(logit).any(1), f"no score: a probability of `{name}` is blank or outside 0 to 1")
    return Scored(step, treated, logit, None)


def _product(people: People, treatments: Iterable[tuple[Array, Array]], target: str) -> Array:
    """The product of the weights that each logit and treatment give, and 0 in rows that do not count."""
    weights = reduce(np.multiply, (weights_for(logit, treated, target) for logit, treated in treatments))
    return weights if people.present.all() else np.where(people.present, weights, 0.0)


def note(reasons: dict[int, str], which: Array, reason: str) -> None:
    """Give this reason to the replicates that are marked and have none yet."""
    for position in np.flatnonzero(which).tolist():
        reasons.setdefault(position, reason)


def note_blanks(failed: dict[int, str], people: People, terms: Iterable[tuple[str, Node]]) -> None:
    for label, node in terms:
        for position in np.flatnonzero(blanks := people.blanks(node)).tolist():
            reason = f"blank data: `{label}` is blank or not finite in {blanks[position]:,.0f} of the rows"
            failed.setdefault(position, reason)


def _note_fit(troubled: dict[int, str], fit: Logistic, model: str) -> None:
    note(troubled, fit.separated, f"separation: {model} predicts some participants' arm perfectly")
    note(
        troubled, fit.singular, f"singular design: a term in {model} is constant, or follows from the others"
    )
    note(troubled, ~fit.converged, f"no optimum: {model} did not converge")


def _cuts(people: People, weights: Array, levels: list[float]) -> Array:
    if people.sample:
        return quantiles(weights, people.counts, levels)
    return np.asarray(np.quantile(weights, levels, axis=1, weights=people.counts, method="inverted_cdf"))
