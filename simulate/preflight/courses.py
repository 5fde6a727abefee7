"""The data that an analysis is really given, for the checks that come before a run.

A design with a clock, a state or an end of its own never sees its trials as they are generated. Values are
pending, follow-up is cut short, and later participants depend on earlier looks.
"""

from dataclasses import replace

import numpy as np

from ...models.batch import Batch
from ...study.schema import Sampler
from ..plan import AnalysisPlan, ScenarioPlan
from ..trial.loop import recruitment_for
from ..trial.runs import Trials, run_trials

SHORT_CHAINS = Sampler(chains=2, draws=100, tune=200, target_accept=0.8)


def at_the_first_stage(plan: ScenarioPlan, analysis: AnalysisPlan, trials: Batch) -> Batch:
    """Return what is seen at the first look, of the trials that have it, or at the end if none does.

    Nothing has been stopped or updated by then, so this takes no fit.
    """
    stages, everyone = analysis.resolved.stages, np.arange(len(trials))
    recruitment = recruitment_for(plan, analysis, trials)
    view = recruitment.up_to(stages[0], everyone) or recruitment.up_to(stages[-1], everyone)
    assert view  # every trial has an end
    return view.seen


def at_the_end(plan: ScenarioPlan, analysis: AnalysisPlan, trials: Batch) -> Batch:
    """Return what is seen where each trial ends, after the stops and updates of all its looks."""
    if not analysis.resolved.looks:
        return at_the_first_stage(plan, analysis, trials)
    return quick_course(plan, analysis, trials).recruitment.last_seen()


def quick_course(plan: ScenarioPlan, analysis: AnalysisPlan, trials: Batch) -> Trials:
    """Take trials through the course of an analysis, or of the one that it follows, with no fit repeated."""
    leader = leader_of(plan, analysis)
    if leader.engine == "nuts":
        leader = with_short_chains(leader)
    return run_trials(plan, replace(leader, escalates=False), trials)


def leader_of(plan: ScenarioPlan, analysis: AnalysisPlan) -> AnalysisPlan:
    """Return the analysis whose fits decide this one's course."""
    follows = analysis.resolved.spec.follows
    return plan.analyses[follows] if follows else analysis


def with_short_chains(analysis: AnalysisPlan) -> AnalysisPlan:
    """The analysis with no retries and short chains: enough to see whether it runs and where it lands."""
    return with_settings(analysis, sampler=SHORT_CHAINS) if analysis.traits.compiled else analysis


def with_settings(analysis: AnalysisPlan, **settings: object) -> AnalysisPlan:
    """The analysis as if the study gave it these settings."""
    spec = analysis.resolved.spec.model_copy(update=settings)
    return replace(analysis, resolved=replace(analysis.resolved, spec=spec))
