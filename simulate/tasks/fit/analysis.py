"""Each analysis of one real data set, taken through the stage that the trial is at."""

from dataclasses import dataclass, field, replace

from ....results.problems import FitProblem
from ....study.counting import Counted
from ....study.errors import mistake
from ....study.language.expression import Number
from ....study.stages import Stage
from ...methods.sandboxed import details_of
from ...methods.weighted import with_candidate
from ...plan import AnalysisPlan, Details, ScenarioPlan
from ...trial.course import CONTINUES, UNKNOWN
from ...trial.future_data import check_predictive
from ...trial.trace import Trace, concluded, trace_stages
from ..labels import END, Label
from .blanks import refuse_blanks, refuse_unexplained_blanks
from .carried import Carried, StateLike, carried_into
from .cutoff import known_at_cutoff
from .occasion import Occasion, check_carried, closing_stop, counted, no_occasion, occasion_of
from .planning import RealTrial
from .progress import Progress


@dataclass(frozen=True)
class RealFit:
    """One analysis of a real trial. `details` holds a candidate's scores and weights."""

    analysis: AnalysisPlan
    trace: Trace
    details: Details


@dataclass
class RealFits:
    """The fits of the analyses that have a stage here, and what the user should be warned of."""

    fits: list[RealFit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def fit_real(trial: RealTrial, at: Label | None, state: StateLike | None, stopped: str | None) -> RealFits:
    """Judge each analysis that has a course of its own, and then those that take their course from it."""
    plan, result = trial.plan, RealFits(notes=list(trial.notes))
    leaders = [
        analysis
        for analysis in plan.analyses.values()
        if not analysis.resolved.spec.follows and not analysis.resolved.spec.variant_of
    ]
    if stopped is not None:
        _check_stopped(leaders, at)
    has_looks = any(analysis.resolved.looks for analysis in leaders)
    at = END if stopped is not None or (at is None and not has_looks) else at

    carried, progress, occasions = {}, {}, {}
    for analysis in leaders:
        name, has_course = analysis.name, bool(analysis.resolved.looks) or not has_looks
        carried[name] = carried_into(plan, name, state if has_course else None)
        progress[name] = _progress(trial, analysis, carried[name])
        occasions[name] = occasion_of(analysis.resolved, progress[name], carried[name], at)
    if leaders and not any(occasions.values()):
        first = next((analysis for analysis in leaders if analysis.resolved.looks), leaders[0])
        raise no_occasion(first.resolved, progress[first.name], at)

    for analysis in leaders:
        occasion = occasions[analysis.name]
        if occasion is None:
            result.notes.append(f"`{analysis.name}` is left out: it has no look here, and has not ended")
        else:
            _fit_course(trial, analysis, occasion, carried[analysis.name], stopped, result)
    result.fits.sort(key=lambda fit: list(plan.analyses).index(fit.analysis.name))
    result.notes = list(dict.fromkeys(result.notes))
    return result


def _fit_course(
    trial: RealTrial,
    leader: AnalysisPlan,
    occasion: Occasion,
    carried: Carried,
    stopped: str | None,
    result: RealFits,
) -> None:
    """Fit an analysis; its followers if it ends here; and what ignores a non-binding rule that holds here."""
    plan, resolved, look = trial.plan, leader.resolved, occasion.look
    progress = _progress(trial, leader, carried, occasion)
    earlier_ending = CONTINUES if look else closing_stop(resolved, progress, carried, stopped)
    progress.is_closed = earlier_ending != CONTINUES
    check_carried(resolved, progress, carried, look)
    result.notes += _cutoff_notes(trial, progress, occasion)
    result.notes += [f"`{leader.name}`: {note}" for note in _stage_notes(progress, occasion, carried, leader)]

    if look:
        check_predictive(plan, leader)
    _check_data(trial, leader, progress)
    stages = trace_stages(plan, leader, progress.seen, progress, _stages(leader, look, progress))
    _add(result, trial.plan, leader, concluded(plan, leader, stages, progress, earlier_ending))
    stop = stages[0].stop
    for analysis in plan.analyses.values():
        spec = analysis.resolved.spec
        if spec.follows == leader.name and stages[-1].ends_trial:
            _check_data(trial, analysis, progress)
            _add(result, trial.plan, analysis, concluded(plan, analysis, stages, progress, earlier_ending))
        elif spec.variant_of == leader.name and look and stop:
            its_look = analysis.resolved.looks[resolved.looks.index(look)]
            if its_look.stops[look.stops.index(stop)].logic == Number(0):
                result.notes.append(f"`{leader.name}`: `{stop.name}` is not binding, so the trial may go on")
                _fit_course(trial, analysis, replace(occasion, look=its_look), carried, stopped, result)


def _progress(
    trial: RealTrial, analysis: AnalysisPlan, carried: Carried, occasion: Occasion | None = None
) -> Progress:
    """The trial at its cut-off, under the state that it has come to.

    Where a plan ends only when nothing is pending, a file that is given for that end with no cut-off is
    complete: its blanks are lost, and nobody is at risk.
    """
    plan, final = trial.plan, analysis.resolved.stages[-1]
    is_the_end = occasion is not None and occasion.is_the_end
    is_complete = (
        is_the_end and trial.calendar.cutoff is None and all(end.counting.is_of_entries for end in final.ends)
    )
    known = known_at_cutoff(plan.resolved.clock, trial.calendar, trial.data, is_complete)
    progress = Progress(plan, final, known.seen, known.time, carried.then == "follow_up", is_the_end)
    progress.set_state(carried.state or plan.resolved.starting_state)
    return progress


def _stages(analysis: AnalysisPlan, look: Stage | None, progress: Progress) -> list[Stage]:
    """The look and the end, of which the loop skips the second if the trial is not over."""
    resolved = analysis.resolved
    stages = [replace(stage, subsets=()) for stage in (look, resolved.stages[-1]) if stage]
    if resolved.is_plain:  # such a stage's size is the number of participants that it sees
        stages = [replace(stage, at=progress.seen.n, time=stage.label) for stage in stages]
    return stages


def _check_data(trial: RealTrial, analysis: AnalysisPlan, progress: Progress) -> None:
    if trial.plan.resolved.clock is None and progress.seen.n < trial.plan.resolved.n:
        refuse_unexplained_blanks(trial.study, analysis, progress.seen)
    refuse_blanks(trial.plan, analysis, progress.seen)


def _add(result: RealFits, plan: ScenarioPlan, analysis: AnalysisPlan, trace: Trace) -> None:
    fits = trace.fits
    assert fits is not None
    analysed = with_candidate(plan, analysis, trace.stages[-1].seen).where(analysis.resolved.spec.rows)
    details = Details() if fits.failed[0] else details_of(analysis, analysed)
    if isinstance(details, FitProblem):
        result.notes.append(f"`{analysis.name}`: its weights could not be listed: {details}")
        details = Details()
    result.fits.append(RealFit(analysis, trace, details))
    own_fits = [fits] if analysis.resolved.spec.follows else [stage.fits for stage in trace.stages]
    for doubted in (fit for fit in own_fits if not fit.converged[0]):
        trouble = "failed" if doubted.failed[0] else "take care"
        result.notes.append(f"`{analysis.name}`: {trouble}: {doubted.problems[0]}")
    if any(fit.borderline is not None and fit.borderline[0] == 1 for fit in own_fits):
        doubt = "a rule is within Monte Carlo error of its threshold, so another seed may turn it"
        result.notes.append(f"`{analysis.name}`: take care: {doubt}")
    last = trace.stages[-1]
    if last.ending == UNKNOWN and not last.fits.failed[0] and not analysis.resolved.spec.follows:
        result.notes.append(f"`{analysis.name}`: {last.verdict}; look for blanks in what the rules read")


def _check_stopped(leaders: list[AnalysisPlan], at: Label | None) -> None:
    stops = [stop for analysis in leaders for look in analysis.resolved.looks for stop in look.stops]
    if not any(stop.then == "follow_up" for stop in stops):
        raise mistake("`--stopped` is given, but no rule says `then: follow_up`", "leave it out")
    if at not in (None, END):
        raise mistake("`--stopped` is about the trial's end", f"leave out `--at`, or say `--at {END}`")


def _cutoff_notes(trial: RealTrial, progress: Progress, occasion: Occasion) -> list[str]:
    """Say which cut-off was taken, if none was given and it tells the pending from the lost."""
    if trial.calendar.cutoff is not None or trial.enters_by_row or not occasion.look or not progress.can_wait:
        return []
    assert progress.time is not None
    taken = trial.calendar.written(progress.time)
    return [f"no `--cutoff` is given, so it is taken as {taken}, the latest time that the file shows"]


def _stage_notes(
    progress: Progress, occasion: Occasion, carried: Carried, analysis: AnalysisPlan
) -> list[str]:
    """Say where the trial departs from its plan."""
    notes, look, final = [], occasion.look, progress.final
    if carried.stop and (look or carried.then != "follow_up"):
        notes.append(f"`{carried.stop}` held at the look at {carried.look:,}, and is not obeyed")
    stage = look or final
    so_far = progress.count(stage.counting)
    has_count = look or (analysis.resolved.is_plain and analysis.resolved.looks)
    slack = 0.01 * stage.label if stage.counting.kind is Counted.CLOCK else 0  # a date cannot be exact
    if has_count and abs(so_far - stage.label) > slack:
        notes.append(
            f"{counted(stage, so_far)} get the rules planned for {stage.label:,}, whose error rates may "
            "differ "
            "a little"
        )
    elif (
        not has_count and not progress.is_over and (final.ends or analysis.resolved.looks or progress.pending)
    ):
        waiting = f", and {progress.pending:,} are still pending" if progress.pending else ""
        notes.append(f"the decisions are taken before the planned end{waiting}")
    elif not has_count:
        for end in final.ends:
            reached, planned = progress.count(end.counting), progress.target(end)
            if reached >= planned + 1:
                by_end = replace(final, counting=end.counting)
                notes.append(f"{counted(by_end, reached)} get the rules planned for {planned:,.6g}")
    return notes
