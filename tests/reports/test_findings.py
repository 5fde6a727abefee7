"""The first page says what was planted in the results, and nothing that was not."""

import random
import re

import numpy as np
import pytest

from calibrant.diagnostics import measures, montecarlo
from calibrant.reports.appendix import build
from calibrant.reports.document import Bullets, Equations, Heading, Paragraph, Table
from calibrant.reports.formats.layout import plain_text
from calibrant.reports.formats.parts import as_frame
from calibrant.reports.render import write_appendix
from calibrant.simulate.exact.boundaries import boundaries
from calibrant.simulate.planning import make_plans


def first_page(results):
    document = build(results)
    blocks = [block for part in document.parts[:2] for block in part.blocks]
    items = [x for block in blocks if isinstance(block, Bullets) for x in block.items]
    return "\n".join(plain_text(item, document.labels) for item in items).replace("\u00a0", " ")


def frame(results, key):
    document = build(results)
    return as_frame(next(table for table in document.every(Table) if table.key == key), document.labels)


def fail(columns, failed, reason="no events: none in the control arm\n  File 'own.py'"):
    columns["status"], columns["reason"] = np.where(failed, "failed", "ok"), np.where(failed, reason, "")
    for name in ("effect.estimate", "effect.low", "effect.high", "success"):
        columns[name] = np.ma.array(columns[name], mask=failed)


def test_noise_over_a_large_grid_is_not_called_bias(planted):
    grid = {"n": [50, 100, 200, 400], "tau": list(np.arange(15) / 5)}
    results = planted({"scenarios": grid, "replicates": 200})
    bias = results.summary.query("measure == 'bias'")
    assert (abs(bias.value) > 2 * bias.mcse).any()
    page = first_page(results)
    assert "No simulated bias exceeds Monte Carlo noise, allowing for the 60 biases examined" in page
    assert "No shortfall exceeds" in page
    assert "Reversal" not in page


def test_the_largest_bias_is_found_and_quoted_from_the_summary(planted):
    combine = {"larger_trial": {"contrast": "(n == 400) - (n == 100)", "by": "tau"}}
    results = planted({"combine": combine}, bias=lambda values: -40 * values["tau"] / values["n"])
    row = results.summary.query("measure == 'bias' and n == 100 and tau == 1.5").iloc[0]
    page = first_page(results)
    assert f"−{-row.value:.3f} mmHg (MCSE {row.mcse:.3f}; 2,000 replicates) at n = 100, τ = 1.5" in page
    assert "exceeds Monte Carlo noise in 2 of 4 scenarios" in page
    assert re.search(r"Contrast “larger trial”.* at τ = 1.5\. .* which is beyond", page)
    assert (
        frame(results, "bias")["Bias MCSE"].tolist()
        == results.summary.query("measure == 'bias'").mcse.tolist()
    )


def test_a_rule_that_collapses_in_an_extreme_scenario_is_a_reversal(planted):
    def collapse(columns, values, *_):
        columns["success"] = columns["success"] & (values["tau"] < 9)

    page = first_page(planted({"scenarios": {"n": 100, "tau": [0, 1, 2, 4, 9]}}, alter=collapse))
    assert re.search(r"Reversal\. The rate of “success” reverses abruptly.* 0 \(.*\) at τ = 9", page)


def test_a_gentle_turn_is_no_reversal(planted):
    def gentle(columns, values, *_):
        columns["success"] = columns["replicate"] < 20000 * {0: 0.81, 1: 0.85, 2: 0.77}[values["tau"]]

    results = planted({"scenarios": {"n": 100, "tau": [0, 1, 2]}, "replicates": 20000}, alter=gentle)
    assert "Reversal" not in first_page(results)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"success": "P(effect > 0) > 0.975"}, ["type I error", "power"]),
        ({"success": "P(effect < 1.5) > 0.975"}, ["power", "type I error"]),
        ({"success": "low(effect) > 2"}, ["type I error", "type I error"]),
        ({"success": "P(effect > 0) > 0.1"}, None),
        ({"success": "P(effect > 0) > 0.975 and estimate(effect) > 1"}, None),
        ({"futility": "P(effect < 1) > 0.9"}, None),
        ({"erfolg": "P(effect > 0) > 0.975"}, ["type I error", "power"]),
        ({"go": "P(effect > 0) > 0.9", "no_go": "P(effect < 1) > 0.9"}, ["type I error", "power", "", ""]),
        ({"success": "P(effect > 0) > n / 1000"}, None),
    ],
)
def test_a_rate_is_a_type_i_error_only_where_that_is_clear(planted, rule, expected):
    results = planted({"decisions": rule, "scenarios": {"n": 100, "tau": [0, 1.5]}, "replicates": 50})
    assert (list(found["Reading"]) if "Reading" in (found := frame(results, "rates")) else None) == expected
    assert ("type I error" in first_page(results)) == bool(expected)


@pytest.mark.parametrize(
    ("stop", "is_labelled"),
    [
        ({"success": "P(effect > 0) > 0.999"}, True),
        ({"futility": "P(effect > 0) < 0.1 and estimate(effect) < 0"}, True),
        ({"harm": "0.9 < P(effect < 0)"}, True),
        ({"futility": "predictive(success) < 0.05"}, True),
        ({"efficacy": "P(effect > 0) > 0.999"}, False),
        ({"enough": "predictive(success) > 0.99"}, False),
        ({"early": "mean(y) > 2"}, False),
    ],
)
def test_a_rate_is_not_the_type_i_error_if_another_rule_can_make_the_claim(planted, stop, is_labelled):
    def judge(columns, *_):
        columns |= dict.fromkeys(stop, columns["success"])

    changes = {"looks": {"at": 50} | stop, "scenarios": {"n": 100, "tau": 0}, "replicates": 50}
    assert ("type I error" in first_page(planted(changes, alter=judge))) == is_labelled


def test_a_claim_is_stated_and_needs_the_analysis_to_estimate_its_estimand(planted):
    def without(columns, values, analysis, rng):
        for name in [name for name in columns if name.startswith("effect.") and analysis == "other"]:
            del columns[name]

    model = {"model": {"effect": "normal(0, 2)", "y": "normal(effect*arm, 4)"}}
    changes = {"analyses": {"main": model, "other": model}, "scenarios": {"n": 100, "tau": 0}}
    results = planted(changes | {"replicates": 50}, alter=without)
    assert frame(results, "rates")["Reading"].tolist() == ["type I error", ""]
    assert "“success” claims that " in repr(build(results))


def test_a_failing_exact_value_is_not_rounded_to_its_limit(planted):
    exact = {"scenario": "n=100, tau=0", "analysis": "main", "quantity": "success", "measure": "rate"}
    require = {"quantity": "success", "measure": "rate", "where": "tau == 0 and n == 100", "at_most": 0.025}
    exact |= {"value": 0.0250031, "method": "enumeration"}
    page = first_page(planted({"require": require}, tables={"exact": [exact]}))
    assert re.search(r"Not met.* It is 0.025003 \(exact", page)


def test_a_scenario_value_keeps_its_digits(planted):
    results = planted({"scenarios": {"n": 100, "tau": [-0.9999995, 1]}, "replicates": 5})
    assert "τ is −0.9999995 or 1" in plain_text(build(results).parts[4].blocks[0].content, {})


def test_a_new_measure_is_one_function(planted, monkeypatch):
    monkeypatch.setitem(measures.TABLE, "estimand", dict(measures.TABLE["estimand"]))

    @measures.measure("mean absolute error", measures.ERROR, table="spread", formula=("a", "b"))
    def mae(sample):
        return montecarlo.mean(abs(sample.error))

    changes = {"scenarios": {"n": [100, 400], "tau": 0}, "combine": {"gain": {"contrast": "(250 - n) / 150"}}}
    results = planted(changes | {"require": {"quantity": "effect", "measure": "mae", "at_most": 0.5}})
    rows, gain = (table.query("measure == 'mae'") for table in (results.summary, results.contrasts))
    expected = np.array([0.8, 0.4]) * np.sqrt(2 / np.pi)
    assert (abs(rows.value - expected) < 4 * rows.mcse).all()
    assert (abs(gain.value - expected[1]) < 4 * gain.mcse).tolist() == [True]
    assert "The mean absolute error of effect must be at most 0.5. That is not met in 1" in first_page(
        results
    )
    assert frame(results, "spread")["Mean absolute error"].tolist() == rows.value.tolist()
    assert "Mean absolute error" in frame(results, "formulas")["Measure"].tolist()


def test_verdicts(planted):
    rate = {"quantity": "success", "measure": "rate", "where": "tau == 0"}
    require = [rate | {"at_most": limit} for limit in (0.05, 0.01, 0.025)]
    lines = first_page(planted({"require": require})).splitlines()
    assert [line.split(".")[0] for line in lines[:3]] == ["Met", "Not met", "Inconclusive"]
    assert "replicates might settle it" in lines[2]


def test_a_type_i_error_beyond_the_required_scenarios_is_on_the_first_page(quick_run):
    model = {"effect": "normal(0, 100)", "y": "normal(effect, 1)"}
    study = {
        "seed": 1,
        "replicates": 200,
        "generate": {"y": "normal(drift, 1)"},
        "estimands": {"effect": 0},
        "analyses": {"flat": {"model": model}},
        "decisions": {"success": "P(effect > 0) > 0.975"},
        "require": {"quantity": "success", "measure": "rate", "where": "drift == 0", "at_most": 0.03},
    }
    drifted = quick_run(study | {"scenarios": {"n": 100, "drift": [0, 0.196]}})
    assert "Where no requirement limits it, that of “success” reaches 0.5 (exact" in first_page(drifted)
    harmless = quick_run(study | {"scenarios": {"n": 100, "drift": [0, -0.2]}})
    assert "no requirement limits it" not in first_page(harmless)


def test_failures_stand_beside_the_bias_and_the_rates(planted):
    def by_the_data(columns, values, *_):
        columns["data.y"] = columns["effect.estimate"]
        fail(columns, (columns["effect.estimate"] < -0.5) & (values["n"] == 100))

    results = planted(alter=by_the_data)
    failed = results.convergence.groupby("scenario").size()
    for key in ("bias", "rates"):
        table = frame(results, key)
        assert table["Failed"].tolist() == [*failed, 0, 0]
        assert (table["Failed"] + table["Replicates used"] == 2000).all()
    page = first_page(results)
    assert f"replicates; {failed.iloc[0]} failed) at n = 100, τ = 0" in page
    assert "The cause is “no events: none in the control arm”" in page
    assert "differ from the others in the mean of y" in page


def test_a_run_in_which_every_fit_failed(planted):
    require = {"quantity": "success", "measure": "rate", "at_most": 0.025}
    results = planted({"require": require}, alter=lambda columns, *_: fail(columns, np.ones(2000, bool)))
    assert "Every one of the 8,000 fits failed" in first_page(results)
    titles = [part.title for part in build(results).parts]
    assert "Failures and convergence" in titles
    assert not {"Bias, spread and coverage", "Operating characteristics"} & set(titles)


def test_a_mean_that_does_not_exist_is_marked_and_not_reported_as_the_bias(planted):
    def unreliable(columns, values, *_):
        columns["effect.unreliable"] = values["n"] == 100

    results = planted(alter=unreliable, bias=lambda values: 5 * (values["n"] == 100))
    page = first_page(results)
    assert "Unreliable means" in page
    assert "No simulated bias exceeds" in page
    assert len(frame(results, "medians")) == 4


@pytest.mark.parametrize(("value", "words"), [(0, "agrees with the exact value"), (0.5, "Simulation error")])
def test_simulated_against_exact(planted, value, words):
    exact = {"scenario": "n=100, tau=0", "analysis": "main", "quantity": "effect", "measure": "bias"}
    assert words in first_page(planted(tables={"exact": [exact | {"value": value, "method": "closed form"}]}))


def test_a_missed_precision_asks_for_more_replicates(planted):
    page = first_page(planted({"replicates": {"mcse": 0.01, "at_most": 1000}}))
    needed = int(re.search(r"target of 0.01 needs about ([\d,]+)", page)[1].replace(",", ""))
    assert needed == pytest.approx((0.8 / 0.01) ** 2, rel=0.15)


def test_the_fast_engines_error_stands_beside_the_bias(planted):
    def escalate(columns, *_):
        columns["fit.engine"] = np.where(columns["replicate"] < 7, "nuts", "importance")

    audit = {"scenario": "n=100, tau=0", "analysis": "main", "quantity": "effect", "replicates": 20}
    audit |= {"difference_se": 0.001, "posterior_sd": 0.8, "worst": 2.1, "agrees": True}
    audits = [
        audit | {"stage": "audit", "difference": 0.002},
        audit | {"stage": "pilot", "difference": 0.003},
    ]
    results = planted(alter=escalate, engine="importance", tables={"audits": audits})
    assert frame(results, "bias")["Engine error"][0] == 0.002
    assert frame(results, "audits")["Fits sent to NUTS"].tolist() == [7, 7]


def test_stopping_is_tabulated_and_drawn_by_look(planted):
    def stop(columns, values, *_):
        early, n = columns["replicate"] < 500, int(values["n"])
        columns |= {"success@50": early, "stopped@50": early, "sample_size": np.where(early, 50, values["n"])}
        columns |= {f"success@{n}": ~early & columns["success"], f"stopped@{n}": ~early}

    results = planted({"looks": {"at": 50, "success": "P(effect > 0) > 0.99"}}, alter=stop)
    table = frame(results, "stopping")
    assert table["Participants"].tolist() == [50, 100] * 2 + [50, 400] * 2
    assert table["Ends here"].tolist() == [0.25, 0.75] * 4
    assert "participants ranges from 87.50 (MCSE" in first_page(results)
    assert len(results.figures()["stopping"].axes) == 4


def test_a_supplied_column_is_not_called_a_prior(planted):
    document = build(planted({"generate": "trial.py:make", "replicates": 10}))
    remarks = [plain_text(note, {}) for block in document.every(Equations) for _, note in block.lines]
    assert remarks == ["analysis prior, for the estimand", "likelihood"]


def test_an_average_shows_its_weights(planted):
    results = planted({"combine": {"planning": {"average": "where(tau == 0, 3, 7)", "by": "n"}}})
    document = build(results)
    table = next(table for table in document.every(Table) if table.key == "bias-combined-1")
    caption = plain_text(table.caption, document.labels).replace("\u00a0", " ")
    assert "0.3 for τ = 0; 0.7 for τ = 1.5" in caption
    assert "not conditional on any one scenario" in caption


@pytest.mark.parametrize("kind", ["imported", "fitted"])
@pytest.mark.parametrize("estimands", [{"effect": "tau"}, {}])
def test_results_without_a_model_have_no_empty_section(planted, kind, estimands):
    bare = {"analyses": {}, "decisions": {}, "generate": {}, "seed": None, "estimands": estimands}
    document = build(planted(bare, kind=kind, engine=kind))
    for part in document.parts:
        assert not isinstance(part.blocks[-1], Heading)
    assert ("bias" in document.labels) == bool(estimands)
    assert "posterior mean" not in repr(document)


@pytest.mark.parametrize("seed", range(12))
def test_ragged_results_always_render(planted, seed):
    """Few replicates, and any mix of failed fits, unconverged fits, and blank or infinite numbers."""
    choose = random.Random(seed).choice

    def ragged(columns, values, analysis, rng):
        count = len(columns["replicate"])
        for name in ("effect.estimate", "effect.se", "effect.high"):
            odd = rng.random(count) < choose([0, 0, 0.3, 1])
            columns[name] = np.where(
                odd, choose([np.inf, 1e30, 0, 0 if "estimate" in name else np.nan]), columns[name]
            )
        fail(columns, failed := rng.random(count) < choose([0, 0.5, 1]))
        stuck = ~failed & (rng.random(count) < choose([0, 0.5, 1]))
        columns["status"] = np.where(stuck, "not_converged", columns["status"])
        columns |= {f"fit.{name}": rng.uniform(1, 2, count) for name in ("rhat", "ess_bulk", "ess_tail")}

    model = {"model": {"effect": "normal(0, 2)", "y": "normal(effect*arm, 4)"}}
    changes = {
        "replicates": choose([1, 2, 3, 60]),
        "scenarios": {"n": choose([[10], [10, 20, 40]]), "tau": choose([0, [0, 1]])},
        "analyses": dict.fromkeys(choose(["a", "ab"]), model),
        "require": {"quantity": "effect", "measure": choose(["bias", "coverage"]), "at_least": 0.5},
        "combine": {"mean": {"average": "1"}, "slope": {"contrast": "n - 20", "by": "tau"}},
    }
    page = write_appendix(planted(changes, alter=ragged, engine="nuts")).read_text("utf-8")
    assert "Conclusions" in page
    assert not re.search(r"\b(nan|inf)\b", re.sub(r"<svg.*?</svg>", "", page, flags=re.DOTALL))


def test_an_exact_value_leads_since_the_ranking_rests_on_it(planted):
    exact = [
        {"scenario": f"n={n}, tau={tau}", "analysis": "main", "quantity": "effect", "method": "closed form"}
        | {"measure": measure, "value": value}
        for n in (100, 400)
        for tau in (0, 1.5)
        for measure, value in (("bias", 0), ("coverage", 0.945 if (n, tau) == (400, 0) else 0.95))
    ]
    page = first_page(planted(tables={"exact": exact}))
    assert "The exact bias is 0 in all 4 scenarios" in page
    assert re.search(r"is 0.945 \(exact; simulated .* at n = 400, τ = 0. It is below .* in 1 of 4", page)


def test_site_effects_are_no_design_prior_and_their_one_draw_is_no_bias(planted):
    parameters = {"u": "normal(0, 1, size=4)", "z": "normal(0, 1, size=2)", "shift": "z[0] + tau"}
    gap = {"scenario": "n=400, tau=0", "analysis": "main", "quantity": "effect", "check": "limit"}
    tables = {"preflight": [gap | {"value": 0.3, "error": 0.01, "truth": 0, "verdict": "differs"}]}
    results = planted({"parameters": parameters, "estimands": {"effect": "shift"}}, tables=tables)
    remarks = [note for _, note in build(results).every(Equations)[0].lines]
    assert remarks == ["random effects, drawn anew in each trial", "design prior", ""]
    assert "may be chance and not a bias" in first_page(results)
    assert "(SE 0.010) at τ = 0, against a truth of 0. A larger" in first_page(planted(tables=tables))


def test_a_fit_passed_to_nuts_is_no_failure(planted):
    def escalate(columns, *_):
        columns["reason"] = np.where(columns["replicate"] < 7, "escalated to NUTS: Pareto k", "")

    results = planted(alter=escalate, engine="importance")
    assert "None of the 8,000 fits failed" in first_page(results)
    assert frame(results, "failures")["Retried"].tolist() == [7] * 4
    assert "causes" not in build(results).labels


def test_weighted_modes_are_counted_apart_from_retries(planted):
    def weigh(columns, *_):
        reason = "several modes: 2 found, and weighted by importance sampling"
        columns["reason"] = np.where(columns["replicate"] < 7, reason, "")
        columns["fit.attempts"] = np.where(columns["replicate"] >= 97, 2.0, 1.0)

    results = planted({"replicates": 100}, alter=weigh, engine="nuts")
    assert frame(results, "failures")[["Retried", "Modes weighted"]].to_numpy().tolist() == [[3, 7]] * 4
    assert "None of the 400 fits failed" in first_page(results)


def test_a_likelihood_shows_its_rows(planted):
    model = {"effect": "normal(0, 2)", "y": "normal(effect, 4, rows=arm == 1)"}
    document = build(planted({"replicates": 5, "analyses": {"main": {"model": model}}}))
    remarks = [plain_text(remark, {}) for _, remark in document.every(Equations)[-1].lines]
    assert remarks == ["analysis prior, for the estimand", "likelihood, among participants with arm=1"]


def test_a_boundary_in_two_arms_has_a_row_for_each_total(planted):
    model = {"p": "beta(1, 1, size=2)", "effect": "p[1] - p[0]", "y": "bernoulli(p[arm])"}
    study = {"seed": 1, "scenarios": {"n": 6}, "generate": {"arm": "allocate(1, 1)", "y": "bernoulli(0.5)"}}
    study |= {"estimands": {"effect": 0}, "analyses": {"main": {"model": model}}}
    _, (plan,) = make_plans(study | {"decisions": {"success": "P(effect > 0) > 0.9"}})
    stored = [x.placed("n=100, tau=0", "main") for x in boundaries(plan, plan.analyses["main"])]
    table = frame(planted({"replicates": 5}, tables={"boundaries": stored}), "boundaries")
    assert table.columns[-2] == "Total of y where arm = 0"
    # P(effect > 0) is 13/14 for 2 of 3 against 0 of 3, and for 3 against 1.
    assert table.iloc[:, -2:].to_numpy().tolist() == [
        ["0", "2 or more"],
        ["1", "3 or more"],
        ["2 to 3", "none"],
    ]


def paragraphs(results):
    document = build(results)
    said = " ".join(plain_text(x.content, document.labels) for x in document.every(Paragraph))
    return said.replace("\u00a0", " ")


def test_a_scenario_in_which_nothing_converged_is_named(planted):
    def trouble(columns, values, *_):
        if values == {"n": 100, "tau": 0}:
            columns["status"], columns["reason"] = "not_converged", "divergences: 3 divergent"

    said = paragraphs(planted({"replicates": 20}, alter=trouble, engine="nuts"))
    assert "No fit converged at n = 100, τ = 0, so" in said
    assert "No fit converged" not in paragraphs(planted({"replicates": 20}))


@pytest.mark.parametrize(("at", "noted"), [(50, True), (100, False)])
def test_boundaries_that_lack_the_final_analysis_say_so(planted, at, noted):
    stored = [{"scenario": "n=100, tau=0", "analysis": "main", "at": at, "rule": "success", "outcome": None}]
    document = build(planted({"replicates": 5}, tables={"boundaries": stored}))
    assert bool(next(x for x in document.every(Table) if x.key == "boundaries").note) == noted


def test_type_i_error_under_drift_is_drawn_on_its_own_scale(planted):
    grid = {"n": 100, "tau": [0, 3], "drift": [-1, 0, 1]}
    figure = planted({"scenarios": grid}).figures()["type-i-error-1"]
    assert [axes.get_ylim()[1] < 0.06 for axes in figure.axes] == [True]


def test_an_undecided_figure_is_not_called_the_worst_when_one_that_is_met_is_worse(quick_run):
    """At a risk of 0.05 many fits are separated, so a tiny type I error is undecided; at 0.5 it is larger."""
    model = {"b": "normal(0, 10)", "effect": "normal(0, 10)", "y": "bernoulli(expit(b + effect*arm))"}
    study = {
        "seed": 1,
        "scenarios": {"n": 40, "p": [0.05, 0.5]},
        "generate": {"arm": "allocate(1, 1)", "y": "bernoulli(p)"},
        "estimands": {"effect": 0},
        "analyses": {"logistic": {"estimator": "maximum_likelihood", "model": model}},
        "decisions": {"success": "low(effect) > 0"},
        "require": {"quantity": "success", "measure": "rate", "at_most": 0.1},
    }
    page = first_page(quick_run(study, replicates=400))
    assert "Where it is undecided, at worst it is" in page and "At worst" not in page
