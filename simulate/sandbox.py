"""Fits in a child process, so that a hang or a crash costs one failed row and not the run.

The child is a plain subprocess, since Dask's workers may not start `multiprocessing` children.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO, Any

import cloudpickle
import numpy as np

from calibrant.models.block import Block
from calibrant.simulate.columns import Columns, outcomes, put
from calibrant.simulate.plan import Cell, Plan
from calibrant.simulate.processes import ONE_THREAD, serve
from calibrant.study.errors import mistake
from calibrant.study.rules import Rule

type Fitter = Callable[[Plan, Cell, Block, Sequence[Rule]], Columns]

DEFAULT_LIMIT = 600.0  # seconds per fit of a user's code
WARM_UP = {"python": 20.0, "model": 300.0, "pymc": 300.0}  # more, for a process's imports and compilation


def guarded(fitter: Fitter, plan: Plan, cell: Cell, block: Block, rules: Sequence[Rule]) -> Columns:
    """What `fitter` gives, with a failed row for each fit that overruns its time limit or kills its process.

    Several fits share one limit while they are quick. If such a batch is lost, its fits are tried singly.
    """
    limit = cell.planned.spec.time_limit or DEFAULT_LIMIT
    columns: Columns = {}
    start, singly_until = 0, 0
    while start < len(block):
        child = _children.own = _children.own or _Child()
        warm = cell.model_key in child.seconds_per_fit
        size = (
            int(min(limit / 4, 5) / child.seconds_per_fit[cell.model_key])
            if warm and start >= singly_until
            else 1
        )
        positions = np.arange(start, min(start + max(size, 1), len(block)))
        job = (fitter, plan, cell, block.take(positions), rules)
        began = time.monotonic()
        found = child.call(job, limit if warm else limit + WARM_UP[cell.kind])
        seconds = time.monotonic() - began
        if isinstance(found, str):
            close()
            if len(positions) > 1:
                singly_until = positions[-1] + 1
                continue
            found = outcomes(1, {0: found.format(limit=limit)})
        else:
            child.seconds_per_fit[cell.model_key] = max(seconds / len(positions), 1e-5)
            if not warm and seconds > limit:
                continue
        put(columns, len(block), positions, found)
        start = positions[-1] + 1
    return columns


def close() -> None:
    """End this thread's child, if it has one."""
    if _children.own:
        _children.own.process.kill()
        _children.own.process.wait()
        with suppress(OSError):
            _children.own.requests.close()
    _children.own = None


class _Child:
    def __init__(self) -> None:
        environment = os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        command = [sys.executable, "-m", __name__, str(os.getpid())]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
        )
        assert self.process.stdin and self.process.stdout
        self.requests = self.process.stdin
        self.seconds_per_fit: dict[str, float] = {}
        self.replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._listen, args=[self.process.stdout], daemon=True).start()

    def call(self, job: tuple[Any, ...], seconds: float) -> Columns | str:
        """The job's columns, or the reason why there are none."""
        with suppress(BrokenPipeError):
            pickle.dump(as_bytes(job), self.requests)
            self.requests.flush()
        try:
            reply = self.replies.get(timeout=seconds)
        except queue.Empty:
            return "time limit: the fit took longer than {limit:g} s"
        except BaseException:
            close()
            raise
        if isinstance(reply, Exception):
            raise reply
        return reply or f"crash: the fit ended its process, with status {self.process.wait()}"

    def _listen(self, replies: IO[bytes]) -> None:
        with replies, suppress(EOFError, pickle.UnpicklingError):
            while True:
                self.replies.put(pickle.load(replies))
        self.replies.put(None)


class _Children(threading.local):
    own: _Child | None = None


_children = _Children()


def as_bytes(work: object) -> bytes:
    """Work for another process. A function from a notebook or a script travels whole."""
    try:
        return bytes(cloudpickle.dumps(work))
    except (TypeError, pickle.PicklingError) as error:
        hint = "open files, locks and connections inside the function, not outside it"
        raise mistake(f"a function in the study cannot be sent to another process ({error})", hint) from None


def _main() -> None:
    serve(int(sys.argv[1]))
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what the user's code prints must not mix with the replies
    with suppress(EOFError):
        while request := pickle.load(requests):
            try:
                fitter, *arguments = pickle.loads(request)
                reply = fitter(*arguments)
            except Exception as error:
                reply = error
            pickle.dump(reply, replies)
            replies.flush()


if __name__ == "__main__":
    _main()
