"""A number of replicates of one scenario, as arrays."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..study.language.evaluate import evaluate
from ..study.language.expression import Node
from ..study.language.functions import Array

# The value that holds each trial's number of rows, where a Python generator may return any number.
ROW_COUNT = "<row count>"


@dataclass(frozen=True)
class Batch:
    """Every value has shape `(replicate, participant, vector)`, with length 1 where it does not vary.

    `values` holds the scenario's values, the parameters and the columns, which `columns` names.
    `mask` is Boolean, and marks the participants that are analysed. The analyses of one batch may leave
    work in `shared` for each other, under a key that says which replicates and participants it is about.
    """

    replicates: Array
    n: int
    values: Mapping[str, Array]
    columns: frozenset[str]
    mask: Array
    shared: dict[Hashable, Any] | None = None

    def __len__(self) -> int:
        return len(self.replicates)

    def evaluate(self, node: Node) -> Array:
        return evaluate(node, self.values, self.mask)

    def per_replicate(self, node: Node) -> Array:
        """A value that does not vary by participant, with shape `(replicate, vector)`."""
        value = self.evaluate(node)[:, 0]
        return np.broadcast_to(value, (len(self), value.shape[-1]))

    def take(self, which: Array | slice | list[int]) -> "Batch":
        """Some of the replicates, by position."""

        def some(value: Array) -> Array:
            return value if len(value) == 1 else value[which]

        values = {name: some(value) for name, value in self.values.items()}
        return replace(self, replicates=self.replicates[which], values=values, mask=some(self.mask))

    def head(self, n: int) -> "Batch":
        """The first `n` participants. The study's `n` stays the planned size.

        Trials with their own `ROW_COUNT` have no looks and no planned size, and stay whole.
        """
        if ROW_COUNT in self.values:
            return self
        values = {
            name: value[:, :n] if name in self.columns else value for name, value in self.values.items()
        }
        return replace(self, n=n, values=values, mask=self.mask[:, :n])

    def only(self, columns: Collection[str]) -> "Batch":
        """The batch with no columns but these."""
        dropped = self.columns.difference(columns)
        values = {name: value for name, value in self.values.items() if name not in dropped}
        return replace(self, values=values, columns=self.columns - dropped)

    def where(self, rows: Node | None) -> "Batch":
        """The block with only those participants analysed for whom `rows` holds."""
        if rows is None:
            return self
        holds = self.evaluate(rows)
        return replace(self, mask=self.mask & (holds != 0) & ~np.isnan(holds))

    def data(self, position: int) -> dict[str, Array]:
        """One replicate's analysed participants, a column of shape `(participant, vector)` for each name."""
        one = self.take([position])
        return {
            name: value[0][one.mask[0, :, 0]] for name, value in one.values.items() if name in self.columns
        }
