import pytest

import calibrant
from calibrant.simulate.preflight import density

MODEL = {"a": "normal(0, 100)", "effect": "normal(0, 100)", "y": "normal(a + effect*arm, 4)"}


def study(model=MODEL, estimand="tau", **more):
    return {
        "seed": 1,
        "replicates": 20,
        "scenarios": {"n": 50, "tau": [0, 2]},
        "generate": {"arm": "allocate(1, 1)", "y": "normal(tau*arm, 4)"},
        "estimands": {"effect": estimand},
        "analyses": {"main": {"model": model}},
    } | more


@pytest.mark.parametrize(
    ("faulty", "words"),
    [
        (
            study(estimand={"truth": "tau", "definition": "E(y, arm=0) - E(y, arm=1)"}),
            "the definition gives -2",
        ),
        (study(MODEL | {"y": "normal(a - effect*arm, 4)"}), "minus its truth"),
        (study(MODEL | {"y": "normal(a + effect*(arm == 0), 4)"}), "minus its truth"),
        (study({"effect": "beta(1, 1)", "y": "bernoulli(effect)"}), "failed on every replicate.*0 or 1"),
    ],
)
def test_a_fault_that_would_pass_for_bias_stops_the_run_unless_told_to_warn(quick_run, faulty, words):
    with pytest.raises(calibrant.InputError, match=words):
        quick_run(faulty)
    with pytest.warns(UserWarning, match=words):
        assert len(quick_run(faulty | {"preflight": "warn"}).summary)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ({"effect": "normal(0, 1)", "outcome": "normal(effect, 4)"}, "no likelihood"),
        (MODEL | {"spare": "normal(0, 1)"}, "`spare` reaches neither"),
        (MODEL | {"effect": "normal(tau, 1)"}, r'"known": \["tau"\]'),
    ],
)
def test_a_model_that_cannot_be_meant_is_refused(quick_run, model, words):
    with pytest.raises(calibrant.InputError, match=words):
        quick_run(study(model))


def test_any_other_limit_is_reported_and_not_refused(quick_run):
    checks = quick_run(study(MODEL | {"y": "normal(a + 2*effect*arm, 4)"})).table("preflight")
    assert checks["verdict"].tolist() == ["agrees", "differs"]
    assert checks["value"][1] == pytest.approx(1, abs=4 * checks["error"][1])


def test_a_scenario_that_cannot_be_generated_stops_the_run_before_any_fit(quick_run):
    generate = {"arm": "allocate(1, 1)", "y": "bernoulli(0.5 + tau*arm)"}
    with pytest.raises(calibrant.InputError, match=r"generate.y: `p` of bernoulli is 2.5"):
        quick_run(study(generate=generate))


def test_check_names_the_columns_the_engine_and_the_time():
    found = calibrant.check(study(), workers=1, progress=False)
    assert found[["columns", "engine"]].drop_duplicates().to_numpy().tolist() == [["arm, y", "conjugate"]]
    assert found["why"].str.contains("known SD").all() and (found["seconds"] > 0).all()


def test_a_later_run_compares_only_new_analyses_with_pymc(tmp_path, monkeypatch):
    def run(given):
        return calibrant.run(given, tmp_path, workers=1, report=False, progress=False).table("densities")

    first = run(study())
    monkeypatch.setattr(density, "POINTS", 5)
    assert run(study(replicates=30)).equals(first)
    both = run(study(analyses={"main": {"model": MODEL}, "second": {"model": MODEL}}))
    assert (
        sorted(zip(both["analysis"], both["points"], strict=True)) == [("main", 8)] * 2 + [("second", 5)] * 2
    )


def test_solve_gives_no_answer_if_the_conjugate_density_is_wrong(tmp_path, monkeypatch):
    monkeypatch.setattr(density, "TOLERANCE", -1)
    given = study(
        scenarios={"n": 50, "tau": 0, "bar": 0.9},
        decisions={"go": "P(effect > 0) > bar"},
        require=[{"quantity": "go", "measure": "rate", "at_most": 0.05}],
    )
    with pytest.raises(calibrant.InputError, match="differs from the PyMC model"):
        calibrant.solve(given, "bar", (0.5, 0.99), tmp_path, workers=1, progress=False)
    assert not (tmp_path / "solution.csv").exists()
