"""Whole trials: the steps of the loop, gathered into one record of how each trial ended."""

from dataclasses import dataclass, field, replace

import numpy as np

from ...models.batch import Batch
from ...results.fits import Fits
from ...results.problems import FitProblem
from ...results.quantities import Quantity
from ...study.language.functions import Array
from ..plan import AnalysisPlan, ScenarioPlan
from .course import CONTINUES, UNKNOWN, Course, follows_up
from .loop import Step, fit_stage, recruitment_for, walk
from .recruitment import Recruitment

UNDECIDED = FitProblem("no decision", "a stopping rule reads a value that does not exist")


@dataclass(frozen=True)
class Trials:
    """The `course` of each trial of a batch, and the `recruitment` that it left.

    `milestones` holds the duration, and the size and date at each look, which are NaN where a trial had no
    such look. `fell_short` marks the trials whose `end` was never reached.
    """

    course: Course
    recruitment: Recruitment
    milestones: dict[Quantity, Array] = field(default_factory=dict)
    fell_short: Array | None = None


def run_trials(
    plan: ScenarioPlan, analysis: AnalysisPlan, trials: Batch, entering: Array | None = None
) -> Trials:
    """Take each trial to its end. Its last fit tells of trouble at any of its stages."""
    resolved, count = analysis.resolved, len(trials)
    recruitment = recruitment_for(plan, analysis, trials)
    endings, fell_short = np.full(count, CONTINUES), np.zeros(count, bool)
    last_fits, milestones = Fits.of(count), blank_milestones(plan, analysis, count)
    for step in walk(plan, analysis, trials, entering=entering, recruitment=recruitment):
        positions = step.view.positions
        if resolved.looks:
            _fail_undecided(step)
            _carry_trouble(step, last_fits)
            has_ended = (step.endings != CONTINUES) & ~follows_up(step.stage, step.endings)
            last_fits.put(positions[has_ended], step.fits.take(has_ended))
            last_fits.put(positions[~has_ended], _trouble(step.fits).take(~has_ended))
        else:
            last_fits = step.fits
        endings[positions] = np.where(endings[positions] == CONTINUES, step.endings, endings[positions])
        _note_milestones(step, milestones)
        if step.view.fell_short is not None:
            fell_short[positions] = step.view.fell_short
    for quantity in (quantity for quantity in milestones if quantity.look is None):
        milestones[quantity][endings == UNKNOWN] = np.nan
    course = Course(last_fits, endings, milestones.pop(Quantity("sample_size")))
    return Trials(course, recruitment, milestones, fell_short if can_fall_short(analysis) else None)


def follow(plan: ScenarioPlan, analysis: AnalysisPlan, leader: Trials) -> Trials:
    """Fit an analysis only where each of another's trials ended. It has no fit where that is not known."""
    course, final = leader.course, analysis.resolved.stages[-1]
    problem = FitProblem("no course", f"`{analysis.resolved.spec.follows}` failed at a look")
    fits = Fits.of(len(course.endings), dict.fromkeys(np.flatnonzero(~course.is_known).tolist(), problem))
    known = np.flatnonzero(course.is_known)
    if len(known):
        seen = leader.recruitment.last_seen().take(known)
        fits.put(known, fit_stage(plan, analysis, final, seen))
    is_doubtful = fits.converged & ~course.fits.converged & course.is_known & bool(analysis.resolved.looks)
    fits.converged &= ~is_doubtful
    fits.problems[is_doubtful] = FitProblem(
        "doubtful course", f"a fit of `{analysis.resolved.spec.follows}` did not converge"
    )
    return replace(leader, course=replace(course, fits=fits))


def can_fall_short(analysis: AnalysisPlan) -> bool:
    """Whether the analysis has an `end` that a trial may never reach."""
    return any(end.counting.subject for end in analysis.resolved.stages[-1].ends)


def blank_milestones(plan: ScenarioPlan, analysis: AnalysisPlan, count: int) -> dict[Quantity, Array]:
    """Blank columns for the size and, with a clock, the date: at the end and at each look where they can
    vary.
    """
    looks = analysis.resolved.looks
    measured = ["sample_size", "duration"] if plan.resolved.clock else ["sample_size"]
    varying = [look.label for look in looks if plan.resolved.clock or look.counting.subject]
    return {
        Quantity(name, look=look): np.full(count, np.nan) for name in measured for look in (None, *varying)
    }


def _note_milestones(step: Step, milestones: dict[Quantity, Array]) -> None:
    view = step.view
    for look in (None,) if step.stage.is_final else (None, step.stage.label):
        for name, value in (("sample_size", view.enrolled), ("duration", view.time)):
            if Quantity(name, look=look) in milestones:
                milestones[Quantity(name, look=look)][view.positions] = value


def _fail_undecided(step: Step) -> None:
    """Where a stopping rule cannot be judged, neither the trial's end nor its estimate is known."""
    undecided = (step.endings == UNKNOWN) & ~step.fits.failed
    if undecided.any():
        step.fits.fail(undecided, UNDECIDED)
        step.fits.blank_estimates(undecided)


def _trouble(fits: Fits) -> Fits:
    """The part of a look's fits that a continuing trial carries forward."""
    return Fits(fits.failed, fits.converged, fits.problems, borderline=fits.borderline)


def _carry_trouble(step: Step, last_fits: Fits) -> None:
    """Say at which stage each problem arose, and merge in the trouble at the trial's earlier stages.

    A trial has converged only if all its fits have. The problem that it reports is a failure if it has one,
    or else the first fit that did not converge, or else the latest note.
    """
    fits, earlier = step.fits, _trouble(last_fits).take(step.view.positions)
    for position in np.flatnonzero(fits.has_problem):
        if fits.problems[position].at is None:
            fits.problems[position] = replace(
                fits.problems[position], at=step.stage.label, counting=step.stage.unit
            )
    earlier_speaks = ~fits.has_problem | (~earlier.converged & ~fits.failed)
    fits.problems = np.where(earlier_speaks, earlier.problems, fits.problems)
    fits.converged = fits.converged & earlier.converged
    if earlier.borderline is not None:
        now = earlier.borderline if fits.borderline is None else fits.borderline
        fits.borderline = np.maximum(now, earlier.borderline)
