from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import calibrant
from calibrant.commands.summarize import summarize
from calibrant.results import rows as stored_rows
from calibrant.simulate.tasks import imported_run
from calibrant.study.errors import InputError

SHARED = Path(__file__).parents[4] / "shared" / "data"
COLUMNS = {"estimate": "b", "se": "se", "truth": 0.5, "analysis": "method", "replicate": "i", "by": "n"}
LARGER = {"combine": {"larger": {"contrast": "(n == 400) - (n == 100)"}}}


@pytest.fixture
def fits():
    """Two closely correlated methods on 60 data sets, with the same random numbers at both sizes."""
    rng = np.random.default_rng(1)
    table = pd.MultiIndex.from_product([[100, 400], range(1, 61), ["old", "new"]], names=["n", "i", "method"])
    table = table.to_frame(index=False)
    table["se"] = 2 / np.sqrt(table["n"])
    table["b"] = 0.5 + table["se"] * rng.normal(size=61)[table["i"]] + rng.normal(0, 0.01, len(table))
    return table


@pytest.fixture
def run(tmp_path):
    return lambda table, **options: summarize(
        table, tmp_path / "out", **{"report": False} | COLUMNS | options
    )


def figure(table, measure, **place):
    for column, value in ({"measure": measure, "subset": "all", "quantity": "effect"} | place).items():
        table = table[table[column] == value]
    assert len(table) == 1
    return table.iloc[0]


def estimates(fits, n, method):
    return fits.query("n == @n and method == @method").sort_values("i")["b"].to_numpy()


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip("the rsimsum data are not here")
    return SHARED / name


def test_estimates_match_stata(run):
    summary = run(shared("rsimsum_MIsim.csv"), truth="0.5", replicate="dataset", by=()).summary
    names = {"bias": "bias", "empse": "empirical_se", "mse": "mse", "modelse": "model_se",
             "cover": "coverage", "relerror": "model_se_error"}  # fmt: skip
    stata = pd.read_csv(shared("rsimsum_MIsim_res_stata.csv")).query("stat in @names")
    assert len(stata) == 18
    for row in stata.itertuples():
        ours = figure(summary, names[row.stat], analysis=row.method)
        scale = 100 if row.stat == "relerror" else 1  # this one is in per cent
        assert ours.value == pytest.approx(row.est, abs=1e-6 * scale)
        if row.stat in ("bias", "mse", "cover"):  # Stata's other errors assume normal estimates
            assert ours.mcse == pytest.approx(row.mcse, rel=1e-4)


def test_failed_frailty_fits_are_reported(run):
    path = shared("rsimsum_frailty.csv")
    results = run(path, analysis="model", by=["par", "fv_dist"])
    blank = pd.read_csv(path).query("b != b")
    assert len(results.convergence) == len(blank) > 0
    for (par, dist, model), rows in blank.groupby(["par", "fv_dist", "model"]):
        bias = figure(results.summary, "bias", par=par, fv_dist=dist, analysis=model)
        assert (bias.used, bias.attempted) == (1000 - len(rows), 1000)


@pytest.mark.parametrize("shuffled", [False, True])
def test_contrasts_are_paired_by_identifier_or_by_alternation(run, fits, shuffled):
    table = pd.concat([fits[:1], fits[1:].sample(frac=1, random_state=2)]) if shuffled else fits
    contrast = figure(run(table, replicate="i" if shuffled else None).contrasts, "bias", n=100)
    differences = estimates(fits, 100, "new") - estimates(fits, 100, "old")
    assert (contrast["name"], contrast.paired) == ("new - old", True)
    assert (contrast.value, contrast.mcse) == pytest.approx((differences.mean(), stats.sem(differences)))


@pytest.mark.parametrize("replicate", [None, "line"])
def test_analyses_that_cannot_be_paired_are_not(run, fits, replicate):
    table = fits.sort_values(["method", "b"])[3:].assign(line=range(237))
    results = run(table, replicate=replicate, study=LARGER, report=True)
    assert set(results.contrasts["name"]) == {"larger", "old - new"}
    assert not results.contrasts["paired"].any()
    assert results.convergence.empty
    bias = figure(results.summary, "bias", n=100, analysis="new")
    assert (bias.value, bias.attempted) == pytest.approx((estimates(table, 100, "new").mean() - 0.5, 57))
    expected = estimates(table, 400, "new").mean() - estimates(table, 100, "new").mean()
    assert figure(results.contrasts, "bias", analysis="new").value == pytest.approx(expected)
    old, new = estimates(table, 100, "old"), estimates(table, 100, "new")
    contrast = figure(results.contrasts, "bias", name="old - new", n=100)
    expected = (old.mean() - new.mean(), np.hypot(stats.sem(old), stats.sem(new)))
    assert (contrast.value, contrast.mcse) == pytest.approx(expected)
    page = (results.folder / "appendix.html").read_text("utf-8")
    assert "The analyses are not paired" in page
    assert "same data sets" not in page


@pytest.mark.parametrize("design", ["independent", "common"])
def test_combine_and_require(run, fits, design):
    require = {"quantity": "effect", "measure": "rmse", "at_most": 0.15}
    results = run(fits, study=LARGER | {"random_numbers": design, "require": require})
    large, small = estimates(fits, 400, "old"), estimates(fits, 100, "old")
    error = stats.sem(large - small) if design == "common" else np.hypot(stats.sem(large), stats.sem(small))
    assert figure(results.contrasts, "bias", name="larger", analysis="old").mcse == pytest.approx(error)
    assert results.requirements["verdict"].eq("holds").tolist() == [False, False, True, True]


def test_each_blank_affects_only_what_needs_it(run, fits, tmp_path):
    fits.loc[0, "se"], fits.loc[2, "b"], fits.loc[4, "b"] = np.nan, np.nan, np.inf
    fits.drop(6).to_csv(tmp_path / "fits.csv", index=False, sep=";", decimal=",")
    results = run(tmp_path / "fits.csv", report=True)
    place = {"n": 100, "analysis": "old"}
    used = {each: figure(results.summary, each, **place).used for each in ("bias", "model_se", "coverage")}
    assert used == {"bias": 57, "model_se": 56, "coverage": 56}
    assert figure(results.summary, "rate", quantity="failed", **place).value == 3 / 60
    reasons = ["no estimate: line 4", "no estimate: line 6", "no row: for data set 4"]
    assert results.convergence["reason"].tolist() == reasons
    assert "calibrant summarize fits.csv" in (results.folder / "appendix.html").read_text("utf-8")
    assert len(pd.read_parquet(results.folder / "replicates")) == 240


def test_intervals_and_truth_from_columns(run, fits):
    width = figure(run(fits, level=0.9).summary, "width", n=100, analysis="old")
    assert width.value == pytest.approx(2 * stats.norm.ppf(0.95) * 0.2)
    table = fits.assign(lo=fits["b"] - 1, hi=fits["b"] + 1, theta=fits["b"] - 0.25)
    summary = run(table, se=None, low="lo", high="hi", truth="theta").summary
    found = [figure(summary, each, n=100, analysis="old").value for each in ("bias", "width", "coverage")]
    assert found == pytest.approx([0.25, 2, 1])


def test_estimates_alone_suffice(tmp_path):
    results = summarize(pd.DataFrame({"b": [1.0, 2, 6]}), tmp_path, estimate="b", truth=1)
    assert figure(results.summary, "bias").value == 2
    assert (tmp_path / "appendix.html").exists()


def test_copies_in_a_cluster_add_no_precision(run, fits):
    thrice = pd.concat([fits.assign(chain=fits["i"], i=fits["i"] + 100 * copy) for copy in range(3)])
    bias = figure(run(thrice, cluster="chain").summary, "bias", n=100, analysis="old")
    assert (bias.mcse, bias.used) == pytest.approx((stats.sem(estimates(fits, 100, "old")), 180))


def test_text_levels_and_names_that_the_results_use(run, fits):
    table = fits.assign(scenario=fits["n"].map({100: "null", 400: "10"}))
    study = {"combine": {"gap": {"contrast": '(scenario_ == "10") - (scenario_ == "null")'}}}
    results = run(table, by="scenario", study=study)
    assert list(results.summary["scenario_"].unique()) == ["null", "10"]
    expected = estimates(fits, 400, "old").mean() - estimates(fits, 100, "old").mean()
    assert figure(results.contrasts, "bias", name="gap", analysis="old").value == pytest.approx(expected)


def test_cells_that_share_a_file_each_read_their_own_rows(run, fits, monkeypatch):
    monkeypatch.setattr(imported_run, "SHARED_ROWS", 190)
    for small_file in (0, 10_000):
        monkeypatch.setattr(stored_rows, "SMALL_FILE", small_file)
        results = calibrant.Results(run(fits).folder)
        assert [cell.first_row for cell in results.manifest.cells] == [0, 60, 120, 0]
        for (n, method), expected in fits.groupby(["n", "method"]):
            stored = results.rows(f"n={n}", method)
            assert stored["effect.estimate"].tolist() == expected["b"].tolist()
            assert stored["replicate"].tolist() == list(range(60))


def test_a_corrected_file_replaces_the_results_but_a_run_is_never_replaced(run, fits):
    before = run(fits).summary
    assert run(fits).summary.equals(before)
    after = run(fits.assign(b=fits["b"] + 1))
    place = {"n": 100, "analysis": "old"}
    assert figure(after.summary, "bias", **place).value == pytest.approx(
        figure(before, "bias", **place).value + 1
    )
    assert len(pd.read_parquet(after.folder / "replicates")) == 240
    manifest = after.folder / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"imported": true', '"imported": false'))
    with pytest.raises(InputError, match=r"calibrant\.run"):
        run(fits)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": ()}, r":121: `i` 1 comes a second time\n.*`by=`"),
        ({"by": ["n", "n"]}, "twice"),
        ({"estimate": "beta"}, "no column `beta`"),
        ({"truth": "0,5"}, "no column `0,5`"),
        ({"truth": "nan"}, "finite"),
        ({"truth": "gappy"}, ":1: `gappy` is blank"),
        ({"by": "gappy"}, ":1: `gappy` is blank"),
        ({"se": "method"}, "holds text"),
        ({"se": "negative"}, "negative"),
        ({"low": "b"}, "two ends"),
        ({"low": "b", "high": "negative"}, "is above"),
        ({"cluster": "method"}, "another cluster"),
        ({"level": 95}, "0.95"),
        ({"study": {"seed": 1}}, "does not apply"),
        ({"study": {"combine": {"x": {"contrast": "n == 50"}}}}, "matches no scenario"),
        ({"study": {"random_numbers": "common"}, "replicate": None}, "`replicate=`"),
        ({"study": {"random_numbers": "common"}, "replicate": "shifted"}, "lacks replicates"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(run, fits, tmp_path, options, message):
    table = fits.assign(gappy=fits["n"][1:], negative=-1.0, shifted=fits["i"] + fits["n"])
    with pytest.raises(InputError, match=message):
        run(table, **options)
    assert not (tmp_path / "out").exists()
