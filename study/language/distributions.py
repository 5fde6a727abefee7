"""The distributions of the study language: one row each, for drawing, for PyMC and for print."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from ..errors import mistake
from . import correlation, piecewise, tails
from .expression import MATRIX, Call, Node, calls, chain, is_call, unchained
from .functions import Array, expit, tensor_index


@dataclass(frozen=True)
class Domain:
    """A set of values. One that is a `vector` constrains a whole vector at a time.

    No value lies beyond its `ends`.
    """

    description: str
    holds: Callable[[Array], Array]
    vector: bool = False
    discrete: bool = False
    ends: tuple[float, float] = (-np.inf, np.inf)


REAL = Domain("a finite number", np.isfinite)
POSITIVE = Domain("above 0", lambda x: (x > 0) & (x < np.inf), ends=(0, np.inf))
NON_NEGATIVE = Domain("0 or more", lambda x: (x >= 0) & (x < np.inf), ends=(0, np.inf))
UNIT = Domain("between 0 and 1", lambda x: (x >= 0) & (x <= 1), ends=(0, 1))
BINARY = Domain("0 or 1", lambda x: (x == 0) | (x == 1), discrete=True, ends=(0, 1))
COUNT = Domain(
    "a whole number, 0 or more", lambda x: (x >= 0) & (x % 1 == 0), discrete=True, ends=(0, np.inf)
)
# Floating point holds every whole number up to 2^53, about 9e15, so counts near 1e15 are still exact.
TRIALS = Domain("a whole number from 0 to 1e15", lambda x: COUNT.holds(x) & (x <= 1e15), ends=(0, np.inf))
MEAN_COUNT = Domain("from 0 to 1e15", lambda x: (x >= 0) & (x <= 1e15), ends=(0, np.inf))
SIMPLEX = Domain(
    "probabilities that sum to 1",
    lambda p: (p >= 0) & (abs(p.sum(-1, keepdims=True) - 1) < 1e-6),
    vector=True,
    ends=(0, 1),
)
ASCENDING = Domain("in ascending order", lambda c: np.diff(c, prepend=-np.inf) > 0, vector=True)
RATES = replace(NON_NEGATIVE, vector=True)
# A piece may be empty, so that a delay of 0 needs no line of its own.
CUTS = Domain(
    "times of 0 or more, in ascending order",
    lambda c: (np.diff(c, prepend=0) >= 0) & (c < np.inf),
    vector=True,
    ends=(0, np.inf),
)
# Whether correlations are positive definite depends on the number of visits, and is checked where that is
# known.
CORRELATIONS = Domain("correlations between -1 and 1", np.isfinite, vector=True, ends=(-1, 1))


@dataclass(frozen=True)
class Distribution:
    """One row of the table. Each function takes the parameters, in order, after the arguments shown.

    `scipy(stats)` gives a frozen distribution and `pymc(pm)` a class with its arguments. A distribution
    on a few categories has `probabilities()` in place of `scipy`. `draw(rng, shape)` and `ppf(u)` are
    optional: they are faster ways to what `scipy` gives. `requires()` is a condition across parameters.
    `log_survival(pt, x)` is log P(X > x) and `log_cdf(pt, x)` log P(X ≤ x) in PyTensor, far into the tails,
    and `log_likelihood(pt, x)` is log P(X = x), where PyMC's own is slow. A distribution that PyMC lacks has
    those two in place of `pymc`, and cannot be a prior.

    A distribution with a `length()` is `joint`: it draws a whole vector at once, and has no `scipy` or
    `pymc`.
    """

    label: str
    parameters: dict[str, Domain]
    support: Domain
    pymc: Callable[..., tuple[Any, dict[str, Any]]] | None
    scipy: Callable[..., Any] | None = None
    probabilities: Callable[..., Array] | None = None
    mean: Callable[..., Array] | None = None
    draw: Callable[..., Array] | None = None
    ppf: Callable[..., Array] | None = None
    requires: Callable[..., Array] | None = None
    log_survival: Callable[..., Any] | None = None
    log_cdf: Callable[..., Any] | None = None
    log_likelihood: Callable[..., Any] | None = None
    partial: bool = False  # it is a likelihood of the order of events, with no density and nothing to draw
    length: Callable[..., int] | None = None

    @property
    def joint(self) -> bool:
        """Whether the elements of a draw depend on each other."""
        return self.length is not None

    def frozen(self, *parameters: Array) -> Any:
        """Return SciPy's distribution at these parameters."""
        assert self.scipy
        return self.scipy(scipy.stats, *parameters)

    def quantile(self, u: Array, *parameters: Array) -> Array:
        """Return F^-1(u), the inverse of the distribution function."""
        if self.ppf:
            return self.ppf(u, *parameters)
        if self.probabilities:
            edges = self.probabilities(*parameters).cumsum(-1)
            return sum((u >= edges[..., i, None] for i in range(edges.shape[-1] - 1)), np.zeros(u.shape))
        return np.asarray(self.frozen(*parameters).ppf(u))

    def check(self, name: str, *parameters: Array) -> None:
        """Refuse parameter values at which the distribution does not exist."""
        for (parameter, domain), value in zip(self.parameters.items(), parameters, strict=True):
            valid = domain.holds(value)
            if not valid.all():
                invalid = value[~valid.all(-1)][0] if domain.vector else value[~valid][:1]
                raise mistake(
                    f"`{parameter}` of {name} is {', '.join(f'{x:g}' for x in invalid[:10])}",
                    f"it must be {domain.description}",
                )
        if self.requires and not self.requires(*parameters).all():
            raise mistake(f"the parameters of {name} are in the wrong order", "the lower comes first")


def _normal(rng: np.random.Generator, shape: tuple[int, ...], mean: Array, sd: Array) -> Array:
    """Draw mean + sd Z in place, which saves two temporary arrays."""
    drawn = rng.standard_normal(shape)
    drawn *= sd
    drawn += mean
    return drawn


def _half_normal_log_survival(pt: Any, x: Any, sd: Any) -> Any:
    """Return log erfc(z), with z = x/(sd sqrt(2)), as log erfcx(z) - z^2, which does not underflow."""
    z = x / sd / np.sqrt(2)
    return pt.log(pt.erfcx(z)) - z**2


def _ordered_probabilities(eta: Array, cutpoints: Array) -> Array:
    """Return the proportional-odds probabilities, the differences of P(Y <= k) = expit(c_k - eta)."""
    return np.diff(expit(cutpoints - eta), prepend=0.0, append=1.0)


def _ordered_log_likelihood(pt: Any, x: Any, eta: Any, cutpoints: Any) -> Any:
    """Return log P(Y = x) under proportional odds, from the cutpoints a < b on either side of x.

    The probability expit(b - eta) - expit(a - eta) has the logarithm

        log(1 - exp(a - b)) - softplus(a - eta) - softplus(eta - b),

    and an end category keeps only the term of its one cutpoint. PyMC works out every category's probability.
    """
    last, edge = cutpoints.shape[1], pt.zeros_like(cutpoints[:, :1])
    below, above = (tensor_index(pt, cutpoints, pt.clip(i, 0, last - 1)) for i in (x - 1, x))
    gaps = cutpoints[:, :-1] - cutpoints[:, 1:]
    widths = pt.switch((gaps <= 0).all(), pt.concatenate([edge, pt.log1mexp(gaps), edge], axis=1), -np.inf)
    tails = (x > 0) * pt.softplus(below - eta) + (x < last) * pt.softplus(eta - above)
    return tensor_index(pt, widths, x) - tails


DISTRIBUTIONS: dict[str, Distribution] = {
    "normal": Distribution(
        "Normal",
        {"mean": REAL, "sd": NON_NEGATIVE},
        REAL,
        lambda pm, mean, sd: (pm.Normal, {"mu": mean, "sigma": sd}),
        lambda stats, mean, sd: stats.norm(mean, sd),
        mean=lambda mean, sd: mean,
        draw=_normal,
        ppf=lambda u, mean, sd: scipy.special.ndtri(u) * sd + mean,
        log_survival=lambda pt, x, mean, sd: tails.log_normal_survival(pt, (x - mean) / sd),
        log_cdf=lambda pt, x, mean, sd: tails.log_normal_survival(pt, (mean - x) / sd),
    ),
    "multi_normal": Distribution(
        "Multivariate-normal",
        {"mean": REAL, "sd": NON_NEGATIVE, "corr": CORRELATIONS},
        REAL,
        None,
        ppf=correlation.multi_normal_quantile,
        length=correlation.multi_normal_length,
    ),
    "lkj": Distribution(
        "LKJ",
        {"eta": POSITIVE, "size": COUNT},
        CORRELATIONS,
        None,
        ppf=correlation.lkj_quantile,
        length=correlation.lkj_length,
    ),
    "student_t": Distribution(
        "Student-t",
        {"df": POSITIVE, "mean": REAL, "scale": POSITIVE},
        REAL,
        lambda pm, df, mean, scale: (pm.StudentT, {"nu": df, "mu": mean, "sigma": scale}),
        lambda stats, df, mean, scale: stats.t(df, mean, scale),
        draw=lambda rng, shape, df, mean, scale: rng.standard_t(df, shape) * scale + mean,
        log_survival=tails.log_t_survival,
        log_cdf=lambda pt, x, df, mean, scale: tails.log_t_survival(pt, -x, df, -mean, scale),
    ),
    "half_normal": Distribution(
        "Half-normal",
        {"sd": POSITIVE},
        NON_NEGATIVE,
        lambda pm, sd: (pm.HalfNormal, {"sigma": sd}),
        lambda stats, sd: stats.halfnorm(0, sd),
        draw=lambda rng, shape, sd: abs(rng.standard_normal(shape)) * sd,
        log_survival=_half_normal_log_survival,
        log_cdf=lambda pt, x, sd: pt.log(pt.erf(x / sd / np.sqrt(2))),
    ),
    "half_cauchy": Distribution(
        "Half-Cauchy",
        {"scale": POSITIVE},
        NON_NEGATIVE,
        lambda pm, scale: (pm.HalfCauchy, {"beta": scale}),
        lambda stats, scale: stats.halfcauchy(0, scale),
        log_survival=lambda pt, x, scale: pt.log(pt.arctan2(scale, x) * 2 / np.pi),
        log_cdf=lambda pt, x, scale: pt.log(pt.arctan2(x, scale) * 2 / np.pi),
    ),
    "lognormal": Distribution(
        "Lognormal",
        {"mean": REAL, "sd": NON_NEGATIVE},
        POSITIVE,
        lambda pm, mean, sd: (pm.LogNormal, {"mu": mean, "sigma": sd}),
        lambda stats, mean, sd: stats.lognorm(sd, 0, np.exp(mean)),
        mean=lambda mean, sd: np.exp(mean + sd**2 / 2),
        draw=lambda rng, shape, mean, sd: np.exp(_normal(rng, shape, mean, sd)),
        ppf=lambda u, mean, sd: np.exp(scipy.special.ndtri(u) * sd + mean),
        log_survival=lambda pt, x, mean, sd: tails.log_normal_survival(pt, (pt.log(x) - mean) / sd),
        log_cdf=lambda pt, x, mean, sd: tails.log_normal_survival(pt, (mean - pt.log(x)) / sd),
    ),
    "uniform": Distribution(
        "Uniform",
        {"low": REAL, "high": REAL},
        REAL,
        lambda pm, low, high: (pm.Uniform, {"lower": low, "upper": high}),
        lambda stats, low, high: stats.uniform(low, high - low),
        mean=lambda low, high: (low + high) / 2,
        ppf=lambda u, low, high: low + u * (high - low),
        requires=np.less_equal,
        log_survival=lambda pt, x, low, high: pt.log(pt.clip((high - x) / (high - low), 0, 1)),
        log_cdf=lambda pt, x, low, high: pt.log(pt.clip((x - low) / (high - low), 0, 1)),
    ),
    "beta": Distribution(
        "Beta",
        {"a": POSITIVE, "b": POSITIVE},
        UNIT,
        lambda pm, a, b: (pm.Beta, {"alpha": a, "beta": b}),
        lambda stats, a, b: stats.beta(a, b),
        draw=lambda rng, shape, a, b: rng.beta(a, b, shape),
        log_survival=lambda pt, x, a, b: tails.log_incomplete_beta(pt, b, a, 1 - x),
        log_cdf=lambda pt, x, a, b: tails.log_incomplete_beta(pt, a, b, x),
    ),
    "gamma": Distribution(
        "Gamma",
        {"shape": POSITIVE, "rate": POSITIVE},
        POSITIVE,
        lambda pm, k, rate: (pm.Gamma, {"alpha": k, "beta": rate}),
        lambda stats, k, rate: stats.gamma(k, 0, 1 / rate),
        draw=lambda rng, shape, k, rate: rng.standard_gamma(k, shape) / rate,
        log_survival=lambda pt, x, k, rate: tails.log_upper_gamma(pt, k, rate * x),
        log_cdf=lambda pt, x, k, rate: tails.log_lower_gamma(pt, k, rate * x),
    ),
    "inverse_gamma": Distribution(
        "Inverse-gamma",
        {"shape": POSITIVE, "scale": POSITIVE},
        POSITIVE,
        lambda pm, k, scale: (pm.InverseGamma, {"alpha": k, "beta": scale}),
        lambda stats, k, scale: stats.invgamma(k, 0, scale),
        draw=lambda rng, shape, k, scale: scale / rng.standard_gamma(k, shape),
        log_survival=lambda pt, x, k, scale: tails.log_lower_gamma(pt, k, scale / x),
        log_cdf=lambda pt, x, k, scale: tails.log_upper_gamma(pt, k, scale / x),
    ),
    "exponential": Distribution(
        "Exponential",
        {"rate": NON_NEGATIVE},
        NON_NEGATIVE,
        lambda pm, rate: (pm.Exponential, {"lam": rate}),
        lambda stats, rate: stats.expon(0, 1 / rate),
        mean=lambda rate: 1 / rate,
        draw=lambda rng, shape, rate: rng.standard_exponential(shape) / rate,
        ppf=lambda u, rate: -np.log1p(-u) / rate,
        log_survival=lambda pt, x, rate: -rate * x,
        log_cdf=lambda pt, x, rate: pt.log1mexp(-rate * x),
    ),
    "piecewise_exponential": Distribution(
        "Piecewise-exponential",
        {"rates": RATES, "cuts": CUTS},
        NON_NEGATIVE,
        None,
        lambda stats, rates, cuts: piecewise.PiecewiseExponential(rates, cuts),
        ppf=lambda u, rates, cuts: piecewise.PiecewiseExponential(rates, cuts).ppf(u),
        log_survival=piecewise.log_survival,
        log_cdf=lambda pt, x, rates, cuts: pt.log1mexp(piecewise.log_survival(pt, x, rates, cuts)),
        log_likelihood=piecewise.log_density,
    ),
    "weibull": Distribution(
        "Weibull",
        {"shape": POSITIVE, "scale": POSITIVE},
        POSITIVE,
        lambda pm, k, scale: (pm.Weibull, {"alpha": k, "beta": scale}),
        lambda stats, k, scale: stats.weibull_min(k, 0, scale),
        ppf=lambda u, k, scale: scale * (-np.log1p(-u)) ** (1 / k),
        log_survival=lambda pt, x, k, scale: -((x / scale) ** k),
        log_cdf=tails.log_weibull_cdf,
    ),
    "cox": Distribution("Cox", {"eta": REAL}, NON_NEGATIVE, None, partial=True),
    "bernoulli": Distribution(
        "Bernoulli",
        {"p": UNIT},
        BINARY,
        lambda pm, p: (pm.Bernoulli, {"p": p}),
        probabilities=lambda p: np.concatenate([1 - p, p], axis=-1),
        mean=lambda p: p,
        ppf=lambda u, p: (u >= 1 - p).astype(float),
    ),
    "binomial": Distribution(
        "Binomial",
        {"trials": TRIALS, "p": UNIT},
        COUNT,
        lambda pm, trials, p: (pm.Binomial, {"n": trials, "p": p}),
        lambda stats, trials, p: stats.binom(trials, p),
        mean=lambda trials, p: trials * p,
        draw=lambda rng, shape, trials, p: rng.binomial(trials.astype(int), p, shape),
        log_survival=lambda pt, x, trials, p: tails.log_incomplete_beta(pt, x + 1, trials - x, p),
        log_cdf=lambda pt, x, trials, p: tails.log_incomplete_beta(pt, trials - x, x + 1, 1 - p),
    ),
    "poisson": Distribution(
        "Poisson",
        {"mean": MEAN_COUNT},
        COUNT,
        lambda pm, mean: (pm.Poisson, {"mu": mean}),
        lambda stats, mean: stats.poisson(mean),
        mean=lambda mean: mean,
        draw=lambda rng, shape, mean: rng.poisson(mean, shape),
        log_survival=lambda pt, x, mean: tails.log_lower_gamma(pt, x + 1, mean),
        log_cdf=lambda pt, x, mean: tails.log_upper_gamma(pt, x + 1, mean),
    ),
    "negative_binomial": Distribution(
        "Negative-binomial",
        {"mean": MEAN_COUNT, "shape": POSITIVE},
        COUNT,
        lambda pm, mean, k: (pm.NegativeBinomial, {"mu": mean, "alpha": k}),
        lambda stats, mean, k: stats.nbinom(k, k / (k + mean)),
        mean=lambda mean, k: mean,
        draw=lambda rng, shape, mean, k: rng.negative_binomial(k, k / (k + mean), shape),
        log_survival=tails.log_negative_binomial_survival,
        log_cdf=lambda pt, x, mean, k: tails.log_incomplete_beta(pt, k, x + 1, k / (k + mean)),
    ),
    "categorical": Distribution(
        "Categorical",
        {"probabilities": SIMPLEX},
        COUNT,
        lambda pm, p: (pm.Categorical, {"p": p}),
        probabilities=lambda p: p,
    ),
    "ordered_logistic": Distribution(
        "Ordered-logistic",
        {"eta": REAL, "cutpoints": ASCENDING},
        COUNT,
        lambda pm, eta, cutpoints: (pm.OrderedLogistic, {"eta": eta, "cutpoints": cutpoints}),
        probabilities=_ordered_probabilities,
        log_likelihood=_ordered_log_likelihood,
    ),
}
JOINT = tuple(name for name, row in DISTRIBUTIONS.items() if row.joint)
RANDOM = (*DISTRIBUTIONS, "mixture", "allocate", "accrue")


def without_draws(lines: Mapping[str, Node]) -> dict[str, Node]:
    """Return the lines that compute their values, and draw nothing."""
    return {name: line for name, line in lines.items() if not calls(line, *RANDOM)}


def components(mixture: Call) -> list[Call]:
    """Return the component distributions of `mixture(weights, [components])`."""
    listed = mixture.args[1]
    assert isinstance(listed, Call)
    return [part for part in listed.args if isinstance(part, Call)]


def support(call: Call) -> Domain:
    """Return the values that a distribution can take, before any truncation."""
    if call.function != "mixture":
        return DISTRIBUTIONS[call.function].support
    supports = {support(part) for part in components(call)}
    if len(supports) == 1:
        return supports.pop()
    if REAL in supports:
        return REAL
    return COUNT if COUNT in supports else NON_NEGATIVE


def by_position(node: Node) -> Node:
    """Put named parameters, as in `normal(0, sd=2)`, in their places among the arguments.

    A chain of comparisons stays one only if it draws. Any other is the same as its links joined by `and`.
    A list of lists becomes a correlation matrix.
    """
    if not isinstance(node, Call):
        return node
    if node.chained and calls(node, *RANDOM):
        operands, operators = unchained(node)
        return chain([by_position(operand) for operand in operands], operators)
    args = [by_position(arg) for arg in node.args]
    keywords = {key: by_position(value) for key, value in node.keywords}
    if node.function == "list" and args and all(is_call(arg, "list") for arg in args):
        return Call(MATRIX, tuple(args))
    if node.function in DISTRIBUTIONS:
        for parameter in list(DISTRIBUTIONS[node.function].parameters)[len(args) :]:
            if parameter not in keywords:
                break
            args.append(keywords.pop(parameter))
    return Call(node.function, tuple(args), tuple(keywords.items()), node.written)
