"""The mixed model for repeated measures, by restricted maximum likelihood (REML)."""

import numpy as np

from ...study.language.correlation import cholesky
from ...study.language.functions import Array
from ..batch import Batch
from ..likelihood.optimum import Optima, Satterthwaite, positions_of
from .form import VisitsForm
from .restricted import Restricted
from .scales import Scales
from .search import find_peaks
from .sums import data_sets_at_once, visit_data

DIFFERENCE = 1e-4  # in SEs; the error of a central difference is about its square


def fit_reml(form: VisitsForm, batch: Batch) -> Optima:
    """Fit each data set."""
    at_once = data_sets_at_once(form, batch)
    with np.errstate(all="ignore"):
        starts = range(0, len(batch), at_once)
        return Optima.joined([_fit(form, batch.take(slice(start, start + at_once))) for start in starts])


def _fit(form: VisitsForm, batch: Batch) -> Optima:
    """Return the estimates at the maximum of the restricted likelihood.

    The coefficients' covariance is A⁻¹ there, and that of θ the inverse of its observed information, C C'.
    The two are independent. Each column of C is a change in θ of one SE, along which the slope of A⁻¹ is kept
    for Satterthwaite's degrees of freedom.
    """
    restricted = Restricted(visit_data(form, batch), Scales.of(form, batch))
    peaks = find_peaks(restricted)
    fit = restricted.at(peaks.theta[:, None])
    directions = cholesky(peaks.covariance).mT

    def natural(theta: Array) -> Array:
        return np.concatenate(list(restricted.scales.parameters(theta).values()), axis=-1)

    above, below = (natural(peaks.theta[:, None] + sign * DIFFERENCE * directions) for sign in (1, -1))
    natural_slopes = (above - below) / (2 * DIFFERENCE)

    positions = positions_of(form.program)
    of_mean = np.concatenate([positions[name] for name in form.coefficients])
    of_covariance = np.concatenate([positions[name] for name in form.covariance])
    size = len(of_mean) + len(of_covariance)
    estimate, covariance = np.empty((len(batch), size)), np.zeros((len(batch), size, size))
    estimate[:, of_mean] = restricted.data.origin + fit.coefficients[:, 0]
    estimate[:, of_covariance] = natural(peaks.theta[:, None])[:, 0]
    covariance[:, of_mean[:, None], of_mean] = fit.root[:, 0] @ fit.root[:, 0].mT
    covariance[:, of_covariance[:, None], of_covariance] = natural_slopes.mT @ natural_slopes

    slopes = np.einsum("rst,rtab->rsab", directions, peaks.covariance_slopes, optimize=True)
    satterthwaite = Satterthwaite(of_mean, slopes)
    return Optima(estimate, covariance, np.full(len(batch), np.inf), peaks.problems, satterthwaite)
