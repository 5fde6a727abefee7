"""Exact values and boundaries where a rule or a requirement is tied with its limit."""

import numpy as np
import pytest
from scipy import stats


def test_a_tie_in_an_exact_rate_follows_the_rules_own_sign(design):
    """With equal arms and priors, P(effect > 0) is exactly 1/2 where the totals are equal."""
    control = stats.binom.pmf(np.arange(11), 10, 0.2)
    treated = stats.binom.pmf(np.arange(11), 10, 0.3)
    for sign, diagonal in (("<=", 0), ("<", -1)):
        looks = [{"at": 20, "futility": f"P(effect > 0) {sign} 0.5"}]
        made = design("binary", n=24, tau=0.1, looks=looks)
        stops = np.tril(np.outer(control, treated), diagonal).sum()
        assert made.exact()["futility", "rate"] == pytest.approx(stops, abs=1e-9)
        assert made.exact()["sample_size", "mean"] == pytest.approx(24 - 4 * stops, abs=1e-8)
        assert f"; 5: {5 + diagonal} or fewer;" in made.facts("boundaries")[0].sentence()


@pytest.mark.parametrize("sign", [">", ">="])
def test_an_exact_rate_that_is_its_limit_meets_it(design, tmp_path, sign):
    require = [{"quantity": "success", "measure": "rate", "at_least": 0.05, "at_most": 0.05}]
    decisions = {"success": f"P(effect > 0) {sign} 0.95"}
    assert design("normal", tau=0, decisions=decisions, require=require).run(tmp_path, 20).holds
