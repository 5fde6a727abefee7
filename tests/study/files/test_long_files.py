"""A long column is judged by its distinct cells, and plain numbers by Arrow. Neither changes what is read."""

import numpy as np
import pandas as pd
import pytest

from calibrant.study.errors import InputError
from calibrant.study.files.datafile import read_table

ROWS = 5000


def saved(folder, usual, last):
    path = folder / "data.csv"
    path.write_text("id\tx\n" + "".join(f"{row}\t{x}\n" for row, x in enumerate([*usual, *last])), "utf-8")
    return path


@pytest.mark.parametrize("usual", [np.arange(ROWS) % 3 / 2, np.arange(ROWS) / 2], ids=["few", "many"])
def test_what_comes_late_in_a_column_counts(tmp_path, usual):
    read = read_table(saved(tmp_path, usual, ["NA", " 7 ", "nan", "", "\u22121"]), ["x"])
    np.testing.assert_array_equal(read["x"], [*usual, np.nan, 7, np.nan, np.nan, -1])
    for stray in ("nan(1)", "0x10", "1,5"):
        with pytest.raises(InputError, match=rf":{ROWS + 2}: `x` holds .*\(2 such cells\)"):
            read_table(saved(tmp_path, usual, [stray, stray]), ["x"])


@pytest.mark.parametrize("twin", ["01", "+1", "1.0"])
def test_a_late_code_that_is_the_same_number_is_refused(tmp_path, twin):
    with pytest.raises(InputError, match="which is the same number"):
        read_table(saved(tmp_path, range(ROWS), [twin]), ["x"], factors=["x"])


def test_text_and_blanks_keep_their_rows(tmp_path):
    cells = np.random.default_rng(1).choice(["low", " low", "high", "NA"], ROWS)
    expected = pd.Series(cells, name="x").str.strip().replace("NA", np.nan)
    pd.testing.assert_series_equal(read_table(saved(tmp_path, cells, []), ["x"])["x"], expected)
