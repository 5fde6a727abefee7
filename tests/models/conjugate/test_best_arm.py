"""The chance that an arm is best or worst, and the spread of the arms, against plain integrals and draws."""

import numpy as np
import pytest
from scipy import special, stats

from calibrant.models.posterior import Draws
from calibrant.study.language.expression import parse

from .fitted import Fitted

TOLERANCE = 1e-6
SCIPY = {
    "beta": stats.beta,
    "gamma": lambda shape, rate: stats.gamma(shape, scale=1 / rate),
    "normal": stats.norm,
}


def prior_only(family, first, second, **options):
    """A posterior that is its prior, since the one observation has no weight."""
    likelihood = {"beta": "bernoulli(p[0]", "gamma": "poisson(p[0]", "normal": "normal(p[0], 1"}[family]
    model = {"p": f"{family}({list(first)}, {list(second)})", "y": f"{likelihood}, weight=0)"}
    return Fitted(model, y=[0], **options)


def by_quantiles(arms, chance):
    """For each arm, the mean over its quantiles x of the product of the others' `chance` at x."""
    step = 0.02
    levels = special.expit(np.arange(-20, 20, step))
    means = []
    for arm in arms:
        x = arm.ppf(levels)
        product = np.prod([chance(other, x) for other in arms if other is not arm], axis=0)
        means.append(step * np.sum(product * levels * (1 - levels)))
    return np.array(means)


def by_draws(fitted, source):
    """The share of many draws that meet a condition, and the engine's own answer, which must be exact."""
    draws = Draws(fitted.block, fitted.posterior.sample(100_000))
    return draws.probability(fitted.program.inline(parse(source)))[0].squeeze(), fitted.chance(source)


@pytest.mark.parametrize(
    ("family", "first", "second", "distance"),
    [
        ("beta", [26, 21, 33], [76, 81, 69], 0.1),
        ("beta", [1, 2, 1], [1, 1, 4], 0.5),
        ("beta", [0.5, 0.5, 1.5], [0.5, 3.5, 0.5], 0.6),
        ("beta", [1, 1, 3], [5000, 9000, 20000], 1e-4),
        ("beta", [250_000, 250_900, 249_500], [750_000, 749_100, 750_500], 1e-3),
        ("beta", [1, 30, 3000], [1, 70, 7100], 0.2),
        ("beta", range(20, 30), range(80, 70, -1), 0.2),
        ("gamma", [0.3, 0.6, 4], [1, 2, 9], 0.4),
        ("gamma", [400, 440, 90], [1000, 1000, 200], 0.07),
        ("normal", [0, 0.5, 10], [1, 0.4, 12], 3),
        ("normal", [0.1 * arm for arm in range(15)], [0.3] * 15, 1.8),
    ],
)
def test_against_integrals_over_each_arms_quantiles(family, first, second, distance):
    fitted, arms = prior_only(family, first, second), list(map(SCIPY[family], first, second))
    largest = by_quantiles(arms, lambda other, x: other.cdf(x))
    smallest = by_quantiles(arms, lambda other, x: other.sf(x))
    within = by_quantiles(arms, lambda other, x: other.cdf(x + distance) - other.cdf(x)).sum()
    assert fitted.chance("p == largest(p)") == pytest.approx(largest, abs=5e-6)
    assert fitted.chance("smallest(p) == p") == pytest.approx(smallest, abs=5e-6)
    assert fitted.chance(f"largest(p) - smallest(p) < {distance}") == pytest.approx(
        within, abs=1e-4
    )  # the plain rule meets a kink


@pytest.mark.parametrize("shapes", [[0.001, 0.002, 0.005], [0.05, 1, 30], [1e4, 2e4, 4e4]])
def test_closed_forms_at_extreme_shapes(shapes):
    """-log Beta(a, 1) is exponential with rate a, so such an arm is the largest with chance a / sum(a)."""
    expected = np.array(shapes) / sum(shapes)
    assert prior_only("beta", shapes, [1] * 3).chance("p == largest(p)") == pytest.approx(
        expected, abs=TOLERANCE
    )
    assert prior_only("beta", [1] * 3, shapes).chance("p == smallest(p)") == pytest.approx(
        expected, abs=TOLERANCE
    )
    assert prior_only("gamma", [1] * 3, shapes).chance("p == smallest(p)") == pytest.approx(
        expected, abs=TOLERANCE
    )


@pytest.mark.parametrize("count", [2, 3, 10, 30])
def test_the_spread_has_the_distribution_of_a_range(count):
    source = "largest(p) - smallest(p) < [0.3, 0.9, 0, 4]"
    distances = np.array([0.3, 0.9, 0, 4])
    uniform = prior_only("beta", [1] * count, [1] * count).chance(source)
    assert uniform == pytest.approx(stats.beta(count - 1, 2).cdf(distances), abs=TOLERANCE)
    normal = prior_only("normal", [5] * count, [1] * count).chance(source)
    assert normal == pytest.approx(stats.studentized_range(count, np.inf).cdf(distances), abs=TOLERANCE)


def test_arms_outside_among_have_no_chance_at_all():
    fitted = prior_only("beta", [30, 90, 25], [70, 10, 75], per_trial={"k": [0, 1, 2, 3]})
    among = "among=[k > 0, k > 2, k > 1]"
    chances = fitted.chance(f"p == largest(p, {among})")
    assert np.isnan(chances[0]).all()
    assert chances[1].tolist() == [1, 0, 0]
    assert chances[2, 1] == 0
    assert chances[2, 0] == pytest.approx(fitted.chance("p[0] > p[2]")[0], abs=TOLERANCE)
    within = fitted.chance(f"largest(p, {among}) - smallest(p, {among}) < 0.05")
    assert np.isnan(within[0])
    assert within[1] == 1
    assert within[2] == pytest.approx(fitted.chance("abs(p[0] - p[2]) < 0.05")[0], abs=TOLERANCE)


def test_other_ways_to_ask_who_wins():
    fitted = prior_only("beta", [30, 35, 25, 28], [70, 65, 75, 72])
    best, worst = fitted.chance("p == largest(p)"), fitted.chance("p == smallest(p)")
    assert fitted.chance("argmax(p) == [0, 1, 2, 3]") == pytest.approx(best)
    assert fitted.chance("argmin(p) != 2") == pytest.approx(1 - worst[2])
    assert fitted.chance("p[1] == largest(p) or p[3] == largest(p)") == pytest.approx(best[1] + best[3])
    treatments = fitted.chance("p == largest(p, among=[0, 1, 1, 1])")[1:]
    assert fitted.chance("argmax(p[[1, 2, 3]] - p[0]) == [0, 1, 2]") == pytest.approx(treatments)


ARM = np.repeat([0, 1, 2, 3], [9, 4, 6, 7])
NORMAL = {"arm": ARM, "y": np.random.default_rng(1).normal(0.3 * ARM, 1)}
BINARY = {"arm": ARM, "y": NORMAL["y"] > 0.5}
ROBUST = "mixture([0.8, 0.2], [beta(30, 20), beta(1, 1)]"


@pytest.mark.parametrize(
    ("model", "data"),
    [
        ({"v": "normal(0, 2, size=4)", "s": "half_normal(2)", "y": "normal(v[arm], s)"}, NORMAL),
        (
            {"v": "mixture([0.5, 0.5], [normal(0, 0.2), normal(1, 2)], size=4)", "y": "normal(v[arm], 1)"},
            NORMAL,
        ),
        ({"m": "normal(0, 2, size=4)", "y": "normal(m[arm], 1)", "v": "m[[1, 2, 3]] - m[0]"}, NORMAL),
        ({"v": ROBUST + ", size=4)", "y": "bernoulli(v[arm])"}, BINARY),
        (
            {
                "a": ROBUST + ")",
                "b": "beta(1, 1, size=3)",
                "v": "[a, b[0], b[1], b[2]]",
                "y": "bernoulli(v[arm])",
            },
            BINARY,
        ),
    ],
    ids=["unknown SD", "normal mixtures", "shared control", "beta mixtures", "one mixture"],
)
def test_mixtures_and_shared_parts_against_draws(model, data):
    fitted = Fitted(model, **data)
    for source in ("v == largest(v)", "0.3 < largest(v) - smallest(v) < 0.8"):
        drawn, integrated = by_draws(fitted, source)
        assert integrated == pytest.approx(drawn, abs=4 * 0.5 / 100_000**0.5)


@pytest.mark.parametrize(
    ("model", "source"),
    [
        ({"b": "normal(0, 1, size=4)", "v": "cumulative(b)", "y": "normal(v[arm], 3)"}, "v == largest(v)"),
        ({"b": "normal(0, 1, size=4)", "y": "normal(b[arm], 3)"}, "b == largest(b) and b > 0"),
        (
            {"b": "normal(0, 1, size=4)", "y": "normal(b[arm], 3)"},
            "b == largest(b, among=b < 0 or [1, 0, 0, 0])",
        ),
        ({"b": "normal(0, 1, size=4)", "y": "normal(b[arm], 3)"}, "b[[0, 0, 1]] == largest(b[[0, 0, 1]])"),
    ],
    ids=["correlated", "more than the winner", "a random among", "the same arm twice"],
)
def test_anything_else_takes_draws(model, source):
    fitted = Fitted(model, **NORMAL)
    probability, error = fitted.posterior.probability(fitted.program.inline(parse(source)))
    assert error.all()
    assert np.isfinite(probability).all()
