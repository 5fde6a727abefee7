"""Stata, SAS and SPSS files, their value labels, and the codes of factors."""

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

import calibrant
from calibrant.study.errors import InputError
from calibrant.study.files.datafile import read_lines, read_table
from calibrant.study.files.sheet import Uses

WRITERS = {
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "por": pyreadstat.write_por,
    "sas7bdat": pyreadstat.write_sas7bdat,
    "xpt": lambda frame, path: pyreadstat.write_xport(frame, path, file_format_version=5),
    "v8.xpt": lambda frame, path: pyreadstat.write_xport(frame, path, file_format_version=8),
}


def trial(rows):
    """Its last column is mostly blank, which is also what pads the end of a transport file."""
    number = np.arange(rows, dtype=float)
    reason = pd.Series("withdrew consent", range(rows), "str").where(number % 7 == 3)
    return pd.DataFrame(
        {"arm": number % 2, "y": np.where(number == 2, np.nan, number / 4 - 1), "why": reason}
    )


def transport(path, frame, name="ADSL", version=5):
    pyreadstat.write_xport(frame, path, table_name=name, file_format_version=version)
    return path.read_bytes()


def labelled(folder, ending, codes, labels):
    path = folder / f"labelled.{ending}"
    WRITERS[ending](pd.DataFrame({"sex": codes, "y": 0.5}), path, variable_value_labels={"sex": labels})
    return path


def read_csv(folder, cells, factors=("code",)):
    (folder / "data.csv").write_text("y,code\n" + "".join(f"1,{cell}\n" for cell in cells))
    return read_table(folder / "data.csv", ["code"], factors)["code"].tolist()


@pytest.mark.parametrize("rows", [4, 5, 60, 61])
@pytest.mark.parametrize("ending", WRITERS)
def test_each_format_gives_every_row(tmp_path, ending, rows):
    WRITERS[ending](trial(rows).fillna({"why": ""}), path := tmp_path / f"trial.{ending}")
    pd.testing.assert_frame_equal(read_table(path, ["arm", "y", "why"]), trial(rows))


@pytest.mark.parametrize("version", [5, 8])
def test_a_transport_file_is_read_from_the_data_set_with_the_needed_columns(tmp_path, version):
    path, events = tmp_path / "library.xpt", pd.DataFrame({"arm": [1.0, 0, 1], "grade": [3.0, 1, 2]})
    first, second = transport(path, trial(9), "ADSL", version), transport(path, events, "ADAE", version)
    path.write_bytes(first + second[3 * 80 :])  # a library's header is three records
    pd.testing.assert_frame_equal(read_table(path, ["arm", "y"]), trial(9))
    pd.testing.assert_frame_equal(read_table(path, ["arm", "grade"]), events)
    with pytest.raises(InputError, match="several data sets could hold the data: ADSL, ADAE"):
        read_table(path, ["arm"])


@pytest.mark.parametrize("lost", [33, 160])
def test_a_transport_file_that_was_cut_short_is_refused(tmp_path, lost):
    path = tmp_path / "cut.xpt"
    path.write_bytes(transport(path, pd.DataFrame(np.ones((50, 3)), columns=list("abc")))[:-lost])
    with pytest.raises(InputError, match="middle of a row"):
        read_table(path)


def test_what_spss_calls_missing_is_blank(tmp_path):
    frame = pd.DataFrame({"score": [4.0, 99, 7]})
    pyreadstat.write_sav(frame, tmp_path / "a.sav", missing_ranges={"score": [99]})
    np.testing.assert_array_equal(read_table(tmp_path / "a.sav")["score"], [4, np.nan, 7])


def test_stata_floats_keep_the_value_that_was_typed(tmp_path):
    pd.DataFrame({"dose": np.float32([0.1, 0.3])}).to_stata(tmp_path / "a.dta", write_index=False)
    assert read_table(tmp_path / "a.dta")["dose"].tolist() == [0.1, 0.3]


@pytest.mark.parametrize("ending", ["dta", "sav"])
@pytest.mark.parametrize("labels", [{1: "0", 2: "1"}, {1: "12.5", 2: "25"}, {1: "No", 2: "Yes"}])
def test_labels_that_could_pass_for_codes_are_refused(tmp_path, ending, labels):
    path = labelled(tmp_path, ending, [1, 2, 2], labels)
    with pytest.raises(InputError, match=r"holds the code \d with the label"):
        read_table(path, ["sex"])
    assert len(read_table(path, ["y"])) == 3
    assert read_table(path, ["sex"], ["sex"])["sex"].tolist() == [labels[1], labels[2], labels[2]]


@pytest.mark.parametrize("labels", [{1: "male", 2: "female"}, {1: "1", 2: "2.0"}, {1: "Yes", 2: "No"}])
def test_other_labels_leave_the_codes(tmp_path, labels):
    assert read_table(labelled(tmp_path, "dta", [1, 2], labels), ["sex"])["sex"].tolist() == [1, 2]


def test_summarize_names_methods_by_their_labels(tmp_path):
    fits = pd.DataFrame({"method": [1, 2, 3, 4] * 2, "b": [1.0, 2, 3, 4, 3, 6, 9, 12]})
    labels = {"method": {1: "Cox", 2: "Weibull", 3: "Weibull"}}
    fits.to_stata(tmp_path / "fits.dta", write_index=False, value_labels=labels)
    summary = calibrant.summarize(
        tmp_path / "fits.dta", tmp_path / "out", estimate="b", truth=0, analysis="method", report=False
    ).summary
    bias = summary.query("measure == 'bias' and subset == 'all'").set_index("analysis")["value"]
    assert bias.to_dict() == {"Cox": 2, "Weibull (2)": 4, "Weibull (3)": 6, "4": 8}


@pytest.mark.parametrize(
    "cells",
    [["Yes", "No", "Unknown"], ["250.0", "250.00", "V45"], ["90071992547409920", "90071992547409921"]],
)
def test_a_factor_keeps_each_of_its_levels(tmp_path, cells):
    assert read_csv(tmp_path, cells) == cells


def test_a_factor_of_plain_numbers_or_of_yes_and_no_stays_numeric(tmp_path):
    assert read_csv(tmp_path, ["1", "2.5", "1"]) == [1, 2.5, 1]
    assert read_csv(tmp_path, ["Yes", "no", "YES"]) == [1, 0, 1]
    assert read_csv(tmp_path, ["250.0", "250.00"], factors=()) == [250, 250]


def test_codes_saved_as_text_stay_apart():
    codes = pd.DataFrame({"icd": ["250.0", "250.00"], "id": [2**60, 2**60 + 1]})
    assert read_table(codes, list(codes), list(codes)).nunique().tolist() == [2, 2]


@pytest.mark.parametrize(
    ("cells", "factors", "words"),
    [
        (["428.1", "428.10"], ["code"], "`428.10`, and elsewhere `428.1`, which is the same number"),
        (["Yes", "No", "Yes", "Y"], ["code"], "`Y`, and elsewhere `Yes`"),
        (["1", "#REF!"], ["code"], "not a category"),
        (["Yes", "No", "Former"], [], r"write C\(code\)"),
    ],
)
def test_levels_with_two_readings_are_refused(tmp_path, cells, factors, words):
    with pytest.raises(InputError, match=words):
        read_csv(tmp_path, cells, factors)


def with_date_format(path, stored):
    """Save these numbers in a column that its program shows as dates, beside a column of plain numbers."""
    frame = pd.DataFrame({"DIED": stored, "DOSE": stored}, dtype=float)
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in [list(frame), *frame.to_numpy().tolist()]:
            book.active.append(row)
        for cell in book.active["A"][1:]:
            cell.number_format = "yyyy-mm-dd"
        book.save(path)
    else:
        write, shown = {
            ".dta": (pyreadstat.write_dta, "%td"),
            ".xpt": (pyreadstat.write_xport, "DATE9."),
            ".sav": (pyreadstat.write_sav, "DATE11"),
        }[path.suffix]
        write(frame, str(path), variable_format={"DIED": shown})
    return path


# The number that each program stores for 4 March 2024, and for 31 December 9999.
STORED = {
    ".xlsx": (45355, 2958465),
    ".dta": (23439, 2936549),
    ".xpt": (23439, 2936549),
    ".sav": (13928889600, 265621593600),
}


@pytest.mark.parametrize("as_dates", [(), ("died",)])
@pytest.mark.parametrize("code", [99999, -999, "9999-12-31"])
@pytest.mark.parametrize("ending", STORED)
def test_a_code_blanks_a_date_as_it_is_shown_and_as_it_is_stored(tmp_path, ending, code, as_dates):
    real, last_day = STORED[ending]
    path = with_date_format(tmp_path / f"a{ending}", [real, last_day if code == "9999-12-31" else code, real])
    table = read_lines(path, Uses(["died", "dose"], dates=as_dates, blank={"died": [code]}))
    assert table["died"].isna().tolist() == [False, True, False] and table["dose"].notna().all()
    assert not as_dates or table["died"].iloc[0] == pd.Timestamp("2024-03-04")
