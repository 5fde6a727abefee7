"""The appendix of trials with a clock or a state, against the stored rows and against closed forms."""

from pathlib import Path

import lxml.html
import numpy as np
import pytest

import calibrant
from calibrant.reports.appendix import build
from calibrant.reports.document import Bullets, Chart, Paragraph, Table
from calibrant.reports.findings.readings import POWER, TYPE_I_ERROR, reading
from calibrant.reports.formats.layout import plain_text
from calibrant.reports.view import View

STUDIES = Path(__file__).parents[1] / "studies"
UNIT = "$\\bad$ <u>#weeks"
MODEL = {"mean": "normal(0, 10, size=2)", "y": "normal(mean[arm], 1)", "effect": "mean[1] - mean[0]"}
TWO_ARMS = {
    "seed": 4,
    "replicates": 60,
    "scenarios": {"n": 100, "tau": [0, 0.5]},
    "generate": {"entry": "accrue(5)", "arm": "allocate(1, 1)", "y": "normal(tau*arm, 1)"},
    "timing": {"unit": UNIT, "entry": "entry", "delay": {"y": 2}},
    "estimands": {"effect": "tau"},
    "decisions": {"success": "P(effect > 0) > 0.975"},
}


def run(study, folder, **options):
    return calibrant.run(study, folder, workers=1, report=False, progress=False, **options)


def table(results, key):
    """The rows of one of the appendix's tables, as cells by heading."""
    document = build(results)
    block = next(block for block in document.every(Table) if block.key == key)
    headings = [plain_text(heading, document.labels) for heading in block.header]
    return [dict(zip(headings, row, strict=True)) for row in block.rows]


def prose(results):
    document = build(results)
    pieces = [block.content for block in document.every(Paragraph)]
    pieces += [block.items for block in document.every(Bullets)]
    return " ".join(plain_text(piece, document.labels) for piece in pieces)


@pytest.fixture(scope="module")
def designs(tmp_path_factory):
    """One study with an analysis for each way in which a course can be stated."""
    futility = {"if": "P(effect > 0) < 0.2", "binding": False}
    enough = {"if": "P(effect > 0) > 0.9", "then": "follow_up"}
    analyses = {
        "lagged": {
            "model": MODEL,
            "looks": {"at": [30, 60], "counting": "y", "success": "P(effect > 0) > [0.999, 0.99][look]"},
        },
        "naive": {"model": MODEL, "follows": "lagged"},
        "fixed": {"model": MODEL},
        "advisory": {"model": MODEL, "looks": {"at": 50, "enough": enough, "futility": futility}},
        "lax": {"model": MODEL, "looks": {"at": [30, 60], "success": "P(effect > 0) > [0.99, 0.3][look]"}},
        "claim then wait": {"model": MODEL, "looks": {"at": 50, "superior": enough}},
        "wald": {
            "model": MODEL,
            "estimator": "maximum_likelihood",
            "looks": {"at": 50, "success": "z(effect) > obrien_fleming(0.025)"},
            "decisions": {"success": "z(effect) > obrien_fleming(0.025)"},
        },
        "weekly": {
            "looks": {
                "at": {"from": 3, "to": 15, "by": 0.5},
                "counting": "clock",
                "futility": "mean(y) < -0.2",
            }
        },
    }
    return run(TWO_ARMS | {"analyses": analyses}, tmp_path_factory.mktemp("designs"))


@pytest.fixture(scope="module")
def dropping(tmp_path_factory):
    return run(STUDIES / "drop-arms.yaml", tmp_path_factory.mktemp("dropping"), replicates=150)


@pytest.mark.parametrize(
    ("analysis", "rule", "labels"),
    [
        ("lagged", "success", [TYPE_I_ERROR, POWER]),
        ("naive", "success", [TYPE_I_ERROR, POWER]),
        ("advisory", "success", [TYPE_I_ERROR, POWER]),
        ("advisory, ignoring futility", "success", [TYPE_I_ERROR, POWER]),
        ("wald", "success", [TYPE_I_ERROR, POWER]),
        ("lax", "success", ["", ""]),
        ("claim then wait", "superior", ["", ""]),
    ],
)
def test_only_a_claim_is_called_a_type_i_error(designs, analysis, rule, labels):
    view = View(designs)
    assert [reading(view, row) for row in view.find(rule, "rate") if row.analysis == analysis] == labels


@pytest.mark.parametrize(
    ("rule", "labels"),
    [
        ("P(effect > 0) > half", ["", ""]),
        ("P(effect > half) > 0.9", [TYPE_I_ERROR, POWER]),
        ("P(effect > drawn) > 0.9", ["", ""]),
    ],
)
def test_a_constant_parameter_is_read_as_its_value(tmp_path, rule, labels):
    parameters = {"whole": 0.6, "half": "whole/2", "drawn": "normal(0, 1)"}
    stated = {"parameters": parameters, "analyses": {"plan": {"model": MODEL}}}
    view = View(run(TWO_ARMS | stated | {"decisions": {"success": rule}}, tmp_path, replicates=5))
    assert [reading(view, row) for row in view.find("success", "rate")] == labels


def test_each_course_is_described_in_what_it_counts(designs):
    words = prose(designs)
    for sentence in (
        "After 30 and 60 outcomes:",
        f"At 3 to 15 {UNIT}, in steps of 0.5:",
        "“naive” takes the course of “lagged”",
        "There is no interim look.",
        "Enrolment then ends",
        "The rule is not binding",
        "It has no model and estimates nothing.",
        "maximum-likelihood estimate, with a 95% confidence interval. No prior is used.",
    ):
        assert sentence in words


def test_a_look_has_the_date_of_its_stored_rows(designs):
    line = table(designs, "stopping")[1]
    dates = designs.rows(designs.manifest.scenarios[0].label, "lagged")["duration@60"].dropna()
    assert (line["Analysis"], line["Look"]) == ("lagged", "60 outcomes")
    assert line[f"Mean date ({UNIT})"].number == pytest.approx(dates.mean())
    assert line["Trials that reach it"].number == len(dates)


def test_many_looks_are_pooled_without_losing_a_trial(designs):
    lines = [line for line in table(designs, "stopping") if line["Analysis"] == "weekly"]
    lines = lines[: len(lines) // 2]
    rows = designs.rows(designs.manifest.scenarios[0].label, "weekly")
    stopped = rows[["futility@3", "futility@3.5", "futility@4"]].dropna().any(axis=1)
    share = stopped.mean()
    assert len(lines) == 10
    assert lines[0]["Look"] == f"3 to 4 {UNIT}"
    assert lines[0]["“futility”"].number == pytest.approx(share)
    assert lines[0]["“futility”"].mcse == pytest.approx(np.sqrt(share * (1 - share) / len(stopped)))
    assert sum(line["Stops here"].number for line in lines) == pytest.approx(1)


def test_figures_that_the_design_settles_are_left_out(designs):
    assert "naive" not in {line["Analysis"] for line in table(designs, "duration")}
    rates = {(line["Rule"], line["Analysis"]) for line in table(designs, "rates")}
    assert ("futility", "advisory") in rates
    assert ("futility", "advisory, ignoring futility") not in rates


def test_a_spending_bound_is_given_as_numbers(designs):
    """rpact gives 2.963 and 1.969 for two equal stages at a one-sided 0.025."""
    lines = [line for line in table(designs, "thresholds-by-look") if line["Analysis"] == "wald"]
    assert [line["Threshold"].number for line in lines] == pytest.approx([2.963, 1.969], abs=5e-4)


def test_an_example_path_is_that_of_the_stored_trial(designs):
    paths = [path for path in designs.manifest.tables.paths if path.analysis == "lagged"]
    assert len(paths) == 12
    assert any(path.stop for path in paths)
    for path in paths:
        stored = designs.rows(path.scenario, "lagged").iloc[path.replicate]
        assert path.values[-1] == pytest.approx(stored["term.P(effect > 0)"])
        assert stored[f"stopped@{[30, 60, 100][path.stages[-1]]}"]
        assert (path.stop is None) == stored["subset.completed"]


def test_the_timeline_has_a_mark_at_each_look(designs):
    """The 30th of a Poisson process of 5 a week enters at 6 on average, and is due 2 later."""
    dates = designs.figures()["timeline"].axes[0].lines[1].get_xdata()
    assert dates[0] == pytest.approx(8, abs=4 * np.sqrt(30) / 5 / np.sqrt(60))
    assert len(dates) == 2
    assert np.isfinite(dates).all()


def test_allocation_and_state_by_stage_agree_with_the_stored_trials(dropping):
    records = {
        (record.kind, record.name, record.element): record
        for record in dropping.manifest.tables.adaptation
        if record.scenario == "none works"
    }
    rows = dropping.rows("none works", "plan")
    went_on = rows[rows["sample_size"] > 200]
    later_share = (went_on["arm_size[arm=1]"] - 50) / (went_on["sample_size"] - 200)
    assert records["share", "arm", 1].means == pytest.approx([0.25, later_share.mean()])
    assert records["share", "arm", 1].errors[1] == pytest.approx(later_share.sem())
    assert records["share", "arm", 1].used == (150, len(went_on))
    assert records["state", "kept", 0].means == pytest.approx([rows["stayed[0]"].mean()] * 2)
    kept = table(dropping, "state-rates")[0]
    assert kept["State at the end"] == "kept[0] = 1"
    assert kept["none works"].number == pytest.approx(rows["stayed[0]"].mean())


@pytest.mark.parametrize("format", ["pdf", "docx", "parts"])
def test_an_adaptive_trial_is_written_in_every_format(dropping, format):
    assert {"allocation-1", "state-1", "paths-1"} <= {chart.name for chart in build(dropping).every(Chart)}
    assert calibrant.report(dropping, format).stat().st_size > 0


def test_a_unit_of_time_stays_text(designs):
    page = lxml.html.fromstring(calibrant.report(designs, "html").read_text("utf-8"))
    assert f"Duration ({UNIT})" in page.xpath("//svg//text/text()")
    assert f"Time is in {UNIT}." in page.text_content()
    assert not page.xpath("//u")


def test_a_study_with_no_estimand_and_an_end_that_is_missed(tmp_path):
    study = {
        "seed": 2,
        "replicates": 20,
        "scenarios": {"n": 20},
        "generate": {
            "entry": "row",
            "death": "exponential(1)",
            "time": "minimum(death, 1)",
            "died": "death < 1",
        },
        "timing": {"entry": "entry", "events": {"time": "died"}},
        "end": {"at": 19, "counting": "died"},
        "analyses": {"counted": {}},
        "outputs": {"deaths": "count(died)"},
    }
    results = run(study, tmp_path)
    assert "Some trials ran out of participants" in prose(results)
    assert "The final analysis is at 19 events." in prose(results)
    assert "deaths" in results.as_text()


def test_a_prediction_shows_its_second_model_and_its_audit(planted):
    audit = {"scenario": "only", "analysis": "main", "quantity": "predictive(success, n=count())"}
    audit |= {"replicates": 8, "futures": 400, "difference": 0.1, "difference_se": 0.02, "discordant": 0.12}
    imputation = {"level": "normal(0, 7)", "y": "normal(level, 1)"}
    results = planted(
        {
            "replicates": 20,
            "scenarios": [{"name": "only", "n": 100, "tau": 0}],
            "analyses": {"main": {"model": MODEL, "predict_with": imputation}},
            "looks": {"at": 50, "futility": "predictive(success, n=count()) < 0.1"},
        },
        tables={"prediction_audits": [audit | {"agrees": False}]},
    )
    assert table(results, "prediction-audits")[0]["The run used"] == "refits"
    for words in ("drawn from a second model", "nobody else is enrolled", "by reweighting"):
        assert words in prose(results)
    assert calibrant.report(results, "pdf").stat().st_size > 0
