"""Futures keep to the plan: its chances of each arm, and its limit on follow-up."""

import pandas as pd
import pytest
from scipy import stats

from calibrant import InputError, fit
from calibrant.simulate.planning import make_plans
from calibrant.simulate.trial.future_data import check_predictive

BY_DEFINITION = {"estimands": {"effect": {"definition": "E(y, arm=1) - E(y, arm=0)"}}}


def chance_of_a_large_arm(lines, ones=15, zeros=5, **sections):
    """The chance that arm 1 gets over half of the 60 who follow the first 20 or so."""
    study = {
        "seed": 1,
        "scenarios": {"n": ones + zeros + 60, "half": 0.5},
        "generate": lines | {"y": "bernoulli(0.3)"},
        "analyses": {
            "plan": {"model": {"p": "beta(1, 1, size=3)", "y": "bernoulli(p[arm])", "effect": "p[1] - p[0]"}}
        },
        "looks": {"at": ones + zeros, "futility": "predictive(success) < 0.001"},
        "decisions": {"success": f"count(arm == 1 and x < 9) > {ones + 30}"},
    }
    data = pd.DataFrame({"arm": [1] * ones + [0] * zeros, "x": 0, "y": 0})
    table = fit(study | sections, data).set_index(["quantity", "measure"])["value"]
    return table["predictive(success)", "probability"]


@pytest.mark.parametrize(
    ("arm", "sections", "share"),
    [
        ("bernoulli(0.5)", {}, 1 / 2),
        ("bernoulli(p=1/2)", {}, 1 / 2),
        ("categorical([1/3, 1/3, 1/3])", {}, 1 / 3),
        ("bernoulli(0.6)", BY_DEFINITION, 0.6),
        ("bernoulli(half)", BY_DEFINITION, 1 / 2),
    ],
)
def test_simple_randomisation_goes_on_with_its_planned_chances(arm, sections, share):
    chance = chance_of_a_large_arm({"x": "normal(0, 1)", "arm": arm}, **sections)
    assert chance == pytest.approx(stats.binom.sf(30, 60, share), abs=0.015)


@pytest.mark.parametrize(
    "lines",
    [
        {"x": "normal(0, 1)", "arm": "bernoulli(0.3)"},
        {"x": "normal(0, 1)", "arm": "bernoulli(half)"},
        {"x": "allocate(1, 1)", "arm": "bernoulli(0.5)"},
    ],
)
def test_a_covariate_has_the_prevalence_seen_so_far(lines):
    assert chance_of_a_large_arm(lines, 12, 8) == pytest.approx(stats.binom.sf(30, 60, 0.6), abs=0.015)


def test_a_file_that_was_not_randomised_as_planned_is_refused():
    with pytest.raises(InputError, match="the file's split is 10:50"):
        chance_of_a_large_arm({"x": "normal(0, 1)", "arm": "bernoulli(0.5)"}, 50, 10)


def check_survival(lines, **sections):
    drawn = {"entry": "accrue(10)", "arm": "allocate(1, 1)", "half": "6", "death": "exponential(0.05)"}
    study = {
        "seed": 1,
        "scenarios": {"n": 100},
        "generate": drawn | lines,
        "analyses": {"plan": {"model": {"rate": "gamma(1, 10)", "time": "exponential(rate, event=died)"}}},
        "looks": [{"at": 50, "futility": "predictive(success) < 0.1"}],
        "decisions": {"success": "P(rate < 0.06) > 0.9"},
    }
    timing = {"entry": "entry", "events": {"time": "died"}} | sections.get("timing", {})
    (plan,) = make_plans(study | sections | {"timing": timing})[1]
    check_predictive(plan, plan.analyses["plan"])


@pytest.mark.parametrize(
    "time",
    [
        "minimum(death, limit)",
        "where(died, death, limit)",
        "-floor(-minimum(death, limit))",
        "died*death + (1 - died)*limit",
        "smallest([death, limit])",
    ],
)
@pytest.mark.parametrize(
    ("limit", "stated"),
    [
        ("12", {"timing": {"at_most": 12}}),
        ("minimum(exponential(0.01), 2*half)", {"timing": {"at_most": 10}}),
        ("where(bernoulli(0.1), uniform(0, 12), 12)", {"timing": {"at_most": 12}}),
        ("18 - entry", {"end": {"at": 18, "counting": "clock"}}),
    ],
)
def test_a_limit_on_follow_up_must_be_one_that_futures_know(time, limit, stated):
    """Nobody may have reached it at the look, and futures would then be followed for ever."""
    lines = {"limit": limit, "died": "death <= limit", "time": time}
    with pytest.raises(InputError, match="would not apply the limit"):
        check_survival(lines)
    check_survival(lines, **stated)


def test_a_limit_that_differs_between_arms_is_refused_but_a_cure_is_no_limit():
    lines = {"limit": "12 + 12*arm", "died": "death <= limit", "time": "minimum(death, limit)"}
    with pytest.raises(InputError, match="everyone the same limit"):
        check_survival(lines, timing={"at_most": 24})
    cure = {"u": "uniform(0, 1)", "lost": "exponential(0.01)", "relapse": "where(u < 0.3, 1e9, death)"}
    check_survival(cure | {"died": "relapse <= lost", "time": "minimum(relapse, lost)"})


@pytest.mark.parametrize("entry", ["accrue(10)", "row/10"])
def test_an_end_by_the_clock_states_only_a_limit_that_is_no_sooner(entry):
    lines = {"entry": entry, "limit": "30 - entry", "died": "death <= limit", "time": "minimum(death, limit)"}
    with pytest.raises(InputError, match="would not apply the limit"):
        check_survival(lines, end={"at": 60, "counting": "clock"})
    check_survival(lines, end={"at": 25, "counting": "clock"})


@pytest.mark.parametrize("limit", ["where(arm == 1, 25, 60) - entry", "where(bernoulli(0.2), 60, 12)"])
def test_a_limit_that_only_some_have_is_refused(limit):
    lines = {"limit": limit, "died": "death <= limit", "time": "minimum(death, limit)"}
    with pytest.raises(InputError, match="would not apply the limit"):
        check_survival(lines, end={"at": 60, "counting": "clock"})


def test_an_end_that_the_state_holds_states_its_limit_and_an_infinite_one_is_none():
    lines = {"died": "death <= close - entry", "time": "minimum(death, close - entry)"}
    check_survival(lines, state={"close": 25}, end={"at": "close", "counting": "clock"})
    lost = "where(bernoulli(0.2), uniform(0, 24), 1/0)"
    check_survival({"lost": lost, "died": "death <= lost", "time": "minimum(death, lost)"})
