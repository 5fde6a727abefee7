"""The one unknown scale parameter: its prior, and its posterior density up to a constant.

Both are on a working scale w that covers the whole line. It is the logarithm of an SD, variance or precision,
or the parameter itself if that is already a logarithm. In every case log(SD) = power * w.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import scipy

from ...study.language.distributions import DISTRIBUTIONS, support
from ...study.language.functions import Array
from ..batch import Batch
from .diagonal import Diagonal
from .families import natural
from .recognise import Scale, alternatives


class ScalePrior:
    """The prior of w in each replicate, to be read only between `low` and `high`.

    A truncated prior is not normalised again, so its mass is at most 1.
    """

    def __init__(self, scale: Scale, batch: Batch) -> None:
        weights, parts = alternatives(scale.prior.distribution)
        self.link, self.power = "identity" if scale.logged else "log", scale.power
        self.is_mixture = len(parts) > 1
        self._weights = batch.per_replicate(weights)
        self._parts = [(part.function, [batch.per_replicate(arg) for arg in part.args]) for part in parts]
        # A mixture has no bounded part, so the first one tells the support.
        family, args = self._parts[0]
        low, high = (np.full((len(batch), 1), float(end)) for end in support(parts[0]).ends)
        if family == "uniform":
            low, high = args
        if lower := parts[0].keyword("lower"):
            low = np.maximum(low, batch.per_replicate(lower))
        if upper := parts[0].keyword("upper"):
            high = np.minimum(high, batch.per_replicate(upper))
        self._natural_bounds = low, high
        self.low, self.high = (end[:, 0] if scale.logged else np.log(end[:, 0]) for end in (low, high))

    def log_density(self, rows: Array, w: Array) -> Array:
        """Give log sum_k weight_k density_k(x) + log |dx/dw|, where x is the parameter at `(row, point)`."""
        # At a bound, exp(log(x)) may round to just outside the support.
        x = natural(self.link, w).clip(*(bound[rows] for bound in self._natural_bounds))
        terms = [
            _log_density(family, x, *(arg[rows] for arg in args)) + np.log(weights[rows, None])
            for (family, args), weights in zip(self._parts, self._weights.T, strict=True)
        ]
        return np.asarray(reduce(np.logaddexp, terms) + (w if self.link == "log" else 0))


def _log_density(family: str, x: Array, *parameters: Array) -> Array:
    """Evaluate the SciPy distribution that the table of distributions gives for `family`."""
    in_scipy = DISTRIBUTIONS[family].scipy
    assert in_scipy
    return np.asarray(in_scipy(_LogDensitiesAt(x), *parameters))


@dataclass(frozen=True)
class _LogDensitiesAt:
    """A stand-in for `scipy.stats`, in which `norm(mean, sd)` is `stats.norm.logpdf(x, mean, sd)`.

    Freezing a SciPy distribution takes as long as fitting dozens of replicates, and this avoids it.
    """

    x: Array

    def __getattr__(self, name: str) -> Callable[..., Array]:
        return partial(getattr(scipy.stats, name).logpdf, self.x)


@dataclass(frozen=True)
class ScaleModel:
    """The methods of `Diagonal` at points on the working scale, and the prior of the scale in each row."""

    diagonal: Diagonal
    prior: ScalePrior

    def given(self, rows: Array, w: Array) -> tuple[Array, Array]:
        return self.diagonal.given(rows, self.prior.power * w)

    def drift(self, rows: Array, w: Array) -> Array:
        return self.diagonal.drift(rows, self.prior.power * w)

    def log_posterior(self, rows: Array, w: Array) -> Array:
        """Give log prior + log marginal likelihood of w, up to a constant."""
        log_likelihood = self.diagonal.log_likelihood(rows, self.prior.power * w)
        return np.asarray(self.prior.log_density(rows, w) + log_likelihood)
