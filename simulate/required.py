"""The refusal, before anything is simulated, of a requirement that no figure of the run could answer."""

from collections.abc import Iterator, Sequence

import numpy as np

from calibrant.diagnostics.cells import Key
from calibrant.diagnostics.performance import TABLE
from calibrant.diagnostics.requirements import applies, unmatched
from calibrant.simulate.judge import verdicts
from calibrant.simulate.plan import Cell, Plan
from calibrant.study.evaluate import evaluate
from calibrant.study.schema import Study


def check_requirements(study: Study, plans: Sequence[Plan]) -> None:
    """One that a weighting candidate might answer is left to the check after the run."""
    problems = []
    for position, requirement in enumerate(study.require):
        if study.weighting and requirement.analysis not in study.analyses:
            continue
        wanted = Key(requirement.quantity, requirement.measure, requirement.subset)
        analyses = [name for name in study.analyses if requirement.analysis in (None, name)]
        shown: dict[tuple[str, Key], None] = {}
        for plan in (plan for plan in plans if applies(requirement, plan.trial.scenario.values)):
            shown |= {
                (name, key): None for name in study.analyses for key in figures_of(plan, plan.cells[name])
            }
            if any((name, wanted) in shown for name in analyses):
                break
        else:
            problems.append(unmatched(position, requirement, shown))
    if problems:
        raise study.source.error(problems)


def figures_of(plan: Plan, cell: Cell) -> Iterator[Key]:
    """Every figure that an analysis of the study can have in this scenario."""
    planned, scope = cell.planned, plan.trial.scope
    flags = verdicts(
        planned, dict.fromkeys(("failed", "fit.stop"), np.zeros(1)), scope.constants, plan.trial.n
    )
    subsets = [name.removeprefix("subset.") for name in flags if name.startswith("subset.")]
    measures = {name: ["rate"] for name in flags if not name.startswith("subset.")}
    measures |= {"converged": ["rate"], "failed": ["rate"], "sample_size": [*TABLE["distribution"]]}
    for name, axes in planned.estimands.items():
        truth, is_zero = plan.study.estimands[name].truth, np.zeros(axes.size or 1, bool)
        if truth and scope.is_constant(truth):
            is_zero |= evaluate(truth, scope.constants).ravel() == 0
        for label, zero in zip(axes.labels(name), is_zero, strict=True):
            measures[label] = [each for each in TABLE["estimand"] if not (zero and each == "relative_bias")]
    for subset in ("all", "converged", "common", *subsets):
        yield from (Key(name, measure, subset) for name, listed in measures.items() for measure in listed)
