"""From a history's posterior to the record of its mixture, or to the reason why no mixture matches."""

import math

import numpy as np

from ....models.conjugate.approximation import FAMILIES, MOST_COMPONENTS, nearest_mixture
from ....models.conjugate.elir import elir
from ....models.conjugate.families import natural, slope, working
from ....models.conjugate.marginals import Mixture
from ....study.errors import mistake
from ....study.fitted_prior import QUANTILES, Component, DensityPoint, FittedPrior, PriorFamily, PriorFigure
from ....study.language.distributions import DISTRIBUTIONS
from ....study.language.functions import Array
from ....study.schema import History
from .posterior import HistoryPosterior

# The largest difference between a cumulative probability of the mixture and of the history. It is over six
# times the history's Monte Carlo error, so chance alone refuses no prior.
LARGEST_DISTANCE = 0.01
DIGITS = 5  # of a component's parameters, so that the appendix can print the very mixture that is used
WEIGHT_DECIMALS = 5


def fitted_prior(history: History, posterior: HistoryPosterior) -> FittedPrior:
    """Fit the mixture, round it, and compare what is left with the history's posterior."""
    points, cumulative = _within_support(history, posterior)
    error = float(posterior.cumulative.error.max())
    effective_draws = 0.25 / error**2 if error else math.inf  # a share near 1/2 has the variance 1 / (4 N)
    components = _rounded(
        history.family, nearest_mixture(history.family, points, cumulative, effective_draws)
    )
    first, second = np.array([component.parameters for component in components]).T
    weights = np.array([component.weight for component in components])
    mixture = Mixture(FAMILIES[history.family], weights[None], (first[None], second[None]))

    distance = float(np.abs(mixture.cdf(working(mixture.link, points)[None])[0] - cumulative).max())
    if not distance <= LARGEST_DISTANCE:
        cause = (
            f"no mixture of up to {MOST_COMPONENTS} {history.family} distributions matches `{history.of}`: "
            f"the nearest is out by {distance:.2g} in cumulative probability"
        )
        raise mistake(cause, f"the limit is {LARGEST_DISTANCE}; try another scale, with another `as:`")
    effective_size = elir(mixture)
    middles = (points[:-1] + points[1:]) / 2
    densities = zip(
        points[:-1],
        points[1:],
        np.diff(cumulative) / np.diff(points),
        _density(mixture, middles),
        strict=True,
    )
    return FittedPrior(
        components=components,
        figures=_figures(mixture, posterior),
        density=tuple(
            DensityPoint(low=low, high=high, history=of_history, mixture=of_mixture)
            for low, high, of_history, of_mixture in densities
        ),
        distance=distance,
        error=error,
        effective_size=effective_size if 0 <= effective_size < math.inf else None,
        engine=posterior.engine,
        fits=posterior.fits,
        diagnostics=posterior.diagnostics,
    )


def _within_support(history: History, posterior: HistoryPosterior) -> tuple[Array, Array]:
    """The distinct points and the CDF there, if the posterior is continuous."""
    low, high = DISTRIBUTIONS[history.family].support.ends
    # A probability can round to 0 or 1 far in a tail, and a chain repeats a draw now and then.
    is_inside = (posterior.points > low) & (posterior.points < high)
    points, positions = np.unique(posterior.points[is_inside], return_index=True)
    cumulative = posterior.cumulative.value[is_inside][positions]
    bins = np.diff(cumulative, prepend=0, append=1)
    # No bin of a continuous distribution holds much over 0.05, the widest step between two of the levels.
    if bins.max() > 0.1:
        cause = f"no mixture matches `{history.of}`, which has much of its probability at one value"
        raise mistake(cause, "name a continuous line")
    return points, cumulative


def _rounded(family: PriorFamily, mixture: Mixture) -> tuple[Component, ...]:
    """The components to `DIGITS` digits. The largest weight, which is the first, makes the sum 1.

    A normal mean keeps the decimals of its SD. A shape of 10^k fixes a mean to about k/2 digits, so it keeps
    that many more.
    """
    weights = np.round(mixture.weights[0], WEIGHT_DECIMALS)
    weights[0] = np.round(1 - weights[1:].sum(), WEIGHT_DECIMALS)
    components = []
    for weight, first, second in zip(weights, *(values[0] for values in mixture.parameters), strict=True):
        if family == "normal":
            decimals = DIGITS - 1 - math.floor(math.log10(second))
            parameters = (round(float(first), decimals), round(float(second), decimals))
        else:
            digits = DIGITS + max(int(math.log10(first) / 2), 0)
            parameters = (float(f"{first:.{digits}g}"), float(f"{second:.{digits}g}"))
        if weight > 0:
            components.append(Component(weight=weight, parameters=parameters))
    return tuple(components)


def _density(mixture: Mixture, values: Array) -> Array:
    """The density on the natural scale."""
    on_working_scale = working(mixture.link, values)
    return np.asarray(mixture.density(on_working_scale[None])[0] / slope(mixture.link, on_working_scale))


def _figures(mixture: Mixture, posterior: HistoryPosterior) -> tuple[PriorFigure, ...]:
    """The mean, the SD and the quantiles. A quantile's error is that of the CDF there, over the density."""
    levels = np.array(list(QUANTILES.values()))
    quantiles = natural(mixture.link, mixture.quantile(levels[None]))[0]
    errors = np.interp(levels, posterior.cumulative.value, posterior.cumulative.error)
    rows = zip(
        ("mean", "sd", *QUANTILES),
        np.concatenate([*mixture.moments(), quantiles]),
        np.concatenate([posterior.moments.value, posterior.quantiles]),
        np.concatenate([posterior.moments.error, errors / _density(mixture, quantiles)]),
        strict=True,
    )
    return tuple(
        PriorFigure(summary=summary, mixture=of_mixture, history=of_history, mcse=mcse)
        if np.isfinite(of_history)
        else PriorFigure(summary=summary, mixture=of_mixture)
        for summary, of_mixture, of_history, mcse in rows
    )
