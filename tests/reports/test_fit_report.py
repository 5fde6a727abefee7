"""The report of `fit` says what the data and the plan give, as worked out here by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import calibrant
from calibrant.reports.document import Bullets, Chart, Table
from calibrant.reports.fit.report import build_fit_report
from calibrant.reports.formats.layout import plain_text
from calibrant.reports.formats.parts import as_frame
from calibrant.reports.formats.pictures import figure
from calibrant.results.fit_folder import StoredFit
from calibrant.study.errors import InputError

TRIAL = {
    "scenarios": {"n": 40},
    "estimands": {"p": {}},
    "analyses": {"NA": {"model": {"p": "beta(1, 1)", "y": "bernoulli(p)"}}},
    "looks": {"at": 20, "success": "P(p > 0.3) > 0.99", "futility": "P(p > 0.3) < 0.1"},
    "decisions": {"success": "P(p > 0.3) > 0.95"},
}
WEIGHTED = {
    "title": "<b>Weighted</b>",
    "estimands": {"effect": {"definition": "E(y, a=1, given=a) - E(y, a=0, given=a)"}},
    "weighting": {
        "treatment": "a",
        "target": "att",
        "rows": "not missing(x)",
        "candidates": {"=main": {"fit": "x + site"}, "trimmed": {"fit": "x", "trim": [0.2, 0.7]}},
        "flags": {"imbalance": "max_smd > 0"},
    },
}


class Report:
    def __init__(self, folder):
        self.document = build_fit_report(StoredFit(folder))
        self.tables = {
            table.key: as_frame(table, self.document.labels) for table in self.document.every(Table)
        }
        lists = [block for block in self.document.parts[0].blocks if isinstance(block, Bullets)]
        self.summary = " ".join(plain_text(block.items, self.document.labels) for block in lists)

    def axes(self, key):
        return figure(next(chart for chart in self.document.every(Chart) if chart.key == key)).axes


def trial_report(folder, successes, n):
    calibrant.fit(TRIAL, pd.DataFrame({"y": np.arange(n) < successes}), folder, report=False)
    return Report(folder)


@pytest.fixture
def patients():
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"x": rng.normal(size=200), "site": rng.choice(["$a$", "<i>"], 200)})
    frame["a"] = rng.binomial(1, stats.logistic.cdf(frame["x"]))
    frame["y"] = rng.normal(frame["a"] + frame["x"])
    frame.loc[:4, "x"] = np.nan
    return frame


def test_a_look_that_goes_on_takes_no_decision_and_shows_its_posterior(tmp_path):
    report, posterior = trial_report(tmp_path, 9, 20), stats.beta(10, 12)
    assert "At the look at 20 participants, no rule holds" in report.summary
    assert "decisions" not in report.tables
    assert list(report.tables["rules"]["Holds"]) == ["no", "no"]
    assert report.tables["terms"]["Value"].item() == pytest.approx(posterior.sf(0.3))
    percentiles = report.tables["percentiles"].iloc[0, 1:].to_list()
    assert percentiles == pytest.approx(posterior.ppf([0.05, 0.25, 0.5, 0.75, 0.95]))
    values, chances = report.axes("posterior-figure")[0].lines[0].get_data()
    assert chances == pytest.approx(posterior.sf(values))


@pytest.mark.parametrize(
    ("successes", "n", "rules", "decided"),
    [(15, 20, ["yes", "not judged"], ["yes"]), (2, 20, ["no", "yes"], None), (13, 40, None, ["no"])],
)
def test_a_stop_and_the_end_are_told_apart(tmp_path, successes, n, rules, decided):
    tables = trial_report(tmp_path, successes, n).tables
    assert [list(tables[key]["Holds"]) if key in tables else None for key in ("rules", "decisions")] == [
        rules,
        decided,
    ]


def test_the_baseline_table_and_the_figures_are_those_of_the_weights(patients, tmp_path):
    with pytest.warns(
        UserWarning, match="`trimmed`: the estimate is about the treated whose score is within"
    ):
        calibrant.fit(WEIGHTED, patients, tmp_path)
    report, complete = Report(tmp_path), patients.dropna()
    weights = pd.read_csv(tmp_path / "weights.csv").query('analysis != "trimmed"')["weight"][complete.index]
    treated, controls = (complete.loc[complete["a"] == arm, "x"] for arm in (1, 0))
    weighted, sd = np.average(controls, weights=weights[controls.index]), complete["x"].std()
    expected = [treated.mean(), controls.mean(), sd, (treated.mean() - controls.mean()) / sd]
    expected += [treated.mean(), weighted, (treated.mean() - weighted) / sd]
    assert report.tables["baseline-1"].iloc[0, 1:8].to_list() == pytest.approx(expected)

    counts = report.tables["participants"].set_index("Participants")["=main"]
    assert list(counts[["Analysed", "Not analysed", "Number treated"]]) == [195, 5, len(treated)]
    assert "It raises the flag “imbalance”" in report.summary
    assert "of the target" in report.summary
    before, after = report.axes("love-figure")[0].lines[:2]
    assert [before.get_xdata()[0], after.get_xdata()[0]] == pytest.approx([expected[3], expected[6]])
    areas = [bars.get_data().values.sum() for bars in report.axes("overlap-figure")[0].patches]
    assert areas == pytest.approx([1, 1, -1, -1])
    page = (tmp_path / "fit-report.html").read_text(encoding="utf-8")
    assert f"({controls.std():.3g})" in page
    assert "<i>" not in page
    assert "<b>Weighted" not in page


def test_a_candidate_that_fails_is_reported_with_its_reason(patients, tmp_path):
    with pytest.warns(UserWarning, match="failed"):
        calibrant.fit(WEIGHTED, patients.assign(a=1), tmp_path)
    assert "The fit failed: one arm: nobody has “a” = 0" in Report(tmp_path).summary


def test_every_format_is_written_and_none_outlives_its_fit(tmp_path):
    trial_report(tmp_path, 9, 20)
    written = [calibrant.report(tmp_path, format) for format in ("html", "pdf", "docx")]
    written.append(calibrant.report(tmp_path / "fit.json", "parts"))
    assert [path.name for path in written] == [
        f"fit-report{end}" for end in (".html", ".pdf", ".docx", "-parts")
    ]
    assert all(path.exists() for path in written)
    trial_report(tmp_path, 15, 20)
    assert not any(path.exists() for path in written)

    (tmp_path / "fit.csv").write_text("analysis,quantity,measure,value\n")
    with pytest.raises(InputError, match=r"fit\.csv: has been changed"):
        calibrant.report(tmp_path)
