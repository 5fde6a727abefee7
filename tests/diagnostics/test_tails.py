import numpy as np
import pytest

from calibrant.diagnostics import tails


@pytest.mark.parametrize("count", [50, 100, 1000])
def test_the_screen_on_skew_passes_no_tail_that_arviz_finds_heavy(count, monkeypatch):
    rng = np.random.default_rng(count)
    shape = (60, count)
    samples = [rng.standard_t(2, shape), rng.lognormal(0, 1.5, shape), np.floor(rng.pareto(1.2, shape))]
    screened = tails.heavy_tailed(np.array(samples))
    assert screened.sum() > 20
    monkeypatch.setattr(tails, "SUSPECT_SKEW", 0)
    assert (screened == tails.heavy_tailed(np.array(samples))).all()


def test_an_exponential_tail_needs_no_arviz(monkeypatch):
    monkeypatch.delattr(tails, "pareto_k")
    values = -np.log((np.arange(250) + 0.5) / 250)
    assert values.max() > values.mean() + 5 * values.std()
    assert not tails.heavy_tailed(values)
