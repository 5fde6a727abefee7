import numpy as np
import pytest

import calibrant
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.exact.facts import manifest_tables
from calibrant.simulate.planning import make_plans
from calibrant.simulate.trial.rows import analyse

DESIGNS = {
    "one arm": (
        {"y": "bernoulli(tau)"},
        {"effect": "beta(1, 1)", "y": "bernoulli(effect)"},
        "P(effect > 0.2) > 0.95",
    ),
    "binary": (
        {"arm": "allocate(1, 1)", "y": "bernoulli(0.2 + tau*arm)"},
        {"p0": "beta(1, 1)", "p1": "beta(1, 1)", "y": "bernoulli(where(arm, p1, p0))", "effect": "p1 - p0"},
        "P(effect > 0) > 0.95",
    ),
    "counts": (
        {"arm": "allocate(1, 1)", "y": "poisson(0.5*exp(tau*arm))"},
        {"m": "gamma(2, 1, size=2)", "y": "poisson(m[arm])", "effect": "log(m[1]/m[0])"},
        "P(effect > 0) > 0.95",
    ),
    "normal": (
        {"arm": "allocate(1, 1)", "y": "normal(3 + tau*arm, 1)"},
        {"a": "normal(0, 10000)", "effect": "normal(0, 10000)", "y": "normal(a + effect*arm, 1)"},
        "P(effect > 0) > 0.95",
    ),
}


class Design:
    """A study of one analysis, `main`. `generate` and `model` add lines; other keys replace the study's."""

    def __init__(self, kind, n=40, tau=0.3, generate=None, model=None, spec=None, **keys):
        lines, base, rule = DESIGNS[kind]
        self.study = {
            "seed": 1,
            "scenarios": {"n": n, "tau": tau},
            "generate": _merged(lines, generate),
            "estimands": {"effect": "tau"},
            "analyses": {"main": {"model": _merged(base, model), **(spec or {})}},
            "decisions": {"success": rule},
        } | keys

    @property
    def plan(self):
        return make_plans(self.study)[1][0]

    def facts(self, table):
        return getattr(manifest_tables(self.plan, "main"), table)

    def exact(self):
        return {(figure.quantity, figure.measure): figure.value for figure in self.facts("exact")}

    def rows(self, count):
        plan = self.plan
        return analyse(plan, ["main"], first_replicates(plan, count))["main"]

    def run(self, folder, replicates):
        return calibrant.run(
            self.study, folder, replicates=replicates, workers=1, report=False, progress=False
        )


def _merged(lines, changes):
    """New lines come just before the outcome."""
    changes = changes or {}
    before = list(lines)[: list(lines).index("y")]
    order = [*before, *(name for name in changes if name not in lines), *lines]
    return {name: (lines | changes)[name] for name in order}


@pytest.fixture
def design():
    return Design


@pytest.fixture
def assert_rate():
    def check(flags, expected):
        assert (flags >= 0).all()
        assert abs(flags.mean() - expected) <= 4.5 * np.sqrt(expected * (1 - expected) / len(flags)) + 1e-9

    return check
