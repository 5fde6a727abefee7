"""A `pymc:` model whose compiled code is reused must give the answer of one built afresh."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.traversal import graph_inputs

import calibrant
from calibrant.models.compiled import lowering
from calibrant.models.compiled.leaves import Leaves
from calibrant.models.compiled.usermodel import UserTarget, as_columns
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.planning import make_plans

INTERPRETED = pytensor.compile.Mode(linker="py", optimizer=None)
GENERATE = {
    "x": "normal(1, 1)",
    "site": "categorical([0.4, 0.3, 0.3])",
    "y": "normal(x/2, 1)",
    "kept": "bernoulli(0.8)",
    "dose": "1 + where(row == 0, 0.5*bernoulli(0.5), 0)",
}


def study(function, rows="row >= 0", estimand=0, **more):
    analyses = {"own": {"pymc": function, "rows": rows}}
    design = {"seed": 2, "scenarios": {"n": 30}, "generate": GENERATE, "estimands": {"effect": estimand}}
    return design | {"analyses": analyses} | more


def in_data(d):
    pm.Normal("y", pm.Normal("effect") * pm.Data("x", d["x"]), 1, observed=pm.Data("seen", d["y"]))


def outside_data(d):
    pm.Normal("y", pm.Normal("effect") * d["x"], 1, observed=d["y"])


def centred(d):
    x = pm.Data("x", d["x"] - d["x"].mean())
    pm.Normal("y", pm.Normal("effect") * x + d["x"].mean(), 1, observed=pm.Data("seen", d["y"]))


def scaled_prior(d):
    effect = pm.Normal("effect", float(d["y"].mean()), 2.5 * d["y"].std())
    pm.Normal("y", effect, pm.Uniform("sd", 0, 10 * d["y"].std()), observed=pm.Data("seen", d["y"]))


def indexed(d):
    pm.modelcontext(None).add_coords({"site": ["a", "b", "c"], "row": np.arange(len(d["y"]))})
    u = pm.ZeroSumNormal("u", dims="site")
    effect = pm.Deterministic("effect", u[1] - u[0])
    pm.Normal("y", u[d["site"]] + effect * pm.Data("x", d["x"], dims="row"), 1, observed=d["y"], dims="row")


def design_matrix(d):
    effect = pm.Normal("effect", shape=2)
    pm.Normal("y", np.column_stack([d["kept"] + 1, d["x"]]) @ effect, 1, observed=d["y"])


def totals(d):
    sizes = np.bincount(d["site"], minlength=3)
    events = np.bincount(d["site"], d["kept"], 3).astype(int)
    pm.Binomial("y", sizes, pm.Beta("effect", 2, 2, shape=3), observed=events)


def censored(d):
    limit = np.quantile(d["y"], 0.8)
    latent = pm.Normal.dist(pm.Normal("effect") * d["x"], 1)
    pm.Censored("y", latent, lower=None, upper=limit, observed=np.minimum(d["y"], limit))


def closure(d):
    def logp(value, effect):
        return -((value - effect * d["x"]) ** 2) / 2

    pm.CustomDist("y", pm.Normal("effect"), logp=logp, observed=pm.Data("seen", d["y"]))


def closure_in_a_graph(d):
    def dist(effect, size):
        return pm.Normal.dist(effect * d["x"], 1, size=size)

    pm.CustomDist("y", pm.Normal("effect"), dist=dist, observed=pm.Data("seen", d["y"]))


def own_transform(d):
    bounds = pm.distributions.transforms.Interval(d["y"].min(), d["y"].max())
    pm.Normal("y", pm.Normal("effect", default_transform=bounds), 1, observed=pm.Data("seen", d["y"]))


def sometimes_whole(d):
    pm.Normal("y", pm.Normal("effect") * pm.Data("dose", d["dose"]) / 2, 1, observed=d["y"])


def interpolated(d):
    grid = np.linspace(-9, 9, 50)
    effect = pm.Interpolated("effect", grid, np.exp(-((grid - d["x"].mean()) ** 2) / 8))
    pm.Normal("y", effect, 1, observed=pm.Data("seen", d["y"]))


class Squares(pytensor.graph.Op):
    itypes = otypes = (pt.dscalar,)

    def __init__(self, y):
        self.y = y

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(((self.y - inputs[0]) ** 2).sum())


def black_box(d):
    pm.Potential("y", -Squares(d["y"])(pm.Normal("effect")))


def wrapped(d):
    squares = pytensor.wrap_py([pt.dscalar], [pt.dscalar])(lambda x: np.asarray(((d["y"] - x) ** 2).sum()))
    pm.Potential("y", -squares(pm.Normal("effect")))


def built(lines, data):
    with pm.Model() as model:
        lines(data)
    return model


SHARED = [in_data, outside_data, centred, scaled_prior, indexed, design_matrix, totals, censored, closure]
SHARED += [closure_in_a_graph, own_transform]


@pytest.mark.parametrize(
    ("lines", "most"),
    [*((x, 1) for x in SHARED), (sometimes_whole, 2), *((x, 4) for x in (interpolated, black_box, wrapped))],
)
def test_reused_graphs_have_the_density_of_a_fresh_model(lines, most):
    """The first two data sets have the same number of rows, and the others differ. Nothing is compiled."""
    plan = make_plans(study(partial(built, lines)))[1][0]
    target, block = (
        UserTarget(plan.analyses["own"].resolved, plan.analyses["own"].traits.code),
        first_replicates(plan, 4),
    )
    functions = {}
    for position, n in enumerate([30, 30, 27, 22]):
        data = as_columns(block.head(n), position)
        model = built(lines, data)
        leaves, compiled = target._leaves(model, {"effect": model["effect"]})
        if (key := id(compiled)) not in functions:
            graphs = compiled.kernel._graphs()
            inputs = [*graphs.values, *graphs.data]
            assert not any(isinstance(x, SharedVariable) for x in graph_inputs([graphs.logp, *graphs.start]))
            functions[key] = pytensor.function(
                inputs, graphs.logp, mode=INTERPRETED, on_unused_input="ignore"
            )
            point = [np.random.default_rng(0).normal(size=x.type.shape) for x in graphs.values]
        fresh = built(lines, data)
        expected = pytensor.function(fresh.value_vars, fresh.logp(), mode=INTERPRETED)(*point)
        assert functions[key](*point, *leaves.data()) == pytest.approx(expected, rel=1e-12)
    assert len(functions) <= most


@pytest.mark.parametrize("lines", [indexed, scaled_prior, design_matrix, totals, censored])
def test_the_simplified_density_and_gradient_are_pymcs(lines, monkeypatch):
    interpret = partial(pytensor.function, mode=INTERPRETED, on_unused_input="ignore")
    monkeypatch.setattr(lowering, "_jit", interpret)
    model = built(lines, as_columns(first_replicates(make_plans(study(partial(built, lines)))[1][0], 1), 0))
    leaves = Leaves(model, ["effect"], constants=True)
    lowered = lowering.lower(leaves.graphs())
    start, _, _, *fixed = interpret(lowered.data, lowered.prepared)(*leaves.data())
    x = start + np.random.default_rng(0).normal(size=len(start))
    shapes = [model.eval_rv_shapes()[value.name] for value in model.value_vars]
    pieces = np.split(x, np.cumsum([np.prod(shape, dtype=int) for shape in shapes])[:-1])
    expected = interpret(model.value_vars, [model.logp(), model.dlogp()])(*map(np.reshape, pieces, shapes))
    for found, right in zip(lowered.density(x, *fixed), expected, strict=True):
        np.testing.assert_allclose(found, right, rtol=1e-10)


def test_a_run_gives_the_closed_form_and_keeps_exceptions_as_rows(tmp_path):
    def own(data):
        if data["y"][0] > 1.2:
            raise ValueError("too high")
        with pm.Model(coords={"site": range(3)}) as model:
            mu, slope = pm.Normal("mu", 0, data["x"].max(), dims="site"), pm.Normal("slope", 0, 2)
            pm.Deterministic("effect", mu - slope, dims="site")
            pm.Normal("y", mu[data["site"]] + slope * (data["x"] - data["x"].mean()), 1, observed=data["y"])
        return model

    given = study(own, "kept", [0, 0, 0], replicates=12, decisions={"up": "P(slope > 0) > 0.9"})
    lines = {"mu": "normal(0, max(x), size=3)", "slope": "normal(0, 2)", "effect": "mu - slope"}
    lines["y"] = "normal(mu[site] + slope*(x - mean(x)), 1)"
    given["analyses"]["exact"] = {"model": lines, "rows": "kept"}
    results = calibrant.run(given, tmp_path, workers=1, report=False, progress=False)
    found, exact = (results.rows(results.manifest.scenarios[0].label, name) for name in ("own", "exact"))
    ok = found["status"] == "ok"
    assert 0 < ok.sum() < 12 and found["reason"][~ok].str.startswith("ValueError: too high").all()
    for label in ("effect[0]", "effect[2]"):
        error = (found[f"{label}.estimate"] - exact[f"{label}.estimate"]) / exact[f"{label}.se"]
        assert (error[ok].abs() < 4.5 / np.sqrt(1000)).all()
        assert np.allclose(found[f"{label}.se"][ok], exact[f"{label}.se"][ok], rtol=0.1)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda data: None, "returned NoneType"),
        (partial(built, lambda d: pm.Normal("effect")), "no likelihood"),
        (partial(built, lambda d: pm.Normal("y", pm.Poisson("effect", 1), observed=d["y"])), "is discrete"),
        (partial(built, lambda d: pm.Normal("y", pm.Normal("efect"), observed=d["y"])), "mean `efect`"),
    ],
)
def test_a_model_that_cannot_be_fitted_is_refused(function, cause):
    plan = make_plans(study(function))[1][0]
    with pytest.raises(calibrant.InputError, match=cause):
        UserTarget(plan.analyses["own"].resolved, plan.analyses["own"].traits.code).load(
            first_replicates(plan, 1), 0
        )


def test_an_index_out_of_range_is_a_failed_fit():
    def lines(d):
        pm.Normal("y", pm.Normal("effect", shape=2)[pm.Data("site", d["site"])], observed=d["y"])

    plan = make_plans(study(partial(built, lines), estimand=[0, 0]))[1][0]
    target = UserTarget(plan.analyses["own"].resolved, plan.analyses["own"].traits.code)
    assert target.load(first_replicates(plan, 1), 0).cause == "IndexError"
