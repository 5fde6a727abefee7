"""The exact operating characteristics of a normal design with a known SD.

The posterior mean m_k of a linear form at look k is linear in the mean outcomes of the groups g so far:

    m_k = a_k + Σ_g b_kg ȳ_kg.

The intercepts a and slopes b are read off a few fits. A group's true mean is μ_g + Σ_p λ_pg ξ_p, with a
standard normal ξ_p for each parameter that has a normal design prior. With n_kg outcomes of variance
V_g in each group, the m_k are jointly normal, with

    E m_k = a_k + Σ_g b_kg μ_g,
    cov(m_j, m_k) = Σ_g b_jg b_kg V_g / max(n_jg, n_kg) + Σ_p (Σ_g b_jg λ_pg) (Σ_g b_kg λ_pg).

A rule on that linear form is a function of m_k alone. Without looks an estimand's measures have closed forms;
rates, and everything with looks, come from the recursion in recursion.py.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from ...models.conjugate.affine import CONSTANT, ZERO, affine, is_linear
from ...models.conjugate.engine import ConjugatePosterior
from ...results.fits import Fits, TermValues
from ...results.quantities import Quantity
from ...study.language.distributions import RANDOM
from ...study.language.expression import Call, Name, Node, calls, is_call, names, substitute
from ...study.language.functions import Array
from ...study.rules import Rule, terms_in
from ...study.stages import Stage
from ..plan import AnalysisPlan, ScenarioPlan
from ..rule_dependencies import enrols_more, predictions
from ..trial.course import CONTINUES, Course, advance
from ..trial.exact_predictions import NormalPredictor, exact_predictor
from ..trial.sufficient.cache import shared, signature
from ..trial.sufficient.fixed_groups import FixedGroupDesign, fixed_group_design
from ..trial.sufficient.posterior_mean import (
    REACH,
    Direction,
    FitsByPosteriorMean,
    Output,
    change_points,
    has_fixed_covariance,
    moments,
    output_directions,
    search_window,
    unit_response_fits,
)
from .measures import (
    Figures,
    decidable,
    estimand_measures,
    estimates_of,
    fixed_truths,
    rule_measures,
    with_moment_measures,
)
from .recursion import MarkovChain

# Measures that jump between the points of a quadrature rule.
QUANTILES = ("median", "median_absolute_error", "bias_eliminated_coverage")
MOST_DIRECTIONS = 12  # linear forms followed in one design, each at the cost of a recursion
# With a bias of this many SDs, an error has the other sign once in 1e9, so the median of |error| is |bias|.
ONE_SIGNED = 6


def integrated(plan: ScenarioPlan, analysis: AnalysisPlan, line: Call) -> Figures:
    """The figures of a design whose outcome `line` generates."""
    resolved, decisions = analysis.resolved, decidable(plan, analysis)
    stages: dict[int, list[Stage]] = {}  # by size, since a look may fall at the end
    for stage in resolved.stages:
        stages.setdefault(stage.at, []).append(stage.taking_only(decisions))
    normal_design = _Design.of(plan, analysis, line, stages) if line.function == "normal" else None
    if normal_design is None:
        return {}
    linear = normal_design.linear_estimands()
    truths = fixed_truths(plan, analysis)
    figures: Figures = {}
    for direction in list(dict.fromkeys(normal_design.directions.values()))[:MOST_DIRECTIONS]:
        elements = [
            element for element in linear if normal_design.directions.get(_output(element)) == direction
        ]
        followed = {element: truths[element] for element in elements if element in truths and resolved.looks}
        endings = normal_design.endings(direction, followed)
        if endings is None:
            continue
        rates = rule_measures(plan, analysis, *endings, decisions)
        figures |= rates
        for element in elements:
            if not resolved.looks:
                figures |= normal_design.closed_form(element, direction, truths.get(element), linear[element])
            elif rates and element in followed:
                course, probabilities = endings
                measures = estimand_measures(
                    element, truths[element], estimates_of(course.fits, element), probabilities
                )
                figures |= {key: value for key, value in measures.items() if key.measure not in QUANTILES}
    return figures


@dataclass(frozen=True)
class _Look:
    """One look's rules and group sizes n_kg, and the fits from which a_k and b_kg follow.

    `anchor` holds a fit to outcomes of 0, and then one with each group's outcomes in turn raised by `step`.
    """

    stages: list[Stage]
    sizes: Array
    anchor: ConjugatePosterior
    step: Array

    @property
    def rules(self) -> list[Rule]:
        return [rule for stage in self.stages for rule in stage.rules]


class _PosteriorMeans(NamedTuple):
    """The joint distribution of the m_k over repeated trials."""

    expected: Array  # E m_k, by look
    loadings: Array  # Σ_g b_kg λ_pg, by look and design prior
    sampling_covariance: Array  # given the parameters, by look and look

    @property
    def covariance(self) -> Array:
        return np.asarray(self.sampling_covariance + self.loadings @ self.loadings.T)


class _Design:
    """One analysis of one scenario. `means` holds μ in its first row and λ below; `variances` holds V."""

    def __init__(
        self,
        plan: ScenarioPlan,
        analysis: AnalysisPlan,
        design: FixedGroupDesign,
        line: Call,
        looks: dict[int, _Look],
    ) -> None:
        self.plan, self.analysis, self.design, self.looks = plan, analysis, design, looks
        self._by_mean: dict[tuple[int, Direction], FitsByPosteriorMean] = {}
        self.standard, self.slots = _standardised(plan)
        self.means = np.array([design.by_group(part) for part in self._coefficients(line.args[0])])
        self.variances = design.evaluate(line.args[1]) ** 2
        rules = [rule for look in looks.values() for rule in look.rules]
        by_look = [output_directions(analysis, look.anchor, rules) for look in looks.values()]
        self.directions = {  # of the outputs that follow the same linear form at every look
            output: direction
            for output, direction in by_look[-1].items()
            if all(directions.get(output) == direction for directions in by_look)
        }

    @classmethod
    def of(
        cls, plan: ScenarioPlan, analysis: AnalysisPlan, line: Call, stages: dict[int, list[Stage]]
    ) -> "_Design | None":
        """None unless the true means are linear in the design priors and the groups have fixed sizes."""
        standard, slots = _standardised(plan)
        mean = substitute(line.args[0], standard)
        if not is_linear(mean, slots):
            return None
        also = [line.args[1], *(Name(name) for name in names(mean) - slots.keys())]
        rules = [rule for listed in stages.values() for stage in listed for rule in stage.rules]
        key = signature(plan, analysis, rules, judged=False, also=also)
        design = shared(("line", key), lambda: fixed_group_design(plan, analysis, rules, also))
        if (
            not design
            or not has_fixed_covariance(analysis, design)
            or any(at % design.period for at in stages)
        ):
            return None
        probes = shared(
            ("anchors", *stages, key), lambda: [unit_response_fits(analysis, design, at) for at in stages]
        )
        looks = {
            at: _Look(stages[at], design.sizes(at), anchor, step)
            for at, (anchor, step) in zip(stages, probes, strict=True)
        }
        is_solved = all(look.anchor.solution.solved.all() for look in looks.values())
        return cls(plan, analysis, design.under(plan), line, looks) if is_solved else None

    def linear_estimands(self) -> dict[Quantity, Array | None]:
        """The elements of the linear estimands, each with its truth's coefficients if that is too."""
        resolved, model, estimands = self.analysis.resolved, self.analysis.traits.conjugate, {}
        assert model
        for name, shape in resolved.estimands.items():
            if is_linear(resolved.expression(name), model.normal):
                truth = self._linear_truth(name, shape.size or 1)
                for position, element in enumerate(shape.elements):
                    estimands[Quantity(name, element)] = None if truth is None else truth[:, position]
        return estimands

    def closed_form(
        self, element: Quantity, direction: Direction, fixed: float | None, truth: Array | None
    ) -> Figures:
        """The measures of a linear estimand without looks, where its error is normal with mean B and SD S.

        The interval has a fixed half-width h, so the coverage is Φ((h - |B|)/S) - Φ((-h - |B|)/S).
        (error/S)² is chi-squared on one degree of freedom with non-centrality (B/S)², which gives the median
        absolute error. `truth` holds the truth's mean and its loadings on the ξ_p, unless it is `fixed`.
        """
        if fixed is not None:
            truth = np.append(fixed, np.zeros(len(self.slots)))
        by_mean = self._fits_by_mean(self.plan.resolved.n, direction)
        (expected,), (loadings,), ((sampling_variance,),) = self._posterior_means(direction)
        fits = by_mean(expected + np.array([0, by_mean.sd]))  # two fits give the estimate as a line in m
        if truth is None or _output(element) not in by_mean.outputs:
            return {}
        estimates = estimates_of(fits, element)
        estimate = estimates.estimate
        slope, half_width = (
            (estimate[1] - estimate[0]) / by_mean.sd,
            (estimates.high[0] - estimates.low[0]) / 2,
        )
        bias = estimate[0] - truth[0]
        sd = math.sqrt(slope**2 * sampling_variance + ((slope * loadings - truth[1:]) ** 2).sum())
        if not sd > 0:
            return {}
        ndtr, shift = scipy.special.ndtr, abs(bias) / sd
        median_size = math.sqrt(scipy.special.chndtrix(0.5, 1, shift**2)) if shift < ONE_SIGNED else shift
        measures = {
            "median": estimate[0],
            "median_absolute_error": sd * median_size,
            "coverage": ndtr(half_width / sd - shift) - ndtr(-half_width / sd - shift),
            "bias_eliminated_coverage": 2 * ndtr(half_width / sd) - 1,
            "width": 2 * half_width,
        }
        if truth[1:].any():  # a truth that varies has no relative bias
            measures["relative_bias"] = math.nan
        return with_moment_measures(element, truth[0], bias, sd, estimates.se[0], measures)

    def endings(self, direction: Direction, truths: dict[Quantity, float]) -> tuple[Course, Array] | None:
        """The fits at quadrature points for every way to end, and the probability that each stands for.

        It is None unless the posterior means form a Markov chain.
        """
        posterior_means = self._posterior_means(direction)
        chain = MarkovChain.of(posterior_means.expected, posterior_means.covariance)
        if chain is None:
            return None
        courses, probabilities = [], []
        continuing, mass = np.zeros(1), np.ones(1)  # before the first look, every trial is at one point
        for look, at in enumerate(self.looks):
            mean, sd = chain.means[look], chain.sds[look]
            z, weights = chain.quadrature(look, self._breaks(at, direction, truths, mean, sd))
            probability = weights * chain.density(look, z, continuing, mass)
            fits = self._fits(at, direction, mean + sd * z)
            for stage in self.looks[at].stages:
                endings = advance(stage, fits, self.plan.constants)
                ends = endings != CONTINUES
                courses.append(Course.ended_at(stage, fits, endings))
                probabilities.append(probability[ends])
                z, probability, fits = z[~ends], probability[~ends], fits.take(~ends)
            continuing, mass = z, probability
        return Course.joined(courses), np.concatenate(probabilities)

    def _fits(self, at: int, direction: Direction, means: Array) -> Fits:
        """The fits at one look that have these posterior means, with their predictive probabilities."""
        by_mean = self._fits_by_mean(at, direction)
        fits = by_mean(means)
        for term, decision in predictions(self.analysis.resolved, terms_in(by_mean.rules)).items():
            predictor = exact_predictor(self.plan, self.analysis, decision) if enrols_more(term) else None
            if isinstance(predictor, NormalPredictor) and predictor.final_fits.direction == direction:
                fits.terms[term] = TermValues(predictor.probability(means, np.full(len(means), by_mean.sd)))
        return fits

    def _breaks(
        self, at: int, direction: Direction, truths: dict[Quantity, float], mean: float, sd: float
    ) -> Array:
        """The posterior means at which a rule changes, or an interval starts or stops covering its truth."""
        by_mean = self._fits_by_mean(at, direction)

        def flags(means: Array) -> Array:
            fits, ends = self._fits(at, direction, means), []
            for element, truth in truths.items():
                estimates = estimates_of(fits, element)
                ends += [estimates.low < truth, estimates.high < truth]
            return np.column_stack([by_mean.comparisons(fits, self.plan), *ends])

        # The grid is as fine as the narrower of the posterior and the distribution of m_k needs.
        centre, half = map(float, search_window(np.array(mean), np.array(sd)))
        search = (centre - half, centre + half, min(by_mean.sd, half / REACH / 4))
        rules = signature(self.plan, self.analysis, by_mean.rules, judged=True)
        return shared(
            ("change points", by_mean, rules, search, *truths.items()), lambda: change_points(flags, *search)
        )

    def _fits_by_mean(self, at: int, direction: Direction) -> FitsByPosteriorMean:
        """The fits at one look as a function of m_k. Scenarios with the same analysis share it."""
        if (at, direction) not in self._by_mean:
            plan, analysis, look = self.plan, self.analysis, self.looks[at]
            logic = tuple(
                (stage.is_final, rule.name, rule.logic) for stage in look.stages for rule in stage.rules
            )
            key = ("fits", at, direction, logic, signature(plan, analysis, look.rules, judged=False))
            self._by_mean[at, direction] = shared(
                key, lambda: FitsByPosteriorMean(plan, analysis, look.anchor, direction, look.stages)
            )
        return self._by_mean[at, direction]

    def _posterior_means(self, direction: Direction) -> _PosteriorMeans:
        """The mean and covariance at the top of this file, for one linear form."""
        fitted = np.array([moments(look.anchor, direction)[0] for look in self.looks.values()])
        sizes = np.array([look.sizes for look in self.looks.values()])
        intercepts = fitted[:, 0]
        slopes = (fitted[:, 1:] - intercepts[:, None]) / self.looks[self.plan.resolved.n].step
        slopes = np.where(sizes > 0, slopes, 0.0)  # a group with nobody in it yet has no mean
        covariance = np.zeros((len(sizes), len(sizes)))
        for slope, size, variance in zip(slopes.T, np.maximum(sizes, 1).T, self.variances, strict=True):
            covariance += np.outer(slope, slope) * variance / np.maximum.outer(size, size)
        return _PosteriorMeans(intercepts + slopes @ self.means[0], slopes @ self.means[1:].T, covariance)

    def _linear_truth(self, name: str, size: int) -> Array | None:
        """An estimand's true mean and loadings, a column for each element, if it is linear in the ξ_p."""
        stated = self.plan.study.estimands[name].truth
        if not stated:
            return None
        truth, known = (
            substitute(stated, self.standard),
            self.slots.keys() | self.plan.constants,
        )
        if not (names(truth) <= known and is_linear(truth, self.slots)):
            return None
        return np.array([np.broadcast_to(part.ravel(), size) for part in self._coefficients(truth)])

    def _coefficients(self, node: Node) -> Sequence[Array]:
        """The constant of an expression that is linear in the ξ_p, and then its coefficient on each."""
        parts = affine(substitute(node, self.standard), self.slots, self.design.participants)
        return [parts.get(slot, ZERO) for slot in (CONSTANT, *range(len(self.slots)))]


def _output(element: Quantity) -> Output:
    return Output(element.name, element.element or 0)


def _standardised(plan: ScenarioPlan) -> tuple[dict[str, Node], dict[str, range]]:
    """Each normal design prior as its mean plus its SD times a standard normal, and the slots of those."""
    scope = plan.resolved.scope
    standard: dict[str, Node] = {}
    slots: dict[str, range] = {}
    for name, line in plan.study.parameters.items():
        if name in scope.constants or scope.names[name].size:
            continue
        if not calls(line, *RANDOM):
            standard[name] = substitute(line, standard)
        elif is_call(line, "normal") and not line.keywords:
            slots[f"#{name}"] = range(len(slots), len(slots) + 1)
            mean, sd = (substitute(arg, standard) for arg in line.args)
            standard[name] = Call("+", (mean, Call("*", (sd, Name(f"#{name}")))))
    return standard, slots
