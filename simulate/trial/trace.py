"""The whole course of a few trials: what each stage knew, what it worked out, and what it did.

A run keeps only each trial's end. This keeps every step of the same loop, for `replay`, for `fit` and for the
appendix's example trials.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...models.batch import Batch
from ...results.fits import Fits
from ...results.quantities import Quantity
from ...study.language.expression import Call, Node, Number, names, rewrite, substitute, text
from ...study.language.functions import Array
from ...study.rules import Rule, Term, terms_in
from ...study.stages import Stage
from ...study.state import as_earlier
from ...study.timing import Clock, pending_name
from ..judging import term_values
from ..methods.fitting import fit_data
from ..plan import AnalysisPlan, ScenarioPlan
from .analysed_terms import terms_of_the_analysed
from .course import CONTINUES, UNKNOWN, Course
from .decisions import decide
from .loop import Step, fit_stage, walk
from .recruitment import Recruitment
from .runs import Trials, follow

SHOWN_DIGITS = 7  # of a threshold: all that a protocol would state, and no more of a computed bound

type Numbers = dict[str, float]  # by label, such as `share[1]` or `P(effect > 0)`
type State = dict[str, Array]  # each part with shape `(1, 1, vector)`


@dataclass(frozen=True)
class TracedStage:
    """One stage of one trial.

    `seen` holds those enrolled, as they were known then, and the state as the updates left it. `known` counts
    their outcomes and events. `terms` are as the stopping rules and decisions read them, and `earlier_terms`
    holds the updates' terms as they began, if the change of state could have moved them.
    """

    stage: Stage
    time: float | None
    seen: Batch
    known: Numbers
    state_before: State
    state_after: State
    fits: Fits
    terms: Numbers
    earlier_terms: Numbers
    ending: int

    @property
    def enrolled(self) -> int:
        return self.seen.n

    @property
    def stop(self) -> Rule | None:
        """The stopping rule that held here, if one did."""
        if self.stage.is_final or self.ending in (CONTINUES, UNKNOWN):
            return None
        return self.stage.stops[self.ending - self.stage.first_stop]

    @property
    def ends_trial(self) -> bool:
        return self.ending != CONTINUES and not (self.stop and self.stop.then == "follow_up")

    @property
    def stops(self) -> Numbers:
        """1 for the stopping rule that held, and 0 for the others. All are NaN if that is unknown."""
        if self.ending == UNKNOWN:
            return {rule.name: np.nan for rule in self.stage.stops}
        return {rule.name: float(rule is self.stop) for rule in self.stage.stops}

    @property
    def verdict(self) -> str:
        """Why the trial went on or stopped, in words."""
        if self.ending == UNKNOWN:
            return f"no verdict: {self.fits.problems[0] or 'a rule reads a value that does not exist'}"
        if self.stage.is_final:
            return "the trial ends"
        if self.stop is None:
            return "no rule holds: the trial goes on" if self.stage.stops else "the trial goes on"
        effects = {
            "conclude": "the trial is concluded",
            "abandon": "the trial is abandoned",
            "follow_up": "enrolment closes, and follow-up goes on",
        }
        return f"`{self.stop.name}` holds: {effects[str(self.stop.then)]}"


@dataclass(frozen=True)
class Trace:
    """One trial under one analysis.

    The `stages` of an analysis that `follows:` another are that one's. `fits` is the analysis's own last fit,
    and `terms` what its decisions and outputs read there. Until the trial has ended those three are empty,
    and a follower has no fit.
    """

    stages: list[TracedStage]
    fits: Fits | None
    terms: Numbers
    decisions: Numbers
    outputs: Numbers


def trace_stages(
    plan: ScenarioPlan,
    analysis: AnalysisPlan,
    trial: Batch,
    recruitment: Recruitment,
    stages: Sequence[Stage] | None = None,
) -> list[TracedStage]:
    """Take one trial through some stages of an analysis that has its own course; by default through all."""
    state, traced = _state_of(plan, trial), []
    for step in walk(plan, analysis, trial, stages, recruitment=recruitment):
        traced.append(_traced(plan, analysis, step, state))
        state = traced[-1].state_after
    return traced


def concluded(
    plan: ScenarioPlan,
    analysis: AnalysisPlan,
    stages: list[TracedStage],
    recruitment: Recruitment,
    earlier_ending: int = CONTINUES,
) -> Trace:
    """Add the decisions and outputs, if the trial has ended.

    `earlier_ending` is the stop that closed enrolment before the first of these stages, if one did.
    """
    resolved, last = analysis.resolved, stages[-1]
    if not last.ends_trial:
        return Trace(stages, None if resolved.spec.follows else last.fits, {}, {}, {})
    endings = [earlier_ending, *(stage.ending for stage in stages)]
    ending = next(ending for ending in endings if ending != CONTINUES)
    course = Course(last.fits.take(np.arange(1)), np.array([ending]), np.array([float(last.enrolled)]))
    if resolved.spec.follows:
        course = follow(plan, analysis, Trials(course, recruitment)).course
    rules = [*resolved.decisions.values(), *resolved.outputs.values()]
    course.fits.terms |= terms_of_the_analysed(plan, analysis, terms_in(rules), last.seen)
    outcomes = decide(resolved, course, plan.constants)
    decisions = {
        str(quantity): float(outcomes.rates[quantity].as_numbers()[0])
        for rule in resolved.decisions.values()
        for quantity in (Quantity(rule.name, element) for element in rule.axes.elements)
    }
    outputs = {str(quantity): float(values[0]) for quantity, values in outcomes.outputs.items()}
    return Trace(stages, course.fits, _term_numbers(rules, course.fits), decisions, outputs)


def state_numbers(plan: ScenarioPlan, state: Mapping[str, Array]) -> Numbers:
    """Return each element of a trial's state under its label."""
    return {
        label: float(element)
        for name, value in state.items()
        for label, element in zip(plan.resolved.scope.names[name].labels(name), value.ravel(), strict=True)
    }


def stage_title(stage: Stage) -> str:
    """Return a stage in words, such as `the look at 120 events`."""
    if stage.is_final:
        return "the end"
    if stage.unit == "time":
        return f"the look at time {stage.label}"
    return f"the look at {stage.label:,} {stage.unit}"


def term_labels(term: Term) -> list[str]:
    """Return the label of each element of a term, as the study writes it."""
    written = term.node.written if isinstance(term.node, Call) else ""
    return term.axes.labels(written or text(term.node))


def condition_of(rule: Rule) -> str:
    """Return a rule's condition, with the thresholds and bounds of its stage as numbers."""

    def as_shown(node: Node) -> Node | None:
        match node:
            case Call("index", (Call("list", elements), Number(position))) if 0 <= position < len(elements):
                return rewrite(elements[int(position)], as_shown)
            case Number(value):
                return Number(float(f"{value:.{SHOWN_DIGITS}g}"))
        return None

    terms = {key: term.node for key, term in rule.terms.items()}
    return text(substitute(rewrite(rule.logic, as_shown), terms))


def known_counts(clock: Clock | None, seen: Batch) -> Numbers:
    """Count the values of each delayed column that are known, lost and pending, and likewise each event."""
    if clock is None:
        return {}
    counts: Numbers = {}
    for column in (column for column in clock.delays if column in seen.values):
        is_pending = seen.values[pending_name(column)][0] != 0
        is_blank = (seen.values[column] != seen.values[column])[0]
        kinds = {"known": ~is_blank, "lost": is_blank & ~is_pending, "pending": is_pending}
        for element, label in enumerate(clock.shapes[column].labels(column)):
            counts |= {f"{label} {kind}": int(marked[:, element].sum()) for kind, marked in kinds.items()}
    for time, indicator in clock.events.items():
        if time in seen.values and indicator in seen.values:
            is_at_risk, has_event = seen.values[pending_name(time)] != 0, seen.values[indicator] == 1
            kinds = {"events": has_event, "censored": ~has_event & ~is_at_risk, "at risk": is_at_risk}
            counts |= {f"{indicator} {kind}": int(marked.sum()) for kind, marked in kinds.items()}
    return counts


def _traced(plan: ScenarioPlan, analysis: AnalysisPlan, step: Step, before: State) -> TracedStage:
    """Record a step, with copies of what later steps will change."""
    stage, view, fits = step.stage, step.view, step.fits
    after = _state_of(plan, view.seen)
    earlier = as_earlier(before)
    seen = replace(view.seen, values={**view.seen.values, **earlier, **after}).head(int(view.enrolled[0]))
    if not analysis.resolved.estimands.keys() <= fits.estimates.keys():
        # A run skips the estimates of a closed form at a look that cannot be the last.
        fits.estimates = fit_data(plan, analysis, Stage(stage.at), seen).estimates | fits.estimates
    terms = _term_numbers([*stage.updates, *stage.stops], fits)

    earlier_terms: Numbers = {}
    changed = {name for name in before if (before[name] != after[name]).any()}
    worked_out = [term.node for term in terms_in(stage.updates) if not term.is_parameter]
    if changed & names(*map(analysis.resolved.expression, worked_out)):
        as_it_began = fit_stage(plan, analysis, stage, replace(seen, values={**seen.values, **before}))
        earlier_terms = _term_numbers(stage.updates, as_it_began)
    return TracedStage(
        stage=stage,
        time=None if view.time is None else float(view.time[0]),
        seen=seen,
        known=known_counts(plan.resolved.clock, seen),
        state_before=before,
        state_after=after,
        fits=fits,
        terms=terms,
        earlier_terms=earlier_terms,
        ending=int(step.endings[0]),
    )


def _state_of(plan: ScenarioPlan, trial: Batch) -> State:
    return {name: trial.values[name].astype(float) for name in plan.study.state}


def _term_numbers(rules: Iterable[Rule], fits: Fits) -> Numbers:
    """The probabilities, estimates and summaries of the data that some rules read, as they are written."""
    numbers: Numbers = {}
    for rule in rules:
        values = term_values(rule, fits)
        for key, term in rule.terms.items():
            if isinstance(term.node, Call):
                elements = values[key][0, 0].tolist()
                numbers |= dict(zip(term_labels(term), elements, strict=True))
    return numbers
