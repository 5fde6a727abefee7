"""Priors that are fitted to history, against quadrature, and the mixture's way through the commands."""

import copy

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import stats

import calibrant
from calibrant import InputError
from calibrant.models.conjugate.approximation import nearest_mixture
from calibrant.models.conjugate.families import working
from calibrant.reports.sections.histories import histories
from calibrant.simulate.methods.history import fitted_study
from calibrant.simulate.planning import make_plans

QUIETLY = {"workers": 1, "report": False, "progress": False}


@pytest.fixture
def study(reference_study):
    return yaml.safe_load(reference_study("map-prior").read_text()) | {"replicates": 200}


def with_history(study, **changes):
    study = copy.deepcopy(study)
    history = study["priors"]["history"]
    history["model"] |= changes.pop("model", {})
    history |= changes
    return study


@pytest.fixture
def no_more_fits(monkeypatch):
    """A function after which this process knows no history, and can fit none."""

    def forbid():
        monkeypatch.setattr(fitted_study, "_fitted_in_this_process", {})
        monkeypatch.setattr(fitted_study, "history_posterior", lambda *_: pytest.fail("it was fitted again"))

    return forbid


def test_the_prior_and_its_exact_figures_agree_with_quadrature(study, quick_run):
    results = quick_run(study)
    table = results.table("fitted_priors").set_index("summary")
    by_quadrature = pd.Series(
        {"mean": 0.2583, "sd": 0.0874, "q025": 0.1108, "median": 0.2486, "q975": 0.4714}
    )
    assert (table.prior == "history").all()
    assert ((table.value - by_quadrature).abs() < 4 * table.mcse + 5e-4).all()
    assert table.mcse["mean"] < 0.005 * table.value["sd"]
    exact = results.summary.query("quantity == 'success' and subset == 'all'").exact
    assert exact.tolist() == pytest.approx([0.017946, 0.769903, 0.189920], abs=5e-7)


def test_a_folder_keeps_its_mixture(study, tmp_path, no_more_fits):
    first = calibrant.run(study, tmp_path, **QUIETLY).table("fitted_priors")
    no_more_fits()
    results = calibrant.run(study, tmp_path, replicates=300, **QUIETLY)
    assert results.table("fitted_priors").equals(first)
    data = pd.DataFrame({"arm": [0, 1, 1, 1, 1] * 6, "y": [0, 1, 0] * 10})
    assert calibrant.fit(results.study, data).query("measure == 'estimate'").value.notna().all()
    make_plans(results.manifest.study)  # as `replay` does


def test_an_edited_mixture_is_not_used(study):
    fitted, _ = make_plans(study)
    edited = fitted.as_data()
    edited["priors"]["history"]["fitted"]["components"][0]["parameters"] = [1, 99]
    assert make_plans(edited)[0].priors == fitted.priors


def test_the_seed_does_not_change_the_prior_and_a_design_may_draw_from_it(study, quick_run, figure_of):
    mean = make_plans(study)[0].priors["history"].fitted.figures[0].mixture
    drawn = study | {"seed": 1, "replicates": 2000, "scenarios": {"n": 30, "treated_rate": 0.6}}
    results = quick_run(
        drawn | {"parameters": {"control_rate": "prior(history)"}, "outputs": {"c": "control_rate"}}
    )
    assert results.table("fitted_priors").value[0] == mean
    control = figure_of(results, "c", "mean")
    assert abs(control.value - mean) < 4 * control.mcse


def test_the_appendix_shows_the_history_and_the_mixture(study, tmp_path):
    results = calibrant.run(study, tmp_path, workers=1, progress=False)
    page = (tmp_path / "appendix.html").read_text("utf-8")
    fitted = results.study.priors["history"].fitted
    assert "fitted to history" in page
    assert str(fitted.components[0].parameters[0]) in page
    assert f"effective sample size is {fitted.effective_size:.3g} participants" in page


def test_a_history_with_no_sd_is_given_none(study):
    # With a spread τ, E(odds² | τ) grows as exp(2τ²), which outruns the half-normal prior's exp(-τ² / 2).
    sizes, counts = [107, 44, 51, 39, 139, 20, 78, 35], [5, 30, 3, 25, 20, 15, 9, 2]
    responders = f"binomial({sizes}, expit(theta), observed={counts})"
    odds = with_history(study, model={"responders": responders, "rate": "exp(next)"}, **{"as": "gamma"})
    odds["analyses"]["robust"]["model"]["control"] = "beta(1, 1)"
    fitted, _ = make_plans(odds | {"parameters": {"odds": "prior(history)"}})
    figures = {figure.summary: figure for figure in fitted.priors["history"].fitted.figures}
    assert figures["sd"].history is None
    assert figures["median"].mixture == pytest.approx(figures["median"].history, rel=0.01)
    assert "tail too heavy to estimate" in repr(list(histories(fitted)))


def test_a_nested_mixture_is_its_flat_form(quick_run):
    def estimates(prior):
        model = {"w": "[0.25, 0.75]", "p": prior, "y": "bernoulli(p)"}
        generate = {"z": "mixture([0.5, 0.5], [mixture([0.2, 0.8], [poisson(0), poisson(9)]), poisson(0)])"}
        study = {
            "seed": 1,
            "replicates": 50,
            "scenarios": {"n": 40},
            "generate": generate | {"y": "z > 0"},
            "estimands": {"p": 0.4},
            "analyses": {"a": {"model": model}},
        }
        return quick_run(study).rows("n=40", "a")["p.estimate"].to_numpy()

    nested = estimates("mixture([0.8, 0.2], [mixture(w, [beta(2, 9), beta(9, 9)]), beta(1, 1)])")
    assert nested == pytest.approx(
        estimates("mixture([0.2, 0.6, 0.2], [beta(2, 9), beta(9, 9), beta(1, 1)])")
    )
    assert nested.mean() == pytest.approx(0.41, abs=0.04)


@pytest.mark.parametrize(
    ("family", "distribution", "most"),
    [
        ("beta", stats.beta(0.4, 30), 1),
        ("gamma", stats.gamma(7, scale=1e-4), 1),
        ("normal", stats.norm(1e4, 0.01), 1),
        ("normal", stats.t(3, -50, 8), 6),
        ("gamma", stats.lognorm(0.8), 6),
    ],
)
def test_the_nearest_mixture_matches_in_the_bulk_and_in_the_tails(family, distribution, most):
    levels = stats.norm.cdf(np.linspace(-3.5, 3.5, 57))
    mixture = nearest_mixture(family, distribution.ppf(levels), levels, np.inf)
    between = stats.norm.cdf(np.linspace(-3, 3, 44))
    fitted = mixture.cdf(working(mixture.link, distribution.ppf(between))[None])[0]
    assert mixture.breadth <= most
    assert np.abs(fitted - between).max() < 0.001
    assert (np.abs(fitted - between) / np.minimum(between, 1 - between)).max() < 0.1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"of": "rat"}, "did you mean `rate`"),
        ({"of": "theta", "model": {"next": "mu"}}, "`theta` is a vector"),
        ({"as": "weibull"}, "priors.history.as"),
        ({"model": {"spread": "half_normal(control_rate)"}}, "reads only its own lines"),
        ({"model": {"rate": "expit(next)/n"}}, "unknown name `n`"),
        ({"model": {"responders": "theta"}}, "has no data"),
        (
            {"model": {"responders": "binomial(9, expit(theta), observed=[1, 2, 3, 4, 5, 6, 7, 10])"}},
            "describe",
        ),
        ({"model": {"theta": "normal(mu, spread, size=7)"}}, "priors.history.model.responders"),
    ],
)
def test_mistakes_are_found_before_any_fit(study, no_more_fits, changes, message):
    no_more_fits()
    with pytest.raises(InputError, match=message):
        make_plans(with_history(study, **changes))


def test_mistakes_elsewhere_are_too(study, no_more_fits):
    no_more_fits()
    for line, message in [("prior(histroy)", "did you mean `history`"), ("prior(history) + 1", "control")]:
        study["analyses"]["robust"]["model"]["control"] = line
        with pytest.raises(InputError, match=message):
            make_plans(study)


def test_a_history_that_does_not_converge_stops_the_run(study):
    with pytest.raises(InputError, match=r"priors\.history: the history does not converge \(.*bulk ESS"):
        make_plans(with_history(study, sampler={"draws": 30}))


def test_a_history_that_no_mixture_matches_stops_the_run(study):
    with pytest.raises(InputError, match="no beta mixture matches `rate`, which runs from -"):
        make_plans(with_history(study, model={"rate": "next"}))
