"""The refusal, before anything is simulated, of a requirement that an analysis or scenario cannot answer."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...diagnostics.measures import TABLE
from ...results.fits import Fits
from ...results.requirements import applies, binds, is_about_weights, unmatched
from ...results.stored_analysis import Key
from ...study.errors import Problem
from ...study.language.evaluate import evaluate
from ...study.schema import Requirement, Study
from ..plan import AnalysisPlan, ScenarioPlan
from ..trial.course import Course
from ..trial.decisions import decide


def check_requirements(study: Study, plans: Sequence[ScenarioPlan]) -> None:
    """One on the weights of the propensity candidates is left to the check after the run."""
    problems = []
    for position, requirement in enumerate(study.require):
        if is_about_weights(study, requirement) and requirement.analysis not in study.analyses:
            continue
        wanted = Key(requirement.quantity, requirement.measure, requirement.subset)
        places = [i for i, plan in enumerate(plans) if applies(requirement, plan.resolved.scenario.values)]
        has = {
            (place, name): wanted in figures_of(plans[place], cell)
            for place in places
            for name, cell in plans[place].analyses.items()
            if binds(study, requirement, name, cell.resolved.estimands)
        }
        if not any(has.values()):
            shown = {
                (name, key): None
                for i in places
                for name, cell in plans[i].analyses.items()
                for key in figures_of(plans[i], cell)
            }
            problems.append(unmatched(position, requirement, shown))
            continue
        for (place, name), found in has.items():
            if not found or requirement.quantity in plans[place].analyses[name].resolved.skipped:
                elsewhere = not found and any(has.get((other, name)) for other in places)
                problems.append(_lacking(position, requirement, plans[place], name, elsewhere))
                break
    if problems:
        raise study.source.error(problems)


def _lacking(
    position: int, requirement: Requirement, plan: ScenarioPlan, analysis: str, elsewhere: bool
) -> Problem:
    """The analysis lacks a figure that it must have. It may have it in scenarios `elsewhere`."""
    skipped = plan.analyses[analysis].resolved.skipped
    figure = f"`{requirement.quantity}` `{requirement.measure}`"
    figure += f" in the subset `{requirement.subset}`" * (requirement.subset != "all")
    cause = f"the requirement covers analysis `{analysis}`, which has no {figure}"
    if elsewhere:
        cause, hint = f"{cause} at {plan.label}", "add `where:` to select the scenarios that have it"
    else:
        reason = skipped.get(requirement.quantity.partition("[")[0]) or skipped.get(requirement.subset)
        cause += f": {reason}" if reason else ""
        hint = "add `analysis:` to name one that has it, with a requirement for each"
    return Problem(cause, hint, ("require", position))


def figures_of(plan: ScenarioPlan, cell: AnalysisPlan) -> Iterator[Key]:
    """Every figure that an analysis of the study can have in this scenario."""
    planned, scope = cell.resolved, plan.resolved.scope
    completed = Course(Fits.of(1), np.full(1, planned.stages[-1].first_stop), np.zeros(1))
    outcomes = decide(planned, completed, plan.constants)
    subsets, measures = outcomes.subsets, {str(quantity): ["rate"] for quantity in outcomes.rates}
    measures |= {"converged": ["rate"], "failed": ["rate"], "sample_size": [*TABLE["distribution"]]}
    for name, axes in planned.estimands.items():
        truth, is_zero = plan.study.estimands[name].truth, np.zeros(axes.size or 1, bool)
        if truth and scope.is_constant(truth):
            is_zero |= evaluate(truth, scope.constants, clean=True).ravel() == 0
        for label, zero in zip(axes.labels(name), is_zero, strict=True):
            measures[label] = [each for each in TABLE["estimand"] if not (zero and each == "relative_bias")]
    for subset in ("all", "converged", "common", *subsets):
        yield from (Key(name, measure, subset) for name, listed in measures.items() for measure in listed)
