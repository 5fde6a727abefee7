"""The posterior predictive probability of a final decision: exact if it can be, or else simulated."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...models.batch import Batch
from ...models.conjugate.affine import CONSTANT, affine
from ...models.conjugate.analytic import row_keys
from ...models.conjugate.marginals import Mixture
from ...models.validity import without_unanalysed
from ...results.fits import Fits, TermValues
from ...study.errors import placed
from ...study.language.functions import Array
from ...study.rules import Rule, Term, terms_in
from ...study.stages import Stage, leading_to
from ..plan import AnalysisPlan, ScenarioPlan
from ..rule_dependencies import predictions, without_estimands
from .decisions import final_decision
from .futures import Futures
from .sufficient import totals as lattice
from .sufficient.cache import shared, signature
from .sufficient.fixed_groups import FixedGroupDesign, layout_of
from .sufficient.posterior_mean import (
    FitsByPosteriorMean,
    changes,
    column_directions,
    conjugate_posterior,
    is_line,
    mass_between,
    moments,
    unit_response_fits,
    window,
)

TAIL = 1e-10  # of a group's future total, left out on each side
MOST_VALUES = 2e8  # in the data sets of one trial's possible futures
MOST_STATES = 2e5
MOST_BOX = 4e6  # combinations of totals from 0 up to the largest

type Exact = Callable[[Batch], tuple[Array, Array]]  # the probabilities, and which trials it can answer


def add_predictions(plan: ScenarioPlan, cell: AnalysisPlan, stage: Stage, seen: Batch, fits: Fits) -> None:
    """Give the fits each `predictive(...)` that the stage's rules read. A fit that has failed predicts
    nothing.
    """
    predicted, fitted = predictions(cell.resolved, stage.terms), np.flatnonzero(~fits.failed)
    if not predicted or not len(fitted):
        return
    assert cell.resolved.program
    analysed = without_unanalysed(cell.resolved.program, seen.where(cell.resolved.spec.rows).take(fitted))
    for term, decision in predicted.items():
        probability, error = np.full((2, len(fits), decision.axes.size or 1), np.nan)
        with placed("analyses", cell.name):
            probability[fitted], error[fitted] = predictive(plan, cell, stage, analysed, decision)
        fits.terms[term] = TermValues(probability, error)


def predictive(
    plan: ScenarioPlan, cell: AnalysisPlan, stage: Stage, batch: Batch, decision: Rule
) -> tuple[Array, Array]:
    """The probability that `decision` will hold at `n`, and the error in it, as `(replicate, vector)`."""
    probability = np.full((len(batch), decision.axes.size or 1), np.nan)
    error, answered = np.zeros(probability.shape), np.zeros(len(batch), bool)
    if exact := _exact_predictor(plan, cell, decision):
        probability[:], answered = exact(batch)
    if len(rest := np.flatnonzero(~answered)):
        probability[rest], error[rest] = Futures(plan, cell, decision).chances(stage, batch.take(rest))
    return probability, error


def normal_predictors(plan: ScenarioPlan, cell: AnalysisPlan, terms: Iterable[Term]) -> dict[Term, "Normal"]:
    """Those of the predictions among `terms` that follow from a normal posterior mean."""
    found = {x: _exact_predictor(plan, cell, its) for x, its in predictions(cell.resolved, terms).items()}
    return {term: predictor for term, predictor in found.items() if isinstance(predictor, Normal)}


def _exact_predictor(plan: ScenarioPlan, cell: AnalysisPlan, decision: Rule) -> Exact | None:
    rules = leading_to(decision, cell.resolved.decisions)

    def make() -> Exact | None:
        own = without_estimands(cell, rules)
        if (layout := layout_of(plan, own, rules)) is None:
            return None
        if lattice.is_lattice(layout):
            return Enumerated.of(plan, own, layout, rules)
        return Normal.of(plan, own, layout, rules) if is_line(cell, layout) else None

    return shared(("predictive", signature(plan, cell, rules, judged=True)), make)


class Normal:
    """The final posterior mean is normal around the present one, with the variance that is yet to be lost."""

    def __init__(self, line: FitsByPosteriorMean) -> None:
        self.line, self.sd = line, line.sd
        self._stretches = lru_cache(1024)(self._find_stretches)

    @classmethod
    def of(
        cls, plan: ScenarioPlan, cell: AnalysisPlan, layout: FixedGroupDesign, rules: Sequence[Rule]
    ) -> "Normal | None":
        anchor, _ = unit_response_fits(cell, layout, plan.resolved.n)
        if layout.likelihood.weight or not anchor.solution.solved.all():
            return None
        read = {name for term in terms_in(rules) for name in term.columns}
        found = column_directions(cell, anchor, rules)
        if not read or not read <= found.keys():
            return None
        line = FitsByPosteriorMean(
            plan, cell, anchor, found[min(read)], [Stage(plan.resolved.n, decisions=tuple(rules))]
        )
        return cls(line) if read <= line.columns else None

    def __call__(self, batch: Batch) -> tuple[Array, Array]:
        posterior = conjugate_posterior(self.line.cell, batch)
        mean, sd = moments(posterior, self.line.direction)
        return self.chance(np.where(posterior.solution.solved, mean, np.nan), sd), np.ones(len(batch), bool)

    def chance(self, mean: Array, sd: Array) -> Array:
        """From the linear form's posterior mean and SD at a look."""
        spread = np.sqrt(np.maximum(sd**2 - self.sd**2, 0))
        centre, half = window(mean, np.maximum(spread, 4 * self.sd))
        found = np.full((len(mean), self.line.rules[-1].axes.size or 1), np.nan)
        waiting = np.isfinite(centre)
        while waiting.any():
            first = waiting.argmax()
            alike = (centre == centre[first]) & (half == half[first])
            edges, holds = self._stretches(centre[first] - half[first], centre[first] + half[first])
            found[alike] = _expected(mass_between(edges, mean[alike], spread[alike]), holds)
            waiting &= ~alike
        return found

    def _find_stretches(self, low: float, high: float) -> tuple[Array, Array]:
        """The final means at which the decision can change, and whether it holds in each stretch."""
        line = self.line
        edges = changes(lambda means: line.signs(line(means), line.plan), low, high, self.sd)
        ends = np.concatenate([[low], edges, [high]])
        inside = line(ends[:-1] / 2 + ends[1:] / 2)
        return edges, final_decision(line.rules, inside, line.plan.unstopped(line.cell))


class _Reach(NamedTuple):
    """The totals that a group can end with, and their probabilities."""

    totals: slice
    chances: Array


class Enumerated:
    """Each group's future total is beta-binomial or negative binomial, and independent of the others'."""

    def __init__(self, table: lattice.FitsByTotals, slots: Array, multiples: Array) -> None:
        self.table, self.layout, self.slots, self.multiples = table, table.layout, slots, multiples
        self.width = table.stage.decisions[-1].axes.size or 1
        self.planned, self.capacity = self.layout.sizes(table.stage.at), lattice.capacity(self.layout)
        self._reaches: dict[tuple[int, int, int], _Reach | None] = {}
        self._known: dict[bytes, Array | None] = {}

    @classmethod
    def of(
        cls, plan: ScenarioPlan, cell: AnalysisPlan, layout: FixedGroupDesign, rules: Sequence[Rule]
    ) -> "Enumerated | None":
        """None unless each group has a parameter of its own."""
        assert cell.traits.conjugate
        parts = affine(layout.likelihood.distribution.args[-1], cell.traits.conjugate.rates, layout.design)
        multiples = np.array([layout.by_group(part) for part in parts.values()])
        slots = np.array(list(parts))[multiples.argmax(0)]
        if ((multiples != 0).sum(0) != 1).any() or CONSTANT in slots or len(set(slots)) < len(slots):
            return None
        table = lattice.FitsByTotals(plan, cell, layout, Stage(plan.resolved.n, decisions=tuple(rules)))
        probe = table(np.minimum(layout.sizes(table.stage.at), lattice.MOST_TOTAL)[None] // 2)
        return None if probe.took_draws else cls(table, slots, multiples.sum(0))

    def __call__(self, batch: Batch) -> tuple[Array, Array]:
        states = np.hstack([part[0] for part in self.layout.totals(batch, [batch.n])]).astype(np.int64)
        keys = row_keys(states)
        last = dict(zip(keys, range(len(keys)), strict=True))
        if new := {key: row for key, row in last.items() if key not in self._known}:
            rows = list(new.values())
            self._known.update(zip(new, self._solve(batch.take(rows), states[rows]), strict=True))
        chances, answered = np.full((len(batch), self.width), np.nan), np.zeros(len(batch), bool)
        for key, row in last.items():
            if (found := self._known[key]) is not None:
                chances[row], answered[row] = found, True
        alike = [last[key] for key in keys]
        return chances[alike], answered[alike]

    def _solve(self, batch: Batch, states: Array) -> list[Array | None]:
        """None for a trial with too many futures to list, or one that has not kept to the design."""
        table, rates = self.table, conjugate_posterior(self.table.cell, batch).solution.rates
        futures = [self._futures(rates, row, state) for row, state in enumerate(states)]
        if not (boxes := [tuple(x.totals for x in groups) for groups in futures if groups]):
            return [None] * len(states)
        needed = np.zeros(np.max([[part.stop for part in box] for box in boxes], axis=0), bool)
        for box in boxes:
            needed[box] = True
        holds = np.zeros((*needed.shape, self.width))
        fits = table(np.argwhere(needed))
        holds[needed] = final_decision(table.stage.decisions, fits, table.plan.unstopped(table.cell))

        def chance(groups: list[_Reach]) -> Array:
            joint = math.prod(np.ix_(*(x.chances for x in groups)), start=np.ones(1))
            within = holds[*(x.totals for x in groups)]
            return np.asarray(_expected(joint.reshape(1, -1), within.reshape(-1, self.width))[0])

        return [chance(groups) if groups else None for groups in futures]

    def _futures(self, rates: list[Mixture], row: int, state: Array) -> list[_Reach] | None:
        """Each group's final total. `state` holds their sizes so far, then their totals."""
        sizes, totals = state.reshape(2, -1)
        if sizes.min() < 0 or (sizes > self.planned).any():
            return None
        groups = []
        for group, (size, total) in enumerate(zip(sizes.tolist(), totals.tolist(), strict=True)):
            if (key := (group, size, total)) not in self._reaches:
                self._reaches[key] = self._reach(rates[self.slots[group]], row, *key)
            if (reach := self._reaches[key]) is None:
                return None
            groups.append(reach)
        count, ends = math.prod(len(x.chances) for x in groups), [x.totals.stop for x in groups]
        too_many = count > min(MOST_STATES, MOST_VALUES / self.table.stage.at) or math.prod(ends) > MOST_BOX
        return None if too_many or max(ends) > lattice.MOST_TOTAL else groups

    def _reach(self, posterior: Mixture, row: int, group: int, size: int, total: int) -> _Reach | None:
        """One group's, whose posterior depends on its own size and total alone."""
        (first, second), left = (each[row] for each in posterior.parameters), self.planned[group] - size
        if self.capacity[group] == lattice.UNBOUNDED:
            each = lattice.negative_binomial(first, left * self.multiples[group] / second)
        elif left * self.capacity[group] < lattice.MOST_TOTAL:
            each = lattice.beta_binomial(left * self.capacity[group], first, second)
        else:
            return None
        mixed = posterior.weights[row] @ each
        if not mixed.sum() > 1 - 1e-8:
            return None
        kept = lattice.bulk(mixed, TAIL)
        return _Reach(slice(total + kept.start, total + kept.stop), mixed[kept] / mixed[kept].sum())


def _expected(mass: Array, holds: Array) -> Array:
    """Unknown where the decision may turn out to be unknown."""
    unknown = np.isnan(holds)
    return np.where(mass @ unknown > 1e-7, np.nan, (mass @ (~unknown & (holds != 0))).clip(0, 1))
