"""A wide file, with columns for each method, gives what its long file gives."""

import shlex

import numpy as np
import pandas as pd
import pytest

import calibrant
from calibrant.cli import app

METHODS = ("ols", "ipw", "aipw")
SHARED = {"truth": "theta", "by": "n", "replicate": "i", "report": False}
LONG = {"estimate": "b", "se": "se", "analysis": "method"}
WIDE = {"estimate": {x: f"b_{x}" for x in METHODS}, "se": {x: f"se_{x}" for x in reversed(METHODS)}}


@pytest.fixture
def long():
    """Three methods on 30 data sets at two sizes, with a truth that varies, two failures and a blank SE."""
    rng = np.random.default_rng(1)
    levels = pd.MultiIndex.from_product([[100, 400], range(30), METHODS], names=["n", "i", "method"])
    table = levels.to_frame(index=False)
    table = table.assign(theta=table["i"] / 10, se=rng.gamma(20, 0.01, len(table)), chain=table["i"] // 3)
    table["b"] = table["theta"] + rng.normal(0, 0.2, len(table))
    table.loc[4, "b"], table.loc[9, "b"], table.loc[11, "se"] = np.nan, np.inf, np.nan
    return table.assign(lo=table["b"] - 0.3, hi=table["b"] + 0.5)


@pytest.fixture
def wide(long):
    table = long.pivot(index=["n", "i", "theta", "chain"], columns="method")
    return table.set_axis([f"{role}_{method}" for role, method in table.columns], axis=1).reset_index()


def assert_same(results, expected):
    for table in ("summary", "contrasts", "failures"):
        pd.testing.assert_frame_equal(getattr(results, table), getattr(expected, table), rtol=1e-10)


@pytest.mark.parametrize("options", [{}, {"replicate": None}, {"cluster": "chain"}])
def test_it_equals_the_long_file(long, wide, tmp_path, options):
    results = calibrant.summarize(wide, tmp_path / "wide", **SHARED | WIDE | options)
    assert_same(results, calibrant.summarize(long, tmp_path / "long", **SHARED | LONG | options))
    assert set(results.contrasts["name"]) == {"ipw - ols", "aipw - ols"}
    assert results.contrasts["paired"].all()
    assert results.convergence["reason"].tolist() == ["no estimate: line 4", "no estimate: line 2"]


def test_each_method_has_its_own_kind_of_interval(long, wide, tmp_path):
    options = {"se": "ols=se_ols", "low": {"ipw": "lo_ipw"}, "high": ["ipw=hi_ipw"]}
    results = calibrant.summarize(wide, tmp_path / "wide", **SHARED | WIDE | options)
    long["se"] = long["se"].where(long["method"] == "ols")
    for end, sign in {"lo": -1, "hi": 1}.items():
        long[end] = long[end].where(
            long["method"] == "ipw", long["b"] + sign * 1.959963984540054 * long["se"]
        )
    assert_same(results, calibrant.summarize(long, tmp_path / "long", low="lo", high="hi", **SHARED | LONG))


def test_a_messy_file_through_the_command_line(long, wide, tmp_path):
    messy = pd.concat([wide[:1], wide[1:].sample(frac=1, random_state=1)]).iloc[:, ::-1].assign(note="a; b")
    text = messy.rename(columns=str.upper).to_csv(sep=";", decimal=",", na_rep=" NA ", lineterminator="\r\n")
    (tmp_path / "fits.csv").write_text(f"Results of a simulation\n\n{text}\n", "utf-8-sig")
    first = calibrant.summarize(tmp_path / "fits.csv", tmp_path / "first", **SHARED | WIDE)
    _, command, _, _, _, *options = shlex.split(first.manifest.command)
    words = [command, str(tmp_path / "fits.csv"), "--out", str(tmp_path / "again"), *options, "--no-report"]
    assert app(words, exit_on_error=False) == 0
    expected = calibrant.summarize(long, tmp_path / "long", **SHARED | LONG)
    assert_same(calibrant.Results(tmp_path / "again"), expected)


def test_methods_are_named_after_their_columns(tmp_path):
    table = pd.DataFrame({"mean": [1.0, 2, 6], "p=1": [1.0, 1, 4]})
    results = calibrant.summarize(table, tmp_path, estimate=["mean", "ridge=p=1"], truth=1)
    assert results.contrasts.query("measure == 'bias'")[["name", "value"]].values.tolist() == [
        ["ridge - mean", -1]
    ]
    alone = calibrant.summarize(table, tmp_path, estimate="p=1", truth=1, report=False)
    assert alone.summary.query("measure == 'bias'")[["analysis", "value"]].values.tolist() == [["p=1", 1]]


def test_a_data_set_on_which_every_method_failed_is_never_dropped(tmp_path):
    table, path = pd.DataFrame({"a": [1, 3, np.nan, 2], "b": [2, 4, np.nan, 3]}), tmp_path / "fits.csv"
    options = {"estimate": ["a", "b"], "truth": 0, "report": False}
    table.to_csv(path, index=False)
    with pytest.raises(calibrant.InputError, match=r"fits\.csv:4: this line is empty"):
        calibrant.summarize(path, tmp_path / "out", **options)
    table.to_csv(path, index=False, na_rep="NA")
    summary = calibrant.summarize(path, tmp_path / "out", **options).summary
    assert summary.query("quantity == 'failed'")["value"].tolist() == [0.25, 0.25]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"se": ["se_ols", "se_ipw", "se_aipw"]}, r"not known which method(.|\n)*ols=se_ols"),
        ({"se": "se_ols"}, "not known which method"),
        ({"se": {"osl": "se_ols"}}, "unknown method `osl`"),
        ({"se": ["ols=se_ols", "ols=se_ipw"]}, "two columns for `ols`"),
        ({"estimate": "b_ols", "se": ["se_ols", "se_ipw"]}, "two columns for `b_ols`"),
        ({"estimate": ["b_ols", "b_ols"]}, "two methods are called"),
        ({"estimate": ["=b_ols", "b_ipw"]}, "has no name"),
        ({"estimate": []}, "no column of estimates"),
        ({"low": {"ols": "lo_ols"}, "high": {"ipw": "hi_ipw"}}, "two ends"),
        ({"low": {"ipw": "hi_ipw"}, "high": {"ipw": "lo_ipw"}}, "`hi_ipw` is above"),
        ({"se": {"aipw": "lo_aipw"}}, "`lo_aipw` is negative"),
        ({"se": {"aipw": "s_aipw"}}, "no column `s_aipw`"),
        ({"analysis": "chain"}, "are the methods"),
        ({"by": ()}, ":31: `i` 0 comes a second time"),
    ],
)
def test_what_is_ambiguous_is_refused(wide, tmp_path, options, message):
    with pytest.raises(calibrant.InputError, match=message):
        calibrant.summarize(wide, tmp_path / "out", **SHARED | WIDE | options)
    assert not (tmp_path / "out").exists()
