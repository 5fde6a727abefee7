import gc
import math

import numpy as np
import pandas as pd
import pytest

from calibrant.diagnostics.measures import TABLE
from calibrant.results import contrasts
from calibrant.results import stored_analysis as cells
from calibrant.results.contrasts import combination_weights
from calibrant.results.run_folder import Results
from calibrant.results.summary import write_summaries
from calibrant.results.tables import COLUMNS
from calibrant.study.errors import InputError

Z, W = np.random.default_rng(0).normal(size=(2, 600))


def fits(estimate, truth=1.0, status="ok"):
    """The columns of a cell. Failed fits have no answer."""
    status = np.broadcast_to(status, np.shape(estimate))
    estimate = np.where(status == "failed", np.nan, estimate)
    return {
        "status": status,
        "reason": np.where(status == "ok", "", np.where(status == "failed", "error: no: none", "rhat: 1.2")),
        "e.truth": truth,
        "e.estimate": estimate,
        "e.se": estimate * 0 + 1,
        "e.low": estimate - 2,
        "e.high": estimate + 2,
        "success": np.ma.array(estimate > 1.5, mask=np.isnan(estimate)),
    }


def one(frame, **wanted):
    if "subset" in frame:
        wanted.setdefault("subset", "all")
    (row,) = frame[(frame[list(wanted)] == pd.Series(wanted)).all(axis=1)].itertuples()
    return row


def error_of_mean(values):
    return values.std(ddof=1) / math.sqrt(len(values))


def test_a_clean_run_has_every_measure_once_and_every_file(summarised):
    extra = {"sample_size": 100.0, "term.P(e > 0.5)": Z, "data.y": Z, "fit.rhat": 1.0, "e.error": 0.0}
    results = summarised({("s", "a"): fits(1 + Z) | extra}, {"s": {"n": 100, "p": [0.1, 1]}})
    header = (
        "scenario n p analysis estimator quantity measure subset value mcse low high exact used attempted"
    )
    plain = pd.read_csv(results.folder / "summary.csv")
    assert list(plain) == [*header.split(), "note"]
    assert (plain.n[0], plain.p[0]) == (100, "[0.1, 1]")
    assert plain.groupby("quantity").measure.agg(tuple).to_dict() == {
        "e": tuple(TABLE["estimand"]),
        "sample_size": tuple(TABLE["distribution"]),
        **dict.fromkeys(("success", "converged", "failed"), ("rate",)),
    }
    assert one(results.summary, measure="bias").mcse == pytest.approx(error_of_mean(Z), rel=1e-12)
    for name in ("contrasts", "convergence", "requirements"):
        assert getattr(results, name).empty
        assert set(COLUMNS[name]) <= set(pd.read_csv(results.folder / f"{name}.csv"))
    assert results.failures["count"].tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("truth", "error", "shown"),
    [(2.0, 0, True), (0.0, 0, False), (1e-17, 0, False), (1 + W, 0, False), (0.002, 0.001, False)],
)
def test_relative_bias_needs_one_truth_that_is_not_zero(summarised, truth, error, shown):
    tables = {
        "truths": [{"scenario": "s", "quantity": "e", "value": None, "method": "integrated", "error": error}]
    }
    summary = summarised({("s", "a"): fits(truth + Z, truth)}, tables=tables).summary
    assert ("relative_bias" in set(summary.measure)) == shown
    assert one(summary, measure="empirical_se").value == pytest.approx(Z.std(ddof=1))


def test_subsets_appear_where_they_differ_and_unknowns_are_not_false(summarised):
    status = np.select([W > 1.5, W > 1], ["failed", "not_converged"], "ok")
    troubled = fits(1 + Z, status=status) | {"flag": W > 0}
    troubled["subset.winners"] = troubled["success"]
    results = summarised({("s", "clean"): fits(1 + Z), ("s", "troubled"): troubled})
    used = results.summary.query("quantity == 'success'").set_index(["analysis", "subset"]).used.to_dict()
    assert used == {
        ("clean", "all"): 600,
        ("clean", "common"): sum(W <= 1),
        ("troubled", "all"): sum(W <= 1.5),
        ("troubled", "converged"): sum(W <= 1),
        ("troubled", "winners"): sum((W <= 1.5) & (Z > 0.5)),
    }
    rows = results.summary.query("analysis == 'troubled'")
    assert one(rows, quantity="success").value == pytest.approx(np.mean(Z[W <= 1.5] > 0.5))
    assert (one(rows, quantity="flag").used, one(rows, quantity="failed").used) == (600, 600)
    assert one(rows, quantity="converged").value == np.mean(W <= 1)
    assert set(results.summary.attempted) == {600}
    alike = one(results.contrasts, measure="bias", subset="common")
    assert (alike.name, alike.value, alike.mcse, alike.used) == ("troubled - clean", 0, 0, sum(W <= 1))


def test_a_cell_where_every_fit_failed_keeps_its_rows(summarised):
    require = [{"quantity": "e", "measure": "bias", "at_most": 1}]
    results = summarised(
        {("s", "a"): fits(Z, status="failed"), ("s", "b"): fits(Z)}, study={"require": require}
    )
    rows = results.summary.query("analysis == 'a' and quantity in ('e', 'success')")
    assert len(rows) == 15
    assert rows.value.isna().all() and (rows.used == 0).all()
    assert one(results.summary, analysis="a", quantity="failed").value == 1
    assert math.isnan(one(results.contrasts, measure="bias").mcse)
    assert results.requirements.verdict.tolist() == ["inconclusive", "holds"]
    assert len(results.convergence) == 600


def test_exact_and_population_values_come_from_the_manifest(summarised):
    place = {"scenario": "s", "analysis": "a"}
    tables = {
        "exact": [
            place | {"quantity": "success", "measure": "rate", "value": 0.3085, "method": "closed form"}
        ],
        "population": [place | {"quantity": "smd[x]", "value": -0.1134, "error": 0.001}],
    }
    columns = fits(1 + Z) | {"smd[x]": W, "subset.some": W > 0}
    summary = summarised({("s", "a"): columns, ("s", "b"): columns}, tables=tables).summary
    assert summary.dropna(subset="exact")[["analysis", "subset", "exact"]].values.tolist() == [
        ["a", "all", 0.3085]
    ]
    row = one(summary, measure="population")
    assert (row.quantity, row.value, row.mcse) == ("smd[x]", -0.1134, 0.001)


@pytest.mark.parametrize("estimator", ["mean", "median"])
def test_a_posterior_without_a_mean_marks_what_averages_it(summarised, estimator):
    columns = fits(1 + Z) | {"e.unreliable": np.arange(600) == 7, "subset.rest": np.arange(600) != 7}
    marked = summarised({("s", "a"): columns}, estimator=estimator).summary.query("note != ''")
    of_estimates = {
        "mean",
        "bias",
        "relative_bias",
        "empirical_se",
        "mse",
        "rmse",
        "bias_eliminated_coverage",
    }
    assert set(marked.measure) == {"model_se", "model_se_error"} | (
        of_estimates if estimator == "mean" else set()
    )
    assert set(marked.subset) == {"all"}


def test_a_heavy_tail_across_replicates_is_marked_and_cannot_hold(summarised):
    require = [{"quantity": "e", "measure": name, "at_most": 1e9} for name in ("bias", "median")]
    results = summarised({("s", "a"): fits(1 / Z**2)}, study={"require": require})
    assert one(results.summary, measure="bias").note == "unreliable: heavy tail; use the median"
    assert results.requirements.verdict.tolist() == ["inconclusive", "holds"]


def test_analyses_are_paired_and_the_truths_error_cancels(summarised):
    tables = {
        "truths": [{"scenario": "s", "quantity": "e", "value": None, "method": "integrated", "error": 0.05}]
    }
    results = summarised({("s", "A"): fits(Z), ("s", "B"): fits(Z + 0.1 * W)}, tables=tables)
    bias = one(results.summary, analysis="A", measure="bias")
    assert bias.mcse == pytest.approx(math.hypot(error_of_mean(Z), 0.05))
    row = one(results.contrasts, measure="bias")
    assert (row.name, row.analysis, row.paired) == ("B - A", "B", True)
    assert (row.value, row.mcse) == pytest.approx((0.1 * W.mean(), 0.1 * error_of_mean(W)))
    assert row.z == pytest.approx(row.value / row.mcse)
    assert math.isnan(one(results.contrasts, measure="width").z)


GRID = {f"{n}/{tau}": {"n": n, "tau": tau} for n in (100, 400) for tau in (0, 1)}
COMBINE = {
    "larger": {"contrast": "(n == 400) - (n == 100)", "by": "tau"},
    "planning": {"average": "where(tau == 0, 3, 7)", "by": "n"},
}
ESTIMATES = {"100/0": Z, "400/0": Z / 2 + W / 10, "100/1": 1 + Z, "400/1": (1 + Z / 2)[:300]}


@pytest.mark.parametrize("design", ["independent", "common"])
def test_combinations_follow_the_random_number_design(summarised, design):
    stored = {(label, "a"): fits(estimates) for label, estimates in ESTIMATES.items()}
    results = summarised(stored, GRID, {"combine": COMBINE}, random_numbers=design)
    rows = results.contrasts.query("measure == 'mean'")
    larger, planning = one(rows, name="larger", tau=0), one(rows, name="planning", n=100)
    assert math.isnan(larger.n) and larger.scenario == "" and larger.paired == (design == "common")
    assert (larger.value, planning.value) == pytest.approx((np.mean(W / 10 - Z / 2), Z.mean() + 0.7))
    if design == "common":
        expected = error_of_mean(W / 10 - Z / 2), error_of_mean(Z), math.sqrt(1 / 1200)
    else:
        apart = math.hypot(error_of_mean(Z), error_of_mean(Z / 2 + W / 10))
        expected = apart, error_of_mean(Z) * math.hypot(0.3, 0.7), math.sqrt(1 / 600 + 1 / 1200)
    assert (larger.mcse, planning.mcse) == pytest.approx(expected[:2])
    assert one(rows, name="larger", tau=1).mcse == pytest.approx(expected[2], rel=0.1)
    assert [group.weights for group in combination_weights(results) if group.by == {"n": 400}] == [
        {"400/0": 0.3, "400/1": 0.7}
    ]


def test_a_contrast_group_that_lacks_a_side_says_so(summarised):
    stored = {(label, "a"): fits(ESTIMATES[label]) for label in list(GRID)[:3]}
    rows = summarised(stored, GRID, {"combine": COMBINE}).contrasts.query("name == 'larger'")
    assert rows.groupby("tau").note.first().str.contains("may lack a scenario").to_dict() == {
        0: False,
        1: True,
    }


def test_a_contrast_whose_sides_are_unequal_says_so_with_no_other_group_to_compare(summarised):
    stored = {(label, "a"): fits(ESTIMATES[label]) for label in list(GRID)[:3]}
    combine = {"uneven": {"contrast": "(n == 400) - (n == 100)"}, "total": {"contrast": "n == 100"}}
    notes = summarised(stored, GRID, {"combine": combine}).contrasts.set_index("name").note
    assert notes["uneven"].str.contains("not a difference").all()
    assert not notes["total"].str.contains("sum to 0").any()


def test_a_stored_cell_without_the_required_figure_is_inconclusive(summarised):
    label = next(iter(GRID))
    without = {name: column for name, column in fits(Z).items() if name != "success"}
    require = [{"quantity": "success", "measure": "rate", "at_most": 0.9}]
    stored = {(label, "a"): fits(Z), (label, "b"): without}
    rows = summarised(stored, {label: GRID[label]}, {"require": require}).requirements
    assert list(rows.verdict) == ["holds", "inconclusive"]
    assert "no such figure" in rows.note.iloc[1]


def test_clusters_reach_summaries_and_contrasts(summarised):
    def copies(values):
        return fits(np.repeat(values, 5)) | {"fit.cluster": np.repeat(np.arange(600) * 3, 5)}

    results = summarised({("s", "A"): copies(Z), ("s", "B"): copies(Z + W)})
    assert one(results.summary, analysis="A", measure="bias").mcse == pytest.approx(error_of_mean(Z))
    assert one(results.contrasts, measure="bias").mcse == pytest.approx(error_of_mean(W))


def test_reading_a_few_columns_at_a_time_changes_nothing(summarised, monkeypatch):
    status = np.select([W > 1.5, W > 1], ["failed", "not_converged"], "ok")
    stored = {
        (label, analysis): fits(each, status=state) | {"subset.some": each > 0, "fit.rhat": 1 + abs(each)}
        for label, each in list(ESTIMATES.items())[:2]
        for analysis, state in (("A", "ok"), ("B", status))
    }
    whole = summarised(stored, GRID, {"combine": COMBINE}, random_numbers="common")
    monkeypatch.setattr(cells, "CACHE_BYTES", 8 * 600 * 3)
    monkeypatch.setattr(contrasts, "INFLUENCE_BYTES", 8 * 600 * 20)
    pieces = summarised(stored, GRID, {"combine": COMBINE}, random_numbers="common", part=250)
    for name in COLUMNS:
        pd.testing.assert_frame_equal(getattr(whole, name), getattr(pieces, name))


def test_only_the_manifests_replicates_count_and_none_may_be_lost(summarised):
    results = summarised({("s", "a"): fits(Z)}, part=200)
    results.manifest.scenarios[0] = results.manifest.scenarios[0].model_copy(update={"replicates": 450})
    fewer = write_summaries(results.folder, results.manifest)
    assert one(fewer.summary, measure="mean").value == pytest.approx(Z[:450].mean())
    sorted((results.folder / "replicates").iterdir())[1].unlink()
    with pytest.raises(InputError, match="not its 450 replicates"):
        write_summaries(results.folder, results.manifest)


def test_the_log_and_the_audit_of_troubled_fits(summarised):
    status = np.select([Z > 2, Z > 1], ["failed", "not_converged"], "ok")
    columns = fits(1 + Z, status=status) | {
        "data.y": Z,
        "data.x": W,
        "fit.rhat": 1 + abs(Z),
        "fit.borderline": W > 2,
    }
    retried = (Z < -2).nonzero()[0]
    columns["reason"][retried] = "divergences: 3"
    results = summarised({("s", "a"): columns})
    assert results.convergence.replicate.tolist() == ((Z > 1) | (Z < -2)).nonzero()[0].tolist()
    assert results.convergence.rhat.tolist() == (1 + abs(Z))[results.convergence.replicate].tolist()
    audit = results.failures
    assert audit.query("check in ('count', 'cause')").set_index(["status", "quantity"])[
        "count"
    ].to_dict() == {
        ("", "failed"): sum(Z > 2),
        ("", "not_converged"): sum(status == "not_converged"),
        ("", "retried"): len(retried),
        ("", "borderline"): sum(W > 2),
        ("failed", "error"): sum(Z > 2),
        ("not_converged", "rhat"): sum(status == "not_converged"),
        ("ok", "divergences"): len(retried),
    }
    related, unrelated = one(audit, quantity="data.y"), one(audit, quantity="data.x")
    assert related.value == pytest.approx(Z[Z > 1].mean() - Z[Z <= 1].mean())
    assert related.mcse == pytest.approx(math.hypot(error_of_mean(Z[Z > 1]), error_of_mean(Z[Z <= 1])))
    assert related.low > 0 and abs(unrelated.value) < 4 * unrelated.mcse
    assert one(audit, measure="error_difference").low > 0
    assert one(audit, measure="rate_low").value == np.mean((Z > 0.5) & (Z <= 1))
    assert one(audit, measure="rate_high").value == np.mean(Z > 0.5)
    assert one(audit, measure="bias_low").value == pytest.approx(np.where(Z > 1, Z.min(), Z).mean())
    assert one(audit, measure="bias_high").value == pytest.approx(np.where(Z > 1, Z[Z <= 2].max(), Z).mean())


LABELS = [
    "NA",
    "1",
    "007",
    "-1.5",
    "=1+1",
    "'=x",
    "+a",
    "@b",
    "-c",
    " =d",
    "True",
    'a,"b"',
    "x\ny",
    "x\ry",
    "试验",
]


def test_labels_stay_text_for_a_spreadsheet_and_come_back_unchanged(summarised):
    stored = {(label, label): fits(Z[:9], status="not_converged") for label in LABELS}
    results = Results(summarised(stored, {label: {"=site": label} for label in LABELS}).folder)
    for column in ("scenario", "analysis", "=site"):
        assert results.summary[column].unique().tolist() == LABELS
    assert results.convergence.analysis.unique().tolist() == LABELS
    written = pd.read_csv(results.folder / "summary.csv", dtype=str, keep_default_na=False)
    assert [x for x in (*written, *written.scenario.unique()) if x.strip()[0] in "=+-@"] == ["-1.5"]


def test_results_give_rows_and_tables_and_refuse_what_is_not_there(summarised, tmp_path):
    results = summarised(
        {("s", "a"): fits(Z)},
        part=250,
        tables={"priors": [{"scenario": "s", "quantity": "p", "measure": "ess", "value": 20, "error": 0}]},
    )
    assert results.rows("s", "a", ["e.estimate"])["e.estimate"].tolist() == Z.tolist()
    assert results.table("priors").value.tolist() == [20] and results.table("audits").empty
    for arguments in (("t", "a"), ("s", "b"), ("s", "a", ["e.estimat"])):
        with pytest.raises(InputError, match="hint"):
            results.rows(*arguments)
    with pytest.raises(InputError, match="does not exist"):
        Results(tmp_path)
    (results.folder / "summary.csv").write_text("scenario;value\ns;0,5\n")
    with pytest.raises(InputError, match="not as Calibrant wrote it"):
        _ = results.summary


def test_one_figure_of_a_cell_needs_no_csv_file(summarised):
    status = np.where(W > 1, "failed", "ok")
    results = summarised({("s", "a"): fits(1 + Z), ("s", "b"): fits(Z, status=status)})
    for path in results.folder.glob("*.csv"):
        path.unlink()
    cell = cells.StoredRun(results).one(results.manifest.cells[0])
    found = cell.figure(cells.Key("e", "bias", "common"))
    assert found[:2] == pytest.approx((Z[W <= 1].mean(), error_of_mean(Z[W <= 1])))


@pytest.mark.parametrize("switch", [gc.enable, gc.disable])
def test_summaries_leave_the_collector_of_garbage_as_it_was(summarised, switch):
    switch()
    try:
        summarised({("s", "a"): fits(Z)})
        assert gc.isenabled() == (switch is gc.enable)
    finally:
        gc.enable()
