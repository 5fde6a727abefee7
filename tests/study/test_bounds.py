"""The Lan-DeMets bounds: their values, which looks spend, and the designs that have no fractions."""

import numpy as np
import pytest
import yaml
from scipy import stats

from calibrant import InputError
from calibrant.study.spending import lan_demets_bounds

STUDY = {
    "scenarios": {"n": 600},
    "generate": {
        "entry": "accrue(20)",
        "arm": "allocate(1, 1)",
        "y": "normal(0, 1)",
        "time": "exponential(0.1)",
        "died": "bernoulli(0.9)",
    },
    "timing": {"entry": "entry", "delay": {"y": 3}, "events": {"time": "died"}},
    "analyses": {"a": {}},
}
THIRDS = [3.71030, 2.51143, 1.99305]
BY_EVENTS = {"at": 360, "counting": "died"}
STATED = "obrien_fleming(0.025, information=[1/3, 2/3, 1])"


def rule(bound="obrien_fleming(0.025)"):
    return f"logrank(time, died, arm) < {bound}"


def design(at=(120, 240), counting="died", bound="obrien_fleming(0.025)", beside=None, **changes):
    look = {"at": list(at), "counting": counting, "success": rule(bound), **(beside or {})}
    return STUDY | {"looks": [look], "end": BY_EVENTS, "decisions": {"success": rule(bound)}} | changes


@pytest.fixture
def bounds(checked):
    """The number that each `success` rule of an analysis is compared with, at the looks and then the end."""

    def written_out(study, name="a"):
        (scenario,) = checked(yaml.safe_dump(study, sort_keys=False))
        analysis = scenario.analyses[name]
        rules = [stop for look in analysis.looks for stop in look.stops if stop.name == "success"]
        return [rule.logic.args[1].value for rule in (*rules, analysis.decisions["success"])]

    return written_out


@pytest.mark.parametrize(
    ("function", "fractions", "of_rpact"),
    [
        ("obrien_fleming", (0.25, 0.6, 0.8, 1), [4.332633646, 2.668868758, 2.288747139, 2.030711465]),
        ("pocock", (0.2, 0.5, 0.9, 1), [2.437976688, 2.332825176, 2.270583861, 2.395239539]),
    ],
)
def test_the_bounds_are_those_of_rpact(function, fractions, of_rpact):
    assert lan_demets_bounds(function, 0.025, fractions) == pytest.approx(of_rpact, abs=1e-6)


@pytest.mark.parametrize("function", ["obrien_fleming", "pocock"])
@pytest.mark.parametrize("fractions", [(0.5, 0.99, 1), (0.001, 0.9999, 1), (0.3, 0.301, 1)])
def test_close_and_early_looks_spend_the_whole_error(function, fractions):
    correlation = np.sqrt(np.minimum.outer(fractions, fractions) / np.maximum.outer(fractions, fractions))
    bounds = lan_demets_bounds(function, 0.05, fractions)
    never = stats.multivariate_normal.cdf(bounds, cov=correlation, abseps=1e-6, rng=np.random.default_rng(1))
    assert 1 - never == pytest.approx(0.05, abs=5e-6)


def test_many_looks_spend_the_whole_error():
    fractions = np.arange(1, 101) / 100
    z = np.random.default_rng(2).normal(size=(40_000, 100)).cumsum(1) / np.sqrt(100 * fractions)
    crossed = (z > lan_demets_bounds("obrien_fleming", 0.1, tuple(fractions))).any(1)
    assert crossed.mean() == pytest.approx(0.1, abs=4 * 0.0015)


FOLLOW_UP = {"enough": {"if": "count(died) > 200", "then": "follow_up"}}


@pytest.mark.parametrize(
    "study",
    [
        design(),
        design(beside=FOLLOW_UP),
        design(end=[BY_EVENTS, {"at": 500}]),
        design((200, 400), "participants", end=[]),
        design((100, 200), "y", end={"at": 300}),
        design((100, 200), "arm == 1", end={"at": 300, "counting": "arm == 1"}),
        design((10, 20), "clock", STATED),
        design((50, 60), bound="obrien_fleming(0.025, information=[1/3, 2/3])"),
    ],
)
def test_the_fractions_are_each_count_over_the_ends_or_as_stated(bounds, study):
    assert bounds(study) == pytest.approx(THIRDS, abs=1e-5)


@pytest.mark.parametrize(
    "information", ["", ", information=[1/3, 2/3, 1]", ", information=[0.1, 1/3, 2/3, 1]"]
)
def test_a_look_that_does_not_use_the_bound_spends_nothing(bounds, information):
    study = design(bound=f"obrien_fleming(0.025{information})")
    study["looks"].insert(0, {"at": 60, "counting": "died", "futility": "logrank(time, died, arm) > 0"})
    assert bounds(study) == pytest.approx(THIRDS, abs=1e-5)


def test_a_look_at_or_after_the_end_has_the_ends_bound(bounds):
    assert bounds(design((120, 240, 360, 400))) == pytest.approx([*THIRDS, 1.99305, 1.99305], abs=1e-5)


def test_the_fixed_design_has_the_normal_quantile(bounds):
    study = design(bound=STATED, analyses={"a": {}, "fixed": {"looks": []}, "naive": {"follows": "a"}})
    assert bounds(study, "fixed") == pytest.approx([1.959964])
    assert bounds(study, "naive") == pytest.approx(THIRDS, abs=1e-5)


def test_to_ignore_a_rule_changes_no_bound(bounds):
    study = design((240,))
    harm = {"if": "logrank(time, died, arm) > obrien_fleming(0.025)", "then": "abandon", "binding": False}
    study["looks"].insert(0, {"at": 120, "counting": "died", "harm": harm})
    assert bounds(study, "a, ignoring harm") == bounds(study) == pytest.approx(THIRDS[1:], abs=1e-5)


def test_two_bounds_at_one_look_each_spend_their_own_error(checked, bounds):
    study = design(beside={"futility": "logrank(time, died, arm) > pocock(0.1)"})
    (scenario,) = checked(yaml.safe_dump(study, sort_keys=False))
    (futility,) = (stop for stop in scenario.analyses["a"].looks[0].stops if stop.name == "futility")
    assert bounds(study) == pytest.approx(THIRDS, abs=1e-5)
    assert futility.logic.args[1].value == pytest.approx(stats.norm.isf(0.1 * np.log(1 + (np.e - 1) / 3)))


@pytest.mark.parametrize(
    ("study", "words"),
    [
        (design((10, 20), "clock", end={"at": 30, "counting": "clock"}), "count the clock"),
        (design(end=[]), "no `end` does"),
        (design(counting="participants"), "counts something else"),
        (design(end=[BY_EVENTS, {"at": 48, "counting": "clock"}]), "counts something else"),
        (design(end={"at": "target", "counting": "died"}, state={"target": 360}), "state can move"),
        (design(counting="participants", end=[], beside=FOLLOW_UP), "follow-up can move"),
        (design(bound=STATED, decisions={"success": rule()}), "differ in their `information=`"),
        (design(bound="pocock(0.025, information=[0.6, 0.3, 1])"), "not ascending"),
        (design(bound="pocock(0.025, information=[120, 240, 360])"), "not ascending"),
        (design(bound="pocock(0.025, information=0.5)"), "each of the 2 looks"),
        (design(bound="pocock(0.025, information=[0.5, 0.500001, 1])"), "too close"),
        (design(bound="pocock(0.025, information=count(died)/360)"), "not fixed"),
        (design(bound="pocock([0.01, 0.02][look])"), "not fixed"),
        (design(bound="pocock(0.975)"), "between 0 and 0.5"),
        (design(bound="pocock()"), "number of arguments"),
        (design((240, 120)), "follows the one"),
        (design(generate=STUDY["generate"] | {"x": "pocock(0.025)"}), "a decision or a look"),
    ],
)
def test_what_a_bound_refuses(bounds, study, words):
    with pytest.raises(InputError, match=words) as refusal:
        bounds(study)
    assert all(problem.line for problem in refusal.value.problems)
