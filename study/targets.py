"""Which weighted mean estimates each `E(...)` of a definition, in the population that the weights target."""

from dataclasses import dataclass, replace

from calibrant.study.errors import InputError, mistake
from calibrant.study.evaluate import as_value, evaluate
from calibrant.study.expression import Call, Node, Number, downstream, is_call, names, text
from calibrant.study.schema import Study
from calibrant.study.shapes import Axes, Scope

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


def weighted_means(study: Study, definition: Node, scope: Scope, real: bool) -> tuple[dict[Call, Mean], Axes]:
    """The estimator of each mean in a definition, and the definition's axes."""
    found: dict[Call, Mean] = {}

    def mean(call: Call) -> Axes:
        if len(call.args) != 1:
            raise mistake(f"`{text(call)}` has the wrong number of arguments", "write E(y, a=1)")
        found[call] = its = _mean(study, call, scope, real)
        for node in (its.outcome, *its.among):
            scope.single(node, f"`{text(node)}`", rows=True)
        return Axes()

    if (axes := replace(scope, special={"E": mean}).axes(definition)).rows or not found:
        raise mistake(
            "weights cannot estimate this definition", "write it in means, as E(y, a=1) - E(y, a=0)"
        )
    return found, axes


def not_the_target(study: Study, call: Call) -> InputError:
    weighting = study.weighting
    assert weighting
    write = _WRITE[weighting.target].format(a=weighting.treatment[0])
    return mistake(
        f"weights with `target: {weighting.target}` do not estimate `{text(call)}`",
        f"change `target:`, or give each E(...) {write}",
    )


def _mean(study: Study, call: Call, scope: Scope, real: bool) -> Mean:
    weighting = study.weighting
    assert weighting
    treatments, given = weighting.treatment, call.keyword("given")
    set_to = dict(call.without("given", "over").keywords)
    if not set_to:
        return Mean(call.args[0], (), (given,) if given else ())
    arms = tuple(_constant(set_to.get(name), scope) for name in treatments)
    if set_to.keys() != set(treatments) or not set(arms) <= {0, 1}:
        hint = f"set each treatment to 0 or 1 and nothing else, as in E(y, {'=1, '.join(treatments)}=1)"
        raise mistake(f"weights cannot estimate `{text(call)}`", hint)
    if weighting.target == "overlap":
        if not (_is_variance(given) if given else real):
            raise not_the_target(study, call)
        return Mean(call.args[0], arms, (), given)

    factors = _factors(given) if given else []
    of_arm = [node for node in factors if names(node) - scope.constants.keys() == {treatments[0]}]
    among = tuple(node for node in factors if node not in of_arm)
    shares = [1.0, 1.0]
    for node in of_arm:
        for arm in (0, 1):
            shares[arm] *= evaluate(node, scope.constants | {treatments[0]: as_value(arm)}).item()
    target = "ate" if shares[0] == shares[1] else "att" if not shares[0] else "" if shares[1] else "atc"
    if target != weighting.target or names(*among) & downstream(study.lines, treatments):
        raise not_the_target(study, call)
    return Mean(call.args[0], arms, among)


def _constant(node: Node | None, scope: Scope) -> float:
    if node is None or not scope.is_constant(node) or scope.axes(node).size:
        return -1.0
    return float(evaluate(node, scope.constants).item())


def _factors(node: Node) -> list[Node]:
    if is_call(node, "*"):
        return [factor for arg in node.args for factor in _factors(arg)]
    if is_call(node, "and"):
        return [Call("!=", (factor, Number(0))) for arg in node.args for factor in _factors(arg)]
    return [node]


def _is_variance(node: Node) -> bool:
    sides = node.args if is_call(node, "*") else ()
    return any(other == Call("-", (Number(1), p)) for p, other in zip(sides, sides[::-1], strict=True))
