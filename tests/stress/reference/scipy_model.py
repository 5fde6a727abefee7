"""The log density of a model's lines, from SciPy's distributions."""

import numpy as np
from scipy import special, stats

from stress.reference.expressions import Law, evaluate, piecewise_log_likelihood, support

DISTRIBUTIONS = {
    "normal": stats.norm,
    "student_t": stats.t,
    "uniform": lambda low, high: stats.uniform(low, high - low),
    "half_normal": lambda sd: stats.halfnorm(scale=sd),
    "half_cauchy": lambda scale: stats.halfcauchy(scale=scale),
    "lognormal": lambda mean, sd: stats.lognorm(sd, scale=np.exp(mean)),
    "gamma": lambda shape, rate: stats.gamma(shape, scale=1 / rate),
    "inverse_gamma": lambda shape, scale: stats.invgamma(shape, scale=scale),
    "exponential": lambda rate: stats.expon(scale=1 / rate),
    "weibull": lambda shape, scale: stats.weibull_min(shape, scale=scale),
    "beta": stats.beta,
    "bernoulli": stats.bernoulli,
    "binomial": stats.binom,
    "poisson": stats.poisson,
    "negative_binomial": lambda mean, shape: stats.nbinom(shape, shape / (shape + mean)),
}


def value_of(text, values):
    return evaluate(text, values, np, special.expit)


def log_density(law, x):
    """The log density at `x`; where `event=` is 0, the log probability of exceeding it."""
    if law.name == "mixture":
        weights, components = law.arguments
        terms = [np.log(weights[0, i]) + log_density(part, x) for i, part in enumerate(components)]
        return special.logsumexp(np.broadcast_arrays(*terms), axis=0)
    if law.name == "piecewise_exponential":
        return piecewise_log_likelihood(law, x, np)
    if law.name in ("categorical", "ordered_logistic"):
        by_category = _category_log_probabilities(law)
        return np.where(np.arange(by_category.shape[-1]) == x, by_category, 0).sum(axis=-1, keepdims=True)

    distribution = DISTRIBUTIONS[law.name](*law.arguments)
    is_count = hasattr(distribution.dist, "pmf")
    terms = distribution.logpmf(x) if is_count else distribution.logpdf(x)
    lower, upper = law.keywords.get("lower"), law.keywords.get("upper")
    if "event" in law.keywords:
        beyond = distribution.logsf(x)
        if upper is not None:
            beyond = beyond + np.log(-np.expm1(distribution.logsf(upper) - beyond))
        terms = np.where(law.keywords["event"] == 1, terms, beyond)
    if lower is not None:
        terms = terms - distribution.logsf(lower - 1 if is_count else lower)
    if upper is not None:  # the generator never gives both limits
        terms = terms - distribution.logcdf(upper)
    return terms


def _category_log_probabilities(law):
    """expit(b) - expit(a) is expit(b) expit(-a) (1 - exp(a - b)), which loses no digits."""
    if law.name == "categorical":
        return np.log(law.arguments[0])
    eta, cutpoints = law.arguments
    edges = np.concatenate([[-np.inf], cutpoints[0], [np.inf]])
    below, above = edges[:-1], edges[1:]
    return special.log_expit(above - eta) + special.log_expit(eta - below) + np.log(-np.expm1(below - above))


def priors_of(model, data):
    """The law of each parameter, for its size and support."""
    values, priors = dict(data), {}
    for name, text in model.items():
        line = value_of(text, values)
        if not isinstance(line, Law):
            values[name] = line
        elif name not in data and "observed" not in line.keywords:
            priors[name] = line
            values[name] = np.full((1, line.size), 0.5)
    return priors


def log_posterior(model, data, parameters):
    """The unnormalised log posterior at each point, and the value of every line there."""
    values, total = data | parameters, 0.0
    for name, text in model.items():
        line = value_of(text, values)
        if isinstance(line, Law):
            x = line.keywords["observed"] if "observed" in line.keywords else values[name]
            weight = line.keywords.get("weight", 1.0)
            total = total + np.where(weight > 0, weight * log_density(line, x), 0).sum(axis=(-2, -1))
        else:
            values[name] = line
    return total, values


def unconstrained_log_posterior(model, data, coordinates):
    """The same on the real line, Jacobian included. `coordinates` has an array of points for each axis."""
    coordinates, parameters, log_jacobian = iter(coordinates), {}, 0.0
    for name, law in priors_of(model, data).items():
        elements = []
        for _ in range(law.size):
            element, log_slope = _from_real_line(next(coordinates), *support(law))
            elements.append(element.reshape(-1, 1, 1))
            log_jacobian = log_jacobian + log_slope
        parameters[name] = np.concatenate(elements, axis=-1)
    total, values = log_posterior(model, data, parameters)
    return total + log_jacobian, values


def _from_real_line(u, low, high):
    """A value between `low` and `high`, and the logarithm of its derivative."""
    if np.isfinite(low) and np.isfinite(high):
        log_slope = np.log(high - low) + special.log_expit(u) + special.log_expit(-u)
        return low + (high - low) * special.expit(u), log_slope
    if np.isinf(low) and np.isinf(high):
        return u, 0.0
    distance = np.exp(np.minimum(u, 300))  # its square must not overflow
    return (low + distance if np.isfinite(low) else high - distance), u
