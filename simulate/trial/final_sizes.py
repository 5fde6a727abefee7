"""Exact predictions in any trial whose groups end with sizes that are known at the look.

An outcome that is pending is as unknown as one still to come. So if follow-up is never cut short and no
state changes the allocation, the trial predicts as a fixed design would in which only the known outcomes had
been seen. The groups' final sizes are those planned or, with `n=count()`, those enrolled so far.
"""

from dataclasses import replace
from typing import cast

import numpy as np

from ...models.validity import without_unanalysed
from ...study.counting import PARTICIPANTS, count_of
from ...study.forecaster import conjuncts, values_read
from ...study.language.expression import Node, joined, names
from ...study.language.functions import Array
from ...study.rules import Rule
from ...study.schema import Section
from ...study.timing import pending_name
from ..plan import AnalysisPlan, ScenarioPlan
from .exact_predictions import ExactPredictor, exact_predictor
from .forecasts import Interim, fitted_by
from .sufficient.understood import ANALYSIS_KEYS, STUDY_KEYS

COURSE_KEYS = {
    "timing",
    "looks",
    "end",
    "outputs",
}  # which are allowed for here, and which a fixed twin lacks


class ExactRoute:
    """The exact predictor at the planned size, and those at other sizes as they are needed."""

    def __init__(self, planned: ExactPredictor, rows: Node | None) -> None:
        """`rows` is the condition for who is analysed if nobody is lost."""
        self.planned, self.rows = planned, rows

    def predict(self, interim: Interim, enrols: bool) -> tuple[Array, Array]:
        """Return each trial's probability, as `(replicate, vector)`, and which trials it is known for.

        A trial that has lost someone expects to lose more, and so does not know its final sizes.
        """
        probability, answered = self._if_nobody_is_lost(interim, enrols)
        seen, rows = interim.seen, interim.analysis.resolved.spec.rows
        if rows != self.rows:
            answered = answered & (seen.where(rows).mask == seen.where(self.rows).mask).all((1, 2))
        return probability, answered

    def _if_nobody_is_lost(self, interim: Interim, enrols: bool) -> tuple[Array, Array]:
        resolved, design = interim.analysis.resolved, self.planned.design
        assert resolved.program
        known = without_unanalysed(resolved.program, fitted_by(interim.analysis, interim.seen))
        if enrols and interim.plan.resolved.clock is None:
            return self.planned.predict(known)
        sizes, _, in_design = design.observed_totals(interim.seen.where(resolved.spec.rows))
        sizes = sizes.astype(int)
        if enrols:
            probability, answered = self.planned.predict(known)
            return probability, answered & in_design & (sizes <= design.sizes(design.participants.n)).all(1)
        probability = np.full((len(known), self.planned.elements), np.nan)
        answered, eligible = np.zeros(len(known), bool), np.flatnonzero(in_design & sizes.all(axis=1))
        distinct, which = np.unique(sizes[eligible], axis=0, return_inverse=True)
        for number, final_sizes in enumerate(distinct):
            predictor, trials = self.planned.resized(final_sizes), eligible[which == number]
            if predictor is not None:
                probability[trials], answered[trials] = predictor.predict(known.take(trials))
        return probability, answered


def exact_route(plan: ScenarioPlan, analysis: AnalysisPlan, decision: Rule) -> ExactRoute | None:
    """Return the exact route to a decision's prediction, if the design has one."""
    twin = _fixed_twin(plan, analysis)
    if twin is None:
        return None
    predictor = exact_predictor(*twin, decision)
    return ExactRoute(predictor, twin[1].resolved.spec.rows) if predictor else None


def _fixed_twin(plan: ScenarioPlan, analysis: AnalysisPlan) -> tuple[ScenarioPlan, AnalysisPlan] | None:
    """Return the design with no looks and nothing pending that ends as this one does, if there is one."""
    study, resolved, scope, clock = plan.study, analysis.resolved, plan.resolved.scope, plan.resolved.clock
    if not analysis.traits.closed_form or resolved.program is None:
        return None
    if (
        study.model_fields_set - STUDY_KEYS - COURSE_KEYS
        or resolved.spec.model_fields_set - ANALYSIS_KEYS - COURSE_KEYS
    ):
        return None
    ends = resolved.stages[-1].ends
    if any(end.counting != PARTICIPANTS for end in ends) or any(x.rows for x in resolved.program.likelihoods):
        return None
    n = min([plan.resolved.n, *(int(count_of(end.at, PARTICIPANTS, scope, "the end")) for end in ends)])
    if clock:
        if not clock.censored.isdisjoint(resolved.program.inputs):
            return None
        never_pending = {pending_name(name): np.zeros((1, 1, 1)) for name in clock.shapes}
        scope = replace(scope, constants=scope.constants | never_pending)
    fixed = replace(
        plan, study=_without_course(study), resolved=replace(plan.resolved, n=n, scope=scope, clock=None)
    )
    outcomes = names(*(likelihood.observed for likelihood in resolved.program.likelihoods))
    may_be_blank = outcomes | {pending_name(name) for name in outcomes}
    by_design = [
        condition
        for condition in conjuncts(resolved.spec.rows)
        if not names(condition) <= may_be_blank or values_read(condition, outcomes) & outcomes
    ]
    rows = joined("and", by_design) if by_design else None
    spec = _without_course(resolved.spec).model_copy(update={"rows": rows})
    return fixed, replace(analysis, resolved=replace(resolved, spec=spec, fitted_rows=None))


def _without_course[S: Section](section: S) -> S:
    kept = {key: getattr(section, key) for key in section.model_fields_set - COURSE_KEYS}
    return cast(S, type(section).model_construct(**kept))
