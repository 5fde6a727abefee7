"""Participants whom the drawing model does not describe at a look. That must not matter to a future.

They are those whom its `rows:` leave out, and those with a blank or a pending value in what it reads.
"""

import numpy as np

from ...results.truth_values import TruthValues
from ...study.counting import Counted
from ...study.errors import mistake
from ...study.forecaster import conjuncts
from ...study.language.evaluate import evaluate
from ...study.language.expression import Node, calls, names
from ...study.language.functions import OVER_PARTICIPANTS, Array
from .future_rows import FutureRows

FIRST_MOMENT = 1e-9  # someone who enters at the very time of a look has had less follow-up than this


def refuse_undescribed(futures: FutureRows, outcome: str, is_undescribed: Array) -> None:
    """Refuse if such participants still await an outcome, and those of them so far show that it would count.

    It counts if it is an event towards the `end`, or if the final analysis takes them in.
    """
    recipe, values = futures.recipe, futures.values
    is_unknown = futures.is_unknown(outcome).repeat(futures.count, axis=0)
    is_waiting, is_past = is_undescribed & is_unknown, is_undescribed & ~is_unknown
    counted = {end.counting.column for end in recipe.final.ends if end.counting.kind is Counted.EVENTS}
    for event in names(recipe.outcomes[outcome].event) if outcome in counted else ():
        if is_waiting.any() and (is_past & (values[event] == 1)).any():
            cause = (
                f"`end` counts `{event}` in those whom the model leaves out, so `predictive` cannot date it"
            )
            raise mistake(cause, "drop `rows:` and give them parameters of their own in the model")
    if recipe.analysis.resolved.forecaster:
        is_analysed = _analysed_if_seen(futures, outcome)
        if (is_waiting & is_analysed).any() and (is_past & is_analysed & ~np.isnan(values[outcome])).any():
            cause = f"`predict_with` cannot draw `{outcome}` for some who are analysed: it reads a blank"
            raise mistake(cause, "let it allow for the blank, as in where(missing(x), 0, x)")


def refuse_early_outcome(futures: FutureRows, outcome: str) -> None:
    """Refuse if someone's outcome, or some of their follow-up, is known before what its likelihood reads.

    The pending value would be drawn without regard to it, which dilutes their association.
    """
    clock, seen = futures.recipe.plan.resolved.clock, futures.seen
    distribution = futures.recipe.outcomes[outcome].distribution
    waiting = clock.pending_where(distribution) if clock else None
    if clock is None or waiting is None:
        return
    values = seen.values[outcome]
    is_known = values > FIRST_MOMENT if outcome in clock.events else ~np.isnan(values)
    is_waiting = seen.evaluate(waiting) != 0
    if is_waiting.shape[-1] != values.shape[-1]:
        is_waiting = is_waiting.any(-1, keepdims=True)
    if (is_known & is_waiting & seen.mask).any():
        later = min(names(distribution) & clock.shapes.keys())
        cause = f"`predictive` cannot draw a pending `{later}` for someone whose `{outcome}` is already seen"
        raise mistake(cause, "let each likelihood read only what is known before its own outcome")


def _analysed_if_seen(futures: FutureRows, outcome: str) -> Array:
    """Return who meets those of the final analysis's conditions that are settled before this outcome."""
    recipe = futures.recipe
    resolved = recipe.analysis.resolved
    settled = futures.values.keys() - recipe.order[recipe.order.index(outcome) :]

    def meets(rows: Node | None) -> Array:
        holds = np.ones((1, 1, 1), bool)
        for condition in conjuncts(rows):
            if names(condition) <= settled and not calls(condition, *OVER_PARTICIPANTS):
                holds = holds & TruthValues.from_numbers(evaluate(condition, futures.values)).holds
        return holds.any(-1, keepdims=True)

    likelihoods = (
        [line for line in resolved.program.likelihoods if line.axes.rows] if resolved.program else []
    )
    by_likelihood = np.broadcast_arrays(*[meets(line.rows) for line in likelihoods] or [meets(None)])
    return np.asarray(meets(resolved.spec.rows) & np.any(by_likelihood, axis=0))
