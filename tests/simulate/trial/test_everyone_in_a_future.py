"""A future has everyone whom the final analysis or the `end` would count, entering at the trial's pace."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from calibrant import InputError, fit


def predicted(study, data, **options):
    table = fit({"seed": 1} | study, data, **options).set_index(["quantity", "measure"])["value"]
    return table["predictive(success)", "probability"]


def subgroup_trial(**sections):
    study = {
        "scenarios": {"n": 80},
        "timing": {"entry": "entry", "at_entry": ["marker"], "events": {"time": "died"}},
        "analyses": {
            "plan": {"rows": "marker", "model": {"h": "gamma(1, 20)", "time": "exponential(h, event=died)"}}
        },
        "looks": {"at": 10, "counting": "clock", "futility": "predictive(success) < 0.001"},
        "decisions": {"success": "P(h < 0.1) > 0.9"},
    }
    data = pd.DataFrame({"entry": np.arange(40) / 4, "marker": [0, 1] * 20, "died": np.arange(40) < 10})
    return study | sections, data.assign(time=np.where(data["died"], 2, 10 - data["entry"]))


def test_an_end_that_counts_the_events_of_those_outside_the_model_is_refused():
    with pytest.raises(InputError, match="`end` counts `died` in those whom the model leaves out"):
        predicted(*subgroup_trial(end={"at": 30, "counting": "died"}), cutoff=10)
    assert 0 < predicted(*subgroup_trial(end={"at": 30, "counting": "clock"}), cutoff=10) < 1


def with_blank_covariate(mean, analysis):
    """Half of `x` is blank. Its slope is held at 0, so that the last 40 add up to N(20, 40 + 40)."""
    lines = {"c": "normal(0, 1000)", "slope": "normal(0, 0.0001)"}
    study = {
        "scenarios": {"n": 80},
        "generate": {"x": "normal(0, 1)", "y": "normal(0, 1)"},
        "missing": {"x": "bernoulli(0.5)", "y": "bernoulli(0.01)"},
        "analyses": {"plan": analysis(lines | {"y": mean})},
        "looks": {"at": 40, "futility": "predictive(success) < 0.001"},
        "decisions": {"success": "sum(y) > 35"},
    }
    return study, pd.DataFrame({"x": [1, np.nan, -1, np.nan] * 10, "y": 0.5})


def test_a_second_model_that_cannot_draw_for_some_who_are_analysed_is_refused():
    line = "normal(c + slope*x, 1, rows=not missing(x))"
    with pytest.raises(InputError, match="cannot draw `y` for some who are analysed"):
        predicted(
            *with_blank_covariate(line, lambda lines: {"rows": "not missing(y)", "predict_with": lines})
        )
    complete = "not missing(x) and not missing(y)"
    assert (
        predicted(*with_blank_covariate(line, lambda lines: {"rows": complete, "predict_with": lines})) < 0.1
    )


@pytest.mark.parametrize("key", ["model", "predict_with"])
def test_a_model_that_allows_for_a_blank_draws_for_everyone(key):
    line = "normal(c + slope*where(missing(x), 0, x), 1)"
    chance = predicted(*with_blank_covariate(line, lambda lines: {"rows": "not missing(y)", key: lines}))
    assert chance == pytest.approx(stats.norm.sf(15, 20, 80**0.5), abs=0.015)


@pytest.mark.parametrize(
    ("external", "in_file"), [("0", 20), ("row - 20", 20), ("row - 20", 23), ("row - 20", 15)]
)
def test_external_patients_do_not_set_the_pace_of_entry(external, in_file):
    """The trial takes 5 a month, so it has 60 of its own at the end."""
    study = {
        "scenarios": {"n": 90},
        "generate": {
            "trial": "row >= 20",
            "entry": f"where(trial, (row - 19)/5, {external})",
            "y": "normal(0, 1)",
        },
        "timing": {"entry": "entry", "delay": {"y": 0}},
        "analyses": {"plan": {"model": {"c": "normal(0, 9)", "y": "normal(c, 1)"}}},
        "looks": {"at": 8, "counting": "clock", "futility": "predictive(success) < 0.001"},
        "end": {"at": 12, "counting": "clock"},
        "decisions": {"success": "count(trial) == 60"},
    }
    own = np.arange(-in_file, 40)
    entry = np.where(own >= 0, (own + 1) / 5, 0 if external == "0" else own)
    assert predicted(study, pd.DataFrame({"trial": own >= 0, "entry": entry, "y": 0.0}), cutoff=8) == 1


BY_ROW = {
    "seed": 1,
    "scenarios": {"n": 100},
    "generate": {"trial": "row >= 50", "y": "normal(0, 1)"},
    "analyses": {"plan": {"model": {"c": "normal(0, 9)", "y": "normal(c*trial, 1)"}}},
    "looks": {"at": 40, "futility": "predictive(success) < 0.001"},
    "decisions": {"success": "P(c > 0) > 0.9"},
}


def test_external_patients_whom_the_file_lacks_are_not_invented():
    with pytest.raises(InputError, match="50 rows before `trial` changes, but the file has 30"):
        fit(BY_ROW, pd.DataFrame({"trial": np.arange(40) >= 30, "y": 0.0}))


def test_fit_says_what_it_takes_row_to_mean():
    study = {"analyses": {"plan": {"decisions": {"success": "mean(y, among=row < 2) > 0"}}}}
    with pytest.warns(UserWarning, match="taken to be in order of entry"):
        fit(study, pd.DataFrame({"y": [1.0, 2, -9]}))
