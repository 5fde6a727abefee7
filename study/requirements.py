"""Checks of `require` and `combine`, which read scenario values across the whole grid."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from .errors import Mistakes, mistake, suggest
from .language.evaluate import evaluate
from .language.expression import Name, Node, Number, Text, calls, names, text
from .language.shapes import Scope
from .schema import Combination, Requirement, Study

type Values = Mapping[str, float | str | tuple[float, ...] | list[float]]


def per_scenario(node: Node, values: Values) -> float:
    """Return the number that an expression in scenario values gives for one scenario."""
    scope = Scope.of_scenario(values)
    scope.single(node, "it")
    if calls(node, "count"):
        raise mistake("`count()` cannot be used here", "use scenario values")
    if isinstance(value := evaluate(node, scope.constants, clean=True).item(), str):
        raise mistake(f"`{text(node)}` is text", "compare it with ==")
    return float(value)


def check_summaries(study: Study, grid: Sequence[Values], mistakes: Mistakes) -> None:
    """Check each entry of `combine` and `require` against the whole grid."""
    for name, entry in study.combine.items():
        with mistakes.at("combine", name):
            _check_combination(entry, grid)
    for position, requirement in enumerate(study.require):
        with mistakes.at("require", position):
            _check_requirement(requirement, grid)


def _check_combination(entry: Combination, grid: Sequence[Values]) -> None:
    node = entry.contrast or entry.average
    if node is None or (entry.contrast and entry.average):
        raise mistake("an entry is a `contrast:` or an `average:`", "give exactly one")
    known = list(dict.fromkeys(name for values in grid for name in values))
    for by in entry.by:
        if by not in known:
            raise mistake(f"`{by}` is not a scenario value", suggest(by, known))
    weights = _across(node, grid)
    if not any(weights) or not all(abs(weight) < float("inf") for weight in weights):
        raise mistake("it gives no scenario a usable weight", "check it against the `scenarios`")
    if entry.average and min(weights) < 0:
        raise mistake("an average has a negative weight", "use `contrast:` for a difference")
    signs: dict[str, set[bool]] = defaultdict(set)
    for values, weight in zip(grid, weights, strict=True):
        if weight:
            signs[", ".join(f"{by} = {values.get(by)}" for by in entry.by)].add(weight > 0)
    for group in signs if min(weights) < 0 < max(weights) else ():
        if len(signs[group]) == 1:
            hint = "add the missing scenario, or give this group a coefficient of 0"
            raise mistake(f"the contrast has only one side where {group}", hint)


def _check_requirement(requirement: Requirement, grid: Sequence[Values]) -> None:
    bounds = [bound for bound in (requirement.at_least, requirement.at_most) if bound is not None]
    if not bounds:
        raise mistake("the requirement has no limit", "add `at_most:` or `at_least:`")
    if bounds != sorted(bounds):
        raise mistake("`at_least` is above `at_most`", "exchange them")
    if requirement.measure.endswith(("rate", "coverage")) and not 0 <= bounds[0] <= bounds[-1] <= 1:
        raise mistake(f"a limit on `{requirement.measure}` is outside 0 to 1", "write 2.5% as 0.025")
    if requirement.where:
        matches = set(_across(requirement.where, grid))
        if not matches <= {0, 1}:
            raise mistake(
                f"`{text(requirement.where)}` is a number, not a condition", "write one, as tau == 0"
            )
        if 1 not in matches:
            raise mistake("the requirement matches no scenario", "check `where:` against the `scenarios`")


def _across(node: Node, grid: Sequence[Values]) -> list[float]:
    """Evaluate in each scenario, and refuse a level that none has: it would drop out of a sum unseen."""
    if "name" in names(node) and not any("name" in values for values in grid):
        hint = 'select by scenario values, or add one such as `case: alike` with `case == "alike"`'
        raise mistake("a scenario's `name` is only its label", hint)
    results = [per_scenario(node, values) for values in grid]
    for call in calls(node, "=="):
        name, level = sorted(call.args, key=lambda arg: not isinstance(arg, Name))
        if isinstance(name, Name) and isinstance(level, Number | Text):
            levels = [values[name.id] for values in grid]
            if not isinstance(levels[0], tuple | list) and not any(per_scenario(call, x) for x in grid):
                hint = f"`{name.id}` is one of: {', '.join(list(dict.fromkeys(map(str, levels)))[:20])}"
                raise mistake(f"`{text(call)}` matches no scenario", hint)
    return results
