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

from calibrant.models.block import Block
from calibrant.models.slots import Slots
from calibrant.study.distributions import DISTRIBUTIONS, components
from calibrant.study.evaluate import interpret
from calibrant.study.expression import Call, Name, Node, Number, Text, calls, rewrite
from calibrant.study.functions import FUNCTIONS, Array
from calibrant.study.program import Likelihood, Prior, Program

type Tensor = Any  # with shape (row, vector)


def build_model(slots: Slots, data: Mapping[str, Array], transformed: bool = True) -> Any:
    """The PyMC model, holding one data set. Unless `transformed`, parameters keep their natural scale."""
    with pm.Model(check_bounds=True) as model:
        values = {name: _data(name, data[name], slots.varies(name)) for name in slots.names}
        for prior in slots.program.priors.values():
            shape = () if prior.size is None else (prior.size,)
            variable = _distribution(prior.distribution, values, shape)
            transform = (
                _transform(slots.program, prior, values) if transformed else {"default_transform": None}
            )
            values[prior.name] = model.register_rv(variable, prior.name, **transform).reshape(
                (1, prior.size or 1)
            )
        for position, likelihood in enumerate(slots.program.likelihoods):
            pm.Potential(f"likelihood {position}: {likelihood.name}", _log_likelihood(likelihood, values))
    return model


def log_density(program: Program, block: Block, points: Mapping[str, Array]) -> Array:
    """The PyMC model's log density at `(replicate, point, vector)` values of each parameter."""
    slots = Slots(program)
    data = [slots.data(block, position) for position in range(len(block))]
    if (key := repr(program)) not in _interpreted:
        model = build_model(slots, data[0], transformed=False)
        mode = pytensor.compile.Mode(linker="py", optimizer=None)
        _interpreted[key] = model, pytensor.function(model.value_vars, model.logp(), mode=mode)
    model, function = _interpreted[key]
    found = np.empty(next(iter(points.values())).shape[:2])
    with np.errstate(all="ignore"):
        for position, each in enumerate(data):
            pm.set_data(each, model=model)
            for point in range(found.shape[1]):
                values = (points[v.name][position, point].reshape((-1,) * v.ndim) for v in model.value_vars)
                found[position, point] = function(*values)
    return found


_interpreted: dict[str, tuple[Any, Any]] = {}


def _data(name: str, value: Array, varies: bool) -> Tensor:
    return pt.specify_shape(pm.Data(name, value), (None if varies else 1, value.shape[1]))


def _tensor(node: Node, values: Mapping[str, Tensor]) -> Tensor:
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
    """`expit(x)[i]` as `expit(x[i])`, and a choice of two `expit`s as one: PyTensor can then keep the logit."""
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
    row = DISTRIBUTIONS[call.function]
    kind, parameters = row.pymc(
        pm, *map(argument, call.args, (each.vector for each in row.parameters.values()))
    )
    if limits := {key: argument(node) for key, node in call.keywords}:
        return pm.Truncated.dist(kind.dist(**parameters), **limits, shape=shape)
    return kind.dist(**parameters, shape=shape)


def _transform(program: Program, prior: Prior, values: Mapping[str, Tensor]) -> dict[str, Any]:
    """How to reach the real line, where PyMC's own choice would leave the sampler a wall to run into."""
    call = prior.distribution
    if call.function == "mixture":
        return {"default_transform": _mixture_transform(call, values)}
    cutpoints = [
        x.args[1] for line in program.likelihoods for x in calls(line.distribution, "ordered_logistic")
    ]
    if Name(prior.name) in cutpoints and _bounds(call, values) == (None, None):
        return {
            "transform": pm.distributions.transforms.ordered,
            "initval": np.linspace(-1, 1, prior.size or 1),
        }
    return {}


def _mixture_transform(call: Call, values: Mapping[str, Tensor]) -> Any:
    """PyMC leaves a mixture of unlike supports untransformed; the smallest interval that holds all serves."""
    lows, highs = zip(*(_bounds(part, values) for part in components(call)), strict=True)
    low = None if any(x is None for x in lows) else pt.min(pt.stack([pt.min(x) for x in lows]))
    high = None if any(x is None for x in highs) else pt.max(pt.stack([pt.max(x) for x in highs]))
    return (
        None
        if low is None and high is None
        else pm.distributions.transforms.Interval(bounds_fn=lambda *_: (low, high))
    )


def _bounds(call: Call, values: Mapping[str, Tensor]) -> tuple[Any, Any]:
    domain = DISTRIBUTIONS[call.function].support
    low, high = call.args if call.function == "uniform" else (None, None)
    low = call.keyword("lower") or low or (None if domain.holds(np.array(-1.0)) else Number(0))
    high = call.keyword("upper") or high or (None if domain.holds(np.array(2.0)) else Number(1))
    return tuple(None if node is None else _tensor(node, values) for node in (low, high))  # type: ignore[return-value]


def _log_likelihood(likelihood: Likelihood, values: Mapping[str, Tensor]) -> Tensor:
    variable, observed = (
        _distribution(likelihood.distribution, values, None),
        _tensor(likelihood.observed, values),
    )
    terms = pm.logp(variable, observed)
    if likelihood.event:
        terms = pt.switch(_tensor(likelihood.event, values), terms, pm.logccdf(variable, observed))
    assert likelihood.weight
    return (_tensor(likelihood.weight, values) * terms).sum()
