import random
import struct

import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook

from calibrant.study import limits
from calibrant.study.errors import InputError
from calibrant.study.files.datafile import as_values, read_table, require_binary, require_columns

TABLE = pd.DataFrame({"arm": [0.0, 1, 1], "y": [1234.5, np.nan, -0.25], "site": ["a, b", "c", np.nan]})
PLAIN = 'arm,y,site\n0,1234.5,"a, b"\n1,,c\n1,-0.25,\n'
SEMICOLONS = "arm;y;site\n0;1234,5;a, b\n1;;c\n1;-0,25;\n"
SAVED = {
    "plain": PLAIN,
    "Windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old Mac": PLAIN.replace("\n", "\r").rstrip(),
    "semicolons": SEMICOLONS,
    "stated separator": "sep=;\n" + SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "title": "Trial 12, exported today\n\n" + PLAIN,
    "padded title": "Trial 12;;\nSite;all;\n;;\n" + SEMICOLONS,
    "empty rows and columns": "".join(f",{line},,\n,,,,,\n" for line in PLAIN.splitlines()),
    "write.csv": '"","arm","y","site"\n"1",0,1234.5,"a, b"\n"2",1,NA,"c"\n"3",1,-0.25,NA\n',
    "write.table": '"arm"\t"y"\t"site"\n"1"\t0\t1234.5\t"a, b"\n"2"\t1\tNA\t"c"\n"3"\t1\t-0.25\tNA\n',
    "words": 'arm,y,site\nNo,1.2345E+03,"a, b"\nYES,#N/A,c\nTRUE,\u22120.25,.\n',
    "spaces": 'arm , y , site\n0 , 1234.5 , "a, b"\n1 , NaN , c \n1 , -.25 , \n',
    "thousands": PLAIN.replace("1234.5", '"1,234.50"'),
    "continental thousands": SEMICOLONS.replace("1234", "1.234"),
    "spaced thousands": SEMICOLONS.replace("1234", "1\u202f234"),
}


@pytest.fixture
def read(tmp_path):
    def read(text, needed=("arm", "y", "site")):
        (tmp_path / "data.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_table(tmp_path / "data.csv", needed)

    return read


@pytest.mark.parametrize("needed", [(), ("arm", "y", "site")])
@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_one_table(read, way, needed):
    if "title" in way and not needed:  # two cells of a title could be a header without R's row names
        needed = ["y"]
    pd.testing.assert_frame_equal(read(SAVED[way], needed), TABLE)


def test_needed_names_match_loosely_when_that_is_unambiguous(read):
    pd.testing.assert_frame_equal(read(PLAIN.replace("arm,y", " ARM ,Y")), TABLE)
    assert read("Y,y\n1,2\n")["y"].item() == 2
    assert list(read("Age\n1\n", ["age", "Age"])) == ["Age"]
    assert read('"y" "arm"\n"1" 2.5 0\n"2" 3.5 1\n')["y"].tolist() == [2.5, 3.5]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ('arm,y\n0,5\n1,"1,234"\n', 3, "`1,234`, where `,` could mark decimals or thousands"),
        ("arm;y\n0;1,234\n1;2,345\n", 2, "`1,234`"),
        ("arm;y\n0;1.234\n1;2.345\n", 2, "`1.234`"),
        ("arm\ty\tz\n0\t1.234\t0,5\n", 2, "`1.234`"),
        ("arm;y\n0;1,5\n0;2,5\n1;2.5\n", 4, "another decimal mark"),
        ("arm,y\n0,1.5\n\n1,<0.5\n", 4, "`<0.5`, among numbers"),
        ("arm,y\n0,n/a?\n1,2\n", 2, "`n/a?`"),
        ("arm,y\n0,12%\n1,13%\n", 2, "`12%`"),
        ("arm,y\n0,#DIV/0!\n1,2\n", 2, "#DIV/0!"),
        ("arm,y\nyes,1\nno,1\nyse,2\n", 4, "`yse`"),
        ("arm,y\n0,Inf\n1,2\n", 2, "not finite"),
        ("arm,y,y\n0,1,2\n", 1, "columns 2 and 3"),
        ("Arm,ARM\n0,1\n", 1, "could both be `arm`"),
        ("site\nLeeds\nleeds\nLeeds\n", 3, "`leeds`, and elsewhere `Leeds`"),
        ("site\nLeeds\nLeeds\nLeeds.\n", 4, "`Leeds.`, and elsewhere"),
        ("arm,y\n0,1,5\n1,2,5\n", 2, "3 cells"),
        ("arm,y,site\n0,1,a\n1,2", 3, "2 cells"),
        ('arm,y,site\n0,1,"a\n1,2,b\n', 2, "quotes"),
        ("id,y\n1,5\n2,6\nTotal,11\n", 4, "total"),
        ("id,y\n1,5\n2,6\nSource: the registry,\n", 4, "note"),
        ("arm,y\n0,1\narm,y\n1,2\n", 3, "`arm`"),
        ("arm,y\n", None, "no rows"),
        ("\n\n", None, "empty"),
        ("site\nGenève\n".encode("cp1252"), None, "UTF-8"),
        ("arm,y\n0,1\n".encode("utf-16"), None, "UTF-8"),
    ],
)
def test_what_is_ambiguous_stops_with_its_place(read, text, line, words):
    with pytest.raises(InputError) as caught:
        read(text)
    problem = caught.value.problems[0]
    assert problem.file.endswith("data.csv")
    assert (problem.line, words in problem.cause, bool(problem.hint)) == (line, True, True), problem


def test_the_rest_of_the_file_settles_the_decimal_mark(read):
    assert read("y;z\n1,234;0,5\n")["y"].item() == 1.234
    assert read("y;z\n1.234;0.5\n")["y"].item() == 1.234
    assert read("y,z\n1.234,5\n")["y"].item() == 1.234


def test_only_needed_columns_raise_errors(read):
    frame = read("y,lab,x,x\n1,<0.5,1,2\n2,3,1,2\n")
    assert frame.to_dict("list") == {"y": [1, 2], "lab": ["<0.5", "3"]}


def test_words_for_nothing_stay_categories_among_text(read):
    assert read("site\nnull\nNone\nF\n")["site"].tolist() == ["null", "None", "F"]


def test_numbers_are_read_to_the_last_bit(read):
    values = np.random.default_rng(1).normal(size=200) * 10.0 ** np.arange(-100, 100)
    assert read("y\n" + "\n".join(map(repr, values.tolist())))["y"].tolist() == values.tolist()


def test_typed_formats_and_frames(tmp_path):
    TABLE.to_parquet(tmp_path / "data.parquet")
    TABLE.astype({"arm": int}).to_stata(
        tmp_path / "data.dta", write_index=False, value_labels={"arm": {0: "no"}}
    )
    TABLE.to_excel(tmp_path / "data.XLSX", startrow=2, startcol=1, engine="openpyxl")
    frame = TABLE.astype({"arm": "boolean", "y": "Float64", "site": "category"}).set_index("arm")
    for source in (*tmp_path.iterdir(), frame):
        pd.testing.assert_frame_equal(read_table(source, ["arm", "y"]), TABLE)


def test_single_precision_keeps_the_value_that_was_typed():
    assert read_table(pd.DataFrame({"dose": np.float32([0.1])}))["dose"].item() == 0.1


def test_a_workbook_is_read_from_the_sheet_with_the_needed_columns(tmp_path):
    book = Workbook()
    book.active.append(["Notes on the trial"])
    sheet = book.create_sheet("Data")
    for row in (["arm", "y"], [False, 1.234], [True, "2.5"]):
        sheet.append(row)
    book.save(path := tmp_path / "data.xlsx")
    assert read_table(path, ["y"]).to_dict("list") == {"arm": [0, 1], "y": [1.234, 2.5]}
    sheet.append([1, "=B2*2"])
    book.save(path)
    with pytest.raises(InputError, match=r":4: .*formula"):
        read_table(path, ["y"])
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InputError, match="several sheets"):
        read_table(path, ["y"])


def sas_transport(name, values):
    """A version 5 transport file with one numeric variable, from its IBM floating-point bytes."""

    def header(kind, digits="0" * 30):
        return f"HEADER RECORD*******{kind:8}HEADER RECORD!!!!!!!{digits}  "

    date = "01JAN20:00:00:00"
    cards = [header("LIBRARY"), f"{'SAS     SAS     SASLIB  9.4':64}{date}", date]
    cards += [header("MEMBER", "000000000000000001600000000140"), header("DSCRPTR")]
    cards += [f"{'SAS     DATA    SASDATA 9.4':64}{date}", date, header("NAMESTR", f"{1:010}" + "0" * 20)]
    variable = struct.pack(">4h8s", 1, 0, 8, 1, name.encode().ljust(8)).ljust(64).ljust(140, b"\0").ljust(160)
    data = b"".join(bytes.fromhex(value).ljust(8, b"\0") for value in values).ljust(80)
    return "".join(card.ljust(80) for card in cards).encode() + variable + header("OBS").encode() + data


def test_sas_transport_keeps_zero_exact(tmp_path):
    (tmp_path / "data.xpt").write_bytes(sas_transport("ARM", ["00", "4110", "2e", "c128"]))
    np.testing.assert_array_equal(read_table(tmp_path / "data.xpt", ["arm"])["arm"], [0, 1, np.nan, -2.5])


@pytest.mark.parametrize("ending", ["xlsx", "parquet", "dta", "xpt", "sav"])
def test_a_damaged_or_unread_file_is_refused(tmp_path, ending):
    (tmp_path / f"data.{ending}").write_text(PLAIN)
    with pytest.raises(InputError, match="save it as CSV"):
        read_table(tmp_path / f"data.{ending}")


@pytest.mark.parametrize("limit", ["DATA_BYTES", "DATA_CELLS"])
def test_size_limits(read, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 5)
    with pytest.raises(InputError, match="too large"):
        read(PLAIN)


def test_values_have_the_shape_of_one_data_set():
    values = as_values(read_table(TABLE))
    assert {name: (each.shape, each.dtype.kind) for name, each in values.items()} == {
        "arm": ((1, 3, 1), "f"),
        "y": ((1, 3, 1), "f"),
        "site": ((1, 3, 1), "O"),
    }
    assert np.isnan(values["site"][0, 2, 0])


def test_an_arm_must_be_coded_0_and_1(read):
    require_binary(read(PLAIN), "arm")
    with pytest.raises(InputError, match="arm: arm == 2"):
        require_binary(read("arm\n1\n2\n"), "arm")
    with pytest.raises(InputError, match='holds "drug", "placebo"'):
        require_binary(read("arm\nplacebo\ndrug\n"), "arm")
    with pytest.raises(InputError, match="did you mean `site`"):
        require_columns(read(PLAIN), ["sites"])


def test_any_text_gives_a_table_or_an_input_error(read):
    rng, tables = random.Random(2), 0
    for _ in range(150):
        text = list(rng.choice(list(SAVED.values())))
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(text))
            text[at : at + rng.choice([0, 1, 9])] = rng.choice([*',;\t\n". e-1٣', "", "NA"])
        try:
            tables += all(kind in ("float64", "str") for kind in read("".join(text)).dtypes)
        except InputError as error:
            assert error.problems[0].file
    assert tables > 20


def test_lines_are_counted_through_quoted_breaks_and_empty_lines(read):
    with pytest.raises(InputError, match=r":7: `y` holds `x`"):
        read('Title\ny,site\n1,"a\n\nb"\n\nx,c\n')


def test_a_wide_line_far_down_the_file_is_found(read):
    with pytest.raises(InputError, match=r":3002: this line has 3 cells"):
        read("arm,y\n" + "0,1\n" * 3000 + "0,1,5\n")


def test_a_category_equals_its_typed_spelling(read):
    assert read("y,site\n1,Zu\u0308rich\n2,St\u00a0Gallen\n")["site"].tolist() == ["Z\u00fcrich", "St Gallen"]


def test_columns_may_be_aligned_by_spaces(read):
    frame = read('  arm    y  site\n    0  1.5  "a  b"\n    1 12.0  5"\n')
    assert frame.to_dict("list") == {"arm": [0, 1], "y": [1.5, 12], "site": ["a  b", '5"']}
