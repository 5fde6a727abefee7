"""The CSV writer against that of pandas."""

import numpy as np
import pandas as pd
import pytest

from calibrant.results.run_folder import read_csv, write_csv


def assert_as_pandas_writes(frame, path):
    write_csv(frame, path)
    assert path.read_bytes().decode() == frame.to_csv(index=False, lineterminator="\r\n")


def test_numbers_of_every_size_are_spelt_as_pandas_spells_them(tmp_path):
    rng = np.random.default_rng(1)
    drawn = rng.normal(size=12_000) * 10.0 ** rng.integers(-20, 20, 12_000)
    powers = np.concatenate([10.0 ** np.arange(-20, 20), 2.0 ** np.arange(-40, 60)])
    edges = [powers, np.nextafter(powers, 0), np.nextafter(powers, np.inf), [0, np.inf, np.nan, 5e-324]]
    numbers = np.concatenate([drawn, drawn.round(2), *edges])
    assert_as_pandas_writes(pd.DataFrame({"x": numbers, "negative": -numbers}), tmp_path / "table.csv")


EVERY_TYPE = pd.DataFrame(
    {
        "text, quoted": ['a "b"', "c,d", "e\nf", None],
        "plain": ["", " é ", "g\rh", "1.0"],
        "whole": [1, -2, 2**62, 0],
        "flag": [True, False, True, True],
        "flag or blank": pd.array([True, None, False, True], "boolean"),
        "whole or blank": pd.array([1, None, 3, 4], "Int64"),
        "single": np.array([0.1, np.nan, -np.inf, 2], np.float32),
        "mixed": [1, 1.0, True, -np.inf],
        "lists": [[1, 2], (3,), None, "x"],
        "category": pd.Categorical(["a", None, "b", "a"]),
        7: np.nan,
    }
)


@pytest.mark.parametrize(
    "frame",
    [EVERY_TYPE, EVERY_TYPE.head(0), EVERY_TYPE[["plain"]], EVERY_TYPE[["whole", "whole"]], pd.DataFrame()],
    ids=["every type", "no rows", "one column", "repeated heading", "empty"],
)
def test_other_values_are_spelt_as_pandas_spells_them(frame, tmp_path):
    assert_as_pandas_writes(frame, tmp_path / "table.csv")


def test_a_formula_is_guarded_and_read_back_as_it_was(tmp_path):
    frame = pd.DataFrame({"=name": ["=1+1", "'@a", "-1.5", "-a,b"]})
    write_csv(frame, path := tmp_path / "table.csv")
    assert path.read_text().splitlines() == ["'=name", "'=1+1", "''@a", "-1.5", '"\'-a,b"']
    pd.testing.assert_frame_equal(read_csv(path, {}), frame)
