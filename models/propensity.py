"""Unpenalised logistic regressions of many data sets at once, by scikit-learn.

One fit by scikit-learn is mostly overhead, so data sets are stacked batch-diagonally. A separated data set
has no optimum and would spoil its stack, so separation is settled first.
"""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..study.language.functions import Array, expit
from .designs import Regressions, orthonormal, solve_each, times, total_counts, transposed_times
from .row_patterns import RowPatterns
from .separation import facing_outwards, maximise, separated_rows

SCREEN_STEPS = 12  # an ordinary data set needs about 5 Newton steps; a separated one never settles
SETTLED = 1e-6  # the largest relative change in an inverse probability that one more Newton step may make
STACK_VALUES = 2**19  # 4 MB of design in a stack, which stays in the processor's cache
MOST_STACKED_ROWS = 8000  # a longer data set is fitted faster alone, as a dense matrix


@dataclass(frozen=True)
class Logistic:
    """The fits of a batch. `logit` has shape `(replicate, row)`, and is infinite in separated rows.

    `transform` makes the design's `columns` orthonormal, and `information` is that of the new columns. If
    rows were counted together by `patterns`, the columns have one row per pattern.
    """

    columns: list[Array]
    patterns: RowPatterns | None
    logit: Array
    coefficients: Array
    singular: Array
    separated: Array
    converged: Array
    transform: Array
    information: Array

    def project(self, values: Array) -> Array:
        """For each row i, the sum over rows j of `x_i' (information)^-1 x_j values_j`."""
        totals = self.patterns.totals(values) if self.patterns else values
        sums = np.stack([np.vecdot(column, totals) for column in self.columns], axis=1)
        slopes = transposed_times(self.transform, solve_each(self.information, times(self.transform, sums)))
        projected = np.zeros(totals.shape)
        for column, slope in zip(self.columns, slopes.T, strict=True):
            projected += column * slope[:, None]
        return self.patterns.spread(projected) if self.patterns else projected


def fit_logistic(
    columns: list[Array],
    treated: Array,
    counts: Array,
    patterns: RowPatterns | None = None,
    continued: Mapping[int, Array] | None = None,
) -> Logistic:
    """Maximise the likelihood of logit P(treated) = X b, where X has these `columns`.

    `counts`, of shape `(replicate, row)`, says how often each row occurs. Rows that are alike are fitted as
    one if their `patterns` are given. `continued` holds truncated powers without their truncation, by
    position among the columns, which lets separation be decided however near to a knot a row is.

    A singular design still has unique probabilities, and a separated one has limiting probabilities.
    """
    continued = continued or {}
    if patterns:
        columns, treated, counts = [*map(patterns.of, columns)], patterns.of(treated), patterns.totals(counts)
        continued = {position: patterns.of(column) for position, column in continued.items()}
    replicates, rows = counts.shape
    if rows > MOST_STACKED_ROWS:
        stack_size = 1
    else:
        stack_size = math.ceil(replicates / math.ceil(counts.size * len(columns) / STACK_VALUES))

    def fit_stack(stack: slice) -> tuple[Array, ...]:
        def part(values: Array) -> Array:
            return np.broadcast_to(values, counts.shape)[stack]

        x = np.stack([part(column) for column in columns], axis=1)
        return _fit(x, part(treated), counts[stack], {at: part(column) for at, column in continued.items()})

    fits = [fit_stack(slice(first, first + stack_size)) for first in range(0, replicates, stack_size)]
    logit, *others = map(np.concatenate, zip(*fits, strict=True))
    return Logistic(columns, patterns, patterns.spread(logit) if patterns else logit, *others)


def _newton(data: Regressions, logit: Array) -> tuple[Array, Array]:
    """The Newton step I^-1 X'(y - p) from `logit`, and the information I = X' diag(p (1 - p)) X there.

    Rows are weighted by their counts. A ridge keeps I invertible in void directions.
    """
    chance = expit(logit)
    scaled = data.basis * np.sqrt(data.counts * chance * (1 - chance))[:, None]
    information = scaled @ scaled.swapaxes(1, 2)
    diagonal = np.arange(data.used.shape[1])
    information[:, diagonal, diagonal] += np.where(data.used, 1e-15, 1) * total_counts(data.counts)
    return solve_each(information, times(data.basis, data.counts * (data.y - chance))), information


def _fit(x: Array, y: Array, counts: Array, continued: Mapping[int, Array]) -> tuple[Array, ...]:
    """One stack's part of `Logistic`, from `logit` on. `x` has shape `(replicate, column, row)`.

    Separated rows are set aside, since their limiting probabilities are 0 and 1 whatever the others' fit.
    """
    data = orthonormal(x, y, counts)
    singular = ~data.used.all(1)
    start, information, exists = _screen(data)
    mixings = {}
    for replicate in np.flatnonzero(~exists) if continued else ():
        untruncated = {position: column[replicate] for position, column in continued.items()}
        outwards, mixings[replicate] = facing_outwards(x[replicate].T, untruncated)
        x[replicate] = outwards.T
    separated_row = _perfectly_predicted(x, data, ~exists)
    separated = separated_row.any(1)
    if separated.any():
        data = orthonormal(x, y, counts * ~separated_row)
        start[separated], information[separated], exists[separated] = _screen(data[separated])

    solution = np.zeros(start.shape)
    regular = exists & data.used.any(1)
    if len(x) > 1 and regular.any():
        solution[regular] = _solve_stack(data[regular], start[regular], information[regular])
    elif regular.any():
        used = data.used[0]
        design = data.basis[0, used].T
        solution[0, used] = _solve(design, y[0], data.counts[0], start[0, used], "newton-cholesky")

    # One Newton step shows each fit's own error, and removes the trace that its stack left in it.
    logit = transposed_times(data.basis, solution)
    step, information = _newton(data, logit)
    change = transposed_times(data.basis, step)
    converged = np.abs(np.where(data.counts > 0, change, 0.0)).max(1) <= SETTLED
    logit += change
    coefficients = transposed_times(data.transform, solution + step)

    transform = data.transform.copy()
    for replicate in np.flatnonzero((~exists | ~converged) & data.used.any(1)):
        present = data.counts[replicate] > 0
        design, rank = x[replicate].T, int(data.used[replicate].sum())
        maximum = maximise(design[present], y[replicate, present], data.counts[replicate, present], rank)
        logit[replicate] = design @ maximum.coefficients
        logit[replicate, present] = maximum.logit
        coefficients[replicate], converged[replicate] = maximum.coefficients, maximum.converged
        transform[replicate], information[replicate] = maximum.whitening.T, np.eye(x.shape[1])
    for replicate, mixing in mixings.items():  # back to the columns as they were given
        coefficients[replicate] = mixing @ coefficients[replicate]
        transform[replicate] = transform[replicate] @ mixing.T
    logit[separated_row] = np.where(y[separated_row] == 1, np.inf, -np.inf)
    return logit, coefficients, singular, separated, converged, transform, information


def _screen(data: Regressions) -> tuple[Array, Array, Array]:
    """A start near each optimum, the information there, and which data sets are shown to have an optimum.

    If a Newton step moves no logit by as much as 1, the residuals that it predicts keep their signs and
    solve the score equations. No direction can then separate the arms (Stiemke's lemma).
    """
    count, width = data.used.shape
    start, start_information = np.zeros((count, width)), np.zeros((count, width, width))
    exists = np.zeros(count, bool)
    unsettled: Array = np.arange(count)
    coefficients = (
        4 * times(data.basis, data.counts * (data.y - 0.5)) / total_counts(data.counts)
    )  # a step from 0
    logit = np.where(data.counts > 0, transposed_times(data.basis, coefficients), 0.0)
    for _ in range(SCREEN_STEPS - 1):
        step, information = _newton(data, logit)
        change = np.where(data.counts > 0, transposed_times(data.basis, step), 0.0)
        logit += change
        coefficients += step
        settled = np.abs(change).max(1) < 0.01
        if not settled.any():
            continue
        # A step is also small where every row that informs some direction has a probability of 0 or 1.
        proved = settled & (np.linalg.eigvalsh(information)[:, 0] > 1e-9 * data.counts.sum(1))
        start[unsettled[proved]] = coefficients[proved]
        start_information[unsettled[proved]] = information[proved]
        exists[unsettled[proved]] = True
        if settled.all():
            break
        unsettled, data = unsettled[~settled], data[~settled]
        logit, coefficients = logit[~settled], coefficients[~settled]
    return start, start_information, exists


def _perfectly_predicted(x: Array, data: Regressions, doubtful: Array) -> Array:
    """The separated rows. Data sets that differ only in how often their rows occur share the answer."""
    separated = np.zeros(data.counts.shape, bool)
    by_pattern: dict[bytes, Array] = {}
    for replicate in np.flatnonzero(doubtful):
        present = data.counts[replicate] > 0
        design, treated = x[replicate].T[present], data.y[replicate, present]
        pattern = design.tobytes() + treated.tobytes()
        if pattern not in by_pattern:
            by_pattern[pattern] = separated_rows(design, treated, int(data.used[replicate].sum()))
        separated[replicate, present] = by_pattern[pattern]
    return separated


def _solve_stack(data: Regressions, start: Array, information: Array) -> Array:
    """The coefficients of data sets that are fitted as one. Each has columns of its own, and the same weight.

    Coordinate descent finds a Newton step in a sweep or two, once the information is made the identity.
    """
    from scipy.sparse import csc_array

    count, width, rows = data.basis.shape
    root = np.linalg.cholesky(information / total_counts(data.counts)[..., None])
    whitening = np.linalg.inv(root)
    places = np.arange(count * rows, dtype=np.int32).reshape(count, 1, rows).repeat(width, axis=1)
    pointers = np.arange(0, places.size + 1, rows, dtype=np.int32)
    stack = csc_array(
        ((whitening @ data.basis).ravel(), places.ravel(), pointers), (count * rows, count * width)
    )
    shares = data.counts / total_counts(data.counts)
    solution = _solve(
        stack, data.y.ravel(), shares.ravel(), transposed_times(root, start).ravel(), "newton-cd"
    )
    return transposed_times(whitening, solution.reshape(count, width))


def _solve(design: Any, y: Array, weights: Array, start: Array, solver: str) -> Array:
    """The coefficients that scikit-learn's unpenalised logistic regression reaches from `start`."""
    from sklearn import config_context
    from sklearn.linear_model import LogisticRegression

    if y.min() == y.max():  # scikit-learn refuses one class, and so will the caller
        return start
    model = LogisticRegression(alpha=0, solver=solver, fit_intercept=False, tol=1e-10, warm_start=True)
    model.coef_ = start[None]
    with warnings.catch_warnings(), config_context(assume_finite=True, skip_parameter_validation=True):
        warnings.simplefilter("ignore")  # convergence is judged for each data set, not for the stack
        return np.asarray(model.fit(design, y.astype(np.int8), weights).coef_[0])
