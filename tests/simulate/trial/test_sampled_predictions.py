"""A sampler's error in the final posterior is shared by futures, and counts in the prediction's error."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from calibrant import fit

LOGITS = np.linspace(-8, 8, 160_001)
RATES = special.expit(LOGITS)
EIGHT_OF_TWENTY = pd.DataFrame({"y": np.arange(20) < 8})


def posterior(responders, n):
    density = stats.norm.pdf(LOGITS, 0, 2) * stats.binom.pmf(responders, n, RATES)
    return density / density.sum()


def predicted(threshold):
    """The product's figures for 8 responders of the first 20 of 40, and the prediction by quadrature."""
    study = {
        "seed": 2,
        "scenarios": {"n": 40},
        "estimands": {"rate": 0.4},
        "analyses": {"a": {"model": {"b": "normal(0, 2)", "rate": "expit(b)", "y": "bernoulli(rate)"}}},
        "looks": {"at": 20, "futility": "predictive(success) < 0.1"},
        "decisions": {"success": f"P(rate > 0.4) > {threshold}"},
    }
    winning = [more for more in range(21) if posterior(8 + more, 40)[RATES > 0.4].sum() > threshold]
    exact = sum(posterior(8, 20) @ stats.binom.pmf(more, 20, RATES) for more in winning)
    table = fit(study, EIGHT_OF_TWENTY).set_index(["quantity", "measure"])["value"]
    return table["predictive(success)"], table["borderline"].item(), exact


def test_a_count_whose_final_probability_is_at_the_threshold_puts_the_stop_in_doubt():
    """With 20 responders of 40 the final probability is 0.9008, and 6% of the futures end there."""
    with pytest.warns(UserWarning, match="another seed may turn it"):
        figures, borderline, exact = predicted(0.9)
    assert borderline and abs(figures["probability"] - exact) < 3 * figures["mcse"]


def test_a_threshold_between_two_counts_leaves_no_doubt():
    figures, borderline, exact = predicted(0.8)
    assert not borderline and abs(figures["probability"] - exact) < 3 * figures["mcse"] < 0.05
