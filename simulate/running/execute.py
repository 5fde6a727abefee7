"""Simulating and analysing whatever replicates a store lacks."""

import gc
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

import pyarrow as pa

from ...results.columns import as_table, from_table
from ..data.generate import block_size, blocks
from ..plan import ScenarioPlan
from ..trial.rows import analyse
from .pool import Job, Pool
from .store import Store

type Gap = tuple[
    ScenarioPlan, tuple[str, ...], int, int
]  # these analyses lack the replicates from start to stop

JOB_SECONDS = 2.0
JOB_ROWS = 100_000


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
    for plan, names, start, stop in gaps:
        lacking.update({(plan.label, name): stop - start for name in names})
    done, total = 0, lacking.total()
    advance(done, total)
    sizer = _Sizer(total, pool)
    for job, (tables, seconds) in pool.run(_jobs(gaps, sizer, store), store.flush_if_due):
        _, plan, (names, start, stop, _) = job
        for name, rows in tables.items():
            store.add(key := plan.key(plan.analyses[name]), start, rows)
            lacking[plan.label, name] -= stop - start
            if not lacking[plan.label, name]:  # now, while the workers have work, and not with many others
                store.write(key)
        sizer.record(plan, names, stop - start, seconds)
        done += (stop - start) * len(names)
        advance(done, total)


def work(
    plan: ScenarioPlan,
    names: Sequence[str],
    start: int,
    stop: int,
    earlier: Mapping[str, pa.Table] | None = None,
) -> tuple[dict[str, pa.Table], float]:
    """The rows of a range of replicates for each analysis, and the seconds that they took."""
    began = time.perf_counter()
    stored = {name: from_table(rows) for name, rows in (earlier or {}).items()}
    tables: dict[str, list[pa.Table]] = {name: [] for name in names}
    for block in blocks(plan, start, stop):
        for name, columns in analyse(plan, names, block, stored).items():
            tables[name].append(as_table(plan.label, name, block.replicates, columns))
        gc.collect(1)  # Python counts objects, not bytes: a few cycles could hold many blocks
    joined = {
        name: pa.concat_tables(each, promote_options="default").combine_chunks()
        for name, each in tables.items()
    }
    return joined, time.perf_counter() - began


def smallest_job(plan: ScenarioPlan, names: Sequence[str]) -> int:
    """A whole block where that is sure to be quick, or else one replicate."""
    cells = (plan.analyses[name] for name in names)
    is_slow = plan.supplied.generator or any(cell.traits.code or cell.traits.compiled for cell in cells)
    return 1 if is_slow else block_size(plan)


def _gaps(plan: ScenarioPlan, count: int, store: Store) -> Iterator[Gap]:
    missing = {name: store.missing(plan.key(cell), count) for name, cell in plan.analyses.items()}
    edges = sorted({edge for ranges in missing.values() for each in ranges for edge in each})
    for start, stop in itertools.pairwise(edges):
        if names := tuple(name for name, ranges in missing.items() if any(a <= start < b for a, b in ranges)):
            yield plan, names, start, stop


def _jobs(gaps: list[Gap], sizer: "_Sizer", store: Store) -> Iterator[Job]:
    for plan, names, start, end in gaps:
        while start < end:
            stop = sizer.cut(plan, names, start, end)
            stored = {name: store.earlier_fits(plan.key(plan.analyses[name]), start, stop) for name in names}
            earlier = {name: rows for name, rows in stored.items() if rows is not None}
            yield work, plan, (names, start, stop, earlier)
            start = stop


class _Sizer:
    """Cuts jobs of a couple of seconds, and smaller ones near the end so that workers finish together."""

    def __init__(self, fits: int, pool: Pool) -> None:
        self.left, self.pool = fits, pool
        self.rates: dict[object, float] = {}  # replicates per second

    def record(self, plan: ScenarioPlan, names: Sequence[str], count: int, seconds: float) -> None:
        self.rates[self._like(plan, names)] = count / seconds

    def cut(self, plan: ScenarioPlan, names: Sequence[str], start: int, end: int) -> int:
        block = block_size(plan)
        if per_second := self.rates.get(self._like(plan, names)):
            share = self.left / len(names) / (2 * self.pool.size())
            size = int(min(JOB_SECONDS * per_second, max(share, per_second / 10), JOB_ROWS / len(names)))
        else:
            size = 0
        stop = start + max(size, smallest_job(plan, names))
        stop = min(end, stop - stop % block if size >= block else stop)
        self.left -= (stop - start) * len(names)
        return stop

    def _like(self, plan: ScenarioPlan, names: Sequence[str]) -> object:
        return plan.resolved.n, tuple((name, plan.analyses[name].engine) for name in names)
