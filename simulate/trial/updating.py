"""The updates of a look: each line in turn changes the state, and later ones read it as changed."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...models.batch import Batch
from ...results.fits import Fits
from ...results.problems import FitProblem
from ...study.language.evaluate import evaluate
from ...study.language.expression import names
from ...study.rules import terms_in
from ...study.stages import Stage
from ..judging import term_values
from ..methods.fitting import data_terms
from ..plan import AnalysisPlan, ScenarioPlan


def apply_updates(
    plan: ScenarioPlan,
    analysis: AnalysisPlan,
    stage: Stage,
    seen: Batch,
    fits: Fits,
    refit: Callable[[Batch], Fits],
) -> Batch:
    """Return what the look sees, with its state updated, and bring `fits` in line with that state.

    The posterior itself reads the state as it was before the look. But a probability or an estimate that is
    yet to be used may read the new one, and is then worked out again, on the same random numbers, where it
    has changed.
    """
    for position, update in enumerate(stage.updates):
        old = seen.values[update.name]
        new = evaluate(update.logic, {**plan.constants, **term_values(update, fits)}, clean=True)
        is_unknown = np.broadcast_to(~np.isfinite(new).all((1, 2)), len(fits))
        if (is_unknown & ~fits.failed).any():
            fits.fail(is_unknown & ~fits.failed, FitProblem("no update", f"`{update.name}` has no value"))
        new = np.where(fits.failed[:, None, None], old, new)
        seen = replace(seen, values={**seen.values, update.name: new})
        changed = np.flatnonzero((new != old).any((1, 2)))
        remaining = replace(stage, updates=stage.updates[position + 1 :])
        if len(changed) and update.name in _read_by_the_fit(analysis, remaining):
            fits.put(changed, refit(seen.take(changed)))
        reading = [term for term in terms_in(remaining.rules) if update.name in names(term.node)]
        fits.terms |= data_terms(reading, seen.where(analysis.resolved.spec.rows))
    if fits.failed.any():
        fits.blank_estimates(fits.failed)
    return seen


def _read_by_the_fit(analysis: AnalysisPlan, stage: Stage) -> set[str]:
    """The names in the estimands, and in the probabilities, estimates and predictions of a stage's rules."""
    resolved, terms = analysis.resolved, [term for term in stage.terms if term.function]
    if any(term.function == "predictive" for term in terms):
        return {update.name for look in resolved.looks for update in look.updates}
    return names(*map(resolved.expression, [*resolved.estimands, *(term.node for term in terms)]))
