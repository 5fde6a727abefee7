"""`E(...)` against closed forms and quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate as quadrature
from scipy.special import expit
from scipy.stats import norm

import calibrant
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.data.truth import integrate_definition, truths, varies_between_trials
from calibrant.simulate.planning import make_plans
from calibrant.study.errors import InputError

BINARY = {"x": "bernoulli(0.3)", "a": "bernoulli(0.2 + 0.5*x)", "y": "normal(1 + a*(1 + 2*x), 3)"}


def plan_of(definition, generate, **more):
    analysis = {"python": lambda data: {"effect": {"estimate": 0}}}
    study = {"seed": 1, "scenarios": {"n": 10}, "generate": generate, "analyses": {"any": analysis}}
    return make_plans(study | {"estimands": {"effect": {"definition": definition}}} | more)[1][0]


def value_of(definition, generate, **more):
    plan = plan_of(definition, generate, **more)
    return integrate_definition(
        plan, plan.study.estimands["effect"].definition, first_replicates(plan, 1).values
    )


def over_normal(function):
    return quadrature.quad(lambda x: function(x) * norm.pdf(x), -10, 10)[0]


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        ("E(y, a=1) - E(y, a=0)", 1.6),
        ("E(y, a=1, given=a) - E(y, a=0, given=a)", 1 + 2 * 0.21 / 0.35),
        ("E(y, a=1, given=a == 0) - E(y, given=a == 0)", 1 + 2 * 0.09 / 0.65),
        ("E(y, a=1, given=1 + 3*x) - 1", (0.7 + 0.3 * 4 * 3) / 1.9),
        ("E(y)", 1 + 0.14 + 0.21 * 3),
        ("E(y, a=x)", 1.9),
        ("E(y, x=1)", 1 + 0.7 * 3),
        ("E(x, a=1)", 0.3),
        ("E(a * x) / E(x)", 0.7),
    ],
)
def test_discrete_populations_are_exact(definition, expected):
    found = value_of(definition, BINARY)
    assert found.exact
    assert found.value.item() == pytest.approx(expected, abs=1e-12)
    assert found.error.item() == 0


def test_a_marginal_odds_ratio_is_integrated_with_an_honest_error():
    generate = {"x": "normal(0, 1)", "a": "allocate(2, 1)", "y": "bernoulli(expit(-1 + a + 2*x))"}
    risks = [over_normal(lambda x, a=a: expit(-1 + a + 2 * x)) for a in (1, 0)]
    expected = np.log(risks[0] / (1 - risks[0]) * (1 - risks[1]) / risks[1])
    found = [value_of("logit(E(y, a=1)) - logit(E(y, a=0))", generate, seed=seed) for seed in range(12)]
    z = np.array([(each.value.item() - expected) / each.error.item() for each in found])
    assert not found[0].exact
    assert found[0].error.item() < 1e-4
    assert 0.4 < np.sqrt(np.mean(z**2)) < 2
    assert value_of("E(a)", generate).value.item() == pytest.approx(1 / 3)


def test_the_effect_on_the_treated_with_a_continuous_covariate():
    generate = {"x": "normal(0, 1)", "a": "bernoulli(expit(x))", "y": "normal(a*x, 1)"}
    found = value_of("E(y, a=1, given=a) - E(y, a=0, given=a)", generate)
    assert abs(found.value.item() - over_normal(lambda x: 2 * x * expit(x))) < 5 * found.error.item() < 1e-3


def test_a_mediator_follows_the_treatment_unless_it_is_set():
    generate = {"a": "bernoulli(0.5)", "m": "bernoulli(0.2 + 0.5*a)", "y": "poisson(1 + a + 4*m)"}
    assert value_of("E(y, a=1) - E(y, a=0)", generate).value.item() == pytest.approx(3)
    assert value_of("E(y, a=1, m=0) - E(y, a=0, m=0)", generate).value.item() == pytest.approx(1)
    # Those with m = 1 as things are keep their own noise, so all of them have it under treatment.
    assert value_of("E(m, a=1, given=m)", generate).value.item() == pytest.approx(1)


def test_each_trial_has_the_truth_of_its_own_parameters_unless_they_are_averaged_over():
    generate = {"site": "categorical([0.25, 0.75])", "a": "allocate(1, 1)", "y": "normal(a*exp(u[site]), 1)"}
    more = {"parameters": {"u": "normal(0, 0.5, size=2)"}}
    plan = plan_of("E(y, a=1)", generate, **more)
    block = first_replicates(plan, 70)
    assert varies_between_trials(plan, plan.study.estimands["effect"].definition)
    assert truths(plan, block, ["effect"])["effect"][:, 0] == pytest.approx(
        np.exp(block.values["u"][:, 0]) @ [0.25, 0.75]
    )
    plan = plan_of("E(y, a=1, over=u)", generate, **more)
    assert not varies_between_trials(plan, plan.study.estimands["effect"].definition)
    found = value_of("E(y, a=1, over=u)", generate, **more)
    assert abs(found.value.item() - np.exp(0.125)) < 5 * found.error.item() < 1e-3


def test_a_replicates_truth_does_not_depend_on_its_neighbours():
    generate = {f"x{i}": "bernoulli(0.4)" for i in range(13)}
    generate["y"] = f"normal(exp(b * ({' + '.join(generate)})), 1)"
    plan = plan_of("E(y)", generate, parameters={"b": "uniform(0, 0.2)"})
    block = first_replicates(plan, 40)
    together = truths(plan, block, ["effect"])["effect"]
    assert together[:, 0] == pytest.approx((0.6 + 0.4 * np.exp(block.values["b"][:, 0, 0])) ** 13)
    assert truths(plan, block.take([5]), ["effect"])["effect"] == pytest.approx(together[5:6], rel=1e-12)


def test_row_runs_over_the_trial():
    found = value_of("E(y)", {"y": "normal(row^2, 1)"})
    assert found.exact
    assert found.value.item() == pytest.approx(28.5)
    large = value_of("E(y)", {"y": "normal(row / n, 1)"}, scenarios={"n": 1_000_000})
    assert large.value.item() == pytest.approx(0.5, abs=1e-4)


@pytest.mark.parametrize(("scenarios", "with_row"), [({}, 11 / 3), ({"n": 5}, 14 / 3)])
def test_a_cohort_is_its_own_population(tmp_path, scenarios, with_row):
    pd.DataFrame({"x": [1, 1, 5], "old": [3, 1, 2]}).to_csv(tmp_path / "cohort.csv", index=False)
    more = {"cohort": str(tmp_path / "cohort.csv"), "scenarios": scenarios}
    generate = {"a": "bernoulli(x / 10)", "y": "normal(a*x, 1)"}
    assert value_of("E(y, a=1, given=a)", generate, **more).value.item() == pytest.approx(27 / 7)
    assert value_of("E(y, a=1, x=x + 1)", generate, **more).value.item() == pytest.approx(10 / 3)
    assert value_of("E(x * row)", generate, **more).value.item() == pytest.approx(with_row)
    with pytest.raises(InputError, match="not known for a column of the cohort"):
        value_of("E(old, x=1)", generate, **more)


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ("E(y, given=x == 2)", "selects nobody"),
        ("E(y, x=a)", "generated after it"),
        ("E(y, arm=1)", "not a data column"),
        ("E(y, over=x)", "not a drawn parameter"),
        ("E(y - mean(y))", "summary of the sample"),
        ("y", "varies by participant"),
    ],
)
def test_a_definition_without_a_value_is_refused(definition, message):
    with pytest.raises(InputError, match=message):
        value_of(definition, BINARY)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("total(normal(0, 1, size=10))", 10),
        ("total(bernoulli(0.5, size=10)) - 5", 2.5),
        ("total(normal([0, 0, 0], 1)) + total(normal(0, 1, size=4))", 7),
        ("total(mixture([0.5, 0.5], [normal(0, 1), normal([0, 0, 0], 1)]))", 3),
    ],
)
def test_each_element_of_a_vector_inside_a_line_is_drawn_apart(line, expected):
    found = value_of("E(y)", {"x": line, "e": "normal(0, 1)", "y": "normal(x^2 + e, 1)"})
    assert found.value[0] == pytest.approx(expected, abs=5 * found.error[0])
    assert found.error[0] < 0.02


def test_a_definition_beside_a_generators_truth_names_the_outcome_for_censoring_weights(tmp_path):
    def generate(values, rng):
        x, a = rng.normal(size=500), rng.integers(2, size=500)
        y = a * (1 + 2 * x) + rng.normal(size=500)
        return {"x": x, "a": a, "y": np.where(rng.random(500) < expit(x - 1), np.nan, y)}

    model = {"base": "normal(0, 100)", "effect": "normal(0, 100)"}
    model["y"] = "normal(base + effect*a, 1, weight=weight)"
    study = {
        "seed": 1,
        "replicates": 50,
        "generate": generate,
        "estimands": {"effect": {"truth": 1, "definition": "E(y, a=1) - E(y, a=0)"}},
        "weighting": {"treatment": "a", "candidates": {"seen": {"fit": "x", "censoring": "x + a"}}},
        "analyses": {"weighted": {"weighting": "seen", "model": model}},
    }
    summary = calibrant.run(study, tmp_path, workers=1, report=False).summary
    bias = summary.query("analysis == 'weighted' and measure == 'bias' and subset == 'all'").iloc[0]
    assert abs(bias["value"]) < 4 * bias["mcse"] < 0.2  # the complete cases alone are about 0.5 too low
