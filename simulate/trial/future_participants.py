"""The participants still to come, before their outcomes: their entries, their arms and their covariates.

They enter at the rate seen so far, and allocation goes on as planned, under the state as it now stands.
Covariates are a bootstrap sample, within arms, of those enrolled so far, and so are the blanks.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from ...study.errors import mistake
from ...study.language.distributions import RANDOM, Distribution
from ...study.language.evaluate import evaluate
from ...study.language.expression import Call, calls, is_call, names
from ...study.language.functions import Array
from ...study.timing import NOW
from ..data.adaptive import allocation_ratio
from ..data.allocation import allocate
from ..data.draw import draw_line
from ..data.streams import Noise, Shape
from .future_data import FutureDataRecipe
from .future_refusals import refuse_changing_category, refuse_early_switch
from .nearest_donors import as_points, nearest_donors
from .simple_randomisation import refuse_unlikely_split


@dataclass(frozen=True)
class TrialStreams(Noise):
    """One stream for each trial, whose futures lie together along the first axis of whatever is drawn."""

    generators: Sequence[np.random.Generator]

    def uniform(self, key: str, shape: Shape) -> Array:
        uniforms = np.empty(shape)
        for generator, futures in zip(self.generators, self._parts(shape), strict=True):
            generator.random(out=uniforms[futures])
        return uniforms

    def draw(self, key: str, shape: Shape, distribution: Distribution, parameters: list[Array]) -> Array:
        if distribution.draw is None:
            return distribution.quantile(self.uniform(key, shape), *parameters)
        drawn = np.empty(shape)
        for generator, futures in zip(self.generators, self._parts(shape), strict=True):
            of_the_trial = [value if len(value) == 1 else value[futures] for value in parameters]
            drawn[futures] = distribution.draw(generator, drawn[futures].shape, *of_the_trial)
        return drawn

    def _parts(self, shape: Shape) -> list[slice]:
        futures = shape[0] // len(self.generators)
        return [slice(first, first + futures) for first in range(0, shape[0], futures)]


def future_participants(
    recipe: FutureDataRecipe,
    so_far: Mapping[str, Array],
    enrolled: int,
    shape: tuple[int, int],
    generator: np.random.Generator,
) -> tuple[dict[str, Array], Array | None]:
    """Return the values at entry of one trial's remaining participants, and whom they copy, if anyone.

    `so_far` holds the values of its `enrolled` participants. `shape` is the number of futures, and of
    participants to come in each.
    """
    for name, column in recipe.switches.items():
        refuse_early_switch(name, so_far[name][0, :, 0], column[:, 0])
    for name, line in recipe.randomised.items() if recipe.analysis.is_real else ():
        refuse_unlikely_split(name, line, recipe.plan.constants, so_far[name])
    noise, arms = TrialStreams([generator]), {}
    for name, line in recipe.allocations.items():
        if is_call(line, "allocate"):
            is_fixed = names(line).isdisjoint(recipe.plan.study.state)
            arms[name] = _next_arms(
                line, so_far, so_far[name][0, :, 0] if is_fixed else None, shape, generator
            )
        else:
            arms[name] = draw_line(name, line, so_far, noise, *shape)
    future = dict(arms)
    if recipe.clock and recipe.clock.entry in recipe.columns - {"row"}:
        is_regular = recipe.entry_line is not None and not calls(recipe.entry_line, *RANDOM)
        entries = _own_entries(recipe, so_far, so_far[recipe.clock.entry][0, :, 0])
        future[recipe.clock.entry] = _next_entries(entries, so_far[NOW].item(), is_regular, shape, generator)
    if not recipe.copied:
        return future, None
    for name, groups in recipe.groups_of.items():
        for group, column in groups.items():
            if not np.isin(column[enrolled : enrolled + shape[1]], column[:enrolled]).all():
                refuse_changing_category(name, so_far[name], group)
    for name in recipe.dated:
        assert recipe.clock
        refuse_changing_category(name, so_far[name], recipe.clock.entry)
    rows = {**recipe.plan.constants, "row": enrolled + np.arange(shape[1], dtype=float).reshape(1, -1, 1)}
    for name, in_rows in recipe.rotation.items():
        arms[name] = np.broadcast_to(evaluate(in_rows, rows, clean=True), (*shape, 1))
    for name, column in recipe.groups.items():
        arms = {name: np.broadcast_to(column[enrolled : enrolled + shape[1]], (*shape, 1))} | arms
    donors = choose_donors(np.arange(enrolled), so_far, arms, shape, generator)
    return future | _copies(recipe, so_far, arms, donors, generator), donors


def choose_donors(
    candidates: Array,
    so_far: Mapping[str, Array],
    arms: Mapping[str, Array],
    shape: tuple[int, int],
    generator: np.random.Generator,
) -> Array:
    """Choose one of the candidates for each participant of each future: from the same arm, if it has any."""
    donors = candidates[generator.integers(len(candidates), size=shape)]
    for joining, alike in _by_arm(candidates, so_far, arms):
        donors.put(joining, alike[generator.integers(len(alike), size=len(joining))])
    return donors


def choose_near_donors(
    candidates: Array,
    so_far: Mapping[str, Array],
    arms: Mapping[str, Array],
    points: tuple[Array, Array],
    generator: np.random.Generator,
) -> Array:
    """Choose as `choose_donors` does, but among the nearest. `points` are those so far, and those wanted."""
    past, wanted = points
    pools, pool_of = [candidates], np.zeros(len(wanted), int)
    for joining, alike in _by_arm(candidates, so_far, arms):
        pool_of[joining] = len(pools)
        pools.append(alike)
    donors = np.empty(len(wanted), int)
    for number in np.unique(pool_of).tolist():
        pool, is_served = pools[number], pool_of == number
        donors[is_served] = pool[nearest_donors(past[pool], wanted[is_served], generator)]
    return donors


def _by_arm(
    candidates: Array, so_far: Mapping[str, Array], arms: Mapping[str, Array]
) -> Iterator[tuple[Array, Array]]:
    """Yield the flat positions of those who join each combination of groups and arms, and its candidates.

    Each column in turn narrows the candidates, unless none would be left.
    """
    if not arms:
        return
    past = {name: so_far[name][0, candidates, 0] for name in arms}
    wanted = {name: arm[..., 0].ravel() for name, arm in arms.items()}
    combination = np.zeros(1, int)
    for name, column in wanted.items():
        levels = np.unique(past[name])
        place = levels.searchsorted(column).clip(max=len(levels) - 1)
        combination = combination * (len(levels) + 1) + np.where(levels[place] == column, place, len(levels))
    for code in np.unique(combination).tolist():
        joining, is_alike = np.flatnonzero(combination == code), np.ones(len(candidates), bool)
        for name, column in wanted.items():
            narrowed = is_alike & (past[name] == column[joining[0]])
            is_alike = narrowed if narrowed.any() else is_alike
        yield joining, candidates[is_alike]


def _copies(
    recipe: FutureDataRecipe,
    so_far: Mapping[str, Array],
    arms: Mapping[str, Array],
    donors: Array,
    generator: np.random.Generator,
) -> dict[str, Array]:
    """Return the donors' covariates.

    Those that the plan left blank in a donor come from a second one: measured, and near in the rest.
    """
    copies, second = {name: so_far[name][0][donors] for name in recipe.copied}, donors.copy()
    for name in (name for name in recipe.copied if name in recipe.planned_blanks):
        is_planned = evaluate(recipe.planned_blanks[name], so_far, clean=True) != 0
        is_unmeasured = (is_planned & (so_far[name] != so_far[name]))[0].any(-1)
        measured, lacking = np.flatnonzero(~is_unmeasured), is_unmeasured[donors]
        if len(measured) == 0:
            cause = f"`predictive` cannot copy `{name}`, which has been measured in nobody so far"
            raise mistake(cause, "put the look later, or give it a likelihood")
        wanted = lacking & is_unmeasured[second]
        known = {column: values[wanted] for column, values in copies.items()}
        joining = {column: arm[wanted] for column, arm in arms.items()}
        second[wanted] = _second_donors(measured, so_far, joining, known, generator)
        copies[name][lacking] = so_far[name][0][second[lacking]]
    return copies


def _second_donors(
    candidates: Array,
    so_far: Mapping[str, Array],
    arms: Mapping[str, Array],
    covariates: Mapping[str, Array],
    generator: np.random.Generator,
) -> Array:
    """Choose for each of some participants a candidate who is near in the covariates that they have."""
    has_value = np.column_stack([(values == values).all(-1) for values in covariates.values()])
    donors = np.empty(len(has_value), int)
    for pattern in np.unique(has_value, axis=0):
        is_served, known = (has_value == pattern).all(axis=1), list(compress(covariates, pattern))
        joining = {name: arm[is_served][None] for name, arm in arms.items()}
        if known:
            points = as_points([so_far[x][0] for x in known], [covariates[x][is_served] for x in known])
            donors[is_served] = choose_near_donors(candidates, so_far, joining, points, generator)
        else:
            (donors[is_served],) = choose_donors(candidates, so_far, joining, (1, is_served.sum()), generator)
    return donors


def _next_arms(
    line: Call,
    values: Mapping[str, Array],
    past_arms: Array | None,
    shape: tuple[int, int],
    generator: np.random.Generator,
) -> Array:
    """Allocate what the past arms leave of the open permuted block in a random order, and then new blocks.

    A greater imbalance than one block allows, as from strata or from external controls, is never made up.
    """
    futures, to_come = shape
    per_block = allocation_ratio(line, values, 1)[0].astype(int)
    new_blocks = allocate(TrialStreams([generator]), "", futures, to_come, per_block.tolist(), None, None)
    if past_arms is None:
        return new_blocks
    arms = np.arange(len(per_block))
    blocks_begun = math.ceil(np.isin(past_arms, arms).sum() / per_block.sum())
    due = blocks_begun * per_block - np.count_nonzero(past_arms[:, None] == arms, axis=0)
    if (due < 0).any() or (due > per_block).any() or not due.any():
        return new_blocks
    open_block = generator.permuted(np.tile(arms.repeat(due), (futures, 1)), axis=1)
    return np.concatenate([open_block[..., None], new_blocks], axis=1)[:, :to_come]


def like_those_to_come(groups: Mapping[str, Array], so_far: Mapping[str, Array], enrolled: int) -> Array:
    """Mark the enrolled who are in each of the groups to which all those to come belong.

    That leaves out external patients who are listed first, with a column such as `trial: row >= 100`. A real
    file's own column says who they are.
    """
    is_alike = np.ones(enrolled, bool)
    for name, column in groups.items():
        if (column[enrolled:] == column[-1]).all():
            is_alike &= so_far.get(name, column[None])[0, :enrolled, 0] == column[-1]
    return is_alike


def _own_entries(recipe: FutureDataRecipe, so_far: Mapping[str, Array], entries: Array) -> Array:
    """Return the entries of those who are like those to come, if they show a pace, or else all."""
    own = entries[like_those_to_come(recipe.groups_of_entry, so_far, len(entries))]
    return own if len(np.unique(own)) > 1 else entries


def _next_entries(
    entries: Array, now: float, is_regular: bool, shape: tuple[int, int], generator: np.random.Generator
) -> Array:
    """Return later entry times: a Poisson process from `now`, or even steps if the past ones were not drawn.

    With the first entry at time e, and m entries after e, the mean gap is (now - e)/m: the reciprocal of the
    maximum-likelihood rate given the first entry, which needs no date for the start of the trial.
    """
    mean_gap = (now - entries[0]) / max(np.count_nonzero(entries > entries[0]), 1)
    gaps = np.ones((1, shape[1])) if is_regular else generator.standard_exponential(shape)
    return np.asarray((now + mean_gap * gaps.cumsum(axis=1))[..., None])
