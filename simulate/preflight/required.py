"""The refusal, before anything is simulated, of a requirement that an analysis or scenario cannot answer."""

from collections.abc import Sequence

import numpy as np

from ...results.figure_keys import Key, figure_keys
from ...results.fits import Fits
from ...results.quantities import Quantity
from ...results.requirements import applies, binds, is_about_weights, unmatched
from ...study.errors import Problem
from ...study.language.evaluate import evaluate
from ...study.schema import Requirement, Study
from ..plan import AnalysisPlan, ScenarioPlan
from ..trial.course import Course
from ..trial.decisions import decide
from ..trial.final_state import blank_final_state
from ..trial.runs import blank_milestones


def check_requirements(study: Study, plans: Sequence[ScenarioPlan]) -> None:
    """Raise an error for each requirement on a figure that the run would not have.

    One on the weights of the propensity candidates is left to the check after the run.
    """
    problems: list[Problem] = []
    for position, requirement in enumerate(study.require):
        if is_about_weights(study, requirement) and requirement.analysis not in study.analyses:
            continue
        covered = [plan for plan in plans if applies(requirement, plan.resolved.scenario.values)]
        problem = _why_unanswerable(study, position, covered)
        if problem:
            problems.append(problem)
    if problems:
        raise study.source.error(problems)


def _why_unanswerable(study: Study, position: int, plans: Sequence[ScenarioPlan]) -> Problem | None:
    """The mistake in one requirement, unless each analysis that it binds has its figure in each plan."""
    requirement = study.require[position]
    wanted = Key(requirement.quantity, requirement.measure, requirement.subset)
    bound = [
        (plan, analysis)
        for plan in plans
        for analysis in plan.analyses.values()
        if binds(study, requirement, analysis.name, analysis.resolved.estimands)
    ]
    answering = {
        (plan.label, analysis.name) for plan, analysis in bound if wanted in figures_of(plan, analysis)
    }
    if not answering:
        available = dict.fromkeys(
            (analysis.name, key)
            for plan in plans
            for analysis in plan.analyses.values()
            for key in figures_of(plan, analysis)
        )
        return unmatched(position, requirement, available)

    answering_somewhere = {name for _, name in answering}
    for plan, analysis in bound:
        has_figure = (plan.label, analysis.name) in answering
        if not has_figure and analysis.name in answering_somewhere:
            cause = f"{_lacks(requirement, analysis)} at {plan.label}"
            return Problem(cause, "add `where:` to select the scenarios that have it", ("require", position))
        skipped = analysis.resolved.skipped
        if not has_figure or requirement.quantity in skipped:
            reason = skipped.get(Quantity.from_stored(requirement.quantity).name) or skipped.get(
                requirement.subset
            )
            cause = f"{_lacks(requirement, analysis)}: {reason}" if reason else _lacks(requirement, analysis)
            hint = "add `analysis:` to name one that has it, with a requirement for each"
            return Problem(cause, hint, ("require", position))
    return None


def _lacks(requirement: Requirement, analysis: AnalysisPlan) -> str:
    """The words for an analysis that lacks a requirement's figure."""
    figure = f"`{requirement.quantity}` `{requirement.measure}`"
    if requirement.subset != "all":
        figure += f" in the subset `{requirement.subset}`"
    return f"the requirement covers analysis `{analysis.name}`, which has no {figure}"


def figures_of(plan: ScenarioPlan, analysis: AnalysisPlan) -> list[Key]:
    """Every figure that an analysis can have in this scenario.

    Its rates, outputs and subsets are those that the run's own `decide` gives for one blank, completed trial.
    """
    resolved = analysis.resolved
    completed = Course(Fits.of(1), np.full(1, resolved.stages[-1].first_stop), np.zeros(1))
    outcomes = decide(resolved, completed, plan.constants)
    truth_is_zero: dict[str, bool] = {}
    for name, shape in resolved.estimands.items():
        truth, is_zero = plan.study.estimands[name].truth, np.zeros(shape.size or 1, bool)
        if truth and plan.resolved.scope.is_constant(truth):
            is_zero |= evaluate(truth, plan.constants, clean=True).ravel() == 0
        truth_is_zero.update(zip(shape.labels(name), is_zero.tolist(), strict=True))
    rates = [*map(str, outcomes.rates)]
    numbers = [*map(str, outcomes.outputs), *map(str, blank_milestones(plan, analysis, 0))]
    if any(end.counting.subject for end in resolved.stages[-1].ends):
        rates.append("end_not_reached")
    for label, column in blank_final_state(plan).items():
        (rates if column.dtype == np.int8 else numbers).append(label)
    return figure_keys(truth_is_zero, rates, numbers, outcomes.subsets)
