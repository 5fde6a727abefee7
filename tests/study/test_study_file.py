import json
import random
import re
from pathlib import Path

import numpy as np
import pytest

from calibrant.study.errors import InputError, suggest
from calibrant.study.language.distributions import RANDOM
from calibrant.study.language.expression import PRECEDENCE, parse
from calibrant.study.language.functions import FUNCTIONS
from calibrant.study.load import load
from calibrant.study.scenarios import scenarios
from calibrant.study.schema import (
    Analysis,
    Combination,
    Convergence,
    Estimand,
    Precision,
    Requirement,
    Sampler,
    Study,
    json_schema,
)

DOCS = Path(__file__).parents[2] / "docs"
GOOD = """\
title: A trial
seed: 1
replicates: 100
scenarios:
  n: [100, 400]
  tau: [0, 1.5]
parameters:
  sd: 4
  half: tau / 2
generate:
  arm: allocate(1, 1)
  x: bernoulli(0.5)
  y: normal(10 + tau*arm, sd)
estimands:
  effect:
    truth: tau
    definition: E(y, arm=1) - E(y, arm=0)
analyses:
  main:
    estimator: median
    model:
      base: normal(0, 100)
      effect: normal(0, 2)
      y: normal(base + effect*arm, 4)
looks:
  - at: [n/4, n/2]
    success: P(effect > 0) > 0.999
    futility: predictive(success) < 0.05
decisions:
  success: P(effect > 0) > 0.975
  large: success and estimate(effect) > 1
subsets:
  winners: success
require:
  - {quantity: success, measure: rate, where: tau == 0, at_most: 0.025}
combine:
  larger: {contrast: (n == 400) - (n == 100), by: tau}
"""
FINAL, SETTING, LIKELIHOOD = "P(effect > 0) > 0.975", "estimator: median", "effect*arm, 4)"

# What is replaced, by what, and the line and some words of the one message that follows.
SLIPS = [
    ("seed:", "sead:", 2, "did you mean `seed`"),
    ("seed: 1", "seed: 1\nseed: 2", 3, "also on line 2"),
    ("seed: 1", "seed: true", 2, "not true or false"),
    ("seed: 1", "level: 95", 2, "less than 1"),
    ("replicates: 100", "replicates: 10,000", 3, "thousands"),
    ("replicates: 100", "replicates: 10.000", 3, "thousands"),
    ("replicates: 100", "replicates:", 3, "empty"),
    ("replicates: 100", "replicates: 1e12", 3, "100000000"),
    ("replicates: 100", "replicates: {mcse: 0.01}", 3, "`at_most` is missing"),
    ("[100, 400]", "[1,000]", 5, "ambiguous"),
    ("[100, 400]", "[100, 400, 1e9]", 5, "10,000,000"),
    ("[100, 400]", "[100, 400.000]", 5, "thousands"),
    ("[0, 1.5]", "[0, 1,5]", 6, "ambiguous"),
    ("[0, 1.5]", "[0, large]", 6, "`large` is not a number"),
    ("[0, 1.5]", "[0, '\"1\"']", 6, "not a number"),
    ("[0, 1.5]", "0-1.5", 6, "range"),
    ("[0, 1.5]", "[]", 6, "empty"),
    ("[0, 1.5]", "[0, 1.5]\n  replicates: 5000", 7, "indentation"),
    ("[0, 1.5]", "[0, 1.5]\n  value: 1", 7, "column of the results"),
    ("[0, 1.5]", "[0, 1.5]\n  name: [a, b]", 7, "one text"),
    ("  sd: 4", "\tsd: 4", 8, "tabs"),
    ("sd: 4", "sd: 4 +", 8, "ends too early"),
    ("sd: 4", "sd: 4,5", 8, "decimal point"),
    ("sd: 4", "sd:", 8, "empty"),
    ("sd: 4", "sd: -4", 13, "`sd` of normal is -4"),
    ("half:", "tau:", 9, "already defined"),
    ("half:", "half way:", 9, "cannot be a name"),
    ("generate:", "generator:", 10, "did you mean `generate`"),
    ("generate:", "data:", 10, "unknown key"),
    ("allocate(1, 1)", "allocate(1, 1, block=3)", 11, "multiple of 2"),
    ("bernoulli(0.5)", "bernoulli(50)", 12, "between 0 and 1"),
    ("bernoulli(0.5)", "bernouli(0.5)", 12, "did you mean `bernoulli`"),
    ("bernoulli(0.5)", "normal(0, 1, lower=2, upper=1)", 12, "truncated to nothing"),
    ("bernoulli(0.5)", "mixture([0.5, 0.6], [beta(1, 1), beta(2, 2)])", 12, "sum to 1"),
    ("bernoulli(0.5)", "normal(0, 1, size=1e6)", 12, "10,000"),
    ("bernoulli(0.5)", "poisson(" * 100 + "1" + ")" * 100, 12, "nested"),
    ("tau*arm", "tau*arms", 13, "did you mean `arm`"),
    ("arm=1)", "group=1)", 17, "not a data column"),
    ("truth: tau", "truth: y", 16, "varies by participant"),
    (SETTING, "estimator: mode", 20, "'mean', 'median' or 'maximum_likelihood'"),
    (SETTING, "sampler:", 20, "sampler: {}"),
    (SETTING, "sampler: {chain: 2}", 20, "did you mean `chains`"),
    (SETTING, "rows:", 20, "empty"),
    (SETTING, "rows: !missing(y)", 20, "write `not`"),
    (SETTING, "rows: ! x", 20, "write `not`"),
    (SETTING, "rows: 50", 20, "not a condition"),
    (SETTING, "known: tua", 20, "unknown name"),
    (SETTING, "python: estimate", 20, "file.py:function"),
    (SETTING, "engine: conjugate\n    sampler: {}", 20, "selects NUTS"),
    (SETTING, "decisions: {own: 0.9}", 20, "not a condition"),
    ("normal(0, 100)", "normal(0)", 22, "normal(mean, sd)"),
    ("normal(0, 100)", "normal(0, 0)", 22, "SD of 0"),
    ("normal(0, 100)", "poisson(3)", 22, "discrete prior"),
    ("normal(0, 2)", "normal(tau, 2)", 23, "known: [tau]"),
    ("normal(0, 2)", "normal(half, 2)", 23, "known: [half]"),
    ("normal(0, 2)", "normal(base, -2)", 23, "`sd` of normal"),
    (LIKELIHOOD, "effect*arm, sd)", 24, "known: [sd]"),
    (LIKELIHOOD, "effect*arm, 4, weight=effect)", 24, "depends on a parameter"),
    (LIKELIHOOD, LIKELIHOOD + "\n      rows: x == 1", 25, "indentation"),
    (LIKELIHOOD, LIKELIHOOD + "\n      x: normal(0, 1)", 25, "if `x` is a prior"),
    (LIKELIHOOD, LIKELIHOOD + "\n      b: normal(0, 1)", 25, "reaches neither"),
    ("      y: normal(base", "      Y: normal(base", 24, "did you mean `y`"),
    ("      y: normal(base + effect*arm, 4)", "", 21, "no likelihood"),
    ("effect: normal(0, 2)\n      y: normal(base + effect", "y: normal(base + 1", 21, "no line for"),
    ("seed: 1", "missing: {y: x}", 24, "rows: not missing(y)"),
    ("n/4, n/2", "n/2, n/2", 26, "in order"),
    ("n/4, n/2", "n/4, 200", 26, "past n = 100"),
    ("n/4, n/2", "n/4, n/", 26, "ends too early"),
    ("n/4, n/2", "n/8, n/2", 26, "whole number"),
    ("- at:", "- when:", 26, None),
    ("    success: P", "    sucess: P", 27, "counted apart"),
    ("    success: P", "    Success: P", 27, "counted apart"),
    ("P(effect > 0) > 0.999", "0.999", 27, "not a condition"),
    ("predictive(success)", "predictive(succes)", 28, "did you mean `success`"),
    (FINAL, "0.975", 30, "not a condition"),
    (FINAL, "sd", 30, "not a condition"),
    (FINAL, "P(effect > 0)", 30, "not a condition"),
    (FINAL, "P(effect > 0) and P(base > 0) > 0.975", 30, "not a condition"),
    (FINAL, "P(effect > 0) > 97.5", 30, "0.975"),
    (FINAL, "P(effect) > 0.975", 30, "no condition"),
    (FINAL, "P(tau > 0) > 0.975", 30, "no line of the model"),
    (FINAL, "P(efect > 0) > 0.975", 30, "did you mean `effect`"),
    (FINAL, "effect > 0", 30, "estimate(effect)"),
    (FINAL, "y > 0", 30, "varies by participant"),
    (FINAL, "P(effect > 0 > 0.975", 30, "expected `)`"),
    ("large:", "failed:", 31, "cannot name a rule"),
    ("tau == 0,", "tau == 1,", 35, "matches no scenario"),
    ("tau == 0,", 'name == "none",', 35, "only its label"),
    ("tau == 0,", "tau,", 35, "not a condition"),
    ("0.025}", "2.5}", 35, "0.025"),
    ("at_most", "atmost", 35, "did you mean `at_most`"),
    (", at_most: 0.025", "", 35, "no limit"),
    ("n == 100)", "n == 1000)", 37, "matches no scenario"),
    ("n == 100)", "n == 100 and tau == 0)", 37, "only one side"),
    ("by: tau", "by: tua", 37, "not a scenario value"),
    ("contrast:", "average:", 37, "negative weight"),
]


def problems(checked, text):
    with pytest.raises(InputError) as caught:
        checked(text)
    return caught.value.problems


def loaded(tmp_path, text):
    (tmp_path / "study.yaml").write_bytes(text.encode())
    return load(tmp_path / "study.yaml")


def test_a_good_study_resolves(checked):
    trials = checked(GOOD)
    assert [trial.scenario.label for trial in trials][:2] == ["n=100, tau=0", "n=100, tau=1.5"]
    main = trials[-1].analyses["main"]
    assert [look.at for look in main.looks] == [100, 200]
    assert list(main.program.priors) == ["base", "effect"]
    assert set(main.terms) == {"term.P(effect > 0)", "term.predictive(success)", "term.estimate(effect)"}


@pytest.mark.parametrize(("old", "new", "line", "words"), SLIPS, ids=[each[1][:40] for each in SLIPS])
def test_a_slip_gives_one_located_message(checked, old, new, line, words):
    assert GOOD.count(old) == 1
    found = problems(checked, GOOD.replace(old, new))
    assert {(Path(each.file).name, each.line) for each in found} == {("study.yaml", line)}, found
    assert all(each.hint for each in found)
    assert (words or "`at` is missing") in "\n".join(map(str, found))


def test_all_mistakes_come_at_once_in_the_order_of_the_file(checked):
    text = GOOD.replace("seed:", "sead:").replace("0.5)", "0.5").replace("(0, 2)", "(0, -2)")
    text = text.replace("n/2", "n/").replace("by: tau", "by: tua")
    assert [each.line for each in problems(checked, text)] == [2, 12, 23, 26, 37]


def test_known_lets_a_model_read_a_generating_value(checked):
    text = GOOD.replace(SETTING, "known: sd").replace(LIKELIHOOD, "effect*arm, sd)")
    assert "sd" in checked(text)[0].analyses["main"].program.inputs


def test_a_rule_is_skipped_only_if_another_analysis_follows_it(checked):
    without_looks = re.sub(r"looks:.*?decisions:", "decisions:", GOOD, flags=re.S)
    both = without_looks.replace("analyses:", "analyses:\n  plain: {python: t.py:test}")
    analyses = checked(both)[0].analyses
    assert list(analyses["plain"].skipped) == ["success", "large", "winners"]
    assert not analyses["main"].skipped
    alone = re.sub(r"  main:.*?decisions:", "decisions:", both, flags=re.S)
    assert "no analysis can follow" in problems(checked, alone)[0].cause


def test_a_union_of_grids():
    grids = [{"name": "null", "n": 50, "p": [[0.2, 0.2]]}, {"n": [50, 60], "p": [[0.2, 0.2], ["1/2", 0.1]]}]
    found = scenarios(load({"scenarios": grids}))
    assert [each.label for each in found[:2]] == ["null", "n=50, p=[0.5, 0.1]"]
    assert len(found) == 4
    with pytest.raises(InputError, match="same values"):
        scenarios(load({"scenarios": [{"name": "a", "n": 5}, {"name": "b", "n": 5}]}))


def test_yaml_does_not_reinterpret_what_was_typed(tmp_path):
    study = loaded(
        tmp_path,
        "\ufeffscenarios: {name: null, n: 010, no: [100,400], k: [maximum(1,2), 3], tiny: 1e-3}\r\n"
        "analyses:\r\n  null: &first {model: {y: normal(mu, sd=2, lower=0)}, estimator: Median}\r\n"
        "  off:\xa0{<<: *first, engine: nuts}\r\n"
        "estimands:\r\n  effect: {definition: E(y, a=1) - E(y, a=0), units: mm}\r\n"
        "looks: {at: [minimum(n, 5), n], futility: count(y) > 3}\r\n",
    )
    assert scenarios(study)[0].values == {"n": 10, "no": 100, "k": 2, "tiny": 0.001}
    assert study.analyses["null"].model == study.analyses["off"].model == {"y": parse("normal(mu,2,lower=0)")}
    assert study.analyses["off"].estimator == "median"
    assert study.estimands["effect"].definition == parse("E(y, a=1) - E(y, a=0)")
    assert study.looks[0].at == [parse("minimum(n, 5)"), parse("n")]


DOUBLINGS = "      d0: base\n" + "".join(f"      d{i + 1}: d{i} + d{i}\n" for i in range(60))


def bomb(seed, width):
    levels = [f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * width)}]" for i in range(9)]
    return "\n".join([f"a0: &a0 {seed}", *levels])


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(bomb("x", 10), id="aliases"),
        pytest.param(bomb("x" * 20_000, 2), id="long aliases"),
        pytest.param("a: &a [*a]", id="alias of itself"),
        pytest.param("a: &a {<<: *a}", id="merge of itself"),
        pytest.param("a: " + "[" * 600, id="depth"),
        pytest.param("#" * 2_000_001, id="bytes"),
        pytest.param("scenarios:\n" + "".join(f"  x{i}: [1, 2, 3]\n" for i in range(50)), id="scenarios"),
        pytest.param(GOOD.replace("      y: n", DOUBLINGS + "      y: n"), id="derived lines"),
    ],
)
def test_what_is_beyond_the_limits_is_refused(checked, text):
    assert "limit" in problems(checked, text)[0].hint


def test_a_dict_may_hold_numpy_values_but_not_itself():
    study = load({"seed": np.int64(3), "scenarios": {"n": range(10, 30, 10), "p": np.array([0.5])}})
    assert [each.values for each in scenarios(study)] == [{"n": 10, "p": 0.5}, {"n": 20, "p": 0.5}]
    loop = {}
    loop["scenarios"] = loop
    for data in (loop, {"scenarios": {"n": range(10**15)}}):
        with pytest.raises(InputError, match="too large"):
            load(data)


def test_a_file_that_is_not_a_study(tmp_path):
    for content, message in [(b"", "not a study"), (b"title: \xe9", "UTF-8"), (b"a: 1\n---\nb: 2", "YAML")]:
        (tmp_path / "study.yaml").write_bytes(content)
        with pytest.raises(InputError, match=message):
            load(tmp_path / "study.yaml")
    with pytest.raises(InputError, match="cannot be read"):
        load(tmp_path / "absent.yaml")


def test_a_study_is_rebuilt_from_its_data(tmp_path):
    study = loaded(tmp_path, GOOD.replace(SETTING, "sampler: {draws: 50, retry: [{tune: 99}]}"))
    again = load(json.loads(json.dumps(study.as_data())))
    assert dict(again) == dict(study)
    assert again.as_data() == study.as_data()
    attempts = again.analyses["main"].sampler.attempts()
    assert [(each.draws, each.tune) for each in attempts] == [(50, 400), (50, 99)]


def mutated(rng, text):
    words = re.findall(r"\w+|\s+|.", text)
    extra = [
        *"[]{}&*!|>'\"#%@`?-:,\t\n",
        "<<: ",
        "- ",
        "~",
        "null",
        "[]",
        "{}",
        "1e400",
        '"a"',
        "count()",
        "size=",
    ]
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(words))
        words[at : at + rng.choice([0, 1, 1, 3])] = rng.choices(
            rng.choice([words, extra]), k=rng.randint(0, 2)
        )
    return "".join(words)


def test_any_text_gives_a_study_or_a_located_error(checked):
    rng, outcomes = random.Random(5), set()
    for attempt in range(600):
        text = mutated(rng, GOOD if attempt % 4 else "".join(rng.sample(GOOD, 20)))
        try:
            outcomes.add(bool(checked(text)))
        except InputError as error:
            outcomes.add(False)
            assert error.problems, text
            assert all(each.file and each.line and each.cause for each in error.problems), text
    assert outcomes == {True, False}


def test_the_examples_in_the_reference_are_sound(checked):
    whole, grid, blanks = re.findall(r"```yaml\n(.*?)```", (DOCS / "study-file.md").read_text("utf-8"), re.S)
    assert (len(checked(whole)), len(checked(grid)), len(checked(blanks))) == (4, 5, 1)


def test_the_reference_names_every_key_function_and_distribution():
    words = set(re.findall(r"\w+", (DOCS / "study-file.md").read_text("utf-8")))
    sections = [Study, Analysis, Sampler, Convergence, Estimand, Requirement, Combination, Precision]
    keys = {key for section in sections for key in section.model_fields}
    assert {*keys, *RANDOM, *FUNCTIONS} - {*PRECEDENCE, "list", "nested list"} <= words


def test_the_published_json_schema_is_current():
    assert json.loads((DOCS / "study.schema.json").read_text()) == json_schema()


def test_scenarios_share_an_analysis_only_where_it_cannot_tell_them_apart(checked):
    text = """
scenarios: {n: [100, 400], tau: [0, 1], arms: [2, 3], spread: [1, 2]}
generate: {g: "allocate(1, 1)", y: "normal(tau*g, 1)"}
analyses:
  main:
    model: {m: "normal(0, spread, size=arms)", y: "normal(m[g], 1)"}
looks: {at: 50, futility: "P(m[1] > 0) > 0.99"}
"""
    trials = checked(text)
    assert len({id(trial.analyses["main"]) for trial in trials}) == 8
    for trial in trials:
        assert trial.analyses["main"].program.priors["m"].size == trial.scenario.values["arms"]
    for old, new, message in [("spread: [1, 2]", "spread: [1, 0]", "SD of 0"), ("400", "40", "past n = 40")]:
        with pytest.raises(InputError, match=message):
            checked(text.replace(old, new))


def test_choices_that_hold_commas_are_told_apart():
    assert suggest("third", ["n=10, hr=1", "n=10, hr=2"]) == "choose from: n=10, hr=1; n=10, hr=2"
