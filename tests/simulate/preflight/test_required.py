from pathlib import Path

import pytest

import calibrant
from calibrant import InputError
from calibrant.simulate.planning import make_plans
from calibrant.simulate.preflight.required import check_requirements
from calibrant.study.load import load

EXAMPLES = sorted((Path(__file__).parents[3] / "examples").glob("*.yaml"))
RATE = {"quantity": "success", "measure": "rate", "at_most": 0.9}
HALF = [{"at": "n/2", "success": "estimate(effect) > 2"}]


def difference(data):
    return {"effect": {"estimate": data.groupby("arm")["y"].mean().diff()[1], "se": 0.3}}


def study_of(design, require, **keys):
    study = design("normal", require=require, **keys).study
    study["analyses"]["own"] = {"python": difference}
    return study


@pytest.mark.parametrize(
    ("requirement", "keys", "words", "cure"),
    [
        (RATE, {}, '`own`.*posterior probability(.|\n)*`"analysis"`', {"analysis": "main"}),
        (RATE, {"looks": HALF}, "`own`.*posterior probability", {"analysis": "main"}),
        (
            RATE | {"quantity": "success@10"},
            {"n": [20, 60], "looks": HALF},
            '`"where"`',
            {"where": "n == 20"},
        ),
        (
            RATE | {"quantity": "effect", "measure": "relative_bias"},
            {"tau": [0, 1]},
            '`"where"`',
            {"where": "tau > 0"},
        ),
        (
            RATE | {"quantity": "effect", "measure": "bias", "subset": "won"},
            {"subsets": {"won": "success"}},
            "`own`.*subset `won`",
            {"analysis": "main"},
        ),
    ],
)
def test_no_analysis_or_scenario_escapes_a_requirement(design, requirement, keys, words, cure):
    with pytest.raises(InputError, match=words):
        check_requirements(*make_plans(study_of(design, [requirement], **keys)))
    check_requirements(*make_plans(study_of(design, [requirement | cure], **keys)))


def test_a_requirement_on_an_estimand_covers_those_that_estimate_it(design, tmp_path):
    require = [{"quantity": "a", "measure": "bias", "at_most": 1}]
    study = study_of(design, require, estimands={"effect": "tau", "a": 3})
    study["analyses"]["own"]["estimands"] = ["effect"]
    results = calibrant.run(study, tmp_path, replicates=20, workers=1, report=False, progress=False)
    assert results.requirements[["analysis", "verdict"]].to_numpy().tolist() == [["main", "holds"]]


def test_solve_refuses_a_value_at_which_a_scenario_lacks_the_figure(design):
    scenarios = {"n": 20, "tau": 0.3, "fixed": [0, 1]}
    looks = [{"at": "where(fixed == 1, 10, n/2)", "success": "P(effect > 0) > 0.99"}]
    made = design("normal", scenarios=scenarios, looks=looks, require=[RATE | {"quantity": "success@10"}])
    with pytest.raises(InputError, match="has no `success@10`"):
        calibrant.solve(made.study | {"replicates": 20}, "n", (20, 40), workers=1)


def test_a_requirement_on_a_flag_covers_the_candidates(design, tmp_path):
    candidates = {"fitted": {"fit": "x"}, "known": {"probability": "0.5"}}
    weighting = {
        "treatment": "arm",
        "balance": "x",
        "candidates": candidates,
        "flags": {"off": "max_smd > 9"},
    }
    made = design(
        "normal",
        generate={"x": "normal(0, 1)", "arm": "bernoulli(0.5)"},
        estimands={"effect": {"definition": "E(y, arm=1) - E(y, arm=0)"}},
        weighting=weighting,
        require=[RATE | {"quantity": "off"}],
    )
    verdicts = made.run(tmp_path, 30).requirements.set_index("analysis").verdict
    assert verdicts.to_dict() == dict.fromkeys(("oracle", "fitted", "known"), "holds")


@pytest.mark.parametrize("path", [x for x in EXAMPLES if "require:" in x.read_text()], ids=lambda x: x.stem)
def test_the_examples_requirements_can_be_answered(path):
    study, plans = make_plans(load(path))
    check_requirements(study, plans)
    assert study.require
