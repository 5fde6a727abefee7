"""A real trial's file as the study's columns, in order of entry and up to its cut-off."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count, takewhile
from os import PathLike

import numpy as np
import pandas as pd

from ....study.columns import columns_read, factor_columns, names_analysed, names_scheduled
from ....study.errors import InputError, mistake
from ....study.files.datafile import as_values, read_lines, require_binary, require_columns
from ....study.files.refusals import refuse_blank_cells, refuse_cells
from ....study.files.sheet import Uses
from ....study.language import rounding
from ....study.language.distributions import RANDOM
from ....study.language.evaluate import evaluate
from ....study.language.expression import calls, names
from ....study.language.functions import Array
from ....study.scenarios import Scenario, scenarios
from ....study.schema import Study, Timing
from .calendar import Calendar, When, on_the_clock
from .cutoff import stated_name

type Data = str | PathLike[str] | pd.DataFrame


@dataclass(frozen=True)
class RealFile:
    """The rows that had entered by the cut-off. `later` counts the others.

    A file `enters_by_row` if it has no entries, and the study gives them by the row number.
    """

    frame: pd.DataFrame
    values: dict[str, Array]
    calendar: Calendar
    later: int = 0
    enters_by_row: bool = False


def read_real(
    study: Study, scenario: Scenario, data: Data, cutoff: When | None, start: When | None
) -> RealFile:
    """Read the columns that the analyses and the clock need."""
    timing = study.timing if study.timing and study.timing.entry else None
    if timing is None and (cutoff is not None or start is not None):
        hint = "add `timing:` with an `entry`; or leave it out, and give only the rows that are analysed"
        raise mistake(
            f"`--{'start' if cutoff is None else 'cutoff'}` is given, but the study has no clock", hint
        )
    timed = [*timing.delay, *timing.events, *timing.events.values()] if timing else []
    dated = {str(timing.entry), *timing.events} if timing else set()
    needed = (columns_read(study) - study.estimands.keys()) | set(map(stated_name, timed))
    frame = read_lines(data, Uses(needed, factor_columns(study), dates=dated))
    frame = frame.drop(columns=_unrelated(study, frame), errors="ignore")

    required = ((names_analysed(study) | names_scheduled(study)) & study.lines.keys()) | set(timed)
    vectors = {name: _elements(frame, name) for name in (*required, *map(stated_name, timed))}
    vectors = {name: elements for name, elements in vectors.items() if elements and name not in frame}
    enters_by_row = timing is not None and _add_entries(study, scenario, frame)
    require_columns(frame, sorted((required | dated) - vectors.keys()))
    for treatment in study.weighting.treatment if study.weighting else ():
        require_binary(frame, treatment)
    for name in map(stated_name, timed):
        for column in vectors.get(name, [name] if name in frame else []):
            require_binary(frame, column)

    calendar, rows = Calendar(), len(frame)
    with _in_file(frame):
        for column in (element for elements in vectors.values() for element in elements):
            _require_numbers(frame[column])
        if timing:
            frame, calendar = on_the_clock(frame, timing, cutoff, start)
            frame = _entered(frame, timing, calendar)
            _check_events(study, frame, timing)
    values = as_values(frame.drop(columns="row", errors="ignore"))
    for name, elements in vectors.items():
        values[name] = np.concatenate([values.pop(element) for element in elements], axis=-1)
    return RealFile(frame, values, calendar, rows - len(frame), enters_by_row)


def _unrelated(study: Study, frame: pd.DataFrame) -> list[str]:
    """The columns whose names the study uses for something else. They must not change its analyses."""
    in_scenarios = {name for scenario in scenarios(study) for name in scenario.values}
    taken, analysed = {"row", "n", *study.parameters, *study.state, *in_scenarios}, names_analysed(study)
    for name in sorted(taken & set(frame.columns) & analysed):
        cause = f"the data have a column `{name}`, and an analysis reads the study's own `{name}`"
        raise mistake(cause, "rename the column; if the analysis is to read it, use the new name there too")
    if not study.lines or study.cohort:  # nothing then says which names are columns
        return [*taken, *study.estimands]
    named = {"look", "clock", "participants"} if study.all_looks else set[str]()
    for analysis in study.analyses.values():
        named |= {*(analysis.model or ()), *analysis.predict_with}
        named |= {rule for section in study.rule_sections(analysis) for rule in section}
    return [*taken, *study.estimands, *(named - study.lines.keys())]


def _elements(frame: pd.DataFrame, name: str) -> list[str]:
    """The columns `y[0]`, `y[1]` and so on that hold a vector."""
    return list(takewhile(frame.__contains__, (f"{name}[{position}]" for position in count())))


def _add_entries(study: Study, scenario: Scenario, frame: pd.DataFrame) -> bool:
    """Add the entries if the file has none and the study computes them from the row, and say if it did."""
    assert study.timing and study.timing.entry
    entry, line = study.timing.entry, study.lines.get(study.timing.entry)
    values = scenario.arrays() | {"row": np.arange(len(frame), dtype=float)[None, :, None]}
    if entry == "row":
        frame[entry] = values["row"].ravel()
        return True
    if entry in frame or line is None or calls(line, *RANDOM) or not names(line) <= values.keys():
        return False
    frame[entry] = np.broadcast_to(evaluate(line, values).ravel(), len(frame))
    return True


def _entered(frame: pd.DataFrame, timing: Timing, calendar: Calendar) -> pd.DataFrame:
    if calendar.cutoff is None:
        return frame
    entries = frame[timing.entry].to_numpy()
    has_entered = rounding.less_or_tied(entries, np.array(calendar.cutoff))
    if not has_entered.any():
        cause = f"nobody has entered by the cut-off: the first entry is at {calendar.written(entries[0])}"
        raise mistake(cause, "check `--cutoff`")
    return frame[has_entered]


def _check_events(study: Study, frame: pd.DataFrame, timing: Timing) -> None:
    """Refuse a follow-up time that is negative, and a blank that the study does not expect."""
    for time, indicator in timing.events.items():
        require_binary(frame, indicator)
        is_negative = rounding.less(frame[time].to_numpy(), np.zeros(1))
        hint = "give the time since entry, or the date on which follow-up ended"
        refuse_cells(frame[time], pd.Series(is_negative, frame.index), time, "which is before entry", hint)
        for name in (time, indicator) if study.missing.keys().isdisjoint((time, indicator)) else ():
            hint = f"someone with no event has `{indicator}` 0, and as `{time}` their follow-up so far"
            refuse_blank_cells(frame[name], name, hint)


def _require_numbers(column: pd.Series) -> None:
    if column.dtype.kind != "f":
        is_text = column.notna() & pd.to_numeric(column, errors="coerce").isna()
        wrong = is_text if is_text.any() else column.notna()
        refuse_cells(column, wrong, str(column.name), "which is not a number", "write a plain number")


@contextmanager
def _in_file(frame: pd.DataFrame) -> Iterator[None]:
    """Name the data file in a mistake that has one of its lines."""
    try:
        yield
    except InputError as error:
        file = frame.attrs["file"]
        problems = (replace(problem, file=file) if problem.line else problem for problem in error.problems)
        raise InputError(*problems) from None
