"""The oracle and each propensity candidate as cells of a plan."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from calibrant.simulate.data.cohort import levels_in
from calibrant.simulate.data.generate import large_trial
from calibrant.simulate.plan import JUDGING, Cell, Plan, fingerprint
from calibrant.simulate.propensity.benchmarks import at_limit
from calibrant.study.analysis import Planned
from calibrant.study.expression import Node, names
from calibrant.study.mistakes import Mistakes
from calibrant.study.weighting import Scheme, plan_candidates

LEVELS_FROM = 100_000  # participants, among whom the levels of a generated category are looked for
_ENGINES = {
    "oracle": ("true probabilities", "the oracle weights by the mechanism that generates the treatment"),
    "fitted": ("scikit-learn", "an unpenalised logistic regression, refitted to every data set"),
    "limit": ("limiting coefficients", "the regression is held at the coefficients that it converges to"),
    "stated": ("stated probabilities", "the study states the probability"),
}


def with_candidates(plans: Sequence[Plan], mistakes: Mistakes, real: bool) -> list[Plan]:
    """The plans with a cell for each candidate. The first scenario with a mistake speaks for the rest."""
    completed = []
    for plan in plans:
        cells, in_scenario = dict(plan.cells), Mistakes()
        trial, levels = plan.trial, partial(_levels, plan, real)
        with in_scenario.at("weighting"):
            candidates = plan_candidates(plan.study, trial.scope, trial.n, levels, in_scenario, real)
            for name, (planned, scheme) in candidates.items():
                cells[name] = _cell(plan, planned, scheme)
                with in_scenario.at("weighting", "candidates", name):
                    if scheme.kind == "limit" and not mistakes and not in_scenario:
                        cells[name] = replace(cells[name], scheme=at_limit(plan, cells[name]))
        if in_scenario:
            mistakes.extend(problem for problem in dict.fromkeys(in_scenario) if problem not in mistakes)
            break
        completed.append(replace(plan, cells=cells))
    return completed


def _levels(plan: Plan, real: bool, node: Node, forced: bool) -> Sequence[float | str] | None:
    """A factor's levels: those in the data file, or in one large simulated trial if it is generated."""
    values = {**plan.trial.scope.constants, **plan.supplied.cohort}
    if not real and names(node) & {"row", *plan.study.lines} | names(node) - values.keys():
        return levels_in(large_trial(plan, LEVELS_FROM).values, node, forced) if forced else None
    return levels_in(values, node, forced)


def _cell(plan: Plan, planned: Planned, scheme: Scheme) -> Cell:
    """A candidate's cell, with a fingerprint of each setting that decides its stored rows."""
    weighting = scheme.settings
    stated = weighting.model_dump(mode="json", exclude={"structural_zeros", *JUDGING}, exclude_defaults=True)
    of_candidate = stated.pop("candidates", {}).get(planned.name, {})
    truths = {
        name: plan.study.estimands[name].model_dump(mode="json", exclude={"units"}) for name in scheme.means
    }
    if weighting.balance is None:
        stated["balance"] = [list(step.balance) for step in scheme.steps]
    prints = {
        key: fingerprint(value)
        for key, value in sorted((stated | of_candidate | {"estimands": truths}).items())
    }
    return Cell(planned, scheme.kind, *_ENGINES[scheme.kind], prints, scheme=scheme)
