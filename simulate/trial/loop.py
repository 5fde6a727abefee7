"""The one loop that takes a batch of trials through their stages.

`run`, `fit`, `replay`, `solve` and the audit all go through it, whatever the kind of analysis.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...models.batch import Batch
from ...results.columns import as_flag
from ...results.fits import Fits
from ...study.language.functions import Array
from ...study.stages import Stage
from ..judging import borderline
from ..methods.fitting import fit_data
from ..plan import AnalysisPlan, Request, ScenarioPlan
from ..rule_dependencies import without_estimands
from .course import CONTINUES, advance, follows_up
from .predictive import add_predictions
from .recruitment import ByCounting, FirstRows, Recruitment, View
from .updating import apply_updates, hand_over_state


@dataclass(frozen=True)
class Step:
    """One stage of some of a batch's trials. What the `view` saw holds the state as the stage left it."""

    stage: Stage
    view: View
    fits: Fits
    endings: Array


def recruitment_for(plan: ScenarioPlan, analysis: AnalysisPlan, trials: Batch) -> Recruitment:
    """The way in which an analysis comes to know the participants of these simulated trials."""
    resolved = analysis.resolved
    return FirstRows(trials) if resolved.is_plain else ByCounting(plan, resolved.stages[-1], trials)


def walk(
    plan: ScenarioPlan,
    analysis: AnalysisPlan,
    trials: Batch,
    stages: Sequence[Stage] | None = None,
    entering: Array | None = None,
    obey_stops: bool = True,
    recruitment: Recruitment | None = None,
) -> Iterator[Step]:
    """Each stage in turn, for the trials that reach it. By default the stages are the analysis's own.

    `entering` gives the position among them at which each trial comes in, if it is known to have passed the
    earlier ones. Unless stops are obeyed, no trial ends before its last stage.
    """
    stages = analysis.resolved.stages if stages is None else stages
    recruitment = recruitment or recruitment_for(plan, analysis, trials)
    next_stage = np.zeros(len(trials), int) if entering is None else entering.copy()
    for position, stage in enumerate(stages):
        waiting = np.flatnonzero(next_stage <= position)
        view = recruitment.up_to(stage, waiting) if len(waiting) else None
        if view is None:
            continue
        fits = fit_stage(plan, analysis, stage, view.seen)
        if stage.updates:
            view = replace(view, seen=apply_updates(plan, analysis, stage, view.seen, fits, fit_stage))
        endings = advance(stage, fits, plan.constants)
        if stage.updates:
            endings = hand_over_state(stage, view, fits, endings, recruitment)
        if obey_stops:
            in_follow_up = view.positions[follows_up(stage, endings)]
            next_stage[view.positions[endings != CONTINUES]] = len(stages)
            next_stage[in_follow_up] = len(stages) - 1
            recruitment.close(in_follow_up)
        yield Step(stage, view, fits, endings)


def fit_stage(plan: ScenarioPlan, analysis: AnalysisPlan, stage: Stage, seen: Batch) -> Fits:
    """Fit what a stage sees, and supply every term that its rules read."""
    if analysis.traits.complete:
        fits = analysis.method.fit(seen, Request(plan, analysis, stage))
    else:
        if analysis.traits.closed_form and not stage.can_end:  # intervals cost more than the fit itself
            analysis = replace(without_estimands(analysis, stage.rules), escalates=analysis.escalates)
        fits = fit_data(plan, analysis, stage, seen)
        add_predictions(plan, analysis, stage, seen, fits)
    if fits.took_draws:
        doubtful = as_flag(borderline(stage, fits, plan.unstopped(analysis)))
        fits.borderline = np.where(fits.failed, np.int8(-1), doubtful)
    return fits
