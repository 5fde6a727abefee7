"""With equal counts in two like arms a probability is exactly 1/2 and a difference exactly 0."""

import pytest
from scipy import stats

TIE = sum(stats.binom.pmf(k, 12, 0.4) ** 2 for k in range(13))
STRICT = ["P(rd > 0) < 0.5", "P(rd > 0) - 0.5 > 0", "P(rd > 0) > P(rd < 0)", "estimate(rd) > 0"]
LOOSE = ["P(rd > 0) <= 0.5", "1 - P(rd > 0) >= 1/2", "estimate(rd) >= 0", "estimate(rd)/se(rd) <= 0"]


@pytest.mark.parametrize("estimator", ["mean", "median"])
@pytest.mark.parametrize("contrast", ["p[1] - p[0]", "log(p[1]/p[0])"])
def test_a_tie_counts_for_at_most_and_not_for_less(quick_run, figure_of, estimator, contrast):
    model = {"p": "beta(0.2, 0.2, size=2)", "y": "bernoulli(p[arm])", "rd": contrast}
    results = quick_run(
        {
            "seed": 3,
            "replicates": 2000,
            "scenarios": {"n": 24},
            "generate": {"arm": "allocate(1, 1)", "y": "bernoulli(0.4)"},
            "estimands": {"rd": 0},
            "analyses": {"main": {"model": model, "estimator": estimator}},
            "decisions": {f"rule{number}": rule for number, rule in enumerate(STRICT + LOOSE)},
        }
    )
    for number, rule in enumerate(STRICT + LOOSE):
        expected = (1 - TIE) / 2 if rule in STRICT else (1 + TIE) / 2
        rate = figure_of(results, f"rule{number}", "rate")
        assert rate.exact == pytest.approx(expected, abs=1e-8), rule
        assert rate.value == pytest.approx(expected, abs=4 * rate.mcse), rule
