import math

import numpy as np
import pytest
from scipy import stats

from calibrant.diagnostics.performance import figure
from calibrant.results.agreement import exact_disagreements
from calibrant.results.requirements import judge
from calibrant.study.errors import InputError

UNIT = stats.zscore(np.random.default_rng(0).normal(size=1000), ddof=1)


def outcomes(hits, count, unknown=0):
    return np.r_[np.arange(count) < hits, np.full(unknown, np.nan)]


def rule(*counts):
    values = outcomes(*counts)
    return np.ma.array(values == 1, mask=np.isnan(values))


@pytest.mark.parametrize(
    ("hits", "unknown", "verdict"),
    [(200, 0, "holds"), (240, 0, "inconclusive"), (260, 0, "inconclusive"), (300, 0, "fails"),
     (200, 5, "holds"), (200, 40, "inconclusive"), (0, 400, "inconclusive"), (300, 5000, "inconclusive")],
)  # fmt: skip
def test_a_rate_holds_only_with_its_whole_interval_and_the_unknowns_against_it(hits, unknown, verdict):
    values = outcomes(hits, 10_000, unknown)
    assert judge(figure("rate", values), at_most=0.025).verdict == verdict
    assert judge(figure("rate", 1 - values), at_least=0.975).verdict == verdict


@pytest.mark.parametrize(("share", "verdict"), [(0, "holds"), (0.02, "holds"), (0.04, "fails")])
def test_the_replicates_named_settle_a_rate(share, verdict):
    needed = judge(figure("rate", outcomes(share * 100, 100)), at_most=0.025).replicates_needed
    enough, too_few = math.ceil(needed / 50) * 50, (math.ceil(needed / 50) - 1) * 50
    assert judge(figure("rate", outcomes(round(share * enough), enough)), at_most=0.025).verdict == verdict
    assert (
        judge(figure("rate", outcomes(round(share * too_few), too_few)), at_most=0.025).verdict
        == "inconclusive"
    )


def test_the_replicates_named_settle_a_mean_unless_the_truths_error_forbids():
    found = judge(figure("bias", estimate=0.08 + UNIT, truth=0), at_least=-0.1, at_most=0.1)
    assert found.replicates_needed == pytest.approx((1.96 / 0.02) ** 2, rel=0.01)
    blocked = judge(figure("bias", estimate=0.08 + UNIT, truth=0, truth_error=0.02), at_most=0.1)
    assert blocked.verdict == "inconclusive" and math.isnan(blocked.replicates_needed)


def test_an_exact_value_decides():
    noisy = figure("rate", outcomes(3, 100))
    verdicts = [judge(noisy, at_most=0.025, exact=exact).verdict for exact in (0.0249, 0.025, 0.02501)]
    assert verdicts == ["holds", "holds", "fails"]


def test_unknowns_leave_a_mean_unbounded_and_a_median_bounded():
    estimate = np.r_[UNIT, np.nan]
    assert judge(figure("bias", estimate=estimate, truth=0), at_most=1).verdict == "inconclusive"
    assert judge(figure("bias", estimate=estimate, truth=0), at_most=-1).verdict == "fails"
    assert judge(figure("median", estimate=estimate), at_most=0.3).verdict == "holds"
    assert (
        judge(figure("median", estimate=np.r_[UNIT, [np.nan] * 400]), at_most=0.3).verdict == "inconclusive"
    )


def test_each_matching_row_gets_a_verdict(summarised):
    failed = {"status": np.where(np.arange(1020) < 1000, "ok", "failed"), "success": rule(10, 1000, 20)}
    stored = {
        ("null", "a"): {"success": rule(10, 1020)},
        ("null", "b"): failed,
        ("other", "a"): {"success": rule(9, 10)},
    }
    limit = {"quantity": "success", "measure": "rate", "where": "tau == 0", "at_most": 0.025}
    values = {"null": {"tau": 0}, "other": {"tau": 1}}
    results = summarised(stored, values, {"require": [limit, limit | {"subset": "converged"}]})
    assert results.requirements[["requirement", "analysis", "verdict"]].values.tolist() == [
        [1, "a", "holds"], [1, "b", "inconclusive"], [2, "a", "holds"], [2, "b", "holds"]
    ]  # fmt: skip
    assert not results.holds
    with pytest.raises(
        AssertionError, match=r"1 of 4.*\n.*success rate \(b; null\) is 0.01 .* at most 0.025; 20 of"
    ):
        results.assert_requirements()
    met = summarised(stored, values, {"require": [limit | {"analysis": "a"}]})
    assert met.holds
    met.assert_requirements()
    with pytest.raises(AssertionError, match="nothing to assert"):
        summarised(stored, values).assert_requirements()


def test_a_replicate_that_may_be_in_the_subset_counts_against_it(summarised):
    require = {"quantity": "wrong", "measure": "rate", "subset": "winners", "at_most": 0.05}
    for unknown, verdict in ((0, "holds"), (50, "inconclusive")):
        columns = {"wrong": rule(5, 2000, unknown), "subset.winners": rule(500, 2000, unknown)}
        assert (
            summarised({("s", "a"): columns}, study={"require": require}).requirements.verdict[0] == verdict
        )


@pytest.mark.parametrize(
    "wrong", [{"quantity": "sucess"}, {"measure": "bias"}, {"analysis": "b"}, {"subset": "x"}]
)
def test_a_requirement_that_matches_no_row_is_refused_by_name(summarised, wrong):
    ((field, name),) = wrong.items()
    require = {"quantity": "success", "measure": "rate", "at_most": 0.5} | wrong
    with pytest.raises(InputError, match=f"no {field} `{name}`"):
        summarised({("s", "a"): {"success": rule(1, 10)}}, study={"require": require})


def disagreements(summarised, stored, exact, n=164):
    table = [
        {
            "scenario": label,
            "analysis": "a",
            "quantity": quantity,
            "measure": measure,
            "value": value,
            "method": "enumeration",
        }
        for label in stored
        for (quantity, measure), value in exact.items()
    ]
    cells = {(label, "a"): columns for label, columns in stored.items()}
    found = exact_disagreements(
        summarised(cells, {label: {"n": n} for label in stored}, tables={"exact": table})
    )
    return set(zip(found.quantity, found.measure, strict=True))


@pytest.mark.parametrize(
    ("counts", "exact", "fires"),
    [((0, 1000), 1e-4, False), ((0, 1000), 0.01, False), ((0, 1000), 0.02, True), ((8, 1000), 1e-9, True),
     ((1000, 1000), 1 + 1e-6, False), ((1, 1000), 1e-6, False), ((322, 10_000), 0.0197, True),
     ((0, 900, 100), 0.1, False)],
)  # fmt: skip
def test_rates_are_compared_by_binomial_tails(summarised, counts, exact, fires):
    assert bool(disagreements(summarised, {"s": {"go": rule(*counts)}}, {("go", "rate"): exact})) == fires


def test_a_wrong_exact_value_is_caught_and_rounding_is_not(summarised):
    estimate = np.random.default_rng(1).normal(1.2, 1, 10_000)
    stored = {
        "s": {
            "e.estimate": estimate,
            "e.truth": 1.0,
            "e.se": 0.9,
            "e.low": estimate - 2,
            "e.high": estimate + 2,
        }
    }
    right = {
        "bias": 0.2,
        "empirical_se": 1,
        "model_se": 0.9 + 1e-6,
        "mse": 1.04,
        "median": 1.2,
        "width": 4 - 1e-6,
    }
    right = {("e", name): value for name, value in right.items()}
    assert disagreements(summarised, stored, right) == set()
    assert disagreements(summarised, stored, {key: value + 0.17 for key, value in right.items()}) == set(
        right
    )


@pytest.mark.parametrize("count", [5, 200])
def test_rare_outcomes_raise_no_false_alarm(summarised, count):
    rng, events, stops = np.random.default_rng(2), stats.binom(20, 0.0005), 0.004
    stored = {}
    for label in range(100):
        estimate = (events.rvs(count, random_state=rng) + 0.01) / 20
        size = np.where(rng.random(count) < stops, 164.0, 8.0)
        stored[str(label)] = {"e.estimate": estimate, "e.truth": 0.0005, "sample_size": size}
    exact = {
        "bias": 0.0005,
        "empirical_se": events.std() / 20,
        "mse": events.var() / 400 + 0.0005**2,
        "relative_bias": 1,
    }
    exact = {("e", name): value for name, value in exact.items()}
    exact |= {("sample_size", "mean"): 8 + 156 * stops, ("sample_size", "q95"): 8}
    exact["sample_size", "sd"] = 156 * math.sqrt(stops * (1 - stops))
    assert disagreements(summarised, stored, exact) == set()
