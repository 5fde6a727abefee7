"""One candidate's scores and weights, in a block of samples or in the population."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from calibrant.diagnostics.balance import Balance, quantiles, weights_for
from calibrant.models.propensity import Logistic, fit_logistic
from calibrant.study.errors import mistake
from calibrant.study.evaluate import evaluate
from calibrant.study.expression import Call, Name, Node, Number, names, rewrite, text
from calibrant.study.functions import OVER_PARTICIPANTS, Array, expit
from calibrant.study.terms import Design
from calibrant.study.weighting import Scheme, Step

UNBLANKED = "unblanked: "  # under this prefix a block keeps a column as it was before `missing` blanked it


@dataclass
class People:
    """Rows with `counts` of shape `(replicate, row)`: 1 or 0 in a `sample`, and shares in a population.

    What is computed from them is kept, so that the candidates of one block share it.
    """

    values: Mapping[str, Array]
    counts: Array
    sample: bool = True
    _kept: dict[Hashable, Any] = field(default_factory=dict)

    @cached_property
    def present(self) -> Array:
        return self.counts > 0

    def raw(self, node: Node, true: bool = False) -> Array:
        """An expression for each row, and 0 in rows that do not count. The `true` one sees no blanks."""

        def make() -> Array:
            n = self.counts.shape[1]
            hidden = {
                x: self.values[UNBLANKED + x][:, :n] for x in names(node) if UNBLANKED + x in self.values
            }
            values = {**self.values, **hidden} if true else self.values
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
        """For each replicate, the rows in which an expression is not a finite number."""
        found = self.kept(("blanks", node), lambda: np.count_nonzero(~np.isfinite(self.raw(node)), axis=1))
        return np.broadcast_to(found, len(self.counts))

    def fit(self, design: Design, treatment: str) -> Logistic:
        nodes = (*design.values(), Name(treatment))
        *columns, treated = map(self.column, nodes)
        return self.kept(nodes, lambda: fit_logistic(columns, treated, self.counts))

    def balance(self, step: Step, rule: str) -> Balance:
        terms = {label: self.column(node) for label, node in step.balance.items()}
        treated = self.column(Name(step.treatment))
        return self.kept(step.treatment, lambda: Balance(terms, treated, self.counts, rule, self.sample))

    def frozen(self, node: Node) -> Node:
        """The expression with each summary over participants replaced by its value among all these rows."""

        def value(part: Node) -> Node | None:
            if not (isinstance(part, Call) and part.function in OVER_PARTICIPANTS):
                return None
            if part.function in ("sum", "count"):
                raise mistake(f"`{text(part)}` has no value in a population", "use mean() instead")
            x = np.broadcast_to(self.raw(self.frozen(part.args[0])), self.counts.shape)[self.present]
            shares = self.counts[self.present]
            if part.function == "mean":
                return Number(float(np.average(x, weights=shares)))
            level = {"min": 0.0, "max": 1.0}.get(part.function)
            level = evaluate(part.args[1], self.values).item() if level is None else level
            if self.sample:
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
    """`weights` are 0 in rows that do not count. `unstabilised` is the same without its numerator.

    `failed` and `troubled` give reasons by position, and `cut` marks the truncated rows.
    """

    scored: list[Scored]
    weights: Array
    unstabilised: Array
    cut: Array | None
    separated: Array
    failed: dict[int, str]
    troubled: dict[int, str]


def weigh(people: People, scheme: Scheme) -> Weighted:
    """Score each treatment, multiply the weights, and say what went wrong in which replicate."""
    shape, weighting = people.counts.shape, scheme.settings
    failed: dict[int, str] = {}
    troubled: dict[int, str] = {}
    separated = np.zeros(shape[0], bool)
    weights, numerator, scored = people.present.astype(float), np.ones((1, 1)), []
    for step in scheme.steps:
        name, treated = step.treatment, people.column(Name(step.treatment))
        terms = [*(step.design or {}).items(), *(step.numerator or {}).items(), *step.balance.items()]
        note_blanks(failed, people, [(name, Name(name)), *terms])
        sizes = people.balance(step, weighting.sd).arms.sum(2)
        note(failed, ~people.present.any(1), "no rows: `rows` selects nobody")
        note(failed, sizes[:, 0] == 0, f"one arm: nobody has `{name}` = 1")
        note(failed, sizes[:, 1] == 0, f"one arm: nobody has `{name}` = 0")

        fit = people.fit(step.design, name) if step.design and not step.logit else None
        if fit:
            logit = fit.logit
        else:
            assert step.logit
            logit = np.broadcast_to(people.raw(step.logit, true=scheme.kind == "oracle"), shape)
            note(
                failed,
                np.isnan(logit).any(1),
                f"no score: a probability of `{name}` is blank or outside 0 to 1",
            )
        scored.append(Scored(step, treated, logit, fit))
        weights *= np.where(people.present, weights_for(logit, treated, weighting.target), 0.0)
        stabiliser = people.fit(step.numerator, name) if step.numerator else None
        if stabiliser:
            numerator = numerator / np.where(
                people.present, weights_for(stabiliser.logit, treated, "ate"), 1.0
            )
        for model, its in (("model", fit), ("numerator", stabiliser)):
            if its:
                separated |= its.separated
                _note_fit(troubled, its, f"the {model} of `{name}`")

    note(failed, np.isinf(weights).any(1), "infinite weight: someone took an arm whose probability is 0")
    unstabilised, cut = weights, None
    weights = weights * numerator if numerator.size > 1 else weights
    if scheme.truncate:
        low, high = _cuts(people, weights, list(scheme.truncate))[..., None]
        cut = people.present & ((weights < low * (1 - 1e-10)) | (weights > high * (1 + 1e-10)))
        weights = np.where(cut, weights.clip(low, high), weights)
        unstabilised = weights / numerator
    for each in scored:
        empty = (np.vecdot(people.balance(each.step, weighting.sd).arms, weights[:, None]) == 0).any(1)
        note(failed, empty, f"no overlap: one arm of `{each.step.treatment}` has no weight")
    return Weighted(scored, weights, unstabilised, cut, separated, failed, troubled)


def note(reasons: dict[int, str], which: Array, reason: str) -> None:
    """Give this reason to the replicates that are marked and have none yet."""
    for position in np.flatnonzero(which).tolist():
        reasons.setdefault(position, reason)


def note_blanks(failed: dict[int, str], people: People, terms: Iterable[tuple[str, Node]]) -> None:
    for label, node in terms:
        for position in np.flatnonzero(blanks := people.blanks(node)).tolist():
            reason = f"blank data: `{label}` is blank or not finite in {blanks[position]:,} of the rows"
            failed.setdefault(position, reason)


def _note_fit(troubled: dict[int, str], fit: Logistic, model: str) -> None:
    note(troubled, fit.separated, f"separation: {model} predicts some participants' arm perfectly")
    note(
        troubled, fit.singular, f"singular design: a term in {model} is constant, or follows from the others"
    )
    note(troubled, ~fit.converged, f"no optimum: {model} did not converge")


def _cuts(people: People, weights: Array, levels: list[float]) -> Array:
    if people.sample:
        return quantiles(weights, people.present, levels)
    return np.asarray(np.quantile(weights, levels, axis=1, weights=people.counts, method="inverted_cdf"))
