"""Where work runs: in this process, in worker processes, on a Dask cluster or on the user's executor."""

import math
import os
import pickle
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Executor, Future, wait
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import loky
from cachetools.func import ttl_cache
from threadpoolctl import threadpool_limits

from ...study.errors import InputError, mistake
from ..isolation.child import begin_command, end_child, release_child
from ..isolation.processes import ENVIRONMENT, Packer, keep_memory, pack, start_worker, starting, unpack
from ..isolation.renewal import surroundings
from ..plan import ScenarioPlan
from .dask_cluster import connect, disconnected, thread_count
from .record import installed, relevant

MOST_DEATHS = 5  # of workers, with no job finished in between
LOCAL_SECONDS = 2.0  # about twice what a new worker needs for its imports
IDLE_SECONDS = 60.0  # how long workers wait for another call, which then need not wait for imports
TICK = 1.0  # seconds between signs of life while waiting


@dataclass(frozen=True)
class Job[Subject, Result]:
    """The call `function(plan, *arguments)`.

    The plan is kept apart because it is large and shared, and so is packed once for many jobs. `subject` is
    what the caller files the result under. It is not sent to a worker.
    """

    function: Callable[..., Result]
    plan: ScenarioPlan
    arguments: tuple[Any, ...]
    subject: Subject

    def perform(self) -> Result:
        return self.function(self.plan, *self.arguments)


@contextmanager
def open_pool(
    workers: int | None, scheduler: str | None = None, executor: Executor | None = None
) -> Iterator["Pool"]:
    """With `workers=1` everything runs in this process; by default there is a worker per core."""
    if workers is not None and workers < 1:
        raise mistake(f"there cannot be {workers} workers", "give 1 or more")
    if scheduler and executor:
        raise mistake("both a scheduler and an executor are given", "give one")
    keep_memory()
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1))
        if scheduler:
            client = stack.enter_context(connect(str(scheduler)))
            threads = ttl_cache(ttl=5)(lambda: thread_count(client))
            pool = Pool(client.get_executor(pure=False), lambda: workers or threads())
        else:
            size = workers or getattr(executor, "_max_workers", None) or loky.cpu_count()
            pool = Pool(executor, lambda: size)
        stack.callback(pool.close)
        yield pool
        pool.release()


class Pool:
    """Runs jobs on an executor, or on loky's workers, which start on first use and again if one dies."""

    def __init__(self, executor: Executor | None, size: Callable[[], int]) -> None:
        self.size = size
        self._uses_loky = executor is None
        self._executor: Any = executor
        self._is_serial = self._uses_loky and size() == 1
        self._local_until = math.inf if self._is_serial else 0.0
        self._pack = Packer()
        self._deaths = 0
        self._command = uuid.uuid4().hex
        self._is_reusable = True  # until a job has code that may leave a trace
        self._keeps_child = False
        self._unfinished: set[Future[Any]] = set()

    def prefer_local(self) -> None:
        """Run jobs in this process for a while: for quick work, that beats waiting for workers to start."""
        if self._uses_loky and self._local_until == 0:
            self._local_until = time.monotonic() + LOCAL_SECONDS

    def import_ahead(self, plan: ScenarioPlan, modules: Sequence[str]) -> None:
        """Have loky's workers import these modules side by side, and not each when it first needs them."""
        job = Job(_import, plan, (modules,), None)
        self._notice(job)
        for _ in range(self.size() if self._uses_loky and not self._is_serial else 0):
            self._submit(job)

    def start[Result](self, job: Job[Any, Result]) -> Callable[[], Result]:
        """Begin a job in the background if there are workers. The function returned gives its result."""
        self._notice(job)
        if self._is_serial:
            return job.perform
        future = self._submit(job)
        return lambda: job.perform() if _is_lost(future) else pickle.loads(future.result())

    def run[Subject, Result](
        self, jobs: Iterable[Job[Subject, Result]], tick: Callable[[], None] = lambda: None
    ) -> Iterator[tuple[Job[Subject, Result], Result]]:
        """Each job with its result, as they finish. Jobs are taken only as there is room for them.

        There is room for half as many again as there are workers, so that none waits for its next job.
        """
        waiting = iter(jobs)
        lost: list[Job[Subject, Result]] = []
        running: dict[Future[Any], Job[Subject, Result]] = {}
        try:
            while True:
                capacity = self.size() + max(self.size() // 2, 1)
                while len(running) < capacity:
                    job = lost.pop() if lost else next(waiting, None)
                    if job is None:
                        break
                    self._notice(job)
                    if time.monotonic() < self._local_until:
                        yield job, job.perform()
                        tick()
                    else:
                        running[self._submit(job)] = job
                if not running:
                    return
                for future in wait(running, TICK, FIRST_COMPLETED).done:
                    job = running.pop(future)
                    if _is_lost(future):
                        lost.append(job)
                    else:
                        self._deaths = 0
                        yield job, pickle.loads(future.result())
                tick()
        finally:
            if not self._uses_loky:  # loky's jobs end with their workers, in `close`
                for future in running:
                    future.cancel()

    def release(self) -> None:
        """Leave the child for the next command, and loky's workers too if they are idle."""
        self._keeps_child = self._is_reusable
        if self._is_reusable and all(future.done() for future in list(self._unfinished)):
            self._executor = None

    def close(self) -> None:
        """End the child and loky's workers at once, unless they have been released."""
        if self._keeps_child:
            release_child()
        else:
            end_child()
        self._end_workers()

    def _end_workers(self) -> None:
        if self._uses_loky and self._executor:
            self._executor.shutdown(wait=True, kill_workers=True)
            self._executor = None

    def _notice(self, job: Job[Any, Any]) -> None:
        self._is_reusable &= not _may_leave_a_trace(job.plan)

    def _submit(self, job: Job[Any, Any]) -> Future[Any]:
        if self._executor is None:
            self._executor = _loky_workers(self.size(), self._is_reusable)
        versions = {} if self._uses_loky else installed(relevant([job.plan]))
        plan, call = self._pack(job.plan), pack((job.function, job.arguments))
        try:
            with starting() if self._uses_loky else nullcontext():
                future: Future[Any] = self._executor.submit(_perform, plan, call, versions, self._command)
        except BrokenExecutor as error:
            self._deaths += 1
            if not self._uses_loky or self._deaths > MOST_DEATHS:
                raise _dying(error) from None
            self._end_workers()
            return self._submit(job)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return future


def _loky_workers(size: int, reuse: bool) -> Any:
    """Workers that an earlier call left, if they may be reused and began as new ones would, or else new ones.

    loky compares its arguments with the last call's, so they include all that a new worker inherits.
    """
    environment = os.environ | ENVIRONMENT
    environment["LOKY_MAX_MEMORY_LEAK_SIZE"] = "1e9"  # loky would take importing PyMC for a leak
    return loky.get_reusable_executor(
        size,
        timeout=IDLE_SECONDS,
        reuse="auto" if reuse else False,
        initializer=start_worker,
        initargs=(os.getpid(), surroundings()),
        env=environment,
    )


def _import(_: ScenarioPlan, modules: Sequence[str]) -> None:
    for module in modules:
        import_module(module)


def _may_leave_a_trace(plan: ScenarioPlan) -> bool:
    """Whether the user's code does its own fitting, and so may change a library's settings for later fits.

    A generator or a function that builds a model leaves the fitting to Calibrant, under its own settings.
    The study is asked, since the plan of one job may hold only some of its analyses.
    """
    return bool(plan.study.learners) or any(
        spec.code and spec.gives != "model" for spec in plan.study.analyses.values()
    )


def _is_lost(future: Future[Any]) -> bool:
    """Whether a job went down with its worker. Dask has tried such a job again by itself."""
    try:
        error = future.exception()
    except CancelledError:
        raise disconnected() from None
    if type(error).__name__ == "KilledWorker":  # Dask's, which need not be installed
        raise _dying(error)
    if isinstance(error, CancelledError):
        raise disconnected()
    return isinstance(error, BrokenExecutor)


def _dying(error: object) -> InputError:
    hint = "check the memory, or use fewer workers; the same command then carries on"
    return mistake(f"the workers keep dying ({str(error).splitlines()[0]})", hint)


def _perform(plan: bytes, call: bytes, versions: dict[str, str], command: str) -> bytes:
    """Do a job on a worker that has these versions of the libraries.

    Only bytes pass through the executor, whose own pickler may not manage a user's functions.
    """
    on_worker = installed(versions)
    for library, version in versions.items():
        worker_version = on_worker.get(library, "missing")
        if worker_version != version:
            cause = f"a worker has {library} {worker_version}, and this machine has {version}"
            raise mistake(cause, "start the workers from the same environment")
    _limit_threads_and_keep_memory()
    begin_command(command)
    function, arguments = pickle.loads(call)
    return pack(function(unpack(plan), *arguments))


@cache
def _limit_threads_and_keep_memory() -> None:
    """Prepare a worker once, on its first job, since another's executor takes no initialiser from us."""
    keep_memory()
    if os.environ.get("OMP_NUM_THREADS") != "1":
        threadpool_limits(1)
