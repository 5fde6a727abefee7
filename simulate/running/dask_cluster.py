"""The connection to a Dask scheduler. Dask is optional, so it is imported only when one is named."""

from typing import Any

from ...study.errors import InputError, mistake


def connect(address: str) -> Any:
    """A client of the scheduler at this address."""
    try:
        from distributed import Client
    except ImportError:
        raise mistake("`--scheduler` needs Dask", "install Calibrant with its `dask` extra") from None
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        cause = f"no Dask scheduler answers at {address} ({error})"
        raise mistake(cause, "start one with `dask scheduler`") from None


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
