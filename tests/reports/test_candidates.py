"""What the appendix says of propensity candidates: which did best, and where large weights come from."""

from types import SimpleNamespace

import numpy as np
import pytest

import calibrant
from calibrant.reports import candidates as sources
from calibrant.reports.appendix import build
from calibrant.reports.document import Bullets, Paragraph, Table
from calibrant.reports.formats.layout import plain_text
from calibrant.reports.formats.parts import as_frame

STUDY = {
    "seed": 4,
    "replicates": 100,
    "scenarios": {"n": 300},
    "generate": {"x": "normal(0, 1)", "a": "bernoulli(expit(0.7*x))", "y": "normal(a + 2*x, 1)"},
    "estimands": {"effect": {"definition": "E(y, a=1) - E(y, a=0)"}},
}


def run(quick_run, candidates, **changes):
    weighting = {
        "treatment": "a",
        "balance": "x",
        "candidates": candidates,
        "flags": {"off": "max_smd > 0.1"},
    }
    results = quick_run(STUDY | {"weighting": weighting} | changes)
    document = build(results)
    words = [block.items for block in document.every(Bullets)] + [
        x.content for x in document.every(Paragraph)
    ]
    tables = {table.key: as_frame(table, document.labels) for table in document.every(Table)}
    return results, plain_text(words, document.labels), tables


def test_the_best_candidate_is_named_with_the_paired_error_of_its_lead(quick_run):
    results, words, tables = run(quick_run, {"crude": {"fit": "1"}, "right": {"fit": "x"}})
    errors = {name: (results.rows("n=300", name)["effect.estimate"] - 1) ** 2 for name in ("crude", "right")}
    gaps = errors["crude"] - errors["right"]
    (best,) = tables["best"].to_dict("records")
    assert (best["Best"], best["Next"], best["Not clearly worse"]) == ("right", "crude", "none")
    assert [best["Gap"], best["Gap MCSE"]] == pytest.approx([gaps.mean(), gaps.sem()])
    assert "“right” has the lowest MSE" in words
    assert "an estimate under “crude” misses the truth even in a very large trial" in words


def test_a_lead_within_noise_is_not_claimed_and_one_that_often_fails_is_not_ranked(quick_run):
    candidates = {"one": {"fit": "x"}, "same": {"fit": "I(2*x)"}, "fragile": {"fit": "x", "strata": 25}}
    _, words, tables = run(quick_run, candidates)
    assert "but the simulation cannot tell it from" in words
    assert tables["best"]["Not ranked"].item() == "fragile"


def test_each_kind_is_described_and_a_trimmed_estimate_says_whom_it_is_about(quick_run):
    candidates = {
        "trimmed": {"fit": "x", "trim": [0.3, 0.7]},
        "bayes": {"fit": "x", "learner": "GaussianNB"},
        "entropy": {"fit": "x", "method": "entropy", "outcome": "x"},
    }
    _, words, tables = run(quick_run, candidates, replicates=30)
    for expected in (
        "Under “trimmed”, the estimate is about those whose score is within 0.3 to 0.7: on average 0.7",
        "part of the target population is left out under “trimmed”",
        "bayes uses GaussianNB",
        "entropy uses entropy weights",
        "doubly robust",
        "a learner has no known population limit",
    ):
        assert expected in words
    assert tables["flags"].set_index("Candidate")["Reading"]["bayes (refitted)"] == "unclassified"


def test_a_study_with_no_oracle_has_its_appendix(quick_run):
    model = {
        "effect": "normal(0, 10)",
        "base": "normal(0, 10)",
        "y": "normal(base + effect*a, 2, weight=weight)",
    }
    results, words, _ = run(
        quick_run,
        {"one": {"fit": "x"}, "other": {"fit": "x", "strata": 2}},
        replicates=30,
        generate={"a": "row < 100", "x": "normal(a/2, 1)", "y": "normal(a + x, 1)"},
        estimands={"effect": 1},
        analyses={"borrowing": {"weighting": "one", "model": model}},
    )
    assert "there is no oracle" in words
    assert "Best balance. “one” has the lowest mean largest SMD" in words
    assert calibrant.report(results).exists()


@pytest.mark.parametrize(
    ("candidate", "oracle", "is_correct", "source"),
    [
        (10.5, 9.8, True, sources.MECHANISM),
        (10.5, 9.8, False, sources.MECHANISM),
        (20, 9, True, sources.FITTED),
        (20, 9, False, sources.FIT),
        (40, 12, False, sources.BOTH),
        (11, 8, False, sources.UNCLEAR),
        (9.8, 10.5, True, sources.NONE),
        (3, 20, False, sources.HIDDEN),
    ],
)
def test_large_weights_are_not_put_down_to_a_correct_model_or_to_a_cut_off(
    candidate, oracle, is_correct, source
):
    def largest(key):
        value = oracle if key[1] == sources.ORACLE else candidate
        return SimpleNamespace(value=value, low=0.9 * value, high=1.1 * value)

    planted = SimpleNamespace(_largest_weight=largest, correct={("s", "c"): is_correct})
    assert sources.Candidates.source_of_weights(planted, ("s", "c")) == source


def test_an_oracle_is_never_called_unconverged(quick_run):
    rare = {"x": "bernoulli(0.02)", "a": "bernoulli(0.5)", "y": "bernoulli(0.02)"}
    _, _, tables = run(quick_run, {"one": {"fit": "x"}}, generate=rare, scenarios={"n": 30})
    unconverged = tables["bias"].set_index("Analysis")["Not converged"]
    assert unconverged["one"] > 0
    assert np.nan_to_num(unconverged["oracle"]) == 0
