"""Whole propensity studies, against derived figures and the worked numbers of the text."""

from dataclasses import replace
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats
from scipy.special import expit

import calibrant
from calibrant import InputError
from calibrant.diagnostics.performance import figure
from calibrant.reports.appendix import build
from calibrant.reports.document import Table
from calibrant.reports.formats.layout import plain_text
from calibrant.results.thresholds import _auc, _calibrated_rate
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.methods.fitting import fit_whole
from calibrant.simulate.methods.propensity.population_limits import population_tables
from calibrant.simulate.methods.propensity.rows import WeightedRows
from calibrant.simulate.planning import make_plans
from calibrant.simulate.trial.rows import analyse

EXAMPLES = files("calibrant.examples")
EFFECT = {"effect": {"definition": "E(y, a=1) - E(y, a=0)"}}
SIMPLE = {"x": "bernoulli(0.5)", "a": "bernoulli(0.2 + 0.6*x)", "y": "normal(a + x, 1)"}


def manifest_tables(plan, name):
    return population_tables(plan, plan.analyses[name].method.candidate)


def study(generate=SIMPLE, n=200, estimands=EFFECT, more=(), **weighting):
    weighting = {"treatment": "a", "candidates": {"main": {"fit": "x"}}} | weighting
    top = {"seed": 1, "replicates": 200, "scenarios": {"n": n}, "generate": generate, "estimands": estimands}
    return top | {"weighting": weighting} | dict(more)


def run(given, folder, **options):
    return calibrant.run(given, folder, **{"workers": 1, "report": False, "progress": False} | options)


def row(results, analysis, quantity, measure, subset="all", scenario=None):
    found = results.summary.query(
        "analysis == @analysis and quantity == @quantity and measure == @measure and subset == @subset"
    )
    (only,) = (found if scenario is None else found[found["scenario"] == scenario]).itertuples()
    return only


def near(found, expected, slack=0.0):
    return abs(found.value - expected) <= 4 * found.mcse + slack


def known(given, name):
    tables = manifest_tables(make_plans(given)[1][0], name)
    return tables.candidates[0].correct, {x.quantity: x for x in tables.population + tables.coefficients}


def table_of(results, key):
    document = build(results)
    (table,) = (each for each in document.every(Table) if each.key == key)
    header, *rows = ([plain_text(x, document.labels) for x in row] for row in [table.header, *table.rows])
    return pd.DataFrame(rows, columns=header)


@pytest.fixture(scope="module")
def interaction(tmp_path_factory):
    given = calibrant.load(EXAMPLES / "propensity-interaction.yaml").as_data()
    return run(given | {"scenarios": {"n": 1000, "interaction": 1.5}}, tmp_path_factory.mktemp("run"))


@pytest.mark.parametrize(
    ("name", "smds", "rate", "bias"),
    [
        ("oracle", [0, 0, 0], 0.452, 0.006),
        ("saturated", [0, 0, 0], 0, 0),
        ("main_effects", [-0.1134, -0.1265, 0.0823], 0.833, -0.049),
        ("fixed", [-0.1134, -0.1265, 0.0823], 0.968, -0.041),
        ("guessed", [0.3258, 0.3258, 0.5643], 1, 0.818),
    ],
)
def test_the_omitted_interaction_gives_the_derived_figures(interaction, name, smds, rate, bias):
    population = [row(interaction, name, f"smd[{term}]", "population") for term in ("x1", "x2", "x1:x2")]
    assert [(round(each.value, 4), each.mcse) for each in population] == [(smd, 0) for smd in smds]
    assert near(row(interaction, name, "imbalance", "rate"), rate, 5e-4)
    assert near(row(interaction, name, "effect", "bias"), bias, 5e-4)


def test_the_refitted_model_converges_to_other_coefficients_than_the_stated(interaction):
    limits = interaction.table("coefficients").query("analysis == 'main_effects'")
    assert limits["value"].round(4).tolist() == [-2.6549, 2.0949, 1.7351]


def test_standard_errors_match_the_spread_of_the_estimates(interaction):
    for name in ("oracle", "saturated", "main_effects", "fixed"):
        assert near(row(interaction, name, "effect", "model_se_error"), 0, 2)


def test_bias_is_split_by_each_flag(interaction):
    rows = interaction.rows(*interaction.summary["scenario"][:1], "main_effects")
    assert rows["imbalance"].tolist() == (rows["max_smd"] > 0.1).tolist()
    for subset, inside in (("flagged", rows["imbalance"]), ("not flagged", ~rows["imbalance"])):
        found = row(interaction, "main_effects", "effect", "bias", f"{subset}: imbalance")
        assert (found.value, found.used) == pytest.approx(
            (rows["effect.estimate"][inside].mean() - 1, inside.sum())
        )


def test_the_appendix_labels_each_kind_and_each_rate(interaction):
    flags = table_of(interaction, "flags").query("Flag == 'imbalance'")
    assert dict(zip(flags["Candidate"], flags["Reading"], strict=True)) == {
        "oracle": "false alarm",
        "saturated (refitted)": "false alarm",
        "main_effects (refitted)": "detection",
        "fixed (held at its limit)": "detection",
        "guessed (stated)": "detection",
    }
    assert {"love", "flag-1", "threshold-1", "weights"} <= interaction.figures().keys()


def test_a_constant_probability_leaves_an_smd_of_1_2():
    correct, found = known(study(candidates={"half": {"probability": 0.5}}, balance="x"), "half")
    assert not correct
    assert [found[f"{x}[x]"].value for x in ("mean_treated", "mean_control", "smd")] == pytest.approx(
        [0.8, 0.2, 1.2]
    )


@pytest.mark.parametrize(
    ("x", "shares"), [("bernoulli(p)", [0.25, 0.5, 0.25, 0.5]), ("row < 10", [0.5, 0.5, 0.25, 0.25])]
)
def test_each_scenario_has_the_benchmarks_of_its_own_population(x, shares):
    more = {"scenarios": {"n": [20, 40], "half": [0.125, 0.25]}, "parameters": {"p": "2*half"}}
    plans = make_plans(study(SIMPLE | {"x": x}, more=more))[1]
    found = [{x.quantity: x.value for x in manifest_tables(plan, "main").population} for plan in plans]
    assert [each["mean_treated[x]"] for each in found] == pytest.approx(shares)


def test_flag_rates_have_the_errors_0_0126_and_0_0217():
    for hits, count, expected in ((200, 1000, 0.0126), (100, 400, 0.0217)):
        assert round(figure("rate", np.arange(count) < hits).mcse, 4) == expected


def test_a_rare_stratum_has_no_support_in_0_367_of_samples(tmp_path):
    flags = {"extreme": "max(weight) > 20", "no_support": "count(a == 1 and x == 1) == 0"}
    generate = {"x": "bernoulli(0.5)", "a": "bernoulli(where(x == 1, 0.01, 0.5))"}
    results = run(study(generate, [200, 1000], {}, flags=flags), tmp_path, replicates=1500)
    assert near(row(results, "main", "no_support", "rate", scenario="n=200"), 0.367)
    assert near(row(results, "main", "no_support", "rate", scenario="n=1000"), 0.0067, 0.003)
    rows = results.rows("n=200", "main")
    lacking = rows[rows["no_support"]]
    assert rows["separated"].tolist() == rows["no_support"].tolist()
    assert set(lacking["status"]) == {"separated"}
    assert not (lacking["converged"] | lacking["extreme"]).any()
    assert lacking["max_weight"].between(2, 3.5).all()
    sources = table_of(results, "positivity")["Large weights come from"]
    assert sources.tolist() == ["the mechanism"] * 3 + ["the mechanism, and the noise of a correct fit"]


def test_a_continuous_population_is_integrated_to_its_stated_error():
    generate = {"x": "uniform(-2, 2)", "a": "bernoulli(expit(-0.8 + 0.3*x + 0.5*x^2))"}
    candidates = {
        "line": {"fit": "x"},
        "held": {"fit": "x", "refit": False},
        "spline": {"fit": "bs(x, df=4)"},
    }
    given = study(generate, 200, {}, candidates=candidates, balance="x^2", sd="none")

    def mean(function):
        return integrate.quad(function, -2, 2)[0] / 4

    def p(x):
        return expit(-0.8 + 0.3 * x + 0.5 * x**2)

    b = optimize.fsolve(
        lambda b: [mean(lambda x, k=k: x**k * (p(x) - expit(b[0] + b[1] * x))) for k in (0, 1)], [0, 0]
    )
    arms = (lambda x: p(x) / expit(b[0] + b[1] * x), lambda x: (1 - p(x)) / expit(-b[0] - b[1] * x))
    treated, control = (mean(lambda x, w=w: x**2 * w(x)) / mean(w) for w in arms)
    for name in ("line", "held"):
        correct, found = known(given, name)
        assert not correct
        assert abs(found["smd[x^2]"].value - (treated - control)) < 5 * found["smd[x^2]"].error < 1e-3
    assert known(given, "line")[1]["x"].value == pytest.approx(b[1], abs=1e-4)
    assert known(given, "spline")[0]


@pytest.mark.parametrize(
    ("target", "given"), [("att", "a"), ("atc", "1 - a"), ("overlap", "p*(1 - p)"), ("ate", "x > 0")]
)
def test_each_target_is_estimated_without_bias_and_covered(tmp_path, target, given):
    generate = {
        "x": "normal(0, 1)",
        "p": "expit(0.7*x - 0.5)",
        "a": "bernoulli(p)",
        "y": "normal(x + a*(1 + x), 1)",
    }
    estimands = {"effect": {"definition": f"E(y, a=1, given={given}) - E(y, a=0, given={given})"}}
    results = run(study(generate, 1000, estimands, target=target), tmp_path, replicates=300)
    assert near(row(results, "main", "effect", "bias"), 0, 0.005)
    assert near(row(results, "main", "effect", "coverage"), 0.95)
    assert row(results, "oracle", "smd[x]", "population").value == 0


def test_weights_multiply_over_time(tmp_path):
    given = calibrant.load(EXAMPLES / "propensity-over-time.yaml").as_data() | {"scenarios": {"n": 1500}}
    history = given["weighting"]["candidates"]["history"]
    given["weighting"]["candidates"]["stabilised"] = history | {"numerator": {"a1": "1", "a2": "a1"}}
    results = run(given, tmp_path, replicates=300)
    effect = "always_against_never"
    assert near(row(results, "history", effect, "bias"), 0, 0.01)
    assert near(row(results, "history", effect, "model_se_error"), 0, 3)
    assert row(results, "stabilised", effect, "model_se").value == pytest.approx(
        row(results, "history", effect, "model_se").value
    )
    assert near(row(results, "stabilised", "mean_weight", "mean"), 1)
    assert row(results, "baseline_only", effect, "bias").value > 0.4
    assert row(results, "history", "smd[l2]@a2", "population").value == 0
    limit = row(results, "baseline_only", "smd[l2]@a2", "population").value
    assert near(row(results, "baseline_only", "smd[l2]@a2", "mean"), limit, 0.002)


def test_thresholds_come_from_the_stored_rows(tmp_path):
    generate = {"x": "normal(0, 1)", "a": "bernoulli(expit(0.5*x + 0.1*x^2))"}
    candidates = {"wrong": {"fit": "x"}, "right": {"fit": "x + x^2"}}
    flags = {"imbalance": "max_smd > 0.1", "thin": "ess_treated < 80"}
    results = run(study(generate, 200, {}, candidates=candidates, balance="x + x^2", flags=flags), tmp_path)
    wrong, right = (results.rows(*results.summary["scenario"][:1], name) for name in candidates)
    table = dict(list(results.thresholds.groupby(["quantity", "analysis", "measure"])))
    limit = table["max_smd", "right", "threshold"].iloc[0]
    assert limit["low"] < limit["value"] == pytest.approx(right["max_smd"].quantile(0.95))
    detected = table["max_smd", "wrong", "calibrated_rate"].iloc[0]
    assert (detected["reading"], detected["reference"]) == ("detection", "right")
    assert detected["value"] == pytest.approx((wrong["max_smd"] > limit["value"]).mean())
    area = stats.mannwhitneyu(wrong["max_smd"], right["max_smd"]).statistic / 200**2
    assert table["max_smd", "wrong", "auc"]["value"].item() == pytest.approx(area)
    curve = table["ess_treated", "right", "rate"]
    assert 80 in curve["threshold"].tolist()
    assert curve["value"].tolist() == pytest.approx(
        [(right["ess_treated"] < x).mean() for x in curve["threshold"]]
    )
    low = table["ess_treated", "right", "threshold"].iloc[0]
    assert low["high"] > low["value"] == pytest.approx(right["ess_treated"].quantile(0.05))


def test_the_errors_of_calibrated_rates_match_the_spread_of_repeated_studies():
    rng = np.random.default_rng(1)
    found = []
    for _ in range(400):
        null = rng.normal(size=1000)
        values = 1.5 + 0.6 * null + 0.8 * rng.normal(size=1000)
        found.append([_calibrated_rate(values, null)[1][:2], _auc(values, null)[:2]])
    values, errors = np.moveaxis(found, -1, 0)
    assert np.sqrt(np.mean(errors**2, 0)) == pytest.approx(values.std(0), rel=0.15)


def test_a_cohort_is_placed_among_the_samples_of_its_own_fit(tmp_path):
    example = EXAMPLES / "propensity-cohort.yaml"
    results = run(example, tmp_path, replicates=300, report=True)
    real = calibrant.fit(example, EXAMPLES / "propensity-cohort.csv").set_index("quantity")["value"]
    observed = results.observed.set_index("quantity")
    rows = results.rows(*results.summary["scenario"][:1], "planned")
    for name in ("max_smd", "smd[site[west]]", "max_weight"):
        assert observed.loc[name, "observed"] == pytest.approx(real[name])
        assert observed.loc[name, "value"] == pytest.approx(100 * (rows[name] < real[name]).mean())
    assert observed.loc["max_smd", "low"] > 98
    assert near(row(results, "planned", "n_treated", "mean"), real["n_treated"])
    limits = results.table("coefficients").set_index("quantity")["value"]
    assert limits["site[south]"] == pytest.approx(real["coefficient[site[south]]"])
    assert "Its own largest SMD" in (tmp_path / "appendix.html").read_text("utf-8")


def test_a_resampled_cohort_has_the_size_that_is_asked_for(tmp_path):
    given = calibrant.load(EXAMPLES / "propensity-cohort.yaml").as_data()
    given |= {"cohort": str(EXAMPLES / "propensity-cohort.csv"), "scenarios": {"n": 90}}
    results = run(given, tmp_path, replicates=50)
    rows = results.rows(*results.summary["scenario"][:1], "planned")
    assert set(rows["n_treated"] + rows["n_control"]) == {90}
    assert rows["sd_marginal[age]"].std() > 0.3
    assert set(results.observed["note"]) == {"the replicates are not of the cohort's size"}


def test_tiny_samples_are_counted_rows_with_plain_reasons(tmp_path):
    generate = {"x": "bernoulli(0.15)", "a": "bernoulli(0.25)", "y": "normal(a, 1)"}
    flags = {"nobody": "count(a == 1) == 0", "large": "count(weight > 3) > 0"}
    results = run(study(generate, 6, flags=flags), tmp_path, replicates=400, report=True)
    rows = results.rows(*results.summary["scenario"][:1], "main")
    causes = rows["reason"].str.partition(":")[0]
    assert set(causes) == {"", "one arm", "separation", "singular design"}
    assert rows["failed"].tolist() == (causes == "one arm").tolist()
    assert rows.loc[rows["failed"], ["effect.estimate", "max_smd", "large"]].isna().all(axis=None)
    assert np.isfinite(rows.loc[~rows["failed"], ["effect.estimate", "effect.se"]]).all(axis=None)
    assert (nobody := row(results, "main", "nobody", "rate")).used == 400
    assert near(nobody, 0.75**6)
    constant = results.rows(*results.summary["scenario"][:1], "oracle").query(
        "reason.str.startswith('constant')"
    )
    assert len(constant) > 50
    assert constant["smd[x]"].isna().all()


@pytest.mark.parametrize("x", ["bernoulli(0.3)", "normal(0, 1)"])
def test_a_replicate_is_the_same_alone_and_in_a_block(x):
    given = study(SIMPLE | {"x": x, "a": "bernoulli(expit(x - 1.5))"}, 40, flags={"tie": "max_weight > 5"})
    plan = make_plans(given)[1][0]
    block = first_replicates(plan, 40)
    together = analyse(plan, ["main"], block)["main"]
    for at in range(40):
        for name, column in analyse(plan, ["main"], block.take([at]))["main"].items():
            expected = together[name][at]
            assert column[0] == (
                expected if column.dtype == object else pytest.approx(expected, 1e-10, nan_ok=True)
            )


@pytest.mark.parametrize("rule", ["marginal", "pooled", "treated", "control"])
def test_counting_alike_rows_together_changes_no_number(monkeypatch, rule):
    generate = {"x": "binomial(3, 0.4)", "z": "bernoulli(0.3, size=2)", "keep": "bernoulli(0.8)"}
    generate |= {"a": "bernoulli(expit(0.5*x - 3*z[0]))", "y": "normal(a + x, 1)"}
    main = {"fit": "x + z", "numerator": "x", "truncate": [0.05, 0.9]}
    own = {"diagnostics": {"heavy": "mean(weight > 1.1)", "off": "max(score - true_score)"}}
    plan = make_plans(study(generate, 140, candidates={"main": main}, rows="keep", sd=rule, **own))[1][0]
    block = first_replicates(plan, 60)
    assert WeightedRows.of(block).grouped(plan.analyses["main"].method.candidate.nodes).patterns
    counted = analyse(plan, plan.analyses, block)
    assert counted["main"]["separated"].any()
    monkeypatch.setattr(WeightedRows, "grouped", lambda people, nodes: people)
    for name, columns in analyse(plan, plan.analyses, block).items():
        pd.testing.assert_frame_equal(
            pd.DataFrame(counted[name]), pd.DataFrame(columns), rtol=1e-9, atol=1e-10
        )


def test_sharing_work_between_candidates_changes_no_estimate():
    plan = make_plans(study())[1][0]
    batch = replace(first_replicates(plan, 3), shared={})
    for view in (batch, batch.head(100), batch.take([0]), batch.take([1])):
        for analysis in plan.analyses.values():
            together = fit_whole(plan, analysis, view).estimates["effect"]
            alone = fit_whole(plan, analysis, replace(view, shared=None)).estimates["effect"]
            assert together.estimate.tolist() == alone.estimate.tolist()


def test_rules_read_flags_and_other_analyses_skip_them(tmp_path):
    model = {"effect": "normal(0, 10)", "y": "normal(effect*a, 1)"}
    more = {
        "analyses": {"bayes": {"model": model}},
        "decisions": {"trusted": "low(effect) > 0 and not imbalance", "sure": "P(effect > 0) > 0.9"},
        "subsets": {"heavy": "share > 0.2"},
    }
    own = {"diagnostics": {"share": "mean(weight > 4)"}, "flags": {"imbalance": "abs(smd[ x ]) > 0.1"}}
    results = run(study(more=more, **own), tmp_path, replicates=60)
    rows = results.rows(*results.summary["scenario"][:1], "oracle")
    assert rows["trusted"].tolist() == ((rows["effect.low"] > 0) & ~rows["imbalance"]).tolist()
    assert rows["subset.heavy"].tolist() == (rows["share"] > 0.2).tolist()
    skipped = results.table("skipped")
    assert {("bayes", "trusted"), ("main", "sure")} <= set(
        zip(skipped["analysis"], skipped["rule"], strict=True)
    )


def test_complete_cases_have_their_own_population(tmp_path):
    generate = SIMPLE | {"gone": "bernoulli(0.5*a*x)"}
    more = {"missing": {"y": "gone", "x": "gone"}}
    with pytest.raises(InputError, match=r"rows.*not missing\(x\)"):
        make_plans(study(generate, more=more))
    results = run(study(generate, more=more, rows="not missing(y)"), tmp_path, replicates=50)
    assert row(results, "oracle", "mean_treated[x]", "population").value == pytest.approx(1 / 3)
    assert row(results, "main", "failed", "rate").value == 0


def test_a_candidates_rows_replace_those_of_the_weighting():
    candidates = {"main": {"fit": "x"}, "own": {"fit": "x", "rows": "row >= 50"}}
    plan = make_plans(study(candidates=candidates, rows="row < 120"))[1][0]
    rows = analyse(plan, plan.analyses, first_replicates(plan, 2))
    sizes = {name: set(its["n_treated"] + its["n_control"]) for name, its in rows.items()}
    assert sizes == {"oracle": {120}, "main": {120}, "own": {150}}


def test_categories_and_drawn_parameters(tmp_path):
    generate = {"x": "categorical([0.3, 0.3, 0.4])", "a": "bernoulli(expit(u[x]))"}
    more = {"parameters": {"u": "normal(0, 0.5, size=3)"}}
    given = study(generate, 200, {}, more, candidates={"levels": {"fit": "C(x)"}, "line": {"fit": "x"}})
    assert known(given, "levels") == (True, {})
    assert known(given, "line") == (False, {})
    assert row(run(given, tmp_path, replicates=20, report=True), "levels", "max_smd", "q95").value == 0
    with pytest.raises(InputError, match="no one limit"):
        make_plans(study(generate, 200, {}, more, candidates={"held": {"fit": "x", "refit": False}}))


def test_a_probability_of_0_must_be_declared(tmp_path):
    generate = SIMPLE | {"a": "bernoulli(0.5*x)"}
    with pytest.raises(InputError, match=r"0 or 1 for 50% of the population"):
        run(study(generate), tmp_path / "refused")
    results = run(study(generate, structural_zeros=True), tmp_path / "meant", replicates=20)
    assert row(results, "main", "separated", "rate").value == 1
    assert row(results, "oracle", "smd[x]", "population").value == pytest.approx(1)


def defined(definition, **weighting):
    return study(estimands={"effect": {"definition": definition}}, **weighting)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (study(target="att"), "do not estimate"),
        (study(target="overlap"), "do not estimate"),
        (defined("E(y, a=1, given=a)"), "do not estimate"),
        (defined("E(y, a=1, given=a)", target="atc"), "do not estimate"),
        (defined("E(y, a=1, given=y > 0)"), "do not estimate"),
        (defined("E(y, a=1, given=(x/2)*(1 - x/2))", target="overlap"), "do not estimate"),
        (defined("E(y, a=1, x=0)"), "cannot estimate"),
        (defined("E(y, a=2)"), "cannot estimate"),
        (study(SIMPLE | {"a": "allocate(1, 1)"}), "no oracle"),
        (study({"a": "row < 50", "x": "normal(a, 1)", "y": "normal(a + x, 1)"}), "also changes `x`"),
        (study(SIMPLE | {"a": "x > 0"}), "no oracle"),
        (study(SIMPLE | {"a": "bernoulli(uniform(0, 1))"}), "cannot be recomputed"),
        (study(SIMPLE | {"a": "bernoulli(fitted(main))"}), "with a `cohort`"),
        (study(treatment="b"), "not a data column"),
        (study(candidates={"oracle": {"fit": "x"}}), "cannot name a candidate"),
        (study(candidates={"main": {}}), "one of `fit:` and `probability:`"),
        (study(candidates={"main": {"fit": "x + a"}}), "reads `a`"),
        (study(candidates={"main": {"fit": {"b": "x"}}}), "do not match the treatments"),
        (study(candidates={"main": {"fit": "x", "truncate": [1, 99]}}), "lower and a higher quantile"),
        (study(candidates={"main": {"probability": "1 + x"}}), "outside 0 to 1"),
        (study(flags={"off": "smd[z] > 0.1"}), "unknown name"),
        (study(flags={"off": "weight > 10"}), "varies by participant"),
        (study(flags={"off": "max_smd + 1"}), "not a condition"),
        (study(diagnostics={"max_weight": "max(weight)"}), "already names"),
        (study(rows="x > 1"), "selects nobody"),
    ],
)
def test_a_study_that_weights_cannot_answer_is_refused(tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        run(given, tmp_path, replicates=2)


def test_a_single_arm_is_weighted_against_external_controls_with_no_model(tmp_path):
    lines = {"trial": "row < 60", "x": "bernoulli(0.3 + 0.4*trial)", "a": "trial"}
    lines["y"] = "normal(a*x + 2*x, 1)"
    att = {"effect": {"definition": "E(y, a=1, given=a) - E(y, a=0, given=a)"}}
    results = run(study(lines, estimands=att, target="att"), tmp_path)
    assert set(results.summary["analysis"]) == {"main"}
    assert near(row(results, "main", "effect", "mean"), 0.7)
    assert near(row(results, "main", "effect", "bias"), 0)


@pytest.mark.parametrize("name", ["correct", "nonlinear", "rare-stratum"])
def test_the_other_examples_have_the_correct_models_that_they_claim(name):
    plan = make_plans(EXAMPLES / f"propensity-{name}.yaml")[1][-1]
    wrong = {x for x in plan.analyses if not manifest_tables(plan, x).candidates[0].correct}
    assert wrong == ({"linear"} if name == "nonlinear" else set())


def test_a_changed_flag_is_judged_afresh_in_the_same_folder(tmp_path, figure_of):
    calibrant.init("propensity-correct", tmp_path)
    study = calibrant.load(tmp_path / "propensity-correct.yaml").as_data()
    for limit, rate in ((0, 1), (100, 0)):
        study["weighting"]["flags"] = {"imbalance": f"max_smd > {limit}"}
        results = calibrant.run(
            study, tmp_path / "out", replicates=20, workers=1, report=False, progress=False
        )
        scenario = results.manifest.scenarios[0].label
        assert figure_of(results, "imbalance", "rate", analysis="oracle", scenario=scenario).value == rate


@pytest.mark.parametrize(("dropout", "reading"), [("x*a", {"unclassified"}), ("x", {"false alarm"})])
def test_no_flag_is_called_a_false_alarm_among_rows_that_treatment_selects(tmp_path, dropout, reading):
    generate = {"x": "normal(0, 1)", "a": "bernoulli(expit(x))", "y": "normal(x + a, 1)"}
    generate["lost"] = f"bernoulli(expit(2*{dropout} - 1))"
    weighting = {"treatment": "a", "rows": "not missing(y)", "candidates": {"refitted": {"fit": "x"}}}
    weighting["flags"] = {"imbalance": "max_smd > 0.1"}
    given = {"seed": 4, "scenarios": {"n": 300}, "generate": generate, "missing": {"y": "lost"}}
    results = calibrant.run(
        given | {"weighting": weighting}, tmp_path, replicates=20, workers=1, progress=False
    )
    assert set(results.thresholds["reading"]) == reading
