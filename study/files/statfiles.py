"""Stata, SAS and SPSS files, read by ReadStat."""

import io
import re
from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyreadstat
from pandas.api.types import infer_dtype

from ..errors import mistake
from .dates import ISO_DATE
from .sheet import Sheet, Uses, check_size, choose_table, count_needed, spelling

_READERS = {
    ".dta": pyreadstat.read_dta,
    ".sas7bdat": pyreadstat.read_sas7bdat,
    ".xpt": pyreadstat.read_xport,
    ".sav": pyreadstat.read_sav,
    ".zsav": pyreadstat.read_sav,
    ".por": pyreadstat.read_por,
}
ENDINGS = tuple(_READERS)
_NUMBERS = ("integer", "floating", "mixed-integer-float")  # as pandas names a column's contents

# A SAS transport file is a run of 80-byte records. These open a data set and its rows, in versions 5 and 8.
_RECORD = 80
_DATA_SET_HEADER = re.compile(rb"HEADER RECORD\*{7}(MEMBER  |MEMBV8  )HEADER RECORD!{7}")
_ROWS_HEADER = re.compile(rb"HEADER RECORD\*{7}(OBS     |OBSV8   )HEADER RECORD!{7}")


def read_statistical_file(path: Path, uses: Uses) -> Sheet:
    """Read a file's codes and their labels. What the program itself treats as missing is blank."""
    ending, content = path.suffix.lower(), path.read_bytes()
    if ending == ".xpt":
        content = _one_data_set(content, uses.needed)
    metadata = _metadata(content, ending)
    check_size(metadata.number_rows or 0, metadata.number_columns)
    # A SAS date is a number of days, from which studies take follow-up by subtraction.
    is_sas = ending in (".xpt", ".sas7bdat")
    frame, metadata = _READERS[ending](io.BytesIO(content), disable_datetime_conversion=is_sas)
    wanted_as_dates = [name for name in frame if is_sas and spelling(name) in map(spelling, uses.dates)]
    other_forms = {}
    if wanted_as_dates or _may_code_a_date(uses, as_a_number=not is_sas):
        other = _READERS[ending](io.BytesIO(content), disable_datetime_conversion=not is_sas)[0]
        frame[wanted_as_dates], other[wanted_as_dates] = other[wanted_as_dates], frame[wanted_as_dates]
        other.index += 1
        other_forms = {
            name: other[name] for name in frame if infer_dtype(other[name]) != infer_dtype(frame[name])
        }
    # Whole numbers with a blank among them come as objects, as dates do.
    numbers = [name for name in frame if infer_dtype(frame[name]) in _NUMBERS]
    stored_as = metadata.readstat_variable_types
    frame = frame.astype({name: np.float32 if stored_as[name] == "float" else float for name in numbers})
    return replace(Sheet.of_frame(frame, metadata.variable_value_labels), other_forms=other_forms)


def _may_code_a_date(uses: Uses, as_a_number: bool) -> bool:
    """Return whether any code for a blank could be a date's stored number, or else a date as it is shown."""
    codes = [code for name in uses.needed for code in uses.blank_codes(name)]
    return any(as_a_number or re.match(ISO_DATE, str(code)) for code in codes)


def _metadata(content: bytes, ending: str) -> Any:
    """Return ReadStat's description of a file's columns."""
    return _READERS[ending](io.BytesIO(content), metadataonly=True)[1]


def _one_data_set(library: bytes, needed: Collection[str]) -> bytes:
    """A transport file that holds only the data set with the needed columns.

    ReadStat expects one data set, and would read the headers and rows of a second as more rows of the first.
    """
    starts = [header.start() for header in _DATA_SET_HEADER.finditer(library)]
    if not starts:
        return library  # ReadStat says what is wrong with it
    files = [library[: starts[0]] + library[start:end] for start, end in pairwise([*starts, len(library)])]
    descriptions = [_metadata(file, ".xpt") for file in files]
    needed_counts = [count_needed(metadata.column_names, needed) for metadata in descriptions]
    chosen = choose_table([str(metadata.table_name) for metadata in descriptions], needed_counts, "data set")
    _refuse_cut_short(files[chosen], sum(descriptions[chosen].variable_storage_width.values()))
    return files[chosen]


def _refuse_cut_short(file: bytes, row_width: int) -> None:
    """Refuse a transport file that is cut short.

    The format has no count of rows, but a whole file ends in a whole row and a record's padding.
    """
    header = _ROWS_HEADER.search(file)
    left_over = (len(file) - header.start() - _RECORD) % row_width if header else 0
    if len(file) % _RECORD or file[len(file) - left_over :].strip(b" \0"):
        raise mistake("the file ends in the middle of a row", "it was cut short: copy or export it again")
