"""Where work runs: in this process, in worker processes, on a Dask cluster or on the user's executor."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

from calibrant.simulate import sandbox
from calibrant.simulate.plan import Plan
from calibrant.simulate.processes import ONE_THREAD, serve
from calibrant.study.errors import mistake

type Job = tuple[Callable[..., Any], Plan, tuple[Any, ...]]  # a function, its plan, its other arguments

MOST_DEATHS = 5  # of workers, with no job finished in between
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
    with ExitStack() as stack:
        stack.callback(sandbox.close)
        stack.enter_context(threadpool_limits(1))
        if scheduler:
            client = stack.enter_context(_dask_client(scheduler))
            pool = Pool(
                client.get_executor(pure=False), lambda: workers or sum(client.nthreads().values()) or 1
            )
        else:
            from loky import cpu_count

            size = workers or getattr(executor, "_max_workers", None) or cpu_count()
            pool = Pool(executor, lambda: size)
        stack.callback(pool.close)
        yield pool


class Pool:
    """Runs jobs. Its own workers start on first use, and again if one dies."""

    def __init__(self, executor: Executor | None, size: Callable[[], int]) -> None:
        self.size = size
        self.is_own = executor is None
        self._executor = executor
        self._local_until = float("inf") if self.is_own and size() == 1 else 0.0
        self._sent: tuple[Plan, bytes] | None = None
        self._deaths = 0

    def prefer_local(self, seconds: float) -> None:
        """Run jobs in this process for a while: for quick work, that beats waiting for workers to start."""
        if self.is_own and self._local_until == 0:
            self._local_until = time.monotonic() + seconds

    def start(self, job: Job) -> Callable[[], Any]:
        """Begin a job in the background if there is room. The function returned gives its result."""
        future = None if self._local_until == float("inf") else self._submit(job)

        def result() -> Any:
            if future and not isinstance(future.exception(), BrokenExecutor):
                return future.result()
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
                    if isinstance(future.exception(), BrokenExecutor):
                        again.append(job)
                    else:
                        self._deaths = 0
                        yield job, future.result()
                tick()
        finally:
            for future in running:
                future.cancel()

    def close(self) -> None:
        if self.is_own and self._executor:
            self._executor.shutdown(wait=True, kill_workers=True)  # type: ignore[call-arg]
            self._executor = None

    def _submit(self, job: Job) -> Future[Any]:
        function, plan, arguments = job
        if not self._sent or self._sent[0] is not plan:
            self._sent = plan, sandbox.as_bytes(plan)
        if self._executor is None:
            from loky import ProcessPoolExecutor

            self._executor = ProcessPoolExecutor(
                self.size(), initializer=serve, initargs=[os.getpid()], env=ONE_THREAD
            )
        try:
            return self._executor.submit(_perform, function, self._sent[1], arguments)
        except BrokenExecutor as error:
            self._deaths += 1
            if not self.is_own or self._deaths > MOST_DEATHS:
                hint = "check the memory, or use fewer workers; the same command then carries on"
                raise mistake(f"the workers keep dying ({str(error).splitlines()[0]})", hint) from None
            self.close()
            return self._submit(job)


def _perform(function: Callable[..., Any], plan: bytes, arguments: tuple[Any, ...]) -> Any:
    return function(_receive(plan), *arguments)


@lru_cache(maxsize=4)
def _receive(plan: bytes) -> Any:
    import pickle

    from threadpoolctl import threadpool_limits

    if os.environ.get("OMP_NUM_THREADS") != "1":
        threadpool_limits(1)
    return pickle.loads(plan)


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
