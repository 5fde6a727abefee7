import numpy as np
import pytest
from scipy import stats


def summaries(made):
    return {each.quantity: each.value for each in made.facts("priors")}


@pytest.mark.parametrize(
    ("prior", "size"),
    [
        ("beta(5, 15)", 20),
        ("mixture([0.2, 0.8], [beta(1, 1), beta(10, 2)])", 7.65152),
        ("beta(0.5, 0.5)", 1),
        ("mixture([0.5, 0.5], [beta(5, 15), beta(5, 15)])", 20),
    ],
)
def test_effective_sample_size_is_rbests(design, prior, size):
    assert summaries(design("binary", model={"p0": prior}))["p0"] == pytest.approx(size, abs=5e-6)


@pytest.mark.parametrize("weights", ["[1, 0]", "[0, 1]"])
def test_a_mixture_weight_of_0_or_1(design, weights):
    parts = ["beta(4, 16)", "beta(0.5, 0.5)"]
    looks = [{"at": 20, "futility": "predictive(success) < 0.1"}]
    mixed, plain = (
        design("binary", model={"p0": prior}, looks=looks)
        for prior in (f"mixture({weights}, [{', '.join(parts)}])", parts[weights == "[0, 1]"])
    )
    assert summaries(mixed) == pytest.approx(summaries(plain), abs=1e-6)
    assert mixed.exact() == pytest.approx(plain.exact(), abs=1e-5)
    assert mixed.rows(50)["effect.estimate"] == pytest.approx(plain.rows(50)["effect.estimate"], abs=1e-6)


def by_differences(density, unit, grid):
    step = grid[1] - grid[0]
    information = -np.diff(np.log(density(grid)), 2) / step**2
    return (information / unit(grid[1:-1]) * density(grid[1:-1])).sum() * step


def test_normal_and_gamma_mixtures_against_the_definition(design):
    made = design("normal", model={"a": "mixture([0.7, 0.3], [normal(3, 0.2), normal(2, 1)])"})
    expected = by_differences(
        lambda x: 0.7 * stats.norm.pdf(x, 3, 0.2) + 0.3 * stats.norm.pdf(x, 2),
        np.ones_like,
        np.linspace(-6, 10, 20001),
    )
    assert summaries(made)["a"] == pytest.approx(expected, rel=1e-5)
    made = design("counts", model={"m": "mixture([0.7, 0.3], [gamma(20, 10), gamma(4, 1)], size=2)"})
    expected = by_differences(
        lambda x: 0.7 * stats.gamma.pdf(x, 20, scale=0.1) + 0.3 * stats.gamma.pdf(x, 4),
        np.reciprocal,
        np.linspace(1e-3, 40, 100001),
    )
    assert summaries(made)["m[1]"] == pytest.approx(expected, rel=1e-4)


def test_history_counts_as_prior(design):
    model = {"effect": "beta(2, 2)", "past": "binomial(100, effect, observed=30, weight=0.4)"}
    values = summaries(design("one arm", model=model))
    assert values == pytest.approx({"effect": 44, "P(effect > 0.2)": stats.beta.sf(0.2, 14, 30)})


def test_each_scenario_has_its_own_prior(design):
    for weight in (0.1, 0.9):
        model = {"past": "normal(a, 0.1, observed=3, weight=w)"}
        made = design("normal", model=model, scenarios={"n": 40, "tau": 0, "w": weight})
        assert summaries(made)["a"] == pytest.approx(100 * weight)


def test_the_claim_under_a_model_that_is_not_conjugate(design):
    (record,) = design("normal", model={"effect": "student_t(3, -1, 1)"}).facts("priors")
    assert 0 < record.error < 0.005
    assert abs(record.value - stats.t.sf(1, 3)) < 5 * record.error


def test_a_prior_too_vague_to_draw_from_has_no_summary(design):
    model = {"a": "gamma(0.001, 0.001)", "effect": "normal(0, 1/sqrt(a))", "y": "student_t(4, effect*arm, 1)"}
    assert design("normal", model=model).facts("priors") == []
