import json
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import calibrant
from calibrant import InputError
from calibrant.results.agreement import exact_disagreements
from calibrant.simulate.tasks.solve import evaluator
from calibrant.simulate.trial import loop

EXAMPLES = files("calibrant.examples")
ALPHA = {"quantity": "success", "measure": "rate", "where": "tau == 0", "at_most": 0.025}
POWER = {"quantity": "success", "measure": "rate", "where": "tau > 0.25", "at_least": 0.8}


def solve(study, name, between, out=None, replicates=2000):
    return calibrant.solve(study, name, between, out, replicates=replicates, workers=1, progress=False).iloc[
        0
    ]


def with_threshold(design, kind, rule="P(effect > 0) > cut", tau=0, **keys):
    keys = {"require": [ALPHA], "decisions": {"success": rule}} | keys
    return design(kind, scenarios={"n": 40, "tau": tau, "cut": 0.9}, **keys).study


def test_pococks_threshold(design, tmp_path):
    """pnorm(gsDesign(k=5, test.type=1, sfu="Pocock")$upper$bound) is 0.992093002."""
    looks = [{"at": [8, 16, 24, 32], "success": "P(effect > 0) > cut"}]
    found = solve(with_threshold(design, "normal", looks=looks), "cut", (0.999, 0.95), tmp_path)
    assert found["low"] - 1e-7 <= 0.992093002 <= found["value"] + 1e-8
    assert found["value"] == found["high"] <= found["low"] + 1.1e-6
    assert (found["method"], found["confirmation"]) == ("exact", "holds")
    written = pd.read_csv(tmp_path / "solution.csv")
    assert written[["name", "value", "low", "high"]].iloc[0].tolist() == found.iloc[:4].tolist()
    assert pd.read_csv(tmp_path / "confirmation.csv")["used"].tolist() == [2000]
    assert json.loads((tmp_path / "solution.json").read_text())["format_version"] == 1
    assert solve(with_threshold(design, "normal"), "cut", (0.95, 0.999), tmp_path)["value"] == pytest.approx(
        0.975, abs=2e-6
    )


def test_dunnetts_threshold_from_one_set_of_fits(monkeypatch):
    fitted = []
    original = loop.fit_data
    monkeypatch.setattr(loop, "fit_data", lambda *given: fitted.append(len(given[3])) or original(*given))
    study = calibrant.load(EXAMPLES / "multi-arm.yaml").as_data()
    study["scenarios"] |= {"n": 24, "tau": [[0, 0, 0]]}
    found = solve(study, "threshold", (0.975, 0.999), replicates=20_000)
    dunnett = stats.norm.cdf(2.349)
    assert found["method"] == "simulation"
    assert found["low"] < found["value"] < found["high"] < found["low"] + 0.003
    assert abs(found["value"] - dunnett) < found["high"] - found["low"]
    assert sum(fitted) == 2 * 20_000  # the search, and the confirmation


def test_stored_fits_give_what_simulating_again_would(design, monkeypatch):
    looks = [{"at": [11, 25, 40], "success": "P(effect > 0) > cut", "futility": "P(effect > 0) < 1 - cut"}]
    study = with_threshold(design, "normal", looks=looks)
    stored = solve(study, "cut", (0.9, 0.999))
    monkeypatch.setattr(evaluator, "is_threshold", lambda *_: False)
    again = solve(study, "cut", (0.9, 0.999))
    assert stored[["value", "low", "high"]].tolist() == pytest.approx(
        again[["value", "low", "high"]].tolist(), abs=3e-4
    )


def test_a_threshold_lands_on_the_safe_side_of_a_step(design):
    require = [ALPHA | {"where": "tau == 0.2"}]
    found = solve(
        with_threshold(design, "one arm", "P(effect > 0.2) > cut", 0.2, require=require), "cut", (0.9, 0.9999)
    )
    most = stats.binom.isf(0.025, 40, 0.2)
    step, end = stats.beta.sf(0.2, [1 + most, 2 + most], [41 - most, 40 - most])
    assert found["low"] < step <= found["value"] < step + 2e-6
    assert float(found["note"].split(" to ")[1].split()[0]) == pytest.approx(end, abs=2e-6)


def test_the_sample_size_of_a_z_test(design):
    made = design("normal", tau=[0, 0.3], require=[ALPHA | {"at_most": 0.051}, POWER])
    found = solve(made.study, "n", (20, 2000))
    needed = 2 * np.ceil(2 * (stats.norm.ppf(0.95) + stats.norm.ppf(0.8)) ** 2 / 0.09)
    assert found[["value", "low", "high"]].tolist() == [needed] * 3


def test_the_sample_size_of_a_saw_toothed_design(design):
    found = solve(design("one arm", tau=0.35, require=[POWER]).study, "n", (10, 200))
    sizes, counts = np.arange(10, 201), np.arange(201)[:, None]
    wins = stats.beta.sf(0.2, 1 + counts, 1 + sizes - counts) > 0.95
    meets = (stats.binom.pmf(counts, sizes, 0.35) * wins).sum(0) >= 0.8
    assert found["value"] == sizes[meets][0] < found["high"] == sizes[~meets][-1] + 1


def test_a_simulated_sample_size_keeps_its_looks_whole(design):
    keys = {
        "generate": {"arm": "bernoulli(0.5)"},
        "looks": [{"at": "n/3", "futility": "P(effect > 0) < 0.001"}],
    }
    found = solve(design("normal", n=60, tau=0.6, require=[POWER], **keys).study, "n", (20, 200))
    assert found["value"] % 3 == 0
    assert found["low"] <= found["value"] <= found["high"]
    assert 60 <= found["value"] <= 81  # 69 with equal arms


def test_a_band_is_entered_from_one_side(design):
    study = with_threshold(design, "normal", require=[ALPHA | {"at_least": 0.02}])
    assert solve(study, "cut", (0.9, 0.999))["value"] == pytest.approx(0.975, abs=2e-6)


def test_the_largest_value_that_meets(design):
    study = with_threshold(design, "normal", tau=1, require=[POWER])
    expected = stats.norm.cdf(10**0.5 - stats.norm.ppf(0.8))
    assert expected - 2e-6 < solve(study, "cut", (0.9, 0.999))["value"] <= expected


@pytest.mark.parametrize(
    ("name", "between", "keys", "words"),
    [
        ("cut", (0.5, 0.9), {}, "no solution for `cut` lies between 0.5 and 0.9.*not met at either end"),
        ("cut", (0.99, 0.999), {}, "met at both ends"),
        ("cut", (0.5, 0.999), {"tau": [0, 0.7], "require": [ALPHA, POWER]}, "another is not"),
        ("cutt", (0.5, 0.9), {}, "did you mean `cut`"),
        ("cut", (0.9, 0.9), {}, "two different numbers"),
        ("cut", (0.9, np.inf), {}, "two different numbers"),
        ("tau", (0, 1), {}, "is being solved for"),
        ("n", (40.2, 40.8), {}, "fewer than two values"),
        ("cut", (0.5, 0.9), {"require": []}, "no `require:`"),
        ("cut", (0.5, 0.9), {"require": [ALPHA | {"quantity": "win"}]}, "matches no row"),
    ],
)
def test_bad_input(design, name, between, keys, words):
    with pytest.raises(InputError, match=words):
        solve(with_threshold(design, "normal", **keys), name, between)


def test_anothers_file_is_not_replaced(design, tmp_path):
    (tmp_path / "solution.csv").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        solve(with_threshold(design, "normal"), "cut", (0.9, 0.999), tmp_path)
    assert (tmp_path / "solution.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("example", "replicates"),
    [("group-sequential", 500), ("hybrid-control", 50), ("assurance", 8000), ("multi-arm", 4000)],
)
def test_the_examples_meet_their_requirements(tmp_path, example, replicates):
    path = EXAMPLES / f"{example}.yaml"
    results = calibrant.run(path, tmp_path, replicates=replicates, workers=1, report=False, progress=False)
    results.assert_requirements()
    assert exact_disagreements(results).empty
