"""Python generators with any number of rows and with truths of their own, and text scenario values."""

import numpy as np
import pandas as pd
import pytest

import calibrant
from calibrant.study.scenarios import scenarios

EXACT = {"model": {"mu": "normal(0, 1)", "y": "normal(mu, 1)"}}


def ragged(values, rng):
    """The truth has the model's own prior, and nothing but the first column's length tells the size."""
    mu, rows = rng.normal(), rng.poisson(values.get("n", 4) * 3)
    return pd.DataFrame({"y": rng.normal(mu, 1, rows), "sex": rng.choice(["F", "M"], rows)}), {"mu": mu}


def by_hand(data):
    outputs = {"rows": len(data), "width": data.shape[1], "women": (data.sex == "F").sum()}
    return {
        "mu": {"estimate": data.y.sum() / (len(data) + 1), "se": (len(data) + 1) ** -0.5},
        "outputs": outputs,
    }


def study(**keys):
    analyses = {"exact": EXACT, "by hand": by_hand}
    return calibrant.Study(
        **{"seed": 5, "generate": ragged, "estimands": {"mu": {}}, "analyses": analyses} | keys
    )


@pytest.mark.parametrize("grid", [{}, {"n": 1}, {"n": 40}])
def test_every_row_is_analysed_against_its_own_trials_truth(quick_run, figure_of, grid):
    outputs = {"counted": "count()", "females": 'count(sex == "F")'}
    results = quick_run(study(scenarios=grid, outputs=outputs), replicates=300)
    exact, own = (results.rows(results.manifest.scenarios[0].label, name) for name in ("exact", "by hand"))
    mean = 3 * grid.get("n", 4)
    assert own["rows"].mean() == pytest.approx(mean, abs=4.5 * np.sqrt(mean / 300))
    assert own["rows"].equals(exact["sample_size"]) and own["rows"].equals(exact["counted"])
    assert own["women"].equals(exact["females"]) and own["width"].eq(2).all()
    fitted = exact["status"] == "ok"
    assert fitted[own["rows"] > 0].all()
    np.testing.assert_allclose(exact["mu.estimate"][fitted], own["mu.estimate"][fitted], atol=1e-9)
    coverage = figure_of(results, "mu", "coverage", analysis="by hand")
    assert own["mu.truth"].std() > 0.8 and coverage.value == pytest.approx(0.95, abs=4.5 * 0.0126)


def test_a_trial_does_not_depend_on_those_that_share_its_batch(tmp_path, quick_run):
    for count, threshold in ((3, 0), (7, 0), (25, 0.5)):
        given = study(decisions={"high": f"mean(y) > {threshold}"}, missing={"sex": "y > mean(y)"})
        grown = calibrant.run(given, tmp_path, replicates=count, workers=1, report=False, progress=False)
    whole = quick_run(given, replicates=25)
    for name in ("exact", "by hand"):
        pd.testing.assert_frame_equal(grown.rows("base", name), whole.rows("base", name), check_like=True)


def test_text_reaches_a_generator_and_truths_may_differ_in_length(quick_run):
    def generate(values, rng):
        assert values.keys() == {"design"}
        means = np.arange({"two arms": 2, "1:1:1": 3}[values["design"]])
        return {"y": rng.normal(means, 1e-9, (4, len(means)))}, {"mu": means}

    def means(data):
        return {"mu": {"estimate": data.mean()}}

    given = study(scenarios={"design": ["two arms", "1:1:1"]}, generate=generate, analyses={"own": means})
    bias = quick_run(given, replicates=3).summary.query("measure == 'bias' and subset == 'all'")
    assert bias.groupby("design").size().to_dict() == {"two arms": 2, "1:1:1": 3}
    assert (bias["value"].abs() < 1e-8).all()


def test_lines_and_requirements_compare_text(quick_run, figure_of):
    given = study(
        scenarios={"n": 10, "spread": ["narrow", "=wide"]},
        generate={"y": 'normal(0, where(spread == "narrow", 1, 3))'},
        estimands={"mu": 0},
        analyses={"exact": EXACT},
        require={"quantity": "mu", "measure": "coverage", "where": 'spread == "narrow"', "at_least": 0.9},
    )
    results = quick_run(given, replicates=2000)
    for spread, sd in (("narrow", 1), ("=wide", 3)):
        figure = figure_of(results, "mu", "empirical_se", spread=spread)
        assert figure.value == pytest.approx(sd * np.sqrt(10) / 11, abs=4.5 * figure.mcse)
    assert results.requirements["verdict"].tolist() == ["holds"]
    assert "'=wide" in (results.folder / "summary.csv").read_text()


@pytest.mark.parametrize("level", ["t", "t(3)", "heavy-tailed", "10 mg", "2:1", "AR(1)", "tau"])
def test_a_word_is_a_scenario_value(level):
    assert scenarios(study(scenarios={"tau": 1, "kind": level}))[0].values["kind"] == level


@pytest.mark.parametrize("levels", ["0,5", "20%", "log(0,7)", "2*tau", "", [0, "O.5"], [["a", "b"]]])
def test_a_faulty_number_does_not_pass_for_text(levels):
    with pytest.raises(calibrant.InputError, match="not a number"):
        scenarios(study(scenarios={"tau": 1, "kind": levels}))


LOOK = {"at": 2, "futility": "low(mu) < 0"}
PEEKING = {"model": {"mu": "normal(`truth of mu`, 1)", "y": "normal(mu, 1)"}}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"looks": LOOK}, "needs its number of participants"),
        ({"looks": LOOK, "scenarios": {"n": 4}}, "needs exactly `n` rows"),
        ({"outputs": {"share": "count(y > 0)/n"}}, "reads `n`, but does not state it"),
        ({"estimands": {"mu": 0}}, "the generator returns one too"),
        ({"estimands": {"m": {}}, "analyses": {"own": by_hand}}, "no truth for `m`"),
        ({"analyses": {"own": PEEKING}}, "generates the data or the truth"),
        ({"generate": lambda _, rng: ({"y": rng.random(3)}, {"mu": np.nan})}, "not a finite number"),
        ({"generate": lambda _, rng: ({"y": rng.random(3)}, 0.5)}, "not numbers by name"),
        ({"generate": lambda _, rng: {"y": rng.random(3), "x": [1]}}, "the same number of rows"),
        ({"generate": lambda _, rng: None}, "returned NoneType"),
        ({"scenarios": {"sd": "wide"}, "parameters": {"v": "sd^2"}}, "`sd` is text, not a number"),
        ({"scenarios": {"sd": "wide"}, "outputs": {"spread": "sd"}}, "`sd` is text, not a number"),
        ({"parameters": {"u": "normal(centre, 1)"}}, "unknown name `centre`"),
    ],
)
def test_a_generator_that_does_not_suit_the_study_is_refused(quick_run, keys, message):
    with pytest.raises(calibrant.InputError, match=message):
        quick_run(study(**{"analyses": {"exact": EXACT}} | keys), replicates=2)
