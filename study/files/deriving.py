"""The lines of `columns:`, worked out on a data file's table from top to bottom."""

import numpy as np
import pandas as pd

from ..columns import texts_compared
from ..derived import check_derived, sources_of
from ..errors import InputError, Mistakes, Problem, mistake, placed, suggest
from ..language.evaluate import evaluate
from ..language.expression import Name, Node, calls, names, text, walk
from ..language.functions import OVER_PARTICIPANTS, Array
from ..schema import Study
from .datafile import as_values, in_file, vectors_in
from .date_arithmetic import BLANK, Kind, as_dates, as_days, kind_of, with_day_numbers
from .refusals import refuse_cells
from .text_levels import check_texts


def with_derived(study: Study, frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return the table with the study's `columns`, and any warnings. A vector becomes `y[0]`, `y[1]`, ..."""
    vectors = vectors_in(frame, sources_of(study.columns))
    mistakes = Mistakes()
    _require_sources(study, [*frame.columns, *vectors], frame.attrs["file"], mistakes)
    shapes = check_derived(study, mistakes, {name: len(elements) for name, elements in vectors.items()})
    if mistakes:
        raise InputError(*mistakes)

    frame, notes = frame.copy(), list[str]()
    kinds = {str(name): Kind.DATE for name, column in frame.items() if column.dtype.kind == "M"}
    for name, written in study.columns.items():
        with placed("columns", name):
            line = with_day_numbers(written, kinds)
            for column, texts in texts_compared([line]).items():
                # At a look, a category may be one that nobody has yet.
                notes += check_texts(frame.get(column, pd.Series()), texts, must_occur=not study.all_looks)
            values = _calculated(line, frame, name)
            kinds[name] = kind_of(written, kinds)
            _check_unit(study, name, written, kinds[name])
        frame = frame.drop(columns=[name, *vectors_in(frame, [name]).get(name, ())], errors="ignore")
        for label, element in zip(shapes[name].labels(name), values.T, strict=True):
            derived = pd.Series(element, frame.index, dtype="str" if values.dtype == object else float)
            frame[label] = as_dates(derived) if kinds[name] is Kind.DATE else derived
    return frame, notes


def _require_sources(study: Study, in_table: list[str], file: str, mistakes: Mistakes) -> None:
    """Note each name that is neither a column of the file nor a line above."""
    known = list(in_table)
    for name, line in study.columns.items():
        for absent in sorted(names(line) - set(known)):
            hint = "a line reads only those above it" if absent in study.columns.keys() - {name} else ""
            mistakes.add(f"{file} has no column `{absent}`", hint or suggest(absent, known), "columns", name)
        known.append(name)


def _calculated(line: Node, frame: pd.DataFrame, name: str) -> Array:
    """A line's value, with a row for each participant and a column for each element."""
    read = names(line)
    table = frame[[column for column in frame if column.partition("[")[0] in read or column in read]]
    days = {str(label): as_days(column) for label, column in table.items() if column.dtype.kind == "M"}
    inputs = as_values(table.assign(**days), read)
    _refuse_dates_as_digits(line, frame)
    result = evaluate(line, inputs, np.ones((1, len(frame), 1), bool), clean=True)[0]
    result = np.broadcast_to(result, (len(frame), result.shape[-1]))
    if result.dtype == object:
        return result

    is_wrong = np.isinf(result).any(1)
    if BLANK not in walk(line):
        is_wrong |= np.isnan(result).any(1) & table.notna().all(axis=1).to_numpy()
    if is_wrong.any():
        hint = "look for a division by 0, or the log of 0 or less; `where(condition, x, 0/0)` gives a blank"
        if calls(line, *OVER_PARTICIPANTS):
            hint = "a summary passes over blanks only if told to, as in mean(x, among=not missing(x))"
        cause = f"`{name}: {text(line)}` is not a finite number in {is_wrong.sum():,} of the rows"
        raise InputError(Problem(cause, hint, file=frame.attrs["file"], line=int(frame.index[is_wrong][0])))
    return result


def _refuse_dates_as_digits(line: Node, frame: pd.DataFrame) -> None:
    """Refuse to subtract dates that were saved as 20240304, whose difference is not a number of days."""
    for difference in calls(line, "-"):
        for name in (side.id for side in difference.args if isinstance(side, Name) and side.id in frame):
            numbers = frame[name].dropna()
            if numbers.dtype.kind != "f" or not numbers.between(19000101, 21001231).all():
                continue
            digits = numbers.map("{:.15g}".format).astype("str")
            is_date = pd.to_datetime(digits, format="%Y%m%d", errors="coerce").notna()
            if is_date.all():
                with in_file(frame):
                    why = "which looks like a date saved as a number"
                    refuse_cells(digits, is_date, name, why, "write dates such as 2024-03-04")


def _check_unit(study: Study, name: str, line: Node, kind: Kind) -> None:
    """Refuse a number of days where the study's clock would read it in another unit."""
    timing = study.timing
    if timing is None or kind is not Kind.DAYS or timing.unit.strip().lower() in ("", "day", "days"):
        return
    if name in {timing.entry, *timing.events, *names(*timing.delay.values())}:
        hint = f"divide it by the days in that unit, as in ({text(line)})/30.4375 for months"
        raise mistake(f"`{name}` is in days, but the study's times are in {timing.unit}", hint)
