"""Whether a rule's rate may be called a type I error or power. In any doubt it is called neither."""

import math
from collections.abc import Mapping, Sequence

from ...results.quantities import Quantity
from ...study.errors import InputError
from ...study.language.expression import Call, Name, Node, Number, is_call, names, substitute, text
from ...study.requirements import per_scenario
from ...study.schema import Stop
from ..rows import (
    Row,
    stem,
)
from ..view import View

TYPE_I_ERROR, POWER = "type I error", "power"
SPENDING_BOUNDS = ("obrien_fleming", "pocock")
CLEAR_OF_THE_NULL = 5  # errors of integration by which a truth must differ from the null value
ON_THE_NULL = 1e-12  # the relative rounding error within which a truth equals the null value


def reading(view: View, row: Row) -> str:
    """Return `TYPE_I_ERROR` where the claim of the row's rule is false, `POWER` where it is true, or ""."""
    claim = claim_of(view, row)
    if claim is None:
        return ""
    estimand, null = claim.args
    if not isinstance(estimand, Name):
        return _of_log_rank(view, row, claim)
    element = str(Quantity(estimand.id, row.decoded.element))
    # A model may use an estimand's name for something else, if it does not estimate it.
    is_estimated = view.get(row.key, element, "truth").attempted > 0
    truth = view.truths.get((row.scenario, element))
    if not is_estimated or truth is None or truth.value is None:
        return ""
    null_value = _number(view, row, null)
    margin = (truth.value - null_value) * _direction(claim, estimand, {})
    if math.isnan(margin) or abs(margin) < CLEAR_OF_THE_NULL * truth.error:
        return ""
    return POWER if margin > ON_THE_NULL * max(1, abs(null_value)) else TYPE_I_ERROR


def _of_log_rank(view: View, row: Row, claim: Call) -> str:
    """Read a claim on a log-rank statistic, whose true sign is known only for all who were randomised."""
    statistic, spec = claim.args[0], view.schedules.spec(row.analysis)
    sign = view.log_rank_signs.get((row.scenario, text(statistic)))
    if sign is None or spec.rows or spec.weighting:
        return ""
    return POWER if sign == _direction(claim, statistic, {}) else TYPE_I_ERROR


def claim_of(view: View, row: Row) -> Call | None:
    """Return what a rule claims, such as `effect > 0`, if it does so at every look and no other rule can."""
    rule, decisions = stem(row.quantity), view.decisions(row.analysis)
    obeyed = view.schedules.stops(row.analysis)
    conclusions = _conclusions(decisions, obeyed)
    if rule not in conclusions or row.decoded.look is not None:
        return None
    if any(name == rule and stop.then == "follow_up" for name, stop in obeyed):
        return None  # it ends enrolment, and claims nothing
    # A trial in follow-up still takes its decisions, so such a stop takes nothing from their rates.
    stops = [
        (name, stop.condition) for name, stop in obeyed if stop.then != "follow_up" or rule not in decisions
    ]
    claims = {
        _claim(view, row, condition) for name, condition in (*decisions.items(), *stops) if name == rule
    }
    claim = claims.pop() if len(claims) == 1 else None
    if claim is None:
        return None
    estimand, null = claim.args
    earlier = list(conclusions.values())[: list(conclusions).index(rule)]
    if -_direction(claim, estimand, decisions) in {
        _direction(other, estimand, decisions) for other in earlier
    }:
        return None  # of `go` and `no_go`, the one that the study states first is its claim
    for analysis in (row.analysis, view.study.leader_of(row.analysis)):
        spec = view.schedules.spec(analysis)
        if names(null) & (spec.model or {}).keys():
            return None
        if isinstance(estimand, Name) and spec.estimands is not None and estimand.id not in spec.estimands:
            return None
    # Where another rule can end the trial with the same claim, this one's rate is only part of the error.
    # A stop that abandons the trial is such a rule only if it plainly points the same way.
    direction, abandoning = _direction(claim, estimand, decisions), _abandoning(obeyed)
    rivals = [(name, stop) for name, stop in stops if rule in dict(stops) or name not in decisions]
    rivals += [] if rule in decisions else decisions.items()
    for name, condition in rivals:
        harmless = (-direction, 0) if name in abandoning else (-direction,)
        if name != rule and _direction(condition, estimand, decisions) not in harmless:
            return None
    return claim


def _abandoning(stops: Sequence[tuple[str, Stop]]) -> set[str]:
    """Return the rules that abandon the trial, as `futility` does unless it says otherwise."""
    by_default = {"futility"} - {name for name, stop in stops if stop.then == "conclude"}
    return by_default | {name for name, stop in stops if stop.then == "abandon"}


def _conclusions(decisions: Mapping[str, Node], stops: Sequence[tuple[str, Stop]]) -> dict[str, Node]:
    """Return the rules by which a trial can make a claim: its decisions or, if it has none, its stops."""
    rules = decisions or {name: stop.condition for name, stop in stops}
    return {name: condition for name, condition in rules.items() if name not in _abandoning(stops)}


def _claim(view: View, row: Row, rule: Node) -> Call | None:
    """Return `effect > 0` for `P(effect > 0) > t`, for `low(effect) > 0` and for `z(effect) > t`."""
    match rule:
        case Call(">" | ">=", (Call("P", (Call(">" | "<", (Name(), _)) as claim,)), threshold)):
            return None if _is_ever_below(view, row, threshold, 0.5) else claim
        case Call(">", (Call("low", (Name() as name,)), null)):
            return Call(">", (name, null))
        case Call("<", (Call("high", (Name() as name,)), null)):
            return Call("<", (name, null))
        case Call(">" | ">=", (score, bound)) if tested := _tested_by(score):
            return Call(">", (tested, Number(0))) if _is_positive(view, row, bound) else None
        case Call("<" | "<=", (score, bound)) if tested := _tested_by(score):
            bound = bound.args[0] if is_call(bound, "neg") else Call("neg", (bound,))
            return Call("<", (tested, Number(0))) if _is_positive(view, row, bound) else None
    return None


def _tested_by(score: Node) -> Node | None:
    """Return what a normal score tests against 0: an estimand, or a log-rank statistic's own mean."""
    match score:
        case Call("z", (Name() as name,)):
            return name
        case Call("logrank"):
            return score
    return None


def _at_each_look(view: View, row: Row, node: Node) -> list[float]:
    """Evaluate a threshold that may read `look` at every position, with NaN where it has no value."""
    schedule = view.schedules.records.get(row.key)
    if schedule is None or "look" not in names(node) - view.scenarios[row.scenario].values.keys():
        return [_number(view, row, node)]
    positions = range(len(schedule.looks) + 1)
    return [_number(view, row, substitute(node, {"look": Number(position)})) for position in positions]


def _is_ever_below(view: View, row: Row, threshold: Node, limit: float) -> bool:
    """Whether a threshold is below a limit at some look, or is left to the state and so could be."""
    is_adapted = bool(names(threshold) & view.study.state.keys())
    return is_adapted or any(value < limit for value in _at_each_look(view, row, threshold))


def _is_positive(view: View, row: Row, bound: Node) -> bool:
    """Whether a bound on a normal score is a spending bound, or is above 0 wherever it has a value."""
    if is_call(bound, *SPENDING_BOUNDS):
        return True
    values = [value for value in _at_each_look(view, row, bound) if not math.isnan(value)]
    return bool(values) and min(values) > 0


def _direction(node: Node, estimand: Node, decisions: Mapping[str, Node]) -> int:
    """Return 1 if an expression rises with the estimand, -1 if it falls, and 0 if its form does not say."""
    match node:
        case Call("P" | "z" | "estimate" | "low" | "high", (inner,)):
            return _direction(inner, estimand, decisions)
        case Call("predictive", (Name(rule),)) if rule in decisions:
            return _direction(decisions[rule], estimand, {})
        case Call(">" | ">=", (more, less)) | Call("<" | "<=", (less, more)):
            return _direction(more, estimand, decisions) or -_direction(less, estimand, decisions)
        case Call("and" | "or", parts):
            first, *others = {_direction(part, estimand, decisions) for part in parts}
            return 0 if others else first
    return 1 if node == estimand else 0


def _number(view: View, row: Row, node: Node) -> float:
    """Evaluate an expression in the row's scenario, or return NaN if it reads more than constants."""
    for name, line in reversed(view.study.parameters.items()):
        node = substitute(node, {name: line})
    try:
        return per_scenario(node, view.scenarios[row.scenario].values)
    except InputError:
        return math.nan
