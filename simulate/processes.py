"""How the processes that Calibrant starts behave."""

import os
import signal
import threading
import time

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)


def serve(parent: int) -> None:
    """Leave Ctrl-C to the process `parent`, and end when it does, however it ends."""
    import psutil

    def watch() -> None:
        while psutil.pid_exists(parent) and psutil.Process(parent).status() != psutil.STATUS_ZOMBIE:
            time.sleep(1)

    def watch_and_end() -> None:
        try:
            watch()
        finally:
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch_and_end, daemon=True).start()
