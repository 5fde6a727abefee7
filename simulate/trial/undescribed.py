"""Participants whom the drawing model does not describe get no outcome in a future. That must not matter.

They are those whom its `rows:` leave out, and those with a blank in what it reads.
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
