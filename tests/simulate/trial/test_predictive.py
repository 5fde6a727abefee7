from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

from calibrant import InputError
from calibrant.simulate.data.generate import as_observed, first_replicates
from calibrant.simulate.trial.forecasts import Interim
from calibrant.simulate.trial.future_censoring import loss_times
from calibrant.simulate.trial.future_data import check_predictive
from calibrant.simulate.trial.futures import Ladder, SimulatedPredictor
from calibrant.simulate.trial.predictive import predictive, simulates_futures

LOOK = [{"at": 20, "futility": "predictive(success) < 0.2"}]
ROBUST = {"p0": "mixture([0.7, 0.3], [beta(12, 8), beta(1, 1)])"}


def predict_success(plan, batch):
    """The probability of `success` in each trial, and its error."""
    analysis = plan.analyses["main"]
    resolved = analysis.resolved
    return predictive(Interim(plan, analysis, resolved.stages[0], batch), resolved.decisions["success"])


def predicted(made, at=20, count=12):
    plan = made.plan
    batch = as_observed(plan, first_replicates(plan, count)).head(at)
    return batch, *predict_success(plan, batch)


def test_one_arm_is_the_beta_binomial_sum(design):
    batch, chance, error = predicted(design("one arm", looks=LOOK))
    seen, more = batch.values["y"].sum(1), np.arange(21)
    wins = stats.beta.sf(0.2, 1 + seen + more, 41 - seen - more) > 0.95
    assert chance[:, 0] == pytest.approx(
        (stats.betabinom.pmf(more, 20, 1 + seen, 21 - seen) * wins).sum(1), abs=1e-8
    )
    assert not error.any()


def test_lee_and_liu_example(design):
    """Lee and Liu (2008): 16 responses in 23, of 40 planned, give 0.5656."""
    made = design(
        "one arm", model={"effect": "beta(0.6, 0.4)"}, decisions={"success": "P(effect > 0.6) > 0.9"}
    )
    plan = made.plan
    batch = first_replicates(plan, 1).head(23)
    batch = replace(batch, values={**batch.values, "y": (np.arange(23.0) < 16).reshape(1, 23, 1) * 1.0})
    assert predict_success(plan, batch)[0] == pytest.approx(0.5656, abs=5e-5)


@pytest.mark.parametrize("at", [20, 21])
def test_normal_is_the_closed_form_even_within_a_block(design, at):
    batch, chance, error = predicted(design("normal", looks=LOOK), at)
    y, arm = batch.values["y"][..., 0], batch.values["arm"][..., 0]
    treated, controls = arm.sum(1), (1 - arm).sum(1)
    difference = (y * arm).sum(1) / treated - (y * (1 - arm)).sum(1) / controls
    spread = np.sqrt(1 / treated + 1 / controls - 0.1)
    assert chance[:, 0] == pytest.approx(
        stats.norm.sf(stats.norm.ppf(0.95) * 0.1**0.5, difference, spread), abs=1e-6
    )
    assert not error.any()


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("binary", {"model": ROBUST}),
        ("binary", {"generate": {"arm": "allocate(1, 3, block=8)"}}),
        ("binary", {"decisions": {"good": "estimate(effect) > 0.2", "success": "good and sum(y) > 12"}}),
        ("counts", {"model": {"y": "poisson(m[arm] * 2)"}}),
        ("normal", {"model": {"a": "normal(3.3, 0.3)"}, "decisions": {"success": "P(0 < effect < 1) > 0.7"}}),
    ],
)
def test_exact_and_simulated_futures_agree(design, kind, keys):
    made = design(kind, **keys)
    batch, chance, error = predicted(made, at=19, count=4)
    assert not error.any()
    plan = made.plan
    futures = SimulatedPredictor(
        plan, plan.analyses["main"], plan.analyses["main"].resolved.decisions["success"]
    )
    simulated, mcse = futures.predict(
        Interim(plan, plan.analyses["main"], futures.analysis.resolved.stages[0], batch),
        np.arange(len(batch)),
    )
    assert (abs(simulated - chance) < 4.5 * mcse + 1e-3).all()
    assert ((mcse > 0) & (mcse < 0.012)).all()


UNKNOWN_SD = {"s": "half_normal(2)", "y": "normal(a + effect*arm, s)"}


def success_predictor(plan):
    return SimulatedPredictor(
        plan, plan.analyses["main"], plan.analyses["main"].resolved.decisions["success"]
    )


@pytest.mark.parametrize(
    ("at", "keys"),
    [
        (5, {"model": UNKNOWN_SD | {"a": "normal(2, 0.5)"}}),
        (11, {"model": UNKNOWN_SD, "decisions": {"success": "se(effect) < 0.65"}}),
        (6, {"model": UNKNOWN_SD | {"y": "normal(a + effect*arm, s*(1 + 2*arm))"}}),
        (7, {"model": {"a": "mixture([0.8, 0.2], [normal(2.5, 0.2), normal(3, 3)])"}}),
        (5, {"generate": {"arm": "row // 4"}, "model": UNKNOWN_SD, "spec": {"rows": "row > 0"}}),
    ],
)
def test_futures_of_groups_agree_with_those_of_participants(design, at, keys):
    """The groups have from none to a few still to come, and in the last design one is empty at the look."""
    plan = design("normal", n=12, tau=1, **keys).plan
    batch = as_observed(plan, first_replicates(plan, 4)).head(at)
    by_groups, by_participants = success_predictor(plan), success_predictor(plan)
    assert by_groups.groups
    by_participants.groups = None
    interim = Interim(plan, plan.analyses["main"], plan.analyses["main"].resolved.stages[0], batch)
    (ours, our_error), (theirs, their_error) = (
        predictor.predict(interim, np.arange(len(batch))) for predictor in (by_groups, by_participants)
    )
    assert ((theirs > 0.05) & (theirs < 0.95)).any()
    assert (abs(ours - theirs) < 4 * np.hypot(our_error, their_error)).all()
    assert by_groups.predict(interim, np.array([3]))[0] == ours[3]


@pytest.mark.parametrize(
    "keys",
    [
        {"decisions": {"success": "P(effect > 0) > 0.9 and count() > 30"}},
        {"decisions": {"success": "P(effect > 1/count()) > 0.9"}},
        {"decisions": {"success": "P(effect > max(arm)) > 0.9"}},
        {"generate": {"arm": "bernoulli(0.5)"}},
        {"generate": {"u": "bernoulli(0.1)"}, "missing": {"y": "u"}, "spec": {"rows": "not missing(y)"}},
    ],
    ids=str,
)
def test_participants_are_drawn_wherever_the_groups_moments_do_not_suffice(design, keys):
    assert success_predictor(design("normal", model=UNKNOWN_SD, **keys).plan).groups is None


def test_only_a_prediction_without_an_exact_route_simulates_futures(design):
    for keys, expected in [
        ({}, False),
        ({"looks": LOOK}, False),
        ({"looks": LOOK, "model": UNKNOWN_SD}, True),
    ]:
        plan = design("normal", **keys).plan
        assert simulates_futures(plan, plan.analyses["main"]) == expected


def test_a_look_with_an_empty_arm_does_not_blur_the_later_ones(design):
    made = design(
        "normal", model={"effect": "normal(0, 1e6)"}, decisions={"success": "P(0 < effect < 1) > 0.7"}
    )
    predicted(made, at=1)
    batch, chance, _ = predicted(made, at=20)
    y, arm = batch.values["y"][..., 0], batch.values["arm"][..., 0]
    now = stats.norm((y * (2 * arm - 1)).sum(1) / 10, 0.1**0.5)
    edge = optimize.brentq(lambda mean: np.diff(stats.norm.cdf([0, 1], mean, 0.1**0.5))[0] - 0.7, 0, 0.5)
    assert chance[:, 0] == pytest.approx(now.cdf(1 - edge) - now.cdf(edge), abs=1e-6)


def test_a_prediction_in_doubt_is_borderline_and_is_not_made_again(design, monkeypatch):
    monkeypatch.setattr("calibrant.simulate.trial.futures.PLAIN", Ladder(128, 128))
    rows = design("binary", generate={"arm": "bernoulli(0.5)"}, looks=LOOK, n=24).rows(60)
    assert rows["fit.borderline"].any()
    assert (rows["fit.attempts"] == 1).all()


def test_unknown_sd_against_a_plain_simulation(design):
    model = {"s": "uniform(-20, 20)", "y": "normal(a + effect*arm, exp(s))"}
    batch, chance, error = predicted(design("normal", model=model), count=2)
    rng, draws = np.random.default_rng(0), 40_000
    for y, arm, ours, mcse in zip(batch.values["y"], batch.values["arm"], chance, error, strict=True):
        groups = [y[arm == each] for each in (1, 0)]
        sd = np.sqrt(sum(9 * x.var(ddof=1) for x in groups) / rng.chisquare(18, (draws, 1)))
        means = [rng.normal(x.mean(), sd / 10**0.5) for x in groups]
        full = [
            np.hstack([np.tile(x, (draws, 1)), rng.normal(mean, sd, (draws, 10))])
            for x, mean in zip(groups, means, strict=True)
        ]
        theirs = (stats.ttest_ind(*full, axis=1, alternative="greater").pvalue < 0.05).mean()
        assert abs(ours - theirs) < 4.5 * mcse + 0.005


COVARIATE = {
    "generate": {
        "x": "normal(tau, 1)",
        "z": "x*arm",
        "gone": "bernoulli(0.2)",
        "y": "normal(x + tau*arm, 1)",
    },
    "model": {"b": "normal(0, 9, size=2)", "y": "normal(a + effect*arm + b[0]*(x - mean(x)) + b[1]*z, 1)"},
    "missing": {"y": "gone"},
    "spec": {"rows": "not missing(y)"},
}


def test_a_prediction_reads_no_true_value(design):
    batch, chance, _ = predicted(design("normal", **COVARIATE), count=2)
    plan = design("normal", **COVARIATE).plan
    other = {"tau": np.full((1, 1, 1), 50.0)}
    scope = replace(plan.resolved.scope, constants=plan.constants | other)
    plan, batch = (
        replace(plan, resolved=replace(plan.resolved, scope=scope)),
        replace(batch, values=batch.values | other),
    )
    assert (predict_success(plan, batch)[0] == chance).all()


def test_a_prediction_does_not_depend_on_the_other_trials(design):
    made = design("normal", looks=LOOK, **COVARIATE)
    few, more = (made.rows(count)["term.predictive(success)"] for count in (2, 4))
    np.testing.assert_array_equal(few, more[:2])


@pytest.mark.parametrize("case", ["censored", "odd n"])
def test_under_its_own_prior_a_prediction_is_calibrated(design, case):
    """Its mean is the rate of the decision, whatever is known at the look."""
    if case == "censored":
        keys = {
            "parameters": {"rate": "gamma(4, 4)"},
            "generate": {"t": "exponential(rate)", "died": "t <= 0.7", "y": "minimum(t, 0.7)"},
            "model": {"effect": "gamma(4, 4)", "y": "exponential(effect, event=died)"},
            "decisions": {"success": "P(effect > 0.8) > 0.8 and count(died) < 24"},
            "timing": {"delay": {"y": 0, "died": 0}},
        }
        made = design("one arm", **keys)
    else:
        keys = {"parameters": {"p": "beta(1, 1, size=2)"}, "generate": {"y": "bernoulli(p[arm])"}}
        made = design("binary", n=41, **keys)
    made.study["looks"] = [{"at": 20, "never": {"if": "predictive(success) < 0", "then": "abandon"}}]
    chance = predicted(made, count=80)[1][:, 0]
    del made.study["looks"]
    gap = chance - made.rows(80)["success"]
    assert abs(gap.mean()) < 4 * gap.std() / 80**0.5
    assert gap.std() < 0.4


def test_censoring_times_follow_kaplan_meier():
    u = (np.arange(1200) + 0.5) / 1200
    drawn = loss_times(np.array([1.0, 2, 3, 4]), np.array([False, True, True, False]), u)
    assert [np.mean(drawn == x) for x in (2, 3, np.inf)] == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (
            {"parameters": {"u": "normal(0, 1)"}, "decisions": {"success": "P(effect > u) > 0.9"}},
            "would read `u`",
        ),
        ({"spec": {"rows": "y > 0"}}, "select on the outcome"),
        ({"spec": {"rows": "arm >= mean(arm)"}}, "summarises the participants"),
    ],
)
def test_what_cannot_be_predicted_is_refused(design, keys, words):
    with pytest.raises(InputError, match=words):
        plan = design("normal", looks=LOOK, **keys).plan
        check_predictive(plan, plan.analyses["main"])


def test_an_extreme_scenario_does_not_reverse_a_rule(design):
    looks = [
        {
            "at": [10, 20],
            "early": {"if": "predictive(success) > 0.8", "then": "abandon"},
            "futility": "predictive(success) < 0.05",
        }
    ]
    for rates, wins in (("[0.2, 0.9]", "early"), ("[0.9, 0.2]", "futility"), ("[0, 1]", "early")):
        made = design("binary", generate={"y": f"bernoulli({rates}[arm])"}, looks=looks)
        assert made.exact()[wins, "rate"] > 0.95
        assert made.rows(300)[wins].mean() > 0.9


def test_a_stop_may_predict_the_decision_of_its_own_name(design):
    plan = design("one arm", looks=[{"at": 20, "success": "predictive(success) > 0.99"}]).plan
    assert [rule.name for rule in plan.analyses["main"].resolved.looks[0].stops] == ["success"]


@pytest.mark.parametrize("site", ["row % 2", "allocate(1, 1)", "bernoulli(0.5)"])
@pytest.mark.parametrize("rows", ["site == 1 and not missing(y)", "not (site == 0 or missing(y))"])
@pytest.mark.parametrize("shift", ["", " + 0*site"])
def test_rows_thin_the_future_once(design, site, rows, shift):
    keys = {
        "generate": {"site": site, "drop": "bernoulli(0.2)", "y": "normal(tau, 1)"},
        "model": {"effect": "normal(0, 1000)", "y": f"normal(effect{shift}, 1)"},
        "spec": {"rows": rows},
    }
    looks = [{"at": 100, "halt": {"if": "abs(predictive(success)) >= 0", "then": "abandon"}}]
    made = design("one arm", n=200, missing={"y": "drop"}, looks=looks, **keys)
    stored = made.rows(6)
    mean, sd = stored["effect.estimate"], stored["effect.se"]
    final = sd / 2**0.5  # as many are analysed after the look as before it
    expected = stats.norm.cdf((mean - 0.2 - stats.norm.ppf(0.95) * final) / final)
    assert stored["term.predictive(success)"] == pytest.approx(expected, abs=0.04)
