"""The first page and the arrangement of tables, against the summary that they are made from."""

import re

import numpy as np
import pytest

from calibrant.reports.appendix import build
from calibrant.reports.arrangement import ANNEX
from calibrant.reports.document import Bullets, Chart, Table
from calibrant.reports.formats.layout import plain_text
from calibrant.reports.formats.parts import as_frame
from calibrant.reports.numbers import with_unit

MODEL = {"model": {"effect": "normal(0, 2)", "y": "normal(effect*arm, 4)"}}


@pytest.fixture(scope="module")
def results(planted):
    """`eager` adds 0.5 to every estimate, and 30 of its fits fail in each scenario with n = 100."""

    def alter(columns, values, analysis, rng):
        if analysis == "eager":
            for name in ("effect.estimate", "effect.low", "effect.high"):
                columns[name] = columns[name] + 0.5
            columns["success"] = columns["effect.low"] > 0
            failed = (np.arange(2000) < 30) & (values["n"] == 100)
            columns["status"], columns["reason"] = np.where(failed, "failed", "ok"), np.where(failed, "x", "")
            for name in ("effect.estimate", "effect.low", "effect.high", "success"):
                columns[name] = np.ma.array(columns[name], mask=failed)

    return planted({"analyses": dict.fromkeys(("plain", "eager", "same"), MODEL)}, alter=alter)


def tables(results):
    document = build(results)
    return {table.key: table for table in document.every(Table)}, document.labels


def test_the_first_page_has_one_table_one_figure_and_few_sentences(results):
    document = build(results)
    scorecard, figure, sentences = document.parts[0].blocks
    assert (type(scorecard), type(figure), type(sentences)) == (Table, Chart, Bullets)
    words = [plain_text(item, document.labels) for item in sentences.items]
    assert len(words) <= 5
    (estimates,) = (x for x in words if x.startswith("Estimates."))
    assert re.search("bias under “eager”, of up to .*; coverage falls short of 95% under “eager”", estimates)
    (eager,) = (x for x in words if x.startswith("“eager” against “plain”."))
    higher = re.findall(r"(type I error|power|MSE) is up to [\d.]+ higher", eager, re.IGNORECASE)
    assert len(higher) == 3 and "lower" not in eager
    assert "“same” against “plain”. No difference exceeds Monte Carlo noise." in words


def test_the_scorecard_holds_each_analysis_at_its_worst(results):
    by_key, labels = tables(results)
    eager = as_frame(by_key["scorecard"], labels).set_index("Analysis").loc["eager"]
    summary = results.summary.query("analysis == 'eager' and subset == 'all'")
    rates = summary.query("quantity == 'success' and measure == 'rate'")
    assert eager["Highest type I error"] == rates.query("tau == 0")["value"].max()
    assert eager["Lowest power"] == rates.query("tau > 0")["value"].min()
    assert eager["Largest bias"] == summary.query("measure == 'bias'")["value"].max()
    assert eager["Lowest coverage"] == summary.query("measure == 'coverage'")["value"].min()
    assert eager["Failed or not converged"] == 60
    assert results.as_text().endswith("0") and "Highest type I error" in results.as_text()


def test_analyses_stand_side_by_side_with_their_failures_and_the_full_table_is_in_the_annex(results):
    by_key, labels = tables(results)
    wide, full = as_frame(by_key["bias-by-analysis"], labels), as_frame(by_key["bias"], labels)
    for analysis, rows in full.groupby("Analysis"):
        assert wide[[analysis, f"{analysis} MCSE"]].to_numpy() == pytest.approx(
            rows[["Bias", "Bias MCSE"]].to_numpy()
        )
    assert [row[-2].text.endswith("[30]") for row in by_key["bias-by-analysis"].rows] == [
        True,
        True,
        False,
        False,
    ]
    assert "from 1,970 to 2,000 replicates" in plain_text(by_key["bias-by-analysis"].caption, labels)
    annex = build(results).parts[-1]
    assert annex.title == ANNEX and by_key["bias"] in annex.blocks


def test_a_constant_column_goes_to_the_caption_and_stays_in_the_csv_file(planted):
    by_key, labels = tables(planted())
    assert "In every row: replicates used 2,000; failed 0; not converged 0." in plain_text(
        by_key["bias"].caption, labels
    )
    assert "Failed" not in by_key["bias"].header
    assert list(as_frame(by_key["bias"], labels)["Replicates used"]) == [2000] * 4


def test_the_scorecard_shows_a_required_rule(planted):
    decisions = {name: f"low(effect) > {number}" for number, name in enumerate(("success", "big", "huge"))}
    require = [{"quantity": "huge", "measure": "rate", "at_most": 0.9}]

    def alter(columns, values, analysis, rng):
        columns["big"], columns["huge"] = columns["effect.low"] > 1, columns["effect.low"] > 2

    results = planted({"decisions": decisions, "require": require}, alter=alter)
    assert "Highest type I error of “huge”" in tables(results)[0]["scorecard"].header


def test_the_scorecards_axes_do_not_magnify_noise(planted):
    error, power, _, coverage = planted().figures()["scorecard"].axes
    assert error.get_xlim()[0] <= 0
    assert power.get_xlim()[0] <= 0 and power.get_xlim()[1] >= 1
    assert coverage.get_xlim()[0] <= 0.93


@pytest.mark.parametrize(
    ("number", "unit", "words"),
    [("1", "months", "1 month"), ("1.5", "months", "1.5 months"), ("1", "ms", "1 ms"), ("1", "", "1")],
)
def test_one_takes_the_singular(number, unit, words):
    assert with_unit(number, unit) == words


def test_a_power_is_not_set_against_a_type_one_error(planted):
    """With no effect, superiority is a false claim and non-inferiority a true one."""
    rates = {("superior", 0): 0.025, ("superior", 1.5): 0.8, ("no_worse", 0): 0.6, ("no_worse", 1.5): 0.9}

    def alter(columns, values, analysis, rng):
        columns["success"] = np.arange(2000) < 2000 * rates[analysis, values["tau"]]

    no_worse = MODEL | {"decisions": {"success": "P(effect > -1) > 0.975"}}
    document = build(planted({"analyses": {"superior": MODEL, "no_worse": no_worse}}, alter=alter))
    words = [plain_text(item, document.labels) for item in document.parts[0].blocks[-1].items]
    (sentence,) = (x for x in words if x.startswith("“no_worse” against"))
    assert "power is up to 0.100" in sentence and "rate of “success” is up to 0.575" in sentence
