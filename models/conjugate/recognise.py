"""Whether a model is conjugate, told from its syntax tree alone."""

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
PRIOR_OF = {"bernoulli": "beta", "binomial": "beta", "poisson": "gamma", "exponential": "gamma"}
LABELS = {"bernoulli": "Bernoulli", "poisson": "Poisson"}
_SELECTING = {"beta": ("where", "index", "list"), "gamma": ("where", "index", "list", "*", "/")}


@dataclass(frozen=True)
class NormalFactor:
    """`observed` is normal around `mean`, as a prior or a likelihood says.

    The SD is `sd`, times the unknown scale if the statement is `scaled`.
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


class _NotConjugateError(Exception):
    """Its message is the reason."""


def recognise(program: Program) -> ConjugateModel | str:
    """The conjugate form of a model, or the reason why it has none."""
    likelihoods = [line for line in program.likelihoods if program.parameters_in(line.distribution)]
    try:
        for likelihood in likelihoods:
            _check_family(likelihood)
        form = ConjugateModel(scale=_find_scale(program, likelihoods))
        for prior in program.priors.values():
            if form.scale is None or prior != form.scale.prior:
                _add_prior(form, program, prior)
        for likelihood in likelihoods:
            _add_likelihood(form, program, likelihood)
    except _NotConjugateError as reason:
        return str(reason)
    if math.prod(len(choice.statements) for choice in form.choices) > MOST_COMBINATIONS:
        return f"the normal mixture priors have more than {MOST_COMBINATIONS} combinations"
    if sum(prior.size or 1 for prior in program.priors.values()) > MOST_PARAMETERS:
        return f"there are more than {MOST_PARAMETERS} parameters"
    form.description = _describe(form, program, likelihoods)
    return form


def alternatives(distribution: Call) -> tuple[Node, list[Call]]:
    """The weights and components of a distribution. A plain one is a mixture of itself alone."""
    if distribution.function == "mixture":
        return distribution.args[0], components(distribution)
    return Number(1), [distribution]


def _check_family(likelihood: Likelihood) -> None:
    name, family = likelihood.name, likelihood.distribution.function
    if family != "normal" and family not in PRIOR_OF:
        raise _NotConjugateError(f"the {family} likelihood of `{name}` has no conjugate prior")
    if _truncated(likelihood.distribution):
        raise _NotConjugateError(f"the likelihood of `{name}` is truncated")
    if likelihood.event and family != "exponential":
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
        powers = {_power(sd, prior.name, logged) for sd in sds}
        if len(powers) == 1 and (power := powers.pop()) and math.isfinite(power):
            _check_scale_prior(program, prior, logged)
            return Scale(prior, power, logged)
    raise _NotConjugateError(f"the SDs are not multiples of one power of `{prior.name}`")


def _power(node: Node, name: str, logged: bool) -> float:
    """The k for which a tree is a constant times `name ** k`, or `exp(name) ** k`. NaN if there is none."""
    if name not in names(node):
        return 0
    match node:
        case Name() if not logged:
            return 1
        case Call("exp", (Name(),)) if logged:
            return 1
        case Call("sqrt", (base,)):
            return _power(base, name, logged) / 2
        case Call("**", (base, Number(exponent))):
            return _power(base, name, logged) * exponent
        case Call("*" | "/" as operator, (left, right)):
            return _power(left, name, logged) + _power(right, name, logged) * (1 if operator == "*" else -1)
        case Call("where", (test, left, right)) if name not in names(test):
            power = _power(left, name, logged)
            return power if power == _power(right, name, logged) else math.nan
    return math.nan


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
    if read := program.parameters_in(*nodes):
        raise _NotConjugateError(f"the distribution of `{name}` depends on the parameter `{min(read)}`")


def _add_prior(form: ConjugateModel, program: Program, prior: Prior) -> None:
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
    slots = form.normal if family == "normal" else form.rates
    start = sum(map(len, slots.values()))
    slots[name] = range(start, start + size)
    if family != "normal":
        _check_fixed(program, name, *parts)
        form.rate_priors[name] = RatePrior(family, weights, tuple(part.args for part in parts))
        return
    stated = [
        _statement(form, program, name, Name(name), part, ValueShape(size=prior.size)) for part in parts
    ]
    if len(parts) == 1:
        form.statements += stated
    else:
        form.choices += [MixtureFactor(weights, tuple(stated), element) for element in range(size)]


def _as_conjugate(distribution: Call) -> Call:
    """Rewrite uniform(0, 1) as beta(1, 1), and exponential(rate) as gamma(1, rate)."""
    match distribution:
        case Call("uniform", (Number(0), Number(1))):
            return Call("beta", (Number(1), Number(1)))
        case Call("exponential", (rate,)):
            return Call("gamma", (Number(1), rate))
    return distribution


def _statement(
    form: ConjugateModel,
    program: Program,
    name: str,
    observed: Node,
    normal: Call,
    axes: ValueShape,
    weight: Node | None = None,
) -> NormalFactor:
    """Record a normal density whose mean is linear in normal parameters, with its SD at a scale of 1."""
    mean, sd = normal.args
    if other := program.parameters_in(mean) - form.normal.keys():
        raise _NotConjugateError(f"the mean of `{name}` reads `{min(other)}`, whose prior is not normal")
    if not is_linear(mean, form.normal):
        raise _NotConjugateError(f"the mean of `{name}` is not linear in its parameters")
    scaled = bool(program.parameters_in(sd))
    if form.scale:
        sd = substitute(sd, {form.scale.prior.name: Number(0 if form.scale.logged else 1)})
    return NormalFactor(observed, mean, sd, scaled, axes, weight)


def _add_likelihood(form: ConjugateModel, program: Program, likelihood: Likelihood) -> None:
    """Record a normal likelihood, or one in which each value reads a single beta or gamma parameter."""
    name, density = likelihood.name, likelihood.distribution
    if density.function == "normal":
        form.statements.append(
            _statement(form, program, name, likelihood.observed, density, likelihood.axes, likelihood.weight)
        )
        return
    family, rate = PRIOR_OF[density.function], density.args[-1]
    _check_fixed(program, name, *density.args[:-1])
    for parameter in sorted(program.parameters_in(rate)):
        if parameter not in form.rate_priors or form.rate_priors[parameter].family != family:
            raise _NotConjugateError(
                f"the {_label(likelihood)} likelihood of `{name}` reads `{parameter}`, "
                f"whose prior is not {family}"
            )
    if not is_linear(rate, form.rates, _SELECTING[family]):
        raise _NotConjugateError(f"`{text(rate)}` does not pick one parameter for each value of `{name}`")
    form.counts.append(likelihood)


def _label(likelihood: Likelihood) -> str:
    return LABELS.get(likelihood.distribution.function, likelihood.distribution.function)


def _describe(form: ConjugateModel, program: Program, likelihoods: list[Likelihood]) -> str:
    phrases: dict[str, None] = {}
    for likelihood in likelihoods:
        if family := PRIOR_OF.get(likelihood.distribution.function):
            phrases[f"{_label(likelihood)} likelihood, {family} prior"] = None
        else:
            sd = f"`{form.scale.prior.name}` integrated out" if form.scale else "known SD"
            phrases[f"normal likelihood, linear in normal parameters, {sd}"] = None
    mixed = any(prior.distribution.function == "mixture" for prior in program.priors.values())
    return "; ".join(phrases) + (", with a mixture prior" if mixed else "")
