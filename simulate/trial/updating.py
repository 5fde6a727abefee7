"""The updates of a look: each line in turn changes the state, and later ones read it as changed."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...models.batch import Batch
from ...results.fits import Fits
from ...results.problems import FitProblem
from ...study.errors import Where, placed
from ...study.language.evaluate import evaluate
from ...study.language.expression import names
from ...study.language.functions import Array
from ...study.rules import terms_in
from ...study.stages import Stage
from ...study.state import as_earlier
from ..judging import term_values
from ..methods.fitting import data_terms
from ..plan import AnalysisPlan, ScenarioPlan
from .course import CONTINUES, UNKNOWN
from .recruitment import Recruitment, View

NO_UPDATE = "no update"


def apply_updates(
    plan: ScenarioPlan,
    analysis: AnalysisPlan,
    stage: Stage,
    seen: Batch,
    fits: Fits,
    fit_stage: Callable[[ScenarioPlan, AnalysisPlan, Stage, Batch], Fits],
) -> Batch:
    """Return what the look sees, with its state updated, and bring `fits` in line with that state.

    The posterior and `rows:` read the state as it was before the look. But a probability or an estimate that
    is yet to be used may read the new one, and is then worked out again, on the same random numbers, where it
    has changed.
    """
    before = as_earlier({name: seen.values[name] for name in plan.study.state})
    seen = replace(seen, values={**seen.values, **before})

    for position, update in enumerate(stage.updates):
        with placed(*_place_of(plan, analysis, update.name)):
            new = evaluate(update.logic, {**plan.constants, **term_values(update, fits)}, clean=True)
        is_unknown = ~np.isfinite(new).all((1, 2)) & ~fits.failed
        if is_unknown.any():
            fits.fail(is_unknown, FitProblem(NO_UPDATE, f"`{update.name}` has no value"))
        old = seen.values[update.name]
        new = np.where(fits.failed[:, None, None], old, new)
        seen = replace(seen, values={**seen.values, update.name: new})

        changed = np.flatnonzero((new != old).any((1, 2)))
        remaining = replace(stage, updates=stage.updates[position + 1 :])
        if len(changed) and update.name in _read_by_the_fit(analysis, remaining):
            fits.put(changed, fit_stage(plan, analysis, stage, seen.take(changed)))
        outdated = [
            term
            for term in terms_in(remaining.rules)
            if term.function is None and update.name in names(term.node)
        ]
        if outdated:
            with placed("analyses", analysis.name):
                fits.terms |= data_terms(outdated, seen.where(analysis.resolved.spec.rows))
    if fits.failed.any():
        fits.blank_estimates(fits.failed)
    return seen


def hand_over_state(stage: Stage, view: View, fits: Fits, endings: Array, recruitment: Recruitment) -> Array:
    """Give a look's new state to the recruitment, and return the endings.

    A trial fails if it goes on but nobody can be drawn under that state. One that stops needs nobody else.
    """
    state = {update.name: view.seen.values[update.name] for update in stage.updates}
    is_stuck = recruitment.adapt(view, state) & (endings == CONTINUES)
    for position in np.flatnonzero(is_stuck):
        values = {name: ", ".join(f"{x:.3g}" for x in value[position, 0]) for name, value in state.items()}
        described = " and ".join(f"`{name}` is {value}" for name, value in values.items())
        problem = FitProblem(NO_UPDATE, f"nobody else can be drawn when {described}")
        fits.fail(np.arange(len(fits)) == position, problem)
    if is_stuck.any():
        fits.blank_estimates(is_stuck)
    return np.where(is_stuck, UNKNOWN, endings)


def _read_by_the_fit(analysis: AnalysisPlan, stage: Stage) -> set[str]:
    """Return the names in the estimands, and in the probabilities, estimates and predictions of a stage."""
    resolved, terms = analysis.resolved, [term for term in stage.terms if term.function]
    if any(term.function == "predictive" for term in terms):
        return {update.name for look in resolved.looks for update in look.updates}
    return names(*map(resolved.expression, [*resolved.estimands, *(term.node for term in terms)]))


def _place_of(plan: ScenarioPlan, analysis: AnalysisPlan, name: str) -> Where:
    """Return where the study updates a part of the state: its line, or all the looks if it has several."""
    spec = analysis.resolved.spec
    looks = ("looks",) if spec.looks is None else ("analyses", spec.variant_of or analysis.name, "looks")
    entries = [position for position, look in enumerate(plan.study.looks_of(spec)) if name in look.update]
    return (*looks, entries[0], "update", name) if len(entries) == 1 else looks
