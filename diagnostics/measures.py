"""The performance measures, each as one function. docs/methods.md gives their Monte Carlo errors."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from ..study.language.functions import Array
from . import montecarlo as mc
from .montecarlo import Statistic

ERROR = ("estimate", "truth")
INTERVAL = ("low", "high")
VALUES = ("values",)
_DELTA = r"\text{delta method}"
_BINOMIAL = r"\sqrt{\hat{p} \, (1 - \hat{p}) / R}"


class Sample:
    """The replicates that enter one figure. Columns are fetched on use, so few are in memory at once.

    An estimand has `estimate`, `truth`, `error`, `se`, `low` and `high`; any other quantity has `values`.
    """

    def __init__(self, read: Callable[[str], Array], used: Array | None, truth_shift: float = 0.0) -> None:
        self.read, self.used, self.truth_shift = read, used, truth_shift

    def __getattr__(self, name: str) -> Array:
        values = self.read(name) if self.used is None else self.read(name)[self.used]
        return values + self.truth_shift if name == "truth" and self.truth_shift else values

    @property
    def error(self) -> Array:
        return np.subtract(self.estimate, self.truth)

    def covers(self, target: Array) -> Array:
        return np.logical_and(self.low <= target, target <= self.high)


class Measure(NamedTuple):
    function: Callable[[Sample], Statistic]
    words: str
    needs: tuple[str, ...]
    averages: tuple[str, ...]
    moves_with_truth: bool
    table: str
    formula: tuple[str, str] | None


TABLE: dict[str, dict[str, Measure]] = {"estimand": {}, "rate": {}, "distribution": {}}


def measures_of(kind: str, *, has_relative_bias: bool) -> list[str]:
    """List the measures of a kind of quantity. Relative bias needs one truth, which is not 0."""
    return [name for name in TABLE[kind] if has_relative_bias or name != "relative_bias"]


def measure[F: Callable[[Sample], Statistic]](
    words: str,
    needs: tuple[str, ...],
    *,
    averages: tuple[str, ...] = (),
    moves_with_truth: bool = False,
    table: Literal["", "medians", "spread", "coverage"] = "",
    formula: tuple[str, str] | None = None,
    kind: str = "estimand",
    name: str = "",
) -> Callable[[F], F]:
    """Add a function, under its own name, to the summaries, contrasts, requirements and appendix.

    A replicate that lacks a column in `needs` is left out, and a heavy tail in one of `averages` makes the
    figure unreliable. The appendix calls it by `words`, gives it a column of `table`, and prints `formula`:
    its definition and its Monte Carlo error, in LaTeX.
    """

    def add(function: F) -> F:
        TABLE[kind][name or function.__name__] = Measure(
            function, words, needs, averages, moves_with_truth, table, formula
        )
        return function

    return add


@measure("true value", ERROR, moves_with_truth=True)
def truth(sample: Sample) -> Statistic:
    return mc.mean(sample.truth)


@measure("mean estimate", ("estimate",), averages=("estimate",))
def mean(sample: Sample) -> Statistic:
    return mc.mean(sample.estimate)


@measure("median estimate", ("estimate",), table="medians")
def median(sample: Sample) -> Statistic:
    return mc.quantile(sample.estimate, 0.5)


@measure(
    "bias",
    ERROR,
    averages=("error",),
    moves_with_truth=True,
    formula=(r"\bar{e} = \text{mean}(e_r)", r"s / \sqrt{R}"),
)
def bias(sample: Sample) -> Statistic:
    return mc.mean(sample.error)


@measure("relative bias", ERROR, averages=("error",), moves_with_truth=True)
def relative_bias(sample: Sample) -> Statistic:
    return mc.mean(sample.error / sample.truth)


@measure(
    "empirical SE",
    ERROR,
    averages=("error",),
    table="spread",
    formula=(r"s = \text{SD}(e_r)", r"\text{jackknife}"),
)
def empirical_se(sample: Sample) -> Statistic:
    return mc.standard_deviation(sample.error)


@measure(
    "model SE",
    ("estimate", "se"),
    averages=("se",),
    table="spread",
    formula=(r"\sqrt{\text{mean}(\text{SE}_r^2)}", _DELTA),
)
def model_se(sample: Sample) -> Statistic:
    return mc.root_mean_square(sample.se)


@measure(
    "error in model SE (%)",
    (*ERROR, "se"),
    averages=("error", "se"),
    table="spread",
    formula=(r"100 \, (\text{model SE} / s - 1)", _DELTA),
)
def model_se_error(sample: Sample) -> Statistic:
    model, empirical = model_se(sample), empirical_se(sample)
    spread = empirical.value or math.nan
    ratio = model.value / spread
    influence = empirical.influence
    influence *= -ratio
    influence += model.influence
    influence *= 100 / spread
    return Statistic(100 * (ratio - 1), influence, (-100.0, math.inf))


@measure(
    "MSE",
    ERROR,
    averages=("error",),
    moves_with_truth=True,
    table="spread",
    formula=(r"\text{mean}(e_r^2)", r"\text{SD}(e_r^2) / \sqrt{R}"),
)
def mse(sample: Sample) -> Statistic:
    return mc.mean(sample.error**2, lowest=0.0)


@measure(
    "root MSE",
    ERROR,
    averages=("error",),
    moves_with_truth=True,
    table="spread",
    formula=(r"\sqrt{\text{MSE}}", _DELTA),
)
def rmse(sample: Sample) -> Statistic:
    return mc.root_mean_square(sample.error)


@measure("median absolute error", ERROR, moves_with_truth=True, table="medians")
def median_absolute_error(sample: Sample) -> Statistic:
    return mc.quantile(np.abs(sample.error), 0.5, lowest=0.0)


@measure(
    "coverage",
    (*INTERVAL, "truth"),
    moves_with_truth=True,
    table="coverage",
    formula=(r"\hat{p} = \text{intervals that cover} / R", _BINOMIAL),
)
def coverage(sample: Sample) -> Statistic:
    return mc.rate(sample.covers(sample.truth))


@measure("bias-eliminated coverage", (*INTERVAL, *ERROR), averages=("error",), table="coverage")
def bias_eliminated_coverage(sample: Sample) -> Statistic:
    """The bias is itself estimated, and its error enters through the slope of coverage around it."""
    shift = bias(sample)
    if not math.isfinite(shift.value):
        return shift._replace(value=math.nan)
    step = 2 * mc.norm(shift.influence)
    below, covered, above = (sample.covers(sample.truth + (shift.value + x)) for x in (-step, 0, step))
    shift.influence[:] *= (np.count_nonzero(above) - np.count_nonzero(below)) / len(above) / (2 * step or 1.0)
    covered_rate = mc.rate(covered)
    covered_rate.influence[:] += shift.influence
    return covered_rate


@measure("mean interval width", INTERVAL, table="coverage")
def width(sample: Sample) -> Statistic:
    return mc.mean(sample.high - sample.low, lowest=0.0)


@measure("rate", VALUES, kind="rate", formula=(r"\hat{p} = \text{count} / R", _BINOMIAL))
def rate(sample: Sample) -> Statistic:
    return mc.rate(sample.values != 0)


@measure("mean", VALUES, averages=VALUES, kind="distribution", name="mean")
def mean_value(sample: Sample) -> Statistic:
    return mc.mean(sample.values)


@measure("SD", VALUES, averages=VALUES, kind="distribution")
def sd(sample: Sample) -> Statistic:
    return mc.standard_deviation(sample.values)


@measure("5th percentile", VALUES, kind="distribution")
def q05(sample: Sample) -> Statistic:
    return mc.quantile(sample.values, 0.05)


@measure("median", VALUES, kind="distribution", name="median")
def median_value(sample: Sample) -> Statistic:
    return mc.quantile(sample.values, 0.5)


@measure("95th percentile", VALUES, kind="distribution")
def q95(sample: Sample) -> Statistic:
    return mc.quantile(sample.values, 0.95)
