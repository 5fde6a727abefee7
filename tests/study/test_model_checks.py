"""Models that are well formed, but do not say what they seem to."""

import pytest

from calibrant.simulate.planning import make_plans
from calibrant.study.errors import InputError


def plan(lines):
    model = {"m": "normal(0, 5)"} | dict(line.split(": ") for line in lines.split("; "))
    generate = {
        "arm": "allocate(1, 1)",
        "frailty": "normal(0, 1)",
        "t": "uniform(1, 2)",
        "y": "bernoulli(0.5)",
    }
    study = {"seed": 1, "scenarios": {"n": 20, "least": 0.1}, "generate": generate, "estimands": {"m": 0}}
    return make_plans(study | {"analyses": {"main": {"model": model}}})[1][0]


@pytest.mark.parametrize(
    "lines",
    [
        "frailty: normal(m, 1); y: bernoulli(expit(m + frailty))",
        "s: half_normal(1); frailty: student_t(4, 0, s); eta: m + frailty; y: bernoulli(expit(eta))",
    ],
)
def test_a_random_effect_named_after_a_column_is_refused(lines):
    with pytest.raises(InputError, match=r"(?s)`frailty` reads like a prior.*observed=frailty"):
        plan(lines)


@pytest.mark.parametrize(
    "lines",
    [
        "frailty: normal(m, 1, observed=frailty); y: bernoulli(expit(m*frailty))",
        "frailty: normal(m*arm, 1); y: bernoulli(expit(m*frailty))",
        "frailty: normal(m, 1); y: bernoulli(expit(m), weight=frailty > 0)",
        "t: normal(m, 1); y: bernoulli(expit(m))",
    ],
)
def test_a_column_that_is_plainly_observed_may_be_modelled_and_read(lines):
    assert len(plan(lines).analyses["main"].resolved.program.likelihoods) == 2


@pytest.mark.parametrize(
    ("lines", "advice"),
    [
        ("s: student_t(4, 0, 1); y: normal(m, s)", "lower=0"),
        ("s: normal(1, 1, size=2); sd: s[arm]; y: normal(m, sd)", "lower=0"),
        ("s: uniform(-1, 3); y: normal(m, sqrt(s))", "lower=0"),
        ("s: normal(0, 1); b: normal(m, s); y: normal(b, 1)", "lower=0"),
        ("s: normal(1, 1); y: poisson(s*t*exp(m*arm))", "lower=0"),
        ("s: mixture([0.5, 0.5], [gamma(1, 1), normal(1, 1)]); t: weibull(s, exp(m))", "lower=0"),
        ("s: normal(0.5, 1); y: bernoulli(where(arm == 1, s, expit(m)))", "lower=0, upper=1"),
        ("s: gamma(1, 1); y: bernoulli(s)", "upper=1"),
    ],
)
def test_a_prior_must_stay_within_the_domain_that_it_feeds(lines, advice):
    with pytest.raises(InputError, match=f"(?s)the prior `s` allows values.*add `{advice}`"):
        plan(lines)


@pytest.mark.parametrize(
    "lines",
    [
        "s: student_t(4, 0, 1, lower=0); y: normal(m, s)",
        "s: uniform(least, 10); y: normal(m, s)",
        "s: normal(0, 1); y: normal(m, exp(s))",
        "s: normal(0, 1); y: normal(m, abs(s))",
        "s: normal(0, 1); y: normal(m, sqrt(s*s))",
        "top: gamma(2, 1); s: uniform(0, top); y: normal(m, s)",
        "s: beta(1, 1); y: bernoulli(s + m*arm)",
        "s: gamma(1, 1); y: bernoulli(0.1*s)",
    ],
)
def test_a_prior_that_fits_its_use_is_accepted(lines):
    assert "s" in plan(lines).analyses["main"].resolved.program.priors
