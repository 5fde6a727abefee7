"""From a plan to blocks of simulated trials."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from ...models.batch import Batch
from ...study.errors import mistake, placed
from ...study.language.expression import Node, calls, is_call, names
from ...study.language.functions import Array
from ...study.state import adaptive_lines, as_earlier
from ..plan import ScenarioPlan
from .adaptive import KeptNoise
from .draw import draw_line
from .joining import joined, values_per_trial
from .ragged import padded_width, real_rows
from .streams import CommonRandomNumbers, Independent, IndependentByReplicate, Noise
from .supplied import supplied_columns
from .timeline import UNBLANKED, check_times, fully_followed

VALUES_PER_BLOCK = 2**18  # part of the random-number design: changing it changes every result
LARGEST_BLOCK = 4096  # replicates; part of the random-number design too
VALUES_PER_CHECK = 2**24  # in all the trials that one pre-flight check holds at once: 134 MB


def block_size(plan: ScenarioPlan) -> int:
    """Return how many replicates are generated together, which depends on the scenario alone."""
    widest = max(axes.size or 1 for axes in plan.resolved.scope.names.values())
    longest = max((axes.size or 1) * plan.rows for axes in plan.resolved.scope.names.values() if axes.rows)
    return min(max(VALUES_PER_BLOCK // max(widest, longest), 1), LARGEST_BLOCK)


def blocks(plan: ScenarioPlan, start: int, stop: int) -> Iterator[Batch]:
    """Yield the replicates from `start` up to `stop`. Each is the same however the range is cut."""
    size = block_size(plan)
    for first in range(start - start % size, stop, size):
        low, high = max(start, first), min(stop, first + size)
        if plan.study.random_numbers == "common":
            yield _generate(plan, np.arange(low, high), CommonRandomNumbers(plan.data_seeds, low))
        elif plan.supplied.generator:
            seeds = [plan.data_seeds.child(replicate) for replicate in range(low, high)]
            yield _generate(plan, np.arange(low, high), IndependentByReplicate(seeds))
        else:
            drawn = np.arange(first, first + size if _is_stratified(plan) else high)
            batch = _generate(plan, drawn, Independent(plan.data_seeds.child(first)))
            yield batch.take(slice(low - first, high - first))


def first_replicates(plan: ScenarioPlan, count: int) -> Batch:
    """Return the first `count` replicates as one block, or fewer if they would not fit in memory."""
    count = min(count, max(8 * VALUES_PER_BLOCK // plan.rows, 1), _most_trials(plan))
    return joined(list(blocks(plan, 0, count)))


def preflight_trials(plan: ScenarioPlan) -> Batch:
    """Generate two trials outside the run's own, or one if it is huge, to show that it can be done."""
    return _generate(
        plan, np.arange(min(2, _most_trials(plan))), Independent(plan.data_seeds.child("trial run"))
    )


def large_trial(plan: ScenarioPlan, n: int) -> Batch:
    """Join many trials of the planned size, under one draw of the parameters, into one of about `n`.

    There are fewer where each has so many values that they would not fit in memory.
    """
    count = min(max(n // plan.resolved.n, 1), _most_trials(plan))
    noise = Independent(plan.data_seeds.child("large"))
    batch = _generate(plan, np.arange(count), noise, draw_parameters(plan, noise, 1))
    values = {
        name: np.broadcast_to(value, (count, *value.shape[1:])).reshape(1, count * batch.n, -1)
        for name, value in batch.values.items()
        if name in batch.columns
    }
    n = count * batch.n
    mask = np.broadcast_to(batch.mask, (count, batch.n, 1)).reshape(1, n, 1)
    return Batch(np.arange(1), n, {**batch.values, **values}, batch.columns, mask)


def as_observed(plan: ScenarioPlan, batch: Batch, only: Collection[str] | None = None) -> Batch:
    """Return the block as analyses see it, once follow-up is over, with the blanks that `missing` calls for.

    With `only`, just those columns are blanked. Such a block may hold a column merely to decide another's
    blanks, and lack what decides that column's own, which is then left complete.
    """
    blanked = {
        name: np.where(batch.evaluate(condition) != 0, np.nan, batch.values[name])
        for name, condition in plan.study.missing.items()
        if only is None or (name in only and names(condition) <= batch.values.keys())
    }
    clock, columns = plan.resolved.clock, batch.columns
    if clock and only is None:
        blanked |= fully_followed(clock, replace(batch, values={**batch.values, **blanked}), batch.values)
    if (
        plan.study.weighting or clock or plan.study.state
    ):  # these go back to the values as they were generated
        blanked |= {UNBLANKED + name: batch.values[name] for name in blanked if name in plan.resolved.columns}
    return (
        replace(batch, values={**batch.values, **blanked}, columns=columns.union(blanked))
        if blanked
        else batch
    )


def draw_parameters(plan: ScenarioPlan, noise: Noise, count: int) -> dict[str, Array]:
    """Return the scenario's constants, with the random parameters drawn for `count` trials."""
    state = plan.resolved.starting_state
    values = {**plan.constants, **state, **as_earlier(state)}
    drawn = {name: line for name, line in plan.study.parameters.items() if name not in values}
    _add_lines("parameters", drawn, values, noise, count, 1)
    return values


def _most_trials(plan: ScenarioPlan) -> int:
    """Return how many trials a check may hold in memory at once."""
    return max(VALUES_PER_CHECK // values_per_trial(plan), 1)


def _is_stratified(plan: ScenarioPlan) -> bool:
    """Whether any allocation is stratified, so that a block must be generated whole.

    A stream gives a block's replicates in turn, so the first usually need no later ones. With strata, every
    trial draws as many permuted blocks as the one that needs the most.
    """
    lines = (*plan.study.parameters.values(), *plan.study.lines.values())
    return any(call.keyword("strata") for line in lines for call in calls(line, "allocate"))


def _generate(
    plan: ScenarioPlan, replicates: Array, noise: Noise, parameters: Mapping[str, Array] | None = None
) -> Batch:
    """Generate complete trials: parameters first, then supplied columns, then the lines of `generate`."""
    count, n = len(replicates), plan.resolved.n
    values = dict(parameters or draw_parameters(plan, noise, count))
    supplied = supplied_columns(plan.supplied, values, replicates, n, noise, plan.data_seeds)
    n = padded_width(supplied, n)
    values |= {"row": np.arange(n, dtype=float).reshape(1, n, 1), **supplied}
    adaptive, kept = adaptive_lines(plan.study), KeptNoise(source=noise)
    for name, line in plan.study.lines.items():
        is_redrawn = name in adaptive and not is_call(line, "allocate", "accrue")
        _add_lines("generate", {name: line}, values, kept if is_redrawn else noise, count, n)
        if name in adaptive and is_call(line, "allocate"):
            kept.uniform(f"{name}.restart", (count, n, 1))
    columns = frozenset(["row", *plan.resolved.columns, *kept.kept])
    trials = Batch(replicates, n, values | kept.kept, columns, real_rows(values, n))
    if plan.resolved.clock:
        check_times(plan.resolved.clock, trials)
    return trials


def _add_lines(
    section: str, lines: Mapping[str, Node], values: dict[str, Array], noise: Noise, count: int, n: int
) -> None:
    """Evaluate a section's lines from top to bottom, and add each to `values`."""
    for name, line in lines.items():
        with placed(section, name):
            value = draw_line(name, line, values, noise, count, n)
            if value.dtype != object and np.isnan(value.min()):
                hint = (
                    "look for the log or root of a negative number, 0/0, or a blank in a column that it reads"
                )
                raise mistake(f"`{name}` is not a number in some trials", hint)
            values[name] = np.broadcast_to(value, (len(value), n, value.shape[-1]))
