"""Where work runs: in this process, in worker processes, on a Dask cluster or on the user's executor."""

import os
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Executor, Future, wait
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

from cachetools.func import ttl_cache

from ...study.errors import InputError, mistake
from ..isolation.child import end_child
from ..isolation.processes import (
    Packer,
    keep_memory,
    pack,
    starting,
    unpack,
)
from ..plan import ScenarioPlan
from .record import installed, relevant
from .workers import end_workers, keep_workers, start_workers

type Job = tuple[
    Callable[..., Any], ScenarioPlan, tuple[Any, ...]
]  # a function, its plan, its other arguments

MOST_DEATHS = 5  # of workers, with no job finished in between
LOCAL_SECONDS = 2.0
TICK = 1.0  # seconds between signs of life while waiting


@contextmanager
def open_pool(
    workers: int | None, scheduler: str | None = None, executor: Executor | None = None
) -> Iterator["Pool"]:
    """With `workers=1` everything runs in this process; by default there is a worker per core."""
    from threadpoolctl import threadpool_limits

    if workers is not None and workers < 1:
        raise mistake(f"there cannot be {workers} workers", "give 1 or more")
    if scheduler and executor:
        raise mistake("both a scheduler and an executor are given", "give one")
    keep_memory()
    with ExitStack() as stack:
        stack.callback(end_child)
        stack.enter_context(threadpool_limits(1))
        if scheduler:
            client = stack.enter_context(_dask_client(scheduler))
            threads = ttl_cache(ttl=5)(lambda: _threads(client))
            pool = Pool(client.get_executor(pure=False), lambda: workers or threads())
        else:
            from loky import cpu_count

            size = workers or getattr(executor, "_max_workers", None) or cpu_count()
            pool = Pool(executor, lambda: size)
        stack.callback(pool.close)
        yield pool
        pool.release()


class Pool:
    """Runs jobs. Its own workers start on first use, and again if one dies."""

    def __init__(self, executor: Executor | None, size: Callable[[], int]) -> None:
        self.size = size
        self.is_own = executor is None
        self._executor = executor
        self._local_until = float("inf") if self.is_own and size() == 1 else 0.0
        self._pack = Packer()
        self._deaths = 0
        self._may_keep = False
        self._unfinished: set[Future[Any]] = set()

    def prefer_local(self) -> None:
        """Run jobs in this process for a while: for quick work, that beats waiting for workers to start."""
        if self.is_own and self._local_until == 0:
            self._local_until = time.monotonic() + LOCAL_SECONDS

    def start(self, job: Job) -> Callable[[], Any]:
        """Begin a job in the background if there is room. The function returned gives its result."""
        future = None if self._local_until == float("inf") else self._submit(job)

        def result() -> Any:
            if future and not _is_lost(future):
                return pickle.loads(future.result())
            return job[0](job[1], *job[2])

        return result

    def run(self, jobs: Iterable[Job], tick: Callable[[], None] = lambda: None) -> Iterator[tuple[Job, Any]]:
        """Each job with its result, as they finish. Jobs are taken only as there is room for them."""
        waiting, again = iter(jobs), list[Job]()
        running: dict[Future[Any], Job] = {}
        try:
            while True:
                room = self.size() + max(self.size() // 2, 1) - len(running)
                while room > 0 and (job := again.pop() if again else next(waiting, None)):
                    if time.monotonic() < self._local_until:
                        yield job, job[0](job[1], *job[2])
                        tick()
                    else:
                        running[self._submit(job)] = job
                        room -= 1
                if not running:
                    return
                for future in wait(running, TICK, FIRST_COMPLETED).done:
                    job = running.pop(future)
                    if _is_lost(future):
                        again.append(job)
                    else:
                        self._deaths = 0
                        yield job, pickle.loads(future.result())
                tick()
        finally:
            for future in () if self.is_own else running:  # `close` ends our own at once
                future.cancel()

    def release(self) -> None:
        """Leave our workers for the next call, if they are idle."""
        if self._may_keep and self._executor and all(each.done() for each in [*self._unfinished]):
            keep_workers(self._executor, self.size())
            self._executor = None

    def close(self) -> None:
        if self.is_own and self._executor:
            end_workers(self._executor)
            self._executor = None

    def _submit(self, job: Job) -> Future[Any]:
        function, plan, arguments = job
        if self._executor is None:
            self._may_keep = not _has_code(plan)
            self._executor = start_workers(self.size(), reuse=self._may_keep)
        versions = {} if self.is_own else installed(relevant([plan]))
        try:
            with starting() if self.is_own else nullcontext():
                future = self._executor.submit(
                    _perform, self._pack(plan), pack((function, arguments)), versions
                )
        except BrokenExecutor as error:
            self._deaths += 1
            if not self.is_own or self._deaths > MOST_DEATHS:
                raise _dying(error) from None
            self.close()
            return self._submit(job)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return future


def _has_code(plan: ScenarioPlan) -> bool:
    """A user's code needs new workers: it may read the current folder, or a module that has been edited."""
    return bool(plan.supplied.generator) or any(x.pymc or x.python for x in plan.study.analyses.values())


def _is_lost(future: Future[Any]) -> bool:
    """Whether a job went down with its worker. Dask has tried such a job again by itself."""
    try:
        error = future.exception()
    except CancelledError:
        raise _disconnected() from None
    if type(error).__name__ == "KilledWorker":
        raise _dying(error)
    if isinstance(error, CancelledError):
        raise _disconnected()
    return isinstance(error, BrokenExecutor)


def _dying(error: object) -> InputError:
    hint = "check the memory, or use fewer workers; the same command then carries on"
    return mistake(f"the workers keep dying ({str(error).splitlines()[0]})", hint)


def _disconnected() -> InputError:
    return mistake("the scheduler or executor has gone away", "start it again; the same command carries on")


def _perform(plan: bytes, call: bytes, versions: dict[str, str]) -> bytes:
    """Only bytes pass through the executor, whose own pickler may not manage a user's functions."""
    own = installed(versions)
    for library, version in versions.items():
        if own.get(library) != version:
            cause = f"a worker has {library} {own.get(library, 'missing')}, and this machine has {version}"
            raise mistake(cause, "start the workers from the same environment")
    _settle_in()
    function, arguments = pickle.loads(call)
    return pack(function(unpack(plan), *arguments))


@cache
def _settle_in() -> None:
    from threadpoolctl import threadpool_limits

    keep_memory()
    if os.environ.get("OMP_NUM_THREADS") != "1":
        threadpool_limits(1)


def _threads(client: Any) -> int:
    if client.status != "running":
        raise _disconnected()
    try:
        return sum(client.nthreads().values()) or 1
    except OSError:
        raise _disconnected() from None


def _dask_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise mistake("`--scheduler` needs Dask", "install Calibrant with its `dask` extra") from None
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise mistake(
            f"no Dask scheduler answers at {address} ({error})", "start one with `dask scheduler`"
        ) from None
