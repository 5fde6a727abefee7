"""From a quantity's replicates to its figures: which replicates count, and whether to trust the result."""

import math
from collections.abc import Callable
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..study.errors import mistake, suggest
from ..study.language.functions import Array
from .measures import ERROR, TABLE, Measure, Sample, measures_of
from .montecarlo import (
    RELATIVE_NOISE,
    TAIL,
    Influence,
    Interval,
    MonteCarloEstimate,
    Statistic,
    assess,
)
from .tails import heavy_tailed

ERRORS_FROM_ZERO = 4  # a truth within this many integration errors of 0 may be 0; the normal tail is 6e-5


class Unreliable(StrEnum):
    """Why a figure cannot be trusted, in the words of the tables' `note` column."""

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
) -> MonteCarloEstimate:
    """One figure from arrays with an element per replicate, NaN where unknown.

    Give a rule's or a diagnostic's `values`; or an estimand's `estimate` and what else the measure needs of
    `truth`, `se`, `low` and `high`. For example `figure("bias", estimate=estimates, truth=1.5)`.
    """
    kind = "estimand" if values is None else "rate" if measure == "rate" else "distribution"
    if measure not in TABLE[kind]:
        raise mistake(f"`{measure}` is not a measure of this quantity", suggest(measure, TABLE[kind]))
    given = columns if values is None else {"values": values}
    broadcast = np.broadcast_arrays(*(np.asarray(x, float) for x in given.values()))
    arrays, blank = dict(zip(given, broadcast, strict=True)), np.full(len(broadcast[0]), np.nan)
    groups = None if clusters is None else np.asarray(clusters)
    quantity = ReplicateValues(kind, lambda name: arrays.get(name, blank), len(blank), groups, truth_error)
    return quantity.figure(measure)


class Subset(NamedTuple):
    """The replicates known to be in it (None for all), and those that may be."""

    name: str = "all"
    inside: Array | None = None
    possible: Array | None = None


EVERY = Subset()


class _Inspected(NamedTuple):
    """Where some columns are all known (None for everywhere), and their values if none of them varies."""

    known: Array | None
    constants: tuple[float, ...] | None

    @classmethod
    def of(cls, values: Array) -> "_Inspected":
        if (constant := only_value(values)) is not None:
            return cls(None, (constant,))
        blank = np.isnan(values)
        return cls(~blank if blank.any() else None, None)

    def beside(self, other: "_Inspected") -> "_Inspected":
        constants = self.constants + other.constants if self.constants and other.constants else None
        return _Inspected(both(self.known, other.known), constants)


class ReplicateValues:
    """One estimand, rule or diagnostic over a cell's replicates. `read` gives a column, NaN where unknown.

    If only some replicates can have the quantity, `defined` marks those that do or may. A blank in any other
    is no unknown: the figure is not about that replicate. `tail_among` marks those in which to look for a
    heavy tail, if not all.
    """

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
        defined: Array | None = None,
        tail_among: Array | None = None,
    ) -> None:
        self.defined, self.tail_among = defined, tail_among
        self.kind, self.read, self.count, self.clusters = kind, read, count, clusters
        self.truth_error, self.posterior_mean, self.bounded = truth_error, posterior_mean, bounded
        self._inspected: dict[tuple[str, ...], _Inspected] = {}
        self._notes: dict[tuple[str, str], str] = {}

    @cached_property
    def measures(self) -> list[str]:
        """The measures that apply: relative bias needs one truth, which is not 0 to within its error."""
        if self.kind != "estimand":
            return measures_of(self.kind, has_relative_bias=False)
        least, most = extent(self.read("truth"))
        is_one_truth = most - least <= RELATIVE_NOISE * abs(most)
        is_not_zero = abs(most) > max(ERRORS_FROM_ZERO * self.truth_error, RELATIVE_NOISE)
        return measures_of(self.kind, has_relative_bias=is_one_truth and is_not_zero)

    def known(self, *columns: str) -> Array | None:
        """The replicates that have all these columns, by default a value at all; None if every one has."""
        names = columns or ("estimate" if self.kind == "estimand" else "values",)
        return self._inspect(names).known

    @np.errstate(all="ignore")
    def figure(
        self, name: str, subset: Subset = EVERY, *, extremes: bool = True, tail: float = TAIL
    ) -> MonteCarloEstimate:
        """One measure. Its `extremes`, which only a verdict needs, can be skipped."""
        measure = TABLE[self.kind][name]
        if self.defined is not None:
            subset = subset._replace(possible=both(subset.possible, self.defined))
        known, constants = self._inspect(measure.needs)
        used = both(subset.inside, known)
        count = self.size(used)
        unknown = self.size(subset.possible) - count
        note: str = Unreliable.NO_MEAN if unknown and self._lacks_a_mean(subset, used) else ""
        if not count:
            return MonteCarloEstimate(unknown=unknown, note=note)
        for column in measure.averages:
            note = note or self._note(column, subset)
        if constants and used is None and self.clusters is None and not self.truth_error:
            estimate = _of_constants(measure, constants, count, tail)
        else:
            estimate = self._assess(measure, subset, used, unknown if extremes else 0, tail)
        if not note and math.isinf(estimate.value):
            note = Unreliable.INFINITE
        return estimate._replace(note=note, unknown=unknown) if note or unknown else estimate

    def size(self, mask: Array | None) -> int:
        return self.count if mask is None else int(np.count_nonzero(mask))

    def _assess(
        self, measure: Measure, subset: Subset, used: Array | None, padding: int, tail: float
    ) -> MonteCarloEstimate:
        """The figure, with its extremes if `padding` replicates are to be counted down and up."""
        shift = 0.0
        if measure.moves_with_truth and self.truth_error:
            steps = (self.truth_error, -self.truth_error)
            up, down = (measure.function(Sample(self.read, used, step)).value for step in steps)
            shift = float(up - down) / 2
        statistic = measure.function(Sample(self.read, used))
        if used is None:
            return assess(statistic, self.clusters, shift, tail)
        leeway = _leeway(statistic, padding)
        if self.clusters is None:
            estimate, spread = assess(statistic, None, shift, tail), np.zeros(self.count)
            assert estimate.influence
            spread[used] = estimate.influence.values
            estimate, clusters = estimate._replace(influence=Influence(spread)), None
        else:
            estimate = assess(statistic, self.clusters[used], shift, tail)
            clusters = np.append(self.clusters[used], self.clusters[both(subset.possible, ~used)])
        return estimate._replace(extremes=_extremes(statistic, padding, clusters, shift), leeway=leeway)

    def _inspect(self, names: tuple[str, ...]) -> _Inspected:
        if names not in self._inspected:
            if len(names) == 1:
                self._inspected[names] = _Inspected.of(self.read(names[0]))
            else:
                self._inspected[names] = self._inspect(names[:-1]).beside(self._inspect(names[-1:]))
        return self._inspected[names]

    def _lacks_a_mean(self, subset: Subset, used: Array | None) -> bool:
        """Whether a replicate is left out because its posterior has no mean, which is far from random."""
        if self.kind != "estimand" or used is None:
            return False
        return bool(self.size(both(subset.inside, ~used, self.read("unreliable") == 1)))

    def _note(self, column: str, subset: Subset) -> str:
        """Why a mean of this column cannot be trusted, if it cannot."""
        if (column, subset.name) not in self._notes:
            needs = {"error": ERROR, "se": ("estimate", "se")}.get(column, (column,))
            examined = both(subset.inside, self.known(*needs), self.tail_among)
            sample, has_tail = Sample(self.read, examined), not self.bounded and self.size(examined) > 0
            of_posterior = self.kind == "estimand" and (self.posterior_mean or column == "se")
            heavy = (of_posterior and (sample.unreliable == 1).any()) or (
                has_tail and column != "se" and heavy_tailed(getattr(sample, column))
            )
            words = Unreliable.HEAVY_POSTERIOR if column == "se" else Unreliable.HEAVY_TAIL
            self._notes[column, subset.name] = words if heavy else ""
        return self._notes[column, subset.name]


def both(*masks: Array | None) -> Array | None:
    """The replicates in every mask, where None stands for all."""
    result = None
    for mask in masks:
        if mask is not None:
            result = mask if result is None else result & mask
    return result


def only_value(values: Array) -> float | None:
    """The value that every element has, if there is one. NaN is none."""
    if len(values) and values[0] == values[-1] and (not values.strides[0] or (values == values[0]).all()):
        return float(values[0])
    return None


def repeated(value: float, count: int) -> Array:
    """A read-only column of one value, which takes no memory: its stride is 0."""
    return np.ndarray(count, float, np.float64(value).tobytes(), strides=(0,))


def extent(values: Array) -> tuple[float, float]:
    """The least and the greatest that are known; NaN if none is."""
    return float(np.fmin.reduce(values)), float(np.fmax.reduce(values))


@lru_cache(1024)
def _of_constants(
    measure: Measure, constants: tuple[float, ...], count: int, tail: float
) -> MonteCarloEstimate:
    """Half the figures of a run rest on columns that never vary, and recur in every scenario."""
    columns = {name: repeated(x, count) for name, x in zip(measure.needs, constants, strict=True)}
    estimate = assess(measure.function(Sample(columns.__getitem__, None)), tail=tail)
    assert estimate.influence
    return estimate._replace(influence=Influence(repeated(estimate.influence.values[0], count)))


def _leeway(statistic: Statistic, unknown: int) -> Interval:
    """How far a statistic would fall and rise if `unknown` more replicates were like the most extreme seen.

    To first order, k more replicates of influence u among R move it by k u R/(R + k). For a mean that is
    exact.
    """
    if not unknown or statistic.padded:
        return 0.0, 0.0
    used = len(statistic.influence)
    weight = unknown * used / (used + unknown)
    return weight * float(statistic.influence.min()), weight * float(statistic.influence.max())


def _extremes(
    statistic: Statistic, unknown: int, clusters: Array | None, truth_shift: float
) -> tuple[MonteCarloEstimate, MonteCarloEstimate] | None:
    if not (unknown and statistic.padded):
        return None
    lower, upper = (assess(statistic.padded(unknown, up), clusters, truth_shift) for up in (False, True))
    return lower._replace(influence=None), upper._replace(influence=None)
