"""Attempts in a child process, so that a hang, a crash or a runaway allocation costs one study."""

import contextlib
import multiprocessing
import time

import psutil

from stress.attempt import FINDING, Outcome, attempt

MOST_SECONDS = 300  # of processor time, so that a busy machine makes no finding
MOST_WAITING_SECONDS = 1800  # by the clock, for a hang that uses no processor
MOST_BYTES = 3 * 2**30
RENEW_AT_BYTES = MOST_BYTES // 2  # compiled models stay in memory, and are no fault of the next study


def _serve(connection):
    while True:
        connection.send(attempt(*connection.recv()))


class Worker:
    def __init__(self):
        self._process = None

    def attempt(self, relation, design, folder):
        """The outcome, and the processor time that it took."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._connection, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs,))
            self._process.start()
            theirs.close()
        started, (seconds_before, _) = time.monotonic(), self._usage()
        self._connection.send((relation, design, folder))
        while True:
            has_answered = self._connection.poll(0.25)
            seconds, memory = self._usage()
            seconds = max(seconds - seconds_before, 0)
            if has_answered:
                return self._answer(memory), seconds
            if memory > MOST_BYTES:
                self.close()
                return Outcome(FINDING, "memory", f"it took over {MOST_BYTES / 2**30:g} GiB"), seconds
            if seconds > MOST_SECONDS or time.monotonic() - started > MOST_WAITING_SECONDS:
                self.close()
                return Outcome(FINDING, "time", f"it had not ended after {seconds:.0f} s of work"), seconds

    def _answer(self, memory):
        try:
            outcome = self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            outcome = Outcome(FINDING, "crash", f"the process ended with status {self._process.exitcode}")
        if outcome.kind == "crash" or memory > RENEW_AT_BYTES:
            self.close()
        return outcome

    def _family(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(self._process.pid)
            return [process, *process.children(recursive=True)]
        return []

    def _usage(self):
        """The processor time and resident memory of the child and its own children."""
        seconds = memory = 0
        for process in self._family():
            with contextlib.suppress(psutil.NoSuchProcess):
                times = process.cpu_times()
                seconds += times.user + times.system + times.children_user + times.children_system
                memory += process.memory_info().rss
        return seconds, memory

    def close(self):
        if self._process is not None:
            for process in self._family():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.join()
            self._process = None
