"""A child process for users' code, whose hang or crash then harms nothing else.

It is a plain subprocess, since Dask's workers may not start `multiprocessing` children.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

from ...results.problems import CRASH, TIME_LIMIT, FitProblem
from .processes import ENVIRONMENT, Packer, serve, starting, unpack

DEFAULT_LIMIT = 600.0  # seconds per call of a user's code


def child() -> "Child":
    """This thread's child. It starts on first use, and again after a loss or if it died while idle."""
    if _thread.own and _thread.own.has_ended:
        end_child()
    _thread.own = _thread.own or Child()
    return _thread.own


def end_child() -> None:
    if _thread.own:
        _thread.own.end()
    _thread.own = None


@dataclass(frozen=True)
class Lost:
    """A call with no reply. `status` is the exit status of its process, unless time ran out."""

    status: int | None

    def problem(self, what: str, limit: float) -> FitProblem:
        if self.status is None:
            return FitProblem(TIME_LIMIT, f"{what} took longer than {limit:g} s")
        return FitProblem(CRASH, f"{what} ended its process, with status {self.status}")


class Child:
    def __init__(self) -> None:
        environment = os.environ | ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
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

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def call(self, function: Any, lasting: Sequence[object], others: Sequence[object], seconds: float) -> Any:
        """The function's result, or `Lost`. Its first arguments are those that the next call may repeat."""
        request = pickle.dumps((function, [self._pack(each) for each in lasting], others))
        try:
            # If the process has just died, the pipe is broken or closed, and the reply is `Lost`.
            with suppress(OSError, ValueError):
                pickle.dump(request, self._requests)
                self._requests.flush()
            reply = self._replies.get(timeout=seconds)
        except queue.Empty:
            reply = Lost(None)
        except BaseException:
            end_child()
            raise
        if isinstance(reply, Lost):
            end_child()
        if isinstance(reply, Exception):
            raise reply
        return reply

    def end(self) -> None:
        import psutil

        if self.has_ended:  # its id may by now be that of another process
            return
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
    own: Child | None = None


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
