"""Our own worker processes. They outlive a call by a minute, so that the next need not wait for imports."""

import atexit
import os
import threading
from concurrent.futures import Executor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..isolation.processes import ENVIRONMENT, serve

IDLE_SECONDS = 60.0
_ENVIRONMENT = ENVIRONMENT | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e9"}  # loky would take importing PyMC for a leak


class _Idle(NamedTuple):
    executor: Executor
    setting: object
    timer: threading.Timer


_idle: list[_Idle] = []


def start_workers(size: int, reuse: bool) -> Executor:
    """With `reuse`, those that an earlier call left, if they began as new ones would."""
    from loky import ProcessPoolExecutor

    executor: Executor | None = _take_idle(_setting(size) if reuse else None)
    return executor or ProcessPoolExecutor(size, initializer=serve, initargs=[os.getpid()], env=_ENVIRONMENT)


def keep_workers(executor: Executor, size: int) -> None:
    timer = threading.Timer(IDLE_SECONDS, _take_idle, [None])
    timer.daemon = True
    _idle.append(_Idle(executor, _setting(size), timer))
    timer.start()


def end_workers(executor: Any) -> None:
    executor.shutdown(wait=True, kill_workers=True)


def _take_idle(setting: object) -> Executor | None:
    """The idle workers, if they have this setting. Any others are ended."""
    with suppress(IndexError):
        (idle := _idle.pop()).timer.cancel()
        if idle.setting == setting:
            return idle.executor
        end_workers(idle.executor)
    return None


def _setting(size: int) -> object:
    return size, Path().stat().st_ino, dict(os.environ)


atexit.register(_take_idle, None)  # loky complains of an executor that outlives its modules
