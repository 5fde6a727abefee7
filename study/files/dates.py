"""Dates as people and programs save them. Whether the day or the month comes first is never guessed."""

import pandas as pd

from .numerals import are_numerals
from .refusals import cell_mistake, refuse_cells

_AS_ISO = "write dates with the year first, as in 2024-03-04"
ISO_DATE = r"\d{4}-\d\d-\d\d"
_YEAR_FIRST = r"\d{4}[-/. ]"
_YEAR_LAST = r"^(\d{1,2})[-/. ]+(\d{1,2})[-/. ]+(\d+)"  # as in 03/04/2024, which has two readings
_TIME_OF_DAY = r"(?i)[T :,]+\d{1,2}:\d\d.*$"  # with any time zone: the day is the one that was written
_PART = r"\d+|[A-Za-z]{3,}"  # a day, a month or a year


def holds_dates(cells: pd.Series) -> bool:
    """Return whether at least half the distinct cells of a column of text have a day, a month and a year."""
    filled = cells.dropna().drop_duplicates()
    is_date = (filled.str.count(_PART) >= 3) & ~are_numerals(filled)
    return bool(is_date.any() and is_date.mean() >= 0.5)


def read_dates(cells: pd.Series, name: str) -> pd.Series:
    """Read a column of text as days. A date such as 03/04/2024 is read as one such as 13/04/2024 shows."""
    filled = cells.dropna().drop_duplicates()
    if filled.str.fullmatch(ISO_DATE).all():  # as most are
        dates = pd.to_datetime(cells, format="ISO8601", errors="coerce")
        refuse_cells(cells, dates.isna() & cells.notna(), name, "which is not a date", _AS_ISO)
        return dates
    days = filled.str.replace(_TIME_OF_DAY, "", regex=True)
    refuse_cells(filled, days.str.count(_PART) < 3, name, "which is not a whole date", _AS_ISO)
    numbers = days.str.extract(_YEAR_LAST)
    has_short_year = numbers[2].str.len() < 4
    refuse_cells(filled, has_short_year, name, "in which any of the numbers could be the year", _AS_ISO)

    is_day_first = _day_comes_first(filled, numbers[0].astype(float), numbers[1].astype(float), name)
    dates = pd.to_datetime(days, format="mixed", dayfirst=is_day_first, errors="coerce")
    is_year_first = days.str.match(_YEAR_FIRST)
    dates[is_year_first] = pd.to_datetime(
        days[is_year_first].str.replace("[/. ]", "-", regex=True), format="ISO8601", errors="coerce"
    )
    refuse_cells(filled, dates.isna(), name, "which is not a date", _AS_ISO)
    return dates.set_axis(filled).reindex(cells).set_axis(cells.index).rename(cells.name)


def as_iso_text(days: pd.Series) -> pd.Series:
    """Write whole days as in 2024-03-04. Each distinct day is written once, since writing is slow."""
    positions, distinct = pd.factorize(days, use_na_sentinel=False)
    return pd.Series(distinct.astype("str").take(positions), days.index)


def _day_comes_first(cells: pd.Series, first: pd.Series, second: pd.Series, name: str) -> bool:
    """Tell the order from a number above 12. `first` and `second` are blank in dates of another form."""
    shows_day_first, shows_month_first = first > 12, second > 12
    if shows_day_first.any() and shows_month_first.any():
        why = f"and elsewhere `{cells[shows_day_first].iloc[0]}`, so the day and the month change places"
        raise cell_mistake(cells, shows_month_first, name, why, _AS_ISO)
    if not shows_day_first.any() and not shows_month_first.any():
        why = "and nothing shows whether the day or the month comes first"
        refuse_cells(cells, first.notna() & (first != second), name, why, _AS_ISO)
    return not shows_month_first.any()
