"""The exact operating characteristics of a binary or count design, by enumerating its groups' totals.

This is the recursion of multistage binomial designs (Schultz and others, 1973), for several groups. Let
f_k(s) be the probability that a trial reaches look k with totals s, and C_k the totals at which it goes on:

    f_k(s) = Σ_(t in C_(k-1)) f_(k-1)(t) Π_g Pr(group g adds s_g - t_g between the two looks),    f_0(0) = 1.

What a group adds is binomial, Poisson or negative binomial, by the line that generates the outcome. Each s is
fitted and judged as a simulated trial would be, and a figure is a sum over the (k, s) at which trials end.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...results.fits import concatenate
from ...study.language.expression import Call
from ...study.language.functions import Array
from ...study.stages import Stage
from ..plan import AnalysisPlan, ScenarioPlan
from ..trial.course import CONTINUES, Course, advance
from ..trial.sufficient.fixed_groups import FixedGroupDesign
from ..trial.sufficient.totals import (
    MOST_TOTAL,
    FitsByTotals,
    binomial_pmf,
    bulk,
    largest_outcomes,
    negative_binomial_pmf,
    poisson_pmf,
)
from .count_fits import count_design, exact_fits
from .measures import (
    NEGLIGIBLE,
    Figures,
    decidable,
    estimand_measures,
    estimates_of,
    fixed_truths,
    rule_measures,
)

TAIL = 1e-14  # less likely totals are not followed; `MOST_STATES` of them add up to under `NEGLIGIBLE`
# Limits on time and memory only.
MOST_STATES = 60_000  # combinations of totals, over all looks; beyond it, nothing is enumerated
MOST_DESCRIBED = 12_000  # ways to end; beyond it only the rules are judged, which costs far less
MOST_TRIALS = 1e6  # binomial trials in one group
MOST_VALUES = 6e7  # in the data sets of all the states


class _Total(NamedTuple):
    """The distribution of one group's total: the probability of each value from `least` on."""

    least: int
    probabilities: Array

    @property
    def likeliest(self) -> int:
        return self.least + int(self.probabilities.argmax())

    @property
    def largest(self) -> int:
        return self.least + len(self.probabilities) - 1


class _Endings(NamedTuple):
    """The totals s at which trials end at one stage, f_k(s) for each, and how they end."""

    stage: Stage
    totals: Array
    probabilities: Array
    course: Course


def enumerated(plan: ScenarioPlan, analysis: AnalysisPlan, line: Call, estimands: bool = True) -> Figures:
    """Return the figures of a design whose outcome `line` generates, with those of `estimands` if asked."""
    decisions = decidable(plan, analysis)
    stages = [stage.taking_only(decisions) for stage in analysis.resolved.stages]
    design = count_design(plan, analysis, [rule for stage in stages for rule in stage.rules], [line])
    if design is None or any(stage.at % design.period != 0 for stage in stages):
        return {}
    if not _model_allows(design, line):
        return {}
    without_stopping = {stage.at: _totals(design, line, design.sizes(stage.at)) for stage in stages}
    if not _is_small(stages, without_stopping):
        return {}

    def fits_at(stage: Stage, described: Sequence[str] = ()) -> FitsByTotals | None:
        groups = without_stopping[stage.at]
        probes = np.array([[total.likeliest for total in groups], [total.largest for total in groups]])
        return exact_fits(plan, analysis, design, stage, probes, described, [line])

    fits_by_stage = []
    for stage in stages:
        fits_by_totals = fits_at(stage)
        if fits_by_totals is None:
            return {}
        fits_by_stage.append((stage, fits_by_totals))
    endings = list(_recursion(plan, design, line, fits_by_stage))
    probabilities = np.concatenate([ended.probabilities for ended in endings])
    course = Course.joined([ended.course for ended in endings])
    figures = rule_measures(plan, analysis, course, probabilities, decisions)
    if not estimands or not figures or len(probabilities) > MOST_DESCRIBED:
        return figures

    truths = fixed_truths(plan, analysis)
    if not truths:
        return figures
    last_fits = []
    for ended in endings:
        fits_by_totals = fits_at(
            Stage(ended.stage.at), list(dict.fromkeys(element.name for element in truths))
        )
        assert fits_by_totals  # since that stage has no stopping rule
        last_fits.append(fits_by_totals(ended.totals))
    fits = concatenate(last_fits)
    for element, truth in truths.items():
        figures |= estimand_measures(element, truth, estimates_of(fits, element), probabilities)
    return figures


def _recursion(
    plan: ScenarioPlan,
    design: FixedGroupDesign,
    line: Call,
    fits_by_stage: Sequence[tuple[Stage, FitsByTotals]],
) -> Iterator[_Endings]:
    """Carry f_k from stage to stage, until no trial is left.

    `density` holds f_k with an axis for each group. Its first entry is for the totals `origin`.
    """
    density, origin = np.ones((1,) * design.group_count), np.zeros(design.group_count, int)
    previous_size = 0
    for stage, fits_by_totals in fits_by_stage:
        recruited = design.sizes(stage.at) - design.sizes(previous_size)
        for group, added in enumerate(_totals(design, line, recruited)):
            density = np.apply_along_axis(np.convolve, group, density, added.probabilities)
            origin[group] += added.least
        entries = np.argwhere(density > TAIL)
        if len(entries) == 0:
            return
        totals, probabilities = origin + entries, density[*entries.T]
        fits = fits_by_totals(totals)
        endings = advance(stage, fits, plan.constants)
        ends = endings != CONTINUES
        yield _Endings(stage, totals[ends], probabilities[ends], Course.ended_at(stage, fits, endings))

        origin, previous_size = totals.min(0), stage.at
        density = np.zeros(totals.max(0) - origin + 1)
        density[*(totals - origin).T] = np.where(ends, 0.0, probabilities)


def _totals(design: FixedGroupDesign, line: Call, sizes: Array) -> list[_Total]:
    """Return the distribution of the total in groups of these sizes, without tails of less than `TAIL`."""
    totals = []
    for size, *parameters in zip(sizes, *map(design.evaluate, line.args), strict=True):
        probabilities = _pmf_of_sum(line.function, size, parameters)
        is_complete = probabilities.sum() > 1 - NEGLIGIBLE  # if not, `_is_small` must see how far it goes
        kept = bulk(probabilities, TAIL) if is_complete else slice(0, None)
        totals.append(_Total(kept.start, probabilities[kept]))
    return totals


def _pmf_of_sum(family: str, size: int, parameters: Sequence[float]) -> Array:
    """Return the probability of each sum, from 0, of `size` independent outcomes.

    The sum stays in its family: a binomial's trials, a Poisson's mean and a negative binomial's shape add up.
    """
    if family == "bernoulli":
        return binomial_pmf(size, parameters[0])
    if family == "binomial":
        trials, probability = parameters
        return binomial_pmf(size * trials, probability)
    if family == "poisson" or size == 0:
        return poisson_pmf(size * parameters[0])
    mean, shape = parameters
    return np.asarray(negative_binomial_pmf(np.array([size * shape]), np.array([mean / shape]))[0])


def _model_allows(design: FixedGroupDesign, line: Call) -> bool:
    """Return whether the model allows every outcome that the line can generate, and they can be listed."""
    if line.function in ("poisson", "negative_binomial"):
        return design.likelihood.distribution.function == "poisson"
    if line.function not in ("bernoulli", "binomial"):
        return False
    trials = design.evaluate(line.args[0]) if line.function == "binomial" else 1
    in_all = trials * design.sizes(design.participants.n)
    return bool((trials <= largest_outcomes(design)).all() and (in_all <= MOST_TRIALS).all())


def _is_small(stages: Sequence[Stage], totals: dict[int, list[_Total]]) -> bool:
    """Return whether all the totals that each stage can see, by its size, are few enough to fit."""
    states = [math.prod(len(total.probabilities) for total in totals[stage.at]) for stage in stages]
    values = sum(count * stage.at for count, stage in zip(states, stages, strict=True))
    largest = max(total.largest for total in totals[stages[-1].at])
    return sum(states) <= MOST_STATES and values <= MOST_VALUES and largest + 1 < MOST_TOTAL
