"""A real file's entries, follow-up times and cut-off, as numbers on the study's clock."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pandas as pd

from ....study.errors import InputError, mistake
from ....study.files.dates import read_dates
from ....study.files.refusals import refuse_blank_cells, refuse_cells
from ....study.schema import Timing

type When = float | str | date

# A month is a twelfth of the Julian year of 365.25 days, as is usual in analysis plans.
DAYS_IN = {"day": 1.0, "week": 7.0, "month": 30.4375, "year": 365.25}
# Excel counts days from 1900, and SAS and Stata from 1960, so any date since 1988 is a number above this.
DAY_NUMBERS_FROM = 10_000
# Likewise for a date that is saved as 20240304, and for the seconds that SPSS and timestamps count.
LONG_NUMBERS_FROM = 10_000_000
# A difference of two times is rounded to this many places, so that equal follow-up is tied, as a rank test or
# a partial likelihood needs it to be.
DECIMALS = 9


@dataclass(frozen=True)
class Calendar:
    """`cutoff` is None if none was given. With dates, `start` is time 0, and a unit of time has `days`."""

    cutoff: float | None = None
    start: pd.Timestamp | None = None
    days: float = 1.0

    @property
    def half_a_day(self) -> float:
        """How far a time may be from the cut-off and still fall on its day; 0 without dates."""
        return 0.0 if self.start is None else 0.5 / self.days

    def date_of(self, time: float) -> str | None:
        if self.start is None:
            return None
        return str((self.start + pd.Timedelta(days=round(time * self.days))).date())

    def written(self, time: float) -> str:
        """Return a time as the user would give it."""
        return self.date_of(time) or f"{time:.6g}"


def on_the_clock(
    frame: pd.DataFrame, timing: Timing, cutoff: When | None, start: When | None
) -> tuple[pd.DataFrame, Calendar]:
    """Return the rows in order of entry, with each date as a time, and the calendar that relates the two.

    An entry is (date - start)/days, and a follow-up time that is given as a date is (date - entry)/days.
    """
    assert timing.entry
    entries, frame = frame[timing.entry], frame.copy()
    refuse_blank_cells(entries, timing.entry, "everyone needs an entry")
    for name in (timing.entry, *timing.events):
        _check_times(frame[name], timing)
    last_day, first_day = _read_option(cutoff, "--cutoff"), _read_option(start, "--start")
    if isinstance(first_day, float):
        raise mistake("`--start` is a number", "give the date of time 0, as in 2024-03-04")
    if first_day is None and _holds_dates(entries):
        if isinstance(last_day, float):
            hint = "give the cut-off as a date, as in 2024-03-04; or give the date of time 0 with `--start`"
            raise mistake(f"`{timing.entry}` holds dates, but the cut-off is a number", hint)
        first_day = entries.min()

    ended_on_dates = [time for time in timing.events if _holds_dates(frame[time])]
    if first_day is None:
        if isinstance(last_day, pd.Timestamp) or ended_on_dates:
            dated = f"`{ended_on_dates[0]}` holds dates" if ended_on_dates else "the cut-off is a date"
            hint = "save the entries as dates, or give the date of time 0 with `--start`"
            raise mistake(f"{dated}, but `{timing.entry}` holds numbers", hint)
        return frame.sort_values(timing.entry, kind="stable"), Calendar(last_day)

    calendar = Calendar(start=first_day, days=_days_in_unit(timing))
    unit = pd.Timedelta(days=calendar.days)
    if _holds_dates(entries):
        refuse_cells(entries, entries < first_day, timing.entry, "which is before `--start`", "correct one")
        frame[timing.entry] = (entries - first_day) / unit
    for time in ended_on_dates:
        frame[time] = np.round((frame[time] - first_day) / unit - frame[timing.entry], DECIMALS)
    time_of_cutoff = (last_day - first_day) / unit if isinstance(last_day, pd.Timestamp) else last_day
    return frame.sort_values(timing.entry, kind="stable"), replace(calendar, cutoff=time_of_cutoff)


def _holds_dates(column: pd.Series) -> bool:
    return bool(column.dtype.kind == "M")


def _check_times(times: pd.Series, timing: Timing) -> None:
    """Refuse a word, and dates that have lost their format and would pass for times."""
    name = str(times.name)
    if _holds_dates(times):
        return
    if times.dtype.kind != "f":
        hint = "write a time as a number, or a date such as 2024-03-04"
        refuse_cells(times, times.notna(), name, "which is neither a number nor a date", hint)
    unit = timing.unit.strip().lower().removesuffix("s")
    is_long_unit = unit in DAYS_IN and unit != "day"
    if times.min() >= (DAY_NUMBERS_FROM if is_long_unit else LONG_NUMBERS_FROM):
        hint = (
            "give the column a date format, or write dates such as 2024-03-04, or times in the study's unit"
        )
        numbers = times.map("{:.15g}".format)
        refuse_cells(numbers, times.notna(), name, "which looks like a date saved as a number", hint)


def _read_option(given: When | None, option: str) -> float | pd.Timestamp | None:
    """A number or a date, from the command line or from Python."""
    if given is None:
        return None
    if not isinstance(given, date):
        with suppress(ValueError):
            if np.isfinite(float(str(given))):
                return float(str(given))
    try:
        day: pd.Timestamp = read_dates(pd.Series([str(given).strip()]), option).iloc[0]
    except InputError as error:
        raise InputError(*(replace(problem, file=option, line=None) for problem in error.problems)) from None
    return day


def _days_in_unit(timing: Timing) -> float:
    unit = timing.unit.strip().lower().removesuffix("s")
    if unit not in DAYS_IN:
        cause = (
            f"dates cannot be turned into {timing.unit}" if unit else "dates need the study's unit of time"
        )
        hint = "give `timing` a `unit` of days, weeks, months or years; or write times as numbers"
        raise mistake(cause, hint, ("timing",))
    return DAYS_IN[unit]
