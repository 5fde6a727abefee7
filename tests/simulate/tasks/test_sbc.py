import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import calibrant
from calibrant import InputError
from calibrant.models.usercode import user_code
from calibrant.results.problems import FitProblem
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.methods import engines
from calibrant.simulate.planning import make_plans
from calibrant.simulate.tasks.sbc.pymc_trials import pymc_trial

TRIAL = {
    "arm": "allocate(1, 1)",
    "x": "normal(0, 1)",
    "y": "normal(tau*arm, 1)",
    "m": "normal(0, 1)",
    "b": "bernoulli(0.3)",
    "latent": "exponential(1)",
    "end": "uniform(0.2, 2)",
    "time": "minimum(latent, end)",
    "event": "latent <= end",
}
LINEAR = {"a": "normal(0, 2)", "effect": "normal(0, 1)", "y": "normal(a + effect*arm, 1)"}


def study(model, analysis=(), **more):
    return {
        "seed": 5,
        "scenarios": {"n": 12, "tau": 0},
        "generate": TRIAL,
        "estimands": {"effect": "tau"},
        "analyses": {"bayes": {"model": model, **dict(analysis)}},
    } | more


def sbc(given, out=None, replicates=300):
    return calibrant.sbc(given, out, replicates=replicates, workers=1, progress=False)


RIGHT = {
    "known SD": study(LINEAR),
    "unknown SD, centred among those analysed": study(
        {"sd": "half_normal(2)"} | LINEAR | {"y": "normal(a + effect*(x - mean(x)), sd)"},
        {"rows": "not missing(x) and y > -1"},
        missing={"x": "b"},
    ),
    "history and a mixture": study(
        {
            "p0": "mixture([0.7, 0.3], [beta(8, 20), beta(1, 1)])",
            "p1": "beta(1, 1)",
            "history": "binomial(40, p0, observed=39)",
            "b": "bernoulli(where(arm == 1, p1, p0))",
            "effect": "p1 - p0",
        }
    ),
    "censored": study({"effect": "gamma(3, 3)", "time": "exponential(effect, event=event)"}),
    "an outcome that another line reads": study(
        {
            "a": "normal(0, 1)",
            "c": "normal(0, 1)",
            "y": "normal(c*m, 1)",
            "m": "normal(a*arm, 1)",
            "effect": "a*c",
        }
    ),
    "a transformed outcome, and ties": study(
        {"mu": "normal(0, 1)", "z": "normal(mu, 1, observed=log(time))", "effect": "maximum(mu, 0)"}
    ),
    "a vector": study(
        {"mu": "normal(0, 1, size=2)", "y": "normal(mu[arm], 1)", "effect": "mu[1] - mu[0]"},
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_engine_passes(name):
    table = sbc(RIGHT[name])
    assert set(table["engine"]) == {"conjugate"} and "effect" in set(table["quantity"])
    assert set(table["verdict"]) == {"passes"} and (table["used"] == 300).all()


@pytest.mark.parametrize(("engine", "replicates"), [("importance", 200), ("nuts", 40)])
def test_the_sampling_engines_pass(engine, replicates):
    model = LINEAR | {"a": "normal(0, 10)", "effect": "normal(0, 10)"}
    table = sbc(study(model, {"engine": engine}), replicates=replicates)
    assert set(zip(table["engine"], table["verdict"], table["used"], strict=True)) == {
        (engine, "passes", replicates)
    }


def with_engine(monkeypatch, fit):
    """Put `fit(engine, block, seeds)` in the place of the conjugate engine's own."""
    kind = engines.ENGINES["conjugate"]

    class Altered:
        def __init__(self, *arguments):
            self.engine = kind.build(*arguments)

        def fit(self, block, seeds):
            return fit(self.engine, block, seeds)

    monkeypatch.setitem(engines.ENGINES, "conjugate", replace(kind, build=Altered))
    monkeypatch.setattr(engines, "_built", engines._Built())


@pytest.mark.parametrize(
    "alter",
    [lambda values: {"y": values["y"] + 0.3 * values["arm"]}, lambda values: {"y": 1.5 * values["y"]}],
    ids=["shifted", "stretched"],
)
def test_a_wrong_engine_fails(monkeypatch, alter):
    def fit(engine, block, seeds):
        return engine.fit(replace(block, values=block.values | alter(block.values)), seeds)

    with_engine(monkeypatch, fit)
    assert sbc(study(LINEAR)).set_index("quantity")["verdict"]["effect"] == "fails"


def test_an_engine_that_ignores_censoring_fails(monkeypatch):
    def fit(engine, block, seeds):
        events = {name: np.ones_like(x) for name, x in block.values.items() if "event" in name}
        return engine.fit(replace(block, values=block.values | events), seeds)

    with_engine(monkeypatch, fit)
    assert list(sbc(RIGHT["censored"])["verdict"]) == ["fails"]


def test_failed_fits_are_counted(monkeypatch):
    def fit(engine, block, seeds):
        posterior, info = engine.fit(block, seeds)
        info.failed |= dict.fromkeys(
            np.flatnonzero(block.replicates % 4 == 0).tolist(), FitProblem("gave up", "early")
        )
        return posterior, info

    with_engine(monkeypatch, fit)
    row = sbc(study(LINEAR), replicates=100).iloc[0]
    assert list(row[["verdict", "used", "failed", "note"]]) == ["inconclusive", 75, 25, "gave up (25)"]


def test_files_truths_and_scenarios(tmp_path):
    given = study(LINEAR, scenarios={"n": [12, 20], "tau": [0, 1]})
    given["analyses"]["power"] = {"model": LINEAR | {"old": "normal(a, 1, observed=2, weight=0.5)"}}
    table = sbc(given, tmp_path)
    tested = table[table["analysis"] == "bayes"]
    assert list(tested["scenario"].unique()) == ["n=12, tau=0", "n=20, tau=0"]
    assert np.allclose(tested["adjusted_p"], np.minimum(4 * tested["p_value"], 1))
    assert set(table[table["analysis"] == "power"]["verdict"]) == {"not tested"}
    ranks = pd.read_csv(tmp_path / "sbc-ranks.csv")
    assert len(ranks) == 600 and stats.kstest(ranks["a.truth"], stats.norm(0, 2).cdf).pvalue > 1e-3
    assert json.loads((tmp_path / "sbc.json").read_text())["format_version"] == 1
    assert [path.read_bytes()[:4] for path in tmp_path.glob("sbc-*.png")] == [b"\x89PNG"] * 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"y": "normal(a + effect*arm, 1, weight=2)"}, "`y` has a `weight=`"),
        ({"a": "normal(mean(y), 2)"}, "the prior `a` reads the outcome `y`"),
        ({"again": "normal(a, 1, observed=y)"}, "`y` has two likelihoods"),
        ({"y": "normal(a*m + effect, 1)", "m": "normal(a*y, 1)"}, "reads its own outcome"),
        ({"a": "uniform(2, 3)", "b": "bernoulli(a + arm)"}, "`p` of bernoulli is [23]"),
    ],
)
def test_a_model_that_generates_no_data_is_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        sbc(study(LINEAR | change))


def own_model(data, flaw=None):
    import pymc as pm

    with pm.Model() as model:
        scale = data["y"].std() if flaw == "scaled prior" else 1
        means = pm.Normal(
            "means", 0, scale, shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1]
        )
        pm.Deterministic("effect", means[1] - means[0])
        y = data["y"] - data["y"].mean() if flaw == "centred outcome" else data["y"]
        pm.Normal("outcome", means[data["arm"]], 0.5, observed=pm.Data("y", y))
        if flaw == "potential":
            pm.Potential("penalty", -(means**2).sum())
    return model


def own_trials(flaw):
    plan = make_plans(study(LINEAR))[1][0]
    code, trials = user_code(partial(own_model, flaw=flaw), Path()), first_replicates(plan, 12)
    trials = replace(trials, mask=trials.values["b"] == 0)
    return trials, [pymc_trial(code, ["effect"], trials.take([i]), i) for i in range(len(trials))]


def test_a_pymc_model_generates_its_own_outcomes():
    trials, made = own_trials(None)
    y, means, effect = (
        np.concatenate([x[name] for x in made]) for name in ("y", "true means", "true effect")
    )
    assert (effect > 0).all() and np.allclose(effect, np.diff(means))
    errors = (y - means[..., :1] - effect * trials.values["arm"])[trials.mask]
    assert stats.kstest(errors, stats.norm(0, 0.5).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ("scaled prior", "nothing else"),
        ("centred outcome", "a column as it stands"),
        ("potential", "Potential"),
    ],
)
def test_a_pymc_model_that_generates_no_data_is_refused(flaw, cause):
    with pytest.raises(InputError, match=cause):
        own_trials(flaw)


def test_a_pymc_model_passes():
    analysis = {"pymc": own_model, "sampler": {"chains": 2, "draws": 100, "tune": 100}}
    table = sbc(study(LINEAR, analyses={"own": analysis}), replicates=20)
    assert list(table["quantity"]) == ["means[0]", "means[1]", "effect"]
    assert set(table["verdict"]) == {"passes"} and set(table["used"]) == {20}


def test_bad_input(tmp_path):
    with pytest.raises(InputError, match="cannot be 3 replicates"):
        sbc(study(LINEAR), replicates=3)
    with pytest.raises(InputError, match="no Bayesian analysis"):
        sbc(study(LINEAR, analyses={"own": {"python": lambda data: None}}))
    (tmp_path / "sbc.csv").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        sbc(study(LINEAR), tmp_path)
    assert (tmp_path / "sbc.csv").read_text() == "mine"
