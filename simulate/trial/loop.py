"""The one loop that takes a batch of trials through their stages.

`run`, `fit`, `replay`, `solve` and the audit all go through it, whatever the kind of analysis.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...models.batch import Batch
from ...results.columns import as_flag
from ...results.fits import Fits
from ...results.problems import FitProblem
from ...study.language.functions import Array
from ...study.stages import Stage
from ..judging import borderline
from ..methods.fitting import fit_data
from ..plan import AnalysisPlan, Request, ScenarioPlan
from .course import CONTINUES, UNKNOWN, Course, advance
from .predictive import add_predictions

UNDECIDED = FitProblem("no decision", "a stopping rule reads a value that does not exist")


@dataclass(frozen=True)
class Step:
    """One stage of some of a batch's trials: their positions, what was `seen`, and what came of it."""

    stage: Stage
    positions: Array
    seen: Batch
    fits: Fits
    endings: Array


def walk(
    plan: ScenarioPlan,
    analysis: AnalysisPlan,
    trials: Batch,
    stages: Sequence[Stage] | None = None,
    entering: Array | None = None,
    obey_stops: bool = True,
) -> Iterator[Step]:
    """Each stage in turn, for the trials that are still running. By default the stages are the analysis's
    own.

    `entering` gives the position among them at which each trial comes in, if it is known to have passed the
    earlier ones. Unless stops are obeyed, every trial goes through every stage.
    """
    entering = np.zeros(len(trials), int) if entering is None else entering
    running = np.ones(len(trials), bool)
    for position, stage in enumerate(analysis.resolved.stages if stages is None else stages):
        positions = np.flatnonzero(running & (entering <= position))
        if not len(positions):
            continue
        seen = trials.head(stage.at)
        seen = seen if len(positions) == len(trials) else seen.take(positions)
        fits = fit_stage(plan, analysis, stage, seen)
        endings = advance(stage, fits, plan.constants)
        if obey_stops:
            running[positions] = endings == CONTINUES
        yield Step(stage, positions, seen, fits, endings)


def fit_stage(plan: ScenarioPlan, analysis: AnalysisPlan, stage: Stage, seen: Batch) -> Fits:
    """Fit what a stage sees, and supply every term that its rules read."""
    if analysis.traits.complete:
        fits = analysis.method.fit(seen, Request(plan, analysis, stage))
    else:
        fits = fit_data(plan, analysis, stage, seen)
        add_predictions(plan, analysis, stage, seen, fits)
    if fits.took_draws:
        doubtful = as_flag(borderline(stage, fits, plan.unstopped(analysis)))
        fits.borderline = np.where(fits.failed, np.int8(-1), doubtful)
    return fits


def run_trials(
    plan: ScenarioPlan, analysis: AnalysisPlan, trials: Batch, entering: Array | None = None
) -> Course:
    """Take each trial to its end. Its last fit tells of trouble at any of its stages."""
    endings, sample_size = np.full(len(trials), UNKNOWN), np.full(len(trials), np.nan)
    last_fits = Fits.of(len(trials))
    for step in walk(plan, analysis, trials, entering=entering):
        if not analysis.resolved.looks:
            return Course.ended_at(step.stage, step.fits, step.endings)
        _fail_undecided(step)
        _carry_trouble(step, last_fits)
        ended, continuing = step.endings != CONTINUES, step.endings == CONTINUES
        course = Course.ended_at(step.stage, step.fits, step.endings)
        last_fits.put(step.positions[ended], course.fits)
        last_fits.put(step.positions[continuing], _trouble(step.fits).take(continuing))
        endings[step.positions[ended]] = course.endings
        sample_size[step.positions[ended]] = course.sample_size
    return Course(last_fits, endings, sample_size)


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
    fits, earlier = step.fits, _trouble(last_fits).take(step.positions)
    for position in np.flatnonzero(fits.has_problem):
        if fits.problems[position].at is None:
            fits.problems[position] = replace(fits.problems[position], at=step.stage.at)
    earlier_speaks = ~fits.has_problem | (~earlier.converged & ~fits.failed)
    fits.problems = np.where(earlier_speaks, earlier.problems, fits.problems)
    fits.converged = fits.converged & earlier.converged
    if earlier.borderline is not None:
        now = earlier.borderline if fits.borderline is None else fits.borderline
        fits.borderline = np.maximum(now, earlier.borderline)
