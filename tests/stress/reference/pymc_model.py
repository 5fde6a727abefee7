"""A model's lines as a PyMC user would write them: no collapsed rows, no rewriting, no compiler."""

import functools

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import ParameterValueError
from pytensor.graph.rewriting.basic import in2out, node_rewriter

from stress.reference.expressions import Law, evaluate, piecewise_log_likelihood, support

DISTRIBUTIONS = {
    "normal": (pm.Normal, "mu", "sigma"),
    "student_t": (pm.StudentT, "nu", "mu", "sigma"),
    "uniform": (pm.Uniform, "lower", "upper"),
    "half_normal": (pm.HalfNormal, "sigma"),
    "half_cauchy": (pm.HalfCauchy, "beta"),
    "lognormal": (pm.LogNormal, "mu", "sigma"),
    "gamma": (pm.Gamma, "alpha", "beta"),
    "inverse_gamma": (pm.InverseGamma, "alpha", "beta"),
    "exponential": (pm.Exponential, "lam"),
    "weibull": (pm.Weibull, "alpha", "beta"),
    "beta": (pm.Beta, "alpha", "beta"),
    "bernoulli": (pm.Bernoulli, "p"),
    "binomial": (pm.Binomial, "n", "p"),
    "poisson": (pm.Poisson, "mu"),
    "negative_binomial": (pm.NegativeBinomial, "mu", "alpha"),
}


@node_rewriter([pt.add])
def _in_pairs(_, node):
    """PyTensor gathers a long sum into one operation, but its interpreter takes at most 32 operands."""
    return [functools.reduce(pt.add, node.inputs)] if len(node.inputs) > 16 else None


# PyTensor's usual rewrites, which make log(expit(x)) and the like stable, run by its Python interpreter.
INTERPRETED = (
    pytensor.compile.Mode(linker="py", optimizer="fast_run")
    .excluding("fusion", "inplace")
    .register((in2out(_in_pairs), 99))
)


def _variable(law, shape):
    if law.name == "mixture":
        weights, components = law.arguments
        return pm.Mixture.dist(weights[0], [_variable(part, shape) for part in components], shape=shape)
    if law.name == "categorical":
        return pm.Categorical.dist(p=law.arguments[0][:, None, :], shape=shape)
    if law.name == "ordered_logistic":
        return pm.OrderedLogistic.dist(eta=law.arguments[0], cutpoints=law.arguments[1][0], shape=shape)
    distribution, *names = DISTRIBUTIONS[law.name]
    arguments = dict(zip(names, law.arguments, strict=True))
    limits = {side: law.keywords[side].item() for side in ("lower", "upper") if side in law.keywords}
    if limits:
        return pm.Truncated.dist(distribution.dist(**arguments), **limits, shape=shape)
    return distribution.dist(**arguments, shape=shape)


def _transform(law):
    """The usual map from the real line to a prior's support."""
    low, high = support(law)
    if np.isinf(low) and np.isinf(high):
        return None
    if (low, high) == (0, np.inf):
        return pm.distributions.transforms.log
    if (low, high) == (0, 1):
        return pm.distributions.transforms.logodds
    return pm.distributions.transforms.Interval(*(None if np.isinf(end) else end for end in (low, high)))


def _log_likelihood(law, observed):
    weight = np.broadcast_to(law.keywords.get("weight", 1.0), observed.shape)
    if law.name == "piecewise_exponential":
        return pt.where(weight > 0, weight * piecewise_log_likelihood(law, observed, pt), 0).sum()
    is_event = np.broadcast_to(law.keywords.get("event", 1.0), observed.shape) == 1
    variable = _variable(law, observed.shape)
    terms = pm.logp(variable, observed)
    if not is_event.all():
        terms = pt.where(is_event, terms, pm.logccdf(variable, observed))
    return pt.where(weight > 0, weight * terms, 0).sum()


def density_and_gradient(lines, data):
    """A function of the unconstrained parameters, joined in the order of their lines."""
    values, sizes = dict(data), []
    with pm.Model() as model:
        for name, text in lines.items():
            line = evaluate(text, values, pt, pt.sigmoid)
            if not isinstance(line, Law):
                values[name] = line
            elif name in data or "observed" in line.keywords:
                pm.Potential(name, _log_likelihood(line, line.keywords.get("observed", data.get(name))))
            else:
                variable = _variable(line, (1, line.size))
                variable = model.register_rv(variable, name, default_transform=_transform(line))
                values[name] = pt.specify_shape(variable, (1, line.size))
                sizes.append(line.size)
    logp = model.logp()
    function = pytensor.function(model.value_vars, [logp, *pt.grad(logp, model.value_vars)], mode=INTERPRETED)
    ends = np.cumsum(sizes)

    def at(point):
        try:
            with np.errstate(all="ignore"):
                density, *gradients = function(*(part[None] for part in np.split(point, ends[:-1])))
        except ParameterValueError:  # inside a truncation, PyMC raises where it would otherwise give -inf
            return -np.inf, np.full(len(point), np.nan)
        return float(density), np.concatenate([gradient.ravel() for gradient in gradients])

    return at
