"""A child process for users' code, whose hang or crash then harms nothing else.

It is a plain subprocess. Dask's workers are daemonic, and so may not start `multiprocessing` children,
which is what libraries such as Pebble make.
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
from pathlib import Path
from typing import IO, Any

import psutil

from ...results.problems import CRASH, TIME_LIMIT, FitProblem
from .opened_files import OpenedFiles
from .processes import ENVIRONMENT, Packer, serve, starting, unpack
from .renewal import FORGETTING, forget, surroundings

DEFAULT_LIMIT = 600.0  # seconds per call of a user's code
POLL_SECONDS = 0.25  # many of the 0.01 s ticks in which an operating system counts processor time
IDLE_SECONDS = 600.0  # how long a child waits for the next command: time enough to edit a model
SECONDS_TO_FORGET = 10.0


def child() -> "Child":
    """This thread's child. It starts on first use, and again after a loss or if it died while idle."""
    if _thread.child:
        _thread.child.stay()
        if _thread.child.has_ended:
            end_child()
    _thread.child = _thread.child or Child()
    return _thread.child


def end_child() -> None:
    if _thread.child:
        _thread.child.end()
    _thread.child = None


def begin_command(identity: str | None = None) -> None:
    """Make sure that this thread's child holds nothing from an earlier command, by ending it if need be.

    A worker is told the command's `identity` with each job, since it cannot see where one command begins.
    """
    if identity is not None and identity == _thread.command:
        return
    _thread.command, _thread.files_read = identity, {}
    if _thread.child and not _thread.child.renew():
        end_child()


def release_child() -> None:
    """Leave this thread's child for the next command, if that comes soon."""
    if _thread.child:
        _thread.child.end_when_idle()


def take_files_read() -> dict[str, str]:
    """The checksums of the data files that this thread's children have reported since this was last asked."""
    files, _thread.files_read = _thread.files_read, {}
    return files


@dataclass(frozen=True)
class Reply:
    """What a call returned or raised, and the checksums of all the data files that the child has read."""

    outcome: Any
    files_read: dict[str, str]


@dataclass(frozen=True)
class Lost:
    """A call with no reply. `status` is the exit status of its process, unless time ran out."""

    status: int | None

    def problem(self, what: str, limit: float) -> FitProblem:
        if self.status is None:
            return FitProblem(TIME_LIMIT, f"{what} took longer than {limit:g} s")
        return FitProblem(CRASH, f"{what} ended its process, with status {self.status}")


class Child:
    """One process, which answers one call at a time."""

    def __init__(self) -> None:
        environment = os.environ | ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        command = [
            sys.executable,
            "-P",
            "-c",
            f"from {__name__} import answer_calls; answer_calls()",
            str(os.getpid()),
        ]
        with starting():
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
            )
        assert self._process.stdin and self._process.stdout
        self._requests, self._pack = self._process.stdin, Packer()
        self._replies: queue.SimpleQueue[Reply | Lost] = queue.SimpleQueue()
        self._usage = psutil.Process(self._process.pid)
        self.seconds_per_fit: dict[str, float] = {}
        self.born = time.monotonic()
        self._surroundings, self._has_read_files = surroundings(), False
        self._idle: threading.Timer | None = None
        threading.Thread(target=self._listen, args=[self._process.stdout], daemon=True).start()

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def call(self, function: Any, lasting: Sequence[object], others: Sequence[object], seconds: float) -> Any:
        """The function's result, or `Lost`. Its first arguments are those that the next call may repeat."""
        request = pickle.dumps((function, [self._pack(argument) for argument in lasting], others))
        try:
            # If the process has just died, the pipe is broken or closed, and the reply is `Lost`.
            with suppress(OSError, ValueError):
                pickle.dump(request, self._requests)
                self._requests.flush()
            reply = self._wait_for_reply(seconds)
        except BaseException:
            end_child()
            raise
        if isinstance(reply, Lost):
            end_child()
            return reply
        self._has_read_files |= bool(reply.files_read)
        _thread.files_read = reply.files_read | _thread.files_read
        if isinstance(reply.outcome, Exception):
            raise reply.outcome
        return reply.outcome

    def renew(self) -> bool:
        """Prepare for another command, and say whether this process is now as good as a new one."""
        self.stay()
        if self.has_ended or self._has_read_files or self._surroundings != surroundings():
            return False
        self.seconds_per_fit.clear()
        return self.call(forget, [], [Path().stat().st_ino], SECONDS_TO_FORGET) is True

    def end_when_idle(self) -> None:
        """End after `IDLE_SECONDS`, unless told to `stay`."""
        self.stay()
        self._idle = threading.Timer(IDLE_SECONDS, self.end)
        self._idle.daemon = True
        self._idle.start()

    def stay(self) -> None:
        if self._idle:
            self._idle.cancel()
            self._idle.join()
        self._idle = None

    def end(self) -> None:
        if self.has_ended:  # its id may by now be that of another process
            return
        with suppress(psutil.NoSuchProcess):
            for started in self._usage.children(recursive=True):
                started.kill()
        self._process.kill()
        self._process.wait()

    def _wait_for_reply(self, seconds: float) -> Reply | Lost:
        """Allow the child this many seconds, not counting those for which a busy machine keeps it waiting.

        An interval in which the child computed costs the processor time that it got. One in which it got none
        costs its whole length, since the child is then asleep or blocked.
        """
        used = self._processor_seconds()
        while seconds > 0:
            interval = min(seconds, POLL_SECONDS)
            try:
                return self._replies.get(timeout=interval)
            except queue.Empty:
                used_before, used = used, self._processor_seconds()
                computed = used - used_before
                seconds -= min(computed, interval) if computed > 0 else interval
        return Lost(None)

    def _processor_seconds(self) -> float:
        try:
            times = self._usage.cpu_times()
        except psutil.NoSuchProcess:  # its loss is about to be reported
            return 0.0
        return float(times.user + times.system)

    def _listen(self, replies: IO[bytes]) -> None:
        with replies, suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._replies.put(pickle.load(replies))
        self._replies.put(Lost(self._process.wait()))
        with suppress(OSError):
            self._requests.close()


class _Thread(threading.local):
    def __init__(self) -> None:
        self.child: Child | None = None
        self.command: str | None = None
        self.files_read: dict[str, str] = {}


_thread = _Thread()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=lambda: setattr(_thread, "child", None))


def answer_calls() -> None:
    """The child's whole life: read a call from standard input, and write its reply to standard output."""
    serve(int(sys.argv[1]))
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what the user's code prints must not mix with the replies
    opened = OpenedFiles()
    FORGETTING.append(opened.forget)
    with suppress(EOFError):
        while True:
            request = pickle.load(requests)
            try:
                function, lasting, others = pickle.loads(request)
                outcome = function(*map(unpack, lasting), *others)
            except Exception as error:
                outcome = error
            sys.stdout.flush()
            pickle.dump(Reply(outcome, opened.checksums()), replies)
            replies.flush()
