"""Whether a log-rank rule's rate is called a type I error or power, against hazards that are known."""

import pytest

from calibrant.reports.findings.readings import POWER, TYPE_I_ERROR, reading
from calibrant.reports.view import View

GENERATE = {
    "arm": "allocate(1, 1, 1)",
    "age": "normal(0, 1)",
    "death": "piecewise_exponential(exp(age) * [early, late]^(arm == 2), cuts=[0.5])",
    "lost": "exponential(0.1 + 0.5*arm)",  # censoring that differs by arm is no effect
    "time": "minimum(death, lost)",
    "died": "death <= lost",
}
BETTER = "logrank(time, died, arm == 2, among=arm != 1) < -1.96"


@pytest.fixture
def readings(quick_run):
    def of(scenarios, rule=BETTER, analysis=None, sections=None, **generate):
        study = {"seed": 1, "scenarios": scenarios, "generate": GENERATE | generate}
        study |= {"analyses": {"test": analysis or {}}, "decisions": {"success": rule}} | (sections or {})
        view = View(quick_run(study, replicates=5))
        return [reading(view, row) for row in view.find("success", "rate")]

    return of


def test_the_reading_follows_the_order_of_the_survival_curves(readings):
    hazard_ratios = [(1, 1), (0.7, 0.7), (1, 0.7), (1.3, 1.3), (2, 0.3)]
    scenarios = [{"n": 30, "early": early, "late": late} for early, late in hazard_ratios]
    assert readings(scenarios) == [TYPE_I_ERROR, POWER, POWER, TYPE_I_ERROR, ""]
    worse = BETTER.replace("< -", "> ")
    assert readings(scenarios, worse) == [TYPE_I_ERROR, TYPE_I_ERROR, TYPE_I_ERROR, POWER, ""]


@pytest.mark.parametrize(
    "doubt",
    [
        {"arm": "2*bernoulli(expit(normal(0, 1)))"},  # not a randomised arm
        {"rule": "logrank(time, died, arm == 2) < -1.96"},  # against two arms at once
        {"rule": BETTER.replace("arm != 1", "age > 0")},  # a subgroup
        {"analysis": {"rows": "age > 0"}},
        {"time": "exponential(1)", "died": "bernoulli(0.6 - 0.2*arm)"},  # only the indicator differs
        {"rule": BETTER.replace("-1.96", "1")},  # no test of a claim
        {"death": "exponential(1e-5*early^(arm == 2))"},  # too few events to tell
    ],
)
def test_in_doubt_it_is_neither(readings, doubt):
    assert readings({"n": 30, "early": 0.7, "late": 0.7}, **doubt) == [""]


@pytest.mark.parametrize(("at_most", "expected"), [(0.4, TYPE_I_ERROR), (0.8, POWER)])
def test_an_effect_that_begins_after_follow_up_is_over_is_none(readings, at_most, expected):
    timing = {"timing": {"entry": "row", "events": {"time": "died"}, "at_most": at_most}}
    assert readings({"n": 30, "early": 1, "late": 0.5}, sections=timing) == [expected]
