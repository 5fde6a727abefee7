"""Several blocks of simulated trials as one batch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...models.batch import Batch
from ..plan import ScenarioPlan
from .ragged import real_rows, widened

# A batch has a fixed cost in Python, of about a millisecond and again at each look, which many trials should
# share. These limits were chosen by timing, and affect only speed and memory.
WANTED_TRIALS = 16
MOST_VALUES = 2**22  # in all the columns of those trials: 34 MB
WANTED_TRIALS_WITH_LOOKS = 512
MOST_BLOCKS = 4
LOOKS_PER_BLOCK = 3


def blocks_together(plan: ScenarioPlan, block_size: int) -> int:
    """Return how many blocks to analyse at once: several if the trials are large, or have many looks."""
    looks = max(len(analysis.resolved.looks) for analysis in plan.analyses.values())
    for_looks = min(WANTED_TRIALS_WITH_LOOKS // block_size + 1, looks // LOOKS_PER_BLOCK, MOST_BLOCKS)
    for_size = min(WANTED_TRIALS, MOST_VALUES // values_per_trial(plan)) // block_size
    return max(for_looks, for_size, 1)


def values_per_trial(plan: ScenarioPlan) -> int:
    """Return how many numbers one simulated trial holds."""
    scope = plan.resolved.scope
    drawn = (axes for name, axes in scope.names.items() if name not in scope.constants)
    return sum((axes.size or 1) * (plan.rows if axes.rows else 1) for axes in drawn)


def joined(blocks: Sequence[Batch]) -> Batch:
    """Return the trials of all the blocks in turn. A value that is the same in every trial is kept once."""
    if len(blocks) == 1:
        return blocks[0]
    width = max(block.n for block in blocks)
    blocks = [widened(block, width) for block in blocks]
    values = dict(blocks[0].values)
    for name, first in blocks[0].values.items():
        parts = [block.values[name] for block in blocks]
        if not all(len(part) == 1 and np.array_equal(part, first) for part in parts):
            shapes = [(len(block), *first.shape[1:]) for block in blocks]
            values[name] = np.concatenate(list(map(np.broadcast_to, parts, shapes)))
    replicates = np.concatenate([block.replicates for block in blocks])
    return replace(blocks[0], replicates=replicates, values=values, mask=real_rows(values, width))
