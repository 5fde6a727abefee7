"""A replayed fit is the model's own DataTree. Its log likelihood is compared with SciPy's."""

import arviz_stats
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import calibrant
from calibrant.reports.figures import chains
from calibrant.results.file_names import portable_names

SHORT = {"chains": 2, "draws": 150, "tune": 150}
STUDY = {
    "seed": 5,
    "replicates": 1,
    "scenarios": {"n": 30},
    "generate": {"site": "row % 3", "x": "normal(2, 1)", "y": "normal(x + site, 1)", "k": "poisson(2)"},
    "estimands": {"x": 1},
}


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr(chains, "chain_plots", lambda *_: {})


def test_the_lines_of_a_model_give_every_group(quick_run):
    model = {
        "a": "normal(0, 5, size=3)",
        "slope": "normal(0, 5)",
        "rate": "gamma(2, 1)",
        "mu": "a[site] + slope*(x - mean(x))",
        "spread": "a[2] - a[0]",
        "y": "normal(mu, 1)",
        "k": "poisson(rate, rows=site == 0, weight=0.5)",
        "history": "poisson(rate, observed=3)",
    }
    analysis = {"model": model, "rows": "row > 1", "sampler": SHORT}
    replayed = calibrant.replay(
        quick_run(STUDY | {"estimands": {"slope": 1}, "analyses": {"main": analysis}})
    )
    fit, data = replayed.fit, replayed.data
    a, slope, rate = (fit.posterior[name].values for name in ("a", "slope", "rate"))
    mu = a[..., data["site"].astype(int)] + slope[..., None] * (data["x"] - data["x"].mean()).to_numpy()
    np.testing.assert_allclose(fit.posterior["mu"], mu)
    np.testing.assert_allclose(fit.posterior["spread"], a[..., 2] - a[..., 0])
    assert list(fit.posterior["row"]) == list(range(2, 30))
    np.testing.assert_array_equal(fit.observed_data["y"], data["y"])
    np.testing.assert_allclose(fit.log_likelihood["y"], stats.norm(mu).logpdf(data["y"]))
    counted = data["k"][data["site"] == 0]
    assert list(fit.log_likelihood["k_row"]) == list(counted.index)
    np.testing.assert_allclose(fit.log_likelihood["k"], 0.5 * stats.poisson(rate[..., None]).logpmf(counted))
    np.testing.assert_allclose(fit.log_likelihood["history"][..., 0], stats.poisson(rate).logpmf(3))
    assert 2 < arviz_stats.loo(fit, var_name="y").p < 7  # the mean has four parameters


def test_a_bambi_model_keeps_its_dimensions_and_its_intercept(quick_run):
    pytest.importorskip("bambi")

    def multilevel(columns):
        import bambi

        data = pd.DataFrame(columns)
        return bambi.Model("y ~ x + (1|site)", data.assign(site=data["site"].map(dict(enumerate("abc")))))

    results = quick_run(STUDY | {"analyses": {"main": {"pymc": multilevel, "sampler": SHORT}}})
    replayed = calibrant.replay(results.folder)
    fit, data = replayed.fit, replayed.data
    draws = {name: variable.values for name, variable in fit.posterior.data_vars.items()}
    assert list(fit.posterior["1|site"]["site__factor_dim"]) == ["a", "b", "c"]
    assert draws["x"].mean() == pytest.approx(replayed.row["x.estimate"])
    mu = draws["Intercept"][..., None] + draws["x"][..., None] * data["x"].to_numpy()
    mu += draws["1|site"][..., data["site"].astype(int)]
    expected = stats.norm(mu, draws["sigma"][..., None]).logpdf(data["y"])
    np.testing.assert_allclose(fit.log_likelihood["y"], expected)
    np.testing.assert_array_equal(fit.observed_data["y"], data["y"])
    assert np.isfinite(arviz_stats.loo(fit).elpd)

    assert not any("|" in path.name for path in replayed.folder.rglob("*"))
    saved = xr.open_datatree(replayed.folder / "fit.zarr", engine="zarr").posterior["1_site"]
    assert saved.attrs["long_name"] == "1|site"
    np.testing.assert_array_equal(saved, draws["1|site"])


def test_file_names_suit_every_system():
    names = ["sigma", "Sigma", "1|g", "1_g", "trt:base", "aux", "x.", "μ", "b" * 300, "b" * 301]
    files = portable_names(names)
    assert [files[name] for name in names[:8]] == [
        "sigma_2",
        "Sigma",
        "1_g_2",
        "1_g",
        "trt_base",
        "_aux",
        "x_",
        "μ",
    ]
    assert len({file.casefold() for file in files.values()}) == len(names)
    assert max(map(len, files.values())) < 70


def test_a_function_that_returns_draws_gives_its_own_tree_again(quick_run):
    def approximation(data, rng):
        draws = rng.normal(data["x"].mean(), 0.2, (1, 100))
        posterior = xr.Dataset({"x": (("chain", "draw"), draws), "a:b": (("chain", "draw"), -draws)})
        return xr.DataTree.from_dict({"posterior": posterior, "extra": xr.Dataset(attrs={"made": object()})})

    study = STUDY | {"replicates": 3, "analyses": {"main": approximation}}
    replayed = calibrant.replay(quick_run(study).folder, replicate=2)
    assert replayed.fit.posterior["x"].mean() == pytest.approx(replayed.row["x.estimate"], rel=1e-12)
    assert "extra" in replayed.fit.children and "very fit" in repr(replayed)
    with pytest.raises(calibrant.InputError, match="no model to draw data from"):
        calibrant.sbc(study, workers=1, progress=False)
