"""The rewriting that gives `rows=` on one likelihood its meaning, for every engine at once.

The log likelihood over the participants in R is sum_i 1[i in R] w_i log f(y_i | x_i), so a restriction is
a weight of 0 or 1. Outside R the data may be blank or impossible, and 0 times a blank is a blank. There they
are replaced by fillers: values at which the distribution exists, and which the weight keeps out of the fit.
"""

from collections.abc import Set
from dataclasses import dataclass, replace

from .language.distributions import (
    ASCENDING,
    CORRELATIONS,
    DISTRIBUTIONS,
    SIMPLEX,
    UNIT,
    Domain,
    components,
    support,
)
from .language.expression import Call, Node, Number, is_call, names, rewrite
from .language.functions import ACROSS_ELEMENTS, OVER_PARTICIPANTS
from .language.shapes import Scope


@dataclass(frozen=True)
class Restriction:
    """Rewrites the parts of a likelihood so that they hold only where `condition` is known to be true."""

    condition: Node
    parameters: Set[str]
    scope: Scope

    def weight(self, stated: Node | None) -> Node:
        """Return the stated weight, or 1, within the rows, and 0 outside them."""
        return self._filled(stated or Number(1), Number(0))

    def event(self, indicator: Node) -> Node:
        """Return the event indicator, with nobody censored outside the rows."""
        return self._filled(indicator, Number(1))

    def observed(self, outcome: Node, distribution: Call) -> Node:
        """Return the outcome, with a value that the distribution can take outside the rows."""
        return self._filled(outcome, self._possible_outcome(distribution))

    def distribution(self, call: Call) -> Call:
        """Return the distribution, with a filler for all the participants' data that its arguments read."""
        if call.function == "mixture":
            parts = Call("list", tuple(self.distribution(part) for part in components(call)))
            return Call("mixture", (self._argument(call.args[0], SIMPLEX), parts), call.keywords)

        outcome = self._possible_outcome(call)
        below, above = Call("-", (outcome, Number(1))), Call("+", (outcome, Number(1)))
        limit_fillers = {"lower": below, "low": below, "upper": above, "high": above, "trials": above}
        keyword_fillers: dict[str, Node] = {**limit_fillers, "strata": Number(0)}
        domains = DISTRIBUTIONS[call.function].parameters
        arguments = [
            self._data_in(argument, limit_fillers[role])
            if role in limit_fillers
            else self._argument(argument, domain)
            for (role, domain), argument in zip(domains.items(), call.args, strict=True)
        ]
        keywords = [
            (key, self._data_in(value, keyword_fillers[key]) if key in keyword_fillers else value)
            for key, value in call.keywords
        ]
        return Call(call.function, tuple(arguments), tuple(keywords))

    def _possible_outcome(self, call: Call) -> Node:
        """Return a value in the support, moved within any limits that are the same for all participants."""
        domain = support(call)
        outcome: Node = Number(0 if domain.discrete else 0.5)
        limits = [("maximum", call.keyword("lower")), ("minimum", call.keyword("upper"))]
        if call.function == "uniform":
            limits += [("maximum", call.args[0]), ("minimum", call.args[1])]
        for function, limit in limits:
            if limit and self._is_data(limit) and not self.scope.axes(limit).rows:
                outcome = Call(function, (outcome, limit))
        return outcome

    def _argument(self, argument: Node, domain: Domain) -> Node:
        """Return an argument of a distribution, filled with a value of its domain."""
        size = self.scope.axes(argument).size or 1
        filler: Node = Number(1)
        if domain is UNIT:
            filler = Number(0.5)
        elif domain is SIMPLEX:
            filler = Number(1 / size)
        elif domain is CORRELATIONS:
            filler = Number(0)
        elif domain is ASCENDING:
            filler = Call("list", tuple(Number(position) for position in range(size)))
        return (self._by_participant() if domain.vector else self)._data_in(argument, filler)

    def _data_in(self, node: Node, filler: Node) -> Node:
        """Fill an expression that is all data with `filler`, and otherwise each of its largest data parts.

        A part that is an index is filled with 0. Any other need only be finite, and is filled with 1.
        """
        if not self.scope.axes(node).rows:
            return node
        if self._is_data(node):
            return self._filled(node, Number(0) if self.scope.axes(node).is_structure else filler)
        assert isinstance(node, Call)
        fillers = [Number(1), Number(0)] if node.function == "index" else [Number(1)] * len(node.args)
        if node.function == "list" and len(node.args) == self.scope.axes(self.condition).size:
            by_element = [
                replace(self, condition=Call("index", (self._is_within(), Number(position))))
                for position in range(len(node.args))
            ]
            return Call("list", tuple(map(Restriction._data_in, by_element, node.args, fillers)))
        has_own_vector = node.function in ("index", "list", *ACROSS_ELEMENTS)
        within = self._by_participant() if has_own_vector else self
        return Call(node.function, tuple(map(within._data_in, node.args, fillers)), node.keywords)

    def _by_participant(self) -> "Restriction":
        """Return the restriction to those with any element within it, for a vector that is not the outcome's.

        The covariates of `total(b*[x1, x2])` are needed whole for as long as any visit is analysed.
        """
        if self.scope.axes(self.condition).size is None:
            return self
        return replace(self, condition=Call("any", (self._is_within(),)))

    def _is_within(self) -> Node:
        """Return the condition, with an unknown one counted as outside."""
        return Call("where", (Call("missing", (self.condition,)), Number(0), self.condition))

    def _filled(self, data: Node, filler: Node) -> Node:
        """Return `data` within the rows and `filler` outside."""
        return Call("where", (self._is_within(), rewrite(data, self._with_safe_index), filler))

    def _with_safe_index(self, node: Node) -> Node | None:
        """Fill an index within data too, since both branches of a `where` are evaluated for everybody."""
        if is_call(node, *OVER_PARTICIPANTS):  # a summary runs over all who are analysed
            return node
        if is_call(node, "index"):
            vector, position = node.args
            position = self._by_participant()._data_in(position, Number(0))
            return Call("index", (rewrite(vector, self._with_safe_index), position))
        return None

    def _is_data(self, node: Node) -> bool:
        return names(node).isdisjoint(self.parameters)
