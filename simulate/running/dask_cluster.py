"""The connection to a Dask scheduler. Dask is optional, so it is imported only when one is named."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...study.errors import InputError, mistake

SECONDS_FOR_FILE = 60.0  # a shared file system can take half a minute to show a new file
POLL_SECONDS = 0.2


def connect(scheduler: str) -> Any:
    """A client of the scheduler at this address, or of the one that has written this `.json` file."""
    try:
        from distributed import Client
    except ImportError:
        raise mistake("`--scheduler` needs Dask", "install Calibrant with its `dask` extra") from None
    address = _address_in(Path(scheduler)) if scheduler.endswith(".json") else scheduler
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        cause = f"no Dask scheduler answers at {address} ({error})"
        raise mistake(cause, "start one with `dask scheduler`") from None


def _address_in(file: Path) -> str:
    """The address in a scheduler file, which a scheduler that is just starting may not yet have written.

    Dask's own client would wait for the file for ever.
    """
    deadline = time.monotonic() + SECONDS_FOR_FILE
    while True:
        with suppress(OSError, ValueError, KeyError, TypeError):
            return str(json.loads(file.read_bytes())["address"])
        if time.monotonic() > deadline:
            cause = f"no Dask scheduler has written {file} within {SECONDS_FOR_FILE:g} seconds"
            raise mistake(cause, f"start one with `dask scheduler --scheduler-file {file}`")
        time.sleep(POLL_SECONDS)


def thread_count(client: Any) -> int:
    """How many jobs the cluster can run at once. With no workers it is 1, so that a job waits for them."""
    if client.status != "running":
        raise disconnected()
    try:
        return sum(client.nthreads().values()) or 1
    except OSError:
        raise disconnected() from None


def disconnected() -> InputError:
    """The error for a scheduler, or a user's executor, that no longer takes jobs."""
    return mistake("the scheduler or executor has gone away", "start it again; the same command carries on")
