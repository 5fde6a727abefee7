"""Trials with different numbers of rows, as one rectangular batch whose mask marks the real rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...models.batch import ROW_COUNT, Batch
from ...study.language.functions import Array


def stacked(parts: Sequence[Array]) -> Array:
    """One column of several trials, each of shape `(1, participant, vector)`, padded to the longest."""
    width = max(1, *(part.shape[1] for part in parts))
    return np.concatenate([_padded(part, width) for part in parts])


def padded_width(values: Mapping[str, Array], n: int) -> int:
    """The rows of the longest trial, where trials have their own numbers of rows; and otherwise `n`."""
    return max(int(values[ROW_COUNT].max()), 1) if ROW_COUNT in values else n


def real_rows(values: Mapping[str, Array], width: int) -> Array:
    """The mask of the rows that are not padding."""
    if ROW_COUNT not in values or (values[ROW_COUNT] == width).all():
        return np.ones((1, width, 1), bool)
    return np.arange(width).reshape(1, width, 1) < values[ROW_COUNT]


def widened(block: Batch, width: int) -> Batch:
    """A block of generated trials, padded to this many rows."""
    if block.n == width:
        return block
    columns = {name: _padded(block.values[name], width) for name in block.columns}
    return replace(block, n=width, values={**block.values, **columns}, mask=real_rows(block.values, width))


def _padded(column: Array, width: int) -> Array:
    """The padding repeats the last row, and so is valid wherever the data are. An empty trial gets blanks."""
    count, rows, size = column.shape
    if rows == width:
        return column
    if rows == 0:
        return np.full((count, width, size), np.nan)
    return column[:, np.minimum(np.arange(width), rows - 1)]
