"""A hint is spelt as its reader writes, and following it mends the study."""

import ast
import json
import re

import pytest

import calibrant
from calibrant import InputError
from calibrant.simulate.planning import make_plans
from calibrant.study.errors import Problem

STUDY = {
    "seed": 1,
    "scenarios": {"n": 40},
    "generate": {"trt": "allocate(1, 1)", "base": "normal(0, 1)", "site": "row % 10", "y": "normal(trt, 1)"},
    "estimands": {"a": 0},
}
PRIORS = {"a": "normal(0, 10)", "sigma": "half_normal(1)"}


def refusal(analysis, folder=None):
    study = STUDY | {"analyses": {"main": analysis}}
    if folder:
        (folder / "study.yaml").write_text(json.dumps(study), encoding="utf-8")
    with pytest.raises(InputError) as raised:
        make_plans(folder / "study.yaml" if folder else study)
    return raised.value


@pytest.mark.parametrize(
    ("line", "spelling"),
    [
        ("gaussian(a, sigma)", "write normal(mean, sd)"),
        ("gaussian", "write normal(mean, sd)"),
        ("negbinomial(exp(a), sigma)", "write negative_binomial(mean, shape)"),
        ("normal(a + trt:base, sigma)", "write b*trt*base"),
        ("normal(a + (1|site), sigma)", "u_site[site]"),
        ("normal(a + I(base^2), sigma)", "b*x^2"),
        ("normal(mu=a, sigma=sigma)", "write `mean=`"),
        ("normal(np.exp(a), sigma)", "write exp(...)"),
        ("y ~ normal(a, sigma)", "write `y: normal(a, sigma)`"),
        ("y ~ trt + s(base)", "takes no formula"),
    ],
)
def test_a_habit_gets_the_right_spelling(line, spelling, tmp_path):
    assert spelling in refusal({"model": PRIORS | {"y": line}}, tmp_path).for_command_line()


@pytest.mark.parametrize("key", ["model", "formula"])
def test_the_lines_offered_for_a_formula_make_a_valid_model(key):
    message = str(refusal({key: "y ~ trt*base + (1 | site)"}))
    offered = ast.literal_eval("{" + ", ".join(re.findall(r'`("\w+": [^`]+)`', message)) + "}")
    likelihood = offered.pop("y")
    assert likelihood == "normal(a + b_trt*trt + b_base*base + b_trt_base*trt*base + u_site[site], sigma)"
    coefficients = dict.fromkeys(["b_trt", "b_base", "b_trt_base"], "normal(0, 1)")
    model = PRIORS | coefficients | offered | {"y": likelihood}
    _, (plan,) = make_plans(STUDY | {"analyses": {"main": {"model": model}}})
    assert plan.analyses["main"].resolved.program.priors["u_site"].size == 10


def test_an_argument_of_brm_is_shown_its_place(tmp_path):
    analysis = {"model": PRIORS | {"y": "normal(a, sigma)"}, "adapt_delta": 0.99}
    assert "`sampler: {target_accept: 0.99}`" in str(refusal(analysis, tmp_path))
    assert '`"sampler": {"target_accept": 0.99}`' in str(refusal(analysis))


@pytest.mark.parametrize(
    "analysis", [{"model": 3}, {"model": {"a": {"normal": 1}}}, {"model": PRIORS | {"rows": "trt == 1"}}]
)
def test_a_dict_gets_no_advice_on_yaml(analysis):
    assert not re.search("indent|colon", str(refusal(analysis)))


@pytest.mark.parametrize(
    ("hint", "in_python"),
    [
        ("add `known: [n, tau]`", 'add `"known": ["n", "tau"]`'),
        ("add `refit: false` or `rows:`", 'add `"refit": False` or `"rows"`'),
        ('`go: {if: "f(a, b) > 1", then: conclude}`', '`"go": {"if": "f(a, b) > 1", "then": "conclude"}`'),
        ('`rows: sex == "F"`', """`"rows": 'sex == "F"'`"""),
        ("`rows: not missing(`a b`)`", "`rows: not missing(`a b`)`"),
        ("`--at 20` or `--at end`, with `--out`", '`at=20` or `at="end"`, with `out=`'),
        ("`--between 0.95 0.999`, `--refit`", "`between=(0.95, 0.999)`, `refit=True`"),
        ("`calibrant init` lists `site:z`", "`calibrant.init()` lists `site:z`"),
    ],
)
def test_code_in_a_hint_is_respelt_only_for_python(hint, in_python):
    problem = Problem("wrong", hint)
    assert str(problem) == f"wrong\n  hint: {in_python}"
    assert problem.for_command_line() == f"wrong\n  hint: {hint}"


def test_a_call_from_python_is_told_of_arguments(tmp_path):
    with pytest.raises(InputError, match="name the `out=` folder"):
        calibrant.Results(tmp_path)
