"""The oracle and each propensity candidate as cells of a plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ....results.manifest import Record
from ....study.analysis import ResolvedAnalysis
from ....study.errors import InputError, Mistakes
from ....study.language.expression import Node, calls, joined, names
from ....study.language.functions import OVER_PARTICIPANTS, Array
from ....study.weighting import CandidateSpec, plan_candidates
from ...data.generate import as_observed, large_trial
from ...plan import AnalysisPlan, ScenarioPlan, fingerprint
from .cohort import levels_in
from .fitting import JUDGING, Weighting
from .population_limits import at_limit, population_tables

LEVELS_FROM = 100_000  # participants, among whom the levels of a generated category are looked for
_ENGINES = {
    "oracle": ("true probabilities", "the oracle weights by the mechanism that generates the treatment"),
    "fitted": ("scikit-learn", "an unpenalised logistic regression, refitted to every data set"),
    "limit": ("limiting coefficients", "the regression is held at the coefficients that it converges to"),
    "stated": ("stated probabilities", "the study states the probability"),
}


@dataclass(frozen=True)
class Candidate(Weighting):
    """A weighting whose behaviour in the population is worked out before it is simulated."""

    def manifest_tables(self, plan: ScenarioPlan, analysis: AnalysisPlan) -> dict[str, list[Record]]:
        return population_tables(plan, analysis)


def with_candidates(plans: Sequence[ScenarioPlan], mistakes: Mistakes, real: bool) -> list[ScenarioPlan]:
    """The plans with a cell for each candidate. The first scenario with a mistake speaks for the rest."""
    completed = []
    for plan in plans:
        cells, in_scenario = dict(plan.analyses), Mistakes()
        trial, levels = plan.resolved, partial(_levels, plan, real)
        with in_scenario.at("weighting"):
            candidates = plan_candidates(plan.study, trial.scope, trial.n, levels, in_scenario, real)
            for name, (planned, scheme) in candidates.items():
                cells[name] = _cell(plan, planned, scheme)
                with in_scenario.at("weighting", "candidates", name):
                    if scheme.kind == "limit" and not mistakes and not in_scenario:
                        cells[name] = replace(cells[name], method=Candidate(at_limit(plan, cells[name])))
        if in_scenario:
            mistakes.extend(problem for problem in dict.fromkeys(in_scenario) if problem not in mistakes)
            break
        completed.append(replace(plan, analyses=cells))
    return completed


def _levels(plan: ScenarioPlan, real: bool, node: Node, forced: bool) -> Sequence[float | str] | None:
    """A factor's levels among those analysed: in the data file, or in a large trial if it is generated."""
    values: Mapping[str, Array] = {**plan.constants, **plan.supplied.cohort}
    generated = set() if real else {"row", *plan.study.lines} | (names(node) - values.keys())
    if names(node) & generated:
        if not forced:
            return None
        values, generated = as_observed(plan, large_trial(plan, LEVELS_FROM)).values, set()
    rows = _analysed_by_any(plan, real)
    if not names(rows) <= values.keys() - generated - {"row"}:
        rows = None
    return levels_in(values, node, forced, rows)


def _analysed_by_any(plan: ScenarioPlan, real: bool) -> Node | None:
    """The condition that some candidate analyses a participant; None for everyone.

    It is also None if a condition has a mistake, which is reported in its place, or depends on the others in
    the data set.
    """
    weighting = plan.study.weighting
    assert weighting
    stated = [candidate.rows or weighting.rows for candidate in weighting.candidates.values()]
    if not real:
        stated.append(weighting.rows)  # the oracle's
    conditions = []
    for rows in dict.fromkeys(stated):
        if rows is None or calls(rows, *OVER_PARTICIPANTS):
            return None
        try:
            plan.resolved.scope.single(rows, "`rows`", rows=True)
        except InputError:
            return None
        conditions.append(rows)
    return joined("or", conditions)


def _cell(plan: ScenarioPlan, planned: ResolvedAnalysis, scheme: CandidateSpec) -> AnalysisPlan:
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
    return AnalysisPlan(planned, Candidate(scheme), *_ENGINES[scheme.kind], prints)
