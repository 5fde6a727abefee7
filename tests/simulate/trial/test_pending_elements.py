"""A column that is computed from some visits waits for those alone, however they are picked."""

import numpy as np
import pandas as pd
import pytest

from calibrant import InputError, fit
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.planning import make_plans
from calibrant.simulate.trial.rows import analyse

N, CUTOFF = 40, 20.5
DELAYS = [1, 4, 9]
KNOWN = [19, 16, 11]  # of those who enter at 1, 2, 3 and so on, by the cut-off
STUDY = {
    "seed": 1,
    "scenarios": {"n": N, "visit": 1},
    "parameters": {"early": "[0, 1]"},
    "generate": {"entry": "row + 1", "arm": "row % 2", "y": "normal([0, 0, 0], 1)"},
    "timing": {"entry": "entry", "delay": {"y": DELAYS}},
    "analyses": {"a": {}},
    "end": {"at": CUTOFF, "counting": "clock"},
}
SPELLINGS = {
    "y[visit]": KNOWN[1],
    "y[visit - 1]": KNOWN[0],
    "y[[0, 1]] - y[0]": KNOWN[:2],
    "y[early]": KNOWN[:2],
    "y[early + 1]": KNOWN[1:],
    "y[early][0]": KNOWN[0],
    "total(y[early])/2": KNOWN[1],
    "cumulative(y)": KNOWN,
    "cumulative(y[[1, 0, 2]])": [KNOWN[1], KNOWN[1], KNOWN[2]],
    "y[2*arm]": 10 + 5,  # the odd entries up to 19, and the even ones up to 11
    "y[argmax(y[early])]": KNOWN[1],
}


def with_column(line, **keys):
    outputs = {"known": "count(not pending(z))", "written_out": f"count(not pending({line}))"}
    return STUDY | {"generate": STUDY["generate"] | {"z": line}, "outputs": outputs} | keys


def simulated(study, count=3):
    (plan,) = make_plans(study)[1]
    trials = first_replicates(plan, count)
    return analyse(plan, plan.analyses, trials), trials


def elements(name, expected):
    return [f"{name}[{at}]" for at in range(len(expected))] if isinstance(expected, list) else [name]


@pytest.mark.filterwarnings("ignore:.*after the cut-off")
@pytest.mark.parametrize(("line", "expected"), SPELLINGS.items())
def test_simulation_and_fit_wait_for_the_visits_that_are_picked(line, expected):
    rows, trials = simulated(with_column(line))
    visits = {f"y[{at}]": trials.values["y"][0, :, at] for at in range(3)}
    visits |= dict(zip(elements("z", expected), trials.values["z"][0].T, strict=True))
    data = pd.DataFrame({"entry": np.arange(N) + 1, "arm": np.arange(N) % 2, **visits})
    table = fit(with_column(line), data[:20], cutoff=CUTOFF).set_index("quantity")["value"]
    for name in ("known", "written_out"):
        labels = elements(name, expected)
        assert [rows["a"][label][0] for label in labels] == np.ravel(expected).tolist()
        assert table[labels].tolist() == np.ravel(expected).tolist()


def test_repeated_measures_use_the_same_visits_however_they_are_spelt():
    model = {"mu": "normal(0, 99, size=2)", "first": "[0, 1]", "effect": "mu[1]"}
    spellings = ["[y[0], y[0] + y[1]]", "cumulative(y[early])", "cumulative(y)[first]", "z"]
    analyses = {
        f"a{number}": {"model": model | {"sums": f"multi_normal(mu, [1, 1.4], ar1(0.7), observed={line})"}}
        for number, line in enumerate(spellings)
    }
    shared = {"estimator": "maximum_likelihood", "known": "early"}
    analyses = {name: analysis | shared for name, analysis in analyses.items()}
    rows, _ = simulated(with_column("cumulative(y[early])", analyses=analyses, estimands={"effect": 0}))
    for name in analyses:
        assert rows[name]["effect.estimate"] == pytest.approx(rows["a0"]["effect.estimate"], abs=1e-6)


def test_a_visit_that_the_state_picks_is_the_one_at_entry():
    adaptive = {"state": {"chosen": 2}, "looks": {"at": 10, "update": {"chosen": 0}}}
    with pytest.raises(InputError, match="`chosen` decides what this column waits for"):
        simulated(with_column("y[chosen]", **adaptive))
    study = with_column("y[own]", **adaptive)
    rows, _ = simulated(study | {"generate": STUDY["generate"] | {"own": "chosen", "z": "y[own]"}})
    assert (rows["a"]["known"] == KNOWN[0]).all()  # the first 10 are done by 19, and the rest take 1


def test_a_blank_in_a_visit_that_is_not_read_stops_no_fit():
    model = {"mu": "normal(0, 1)", "last": "normal(mu, 1, observed=y[2])"}
    analysis = {"model": model, "estimator": "maximum_likelihood"}
    study = {"generate": {"y": "normal([0, 0, 0], 1)"}, "estimands": {"mu": 0}, "analyses": {"a": analysis}}
    data = pd.DataFrame({"y[0]": [np.nan, 1, 2], "y[1]": [0, np.nan, 2], "y[2]": [1.0, 2, 6]})
    assert fit(study, data).set_index(["quantity", "measure"])["value"]["mu", "estimate"] == pytest.approx(3)
    with pytest.raises(InputError, match="blank: `y` in 1"):
        fit(study, data.assign(**{"y[2]": [1, 2, np.nan]}))


def test_a_stop_to_follow_up_does_not_fall_short_of_an_end_that_counts_entries():
    looks = {"at": 2, "counting": "arm", "enough": {"if": "count() > 0", "then": "follow_up"}}
    rows, _ = simulated(STUDY | {"looks": looks, "end": {"at": 10, "counting": "arm"}})
    assert (rows["a"]["sample_size"] == 4).all() and not rows["a"]["end_not_reached"].any()


def test_a_future_ends_when_the_visits_that_each_participant_picks_are_in():
    """The 15th value of `z` is due at 20, when 20 have entered. Waiting for the last visit would give 24."""
    study = with_column("y[2*arm]", end={"at": 15, "counting": "z"}, estimands={"mu": 0})
    study["generate"]["w"] = "normal(0, 1)"
    study["timing"] = STUDY["timing"] | {"at_entry": "w"}
    study["analyses"] = {"a": {"model": {"mu": "normal(0, 1)", "w": "normal(mu, 1)"}}}
    study["decisions"] = {"early_end": "count() < 22"}
    study["looks"] = {"at": 18, "futility": "predictive(early_end) < 0.5"}
    rows, _ = simulated(study)
    assert (rows["a"]["sample_size"] == 20).all()
