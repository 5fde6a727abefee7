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
UNBOUNDED = 2.0**40  # stands for the largest Poisson count; whole numbers up to it are exact in a float
# The totals of all the groups are packed into one 64-bit integer, at 15 bits to a group.
MOST_GROUPS = 4
MOST_TOTAL = 2**15
VALUES_AT_ONCE = 2**20  # in the data sets that are fitted together, which bounds their memory


def has_countable_totals(design: FixedGroupDesign) -> bool:
    """Return whether the outcome is a count, in few enough groups for their totals to be listed."""
    return design.likelihood.distribution.function in FAMILIES and design.group_count <= MOST_GROUPS


def largest_outcomes(design: FixedGroupDesign) -> Array:
    """Return the largest outcome that the model allows one participant of each group."""
    density = design.likelihood.distribution
    if density.function == "binomial":
        return design.evaluate(density.args[0])
    return np.full(design.group_count, 1.0 if density.function == "bernoulli" else UNBOUNDED)


class FitsByTotals:
    """The fits at one stage, by the total of each group. Each is made once, when it is first asked for.

    It is the ordinary `fit` of a data set that has those totals. An answer that took draws is left blank.
    """

    def __init__(
        self,
        plan: ScenarioPlan,
        analysis: AnalysisPlan,
        design: FixedGroupDesign,
        stage: Stage,
        fit: Callable[[ScenarioPlan, AnalysisPlan, Stage, Batch], Fits] = fit_data,
    ) -> None:
        self.plan, self.analysis, self.design, self.stage, self.fit = plan, analysis, design, stage, fit
        self._codes = np.empty(0, np.int64)  # the packed totals of each of the fits, in increasing order
        self._fits = Fits.of(0)

    def __call__(self, totals: Array) -> Fits:
        """Return the fit for each row of `totals`, which has a column for each group."""
        codes = totals @ MOST_TOTAL ** np.arange(totals.shape[1])[::-1]
        is_new = ~np.isin(codes, self._codes)
        if is_new.any():
            new_codes, first_rows = np.unique(codes[is_new], return_index=True)
            self._add(new_codes, totals[is_new][first_rows])
        return self._fits.take(self._codes.searchsorted(codes))

    def _add(self, codes: Array, totals: Array) -> None:
        parts, at_once = [self._fits], max(VALUES_AT_ONCE // self.stage.at, 1)
        for start in range(0, len(totals), at_once):
            trials = self._trials_with(totals[start : start + at_once])
            fits = self.fit(self.plan, self.analysis, self.stage, trials)
            fits.blank_drawn()
            parts.append(fits)
        codes = np.append(self._codes, codes)
        order = np.argsort(codes)
        self._codes, self._fits = codes[order], concatenate(parts).take(order)

    def _trials_with(self, totals: Array) -> Batch:
        """Make data sets with these totals: each member of a group in turn takes as much as it can hold."""
        at, largest = self.stage.at, largest_outcomes(self.design)
        group = self.design.group[:at]
        held_by_earlier_members = np.zeros(at)
        for number, size in enumerate(self.design.sizes(at)):
            held_by_earlier_members[group == number] = np.arange(size) * largest[number]
        outcomes = (totals[:, group] - held_by_earlier_members).clip(0, largest[group])
        return self.design.trials(at, outcomes)


def binomial_pmf(trials: float, p: float) -> Array:
    """The binomial probability of each total from 0."""
    return np.asarray(scipy.stats.binom.pmf(np.arange(trials + 1), trials, p))


def beta_binomial_pmf(trials: float, a: Array, b: Array) -> Array:
    """The beta-binomial probability of each total from 0, with a row for each pair of shapes."""
    return np.asarray(scipy.stats.betabinom.pmf(np.arange(trials + 1), trials, a[:, None], b[:, None]))


def poisson_pmf(mean: float) -> Array:
    """The Poisson probability of each total from 0, as far as any is left or up to `MOST_TOTAL`."""
    return np.asarray(scipy.stats.poisson.pmf(_counts(np.array(mean), np.array(0.0)), mean))


def negative_binomial_pmf(shape: Array, scale: Array) -> Array:
    """The probability of each Poisson total if its mean has a gamma distribution, with a row for each."""
    totals = _counts(shape * scale, scale)
    return np.asarray(scipy.stats.nbinom.pmf(totals, shape[:, None], 1 / (1 + scale[:, None])))


def bulk(probabilities: Array, tail: float) -> slice:
    """The totals that leave out no more than `tail` on each side."""
    below = int(probabilities.cumsum().searchsorted(tail))
    above = int(probabilities[::-1].cumsum().searchsorted(tail))
    return slice(below, len(probabilities) - above)


def _counts(mean: Array, overdispersion: Array) -> Array:
    """The totals that a count can reach, if its variance is its mean times 1 + `overdispersion`.

    They go 9 SDs beyond the mean, where a normal tail is 1e-19. For a small mean the tail is at worst
    geometric, and 30 (1 + overdispersion) further totals take it below exp(-30), or 1e-13.
    """
    reach = mean + 9 * np.sqrt(mean * (1 + overdispersion)) + 30 * (1 + overdispersion)
    return np.arange(min(reach.max(), MOST_TOTAL), dtype=float)
