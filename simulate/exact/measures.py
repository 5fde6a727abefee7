"""The measures of a design, from every way in which a trial can end and the probability of each."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from ...results.fits import Estimates, Fits
from ...results.quantities import Quantity
from ...study.analysis import ResolvedAnalysis
from ...study.language.evaluate import evaluate
from ...study.language.expression import names
from ...study.language.functions import Array
from ...study.rules import Rule
from ...study.stages import Stage, leading_to
from ..data.truth import integrate_definition, varies_between_trials
from ..plan import AnalysisPlan, ScenarioPlan
from ..rule_dependencies import term_reads
from ..trial.course import Course
from ..trial.decisions import decide
from ..trial.sufficient.fixed_groups import period_of, reads_totals, sole_likelihood

type Figures = dict[tuple[str, str], float]  # by quantity and measure

NEGLIGIBLE = 1e-9  # probability that may be left out or left unknown


def decidable(plan: ScenarioPlan, cell: AnalysisPlan) -> list[Rule]:
    """The decisions that read nothing random but the outcome, and that only through each group's total."""
    planned, likelihood, constants = cell.resolved, sole_likelihood(cell), plan.constants
    assert likelihood

    def is_plain(rule: Rule) -> bool:
        terms = rule.terms.values()
        read = term_reads(planned, *terms) - names(likelihood.observed)
        totals = all(reads_totals(planned, likelihood, term) for term in terms)
        return totals and period_of(plan, read - constants.keys()) is not None

    return [
        rule for rule in planned.decisions.values() if all(map(is_plain, leading_to(rule, planned.decisions)))
    ]


def exact_stages(planned: ResolvedAnalysis, decided: Sequence[Rule]) -> list[Stage]:
    """The analysis's stages, with no decisions but the `decided`."""
    return [stage.taking_only(decided) for stage in planned.stages]


def fixed_truths(plan: ScenarioPlan, cell: AnalysisPlan) -> dict[str, float]:
    """By label, the truths that are the same in every trial and have no integration error."""
    scope, found = plan.resolved.scope, dict[str, float]()
    for name, axes in cell.resolved.estimands.items():
        truth, definition = plan.study.estimands[name].truth, plan.study.estimands[name].definition
        if truth and scope.is_constant(truth):
            value = evaluate(truth, scope.constants, clean=True).ravel()
        elif not truth and definition and not varies_between_trials(plan, definition):
            if not (integral := integrate_definition(plan, definition, scope.constants)).exact:
                continue
            value = integral.value
        else:
            continue
        found |= dict(zip(axes.labels(name), value.tolist(), strict=True))
    return found


def of_rules(
    plan: ScenarioPlan, cell: AnalysisPlan, course: Course, chances: Array, decided: Iterable[Rule]
) -> Figures:
    """The rates and the sample size. There are none if any trial's course is unknown."""
    planned = cell.resolved
    unknown = ~course.is_known | course.fits.failed
    if abs(chances.sum() - 1) > 100 * NEGLIGIBLE or chances[unknown].sum() > NEGLIGIBLE:
        return {}
    left_out = planned.decisions.keys() - {rule.name for rule in decided}
    figures: Figures = {}
    for quantity, outcome in decide(planned, course, plan.constants).rates.items():
        is_left_out = quantity.name in left_out and quantity.look in (None, plan.resolved.n)
        if not is_left_out and chances[outcome.unknown].sum() <= NEGLIGIBLE:
            figures[str(quantity), "rate"] = chances[outcome.holds].sum() / chances.sum()
    sizes, chances = (
        course.sample_size[course.is_known],
        chances[course.is_known] / chances[course.is_known].sum(),
    )
    found = {"mean": sizes[0] + chances @ (sizes - sizes[0]), "sd": _sd(sizes, chances)}
    found |= {
        name: _quantile(sizes, chances, p) for name, p in (("q05", 0.05), ("median", 0.5), ("q95", 0.95))
    }
    return figures | dict(_finite("sample_size", found))


def summaries_of(planned: ResolvedAnalysis, fits: Fits, label: str) -> Array:
    """The estimates, lower and upper limits and standard errors of one element of an estimand, as four rows."""
    name, element, *_ = Quantity.from_stored(label)
    estimates = fits.estimates.get(name) or Estimates.blank(len(fits), planned.estimands[name])
    return np.array([estimates.estimate, estimates.low, estimates.high, estimates.se])[..., element or 0]


def of_estimand(label: str, truth: float, table: Array, chances: Array) -> Figures:
    """The measures of one estimand. One that needs a value that some trial lacks is left out.

    `table` is what `summaries_of` gives.
    """
    if chances[~(known := np.isfinite(table[:3]).all(0))].sum() > NEGLIGIBLE:
        return {}
    (estimate, low, high, se), chances = table[:, known], chances[known] / chances[known].sum()
    bias = chances @ (estimate - truth)
    found = {
        "median": _quantile(estimate, chances, 0.5),
        "median_absolute_error": _quantile(np.abs(estimate - truth), chances, 0.5),
        "coverage": min(chances @ ((low <= truth) & (truth <= high)), 1.0),
        "bias_eliminated_coverage": min(chances @ ((low <= truth + bias) & (truth + bias <= high)), 1.0),
        "width": chances @ (high - low),
    }
    return completed(label, truth, bias, _sd(estimate, chances), math.sqrt(chances @ se**2), found)


def completed(
    label: str, truth: float, bias: float, sd: float, model_se: float, others: Mapping[str, float]
) -> Figures:
    """`others`, with the measures that follow from the first two moments of the error."""
    found = {
        "truth": truth,
        "mean": truth + bias,
        "bias": bias,
        "relative_bias": bias / (truth or math.nan),
        "empirical_se": sd,
        "model_se": model_se,
        "model_se_error": 100 * (model_se / (sd or math.nan) - 1),
        "mse": bias**2 + sd**2,
        "rmse": math.hypot(bias, sd),
    }
    return dict(_finite(label, found | dict(others)))


def _finite(quantity: str, found: Mapping[str, float]) -> Iterator[tuple[tuple[str, str], float]]:
    return (((quantity, measure), value) for measure, value in found.items() if math.isfinite(value))


def _sd(values: Array, chances: Array) -> float:
    centred = values - values[chances.argmax()]
    return math.sqrt(chances @ (centred - chances @ centred) ** 2)


def _quantile(values: Array, chances: Array, p: float) -> float:
    """NaN where it is not unique, since exactly `p` lies on one side of a gap."""
    order = np.argsort(values)
    low, high = values[order[chances[order].cumsum().searchsorted([p - 1e-7, p + 1e-7])]]
    return float(low) if math.isclose(low, high, rel_tol=1e-9, abs_tol=1e-12) else math.nan
