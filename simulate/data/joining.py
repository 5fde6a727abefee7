"""Several blocks of simulated trials as one batch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...models.batch import Batch
from ..plan import ScenarioPlan

# Each look has a fixed cost, which many trials should share. These limits affect only speed and memory.
WANTED_TRIALS = 512
MOST_BLOCKS = 4
LOOKS_PER_BLOCK = 3


def blocks_together(plan: ScenarioPlan, block_size: int) -> int:
    """Return how many blocks to analyse at once: several if each has few trials, with many looks."""
    looks = max(len(analysis.resolved.looks) for analysis in plan.analyses.values())
    return max(min(WANTED_TRIALS // block_size + 1, looks // LOOKS_PER_BLOCK, MOST_BLOCKS), 1)


def joined(blocks: Sequence[Batch]) -> Batch:
    """Return the trials of all the blocks in turn. A value that is the same in every trial is kept once."""
    if len(blocks) == 1:
        return blocks[0]
    values = dict(blocks[0].values)
    for name, first in blocks[0].values.items():
        parts = [block.values[name] for block in blocks]
        if not all(len(part) == 1 and np.array_equal(part, first) for part in parts):
            shapes = [(len(block), *first.shape[1:]) for block in blocks]
            values[name] = np.concatenate(list(map(np.broadcast_to, parts, shapes)))
    return replace(
        blocks[0], replicates=np.concatenate([block.replicates for block in blocks]), values=values
    )
