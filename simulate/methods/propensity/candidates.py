"""The oracle and each propensity candidate as analyses of a plan."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from ....models.learner import Classifier, classifier_for
from ....study.candidate_words import about_whom, score_in_words, steps_in_words, why_no_limit
from ....study.candidates import plan_candidates
from ....study.errors import InputError, Mistakes
from ....study.language.expression import Name, Node, calls, joined, names
from ....study.language.functions import OVER_PARTICIPANTS, Array
from ....study.schema import Study
from ....study.weighting import CandidateSpec
from ...data.generate import as_observed, first_replicates, large_trial
from ...plan import AnalysisPlan, ScenarioPlan, fingerprint
from .cohort import levels_in
from .method import JUDGING, PropensityWeighting
from .population_limits import at_limit

LEVELS_FROM = 100_000  # participants, among whom the levels of a generated category are looked for
LEVELS_FROM_CODE = 20_000  # fewer from a Python generator, which is called for each trial
_ENGINES = {
    "oracle": "true probabilities",
    "fitted": "scikit-learn",
    "limit": "limiting coefficients",
    "stated": "stated probabilities",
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
                    if not any(problem.where[1:4] == ("candidates", name, "learner") for problem in mistakes):
                        candidate = _with_learner(plan, candidate)
                engine = "entropy balancing" if candidate.entropy else _ENGINES[candidate.kind]
                fingerprints = _fingerprints(plan.study, candidate)
                analyses[name] = AnalysisPlan(
                    resolved, PropensityWeighting(candidate), engine, _in_words(candidate), fingerprints
                )
        if in_scenario:
            mistakes.extend(problem for problem in dict.fromkeys(in_scenario) if problem not in mistakes)
            break
        completed.append(replace(plan, analyses=analyses))
    return completed


def _with_learner(plan: ScenarioPlan, candidate: CandidateSpec) -> CandidateSpec:
    """The candidate with its classifier, if it names one, and its random stream in this scenario."""
    stated = candidate.settings.candidates.get(candidate.name)
    if stated and stated.learner:
        where = ("weighting", "candidates", candidate.name)
        classifier = classifier_for(stated.learner, stated.options, plan.study.source.folder, where)
        candidate = replace(candidate, learner=classifier)
    return replace(
        candidate, stream=(plan.study.seed or 0, "fit", plan.resolved.scenario.identity, candidate.name)
    )


def _in_words(candidate: CandidateSpec) -> str:
    """What the candidate does, whom its estimate is about, and whether it lacks a population limit."""
    stated, censoring = candidate.settings.candidates.get(candidate.name), candidate.censoring
    if stated:
        notes = [about_whom(stated, candidate.settings.target), why_no_limit(stated)]
        return "; ".join([score_in_words(stated), *steps_in_words(stated), *filter(None, notes)])
    words = "the oracle weights by the mechanism that generates the treatment"
    if censoring and censoring.truth:
        return f"{words}, and by the true chance of having an outcome"
    return (
        f"{words}, and analyses those with an outcome, whose true chance is not stated"
        if censoring
        else words
    )


def _levels(plan: ScenarioPlan, real: bool, node: Node, forced: bool) -> Sequence[float | str] | None:
    """A factor's levels among those analysed: in the data file, or in a large trial if it is generated."""
    values: Mapping[str, Array] = {**plan.constants, **plan.supplied.cohort}
    generated = set() if real else {"row", *plan.study.lines} | (names(node) - values.keys())
    if names(node) & generated:
        if not forced and not _is_generated_text(plan, node):
            return None
        size = LEVELS_FROM_CODE * plan.resolved.n // plan.rows if plan.supplied.generator else LEVELS_FROM
        values, generated = as_observed(plan, large_trial(plan, size)).values, set()
    rows = _analysed_by_any(plan, real)
    if not names(rows) <= values.keys() - generated - {"row"}:
        rows = None
    return levels_in(values, node, forced, rows)


def _is_generated_text(plan: ScenarioPlan, node: Node) -> bool:
    """Whether a term is a column that a Python generator makes as text, or as a categorical of text."""
    if not (plan.supplied.generator and isinstance(node, Name) and node.id in plan.supplied.axes):
        return False
    return bool(first_replicates(plan, 1).values[node.id].dtype == object)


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
    if candidate.kind == "oracle" and candidate.censoring:
        stated["censoring"] = "true"
    fingerprints = {key: fingerprint(value) for key, value in sorted(stated.items())}
    if isinstance(candidate.learner, Classifier) and candidate.learner.code:
        fingerprints["code"] = candidate.learner.code.fingerprint
    return fingerprints
