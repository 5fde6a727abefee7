"""A generated column whose summary is of all `n` participants would let a look see those not yet enrolled."""

import pytest

from calibrant import InputError, run
from calibrant.simulate.planning import make_plans

LINES = {
    "x": "normal(0, 1)",
    "xc": "x - mean(x)",
    "high": "xc > 0",
    "arm": "allocate(1, 1)",
    "y": "normal(xc, 1)",
}
STUDY = {"seed": 1, "scenarios": {"n": 400}, "generate": LINES}
LOOK = {"looks": {"at": 100, "futility": "count() < 0"}}
READERS = {
    "rule": {"analyses": {"a": {"decisions": {"go": "mean(high) > 0.5"}}}},
    "rows": {"analyses": {"a": {"rows": "high", "decisions": {"go": "mean(y) > 0"}}}},
    "model": {"analyses": {"a": {"model": {"b": "normal(0, 1)", "y": "normal(b*xc, 1)"}}}},
    "outcome": {"analyses": {"a": {"model": {"b": "normal(0, 1)", "xc": "normal(b, 1)"}}}},
    "function": {"analyses": {"a": {"python": lambda data: {}}}},
}


@pytest.mark.parametrize("schedule", [LOOK, {"end": {"at": 100}}])
@pytest.mark.parametrize("reader", READERS)
def test_it_is_refused_wherever_it_is_read(reader, schedule):
    with pytest.raises(InputError, match=r"reads `xc`, whose `mean\(x\)` takes in those not yet enrolled"):
        make_plans(STUDY | READERS[reader] | schedule)


def test_so_it_is_in_a_propensity_model():
    lines = LINES | {"arm": "bernoulli(expit(xc))"}
    study = STUDY | {
        "generate": lines,
        "weighting": {"treatment": "arm", "candidates": {"split": {"fit": "high"}}},
    }
    assert make_plans(study)[1]
    with pytest.raises(InputError, match="`split` reads `xc`"):
        make_plans(study | LOOK)


@pytest.mark.parametrize(
    "sections",
    [
        READERS["model"],
        LOOK | {"analyses": {"a": {"decisions": {"go": "mean(y) > 0"}}}},
        LOOK | READERS["model"] | {"generate": LINES | {"xc": "row - mean(row)"}},
    ],
)
def test_it_is_allowed_in_a_fixed_trial_or_a_draw_or_if_the_design_settles_it(sections):
    assert make_plans(STUDY | sections)[1]


def test_the_same_summary_in_a_rule_is_of_those_enrolled(tmp_path):
    """Against the mean of all 200 controls, the rate would be 0.007."""
    gain = "mean(y - mean(y, among=arm == 0), among=arm == 1)"
    study = STUDY | {"generate": {"arm": "allocate(1, 1)", "y": "normal(0, 1)"}, "end": {"at": 100}}
    study |= {"analyses": {"a": {}}, "decisions": {"go": f"{gain} > 0.392"}, "replicates": 5000}
    summary = run(study, tmp_path, workers=1, report=False, progress=False).summary
    rate = summary.query("quantity == 'go' and subset == 'all'").iloc[0]
    assert abs(rate["value"] - 0.025) < 4 * rate["mcse"]


@pytest.mark.parametrize(
    ("decision", "words"), [("mean(high) > 0.5", "not yet enrolled"), ("mean(y)*sqrt(n) > 2", "final size")]
)
def test_an_analysis_that_follows_a_course_with_looks_is_checked_as_its_leader_is(decision, words):
    leader = {"known": ["n"], "looks": {"at": 100, "enough": {"if": "sum(y) > n/9", "then": "conclude"}}}
    leader |= {"decisions": {"go": "mean(y) > 0"}}
    with pytest.raises(InputError, match=words):
        make_plans(STUDY | {"analyses": {"a": leader, "b": {"follows": "a", "decisions": {"go": decision}}}})
    assert make_plans(
        STUDY | {"analyses": {"a": leader, "b": {"follows": "a", "decisions": leader["decisions"]}}}
    )
