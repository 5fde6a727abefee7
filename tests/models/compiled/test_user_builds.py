"""PyMC models whose groups vary, that hold sparse matrices, that come from Bambi or that misread 0 and 1."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from pytensor import sparse
from scipy import stats
from scipy.sparse import csr_matrix

import calibrant
from calibrant.models.compiled.calls import densities
from calibrant.models.compiled.leaves import INTERPRETED
from calibrant.models.compiled.userchecks import largest_array, refuse_two_readings
from calibrant.models.compiled.usermodel import UserTarget, as_columns
from calibrant.models.user_build import build
from calibrant.models.usercode import user_code
from calibrant.results.problems import FitProblem
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.planning import make_plans
from calibrant.simulate.tasks.sbc.pymc_trials import pymc_trial

GENERATE = {
    "ward": "categorical([0.5, 0.3, 0.1, 0.1])",
    "t": "exponential(1)",
    "end": "uniform(0.1, 0.6)",
    "time": "minimum(t, end)",
    "event": "t <= end",
}


def model_of(lines, data):
    with pm.Model() as model:
        lines(data)
    return model


def prepared(lines, count):
    study = {"seed": 6, "scenarios": {"n": 10}, "generate": GENERATE, "estimands": {"effect": 0}}
    (plan,) = make_plans(study | {"analyses": {"own": {"pymc": partial(model_of, lines)}}})[1]
    return plan.analyses["own"], first_replicates(plan, count)


@pytest.mark.parametrize("sized_by", ["a dimension", "data"])
def test_the_number_of_groups_may_vary(sized_by):
    def lines(data):
        codes, wards = pd.factorize(data["ward"])
        pm.modelcontext(None).add_coord("ward", wards)
        index = pm.Data("index", codes)
        size = {"dims": "ward"} if sized_by == "a dimension" else {"shape": index.max() + 1}
        pm.Normal("y", pm.Normal("effect", **size)[index], observed=pm.Data("t", data["t"]))

    cell, block = prepared(lines, 8)
    target, counts = UserTarget(cell.resolved, cell.traits.code), set()
    for position in range(8):
        data = as_columns(block, position)
        codes, wards = pd.factorize(data["ward"])
        model = model_of(lines, data)
        leaves, compiled = target._leaves(model, {"effect": model["effect"]})
        at_zero = len(wards) * stats.norm.logpdf(0) + stats.norm.logpdf(data["t"]).sum()
        assert compiled.interpreted(*leaves.data())[0] == pytest.approx(at_zero)
        counts.add(codes.max())
    assert len(counts) > 1


def test_a_sparse_matrix_is_data_like_any_other():
    def lines(data):
        design = csr_matrix(np.eye(4)[data["ward"]] * data["end"][:, None])
        wards = pm.Normal("wards", shape=4)
        pm.Deterministic("effect", wards[0])
        mean = sparse.structured_dot(sparse.as_sparse_variable(design), wards[:, None])[:, 0]
        pm.Normal("y", mean, observed=data["t"])

    cell, block = prepared(lines, 3)
    target, point = UserTarget(cell.resolved, cell.traits.code), np.array([0.5, -1, 2, 0.1])
    for position in range(3):
        data, loaded = as_columns(block, position), target.load(block, position)
        assert not isinstance(loaded, FitProblem), loaded
        residuals = data["t"] - point[data["ward"]] * data["end"]
        density, gradient = densities(loaded, point[None])
        assert density[0] == pytest.approx(stats.norm.logpdf([*point, *residuals]).sum())
        assert gradient[0] == pytest.approx(np.bincount(data["ward"], residuals * data["end"], 4) - point)
    assert len(target._compiled) == 1


@pytest.mark.parametrize("is_slip", [True, False])
def test_selecting_by_a_column_of_numbers_is_refused(is_slip):
    def lines(data):
        rate = pm.Gamma("effect", 2, 2, shape=2)[data["event"]].mean()
        censored = ~data["lost"] if is_slip else data["lost"] == 0
        pm.Exponential("y", rate, observed=np.asarray(data["time"])[censored])

    columns = {
        "time": np.array([1.0, 2, 4, 8]),
        "event": np.array([1, 0, 1, 1]),
        "lost": np.array([0, 0, 1, 0]),
    }
    check = partial(refuse_two_readings, user_code(partial(model_of, lines), Path()), columns, columns)
    if is_slip:
        with pytest.raises(calibrant.InputError, match="`lost` comes as the numbers 0 and 1"):
            check()
    else:
        assert check() is None


def test_the_arrays_of_a_regression_grow_with_its_rows():
    code = user_code(partial(model_of, lambda d: pm.Normal("y", pm.Normal("a"), observed=d["y"])), Path())
    assert [largest_array(code, {"y": np.ones(n)}) for n in (50, 100)] == [50, 100]


@pytest.mark.parametrize("limit_reads_outcome", [True, False])
def test_calibration_needs_censoring_limits_that_stay_put(limit_reads_outcome):
    def lines(data):
        upper = np.where(data["event"], np.inf, data["time"]) if limit_reads_outcome else data["end"]
        latent = pm.Exponential.dist(pm.Gamma("effect", 40, 10))
        pm.Censored("y", latent, lower=None, upper=upper, observed=data["time"])

    cell, block = prepared(lines, 1)
    if limit_reads_outcome:
        with pytest.raises(calibrant.InputError, match="limit of censoring"):
            pymc_trial(cell.traits.code, ["effect"], block, 1)
    else:
        assert (pymc_trial(cell.traits.code, ["effect"], block, 1)["time"] <= block.values["end"]).all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("returns_backend", [True, False])
def test_bambis_intercept_is_the_predictor_at_zero(returns_backend):
    bambi = pytest.importorskip("bambi")
    x, group = np.array([3.0, 5, 4, 9, 7, 8]), np.array([*"abcabb"])

    def regression(data):
        model = bambi.Model("y ~ x + group", pd.DataFrame(data))
        model.build()
        return model.backend.model if returns_backend else model

    built = build(user_code(regression, Path()), {"x": x, "group": group, "y": np.arange(6.0)})
    inputs = [built.model[name] for name in ("Intercept", "x", "group")]
    reported = pytensor.function(inputs, built.variable("Intercept"), mode=INTERPRETED)(1.0, 2.0, [6.0, 12.0])
    assert reported == pytest.approx(1 - 2 * x.mean() - 6 * 3 / 6 - 12 * 1 / 6)
