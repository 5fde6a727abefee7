"""The PyTensor settings under which models are built and compiled, whatever the user's own are."""

from typing import Any

import pytensor


def own_settings() -> Any:
    """A context in which to build or compile. Noting each node's origin would take a tenth of the time."""
    return pytensor.config.change_flags(
        floatX="float64", numba__cache=True, numba__fastmath=True, traceback__limit=0
    )
