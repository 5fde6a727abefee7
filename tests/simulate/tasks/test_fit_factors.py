"""A data file's factors, from the file to the fit."""

import pytest

import calibrant

# Each answer's treated and untreated participants, as their outcomes.
OUTCOMES = {"Yes": ([5, 7, 9], [1]), "No": ([4], [2, 4]), "Unknown": ([10, 12], [0, 3, 6])}


@pytest.fixture
def survey(tmp_path):
    lines = [
        f"{answer},{treated},{y}\n"
        for answer, arms in OUTCOMES.items()
        for treated, outcomes in zip((1, 0), arms, strict=True)
        for y in outcomes
    ]
    (tmp_path / "survey.csv").write_text("statin,a,y\n" + "".join(lines))
    return tmp_path / "survey.csv"


def estimate(study, data):
    return calibrant.fit(study, data).query("quantity == 'effect' and measure == 'estimate'")["value"].item()


def test_weights_on_yes_no_and_unknown_standardise_over_all_three(survey):
    study = {
        "estimands": {"effect": {"definition": "E(y, a=1) - E(y, a=0)"}},
        "weighting": {"treatment": "a", "candidates": {"saturated": {"fit": "C(statin)"}}},
    }
    assert estimate(study, survey) == pytest.approx((4 * 6 + 3 * 1 + 5 * 8) / 12)


def test_a_model_can_select_the_unknown(survey):
    model = {"effect": "normal(0, 1)", "y": "normal(effect, 1)"}
    study = {"estimands": {"effect": 0}, "analyses": {"a": {"rows": 'statin == "Unknown"', "model": model}}}
    assert estimate(study, survey) == pytest.approx(31 / (5 + 1))
