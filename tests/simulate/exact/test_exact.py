from importlib.resources import files

import numpy as np
import pytest
from scipy import stats

import calibrant
from calibrant.results.agreement import exact_disagreements
from calibrant.simulate.exact.facts import manifest_tables
from calibrant.simulate.planning import make_plans

VACCINE = files("calibrant.examples") / "vaccine.yaml"
ROBUST = "mixture([0.9, 0.1], [beta(4, 16), beta(1, 1)])"
STOPS = {"success": "P(effect > 0) > 0.99", "futility": "predictive(success) < 0.1"}


def figures(exact, *keys):
    return [exact[key if isinstance(key, tuple) else (key, "rate")] for key in keys]


@pytest.mark.parametrize(
    ("n", "tau", "expected"),
    [
        (100, 0, [0, 0.6897, 0.7428, 0.9652, 0.0174]),
        (100, 1.5, [-0.2069, 0.6897, 0.7428, 0.9570, 0.4067]),
        (400, 1.5, [-0.0577, 0.3846, 0.3922, 0.9519, 0.9600]),
    ],
)
def test_shrinkage(design, n, tau, expected):
    model = {"effect": "normal(0, 2)", "y": "normal(a + effect*arm, 4)"}
    keys = {"generate": {"y": "normal(10 + tau*arm, 4)"}, "decisions": {"success": "P(effect > 0) > 0.975"}}
    exact = design("normal", n, tau, model=model, **keys).exact()
    measures = [("effect", each) for each in ("bias", "empirical_se", "model_se", "coverage")]
    assert figures(exact, *measures, "success") == pytest.approx(expected, abs=5e-5)
    folded = stats.foldnorm(abs(exact["effect", "bias"]) / (sd := exact["effect", "empirical_se"]), scale=sd)
    assert exact["effect", "median_absolute_error"] == pytest.approx(folded.median(), abs=1e-6)


@pytest.mark.parametrize(
    ("prior", "success", "bias"),
    [
        ("beta(4, 16)", [0.0007, 0.0606, 0.4488], [-0.0310, 0.0595, 0.1952]),
        (ROBUST, [0.0007, 0.0540, 0.0926], [-0.0300, 0.0515, 0.0687]),
    ],
)
def test_borrowing_under_drift(design, prior, success, bias):
    for control, *expected in zip((0.1, 0.3, 0.6), success, bias, strict=True):
        generate = {"arm": "allocate(1, 2)", "y": f"bernoulli({control})"}
        made = design(
            "binary", 60, 0, generate, {"p0": prior}, decisions={"success": "P(effect > 0) > 0.975"}
        )
        assert figures(made.exact(), "success", ("effect", "bias")) == pytest.approx(expected, abs=5e-5)


def test_vaccine_simulated_exact_and_boundaries(tmp_path):
    results = calibrant.run(VACCINE, tmp_path, replicates=5000, workers=1, report=False, progress=False)
    exact = results.summary.query("subset == 'all'").set_index(["quantity", "measure"]).sort_index()["exact"]
    for key, expected in {
        ("success", "rate"): [0.0210, 0.4393, 0.8656],
        ("success@32", "rate"): [0.0064, 0.0544, 0.1498],
        ("futility@32", "rate"): [0.3147, 0.0777, 0.0212],
        ("ve", "bias"): [-0.1029, -0.0279, 0.0194],
    }.items():
        assert exact[key].tolist()[:3] == pytest.approx(expected, abs=5e-5)
    assert exact["sample_size", "mean"].tolist()[:3] == pytest.approx([80.29, 120.36, 103.02], abs=5e-3)
    assert exact_disagreements(results).empty
    results.assert_requirements()
    stopped = results.summary.query("subset == 'all' and quantity.str.startswith('stopped@')")
    assert np.allclose(stopped.groupby("scenario")[["value", "exact"]].sum(), 1)
    boundaries = results.table("boundaries").drop_duplicates(["at", "rule", "boundary"])
    computed = boundaries.groupby("rule")["boundary"].agg(lambda x: [each.partition(" is ")[2] for each in x])
    assert computed["success"] == [f"{cases} or fewer" for cases in (6, 15, 25, 35, 53)]
    assert computed["futility"] == [f"{cases} or more" for cases in (15, 26, 35)]


def test_simons_optimal_design(design):
    """Simon (1989), for 0.1 against 0.3: stop at 1/10 or fewer, and succeed above 5/29."""
    keys = {"looks": [{"at": 10, "futility": "count(y) <= 1"}], "decisions": {"success": "sum(y) > 5"}}
    null, alternative = (design("one arm", 29, p, **keys).exact() for p in (0.1, 0.3))
    first, second = (stats.binom(size, 0.3) for size in (10, 19))
    assert alternative["success", "rate"] == pytest.approx(
        sum(first.pmf(k) * second.sf(5 - k) for k in range(2, 11))
    )
    assert figures(null, "futility", ("sample_size", "mean")) == pytest.approx([0.74, 15.0], abs=0.02)


# gsDesign::gsProbability(k=4, theta=tau, n.I=c(40, 100, 140, 200)/64, a=qnorm(c(.2, .5, .5, .98)),
#                         b=qnorm(c(.999, .995, .995, .98)), r=60)
GS_DESIGN = {
    0: [0.001, 0.00471237771, 0.00292869397, 0.01488445921, 0.2, 0.32840401, 0.0815661333, 129.458672],
    1.5: [0.0284304742, 0.2182410138, 0.1481628413, 0.3312269784,
          0.02130691112, 0.02344933468, 0.00380714872, 158.754784],
}  # fmt: skip


@pytest.mark.parametrize("tau", GS_DESIGN)
def test_stopping_probabilities_are_gsdesigns(design, assert_rate, tau):
    looks = [
        {"at": 40, "success": "P(effect > 0) > 0.999", "futility": "P(effect > 0) < 0.2"},
        {"at": [100, 140], "success": "P(effect > 0) > 0.995", "futility": "P(effect > 0) < 0.5"},
    ]
    lines = {"y": "normal(tau*arm, 4)"}, {"y": "normal(a + effect*arm, 4)"}
    made = design("normal", 200, tau, *lines, looks=looks, decisions={"success": "P(effect > 0) > 0.98"})
    names = [*(f"success@{at}" for at in (40, 100, 140, 200)), *(f"futility@{at}" for at in (40, 100, 140))]
    computed = figures(made.exact(), *names, ("sample_size", "mean"))
    assert computed == pytest.approx(GS_DESIGN[tau], rel=1e-6, abs=1e-7)
    rows = made.rows(10_000)
    for name, expected in zip(names, GS_DESIGN[tau], strict=False):
        assert_rate(rows[name], expected)


def test_assurance_has_ohagans_closed_form(design):
    keys = {"parameters": {"u": "normal(tau, 0.4)"}, "estimands": {"effect": "u"}}
    exact = design("normal", generate={"y": "normal(3 + u*arm, 1)"}, **keys).exact()
    assert exact["success", "rate"] == pytest.approx(
        stats.norm.sf(stats.norm.ppf(0.95) * 0.1**0.5, 0.3, 0.26**0.5)
    )
    assert figures(exact, ("effect", "coverage"), ("effect", "empirical_se")) == pytest.approx(
        [0.95, 0.1**0.5]
    )


HISTORY = {"past": "binomial(50, p0, observed=9, weight=0.5)"}
RECOGNISED = {
    "power prior, with looks": ("binary", {"model": HISTORY, "looks": [{"at": [10, 24], **STOPS}]}),
    "a look at n": ("binary", {"looks": [{"at": [20, "n"], **STOPS}]}),
    "binomial outcomes": (
        "one arm",
        {"generate": {"y": "binomial(3, tau)"}, "model": {"y": "binomial(3, effect)"}},
    ),
    "counts, with looks": ("counts", {"n": 24, "looks": [{"at": 12, **STOPS}]}),
    "overdispersed counts": (
        "counts",
        {"n": 24, "generate": {"y": "negative_binomial(0.5*exp(tau*arm), 2)"}},
    ),
    "arms that the model pools": (
        "one arm",
        {"generate": {"arm": "row % 2", "y": "bernoulli(tau + 0.4*arm)"}},
    ),
    "an arm left out": (
        "binary",
        {"n": 42, "generate": {"arm": "allocate(1, 1, 1)"}, "spec": {"rows": "arm < 2"}},
    ),
    "a wrong SD, with looks": (
        "normal",
        {"generate": {"y": "normal(tau*arm, 1 + arm)"}, "looks": [{"at": [10, 30, 40], **STOPS}]},
    ),
    "a normal power prior": ("normal", {"model": {"past": "normal(a, 0.2, observed=2.7, weight=0.5)"}}),
    "a downweighted likelihood": ("normal", {"model": {"y": "normal(a + effect*arm, 1, weight=0.3)"}}),
    "assurance, with looks": (
        "normal",
        {
            "parameters": {"u": "normal(tau, 0.4)"},
            "generate": {"y": "normal(u*arm, 1)"},
            "estimands": {"effect": "u"},
            "looks": [{"at": [10, 20], **STOPS}],
        },
    ),
    "equivalence": (
        "normal",
        {"decisions": {"success": "low(effect) > -0.7 and P(exp(effect) < 2.5) > 0.9"}},
    ),
    "a defined truth": ("binary", {"estimands": {"effect": {"definition": "E(y, arm=1) - E(y, arm=0)"}}}),
}


@pytest.mark.parametrize("case", RECOGNISED)
def test_simulation_agrees_with_every_exact_value(design, tmp_path, case):
    kind, keys = RECOGNISED[case]
    results = design(kind, **keys).run(tmp_path, 10_000)
    compared = results.summary.dropna(subset="exact")
    assert "success" in set(compared["quantity"])
    assert "bias" in set(compared["measure"]) or case == "assurance, with looks"
    assert exact_disagreements(results).empty
    smooth = compared.query("measure in ('rate', 'coverage', 'bias', 'mean', 'rmse', 'width') and mcse > 0")
    assert ((smooth["value"] - smooth["exact"]).abs() < 4.5 * smooth["mcse"] + 3e-4).all()


X = {"x": "bernoulli(0.5)"}
UNRECOGNISED = {
    "simple randomisation": {"generate": {"arm": "bernoulli(0.5)"}},
    "strata": {"generate": {"s": "row // 3", "arm": "allocate(1, 1, strata=row // 3)"}},
    "n within a block": {"n": 41},
    "a look within a block": {"looks": [{"at": 21, "success": "P(effect > 0) > 0.99"}]},
    "random rows": {"generate": X, "spec": {"rows": "x == 1"}},
    "rows that cut blocks": {"spec": {"rows": "row < 15"}},
    "rows by outcome": {"spec": {"rows": "y > 0 or arm == 1"}},
    "missing outcomes": {"generate": X, "missing": {"y": "x"}, "spec": {"rows": "not missing(y)"}},
    "a covariate": {"generate": X | {"y": "bernoulli(0.2 + 0.3*x)"}},
    "a trend": {"generate": {"y": "bernoulli(0.2 + row/100)"}},
    "a drawn rate": {"parameters": {"p": "beta(2, 8)"}, "generate": {"y": "bernoulli(p)"}},
    "a derived outcome": {"generate": {"y": "normal(0, 1) > 0"}},
    "a stop on another column": {
        "generate": X,
        "looks": [{"at": 20, "harm": {"if": "count(x) > 12", "then": "abandon"}}],
    },
    "a stop that takes draws": {
        "looks": [
            {
                "at": 20,
                "go": {"if": "P(effect > 0 and effect * effect > 0.1 * effect) > 0.9", "then": "abandon"},
            }
        ]
    },
    "a sampler": {"spec": {"engine": "nuts"}},
}


@pytest.mark.parametrize("kind", ["binary", "normal"])
@pytest.mark.parametrize("case", UNRECOGNISED)
def test_no_exact_value_unless_the_design_is_recognised(design, kind, case):
    keys = dict(UNRECOGNISED[case])
    if kind == "normal" and (line := keys.get("generate", {}).get("y", "")).startswith("bernoulli"):
        keys["generate"] = keys["generate"] | {"y": line.replace("bernoulli", "normal")[:-1] + ", 1)"}
    assert design(kind, **keys).exact() == {}


def test_only_the_rules_that_can_be_followed_are_exact(design):
    decisions = {
        "success": "P(effect > 0) > 0.95",
        "safe": "count(x) < 25",
        "both": "success and safe",
        "lucky": "success and u > 0",
        "joint": "P(p1 > 0.3 and p0 < 0.3) > 0.5",
    }
    keys = {
        "generate": X,
        "parameters": {"u": "normal(0, 1)"},
        "looks": [{"at": 20, **STOPS, "success": {"if": STOPS["success"], "then": "conclude"}}],
    }
    exact = design("binary", decisions=decisions, **keys).exact()
    assert {name for name in decisions if (name, "rate") in exact} == {"success"}
    assert ("success", "rate") not in design("counts", decisions={"success": "max(y) > 2"}).exact()
    assert ("success", "rate") not in design("normal", decisions={"success": "mean(y) > 3"}).exact()


def test_a_mean_that_does_not_exist_has_no_exact_bias(design):
    exact = design("binary", model={"effect": "p1/p0"}, decisions={"success": "P(effect > 1) > 0.95"}).exact()
    assert ("effect", "bias") not in exact
    assert exact["success", "rate"] == pytest.approx(design("binary").exact()["success", "rate"])


def test_looks_that_are_not_markov_are_left_to_simulation(design):
    looks = [{"at": [4, 10], "success": "P(effect > 0) > 0.99"}]
    assert design("normal", model={"a": "normal(3, 0.4)"}, looks=looks).exact() == {}


def test_a_huge_design_is_left_to_simulation(design):
    assert design("binary", n=20_000).exact() == {}


def test_studies_that_share_fits_keep_their_own_rules(design):
    for kind in ("one arm", "normal"):
        rates = [
            design(
                kind, looks=[{"at": 20, name: {"if": f"P(effect > 0.2) > {limit}", "then": "abandon"}}]
            ).exact()[name, "rate"]
            for name, limit in (("stop", 0.9), ("stop", 0.5), ("halt", 0.9))
        ]
        assert rates[0] == rates[2] < rates[1]


def test_each_arm_has_its_own_exact_power():
    plan = make_plans(files("calibrant.examples") / "multi-arm.yaml")[1][2]
    exact = {x.quantity: x.value for x in manifest_tables(plan, "flat").exact if x.measure == "rate"}
    power = stats.norm.cdf(np.array([1, 2, 2.5]) / (32 / 60) ** 0.5 - stats.norm.ppf(0.993))
    assert [exact[f"claim[{arm}]"] for arm in range(3)] == pytest.approx(power, abs=1e-5)
    assert "any_claim" not in exact


def test_boundaries_of_two_arms_and_of_counts(design):
    (record,) = design("binary", n=6).facts("boundaries")
    assert record.sentence().endswith("0: 3 or more; 1 to 3: none")
    lines = {"y": "poisson(tau)"}, {"effect": "gamma(1, 1)", "y": "poisson(effect)"}
    least = np.argmax(stats.gamma.sf(0.2, 1 + np.arange(99), scale=1 / 41) > 0.95)
    assert (
        design("one arm", 40, 0.3, *lines)
        .facts("boundaries")[0]
        .sentence()
        .startswith(f"sum(y) is {least} or more")
    )


def test_a_decision_that_reads_one_left_to_simulation_has_no_exact_rate(design):
    generate = {"arm": "allocate(1, 1, 1)"}
    model = {"p": "beta(1, 1, size=3)", "y": "bernoulli(p[arm])", "effect": "p[1] - p[0]"}
    decisions = {
        "plain": "P(effect > 0) > 0.9",
        "drawn": "P(p[0]*p[1] + p[1]*p[2] > p[0]*p[2] + p[0]) > 0.3",
        "either": "plain or drawn",
    }
    exact = design(
        "binary", 9, generate=generate, analyses={"main": {"model": model}}, decisions=decisions
    ).exact()
    assert {quantity for quantity, measure in exact if measure == "rate"} == {"plain"}
