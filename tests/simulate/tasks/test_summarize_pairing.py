"""Imported scenarios that may share their random numbers."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import calibrant

STUDY = {"combine": {"gap": {"contrast": "where(dose == 2, 1, -1)"}}}


def summarize(fits, folder):
    options = {"estimate": "b", "truth": 0, "by": "dose", "replicate": "seed", "report": False}
    return calibrant.summarize(fits, folder, study=STUDY, **options)


@pytest.fixture
def fits():
    noise = np.random.default_rng(6).normal(size=40)
    return pd.DataFrame(
        {"dose": np.repeat([1, 2], 40), "seed": np.tile(np.arange(40), 2), "b": np.append(noise, -2 * noise)}
    )


def test_scenarios_with_the_same_identifiers_are_paired(fits, tmp_path):
    contrasts = summarize(fits, tmp_path).contrasts.query("measure == 'bias' and subset == 'all'")
    assert contrasts["mcse"].item() == pytest.approx(stats.sem(3 * fits["b"][:40]))


def test_scenarios_with_other_identifiers_are_independent(fits, tmp_path):
    contrasts = summarize(fits.assign(seed=range(80)), tmp_path).contrasts
    mcse = contrasts.query("measure == 'bias' and subset == 'all'")["mcse"].item()
    assert mcse == pytest.approx(np.sqrt(5) * stats.sem(fits["b"][:40]))


def test_identifiers_that_are_partly_shared_need_a_statement(fits, tmp_path):
    with pytest.raises(calibrant.InputError, match='"random_numbers": "independent"'):
        summarize(fits.drop(3), tmp_path)
