"""A real trial's file as the study's columns, in order of entry and up to its cut-off."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ....study.columns import columns_read, names_analysed, names_scheduled
from ....study.derived import reserved_names
from ....study.errors import mistake
from ....study.files.datafile import (
    Data,
    as_values,
    in_file,
    read_as_written,
    require_binary,
    require_columns,
    vectors_in,
)
from ....study.files.refusals import refuse_blank_cells, refuse_cells
from ....study.files.study_table import read_for_study, uses_of
from ....study.language import rounding
from ....study.language.distributions import RANDOM
from ....study.language.evaluate import evaluate
from ....study.language.expression import calls, names
from ....study.language.functions import Array
from ....study.scenarios import Scenario
from ....study.schema import Study, Timing
from .calendar import Calendar, When, on_the_clock
from .cutoff import stated_name


@dataclass(frozen=True)
class RealFile:
    """The rows that had entered by the cut-off. `later` counts the others.

    A file `enters_by_row` if it has no entries, and the study gives them by the row number.
    """

    frame: pd.DataFrame
    values: dict[str, Array]
    calendar: Calendar
    notes: list[str]
    identifiers: pd.Series | None
    later: int = 0
    enters_by_row: bool = False


def read_real(
    study: Study,
    scenario: Scenario,
    data: Data,
    cutoff: When | None,
    start: When | None,
    identifier: str | None,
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
    frame, notes = read_for_study(study, data, needed, dated)
    frame = frame.drop(columns=_unrelated(study, frame), errors="ignore")

    required = ((names_analysed(study) | names_scheduled(study)) & study.lines.keys()) | set(timed)
    vectors = vectors_in(frame, needed | study.columns.keys())
    enters_by_row = timing is not None and _add_entries(study, scenario, frame)
    require_columns(frame, sorted((required - vectors.keys()) | dated))
    for treatment in study.weighting.treatment if study.weighting else ():
        require_binary(frame, treatment)
    for name in map(stated_name, timed):
        if name not in frame and name not in vectors:
            _refuse_misspelt(name, frame)
        for column in vectors.get(name, [name] if name in frame else []):
            require_binary(frame, column)

    if not (timing and timing.entry) and "row" in names_analysed(study):
        notes.append("an analysis reads `row`, so the file's rows are taken to be in order of entry")

    calendar, rows = Calendar(), len(frame)
    if timing:
        with in_file(frame):
            frame, calendar = on_the_clock(frame, timing, cutoff, start)
            frame = _entered(frame, timing, calendar)
            _check_events(study, frame, timing)
    values = as_values(frame.drop(columns="row", errors="ignore"), vectors)
    identifiers = None
    if identifier is not None:
        identifiers = read_as_written(data, uses_of(study, needed, dated), identifier)[frame.index]
        notes += _doubts_about(identifiers)
    return RealFile(frame, values, calendar, notes, identifiers, rows - len(frame), enters_by_row)


def _refuse_misspelt(optional: str, frame: pd.DataFrame) -> None:
    """Refuse a column such as `Y pending`, which would be passed over as if the file had no `y_pending`."""

    def letters(name: str) -> str:
        return "".join(filter(str.isalnum, name.partition("[")[0].casefold()))

    for column in frame:
        if letters(column) == letters(optional):
            cause = f"{frame.attrs['file']} has a column `{column}`, which looks meant for `{optional}`"
            raise mistake(cause, f"name it `{optional}`, or something quite different")


def _doubts_about(identifiers: pd.Series) -> Iterator[str]:
    """Warn of identifiers that do not tell the rows apart. Each row is analysed as one participant."""
    name, repeats = identifiers.name, identifiers[identifiers.notna() & identifiers.duplicated()]
    if identifiers.isna().any():
        yield f"`{name}` is blank in {identifiers.isna().sum():,} of the rows"
    if len(repeats):
        yield (
            f'`{name}` repeats in {len(repeats):,} of the rows, first as "{repeats.iloc[0]}"; '
            "each row is analysed as one participant"
        )


def _unrelated(study: Study, frame: pd.DataFrame) -> list[str]:
    """The columns whose names the study uses for something else. They must not change its analyses."""
    taken, analysed = reserved_names(study), names_analysed(study)
    for name in sorted(taken & set(frame.columns) & analysed):
        cause = f"the data have a column `{name}`, and an analysis reads the study's own `{name}`"
        raise mistake(cause, f"rename it, in the file or by a line `other_name: {name}` under `columns:`")
    estimands = study.estimands.keys() - _may_be_columns(study)
    if not study.lines or study.cohort:  # nothing then says which names are columns
        return [*taken, *estimands]
    named = {"look", "clock", "participants"} if study.all_looks else set[str]()
    for analysis in study.analyses.values():
        named |= {*(analysis.model or ()), *analysis.predict_with}
        named |= {rule for section in study.rule_sections(analysis) for rule in section}
    return [*taken, *estimands, *({*named, *study.estimands} - study.lines.keys())]


def _may_be_columns(study: Study) -> set[str]:
    """The estimands that only a user's function estimates. Bambi names a coefficient after its column."""
    if not any(analysis.code for analysis in study.analyses.values()):
        return set()
    return set(study.estimands).difference(*(analysis.model or () for analysis in study.analyses.values()))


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
