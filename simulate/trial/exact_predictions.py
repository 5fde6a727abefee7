"""Predictive probabilities without simulation, in designs whose groups have fixed final sizes.

A predictor's `predict` gives each trial's probability, as `(replicate, vector)`, and which trials it
answered.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from ...models.batch import Batch
from ...models.conjugate.affine import CONSTANT, affine
from ...models.conjugate.analytic import row_keys
from ...models.conjugate.marginals import Mixture
from ...results.truth_values import TruthValues
from ...study.language.functions import Array
from ...study.rules import Rule, terms_in
from ...study.stages import Stage, leading_to
from ..plan import AnalysisPlan, ScenarioPlan
from ..rule_dependencies import without_estimands
from .decisions import final_decision
from .sufficient.cache import shared, signature
from .sufficient.fixed_groups import FixedGroupDesign, fixed_group_design, sole_likelihood
from .sufficient.posterior_mean import (
    FitsByPosteriorMean,
    change_points,
    conjugate_posterior,
    has_fixed_covariance,
    mass_between,
    moments,
    output_directions,
    outputs_of,
    search_window,
    unit_response_fits,
)
from .sufficient.totals import (
    MOST_TOTAL,
    UNBOUNDED,
    FitsByTotals,
    beta_binomial_pmf,
    bulk,
    has_countable_totals,
    largest_outcomes,
    negative_binomial_pmf,
)

TAIL = 1e-10  # of a group's future total, left out on each side; four groups then lose under 1e-9
MOST_UNLISTED = 1e-8  # the probability of future totals past those listed; with more, futures are simulated
MOST_UNKNOWN = 1e-7  # the probability that the decision will be unknown; with more, so is the prediction
# Limits on time and memory only.
MOST_FUTURES = 2e5  # combinations of final totals that one trial can reach
MOST_VALUES = 2e8  # in the data sets of those futures
MOST_COMBINATIONS = 4e6  # of totals from 0 up to the largest
MOST_REMEMBERED = 2**17  # predictions
MOST_SIZES = 512  # sets of final sizes whose predictors are kept


def exact_predictor(
    plan: ScenarioPlan, analysis: AnalysisPlan, decision: Rule
) -> "NormalPredictor | CountPredictor | None":
    """Return the exact predictor of a decision, if the design has one."""
    if sole_likelihood(plan, analysis) is None:
        return None
    rules = leading_to(decision, analysis.resolved.decisions)

    def make() -> NormalPredictor | CountPredictor | None:
        for_rules = without_estimands(analysis, rules)
        design = fixed_group_design(plan, for_rules, rules)
        return None if design is None else _predictor_for(plan, for_rules, design, rules)

    return shared(("predictive", signature(plan, analysis, rules, judged=True)), make)


def _predictor_for(
    plan: ScenarioPlan, analysis: AnalysisPlan, design: FixedGroupDesign, rules: tuple[Rule, ...]
) -> "NormalPredictor | CountPredictor | None":
    """Return the predictor of the last of the rules, once all the design's participants have outcomes."""
    final = Stage(design.participants.n, decisions=rules)
    if has_countable_totals(design):
        return CountPredictor.of(plan, analysis, design, final)
    if has_fixed_covariance(analysis, design):
        return NormalPredictor.of(plan, analysis, design, final)
    return None


class ExactPredictor(ABC):
    """The prediction of the last of `rules`, in a trial that ends with the participants of `design`."""

    def __init__(
        self, plan: ScenarioPlan, analysis: AnalysisPlan, design: FixedGroupDesign, rules: Sequence[Rule]
    ) -> None:
        self.design, self.elements = design, rules[-1].axes.size or 1
        self._at_sizes = lru_cache(MOST_SIZES)(
            lambda sizes: _predictor_for(plan, analysis, design.with_sizes(sizes), tuple(rules))
        )

    @abstractmethod
    def predict(self, trials: Batch) -> tuple[Array, Array]:
        """Return each trial's probability, and which trials it is known for."""

    def resized(self, sizes: Array) -> "ExactPredictor | None":
        """Return the predictor for a trial whose groups end with these sizes."""
        return self._at_sizes(tuple(sizes.tolist()))


class NormalPredictor(ExactPredictor):
    """The prediction of a decision on one linear form of a normal model with a known SD.

    Let the form's posterior be normal(m, s) at the look and normal(M, S) at the end, where S is fixed by the
    design. By the laws of total expectation and total variance,

        M | data so far ~ normal(m, √(s² - S²)).

    The prediction is the mass of that distribution over the intervals of M in which the decision holds.
    """

    def __init__(self, final_fits: FitsByPosteriorMean, design: FixedGroupDesign) -> None:
        super().__init__(final_fits.plan, final_fits.analysis, design, final_fits.rules)
        self.final_fits = final_fits
        self._intervals = lru_cache(1024)(self._find_intervals)

    @classmethod
    def of(
        cls, plan: ScenarioPlan, analysis: AnalysisPlan, design: FixedGroupDesign, final: Stage
    ) -> "NormalPredictor | None":
        """Return None unless all that the rules read follows one linear form.

        A weighted likelihood is not the distribution of future outcomes, so the formula fails for it too.
        """
        anchor, _ = unit_response_fits(analysis, design, final.at)
        if design.likelihood.weight or not anchor.solution.solved.all():
            return None
        read = [output for term in terms_in(final.rules) for output in outputs_of(term, term.axes)]
        directions = output_directions(analysis, anchor, final.rules)
        if not read or read[0] not in directions:
            return None
        final_fits = FitsByPosteriorMean(plan, analysis, anchor, directions[read[0]], [final])
        return cls(final_fits, design) if final_fits.outputs.issuperset(read) else None

    def predict(self, trials: Batch) -> tuple[Array, Array]:
        posterior = conjugate_posterior(self.final_fits.analysis, trials)
        mean, sd = moments(posterior, self.final_fits.direction)
        mean = np.where(posterior.solution.solved, mean, np.nan)
        return self.probability(mean, sd), np.ones(len(trials), bool)

    def probability(self, mean: Array, sd: Array) -> Array:
        """Return the predictions from the linear form's posterior means m and SDs s at a look."""
        final_sd = self.final_fits.sd
        predictive_sd = np.sqrt(np.maximum(sd**2 - final_sd**2, 0))
        # The floor gives a look near the end a range of some width, which many trials then share.
        centres, half_widths = search_window(mean, np.maximum(predictive_sd, 4 * final_sd))
        probability = np.full((len(mean), self.final_fits.rules[-1].axes.size or 1), np.nan)
        waiting = np.isfinite(centres)
        while waiting.any():
            centre, half_width = centres[waiting.argmax()], half_widths[waiting.argmax()]
            sharing = (centres == centre) & (half_widths == half_width)
            edges, outcomes = self._intervals(centre - half_width, centre + half_width)
            mass = mass_between(edges, mean[sharing], predictive_sd[sharing])
            probability[sharing] = _probability_of_holding(mass, outcomes)
            waiting &= ~sharing
        return probability

    def _find_intervals(self, low: float, high: float) -> tuple[Array, TruthValues]:
        """Return the values of M at which the decision can change, and its outcome between them."""
        fits_at = self.final_fits
        edges = change_points(
            lambda means: fits_at.comparisons(fits_at(means), fits_at.plan), low, high, fits_at.sd
        )
        ends = np.concatenate([[low], edges, [high]])
        midpoints = fits_at(ends[:-1] / 2 + ends[1:] / 2)
        outcomes = final_decision(fits_at.rules, midpoints, fits_at.plan.unstopped(fits_at.analysis))
        return edges, TruthValues.from_numbers(outcomes)


class _FinalTotal(NamedTuple):
    """The totals that one group can end with, and the probability of each."""

    totals: slice
    probabilities: Array


class CountPredictor(ExactPredictor):
    """The prediction of a decision on binary or count outcomes, where each group has a parameter of its own.

    The groups' future totals z_g are then independent, and the prediction is

        Σ decision(y + z) Π_g Pr(z_g | y_g).

    With r trials to come and a beta(a, b) posterior, z_g is beta-binomial(r, a, b). With exposure t to come
    and a gamma(a, b) posterior, it is Poisson with a gamma mean of shape a and scale t/b: negative binomial.
    A posterior that is a mixture gives the same mixture of these.
    """

    def __init__(self, final_fits: FitsByTotals, slots: Array, exposures: Array) -> None:
        """`slots` says which parameter is each group's, and `exposures` what multiplies it there."""
        super().__init__(final_fits.plan, final_fits.analysis, final_fits.design, final_fits.stage.decisions)
        self.final_fits, self.slots, self.exposures = final_fits, slots, exposures
        self.final_sizes = self.design.sizes(final_fits.stage.at)
        self.largest = largest_outcomes(self.design)
        self._predictions: dict[bytes, Array | None] = {}  # by the groups' sizes and totals

    @classmethod
    def of(
        cls, plan: ScenarioPlan, analysis: AnalysisPlan, design: FixedGroupDesign, final: Stage
    ) -> "CountPredictor | None":
        """Return None unless each group has a parameter of its own, and the decision takes no draws."""
        assert analysis.traits.conjugate
        mean = design.likelihood.distribution.args[-1]
        coefficients = affine(mean, analysis.traits.conjugate.rates, design.participants)
        multiples = np.array([design.by_group(part) for part in coefficients.values()])  # by slot and group
        slots = np.array(list(coefficients))[multiples.argmax(0)]
        has_one_parameter = (np.count_nonzero(multiples, axis=0) == 1).all() and CONSTANT not in slots
        if not has_one_parameter or len(set(slots)) < len(slots):
            return None
        final_fits = FitsByTotals(plan, analysis, design, final)
        middling_totals = np.minimum(design.sizes(final.at), MOST_TOTAL)[None] // 2
        return None if final_fits(middling_totals).took_draws else cls(final_fits, slots, multiples.sum(0))

    def predict(self, trials: Batch) -> tuple[Array, Array]:
        """Answer each trial that has kept to the design, unless it has too many futures to list."""
        sizes, totals, in_design = self.design.observed_totals(trials)
        sizes, totals = sizes.astype(np.int64), totals.astype(np.int64)
        rows = np.flatnonzero(in_design & (sizes <= self.final_sizes).all(-1))
        probability, answered = np.full((len(trials), self.elements), np.nan), np.zeros(len(trials), bool)
        if len(rows) == 0:
            return probability, answered

        states = row_keys(np.hstack([sizes, totals])[rows])
        row_of = dict(zip(states, rows.tolist(), strict=True))  # one trial stands for all in its state
        new = {state: row for state, row in row_of.items() if state not in self._predictions}
        if new:
            new_rows = list(new.values())
            summed = self._sum_over_futures(trials.take(new_rows), sizes[new_rows], totals[new_rows])
            self._predictions.update(zip(new, summed, strict=True))
        for state, row in row_of.items():
            prediction = self._predictions[state]
            if prediction is not None:
                probability[row], answered[row] = prediction, True
        stand_ins = np.array([row_of[state] for state in states])
        if len(self._predictions) > MOST_REMEMBERED:
            self._predictions.clear()
        probability[rows], answered[rows] = probability[stand_ins], answered[stand_ins]
        return probability, answered

    def _sum_over_futures(self, trials: Batch, sizes: Array, totals: Array) -> list[Array | None]:
        """Return each trial's prediction, or None if it has too many futures to list."""
        posteriors = conjugate_posterior(self.final_fits.analysis, trials).solution.rates
        # A group's posterior depends on its own size and total alone, so many trials share its distribution.
        distributions: dict[tuple[int, int, int], _FinalTotal | None] = {}
        futures: list[list[_FinalTotal] | None] = []
        for row in range(len(trials)):
            states = list(zip(range(len(self.slots)), sizes[row].tolist(), totals[row].tolist(), strict=True))
            for state in states:
                if state not in distributions:
                    distributions[state] = self._final_total(posteriors[self.slots[state[0]]], row, *state)
            futures.append(self._listable([distributions[state] for state in states]))
        reaches = [tuple(group.totals for group in groups) for groups in futures if groups]
        if not reaches:
            return [None] * len(trials)
        outcomes = self._final_outcomes(reaches)

        def prediction(groups: list[_FinalTotal]) -> Array:
            joint = reduce(np.multiply.outer, (group.probabilities for group in groups))
            reached = outcomes[*(group.totals for group in groups)].reshape(-1, self.elements)
            return _probability_of_holding(joint.ravel(), TruthValues.from_numbers(reached))

        return [prediction(groups) if groups else None for groups in futures]

    def _final_outcomes(self, reaches: Sequence[tuple[slice, ...]]) -> Array:
        """Judge the decision at all the final totals within reach. The answer has an axis for each group."""
        final_fits = self.final_fits
        reachable = np.zeros(np.max([[totals.stop for totals in reach] for reach in reaches], axis=0), bool)
        for reach in reaches:
            reachable[reach] = True
        outcomes = np.full((*reachable.shape, self.elements), np.nan)
        known = final_fits.plan.unstopped(final_fits.analysis)
        outcomes[reachable] = final_decision(
            final_fits.stage.decisions, final_fits(np.argwhere(reachable)), known
        )
        return outcomes

    def _listable(self, groups: Sequence[_FinalTotal | None]) -> list[_FinalTotal] | None:
        """Return the groups' final totals, if all are known and their combinations are few enough."""
        listed = [group for group in groups if group is not None]
        if len(listed) < len(groups):
            return None
        futures = math.prod(len(group.probabilities) for group in listed)
        ends = [group.totals.stop for group in listed]
        if futures > MOST_FUTURES or futures * self.final_fits.stage.at > MOST_VALUES:
            return None
        return None if math.prod(ends) > MOST_COMBINATIONS or max(ends) > MOST_TOTAL else listed

    def _final_total(
        self, posterior: Mixture, row: int, group: int, size: int, total: int
    ) -> _FinalTotal | None:
        """Return the predictive distribution of y_g + z_g, or None if it reaches too far to be listed."""
        a, b = (parameter[row] for parameter in posterior.parameters)
        to_come = self.final_sizes[group] - size
        if self.largest[group] == UNBOUNDED:
            by_component = negative_binomial_pmf(a, to_come * self.exposures[group] / b)
        elif to_come * self.largest[group] < MOST_TOTAL:
            by_component = beta_binomial_pmf(to_come * self.largest[group], a, b)
        else:
            return None
        probabilities = posterior.weights[row] @ by_component
        if not probabilities.sum() > 1 - MOST_UNLISTED:
            return None
        kept = bulk(probabilities, TAIL)
        final_totals = slice(total + kept.start, total + kept.stop)
        return _FinalTotal(final_totals, probabilities[kept] / probabilities[kept].sum())


def _probability_of_holding(mass: Array, outcomes: TruthValues) -> Array:
    """Add up the mass of the futures in which the decision holds. NaN if it may turn out to be unknown."""
    return np.where(mass @ outcomes.unknown > MOST_UNKNOWN, np.nan, (mass @ outcomes.holds).clip(0, 1))
