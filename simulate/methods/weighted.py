"""An analysis with `weighting: CANDIDATE`. The candidate is refitted to whatever each stage sees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...models.batch import Batch
from ...results.fits import Estimates, Fits
from ...results.problems import FitProblem
from ...study.candidate_keys import refuse_outcome
from ...study.errors import Mistakes, mistake
from ...study.language.expression import names
from ...study.stages import Stage
from ...study.weighted_analysis import MATCHED_SET
from ...study.weighting import CandidateSpec
from ..plan import AnalysisPlan, Method, Request, ScenarioPlan, Traits, fingerprint
from .propensity.method import PropensityWeighting
from .propensity.participants import weighted_participants
from .sandboxed import Sandboxed

type FitData = Callable[[ScenarioPlan, AnalysisPlan, Stage, Batch], Fits]

_IS_KEPT = "is kept"


@dataclass(frozen=True)
class _CandidateColumns(Method):
    """A candidate's rows and columns, `reported` as a method's, so that users' code can run in a child."""

    weighting: PropensityWeighting

    def traits(self, engine: str) -> Traits:
        return self.weighting.traits(engine)

    def fit(self, data: Batch, request: Request) -> Fits:
        weighted = weighted_participants(self.weighting.candidate, data)
        fits = Fits.of(len(data), weighted.failed, weighted.troubled)
        columns = {
            _IS_KEPT: weighted.rows,
            "score": weighted.score,
            "weight": weighted.weight,
            "stratum": weighted.stratum,
            MATCHED_SET: weighted.matched_set,
        }
        fits.reported = {name: column.astype(float) for name, column in columns.items() if column is not None}
        return fits


def with_candidate(plan: ScenarioPlan, analysis: AnalysisPlan, seen: Batch) -> Batch:
    """What an analysis has before its own `rows:`. If it has no candidate, that is all that was seen."""
    return fit_candidate_of(plan, analysis, seen)[0]


def fit_candidate_of(plan: ScenarioPlan, analysis: AnalysisPlan, seen: Batch) -> tuple[Batch, Fits]:
    """The candidate's rows with its columns, and how its fits went. One that failed keeps nobody."""
    candidate = analysis.candidate
    if candidate is None:
        return seen, Fits.of(len(seen))
    weighting = candidate.method
    assert isinstance(weighting, PropensityWeighting)
    candidate = replace(candidate, method=_CandidateColumns(weighting))
    method = Sandboxed(candidate.method) if candidate.traits.code else candidate.method
    fits = method.fit(seen, Request(plan, candidate, Stage(seen.n)))

    expected = [_IS_KEPT, "score", "weight", *(["stratum"] if weighting.candidate.strata else [])]
    columns = dict.fromkeys(expected, np.zeros((len(seen), seen.n))) | fits.reported  # a crash reports none
    is_kept = (columns.pop(_IS_KEPT) == 1) & ~fits.failed[:, None]
    values = {name: np.where(is_kept, column, 0.0)[..., None] for name, column in columns.items()}
    values = {name: column for name, column in values.items() if name not in seen.values}
    with_columns = replace(seen, values={**seen.values, **values}, columns=seen.columns.union(values))
    return replace(with_columns, mask=seen.mask & is_kept[..., None]), fits


def fit_weighted(
    plan: ScenarioPlan, analysis: AnalysisPlan, stage: Stage, seen: Batch, fit_data: FitData
) -> Fits:
    """Fit the candidate and then the analysis. The candidate's failures and doubts are the analysis's too."""
    assert analysis.candidate
    data, of_candidate = fit_candidate_of(plan, analysis, seen)
    fits = Fits.of(len(seen), engine=analysis.engine)
    fits.estimates = {
        name: Estimates.blank(len(seen), shape) for name, shape in analysis.resolved.estimands.items()
    }
    valid = np.flatnonzero(~of_candidate.failed)
    if len(valid):
        fits.put(valid, fit_data(plan, replace(analysis, candidate=None), stage, data.take(valid)))
    # A doubt about the scores gives way to a failure of the analysis, which says why there is no estimate.
    for position in np.flatnonzero(~of_candidate.converged & ~fits.failed):
        problem: FitProblem = of_candidate.problems[position]
        detail = f"in the candidate `{analysis.candidate.name}`, {problem.detail or problem.cause}"
        fits.problems[position] = replace(problem, detail=detail)
    fits.failed |= of_candidate.failed
    fits.converged &= of_candidate.converged
    return fits


def with_their_candidates(plans: Sequence[ScenarioPlan], mistakes: Mistakes) -> list[ScenarioPlan]:
    """Give each analysis that has `weighting:` the plan of its candidate, and that plan's fingerprints."""
    completed = []
    for plan in plans:
        analyses = dict(plan.analyses)
        for name, analysis in plan.analyses.items():
            if analysis.resolved.spec.weighting:
                with mistakes.at("analyses", analysis.resolved.spec.variant_of or name, "weighting"):
                    analyses[name] = _with_its_candidate(plan, analysis)
        completed.append(replace(plan, analyses=analyses))
    return completed


def _with_its_candidate(plan: ScenarioPlan, analysis: AnalysisPlan) -> AnalysisPlan:
    name = analysis.resolved.spec.weighting
    candidate = plan.analyses.get(name or "")
    if candidate is None:
        cause = f"`{name}` needs the truth behind the treatment, which is not known here"
        raise mistake(cause, "name a candidate that is refitted; for `fit`, `--analysis` picks one analysis")
    assert isinstance(candidate.method, PropensityWeighting)
    spec = candidate.method.candidate
    if "stratum" in _names_read(analysis) and not spec.strata:
        raise mistake(f"the analysis reads `stratum`, but `{name}` has no strata", "give it `strata: 5`")
    _refuse_outcome_in_score(plan, analysis, spec)
    fingerprints = {**analysis.fingerprints, "weighting": fingerprint([name, dict(candidate.fingerprints)])}
    return replace(analysis, candidate=candidate, fingerprints=fingerprints)


def _names_read(analysis: AnalysisPlan) -> set[str]:
    resolved = analysis.resolved
    of_the_data = [term.node for term in resolved.terms.values() if term.function is None]
    inputs = resolved.program.inputs if resolved.program else {}
    return names(resolved.spec.rows, *of_the_data).union(inputs)


def _refuse_outcome_in_score(plan: ScenarioPlan, analysis: AnalysisPlan, candidate: CandidateSpec) -> None:
    """Refuse a score that reads what one of the analysis's likelihoods observes."""
    program = analysis.resolved.program
    if not program or candidate.kind == "oracle":
        return
    likelihoods = [likelihood.as_written for likelihood in program.likelihoods]
    outcomes = [node for line in likelihoods for node in (line.observed, line.event) if node]
    refuse_outcome(
        plan.study,
        f"the score of `{candidate.name}`",
        candidate.score_nodes,
        outcomes,
        candidate.steps[-1].treatment,
        set(plan.resolved.columns),
    )
