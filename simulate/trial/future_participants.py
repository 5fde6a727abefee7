"""The participants still to come, before their outcomes: their arms, their covariates and who is analysed.

Allocation goes on as planned. Covariates are a bootstrap sample, within arms, of those analysed so far. A
participant whom the design makes eligible is analysed with the probability observed so far.
"""

import math
from collections.abc import Mapping, Set

import numpy as np

from ...models.batch import Batch
from ...models.engine import Seeds
from ...results.truth_values import TruthValues
from ...study.language.evaluate import evaluate
from ...study.language.expression import Name, names
from ...study.language.functions import Array
from ..data.allocation import allocate
from ..data.streams import Independent
from .future_data import FutureDataRecipe
from .sufficient.fixed_groups import one_block


def future_participants(
    recipe: FutureDataRecipe, seen: Batch, count: int, seeds: Seeds
) -> tuple[dict[str, Array], Array]:
    """Return the values of one trial's remaining participants in `count` futures, and who is analysed."""
    plan = recipe.plan
    to_come = plan.resolved.n - seen.n
    arms = {}
    for name, line in sorted(recipe.allocations.items()):
        so_far = seen.values[name][0, :, 0]
        if not np.isnan(so_far).any():  # otherwise the open block is not known, and the arm is copied
            arms[name] = _next_arms(one_block(plan, line), so_far, count, to_come, seeds.child(name))
    future = {name: value for name, value in seen.values.items() if name not in seen.columns}
    future |= arms | {"row": np.arange(seen.n, seen.n + to_come, dtype=float).reshape(1, to_come, 1)}

    computed = [plan.study.lines[name] for name in recipe.order if name not in recipe.generated]
    copied = (recipe.columns | names(*computed)) - future.keys() - set(recipe.order)
    share_analysed = seen.mask.sum() / _count_eligible(recipe, seen, {"row", *arms})
    if not copied and share_analysed >= 1:
        return future, np.ones((1, to_come, 1), bool)
    generator = seeds.generator("participants")
    donors = _donors(seen, arms, (count, to_come), generator)
    future |= {name: seen.values[name][0][donors] for name in copied}
    return future, generator.random((count, to_come, 1)) < share_analysed


def _next_arms(block: Array, so_far: Array, count: int, to_come: int, seeds: Seeds) -> Array:
    """Allocate what is left of the open permuted block in a random order, and then new blocks."""
    per_block = np.bincount(block)
    arms = np.arange(len(per_block))
    blocks_begun = math.ceil(len(so_far) / len(block))
    due = blocks_begun * per_block - np.count_nonzero(so_far[:, None] == arms, axis=0)
    open_block = seeds.generator().permuted(np.tile(arms.repeat(due.clip(0)), (count, 1)), axis=1)
    new_blocks = allocate(Independent(seeds), "blocks", count, to_come, per_block.tolist(), None, None)
    return np.concatenate([open_block[..., None], new_blocks], axis=1)[:, :to_come]


def _count_eligible(recipe: FutureDataRecipe, seen: Batch, by_design: Set[str]) -> int:
    """Count those so far who meet the conditions of `rows:` that follow from `by_design` alone.

    Every fit applies those conditions itself, so they must not lower the probability of being analysed too.
    """
    values = {**seen.values, "row": np.arange(seen.n, dtype=float).reshape(1, -1, 1)}
    for name in recipe.order:
        if recipe.sources(Name(name)) <= by_design:
            values[name] = evaluate(recipe.plan.study.lines[name], values)
    eligible = np.ones((1, seen.n, 1), bool)
    for condition, sources in recipe.conditions.items():
        if sources <= by_design:
            eligible &= TruthValues.from_numbers(evaluate(condition, values)).holds
    return int(eligible.sum())


def _donors(
    seen: Batch, arms: Mapping[str, Array], shape: tuple[int, int], generator: np.random.Generator
) -> Array:
    """Choose an analysed participant for each future one to copy: from the same arm, if that has any."""
    analysed = np.flatnonzero(seen.mask[0, :, 0])
    donors = generator.choice(analysed, shape)
    for name, future_arms in arms.items():
        past_arms = seen.values[name][0, analysed, 0]
        for arm in np.unique(past_arms):
            joining = np.flatnonzero(future_arms == arm)
            donors.put(joining, generator.choice(analysed[past_arms == arm], len(joining)))
    return donors
