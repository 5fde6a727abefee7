"""The oracle and each propensity candidate as analyses of a plan."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from ....study.candidates import plan_candidates
from ....study.errors import InputError, Mistakes
from ....study.language.expression import Node, calls, joined, names
from ....study.language.functions import OVER_PARTICIPANTS, Array
from ....study.schema import Study
from ....study.weighting import CandidateSpec
from ...data.generate import as_observed, large_trial
from ...plan import AnalysisPlan, ScenarioPlan, fingerprint
from .cohort import levels_in
from .method import JUDGING, PropensityWeighting
from .population_limits import at_limit

LEVELS_FROM = 100_000  # participants, among whom the levels of a generated category are looked for
_ENGINES = {
    "oracle": ("true probabilities", "the oracle weights by the mechanism that generates the treatment"),
    "fitted": ("scikit-learn", "an unpenalised logistic regression, refitted to every data set"),
    "limit": ("limiting coefficients", "the regression is held at the coefficients that it converges to"),
    "stated": ("stated probabilities", "the study states the probability"),
}


def with_candidates(plans: Sequence[ScenarioPlan], mistakes: Mistakes, real: bool) -> list[ScenarioPlan]:
    """The plans with an analysis for each candidate. Only the first faulty scenario is reported."""
    completed = []
    for plan in plans:
        analyses, in_scenario = dict(plan.analyses), Mistakes()
        scope, levels = plan.resolved.scope, partial(_levels, plan, real)
        with in_scenario.at("weighting"):
            candidates = plan_candidates(plan.study, scope, plan.resolved.n, levels, in_scenario, real)
            for name, (resolved, candidate) in candidates.items():
                with in_scenario.at("weighting", "candidates", name):
                    if candidate.kind == "limit" and not mistakes and not in_scenario:
                        candidate = at_limit(plan, candidate)
                engine, why = _ENGINES[candidate.kind]
                fingerprints = _fingerprints(plan.study, candidate)
                analyses[name] = AnalysisPlan(
                    resolved, PropensityWeighting(candidate), engine, why, fingerprints
                )
        if in_scenario:
            mistakes.extend(problem for problem in dict.fromkeys(in_scenario) if problem not in mistakes)
            break
        completed.append(replace(plan, analyses=analyses))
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


def _fingerprints(study: Study, candidate: CandidateSpec) -> dict[str, str]:
    """A fingerprint of each setting that decides a candidate's stored rows."""
    weighting = candidate.settings
    stated = weighting.model_dump(mode="json", exclude={"structural_zeros", *JUDGING}, exclude_defaults=True)
    of_candidate = stated.pop("candidates", {}).get(candidate.name, {})
    stated |= of_candidate
    stated["estimands"] = {
        name: study.estimands[name].model_dump(mode="json", exclude={"units"}) for name in candidate.means
    }
    if weighting.balance is None:
        stated["balance"] = [list(step.balance) for step in candidate.steps]
    return {key: fingerprint(value) for key, value in sorted(stated.items())}
