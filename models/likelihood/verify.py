"""The check, made in every run, that a generalised linear model's fit maximises the likelihood as written.

The likelihood here is the plain one: the model's own lines on their natural scale, SciPy's densities, and a
life table for the partial likelihood. It shares nothing with the fit but the reading of the language.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ...study.errors import mistake
from ...study.language.distributions import DISTRIBUTIONS
from ...study.language.expression import Node, Number
from ...study.language.functions import Array
from ...study.program import Likelihood, Program
from ..batch import Batch
from .optimum import Optima, by_name, positions_of

DATA_SETS = 2
DIRECTIONS = 3
# In SEs, tried in turn. A small one suits a fit near a bound, and a large one a log likelihood so large that
# rounding hides a small change.
DIFFERENCES = (1e-2, 1e-3, 1e-4, 0.1, 1.0, 10.0)
TOLERANCE = 1e-3  # of the slope and the curvature, in SEs; the differences are good to about 1e-5


def check_optima(program: Program, sd: str | None, optima: Optima, batch: Batch) -> bool:
    """Stop unless the plain log likelihood has the slope 0 and the curvature -1, in SEs, at a few fits.

    It is tried along random directions. Under least squares the SD is held, and is checked on its own: the
    variance RSS / (N - p) leaves the log likelihood a slope of -p in log s. Says if there was a fit to check.
    """
    positions = [position for position in range(len(batch)) if position not in optima.problems][:DATA_SETS]
    if not positions:
        return False
    rng = np.random.default_rng(0)
    free = [at for name, span in positions_of(program).items() if name != sd for at in span]
    for position in positions:
        estimate = optima.estimate[position]
        log_likelihood = partial(plain_log_likelihood, program, batch.take([position]))
        root = np.linalg.cholesky(optima.covariance[position][np.ix_(free, free)])
        for _ in range(DIRECTIONS if free else 0):
            direction, unit = np.zeros(len(estimate)), rng.standard_normal(len(free))
            direction[free] = root @ unit / np.linalg.norm(unit)
            expect_derivatives(log_likelihood, estimate, direction, slope=0, curvature=-1)
        if sd:
            direction = np.where(np.isin(np.arange(len(estimate)), free), 0, optima.se[position])
            slope = len(free) / np.sqrt(2 * optima.df[position])
            expect_derivatives(log_likelihood, estimate, direction, slope)
    return True


def expect_derivatives(
    log_likelihood: Callable[[Array], Array],
    estimate: Array,
    direction: Array,
    slope: float,
    curvature: float | None = None,
) -> None:
    """Compare the size of the slope, and the curvature, with five-point differences along a direction."""
    for step in DIFFERENCES:
        points = estimate + step * np.arange(-2, 3)[:, None] * direction
        heights = log_likelihood(points)
        found_slope = heights @ [1, -8, 0, 8, -1] / (12 * step)
        found_curvature = heights @ [-1, 16, -30, 16, -1] / (12 * step**2)
        error = max(abs(abs(found_slope) - slope), abs(found_curvature - curvature) if curvature else 0)
        if error < TOLERANCE:
            return
    raise mistake(
        f"the fit does not maximise the model's likelihood (slope {found_slope:.3g}, curvature "
        f"{found_curvature:.3g})",
        "this is a fault in Calibrant; please report it, with the model",
    )


def plain_log_likelihood(program: Program, data: Batch, points: Array) -> Array:
    """One data set's log likelihood at each row of `points`."""
    data = replace(data, values={**data.values, **by_name(points, positions_of(program))})
    with np.errstate(all="ignore"):
        return np.asarray(sum(_log_likelihood(likelihood, data) for likelihood in program.likelihoods))


def _log_likelihood(likelihood: Likelihood, data: Batch) -> Array:
    call = likelihood.distribution
    observed = data.evaluate(likelihood.observed)
    event, weight = (data.evaluate(node or Number(1)) for node in (likelihood.event, likelihood.weight))
    weight = np.where(data.mask, weight, 0) if likelihood.axes.rows else weight
    arguments = [data.evaluate(argument) for argument in call.args]
    if call.function == "cox":
        return _partial_log_likelihood(
            arguments[0][..., 0], observed, event, weight, call.keyword("strata"), data
        )
    if call.function == "bernoulli":
        terms = np.log(np.where(observed == 1, arguments[0], 1 - arguments[0]))
    else:
        family = DISTRIBUTIONS[call.function]
        density = family.frozen(*arguments)
        if family.support.discrete:
            terms = density.logpmf(observed)
        else:
            terms = np.where(event == 1, density.logpdf(observed), np.log(density.sf(observed)))
    return np.asarray(np.where(weight > 0, weight * terms, 0).sum(axis=(1, 2)))


def _partial_log_likelihood(
    eta: Array, time: Array, event: Array, weight: Array, strata: Node | None, data: Batch
) -> Array:
    """Efron's log partial likelihood, from each stratum's life table. `eta` has a row for each point."""
    time, event, weight = (np.broadcast_to(x, (1, data.n, 1)).ravel() for x in (time, event, weight))
    labels = data.evaluate(strata)[0] if strata else np.zeros((data.n, 1))
    total = np.zeros(len(eta))
    for label in np.unique(labels[weight > 0], axis=0):
        members = (weight > 0) & (labels == label).all(axis=1)
        total += _life_table(eta[:, members], time[members], event[members], weight[members])
    return total


def _life_table(eta: Array, time: Array, event: Array, weight: Array) -> Array:
    """The sum of w eta over the events, less m log(at risk - (k/d) dying) for k < d at each time."""
    _, row = np.unique(time, return_inverse=True)
    eta = eta - eta.max(axis=1, keepdims=True)
    leaving = np.array([np.bincount(row, weight * np.exp(point)) for point in eta])
    dying = np.array([np.bincount(row, event * weight * np.exp(point)) for point in eta])
    at_risk = leaving[:, ::-1].cumsum(axis=1)[:, ::-1]
    deaths, their_weight = np.bincount(row, event), np.bincount(row, event * weight)
    total = eta @ (event * weight)
    for k in range(int(deaths.max())):
        rows = deaths > k
        denominator = at_risk[:, rows] - k / deaths[rows] * dying[:, rows]
        total -= np.log(denominator) @ (their_weight[rows] / deaths[rows])
    return np.asarray(total)
