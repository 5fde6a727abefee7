"""A model's lines as a real `pm.Model`.

Whatever reads no parameter is worked out in NumPy and enters as `pm.Data`, so one compiled model serves
every data set and scenario. Identical rows are collapsed to one, with their count as its weight.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from cachetools import LRUCache, cached
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.traversal import toposort

from ..study.language.distributions import DISTRIBUTIONS, REAL, UNIT, components
from ..study.language.evaluate import interpret
from ..study.language.expression import (
    Call,
    Name,
    Node,
    Number,
    Text,
    calls,
    parse,
    rewrite,
    substitute,
)
from ..study.language.functions import FUNCTIONS, Array
from ..study.program import Likelihood, Prior, Program
from .batch import Batch
from .settings import own_settings
from .slots import Slots
from .truncation import Tails, truncated_prior
from .visit_graph import lkj_variable, multi_normal_log_likelihood
from .visit_slots import SUMS

type Tensor = Any  # with shape (row, vector)


def build_model(slots: Slots, data: Mapping[str, Array], transformed: bool = True) -> Any:
    """The PyMC model, holding one data set. Unless `transformed`, parameters keep their natural scale."""
    with pm.Model(check_bounds=True) as model:
        values = {name: _data(name, data[name], slots.varies(name)) for name in slots.names}
        for prior in slots.program.priors.values():
            if prior.distribution.function == "lkj":
                assert prior.size
                eta = _tensor(prior.distribution.args[0], values)[0, 0]
                values[prior.name] = lkj_variable(prior.name, eta, prior.size, transformed)
                continue
            shape = () if prior.size is None else (prior.size,)
            variable = _distribution(prior.distribution, values, shape)
            transform = (
                _transform(slots.program, prior, values) if transformed else {"default_transform": None}
            )
            registered = model.register_rv(variable, prior.name, **transform)
            values[prior.name] = registered.reshape((1, prior.size or 1))
        for position, likelihood in enumerate(slots.program.likelihoods):
            pm.Potential(f"likelihood {position}: {likelihood.name}", _log_likelihood(likelihood, values))
    return model


def log_density(program: Program, batch: Batch, points: Mapping[str, Array]) -> Array:
    """The PyMC model's log density at `(replicate, point, vector)` values of each parameter."""
    slots = Slots(program)
    data_sets = [slots.data(batch, position) for position in range(len(batch))]
    model, terms_at = _interpreted_model(program, slots, data_sets[0])
    log_densities = np.empty(next(iter(points.values())).shape[:2])
    with own_settings(), np.errstate(all="ignore"):
        for position, data in enumerate(data_sets):
            pm.set_data(data, model=model)
            for point in range(log_densities.shape[1]):
                values = [
                    points[variable.name][position, point].reshape((-1,) * variable.ndim)
                    for variable in model.value_vars
                ]
                log_densities[position, point] = sum(term.sum() for term in terms_at(*values))
    return log_densities


@cached(LRUCache(64), key=lambda program, slots, data: repr(program))
def _interpreted_model(program: Program, slots: Slots, data: Mapping[str, Array]) -> tuple[Any, Any]:
    """The model on its natural scale, and a NumPy function for the terms of its log density.

    The caller adds the terms, since PyTensor's interpreter cannot add more than 32 at once.
    """
    with own_settings():
        model = build_model(slots, data, transformed=False)
        mode = pytensor.compile.Mode(linker="py", optimizer=None)
        return model, pytensor.function(model.value_vars, model.logp(sum=False), mode=mode)


def _data(name: str, value: Array, varies: bool) -> Tensor:
    """A slot's data, with any number of rows if it `varies` by participant."""
    return pm.Data(name, value, shape=(None if varies else 1, value.shape[1]))


def _tensor(node: Node, values: Mapping[str, Tensor]) -> Tensor:
    """An expression of the study language as a PyTensor graph."""

    def leaf(part: Number | Text | Name) -> Tensor:
        return values[part.id] if isinstance(part, Name) else pt.constant(np.full((1, 1), part.value))

    def apply(call: Call, args: list[Tensor]) -> Tensor:
        if call.function == "index" and isinstance(position := call.args[1], Number):
            return args[0][:, int(position.value), None]
        function = FUNCTIONS[call.function].tensor
        assert function
        return getattr(pt, function)(*args) if isinstance(function, str) else function(pt, *args)

    return interpret(rewrite(node, _outward), leaf, apply)


def _outward(node: Node) -> Node | None:
    """`expit(x)[i]` as `expit(x[i])`, and a choice of two `expit`s as one: PyTensor then keeps the logit."""
    if not isinstance(node, Call) or node.function not in ("index", "where", "list"):
        return None
    args = [rewrite(arg, _outward) for arg in node.args]
    chosen = {"index": range(1), "where": range(1, 3), "list": range(len(args))}[node.function]
    for link in ("expit", "exp"):
        inner = {i: arg.args[0] for i in chosen if isinstance(arg := args[i], Call) and arg.function == link}
        if len(inner) == len(chosen):
            return Call(link, (Call(node.function, tuple(inner.get(i, arg) for i, arg in enumerate(args))),))
    return Call(node.function, tuple(args))


def _distribution(call: Call, values: Mapping[str, Tensor], shape: tuple[int, ...] | None) -> Any:
    """A prior's variable of this `shape`; or, with None, a likelihood's, with shape `(row, vector)`."""

    def argument(node: Node, is_vector: bool = False) -> Tensor:
        value = _tensor(node, values)
        if shape is None:
            return value[:, None] if is_vector else value
        return value[0] if is_vector or not value.broadcastable[1] else value[0, 0]

    if call.function == "mixture":
        parts = [_distribution(part, values, shape) for part in components(call)]
        return pm.Mixture.dist(argument(call.args[0], True), parts, shape=shape)
    family = DISTRIBUTIONS[call.function]
    is_vector = [domain.vector for domain in family.parameters.values()]
    arguments = [*map(argument, call.args, is_vector)]
    limits = {key: argument(node) for key, node in _limits(call).items()}
    if limits:
        assert shape is not None  # a likelihood's limits are applied by `_censored_or_truncated`
        return truncated_prior(call.function, arguments, limits, shape)
    assert family.pymc
    kind, parameters = family.pymc(pm, *arguments)
    return kind.dist(**parameters, shape=shape)


def _limits(call: Call) -> dict[str, Node]:
    """`lower=` and `upper=`. A count's are rounded inward, as PyMC takes them to be whole."""
    limits = {key: node for key, node in call.keywords if key != "size"}
    if not DISTRIBUTIONS[call.function].support.discrete:
        return limits
    rounded = {"lower": parse("-floor(-x)"), "upper": parse("floor(x)")}
    return {key: substitute(rounded[key], {"x": node}) for key, node in limits.items()}


def _transform(program: Program, prior: Prior, values: Mapping[str, Tensor]) -> dict[str, Any]:
    """How to reach the real line, where PyMC's own choice would leave the sampler a wall to run into."""
    call = prior.distribution
    if call.function == "mixture":
        return {"default_transform": _mixture_transform(program, call, values)}
    domain, limits = DISTRIBUTIONS[call.function].support, _limits(call)
    if limits:

        def bounds(*inputs: Tensor) -> tuple[Tensor, Tensor]:
            """The limits, which are the variable's last two inputs, as far as they lie within the support."""
            high = pt.minimum(inputs[-1], 1) if domain is UNIT else inputs[-1] if "upper" in limits else None
            if domain is REAL:
                return inputs[-2] if "lower" in limits else None, high
            return pt.maximum(inputs[-2], 0), high

        return {"default_transform": pm.distributions.transforms.Interval(bounds_fn=bounds)}
    cutpoints = [
        x.args[1] for line in program.likelihoods for x in calls(line.distribution, "ordered_logistic")
    ]
    if Name(prior.name) in cutpoints and domain is REAL and call.function != "uniform":
        return {
            "transform": pm.distributions.transforms.ordered,
            "initval": np.linspace(-1, 1, prior.size or 1),
        }
    return {}


def _mixture_transform(program: Program, call: Call, values: Mapping[str, Tensor]) -> Any:
    """PyMC leaves a mixture of unlike supports untransformed; the smallest interval that holds all serves."""
    lows, highs = zip(*(_bounds(program, part, values) for part in components(call)), strict=True)
    low = None if any(x is None for x in lows) else pt.min(pt.stack([pt.min(x) for x in lows]))
    high = None if any(x is None for x in highs) else pt.max(pt.stack([pt.max(x) for x in highs]))
    if low is None and high is None:
        return None
    return pm.distributions.transforms.Interval(bounds_fn=lambda *_: (low, high))


def _bounds(program: Program, call: Call, values: Mapping[str, Tensor]) -> tuple[Any, Any]:
    """The ends of a distribution's support. A transform cannot read parameters, so those do not count."""

    def first(*ends: Node | None) -> Any:
        return next((_tensor(x, values) for x in ends if x and not program.parameters_in(x)), None)

    domain = DISTRIBUTIONS[call.function].support
    low, high = call.args if call.function == "uniform" else (None, None)
    return (
        first(call.keyword("lower"), low, None if domain is REAL else Number(0)),
        first(call.keyword("upper"), high, Number(1) if domain is UNIT else None),
    )


def _log_likelihood(likelihood: Likelihood, values: Mapping[str, Tensor]) -> Tensor:
    """The sum of weight * log f(y). A weight of 0 removes its term, even one that is not finite.

    `Slots` has dropped such rows already, so only a likelihood that has no rows needs the switch.
    """
    assert likelihood.weight
    if likelihood.distribution.function == "cox":
        return _partial_log_likelihood(likelihood.distribution, values, _tensor(likelihood.weight, values))
    if likelihood.distribution.function == "multi_normal":
        return _visits_log_likelihood(likelihood, values)
    terms = _terms(likelihood.distribution, values, _tensor(likelihood.observed, values), likelihood.event)
    weight = _tensor(likelihood.weight, values)
    return (weight * terms).sum() if likelihood.axes.rows else pt.switch(weight > 0, weight * terms, 0).sum()


def _visits_log_likelihood(likelihood: Likelihood, values: Mapping[str, Tensor]) -> Tensor:
    """Return the log likelihood of a `multi_normal`, from the sums that `Slots` has made its keywords."""
    call, length = likelihood.distribution, likelihood.distribution.keyword("correlation_length")
    assert likelihood.weight and isinstance(length, Number)
    cell_mean, cell_size = _tensor(likelihood.observed, values), _tensor(likelihood.weight, values)
    mean, sd, correlation = (_tensor(argument, values) for argument in call.args)
    sums = {key: _tensor(node, values) for key, node in call.keywords if key in SUMS}
    return multi_normal_log_likelihood(
        cell_mean, cell_size, mean, sd, correlation, round(length.value), **sums
    )


def _terms(call: Call, values: Mapping[str, Tensor], observed: Tensor, event: Node | None = None) -> Tensor:
    """The log likelihood of each observation. That of a mixture is logsumexp_k(log w_k + log f_k(y))."""
    if call.function == "mixture":  # PyMC's own needs components of one shape
        weights = _tensor(call.args[0], values)
        parts = [
            pt.log(weights[:, i, None]) + _terms(part, values, observed)
            for i, part in enumerate(components(call))
        ]
        valid = weights >= 0, pt.isclose(weights.sum(-1), 1)
        return check_parameters(
            pm.math.logsumexp(pt.stack(pt.broadcast_arrays(*parts)), axis=0, keepdims=False), *valid
        )
    if event or _limits(call):
        return _censored_or_truncated(call, values, observed, event)
    direct = DISTRIBUTIONS[call.function].log_likelihood
    if direct:
        return direct(pt, observed, *(_tensor(arg, values) for arg in call.args))
    return _logp(_distribution(call, values, None), observed)


def _logp(variable: Tensor, observed: Tensor) -> Tensor:
    """PyMC forces the density of a composite variable, such as a Weibull, into that variable's own shape."""
    if isinstance(variable.owner.op, pm.SymbolicRandomVariable):
        variable = change_dist_size(variable, observed.shape)
    return pm.logp(variable, observed)


def _censored_or_truncated(
    call: Call, values: Mapping[str, Tensor], observed: Tensor, event: Node | None
) -> Tensor:
    """The terms of a likelihood that is censored or has limits, accurate far into either tail.

    With density f, between the limits a and b, an event at y has the likelihood f(y) / P(a < Y <= b), and a
    time censored at y has P(y < Y <= b) / P(a < Y <= b). A count may equal its lower limit, so a - 1 stands
    for a.
    """
    tails = Tails(call.function, [_tensor(arg, values) for arg in call.args])
    limits = {key: _tensor(node, values) for key, node in _limits(call).items()}
    lower, upper = limits.get("lower"), limits.get("upper")

    terms = _terms(call.without("lower", "upper"), values, observed)
    if event:
        checks = [node for node in toposort([terms]) if isinstance(node.op, CheckParameterValue)]
        is_event = _tensor(event, values)
        terms = pt.switch(is_event, terms, tails.log_censored(observed, upper, is_event))
        for check in checks:  # the parameters must be valid for a censored time too
            terms = check.op(terms, *check.inputs[1:])
    if not limits:
        return terms
    if upper is not None:
        terms = pt.switch(observed > upper, -np.inf, terms)
    if lower is not None:
        terms = pt.switch(observed < lower, -np.inf, terms)
        lower = lower - 1 if DISTRIBUTIONS[call.function].support.discrete else lower
    return terms - tails.log_between(lower, upper)


def _partial_log_likelihood(call: Call, values: Mapping[str, Tensor], weight: Tensor) -> Tensor:
    """Efron's log partial likelihood, on rows that `Slots` has arranged as `risk_sets` describes.

    Each predictor is measured from that of its stratum's first place, who is in every risk set, so no
    denominator underflows.
    """
    arranged = {key: _tensor(node, values)[:, 0] for key, node in call.keywords}
    eta = _tensor(call.args[0], values)[:, 0]
    eta = eta - eta[arranged["first"].astype("int64")]
    risk = weight[:, 0] * pt.exp(eta)
    if "places" in arranged:
        running = risk.reshape((-1, arranged["places"][0].astype("int64"))).cumsum(axis=1).ravel()
    else:
        running = risk.cumsum()
    denominator = (
        arranged["last_share"] * running[arranged["last"].astype("int64")]
        + arranged["before_share"] * running[arranged["before"].astype("int64")]
    )
    return (arranged["event_weight"] * eta - arranged["tie_weight"] * pt.log(denominator)).sum()
