"""Which models the hierarchical engine takes, and which of their parameters it integrates out."""

import pytest

import calibrant
from calibrant.models.compiled.compact import compact
from calibrant.models.hierarchical.labels import exchangeable_labels
from calibrant.models.hierarchical.structure import recognise_hierarchy
from calibrant.models.slots import Slots
from calibrant.simulate.planning import make_plans

SHARED = {"mu": "normal(0, 2)", "spread": "half_normal(1)"}
Z, THETA = {"z": "normal(0, 1, size=4)"}, {"theta": "normal(mu, spread, size=4)"}
SPIKE = "mixture([0.5, 0.5], [normal(0, 0.1), normal(0, 2)])"


def planned(lines, eta, **settings):
    model = SHARED | lines | {"y": f"bernoulli(expit({eta}))"}
    study = {
        "seed": 1,
        "scenarios": {"n": 40},
        "generate": {"g": "row % 4", "arm": "row // 20", "x": "normal(0, 1)", "y": "bernoulli(0.3)"},
        "estimands": {name: 0 for name in ("mu", "next") if name in model},
        "analyses": {"main": {"model": model, **settings}},
    }
    return make_plans(study)[1][0].analyses["main"]


@pytest.mark.parametrize(
    ("lines", "eta", "effects", "is_exchangeable"),
    [
        (Z, "mu + spread*z[g]", ("z",), True),
        (Z, "(mu + spread*z)[g] + mu*x", ("z",), True),
        (THETA | {"next": "normal(mu, spread)"}, "theta[g]", ("theta", "next"), True),
        (THETA | {"phi": THETA["theta"]}, "where(arm == 1, theta[g], phi[g])", ("theta", "phi"), True),
        (THETA | Z, "theta[g] + z[g]*arm", ("theta",), False),
        (THETA | {"b": "normal(0, 1, size=2)"}, "theta[g] + total(b*[x, arm])", ("theta",), True),
        (THETA, "(theta + [0, 0, 1, 1])[g]", ("theta",), False),
        (THETA, "theta[g] + mu*g", ("theta",), False),
        (THETA, "(theta + mu*g)[g]", ("theta",), False),
    ],
)
def test_independent_effects_are_integrated_out(lines, eta, effects, is_exchangeable):
    analysis = planned(lines, eta)
    program = analysis.resolved.program
    hierarchy = recognise_hierarchy(program)
    assert (analysis.engine, hierarchy.effects, hierarchy.spread) == ("hierarchical", effects, "spread")
    vectors = frozenset(name for name in effects if program.priors[name].size)
    labels = exchangeable_labels(Slots(compact(program)), vectors)
    assert (labels is not None) == is_exchangeable


@pytest.mark.parametrize(
    ("lines", "eta", "reason"),
    [
        (THETA, "theta[g] - theta[0]", "no vector of effects"),
        (THETA, "theta[g] - total(theta)/4", "no vector of effects"),
        (THETA, "cumulative(theta)[g]", "no vector of effects"),
        (THETA | {"b": SPIKE}, "theta[g] + b*arm", "a mixture"),
        (THETA | {"b": "normal(0, 1, size=11)"}, "theta[g] + total(b)*x", "13 parameters"),
        ({"theta": "normal(mu, spread, size=1001)"}, "theta[g]", "over 1,000"),
    ],
)
def test_other_hierarchies_go_to_nuts_and_are_refused_by_name(lines, eta, reason):
    analysis = planned(lines, eta)
    assert analysis.engine == "nuts" and reason in analysis.why
    with pytest.raises(calibrant.InputError, match=reason):
        planned(lines, eta, engine="hierarchical")


def test_a_stated_sampler_still_means_nuts():
    assert planned(THETA, "theta[g]", sampler={"draws": 500}).engine == "nuts"
