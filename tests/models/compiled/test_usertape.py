"""A model that is refilled from a tape must be the one that the function would have built."""

from dataclasses import replace
from functools import partial

import numpy as np
import pymc as pm
import pytensor
import pytest

import calibrant
from calibrant.models.compiled import usermodel
from calibrant.models.user_data import as_argument, as_columns
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.planning import make_plans

INTERPRETED = pytensor.compile.Mode(linker="py", optimizer=None)
RARE = 5  # the replicate that differs from the others, in its outcome and its number of sites


def likelihood(d, mean=0.0, sd=1.0):
    pm.Normal("seen", pm.Normal("effect") + mean, sd, observed=pm.Data("y", d["y"]))


def plain(d):
    likelihood(d, pm.Data("x", d["x"]) * pm.Normal("slope"))


def standardised(d):
    x = np.log(1 + abs(d["x"]))
    x -= x.mean()
    likelihood(
        d, pm.Data("x", x / np.std(x), dims="row"), pm.HalfNormal("sd", pm.Data("scale", d["y"].std()))
    )


def in_a_loop(d):
    held = {name: pm.Data(f"{name}_", column) for name, column in d.items()}
    likelihood(d, pm.Normal("u", shape=9)[held["site"]] + held["x"])


def rare_branch(d):
    likelihood(d, sd=5.0 if d["y"].max() > 50 else 1.0)


def counts_groups(d):
    likelihood(d, pm.Normal("u", shape=int(d["site"].max()) + 1)[pm.Data("site", d["site"])])


def sized_by_data(d):
    likelihood(d, pm.Normal("u", shape=(pm.Data("site", d["site"]).max() + 1,)).sum())


def handles_an_error(d):
    try:
        shift = pm.Data("shift", d["x"][d["y"] < 50].to_numpy().reshape(12).mean())
    except (ValueError, AttributeError):
        shift = 3.0
    likelihood(d, shift)


def prior_scale(d):
    likelihood(d, sd=max(1.0, float(d["y"].max()) - 50))


def constant_in_the_graph(d):
    likelihood(d, np.asarray(d["y"] > 50).astype(float))


def reads_back(d):
    likelihood(d, sd=1.0 + (pm.Data("copy", d["y"]).get_value().max() > 50))


def evaluates(d):
    likelihood(d, sd=1.0 + (pm.Data("copy", d["y"]).max().eval(mode=INTERPRETED) > 50))


def swallows_everything(d):
    try:
        sd = 1.0 + (float(d["y"].max()) > 50)
    except BaseException:
        sd = 1.0
    likelihood(d, sd=sd)


def asks_the_type(d):
    likelihood(d, sd=5.0 if isinstance(d["y"].max(), float) and d["y"].max() > 50 else 1.0)


def through_a_callback(d):
    seen = []
    d["y"].map(seen.append)
    likelihood(d, sd=1.0 + (max(seen) > 50))


def built(lines, data):
    with pm.Model() as model:
        lines(data)
    return model


def target_and_trials(function, key="function", **keys):
    analysis = {key: function} | ({"returns": "model"} if key == "function" else {})
    generate = {"x": "normal(0, 1)", "site": "row % 3", "y": "normal(0, 1)"}
    study = {"seed": 1, "scenarios": {"n": 12}, "generate": generate, "estimands": {"effect": 0}}
    (plan,) = make_plans(study | {"analyses": {"own": analysis}} | keys)[1]
    trials = first_replicates(plan, 8)
    y, site = (np.broadcast_to(trials.values[name], (8, 12, 1)).copy() for name in ("y", "site"))
    y[RARE, 0], site[RARE, 0] = 99.5, 3
    trials = replace(trials, values={**trials.values, "y": y, "site": site})
    return usermodel.UserTarget(plan.analyses["own"].resolved, plan.analyses["own"].traits.code), trials


TAPED = [plain, standardised, in_a_loop, rare_branch, counts_groups, sized_by_data, handles_an_error]
SPOILT = [prior_scale, constant_in_the_graph, reads_back, evaluates, swallows_everything, asks_the_type]


@pytest.mark.parametrize(
    ("lines", "key"),
    [(lines, "function") for lines in (*TAPED, *SPOILT, through_a_callback)]
    + [(lines, "pymc") for lines in (standardised, in_a_loop, rare_branch, prior_scale)],
)
def test_no_data_set_gets_a_stale_value(lines, key):
    """The rare data set comes between two of the run's own checks, so only the tape protects it."""
    target, trials = target_and_trials(partial(built, lines), key)
    target._replays = 16
    for position, n in [(0, 12), (1, 12), (RARE, 12), (2, 12), (3, 9)]:
        inputs = target._inputs(trials.head(n), position)
        graphs = inputs.compiled.kernel._graphs()
        point = [np.random.default_rng(0).normal(size=value.type.shape) for value in graphs.values]
        arguments = dict(zip([*graphs.values, *graphs.data], [*point, *inputs.data], strict=True))
        fresh = built(lines, as_argument(target._code, as_columns(trials.head(n), position)))
        fresh_density = pytensor.function(fresh.value_vars, fresh.logp(), mode=INTERPRETED)
        density = graphs.logp.eval(arguments, mode=INTERPRETED, on_unused_input="ignore")
        assert density == pytest.approx(fresh_density(*point), rel=1e-12)
        start = [x.eval(arguments, mode=INTERPRETED, on_unused_input="ignore") for x in graphs.start]
        assert inputs.compiled.interpreted(*inputs.data)[0] == pytest.approx(fresh_density(*start), rel=1e-12)
    assert (target._replays > 16) == (lines in TAPED)


def test_a_function_with_a_memory_is_caught_in_the_run():
    calls = []

    def drifting(data):
        calls.append(None)
        return built(partial(likelihood, sd=1.5 + (len(calls) > 4)), data)

    target, trials = target_and_trials(drifting)
    with pytest.raises(calibrant.InputError, match="depends on something other than its data"):
        for position in range(len(trials)):
            target._inputs(trials, position)


def test_a_blank_fails_as_it_would_in_a_fresh_build():
    target, trials = target_and_trials(partial(built, plain))
    trials.values["y"][1, 0] = np.nan
    target._inputs(trials, 0)
    assert target._inputs(trials, 1).cause == "NotImplementedError"


def test_an_element_of_a_model_follows_its_label_and_stays_in_range():
    """The rare data set has a fourth site, which comes first here, and so moves the others along."""

    def lines(d):
        pm.modelcontext(None).add_coord("sites", [f"site {k}" for k in range(int(d["site"].max()), -1, -1)])
        likelihood(d, pm.Normal("u", np.arange(d["site"].max() + 1.0), dims="sites").sum())
        pm.Deterministic("fitted", 2 * pm.Data("x", d["x"]))

    target, trials = target_and_trials(partial(built, lines), estimands={"u[site 0]": 0, "fitted[10]": 0})
    for position, prior_mean in ((0, 2), (RARE, 3), (1, 2)):
        inputs = target._inputs(trials, position)
        *_, element, fitted = inputs.compiled.interpreted(*inputs.data)
        assert (element, fitted) == (prior_mean, 2 * trials.values["x"][position, 10, 0])
    assert target.load(trials.head(9), 0).cause == "IndexError"
