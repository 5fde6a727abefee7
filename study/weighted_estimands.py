"""Which weighted mean estimates each `E(...)` of a definition, in the population that the weights target."""

import math
from dataclasses import dataclass, replace

from .errors import InputError, mistake
from .language.evaluate import as_value, evaluate
from .language.expression import Call, Node, Number, downstream, is_call, names, text
from .language.shapes import Scope, ValueShape
from .schema import Study

_WRITE = {
    "ate": "no `given=`, or one on covariates alone",
    "att": "`given={a}`",
    "atc": "`given=1 - {a}`",
    "overlap": "`given=p*(1 - p)`, where p is the true probability of treatment",
}


@dataclass(frozen=True)
class Mean:
    """The mean of `outcome`, weighted by the product of `among`, in those who took the treatments `arms`.

    With no `arms` it is a plain mean of everyone. `tilt` is the `given=` of an overlap population.
    """

    outcome: Node
    arms: tuple[float, ...]
    among: tuple[Node, ...]
    tilt: Node | None = None


def weighted_means(
    study: Study, definition: Node, scope: Scope, real: bool
) -> tuple[dict[Call, Mean], ValueShape]:
    """The estimator of each mean in a definition, and the definition's axes."""
    means: dict[Call, Mean] = {}

    def axes_of_mean(call: Call) -> ValueShape:
        if len(call.args) != 1:
            raise mistake(f"`{text(call)}` has the wrong number of arguments", "write E(y, a=1)")
        means[call] = _mean(study, call, scope, real)
        for node in (means[call].outcome, *means[call].among):
            scope.single(node, f"`{text(node)}`", rows=True)
        return ValueShape()

    axes = replace(scope, special={"E": axes_of_mean}).axes(definition)
    if axes.rows or not means:
        raise mistake(
            "weights cannot estimate this definition", "write it in means, as E(y, a=1) - E(y, a=0)"
        )
    return means, axes


def not_the_target(study: Study, call: Call) -> InputError:
    """The refusal of a mean whose population is not the one that the weights target."""
    weighting = study.weighting
    assert weighting
    write = _WRITE[weighting.target].format(a=weighting.treatment[0])
    return mistake(
        f"weights with `target: {weighting.target}` do not estimate `{text(call)}`",
        f"change `target:`, or give each E(...) {write}",
    )


def _mean(study: Study, call: Call, scope: Scope, real: bool) -> Mean:
    """The estimator of one E(...).

    Its `given=` is a product. The factors that read only the treatment choose the target population, which
    the weights must match. The others select a subgroup, and must not depend on treatment.
    """
    weighting = study.weighting
    assert weighting
    treatments, given = weighting.treatment, call.keyword("given")
    set_to = dict(call.without("given", "over").keywords)
    if not set_to:
        return Mean(call.args[0], (), (given,) if given else ())
    settings = [_constant(set_to.get(name), scope) for name in treatments]
    arms = tuple(arm for arm in settings if arm is not None and arm in (0, 1))
    if set_to.keys() != set(treatments) or len(arms) < len(treatments):
        hint = f"set each treatment to 0 or 1 and nothing else, as in E(y, {'=1, '.join(treatments)}=1)"
        raise mistake(f"weights cannot estimate `{text(call)}`", hint)
    if weighting.target == "overlap":
        if not (_is_variance(given) if given else real):
            raise not_the_target(study, call)
        return Mean(call.args[0], arms, (), given)

    factors = _factors(given) if given else []
    of_arm = [node for node in factors if names(node) - scope.constants.keys() == {treatments[0]}]
    among = tuple(node for node in factors if node not in of_arm)
    target = _target_of(of_arm, treatments[0], scope)
    if target != weighting.target or names(*among) & downstream(study.lines, treatments):
        raise not_the_target(study, call)
    return Mean(call.args[0], arms, among)


def _target_of(factors: list[Node], treatment: str, scope: Scope) -> str | None:
    """The target that these functions of the treatment select; None if they favour an arm only in part."""

    def share(arm: int) -> float:
        values = scope.constants | {treatment: as_value(arm)}
        return math.prod(float(evaluate(factor, values).item()) for factor in factors)

    control, treated = share(0), share(1)
    if control == treated:
        return "ate"
    if control == 0:
        return "att"
    if treated == 0:
        return "atc"
    return None


def _constant(node: Node | None, scope: Scope) -> float | None:
    """The value of an expression that is one number in this scenario; None for any other."""
    if node is None or not scope.is_constant(node) or scope.axes(node).size:
        return None
    return float(evaluate(node, scope.constants).item())


def _factors(node: Node) -> list[Node]:
    """The factors of a product. Each side of an `and` is a factor of 0 or 1."""
    if is_call(node, "*"):
        return [factor for arg in node.args for factor in _factors(arg)]
    if is_call(node, "and"):
        return [Call("!=", (factor, Number(0))) for arg in node.args for factor in _factors(arg)]
    return [node]


def _is_variance(node: Node) -> bool:
    """Whether an expression is written as p*(1 - p) or (1 - p)*p."""
    if not is_call(node, "*"):
        return False
    left, right = node.args
    return right == Call("-", (Number(1), left)) or left == Call("-", (Number(1), right))
