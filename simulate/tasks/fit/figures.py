"""A real trial's fit as the rows of `fit.csv`, and as its entry in `fit.json`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ....results.columns import Columns, from_flag
from ....results.fits import PERCENTS, Fits
from ....study.language.expression import Call
from ....study.rules import SUMMARIES, Rule, terms_in
from ...methods.weighted import with_candidate
from ...plan import AnalysisPlan, ScenarioPlan
from ...trial.course import UNKNOWN
from ...trial.trace import TracedStage, condition_of, stage_title, state_numbers, term_labels
from .analysis import RealFit
from .carried import as_plain
from .planning import RealTrial
from .progress import next_allocation


class Figure(NamedTuple):
    """One row of `fit.csv`."""

    quantity: str
    measure: str
    value: float


def figures(plan: ScenarioPlan, fit: RealFit) -> list[Figure]:
    """Return the estimates, what the rules read and gave, the next state, and how the fit went."""
    resolved, trace, last = fit.analysis.resolved, fit.trace, fit.trace.stages[-1]
    assert trace.fits is not None
    looks = [] if resolved.spec.follows else [stage for stage in trace.stages if not stage.stage.is_final]
    decisions = trace.decisions if _comes_to_decisions(plan, last) else {}
    at_the_end = [*(resolved.decisions.values() if decisions else ()), *resolved.outputs.values()]

    rows = list(_estimates(fit.analysis, trace.fits))
    outcomes: dict[str, float] = {}
    for look in looks:
        rows += [Figure(label, "before updates", value) for label, value in look.earlier_terms.items()]
        rows += _terms([*look.stage.updates, *look.stage.stops], look.fits)
        outcomes |= look.stops
    if last.ends_trial:
        rows += _terms(at_the_end, trace.fits)
    outcomes |= decisions | trace.outputs
    rows += [Figure(name, "value", value) for name, value in outcomes.items()]
    for look in looks:
        rows += _state(plan, look, goes_on=not last.ends_trial and not look.stop)

    analysed = (
        with_candidate(plan, fit.analysis, last.seen).where(resolved.spec.rows).where(resolved.fitted_rows)
    )
    used = int(analysed.mask.sum())
    facts = {} if last.time is None else {"duration": last.time, "sample_size": last.enrolled, **last.known}
    facts |= _diagnostics(trace.fits) | {"rows_analysed": used, "rows_excluded": last.enrolled - used}
    rows += [Figure(name, "value", value) for name, value in (facts | fit.details.figures).items()]
    once_each = {(row.quantity, row.measure): row._replace(value=float(row.value)) for row in rows}
    return list(once_each.values())


def record_of(trial: RealTrial, fit: RealFit) -> dict[str, Any]:
    """Return the stage, the verdict and the state of one analysis, as the next look reads them."""
    analysis, fits, first, last = fit.analysis, fit.trace.fits, fit.trace.stages[0], fit.trace.stages[-1]
    assert fits is not None
    has_course = bool(analysis.resolved.looks) or last.time is not None
    record = {
        "engine": analysis.engine if fits.engine is None else fits.engine[0],
        "has_posterior": analysis.resolved.spec.has_posterior,
        "reason": str(fits.problems[0] or ""),
        "at": first.stage.label,
        "stage": stage_title(first.stage),
        "is_final": first.stage.is_final,
        "has_ended": last.ends_trial,
        "has_decided": _comes_to_decisions(trial.plan, last),
        "stop": first.stop and first.stop.name,
        "then": first.stop and first.stop.then,
        "verdict": "; ".join(stage.verdict for stage in fit.trace.stages) if has_course else "",
        "rules": {stop.name: condition_of(stop) for stop in first.stage.stops},
        "state": as_plain(first.state_before, trial.plan),
        "next_state": None if last.ending == UNKNOWN else as_plain(last.state_after, trial.plan),
    }
    if analysis.resolved.spec.follows:
        record |= {"rules": {}, "verdict": f"it follows `{analysis.resolved.spec.follows}`"}
    return record


def percentiles(fit: RealFit) -> dict[str, dict[str, float]]:
    """Return each estimand's posterior percentiles, where it has a posterior and they are all finite."""
    fits, by_label = fit.trace.fits, {}
    assert fits is not None
    for name, shape in fit.analysis.resolved.estimands.items():
        estimates = fits.estimates.get(name)
        if estimates is None or estimates.percentiles is None or fits.failed[0]:
            continue
        elements = estimates.percentiles[0]
        for label, values in zip(shape.labels(name), elements, strict=True):
            if np.isfinite(values).all():
                by_label[label] = dict(zip(map(str, PERCENTS), values.tolist(), strict=True))
    return by_label


def _comes_to_decisions(plan: ScenarioPlan, last: TracedStage) -> bool:
    """Whether the decisions are shown: not for a trial that goes on, or is abandoned short of its size."""
    if last.stage.is_final or (last.stop and last.stop.concludes):
        return True
    return last.ends_trial and last.time is None and last.stage.label >= plan.resolved.n


def _estimates(analysis: AnalysisPlan, fits: Fits) -> Iterator[Figure]:
    for name, shape in analysis.resolved.estimands.items():
        estimates = fits.estimates.get(name)
        for element, label in enumerate(shape.labels(name)):
            for summary in SUMMARIES:
                yield Figure(label, summary, estimates.summary(summary)[0, element] if estimates else np.nan)
            if estimates and estimates.error is not None and estimates.error[0, element] > 0:
                yield Figure(label, "mcse", estimates.error[0, element])
            if estimates and estimates.unreliable is not None and estimates.unreliable[0, element] == 1:
                yield Figure(label, "unreliable", 1.0)


def _terms(rules: list[Rule], fits: Fits) -> Iterator[Figure]:
    """The probabilities and data summaries that the rules read. A stop needs none of its own decision's."""
    for term in terms_in(rules):
        if not isinstance(term.node, Call) or term.function in SUMMARIES:
            continue
        values = fits.terms.get(term)
        measure = "probability" if term.function in ("P", "predictive") else "value"
        for element, label in enumerate(term_labels(term)):
            if values is not None:
                yield Figure(label, measure, values.value[0, element])
                if values.error is not None and values.error[0, element] > 0:
                    yield Figure(label, "mcse", values.error[0, element])
            elif fits.failed[0]:
                yield Figure(label, measure, np.nan)


def _state(plan: ScenarioPlan, look: TracedStage, goes_on: bool) -> Iterator[Figure]:
    """The state before and after a look and, if the trial `goes_on`, the next participant's chance of each
    arm.
    """
    after = state_numbers(plan, look.state_after)
    for label, value in state_numbers(plan, look.state_before).items():
        yield Figure(label, "state", value)
        yield Figure(label, "next state", np.nan if look.ending == UNKNOWN else after[label])
    for name, chances in next_allocation(plan, look.state_after).items() if goes_on else ():
        for arm, chance in enumerate(chances):
            yield Figure(f"{name} == {arm}", "next allocation", chance)


def _diagnostics(fits: Fits) -> dict[str, float]:
    """How the fit went: the diagnostics of the sampler or of the weights, and the flags."""

    def first(columns: Columns) -> dict[str, float]:
        return {name: (from_flag(x) if x.dtype == np.int8 else x)[0] for name, x in columns.items()}

    effort = {"attempts": fits.attempts, **fits.diagnostics, "borderline": fits.borderline}
    measured = first({name: values for name, values in effort.items() if values is not None})
    reported = first(
        {name: values for name, values in fits.reported.items() if not name.startswith("subset.")}
    )
    status = first({"failed": fits.failed, "converged": fits.converged})
    return status | {name: value for name, value in measured.items() if not np.isnan(value)} | reported
