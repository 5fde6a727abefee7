"""The performance measures. docs/methods.md gives each one's formula and Monte Carlo error."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from calibrant.diagnostics.montecarlo import (
    ROUNDING,
    TAIL,
    Figure,
    Influence,
    Statistic,
    assess,
    mean,
    norm,
    quantile,
    rate,
    root_mean_square,
    standard_deviation,
)
from calibrant.diagnostics.tails import heavy_tailed
from calibrant.study.errors import mistake, suggest
from calibrant.study.functions import Array

HEAVY_TAIL = "unreliable: heavy tail; use the median"
NO_MEAN = "unreliable: replicates whose posterior has no mean are left out; use the median"
HEAVY_POSTERIOR = "unreliable: heavy tail; use the interval's width"
INFINITE = "unreliable: some values are infinite"


def figure(
    measure: str,
    values: ArrayLike | None = None,
    *,
    clusters: ArrayLike | None = None,
    truth_error: float = 0.0,
    **columns: ArrayLike,
) -> Figure:
    """One figure from arrays with an element per replicate, NaN where unknown.

    Give a rule's or a diagnostic's `values`; or an estimand's `estimate` and what else the measure needs of
    `truth`, `se`, `low` and `high`. For example `figure("bias", estimate=estimates, truth=1.5)`.
    """
    kind = "estimand" if values is None else "rate" if measure == "rate" else "distribution"
    if measure not in TABLE[kind]:
        raise mistake(f"`{measure}` is not a measure of this quantity", suggest(measure, TABLE[kind]))
    given = columns if values is None else {"values": values}
    arrays = dict(
        zip(given, np.broadcast_arrays(*(np.asarray(x, float) for x in given.values())), strict=True)
    )
    blank = np.full(len(next(iter(arrays.values()))), np.nan)
    groups = None if clusters is None else np.asarray(clusters)
    return Quantity(kind, lambda name: arrays.get(name, blank), len(blank), groups, truth_error).figure(
        measure
    )


class Sample:
    """The replicates that enter one figure. Columns are fetched on use, so few are in memory at once."""

    def __init__(self, read: Callable[[str], Array], used: Array | None, truth_shift: float = 0.0) -> None:
        self.read, self.used, self.truth_shift = read, used, truth_shift

    def __getattr__(self, name: str) -> Array:
        if name == "error":
            return np.subtract(self.estimate, self.truth)
        values = self.read(name) if self.used is None else self.read(name)[self.used]
        return values + self.truth_shift if name == "truth" and self.truth_shift else values


def _covers(sample: Sample, target: Array) -> Array:
    return np.logical_and(sample.low <= target, target <= sample.high)


def _model_se_error(sample: Sample) -> Statistic:
    model, empirical = root_mean_square(sample.se), standard_deviation(sample.error)
    ratio = model.value / (empirical.value or math.nan)
    influence = empirical.influence
    influence *= -ratio
    influence += model.influence
    influence *= 100 / (empirical.value or math.nan)
    return Statistic(100 * (ratio - 1), influence, (-100.0, math.inf))


def _bias_eliminated_coverage(sample: Sample) -> Statistic:
    """The bias is itself estimated, and its error enters through the slope of coverage around it."""
    bias = mean(sample.error)
    step = 2 * norm(bias.influence)
    below, covered, above = (_covers(sample, sample.truth + (bias.value + x)) for x in (-step, 0, step))
    bias.influence[:] *= (np.count_nonzero(above) - np.count_nonzero(below)) / len(above) / (2 * step or 1.0)
    coverage = rate(covered)
    coverage.influence[:] += bias.influence
    return coverage if math.isfinite(bias.value) else bias._replace(value=math.nan)


class Measure(NamedTuple):
    function: Callable[[Sample], Statistic]
    needs: tuple[str, ...]  # a replicate that lacks one of these columns is left out
    averages: tuple[str, ...] = ()  # a heavy tail in one of these makes the measure unreliable
    moves_with_truth: bool = False


_ERROR, _INTERVAL = ("estimate", "truth"), ("low", "high")
TABLE = {
    "estimand": {
        "truth": Measure(lambda s: mean(s.truth), _ERROR, moves_with_truth=True),
        "mean": Measure(lambda s: mean(s.estimate), ("estimate",), ("estimate",)),
        "median": Measure(lambda s: quantile(s.estimate, 0.5), ("estimate",)),
        "bias": Measure(lambda s: mean(s.error), _ERROR, ("error",), True),
        "relative_bias": Measure(lambda s: mean(s.error / s.truth), _ERROR, ("error",), True),
        "empirical_se": Measure(lambda s: standard_deviation(s.error), _ERROR, ("error",)),
        "model_se": Measure(lambda s: root_mean_square(s.se), ("estimate", "se"), ("se",)),
        "model_se_error": Measure(_model_se_error, (*_ERROR, "se"), ("error", "se")),
        "mse": Measure(lambda s: mean(s.error**2, lowest=0.0), _ERROR, ("error",), True),
        "rmse": Measure(lambda s: root_mean_square(s.error), _ERROR, ("error",), True),
        "median_absolute_error": Measure(lambda s: quantile(np.abs(s.error), 0.5, 0.0), _ERROR, (), True),
        "coverage": Measure(lambda s: rate(_covers(s, s.truth)), (*_INTERVAL, "truth"), (), True),
        "bias_eliminated_coverage": Measure(_bias_eliminated_coverage, (*_INTERVAL, *_ERROR), ("error",)),
        "width": Measure(lambda s: mean(s.high - s.low, lowest=0.0), _INTERVAL),
    },
    "rate": {"rate": Measure(lambda s: rate(s.values != 0), ("values",))},
    "distribution": {
        "mean": Measure(lambda s: mean(s.values), ("values",), ("values",)),
        "sd": Measure(lambda s: standard_deviation(s.values), ("values",), ("values",)),
        "q05": Measure(lambda s: quantile(s.values, 0.05), ("values",)),
        "median": Measure(lambda s: quantile(s.values, 0.5), ("values",)),
        "q95": Measure(lambda s: quantile(s.values, 0.95), ("values",)),
    },
}
# The names that a requirement may use. `population` is not simulated: it comes from the manifest.
MEASURES = {kind: tuple(table) + ("population",) * (kind == "distribution") for kind, table in TABLE.items()}


class Subset(NamedTuple):
    """The replicates known to be in it (None for all), and those that may be."""

    name: str = "all"
    inside: Array | None = None
    possible: Array | None = None


EVERY = Subset()


class Quantity:
    """One estimand, rule or diagnostic over a cell's replicates. `read` gives a column, NaN where unknown."""

    def __init__(
        self,
        kind: str,
        read: Callable[[str], Array],
        count: int,
        clusters: Array | None = None,
        truth_error: float = 0.0,
        *,
        posterior_mean: bool = True,
        bounded: bool = False,
    ) -> None:
        self.kind, self.read, self.count, self.clusters = kind, read, count, clusters
        self.truth_error, self.posterior_mean, self.bounded = truth_error, posterior_mean, bounded
        self._known: dict[str, Array | None] = {}
        self._notes: dict[tuple[str, str], str] = {}

    @cached_property
    def measures(self) -> list[str]:
        """The measures that apply: relative bias needs one truth, which is not 0 to within its error."""
        names = list(TABLE[self.kind])
        if self.kind == "estimand":
            truth = self.read("truth")
            least, most = np.fmin.reduce(truth), np.fmax.reduce(truth)
            if not (abs(most) > max(4 * self.truth_error, ROUNDING) and most - least <= ROUNDING * abs(most)):
                names.remove("relative_bias")
        return names

    def known(self, *columns: str) -> Array | None:
        """The replicates that have all these columns, by default a value at all; None if every one has."""
        for name in (columns := columns or ("estimate" if self.kind == "estimand" else "values",)):
            if name not in self._known:
                blank = np.isnan(self.read(name))
                self._known[name] = ~blank if blank.any() else None
        return both(*(self._known[name] for name in columns))

    def figure(
        self, name: str, subset: Subset = EVERY, *, extremes: bool = True, tail: float = TAIL
    ) -> Figure:
        """One measure. Its `extremes`, which only a verdict needs, can be skipped."""
        measure = TABLE[self.kind][name]
        used = both(subset.inside, self.known(*measure.needs))
        count = self._count(used)
        unknown = self._count(subset.possible) - count
        note = NO_MEAN if unknown and self._lacks_a_mean(subset, used) else ""
        if not count:
            return Figure(unknown=unknown, note=note)
        with np.errstate(all="ignore"):
            note = note or next(filter(None, (self._note(column, subset) for column in measure.averages)), "")
            shift = 0.0
            if measure.moves_with_truth and self.truth_error:
                steps = (self.truth_error, -self.truth_error)
                up, down = (measure.function(Sample(self.read, used, step)).value for step in steps)
                shift = float(up - down) / 2
            statistic = measure.function(Sample(self.read, used))
            clusters = self.clusters if self.clusters is None or used is None else self.clusters[used]
            found = assess(statistic, clusters, shift, tail)
            bounds = None
            if extremes and unknown and statistic.padded:
                if self.clusters is not None and used is not None:
                    clusters = np.append(self.clusters[used], self.clusters[both(subset.possible, ~used)])
                lower, upper = (
                    assess(statistic.padded(unknown, up), clusters, shift) for up in (False, True)
                )
                bounds = (lower._replace(influence=None), upper._replace(influence=None))
        return found._replace(
            note=note or (INFINITE if math.isinf(found.value) else ""),
            unknown=unknown,
            extremes=bounds,
            influence=self._by_replicate(found.influence, used),
        )

    def _lacks_a_mean(self, subset: Subset, used: Array | None) -> bool:
        """Whether a replicate is left out because its posterior has no mean, which is far from random."""
        if self.kind != "estimand" or used is None:
            return False
        return bool(self._count(both(subset.inside, ~used, self.read("unreliable") == 1)))

    def _count(self, mask: Array | None) -> int:
        return self.count if mask is None else int(np.count_nonzero(mask))

    def _by_replicate(self, influence: Influence | None, used: Array | None) -> Influence | None:
        if influence is None or used is None or self.clusters is not None:
            return influence
        values = np.zeros(self.count)
        values[used] = influence.values
        return Influence(values)

    def _note(self, column: str, subset: Subset) -> str:
        """Why a mean of this column cannot be trusted, if it cannot."""
        if (column, subset.name) not in self._notes:
            needs = {"error": _ERROR, "se": ("estimate", "se")}.get(column, (column,))
            sample = Sample(self.read, both(subset.inside, self.known(*needs)))
            of_posterior = self.kind == "estimand" and (self.posterior_mean or column == "se")
            heavy = (of_posterior and (sample.unreliable == 1).any()) or (
                not self.bounded and column != "se" and heavy_tailed(getattr(sample, column))
            )
            words = HEAVY_POSTERIOR if column == "se" else HEAVY_TAIL
            self._notes[column, subset.name] = words if heavy else ""
        return self._notes[column, subset.name]


def both(*masks: Array | None) -> Array | None:
    """The replicates in every mask, where None stands for all."""
    result = None
    for mask in masks:
        if mask is not None:
            result = mask if result is None else result & mask
    return result
