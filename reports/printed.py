"""A stored figure as it is printed: in a table, or in a sentence."""

import math
from collections.abc import Sequence

from .document import Value, known, simulated
from .numbers import count, plain, to_mcse, with_unit
from .rows import Row

UNRELIABLE = "†"


def shown(row: Row) -> Value:
    """Print a figure with its MCSE, or a rate of 0 or 1 with the far end of its interval."""
    limit = far_limit(row)
    if limit is None:
        return marked(row)
    text = f"0 (<\u00a0{limit})" if row.value == 0 else f"1 (>\u00a0{limit})"
    return Value(text, row.value, row.mcse)


def marked(row: Row) -> Value:
    """Print a figure with its MCSE, and with a dagger if it is unreliable."""
    return simulated(row.value, row.mcse, UNRELIABLE if row.is_unreliable else "")


def far_limit(row: Row) -> str | None:
    """Print the far end of the interval of a rate of 0 or 1, whose MCSE of 0 would mislead; else None."""
    if row.measure == "rate" or row.measure.endswith("coverage"):
        if row.value == 0 and row.high > 0:
            return plain(row.high, 2)
        if row.value == 1 and row.low < 1:
            return known(row.low, 1 - row.low).text
    return None


def with_interval(row: Row) -> Value:
    """Print a figure with its Monte Carlo interval, a quarter of whose width sets the digits."""
    value, low, high = (to_mcse(end, (row.high - row.low) / 4) for end in (row.value, row.low, row.high))
    return Value(f"{value} ({low} to {high})", row.value)


def exact(row: Row) -> Value:
    """Print the exact value, to the digits of the simulated one beside it."""
    return known(0.0 if row.exact_is_rounding else row.exact, row.mcse)


def stated(
    row: Row, with_count: bool = False, digits: int = 4, units: str = "", remarks: Sequence[str] = ()
) -> str:
    """Print a figure for a sentence, as in `0.21 mmHg (MCSE 0.03; 200 replicates; 2 failed)`.

    An exact value leads, to `digits` significant digits, since verdicts and rankings rest on it.
    """
    limit = far_limit(row)
    value = to_mcse(row.value, row.mcse) if limit is None else plain(row.value)
    error = f"MCSE {to_mcse(row.mcse, row.mcse)}" if limit is None else f"95% limit {limit}"
    if with_count:
        error += f"; {count(row.used, 'replicate')}"
    is_simulated = math.isfinite(row.value)
    if row.has_exact:
        lead = plain(0 if row.exact_is_rounding else row.exact, digits)
        details = ["exact", f"simulated {value}, {error}"] if is_simulated else ["exact"]
    else:
        lead, details = value, [error] if is_simulated else []
    lead = with_unit(lead, units)
    details += remarks
    return f"{lead} ({'; '.join(details)})" if details else lead
