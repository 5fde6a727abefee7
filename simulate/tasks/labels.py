"""The label by which `--at` names a stage of a trial."""

import math
from contextlib import suppress

from ...study.errors import mistake

END = "end"

type Label = float | str  # the `at` of a look or of the end, or `END`


def read_label(at: float | str | None) -> Label | None:
    """Return `--at` as a stage has it: a whole number, a time, or `END`."""
    if at is None:
        return None
    if str(at).strip().lower() == END:
        return END
    with suppress(ValueError):
        number = float(at)
        if math.isfinite(number):
            return int(number) if number.is_integer() else number
    raise mistake(f"`--at {at}` names no stage", f"give a look's `at` as the study has it, or `{END}`")
