"""Simulating and analysing whatever replicates a store lacks."""

import gc
import itertools
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow as pa

from ...results.columns import as_table, from_table
from ..data.generate import block_size, blocks
from ..data.joining import blocks_together, joined
from ..isolation.child import take_files_read
from ..plan import AnalysisPlan, ScenarioPlan
from ..trial.predictive import simulates_futures
from ..trial.rows import analyse
from .data_files import record_data_files
from .pool import Job, Pool
from .store import Store

JOB_SECONDS = 2.0  # long beside the cost of sending a job, and little to lose in a crash
SHORTEST_JOB_SECONDS = 0.1
JOB_ROWS = 100_000  # this bounds the memory of one job's result


@dataclass(frozen=True)
class Gap:
    """The replicates of a scenario, from `start` up to but not including `stop`, that these analyses lack."""

    plan: ScenarioPlan
    analyses: tuple[str, ...]
    start: int
    stop: int

    @property
    def replicates(self) -> int:
        return self.stop - self.start

    @property
    def rows(self) -> int:
        return self.replicates * len(self.analyses)


class Simulated(NamedTuple):
    """The rows of each analysis, and the seconds that they took."""

    rows: dict[str, pa.Table]
    seconds: float


def execute(
    plans: Sequence[ScenarioPlan],
    counts: Mapping[str, int],
    store: Store,
    pool: Pool,
    advance: Callable[[int, int], None],
) -> None:
    """Bring each scenario to its count of replicates. `advance` hears of the fits done and of all to do."""
    gaps = [gap for plan in plans for gap in _gaps(plan, counts[plan.label], store)]
    lacking = Counter[tuple[str, str]]()
    for gap in gaps:
        lacking.update({(gap.plan.label, name): gap.replicates for name in gap.analyses})
    done, total = 0, lacking.total()
    advance(done, total)
    sizer = _JobSizer(total, pool)
    for job, (simulated, files_read) in pool.run(_jobs(gaps, sizer, store), store.flush_if_due):
        plan, gap = job.plan, job.subject
        record_data_files(store.folder, plan.study, files_read)
        for name, rows in simulated.rows.items():
            key = plan.key(plan.analyses[name])
            store.add(key, gap.start, rows)
            lacking[plan.label, name] -= gap.replicates
            if not lacking[plan.label, name]:  # now, while the workers have work, and not with many others
                store.write(key)
        sizer.record(gap, simulated.seconds)
        done += gap.rows
        advance(done, total)


def work(
    plan: ScenarioPlan,
    names: Sequence[str],
    start: int,
    stop: int,
    earlier: Mapping[str, pa.Table] | None = None,
) -> Simulated:
    """Simulate a range of replicates and analyse them. `earlier` holds rows that other rules judged."""
    began = time.perf_counter()
    stored = {name: from_table(rows) for name, rows in (earlier or {}).items()}
    tables: dict[str, list[pa.Table]] = {name: [] for name in names}
    together = blocks_together(plan, block_size(plan))
    for batch in map(joined, itertools.batched(blocks(plan, start, stop), together)):
        for name, columns in analyse(plan, names, batch, stored).items():
            tables[name].append(as_table(plan.label, name, batch.replicates, columns))
        gc.collect(1)  # Python counts objects, not bytes: a few cycles could hold many batches
    rows = {
        name: pa.concat_tables(parts, promote_options="default").combine_chunks()
        for name, parts in tables.items()
    }
    return Simulated(rows, time.perf_counter() - began)


def _work_and_files_read(plan: ScenarioPlan, *arguments: Any) -> tuple[Simulated, dict[str, str]]:
    """The result of `work`, and the checksums of the data files that a user's code read for it."""
    return work(plan, *arguments), take_files_read()


def smallest_job(plan: ScenarioPlan, names: Sequence[str]) -> int:
    """The fewest replicates in a job: a whole batch where that is sure to be quick, or else one."""
    analyses = _with_leaders(plan, names)
    may_be_slow = plan.supplied.generator or any(
        analysis.traits.code or analysis.traits.compiled or simulates_futures(plan, analysis)
        for analysis in analyses
    )
    return 1 if may_be_slow else block_size(plan) * blocks_together(plan, block_size(plan))


def _with_leaders(plan: ScenarioPlan, names: Sequence[str]) -> list[AnalysisPlan]:
    """The analyses that are fitted to give these their rows: a follower needs its leader's course."""
    fitted = dict.fromkeys([*names, *map(plan.study.leader_of, names)])
    return [plan.analyses[name] for name in fitted]


def _gaps(plan: ScenarioPlan, count: int, store: Store) -> Iterator[Gap]:
    """Cut the missing replicates wherever the set of analyses that lack them changes."""
    missing = {name: store.missing(plan.key(analysis), count) for name, analysis in plan.analyses.items()}
    edges = sorted({edge for ranges in missing.values() for ends in ranges for edge in ends})
    for start, stop in itertools.pairwise(edges):
        lacking = tuple(
            name for name, ranges in missing.items() if any(first <= start < end for first, end in ranges)
        )
        if lacking:
            yield Gap(plan, lacking, start, stop)


def _jobs(
    gaps: Sequence[Gap], sizer: "_JobSizer", store: Store
) -> Iterator[Job[Gap, tuple[Simulated, dict[str, str]]]]:
    """Cut each job only when it is asked for, so that its size follows the latest timings."""
    for remaining in gaps:
        plan = remaining.plan
        while remaining.replicates:
            part = sizer.cut(remaining)
            earlier = {}
            for name in part.analyses:
                rows = store.earlier_fits(plan.key(plan.analyses[name]), part.start, part.stop)
                if rows is not None:
                    earlier[name] = rows
            yield Job(_work_and_files_read, plan, (part.analyses, part.start, part.stop, earlier), part)
            remaining = replace(remaining, start=part.stop)


class _JobSizer:
    """Cuts jobs of a couple of seconds, and smaller ones near the end so that workers finish together."""

    def __init__(self, rows: int, pool: Pool) -> None:
        self._rows_left, self._pool = rows, pool
        self._replicates_per_second: dict[Hashable, float] = {}

    def record(self, gap: Gap, seconds: float) -> None:
        self._replicates_per_second[_workload(gap)] = gap.replicates / seconds

    def cut(self, gap: Gap) -> Gap:
        """The first part of a gap. If it is as long as a batch, it ends where a batch does."""
        batch_size, size = block_size(gap.plan), self._wanted_replicates(gap)
        stop = gap.start + max(size, smallest_job(gap.plan, gap.analyses))
        if size >= batch_size:
            stop -= stop % batch_size
        part = replace(gap, stop=min(stop, gap.stop))
        self._rows_left -= part.rows
        return part

    def _wanted_replicates(self, gap: Gap) -> int:
        """At most half of a worker's share of what is left; 0 until such work has been timed."""
        pace = self._replicates_per_second.get(_workload(gap))
        if pace is None:
            return 0
        half_share = self._rows_left / len(gap.analyses) / (2 * self._pool.size())
        near_the_end = max(half_share, SHORTEST_JOB_SECONDS * pace)
        return int(min(JOB_SECONDS * pace, near_the_end, JOB_ROWS / len(gap.analyses)))


def _workload(gap: Gap) -> Hashable:
    """The same for gaps whose replicates should take the same time."""
    fitted = _with_leaders(gap.plan, gap.analyses)
    return gap.plan.resolved.n, tuple((analysis.name, analysis.engine) for analysis in fitted)
