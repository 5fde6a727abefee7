"""Which models are conjugate, and the reason given for those that are not."""

import pytest

from calibrant.models.conjugate.recognise import recognise
from calibrant.study.language.expression import parse
from calibrant.study.language.shapes import Scope, ValueShape
from calibrant.study.program import Program


def recognised(lines):
    program, scope = Program(), Scope(dict.fromkeys(("y", "x", "arm"), ValueShape(rows=True)))
    for line in lines.split(";"):
        name, source = line.split(":")
        program.add(name.strip(), parse(source), scope)
    return recognise(program)


@pytest.mark.parametrize(
    ("lines", "description"),
    [
        ("a: normal(0, 1); y: normal(a*x, 2)", "normal likelihood, linear in normal parameters, known SD"),
        (
            "s: half_normal(1); y: normal(0, s)",
            "normal likelihood, linear in normal parameters, `s` integrated out",
        ),
        ("p: uniform(0, 1); y: bernoulli(p); e: p^2", "Bernoulli likelihood, beta prior"),
        ("r: exponential(1); y: poisson(r*x)", "Poisson likelihood, gamma prior"),
    ],
)
def test_descriptions(lines, description):
    assert recognised(lines).description == description


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("a: normal(0, 1); y: student_t(3, a, 1)", "no conjugate prior"),
        ("a: normal(0, 1); y: mixture([0.5, 0.5], [normal(a, 1), normal(0, 1)])", "no conjugate prior"),
        ("a: normal(0, 1); y: normal(a, 1, lower=0)", "truncated"),
        ("a: normal(0, 1); y: normal(a, 1, event=arm)", "censored"),
        ("a: normal(0, 1, upper=2); y: normal(a, 1)", "truncated"),
        ("p: mixture([0.5, 0.5], [beta(1, 1), beta(1, 1, lower=0.2)]); y: bernoulli(p)", "truncated"),
        ("p: uniform(0, 0.5); y: bernoulli(p)", "not conjugate"),
        ("p: mixture([0.5, 0.5], [beta(1, 1), gamma(1, 9)]); y: bernoulli(p)", "not conjugate"),
        ("a: normal(0, 1); b: normal(0, 1); y: normal(a*b, 1)", "not linear"),
        ("a: normal(0, 1); y: normal(x/a, 1)", "not linear"),
        ("a: normal(0, 1); y: normal(where(a > 0, a, x), 1)", "not linear"),
        ("a: normal(0, 1); y: normal([1, 2][a], 1)", "not linear"),
        ("a: gamma(1, 1); y: normal(a, 1)", "not normal"),
        ("s: half_normal(1); y: normal(s, s)", "not normal"),
        ("a: normal(0, 1); y: bernoulli(expit(a))", "not beta"),
        ("p: beta(1, 1); y: poisson(p)", "not gamma"),
        ("p: beta(1, 1); y: bernoulli(p/2)", "does not pick one"),
        ("p: beta(1, 1); y: bernoulli(where(arm, p, 1 - p))", "does not pick one"),
        ("a: gamma(1, 1); b: gamma(1, 1); y: poisson(a + b)", "does not pick one"),
        ("a: gamma(1, 1); b: gamma(1, 1); y: poisson(a*b)", "does not pick one"),
        ("a: gamma(1, 1); y: exponential(1/a)", "does not pick one"),
        ("a: gamma(1, 1); p: beta(a, 1); y: bernoulli(p)", "depends on the parameter `a`"),
        (
            "w: beta(1, 1); a: mixture([w, 1 - w], [normal(0, 1), normal(0, 9)]); y: normal(a, 1)",
            "depends on",
        ),
        ("s: half_normal(1, size=2); y: normal(0, s[arm])", "more than one SD"),
        ("s: half_normal(1); t: half_normal(1); a: normal(0, t); y: normal(a, s)", "more than one SD"),
        ("s: half_normal(1); a: normal(0, sqrt(s)); y: normal(a, s)", "one power"),
        ("s: half_normal(1); y: normal(0, s + 1)", "one power"),
        ("s: half_normal(1); y: normal(0, where(arm, s, 1))", "one power"),
        ("s: normal(1, 1); y: normal(0, s)", "negative SD"),
        ("s: uniform(-1, 1); y: normal(0, s)", "negative SD"),
        ("s: mixture([0.5, 0.5], [uniform(0, 1), half_normal(1)]); y: normal(0, s)", "bounded"),
        ("s: mixture([0.5, 0.5], [normal(0, 1), half_normal(1)]); y: normal(0, exp(s))", "logarithm"),
        (
            "a: mixture([0.5, 0.5], [normal(0, 1), normal(0, 9)], size=7); y: normal(a[arm], 1)",
            "combinations",
        ),
    ],
)
def test_refusals(lines, reason):
    assert reason in recognised(lines).reason
