"""`missing:` beside `at_most`, event times and the state: each leaves the others' meaning as it was."""

import numpy as np
import pytest

from calibrant import InputError

SURVIVAL = {"entry": "accrue(20)", "time": "exponential(0.05)", "died": "time > 0", "gone": "bernoulli(0.3)"}
CLOCK = {"entry": "entry", "events": {"time": "died"}, "at_entry": ["gone"]}


@pytest.fixture
def means(quick_run, figure_of):
    def of(outputs, lines=None, timing=None, **sections):
        study = {"seed": 1, "scenarios": {"n": 100}, "analyses": {"plan": {}}, "outputs": outputs}
        study |= {"generate": SURVIVAL | (lines or {}), "timing": CLOCK | (timing or {})}
        results = quick_run({key: x for key, x in (study | sections).items() if x}, replicates=100)
        return results, [figure_of(results, name, "mean")["value"] for name in outputs]

    return of


def test_a_blank_event_time_is_blank_in_those_at_risk_too_and_its_event_is_not_counted(means):
    outputs = {"unlike": "count(missing(time) != gone)", "events": "count(not gone and died)"}
    missing = {"time": "gone", "died": "gone"}
    assert means(outputs, missing=missing, end={"at": 30, "counting": "died"})[1] == [0, 30]


def test_a_cut_in_follow_up_changes_only_what_is_computed_from_the_time(means):
    lines = {"y": "normal(0, 1)", "full": "y", "score": "where(died, y, 0)", "own": "time"}
    outputs = {
        "kept": "count(missing(full))",
        "inherited": "count(missing(score) != (gone and died))",
        "own_blanks": "count(missing(own) != gone)",
        "longest": "max(own, among=not gone)",
    }
    missing = {"y": "gone", "full": False, "own": "gone"}
    assert means(outputs, lines, {"at_most": 12, "delay": {"y": 1}}, missing=missing)[1] == [0, 0, 0, 12]


@pytest.mark.parametrize("landmark", ["time > 12", "12 < time", "time >= 6*3", "not time <= 12"])
def test_a_landmark_that_no_cut_time_passes_is_refused(means, landmark):
    for outputs, lines in (({"alive": f"mean({landmark})"}, {}), ({"alive": "mean(x)"}, {"x": landmark})):
        with pytest.raises(InputError, match="is the same for everyone"):
            means(outputs, lines, {"at_most": 12})


def test_the_other_ways_to_write_that_landmark_give_its_rate(means):
    outputs = {"reached": "mean(time >= 12)", "spared": "1 - mean(died and time <= 12)", "own": "mean(x)"}
    rates = means(outputs, {"x": "time > 12"}, {"at_most": 12, "delay": {"x": 12}})[1]
    assert rates == pytest.approx([np.exp(-0.6)] * 3, abs=0.02)


def test_an_end_counts_those_whom_the_latest_state_leaves_evaluable(quick_run, figure_of):
    study = {
        "seed": 1,
        "scenarios": {"n": 200},
        "state": {"dropout": 0.4},
        "generate": {"y": "normal(0, 1)", "u": "uniform(0, 1)"},
        "missing": {"y": "u < dropout"},
        "looks": [{"at": 20, "update": {"dropout": 0.1}}],
        "end": {"at": 50, "counting": "not missing(y)"},
        "analyses": {"plan": {}},
        "outputs": {"evaluable": "count(not missing(y))"},
    }
    assert figure_of(quick_run(study, replicates=20), "evaluable", "mean")["value"] == 50


def test_a_backstop_by_the_clock_does_not_hide_that_the_events_ran_out(means, figure_of):
    ends = [{"at": 80}, {"at": 36, "counting": "died"}, {"at": 60, "counting": "clock"}]
    results, (short,) = means({"short": "1.0*(count(died) < 36)"}, timing={"at_most": 12}, end=ends)
    assert 0.2 < short == pytest.approx(figure_of(results, "end_not_reached", "rate")["value"])
