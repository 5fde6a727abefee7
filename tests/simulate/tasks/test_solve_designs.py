"""`solve` for event counts, dates, sizes and thresholds, in designs with a clock or a state."""

import numpy as np
import pytest
from scipy.stats import norm

import calibrant
from calibrant.simulate.planning import make_plans
from calibrant.simulate.tasks.solve.values import values_between
from calibrant.study.errors import InputError

EVENT_DRIVEN = {
    "seed": 8,
    "replicates": 2000,
    "scenarios": {"n": 160, "hr": 0.55, "deaths": 90},
    "generate": {
        "entry": "accrue(over=12)",
        "arm": "allocate(1, 1)",
        "time": "exponential(0.05*hr^arm)",
        "died": "time > 0",
    },
    "timing": {"entry": "entry", "events": {"time": "died"}},
    "end": {"at": "deaths", "counting": "died"},
    "analyses": {"plan": {"decisions": {"success": "logrank(time, died, arm) < -1.96"}}},
    "require": {"quantity": "success", "measure": "rate", "at_least": 0.8},
}
LAGGED = {
    "seed": 9,
    "replicates": 3000,
    "scenarios": {"n": 40, "mu": 0, "threshold": 0.9},
    "generate": {"entry": "row", "y": "normal(mu, 1)"},
    "timing": {"entry": "entry", "delay": {"y": 5}},
    "analyses": {"plan": {"model": {"m": "normal(0, 1000)", "y": "normal(m, 1)"}}},
    "decisions": {"success": "P(m > 0) > threshold"},
}


def solve(study, name, between):
    (row,) = calibrant.solve(study, name, between, workers=1, progress=False).itertuples()
    return row


def candidates(study, name, low, high):
    return values_between(make_plans(study)[1], name, low, high)[0].tolist()


def test_the_event_count_is_schoenfelds():
    schoenfeld = 4 * (1.96 + norm.ppf(0.8)) ** 2 / np.log(0.55) ** 2  # 87.9
    solution = solve(EVENT_DRIVEN, "deaths", (50, 140))
    assert solution.value == round(solution.value)
    # Its Monte Carlo error is 2 events, and the formula is known to fall 2 or 3 short at this hazard ratio.
    assert solution.value == pytest.approx(schoenfeld + 2, abs=7)
    assert solution.low <= solution.value <= solution.high


def test_a_threshold_holds_without_a_non_binding_rule():
    futility = {"if": "P(m > 0) < 0.8", "then": "abandon", "binding": False}
    require = {"quantity": "success", "measure": "rate", "at_most": 0.1, "analysis": "plan"}
    study = LAGGED | {"looks": [{"at": 15, "futility": futility}], "require": require}
    solution = solve(study, "threshold", (0.5, 0.99))
    assert solution.value == pytest.approx(0.9, abs=4 * np.sqrt(0.09 / 3000))


def test_a_size_meets_a_limit_on_the_duration():
    study = LAGGED | {"require": {"quantity": "duration", "measure": "mean", "at_most": 30}, "replicates": 50}
    assert solve(study, "n", (10, 60)).value == 26  # the last of them enters at 25, and is known at 30


def test_a_size_is_found_where_the_state_sets_the_allocation():
    study = {
        "seed": 10,
        "replicates": 20,
        "scenarios": {"n": 40},
        "state": {"open": 1},
        "generate": {"arm": "allocate(1, open)"},
        "analyses": {"plan": {}},
        "looks": [{"at": 10, "update": {"open": "count() < 0"}}],
        "outputs": {"controls": "count(arm == 0)"},
        "require": {"quantity": "controls", "measure": "mean", "at_least": 20},
    }
    assert solve(study, "n", (5, 50)).value == 25


def with_looks(at, counting="died"):
    looks = [{"at": at, "counting": counting, "futility": "count(died) < 0"}]
    return EVENT_DRIVEN | {"analyses": {"plan": EVENT_DRIVEN["analyses"]["plan"] | {"looks": looks}}}


def test_the_counts_that_are_searched_fit_an_analysiss_own_looks():
    assert candidates(with_looks(["deaths/3", "2*deaths/3"]), "deaths", 50, 60) == [51, 54, 57, 60]
    assert candidates(with_looks([55]), "deaths", 50, 57) == [55, 56, 57]
    in_a_range = with_looks({"from": 30, "to": "deaths", "by": 20})
    assert candidates(in_a_range, "deaths", 27, 32) == [30, 31, 32]


def test_a_date_is_searched_among_decimals_that_keep_the_looks_in_order():
    study = with_looks([6, "deaths/10"], "clock") | {"end": []}
    dates = candidates(study, "deaths", 50, 70)
    assert (dates[0], dates[-1]) == (60.001, 70)


def test_a_name_that_only_moves_a_count_is_refused():
    study = EVENT_DRIVEN | {"end": {"at": "deaths/2", "counting": "died"}}
    with pytest.raises(InputError, match="without being its size"):
        candidates(study, "deaths", 50, 70)
