"""Each draw is made once, and each truth averages the right draws finely enough."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats

from calibrant.simulate.data.generate import first_replicates, large_trial
from calibrant.simulate.data.truth import integrate_definition, truths, varies_between_trials
from calibrant.simulate.planning import make_plans
from calibrant.study.errors import InputError
from calibrant.study.language.expression import parse, text


def study_of(generate, definition="E(y)", n=100, **more):
    return {
        "seed": 8,
        "scenarios": {"n": n},
        "generate": generate,
        "estimands": {"m": {"definition": definition}},
        "analyses": {"main": {"model": {"m": "normal(0, 9)", "y": "normal(m, 1)"}}},
    } | more


def plan_of(*args, **more):
    return make_plans(study_of(*args, **more))[1][0]


def integral_of(plan):
    return integrate_definition(plan, plan.study.estimands["m"].definition, first_replicates(plan, 1).values)


@pytest.mark.parametrize(
    ("line", "chance"),
    [
        ("0.2 < uniform(0, 1) < 0.5", 0.3),
        ("0.2 < 2*uniform(low=0, high=1) <= 0.5 and row >= 0", 0.15),
        ("0 < uniform(0, 1) < uniform(0, 1) < uniform(0, 1)", 1 / 6),
        ("bernoulli(0.5 * (1 <= poisson(1) <= 2))", 0.75 / np.e),
        ("0.2 < uniform(0, 1) and uniform(0, 1) < 0.5", 0.4),
    ],
)
def test_the_middle_of_a_chain_is_drawn_once_in_the_study_and_in_its_stored_form(line, chance):
    study, (plan,) = make_plans(study_of({"y": line}))
    y = first_replicates(plan, 200).values["y"]
    assert y.mean() == pytest.approx(chance, abs=4 * np.sqrt(chance * (1 - chance) / y.size))
    integral = integral_of(plan)
    assert integral.value.item() == pytest.approx(chance, abs=5 * integral.error.item() + 1e-9)
    assert np.array_equal(first_replicates(make_plans(study.as_data())[1][0], 200).values["y"], y)


def test_a_chain_that_draws_nothing_is_stored_as_its_links():
    study, _ = make_plans(study_of({"x": "normal(0, 1)", "y": "0 < x < 1"}))
    assert text(study.lines["y"]) == "0 < x and x < 1"
    assert study.lines["y"] == parse("0 < x < 1")


SITES = {"y": "normal(exp(u[row % 3]), 1)"}


@pytest.mark.parametrize("over", ["u", "w", "z", "[u, z]"])
def test_over_a_computed_parameter_averages_the_draws_behind_it(over):
    parameters = {"z": "normal(0, 1, size=3)", "w": "z/4", "u": "2*w"}
    plan = plan_of(SITES, f"E(y, over={over})", parameters=parameters)
    assert not varies_between_trials(plan, plan.study.estimands["m"].definition)
    integral = integral_of(plan)
    assert abs(integral.value.item() - np.exp(0.125)) < 5 * integral.error.item() < 5e-3


def test_over_a_product_of_two_draws_must_say_which():
    parameters = {"tau": "uniform(0.2, 0.6)", "z": "normal(0, 1, size=3)", "u": "tau*z"}
    with pytest.raises(InputError, match=r"`over=z`.*`over=\[tau, z\]`"):
        plan_of(SITES, "E(y, over=u)", parameters=parameters)
    plan = plan_of(SITES, "E(y, over=[u, z])", parameters=parameters)
    block = first_replicates(plan, 5)
    assert truths(plan, block, ["m"])["m"] == pytest.approx(
        np.exp(block.values["tau"][:, 0] ** 2 / 2), abs=5e-3
    )


@pytest.mark.parametrize("definition", ["E(y)", "log(E(y))"])
def test_a_replicates_truth_is_far_finer_than_its_sampling_error(definition):
    generate = {"x": "normal(0, 1)", "level": "normal(shift + x, 1)", "y": "level > 3.6"}
    plan = plan_of(generate, definition, n=10_000, parameters={"shift": "uniform(-0.2, 0.2)"})
    block = first_replicates(plan, 30)
    risk = stats.norm.sf(3.6, block.values["shift"][:, 0], np.sqrt(2))
    computed = truths(plan, block, ["m"])["m"]
    error = (computed if definition == "E(y)" else np.exp(computed)) - risk
    assert np.sqrt(np.mean(error**2 / (risk / 10_000))) < 0.11
    assert truths(plan, block.take([7]), ["m"])["m"] == pytest.approx(computed[7:8], rel=1e-12)


def test_a_ratio_of_rare_risks_gains_no_bias_from_the_integration():
    generate = {"x": "normal(0, 1)", "level": "normal(x, 1)", "y": "level > 5"}
    integral = integral_of(plan_of(generate, "log(E(y))"))
    expected = stats.norm.logsf(5, 0, np.sqrt(2))
    assert abs(integral.value.item() - expected) < 4 * integral.error.item() < 1


@pytest.mark.parametrize(("mean", "truth"), [("1", 1), ("1 + total(v)/400", 1.5)])
def test_a_long_vector_does_not_exhaust_memory(mean, truth):
    plan = plan_of(
        {"v": "uniform(0, 1, size=400)", "w": "normal(0, 1, size=2000)", "y": f"normal({mean}, 1)"}, n=500
    )
    tracemalloc.start()
    try:
        assert large_trial(plan, 100_000).n >= 5000
        assert len(first_replicates(plan, 1000)) >= 10
        assert integral_of(plan).value.item() == pytest.approx(truth, abs=1e-3)
        assert tracemalloc.get_traced_memory()[1] < 600e6
    finally:
        tracemalloc.stop()
