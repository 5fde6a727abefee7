"""`missing:` beside `at_most`, event times and the state: each leaves the others' meaning as it was."""

import numpy as np
import pandas as pd
import pytest

from calibrant import InputError, fit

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


@pytest.mark.parametrize(
    "landmark",
    [
        "time > 12",
        "12 < time",
        "time >= 6*3",
        "time/12 <= 1",
        "not died and gone and time > 12",
        "died or time > 12",
    ],
)
def test_a_landmark_that_no_cut_time_passes_is_refused(means, landmark):
    for outputs, lines in (({"alive": f"mean({landmark})"}, {}), ({"alive": "mean(x)"}, {"x": landmark})):
        with pytest.raises(InputError, match="cannot tell who outlives"):
            means(outputs, lines, {"at_most": 12})


def test_the_other_ways_to_write_that_landmark_give_its_rate(means):
    outputs = {
        "reached": "mean(time >= 12)",
        "spared": "1 - mean(died and row >= 0 and time <= 12)",
        "own": "mean(x)",
    }
    outputs["cut"] = "mean(time == 12)"
    rates = means(outputs, {"x": "time > 12"}, {"at_most": 12, "delay": {"x": 12}})[1]
    assert rates == pytest.approx([np.exp(-0.6)] * 4, abs=0.02)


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


def fitted(study, data, **options):
    return fit(study, pd.DataFrame(data), **options).set_index(["quantity", "measure"])["value"]


@pytest.mark.parametrize(
    "lines",
    [
        {"best": "normal(c, 1, observed=where(pending(final), early, final))"},
        {"best": "normal(c, 1, observed=where(pending(final) or missing(final), early, final))"},
        {"best": "normal(c, 1, observed=where(missing(final), early, final), rows=not pending(early))"},
        {"best": "normal(c, 1, observed=where(missing(final), early, final), weight=1 + 0*pending(final))"},
        {"carried": "where(not pending(final), final, early)", "best": "normal(c, 1, observed=carried)"},
        {
            "late": "normal(c, 1, observed=final)",
            "early": "normal(c, 1, rows=pending(final) or missing(final))",
        },
    ],
)
def test_a_likelihood_that_says_what_stands_in_for_a_pending_value_keeps_its_participant(lines):
    """At time 10, five have a final value of 4, and four more an early one of 1."""
    study = {
        "scenarios": {"n": 20},
        "timing": {"entry": "entry", "delay": {"early": 1.5, "final": 5.5}},
        "estimands": {"c": 0},
        "analyses": {"plan": {"model": {"c": "normal(0, 1000)"} | lines}},
        "looks": {"at": 10, "futility": "P(c > 0) < 0.1"},
    }
    table = fitted(study, {"entry": np.arange(10), "early": 1.0, "final": 4.0}, cutoff=10)
    assert table["c", "estimate"] == pytest.approx(24 / 9, rel=1e-4)


def test_fit_cuts_a_column_that_is_computed_by_way_of_one_that_the_file_lacks():
    lines = {"years": "time/12", "dose": "2 + 0*gone", "exposure": "years*dose"}
    study = {"scenarios": {"n": 2}, "generate": SURVIVAL | lines, "timing": CLOCK | {"at_most": 12}}
    study |= {"analyses": {"plan": {}}, "outputs": {"exposed": "sum(exposure)"}}
    data = {"entry": 0, "time": [6, 36], "died": 1, "exposure": [1, 6]}
    assert fitted(study, data | {"dose": 2})["exposed", "value"] == 3
    with pytest.raises(InputError, match="cannot be cut there without `dose`"):
        fitted(study, data)


def test_a_landmark_is_checked_through_the_lines_of_a_model(means):
    model = {"p": "beta(1, 1)", "years": "time/12", "alive": "bernoulli(p, observed=years > 1)"}
    with pytest.raises(InputError, match="cannot tell who outlives"):
        means({"size": "count()"}, timing={"at_most": 12}, analyses={"plan": {"model": model}})
