"""Each distribution of the study language, as a likelihood and as a prior."""

import math
from dataclasses import dataclass


def number(value):
    return f"{value:.14g}"


@dataclass(frozen=True)
class Family:
    """A likelihood in terms of a linear predictor `{eta}` and a positive `{nuisance}` parameter.

    A change of unit multiplies both under `location` scaling, and adds its logarithm to the intercept under
    `log`. `limit` truncates the outcome, on the scale where the unit is 1.
    """

    line: str
    scaling: str = "none"
    nuisance: float | None = None
    limit: tuple[str, float] | None = None


FAMILIES = {
    "normal": Family("normal({eta}, {nuisance})", "location", 1.0, ("lower", -1)),
    "student_t": Family("student_t(5, {eta}, {nuisance})", "location", 1.0, ("upper", 3)),
    "uniform": Family("uniform({eta} - 3*{nuisance}, {eta} + 3*{nuisance})", "location", 1.0),
    "contaminated": Family(
        "mixture([0.9, 0.1], [normal({eta}, {nuisance}), normal({eta}, 4*{nuisance})])", "location", 1.0
    ),
    "half_normal": Family("half_normal(exp({eta}))", "log", None, ("lower", 0.1)),
    "half_cauchy": Family("half_cauchy(exp({eta}))", "log", None, ("upper", 30)),
    "lognormal": Family("lognormal({eta}, {nuisance})", "log", 0.7, ("lower", 0.2)),
    "gamma": Family("gamma({nuisance}, {nuisance} / exp({eta}))", "log", 2.0, ("lower", 0.1)),
    "inverse_gamma": Family("inverse_gamma({nuisance}, exp({eta}))", "log", 3.0, ("upper", 8)),
    "exponential": Family("exponential(exp(-({eta})))", "log", None, ("lower", 0.1)),
    "weibull": Family("weibull({nuisance}, exp({eta}))", "log", 1.5, ("lower", 0.1)),
    "piecewise_exponential": Family(
        "piecewise_exponential([exp({eta}), {nuisance} * exp({eta}), 0.6], cuts=[0.4, 1.5])", "none", 0.7
    ),
    "beta": Family("beta({nuisance} * expit({eta}), {nuisance} * expit(-({eta})))", "none", 6.0),
    "bernoulli": Family("bernoulli(expit({eta}))"),
    "binomial": Family("binomial(5, expit({eta}))", limit=("lower", 1)),
    "poisson": Family("poisson(exp({eta}))", limit=("lower", 1)),
    "negative_binomial": Family("negative_binomial(exp({eta}), {nuisance})", "none", 2.0, ("lower", 1)),
    "zero_inflated": Family("mixture([0.2, 0.8], [bernoulli(0.01), poisson(exp({eta}))])"),
    "categorical": Family("categorical([expit(-({eta})), 0.4*expit({eta}), 0.6*expit({eta})])"),
    "ordered_logistic": Family("ordered_logistic({eta}, [-1, 0.2, 1.5])"),
}

# Priors on the real line, around `centre` and some multiple of `scale` wide.
REAL_PRIORS = {
    "normal": lambda centre, scale: f"normal({number(centre)}, {number(2 * scale)})",
    "vague": lambda centre, scale: f"normal({number(centre)}, {number(30 * scale)})",
    "mixture": lambda centre, scale: (
        f"mixture([0.7, 0.3], [normal({number(centre)}, {number(scale / 2)}), "
        f"normal({number(centre)}, {number(3 * scale)})])"
    ),
    "student_t": lambda centre, scale: f"student_t(4, {number(centre)}, {number(2 * scale)})",
    "uniform": lambda centre, scale: f"uniform({number(centre - 5 * scale)}, {number(centre + 6 * scale)})",
    "truncated": lambda centre, scale: (
        f"normal({number(centre)}, {number(2 * scale)}, upper={number(centre + 3 * scale)})"
    ),
}
CONJUGATE_REAL_PRIORS = ["normal", "vague", "mixture"]

# Priors on positive values of about `scale`.
POSITIVE_PRIORS = {
    "half_normal": lambda scale: f"half_normal({number(2 * scale)})",
    "half_cauchy": lambda scale: f"half_cauchy({number(scale)})",
    "lognormal": lambda scale: f"lognormal({number(math.log(scale))}, 0.8)",
    "gamma": lambda scale: f"gamma(2, {number(2 / scale)})",
    "inverse_gamma": lambda scale: f"inverse_gamma(3, {number(2 * scale)})",
    "exponential": lambda scale: f"exponential({number(1 / scale)})",
    "weibull": lambda scale: f"weibull(1.5, {number(scale)})",
    "bounded": lambda scale: f"uniform({number(scale / 10)}, {number(8 * scale)})",
    "half_t": lambda scale: f"student_t(3, 0, {number(2.5 * scale)}, lower=0)",
    "capped_gamma": lambda scale: f"gamma(2, {number(1 / scale)}, upper={number(6 * scale)})",
}

# The prior of each rate in `cells`, as (weight, a, b) components of a beta or of a gamma distribution.
CELL_PRIORS = {
    "flat": [(1, 1, 1)],
    "jeffreys": [(1, 0.5, 0.5)],
    "informative": [(1, 3, 7)],
    "robust": [(0.75, 3, 7), (0.25, 1, 1)],
}
