"""Binary and count outcomes, where a fit depends on each group's total alone and all totals can be listed."""

from collections.abc import Callable

import numpy as np
import scipy

from ....models.batch import Batch
from ....results.fits import Fits, concatenate
from ....study.language.functions import Array
from ....study.stages import Stage
from ...methods.fitting import fit_data
from ...plan import AnalysisPlan, ScenarioPlan
from .fixed_groups import FixedGroupDesign

FAMILIES = ("bernoulli", "binomial", "poisson")
UNBOUNDED = 2.0**40  # what one participant's Poisson count can hold
MOST_GROUPS = 4
MOST_TOTAL = 2**15  # of one group, so that the totals of all fit in one integer
VALUES_AT_ONCE = 2**20


def is_lattice(layout: FixedGroupDesign) -> bool:
    return layout.likelihood.distribution.function in FAMILIES and len(layout.first) <= MOST_GROUPS


def capacity(layout: FixedGroupDesign) -> Array:
    """The largest outcome that one participant of each group can have."""
    density = layout.likelihood.distribution
    if density.function == "binomial":
        return layout.by_group(layout.design.evaluate(density.args[0]))
    return np.full(len(layout.first), 1.0 if density.function == "bernoulli" else UNBOUNDED)


class FitsByTotals:
    """The fits at one look, by the total of each group. Each is made once, when it is first asked for.

    It is an ordinary fit of a data set with those totals. An answer that took draws is left blank.
    """

    def __init__(
        self,
        plan: ScenarioPlan,
        cell: AnalysisPlan,
        layout: FixedGroupDesign,
        stage: Stage,
        fit: Callable[[ScenarioPlan, AnalysisPlan, Stage, Batch], Fits] = fit_data,
    ) -> None:
        self.plan, self.cell, self.layout, self.stage, self.fit = plan, cell, layout, stage, fit
        self._codes = np.empty(0, np.int64)
        self._fits = Fits.of(0)

    def __call__(self, totals: Array) -> Fits:
        """The fit for each row of `(state, group)`."""
        codes = totals @ MOST_TOTAL ** np.arange(totals.shape[1])[::-1]
        found = self._codes.searchsorted(codes)
        if (absent := np.append(self._codes, -1)[found] != codes).any():
            new, where = np.unique(codes[absent], return_index=True)
            step, states = max(VALUES_AT_ONCE // self.stage.at, 1), totals[absent][where]
            parts = [self._fit(states[start : start + step]) for start in range(0, len(new), step)]
            order = np.argsort(every := np.append(self._codes, new), kind="stable")
            self._codes, self._fits = every[order], concatenate([self._fits, *parts]).take(order)
            found = self._codes.searchsorted(codes)
        return self._fits.take(found)

    def _fit(self, totals: Array) -> Fits:
        group, most = self.layout.group[: self.stage.at], capacity(self.layout)
        before = np.zeros(self.stage.at)
        for each, size in enumerate(self.layout.sizes(self.stage.at)):
            before[group == each] = np.arange(size) * most[each]
        outcomes = (totals[:, group] - before).clip(0, most[group])
        fits = self.fit(self.plan, self.cell, self.stage, self.layout.trials(self.stage.at, outcomes))
        fits.blank_drawn()
        return fits


def binomial(trials: float, p: float) -> Array:
    """The binomial probability of each total from 0."""
    return np.asarray(scipy.stats.binom.pmf(np.arange(trials + 1), trials, p))


def beta_binomial(trials: float, a: Array, b: Array) -> Array:
    """The beta-binomial probability of each total from 0, with a row for each pair of shapes."""
    return np.asarray(scipy.stats.betabinom.pmf(np.arange(trials + 1), trials, a[:, None], b[:, None]))


def poisson(mean: float) -> Array:
    """The Poisson probability of each total from 0, as far as any is left or up to `MOST_TOTAL`."""
    return np.asarray(scipy.stats.poisson.pmf(_counts(np.array(mean), np.array(0.0)), mean))


def negative_binomial(shape: Array, scale: Array) -> Array:
    """The same for a Poisson total whose mean is gamma-distributed, with a row for each shape and scale."""
    totals = _counts(shape * scale, scale)
    return np.asarray(scipy.stats.nbinom.pmf(totals, shape[:, None], 1 / (1 + scale[:, None])))


def bulk(probabilities: Array, tail: float) -> slice:
    """The totals that leave out no more than `tail` on each side."""
    low, high = (int(each.cumsum().searchsorted(tail)) for each in (probabilities, probabilities[::-1]))
    return slice(low, len(probabilities) - high)


def _counts(mean: Array, overdispersion: Array) -> Array:
    """The totals that a count can reach, if its variance is its mean times 1 + `overdispersion`.

    They go 9 SDs beyond the mean, where a normal tail is 1e-19. For a small mean the tail is at worst
    geometric, and 30 (1 + overdispersion) further totals take it below exp(-30), or 1e-13.
    """
    reach = mean + 9 * np.sqrt(mean * (1 + overdispersion)) + 30 * (1 + overdispersion)
    return np.arange(min(reach.max(), MOST_TOTAL), dtype=float)
