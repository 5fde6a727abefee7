"""How long a replicate of each analysis takes, from which `check` estimates the time of a run."""

import time
from collections import defaultdict
from collections.abc import Sequence

from ..data.generate import as_observed, blocks
from ..plan import ScenarioPlan
from ..preflight.prepare import MOST_CHECKED
from ..running.execute import smallest_job, work
from ..running.pool import Job, Pool
from ..trial.runs import follow, run_trials

TIMED_SECONDS = 0.25  # long beside the noise of a clock, and short beside the other checks


def seconds_per_replicate(plans: Sequence[ScenarioPlan], pool: Pool) -> dict[tuple[str, str], float]:
    """The seconds on one core, by scenario and analysis.

    Each analysis is timed under each of its engines at a few values of `n`, the largest among them. A
    scenario takes the time of the nearest.
    """
    by_size: dict[tuple[str, str], dict[int, ScenarioPlan]] = defaultdict(dict)
    for plan in sorted(plans, key=lambda plan: plan.resolved.n):
        for name, analysis in plan.analyses.items():
            by_size[name, analysis.engine][plan.resolved.n] = plan
    jobs = []
    for (name, engine), sized_plans in by_size.items():
        stride = 1 + len(sized_plans) // MOST_CHECKED
        jobs += [Job(_time, plan, (name,), (name, engine)) for plan in list(sized_plans.values())[::-stride]]
    timed: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    for job, seconds in pool.run(jobs):
        timed[job.subject][job.plan.resolved.n] = seconds
    return {
        (plan.label, name): _at_nearest_size(timed[name, analysis.engine], plan.resolved.n)
        for plan in plans
        for name, analysis in plan.analyses.items()
    }


def _at_nearest_size(seconds: dict[int, float], n: int) -> float:
    return seconds[min(seconds, key=lambda size: abs(size - n))]


def _time(plan: ScenarioPlan, name: str) -> float:
    """Quick fits are timed on one batch. Slow ones are timed in doubling numbers, for `TIMED_SECONDS`."""
    count = smallest_job(plan, [name])
    is_batched = count > 1
    work(plan, [name], 0, 1)  # what is imported or compiled once does not count
    began = time.perf_counter()
    while True:
        seconds = _own_seconds(plan, name, count, 2 * count)
        if is_batched or time.perf_counter() - began > TIMED_SECONDS:
            return seconds / count
        count *= 2


def _own_seconds(plan: ScenarioPlan, name: str, start: int, stop: int) -> float:
    """The time of some replicates. A follower shares its leader's course, and adds only its own last fit."""
    analysis = plan.analyses[name]
    if not analysis.resolved.spec.follows:
        return work(plan, [name], start, stop).seconds
    seconds = 0.0
    for trials in blocks(plan, start, stop):
        course = run_trials(plan, plan.analyses[analysis.resolved.spec.follows], as_observed(plan, trials))
        began = time.perf_counter()
        follow(plan, analysis, course)
        seconds += time.perf_counter() - began
    return seconds
