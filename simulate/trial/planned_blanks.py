"""The blanks that the plan settles by the order of entry, as in a substudy: `y: left or row >= 140`.

Such a condition is evaluated with all that is left to chance as unknown. Where it holds even so, the blank is
planned: futures have it, and in the trial so far it says nothing about who drops out.
"""

from collections.abc import Callable, Mapping, Set

from ...study.errors import mistake
from ...study.language.distributions import RANDOM
from ...study.language.expression import (
    Call,
    Node,
    Number,
    calls,
    in_full,
    is_call,
    names,
    rewrite,
    substitute,
    text,
)
from ...study.language.functions import OVER_PARTICIPANTS
from ...study.rules import CONDITIONS
from .blank_reasons import alternatives

UNKNOWN = Call("/", (Number(0), Number(0)))


class PlannedBlanks:
    """The plan knows the `order_of_entry`, and the other names that are `settled` when someone enters."""

    def __init__(self, lines: Mapping[str, Node], order_of_entry: Set[str], settled: Set[str]) -> None:
        self._order, self._known = order_of_entry, {*order_of_entry, *settled}
        readable = {name: x for name, x in lines.items() if not calls(x, *RANDOM) or is_call(x, "bernoulli")}
        self._lines = in_full({name: line for name, line in readable.items() if name not in self._known})

    def where(self, condition: Node) -> Node | None:
        """Return the 0/1 condition under which a blank is certain, or None if it reads no order of entry."""
        planned = self._with_unknowns(condition)
        if names(planned).isdisjoint(self._order):
            return None
        return _is_certain(planned)

    def others(self, condition: Node) -> list[Node]:
        """Return the alternatives of a condition that the plan does not settle in full."""
        return [
            x
            for x in alternatives(condition)
            if not self.where(x) or UNKNOWN in calls(self._with_unknowns(x), "/")
        ]

    def _with_unknowns(self, condition: Node) -> Node:
        def change(part: Node) -> Node | None:
            if is_call(part, *OVER_PARTICIPANTS) and names(part) & self._order:
                cause = f"`predictive` cannot follow blanks that depend on `{text(part)}`"
                raise mistake(cause, "compare the row or the entry with a fixed number")
            if names(part) <= self._known and not calls(part, *RANDOM, *OVER_PARTICIPANTS):
                return part
            if names(part).isdisjoint(self._order) or is_call(part, "missing", "index"):
                return UNKNOWN
            if is_call(part, "bernoulli"):  # which is certain at a chance of 0 or 1
                chance = rewrite(part.args[0], change)
                return Call("where", (Call("==", (Call("*", (chance, chance)), chance)), chance, UNKNOWN))
            if is_call(part, *RANDOM):
                return UNKNOWN
            return _by_parts(part, lambda node: rewrite(node, change))

        return rewrite(substitute(condition, self._lines), change)


def _is_certain(condition: Node) -> Node:
    return Call("and", (Call("not", (Call("missing", (condition,)),)), Call("!=", (condition, Number(0)))))


def _by_parts(comparison: Node, with_unknowns: Callable[[Node], Node]) -> Node | None:
    """Rewrite a comparison that one known part can settle, though another is unknown. Others give None.

    `minimum(a, b) < c` holds if either is below c, and `cumulative(left) > 0` once one element of it is true.
    """
    if not is_call(comparison, "<", "<=", ">", ">="):
        return None
    sign = comparison.function
    for place, side in enumerate(comparison.args):
        sides, is_smaller = list(comparison.args), ("<" in sign) == (place == 0)
        if is_call(side, "minimum", "maximum"):
            each = [Call(sign, (*sides[:place], x, *sides[place + 1 :])) for x in side.args]
            operator = "or" if is_smaller == (side.function == "minimum") else "and"
            return with_unknowns(Call(operator, tuple(each)))
        if is_call(side, "cumulative") and is_call(side.args[0], *CONDITIONS) and not is_smaller:
            sides = list(map(with_unknowns, sides))
            sides[place] = Call("cumulative", (_is_certain(with_unknowns(side.args[0])),))
            return Call("or", (Call(sign, tuple(sides)), UNKNOWN))
    return None
