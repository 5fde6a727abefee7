"""Where each rule holds in terms of the observed totals, for one or two groups with a discrete outcome.

Every combination of totals is fitted and judged, so a boundary need not be monotone.
"""

import math
from functools import partial

import numpy as np

from ...results.boundaries import TwoGroups
from ...results.records import Boundary
from ...results.truth_values import TruthValues
from ...study.scenarios import spell
from ...study.stages import Stage
from ..plan import AnalysisPlan, ScenarioPlan
from ..rule_dependencies import predictions
from ..trial.decisions import final_decision
from ..trial.sufficient.cache import shared, signature
from ..trial.sufficient.fixed_groups import FixedGroupDesign, sole_likelihood
from ..trial.sufficient.totals import FAMILIES, UNBOUNDED, largest_outcomes
from .count_fits import count_design, exact_fits
from .measures import decidable

# Limits on time only.
MOST_STATES = 4000  # combinations of totals at one look
LARGEST_COUNT = 1000  # Poisson totals are examined up to this


def boundaries(plan: ScenarioPlan, analysis: AnalysisPlan) -> list[Boundary]:
    """Return the boundary of each stopping rule at each look, and of each decision at the end."""
    likelihood = sole_likelihood(plan, analysis)
    if likelihood is None or likelihood.distribution.function not in FAMILIES:
        return []
    *looks, final = analysis.resolved.stages
    records = []
    for stage in [*(look.taking_only(()) for look in looks), final.taking_only(decidable(plan, analysis))]:
        key = ("boundaries", stage.key, signature(plan, analysis, stage.rules, judged=True))
        records += shared(key, partial(_at_stage, plan, analysis, stage))
    return records


def _at_stage(plan: ScenarioPlan, analysis: AnalysisPlan, stage: Stage) -> list[Boundary]:
    """Return the boundaries of those of a stage's rules that are known at every total."""
    design = count_design(plan, analysis, stage.rules) if stage.rules else None
    if design is None or stage.at % design.period != 0 or design.group_count > 2:
        return []
    largest = largest_outcomes(design)
    if largest.max() < UNBOUNDED:
        largest_totals, examined_up_to = (design.sizes(stage.at) * largest).astype(int), None
    elif predictions(analysis.resolved, stage.terms):
        return []  # the futures of such large counts are too many to list
    else:
        largest_totals, examined_up_to = np.full(design.group_count, LARGEST_COUNT), LARGEST_COUNT
    grid = largest_totals + 1
    if math.prod(grid.tolist()) > MOST_STATES:
        return []
    fits_by_totals = exact_fits(plan, analysis, design, stage, probes=grid[None] // 2)
    if fits_by_totals is None:
        return []
    fits = fits_by_totals(np.argwhere(np.ones(grid, bool)))

    groups = _two_groups(design) if design.group_count == 2 else None
    records = []
    for position, rule in enumerate(stage.rules):
        decided = final_decision(stage.rules[: position + 1], fits, plan.unstopped(analysis))
        for element, label in enumerate(rule.axes.labels(rule.name)):
            outcomes = TruthValues.from_numbers(decided[:, element].reshape(grid))
            if not outcomes.unknown.any():
                boundary = Boundary.from_grid(
                    outcomes.holds,
                    at=stage.at,
                    rule=label,
                    outcome=design.outcome,
                    groups=groups,
                    examined_up_to=examined_up_to,
                )
                records.append(boundary)
    return records


def _two_groups(design: FixedGroupDesign) -> TwoGroups:
    """Name two groups by the first column in which they differ."""
    levels = {name: design.participants.values[name][0, design.first_members] for name in design.columns}
    column = next(name for name, (first, second) in levels.items() if (first != second).any())
    first, second = (spell(level[0] if len(level) == 1 else tuple(level)) for level in levels[column])
    return TwoGroups(column=column, first=first, second=second)
