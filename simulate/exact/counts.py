"""Binary and count designs: the probability of every total at every look, carried from look to look."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...results.fits import concatenate
from ...study.language.expression import Call
from ...study.language.functions import Array
from ...study.rules import Rule, Term
from ...study.stages import Stage
from ..judging import monte_carlo_error
from ..plan import AnalysisPlan, ScenarioPlan
from ..rule_dependencies import without_estimands
from ..trial.course import CONTINUES, Course, advance
from ..trial.loop import fit_stage
from ..trial.sufficient import totals as lattice
from ..trial.sufficient.cache import shared, signature
from ..trial.sufficient.fixed_groups import FixedGroupDesign, layout_of
from .measures import (
    Figures,
    decidable,
    exact_stages,
    fixed_truths,
    of_estimand,
    of_rules,
    summaries_of,
)

TAIL = 1e-14  # totals less likely than this are not followed
MOST_STATES = 60_000  # over all looks; beyond it, nothing is enumerated
MOST_DESCRIBED = 12_000  # ways to end; beyond it only the rules are judged, which costs far less
MOST_TRIALS = 1e6  # in one group
MOST_VALUES = 6e7  # in the data sets of all the states

type Totals = list[tuple[int, Array]]  # for each group, its least total and the probabilities from there on


class _Endings(NamedTuple):
    """The totals at which a trial ends at one look, their probabilities, and what the rules read there."""

    totals: Array
    chances: Array
    course: Course


def enumerated(plan: ScenarioPlan, cell: AnalysisPlan, line: Call, estimands: bool = True) -> Figures:
    """The figures of a design whose outcome `line` generates: of its rules, and its `estimands` if asked."""
    decided = decidable(plan, cell)
    stages = exact_stages(cell.resolved, decided)
    ats = [stage.at for stage in stages]
    layout = layout_for(plan, cell, [rule for stage in stages for rule in stage.rules], line)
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
    endings = list(_endings(plan, stages, layout, line, list(filter(None, tables))))
    course, chances = Course.joined([x.course for x in endings]), np.concatenate([x.chances for x in endings])
    figures = of_rules(plan, cell, course, chances, decided)
    if estimands and figures and len(chances) <= MOST_DESCRIBED and (truths := fixed_truths(plan, cell)):
        wanted = [name for name, axes in cell.resolved.estimands.items() if axes.labels(name)[0] in truths]
        described = []
        for at, probe, ending in zip(ats, probes, endings, strict=False):
            table = exact_table(plan, cell, layout, Stage(at), probe, wanted, line)
            assert table
            described.append(table(ending.totals))
        fits = concatenate(described)
        for label, truth in truths.items():
            figures |= of_estimand(label, truth, summaries_of(cell.resolved, fits, label), chances)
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
    """A stage's table, without the estimands and decisions that take draws at the first of `probes`.

    It is None if a stopping rule does, or if a prediction has to be simulated at any of them.
    """

    def make() -> lattice.FitsByTotals | None:
        asked = without_estimands(cell, stage.rules, estimands)
        probe = lattice.FitsByTotals(plan, asked, layout, stage, fit_stage)(probes)

        def takes_draws(term: Term) -> bool:
            errors = monte_carlo_error(term, probe)
            return bool((errors if term.function == "predictive" else errors[0]).any())

        drawn = [rule for rule in stage.rules if any(map(takes_draws, rule.terms.values()))]
        if any(rule in drawn for rule in stage.stops):
            return None
        kept = stage.taking_only([rule for rule in stage.decisions if rule not in drawn])
        errors = {name: probe.estimates[name].error for name in estimands}
        exact = [name for name, error in errors.items() if error is None or not error[0].any()]
        return lattice.FitsByTotals(plan, without_estimands(cell, kept.rules, exact), layout, kept, fit_stage)

    rules = signature(plan, cell, stage.rules, judged=False, also=also)
    return shared(("table", stage.at, *estimands, layout.columns, rules), make)


def _endings(
    plan: ScenarioPlan,
    stages: list[Stage],
    layout: FixedGroupDesign,
    line: Call,
    tables: list[lattice.FitsByTotals],
) -> Iterator[_Endings]:
    """Look by look, until no trial is left. `mass` holds the running trials, by totals from `corner` on."""
    mass, corner = np.ones((1,) * len(layout.first)), np.zeros(len(layout.first), int)
    before = 0
    for stage, table in zip(stages, tables, strict=True):
        recruited = layout.sizes(stage.at) - layout.sizes(before)
        for axis, (start, gains) in enumerate(_totals(layout, line, recruited)):
            mass = np.apply_along_axis(np.convolve, axis, mass, gains)
            corner[axis] += start
        if not len(where := np.argwhere(mass > TAIL)):
            break
        chance, fits = mass[*where.T], table(where + corner)
        endings = advance(stage, fits, plan.constants)
        ends = endings != CONTINUES
        yield _Endings(where[ends] + corner, chance[ends], Course.ended_at(stage, fits, endings))
        mass, low = np.zeros(np.ptp(where, axis=0) + 1), where.min(0)
        mass[*(where - low).T] = chance * ~ends
        corner, before = corner + low, stage.at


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
