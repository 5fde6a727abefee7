"""Regressions of many data sets at once that are fitted to some rows, and predict others."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..study.language.functions import Array, expit
from .designs import orthonormal, stacked, times, total_counts, transposed_times
from .propensity import fit_logistic
from .separation import maximise


@dataclass(frozen=True)
class Predictions:
    """Every row's linear `predictor`, its `mean`, and the `slope` of the mean in the predictor.

    `project(v)` gives, for each row i, the sum over rows j of x_i' (information)^-1 x_j v_j. A data set is
    `undetermined` if a wanted row has a combination of terms, such as a level, that the fitted rows lack.
    """

    predictor: Array
    mean: Array
    slope: Array
    project: Callable[[Array], Array]
    undetermined: Array
    separated: Array
    converged: Array


def predict_outcome(
    columns: list[Array], y: Array, counts: Array, wanted: Array, is_binary: Array
) -> Predictions:
    """Regress y on the rows that have `counts`: logistically where it `is_binary`, and otherwise linearly.

    If y is the same in all those rows then so is its prediction, which least squares gives exactly.
    """
    ones = np.vecdot(y, counts)
    is_logistic = is_binary & (ones > 0) & (ones < counts.sum(1))
    if is_logistic.all():
        return predict_logistic(columns, y, counts, wanted)
    linear = predict_linear(columns, y, counts, wanted)
    if not is_logistic.any():
        return linear
    by_row = is_logistic[:, None]
    logistic = predict_logistic(columns, np.where(by_row, y, 0.0), counts * by_row, wanted)
    return Predictions(
        predictor=np.where(by_row, logistic.predictor, linear.predictor),
        mean=np.where(by_row, logistic.mean, linear.mean),
        slope=np.where(by_row, logistic.slope, linear.slope),
        project=lambda values: np.where(by_row, logistic.project(values), linear.project(values)),
        undetermined=linear.undetermined,
        separated=is_logistic & logistic.separated,
        converged=~is_logistic | logistic.converged,
    )


def predict_linear(columns: list[Array], y: Array, counts: Array, wanted: Array) -> Predictions:
    """Least squares. With columns Z that are orthonormal over N rows, the prediction is Z Z'y / N.

    A second pass over the residuals removes what rounding left of the columns' correlations.
    """
    x = stacked(columns, counts.shape)
    data, size = orthonormal(x, y, counts), total_counts(counts)

    def project(values: Array) -> Array:
        return transposed_times(data.basis, times(data.basis, values) / size)

    mean = project(counts * y)
    mean += project(counts * (y - mean))
    highest = np.where(counts > 0, y, -np.inf).max(1, keepdims=True)
    is_constant = ((y == highest) | (counts == 0)).all(1, keepdims=True) & np.isfinite(highest)
    mean = np.where(is_constant, highest, mean)
    undetermined = _lacks_a_direction(columns, counts, wanted, ~data.used.all(1))
    no_replicate = np.zeros(len(counts), bool)
    return Predictions(mean, mean, np.ones((1, 1)), project, undetermined, no_replicate, ~no_replicate)


def predict_logistic(columns: list[Array], y: Array, counts: Array, wanted: Array) -> Predictions:
    """Maximum likelihood. Under separation, other rows get the limit that Newton's method takes them to."""
    fit = fit_logistic(columns, y, counts)
    logit = fit.logit.copy()
    for replicate in np.flatnonzero(fit.separated):
        x = np.stack([np.broadcast_to(column, counts.shape)[replicate] for column in columns])
        response, frequencies = np.broadcast_to(y, counts.shape)[replicate], counts[replicate]
        rank = int(orthonormal(x[None], response[None], frequencies[None]).used.sum())
        fitted = frequencies > 0
        limit = maximise(x.T[fitted], response[fitted], frequencies[fitted], rank)
        logit[replicate, ~fitted] = x.T[~fitted] @ limit.coefficients
    mean = expit(logit)
    undetermined = _lacks_a_direction(columns, counts, wanted, fit.singular)
    return Predictions(
        logit, mean, mean * (1 - mean), fit.project, undetermined, fit.separated, fit.converged
    )


def _lacks_a_direction(columns: list[Array], counts: Array, wanted: Array, singular: Array) -> Array:
    """Whether the design's rank among the fitted rows is below its rank among them and the `wanted` ones."""
    lacks = np.zeros(len(counts), bool)
    if singular.any():
        x = stacked(columns, counts.shape)[singular]
        fitted, with_wanted = counts[singular], (counts + wanted)[singular]
        ranks = [orthonormal(x, rows, rows).used.sum(1) for rows in (fitted, with_wanted)]
        lacks[singular] = ranks[0] < ranks[1]
    return lacks
