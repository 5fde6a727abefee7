"""Unpenalised logistic regressions of many data sets at once, by scikit-learn.

One fit by scikit-learn is mostly overhead, so data sets are stacked block-diagonally and identical rows are
counted. A separated data set has no optimum and would spoil its stack, so separation is settled first.
"""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from calibrant.study.functions import Array, expit

RANK_TOLERANCE = 1e-11  # of a singular value, beside the largest
SCREEN_STEPS = 12
SETTLED = 1e-6  # the largest relative change in an inverse probability that one more Newton step may make
STACK_COEFFICIENTS = 128
STACK_VALUES = 2**17
MOST_CODES = 2**16


@dataclass(frozen=True)
class Logistic:
    """The fits of a block. `logit` has shape `(replicate, row)`, and is infinite in separated rows.

    `basis` holds orthonormal columns with the design's span, and `inverse` the inverse information in that
    basis. If rows were counted together, `basis` has one row per kind, and `kinds` gives each row's.
    """

    logit: Array
    coefficients: Array
    singular: Array
    separated: Array
    converged: Array
    basis: Array
    inverse: Array
    kinds: Array | None = None

    def project(self, values: Array) -> Array:
        """For each row i, the sum over rows j of `x_i' (information)^-1 x_j values_j`."""
        if self.kinds is not None:
            values = _totals(self.kinds, values, self.basis.shape[-1])
        found = _predict(self.basis, _apply(self.inverse, _apply(self.basis, values)))
        return found if self.kinds is None else found.ravel()[self.kinds]


def fit_logistic(columns: list[Array], treated: Array, counts: Array) -> Logistic:
    """Regress `treated` on `columns`. `counts`, of shape `(replicate, row)`, says how often each row occurs.

    A singular design still has unique probabilities, and a separated one has limiting probabilities.
    """
    count, n = counts.shape
    kinds = _kinds([*columns, treated], counts.shape)
    if kinds is None:
        return _fit(
            np.stack(np.broadcast_arrays(*columns), axis=1), np.broadcast_to(treated, (count, n)), counts
        )
    example = np.empty(kinds.max() + 1, np.intp)
    example[kinds.ravel()] = np.arange(kinds.size)
    *x, y = (np.broadcast_to(column, (count, n))[np.divmod(example, n)] for column in (*columns, treated))
    kinds += len(y) * np.arange(count)[:, None]
    fit = _fit(np.stack(x)[None], np.broadcast_to(y, (count, len(y))), _totals(kinds, counts, len(y)))
    return replace(fit, logit=fit.logit.ravel()[kinds], kinds=kinds)


def _kinds(columns: list[Array], shape: tuple[int, ...]) -> Array | None:
    """A number for each distinct row, if the columns hold small whole numbers and such rows are few."""
    if any((column[0, :16] % 1).any() for column in columns):
        return None
    codes, size = np.zeros(shape), 1.0
    for column in columns:
        low, high = column.min(), column.max()
        if (size := size * (high - low + 1)) > MOST_CODES or (np.floor(column) != column).any():
            return None
        if high > low:
            codes *= high - low + 1
            codes += column - low if low else column
    whole = codes.astype(np.intp)
    occurs = np.bincount(whole.ravel()) > 0
    return (occurs.cumsum() - 1)[whole] if occurs.sum() <= shape[1] / 2 else None


def _totals(kinds: Array, values: Array, size: int) -> Array:
    return np.bincount(kinds.ravel(), values.ravel(), len(kinds) * size).reshape(-1, size)


def _fit(x: Array, y: Array, counts: Array) -> Logistic:
    """`x` has shape `(replicate, column, row)`."""
    transform, basis, used = _orthonormal(x, counts)
    singular = ~used.all(1)
    start, exists = _screen(basis, used, y, counts)
    apart = np.zeros(counts.shape, bool)
    known: dict[bytes, Array] = {}
    for one in np.flatnonzero(~exists):
        present = counts[one] > 0
        key = present.tobytes() + y[one].tobytes() if len(x) == 1 else one.tobytes()
        if key not in known:
            known[key] = _separated((basis[one] * (2 * y[one] - 1)).T[present])
        apart[one, present] = known[key]
    if (separated := apart.any(1)).any():
        at, counts = np.flatnonzero(separated), counts * ~apart
        transform[at], basis[at], used[at] = _orthonormal(x if len(x) == 1 else x[at], counts[at])
        start[at], exists[at] = _screen(basis[at], used[at], y[at], counts[at])

    solved = np.zeros(used.shape)
    size = max(min(STACK_COEFFICIENTS // x.shape[1], STACK_VALUES // x[0].size), 1)
    together = np.flatnonzero(exists)
    for at in [*np.split(together, range(size, len(together), size)), *np.flatnonzero(~exists)[:, None]]:
        if used[at].any():
            solved[at] = _solve(basis[at], used[at], y[at], counts[at], start[at])

    # One Newton step shows each fit's own error, and removes the trace that its stack left in it.
    logit = _predict(basis, solved)
    step, information = _newton(basis, used, y, counts, logit)
    change = _predict(basis, step)
    converged = np.abs(change * (y - expit(logit)) * (counts > 0)).max(1) <= SETTLED
    logit += change * converged[:, None]
    logit[apart] = np.where(y[apart] == 1, np.inf, -np.inf)
    coefficients = _predict(transform, solved + step * converged[:, None])
    return Logistic(logit, coefficients, singular, separated, converged, basis, np.linalg.inv(information))


def _orthonormal(x: Array, counts: Array) -> tuple[Array, Array, Array]:
    """The matrix that gives the design unit, uncorrelated columns; those columns; and which are not void."""
    total = counts.sum(1, keepdims=True)
    weighted = x * np.sqrt(counts / np.where(total > 0, total, 1))[:, None]
    if (short := x.shape[1] - x.shape[2]) > 0:
        weighted = np.pad(weighted, ((0, 0), (0, 0), (0, short)))
    triangle = np.linalg.qr(weighted.swapaxes(1, 2), mode="r")
    lengths = np.linalg.norm(triangle, axis=1, keepdims=True)
    lengths[lengths == 0] = np.inf
    _, spread, directions = np.linalg.svd(triangle / lengths)
    used = spread > RANK_TOLERANCE * spread[:, :1]
    transform = directions / lengths / np.where(used, spread, np.inf)[..., None]
    return transform, transform @ x, used


def _screen(basis: Array, used: Array, y: Array, counts: Array) -> tuple[Array, Array]:
    """Starting values, and the data sets that are shown to have an optimum.

    If a Newton step moves no logit by as much as 1, the residuals that it predicts keep their signs and
    solve the score equations. No direction can then separate the arms (Stiemke's lemma).
    """
    start, exists = np.zeros(used.shape), np.zeros(len(used), bool)
    at: Array = np.arange(len(used))
    logit: Array = np.zeros(counts.shape)
    coefficients: Array = np.zeros(used.shape)
    for _ in range(SCREEN_STEPS):
        step, information = _newton(basis, used, y, counts, logit)
        change = _predict(basis, step) * (counts > 0)
        logit += change
        coefficients += step
        if (small := np.abs(change).max(1) < 0.01).any():
            sound = small & (np.linalg.eigvalsh(information)[:, 0] > 1e-9 * counts.sum(1))
            start[at[sound]], exists[at[sound]] = coefficients[sound], True
            if small.all():
                break
            at, basis, used, y, counts, logit, coefficients = (
                each[~small] for each in (at, basis, used, y, counts, logit, coefficients)
            )
    return start, exists


def _newton(basis: Array, used: Array, y: Array, counts: Array, logit: Array) -> tuple[Array, Array]:
    """The Newton step from `logit`, and the information there, kept invertible in void directions."""
    chance = expit(logit)
    weighted = counts * chance
    information = (basis * (weighted * (1 - chance))[:, None]) @ basis.swapaxes(1, 2)
    diagonal = np.arange(basis.shape[1])
    information[:, diagonal, diagonal] += np.where(used, 1e-15, 1) * np.maximum(counts.sum(1), 1)[:, None]
    score = _apply(basis, counts * y - weighted)
    return np.linalg.solve(information, score[..., None])[..., 0], information


def _separated(signed: Array) -> Array:
    """Which rows some direction predicts perfectly, while it errs on none. Controls' rows are negated."""
    from scipy.optimize import linprog

    apart = np.zeros(len(signed), bool)
    while len(rest := signed[~apart]):
        best = linprog(-rest.mean(0), A_ub=-rest, b_ub=np.zeros(len(rest)), bounds=(-1, 1))
        if not best.success or not (found := rest @ best.x > 1e-6).any():
            break
        apart[~apart] = found
    return apart


def _solve(basis: Array, used: Array, y: Array, counts: Array, start: Array) -> Array:
    """One stack's coefficients. Each data set has columns of its own, and the same total weight."""
    from scipy.sparse import csr_array
    from sklearn import config_context
    from sklearn.linear_model import LogisticRegression

    count, width, rows = basis.shape
    places = np.arange(count * width, dtype=np.int32).reshape(count, 1, width).repeat(rows, axis=1)
    pointers = np.arange(0, basis.size + 1, width, dtype=np.int32)
    stack = csr_array((basis.swapaxes(1, 2).ravel(), places.ravel(), pointers), (count * rows, count * width))
    # A fit that is alone may be all but separated, where the likelihood is nearly flat.
    stack, tolerance = (basis[0].T, 1e-14) if count == 1 else (stack, 1e-10)
    model = LogisticRegression(
        alpha=0, solver="newton-cholesky", fit_intercept=False, tol=tolerance, warm_start=True
    )
    model.coef_ = start[used][None]
    shares = counts / np.maximum(counts.sum(1, keepdims=True), np.finfo(float).tiny)
    with warnings.catch_warnings(), config_context(assume_finite=True, skip_parameter_validation=True):
        warnings.simplefilter("ignore")  # convergence is judged for each data set, not for the stack
        model.fit(stack if used.all() else stack[:, used.ravel()], y.ravel().astype(np.int8), shares.ravel())
    solved = np.zeros(used.shape)
    solved[used] = model.coef_[0]
    return solved


def _apply(matrices: Array, vectors: Array) -> Array:
    return np.asarray((matrices @ vectors[..., None])[..., 0])


def _predict(matrices: Array, vectors: Array) -> Array:
    return np.asarray((vectors[:, None] @ matrices)[:, 0])
