"""Fits at many looks from one pass over the data, where each group's total is all that a fit needs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from calibrant.models.block import Block
from calibrant.models.validity import unfit
from calibrant.simulate.analyse import Fitter, stages
from calibrant.simulate.columns import Columns, outcomes, put, spread
from calibrant.simulate.exact import lattice
from calibrant.simulate.exact.layout import Layout, layout_of
from calibrant.simulate.exact.line import is_line, known_scale, moments, moved, probed
from calibrant.simulate.exact.predictive import normal_predictors
from calibrant.simulate.exact.reading import predictions
from calibrant.simulate.exact.sharing import shared, signature
from calibrant.simulate.fitting import answer
from calibrant.simulate.plan import Cell, Plan
from calibrant.study.functions import Array
from calibrant.study.rules import Rule, terms_in

type FromTotals = Callable[[Array], Columns]

MOST_LISTED = 2  # groups; with more, the same totals seldom recur


def shortcut(plan: Plan, cell: Cell, block: Block, ordinary: Fitter) -> Fitter:
    """A quicker way to the fits that `ordinary` gives, if the design allows one; otherwise that itself."""
    if not (program := cell.planned.program) or cell.planned.spec.time_limit:
        return ordinary
    rules, ats = [*cell.planned.rules], sorted({at for at, _ in stages(cell.planned, block.n)})
    key = ("shortcut", *ats, signature(plan, cell, rules, judged=True))
    layout, made = shared(key, lambda: (_layout(plan, cell, rules, ats), dict[object, FromTotals | None]()))
    if layout is None or block.n != layout.design.n:
        return ordinary
    analysed = block.where(cell.planned.spec.rows)
    sizes, totals = layout.totals(analysed, ats)
    is_counts = lattice.is_lattice(layout)
    if (sizes != np.array([*map(layout.sizes, ats)])[:, None]).any() or not np.isfinite(totals).all():
        return ordinary
    if is_counts and (totals.max() >= lattice.MOST_TOTAL or unfit(program, analysed)):
        return ordinary

    def fit(own: Cell, at: int, running: Array, rules: Sequence[Rule]) -> Columns:
        here, asked = totals[ats.index(at), running], (at, tuple(own.planned.estimands), *terms_in(rules))
        if asked not in made:
            found = (_listed if is_counts else _linear)(plan, own, layout, at, rules)
            made[asked] = None if found is None or _took_draws(found(here[:1])).any() else found
        if (from_totals := made[asked]) is None:
            return ordinary(own, at, running, rules)
        if len(drawn := np.flatnonzero(_took_draws(fits := from_totals(here)))):
            put(fits, len(running), drawn, ordinary(own, at, running[drawn], rules))
        return fits

    return fit


def _layout(plan: Plan, cell: Cell, rules: Sequence[Rule], ats: list[int]) -> Layout | None:
    layout = layout_of(plan, cell, rules)
    if not layout or any(at % layout.period for at in ats):
        return None
    if lattice.is_lattice(layout):
        return layout if len(layout.first) <= MOST_LISTED else None
    assert cell.planned.program
    blank = layout.trials(plan.trial.n, np.zeros((1, plan.trial.n))).where(cell.planned.spec.rows)
    return layout if is_line(cell, layout) and not unfit(cell.planned.program, blank) else None


def _listed(plan: Plan, cell: Cell, layout: Layout, at: int, rules: Sequence[Rule]) -> FromTotals:
    table = lattice.Table(plan, replace(cell, escalates=False), layout, at, rules)
    return lambda totals: table(totals.astype(np.int64))


def _linear(plan: Plan, cell: Cell, layout: Layout, at: int, rules: Sequence[Rule]) -> FromTotals | None:
    """The posterior mean is linear in the totals, and the posterior's spread does not depend on them."""
    terms = terms_in(rules)
    predictors = normal_predictors(plan, cell, terms)
    if predictors.keys() != predictions(cell.planned, terms).keys() or not all(x.function for x in terms):
        return None
    anchor, step = probed(cell, layout, at)
    if not anchor.solution.solved.all():
        return None
    means = known_scale(anchor).means[:, 0]
    slopes = (means[1:] - means[0]) / (step * np.maximum(layout.sizes(at), 1))[:, None]

    def fits(totals: Array) -> Columns:
        posterior, full = moved(anchor, totals @ slopes), partial(np.full, len(totals))
        columns = outcomes(len(totals), {}) | answer(plan.study, cell.planned, posterior, terms)
        for term, predictor in predictors.items():
            chance = predictor.chance(*moments(posterior, predictor.line.direction))
            columns |= spread(term.columns, chance) | spread(term.columns, np.zeros(chance.shape), ".error")
        about = {"fit.engine": full("conjugate", object), "fit.attempts": full(1.0)}
        return columns | about | {"sample_size": full(float(at))}

    return fits


def _took_draws(fits: Columns) -> Array:
    """Or gave no answer, which the ordinary fit will explain."""
    errors = [column for name, column in fits.items() if name.endswith(".error")]
    return np.asarray(sum(errors, fits["failed"]) != 0)
