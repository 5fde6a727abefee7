"""Conjugate models with up to 100 covariates or 60 groups, however their linear form is written."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import calibrant
from calibrant.models.batch import Batch
from calibrant.models.conjugate.affine import CONSTANT, affine
from calibrant.study.language.evaluate import evaluate
from calibrant.study.language.expression import parse

SLOTS = {"a": range(1), "b": range(1, 4), "c": range(4, 7)}


def block_of(**columns):
    replicates, n = next(iter(columns.values())).shape[:2]
    return Batch(np.arange(replicates), n, columns, frozenset(columns), np.ones((1, n, 1), bool))


@pytest.mark.parametrize(
    "form",
    [
        "total(b * x)",
        "total(x * b / [1, 2, 4]) - z",
        "total((b + c + a) * x)",
        "total((b - 2*b + x) * z)",
        "total(b + a) + total(a + [1, 2, 3])",
        "total(cumulative(b) * x)",
        "total([a, b[2], 3] * x) + total([a, a, c[0]] * x)",
        "total([b[1], b[0], b[2]] + b)",
        "total(b[[0, 0, 2]] * x)",
        "(b * x + c)[g]",
        "(a + b)[g] + b[g] * z",
        "where(x > 0, b, -c) + where(z > 0, b, 1)",
        "total(mean(b * x)) + sum(c[g]) + total(sum(b))",
        "b * z + a",
    ],
)
def test_the_coefficients_reproduce_the_expression(form):
    rng = np.random.default_rng(3)
    block = block_of(
        x=rng.normal(size=(2, 6, 3)), z=rng.normal(size=(2, 6, 1)), g=rng.integers(0, 3, (2, 6, 1)) * 1.0
    )
    point = np.append(rng.normal(size=7), 1)
    assert point[CONSTANT] == 1
    parameters = {name: point[slots].reshape(1, 1, -1) for name, slots in SLOTS.items()}
    rebuilt = sum(point[slot] * part for slot, part in affine(parse(form), SLOTS, block).items())
    direct = evaluate(parse(form), {**block.values, **parameters}, block.mask)
    np.testing.assert_allclose(*np.broadcast_arrays(rebuilt, direct), atol=1e-12)


@pytest.mark.parametrize("form", ["total(b * x)", "total(x * b / 2)", "total(cumulative(b) * x)"])
def test_the_coefficients_take_little_more_memory_than_the_covariates(form):
    covariates = np.random.default_rng(4).normal(size=(2, 400, 100))
    tracemalloc.start()
    affine(parse(form), {"b": range(100)}, block_of(x=covariates))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * covariates.nbytes


def adjusted_study(count, as_vector):
    covariates = [f"w{j}" for j in range(count)]
    if as_vector:
        slopes, adjustment = {"g": f"normal(0, 2, size={count})"}, f"total(g * [{', '.join(covariates)}])"
    else:
        slopes = {f"g{name}": "normal(0, 2)" for name in covariates}
        adjustment = " + ".join(f"g{name}*{name}" for name in covariates)
    return {
        "seed": 8,
        "replicates": 4,
        "scenarios": {"n": 150},
        "generate": dict.fromkeys(covariates, "normal(0, 1)")
        | {"arm": "bernoulli(0.5)", "y": "normal(arm, 3)"},
        "estimands": {"effect": 1},
        "analyses": {
            "adjusted": {
                "model": {"effect": "normal(0, 2)", **slopes, "y": f"normal(effect*arm + {adjustment}, 3)"}
            }
        },
    }


@pytest.mark.parametrize("as_vector", [False, True])
def test_a_hundred_covariates_give_the_ridge_posterior(as_vector):
    rng = np.random.default_rng(5)
    design = np.column_stack([rng.integers(0, 2, 150), rng.normal(size=(150, 100))])
    y = rng.normal(design[:, 0], 3)
    data = pd.DataFrame(design, columns=["arm", *(f"w{j}" for j in range(100))]).assign(y=y)
    covariance = np.linalg.inv(design.T @ design / 3**2 + np.eye(101) / 2**2)
    fitted = calibrant.fit(adjusted_study(100, as_vector), data).set_index("measure")["value"]
    assert fitted["estimate"] == pytest.approx((covariance @ design.T @ y / 3**2)[0], abs=1e-9)
    assert fitted["se"] == pytest.approx(np.sqrt(covariance[0, 0]), abs=1e-9)


def test_a_model_of_many_lines_is_compared_with_pymc(quick_run):
    assert quick_run(adjusted_study(35, as_vector=False)).table("densities")["discrepancy"].item() < 1e-6


def test_sixty_groups_are_compared_with_pymc_in_every_scenario(quick_run):
    study = {
        "seed": 9,
        "replicates": 4,
        "scenarios": {"n": 120, "risk": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]},
        "generate": {"centre": "row % 60", "y": "bernoulli(risk)"},
        "estimands": {"last": "risk"},
        "analyses": {
            "apart": {"model": {"p": "beta(2, 2, size=60)", "last": "p[59]", "y": "bernoulli(p[centre])"}}
        },
    }
    compared = quick_run(study).table("densities")
    assert compared["scenario"].nunique() == 6 and (compared["discrepancy"] < 1e-6).all()
