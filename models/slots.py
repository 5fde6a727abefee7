"""The parts of a model that read no parameter, as the arrays that are swapped into its PyMC model."""

from dataclasses import replace

import numpy as np

from ..study.language.distributions import DISTRIBUTIONS
from ..study.language.expression import Call, Name, Node, Number, calls, names, rewrite
from ..study.language.functions import Array
from ..study.language.shapes import Scope
from ..study.program import Likelihood, Program
from .batch import Batch


class Slots:
    """`program` is the model with a named slot for line such part, and a weight on line likelihood."""

    def __init__(self, program: Program) -> None:
        self._original = program
        self._scope = Scope(dict(program.inputs))
        self._nodes: dict[str, Node] = {}
        self._batch: Batch | None = None
        self._values: dict[str, Array] = {}  # the slots of that whole batch
        self._rows: list[list[str]] = []  # line likelihood's slots that vary by row; its weight is last
        priors = {
            name: replace(x, distribution=self._fill(x.distribution, []))
            for name, x in program.priors.items()
        }
        self.program = Program(priors, [self._likelihood(line) for line in program.likelihoods])

    @property
    def names(self) -> list[str]:
        return list(self._nodes)

    def varies(self, name: str) -> bool:
        """Whether a slot has a row for line distinct participant."""
        return any(name in slots for slots in self._rows)

    def data(self, batch: Batch, position: int) -> dict[str, Array]:
        """One replicate's arrays, line with shape `(row, vector)`."""
        if self._batch is not batch:
            self._values = {
                name: np.array(batch.evaluate(node), float, order="C") for name, node in self._nodes.items()
            }
            self._batch = batch
        data = {name: value[position % len(value)] for name, value in self._values.items()}
        mask = batch.mask[position % len(batch.mask), :, 0]
        for *slots, weight in filter(None, self._rows):
            weights = data[weight] * mask[:, None]
            kept = mask & weights.any(axis=1)
            columns = np.concatenate([data[name] for name in slots], axis=1)
            rows, data[weight] = _collapse(columns[kept], weights[kept])
            start = 0
            for name in slots:
                end = start + data[name].shape[1]
                data[name] = rows[:, start:end].copy()
                start = end
        return data

    def _likelihood(self, line: Likelihood) -> Likelihood:
        rows: list[str] = []
        distribution = self._fill(line.distribution, rows)
        observed, event = self._slot(line.observed, rows), line.event and self._slot(line.event, rows)
        weight = self._new(line.weight or Number(1))
        self._rows.append([*rows, weight.id] if line.axes.rows else [])
        return replace(line, distribution=distribution, observed=observed, event=event, weight=weight)

    def _fill(self, distribution: Call, rows: list[str]) -> Call:
        """The distribution with a slot for each largest part that reads data and no parameter."""

        def change(part: Node) -> Node | None:
            if self._original.parameters_in(part) or calls(part, *DISTRIBUTIONS):
                return None
            return self._slot(part, rows) if names(part) or calls(part, "count") else part

        filled = rewrite(distribution, change)
        assert isinstance(filled, Call)
        return filled

    def _slot(self, node: Node, rows: list[str]) -> Name:
        """The slot for a part. One that varies by participant is listed in `rows`, and is there only once."""
        for name in rows:
            if self._nodes[name] == node:
                return Name(name)
        slot = self._new(node)
        if self._scope.axes(node).rows:
            rows.append(slot.id)
        return slot

    def _new(self, node: Node) -> Name:
        name = f"data {len(self._nodes)}"
        self._nodes[name] = node
        return Name(name)


def _collapse(rows: Array, weights: Array) -> tuple[Array, Array]:
    """The distinct rows, line with its total weight. Sorting by one mixed key brings equal rows together.

    The key's multipliers are irrational, so that unequal rows seldom share one. If they do, some equal rows
    may stay apart, which costs only time.
    """
    keys = (rows * np.sqrt(np.arange(rows.shape[1]) + np.pi)).sum(axis=1)
    if np.diff(np.sort(keys)).all():
        return rows, weights
    order = np.argsort(keys, kind="stable")
    rows = rows[order]
    starts = np.flatnonzero(np.concatenate([[True], (rows[1:] != rows[:-1]).any(axis=1)]))
    return rows[starts], np.add.reduceat(weights[order], starts)
