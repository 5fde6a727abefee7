"""Unpenalised logistic regressions of many data sets at once, by scikit-learn.

One fit by scikit-learn is mostly overhead, so data sets are stacked block-diagonally and identical rows are
counted. A separated data set has no optimum and would spoil its stack, so separation is settled first.
"""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.models.kinds import Kinds, kinds_of
from calibrant.study.functions import Array, expit

RANK_TOLERANCE = 1e-11  # of a singular value, beside the largest
WELL_CONDITIONED = 1e-5  # the same ratio, down to which a design's cross-products give its singular values
SCREEN_STEPS = 12
SETTLED = 1e-6  # the largest relative change in an inverse probability that one more Newton step may make
CLEAR = 1e-6  # a margin that is beyond the tolerance of a linear programme
STACK_VALUES = 2**19
MOST_STACKED_ROWS = 8000  # a longer data set is fitted faster alone, as a dense matrix


@dataclass(frozen=True)
class Logistic:
    """The fits of a block. `logit` has shape `(replicate, row)`, and is infinite in separated rows.

    `transform` makes the design's `columns` orthonormal, and `information` is that of the new columns. If
    rows were counted together by `kinds`, the columns have one row per kind.
    """

    columns: list[Array]
    kinds: Kinds | None
    logit: Array
    coefficients: Array
    singular: Array
    separated: Array
    converged: Array
    transform: Array
    information: Array

    def project(self, values: Array) -> Array:
        """For each row i, the sum over rows j of `x_i' (information)^-1 x_j values_j`."""
        totals = self.kinds.totals(values) if self.kinds else values
        sums = np.stack([np.vecdot(column, totals) for column in self.columns], axis=1)
        slopes = _predict(self.transform, _divide(self.information, _apply(self.transform, sums)))
        found = np.zeros(totals.shape)
        for column, slope in zip(self.columns, slopes.T, strict=True):
            found += column * slope[:, None]
        return self.kinds.spread(found) if self.kinds else found


def fit_logistic(columns: list[Array], treated: Array, counts: Array) -> Logistic:
    """Regress `treated` on `columns`. `counts`, of shape `(replicate, row)`, says how often each row occurs.

    A singular design still has unique probabilities, and a separated one has limiting probabilities.
    """
    if kinds := kinds_of([*columns, treated], counts.shape):
        columns, treated, counts = [*map(kinds.of, columns)], kinds.of(treated), kinds.totals(counts)
    *x, y = np.broadcast_arrays(*columns, treated, counts)[:-1]
    count, rows = counts.shape
    stacks = count if rows > MOST_STACKED_ROWS else math.ceil(counts.size * len(x) / STACK_VALUES)
    size = math.ceil(count / stacks)
    parts = [slice(first, first + size) for first in range(0, count, size)]
    fits = [_fit(np.stack([column[at] for column in x], axis=1), y[at], counts[at]) for at in parts]
    logit, *others = map(np.concatenate, zip(*fits, strict=True))
    return Logistic(columns, kinds, kinds.spread(logit) if kinds else logit, *others)


@dataclass(frozen=True)
class _Regressions:
    """Data sets whose designs are orthonormal: `basis`, as `(replicate, column, row)`, is `transform @ x`.

    A singular design has void columns, which are not `used`.
    """

    transform: Array
    basis: Array
    used: Array
    y: Array
    counts: Array

    def __getitem__(self, which: Array) -> "_Regressions":
        return self if which.all() else _Regressions(*(each[which] for each in vars(self).values()))

    def newton(self, logit: Array) -> tuple[Array, Array]:
        """The Newton step from `logit`, and the information there, kept invertible in void directions."""
        chance = expit(logit)
        scaled = self.basis * np.sqrt(self.counts * chance * (1 - chance))[:, None]
        information = scaled @ scaled.swapaxes(1, 2)
        diagonal = np.arange(self.used.shape[1])
        information[:, diagonal, diagonal] += np.where(self.used, 1e-15, 1) * _sizes(self.counts)
        return _divide(information, _apply(self.basis, self.counts * (self.y - chance))), information


def _fit(x: Array, y: Array, counts: Array) -> tuple[Array, ...]:
    """One stack's part of `Logistic`, from `logit` on. `x` has shape `(replicate, column, row)`."""
    data = _orthonormal(x, y, counts)
    singular = ~data.used.all(1)
    start, information, exists = _screen(data)
    apart = _perfectly_predicted(x, data, ~exists)
    if (separated := apart.any(1)).any():
        data = _orthonormal(x, y, counts * ~apart)
        start[separated], information[separated], exists[separated] = _screen(data[separated])

    solved = np.zeros(start.shape)
    if (stacked := exists & data.used.any(1) & (len(x) > 1)).any():
        solved[stacked] = _solve_stack(data[stacked], start[stacked], information[stacked])
    for one in np.flatnonzero(~stacked & data.used.any(1)):
        used = data.used[one]
        design = data.basis[one, used].T
        solved[one, used] = _solve(design, y[one], data.counts[one], start[one, used], "newton-cholesky")

    # One Newton step shows each fit's own error, and removes the trace that its stack left in it.
    logit = _predict(data.basis, solved)
    step, information = data.newton(logit)
    change = _predict(data.basis, step)
    converged = np.abs(change * (data.counts > 0)).max(1) <= SETTLED
    if (unsure := ~converged).any():  # a change matters less in a row that is all but certain
        moved = change[unsure] * (y[unsure] - expit(logit[unsure])) * (data.counts[unsure] > 0)
        converged[unsure] = np.abs(moved).max(1) <= SETTLED
    logit += change * converged[:, None]
    logit[apart] = np.where(y[apart] == 1, np.inf, -np.inf)
    coefficients = _predict(data.transform, solved + step * converged[:, None])
    return logit, coefficients, singular, separated, converged, data.transform, information


def _orthonormal(x: Array, y: Array, counts: Array) -> _Regressions:
    """The data sets with unit, uncorrelated columns in place of `x`."""
    weighted = x * np.sqrt(counts / _sizes(counts))[:, None]
    products = weighted @ weighted.swapaxes(1, 2)
    lengths = np.sqrt(products.diagonal(axis1=1, axis2=2))[:, None]
    lengths[lengths == 0] = np.inf
    squares, directions = np.linalg.eigh(products / lengths / lengths.swapaxes(1, 2))
    spread, directions = np.sqrt(np.abs(squares)), directions.swapaxes(1, 2)
    if (poor := spread[:, 0] <= WELL_CONDITIONED * spread[:, -1]).any():
        padded = np.pad(weighted[poor], ((0, 0), (0, 0), (0, max(x.shape[1] - x.shape[2], 0))))
        triangle = np.linalg.qr(padded.swapaxes(1, 2), mode="r")
        _, spread[poor], directions[poor] = np.linalg.svd(triangle / lengths[poor])
    used = spread > RANK_TOLERANCE * spread.max(1, keepdims=True)
    transform = directions / lengths / np.where(used, spread, np.inf)[..., None]
    return _Regressions(transform, transform @ x, used, y, counts)


def _screen(data: _Regressions) -> tuple[Array, Array, Array]:
    """A start near each optimum, the information there, and which data sets are shown to have an optimum.

    If a Newton step moves no logit by as much as 1, the residuals that it predicts keep their signs and
    solve the score equations. No direction can then separate the arms (Stiemke's lemma).
    """
    count, width = data.used.shape
    start, near, exists = np.zeros((count, width)), np.zeros((count, width, width)), np.zeros(count, bool)
    at: Array = np.arange(count)
    coefficients = 4 * _apply(data.basis, data.counts * (data.y - 0.5)) / _sizes(data.counts)  # a step from 0
    logit = _predict(data.basis, coefficients) * (data.counts > 0)
    for _ in range(SCREEN_STEPS - 1):
        step, information = data.newton(logit)
        change = _predict(data.basis, step) * (data.counts > 0)
        logit += change
        coefficients += step
        if (small := np.abs(change).max(1) < 0.01).any():
            sound = small & (np.linalg.eigvalsh(information)[:, 0] > 1e-9 * data.counts.sum(1))
            start[at[sound]], near[at[sound]], exists[at[sound]] = (
                coefficients[sound],
                information[sound],
                True,
            )
            if small.all():
                break
            at, data, logit, coefficients = at[~small], data[~small], logit[~small], coefficients[~small]
    return start, near, exists


def _perfectly_predicted(x: Array, data: _Regressions, doubtful: Array) -> Array:
    """The separated rows. Data sets that differ only in how often their rows occur share the answer."""
    apart = np.zeros(data.counts.shape, bool)
    known: dict[bytes, Array] = {}
    for one in np.flatnonzero(doubtful):
        present, y = data.counts[one] > 0, data.y[one]
        key = x[one][:, present].tobytes() + y[present].tobytes()
        if key not in known:
            rounding = 1e-12 * (np.abs(data.transform[one]) @ np.abs(x[one][:, present])).max(initial=0)
            known[key] = _separated((data.basis[one] * (2 * y - 1)).T[present], rounding)
        apart[one, present] = known[key]
    return apart


def _separated(signed: Array, rounding: float) -> Array:
    """Which rows some direction predicts perfectly, while it errs on none. Controls' rows are negated.

    Any margin counts that stands clear of the errors: beside a spline's knot it is the cube of a small gap.
    """
    from scipy.optimize import linprog

    apart = np.zeros(len(signed), bool)
    while len(rest := signed[~apart]):
        best = linprog(-rest.mean(0), A_ub=-rest, b_ub=np.zeros(len(rest)), bounds=(-1, 1))
        if not best.success or (margins := rest @ best.x).max() <= CLEAR:
            break
        apart[~apart] = margins > min(max(rounding, -100 * margins.min()), CLEAR)
    return apart


def _solve_stack(data: _Regressions, start: Array, information: Array) -> Array:
    """The coefficients of data sets that are fitted as one. Each has columns of its own, and the same weight.

    Coordinate descent finds a Newton step in a sweep or two, once the information is made the identity.
    """
    from scipy.sparse import csc_array

    count, width, rows = data.basis.shape
    root = np.linalg.cholesky(information / _sizes(data.counts)[..., None])
    whitening = np.linalg.inv(root)
    places = np.arange(count * rows, dtype=np.int32).reshape(count, 1, rows).repeat(width, axis=1)
    pointers = np.arange(0, places.size + 1, rows, dtype=np.int32)
    stack = csc_array(
        ((whitening @ data.basis).ravel(), places.ravel(), pointers), (count * rows, count * width)
    )
    shares = data.counts / _sizes(data.counts)
    found = _solve(stack, data.y.ravel(), shares.ravel(), _predict(root, start).ravel(), "newton-cd")
    return _predict(whitening, found.reshape(count, width))


def _solve(design: Any, y: Array, weights: Array, start: Array, solver: str) -> Array:
    from sklearn import config_context
    from sklearn.linear_model import LogisticRegression

    if y.min() == y.max():  # scikit-learn refuses one class, and so will the caller
        return start
    # A fit without a start may be all but separated, where the likelihood is nearly flat.
    tolerance = 1e-10 if start.any() else 1e-14
    model = LogisticRegression(alpha=0, solver=solver, fit_intercept=False, tol=tolerance, warm_start=True)
    model.coef_ = start[None]
    with warnings.catch_warnings(), config_context(assume_finite=True, skip_parameter_validation=True):
        warnings.simplefilter("ignore")  # convergence is judged for each data set, not for the stack
        return np.asarray(model.fit(design, y.astype(np.int8), weights).coef_[0])


def _sizes(counts: Array) -> Array:
    """Each data set's total count, as a column; 1 for one that is empty."""
    totals = counts.sum(1, keepdims=True)
    return np.where(totals > 0, totals, 1.0)


def _divide(matrices: Array, vectors: Array) -> Array:
    return np.linalg.solve(matrices, vectors[..., None])[..., 0]


def _apply(matrices: Array, vectors: Array) -> Array:
    return np.asarray((matrices @ vectors[..., None])[..., 0])


def _predict(matrices: Array, vectors: Array) -> Array:
    return np.asarray((vectors[:, None] @ matrices)[:, 0])
