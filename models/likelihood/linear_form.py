"""Whether a model is a generalised linear model, told from its syntax tree alone.

It is one if each likelihood's mean is linear on the scale of its canonical link, with each parameter taken as
it stands, as its log or as its logit. So `bernoulli(p[arm])` is linear in logit(p), and
`exponential(rate*hr^arm)` in log(rate) and log(hr). A maximum of the likelihood is the same on any scale.
"""

from dataclasses import dataclass
from typing import Literal

from ...study.language.evaluate import evaluate
from ...study.language.expression import Call, Name, Node, Number, calls, names
from ...study.language.functions import Array
from ...study.program import Likelihood, Program
from ...study.ranges import prior_range
from ..conjugate.affine import is_linear

type Link = Literal["identity", "log", "logit"]

LINKS: dict[str, Link] = {
    "normal": "identity",
    "cox": "identity",
    "bernoulli": "logit",
    "binomial": "logit",
    "poisson": "log",
    "exponential": "log",
    "piecewise_exponential": "log",
}
_INVERSE = {"log": "exp", "logit": "expit"}


@dataclass(frozen=True)
class LinearLikelihood:
    """A likelihood and its linear predictor. A normal one also has the log of its SD."""

    likelihood: Likelihood
    predictor: Node
    log_sd: Node | None = None


@dataclass(frozen=True)
class LinearForm:
    """In these trees a parameter's name stands for its value on the scale that `links` gives.

    `sd` is the one parameter that the SDs of a linear normal model read, if they are unknown.
    """

    likelihoods: tuple[LinearLikelihood, ...]
    links: dict[str, Link]
    sd: str | None


class _NotLinearError(Exception):
    pass


def linear_form(program: Program) -> LinearForm | None:
    """The model as a generalised linear one, or None if it is not one."""
    scales = _Scales(program)
    try:
        likelihoods = tuple(scales.linear(likelihood) for likelihood in program.likelihoods)
    except _NotLinearError:
        return None
    in_sds = program.parameters_in(*(line.log_sd for line in likelihoods))
    if not in_sds:
        return LinearForm(likelihoods, scales.links, None)
    sd, *other_sds = in_sds
    is_in_a_mean = sd in names(*(line.predictor for line in likelihoods))
    if other_sds or program.priors[sd].size or is_in_a_mean:
        return None
    powers = {_power_of(sd, line.log_sd) if line.log_sd else None for line in likelihoods}
    return LinearForm(likelihoods, scales.links, sd) if len(powers) == 1 and all(powers) else None


def _power_of(name: str, log_sd: Node) -> float | None:
    """The number k for which `log_sd` is k times the parameter plus data; None if there is none."""
    if name not in names(log_sd):
        return 0
    match log_sd:
        case Name():
            return 1
        case Call("*", (Number(factor), inner) | (inner, Number(factor))):
            power = _power_of(name, inner)
            return None if power is None else factor * power
        case Call("/", (inner, Number(divisor))) if divisor:
            return _power_of(name, Call("*", (Number(1 / divisor), inner)))
        case Call("neg", (inner,)):
            return _power_of(name, Call("*", (Number(-1), inner)))
        case Call("index", (vector, _)):
            return _power_of(name, vector)
        case Call("where", (_, *choices)) | Call("list", [*choices]):
            power, *other_powers = {_power_of(name, choice) for choice in choices}
            return None if other_powers else power
        case Call("+" | "-" as operator, (left, right)):
            first, second = _power_of(name, left), _power_of(name, right)
            if first is not None and second is not None:
                return first + second if operator == "+" else first - second
    return None


class _Scales:
    """Rewrites expressions on the scale of a link, and records the scale on which each parameter is met."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.links: dict[str, Link] = {}

    def linear(self, likelihood: Likelihood) -> LinearLikelihood:
        call = likelihood.distribution
        can_be_censored = call.function in ("exponential", "piecewise_exponential", "cox")
        is_truncated = call.keyword("lower") or call.keyword("upper")
        if call.function not in LINKS or is_truncated or (likelihood.event and not can_be_censored):
            raise _NotLinearError
        mean, *others = call.args[::-1] if call.function == "binomial" else call.args
        predictor = self._linear(mean, LINKS[call.function])
        if call.function == "normal":
            return LinearLikelihood(likelihood, predictor, self._linear(others[0], "log"))
        if self._program.parameters_in(*others):
            raise _NotLinearError
        return LinearLikelihood(likelihood, predictor)

    def _linear(self, node: Node, link: Link) -> Node:
        linked = self._linked(node, link)
        if not is_linear(linked, self._program.priors):
            raise _NotLinearError
        return linked

    def _linked(self, node: Node, link: Link) -> Node:
        """The tree of link(node), with the link carried inwards as far as the parameters."""
        if link == "identity":
            for name in self._program.parameters_in(node):
                self._meet(name, link)
            return node
        if not self._program.parameters_in(node):
            return Call(link, (node,))
        match node:
            case Name(name):
                self._meet(name, link)
                return node
            case Call(function, (inner,)) if function == _INVERSE[link]:
                return self._linked(inner, "identity")
            case Call("index", (vector, position)) if not self._program.parameters_in(position):
                return Call("index", (self._linked(vector, link), position))
            case Call("where", (test, *branches)) if not self._program.parameters_in(test):
                return Call("where", (test, *(self._linked(branch, link) for branch in branches)))
            case Call("list", items):
                return Call("list", tuple(self._linked(item, link) for item in items))
            case Call("*" | "/" as operator, factors) if link == "log":
                return Call("+" if operator == "*" else "-", tuple(self._linked(x, link) for x in factors))
            case Call("**", (base, exponent)) if link == "log":
                return Call("*", (self._linked(exponent, "identity"), self._linked(base, link)))
            case Call("sqrt", (inner,)) if link == "log":
                return Call("*", (Number(0.5), self._linked(inner, link)))
        raise _NotLinearError

    def _meet(self, name: str, link: Link) -> None:
        """Record a parameter's scale. It must have only one, which reaches every value of its prior."""
        prior = self._program.priors[name].distribution
        low, high = prior_range(prior, _if_number)
        is_covered = {"identity": True, "log": (low >= 0).all(), "logit": ((low >= 0) & (high <= 1)).all()}
        if not is_covered[link] or self.links.setdefault(name, link) != link:
            raise _NotLinearError


def _if_number(limit: Node) -> Array | None:
    """The value of a limit that is written in numbers alone."""
    return None if names(limit) or calls(limit, "count") else evaluate(limit, {}).ravel()
