"""The fits of a binary or count design by its groups' totals, kept to the answers that take no draws."""

from collections.abc import Sequence

from ...models.batch import Batch
from ...results.fits import Fits
from ...study.language.expression import Call
from ...study.language.functions import Array
from ...study.rules import Rule, Term
from ...study.stages import Stage
from ..judging import monte_carlo_error
from ..methods.fitting import fit_data
from ..plan import AnalysisPlan, ScenarioPlan
from ..rule_dependencies import without_estimands
from ..trial.predictive import add_predictions
from ..trial.sufficient.cache import shared, signature
from ..trial.sufficient.fixed_groups import FixedGroupDesign, fixed_group_design
from ..trial.sufficient.totals import FitsByTotals, has_countable_totals


def count_design(
    plan: ScenarioPlan, analysis: AnalysisPlan, rules: Sequence[Rule], also: Sequence[Call] = ()
) -> FixedGroupDesign | None:
    """Return the groups that the model, the rules and `also` tell apart, if their totals can be listed."""
    key = ("count design", signature(plan, analysis, rules, judged=False, also=also))
    design = shared(key, lambda: fixed_group_design(plan, analysis, rules, also))
    return design.under(plan) if design and has_countable_totals(design) else None


def exact_fits(
    plan: ScenarioPlan,
    analysis: AnalysisPlan,
    design: FixedGroupDesign,
    stage: Stage,
    probes: Array,
    estimands: Sequence[str] = (),
    also: Sequence[Call] = (),
) -> FitsByTotals | None:
    """Return a stage's fits by totals, or None if a stopping rule there has a Monte Carlo error.

    `probes` holds some totals, the most typical first. A decision or an estimand that takes draws at those is
    left out, and so is a prediction that takes them at any. This only saves work: wherever else an answer
    takes draws it is blank, and a figure that depends on a blank is not given.
    """

    def make() -> FitsByTotals | None:
        asked = without_estimands(analysis, stage.rules, estimands)
        probed = FitsByTotals(plan, asked, design, stage, _fit_and_predict)(probes)

        def takes_draws(term: Term) -> bool:
            errors = monte_carlo_error(term, probed)
            return bool(errors.any() if term.function == "predictive" else errors[0].any())

        drawn = [rule for rule in stage.rules if any(map(takes_draws, rule.terms.values()))]
        if any(rule in drawn for rule in stage.stops):
            return None
        exact_stage = stage.taking_only([rule for rule in stage.decisions if rule not in drawn])
        errors = {name: probed.estimates[name].error for name in estimands}
        exact_estimands = [name for name, error in errors.items() if error is None or not error[0].any()]
        kept = without_estimands(analysis, exact_stage.rules, exact_estimands)
        return FitsByTotals(plan, kept, design, exact_stage, _fit_and_predict)

    terms_by_rule = tuple((rule in stage.stops, *rule.terms.values()) for rule in stage.rules)
    fitting = signature(plan, analysis, stage.rules, judged=False, also=also)
    return shared(("count fits", stage.at, terms_by_rule, tuple(estimands), design.columns, fitting), make)


def _fit_and_predict(plan: ScenarioPlan, analysis: AnalysisPlan, stage: Stage, seen: Batch) -> Fits:
    """Supply a stage's terms without judging a rule, which may read a decision that was left out."""
    fits = fit_data(plan, analysis, stage, seen)
    add_predictions(plan, analysis, stage, seen, fits)
    return fits
