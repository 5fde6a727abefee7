"""Values that are equal but for rounding are equal, wherever a study compares them."""

import operator
from fractions import Fraction

import numpy as np
import pytest

from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.planning import make_plans
from calibrant.study.language.evaluate import as_value, evaluate
from calibrant.study.language.expression import parse

OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq,
             "!=": operator.ne}  # fmt: skip


def value(source, **values):
    return evaluate(parse(source), {name: as_value(x) for name, x in values.items()}).ravel()


@pytest.mark.parametrize("unit", ["0.0001", "1", "100000"])
@pytest.mark.parametrize("form", ["a - b {} c", "a - b - c {} 0", "0 {} c + b - a", "a {} b + c"])
def test_comparisons_of_decimals_are_those_of_exact_fractions(unit, form):
    rng = np.random.default_rng(1)
    b = [Fraction(int(k), 100) * Fraction(unit) for k in rng.integers(1, 10**7, 300)]
    c = [Fraction(int(k), 100) * Fraction(unit) for k in rng.integers(-30, 30, 300)]
    off = [Fraction(int(k), 100) * Fraction(unit) for k in rng.integers(-1, 2, 300)]
    a = [sum(parts) for parts in zip(b, c, off, strict=True)]
    floats = {"a": [*map(float, a)], "b": [*map(float, b)], "c": [*map(float, c)]}
    for symbol, compare in OPERATORS.items():
        sign = -1 if form.startswith("0") else 1
        expected = [compare(x, 0) if sign == 1 else compare(0, -x) for x in off]
        assert value(form.format(symbol), **floats).tolist() == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("floor(0.7/0.1)", 7),
        ("0.7 // 0.1", 7),
        ("0.7 % 0.1", 0),
        ("-0.7 // 0.1", -7),
        ("floor(0.3 - 0.1 - 0.2)", 0),
        ("floor(2.999999999)", 2),
        ("-7 % 3", 2),
        ("[5, 6, 7, 8][0.3/0.1]", 8),
        ("total([0.1, 0.2, -0.3]) > 0", 0),
        ("log(0.1*3/0.3) > 0", 0),
        ("1/3 - 0.33 == 1/300", 1),
        ("1e-30 > 0", 1),
        ("1 + 1e-10 > 1", 1),
        ("1234567890123456 == 1234567890123457", 0),
        ("1/0 >= 1/0", 1),
        ("1/0 > 1e300", 1),
    ],
)
def test_whole_parts_and_near_misses(source, expected):
    assert value(source).tolist() == [expected]


def two_arms(**changes):
    model = {"p": "beta(0.5, 0.5, size=2)", "y": "bernoulli(p[arm])", "rd": "p[1] - p[0]"}
    return {
        "seed": 3,
        "replicates": 50,
        "scenarios": {"n": 24},
        "generate": {"arm": "allocate(1, 1)", "y": "bernoulli(0.4)"},
        "estimands": {"rd": 0},
        "analyses": {"main": {"model": model}},
    } | changes


def test_a_line_keeps_its_tie_for_later_lines():
    lines = {"before": "(900000 + row)/10", "after": "(900003 + row)/10", "gain": "after - before"}
    study = two_arms(parameters={"excess": "0.55 - 0.65 + 0.1"})
    lines["left"] = "0.1*binomial(3, 1) - 0.3"
    study["generate"] |= lines | {"enough": "gain >= 0.3 and gain <= 0.3 and excess == 0 and left == 0"}
    assert first_replicates(make_plans(study)[1][0], 1).values["enough"].all()


def test_a_margin_selects_and_weighs_every_scenario_on_it(quick_run):
    grid = [{"n": 24, "p0": p0, "p1": p1} for p0, p1 in [(0.45, 0.3), (0.7, 0.55), (0.9, 0.75), (0.5, 0.5)]]
    requirement = {"quantity": "wins", "measure": "rate", "where": "p1 - p0 + 0.15 == 0", "at_most": 1}
    results = quick_run(
        two_arms(scenarios=grid, decisions={"wins": "P(rd > 0) > 0.9"}, require=[requirement])
    )
    assert len(results.requirements) == 3
