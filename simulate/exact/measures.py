"""The measures of a design, from every way in which a trial can end and the probability of each.

They are the expectations that a simulation estimates (Morris, White and Crowther, 2019): a mean over
replicates becomes Σ p_i x_i over the endings i, and a standard deviation has no correction for its sample.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ...results.fits import Estimates, Fits
from ...results.quantities import Quantity
from ...study.language.evaluate import evaluate
from ...study.language.expression import names
from ...study.language.functions import Array
from ...study.rules import Rule
from ...study.stages import leading_to
from ..data.truth import integrate_definition, varies_between_trials
from ..plan import AnalysisPlan, ScenarioPlan
from ..rule_dependencies import term_reads
from ..trial.course import Course
from ..trial.decisions import decide
from ..trial.sufficient.fixed_groups import period_of, reads_only_totals, sole_likelihood

NEGLIGIBLE = 1e-9  # the probability with which a value may be unknown, and its figures still be given
ACCURACY = 1e-7  # within which the probabilities of all the endings must add up to 1


class FigureKey(NamedTuple):
    """What a figure is of, and which measure it is."""

    quantity: Quantity
    measure: str


type Figures = dict[FigureKey, float]


def decidable(plan: ScenarioPlan, analysis: AnalysisPlan) -> list[Rule]:
    """Return the decisions that read nothing random but the outcome, and that only through groups' totals."""
    resolved, likelihood = analysis.resolved, sole_likelihood(plan, analysis)
    assert likelihood

    def follows_from_totals(rule: Rule) -> bool:
        terms = rule.terms.values()
        if not all(reads_only_totals(resolved, likelihood, term) for term in terms):
            return False
        other_names = term_reads(resolved, *terms) - names(likelihood.observed) - plan.constants.keys()
        return period_of(plan, other_names) is not None

    return [
        decision
        for decision in resolved.decisions.values()
        if all(map(follows_from_totals, leading_to(decision, resolved.decisions)))
    ]


def fixed_truths(plan: ScenarioPlan, analysis: AnalysisPlan) -> dict[Quantity, float]:
    """Return the true value of each element of an estimand, where it is one exact number for all trials."""
    truths = {}
    for name, shape in analysis.resolved.estimands.items():
        values = _fixed_truth(plan, name)
        if values is not None:
            for element, value in zip(shape.elements, values.tolist(), strict=True):
                truths[Quantity(name, element)] = value
    return truths


def _fixed_truth(plan: ScenarioPlan, name: str) -> Array | None:
    estimand, scope = plan.study.estimands[name], plan.resolved.scope
    if estimand.truth:
        if not scope.is_constant(estimand.truth):
            return None
        return evaluate(estimand.truth, scope.constants, clean=True).ravel()
    if not estimand.definition or varies_between_trials(plan, estimand.definition):
        return None
    integral = integrate_definition(plan, estimand.definition, scope.constants)
    return integral.value if integral.exact else None


def rule_measures(
    plan: ScenarioPlan,
    analysis: AnalysisPlan,
    course: Course,
    probabilities: Array,
    decisions: Iterable[Rule],
) -> Figures:
    """Return the rates of the stopping rules and of these decisions, and the measures of the sample size.

    There are none if some probability has been lost, or if a trial's course can be unknown.
    """
    resolved, total = analysis.resolved, probabilities.sum()
    unknown = ~course.is_known | course.fits.failed
    if not abs(total - 1) <= ACCURACY or probabilities[unknown].sum() > NEGLIGIBLE:
        return {}
    left_out = resolved.decisions.keys() - {rule.name for rule in decisions}
    figures: Figures = {}
    for quantity, outcome in decide(resolved, course, plan.constants).rates.items():
        # At an earlier look, the name is that of a stopping rule.
        is_left_out = quantity.name in left_out and quantity.look in (None, plan.resolved.n)
        if not is_left_out and probabilities[outcome.unknown].sum() <= NEGLIGIBLE:
            figures[FigureKey(quantity, "rate")] = probabilities[outcome.holds].sum() / total
    sizes, weights = course.sample_size[course.is_known], _given(course.is_known, probabilities)
    of_the_size = {
        "mean": sizes[0] + weights @ (sizes - sizes[0]),  # so that a fixed size is not rounded
        "sd": _sd(sizes, weights),
        "q05": _quantile(sizes, weights, 0.05),
        "median": _quantile(sizes, weights, 0.5),
        "q95": _quantile(sizes, weights, 0.95),
    }
    return figures | _finite_figures(Quantity("sample_size"), of_the_size)


def estimates_of(fits: Fits, element: Quantity) -> Estimates:
    """Return one element of an estimand, with one number for each fit. It is NaN if the fits lack it."""
    if element.name not in fits.estimates:
        return Estimates(*np.full((4, len(fits)), np.nan))
    whole, position = fits.estimates[element.name], element.element or 0
    return Estimates(*(part[:, position] for part in (whole.estimate, whole.se, whole.low, whole.high)))


def estimand_measures(element: Quantity, truth: float, estimates: Estimates, probabilities: Array) -> Figures:
    """Return the measures of one element of an estimand. One that needs a value that can be lacking is left
    out.

    The bias-eliminated coverage is that of the estimates' own mean, in place of the truth.
    """
    known = np.isfinite(estimates.estimate) & np.isfinite(estimates.low) & np.isfinite(estimates.high)
    if probabilities[~known].sum() > NEGLIGIBLE:
        return {}
    weights = _given(known, probabilities)
    estimate, low, high = estimates.estimate[known], estimates.low[known], estimates.high[known]

    def coverage(value: float) -> float:
        return min(float(weights[(low <= value) & (value <= high)].sum()), 1.0)

    bias = float(weights @ (estimate - truth))
    model_se = math.sqrt(weights @ estimates.se[known] ** 2)
    others = {
        "median": _quantile(estimate, weights, 0.5),
        "median_absolute_error": _quantile(np.abs(estimate - truth), weights, 0.5),
        "coverage": coverage(truth),
        "bias_eliminated_coverage": coverage(truth + bias),
        "width": weights @ (high - low),
    }
    return with_moment_measures(element, truth, bias, _sd(estimate, weights), model_se, others)


def with_moment_measures(
    element: Quantity, truth: float, bias: float, sd: float, model_se: float, others: Mapping[str, float]
) -> Figures:
    """Return `others`, and the measures that follow from the mean and the SD of the estimate's error.

    `model_se` is the root mean square of the reported standard errors.
    """
    measures = {
        "truth": truth,
        "mean": truth + bias,
        "bias": bias,
        "relative_bias": bias / truth if truth != 0 else math.nan,
        "empirical_se": sd,
        "model_se": model_se,
        "model_se_error": 100 * (model_se / sd - 1) if sd != 0 else math.nan,
        "mse": bias**2 + sd**2,
        "rmse": math.hypot(bias, sd),
    }
    return _finite_figures(element, {**measures, **others})


def _finite_figures(quantity: Quantity, measures: Mapping[str, float]) -> Figures:
    return {
        FigureKey(quantity, measure): value for measure, value in measures.items() if math.isfinite(value)
    }


def _given(condition: Array, probabilities: Array) -> Array:
    """Return the conditional probabilities of the endings that meet a condition."""
    return np.asarray(probabilities[condition] / probabilities[condition].sum())


def _sd(values: Array, weights: Array) -> float:
    """Return √(Σ w (x - Σ w x)²). Centring on the likeliest value first makes a constant's exactly 0."""
    centred = values - values[weights.argmax()]
    return math.sqrt(weights @ (centred - weights @ centred) ** 2)


def _quantile(values: Array, weights: Array, level: float) -> float:
    """Return the least value whose cumulative probability reaches `level`.

    It is NaN where that probability is `level` itself, to within `ACCURACY`, since any number from that value
    to the next is then a quantile, and a simulation's need not settle on one.
    """
    order = np.argsort(values)
    low, high = values[order[weights[order].cumsum().searchsorted([level - ACCURACY, level + ACCURACY])]]
    return float(low) if math.isclose(low, high, rel_tol=1e-9, abs_tol=1e-12) else math.nan
