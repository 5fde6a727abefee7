"""`calibrant replay` of trials with a clock, a state and followers."""

import os

import numpy as np
import pandas as pd
import pytest

import calibrant
from calibrant import InputError
from calibrant.reports.figures import chains

MODEL = {"a": "normal(0, 10)", "effect": "normal(0, 10)", "y": "normal(a + effect*arm, 1)"}
STUDY = {
    "seed": 5,
    "scenarios": {"n": 60, "tau": 0.4},
    "state": {"chance": 0.5},
    "generate": {"entry": "accrue(4)", "arm": "bernoulli(chance)", "y": "normal(tau*arm, 1)"},
    "timing": {"unit": "months", "entry": "entry", "delay": {"y": 2}},
    "estimands": {"effect": "tau"},
    "looks": {
        "at": [6.5, 10],
        "counting": "clock",
        "update": {"chance": "where(mean(y) > 0.1, 0.7, 0.4)"},
        "early": {"if": "mean(y) > 0.2", "then": "conclude"},
    },
    "outputs": {"treated": "count(arm)"},
}


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr(chains, "chain_plots", lambda *_: {})


def test_the_course_of_an_analysis_with_no_model_can_be_followed_by_hand(quick_run):
    results = quick_run(STUDY | {"analyses": {"rule": {}}}, replicates=6)
    lengths = set()
    for replicate in range(6):
        replayed = calibrant.replay(results, 1, replicate)
        course, complete, chance = replayed.course, replayed.complete, 0.5
        lengths.add(len(course))
        for look in course[course["at"] != "end"].to_dict("records"):
            known = complete["y"][complete["entry"] + 2 <= look["at"]]
            assert (look["enrolled"], look["y known"]) == (
                (complete["entry"] <= look["at"]).sum(),
                len(known),
            )
            assert look["mean(y)"] == pytest.approx(known.mean()) and look["early"] == (known.mean() > 0.2)
            assert look["chance before"] == chance
            chance = 0.7 if known.mean() > 0.1 else 0.4
            assert look["chance after"] == chance and look["verdict"] in repr(replayed)
        assert course["treated"].iloc[-1] == replayed.row["treated"] == complete["arm"].sum()
        assert len(pd.read_csv(replayed.folder / "course.csv")) == len(course) and replayed.fit is None

        first = calibrant.replay(results, 1, replicate, at="6.5").data
        assert first["entry"].max() <= 6.5 and first["y"].isna().equals(first["entry"] > 4.5)
        assert first["y_pending"].eq(1).equals(first["y"].isna())
    assert len(lengths) > 1
    with pytest.raises(InputError, match=r"choose from: 6.5, .*end"):
        calibrant.replay(results, 1, 0, at=7)


def test_the_chains_are_the_runs_own_at_every_stage_and_for_a_follower(quick_run):
    nuts = {"model": MODEL, "sampler": {"draws": 200, "tune": 200}}
    results = quick_run(
        STUDY | {"analyses": {"plan": nuts, "naive": nuts | {"follows": "plan"}}}, replicates=4
    )
    for name in ("plan", "naive"):
        for replicate in range(4):
            replayed = calibrant.replay(results, 1, replicate, name)
            mean = replayed.fit["posterior"]["effect"].mean()
            assert mean == pytest.approx(replayed.row["effect.estimate"], rel=1e-9)
            assert "very fit" in repr(replayed)
    longest = int(np.argmax(results.rows("n=60, tau=0.4", "plan")["duration"]))
    early = calibrant.replay(results, 1, longest, "plan", at=6.5)
    assert early.fit["posterior"]["effect"].mean() == pytest.approx(early.course["estimate(effect)"][0])
    assert calibrant.replay(results, 1, longest, "naive", at=6.5).fit is None


@pytest.mark.filterwarnings("ignore:.*failed on every replicate")
def test_a_fit_that_ended_its_process_at_a_look_is_not_tried_again(quick_run):
    def fragile(data):
        if data["entry"].max() > 7:
            os._exit(1)
        return {"effect": {"estimate": 0.0}}

    study = STUDY | {"analyses": {"own": {"python": fragile}}, "preflight": "warn"}
    study["looks"] = STUDY["looks"] | {"early": {"if": "estimate(effect) > 1", "then": "conclude"}}
    replayed = calibrant.replay(quick_run(study, replicates=1), 1, 0, study=study)
    assert replayed.course["at"].tolist() == [6.5, 10] and "not tried again" in repr(replayed)
    assert replayed.course["verdict"].iloc[-1].startswith("no verdict")
