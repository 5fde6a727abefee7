"""Whether a distribution is well formed, and which axes its draws have."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from .. import limits
from ..errors import mistake
from .axes import ValueShape, join, only_keywords
from .distributions import DISTRIBUTIONS, JOINT, components, support
from .evaluate import evaluate
from .expression import Call, Node, calls, is_call, names, text
from .visit_shapes import lkj_axes, multi_normal_axes, refuse_structures

if TYPE_CHECKING:
    from .shapes import Scope


def distribution_axes(scope: "Scope", call: Call) -> ValueShape:
    """Check a distribution, and return the axes of its parameters joined with its `size=`."""
    if call.function == "allocate":
        return _allocation(scope, call)
    if call.function == "accrue":
        return _accrual(scope, call)
    if call.function == "cox":
        return _partial_likelihood(scope, call)
    if call.function == "lkj":
        axes = lkj_axes(scope, call)
        _check_constants(scope, call)
        return axes
    parts = _mixture(scope, call) if call.function == "mixture" else _parameters(scope, call)
    if size := call.keyword("size"):
        parts.append(ValueShape(size=scope.whole(size, "`size`", limits.VECTOR_LENGTH)))
    axes = join(parts, call)
    return multi_normal_axes(scope, call, axes) if call.function == "multi_normal" else axes


def _parameters(scope: "Scope", call: Call) -> list[ValueShape]:
    distribution = DISTRIBUTIONS[call.function]
    only_keywords(
        call, ["size", *(["lower", "upper"] if distribution.scipy else [])], distribution.parameters
    )
    if len(call.args) != len(distribution.parameters):
        raise mistake(
            f"`{text(call)}` has the wrong number of arguments",
            f"write {call.function}({', '.join(distribution.parameters)})",
        )
    parts = [scope.axes(value) for key, value in call.keywords if key != "size"]
    refuse_structures(call, parts)
    for (name, domain), arg in zip(distribution.parameters.items(), call.args, strict=True):
        if name == "corr":  # it is checked once the number of visits is known
            continue
        axes = scope.axes(arg)
        refuse_structures(call, [axes])
        if domain.vector and axes.size is None:
            raise mistake(f"`{name}` of {call.function} is not a vector", "write it as [a, b, ...]")
        if (
            distribution.support.discrete
            and not distribution.scipy
            and len(distribution.parameters) > 1
            and not domain.vector
        ):
            scope.single(arg, f"`{name}` of {call.function}", rows=True)
        parts.append(ValueShape(axes.rows) if domain.vector else axes)
    if call.function == "piecewise_exponential":
        rates, cuts = (scope.axes(arg).size or 1 for arg in call.args)
        if rates != cuts + 1:
            hint = "give one more rate than `cuts`, as in piecewise_exponential([0.06, 0.04], cuts=[4])"
            raise mistake(f"`{text(call)}` has {rates} rates for {cuts + 1} pieces", hint)
    join(parts, call)
    _check_constants(scope, call)
    return parts


def _check_constants(scope: "Scope", call: Call) -> None:
    """Refuse constant arguments at which the distribution does not exist."""
    distribution = DISTRIBUTIONS[call.function]
    given = (*zip(distribution.parameters, call.args, strict=True), *call.without("size").keywords)
    known = {name: evaluate(arg, scope.constants) for name, arg in given if scope.is_constant(arg)}
    domains = {name: domain for name, domain in distribution.parameters.items() if name in known}
    part = replace(
        distribution,
        parameters=domains,
        requires=distribution.requires if domains == distribution.parameters else None,
    )
    part.check(call.function, *(known[name] for name in domains))
    lower, upper = known.get("lower", -np.inf), known.get("upper", np.inf)
    if not np.all(lower <= upper if distribution.support.discrete else lower < upper):
        raise mistake(f"`{text(call)}` is truncated to nothing", "`lower` must be below `upper`")


def _partial_likelihood(scope: "Scope", call: Call) -> ValueShape:
    only_keywords(call, ["strata"], ["event", "weight", "rows"])
    if len(call.args) != 1:
        raise mistake(f"`{text(call)}` has the wrong number of arguments", "write cox(eta, event=died)")
    scope.single(call.args[0], "`eta` of cox", rows=True)
    if not scope.axes(call.args[0]).rows:
        raise mistake("`eta` of cox is the same for everyone", "it compares participants, as in effect*arm")
    strata = call.keyword("strata")
    if strata:
        scope.check_strata(strata)
    return ValueShape(rows=True)


def _mixture(scope: "Scope", call: Call) -> list[ValueShape]:
    refuse_partial_likelihood(call)
    only_keywords(call, ["size"])
    listed = call.args[-1] if len(call.args) == 2 else None
    if not (
        is_call(listed, "list") and all(is_call(part, *DISTRIBUTIONS, "mixture") for part in listed.args)
    ):
        raise mistake("a mixture takes weights and distributions", "write mixture([0.8, 0.2], [d1, d2])")
    for part in calls(listed, *JOINT):
        hint = (
            f"choose between whole draws, as in where(group == 1, {part.function}(...), {part.function}(...))"
        )
        raise mistake(f"`{part.function}` draws a whole vector, so it cannot be part of a mixture", hint)
    weights = scope.axes(call.args[0])
    if weights.size != len(listed.args):
        raise mistake("a mixture needs one weight for each component", "list as many weights as components")
    if len({support(part).discrete for part in components(call)}) > 1:
        raise mistake("a mixture joins discrete and continuous distributions", "use one kind")
    if scope.is_constant(call.args[0]):
        DISTRIBUTIONS["categorical"].check("mixture", evaluate(call.args[0], scope.constants))
    return [ValueShape(weights.rows), *map(scope.distribution, components(call))]


def _allocation(scope: "Scope", call: Call) -> ValueShape:
    only_keywords(call, ["block", "strata"])
    if len(call.args) < 2:
        raise mistake("`allocate` takes a ratio of two arms or more", "write allocate(1, 1)")
    block = call.keyword("block")
    size = scope.whole(block, "`block`", limits.PARTICIPANTS) if block else None
    if names(*call.args) & scope.state:  # its values are checked as each trial comes to them
        for arg in call.args:
            scope.single(arg, "an allocation ratio")
    else:
        total = sum(scope.whole(arg, "an allocation ratio", limits.VECTOR_LENGTH) for arg in call.args)
        if size and size % total:
            raise mistake("`block` does not fit the ratio", f"it must be a multiple of {total}")
    strata = call.keyword("strata")
    if strata:
        scope.check_strata(strata)
    return ValueShape(rows=True)


def _accrual(scope: "Scope", call: Call) -> ValueShape:
    only_keywords(call, ["cuts", "over"])
    period, cuts = call.keyword("over"), call.keyword("cuts")
    if len(call.args) != (0 if period else 1) or (period and cuts):
        hint = "write accrue(25), accrue([2, 5, 10], cuts=[1, 2]) or accrue(over=20)"
        raise mistake(f"`{text(call)}` has the wrong arguments", hint)
    if not cuts:
        scope.single(period or call.args[0], "the accrual")
        return ValueShape(rows=True)
    rates, changes = scope.axes(call.args[0]), scope.axes(cuts)
    if rates.rows or changes.rows or rates.size != (changes.size or 1) + 1:
        raise mistake("`accrue` needs one more rate than `cuts`", "write accrue([2, 5, 10], cuts=[1, 2])")
    return ValueShape(rows=True)


def refuse_partial_likelihood(node: Node) -> None:
    """Refuse `cox` where a whole distribution is needed."""
    if calls(node, "cox"):
        raise mistake(
            "`cox` has no baseline hazard, so it cannot draw a time or be part of a mixture",
            "use exponential, weibull or piecewise_exponential",
        )
