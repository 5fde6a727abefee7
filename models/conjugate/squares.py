"""Normal priors and likelihoods as sums of squares in the normal parameters.

A sum of squares is kept as its root: a triangular matrix `[A, b]` that stands for `|A x - b|^2`.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement, product

import numpy as np

from calibrant.models.block import Block
from calibrant.models.conjugate.affine import CONSTANT, affine
from calibrant.models.conjugate.observations import Observations
from calibrant.models.conjugate.recognise import Form, Statement
from calibrant.models.posterior import CELLS
from calibrant.study.functions import Array


@dataclass(frozen=True)
class Squares:
    """For each replicate and each combination of mixture components, the log density is

    `constant - |fixed|^2 / 2 - |scaled|^2 / (2 s^2) - count * log(s)`, where `s` is the unknown scale.
    """

    fixed: Array
    scaled: Array
    count: Array
    constant: Array


def sums_of_squares(form: Form, block: Block) -> Squares:
    """The roots by QR, which keeps its accuracy with vague priors, large means and collinear columns."""
    widest = max((each.axes.size or 1 for each in form.statements if each.axes.rows), default=1)
    step = max(1, CELLS // ((block.n * widest + form.coefficients) * (form.coefficients + 1)))
    parts = [_combinations(form, block.take(slice(at, at + step))) for at in range(0, len(block), step)]
    return Squares(*map(np.concatenate, zip(*parts, strict=True)))


class NormalEquations:
    """`A'[A, b]` for a model with no mixture and no unknown scale, with the replicate as the last axis."""

    def __init__(self, form: Form) -> None:
        self.form = form
        self._varying = [statement for statement in form.statements if statement.varies]
        self._settled: Array | None = None

    def __call__(self, block: Block) -> Array:
        size = self.form.coefficients
        if self._settled is None:
            settled = [statement for statement in self.form.statements if not statement.varies]
            self._settled = self._add(np.zeros((size, size + 1, 1)), settled, block)
        return self._add(self._settled.repeat(len(block), -1), self._varying, block)

    def _add(self, products: Array, statements: list[Statement], block: Block) -> Array:
        for statement in statements:
            columns, seen, sd = _columns(statement, self.form, block)
            precision, common = seen.weights / sd**2, 1.0
            if len(precision) == 1 and (precision == precision[0, 0]).all():
                left, common = columns, precision[0, 0]
            else:
                left = {slot: column * precision for slot, column in columns.items()}
            for i, j in combinations_with_replacement(sorted(columns), 2):
                if i < len(products):
                    products[i, j] += np.vecdot(left[i], columns[j]) * common
        return products


def _columns(statement: Statement, form: Form, block: Block) -> tuple[dict[int, Array], Observations, Array]:
    """The columns of `[A, b]` before weighting, and each observation's SD, which is NaN unless positive."""
    seen = Observations(block, statement.axes, statement.weight)
    columns = affine(statement.mean, form.normal, block)
    observed = affine(statement.observed, form.normal, block)
    target = observed.pop(CONSTANT, np.zeros((1, 1, 1)))
    columns |= {slot: -part for slot, part in observed.items()}
    columns[form.coefficients] = target - columns.pop(CONSTANT) if CONSTANT in columns else target
    sd = block.evaluate(statement.sd)
    sd = seen.flat(np.where(sd > 0, sd, np.nan), blank=1)
    return {slot: seen.flat(part) for slot, part in columns.items()}, seen, sd


def _rows(statement: Statement, form: Form, block: Block) -> tuple[Array, Array, Array]:
    """The rows of `[A, b]`, their weights and their SDs."""
    columns, seen, sd = _columns(statement, form, block)
    factor = np.sqrt(seen.weights) / sd
    rows = np.zeros((len(block), form.coefficients + 1, factor.shape[1]))
    for slot, column in columns.items():
        np.multiply(column, factor, out=rows[:, slot])
    return rows.mT, seen.weights, sd


def _combinations(form: Form, block: Block) -> tuple[Array, ...]:
    empty = np.zeros((len(block), form.coefficients + 1, form.coefficients + 1))
    shared, count = [empty, empty], np.zeros(len(block))
    for statement in form.statements:
        rows, weights, _ = _rows(statement, form, block)
        shared[statement.scaled] = _root(shared[statement.scaled], rows)
        count += weights.sum(-1) * statement.scaled
    options = []
    for choice in form.choices:
        weights, listed = block.per_replicate(choice.weights), []
        for weight, statement in zip(weights.T, choice.statements, strict=True):
            rows, _, sd = _rows(statement, form, block)
            listed.append(
                (statement.scaled, rows[:, [choice.element]], np.log(weight / sd[:, choice.element]))
            )
        options.append(listed)
    combined = []
    for chosen in product(*options):
        roots = [_root(shared[kind], *(row for its, row, _ in chosen if its == kind)) for kind in (0, 1)]
        constant = sum((part for _, _, part in chosen), np.zeros(len(block)))
        combined.append((*roots, count + sum(scaled for scaled, _, _ in chosen), constant))
    return tuple(np.stack(part, axis=1) for part in zip(*combined, strict=True))


def _root(root: Array, *rows: Array) -> Array:
    return np.asarray(np.linalg.qr(np.concatenate([*rows, root], axis=1), mode="r")) if rows else root
