"""An analysis that is a bare function: what it returns says whether it is a model, draws or estimates."""

import inspect
import pydoc
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import calibrant
from calibrant.models.compiled.usermodel import UserTarget
from calibrant.models.user_draws import read_draws
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.planning import make_plans
from calibrant.study import schema

N = 25
EXACT = {"model": {"mu": "normal(0, 1000)", "y": "normal(mu, 1)"}}


def study(analyses, **keys):
    stated = {"seed": 3, "scenarios": {"n": N, "tau": 0.3}, "generate": {"y": "normal(tau, 1)"}}
    return calibrant.Study(**stated | {"estimands": {"mu": "tau"}, "analyses": analyses} | keys)


def tree(sample_stats=None, coords=None, **variables):
    def dataset(arrays):
        dims = ("chain", "draw", "level", "other")
        return xr.Dataset({name: (dims[: x.ndim], x) for name, x in arrays.items()})

    groups = {"posterior": dataset(variables).assign_coords(coords)}
    return xr.DataTree.from_dict(groups | ({"sample_stats": dataset(sample_stats)} if sample_stats else {}))


def flat_posterior(data, rng):
    return tree(mu=rng.normal(data.y.mean(), len(data) ** -0.5, (1, 4000)))


def sample_mean(data):
    return {"mu": {"estimate": data.y.mean(), "se": len(data) ** -0.5}}


def checked(returned, estimands=None, **keys):
    analyses = {"own": {"function": flat_posterior, "returns": "draws"}}
    (plan,) = make_plans(study(analyses, estimands=estimands or {"mu": 0}, **keys))[1]
    return read_draws(returned, plan.analyses["own"].resolved, first_replicates(plan, 1))


def test_every_key_of_a_study_is_a_keyword_that_help_explains():
    assert set(inspect.signature(calibrant.Study).parameters) == set(schema.Study.model_fields)
    explained = pydoc.render_doc(calibrant.Study, renderer=pydoc.plaintext)
    assert all(f"|  {key}\n |      " in explained for key in schema.Study.model_fields)


def test_keywords_give_the_study_that_a_dict_does():
    looks = {"at": 10, "futility": {"if": "P(mu > 0) < 0.1", "binding": False}}
    given = study({"exact": EXACT}, looks=looks, level=np.float64(0.9))
    assert list(given.analyses) == ["exact", "exact, ignoring futility"]
    assert calibrant.load(given.as_data()) == given
    with pytest.raises(calibrant.InputError, match="did you mean `engine`"):
        study({"exact": EXACT | {"engin": "nuts"}})


def test_draws_and_estimates_agree_with_the_closed_form_in_every_replicate(quick_run, figure_of):
    analyses = {"exact": EXACT, "draws": flat_posterior, "mean": sample_mean}
    decisions = {"sure": "P(mu > 0) > 0.9", "clear": "low(mu) > 0"}
    results = quick_run(study(analyses, decisions=decisions), replicates=40)
    exact, draws, mean = (results.rows("n=25, tau=0.3", name) for name in analyses)
    assert [results.study.analyses[name].returns for name in analyses] == [None, "draws", "estimates"]
    assert (draws["status"] == "ok").all() and "sure" not in mean
    np.testing.assert_allclose(mean["mu.low"], exact["mu.low"], atol=1e-6)
    np.testing.assert_allclose(draws["mu.estimate"], exact["mu.estimate"], atol=4.5 * 0.2 / np.sqrt(4000))
    probability = stats.norm.cdf(mean["mu.estimate"] / 0.2)
    np.testing.assert_allclose(draws["term.P(mu > 0)"], probability, atol=4.5 * 0.5 / np.sqrt(4000))
    paired = results.contrasts.query("quantity == 'mu' and measure == 'bias' and subset == 'all'")
    assert (
        len(paired) and (paired["mcse"] < figure_of(results, "mu", "bias", analysis="draws").mcse / 10).all()
    )


def test_a_seed_makes_the_draws_repeat_at_every_look(quick_run):
    def seeded(data, seed):
        return flat_posterior(data, np.random.default_rng(seed))

    given = study({"own": seeded}, looks={"at": 10, "futility": "P(mu > 0) < 0.8"})
    short, long = (quick_run(given, replicates=count).rows("n=25, tau=0.3", "own") for count in (6, 12))
    assert set(long["sample_size"]) == {10, N}
    assert short["mu.estimate"].tolist() == long["mu.estimate"][:6].tolist()


def test_arviz_checks_markov_chains_and_passes_over_independent_draws():
    import arviz as az

    rng = np.random.default_rng(0)
    noise = rng.normal(size=(4, 1000))
    assert checked(tree(mu=noise[:1, :200])).diagnostics == {}
    assert checked(tree(mu=noise[:1].cumsum(1))).trouble.cause == "R-hat"
    assert checked(tree(mu=np.ones((1, 500)))).trouble.cause == "stuck chains"
    sound = checked(tree(mu=noise))
    assert sound.trouble is None and set(sound.diagnostics) == {"rhat", "ess_bulk", "ess_tail"}
    apart = checked(tree(mu=noise, other=noise + np.arange(4)[:, None]))
    assert "for other" in apart.trouble.detail
    assert apart.diagnostics["rhat"] == pytest.approx(az.rhat(noise + np.arange(4)[:, None]))
    diverged = checked(tree({"diverging": noise > 3, "reached_max_treedepth": noise > 9}, mu=noise))
    assert diverged.trouble.detail == f"{(noise > 3).sum()} divergent"


@pytest.mark.parametrize(
    ("name", "labels", "expected"),
    [
        ("b[1]", [0, 1, 2], 1),
        ("b[1]", ["x", "y", "z"], 1),
        ("b[z]", ["x", "y", "z"], 2),
        ("b[10]", [5, 10, 20], 1),
        ('b["1"]', [1, 2, 3], 0),
    ],
)
def test_an_element_is_found_by_its_position_or_its_label(name, labels, expected):
    draws = np.random.default_rng(0).normal(np.arange(3), 0.01, (1, 100, 3))
    posterior = checked(tree(b=draws, coords={"level": labels}), {name: 0}).posterior
    assert posterior.parameters[name].mean() == pytest.approx(expected, abs=0.01)


def test_an_element_that_could_be_either_or_is_neither_is_not_guessed():
    returned = tree(b=np.ones((1, 100, 3)), coords={"level": [1, 2, 3]})
    with pytest.raises(calibrant.InputError, match="could be the level 1"):
        checked(returned, {"b[1]": 0})
    with pytest.raises(LookupError, match="no element `4`"):
        checked(returned, {"b[4]": 0})
    with pytest.raises(calibrant.InputError, match="a rule reads it as having length 1"):
        checked(returned, {"b[3]": 0}, decisions={"up": "P(b > 0) > 0.5"})


def test_rules_read_odd_names_from_the_fit_and_never_from_the_scenario(quick_run):
    def draws(data, rng):
        beta = rng.normal([-5, data.y.mean()], 0.2, (1, 2000, 2))
        return tree(beta=beta, **{"1|g_sigma": rng.normal(2, 0.1, (1, 2000))})

    lines = {"b": "normal(0, 1000, size=2)", "beta": "b", "y": "normal(b[1], 1)"}
    analyses = {"draws": draws, "lines": {"model": lines, "estimands": ["beta[1]"]}}
    given = study(
        analyses,
        scenarios={"n": N, "tau": 0.3, "beta": [[9, 0.3]]},
        estimands={"beta[1]": "beta[1]", "1|g_sigma": 2},
        decisions={"low_first": "P(beta[0] < -4) > 0.9", "wide": "low(`1|g_sigma`) > 1.5"},
        outputs={"slope": "estimate(beta[1])"},
        looks={"at": 20, "futility": "P(beta[1] > 0) < 0"},
    )
    results = quick_run(given, replicates=5)
    own, lines = (results.rows(results.manifest.scenarios[0].label, name) for name in analyses)
    assert own["low_first"].all() and own["wide"].all() and "wide" not in lines
    assert own["beta[1].truth"].eq(0.3).all() and own["slope"].equals(own["beta[1].estimate"])
    np.testing.assert_allclose(own["slope"], lines["slope"], atol=4.5 * 0.2 / np.sqrt(2000))


def test_estimates_report_convergence_and_outputs_that_outlast_a_change_of_rules(tmp_path, figure_of):
    def reporting(data):
        outputs = {"largest": data.y.max(), "ends": data.y.to_numpy()[[0, -1]]}
        return sample_mean(data) | {"converged": data.y[0] > 0, "outputs": outputs}

    for threshold in (0, 0.1):
        keys = {"decisions": {"up": f"low(mu) > {threshold}"}, "outputs": {"top": "max(y)"}}
        results = calibrant.run(
            study({"own": reporting}, **keys),
            tmp_path,
            replicates=30,
            workers=1,
            report=False,
            progress=False,
        )
        rows = results.rows("n=25, tau=0.3", "own")
        assert rows["largest"].equals(rows["top"])
        assert ((rows["status"] == "not_converged") == (rows["ends[0]"] <= 0)).all()
        assert figure_of(results, "largest", "mean").value == pytest.approx(rows["top"].mean())


def test_a_function_that_fails_at_first_is_still_recognised(quick_run):
    def choosy(data):
        if data.y[0] < 1:
            raise ValueError("too low")
        return sample_mean(data)

    rows = quick_run(study({"own": choosy}), replicates=30).rows("n=25, tau=0.3", "own")
    assert set(rows["status"]) == {"ok", "failed"}


@pytest.mark.parametrize(
    ("analysis", "keys", "message"),
    [
        (lambda data: data.y.mean(), {}, "returned float64, and not a pm.Model"),
        (lambda data: data["y"]["x"], {}, "failed on every data set that was tried: KeyError"),
        (sample_mean, {"decisions": {"up": "P(mu > 0) > 0.9"}}, "asks for a posterior probability"),
        (
            {"function": sample_mean, "engine": "nuts"},
            {},
            "does not apply to a function that returns estimates",
        ),
        ({"function": flat_posterior, "audit": 3}, {}, "does not apply to a function that returns draws"),
        (flat_posterior, {"estimands": {"m": 0}}, "the posterior has no variable `m`"),
        (flat_posterior, {"estimands": {"mu": [0, 0], "mu[0]": 0}}, "is part of the estimand `mu`"),
        (lambda data: tree(mu=np.full((1, 50), np.nan)), {}, "blank or infinite"),
        (sample_mean, {"decisions": {"slow": "output(steps) > 9"}}, "reads `steps`, and it reports none"),
        (flat_posterior, {"decisions": {"slow": "output(steps) > 9"}}, "no analysis can follow this rule"),
        (lambda data: sample_mean(data) | {"converged": "no"}, {}, "must be True or False"),
        (lambda data: sample_mean(data) | {"outputs": {"failed": 1}}, {}, "cannot name an output"),
    ],
)
def test_a_function_that_cannot_be_used_is_refused(quick_run, analysis, keys, message):
    with pytest.raises(calibrant.InputError, match=message):
        quick_run(study({"own": analysis}, **keys), replicates=2)


def test_rules_read_an_estimators_outputs_at_each_look_and_from_stored_fits(tmp_path):
    def reporting(data):
        return sample_mean(data) | {"outputs": {"largest": data.y.max(), "ends": data.y.to_numpy()[[0, -1]]}}

    options = {"replicates": 30, "workers": 1, "report": False, "progress": False}
    for limit in (0, 0.5):
        keys = {"decisions": {"late": f"output(ends[1]) > {limit}"}, "outputs": {"top": "max(y)"}}
        analyses = {
            "own": {"function": reporting, "looks": {"at": 10, "futility": "output(largest) < 1.5"}},
            "exact": EXACT | {"looks": {"at": 10, "futility": "max(y) < 1.5"}},
        }
        results = calibrant.run(study(analyses, **keys), tmp_path, **options)
        own, exact = (results.rows("n=25, tau=0.3", name) for name in analyses)
        assert own["sample_size"].equals(exact["sample_size"]) and set(own["sample_size"]) == {10, N}
        assert (own["late"] == ((own["ends[1]"] > limit) & (own["sample_size"] == N))).all()
        assert "late" not in exact


def test_fit_gives_real_data_to_a_function_whose_estimand_is_named_after_a_column():
    def slope(data, rng):
        return tree(x=rng.normal(np.polyfit(data.x, data.y, 1)[0], 1e-6, (1, 100)))

    for generate in ({"x": "normal(0, 1)", "y": "normal(x, 1)"}, lambda _, rng: {"x": [0.0], "y": [0.0]}):
        given = study({"own": slope}, generate=generate, estimands={"x": 1})
        table = calibrant.fit(given, pd.DataFrame({"x": [0, 1, 2], "y": [1, 3, 5]}))
        assert table.query("quantity == 'x' and measure == 'estimate'")["value"].item() == pytest.approx(
            2, 1e-4
        )


def two_rates(data):
    import pymc as pm

    with pm.Model() as model:
        rates = pm.Gamma("rates", 1, 1, shape=2)
        level = pm.Normal("level", 5e4, 1)
        ratio = pm.Deterministic("ratio", rates[1] / rates[0])
        pm.Deterministic("efficacy", 1 - ratio)
        pm.Deterministic("log_ratio", pm.math.log(ratio))
        pm.Deterministic("odds", pm.math.exp(level - 5e4))
        pm.Normal("y", level * rates.sum(), 1, observed=data.y.to_numpy())
    return model


@pytest.mark.parametrize(
    ("name", "has_one_sign"),
    {
        "ratio": True,
        "odds": True,
        "rates[1]": True,
        "efficacy": False,
        "log_ratio": False,
        "level": False,
    }.items(),
)
def test_a_variable_of_one_sign_is_not_tested_against_zero(name, has_one_sign):
    analyses = {"own": {"function": two_rates, "returns": "model"}}
    (plan,) = make_plans(study(analyses, estimands={name: 1}, decisions={"win": f"z({name}) > 2"}))[1]
    analysis = plan.analyses["own"]
    with pytest.raises(calibrant.InputError, match="only one sign") if has_one_sign else nullcontext():
        UserTarget(analysis.resolved, analysis.traits.code).check(first_replicates(plan, 1))
