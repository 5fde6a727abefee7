"""Estimates of any expression in the parameters, with delta-method SEs, Wald intervals and normal scores."""

from dataclasses import replace

import numpy as np
import scipy

from ...results.fits import Estimates
from ...study.language.expression import COMPARISONS, Node, calls
from ...study.language.functions import Array, expit
from ...study.program import Program
from ...study.ranges import Range
from ..batch import Batch
from .optimum import Optima, by_name, positions_of

DIFFERENCE = 1e-4  # in SEs; the error of a central difference is about its square
_STEP_FUNCTIONS = (*COMPARISONS, "floor", "//", "argmin", "argmax")


def wald_estimates(
    node: Node, values: Range, program: Program, optima: Optima, batch: Batch, level: float
) -> tuple[Estimates, Array]:
    """Return the expression g at the maximum, with the SE sqrt(g' V g) and the interval h^-1(h(g) +- q SE
    h'(g)); and the degrees of freedom of each of its elements.

    V is the parameters' covariance, and q is the quantile of Student's t or of the normal distribution. h is
    the logit if all the `values` that g can take are between 0 and 1, the log if they are positive, and
    otherwise the identity.
    """
    with np.errstate(all="ignore"):
        estimate, se, df = _delta_method(node, program, optima, batch)
        distinct_df, which_df = np.unique(df, return_inverse=True)
        reach = scipy.special.stdtrit(distinct_df, (1 + level) / 2)[which_df] * se
        ends = []
        for shift in (-reach, reach):
            on_log = estimate * np.exp(shift / estimate)
            on_logit = expit(scipy.special.logit(estimate) + shift / (estimate * (1 - estimate)))
            scales = [se == 0, values.is_proportion, values.is_positive]
            ends.append(np.select(scales, [estimate, on_logit, on_log], estimate + shift))
    return Estimates(estimate, se, ends[0], ends[1]), df


def normal_score(estimates: Estimates, df: Array) -> Array:
    """Phi^-1(F(t)), where t is the estimate over its SE and F is Student's distribution function."""
    with np.errstate(all="ignore"):
        ratio = estimates.estimate / estimates.se
    if np.isinf(df).all():
        return np.asarray(ratio)
    tail = scipy.special.stdtr(df, -np.abs(ratio))
    # A tail that underflows counts as the smallest number, so that the score stays finite, at 37.5.
    return np.asarray(-np.sign(ratio) * scipy.special.ndtri(np.maximum(tail, np.finfo(float).tiny)))


def _delta_method(node: Node, program: Program, optima: Optima, batch: Batch) -> tuple[Array, Array, Array]:
    """Return the expression's value, SE and degrees of freedom, with its gradient by central differences.

    Each is `(replicate, vector)`, though the degrees of freedom may be one for all the elements.
    """
    positions = positions_of(program)

    def value_at(parameters: Array) -> Array:
        return replace(batch, values={**batch.values, **by_name(parameters, positions)}).per_replicate(node)

    estimate = value_at(optima.estimate)
    read = [position for name in sorted(program.parameters_in(node)) for position in positions[name]]
    gradient = np.empty((*estimate.shape, len(read)))
    shifts = DIFFERENCE * optima.se
    for column, position in enumerate(read):
        above, below = optima.estimate.copy(), optima.estimate.copy()
        above[:, position] += shifts[:, position]
        below[:, position] -= shifts[:, position]
        gradient[..., column] = (value_at(above) - value_at(below)) / (above - below)[:, position, None]
    se = np.sqrt(np.maximum(np.vecdot(gradient @ optima.covariance[:, read][:, :, read], gradient), 0))

    if any(program.parameters_in(step) for step in calls(node, *_STEP_FUNCTIONS)):
        se = np.where(se == 0, np.nan, se)  # a flat step says nothing of how well it is known
    if optima.satterthwaite is None:
        return estimate, se, optima.df[:, None]
    whole_gradient = np.zeros((*estimate.shape, optima.estimate.shape[1]))
    whole_gradient[..., read] = gradient
    return estimate, se, optima.satterthwaite.degrees_of_freedom(whole_gradient, se**2)
