"""What `Results` shows in a live session, against the stored rows and the summary."""

import numpy as np
import pandas as pd
import pytest

import calibrant
from calibrant import InputError


def fussy(data):
    if data["y"].iloc[0] > 2:
        raise ValueError("too high")
    return {"mu": {"estimate": data["y"].mean()}}


STUDY = {
    "seed": 2,
    "replicates": 40,
    "scenarios": {"n": [10, 20], "centre": [0, 1]},
    "generate": {"y": "normal(centre, 1)"},
    "estimands": {"mu": "centre"},
    "analyses": {
        "right": {"model": {"mu": "normal(0, 10)", "y": "normal(mu, 1)"}},
        "shifted": {"model": {"mu": "normal(0, 10)", "y": "normal(mu + 0.5, 1)"}},
        "own": {"python": fussy},
    },
    "decisions": {"positive": "estimate(mu) > 0"},
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return calibrant.run(STUDY, tmp_path_factory.mktemp("run"), workers=1, report=False, progress=False)


def test_the_frames_of_fits_and_estimates_give_the_summary(results):
    fits, estimates = results.fits, results.estimates
    assert len(fits) == len(estimates) == 4 * 3 * 40
    summary = results.summary.query("subset == 'all'").set_index(
        ["measure", "quantity", "n", "centre", "analysis"]
    )
    by = ["n", "centre", "analysis"]
    for figure, means in {
        ("rate", "positive"): fits.groupby(by)["positive"].mean(),
        ("coverage", "mu"): estimates.groupby(by)["covered"].mean(),
    }.items():
        stated = summary["value"].sort_index()[figure].dropna()
        pd.testing.assert_series_equal(means.dropna().astype(float), stated, check_names=False)
    assert estimates.query("analysis == 'own'")["covered"].isna().all()


def test_the_worst_fits_are_failures_and_then_the_furthest_out(results):
    fits = results.fits
    failures = (fits["status"] == "failed").sum()
    assert failures and list(results.worst(failures + 1)["status"]) == ["failed"] * failures + ["ok"]
    right = fits.query("analysis == 'right' and scenario == 'n=10, centre=1'")
    z = ((right["mu.estimate"] - 1) / right["mu.se"]).abs()
    worst = results.worst(3, scenario="n=10, centre=1", analysis="right")
    assert list(worst["replicate"]) == list(right["replicate"][z.nlargest(3).index])
    replayed = calibrant.replay(results)
    assert replayed.row["status"] == "failed" and replayed.data["y"].iloc[0] > 2
    with pytest.raises(InputError, match="`scenario=`"):
        calibrant.replay(results, replicate=3)
    with pytest.raises(InputError, match="did you mean `right`"):
        results.worst(analysis="rigth")


def test_a_preflight_finding_is_shown(results):
    assert set(results.preflight.query("verdict == 'differs'")["analysis"]) == {"shifted"}
    assert results.preflight["verdict"].iloc[0] == "differs"
    assert "Pre-flight: Large-sample limit" in repr(results) and "Pre-flight" in results._repr_html_()


def test_the_plots_draw_the_stored_numbers(results):
    figure = results.plot_estimates()
    drawn = np.concatenate([line.get_ydata() for line in figure.axes[0].lines if line.get_alpha()])
    np.testing.assert_array_equal(drawn, results.fits.query("analysis == 'right'")["mu.estimate"])
    assert figure._repr_png_().startswith(b"\x89PNG")
    marked = {
        x
        for axes in results.plot_coverage("mu").axes
        for line in axes.lines
        for x in np.ravel(line.get_xydata())
    }
    assert set(results.summary.query("measure == 'coverage' and subset == 'all'")["value"].dropna()) <= marked
    with pytest.raises(InputError, match="no estimand `nu`"):
        results.plot_estimates("nu")
