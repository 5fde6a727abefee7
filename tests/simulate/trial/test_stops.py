"""What a stop does to the decisions, and the readings of a look that are refused as ambiguous."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import calibrant
from calibrant.study.load import load

binomial = stats.binom


def one_arm(looks, decisions, **keys):
    return {
        "seed": 3,
        "scenarios": {"n": 30},
        "generate": {"y": "bernoulli(0.4)"},
        "estimands": {"p": 0.4},
        "analyses": {"a": {"model": {"p": "beta(1, 1)", "y": "bernoulli(p)"}}},
        "looks": looks,
        "decisions": decisions,
    } | keys


def refusal(study):
    with pytest.raises(calibrant.InputError) as caught:
        calibrant.run(study, replicates=2, workers=1, report=False, progress=False)
    return caught.value.for_command_line()


FIRST, SECOND = np.ix_(np.arange(11), np.arange(21))
CHANCES = binomial.pmf(FIRST, 10, 0.4) * binomial.pmf(SECOND, 20, 0.4)


@pytest.mark.parametrize("name", ["early", "futility", "many"])
@pytest.mark.parametrize("then", ["conclude", "abandon"])
def test_then_decides_what_a_stop_does_whatever_its_name(quick_run, figure_of, name, then):
    looks = [{"at": 10, name: {"if": "sum(y) >= 6", "then": then}}]
    results = quick_run(one_arm(looks, {"success": "mean(y) > 0.65", "many": "sum(y) > 14"}), replicates=4000)
    stopped = FIRST >= 6
    expected = {
        "success": np.where(stopped, (then == "conclude") & (FIRST >= 7), FIRST + SECOND >= 20),
        "many": np.where(stopped, name == "many", FIRST + SECOND > 14),
    }
    for decision, holds in expected.items():
        figure, rate = figure_of(results, decision, "rate"), (CHANCES * holds).sum()
        assert figure["exact"] == pytest.approx(rate, abs=1e-9)
        assert abs(figure["value"] - rate) < 4.5 * np.sqrt(rate * (1 - rate) / 4000)


def test_one_rule_may_conclude_at_one_look_and_abandon_at_another(quick_run, figure_of):
    looks = [
        {"at": 10, "halt": {"if": "sum(y) >= 6", "then": "conclude"}},
        {"at": 30, "halt": {"if": "sum(y) >= 15", "then": "abandon"}},
    ]
    figure = figure_of(quick_run(one_arm(looks, {"any": "sum(y) > 0"}), replicates=50), "any", "rate")
    holds = (FIRST >= 6) | ((FIRST + SECOND > 0) & (FIRST + SECOND < 15))
    assert figure["exact"] == pytest.approx((CHANCES * holds).sum())


def test_a_bare_futility_abandons_even_if_it_is_a_decision(quick_run, figure_of):
    study = one_arm([{"at": 10, "futility": "sum(y) <= 3"}], {"futility": "sum(y) <= 5", "any": "sum(y) > 0"})
    figure = figure_of(quick_run(study, replicates=50), "any", "rate")
    assert figure["exact"] == pytest.approx(binomial.sf(3, 10, 0.4))


@pytest.mark.parametrize(
    ("stop", "decisions"),
    [
        ("benefit", {"success": "P(p > 0.2) > 0.9"}),
        ("benefit", {}),
        ("harm", {"success": "P(p > 0.2) > 0.9", "harm": "P(p > 0.6) > 0.9"}),
        ("success", {"success": "P(p > 0.2) > 0.9", "large": "mean(y) > 0.5"}),
    ],
)
def test_a_bare_stop_whose_meaning_is_not_plain_is_refused_with_its_line(stop, decisions):
    message = refusal(one_arm([{"at": 10, stop: "sum(y) > 7"}], decisions))
    assert f'{stop}: {{if: "sum(y) > 7", then: conclude}}' in message and "then: abandon" in message


def test_a_bare_stop_concludes_where_the_other_decisions_read_it(quick_run, figure_of):
    decisions = {"success": "sum(y) > 16", "clear": "success and mean(y) > 0.65", "unclear": "not clear"}
    results = quick_run(one_arm([{"at": 10, "success": "sum(y) >= 6"}], decisions), replicates=50)
    holds = np.where(FIRST >= 6, FIRST >= 7, FIRST + SECOND >= 20)
    assert figure_of(results, "clear", "rate")["exact"] == pytest.approx((CHANCES * holds).sum())


def test_a_stop_survives_being_stored_and_its_mistakes_are_placed():
    study = load(
        one_arm([{"at": 10, "halt": {"if": "sum(y) > 7", "then": "Abandon"}, "futility": "0 > 1"}], {})
    )
    assert load(study.as_data()).looks == study.looks
    assert "did you mean `then`" in refusal(
        one_arm([{"at": 10, "halt": {"if": "1 > 0", "the": "abandon"}}], {})
    )
    assert "'conclude', 'abandon' or 'follow_up'" in refusal(
        one_arm([{"at": 10, "halt": {"if": "1 > 0", "then": "x"}}], {})
    )
    assert "`if` is missing" in refusal(one_arm([{"at": 10, "halt": {"then": "abandon"}}], {}))


def aggregated(trials, **spec):
    return {"a": {"model": {"p": "beta(1, 1)", "k": f"binomial({trials}, p, observed=sum(y))"}, **spec}}


@pytest.mark.parametrize(
    "changes",
    [
        {"analyses": aggregated("n")},
        {"analyses": aggregated("2*half"), "parameters": {"half": "n/2"}},
        {"looks": [{"at": 10, "futility": "sum(y)/n < 0.2"}]},
        {"looks": [{"at": 10, "futility": "estimate(p)*sqrt(n) < 1"}]},
        {"subsets": {"high": "sum(y) > n/2"}},
    ],
)
def test_the_final_size_beside_a_looks_summary_is_refused(changes):
    message = refusal(one_arm([{"at": 10, "futility": "P(p > 0.3) < 0.2"}], {}) | changes)
    assert "count()" in message and "known: [n]" in message


def test_both_spellings_of_a_size_at_a_look_run(quick_run, figure_of):
    looks = [{"at": 10, "futility": "P(p > 0.3) < 0.2"}]
    for analyses, size in ((aggregated("count()"), 10), (aggregated("n", known=["n"]), 30)):
        totals = np.arange(11)
        rate = binomial.pmf(totals, 10, 0.4) @ (stats.beta.sf(0.3, 1 + totals, 1 + size - totals) < 0.2)
        figure = figure_of(
            quick_run(one_arm(looks, {}, analyses=analyses), replicates=3000), "futility", "rate"
        )
        assert abs(figure["value"] - rate) < 4.5 * figure["mcse"]


def survival(follow_up, rule="P(h > 1) > 0.9", model=None, **keys):
    return {
        "seed": 1,
        "scenarios": {"n": 40},
        "generate": {"t": "exponential(0.5)", "c": follow_up, "time": "minimum(t, c)", "seen": "t < c"},
        "estimands": {"h": 0.5},
        "analyses": {"a": {"model": model or {"h": "gamma(1, 1)", "time": "exponential(h, event=seen)"}}},
        "looks": [{"at": 20, "futility": rule}],
        "decisions": {"success": "P(h < 1) > 0.9"},
    } | keys


def test_a_look_at_a_censored_outcome_needs_its_timing(quick_run, figure_of):
    assert "timing: {delay: {seen: 0, time: 0}}" in refusal(survival("4 - 3*row/n"))
    binary = {"h": "beta(1, 1)", "seen": "bernoulli(h)"}
    assert "timing: {delay: {seen: 0}}" in refusal(survival("4 - 3*row/n", model=binary))
    timed = survival("2", timing={"delay": {"time": 0, "seen": 0}})
    assert figure_of(quick_run(timed, replicates=20), "h", "bias")["used"] == 20


def test_a_prediction_is_refused_where_follow_up_depends_on_entry():
    study = survival("4 - 3*row/n", "predictive(success) < 0.1", timing={"delay": {"time": 0, "seen": 0}})
    assert "depends on `row`" in refusal(study)


@pytest.mark.parametrize("rows", [{}, {"rows": "not missing(y)"}])
def test_a_blank_outcome_at_a_look_is_not_taken_for_lost(rows):
    study = one_arm([{"at": 12, "futility": "predictive(success) < 0.1"}], {"success": "sum(y) >= 14"})
    study["analyses"]["a"] |= rows
    data = pd.DataFrame({"y": [1, 0, 0, 1, 0, 1, 0, 0, 1, np.nan, np.nan, np.nan]})
    with pytest.raises(calibrant.InputError, match="pending or lost"):
        calibrant.fit(study, data)
    with pytest.warns(UserWarning, match="9 rows"):
        table = calibrant.fit(study, data.dropna(), at=12).query("quantity == 'predictive(success)'")
    values = table.set_index("measure").value
    assert abs(values["probability"] - stats.betabinom.sf(9, 21, 5, 6)) < 4 * values.get("mcse", 1e-9)


def test_of_two_ends_the_earlier_gives_its_label(quick_run, figure_of):
    looks = [{"at": 10, "futility": "sum(y) < 0"}]
    study = one_arm(looks, {"success": "count() == 20"}, end=[{"at": 25}, {"at": 20}])
    assert figure_of(quick_run(study, replicates=5), "stopped@20", "rate")["value"] == 1
