"""Predictions in which a blank depends on a measured value, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import calibrant
from calibrant.simulate.trial.nearest_donors import as_points, nearest_donors

N, LOOK = 160, 80
SCORES = stats.norm.ppf((np.arange(LOOK) + 0.5) / LOOK)
# Half score above 0. The five nearest to a score just above it include one or two who are below, and left.
KEPT = 0.5 - (2 / 5 + 1 / 5) / LOOK


def study_of(lines, missing, model, success):
    return {
        "seed": 1,
        "scenarios": {"n": N},
        "generate": {"entry": "row", **lines},
        "missing": missing,
        "analyses": {"plan": {"model": model}},
        "looks": [{"at": LOOK, "futility": "predictive(success) < 0.1"}],
        "decisions": {"success": success},
    }


def predicted_by(study, data, **options):
    table = calibrant.fit(study, data, **options)
    return table.query("quantity.str.startswith('predictive') and measure == 'probability'").value.item()


@pytest.mark.parametrize("source", ["early", "hidden"])
def test_dropout_follows_an_early_score_that_is_drawn(source):
    """All whose early score was below 0 have left, so a future keeps the half in whom it is above."""
    study = study_of(
        {
            "hidden": "normal(0, 1)",
            "early": "normal(hidden, 0.01)",
            "y": "bernoulli(0.5)",
            "left": f"bernoulli(expit(-20*{source}))",
        },
        {"y": "left"},
        {
            "p": "beta(1, 1)",
            "m": "normal(0, 0.001)",
            "early": "normal(m, 1, observed=early)",
            "y": "bernoulli(p, rows=not missing(y))",
        },
        "count(early > 0 and not missing(y)) >= 78",
    )
    data = pd.DataFrame({"early": SCORES, "y": np.where(SCORES < 0, np.nan, np.arange(LOOK) % 2)})
    assert predicted_by(study, data) == pytest.approx(stats.binom.sf(37, N - LOOK, KEPT), abs=0.02)


def test_a_pending_outcome_is_lost_at_the_rate_of_its_site():
    """Site 1 has lost a tenth and the others six tenths. Of those pending, 20 are at site 1."""
    study = study_of(
        {
            "site": "categorical([0.25, 0.25, 0.25, 0.25])",
            "y": "bernoulli(0.5)",
            "left": "bernoulli(rate[site])",
        },
        {"y": "left"},
        {"p": "beta(1, 1)", "y": "bernoulli(p, rows=not missing(y))"},
        "count(site == 1 and not missing(y)) >= 36",
    )
    study["parameters"] = {"rate": [0.6, 0.1, 0.6, 0.6]}
    study["timing"] = {"entry": "entry", "at_entry": ["site"], "delay": {"y": N - LOOK - 1}}
    study["looks"] = [{"at": LOOK, "counting": "y", "futility": "predictive(success, n=count()) < 0.1"}]
    row = np.arange(N - 1)
    is_blank = (row // 4 < np.where(row % 4 == 1, 2, 12)) | (row >= LOOK)
    data = pd.DataFrame({"entry": row, "site": row % 4, "y": np.where(is_blank, np.nan, row % 3 == 0)})
    assert predicted_by(study, data, cutoff=row[-1]) == pytest.approx(stats.binom.sf(17, 20, 0.9), abs=0.02)


def test_text_and_blanks_and_constants_have_distances():
    site, score = np.array(["a", "b"] * 6, object)[:, None], np.array([[np.nan, 1.0]] * 12)
    past, wanted = as_points([site, score], [site[[1] * 200], score[[0] * 200]])
    assert set(nearest_donors(past, wanted, np.random.default_rng(1))) == {1, 3, 5, 7, 9, 11}


@pytest.mark.parametrize("source", ["y", "hidden"])
def test_dropout_follows_the_visit_before(source):
    """All whose first visit was below 0 have left, and nobody else has."""
    drawn = "multi_normal([0, 0], [1, 1], ar1(0.5))"
    study = study_of(
        {"y": drawn} if source == "y" else {"hidden": drawn, "y": "hidden + 0"},
        {"y": "cumulative(leaves) - leaves > 0"},
        {"m": "normal(0, 0.001, size=2)", "y": "multi_normal(m, [1, 1], ar1(0.5))"},
        "count(y[0] > 0 and not missing(y[1])) >= 78",
    )
    study["generate"]["leaves"] = f"bernoulli(expit(-20*{source}))"
    data = pd.DataFrame({"y[0]": SCORES, "y[1]": np.where(SCORES < 0, np.nan, SCORES)})
    assert predicted_by(study, data) == pytest.approx(stats.binom.sf(37, N - LOOK, KEPT), abs=0.02)


def test_a_small_site_does_not_borrow_from_the_next_codes():
    sites = np.arange(20.0)[:, None] // 2
    assert set(nearest_donors(sites, sites[[6] * 100], np.random.default_rng(1))) == {6, 7}
