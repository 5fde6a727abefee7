"""Nothing is called exact under a key that the exact code does not know."""

from dataclasses import replace

import pytest

from calibrant.simulate.exact.boundaries import boundaries
from calibrant.simulate.exact.operating_characteristics import exact_values
from calibrant.simulate.trial.exact_predictions import exact_predictor

LOOKS = [{"at": 10, "futility": "predictive(success) < 0.1"}]


def exact_results(plan, analysis):
    predictor = exact_predictor(plan, analysis, analysis.resolved.decisions["success"])
    return bool(exact_values(plan, analysis)), predictor is not None, bool(boundaries(plan, analysis))


def with_key(section, key, value=1):
    """A section as it would be if the schema had this key, and the study file set it."""
    newer = type("Newer", (type(section),), {"__annotations__": {key: object}, key: None})
    stated = {name: getattr(section, name) for name in section.model_fields_set}
    return newer.model_construct(**stated, **{key: value})


def with_look(study, look):
    return study.model_copy(update={"looks": [look]})


NEWER_STUDIES = {
    "end": lambda study: with_key(study, "end"),
    "state": lambda study: with_key(study, "state"),
    "look": lambda study: with_look(study, with_key(study.looks[0], "counting")),
    "stop": lambda study: with_look(
        study, study.looks[0].model_copy(update={"futility": with_key(study.looks[0].futility, "binding")})
    ),
    "timing": lambda study: study.model_copy(update={"timing": with_key(study.timing, "entry")}),
    "delay": lambda study: study.model_copy(
        update={"timing": study.timing.model_copy(update={"delay": {"y": 4}})}
    ),
}


@pytest.fixture(params=["one arm", "normal"])
def understood(design, request):
    """A plan with zero delays, whose exact results are in the cache."""
    plan = design(request.param, n=20, looks=LOOKS, timing={"delay": {"y": 0}}).plan
    assert exact_results(plan, plan.analyses["main"]) == (True, True, request.param == "one arm")
    return plan


@pytest.mark.parametrize("change", NEWER_STUDIES)
def test_an_unknown_key_of_the_study_leaves_nothing_exact(understood, change):
    plan = replace(understood, study=NEWER_STUDIES[change](understood.study))
    assert not any(exact_results(plan, plan.analyses["main"]))


@pytest.mark.parametrize(("key", "value"), [("follows", "other"), ("looks", [])])
def test_an_unknown_key_of_the_analysis_leaves_nothing_exact(understood, key, value):
    analysis = understood.analyses["main"]
    resolved = replace(analysis.resolved, spec=with_key(analysis.resolved.spec, key, value))
    assert not any(exact_results(understood, replace(analysis, resolved=resolved)))
