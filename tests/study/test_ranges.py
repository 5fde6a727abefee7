"""The range of a model's line, which decides the scale of its Wald interval."""

import numpy as np
import pytest

from calibrant.study.language.expression import parse
from calibrant.study.language.shapes import Scope, ValueShape
from calibrant.study.ranges import line_range

PRIORS = {"b": "normal(0, 1)", "p": "beta(1, 1, size=2)", "r": "gamma(1, 1, size=2)", "u": "uniform(-1, top)"}
INF = np.inf


@pytest.mark.parametrize(
    ("line", "low", "high"),
    [
        ("u", -1, 3),
        ("p[1] - p[0]", -1, 1),
        ("p[1]/(1 - p[1])", 0, INF),
        ("1 - r[1]/r[0]", -INF, 1),
        ("log(r[1]/r[0])", -INF, INF),
        ("1 - exp(-r[0]*top)", 0, 1),
        ("r[0]/(r[0] + r[1])", 0, 1),
        ("mean(expit(b*x))", 0, 1),
        ("total(p*[0.25, 0.75])", 0, 1),
        ("b^2", 0, INF),
        ("b^3", -INF, INF),
        ("1/u", -INF, INF),
        ("[b, exp(b)]", [-INF, 0], [INF, INF]),
        ("[b, exp(b)][1]", 0, INF),
    ],
)
def test_range(line, low, high):
    scope = Scope.of_scenario({"top": 3})
    scope.names["x"] = ValueShape(rows=True)
    lines = {name: parse(source) for name, source in (PRIORS | {"effect": line}).items()}
    found = line_range("effect", lines, scope)
    assert np.all(found.low == low) and np.all(found.high == high)
