"""Whether a model is conjugate, told from its syntax tree alone.

A conjugate model has up to three kinds of parameter, whose posteriors are independent:
- normal parameters, where the mean of every normal prior and likelihood is linear in them, with at most one
  unknown SD to which all SDs that read it are proportional;
- beta parameters, where each Bernoulli or binomial value has exactly one of them as its probability;
- gamma parameters, where each Poisson or exponential value has a known multiple of one of them as its rate,
  and each piecewise exponential value has such a rate in every piece.
Any of these priors may be a mixture, with known weights, of its own family.
"""

import math
from dataclasses import dataclass, field

from ...study.language.distributions import REAL, components, support
from ...study.language.expression import Call, Name, Node, Number, calls, names, substitute, text
from ...study.language.shapes import ValueShape
from ...study.program import Likelihood, Prior, Program
from .affine import is_linear

# These bound the cost of a fit, and not its accuracy.
MOST_COMBINATIONS = 64  # of the components of normal mixture priors
MOST_PARAMETERS = 200
EVENT_TIMES = ("exponential", "piecewise_exponential")
PRIOR_OF = {
    "bernoulli": "beta",
    "binomial": "beta",
    "poisson": "gamma",
    **dict.fromkeys(EVENT_TIMES, "gamma"),
}
LABELS = {"bernoulli": "Bernoulli", "poisson": "Poisson", "piecewise_exponential": "piecewise exponential"}
# The functions by which a likelihood may pick its parameter. A rate may also be scaled, as by an exposure.
_SELECTING = {"beta": ("where", "index", "list"), "gamma": ("where", "index", "list", "*", "/")}


@dataclass(frozen=True)
class NormalFactor:
    """`observed` is normal around `mean`, as a prior or a likelihood says.

    The SD is `sd`, times the unknown scale if the factor is `scaled`.
    """

    observed: Node
    mean: Node
    sd: Node
    scaled: bool
    axes: ValueShape
    weight: Node | None


@dataclass(frozen=True)
class MixtureFactor:
    """One element of a parameter with a mixture prior: one of `statements` holds, with `weights`."""

    weights: Node
    statements: tuple[NormalFactor, ...]
    element: int


@dataclass(frozen=True)
class Scale:
    """The one unknown SD is `parameter ** power`, or `exp(parameter * power)` if it is `logged`."""

    prior: Prior
    power: float
    logged: bool


@dataclass(frozen=True)
class RatePrior:
    """A parameter whose elements have independent priors of one `family`, beta or gamma."""

    family: str
    weights: Node
    components: tuple[tuple[Node, ...], ...]


@dataclass
class ConjugateModel:
    """A conjugate model. `normal` and `rates` number the elements of their parameters, each from 0."""

    description: str = ""
    normal: dict[str, range] = field(default_factory=dict)
    statements: list[NormalFactor] = field(default_factory=list)
    choices: list[MixtureFactor] = field(default_factory=list)
    scale: Scale | None = None
    rates: dict[str, range] = field(default_factory=dict)
    rate_priors: dict[str, RatePrior] = field(default_factory=dict)
    counts: list[Likelihood] = field(default_factory=list)

    @property
    def coefficients(self) -> int:
        return sum(map(len, self.normal.values()))


@dataclass(frozen=True)
class NotConjugate:
    """The finding that a model has no conjugate form. This is no error: such a model is sampled."""

    reason: str

    def __str__(self) -> str:
        return self.reason


class _NotConjugateError(Exception):
    """Its message is the reason."""


def recognise(program: Program) -> ConjugateModel | NotConjugate:
    """The conjugate model of a model, or the reason why it has none."""
    likelihoods = [line for line in program.likelihoods if program.parameters_in(line.distribution)]
    try:
        for likelihood in likelihoods:
            _check_family(likelihood)
        model = ConjugateModel(scale=_find_scale(program, likelihoods))
        for prior in program.priors.values():
            if model.scale is None or prior != model.scale.prior:
                _add_prior(model, program, prior)
        for likelihood in likelihoods:
            _add_likelihood(model, program, likelihood)
    except _NotConjugateError as reason:
        return NotConjugate(str(reason))
    if math.prod(len(choice.statements) for choice in model.choices) > MOST_COMBINATIONS:
        return NotConjugate(f"the normal mixture priors have more than {MOST_COMBINATIONS} combinations")
    if sum(prior.size or 1 for prior in program.priors.values()) > MOST_PARAMETERS:
        return NotConjugate(f"there are more than {MOST_PARAMETERS} parameters")
    model.description = _describe(model, program, likelihoods)
    return model


def alternatives(distribution: Call) -> tuple[Node, list[Call]]:
    """The weights and components of a distribution. A plain one is a mixture of itself alone."""
    if distribution.function == "mixture":
        return distribution.args[0], components(distribution)
    return Number(1), [distribution]


def rate_and_others(density: Call) -> tuple[Node, tuple[Node, ...]]:
    """Return the argument of a likelihood that reads its beta or gamma parameter, and its other arguments."""
    if density.function == "piecewise_exponential":
        return density.args[0], density.args[1:]
    return density.args[-1], density.args[:-1]


def _check_family(likelihood: Likelihood) -> None:
    """Require a whole distribution that has a conjugate prior. Only `EVENT_TIMES` may be censored."""
    name, family = likelihood.name, likelihood.distribution.function
    if family != "normal" and family not in PRIOR_OF:
        raise _NotConjugateError(f"the {family} likelihood of `{name}` has no conjugate prior")
    if _truncated(likelihood.distribution):
        raise _NotConjugateError(f"the likelihood of `{name}` is truncated")
    if likelihood.event and family not in EVENT_TIMES:
        raise _NotConjugateError(f"the {family} likelihood of `{name}` is censored")


def _truncated(distribution: Call) -> bool:
    return bool(distribution.keyword("lower") or distribution.keyword("upper"))


def _find_scale(program: Program, likelihoods: list[Likelihood]) -> Scale | None:
    """Find the one parameter that normal SDs read, and the power of it to which they are all proportional."""
    densities = [line.distribution for line in likelihoods] + [
        prior.distribution for prior in program.priors.values()
    ]
    sds = [call.args[1] for density in densities for call in calls(density, "normal")]
    unknown = sorted(program.parameters_in(*sds))
    if not unknown:
        return None
    prior = program.priors[unknown[0]]
    if len(unknown) > 1 or prior.size is not None:
        raise _NotConjugateError(f"more than one SD is unknown (`{'`, `'.join(unknown)}`)")
    sds = [sd for sd in sds if prior.name in names(sd)]
    for logged in (False, True):
        power, *other_powers = {_power(sd, prior.name, logged) for sd in sds}
        if power is not None and not other_powers and power != 0 and math.isfinite(power):
            _check_scale_prior(program, prior, logged)
            return Scale(prior, power, logged)
    raise _NotConjugateError(f"the SDs are not multiples of one power of `{prior.name}`")


def _power(node: Node, name: str, logged: bool) -> float | None:
    """The k for which a tree is a constant times `name ** k`, or `exp(name) ** k`; None if there is none."""
    if name not in names(node):
        return 0
    match node:
        case Name() if not logged:
            return 1
        case Call("exp", (Name(),)) if logged:
            return 1
        case Call("sqrt", (base,)):
            power = _power(base, name, logged)
            return None if power is None else power / 2
        case Call("**", (base, Number(exponent))):
            power = _power(base, name, logged)
            return None if power is None else power * exponent
        case Call("*" | "/" as operator, (left, right)):
            left_power, right_power = _power(left, name, logged), _power(right, name, logged)
            if left_power is None or right_power is None:
                return None
            return left_power + right_power if operator == "*" else left_power - right_power
        case Call("where", (test, left, right)) if name not in names(test):
            power = _power(left, name, logged)
            return power if power == _power(right, name, logged) else None
    return None


def _check_scale_prior(program: Program, prior: Prior, logged: bool) -> None:
    """Require a fixed prior that keeps the SD positive, and that has no jump inside its support."""
    _check_fixed(program, prior.name, prior.distribution)
    parts = alternatives(prior.distribution)[1]
    for part in parts:
        if len(parts) > 1 and (_truncated(part) or part.function in ("uniform", "beta")):
            raise _NotConjugateError(f"the prior of `{prior.name}` mixes bounded distributions")
        if logged and support(part) is not REAL:
            raise _NotConjugateError(f"the logarithm of the SD, `{prior.name}`, has a {part.function} prior")
        if not logged and support(part) is REAL:
            lower = part.keyword("lower") or (part.args[0] if part.function == "uniform" else None)
            if lower is None or (isinstance(lower, Number) and lower.value < 0):
                raise _NotConjugateError(f"the prior of `{prior.name}` allows a negative SD")


def _check_fixed(program: Program, name: str, *nodes: Node) -> None:
    """Require these parts of the distribution of `name` to read no parameter."""
    read = program.parameters_in(*nodes)
    if read:
        raise _NotConjugateError(f"the distribution of `{name}` depends on the parameter `{min(read)}`")


def _add_prior(model: ConjugateModel, program: Program, prior: Prior) -> None:
    """Give a parameter its slots, and record its normal, beta or gamma prior."""
    name, size = prior.name, prior.size or 1
    weights, parts = alternatives(prior.distribution)
    if any(map(_truncated, parts)):
        raise _NotConjugateError(f"the prior of `{name}` is truncated")
    parts = [_as_conjugate(part) for part in parts]
    family = parts[0].function
    if family not in ("normal", "beta", "gamma") or any(part.function != family for part in parts):
        raise _NotConjugateError(f"the prior `{name}: {text(prior.distribution)}` is not conjugate")
    _check_fixed(program, name, weights)
    slots = model.normal if family == "normal" else model.rates
    start = sum(map(len, slots.values()))
    slots[name] = range(start, start + size)
    if family != "normal":
        _check_fixed(program, name, *parts)
        model.rate_priors[name] = RatePrior(family, weights, tuple(part.args for part in parts))
        return
    factors = [
        _normal_factor(model, program, name, Name(name), part, ValueShape(size=prior.size)) for part in parts
    ]
    if len(parts) == 1:
        model.statements += factors
    else:
        model.choices += [MixtureFactor(weights, tuple(factors), element) for element in range(size)]


def _as_conjugate(distribution: Call) -> Call:
    """Rewrite uniform(0, 1) as beta(1, 1), and exponential(rate) as gamma(1, rate)."""
    match distribution:
        case Call("uniform", (Number(0), Number(1))):
            return Call("beta", (Number(1), Number(1)))
        case Call("exponential", (rate,)):
            return Call("gamma", (Number(1), rate))
    return distribution


def _normal_factor(
    model: ConjugateModel,
    program: Program,
    name: str,
    observed: Node,
    normal: Call,
    axes: ValueShape,
    weight: Node | None = None,
) -> NormalFactor:
    """Record a normal density whose mean is linear in normal parameters, with its SD at a scale of 1."""
    mean, sd = normal.args
    not_normal = program.parameters_in(mean) - model.normal.keys()
    if not_normal:
        raise _NotConjugateError(f"the mean of `{name}` reads `{min(not_normal)}`, whose prior is not normal")
    if not is_linear(mean, model.normal):
        raise _NotConjugateError(f"the mean of `{name}` is not linear in its parameters")
    scaled = bool(program.parameters_in(sd))
    if model.scale:
        sd = substitute(sd, {model.scale.prior.name: Number(0 if model.scale.logged else 1)})
    return NormalFactor(observed, mean, sd, scaled, axes, weight)


def _add_likelihood(model: ConjugateModel, program: Program, likelihood: Likelihood) -> None:
    """Record a normal likelihood, or one in which each value reads a single beta or gamma parameter."""
    name, density = likelihood.name, likelihood.distribution
    if density.function == "normal":
        model.statements.append(
            _normal_factor(
                model, program, name, likelihood.observed, density, likelihood.axes, likelihood.weight
            )
        )
        return
    family, (rate, others) = PRIOR_OF[density.function], rate_and_others(density)
    _check_fixed(program, name, *others)
    for parameter in sorted(program.parameters_in(rate)):
        if parameter not in model.rate_priors or model.rate_priors[parameter].family != family:
            raise _NotConjugateError(
                f"the {_label(likelihood)} likelihood of `{name}` reads `{parameter}`, "
                f"whose prior is not {family}"
            )
    if not is_linear(rate, model.rates, _SELECTING[family]):
        raise _NotConjugateError(f"`{text(rate)}` does not pick one parameter for each value of `{name}`")
    model.counts.append(likelihood)


def _label(likelihood: Likelihood) -> str:
    return LABELS.get(likelihood.distribution.function, likelihood.distribution.function)


def _describe(model: ConjugateModel, program: Program, likelihoods: list[Likelihood]) -> str:
    """The model's conjugate pairs in words, each once."""
    phrases = []
    for likelihood in likelihoods:
        family = PRIOR_OF.get(likelihood.distribution.function)
        if family:
            phrases.append(f"{_label(likelihood)} likelihood, {family} prior")
        else:
            sd = f"`{model.scale.prior.name}` integrated out" if model.scale else "known SD"
            phrases.append(f"normal likelihood, linear in normal parameters, {sd}")
    mixed = any(prior.distribution.function == "mixture" for prior in program.priors.values())
    return "; ".join(dict.fromkeys(phrases)) + (", with a mixture prior" if mixed else "")
