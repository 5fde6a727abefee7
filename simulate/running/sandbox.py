"""Users' code in a child process, so that a hang or a crash costs one failed row and not the run.

The child is a plain subprocess, since Dask's workers may not start `multiprocessing` children.
"""

import os
import pickle
import queue
import random
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any

import numpy as np

from calibrant.models.block import Block
from calibrant.models.usercode import UserCode, describe_exception
from calibrant.simulate.columns import Columns, outcomes, put
from calibrant.simulate.estimator import data_means
from calibrant.simulate.plan import Cell, Plan
from calibrant.simulate.running.processes import ONE_THREAD, Packer, serve, starting, unpack
from calibrant.study.errors import mistake
from calibrant.study.rules import Rule

type Fitter = Callable[[Plan, Cell, Block, Sequence[Rule]], Columns]

DEFAULT_LIMIT = 600.0  # seconds per call of a user's code
WARM_UP = 300.0  # more, for a new process's imports and compilation
WARM_UP_PYTHON = 20.0
OVERRAN = "time limit"


def guarded(fitter: Fitter, plan: Plan, cell: Cell, block: Block, rules: Sequence[Rule]) -> Columns:
    """What `fitter` gives, with a failed row for each fit that overruns its time limit or kills its process.

    Several fits share one limit while they are quick. If such a batch is lost, its fits are tried singly.
    A crash counts only if it happens again, since something outside may have killed the process.
    """
    limit, key = cell.planned.spec.time_limit or DEFAULT_LIMIT, cell.model_key
    longest = WARM_UP_PYTHON if cell.kind == "python" else WARM_UP
    columns: Columns = {}
    start, singly_until = 0, 0
    while start < len(block):
        child = _thread.child()
        pace = child.seconds_per_fit.get(key)
        size = int(min(limit / 4, 5) / pace) if pace and start >= singly_until else 1
        positions = np.arange(start, min(start + max(size, 1), len(block)))
        part, began = block.take(positions), time.monotonic()
        warm_up = 0 if pace else min(longest, _thread.warm_up.get(key, longest))
        found = child.call(fitter, (plan, cell), (part, rules), limit + warm_up)
        seconds = time.monotonic() - began
        if isinstance(found, Lost):
            if len(part) > 1 or (found.status is not None and start >= singly_until):
                singly_until = positions[-1] + 1
                continue
            found = _failure(plan, cell, part, found.reason("the fit", limit))
        else:
            child.seconds_per_fit[key] = max(seconds / len(part), 1e-5)
            if not pace:
                _thread.warm_up[key] = 5 + 5 * (time.monotonic() - child.born)
                if seconds > limit:
                    continue
        put(columns, len(block), positions, found)
        start = positions[-1] + 1
    return columns


def guard_generator(code: UserCode) -> UserCode:
    """The same generator, called in the child. A trial with no data can have no row, so a loss raises."""
    return replace(code, given=partial(_generate, code))


def close() -> None:
    """End this thread's child, if it has one."""
    if _thread.own:
        _thread.own.end()
    _thread.own = None


@dataclass(frozen=True)
class Lost:
    """A call with no reply. `status` is the exit status of its process, unless time ran out."""

    status: int | None

    def reason(self, what: str, limit: float) -> str:
        if self.status is None:
            return f"{OVERRAN}: {what} took longer than {limit:g} s"
        return f"crash: {what} ended its process, with status {self.status}"


def _failure(plan: Plan, cell: Cell, one: Block, reason: str) -> Columns:
    program = cell.planned.program
    read = [name for name in plan.trial.columns if not program or name in program.inputs]
    means = {} if cell.engine == "conjugate" else data_means(one, read)
    return outcomes(1, {0: reason}) | {"fit.engine": np.full(1, cell.engine, object)} | means


def _generate(code: UserCode, values: dict[str, Any], rng: np.random.Generator) -> Any:
    for _ in range(2):
        found = _thread.child().call(_call_generator, (code,), (values, rng), DEFAULT_LIMIT)
        if not isinstance(found, Lost):
            return found
    raise mistake(found.reason(f"`{code.name}`", DEFAULT_LIMIT))


def _call_generator(code: UserCode, values: dict[str, Any], rng: np.random.Generator) -> Any:
    seed = int(rng.spawn(1)[0].integers(2**32))
    np.random.seed(seed)  # noqa: NPY002 - a generator that ignores `rng` still repeats
    random.seed(seed)
    try:
        made = code.function(values, rng)
        return {name: np.asarray(made[name]) for name in made}
    except (Exception, SystemExit) as error:
        raise mistake(describe_exception(error)) from None


class _Child:
    def __init__(self) -> None:
        environment = os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        command = [sys.executable, "-P", "-m", __name__, str(os.getpid())]
        with starting():
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
            )
        assert self._process.stdin and self._process.stdout
        self._requests, self._pack = self._process.stdin, Packer()
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.seconds_per_fit: dict[str, float] = {}
        self.born = time.monotonic()
        threading.Thread(target=self._listen, args=[self._process.stdout], daemon=True).start()

    def call(self, function: Any, lasting: Sequence[object], others: Sequence[object], seconds: float) -> Any:
        """The function's result, or `Lost`. Its first arguments are those that the next call may repeat."""
        request = pickle.dumps((function, [self._pack(each) for each in lasting], others))
        try:
            with suppress(BrokenPipeError):
                pickle.dump(request, self._requests)
                self._requests.flush()
            reply = self._replies.get(timeout=seconds)
        except queue.Empty:
            reply = Lost(None)
        except BaseException:
            close()
            raise
        if isinstance(reply, Lost):
            close()
        if isinstance(reply, Exception):
            raise reply
        return reply

    def end(self) -> None:
        import psutil

        with suppress(psutil.NoSuchProcess):
            for started in psutil.Process(self._process.pid).children(recursive=True):
                started.kill()
        self._process.kill()
        self._process.wait()

    def _listen(self, replies: IO[bytes]) -> None:
        with replies, suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._replies.put(pickle.load(replies))
        self._replies.put(Lost(self._process.wait()))
        with suppress(OSError):
            self._requests.close()


class _Thread(threading.local):
    """Each thread has its own child. `warm_up` shrinks once it is known what a new child needs."""

    def __init__(self) -> None:
        self.own: _Child | None = None
        self.warm_up: dict[str, float] = {}

    def child(self) -> _Child:
        self.own = self.own or _Child()
        return self.own


_thread = _Thread()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=lambda: setattr(_thread, "own", None))


def _main() -> None:
    serve(int(sys.argv[1]))
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what the user's code prints must not mix with the replies
    with suppress(EOFError):
        while request := pickle.load(requests):
            try:
                function, lasting, others = pickle.loads(request)
                reply = function(*map(unpack, lasting), *others)
            except Exception as error:
                reply = error
            sys.stdout.flush()
            pickle.dump(reply, replies)
            replies.flush()


if __name__ == "__main__":
    _main()
