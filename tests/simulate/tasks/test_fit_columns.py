"""`columns:` and `blank:`, from a file as it comes to the numbers of the tidy one."""

from datetime import date

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import calibrant
from calibrant.simulate.planning import make_plans
from calibrant.study.errors import InputError
from calibrant.study.files.study_table import read_for_study
from calibrant.study.load import load

WEIGHTED = {
    "estimands": {"effect": {"definition": "E(y, treated=1) - E(y, treated=0)"}},
    "weighting": {
        "treatment": "treated",
        "rows": "not missing(age)",
        "candidates": {"main": {"fit": "age + female"}},
    },
}
DERIVED = {"treated": 'group == "RHC"', "female": 'sex == "female"'}


@pytest.fixture
def tidy():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"age": rng.integers(40, 80, 60).astype(float), "y": rng.normal(size=60).round(2)})
    frame["treated"], frame["female"] = rng.integers(0, 2, (2, 60))
    frame.loc[[3, 7], "age"] = np.nan
    return frame


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "data.csv").write_text(text, encoding="utf-8")
        return tmp_path / "data.csv"

    return save


def derive(data, columns=(), needed=(), **keys):
    return read_for_study(load({"columns": dict(columns), **keys}), data, set(needed))


@pytest.mark.parametrize("ending", ["csv", "xlsx", "parquet", "dta", "sav", "xpt"])
def test_text_and_codes_give_the_tidy_files_figures_in_every_format(tidy, tmp_path, ending):
    raw = tidy[["age", "y"]].fillna(-999).assign(patient=[f"{number:03}" for number in range(60)])
    raw["group"], raw["sex"] = np.where(tidy["treated"], "RHC", "No RHC"), tidy["female"] + 1
    labels, path = {"sex": {1: "male", 2: "female"}}, tmp_path / f"raw.{ending}"
    if ending in ("dta", "sav"):
        getattr(pyreadstat, f"write_{ending}")(raw, path, variable_value_labels=labels)
    else:
        raw["sex"] = raw["sex"].map(labels["sex"])
        if ending == "xpt":
            pyreadstat.write_xport(raw.rename(columns=str.upper), path)
        else:
            getattr(raw, {"xlsx": "to_excel"}.get(ending, f"to_{ending}"))(path, index=False)

    table = calibrant.fit(
        WEIGHTED | {"columns": DERIVED, "blank": [-999]}, path, tmp_path / "out", id="patient"
    )
    pd.testing.assert_frame_equal(table, calibrant.fit(WEIGHTED, tidy))
    weights = pd.read_csv(tmp_path / "out" / "weights.csv", dtype={"id": str})
    assert list(weights["id"]) == list(raw["patient"])


def test_an_identifier_stays_text_and_a_repeated_one_is_pointed_out(tidy, tmp_path):
    tidy["who"] = ["=1+1", "NA", "90071992547409931", "7", "7", *map(str, range(100, 155))]
    with pytest.warns(UserWarning, match='`who` repeats in 1 of the rows, first as "7"'):
        calibrant.fit(WEIGHTED, tidy, tmp_path, id="who")
    weights = pd.read_csv(tmp_path / "weights.csv", dtype=str, keep_default_na=False)
    assert list(weights["id"][:3]) == ["'=1+1", "NA", "90071992547409931"]
    with pytest.raises(InputError, match="there is no column `whom`"):
        calibrant.fit(WEIGHTED, tidy, id="whom")


def test_a_vector_of_visits_is_fitted_as_its_elements_are():
    visits = pd.DataFrame({"v1": [1.0, 2, 6], "v2": [3.0, 5, 4]})
    study = {
        "columns": {"y": ["v1", "v2"], "gain": "y[1] - y[0]"},
        "estimands": {"mu": {}},
        "analyses": {"a": {"model": {"mu": "normal(0, 1, size=2)", "y": "normal(mu, 1)"}}},
        "outputs": {"total_gain": "sum(gain)"},
    }
    values = (
        calibrant.fit(study, visits).query("measure in ['estimate', 'value']").set_index("quantity")["value"]
    )
    assert list(values[["mu[0]", "mu[1]", "total_gain"]]) == pytest.approx([9 / 4, 12 / 4, 3])


def test_a_line_may_replace_the_column_that_it_reads_and_keeps_its_blanks(saved):
    frame, _ = derive(
        saved("arm,smoker\n1,Yes\n2,No\n,\n2,Yes\n"), {"arm": "arm == 2", "smoker": 'smoker == "No"'}
    )
    assert frame.to_dict("list") == {"arm": [0, 1, 1], "smoker": [0, 1, 0]}
    frame, _ = derive(saved("g,x\nA,1\n,2\nB,3\n"), {"a": 'g == "A"', "capped": "where(x > 2, 0/0, x)"})
    np.testing.assert_array_equal(frame[["a", "capped"]], [[1, 1], [np.nan, 2], [0, np.nan]])


@pytest.mark.parametrize(
    ("text", "blank"),
    [
        ("x,z\n1,1\n-999,2\n0,3\n", [-999]),
        ("x;z\n1,0;1\n-999,00;2\n0,0;3\n", -999),
        ("x,z\n1,1\n-9.99e2,2\n0,3\n", ["-999"]),
        ("x,z\nyes,1\n9,2\nno,3\n", [9]),
        ("x,z\n1,1\nNot done,2\n0,3\n", ["not done"]),
        ("x,z\n1,1\n?,2\n0,3\n", ["?", "*", "-", "(n.d.)", "não sabe"]),
        ("x,z\n1,1\nNÃO  SABE,2\n0,3\n", ["não sabe"]),
        ("x,z\n1,1\n2,2\n0,3\n", {"x": 2}),
    ],
)
def test_a_code_is_blank_however_it_is_spelt(saved, text, blank):
    frame, _ = derive(saved(text), needed=["x", "z"], blank=blank)
    np.testing.assert_array_equal(frame, [[1, 1], [np.nan, 2], [0, 3]])


def test_declared_missing_values_and_labelled_codes_are_blank(tmp_path):
    labels = {"smoker": {1: "current", 2: "never", 8: "Refused", 9: "Lost"}}
    raw = pd.DataFrame({"smoker": [1.0, 2, 8, 9]})
    pyreadstat.write_sav(
        raw, tmp_path / "a.sav", variable_value_labels=labels, missing_ranges={"smoker": [9]}
    )
    stata = pd.DataFrame({"smoker": [1, 2, 8, "a"]})
    pyreadstat.write_dta(
        stata, tmp_path / "a.dta", variable_value_labels=labels, missing_user_values={"smoker": ["a"]}
    )
    for name in ("a.sav", "a.dta"):
        frame, _ = derive(tmp_path / name, {"smokes": 'smoker == "current"'}, blank=["refused"])
        np.testing.assert_array_equal(frame["smokes"], [1, 0, np.nan, np.nan])


DATED = "start,death,seen\n13/01/2024,23/03/2024,\n01/02/2024,31/12/9999,2024-03-01\n"


def test_dates_are_subtracted_shifted_picked_and_compared(saved):
    columns = {
        "last": "where(missing(death), seen, death)",
        "days": "minimum(last, start + 60) - start",
        "early": 'start < "2024-02-01"',
    }
    frame, _ = derive(saved(DATED), columns, blank=["9999-12-31"])
    assert frame[["last", "days", "early"]].to_dict("list") == {
        "last": ["2024-03-23", "2024-03-01"],
        "days": [60, 29],
        "early": [1, 0],
    }


def test_a_clock_reads_derived_dates_and_refuses_days_for_months(saved):
    study = {
        "columns": {"entry": "start", "died": "not missing(death)", "time": "where(died, death, seen)"},
        "blank": {"death": "9999-12-31"},
        "timing": {"unit": "weeks", "entry": "entry", "events": {"time": "died"}},
        "analyses": {"a": {}},
        "outputs": {"exposure": "sum(time)"},
    }
    table = calibrant.fit(study, saved(DATED))
    assert table.query("quantity == 'exposure'")["value"].item() == pytest.approx((70 + 29) / 7)
    study["columns"]["time"] += " - start"
    with pytest.raises(InputError, match="`time` is in days, but the study's times are in weeks"):
        calibrant.fit(study, saved(DATED))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('g == "rhc"', 'the data spell it "RHC"'),
        ('g == "catheter"', 'no row of `g` holds "catheter"; it holds "No RHC", "RHC"'),
        ('g != "RHCC"', 'did you mean "RHC"'),
        ('answer == "Yes"', 'the data spell it "TRUE"'),
        ('x == "RHC"', "holds numbers such as 0"),
        ("g == 1", "compares text with a number"),
        ("g + 1", "calculates with text"),
        ("log(x)", r"data.csv:2: .* not a finite number in 1 of the rows"),
        ("sqrt(x - 1)", "not a finite number"),
        ("xx + 1", "has no column `xx`"),
        ("bernoulli(0.5)", "draws"),
        ("2*(day + 1)", "treats a date as a number"),
        ("x - day", "treats a date as a number"),
        ("day > 3", "treats a date as a number"),
        ('day > "03/04/2024"', "is not a date"),
        ('x > "a"', "orders text"),
        ("digits - x", "looks like a date saved as a number"),
    ],
)
def test_a_line_that_would_mislead_is_refused(saved, line, message):
    data = saved(
        "g,x,answer,day,digits\nRHC,0,TRUE,2024-01-01,20240101\nNo RHC,2,FALSE,2024-01-05,20240301\n"
    )
    with pytest.raises(InputError, match=message):
        derive(data, {"new": line})


def test_a_category_that_nobody_has_is_a_warning_at_a_look_and_outside_columns(saved):
    data, warning = saved("g,x\nA,1\nn/a,2\n"), 'no row of `g` holds "B"; it holds "A", "n/a"'
    _, at_a_look = derive(data, {"b": 'g == "B"'}, looks={"at": 2})
    _, in_a_rule = derive(data, needed=["g"], outputs={"b": 'count(g == "B")'})
    assert at_a_look == in_a_rule
    assert at_a_look[0] == warning
    assert '"n/a" counts as a category of its own in 1 of the rows' in at_a_look[1]


def test_a_cohort_has_its_derived_columns_and_vectors(saved, quick_run, figure_of):
    study = {
        "seed": 1,
        "replicates": 3,
        "cohort": str(saved("g,v1,v2,n\nA,1,2,5\nB,3,-999,6\nA,5,8,7\n")),
        "blank": [-999],
        "columns": {"a": 'g == "A"', "v": ["v1", "v2"], "visits": "n"},
        "analyses": {"data": {}},
        "outputs": {"sums": "sum(v*visits, among=a)", "blanks": "count(missing(v[1]))"},
    }
    results = quick_run(study)
    means = [figure_of(results, name, "mean")["value"] for name in ("sums[0]", "sums[1]", "blanks")]
    assert means == [40, 66, 1]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": "nosuch(v)"}, "unknown function"),
        ({"n": "v"}, "already defined"),
        ({"x": "v - mean(v)"}, "a look"),
    ],
)
def test_lines_are_checked_before_there_is_a_file(columns, message):
    study = {"seed": 1, "scenarios": {"n": 4}, "generate": {"x": "normal(0, 1)"}, "analyses": {"a": {}}}
    study |= {"looks": {"at": 2, "futility": "mean(x) < 0"}, "decisions": {"up": "mean(x) > 0"}}
    make_plans(study | {"columns": {"x": "v[1] - v[0]", "late": 'day > "2024-01-01"'}})
    with pytest.raises(InputError, match=message):
        make_plans(study | {"columns": columns})


def test_a_stata_date_may_be_stored_in_single_precision(tmp_path):
    days = pd.DataFrame({"start": [23000, 23010], "stop": [23031, np.nan]}, dtype="float32")
    path = tmp_path / "dates.dta"
    days.to_stata(path, write_index=False)
    path.write_bytes(path.read_bytes().replace(b"%9.0g", b"%td\0\0"))
    frame, _ = derive(path, {"days": "stop - start"})
    assert list(frame["start"]) == ["2022-12-21", "2022-12-31"]
    np.testing.assert_array_equal(frame["days"], [31, np.nan])


def test_padding_is_ignored_and_a_slip_in_typing_is_pointed_out(saved):
    cells = ["RHC", "RHC\0", "No RHC", "No RHC", "RCH", "<b>RHC</b>", "other"]
    frame, notes = derive(saved("g,x\n" + "".join(f"{cell},1\n" for cell in cells)), {"a": 'g == "RHC"'})
    assert list(frame["a"]) == [1, 1, 0, 0, 0, 0, 0]
    assert sorted(note.split('"')[1] for note in notes) == ["<b>RHC</b>", "RCH"]
    assert not derive(saved("g,x\nsite 1,1\nsite 2,1\nsite 3,1\n"), {"a": 'g == "site 1"'})[1]


@pytest.mark.parametrize("ending", ["xlsx", "parquet", "dta", "sav", "xport"])
def test_each_formats_own_dates_are_subtracted(tmp_path, ending):
    raw = pd.DataFrame({"start": [date(2024, 2, 27), date(2024, 3, 1)], "stop": [date(2024, 3, 2), None]})
    path = tmp_path / f"dates.{ending.replace('xport', 'xpt')}"
    if ending in ("xlsx", "parquet"):
        (raw.to_excel if ending == "xlsx" else raw.to_parquet)(path, index=False)
    else:
        getattr(pyreadstat, f"write_{ending}")(raw, path)
    frame, _ = derive(path, {"days": "stop - start", "early": 'start < "2024-03-01"'})
    np.testing.assert_array_equal(frame[["days", "early"]], [[4, 1], [np.nan, 0]])
