"""A model restated in vectors has the density of the model as written, at the same point."""

import numpy as np
import pytest

from calibrant.models.batch import Batch
from calibrant.models.compiled.compact import compact
from calibrant.models.graph import log_density
from calibrant.study.language.expression import calls, parse
from calibrant.study.language.shapes import Scope, ValueShape
from calibrant.study.program import Program

COUNT = 10
FORMS = [
    "+ {b}*{x}",
    "- {x}*{b}",
    "+ {b}*{x}/3",
    "+ -{b}*({x} > 0)*x0",
    "- ({b}*{x} - 2*{b}*x1)",
    "+ {b}/exp({x})",
]
OTHERS = "a + u[g] + a*x0 + u[0]*u[1]*x1 + 2*x2 + x3/(1 + a^2) + u[1]*3"


def priors(kind):
    if kind == "vector":
        return {"b": f"normal(0, spread, size={COUNT})"}, [f"b[{i}]" for i in range(COUNT)]
    line = {"scalars": "normal(0, spread)", "mixtures": "mixture([0.5, 0.5], [normal(0, 1), normal(1, 3)])"}
    return {f"b{i}": line[kind] for i in range(COUNT)}, [f"b{i}" for i in range(COUNT)]


@pytest.mark.parametrize("kind", ["vector", "scalars", "mixtures"])
def test_the_density_is_unchanged(kind):
    rng = np.random.default_rng(len(kind))
    lines, coefficients = priors(kind)
    terms = [
        FORMS[i % len(FORMS)].format(b=coefficients[j], x=f"x{i}")
        for i, j in enumerate(rng.permutation(COUNT))
    ]
    model = {"a": "normal(0, 1)", "spread": "half_normal(1)", **lines}
    model["u"] = f"normal({coefficients[3]}, 1, size=2)"
    model["y"] = f"student_t(4, {OTHERS} {' '.join(terms)}, exp({coefficients[0]}))"
    values = {name: rng.normal(size=(2, 9, 1)) for name in ("y", *(f"x{i}" for i in range(COUNT)))}
    values["g"] = rng.integers(2, size=(2, 9, 1)).astype(float)
    block = Batch(np.arange(2), 9, values, frozenset(values), np.ones((1, 9, 1), bool))
    program, scope = Program(), Scope(dict.fromkeys(values, ValueShape(True)))
    for name, line in model.items():
        program.add(name, parse(line), scope)

    joined = rng.uniform(0.2, 1, (2, 3, COUNT + 4))

    def density(of):
        ends = np.cumsum([prior.size or 1 for prior in of.priors.values()])
        return log_density(of, block, dict(zip(of.priors, np.split(joined, ends[:-1], -1), strict=True)))

    restated = compact(program)
    assert len(restated.priors) == 4 and len(calls(restated.likelihoods[0].distribution, "total")) == 1
    np.testing.assert_allclose(density(restated), density(program), rtol=1e-12)
