"""Adaptive designs against enumeration, closed forms, and figures from separate implementations."""

from collections import defaultdict

import numpy as np
import pytest
from scipy import integrate, stats


@pytest.fixture
def agrees(figure_of):
    """Whether a figure is within 4 Monte Carlo errors of one that has this `error` of its own."""

    def agrees(results, quantity, measure, expected, error=0.0, **where):
        row = figure_of(results, quantity, measure, **where)
        return abs(row.value - expected) <= 4 * np.hypot(row.mcse, error) + 1e-9

    return agrees


def test_response_adaptive_allocation(quick_run, reference_study, agrees):
    """The figures are from 10,000 trials of a separate implementation."""
    results = quick_run(reference_study("response-adaptive"), replicates=600)
    expected = {
        ("alike", "superior", "rate"): (0.0619, 0.0024),
        ("alike", "equivalent", "rate"): (0.3763, 0.0048),
        ("alike", "sample_size", "mean"): (1746.5, 3.8),
        ("different", "superior", "rate"): (0.7164, 0.0045),
        ("different", "equivalent", "rate"): (0.1611, 0.0037),
        ("different", "sample_size", "mean"): (1218.9, 5.3),
        ("different", "per_arm[0]", "mean"): (343.6, 1.7),
        ("different", "per_arm[1]", "mean"): (693.8, 3.9),
        ("different", "per_arm[2]", "mean"): (181.5, 0.8),
    }
    for (scenario, *figure), value in expected.items():
        assert agrees(results, *figure, *value, scenario=scenario), (scenario, figure)


def test_dropping_the_arms_that_trail_the_control(quick_run, reference_study, agrees):
    """The figures are by quadrature."""
    results = quick_run(reference_study("drop-arms"), replicates=5000)
    expected = {
        "none works": ([0.5] * 3, 0.25, [0.009343] * 3, 0.024826, 312.5),
        "two work": ([0.5, 0.841345, 0.977250], 0.012607, [0.009343, 0.174095, 0.682632], 0.697976, 365.299),
    }
    for scenario, (stayed, futility, claims, any_claim, size) in expected.items():
        for arm in range(3):
            assert agrees(results, f"stayed[{arm}]", "mean", stayed[arm], scenario=scenario)
            assert agrees(results, f"claim[{arm}]", "rate", claims[arm], scenario=scenario)
        assert agrees(results, "futility", "rate", futility, scenario=scenario)
        assert agrees(results, "any_claim", "rate", any_claim, scenario=scenario)
        assert agrees(results, "sample_size", "mean", size, scenario=scenario)


def test_three_plus_three(quick_run, agrees):
    """A dose is passed with 0 toxicities in 3, or 1 in 3 and then 0 in 3 more."""
    toxicity = np.array([0.1, 0.25, 0.45])
    update = {
        "size": "count(dose == current)",
        "events": "count(toxic and dose == current)",
        "current": "current + (events == 0 or (events == 1 and size == 6))",
    }
    study = {
        "seed": 2,
        "scenarios": {"n": 18, "toxicity": [toxicity.tolist()]},
        "state": {"current": 0, "size": 0, "events": 0},
        "generate": {"dose": "current", "toxic": "bernoulli(toxicity[dose])"},
        "analyses": {"rules": {}},
        "looks": [
            {
                "at": {"from": 3, "to": 18, "by": 3},
                "update": update,
                "over": {"if": "events >= 2 or current == 3", "then": "conclude"},
            }
        ],
        "decisions": {"passed": "current > [0, 1, 2]"},
    }
    results = quick_run(study, replicates=20_000)
    none, one = stats.binom.pmf([[0], [1]], 3, toxicity)
    passed = np.cumprod(none + one * none)
    for dose in range(3):
        assert agrees(results, f"passed[{dose}]", "rate", passed[dose])
    assert agrees(results, "sample_size", "mean", np.dot([1, *passed[:2]], 3 + 3 * one))


def test_thompson_sampling_and_the_bias_of_each_arm(quick_run, agrees):
    """The counts of successes and failures are enumerated, one participant at a time."""
    rates, n = [0.3, 0.6], 8
    nodes, weights = np.polynomial.legendre.leggauss(8)
    chances = {(0, 0, 0, 0): 1.0}
    for _ in range(n):
        following = defaultdict(float)
        for counts, chance in chances.items():
            x, shapes = (nodes + 1) / 2, np.add(counts, 1)
            second = weights @ (stats.beta.pdf(x, *shapes[2:]) * stats.beta.cdf(x, *shapes[:2])) / 2
            cells = np.outer([1 - second, second], [1, 1]) * np.column_stack([rates, np.subtract(1, rates)])
            for step, cell in zip(np.eye(4, dtype=int), cells.ravel(), strict=True):
                following[tuple(counts + step)] += chance * cell
        chances = following
    counts, chance = np.array(list(chances)), np.array(list(chances.values()))
    sizes = counts[:, ::2] + counts[:, 1::2]

    study = {
        "seed": 3,
        "scenarios": {"n": n, "rates": [rates]},
        "state": {"share": [0.5, 0.5]},
        "generate": {"arm": "categorical(share)", "y": "bernoulli(rates[arm])"},
        "estimands": {"p": "rates"},
        "analyses": {"plan": {"model": {"p": "beta(1, 1, size=2)", "y": "bernoulli(p[arm])"}}},
        "looks": [{"at": {"from": 1, "to": n - 1, "by": 1}, "update": {"share": "P(p == largest(p))"}}],
        "outputs": {"on_second": "count(arm == 1)"},
    }
    results = quick_run(study, replicates=5000)
    assert agrees(results, "on_second", "mean", chance @ sizes[:, 1])
    for arm, bias in enumerate(chance @ ((counts[:, ::2] + 1) / (sizes + 2)) - rates):
        assert agrees(results, f"p[{arm}]", "bias", bias)


def test_the_bias_of_the_picked_arm_and_of_a_follower(quick_run, agrees):
    """The best of 3 standard normal means has the mean 3 / (2 sqrt(pi)). The first stage is half the data."""
    model = {"mu": "normal(0, 1000, size=3)", "y": "normal(mu[arm], 1)", "picked": "mu[chosen]"}
    study = {
        "seed": 4,
        "scenarios": {"n": 40, "means": [[0, 0, 0], [0, 0, 5]]},
        "state": {"chosen": 0, "open": [1, 1, 1]},
        "generate": {"arm": "allocate(open[0], open[1], open[2])", "y": "normal(means[arm], 1)"},
        "estimands": {"picked": "means[chosen]"},
        "analyses": {
            "pooled": {"model": model},
            "first stage": {"model": model, "follows": "pooled", "rows": "row < 30"},
            "second stage": {"model": model, "follows": "pooled", "rows": "row >= 30"},
        },
        "looks": [{"at": 30, "update": {"chosen": "argmax(estimate(mu))", "open": "chosen == [0, 1, 2]"}}],
    }
    results = quick_run(study, replicates=4000)
    alike, apart = (scenario.label for scenario in results.manifest.scenarios)
    selection = 3 / (2 * np.sqrt(np.pi)) / np.sqrt(10)
    for analysis, bias in {"pooled": selection / 2, "first stage": selection, "second stage": 0}.items():
        assert agrees(results, "picked", "bias", bias, analysis=analysis, scenario=alike)
        assert agrees(results, "picked", "bias", 0, analysis=analysis, scenario=apart)


def test_a_combination_test_keeps_its_level_when_the_size_follows_the_effect(quick_run, agrees):
    study = {
        "seed": 5,
        "scenarios": {"n": 220},
        "state": {"first": 0, "size": 40},
        "generate": {"y": "normal(0, 1)"},
        "analyses": {"plan": {}},
        "looks": [
            {"at": 20, "update": {"first": "sum(y)/sqrt(20)", "size": "where(first > 1.5, 21, 220)"}},
        ],
        "end": {"at": "size"},
        "decisions": {
            "combined": "(first + sum(y, among=row >= 20)/sqrt(count() - 20))/sqrt(2) > 1.96",
            "naive": "sum(y)/sqrt(count()) > 1.96",
        },
    }
    results = quick_run(study, replicates=20_000)

    def naive_given(first, size):
        return stats.norm.pdf(first) * stats.norm.sf(
            (1.96 * size**0.5 - first * 20**0.5) / (size - 20) ** 0.5
        )

    naive = integrate.quad(naive_given, -9, 1.5, (220,))[0] + integrate.quad(naive_given, 1.5, 9, (21,))[0]
    assert agrees(results, "combined", "rate", 0.025)
    assert agrees(results, "naive", "rate", naive)
    assert naive > 0.04
