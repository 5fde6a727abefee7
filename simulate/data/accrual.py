"""Entry times: a Poisson process with a piecewise constant rate, or uniform times over a fixed period."""

from collections.abc import Callable

import numpy as np

from ...study.errors import mistake
from ...study.language.distributions import DISTRIBUTIONS
from ...study.language.expression import Call, Node
from ...study.language.functions import Array
from ...study.language.piecewise import time_at
from .streams import Noise, Shape


def accrue(call: Call, value: Callable[[Node], Array], noise: Noise, key: str, shape: Shape) -> Array:
    """Return each trial's entry times, in order.

    With a rate, the i-th participant enters when the cumulative rate Λ(t) reaches the sum of i standard
    exponential draws. `over=T` gives the order statistics of n uniform times on (0, T).
    """
    period = call.keyword("over")
    if period is None:
        return time_at(*accrual_rates(call, value), unit_arrivals(noise, key, shape))
    length = value(period)
    if not ((length > 0) & np.isfinite(length)).all():
        raise mistake("`over` of accrue is not above 0", "it is the time in which everyone enters")
    return np.asarray(np.sort(noise.uniform(key, shape), axis=1) * length)


def unit_arrivals(noise: Noise, key: str, shape: Shape) -> Array:
    """Return the arrival times of a Poisson process of rate 1."""
    return noise.draw(key, shape, DISTRIBUTIONS["exponential"], [np.ones((1, 1, 1))]).cumsum(1)


def accrual_rates(call: Call, value: Callable[[Node], Array]) -> tuple[Array, Array]:
    """Return the rates of an `accrue(...)`, and the times at which each gives way to the next."""
    rates, stated_cuts = value(call.args[0]), call.keyword("cuts")
    cuts = value(stated_cuts) if stated_cuts else np.zeros((1, 1, 0))
    if not ((rates >= 0) & np.isfinite(rates)).all() or not (rates[..., -1] > 0).all():
        raise mistake(
            "a rate of accrue is negative, or the last is 0", "to close enrolment, use `end:` or a stop"
        )
    if not (np.diff(cuts, prepend=0) > 0).all():
        raise mistake(
            "`cuts` of accrue are not above 0 and ascending", "list the times at which the rate changes"
        )
    return rates, cuts
