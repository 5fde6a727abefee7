"""A data file as a study reads it: with its `blank` codes, its derived `columns` and its categories."""

import warnings
from collections.abc import Set

import pandas as pd

from ..columns import columns_read, expressions_of, factor_columns, texts_compared
from ..derived import reserved_names, sources_of
from ..errors import mistake, placed, suggest
from ..language.expression import Name, names
from ..language.functions import Array
from ..schema import Study
from ..stale_columns import refuse_stale_columns
from .datafile import Data, as_values, read_lines
from .date_arithmetic import possible_dates
from .dates import as_iso_text
from .deriving import with_derived
from .sheet import Uses
from .text_levels import check_texts

# A replay's data have this column. They hold the study's own columns, to which `columns` and `blank` would do
# harm: a simulated treatment would give way to the one that the cohort's rows really had.
ALREADY_DERIVED = "already_derived"


def read_cohort(study: Study) -> dict[str, Array]:
    """Return the columns of the study's `cohort`, each with shape (1, participants, elements)."""
    assert study.cohort
    needed = columns_read(study)
    refuse_stale_columns(study, needed)
    with placed("cohort"):
        frame, notes = read_for_study(study, study.source.folder / study.cohort, needed)
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return as_values(frame, needed | study.columns.keys())


def read_for_study(
    study: Study, data: Data, needed: Set[str], dates: Set[str] = frozenset()
) -> tuple[pd.DataFrame, list[str]]:
    """Return the table, indexed by line, and any warnings. Only the columns named as `dates` stay dates."""
    frame = read_lines(data, uses_of(study, needed, dates))
    if ALREADY_DERIVED in frame:
        study = study.model_copy(update={"columns": {}, "blank": []})
        frame = read_lines(data, uses_of(study, needed, dates)).drop(columns=ALREADY_DERIVED)
    for name in study.blank if isinstance(study.blank, dict) else ():
        if name not in frame:
            cause = f"{frame.attrs['file']} has no column `{name}`"
            raise mistake(cause, suggest(name, frame.columns), ("blank", name))
    frame, notes = with_derived(study, frame)
    renamed = sources_of(study.columns) & reserved_names(study)
    frame = frame.drop(columns=sorted(renamed), errors="ignore")
    for name in [name for name in frame if frame[name].dtype.kind == "M" and name not in dates]:
        frame[name] = as_iso_text(frame[name])
    for name, texts in texts_compared(expressions_of(study)).items():
        if name in frame:
            notes += check_texts(frame[name], texts, must_occur=False)
    return frame, list(dict.fromkeys(notes))


def uses_of(study: Study, needed: Set[str], dates: Set[str]) -> Uses:
    """What the study does with the file's own columns, found by following `columns` from bottom to top."""
    needed, factors, dates = set(needed), factor_columns(study), set(dates)
    as_text = set(texts_compared(expressions_of(study)))
    for name, line in reversed(list(study.columns.items())):
        for role in (factors, as_text, dates):
            if name in role:
                role.remove(name)
                if isinstance(line, Name):  # a column that is only renamed is read as its new name is
                    role.add(line.id)
        needed = (needed - {name}) | names(line)
        as_text |= texts_compared([line]).keys()
        dates |= possible_dates(line)
    if isinstance(study.blank, dict):
        needed |= study.blank.keys()
    return Uses(needed, factors | as_text, labels=as_text, by_label=as_text, dates=dates, blank=study.blank)
