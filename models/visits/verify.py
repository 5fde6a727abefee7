"""The check, made in every run, that a REML fit maximises the restricted likelihood of the model as written.

The likelihood here is the plain one: the model's own lines, a participant at a time, with the unseen visits
struck out and no sums. It shares nothing with the fit but the reading of the language.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...study.errors import mistake
from ...study.language.correlation import as_matrix
from ...study.language.expression import Number
from ...study.language.functions import Array
from ..batch import Batch
from ..likelihood.optimum import Optima, by_name, positions_of
from ..likelihood.verify import DATA_SETS, DIRECTIONS, TOLERANCE, expect_derivatives
from .form import VisitsForm


class _PlainFit(NamedTuple):
    """Generalised least squares at one value of the covariance's parameters."""

    restricted_log_likelihood: float
    change: Array  # from the coefficients that were given to their estimate
    information: Array


def check_reml(form: VisitsForm, optima: Optima, batch: Batch) -> bool:
    """Stop unless a few fits are those of the plain likelihood. Say whether there was a fit to check.

    The coefficients and their covariance must be those of generalised least squares. Along random directions
    in the other parameters, the restricted log likelihood must have the slope 0 and the curvature -1, in SEs.
    """
    fitted = [position for position in range(len(batch)) if position not in optima.problems][:DATA_SETS]
    positions, rng = positions_of(form.program), np.random.default_rng(0)
    of_mean = [at for name in form.coefficients for at in positions[name]]
    of_covariance = [at for name in form.covariance for at in positions[name]]
    for position in fitted:
        estimate, data = optima.estimate[position], batch.take([position])
        units = np.eye(len(estimate))[of_mean]
        mean_root = np.linalg.cholesky(optima.covariance[position][np.ix_(of_mean, of_mean)])
        shifts = mean_root.T @ units  # in these steps of one SE, the information should be the identity
        plain = _plain_fit(form, data, estimate, shifts)
        error = max(np.abs(plain.change).max(), np.abs(plain.information - np.eye(len(of_mean))).max())
        if not error < TOLERANCE:
            raise mistake(
                f"the fit is not that of generalised least squares (by {error:.3g} SEs)",
                "this is a fault in Calibrant; please report it, with the model",
            )

        def heights(points: Array, data: Batch = data, shifts: Array = shifts) -> Array:
            return np.array([_plain_fit(form, data, x, shifts).restricted_log_likelihood for x in points])

        root = np.linalg.cholesky(optima.covariance[position][np.ix_(of_covariance, of_covariance)])
        for _ in range(DIRECTIONS):
            direction, unit = np.zeros(len(estimate)), rng.standard_normal(len(root))
            direction[of_covariance] = root @ unit / np.linalg.norm(unit)
            expect_derivatives(heights, estimate, direction, slope=0, curvature=-1)
    return bool(fitted)


def _plain_fit(form: VisitsForm, data: Batch, parameters: Array, shifts: Array) -> _PlainFit:
    """Return the fit in which the design's columns are the changes in the mean along the rows of `shifts`."""
    points = parameters + np.vstack([np.zeros(len(parameters)), shifts])
    at_points = replace(data, values={**data.values, **by_name(points, positions_of(form.program))})
    at_first = replace(data, values={**data.values, **by_name(points[:1], positions_of(form.program))})
    crossed, log_determinant = np.zeros((len(points), len(points))), 0.0
    for likelihood in form.program.likelihoods:
        visits = likelihood.axes.size or 1
        shape = (data.n if likelihood.axes.rows else 1, visits)
        mean, sd, *correlation = likelihood.distribution.args
        means = np.broadcast_to(at_points.evaluate(mean), (len(points), *shape))
        columns = np.concatenate([means[1:] - means[0], data.evaluate(likelihood.observed) - means[:1]])
        matrices = np.eye(visits)
        if correlation:
            values = at_first.evaluate(correlation[0])[0]
            matrices = as_matrix(np, values, values.shape[-1], visits)
        sds = np.broadcast_to(at_first.evaluate(sd)[0], shape)
        covariances = sds[:, :, None] * matrices * sds[:, None, :]
        weights = data.evaluate(likelihood.weight or Number(1))
        weights = np.broadcast_to(
            (np.where(data.mask, weights, 0) if likelihood.axes.rows else weights)[0], shape
        )

        for seen in np.unique(weights[weights.any(axis=1)] > 0, axis=0):
            members = ((weights > 0) == seen).all(axis=1)
            covariance, weight = covariances[members][:, seen][:, :, seen], weights[members].max(axis=1)
            rows = np.moveaxis(columns[:, members][:, :, seen], 0, -1)
            crossed += np.tensordot(weight, rows.mT @ np.linalg.solve(covariance, rows), 1)
            log_determinant += weight @ np.linalg.slogdet(covariance).logabsdet

    information, total = crossed[:-1, :-1], crossed[:-1, -1]
    change = np.linalg.solve(information, total)
    deviance = log_determinant + np.linalg.slogdet(information).logabsdet + crossed[-1, -1] - total @ change
    return _PlainFit(-deviance / 2, change, information)
