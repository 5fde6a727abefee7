"""Where each rule holds in terms of the observed totals, for one or two groups with a discrete outcome."""

import math
from functools import partial
from itertools import groupby

import numpy as np

from ...results.manifest import Record
from ...study.language.functions import Array
from ...study.rules import terms_in
from ...study.scenarios import spell
from ...study.stages import Stage
from ..plan import AnalysisPlan, ScenarioPlan
from ..rule_dependencies import predictions
from ..trial.decisions import final_decision
from ..trial.sufficient import totals as lattice
from ..trial.sufficient.cache import shared, signature
from ..trial.sufficient.fixed_groups import FixedGroupDesign, sole_likelihood
from .counts import exact_table, layout_for
from .measures import decidable

MOST_STATES = 4000  # at one look
COUNTED = 1000  # Poisson totals are examined up to this


def boundaries(plan: ScenarioPlan, cell: AnalysisPlan) -> list[Record]:
    likelihood = sole_likelihood(cell)
    if not likelihood or likelihood.distribution.function not in lattice.FAMILIES:
        return []
    *looks, final = cell.resolved.stages
    found = []
    for stage in [*(look.taking_only(()) for look in looks), final.taking_only(decidable(plan, cell))]:
        key = ("boundaries", stage.at, signature(plan, cell, stage.rules, judged=True))
        found += shared(key, partial(_at_look, plan, cell, stage))
    return found


def _at_look(plan: ScenarioPlan, cell: AnalysisPlan, stage: Stage) -> list[Record]:
    at, rules = stage.at, stage.rules
    layout = layout_for(plan, cell, rules)
    if not rules or not layout or at % layout.period or len(layout.first) > 2:
        return []
    most = lattice.capacity(layout)
    is_bounded = most.max() < lattice.UNBOUNDED
    shape = (layout.sizes(at) * most if is_bounded else np.full(len(most), COUNTED)).astype(int) + 1
    if math.prod(shape.tolist()) > MOST_STATES or (
        not is_bounded and predictions(cell.resolved, terms_in(rules))
    ):
        return []
    if (table := exact_table(plan, cell, layout, stage, shape[None] // 2, [])) is None:
        return []
    fits, found = table(np.argwhere(np.ones(shape, bool))), []
    for position, rule in enumerate(rules):
        holds = final_decision(rules[: position + 1], fits, plan.unstopped(cell))
        for label, each in zip(rule.axes.labels(rule.name), holds.T, strict=True):
            if not np.isnan(each).any():
                words = _words(layout, each.reshape(shape) != 0)
                limit = "" if is_bounded else f" (totals up to {COUNTED:,} were examined)"
                found.append({"at": at, "rule": label, "boundary": words + limit})
    return found


def _words(layout: FixedGroupDesign, holds: Array) -> str:
    total = f"sum({layout.outcome})"
    if holds.all() or not holds.any():
        return "always" if holds.all() else "never"
    if holds.ndim == 1:
        return f"{total} is {_stretches(holds)}"
    values = [layout.design.values[name][0, layout.first] for name in layout.columns]
    name, levels = next(
        (x, its) for x, its in zip(layout.columns, values, strict=True) if np.ptp(its, axis=0).any()
    )
    first, second = (f"{name} = {spell(each[0] if len(each) == 1 else tuple(each))}" for each in levels)
    pairs = []
    for words, run in groupby(range(len(holds)), lambda row: _stretches(holds[row])):
        rows = list(run)
        pairs.append(f"{rows[0] if len(rows) == 1 else f'{rows[0]} to {rows[-1]}'}: {words}")
    return f"for each {total} where {first}, the one where {second} is as follows. {'; '.join(pairs)}"


def _stretches(holds: Array) -> str:
    if holds.all() or not holds.any():
        return "any" if holds.all() else "none"
    words = []
    for start, stop in np.flatnonzero(np.diff(holds, prepend=False, append=False)).reshape(-1, 2):
        if stop - start == 1 and (start == 0 or stop < len(holds)):
            words.append(f"{start}")
        elif start == 0 or stop == len(holds):
            words.append(f"{start} or more" if start else f"{stop - 1} or fewer")
        else:
            words.append(f"{start} to {stop - 1}")
    return ", or ".join(words)
