"""How the processes that Calibrant starts behave, and how work reaches them."""

import atexit
import ctypes
import gc
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import cloudpickle
import numpy as np
import psutil
from cachetools import LRUCache

from ...study.errors import mistake

ENVIRONMENT = {
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA")},
    "VECLIB_MAXIMUM_THREADS": "1",  # Apple's Accelerate, which threadpoolctl cannot reach
    "PYTHONIOENCODING": "utf-8",  # or a Greek letter that a user's function prints fails on Windows
}
KEPT = 8  # things that stay packed by a sender, and unpacked by a receiver
_SET_PARENT_DEATH_SIGNAL = 1  # PR_SET_PDEATHSIG, in Linux's prctl(2)


def serve(parent: int) -> None:
    """Leave Ctrl-C to the process `parent`, and end when it does, however it ends."""

    def watch() -> None:
        try:
            while psutil.Process(parent).status() != psutil.STATUS_ZOMBIE:
                time.sleep(1)
        finally:
            os._exit(1)

    gc.set_threshold(100_000)  # what the libraries make as they load is not garbage
    atexit.register(gc.freeze)  # nor need it be searched on the way out
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
    if sys.platform == "linux":  # this works even while compiled code keeps the thread from running
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def start_worker(parent: int, _surroundings: object) -> None:
    """Begin a worker of loky's, which imports no more than this module until it gets a job."""
    serve(parent)


def keep_memory() -> None:
    """Make glibc keep one batch's memory for the next, rather than return it to the operating system.

    It raises its threshold for returning memory to the size of any freed array of up to 32 MiB: see
    M_MMAP_THRESHOLD in mallopt(3). So an array of just under that size is made and freed.
    """
    np.empty(2**25 - 2**16, np.uint8)


@contextmanager
def starting() -> Iterator[None]:
    """A process that is started in this block cannot hear Ctrl-C before it reaches `serve`."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def pack(work: object) -> bytes:
    """Work for another process. A function from a notebook or a script travels whole."""
    try:
        return bytes(cloudpickle.dumps(work))
    except (TypeError, pickle.PicklingError) as error:
        hint = "open files, locks and connections inside the function, not outside it"
        raise mistake(f"a function in the study cannot be sent to another process ({error})", hint) from None


class Packer:
    """Packs each object once, however often it is sent."""

    def __init__(self) -> None:
        self._packed: LRUCache[int, tuple[object, bytes]] = LRUCache(KEPT)

    def __call__(self, work: object) -> bytes:
        if id(work) not in self._packed:
            self._packed[id(work)] = work, pack(work)
        return self._packed[id(work)][1]


@lru_cache(KEPT)
def unpack(work: bytes) -> Any:
    return pickle.loads(work)
