"""The manifest's account of what happens between the stages of a trial, which the stored rows do not hold.

The first replicates of a few scenarios are taken through their stages again. They are the run's own trials,
since a replicate's random numbers depend only on the seed and on its number.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...results.records import Schedule, Tables
from ..data.event_order import log_rank_truths
from ..data.generate import as_observed, blocks
from ..plan import AnalysisPlan, ScenarioPlan
from ..trial.adaptation import AdaptationRecorder
from ..trial.example_paths import EXAMPLES, PathRecorder
from ..trial.loop import recruitment_for, walk
from .execute import smallest_job
from .pool import Job, Pool

MOST_SCENARIOS = 4  # the rows of panels that fit on a page
AVERAGED_TRIALS = 200  # a share then has a Monte Carlo error of at most 0.035
SLOW_SHARE = 20  # where fits may be slow, at most one replicate in this many is taken again


def course_tables(plans: Sequence[ScenarioPlan], counts: Mapping[str, int], pool: Pool) -> Tables:
    """Return every schedule and log-rank truth, and the example paths and adaptation of a few scenarios."""
    last = len(plans) - 1
    positions = sorted({round(step * last / (MOST_SCENARIOS - 1)) for step in range(MOST_SCENARIOS)})
    jobs = [
        Job(_traced, plan, (name, trials), (plan.label, name))
        for plan in (plans[position] for position in positions)
        for name, analysis in plan.analyses.items()
        if (trials := _trials_to_trace(plan, analysis, counts[plan.label]))
    ]
    traced = {job.subject: tables for job, tables in pool.run(jobs)}
    schedules = [
        _schedule(analysis).placed(plan.label, name)
        for plan in plans
        for name, analysis in plan.analyses.items()
        if analysis.resolved.looks
    ]
    in_order = [traced[job.subject].placed(*job.subject) for job in jobs]
    truths = [truth.placed(plan.label) for plan in plans for truth in log_rank_truths(plan)]
    return Tables.joined([Tables(schedules=schedules, log_rank_truths=truths), *in_order])


def _schedule(analysis: AnalysisPlan) -> Schedule:
    *looks, end = (stage.label for stage in analysis.resolved.stages)
    return Schedule(looks=tuple(looks), end=end)


def _trials_to_trace(plan: ScenarioPlan, analysis: AnalysisPlan, replicates: int) -> int:
    """Return how many replicates to take again, which is none where the course is fixed or another's."""
    resolved = analysis.resolved
    if not resolved.looks or resolved.spec.follows or resolved.spec.variant_of:
        return 0
    wanted = AVERAGED_TRIALS if any(look.updates for look in resolved.looks) else EXAMPLES
    may_be_slow = smallest_job(plan, [analysis.name]) == 1
    return min(wanted, replicates // SLOW_SHARE if may_be_slow else replicates)


def _traced(plan: ScenarioPlan, name: str, trials: int) -> Tables:
    """Take the first replicates through an analysis's stages, and record what each stage saw and left."""
    analysis = plan.analyses[name]
    stages = analysis.resolved.stages
    positions = {stage.key: position for position, stage in enumerate(stages)}
    paths, adaptation = PathRecorder(plan, stages), AdaptationRecorder(plan, analysis)
    for batch in blocks(plan, 0, trials):
        observed = replace(as_observed(plan, batch), shared={})
        recruitment = recruitment_for(plan, analysis, observed)
        adaptation.begin(observed)
        for step in walk(plan, analysis, observed, recruitment=recruitment):
            paths.note(positions[step.stage.key], step)
            adaptation.note(positions[step.stage.key], step)
        adaptation.finish(recruitment.last_seen())
    return Tables(paths=paths.paths(), path_limits=paths.limits(), adaptation=list(adaptation.means()))
