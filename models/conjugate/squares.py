"""Normal priors and likelihoods as sums of squares, `|A x - b|^2`, in the normal parameters x.

A statement `y ~ normal(c'x + d, sd)` of weight w adds the row sqrt(w) / sd * [c, y - d] to `[A, b]`. For a
prior, y is itself a parameter, and moves to the left. Rows whose SD is a multiple of the unknown scale go
into a second sum.

A sum is kept in one of two ways. Its root is a triangular `[A, b]`, which stays accurate with vague priors,
large means and collinear columns. Its products, `[A, b]' [A, b]`, cost far less and can lose digits.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np

from ...study.language.functions import Array
from ..batch import Batch
from ..posterior import CELLS
from .affine import CONSTANT, ONE, ZERO, affine
from .observations import Observations
from .recognise import ConjugateModel, MixtureFactor, NormalFactor

FEW = 8  # coefficients, up to which arithmetic across the replicates beats a library call for each
VALUES_AT_ONCE = 2**23  # in the columns of A


@dataclass(frozen=True)
class Squares:
    """For each replicate and each combination of mixture components, the log density is

    `constant - |fixed|^2 / 2 - |scaled|^2 / (2 s^2) - count * log(s)`, where `s` is the unknown scale.
    """

    fixed: Array
    scaled: Array
    count: Array
    constant: Array


def roots(form: ConjugateModel, batch: Batch) -> Squares:
    """The roots of the two sums, by QR."""
    parts = [_combinations(form, chunk) for chunk in _pieces(form, batch)]
    return Squares(*map(np.concatenate, zip(*parts, strict=True)))


def products(form: ConjugateModel, batch: Batch) -> tuple[Array, Array, Array]:
    """`fixed`, `scaled` and `count` for a model with no mixture, with the replicate as the last axis."""
    size = form.coefficients + 1
    fixed, scaled = np.zeros((2, size, size, len(batch)))
    count, start = np.zeros(len(batch)), 0
    for chunk in _pieces(form, batch):
        here, start = slice(start, start + len(chunk)), start + len(chunk)
        for statement in form.statements:
            rows = _Rows(statement, form, chunk)
            rows.add_products((scaled if statement.scaled else fixed)[..., here])
            if statement.scaled:
                count[here] += rows.total_weight()
    return fixed, scaled, count


def _pieces(form: ConjugateModel, batch: Batch) -> Iterator[Batch]:
    """Split a block so that the columns of A hold at most `VALUES_AT_ONCE` numbers."""
    widest = max(
        (statement.axes.size or 1 for statement in form.statements if statement.axes.rows), default=1
    )
    step = max(1, VALUES_AT_ONCE // ((batch.n * widest + form.coefficients) * (form.coefficients + 1)))
    return (batch.take(slice(start, start + step)) for start in range(0, len(batch), step))


def _combinations(form: ConjugateModel, batch: Batch) -> list[Array]:
    """Give the fields of `Squares`. Each mixture adds one row to the sums that all combinations share."""
    shared_fixed, shared_scaled, shared_count = _shared_roots(form, batch)
    shape = (len(batch), form.coefficients + 1, form.coefficients + 1)
    combined = []
    for chosen in product(*(_components(choice, form, batch) for choice in form.choices)):
        fixed_rows = [component.row for component in chosen if not component.scaled]
        scaled_rows = [component.row for component in chosen if component.scaled]
        fixed = np.broadcast_to(_root(*fixed_rows, shared_fixed), shape)
        scaled = np.broadcast_to(_root(*scaled_rows, shared_scaled), shape)
        constant = sum((component.log_constant for component in chosen), np.zeros(len(batch)))
        combined.append((fixed, scaled, shared_count + len(scaled_rows), constant))
    return [np.stack(part, axis=1) for part in zip(*combined, strict=True)]


def _shared_roots(form: ConjugateModel, batch: Batch) -> tuple[Array, Array, Array]:
    """Give the roots of the fixed and the scaled sum, and the count, over the statements outside mixtures."""
    empty = np.zeros((1, form.coefficients + 1, form.coefficients + 1))
    root_by_scaled, count = {False: empty, True: empty}, np.zeros(len(batch))
    for statement in form.statements:
        rows, so_far = _Rows(statement, form, batch), root_by_scaled[statement.scaled]
        pieces = rows.stacked(max(rows.count, len(so_far)))
        updated = [_root(part, _take(so_far, chunk)) for chunk, part in pieces]
        root_by_scaled[statement.scaled] = np.concatenate(updated)
        if statement.scaled:
            count += rows.total_weight()
    return root_by_scaled[False], root_by_scaled[True], count


class _Component(NamedTuple):
    """One component of a mixture prior: its row of `[A, b]`, and log(weight / sd)."""

    scaled: bool
    row: Array
    log_constant: Array


def _components(choice: MixtureFactor, form: ConjugateModel, batch: Batch) -> list[_Component]:
    components = []
    for weight, statement in zip(batch.per_replicate(choice.weights).T, choice.statements, strict=True):
        rows = _Rows(statement, form, batch)
        row = np.concatenate([part[:, [choice.element]] for _, part in rows.stacked(rows.count)])
        components.append(_Component(statement.scaled, row, np.log(weight * rows.factor[:, choice.element])))
    return components


class _Rows:
    """One statement's rows of `[A, b]`: `columns` by slot, each times `factor`.

    Both have shape `(replicate, observation)`, with one replicate where they are all alike.
    """

    def __init__(self, statement: NormalFactor, form: ConjugateModel, batch: Batch) -> None:
        self._observations = observations = Observations(batch, statement.axes, statement.weight)
        columns = affine(statement.mean, form.normal, batch)
        observed = affine(statement.observed, form.normal, batch)
        target = observed.pop(CONSTANT, ZERO)
        columns |= {slot: -part for slot, part in observed.items()}
        columns[form.coefficients] = target - columns.pop(CONSTANT) if CONSTANT in columns else target
        self.columns = {slot: observations.flat(part) for slot, part in columns.items()}
        sd = batch.evaluate(statement.sd)
        self._factor = np.sqrt(observations.weight) / np.where(sd > 0, sd, np.nan)
        self._size = form.coefficients + 1
        self.count = max(map(len, (self._factor, *self.columns.values())))

    @cached_property
    def factor(self) -> Array:
        """The root of each observation's precision. It is NaN unless the SD is positive."""
        return self._observations.flat(self._factor)

    def total_weight(self) -> Array:
        return np.asarray(self._observations.weighted(ONE).sum(-1))

    def stacked(self, count: int) -> Iterator[tuple[slice, Array]]:
        """The rows of `count` replicates, a few at a time so that they stay in the cache."""
        observations = self.factor.shape[1]
        step = max(1, CELLS // (self._size * observations))
        for start in range(0, count, step):
            chunk = slice(start, start + step)
            stack = np.zeros((min(step, count - start), self._size, observations))
            for slot, column in self.columns.items():
                np.multiply(_take(column, chunk), _take(self.factor, chunk), out=stack[:, slot])
            yield chunk, stack.mT

    def add_products(self, total: Array) -> None:
        """Add these rows' cross-products `[A, b]'[A, b]` to `total`, whose last axis is the replicate."""
        if len(self.columns) > FEW + 1:
            total += np.moveaxis(np.concatenate([x.mT @ x for _, x in self.stacked(self.count)]), 0, -1)
            return
        if self._factor.shape[1:] == (1, 1):  # a factor that all observations share can wait for the sum
            columns, precision = self.columns, self._factor[:, 0, 0] ** 2
        else:
            columns, precision = {slot: x * self.factor for slot, x in self.columns.items()}, np.ones(1)
        for i, j in combinations_with_replacement(columns, 2):
            total[i, j] += np.vecdot(columns[i], columns[j]) * precision
            total[j, i] = total[i, j]


def _take(value: Array, chunk: slice) -> Array:
    """Slice the replicates of a value, unless one row stands for them all."""
    return value if len(value) == 1 else value[chunk]


def _root(*parts: Array) -> Array:
    """Give the R of a QR of all the rows in `parts`, the last of which is triangular already."""
    if len(parts) == 1:
        return parts[0]
    count = max(map(len, parts))
    rows = np.concatenate([np.broadcast_to(part, (count, *part.shape[1:])) for part in parts], axis=1)
    return np.asarray(np.linalg.qr(rows, mode="r"))
