"""Users' functions get the types that their generator made, and a generator must use its random numbers."""

import time

import numpy as np
import pandas as pd
import pytest

import calibrant
from calibrant.models.user_data import as_columns
from calibrant.simulate.data.generate import as_observed, first_replicates
from calibrant.simulate.isolation.child import child
from calibrant.simulate.methods.own_calls import frames
from calibrant.simulate.planning import make_plans

GRADES = ["mild", "moderate", "severe", "fatal"]


def typed(p, rng):
    n = p["n"]
    y = rng.normal(size=n)
    return pd.DataFrame(
        {
            "y": y,
            "high": y > 0,
            "count": rng.poisson(3, n).astype(np.int32),
            "whole": np.floor(y),
            "grade": pd.Categorical(rng.choice(GRADES[:3], n), GRADES, ordered=True),
            "dose": pd.Categorical(rng.choice([10, 5], n), [10, 5]),
            "third": pd.qcut(y, 3),
            "name": rng.choice(["a", "bcd"], n),
            "id": 2**60 + np.arange(n),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(n), "D"),
            "answer": pd.array([None, *(y[1:] > 1)], "boolean"),
        }
    )


def mean_of_low(data):
    return {"m": {"estimate": data.y[~data.high].mean() + data.grade.cat.codes.max()}}


def study(generate=typed, estimator=mean_of_low, **more):
    design = {"seed": 3, "scenarios": {"n": 12}, "generate": generate, "estimands": {"m": 0}}
    return design | {"analyses": {"own": {"python": estimator}}} | more


def test_an_estimator_gets_the_very_frame_that_was_generated():
    (plan,) = make_plans(study())[1]
    for replicate, frame in enumerate(frames(plan, first_replicates(plan, 3))):
        rng = plan.data_seeds.child("generator", replicate).generator()
        pd.testing.assert_frame_equal(frame, typed({"n": 12}, rng))


def test_a_pymc_function_gets_arrays_of_those_types():
    (plan,) = make_plans(study())[1]
    columns = as_columns(first_replicates(plan, 2), 1)
    assert [columns[name].dtype for name in ("high", "count", "whole")] == [bool, np.int32, float]
    assert list(columns["grade"].categories) == GRADES and columns["grade"].ordered
    assert np.array_equal(columns["high"], columns["y"] > 0) and np.isnan(columns["answer"][0])


def test_a_blank_never_becomes_true_or_a_number():
    (plan,) = make_plans(study(missing=dict.fromkeys(["high", "count", "grade"], "row < 2")))[1]
    frame = next(frames(plan, as_observed(plan, first_replicates(plan, 1))))
    assert frame[["high", "count", "grade"]].isna().sum().tolist() == [2, 2, 2]
    assert frame.y[frame.high].equals(frame.y[2:][frame.y[2:] > 0])


def test_real_data_get_the_generators_types():
    data = pd.DataFrame({"y": [1.0, 2, 6], "high": [0, 1, 0], "grade": ["severe", "mild", "fatal"]})
    assert calibrant.fit(study(), data).set_index("measure")["value"]["estimate"] == 3.5 + 3
    with pytest.raises(calibrant.InputError, match="Mild is not one of the categories"):
        calibrant.fit(study(), data.replace("mild", "Mild"))


def test_an_estimator_that_selects_by_a_numeric_condition_is_refused(quick_run):
    lines = {"y": "normal(0, 1)", "high": "y > 0"}
    with pytest.raises(calibrant.InputError, match="`high` comes as the numbers 0 and 1"):
        quick_run(study(lines, lambda d: {"m": {"estimate": d.y[d.high].mean()}}, replicates=2))
    right = quick_run(study(lines, lambda d: {"m": {"estimate": d.y[d.high == 1].min()}}, replicates=2))
    assert (right.rows("n=12", "own")["m.estimate"] > 0).all()


def mean(data):
    return {"m": {"estimate": data.y.mean()}}


def with_own_stream():
    stream = np.random.default_rng(4)
    return lambda p, rng: {"arm": rng.integers(0, 2, p["n"]), "y": p["sd"] * stream.normal(size=p["n"])}


@pytest.mark.parametrize(
    "generate",
    [
        with_own_stream(),
        lambda p, rng: {"y": np.random.default_rng().normal(size=p["n"])},
        lambda p, rng: {"y": np.random.default_rng(9).normal(size=p["n"])},
    ],
    ids=["own stream, unseen in the first scenario", "unseeded", "fixed seed"],
)
def test_a_generator_that_ignores_its_random_numbers_is_refused(quick_run, generate):
    with pytest.raises(calibrant.InputError, match="ignores its random numbers"):
        quick_run(study(generate, mean, scenarios={"n": 12, "sd": [0, 1]}))


@pytest.mark.parametrize(
    "generate",
    [
        lambda p, rng: {"y": np.random.normal(size=p["n"])},  # noqa: NPY002
        lambda p, rng: {"y": np.random.default_rng(9).normal(size=p["n"]) + rng.normal(size=p["n"])},
    ],
    ids=["seeded global", "fixed covariate"],
)
def test_other_generators_give_distinct_trials(quick_run, generate):
    assert quick_run(study(generate, mean, replicates=6)).rows("n=12", "own")["m.estimate"].nunique() == 6


def test_a_child_that_dies_between_calls_is_replaced():
    first = child()
    assert first.call(abs, [], [-1], 60) == 1
    first._process.kill()
    while not first._requests.closed:
        time.sleep(0.01)
    assert child().call(abs, [], [-2], 60) == 2
    assert first.call(abs, [], [-3], 60).status is not None
