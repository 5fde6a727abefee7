"""The generator reaches what it claims to, and the relations are able to fail."""

import ast
import dataclasses
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from stress import campaign, findings, internals
from stress.attempt import FINDING, RAN, REFUSED, Outcome, attempt
from stress.generator import rewriting, studies
from stress.generator.design import Design
from stress.generator.populations import (
    conjugate,
    courses,
    predicting_courses,
    sample,
    sampled,
    visits,
    weighting,
)
from stress.reference import enumeration, scipy_model
from stress.relations import commands, invariance, peeking


@pytest.fixture(scope="module")
def many_designs():
    populations = [
        (sampled(), 150),
        (conjugate(), 15),
        (weighting(), 15),
        (visits(), 15),
        (courses(), 40),
        (predicting_courses(), 8),
    ]
    return [design for strategy, count in populations for design in sample(strategy, 1, count)]


def test_a_seed_fixes_the_designs():
    assert sample(conjugate(), 1, 3) == sample(conjugate(), 1, 3) != sample(conjugate(), 2, 3)


def test_every_choice_is_drawn(many_designs):
    varied = {name for design in many_designs for name in findings.chosen(design)}
    assert varied | {"engine"} == {field.name for field in dataclasses.fields(Design)}


def test_every_distribution_is_a_likelihood_and_every_continuous_one_a_prior(many_designs):
    likelihoods, priors = set(), set()
    for design in many_designs:
        for analysis in studies.study_of(design).get("analyses", {}).values():
            for name, line in analysis.get("model", {}).items():
                (likelihoods if name in ("y", "past", "time") else priors).update(
                    re.findall(r"(\w+)\(", line)
                )
    assert likelihoods >= {*internals.ALL_DISTRIBUTIONS, "mixture"} - {"lkj"}
    assert priors >= {*internals.CONTINUOUS_DISTRIBUTIONS, "mixture"} - {
        "piecewise_exponential",
        "cox",
        "multi_normal",
    }


def test_the_references_and_the_generator_import_nothing_of_calibrant():
    here = Path(__file__).parent
    for path in [*here.glob("reference/*.py"), *here.glob("generator/*.py")]:
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
        assert not [line for line in imports if re.search("calibrant|internals|workspace", line)], path


def test_a_wrong_posterior_is_found_by_quadrature(monkeypatch, tmp_path):
    normal = scipy_model.DISTRIBUTIONS["normal"]
    monkeypatch.setitem(scipy_model.DISTRIBUTIONS, "normal", lambda mean, sd: normal(mean, 1.01 * sd))
    assert attempt("quadrature, conjugate", Design(), tmp_path).kind == "difference"


def test_a_tie_on_the_wrong_side_is_found_by_enumeration(monkeypatch, tmp_path):
    monkeypatch.setattr(enumeration, "TIE", -1e-10)
    design = Design(structure="cells", family="bernoulli", groups=2, looks=1, futility="below")
    assert attempt("enumeration", design, tmp_path).kind == "difference"


def test_a_prior_that_was_not_rescaled_is_found(monkeypatch, tmp_path):
    def with_a_fixed_prior(design):
        study = studies.study_of(design)
        study["analyses"]["planned"]["model"]["effect"] = "normal(0, 2)"
        return study

    monkeypatch.setattr(invariance, "study_of", with_a_fixed_prior)
    assert attempt("unit", Design(unit=30.0), tmp_path).kind == "difference"


TIMED = Design(structure="course", accrual="poisson", looks=2, replicates=6)


@pytest.mark.parametrize("relation", ["no peeking", "walker"])
@pytest.mark.parametrize("outcome", ["normal", "binary", "survival"])
def test_a_look_that_sees_a_little_ahead_is_found(relation, outcome, monkeypatch, tmp_path):
    design, censor = dataclasses.replace(TIMED, outcome=outcome), internals.Timeline.censor
    assert attempt(relation, design, tmp_path).status == RAN
    monkeypatch.setattr(
        internals.Timeline,
        "censor",
        lambda timeline, clock, seen, positions, time: censor(timeline, clock, seen, positions, time + 0.5),
    )
    assert attempt(relation, design, tmp_path).kind == "difference"


def test_a_look_that_knows_who_will_be_lost_is_found(monkeypatch, tmp_path):
    design, censor = (
        dataclasses.replace(TIMED, method="python", missing="at_random"),
        internals.Timeline.censor,
    )

    def leaving_out_future_blanks(timeline, clock, seen, positions, time):
        mask = seen.mask & ~np.isnan(seen.values["y"])
        return censor(timeline, clock, dataclasses.replace(seen, mask=mask), positions, time)

    monkeypatch.setattr(peeking, "study_of", _with_every_row)
    assert attempt("no peeking", design, tmp_path).status == RAN
    monkeypatch.setattr(internals.Timeline, "censor", leaving_out_future_blanks)
    assert attempt("no peeking", design, tmp_path).kind == "difference"


def _with_every_row(design):
    study = studies.study_of(design)
    del study["analyses"]["planned"]["rows"]
    return study


def test_a_look_that_knows_when_enrolment_will_end_is_found(monkeypatch, tmp_path):
    design, censor = dataclasses.replace(TIMED, method="python", counting="clock"), internals.Timeline.censor

    def with_relative_entries(timeline, clock, seen, positions, time):
        seen = censor(timeline, clock, seen, positions, time)
        later = timeline.entry[positions, -1, None, None]
        return dataclasses.replace(seen, values={**seen.values, "entry": seen.values["entry"] / later})

    monkeypatch.setattr(internals.Timeline, "censor", with_relative_entries)
    assert attempt("no peeking", design, tmp_path).kind == "difference"


def test_a_refusal_for_an_unlisted_cause_is_a_finding_that_can_be_repeated(monkeypatch, tmp_path):
    monkeypatch.setattr(commands, "study_of", lambda design: studies.study_of(design) | {"level": 7})
    design = Design(from_scenarios=(3,))
    outcome = attempt("run, conjugate", design, tmp_path)
    assert (outcome.status, outcome.kind) == (FINDING, "refusal")
    findings.save(tmp_path / "kept", "run, conjugate", design, outcome, tmp_path)
    assert findings.load(tmp_path / "kept") == ("run, conjugate", design)
    assert (tmp_path / "kept" / "study.yaml").exists()


@pytest.mark.parametrize(
    ("statuses", "passes"), [([RAN] * 9, True), ([REFUSED] * 9, False), ([FINDING, *[RAN] * 8], False)]
)
def test_a_run_goes_on_after_a_finding_and_fails_if_too_little_ran(statuses, passes, tmp_path):
    left = Counter(statuses)

    class Scripted:
        def attempt(self, *_):
            if not left.total():
                raise KeyboardInterrupt
            status = next(left.elements())
            left[status] -= 1
            return Outcome(status, detail="as scripted"), 1.0

    assert campaign.explore(Scripted(), ["enumeration"], 1, 5, tmp_path) == passes
    assert not left.total()


@pytest.mark.parametrize("position", range(4))
def test_a_named_correlation_leaves_its_matrix_symmetric(position):
    study = {"generate": {"y": "f([[1, 0.4], [0.4, 1]])"}, "decisions": {}}
    named = rewriting.with_named_literals(study, [position], "parameters", "fixed")
    assert named["generate"]["y"] == "f([[1, fixed0], [fixed0, 1]])"
