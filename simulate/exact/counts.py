"""Binary and count designs: the probability of every total at every look, carried from look to look."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from calibrant.results.columns import Columns, select
from calibrant.simulate.exact.measures import (
    Figures,
    at_looks,
    decidable,
    fixed_truths,
    of_estimand,
    of_rules,
)
from calibrant.simulate.judge import error_column, stopping
from calibrant.simulate.plan import AnalysisPlan, ScenarioPlan
from calibrant.simulate.rule_dependencies import without_estimands
from calibrant.simulate.trial.sufficient import totals as lattice
from calibrant.simulate.trial.sufficient.cache import shared, signature
from calibrant.simulate.trial.sufficient.fixed_groups import FixedGroupDesign, layout_of
from calibrant.study.language.expression import Call
from calibrant.study.language.functions import Array
from calibrant.study.rules import Rule

TAIL = 1e-14  # totals less likely than this are not followed
MOST_STATES = 60_000  # over all looks; beyond it, nothing is enumerated
MOST_DESCRIBED = 12_000  # ways to end; beyond it only the rules are judged, which costs far less
MOST_TRIALS = 1e6  # in one group
MOST_VALUES = 6e7  # in the data sets of all the states

type Stage = tuple[int, Sequence[Rule]]
type Totals = list[tuple[int, Array]]  # for each group, its least total and the probabilities from there on


class _Endings(NamedTuple):
    """The totals at which a trial ends at one look, their probabilities, and what the rules read there."""

    totals: Array
    chances: Array
    fits: Columns


def enumerated(plan: ScenarioPlan, cell: AnalysisPlan, line: Call, estimands: bool = True) -> Figures:
    """The figures of a design whose outcome `line` generates: of its rules, and its `estimands` if asked."""
    decided = decidable(plan, cell)
    stages: list[Stage] = [*at_looks(cell.resolved, decided).items(), (plan.resolved.n, decided)]
    ats = [at for at, _ in stages]
    layout = layout_for(plan, cell, [rule for _, rules in stages for rule in rules], line)
    if not layout or any(at % layout.period for at in ats) or not _is_possible(layout, line):
        return {}
    reach = [_totals(layout, line, layout.sizes(at)) for at in ats]
    if not _is_small(reach, ats):
        return {}
    # At each look, the likeliest totals and the largest.
    probes = [np.array([[low + x.argmax(), low + len(x) - 1] for low, x in each]).T for each in reach]
    tables = [exact_table(plan, cell, layout, *each, [], line) for each in zip(stages, probes, strict=True)]
    if None in tables:
        return {}
    endings = list(_endings(plan, cell, layout, line, list(filter(None, tables))))
    rows, chances = lattice.joined([x.fits for x in endings]), np.concatenate([x.chances for x in endings])
    figures = of_rules(plan, cell, rows, chances, decided)
    if estimands and figures and len(chances) <= MOST_DESCRIBED and (truths := fixed_truths(plan, cell)):
        wanted = [name for name, axes in cell.resolved.estimands.items() if axes.labels(name)[0] in truths]
        described = []
        for at, probe, ending in zip(ats, probes, endings, strict=False):
            table = exact_table(plan, cell, layout, (at, ()), probe, wanted, line)
            assert table
            described.append(table(ending.totals))
        rows = lattice.joined(described)
        for label in (label for label in truths if f"{label}.estimate" in rows):
            figures |= of_estimand(label, truths[label], rows, chances)
    return figures


def layout_for(
    plan: ScenarioPlan, cell: AnalysisPlan, rules: Sequence[Rule], *also: Call
) -> FixedGroupDesign | None:
    key = ("lattice", signature(plan, cell, rules, judged=False, also=also))
    layout = shared(key, lambda: layout_of(plan, cell, rules, also))
    return layout.under(plan) if layout and lattice.is_lattice(layout) else None


def exact_table(
    plan: ScenarioPlan,
    cell: AnalysisPlan,
    layout: FixedGroupDesign,
    stage: Stage,
    probes: Array,
    estimands: list[str],
    *also: Call,
) -> lattice.FitsByTotals | None:
    """A look's table, without the estimands and decisions that take draws at the first of `probes`.

    It is None if a stopping rule does, or if a prediction has to be simulated at any of them.
    """
    at, rules = stage

    def make() -> lattice.FitsByTotals | None:
        probe = lattice.FitsByTotals(plan, without_estimands(cell, rules, estimands), layout, at, rules)(
            probes
        )
        errors = {name: x for name, x in probe.items() if name.endswith(".error")}
        drawn = {name for name, x in errors.items() if (x.any() if "predictive(" in name else x[0])}
        kept = [
            rule
            for rule in rules
            if drawn.isdisjoint(error_column(x) for term in rule.terms.values() for x in term.columns)
        ]
        if any(rule not in kept for rule in rules if rule is not cell.resolved.decisions.get(rule.name)):
            return None
        axes = cell.resolved.estimands
        exact = [
            name for name in estimands if drawn.isdisjoint(f"{x}.error" for x in axes[name].labels(name))
        ]
        return lattice.FitsByTotals(plan, without_estimands(cell, kept, exact), layout, at, kept)

    key = ("table", at, *estimands, layout.columns, signature(plan, cell, rules, judged=False, also=also))
    return shared(key, make)


def _endings(
    plan: ScenarioPlan,
    cell: AnalysisPlan,
    layout: FixedGroupDesign,
    line: Call,
    tables: list[lattice.FitsByTotals],
) -> Iterator[_Endings]:
    """Look by look, until no trial is left. `mass` holds the running trials, by totals from `corner` on."""
    looks, constants = cell.resolved.looks, plan.resolved.scope.constants
    mass, corner = np.ones((1,) * len(layout.first)), np.zeros(len(layout.first), int)
    before, passed = 0, 0
    for position, table in enumerate(tables):
        recruited = layout.sizes(table.at) - layout.sizes(before)
        for axis, (start, gains) in enumerate(_totals(layout, line, recruited)):
            mass = np.apply_along_axis(np.convolve, axis, mass, gains)
            corner[axis] += start
        if not len(where := np.argwhere(mass > TAIL)):
            break
        chance, fits = mass[*where.T], table(where + corner)
        rules = looks[position].rules if position < len(looks) else ()
        first = stopping(rules, fits, constants)
        ends = (first != len(rules)) | (not rules)
        yield _Endings(where[ends] + corner, chance[ends], select(fits | {"fit.stop": passed + first}, ends))
        mass, low = np.zeros(np.ptp(where, axis=0) + 1), where.min(0)
        mass[*(where - low).T] = chance * ~ends
        corner, before, passed = corner + low, table.at, passed + len(rules)


def _is_small(reach: list[Totals], ats: list[int]) -> bool:
    states = np.array([math.prod(len(chances) for _, chances in each) for each in reach], float)
    largest = max(start + len(chances) for start, chances in reach[-1])
    return bool(states.sum() <= MOST_STATES and states @ ats <= MOST_VALUES and largest < lattice.MOST_TOTAL)


def _is_possible(layout: FixedGroupDesign, line: Call) -> bool:
    """Whether the model allows every outcome that the line can generate, and they can be listed."""
    if line.function in ("poisson", "negative_binomial"):
        return layout.likelihood.distribution.function == "poisson"
    trials = layout.by_group(layout.design.evaluate(line.args[0])) if line.function == "binomial" else 1
    fits = (trials <= lattice.capacity(layout)) & (trials * layout.sizes(layout.design.n) <= MOST_TRIALS)
    return line.function in ("bernoulli", "binomial") and bool(fits.all())


def _totals(layout: FixedGroupDesign, line: Call, sizes: Array) -> Totals:
    """Of groups of these sizes, without tails that are less likely than `TAIL`."""
    found = []
    arguments = (layout.by_group(layout.design.evaluate(arg)) for arg in line.args)
    for size, *given in zip(sizes, *arguments, strict=True):
        if line.function in ("bernoulli", "binomial"):
            chances = lattice.binomial(size * math.prod(given[:-1]), given[-1])
        elif line.function == "poisson" or not size:
            chances = lattice.poisson(size * given[0])
        else:
            mean, shape = np.array(given)[:, None]
            (chances,) = lattice.negative_binomial(size * shape, mean / shape)
        kept = lattice.bulk(chances, TAIL) if chances.sum() > 1 - 1e-9 else slice(0, None)
        found.append((kept.start, chances[kept]))
    return found
