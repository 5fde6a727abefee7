"""Numbers as a reader should see them: no more digits than the Monte Carlo error supports."""

import math

BLANK = "–"

_PLURALS = ("hours", "days", "weeks", "months", "years", "cycles", "participants", "events", "outcomes")


def with_mcse(value: float, mcse: float) -> str:
    """Write a figure and its Monte Carlo standard error, as in `0.2069 (0.0069)`."""
    if not math.isfinite(value):
        return plain(value)
    return f"{to_mcse(value, mcse)} ({to_mcse(mcse, mcse)})"


def to_mcse(value: float, mcse: float) -> str:
    """Write `value`, rounded at the second significant digit of `mcse`.

    Where that would take more than seven digits on either side of the point, it has a power of ten.
    """
    if not (math.isfinite(value) and 0 < mcse < math.inf):
        return plain(value)
    decimals = 1 - _exponent(two_digits(mcse))
    rounded = round(value, decimals) + 0.0  # adding 0 removes the sign of -0.0
    if decimals <= 7 and abs(rounded) < 1e7 and mcse < 1e7:
        return signed(f"{rounded:.{max(decimals, 0)}f}")
    if not rounded:
        return "0"
    digits = _exponent(rounded) + decimals
    return plain(value, 6) if digits > 5 else signed(f"{rounded:.{digits}e}")


def plain(value: float, digits: int = 4) -> str:
    """Write a number without Monte Carlo error to `digits` significant digits, keeping whole digits."""
    if math.isnan(value):
        return BLANK
    whole = 10 ** (digits - 1) <= abs(value) < 1e9
    return signed(f"{value:.0f}" if whole else f"{value + 0.0:.{digits}g}").replace("inf", "∞")


def count(number: float, noun: str = "", plural: str = "") -> str:
    """Write a whole number, with its noun if given: `1 fit`, `2,000 fits`."""
    return f"{number:,.0f} {noun if number == 1 or not noun else plural or noun + 's'}".strip()


def percent(fraction: float) -> str:
    """Write a share, which is never rounded to none or all."""
    if 0.995 <= fraction < 1:
        return "over 99%"
    return f"{100 * fraction:.0f}%" if fraction >= 0.095 else f"{plain(100 * fraction, 2)}%"


def two_digits(value: float) -> float:
    """Round to two significant digits."""
    return float(f"{value:.1e}")


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def signed(number: str) -> str:
    """Give a printed number a true minus sign and the shortest exponent."""
    return number.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-").replace("-", "−")


def for_terminal(text: str) -> str:
    """Restore the minus sign of ASCII, which every encoding has and every program reads."""
    return text.replace("−", "-")


def with_unit(number: str, unit: str) -> str:
    """Join a printed number to its unit. After 1, a unit of time or a count takes the singular."""
    first, space, rest = unit.partition(" ")
    if number == "1" and first in _PLURALS:
        first = first.removesuffix("s")
    return f"{number} {first}{space}{rest}".strip()
