"""Awkward hierarchical models, and the exact posterior of those that have two shared parameters.

The exact posterior shares no code with Calibrant. It sums over one even grid of the effects and of their
mean.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats
from scipy.signal import fftconvolve
from scipy.special import expit, log_expit

POINTS, SPREADS = 4001, 200


@dataclass(frozen=True)
class Grid:
    """The model theta_g = mu + spread e_g, as the exact posterior needs it.

    `log_likelihood(data, theta)` has a row for each participant. With the chance `apart`, an effect comes
    from the prior `own` instead. The estimands are `mu`, `spread`, and `p`, which is `link(theta)`.
    """

    log_likelihood: Callable
    mu: object
    log_spread_density: Callable
    thetas: tuple[float, float]
    spreads: tuple[float, float]
    link: Callable = expit
    deviation: object = stats.norm
    apart: float = 0.0
    own: object = None


@dataclass(frozen=True)
class Case:
    """A model of `n` participants in `groups` groups. `above` is the threshold of its probability."""

    n: int
    groups: int
    generate: dict
    model: dict
    above: tuple[str, float]
    grid: Grid | None = None

    def study(self) -> dict:
        sizes = {"mu": 1, "spread": 1, "effect": 1, "p": self.groups}
        estimands = [name for name in sizes if name in self.model]
        return {
            "seed": 6,
            "replicates": 4,
            "scenarios": {"n": self.n},
            "parameters": {"u": f"normal(0, 1, size={self.groups})"},
            "generate": {"g": f"row % {self.groups}", "arm": f"row // {self.groups} % 2", **self.generate},
            "estimands": {name: "0*u" if sizes[name] > 1 else 0 for name in estimands},
            "analyses": {"model": {"model": self.model, "engine": "hierarchical"}},
            "decisions": {"go": f"P({self.above[0]} > {self.above[1]}) > 0.95"},
        }


def binary(data: dict, theta: np.ndarray) -> np.ndarray:
    return data["y"] * log_expit(theta) + (1 - data["y"]) * log_expit(-theta)


def rates(count: str, exposure: str) -> Callable:
    return lambda data, theta: data[count] * theta - data[exposure] * np.exp(theta)


def baskets(groups: int, spread: str = "half_normal(1)", theta: str | None = None) -> dict:
    """A model of response rates: centred with this prior for `theta`, or else non-centred."""
    effects = {"theta": theta} if theta else {"z": f"normal(0, 1, size={groups})", "theta": "mu + spread*z"}
    return {"mu": "normal(-1, 2)", "spread": spread, **effects, "p": "expit(theta)", "y": "bernoulli(p[g])"}


def regression(groups: int, **lines: str) -> dict:
    shared = {"mu": "normal(0, 5)", "effect": "normal(0, 2)", "spread": "half_normal(1)"}
    return shared | {"z": f"normal(0, 1, size={groups})", "eta": "mu + effect*arm + spread*z[g]", **lines}


MU, HALF_NORMAL = stats.norm(-1, 2), stats.halfnorm.logpdf
BINARY = Grid(binary, MU, HALF_NORMAL, (-30, 25), (1e-4, 7))
CENSORED = {"time": "minimum(death, 2)", "died": "death < 2"}

CASES = {
    "3 groups of 8, binary": Case(
        24, 3, {"y": "bernoulli(expit(u[g] - 1))"}, baskets(3), ("p", 0.15), BINARY
    ),
    "zero counts, half-Cauchy, centred": Case(
        72,
        6,
        {"y": "bernoulli(0.01)"},
        baskets(6, "half_cauchy(0.5, upper=8)", "normal(mu, spread, size=6)"),
        ("p", 0.03),
        Grid(binary, MU, stats.halfcauchy(0, 0.5).logpdf, (-60, 20), (1e-4, 8)),
    ),
    "one outlier, normal, in thousands": Case(
        32,
        8,
        {"y": "normal(5000 + 900*(g == 0), 400)"},
        {
            "mu": "normal(0, 10000)",
            "spread": "half_cauchy(200)",
            "p": "normal(mu, spread, size=8)",
            "y": "normal(p[g], 400)",
        },
        ("p", 4900),
        Grid(
            lambda data, theta: stats.norm.logpdf(data["y"], theta, 400),
            stats.norm(0, 10000),
            stats.halfcauchy(0, 200).logpdf,
            (0, 10000),
            (0.02, 5000),
            link=lambda theta: theta,
        ),
    ),
    "100 groups of 2, binary": Case(
        200, 100, {"y": "bernoulli(expit(u[g] - 1))"}, baskets(100), ("p", 0.1), BINARY
    ),
    "counts, uniform prior, centred": Case(
        36,
        12,
        {"years": "uniform(0.2, 2)", "y": "poisson(years*exp(0.7*u[g] - 1))"},
        {
            "mu": "normal(-1, 2)",
            "spread": "uniform(0, 3)",
            "theta": "normal(mu, spread, size=12)",
            "p": "exp(theta)",
            "y": "poisson(years*p[g])",
        },
        ("p", 0.1),
        Grid(rates("y", "years"), MU, np.zeros_like, (-22, 14), (1e-4, 3), link=np.exp),
    ),
    "survival, inverse-gamma variance": Case(
        80,
        8,
        {"death": "exponential(exp(0.3*u[g] - 1))", **CENSORED},
        {
            "mu": "normal(-1, 2)",
            "variance": "inverse_gamma(0.001, 0.001)",
            "spread": "sqrt(variance)",
            "p": "normal(mu, spread, size=8)",
            "time": "exponential(exp(p[g]), event=died)",
        },
        ("p", -1.4),
        Grid(
            rates("died", "time"),
            MU,
            lambda spread: stats.invgamma(0.001, 0, 0.001).logpdf(spread**2) + np.log(spread),
            (-16, 10),
            (3e-3, 20),
            link=lambda theta: theta,
        ),
    ),
    "ExNex, 6 baskets of 20": Case(
        120,
        6,
        {"y": "bernoulli(where(g < 2, 0.55, 0.15))"},
        baskets(6, theta="mixture([0.5, 0.5], [normal(mu, spread), normal(-1, 2.5)], size=6)"),
        ("p", 0.1),
        Grid(binary, MU, HALF_NORMAL, (-22, 18), (1e-4, 7), apart=0.5, own=stats.norm(-1, 2.5)),
    ),
    "Student t effects, one outlier": Case(
        210,
        7,
        {"y": "bernoulli(where(g == 0, 0.8, 0.2))"},
        baskets(7, "half_normal(0.5)", "student_t(4, mu, spread, size=7)"),
        ("p", 0.12),
        Grid(binary, MU, stats.halfnorm(0, 0.5).logpdf, (-14, 12), (1e-4, 4), deviation=stats.t(4)),
    ),
    "3 groups of 1, normal": Case(
        3,
        3,
        {"y": "normal(u[g], 1)"},
        {
            "mu": "normal(-1, 2)",
            "spread": "exponential(1)",
            "p": "normal(mu, spread, size=3)",
            "y": "normal(p[g], 1)",
        },
        ("p", -1),
        Grid(
            lambda data, theta: stats.norm.logpdf(data["y"], theta),
            MU,
            stats.expon.logpdf,
            (-14, 12),
            (1e-4, 16),
            link=lambda theta: theta,
        ),
    ),
    "100 groups, counts that are mostly 0": Case(
        100,
        100,
        {"years": "uniform(0.5, 1)", "y": "poisson(years*exp(0.8*u[g] - 1.5))"},
        {
            "mu": "normal(-1, 2)",
            "spread": "half_normal(1)",
            "p": "normal(mu, spread, size=100)",
            "y": "poisson(years*exp(p[g]))",
        },
        ("p", -2.5),
        Grid(rates("y", "years"), MU, HALF_NORMAL, (-25, 10), (1e-4, 5), link=lambda theta: theta),
    ),
    "survival, 3 groups, one with no events": Case(
        30,
        3,
        {"death": "exponential(where(g == 0, 0.0001, 0.5))", **CENSORED},
        {
            "mu": "normal(-1, 2)",
            "spread": "half_normal(1)",
            "z": "normal(0, 1, size=3)",
            "p": "mu + spread*z",
            "time": "exponential(exp(p[g]), event=died)",
        },
        ("p", -1.5),
        Grid(rates("died", "time"), MU, HALF_NORMAL, (-30, 12), (1e-4, 7), link=lambda theta: theta),
    ),
    "5 groups of 400, binary, one outlier": Case(
        2000,
        5,
        {"y": "bernoulli(where(g == 0, 0.6, 0.2))"},
        baskets(5),
        ("p", 0.17),
        replace(BINARY, thetas=(-9, 7)),
    ),
    "9 trials with SEs from 0.01 to 10, one outlier": Case(
        9,
        9,
        {"se": "10**(3*g/8 - 2)", "y": "normal(0.05*u[g] + 3*(g == 4), se)"},
        {
            "mu": "normal(-1, 2)",
            "spread": "half_normal(1)",
            "z": "normal(0, 1, size=9)",
            "p": "mu + spread*z",
            "y": "normal(p[g], se)",
        },
        ("p", 0),
        Grid(
            lambda data, theta: stats.norm.logpdf(data["y"], theta, data["se"]),
            MU,
            HALF_NORMAL,
            (-7, 7),
            (1e-4, 5),
            link=lambda theta: theta,
        ),
    ),
    "negative binomial, 4 groups, lognormal effects": Case(
        20,
        4,
        {"y": "negative_binomial(0.02 + 3*(g == 0), 2)"},
        {
            "mu": "normal(-1, 2)",
            "spread": "half_normal(1)",
            "p": "lognormal(mu, spread, size=4)",
            "y": "negative_binomial(p[g], 2)",
        },
        ("p", 0.05),
        Grid(
            lambda data, theta: data["y"] * theta - (data["y"] + 2) * np.logaddexp(theta, np.log(2)),
            MU,
            HALF_NORMAL,
            (-25, 12),
            (1e-4, 7),
            link=np.exp,
        ),
    ),
    "ExNex, counts, two camps of 4": Case(
        32,
        8,
        {"years": "uniform(5, 15)", "y": "poisson(years*where(g < 4, 0.1, 1))"},
        {
            "mu": "normal(-1, 2)",
            "spread": "half_normal(0.25)",
            "p": "mixture([0.8, 0.2], [normal(mu, spread), normal(-1, 2.5)], size=8)",
            "y": "poisson(years*exp(p[g]))",
        },
        ("p", -2.3),
        Grid(
            rates("y", "years"),
            MU,
            stats.halfnorm(0, 0.25).logpdf,
            (-12, 9),
            (1e-4, 2),
            link=lambda theta: theta,
            apart=0.2,
            own=stats.norm(-1, 2.5),
        ),
    ),
    "random slopes, 6 sites with their own intercepts": Case(
        120,
        6,
        {"y": "bernoulli(expit(-1 + arm*(0.5 + 0.5*u[g])))"},
        {
            "a": "normal(0, 2, size=6)",
            "effect": "normal(0, 2)",
            "spread": "half_normal(0.5)",
            "p": "normal(effect, spread, size=6)",
            "y": "bernoulli(expit(a[g] + arm*p[g]))",
        },
        ("effect", 0),
    ),
    "30 groups of 2, normal, unknown SD": Case(
        60,
        30,
        {"y": "normal(0.5*arm + 0.7*u[g], 1)"},
        regression(30, sigma="half_normal(2)", y="normal(eta, sigma)"),
        ("effect", 0),
    ),
    "Weibull survival, 15 sites": Case(
        150,
        15,
        {"death": "weibull(1.5, 2*exp(0.3*arm + 0.3*u[g]))", **CENSORED},
        regression(15, k="lognormal(0, 1)", time="weibull(k, exp(eta), event=died)"),
        ("effect", 0),
    ),
    "counts, gamma effects, 10 sites": Case(
        60,
        10,
        {"y": "poisson(exp(0.5*u[g] - 0.4*arm))"},
        {
            "mu": "normal(0, 2)",
            "effect": "normal(0, 2)",
            "k": "lognormal(1.5, 0.7)",
            "p": "gamma(k, k, size=10)",
            "y": "poisson(p[g]*exp(mu + effect*arm))",
        },
        ("effect", -0.8),
    ),
    "beta-binomial, 5 baskets": Case(
        75,
        5,
        {"y": "bernoulli(expit(0.7*u[g] - 1))"},
        {
            "mu": "beta(1, 1)",
            "k": "gamma(2, 0.2)",
            "p": "beta(mu*k, (1 - mu)*k, size=5)",
            "y": "bernoulli(p[g])",
        },
        ("p", 0.15),
    ),
    "ordinal, 8 sites": Case(
        96,
        8,
        {"y": "ordered_logistic(0.6*arm + 0.5*u[g], [-1, 0, 1])"},
        {
            "cutpoints": "normal(0, 3, size=3)",
            "effect": "normal(0, 2)",
            "spread": "half_normal(1)",
            "z": "normal(0, 1, size=8)",
            "y": "ordered_logistic(effect*arm + spread*z[g], cutpoints)",
        },
        ("effect", 0),
    ),
}


def exact_posterior(case: Case, data: dict) -> dict[str, np.ndarray]:
    """For each estimand, rows of the mean, SD, 2.5% and 97.5% quantiles and the probability above the
    threshold.

    `data` holds one trial's columns, each with a row for each participant.
    """
    grid = case.grid
    theta, width = np.linspace(*grid.thetas, POINTS, retstep=True)
    by_row = grid.log_likelihood(data, theta)
    likelihoods = np.array([by_row[data["g"][:, 0] == group].sum(axis=0) for group in range(case.groups)])
    likelihoods = np.exp(likelihoods - likelihoods.max(axis=1, keepdims=True))
    own = grid.apart * grid.own.pdf(theta) * width if grid.apart else np.zeros(POINTS)
    # The cells of the spread are even in its cube root.
    spread_edges = np.linspace(*np.cbrt(grid.spreads), SPREADS + 1) ** 3
    spreads = (spread_edges[1:] + spread_edges[:-1]) / 2
    offsets = width * (np.arange(2 * POINTS) - POINTS + 0.5)

    log_masses, of_mu, of_theta = [], [], []
    for spread, cell in zip(spreads, np.diff(spread_edges), strict=True):
        kernel = (1 - grid.apart) * np.diff(grid.deviation.cdf(offsets / spread))[None]
        marginals = (
            fftconvolve(likelihoods, kernel, "same", axes=1).clip(1e-14) + (likelihoods @ own)[:, None]
        )
        log_joint = np.log(marginals).sum(axis=0) + grid.mu.logpdf(theta)
        joint = np.exp(log_joint - log_joint.max())
        others = joint / marginals  # the density of mu, given all the groups but one
        priors = fftconvolve(others, kernel, "same", axes=1).clip(0) + others.sum(axis=1, keepdims=True) * own
        log_masses.append(log_joint.max() + np.log(joint.sum() * cell) + grid.log_spread_density(spread))
        of_mu.append(joint / joint.sum())
        of_theta.append(likelihoods * priors / joint.sum())
    masses = np.exp(log_masses - np.max(log_masses))
    masses /= masses.sum()

    edges, threshold = np.append(theta - width / 2, theta[-1] + width / 2), case.above[1]
    return {
        "mu": summary(edges, [masses @ np.array(of_mu)], threshold),
        "spread": summary(spread_edges, [masses], threshold),
        "p": summary(grid.link(edges), np.tensordot(masses, np.array(of_theta), 1), threshold),
    }


def summary(edges: np.ndarray, rows: list, threshold: float) -> np.ndarray:
    middles, columns = (edges[1:] + edges[:-1]) / 2, []
    for row in rows:
        masses = row / row.sum()
        mean, below = masses @ middles, np.append(0, masses.cumsum())
        sd, ends = np.sqrt(masses @ (middles - mean) ** 2), np.interp([0.025, 0.975], below, edges)
        columns.append([mean, sd, *ends, 1 - np.interp(threshold, edges, below)])
    return np.array(columns).T
