"""Whether a rule's rate may be called a type I error or power. In any doubt it is called neither."""

import math
from collections.abc import Mapping

from ...results.rows import stem
from ...study.errors import InputError
from ...study.language.expression import Call, Name, Node, names
from ...study.requirements import per_scenario
from ..view import Row, View

TYPE_I_ERROR, POWER = "type I error", "power"
# `P(effect < 0) > 0.8` could as well stop for futility: only its name says that a rule is the trial's claim.
# A name is never enough, though. `reject` is not among them, since a phase II trial rejects the treatment.
CLAIMS = {"success", "efficacy", "go", "win", "superior", "superiority"}
CLAIMS |= {"noninferior", "non_inferior", "noninferiority", "non_inferiority"}


def reading(view: View, row: Row) -> str:
    """`TYPE_I_ERROR` where the claim of the row's rule is false, `POWER` where it is true, or nothing."""
    if not (claim := claim_of(view, row)):
        return ""
    estimand, null = claim.args
    assert isinstance(estimand, Name)
    element = estimand.id + row.quantity.removeprefix(stem(row.quantity))
    # A model may use an estimand's name for something else, if it does not estimate it.
    is_estimated = view.get((row.scenario, row.analysis), element, "truth").attempted
    if not is_estimated or not (truth := view.truths.get((row.scenario, element))):
        return ""
    limit = _number(view, row, null)
    beyond = (truth["value"] - limit) * _direction(claim, estimand, {})
    if math.isnan(beyond) or abs(beyond) < 5 * truth["error"]:
        return ""
    return POWER if beyond > 1e-12 * max(1, abs(limit)) else TYPE_I_ERROR


def claim_of(view: View, row: Row) -> Call | None:
    """What the rule claims, such as `effect > 0`, if it does so at every look and is the only way to."""
    rule, decisions = stem(row.quantity), view.decisions(row.analysis)
    if rule.lower() not in CLAIMS or "@" in row.quantity:
        return None
    stops = [(name, form) for look in view.study.looks for name, form in look.rules.items()]
    claims = {_claim(view, row, form) for name, form in (*decisions.items(), *stops) if name == rule}
    if len(claims) != 1 or not (claim := claims.pop()):
        return None
    estimand, null = claim.args
    spec = view.study.analyses.get(row.analysis)
    if spec and names(null) & (spec.model or {}).keys():
        return None
    # Where another rule can end the trial with the same claim, this one's rate is only part of the error.
    rivals = [form for name, form in stops if name != rule and (rule in dict(stops) or name not in decisions)]
    rivals += [] if rule in decisions else decisions.values()
    against = -_direction(claim, estimand, decisions)
    return claim if all(_direction(form, estimand, decisions) == against for form in rivals) else None


def _claim(view: View, row: Row, rule: Node) -> Call | None:
    """`effect > 0` for `P(effect > 0) > threshold`, and for `low(effect) > 0`."""
    match rule:
        case Call(">" | ">=", (Call("P", (Call(">" | "<", (Name(), _)) as claim,)), threshold)):
            return None if _number(view, row, threshold) < 0.5 else claim
        case Call(">", (Call("low", (Name() as name,)), null)):
            return Call(">", (name, null))
        case Call("<", (Call("high", (Name() as name,)), null)):
            return Call("<", (name, null))
    return None


def _direction(node: Node, estimand: Node, decisions: Mapping[str, Node]) -> int:
    """1 if it rises with the estimand, -1 if it falls, and 0 if its form does not say."""
    match node:
        case Call("P" | "estimate" | "low" | "high", (inner,)):
            return _direction(inner, estimand, decisions)
        case Call("predictive", (Name(rule),)) if rule in decisions:
            return _direction(decisions[rule], estimand, {})
        case Call(">" | ">=", (more, less)) | Call("<" | "<=", (less, more)):
            return _direction(more, estimand, decisions) or -_direction(less, estimand, decisions)
        case Call("and" | "or", parts):
            first, *others = {_direction(part, estimand, decisions) for part in parts}
            return 0 if others else first
    return int(node == estimand)


def _number(view: View, row: Row, node: Node) -> float:
    """Its value in the row's scenario; NaN if it reads more than scenario values."""
    try:
        return per_scenario(node, view.scenarios[row.scenario].values)
    except InputError:
        return math.nan
