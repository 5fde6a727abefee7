"""Draws from the posterior predictive distribution of a whole trial, given its data at a look.

Each future takes one draw of the parameters from the posterior, then new participants, and then their
outcomes from the analysis's own likelihood. Nothing in it reads how the study truly generates them.
"""

from dataclasses import replace

import numpy as np

from ...models.batch import Batch
from ...models.conjugate.engine import ConjugatePosterior
from ...models.engine import Seeds
from ...study.language.evaluate import evaluate
from ...study.language.expression import Call, Name, Node, Number, names, rewrite
from ...study.language.functions import OVER_PARTICIPANTS, Array
from ...study.program import Likelihood
from ..data.draw import draw_line
from ..data.streams import Independent
from .future_data import FutureDataRecipe
from .future_participants import future_participants


def completed_trials(
    recipe: FutureDataRecipe, posterior: ConjugatePosterior, position: int, first: int, count: int
) -> Batch:
    """Return `count` futures of the trial at this position of the posterior, from future number `first`."""
    plan, seen = recipe.plan, posterior.solution.batch.take([position])
    n, to_come = plan.resolved.n, plan.resolved.n - seen.n
    seeds = recipe.seeds.child("predictive", seen.n, seen.replicates[0], first)
    unread = seen.columns - recipe.columns
    values, mask = {name: value for name, value in seen.values.items() if name not in unread}, seen.mask
    if to_come > 0:
        future, analysed = future_participants(recipe, seen, count, seeds)
        draws = replace(posterior, seeds=seeds).sample(count, np.array([position]))
        parameters = {name: value[0][:, None] for name, value in draws.items()}
        for name in recipe.order:
            if name in recipe.outcomes:
                future |= _draw_outcome(
                    recipe.outcomes[name], seen, future | parameters, seeds, count, to_come
                )
            elif name not in recipe.events:  # an event indicator is drawn with its time
                future[name] = evaluate(plan.study.lines[name], future)
        values |= {name: _appended(values[name], future[name], seen.n, n) for name in recipe.columns}
        mask = _appended(mask, analysed, seen.n, n)
    replicates = seeds.integer("numbers", size=4) + np.arange(count)  # they seed any fit that takes draws
    return Batch(replicates, n, values, frozenset(recipe.columns), mask)


def _appended(past: Array, future: Array, at: int, n: int) -> Array:
    """Return the first `at` participants of one trial, followed by the rest in each future."""
    whole = np.empty((len(future), n, past.shape[-1]), np.result_type(past, future))
    whole[:, :at], whole[:, at:] = past, future
    return whole


def _draw_outcome(
    likelihood: Likelihood, seen: Batch, values: dict[str, Array], seeds: Seeds, count: int, to_come: int
) -> dict[str, Array]:
    """Draw future outcomes from a likelihood, with their event indicators if it is censored.

    A summary such as `mean(x)` keeps the value that the posterior was fitted with.
    """

    def as_fitted(node: Node) -> Node | None:
        is_summary = isinstance(node, Call) and node.function in OVER_PARTICIPANTS
        if not is_summary or not names(node) <= seen.values.keys():
            return None
        placeholder = f"#{len(values)}"
        values[placeholder] = seen.evaluate(node)
        return Name(placeholder)

    (outcome,) = names(likelihood.observed)
    density = rewrite(likelihood.distribution, as_fitted)
    assert isinstance(density, Call)
    sized = replace(density, keywords=(("size", Number(likelihood.axes.size or 1)),))
    drawn = draw_line(outcome, sized, values, Independent(seeds), count, to_come)
    if not isinstance(likelihood.event, Name):
        return {outcome: drawn}
    event, so_far = likelihood.event.id, seen.data(0)
    uniforms = seeds.generator().random(drawn.shape)
    censored_at = censoring_times(so_far[outcome].ravel(), so_far[event].ravel(), uniforms)
    return {outcome: np.minimum(drawn, censored_at), event: (drawn <= censored_at).astype(float)}


def censoring_times(times: Array, events: Array, uniforms: Array) -> Array:
    """Draw censoring times by inverting their reverse Kaplan-Meier estimate.

    That is G(t) = Π (1 - 1/r) over the censored times up to t, where r participants are still at risk. At a
    tie the events come first. The mass that G leaves past the last time is never censored.
    """
    order = np.lexsort((-events, times))
    at_risk = np.arange(len(times), 0, -1)
    uncensored = np.cumprod(np.where(events[order] == 0, 1 - 1 / at_risk, 1.0))
    return np.asarray(np.append(times[order], np.inf)[(1 - uncensored).searchsorted(uniforms, "right")])
